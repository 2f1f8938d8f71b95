"""Builds the SQL that sums a log into a tally. Every row gets a window and a state, and the rows are then summed.

A row's *fate* is that it is counted, that its window has not ended, or the reason why it is rejected. Rejected rows are
summed too, so one read gives both the tally and the counts of what was left out.
"""

from dataclasses import dataclass
from functools import cached_property

from fairmon.core.grid import Grid
from fairmon.core.history import COPY, EVENT_BEFORE
from fairmon.core.losses import BAD_BAND
from fairmon.core.tally import UNLABELLED
from fairmon.sources import blocks
from fairmon.sources.clock import DAY, Time
from fairmon.sources.engines.base import number, search_tree
from fairmon.sources.fields import BAD_TIME, CONFLICT, UNDATED, Fields
from fairmon.sources.probabilities import BAD_PROBABILITY, OVER_ONE
from fairmon.sources.values import UNREADABLE

# A row's state is 3 × its fate + its label (0, 1 or UNLABELLED), so a row that counts has a state up to UNLABELLED.
COUNTED, LATER = "counted", "in a window that has not ended"
BAD_COUNT = "bad count"
FATES = (
    COUNTED,
    LATER,
    "malformed row",
    "bad time",
    "bad score",
    "score outside 0 to 1",
    "bad label",
    "bad label time",
    "bad decision",
    "bad weight",
    BAD_COUNT,
    "bad number for a band",
    BAD_PROBABILITY,
    OVER_ONE,
    "missing id",
    "missing subject",
    COPY,
    "duplicate id",
    "conflicting labels",
    "conflicting attributes",
    EVENT_BEFORE,
)
EVERY_ROW = 2**31 - 1  # as the `head` of `Query.rows`: no limit


