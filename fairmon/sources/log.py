"""A prediction log, open for reading."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np

from fairmon.config.monitor import TableAddress
from fairmon.core import grid as grids
from fairmon.core.arrays import Floats
from fairmon.core.errors import FairmonError, InputError
from fairmon.core.grid import Grid
from fairmon.core.history import COPY
from fairmon.core.spec import JoinKey, Spec
from fairmon.core.tally import UNLABELLED, Cell
from fairmon.sources.collect import Reading, collect, refuse_too_many_groups
from fairmon.sources.engines.base import Engine
from fairmon.sources.engines.duck import DuckDB
from fairmon.sources.fields import Fields, Joined
from fairmon.sources.formats.artifacts import downloaded
from fairmon.sources.inputs import InputTable
from fairmon.sources.query import EVERY_ROW, Query, bin_of
from fairmon.sources.repeated import repeated_id

_FIRST_ROWS = 60_000
_SPARK = ("spark:", "sc://", "local")


@dataclass(frozen=True)
class Other:
    """Another table, and the column that it is joined on."""

    source: Any
    id: str


@contextmanager
def open_log(
    source: Any,
    spec: Spec,
    labels: Other | None = None,
    attributes: Other | None = None,
    as_of: datetime | None = None,
    first: int | None = None,
    with_features: bool = False,
) -> Iterator["Log"]:
    """Opens a path, glob or URL, a frame, or a table with a `url`. Windows before `first` are not read.

    What the log shows may change the spec, so read on with `query.spec`.
    """
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    if isinstance(source, Mapping) and "url" in source:
        source = TableAddress.checked(dict(source), "The table's address: ")
    with ExitStack() as stack:
        source = stack.enter_context(downloaded(source))
        local = DuckDB(spec)
        stack.callback(local.close)
        engine = _warehouse(source, spec) or local
        stack.callback(engine.close)
        of_labels = [spec.label, spec.label_time]
        named = spec.read_for(spec.named_columns)
        wanted = [spec.score, spec.time, spec.id, spec.decision, spec.weight, *named, *spec.block_columns]
        wanted += [spec.count, *spec.paired_scores, spec.chooser.decision if spec.chooser else None]
        features = spec.features if with_features else ()  # a plain reading never touches them
        wanted += features
        names = [name for name in wanted + of_labels * (labels is None) if name]

        def join(other: Other | None, per: JoinKey, setting: str, columns: Sequence[str | None]) -> Joined | None:
            if other is None:
                return None
            if _address(other.source) != _address(source):
                raise FairmonError(
                    "PostgreSQL and Spark join tables themselves, so the log, its labels and its attributes must all "
                    "be tables at one url, or none of them."
                )
            try:
                parts = engine.parts(stack.enter_context(downloaded(other.source)), [other.id, *filter(None, columns)])
                return Joined(InputTable(engine, spec, parts), other.id, per)
            except InputError as error:
                raise InputError(f"{setting}: {error}", error.check) from None

        of_outcomes = join(labels, spec.labels_per, "labels.source", of_labels)
        of_people = join(attributes, spec.attributes_per, "attributes.source", [*named, *features])
        since = None if first is None else spec.calendar.start(first)
        table = InputTable(engine, spec, engine.parts(source, names, spec.where, since), spec.where, since)
        if spec.finds_subject and (subject := repeated_id(Fields(spec, table), source)):
            spec = replace(spec, subject=subject)
            parts = table.parts if table.has(subject) else engine.parts(source, [*names, subject], spec.where, since)
            table = replace(table, spec=spec, parts=parts)
            engine.note(
                f"Values of {subject!r} repeat, so it is used as the subject: intervals allow for rows that share one. "
                "If the rows are independent, set the subject to none (--subject none)."
            )
        yield Log(Query(spec, table, labels=of_outcomes, attributes=of_people, as_of=as_of), local, first)


def is_copied(source: Any) -> bool:
    """Whether this is a table whose rows are brought here to be summed, so that reading it whole is costly."""
    return isinstance(source, TableAddress) and not source.url.startswith(("postgres", *_SPARK))


def table_stamp(source: TableAddress, spec: Spec, before: datetime) -> str | None:
    """For a copied table, a digest of the rows that a read from `before` on leaves out."""
    from fairmon.sources.formats import tables

    return tables.stamp(source.url, source.table, spec, before)


def _address(source: Any) -> str | None:
    """The URL of a table in PostgreSQL or Spark, which sum the rows themselves. Else None."""
    return source.url if isinstance(source, TableAddress) and not is_copied(source) else None


def _warehouse(source: Any, spec: Spec) -> Engine | None:
    url = _address(source)
    is_spark = type(source).__module__.startswith("pyspark") or (url or "").startswith(_SPARK)
    try:
        if is_spark:
            from fairmon.sources.engines.spark import Spark

            return Spark(url or source.sparkSession, spec.compute)
        if url:
            from fairmon.sources.engines.postgres import Postgres

            return Postgres(url, spec.compute)
    except ImportError as error:
        extra = "spark" if is_spark else "postgres"
        raise FairmonError(
            f"{error.name} is missing. Install fairmon's {extra} extra: pip install '.[{extra}]'."
        ) from None
    return None


@dataclass(eq=False)
class Log:
    """An open log. Its query runs in the source's engine, and the result is kept in the `local` one."""

    query: Query
    local: DuckDB
    first: int | None

    def with_spec(self, **changes: Any) -> "Log":
        return replace(self, query=replace(self.query, spec=replace(self.query.spec, **changes)))

    def has_rows(self) -> bool:
        return bool(self.query.engine.fetch(f"SELECT 1 FROM ({self.query.rows(self.first, EVERY_ROW, head=1)}) head"))

    def has_at_most(self, limit: int) -> bool:
        """Whether the log has no more than this many rows, found without reading many more."""
        table, given = replace(self.query.log, since=None), self.query.probabilities
        limit //= len(given.aliases) ** 2 + 1 if given else 1
        if not table.where and sum(part.estimated_rows for part in table.parts) > 3 * limit:
            return False
        head = f"SELECT 1 AS one FROM ({table.select(lambda _: {'one': '1'})}) every LIMIT {limit + 1}"
        return bool(self.query.engine.fetch(f"SELECT COUNT(*) FROM ({head}) head")[0][0] <= limit)

    def read(self, grid: Grid | None, last: int | None = None, known: Sequence[Cell] = ()) -> Reading:
        """Tallies the windows up to `last`. With no grid, each distinct score is a bin."""
        query = self.query
        refuse_too_many_groups(query, query.engine, f"({query.rows(None, None, _FIRST_ROWS)}) head")
        # Only where ids recur are the rows compared, to tell copies from rows that differ.
        for compare_rows in (False, True):
            reading = collect(query, query.tally(grid, self.first, last, compare_rows), self.local, known, grid is None)
            if COPY not in reading.total.rejected:
                break
        # Dates that need an order may first appear far down a file.
        if {"bad time", "bad label time"} & set(reading.total.rejected) and (
            query.log.settle_dates() | query.label_table.settle_dates()
        ):
            return self.read(grid, last, known)
        return replace(reading, notes=(*query.engine.notes, *reading.notes))

    def read_binned(self) -> tuple[Grid, Reading]:
        """Reads with the usual bins for probabilities where those are fine enough, and else with `choose_bins`."""
        grid = self._bin_for_each_score(None)
        if grid is None and self.query.spec.is_probability:
            tally = (reading := self.read(grids.USUAL)).tally
            is_coarse = grids.is_too_coarse(tally, self.query.spec.named_columns)
            if not is_coarse and grids.tied_by_bins(tally) <= grids.USUAL_MOST_TIED:
                return grids.USUAL, reading
        grid = grid or self.choose_bins()
        return grid, self.read(grid)

    def choose_bins(self, windows: range | None = None) -> Grid:
        """Bins for the scores of these windows, or of the log if they have none. Row order and engine play no part."""
        if windows and not self.query.engine.fetch(f"SELECT 1 FROM {self._scores(windows)} LIMIT 1"):
            windows = None
        return self._bin_for_each_score(windows) or grids.for_histogram(
            lambda fine: self._histogram(windows, fine), self.query.spec.is_probability
        )

    def _scores(self, windows: range | None, head: int = EVERY_ROW) -> str:
        """The rows that have a score. Labels play no part, so that the bins do not depend on how many have arrived."""
        if windows:
            table = replace(self.query.log, until=self.query.spec.calendar.start(windows[-1] + 1))
            rows = replace(self.query, log=table).rows(windows[0], windows[-1], head)
        else:
            rows = self.query.rows(None, None, head)
        return f"(SELECT * FROM ({rows}) head WHERE state <= {UNLABELLED} AND score IS NOT NULL) scores"

    def _bin_for_each_score(self, windows: range | None) -> Grid | None:
        """A grid with a bin for each distinct score. None if there are too many, which the first rows mostly show."""
        for head in (_FIRST_ROWS, EVERY_ROW):
            select = f"SELECT DISTINCT score FROM {self._scores(windows, head)} LIMIT {grids.MAX_DISTINCT + 1}"
            if len(distinct := self.query.engine.fetch(select)) > grids.MAX_DISTINCT:
                return None
        return grids.for_distinct(np.sort(np.ravel(distinct or [(0.5,)])), self.query.spec.is_probability)

    def _histogram(self, windows: range | None, fine: Grid) -> Floats:
        """The lowest score, highest score and mass of each fine bin.

        Small cells weigh more than their share, so that they are resolved too. The masses are whole numbers, which add
        to the same in any order.
        """
        query, cell = self.query, ", ".join(self.query.named)
        refuse_too_many_groups(query, query.engine, self._scores(windows, _FIRST_ROWS))
        counts = f"""SELECT {bin_of(fine)} AS bin, {cell}, MIN(score) AS low, MAX(score) AS high,
            CAST({query.row_count} AS {query.engine.double}) AS n FROM {self._scores(windows)} GROUP BY 1, {cell}"""
        weighed = f"SELECT bin, low, high, CEIL(1e6 * n / SQRT(SUM(n) OVER (PARTITION BY {cell}))) AS mass"
        weighed += f" FROM {query.engine.used_again('counts', counts)} WHERE n > 0"  # or the log is scanned twice
        bins = query.engine.fetch(f"SELECT MIN(low), MAX(high), SUM(mass) FROM ({weighed}) b GROUP BY bin")
        return np.array(sorted(map(tuple, bins)), float).T
