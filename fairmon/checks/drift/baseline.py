"""What each cell is compared with: the means and variances of its signals in the baseline."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fairmon.checks.drift.feeds import Feed
from fairmon.checks.drift.harm import is_worse_model
from fairmon.checks.drift.memory import Move
from fairmon.checks.drift.signals import ROWS, SIGNALS, TOTAL, WEIGHT, WEIGHT_SQUARE, sum_signals
from fairmon.core.arrays import Bools, Floats, Ints, ratio
from fairmon.core.history import FEWEST_ROWS
from fairmon.core.spec import BLOCK, BLOCKS
from fairmon.stats.ranking import TILT_VARIANCE, area_variance

# A cell's sums in a window, which add up: rows, weight, the weight times the baseline's mean and times the deviation
# from it, and the variance of the latter.
N_ROWS, N_WEIGHT, EXPECTED, DEVIATION, SAMPLING = range(5)

LEAST_FALL_IN_COVERAGE = 0.05
# However alike the baseline's cells, a new one may differ from them by this much, in a row's standard deviations.
_NEW_CELL_SPREAD = 0.1
# How risky its people are is a new group's own affair. How well the model serves them is not.
_OWN_TO_A_GROUP = ("percentile", "spread", "decisions")
_TINY = 1e-12


class CellBaseline:
    """Arrays are [cell, signal]. A cell with too few rows of its own has everyone's means, with a larger error."""

    def __init__(self, feed: Feed, with_outcomes: Feed | None = None) -> None:
        """Versions are compared by the outcomes of `with_outcomes`, if this feed has none."""
        self.feed, self.cells, self._with_outcomes = feed, feed.cells, with_outcomes
        sums = np.sum([feed.sums(run).sum(axis=2) for run in feed.runs(feed.baseline_windows)], axis=0)
        self.rows, self.weight = sums[:, ROWS], sums[:, WEIGHT]
        size = ratio(self.weight**2, sums[:, WEIGHT_SQUARE], 0.0)  # Kish's effective number of rows
        own, counted = ratio(sums[:, TOTAL], self.weight, 0.0), self.cells.is_first_baseline[:, None] * self.weight
        overall = ratio((counted * own).sum(axis=0), counted.sum(axis=0), 0.0)

        # A small cell leans on everyone's variance. Where events are rare, it is lent at least one.
        rate_of = [feed.signals.index(SIGNALS[name].rate or name) for name in feed.signals]
        self.has_rate = np.array([SIGNALS[name].rate is not None for name in feed.signals])
        half_a_row = 1 / (2 * (size * (counted > 0)).sum(axis=0) + 2)
        everyones = np.clip(overall, half_a_row, 1 - half_a_row)[rate_of]
        lent = FEWEST_ROWS + self.has_rate / np.maximum(np.minimum(everyones, 1 - everyones), _TINY)
        self.rate = (own[:, rate_of] * size + everyones * lent) / (size + lent)
        squares = self._sums_of_squares(own)
        pooled = np.maximum(ratio((squares * (counted > 0)).sum(axis=0), counted.sum(axis=0), 0.0), half_a_row / 4)
        self.variance = (ratio(squares, self.weight, 0.0) * size + pooled * lent) / (size + lent)  # of one row
        for index, name in enumerate(feed.signals):
            if SIGNALS[name].domain is None:
                self.variance[:, index] = _variance_of_ranks(name, self.rate[:, index])
        if "decisions" in feed.signals:
            # What the scores leave of a threshold's decisions is small, and shows every wiggle of their distribution.
            self.variance[:, feed.signals.index("decisions")] = self.variance[:, feed.signals.index("selection_rate")]

        is_known = (self.cells.rows >= feed.context.fewest)[:, None] & (size > 0)
        self._design_effect = self._design_effects(own) if feed.context.spec.subject else 1.0
        error = ratio(self.variance, size, 0.0) * self._design_effect
        between = ratio((counted * is_known * ((own - overall) ** 2 - error)).sum(axis=0), counted.sum(axis=0), 0.0)
        self.mean = np.where(is_known, own, overall)
        spread = np.where(np.isin(feed.signals, _OWN_TO_A_GROUP), 1.0, _NEW_CELL_SPREAD)
        self.error = np.where(is_known, error, np.maximum(between, 0) + spread**2 * self.variance)
        self.weight = self.weight + _TINY * (counted.sum(axis=0) > 0)  # so that a group of new cells has means too

    def deviations(self, windows: Sequence[int]) -> Floats:
        """[cell, sum, window, signal]. A signal that the baseline lacks altogether has no rows."""
        sums = self.feed.sums(windows) * (self.weight > 0)[:, None, None]
        weight = sums[:, WEIGHT]
        expected = weight * self.mean[:, None]
        # People are harmed by what is served: traffic that has moved to a worse version is held to the better one.
        for worse, better, usual_share in self._worse_versions:
            moved = np.maximum(weight[worse] - usual_share * (weight[worse] + weight[better]), 0)
            expected[worse] += moved * (self._comparable_mean[better] - self._comparable_mean[worse])
        sampling = sums[:, WEIGHT_SQUARE] * self.variance[:, None] * self._design_effect
        return np.stack([sums[:, ROWS], weight, expected, sums[:, TOTAL] - expected, sampling], axis=1)

    def by_group(self, values: Floats, cells: Bools | bool = True) -> Floats:
        """[group, signal]: the mean of `values` over each group's baseline rows, or over those in `cells`."""
        weight = self.weight * np.reshape(cells, (-1, 1))
        return ratio(self.cells.roll_up(weight * values), self.cells.roll_up(weight), 0.0)

    @cached_property
    def unit(self) -> Floats:
        """[group, signal]: the standard deviation of one row."""
        return np.sqrt(np.maximum(self._first(self.variance), _TINY))

    @cached_property
    def group_rate(self) -> Floats:
        """[group, signal]: the rate p of each signal that has one, and a half for the others."""
        return np.where(self.has_rate, np.clip(self._first(self.rate), _TINY, 1 - _TINY), 0.5)

    @cached_property
    def minimum_effect(self) -> Floats:
        """[group, signal]: the least change worth an alert. It is `min_change`, or a fifth of a rate that is low."""
        feed, min_change = self.feed, self.feed.context.config.alerts.min_change
        rows = self.cells.roll_up(self.rows * self.cells.is_first_baseline[:, None])
        # A rate that was never seen may still be 3 in so many rows.
        rarer = np.maximum(np.minimum(self.group_rate, 1 - self.group_rate), ratio(3.0, rows, 1.0))
        least = dict(zip(feed.signals, np.minimum(min_change, rarer / 5).T, strict=True))
        unit = dict(zip(feed.signals, self.unit.T, strict=True))
        for name in least.keys() & {"ties", "auroc", "decision_accuracy"}:
            least[name] = np.full_like(least[name], min_change)
        if "label_coverage" in least:
            least["label_coverage"] = np.minimum(LEAST_FALL_IN_COVERAGE, self.group_rate[:, 0] / 5)
        if "outcomes" in least:  # the part of a label shift that the scores do not follow
            least["outcomes"] = least["outcomes"] * np.minimum(unit["outcomes"] / unit["base_rate"], 1) ** 2
        if feed.context.spec.is_probability and "spread" in least:
            least["percentile"] = least["spread"] = np.full_like(
                least["spread"], feed.scale.percentile_move(min_change)
            )
        return np.asarray(np.maximum(np.stack([least[name] for name in feed.signals], axis=1), _TINY))

    def _first(self, values: Floats) -> Floats:
        """As `by_group`, but later versions' validation sets have a say only where there is nothing else."""
        return self.by_group(values, np.where(self.cells.is_first_baseline, 1.0, _TINY))

    def _design_effects(self, means: Floats) -> Floats:
        """For each signal, how much more the baseline's blocks of subjects differ than independent rows would (Kish).

        Its windows are pooled, so a stay that crosses windows counts in full.
        """
        feed, pooled = self.feed, self.feed.baseline.pooled()
        slot_of = self.cells.of_cell * BLOCKS + pooled.numbers_in(BLOCK)
        is_mean = np.array([SIGNALS[name].domain is not None for name in feed.signals])
        names = np.array(feed.signals)[is_mean].tolist()
        sums = sum_signals(names, feed.entries(pooled, slot_of))[:, :, 0]
        cell = np.arange(len(sums)) // BLOCKS
        found = ((sums[:, TOTAL] - sums[:, WEIGHT] * means[cell][:, is_mean]) ** 2).sum(axis=0)
        expected = (sums[:, WEIGHT_SQUARE] * self.variance[cell][:, is_mean]).sum(axis=0) * (1 - 1 / BLOCKS)
        # Too small an estimate costs far more false alarms than too large a one saves, so one standard error is added.
        of_means = 1 + np.maximum(ratio(found, expected, 1.0) - 1, 0) * (1 + np.sqrt(2 / (BLOCKS - 1)))
        # A signal that compares rows rests on their scores and their outcomes, so it takes the largest effect.
        effects = np.full(len(is_mean), of_means.max())
        effects[is_mean] = of_means
        return effects

    def _sums_of_squares(self, means: Floats) -> Floats:
        """Σ w·(f − mean)² over the baseline's rows, for the signals that are means over rows."""
        entries, squares = self.feed.entries(self.feed.baseline.pooled()), np.zeros_like(means)
        for index, signal in enumerate(SIGNALS[name] for name in self.feed.signals):
            if signal.domain:
                weight = entries.within(signal.domain) * entries.tally.weight
                deviation = signal.value(entries) - means[entries.cell, index]
                squares[:, index] = entries.total(weight * deviation**2)[:, 0]
        return squares

    @cached_property
    def _comparable_mean(self) -> Floats:
        """The means, for comparing two cells. Each one's `outcomes` are read against its own curve, and so near 0."""
        names = self.feed.signals
        common = {"outcomes": "excess_outcomes"} if "excess_outcomes" in names else {}
        return self.mean[:, [names.index(common.get(name, name)) for name in names]]

    @cached_property
    def _worse_versions(self) -> list[tuple[int, int, float]]:
        """Pairs of cells that differ only in their version, the worse one first; and its share of their usual rows."""
        cells, pairs = self.cells, list[tuple[int, int, float]]()
        is_per_version = self.feed.context.has_baseline_per_version
        if not cells.version.any():
            return []
        judge = CellBaseline(self._with_outcomes) if self._with_outcomes else self
        for version in np.unique(cells.version[cells.version > 0]).tolist():
            # Cells are in order of combination, and then of version.
            later = np.flatnonzero(cells.version == version)
            earlier = later - 1 if is_per_version else np.searchsorted(cells.combination, cells.combination[later])
            has_pair = (earlier < later) & (earlier >= 0) & (cells.combination[earlier] == cells.combination[later])
            later, earlier = later[has_pair], earlier[has_pair]
            for worse, better in [(later, earlier)] if is_per_version else [(later, earlier), (earlier, later)]:
                usual = cells.rows[worse] / (cells.rows[worse] + cells.rows[better]) * (not is_per_version)
                is_harmed = judge._harmed_cells(worse, better)[worse]
                pairs += zip(worse[is_harmed].tolist(), better[is_harmed].tolist(), usual[is_harmed], strict=True)
        return pairs

    def _harmed_cells(self, new: Ints, old: Ints) -> Bools:
        """The cells of each group that is served worse by the cells `new` than by the cells `old`, pair by pair."""
        cells = self.cells
        is_new, partner = np.isin(np.arange(cells.count), new), np.arange(cells.count)
        partner[new] = old
        weight = self.weight * is_new[:, None]
        total, variance = (cells.roll_up(each) for each in (weight, weight**2 * (self.error + self.error[partner])))
        before, after = (self.by_group(self._comparable_mean[each], is_new) for each in (partner, slice(None)))
        error, is_harmed = ratio(np.sqrt(variance), total, np.inf), np.zeros(cells.count, bool)
        for group in np.flatnonzero(total.any(axis=1)):
            change, least = after[group] - before[group], self.minimum_effect[group]
            columns = [before[group], before[0], change, error[group], change, error[group], least, total[group]]
            moves = {name: Move(*row) for name, row in zip(self.feed.signals, np.transpose(columns), strict=True)}
            if is_worse_model(moves, dict(zip(self.feed.signals, after[0] - before[0], strict=True))):
                is_harmed |= cells.of(cells.groups[group])
        return is_harmed


def _variance_of_ranks(name: str, rate: Floats) -> Floats | float:
    """The variance of one row, for the signals that compare rows in pairs."""
    if name == "ties":
        return rate * (1 - rate)  # an upper bound
    return TILT_VARIANCE if name == "roc_tilt" else area_variance(np.clip(rate, 0.01, 0.99))
