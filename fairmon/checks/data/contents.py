"""Faults that one window's own rows show: scores that are missing, constant or rescaled, and recoded groups."""

from collections.abc import Iterator

import numpy as np

from fairmon.checks.data.absences import BY_CHANCE
from fairmon.checks.findings import ConstantScores, MissingScores, NewGroups, RescaledScores
from fairmon.checks.observations import Observation
from fairmon.core import grid
from fairmon.core.arrays import Bools, ratio
from fairmon.core.chance import surprise
from fairmon.core.groups import POPULATION
from fairmon.core.history import History
from fairmon.core.tally import Tally

SPOIL_A_WINDOW = ("constant_scores", "rescaled_scores")
_LEAST_OVERLAP = 0.2  # with the baseline's scores. Above it, a change in the scores is left to the drift check


class Contents:
    def __init__(self, history: History, fewest: int) -> None:
        self._spec, self._fewest, baseline = history.spec, fewest, history.baseline.scored()
        self._unscored = 1 - float(ratio(baseline.count.sum(), history.baseline.count.sum(), 1.0))
        self._label = history.spec.calendar.label
        rows = np.bincount(baseline.bin, baseline.count, 1)
        self._bin_shares = ratio(rows, np.full(len(rows), rows.sum()), 1.0)
        self._usual_score = self._spec.on_log_scale(float(ratio(baseline.score_sum.sum(), baseline.weight.sum(), 0.0)))
        self._is_familiar = _made_of_known_values(history.baseline, history.spec.group_columns)

    def judge(self, window: int, tally: Tally) -> Iterator[Observation]:
        scored = tally.scored()
        if self._spec.score and scored.weight.sum() > 0:
            yield from self._scores(window, scored)
        yield from self._missing_scores(window, tally.count.sum(), scored.count.sum())
        yield from self._new_groups(window, tally)

    def _missing_scores(self, window: int, rows: float, scored: float) -> Iterator[Observation]:
        """A rule's share of the decisions wanders, so it must double, or take half of the rows that were scored."""
        share, usual = float(1 - scored / rows), self._unscored
        allowed = max(self._spec.max_rejected, min(usual, (1 - usual) / 2))
        if share - usual <= allowed / 2:
            yield Observation("data", "missing_scores", POPULATION, window)
        elif share - usual > allowed and surprise(rows - scored, rows, usual + allowed / 2) > -np.log(BY_CHANCE):
            yield _breach(window, MissingScores(self._label(window), share, usual))

    def _scores(self, window: int, tally: Tally) -> Iterator[Observation]:
        rows, weight = tally.count.sum(), tally.weight.sum()
        mean, square = tally.score_sum.sum() / weight, tally.square_sum.sum() / weight
        logged = self._spec.on_log_scale(float(mean))
        if tally.bin.min() == tally.bin.max() and square - mean**2 <= 1e-10 * square:
            if rows >= self._fewest and self._bin_shares.max() ** (rows - 1) < BY_CHANCE:
                yield _breach(window, ConstantScores(self._label(window), float(rows), logged))
            return
        yield Observation("data", "constant_scores", POPULATION, window)
        if grid.tied_by_bins(tally) <= grid.MOST_TIED:
            yield Observation("data", "rescaled_scores", POPULATION, window)
            return
        shares = np.bincount(tally.bin, tally.count, len(self._bin_shares))[: len(self._bin_shares)] / rows
        if rows >= self._fewest and np.minimum(shares, self._bin_shares).sum() < _LEAST_OVERLAP:
            yield _breach(window, RescaledScores(self._label(window), logged, self._usual_score))

    def _new_groups(self, window: int, tally: Tally) -> Iterator[Observation]:
        rows, strangers = tally.count.sum(), tally.count[~self._is_familiar[tally.cell]].sum()
        if rows < 2 * self._fewest or not self._is_familiar.any():
            return
        margin = 1.5 / np.sqrt(rows)  # three standard errors, at most
        if strangers / rows + margin <= 0.4:
            yield Observation("data", "new_groups", POPULATION, window)
        elif strangers / rows - margin > 0.5:
            yield _breach(window, NewGroups(self._label(window), float(strangers / rows)))


def _breach(window: int, finding: MissingScores | ConstantScores | RescaledScores | NewGroups) -> Observation:
    return Observation("data", finding.type, POPULATION, window, finding, since=window)


def _made_of_known_values(baseline: Tally, columns: tuple[str, ...]) -> Bools:
    """For each cell, whether the baseline has rows with each of its values in `columns`."""
    is_known = np.ones(len(baseline.cells), bool)
    seen = [baseline.cells[cell] for cell in np.unique(baseline.cell)]
    for position in map(baseline.columns.index, columns):
        values = {cell[position] for cell in seen}
        is_known &= np.array([cell[position] in values for cell in baseline.cells], bool)
    return is_known
