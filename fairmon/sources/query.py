"""The one query: every row gets a window and a state, and the rows are then summed."""

from dataclasses import dataclass
from datetime import datetime

from fairmon.core.grid import Grid
from fairmon.core.history import COPY
from fairmon.core.tally import UNLABELLED
from fairmon.core.windows import POOLED
from fairmon.sources import lots
from fairmon.sources.clock import Time
from fairmon.sources.engines.base import number, search_tree
from fairmon.sources.fields import BAD_BAND, UNDATED, Fields
from fairmon.sources.values import UNREADABLE

# A row's state is its label (0, 1 or UNLABELLED), LATER if its window has not ended, or why it is rejected.
LATER = 3
REJECTS = (
    "malformed row",
    "bad time",
    "bad score",
    "score outside 0 to 1",
    "bad label",
    "bad label time",
    "bad decision",
    "bad weight",
    "bad number for a band",
    "missing id",
    "missing subject",
    COPY,
    "duplicate id",
    "conflicting labels",
    "conflicting attributes",
)
FIRST_REJECT = LATER + 1
_TIME = Time("seconds", "zoned")


@dataclass(eq=False)
class Query(Fields):
    as_of: datetime | None = None  # a label dated later is not known yet

    @property
    def cell(self) -> list[str]:
        """The aliases of `spec.cell_columns`."""
        return self.named + ["lot"] * bool(self.spec.lot_columns) + ["known_by"] * bool(self.spec.early)

    @property
    def join_counts(self) -> dict[str, str]:
        """What is counted about the joins, beside the tally."""
        counts: dict[str, str] = {}
        if self.labels:
            counts |= {"repeats": "COALESCE(label_rows - 1, 0)", "in_labels": "CAST(l_id IS NOT NULL AS INTEGER)"}
        if self.attributes:
            counts["in_attributes"] = "CAST(a_id IS NOT NULL AS INTEGER)"
        return counts

    def tally(self, grid: Grid | None, first: int | None, last: int | None, compare_rows: bool) -> str:
        """With no grid, each distinct score is a bin. Windows outside `first` to `last` are left out."""
        counted, product = f"state <= {UNLABELLED}", self.engine.product
        place = "score" if grid is None else _bin(grid)
        weighted = product("weight", "score") if self.spec.weight else "score"
        sums = {"score_sum": weighted, "square_sum": product(weighted, "score")}
        if self.spec.weight:
            sums |= {"weight_sum": "weight", "weight_square": product("weight", "weight")}
        sums |= {name: name for name in self.join_counts}
        keys = ["win", "state", f"CASE WHEN {counted} THEN {place} END AS bin", "decision", *self.cell]
        return f"""SELECT {", ".join(keys)}, COUNT(*) AS n, {", ".join(f"SUM({v}) AS {k}" for k, v in sums.items())}
            FROM {self.engine.worked_out_once(self.rows(first, last, compare_rows=compare_rows))} judged
            GROUP BY {", ".join(map(str, range(1, len(keys) + 1)))}"""

    def rows(self, first: int | None, last: int | None, head: int | None = None, compare_rows: bool = True) -> str:
        """With `head`, a quick look at that many rows' scores and groups: no labels, and duplicates stay.

        Without `compare_rows`, which is slow, all rows that share an id pass for copies of any one of them.
        """
        spec = self.spec
        window = _TIME.window(spec.calendar) if spec.time else str(POOLED)
        within = [] if first is None else [f"(win >= {first} OR win IS NULL)"]
        if head and last is not None:
            within.append(f"win <= {last}")
        derived = f"CAST({window} AS INTEGER) AS win"
        if spec.threshold is not None and not spec.decision:
            derived += ", CAST(score >= threshold AS INTEGER) AS decision"
        parsed = self.engine.worked_out_once(self.log.select(self.log_columns))
        timed = self.engine.worked_out_once(f"SELECT parsed.*, {derived} FROM {parsed} parsed")
        log = f"SELECT * FROM {timed} timed WHERE {' AND '.join(['NOT blank', *within])}"
        if head:
            log += f" LIMIT {head}"
        elif spec.id:
            log = self._with_duplicates(log, compare_rows)
        joins = self.joins(with_labels=not head)
        faults, label = self._faults(head is None)
        cases = [f"WHEN {test} THEN {FIRST_REJECT + REJECTS.index(reason)}" for reason, test in faults.items()]
        if last is not None:
            cases.insert(0, f"WHEN win > {last} THEN {LATER}")
        columns = ["win", f"CASE {' '.join(cases)} ELSE {label} END AS state", "decision", *self.named]
        if spec.lot_columns and not head:
            columns.append(f"{lots.lot('ticket')} AS lot")
        if spec.early and not head:
            columns.append(f"{self._known_by(label)} AS known_by")
        # A rejected row's values may be anything, and must not overflow the sums.
        columns += [
            f"CASE WHEN ABS({v}) < 1e50 THEN {v} END AS {v}" for v in ["score"] + ["weight"] * bool(spec.weight)
        ]
        columns += [f"{sql} AS {name}" for name, sql in self.join_counts.items() if not head]
        return f"SELECT {', '.join(columns)} FROM ({log}) log{joins}"

    def _with_duplicates(self, log: str, compare_rows: bool) -> str:
        """Of the rows that share an id in a window, the earliest stands. Sorted by every field, copies are adjacent."""
        fields = [name for name in self.log_columns(self.log.parts[0]) if name not in ("id", "threshold", "blank")]
        first = [name for name in ("seconds", "score", "label") if name in fields]
        order = ", ".join(f"{name} NULLS LAST" for name in dict.fromkeys(first + fields))
        same = " AND ".join(f"({name} IS NOT DISTINCT FROM LAG({name}) OVER same_id)" for name in fields)
        if not compare_rows:
            order, same = "score", "TRUE"
        return f"""SELECT once.*, ROW_NUMBER() OVER same_id > 1 AND id IS NOT NULL AS is_duplicate, {same} AS is_same
            FROM ({log}) once WINDOW same_id AS (PARTITION BY id, win ORDER BY {order})"""

    def _known_by(self, label: str) -> str:
        """A positive whose time is not given was known by no age, in the baseline as in later windows."""
        spec, by_none = self.spec, str(len(self.spec.early))
        if not (spec.label_time and spec.time):
            return f"CAST({by_none} AS INTEGER)"
        known, scored = "positive_since" if self.labels else "known", _TIME.instant(spec.calendar.zone)
        ages = (number(age.total_seconds()) for age in spec.early)
        cases = " ".join(f"WHEN {known} - {scored} <= {age} THEN {index}" for index, age in enumerate(ages))
        return f"CASE WHEN {label} <> 1 OR {known} = {UNDATED} THEN {by_none} {cases} ELSE {by_none} END"

    def _faults(self, whole: bool) -> tuple[dict[str, str], str]:
        """The test for each reason to reject a row, and the label of a row that passes."""
        spec = self.spec
        faults = {"malformed row": "malformed", "bad time": "win IS NULL"}
        if spec.id and whole:
            faults[COPY] = "is_duplicate AND is_same"
        faults["bad score"] = "score IS NULL OR NOT ABS(score) < 1e50"
        if spec.is_probability:
            faults["score outside 0 to 1"] = "score < 0 OR score > 1"
        if spec.decision:
            faults["bad decision"] = "decision > 1"
        if spec.weight:
            faults["bad weight"] = "weight IS NULL OR NOT (weight >= 0 AND weight < 1e50)"
        if banded := [alias for alias, name in zip(self.groups, spec.group_columns, strict=True) if name in spec.bands]:
            faults["bad number for a band"] = " OR ".join(f"{alias} = '{BAD_BAND}'" for alias in banded)
        if "id" in self.join_keys:
            faults["missing id"] = "id IS NULL"
        if spec.subject:
            faults["missing subject"] = "ticket IS NULL"
        if spec.id and whole:
            faults["duplicate id"] = "is_duplicate"
        if self.attributes:
            faults["conflicting attributes"] = "torn"
        if not whole:
            return faults, str(UNLABELLED)
        faults["bad label"] = f"label = {UNREADABLE}"
        if spec.label_time:
            faults["bad label time"] = f"label = {UNREADABLE + 1}"
        if not self.labels:
            return (
                faults,
                f"CASE WHEN {self._in_time('known')} THEN label ELSE {UNLABELLED} END" if spec.label_time else "label",
            )
        positive, negative = self._in_time("positive_since"), self._in_time("negative_since")
        faults["conflicting labels"] = f"{positive} AND {negative}"
        return faults, f"CASE WHEN {positive} THEN 1 WHEN {negative} THEN 0 ELSE {UNLABELLED} END"

    def _in_time(self, known: str) -> str:
        tests = [f"{known} IS NOT NULL"]
        if self.spec.label_time and self.as_of:
            tests.append(f"{known} <= {number(self.as_of.timestamp())}")
        if self.spec.label_time and self.spec.time and self.spec.horizon is not None:
            scored = _TIME.instant(self.spec.calendar.zone)
            tests.append(f"{known} <= {scored} + {number(self.spec.horizon.total_seconds())}")
        return f"({' AND '.join(tests)})"


def _bin(grid: Grid) -> str:
    leaves = [
        f"{first} + FLOOR((score - {number(start)}) * {number(scale)})" if scale else str(first)
        for first, start, scale in grid.pieces
    ]
    # The pieces with many steps are those that hold the bulk of the scores.
    return search_tree("score", grid.knots, leaves, [steps**2 for steps in (1, *grid.steps, 1)])
