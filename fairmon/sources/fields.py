"""The fields of a row, as SQL: each column of the log and of the tables joined to it, read as what it stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from fairmon.core.errors import InputError
from fairmon.core.groups import band_names
from fairmon.core.losses import BAD_BAND
from fairmon.core.spec import JoinKey, Spec
from fairmon.core.tally import UNLABELLED
from fairmon.core.windows import POOLED
from fairmon.sources import blocks, values
from fairmon.sources.clock import LATEST, Time
from fairmon.sources.engines.base import Column, Engine, Part, number, search_tree
from fairmon.sources.inputs import InputTable
from fairmon.sources.probabilities import Probabilities
from fairmon.sources.values import UNREADABLE, Spellings

UNDATED = 0  # when a label with no time was known, so that it always counts
_MOST_COPIES = 1e12
BAD_TIME, CONFLICT = UNREADABLE + 1, UNREADABLE + 2  # two more ways for a label to be of no use


@dataclass(frozen=True)
class Joined:
    """Another table, whose column `id` holds the log's ids or its subjects."""

    table: InputTable
    id: str
    per: JoinKey = "id"


@dataclass(eq=False)
class Fields:
    """The log and the tables joined to it, with the SQL that reads each of their fields."""

    spec: Spec
    log: InputTable
    labels: Joined | None = None
    attributes: Joined | None = None
    as_of: datetime | None = None  # a label dated later is not known yet

    @property
    def engine(self) -> Engine:
        return self.log.engine

    @property
    def label_table(self) -> InputTable:
        return self.labels.table if self.labels else self.log

    @property
    def groups(self) -> list[str]:
        return [f"g{position}" for position in range(len(self.spec.group_columns))]

    @property
    def named(self) -> list[str]:
        """The aliases of `spec.named_columns`, which begin with the groups."""
        return [f"g{position}" for position in range(len(self.spec.named_columns))]

    @property
    def probabilities(self) -> Probabilities | None:
        name = self.spec.estimated
        return Probabilities(self.spec, self.engine, self.named[self.spec.named_columns.index(name)]) if name else None

    @property
    def join_keys(self) -> set[JoinKey]:
        return {joined.per for joined in (self.labels, self.attributes) if joined}

    @property
    def row_count(self) -> str:
        """The aggregate that counts the log's rows, each as many times as its count says."""
        return "SUM(copies)" if self.spec.count else "COUNT(*)"

    @property
    def may_lack_scores(self) -> bool:
        """Whether a row with no score counts, for its logged decision. Two scores are compared on rows with both."""
        return bool(self.spec.score and self.spec.decision and not self.spec.paired_scores)

    @property
    def horizon_end(self) -> str | None:
        """SQL for when a row's horizon ends. None unless labels have times to set against it."""
        spec = self.spec
        if not (spec.label_time and spec.time and spec.horizon is not None):
            return None
        return f"(scored_at + {number(spec.horizon.total_seconds())})"

    @property
    def times(self) -> str:
        """SQL for a row's window and, where labels have times, for its own time in UTC as `scored_at`."""
        spec, time = self.spec, Time(self.engine, "seconds", "zoned")
        window = f"CAST({time.window(spec.calendar) if spec.time else POOLED} AS INTEGER) AS win"
        return f"{window}, {time.instant(spec.calendar.zone)} AS scored_at" if spec.label_time and spec.time else window

    @property
    def cutoff(self) -> str:
        """The time up to which a row's labels count."""
        now = number(self.as_of.timestamp() if self.as_of else LATEST)
        return f"LEAST({now}, {self.horizon_end})" if self.horizon_end else now

    def log_columns(self, part: Part) -> dict[str, str]:
        """SQL for each field of this part of the log, by the alias that the query uses."""
        spec, engine, table = self.spec, self.engine, self.log
        output = part.find(spec.score, "the score") if spec.score else part.find(spec.decision or "", "the decision")
        columns = {"score": f"CAST(0 AS {engine.double})"}
        if spec.score:
            columns["score"] = table.score(part, output)
        if self.may_lack_scores:
            # Nearly every score starts with a digit, which spares the slow test.
            is_digit = f"{output.sql} >= '0' AND {output.sql} < ':'" if output.kind == "text" else "FALSE"
            columns["unscored"] = f"CASE WHEN {is_digit} THEN FALSE ELSE {values.is_blank(engine, output)} END"
        if spec.decision:
            columns["decision"] = values.as_binary(
                engine, part.find(spec.decision, "the decision"), self.decision_words
            )
        elif spec.threshold is None:
            columns["decision"] = "0"
        else:
            threshold = table.threshold(spec.threshold, output)
            columns["threshold"] = f"CAST({number(threshold)} AS {engine.double})"
        if spec.time:
            time = table.time(part, spec.time, "the time")
            columns |= {"seconds": time.seconds, "zoned": time.zoned}
        if spec.weight:
            columns["weight"] = table.number(part, part.find(spec.weight, "the weight"))
        blank = self._blank(part, output)
        if spec.count:
            # A count is whole, so 1,234 is no decimal unless the file's other numbers have that mark.
            column, mark = part.find(spec.count, "the count"), spec.decimal or part.decimal
            count = values.as_number(engine, column, mark) if mark else table.number(part, column)
            columns["bad_count"] = (
                f"NOT COALESCE({count} BETWEEN 0 AND {_MOST_COPIES} AND {count} = FLOOR({count}), FALSE)"
            )
            columns["copies"] = f"CASE WHEN {columns['bad_count']} THEN 1 ELSE {count} END"
            blank = f"({blank} OR {columns['copies']} = 0)"
        if spec.id:
            columns["id"] = self._key(part.find(spec.id, "the id"), "id")
        if spec.subject and "subject" in self.join_keys:
            columns["subject"] = self._key(part.find(spec.subject, "the subject"), "subject")
        if spec.subject:
            columns["subject_hash"] = blocks.subject_hash(engine, part.find(spec.subject, "the subject"))
        if not self.labels:
            columns |= self._label_columns(part)
        columns |= self._named_columns(table, part, joined=False)
        if spec.paired_scores:
            columns |= self._paired_columns(part, columns)
        return columns | {"malformed": part.malformed or "FALSE", "blank": blank}

    def _paired_columns(self, part: Part, columns: dict[str, str]) -> dict[str, str]:
        """Fields for comparing two scores: whichever is read, the same rows count, in the same jackknife blocks."""
        spec = self.spec
        scores = {name: self.log.score(part, part.find(name, "the score")) for name in spec.paired_scores}
        usable = "{} BETWEEN 0 AND 1" if spec.is_probability else "ABS({}) < 1e50"
        others = " AND ".join(usable.format(sql) for name, sql in scores.items() if name != spec.score)
        paired = {"score": f"CASE WHEN {others or 'TRUE'} THEN {columns['score']} END"}
        if spec.chooser:
            other = replace(self, spec=spec.chooser).log_columns(part)
            paired["chosen"] = other.get("decision") or f"CAST({other['score']} >= {other['threshold']} AS INTEGER)"
        if spec.count and not spec.subject:
            raise InputError("Two scores are compared row by row, so they cannot come from a table of counts.")
        if not spec.subject and spec.deals_by_value:
            paired["subject_hash"] = blocks.value_hash(*(scores[name] for name in spec.paired_scores))
        elif not spec.subject:
            ties = ["label"] * spec.has_labels + self.named + ["weight", "seconds"] + ["decision"] * bool(spec.decision)
            ties += self.probabilities.aliases if self.probabilities else []
            order = [*scores.values(), *(columns[alias] for alias in ties if alias in columns)]
            paired["subject_hash"] = blocks.rank_hash(order, self.log.parts.index(part))
        return paired

    def _blank(self, part: Part, output: Column) -> str:
        """SQL for whether a row is only spacing, or the header again where exports were joined end to end."""
        if not part.may_be_blank:
            return "FALSE"
        names = [output.name, self.spec.label, self.spec.time, *self.spec.read_for(self.spec.group_columns)]
        found = [part.find(name, "") for name in names if name and part.has(name)]
        columns = [column.holder or column for column in found if not column.is_partition]
        if not columns:
            return "FALSE"
        empty = " AND ".join(f"COALESCE(TRIM({column.sql}), '') = ''" for column in columns)
        header = [column.name.strip().lower() for column in part.columns if column.name.strip()]
        again = " AND ".join(self.engine.among(f"LOWER(TRIM({column.sql}))", header) for column in columns)
        in_place = " AND ".join(
            f"LOWER(TRIM({column.sql})) = {self.engine.literal(column.name.strip().lower())}" for column in columns
        )
        reordered = f"{part.title} repeats its header with the columns in another order. Split it there into two files"
        otherwise = f"WHEN {in_place} THEN TRUE WHEN {again} THEN error({self.engine.literal(reordered)}) ELSE {empty}"
        # Nearly every score starts with a digit, which settles it at once.
        written = self.engine.as_text((output.holder or output).sql)
        is_number = f"{written} >= '0' AND {written} < ':'"
        return f"CASE WHEN {is_number} THEN FALSE {otherwise} END"

    def _label_columns(self, part: Part) -> dict[str, str]:
        """SQL for the label and for when it became known."""
        if not self.spec.label:
            return {"label": str(UNLABELLED), "known": str(UNDATED)}
        label = values.as_binary(self.engine, part.find(self.spec.label, "the label"), self.label_words)
        if not self.spec.label_time:
            return {"label": label, "known": str(UNDATED)}
        time = self.label_table.time(part, self.spec.label_time, "the label time")
        undated = values.is_blank(self.engine, part.find(self.spec.label_time, "the label time"))
        is_fine = f"{time.is_plausible} OR {undated} OR {label} = {UNLABELLED}"
        return {
            "label": f"CASE WHEN {is_fine} THEN {label} ELSE {BAD_TIME} END",
            "known": f"COALESCE({time.instant(self.spec.calendar.zone)}, {UNDATED})",
        }

    def joins(self, with_labels: bool = True) -> str:
        """What follows a relation called `log`, to give its rows their labels and attributes."""
        sql = ""
        if self.labels and with_labels:
            sql = f" LEFT JOIN ({self.label_rows(self.labels)}) l ON l.l_id = log.{self.labels.per}"
            if self.spec.label_time:
                sql += f" AND stands_from <= {self.cutoff} AND {self.cutoff} < stands_until"
        if self.attributes:
            sql += f" LEFT JOIN ({self.attribute_rows(self.attributes)}) a ON a.a_id = log.{self.attributes.per}"
        return sql

    def parsed_labels(self, joined: Joined) -> str:
        """What follows FROM. Text ids are slow to read, and the search for misspelt ones needs them again."""

        def columns(part: Part) -> dict[str, str]:
            found = {"l_id": self._key(part.find(joined.id, "labels.id"), joined.per), **self._label_columns(part)}
            if part.malformed:
                found["label"] = f"CASE WHEN {part.malformed} THEN {UNREADABLE} ELSE {found['label']} END"
            return found

        select = joined.table.select(columns)
        return f"({select}) labels" if self.keys_are_integers(joined.per) else self.engine.used_again("labels", select)

    def label_rows(self, joined: Joined) -> str:
        """One row for each id or subject at any one time, so that the join cannot multiply predictions.

        With label times, each label stands until the next one. The first is also joined before its time, to be seen.
        """
        has = [f"BOOL_OR(label = {each})" for each in (0, 1)]
        label = f"""CASE WHEN MAX(label) > {UNLABELLED} THEN MAX(label) WHEN {" AND ".join(has)} THEN {CONFLICT}
            ELSE MIN(label) END AS label, COUNT(*) AS label_rows FROM {self.parsed_labels(joined)}"""
        if not self.spec.label_time:
            return f"SELECT l_id, {UNDATED} AS known, {label} GROUP BY 1"
        # An empty label never takes another's place, and one whose time cannot be read always does.
        known = f"CASE label WHEN {UNLABELLED} THEN {2 * LATEST} WHEN {BAD_TIME} THEN {UNDATED} ELSE known END"
        return f"""SELECT l_id, since AS known, label_rows,
            CASE WHEN FIRST_VALUE(label) OVER in_turn = {BAD_TIME} THEN {BAD_TIME} ELSE label END AS label,
            MIN(CASE WHEN label = 1 THEN since END) OVER in_turn AS first_positive,
            CASE WHEN ROW_NUMBER() OVER in_turn = 1 THEN -1e300 ELSE since END AS stands_from,
            COALESCE(LEAD(since) OVER in_turn, 1e300) AS stands_until
            FROM (SELECT l_id, {known} AS since, {label} GROUP BY 1, 2) dated
            WINDOW in_turn AS (PARTITION BY l_id ORDER BY since)"""

    def attribute_rows(self, joined: Joined) -> str:
        """One row for each id or subject of the attributes table, marked if that table's rows for it disagree."""

        def columns(part: Part) -> dict[str, str]:
            groups = self._named_columns(joined.table, part, joined=True)
            tidy = {alias: f"NULLIF(TRIM({sql}), '')" for alias, sql in groups.items() if alias in self.named}
            key = self._key(part.find(joined.id, "attributes.id"), joined.per)
            return {"a_id": key, **groups, **tidy, "has_conflict": part.malformed or "FALSE"}

        aliases = list(self._named_columns(joined.table, joined.table.parts[0], joined=True))
        compared = [f"LOWER({alias})" if alias in self.named else alias for alias in aliases]
        has_conflict = [f"MIN({each}) <> MAX({each})" for each in compared] + ["BOOL_OR(has_conflict)"]
        chosen = [f"MIN({alias}) AS {alias}" for alias in aliases] + [f"{' OR '.join(has_conflict)} AS has_conflict"]
        return f"SELECT a_id, {', '.join(chosen)} FROM ({joined.table.select(columns)}) people GROUP BY 1"

    def _named_columns(self, table: InputTable, part: Part, joined: bool) -> dict[str, str]:
        """SQL for the groups, version and segments of this table. The attributes table comes before the log."""
        spec, columns = self.spec, dict[str, str]()
        for alias, name in zip(self.named, spec.named_columns, strict=True):
            is_in_attributes = self.attributes and all(map(self.attributes.table.has, spec.read_for([name])))
            if joined != bool(is_in_attributes and name != spec.version):
                continue
            if self.probabilities and name == spec.estimated:
                columns |= self.probabilities.fields(table, part)
                continue
            is_group = name in spec.group_columns
            # Teams begin to log a version or a segment at some point, so the older files lack it.
            if not is_group and not part.has(name) and (table.has(name) or name in spec.may_lack):
                columns[alias] = self.engine.as_text("NULL")
                continue
            column = part.find(name, "a group" if is_group else "the version" if name == spec.version else "a segment")
            columns[alias] = self.group_name(table, part, column, spec.bands.get(name))
        return columns

    def group_name(self, table: InputTable, part: Part, column: Column, edges: Sequence[float] | None) -> str:
        """SQL for a row's group: the column's value, or its band."""
        if not edges:
            return values.as_group(self.engine, column)
        value, stored = table.number(part, column), [values.as_stored(edge, column) for edge in edges]
        bands = search_tree(value, stored, list(map(self.engine.literal, band_names(edges))))
        blank = values.is_blank(self.engine, column)
        return f"CASE WHEN ABS({value}) < 1e50 THEN {bands} WHEN NOT {blank} THEN '{BAD_BAND}' END"

    def _key(self, column: Column, per: JoinKey) -> str:
        return column.sql if self.keys_are_integers(per) else values.as_id(self.engine, column)

    def keys_are_integers(self, per: JoinKey) -> bool:
        """Whether the ids, or the subjects, are integers in every table that has them."""
        return per in self._integer_keys

    @cached_property
    def _integer_keys(self) -> set[JoinKey]:
        keys: tuple[JoinKey, ...] = ("id", "subject")
        tables = [Joined(self.log, name, per) for per in keys if (name := self.spec.join_column(per))]
        tables += filter(None, [self.labels, self.attributes])
        columns = ((each.per, part.find(each.id, f"the {each.per}")) for each in tables for part in each.table.parts)
        return set(keys) - {per for per, column in columns if column.kind != "integer"}

    @cached_property
    def label_words(self) -> Spellings:
        if self.spec.positive_label and self.spec.negative_label:
            return Spellings.around(self.spec.positive_label, {self.spec.negative_label: 1}, "", "")
        return _words(self.label_table, self.spec.label, self.spec.positive_label, "label")

    @cached_property
    def decision_words(self) -> Spellings:
        """The decision's spellings. Unless set, they include the label's, for a model that logs the predicted class."""
        words = _words(self.log, self.spec.decision, self.spec.positive_decision, "decision")
        if self.spec.positive_decision or {*self.label_words.positive, *self.label_words.negative} & {
            *values.YES,
            *values.NO,
        }:
            return words
        return Spellings(words.positive + self.label_words.positive, words.negative + self.label_words.negative)


def _words(table: InputTable, column: str | None, positive: str | None, role: str) -> Spellings:
    if column is None or positive is None:
        return Spellings()
    return Spellings.around(positive, table.word_counts(column, f"the {role}"), column, f"positive_{role}")
