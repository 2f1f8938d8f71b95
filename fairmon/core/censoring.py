"""Tells whether some rows were never followed up, but are written as negatives.

Label coverage cannot show them, since every row has a label. What shows them is that they have far fewer positives than
the other rows and the scores imply.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fairmon.core.arrays import Bools, Floats, Ints, ratio
from fairmon.core.chance import surprise_at, z_of_difference
from fairmon.core.spec import BLOCK, BLOCKS, Spec
from fairmon.core.tally import UNLABELLED, UNSCORED, Tally

# A few declined rows do get an outcome, when someone overrides the model. They are no sample of the rest.
OVERRIDES = 0.2
_LEAST_SHORTFALL = 0.5  # of the safer side's rate. Under a poor model, the two sides' rates are about equal
_MOST_BUCKETS, _MOST_SUMS = 64, 100_000  # of windows, and of buckets times cells: they bound the time and memory
_MEDIAN_OF_CHI2 = 0.455
_CLUSTERED, _LEAST_PAIRS = 3.0, 20  # a dispersion that so many differences of independent rows hardly ever show
_LEAST_DUE = 5  # rows of each class in two buckets together, from which their difference is about normal

ROWS, WEIGHT, SCORE = range(3)  # the sums
SCORED = 0  # on their first axis, before the unscored rows


class Side(NamedTuple):
    """The rows with one decision, or with either. Those whom a rule declines have no score, and may alone go unseen."""

    decision: int | None
    by_rule: bool = False

    def holds(self, tally: Tally) -> Bools:
        is_decided_so = np.ones(len(tally), bool) if self.decision is None else tally.decision == self.decision
        return np.asarray(is_decided_so & (tally.bin == UNSCORED) if self.by_rule else is_decided_so)


class OutcomeSums:
    """A tally's sums in buckets of windows, with the tests for missing positives.

    They are [scored or unscored, sum, label, decision, …]. A row with no label counts as a negative in the windows
    after `negative_after`.
    """

    def __init__(self, tally: Tally, spec: Spec, negative_after: int) -> None:
        self._tally, self._spec, windows = tally, spec, tally.windows
        cells, self.cell = tally.cells_of([name for name in tally.columns if name != BLOCK])
        self.buckets = buckets = max(min(_MOST_BUCKETS, _MOST_SUMS // len(cells), len(windows)), 1)
        bounds = np.arange(buckets + 1) * len(windows) // buckets
        self.firsts, self.lasts = (windows[each] if len(windows) else each for each in (bounds[:-1], bounds[1:] - 1))
        size = buckets * len(cells)
        sums = np.zeros((3, 12 * size))
        for chunk in tally.chunks():
            label = np.where((chunk.label == UNLABELLED) & (chunk.window > negative_after), 0, chunk.label)
            place = ((chunk.bin == UNSCORED) * 6 + label * 2 + chunk.decision) * size + self.cell[chunk.cell]
            if buckets > 1:
                place += self.bucket_of(chunk) * len(cells)
            sums += [np.bincount(place, column, 12 * size) for column in (chunk.count, chunk.weight, chunk.score_sum)]
        self.sums = sums.reshape(3, 2, 3, 2, buckets, len(cells)).swapaxes(0, 1)

        _, weight, score = self.sums[SCORED, :, :UNLABELLED].sum(axis=(1, 3, 4))
        means = ratio(score, weight)
        self._refusal = int(spec.favourable != "positive")
        self.risky = int(means[1] > means[0]) if np.isfinite(means).all() and means[0] != means[1] else self._refusal
        self.safe = 1 - self.risky
        self.sides = [Side(decision) for decision in (0, 1) if spec.has_decision]
        self._has_scored_risky, has_unscored_risky = (each[ROWS, :, self.risky].any() for each in self.sums)
        self.sides += [Side(self.risky, by_rule=True)] * bool(has_unscored_risky)

    def by_group(self, group_of_cell: Ints) -> Floats:
        """The sums by […, bucket, group]."""
        group = np.zeros(self.sums.shape[-1], np.int64)
        group[self.cell] = group_of_cell
        return added(self.sums, group)

    def bucket_of(self, tally: Tally) -> Ints:
        entries = np.diff(np.searchsorted(tally.window, self.firsts), append=len(tally))
        return np.repeat(np.arange(self.buckets), entries)

    def affected(self, cells: Bools, columns: tuple[str, ...]) -> Bools:
        """These cells of some groups of `columns`, and any that share their rows, as groups that are estimated do."""
        if self._spec.estimated not in columns:
            return cells
        _, stratum = self._tally.cells_of([name for name in columns if name != self._spec.estimated])
        return np.asarray(np.bincount(stratum, cells)[stratum] > 0)

    def lacks_events(self, sums: Floats, side: Side, z: Floats | float) -> Bools:
        """For each set of rows on the last axis, whether this side lacks positives, beyond the normal deviate `z`."""
        scored, unscored = sums[:, :, :UNLABELLED]
        if side.decision == self.risky:
            return self._riskier_lacks(scored, unscored, side.by_rule, z)
        return self._safer_lacks(scored, unscored) > surprise_at(z)

    def _riskier_lacks(self, scored: Floats, unscored: Floats, by_rule: bool, z: Floats | float) -> Bools:
        """The riskier side has at least the other's rate of positives, if the scores rank the right way."""
        spec, risky, safe = self._spec, self.risky, self.safe
        own, safer = (unscored if by_rule else scored)[:, :, risky], (scored + unscored)[:, :, safe]
        negatives, positives = np.stack([own[ROWS], safer[ROWS]], axis=1) / self.repeats
        rate, safer_rate = (ratio(each[WEIGHT, 1], each[WEIGHT].sum(axis=0)) for each in (own, safer))
        is_forward = ranks_forward(scored[:, :, safe])
        is_events_only = spec.missing_is_negative and not spec.has_scores
        allowed = np.where(is_forward, _LEAST_SHORTFALL, OVERRIDES if is_events_only else 0.0)
        if by_rule and self._has_scored_risky:  # a rule beside the model may well flag people of little risk
            allowed = np.zeros_like(allowed)
        is_shown = (z_of_difference(negatives + positives, positives) > z) & safer[ROWS].all(axis=0)
        lacks = (rate <= allowed * safer_rate) & is_shown
        if spec.is_probability and not by_rule:
            predicted = np.clip(_predicted_rates(scored)[risky], 0.0, 0.9)
            surprise = -own[ROWS, 0] / self.repeats * np.log1p(-predicted)  # of no positive at all
            lacks |= (own[ROWS, 1] == 0) & (surprise > surprise_at(z)) & is_forward
        return np.asarray(lacks)

    def _safer_lacks(self, scored: Floats, unscored: Floats) -> Floats:
        """−log of the chance of no positive on the safer side, if it has none. A few are what a good model gives."""
        spec, risky, safe = self._spec, self.risky, self.safe
        counts = (scored + unscored)[ROWS] / self.repeats
        if spec.is_probability:
            missed = _predicted_rates(scored)[safe] * counts[0, safe]
        else:  # as if the decision caught three positives in four
            is_refused = spec.favourable is not None and safe == self._refusal
            missed = counts[1, risky] / 3 * (spec.missing_is_negative or is_refused)
        is_empty = (counts[1, safe] == 0) & (counts[0, safe] > 0) & counts[:, risky].all(axis=0)
        missed = np.minimum(missed, counts[1, risky]) * is_empty
        return np.asarray(missed * self._falloff if missed.max() > 1 and not spec.missing_is_negative else missed)

    @cached_property
    def repeats(self) -> float:
        """The rows that are worth one. With a subject, that is the index of dispersion of the counts by its hash."""
        if not (self._spec.subject and BLOCK in self._tally.columns):
            return dispersion if (dispersion := self._dispersion()) > _CLUSTERED else 1.0
        rows = np.bincount(self._tally.numbers_in(BLOCK)[self._tally.cell], self._tally.count, BLOCKS)
        return max(float(rows.var(ddof=1) / rows.mean()), 1.0)

    def _dispersion(self) -> float:
        """How much more the outcome rates vary from bucket to bucket than independent rows' would.

        People may repeat although no column says so. Neighbouring buckets share some of them, so each is set against
        the next but one. A lapse hardly moves the median of these differences, where both buckets have positives.
        """
        counts = self.sums[:, ROWS, :UNLABELLED].sum(axis=0)  # [label, decision, bucket, cell]
        pairs = np.array([counts[:, :, 2:], counts[:, :, :-2]]).reshape(2, 2, -1)
        pairs = pairs[..., (pairs.sum(axis=0) >= _LEAST_DUE).all(axis=0) & pairs[:, 1].all(axis=0)]
        rows, positives = pairs.sum(axis=1), pairs[:, 1]
        rate = positives.sum(axis=0) / rows.sum(axis=0)
        squares = np.diff(positives / rows, axis=0)[0] ** 2 / (rate * (1 - rate) * (1 / rows).sum(axis=0))
        return float(np.median(squares)) / _MEDIAN_OF_CHI2 if len(squares) >= _LEAST_PAIRS else 1.0

    @cached_property
    def _falloff(self) -> float:
        """The share of the predicted positives that the safer side can be expected to have.

        Under a very good model, positives die out before the scores reach the threshold. That shows in the lowest
        quarter of the riskier side, and is carried on, on a log scale, to three times that distance.
        """
        tally = self._tally.scored()
        tally = tally.select((tally.decision == self.risky) & (tally.label != UNLABELLED))
        # With ranks, the lowest quarter is allowed half of the side's rate.
        predicted = tally.score_sum if self._spec.is_probability else tally.count
        rows = np.bincount(tally.bin, tally.count, 1)
        is_low = (np.cumsum(rows) - rows < rows.sum() / 4)[tally.bin]
        events = tally.count * tally.label
        due = events.sum() * ratio(predicted[is_low].sum(), predicted.sum()) / (1 if self._spec.is_probability else 2)
        found = events[is_low].sum()
        return min(float(ratio(found + np.sqrt(found), due, 1.0)), 1.0) ** 3


def ranks_forward(sums: Floats) -> Bools:
    """From [sum, label, set]: whether the positives outscore the negatives."""
    means = ratio(sums[SCORE], sums[WEIGHT])
    return np.asarray(means[1] > means[0] + 1e-9)


def _predicted_rates(scored: Floats) -> Floats:
    """[decision, set]: the rate that each side's scores predict, less any shortfall that the other side shows."""
    mean_score = ratio(scored[SCORE].sum(axis=0), scored[WEIGHT].sum(axis=0), 0.0)
    shortfall = np.minimum(ratio(scored[WEIGHT, 1], scored[SCORE].sum(axis=0), 1.0), 1.0)
    return np.asarray(mean_score * shortfall[::-1])


def added(sums: Floats, target: Ints) -> Floats:
    """Adds up the last axis by `target`."""
    size = int(target.max()) + 1
    totals = [np.bincount(target, each, size) for each in sums.reshape(-1, len(target))]
    return np.reshape(totals, (*sums.shape[:-1], size))
