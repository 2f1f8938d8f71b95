"""The tally: a log reduced to sums per window, group cell, score bin, label and decision.

Tallies add, and hold no identifier. Everything that fairmon reports is computed from one.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairmon.core.arrays import Bools, Floats, Ints, stable_order
from fairmon.core.windows import POOLED

UNLABELLED = 2  # beside the labels 0 and 1
UNSCORED = -1  # the bin of a row that has a logged decision and no score. It adds nothing to the sums of scores
WINDOW, CELL, BIN, LABEL, DECISION = range(5)

Cell = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Tally:
    """Sparse entries, in order of window. A key may repeat: its entries then add.

    `keys` is int32, with the rows window, cell, bin, label and decision (0 where there is none).
    `sums` has the rows count, Σw·score and Σw·score²; and Σw and Σw² where the log has weights.
    A cell is one value for each of `columns`, which are those of `Spec.cell_columns` unless some are rolled up.
    """

    columns: tuple[str, ...]
    cells: tuple[Cell, ...]
    keys: Ints
    sums: Floats

    @classmethod
    def empty(cls, columns: tuple[str, ...], weighted: bool = False) -> "Tally":
        return cls(columns, (), np.zeros((5, 0), np.int32), np.zeros((5 if weighted else 3, 0)))

    def __len__(self) -> int:
        return int(self.keys.shape[1])

    @property
    def window(self) -> Ints:
        return self.keys[WINDOW, :]

    @property
    def cell(self) -> Ints:
        return self.keys[CELL, :]

    @property
    def bin(self) -> Ints:
        return self.keys[BIN, :]

    @property
    def label(self) -> Ints:
        return self.keys[LABEL, :]

    @property
    def decision(self) -> Ints:
        return self.keys[DECISION, :]

    @property
    def count(self) -> Floats:
        return self.sums[0, :]

    @property
    def score_sum(self) -> Floats:
        return self.sums[1, :]

    @property
    def square_sum(self) -> Floats:
        return self.sums[2, :]

    @property
    def weighted(self) -> bool:
        return len(self.sums) == 5

    @property
    def weight(self) -> Floats:
        return self.sums[3 if self.weighted else 0, :]

    @property
    def weight_square(self) -> Floats:
        return self.sums[4 if self.weighted else 0, :]

    @property
    def windows(self) -> Ints:
        """The windows that have rows, in order."""
        return self.window[_run_starts(self.window)]

    def rows_by_outcome(self) -> Floats:
        """[label, decision]"""
        counts = np.zeros((3, 2))
        for chunk in self.chunks():
            counts += np.bincount(chunk.label * 2 + chunk.decision, chunk.count, 6).reshape(3, 2)
        return counts

    def select(self, entries: Bools | Ints | slice) -> "Tally":
        return replace(self, keys=self.keys[:, entries], sums=self.sums[:, entries])

    def scored(self) -> "Tally":
        """The entries of the rows that have a score. A window may have none, and is then left out."""
        return self.select(self.bin != UNSCORED) if self.bin.min(initial=0) == UNSCORED else self

    def where(self, column: str, values: Collection[str]) -> "Tally":
        """The rows that have one of these values in a column. The cells stay as they are."""
        at = self.columns.index(column)
        return self.select(np.array([cell[at] in values for cell in self.cells], bool)[self.cell])

    def between(self, first: int, last: int) -> "Tally":
        """The windows from `first` to `last`, both included."""
        start = np.searchsorted(self.window, np.int32(first), "left")
        return self.select(slice(start, np.searchsorted(self.window, np.int32(last), "right")))

    def chunks(self, entries: int = 250_000, windows: int = 1_000) -> Iterator["Tally"]:
        """Runs of whole windows, each of about `entries` entries and at most `windows` windows."""
        starts = np.append(_run_starts(self.window), len(self))
        first = 0
        while first < len(starts) - 1:
            fitting = int(np.searchsorted(starts, starts[first] + entries, "right")) - 1
            stop = min(max(fitting, first + 1), first + windows)
            yield self.select(slice(starts[first], starts[stop]))
            first = stop

    def with_key(self, row: int, values: Ints | int) -> "Tally":
        keys = self.keys.copy()
        keys[row] = values
        return replace(self, keys=keys)

    def pooled(self) -> "Tally":
        """All windows as the one window `POOLED`."""
        parts = [chunk.with_key(WINDOW, POOLED).merged() for chunk in self.chunks()]
        return add(parts).merged() if parts else self

    def merged(self) -> "Tally":
        """The canonical form: sorted by key, each key once."""
        if not len(self):
            return self
        low, high = self.keys.min(axis=1).astype(np.int64), self.keys.max(axis=1)
        shape = (high - low + 1).tolist()
        packed = np.ravel_multi_index(tuple(self.keys - low[:, None]), shape)
        order = stable_order(packed, math.prod(shape))
        starts = _run_starts(packed[order])
        sums = np.add.reduceat(self.sums.take(order, axis=1), starts, axis=1)
        return replace(self, keys=self.keys.take(order[starts], axis=1), sums=sums)

    def on_cells(self, cells: Sequence[Cell]) -> "Tally":
        """The same rows, numbered by `cells`, which must hold all of this tally's."""
        if tuple(cells[: len(self.cells)]) == self.cells:
            return replace(self, cells=tuple(cells))
        number = {cell: index for index, cell in enumerate(cells)}
        renumbered = np.array([number[cell] for cell in self.cells], np.int32)
        return replace(self.with_key(CELL, renumbered[self.cell]), cells=tuple(cells))

    def keeping(self, columns: Sequence[str]) -> "Tally":
        """Rolled up to `columns`. The cells are numbered afresh, so attributes must be laid out on them again."""
        if tuple(columns) == self.columns:
            return self
        cells, cell_of = self.cells_of(columns)
        rolled = replace(self.with_key(CELL, cell_of[self.cell]), columns=tuple(columns), cells=cells)
        return add(chunk.merged() for chunk in rolled.chunks()) if len(self) else rolled

    def values_of(self, column: str) -> tuple[tuple[str, ...], Ints]:
        """A column's distinct values in the order of the cells, and for each cell the index of its value."""
        cells, value_of_cell = self.cells_of([column])
        return tuple(value for (value,) in cells), value_of_cell

    def numbers_in(self, column: str) -> Ints:
        """For each cell, its `BLOCK`, `KNOWN_BY` or `CHOSEN`."""
        position = self.columns.index(column)
        return np.array([int(cell[position]) for cell in self.cells], np.int64)

    def cells_of(self, columns: Sequence[str]) -> tuple[tuple[Cell, ...], Ints]:
        """The cells that `columns` alone would make, and for each of this tally's cells the index of its own."""
        positions = [self.columns.index(column) for column in columns]
        number: dict[Cell, int] = {}
        found = [number.setdefault(tuple(cell[at] for at in positions), len(number)) for cell in self.cells]
        return tuple(number), np.array(found, np.int32)

    def ignoring(self, column: str) -> "Tally":
        """Each row is moved to the first cell that differs from its own in nothing but `column`."""
        at, first = self.columns.index(column), dict[Cell, int]()
        alike = [first.setdefault(cell[:at] + cell[at + 1 :], index) for index, cell in enumerate(self.cells)]
        return self.with_key(CELL, np.array(alike, np.int32)[self.cell])


def add(tallies: Iterable[Tally]) -> Tally:
    """The tally of all the rows of one or more tallies that share their columns and grid."""
    parts = list(tallies)
    cells = parts[0].cells
    if any(part.cells is not cells for part in parts):
        cells = tuple(dict.fromkeys(cell for part in parts for cell in part.cells))
        parts = [part.on_cells(cells) for part in parts]
    keys = np.concatenate([part.keys for part in parts], axis=1)
    total = Tally(parts[0].columns, cells, keys, np.concatenate([part.sums for part in parts], axis=1))
    if np.any(total.window[1:] < total.window[:-1]):
        return total.select(np.argsort(total.window, kind="stable"))
    return total


def _run_starts(values: Ints) -> Ints:
    return np.flatnonzero(np.append(len(values) > 0, values[1:] != values[:-1]))
