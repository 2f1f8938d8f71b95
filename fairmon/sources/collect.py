"""From the aggregate's result to a tally, with every row accounted for."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from fairmon.core.arrays import Floats, Ints, stable_order
from fairmon.core.groups import check_group_count, check_value_counts
from fairmon.core.history import Rows
from fairmon.core.tally import BIN, CELL, DECISION, LABEL, UNLABELLED, WINDOW, Cell, Tally
from fairmon.sources.cells import name_cells
from fairmon.sources.engines.base import Engine
from fairmon.sources.engines.duck import DuckDB
from fairmon.sources.query import FIRST_REJECT, LATER, REJECTS, Query

_ENTRIES_AT_ONCE = 245_760  # two of DuckDB's row groups


@dataclass(frozen=True, eq=False)
class Reading:
    tally: Tally
    rows: dict[int, Rows]  # by window, in order
    timeless: Rows  # rejected for having no time that can be read
    later: dict[int, int]  # the rows of each window that has not ended
    notes: tuple[str, ...]
    join_counts: dict[str, float]

    @property
    def total(self) -> Rows:
        return sum(self.rows.values(), self.timeless)


def collect(query: Query, sql: str, local: DuckDB, known: Sequence[Cell], exact: bool) -> Reading:
    """`known` cells keep their numbers and their spelling. An `exact` query has scores in place of bins."""
    spec = query.spec
    sums = ["n", "score_sum", "square_sum"] + ["weight_sum", "weight_square"] * bool(spec.weight)
    if query.engine is local:
        local.store("found", sql, is_plain=not (query.join_keys or spec.id or spec.paired_scores))
    else:
        _carry_over(query, sql, local, [*sums, *query.join_counts])
        local.store("found", "FROM carried", is_plain=False)
    cell, counted = ", ".join(query.cell), f"state <= {UNLABELLED}"
    local.fetch(f"""CREATE OR REPLACE TEMP TABLE cells AS SELECT *, row_number() OVER (ORDER BY {cell}) - 1 AS cell
        FROM (SELECT {cell}, sum(n) AS cell_rows FROM found WHERE {counted} GROUP BY ALL)""")
    refuse_too_many_groups(query, local, "cells")
    texts = ", ".join(map(local.as_text, query.cell))
    found = local.fetch(f"SELECT {texts}, cell_rows FROM cells ORDER BY cell")
    cells, numbers, notes = name_cells(found, known, spec.cell_columns)
    check_group_count(spec, cells)

    accounts = local.fetch("SELECT win, state, sum(n) FROM found GROUP BY ALL ORDER BY ALL")
    counts = {
        name: local.fetch(f"SELECT sum({name}) FROM found WHERE {counted}")[0][0] or 0 for name in query.join_counts
    }
    if repeats := counts.get("repeats"):
        notes.append(f"{repeats:,.0f} duplicate ids in the labels repeat a label. Each prediction was counted once.")
    keys, totals = _fetch_entries(query, local, sums, exact)

    keys[CELL] = numbers[keys[CELL]]
    tally = Tally(spec.cell_columns, cells, keys, totals)
    _sort_by_window(tally)
    return Reading(tally, *_account(accounts), tuple(notes), counts)


def _fetch_entries(query: Query, local: DuckDB, sums: Sequence[str], exact: bool) -> tuple[Ints, Floats]:
    """A tally's keys and sums, in any order. They come a part at a time, so that a large one is never held twice."""
    ((found, counted),) = local.fetch(f"SELECT max(position), count(*) FROM found WHERE state <= {UNLABELLED}")
    keys, totals, scores = np.empty((5, counted), np.int32), np.empty((len(sums), counted)), np.empty(counted * exact)
    rows = [keys[WINDOW], keys[CELL], scores if exact else keys[BIN], keys[LABEL], keys[DECISION], *totals]
    same_cell = " AND ".join(f"found.{alias} IS NOT DISTINCT FROM cells.{alias}" for alias in query.cell)
    done = 0
    for start in range(0, found + 1 if counted else 0, _ENTRIES_AT_ONCE):
        part = local.connection.execute(f"""SELECT win, cell, bin, state, decision, {", ".join(sums)}
            FROM found JOIN cells ON {same_cell} WHERE state <= {UNLABELLED}
            AND position >= {start} AND position < {start + _ENTRIES_AT_ONCE}""").fetchnumpy()
        for row, values in zip(rows, part.values(), strict=True):
            row[done : done + len(values)] = values
        done += len(part["win"])
    if exact:
        keys[BIN] = np.unique(scores, return_inverse=True)[1]
    return keys, totals


def _sort_by_window(tally: Tally) -> None:
    """In place, one row of the arrays at a time."""
    if len(tally):
        first, last = int(tally.window.min()), int(tally.window.max())
        order = stable_order(tally.window - first, last - first + 1)
        for row in (*tally.keys, *tally.sums):
            row[:] = row.take(order)


def refuse_too_many_groups(query: Query, engine: Engine, relation: str) -> None:
    """By each column alone, before any value is fetched."""
    distinct = ", ".join(f"COUNT(DISTINCT {alias})" for alias in query.named)
    (counts,) = engine.fetch(f"SELECT {distinct} FROM {relation}")
    check_value_counts(query.spec, dict(zip(query.spec.named_columns, counts, strict=True)))


def _carry_over(query: Query, sql: str, local: DuckDB, sums: Sequence[str]) -> None:
    """Brings a warehouse's result into the local engine, a batch at a time."""
    import pyarrow as pa

    types = {"win": "INTEGER", "state": "INTEGER", "bin": "DOUBLE", "decision": "INTEGER"}
    types |= {alias: "VARCHAR" if alias in query.named else "INTEGER" for alias in query.cell}
    types |= dict.fromkeys(sums, "DOUBLE")
    local.fetch(f"CREATE OR REPLACE TEMP TABLE carried ({', '.join(map(' '.join, types.items()))})")
    rows = query.engine.stream(sql)
    while batch := list(islice(rows, 100_000)):
        local.connection.register("batch", pa.table(list(map(pa.array, zip(*batch, strict=True))), names=list(types)))
        local.fetch("INSERT INTO carried SELECT * FROM batch")
        refuse_too_many_groups(query, local, "batch")


def _account(accounts: Sequence[Sequence[Any]]) -> tuple[dict[int, Rows], Rows, dict[int, int]]:
    rows: dict[int | None, Rows] = defaultdict(Rows)
    later = {}
    for window, state, count in accounts:
        if state == LATER:
            later[window] = int(count)
        elif state >= FIRST_REJECT:
            rows[window] += Rows(rejected={REJECTS[state - FIRST_REJECT]: int(count)})
        else:
            rows[window] += Rows(unlabelled=int(count)) if state == UNLABELLED else Rows(labelled=int(count))
    return {window: found for window, found in rows.items() if window is not None}, rows[None], later