@dataclass(eq=False)
class Query(Fields):
    """Builds the aggregate from the fields."""

    @property
    def cell(self) -> list[str]:
        """The SQL names of the columns that make a cell, in the order of `spec.cell_columns`."""
        return self.named + ["second_draw"] * bool(self.spec.estimated) + self.summed_by[len(self.named) :]

    @property
    def summed_by(self) -> list[str]:
        """The columns of `cell` by which the engine groups. `second_draw` is added later, by `Probabilities`."""
        derived = {"subject_block": self.spec.block_columns, "known_by": self.spec.early, "chosen": self.spec.chooser}
        return self.named + [name for name, is_needed in derived.items() if is_needed]

    @property
    def sums(self) -> dict[str, str]:
        """What the engine sums beside the rows themselves."""
        product = self.engine.product
        weighted = product("weight", "score") if self.spec.weight else "score"
        sums = {"score_sum": weighted, "square_sum": product(weighted, "score")}
        if self.spec.weight:
            sums |= {"weight_sum": "weight", "weight_square": product("weight", "weight")}
        sums |= {name: name for name in self.join_counts}
        if self.probabilities:
            sums |= self.probabilities.sums(sums)
        return {name: product("copies", value) for name, value in sums.items()} if self.spec.count else sums

    @cached_property
    def carried(self) -> list[str]:
        """Aliases in `log_columns` that `rows` passes on as they are. They play no part in telling copies."""
        return []

    @property
    def join_counts(self) -> dict[str, str]:
        """What is counted about the labels and the joins, beside the tally."""
        counts: dict[str, str] = {}
        if self.horizon_end:
            is_late = f"label = 1 AND known > {self.horizon_end} AND {self.horizon_end} <= {self.cutoff}"
            counts["late"] = f"CASE WHEN {is_late} THEN 1 ELSE 0 END"
        if self.labels:
            counts |= {"repeats": "COALESCE(label_rows - 1, 0)", "in_labels": "CAST(l_id IS NOT NULL AS INTEGER)"}
        if self.attributes:
            counts["in_attributes"] = "CAST(a_id IS NOT NULL AS INTEGER)"
        return counts

    def tally(self, grid: Grid | None, first: int | None, last: int | None, compare_rows: bool) -> str:
        """SQL for the aggregate, from window `first` on. With no grid, each distinct score is a bin."""
        has_bin = "score IS NOT NULL"
        if last is not None:
            has_bin += f" AND COALESCE(win, {last}) <= {last}"
        place = "score" if grid is None else bin_of(grid)
        totals = ", ".join(f"SUM({value}) AS {name}" for name, value in self.sums.items())
        rows = self.rows(first, last, compare_rows=compare_rows)
        if self.probabilities:
            rows = self.probabilities.with_shares(rows)
        keys = ["win", "state", f"CASE WHEN {has_bin} THEN {place} END AS bin", "decision", *self.summed_by]
        return f"""SELECT {", ".join(keys)}, {self.row_count} AS n, {totals}
            FROM {self.engine.worked_out_once(rows)} judged
            GROUP BY {", ".join(map(str, range(1, len(keys) + 1)))}"""

    def rows(self, first: int | None, last: int | None, head: int | None = None, compare_rows: bool = True) -> str:
        """SQL for the rows, each with its window, its state and its fields.

        With `head` it is a quick look at that many rows, with no labels and with duplicates. Without `compare_rows`,
        which is slow, all rows that share an id pass for copies of any one of them.
        """
        spec = self.spec
        within = [] if first is None else [f"(win >= {first} OR win IS NULL)"]
        if head and last is not None:
            within.append(f"win <= {last}")
        derived = self.times
        if spec.threshold is not None and not spec.decision:
            derived += ", CAST(score >= threshold AS INTEGER) AS decision"
        parsed = self.engine.worked_out_once(self.log.select(self.log_columns))
        timed = self.engine.worked_out_once(f"SELECT parsed.*, {derived} FROM {parsed} parsed")
        log = f"SELECT * FROM {timed} timed WHERE {' AND '.join(['NOT blank', *within])}"
        if head:
            log += "" if head == EVERY_ROW else f" LIMIT {head}"  # a limit keeps an engine to one process
        elif spec.id:
            log = self._with_duplicates(log, compare_rows)
        source = f"({log}) log{self.joins(with_labels=not head)}"
        fates = ({} if last is None else {LATER: f"win > {last}"}) | self._faults(head is None)
        cases = " ".join(f"WHEN {test} THEN {3 * FATES.index(fate)}" for fate, test in fates.items())
        label = UNLABELLED if head else self._label()
        columns = ["win", f"CASE {cases} ELSE 0 END + {label} AS state", "decision", *self.named]
        if given := self.probabilities:
            source = given.with_total(source)
            columns.remove(given.alias)
            columns += [f"{sql} AS {name}" for name, sql in given.columns.items()]
        if spec.block_columns and not head:
            columns.append(f"{blocks.block('subject_hash')} AS subject_block")
        columns += ["copies"] * bool(spec.count) + ["chosen"] * bool(spec.chooser)
        if spec.early and not head:
            columns.append(f"{self._known_by()} AS known_by")
        # A rejected row's values may be anything, and must not overflow the sums.
        columns += [
            f"CASE WHEN ABS({v}) < 1e50 THEN {v} END AS {v}" for v in ["score"] + ["weight"] * bool(spec.weight)
        ]
        columns += [f"{sql} AS {name}" for name, sql in self.join_counts.items() if not head]
        return f"SELECT {', '.join(columns + self.carried)} FROM {source}"

    def _with_duplicates(self, log: str, compare_rows: bool) -> str:
        """Marks all but the earliest of the rows that share an id, a window and a version.

        Sorted by every field, copies are adjacent. A copy with an empty or an outdated label is still a copy.
        """
        spec, logged = self.spec, self.log_columns(self.log.parts[0])
        fields = [name for name in logged if name not in ("id", "threshold", "blank", "label", "known", *self.carried)]
        order: list[str] = [name for name in ("seconds", "score") if name in fields]
        same = [f"({name} IS NOT DISTINCT FROM LAG({name}) OVER same_id)" for name in fields]
        if not self.labels:
            latest = f"CASE WHEN label = {UNLABELLED} THEN NULL WHEN known <= {self.cutoff} THEN -known ELSE known END"
            order += [latest, "label"] if spec.label_time else ["label"]
            same.append(f"(label IN ({UNLABELLED}, LAG(label) OVER same_id) OR known <> LAG(known) OVER same_id)")
        order = list(dict.fromkeys(order + fields))
        if not compare_rows:
            order, same = ["score"], ["TRUE"]
        version = f", {self.named[spec.named_columns.index(spec.version)]}" if spec.version else ""
        return f"""SELECT once.*, ROW_NUMBER() OVER same_id > 1 AND id IS NOT NULL AS is_duplicate,
            {" AND ".join(same)} AS is_same FROM ({log}) once
            WINDOW same_id AS (PARTITION BY id, win{version} ORDER BY {" NULLS LAST, ".join(order)} NULLS LAST)"""

    def _label(self) -> str:
        """0, 1 or UNLABELLED. A negative that was written after the horizon shows that there was no event within it."""
        cases = f"WHEN label < {UNLABELLED} THEN label"
        if self.spec.label_time:
            cases = f"WHEN label < {UNLABELLED} AND known <= {self.cutoff} THEN label"
        if self.horizon_end:
            cases += f" WHEN label = 0 AND {self.horizon_end} <= {self.cutoff} THEN 0"
        return f"CASE {cases} ELSE {UNLABELLED} END"

    def _is_before(self, known: str) -> str:
        """Whether a label's time lies before its prediction. Midnight stands for a day, and others for a minute."""
        zone = self.spec.calendar.zone
        clocks = dict.fromkeys([known, Time(self.engine, known, "TRUE").wall(zone)])
        is_date = " OR ".join(f"CAST(CEIL({time}) AS BIGINT) % {DAY} = 0" for time in clocks)
        return f"({known} <> {UNDATED} AND {known} + CASE WHEN {is_date} THEN {DAY} ELSE 60 END <= scored_at)"

    def _known_by(self) -> str:
        """SQL for the index of the first age in `spec.early` by which a row was positive, even if later undone.

        It is one past the last index for a row that was positive by none of them, or whose label has no time.
        """
        spec, by_none = self.spec, len(self.spec.early)
        if not (spec.label_time and spec.time):
            return f"CAST({by_none} AS INTEGER)"
        first = f"WHEN NOT {self._is_before('first_positive')} THEN first_positive" if self.labels else ""
        known = f"CASE {first} WHEN label = 1 THEN known END"
        ages = (number(age.total_seconds()) for age in spec.early)
        cases = " ".join(f"WHEN {known} - scored_at <= {age} THEN {index}" for index, age in enumerate(ages))
        return f"CASE WHEN {known} = {UNDATED} OR {known} > {self.cutoff} THEN {by_none} {cases} ELSE {by_none} END"

    def _faults(self, whole: bool) -> dict[str, str]:
        """The test for each reason to reject a row. Labels and duplicates are looked at only if it is `whole`."""
        spec = self.spec
        faults = {"malformed row": "malformed"}
        if spec.count:
            faults[BAD_COUNT] = "bad_count"
        faults["bad time"] = "win IS NULL"
        if spec.id and whole:
            faults[COPY] = "is_duplicate AND is_same"
        scored = "NOT unscored AND " if self.may_lack_scores else ""
        faults["bad score"] = f"{scored}(score IS NULL OR NOT ABS(score) < 1e50)"
        if spec.is_probability:
            faults["score outside 0 to 1"] = f"{scored}(score < 0 OR score > 1)"
        if spec.decision:
            faults["bad decision"] = "decision > 1"
        if spec.weight:
            faults["bad weight"] = "weight IS NULL OR NOT (weight >= 0 AND weight < 1e50)"
        if banded := [alias for alias, name in zip(self.groups, spec.group_columns, strict=True) if name in spec.bands]:
            faults["bad number for a band"] = " OR ".join(f"{alias} = '{BAD_BAND}'" for alias in banded)
        if self.probabilities:
            faults |= self.probabilities.faults
        if "id" in self.join_keys:
            faults["missing id"] = "id IS NULL"
        if spec.subject and not spec.finds_subject:
            faults["missing subject"] = "subject_hash IS NULL"
        if spec.id and whole:
            faults["duplicate id"] = "is_duplicate"
        if self.attributes:
            faults["conflicting attributes"] = "has_conflict"
        if whole:
            faults["bad label"] = f"label = {UNREADABLE}"
        if whole and self.labels:
            faults["conflicting labels"] = f"label = {CONFLICT}"
        if whole and spec.label_time:
            faults["bad label time"] = f"label = {BAD_TIME}"
        if whole and spec.label_time and spec.time:
            faults[EVENT_BEFORE] = f"label = 1 AND {self._is_before('known')}"
        return faults


def bin_of(grid: Grid) -> str:
    """SQL for the bin of `score`."""
    leaves = [
        f"{first} + FLOOR((score - {number(start)}) * {number(scale)})" if scale else str(first)
        for first, start, scale in grid.pieces
    ]
    # The pieces with many steps are those that hold the bulk of the scores.
    return search_tree("score", grid.knots, leaves, [steps**2 for steps in (1, *grid.steps, 1)])
