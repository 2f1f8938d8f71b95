"""How the open incidents divide the cells, so that each change is counted once."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairmon.arrays import Bools
from fairmon.checks.findings import Subject
from fairmon.checks.look import Sides
from fairmon.checks.scene import Scene


class Territory:
    def __init__(self, scene: Scene, subjects: Sequence[Subject]) -> None:
        self.subjects, self._scene = subjects, scene
        covers = np.array([scene.cells_of(subject) for subject in subjects], bool)
        self._covers = covers.reshape(len(subjects), scene.cell_count) & scene.familiar
        self.steady: Bools = scene.familiar & ~self._covers.any(axis=0)

    def cells(self, subject: Subject) -> Bools:
        return self._scene.cells_of(subject) & self._scene.familiar

    def areas(self) -> Iterator[tuple[Bools, bool]]:
        """Where a further change can show, and whether those cells are drifting already."""
        if self.steady.any():
            yield self.steady, False
        for cells in self._covers:
            if np.count_nonzero(cells) > 1 and np.count_nonzero(own := self._own(cells)) > 1:
                yield own, True

    def barred(self, drifting: bool) -> Bools:
        """The groups that cannot have a new incident. One with steady cells must show its change in those."""
        scene = self._scene
        barred = np.zeros(len(scene.subjects), bool)
        barred[[scene.number[subject] for subject in self.subjects]] = True
        if drifting:
            barred[scene.membership[:, self.steady]] = True
        return barred

    def sides(self, subject: Subject) -> Sides:
        """For a group that is not among the subjects."""
        cells = self.cells(subject)
        own = self._own(cells)
        own = own if own.any() else cells
        if wider := np.flatnonzero(self._spanning(cells)).tolist():
            nearest = min(wider, key=lambda index: np.count_nonzero(self._covers[index]))
            if (rest := self._own(self._covers[nearest]) & ~cells).any():
                return Sides(subject, own, rest, self.subjects[nearest])
        return Sides(subject, own, self.steady & ~cells)

    def left_out(self, sides: Sides) -> tuple[Subject, ...]:
        """The subjects that took cells from this group."""
        taken = self._covers[:, self.cells(sides.subject) & ~sides.own].any(axis=1)
        taken &= ~self._covers[:, sides.own].any(axis=1)
        return tuple(self.subjects[index] for index in np.flatnonzero(taken).tolist())

    def nested(self, one: Subject, other: Subject) -> bool:
        first, second = self.cells(one), self.cells(other)
        return not (first & ~second).any() or not (second & ~first).any()

    def _spanning(self, cells: Bools) -> Bools:
        return np.asarray(self._covers[:, cells].all(axis=1))

    def _own(self, cells: Bools) -> Bools:
        """Those that no incident shares, unless it spans them all."""
        own = cells.copy()
        own[cells] = ~self._covers[:, cells][~self._spanning(cells)].any(axis=0)
        return own
