"""Finds rows that were never followed up, but are written as negatives.

Label coverage cannot show them, since every row has a label. What shows them is that they have far fewer positives than
the other rows and the scores imply.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fairmon.core.arrays import Bools, Floats, Ints, numbered, ratio, root
from fairmon.core.chance import needed_deviate, surprise_at, z_of_difference
from fairmon.core.spec import BLOCK, BLOCKS, Spec
from fairmon.core.tally import LABEL, UNLABELLED, UNSCORED, Tally

# A few declined rows do get an outcome, when someone overrides the model. They are no sample of the rest.
OVERRIDES = 0.2
_LOWEST_EBB = 0.2  # of its usual level, to which everyone's real rate may sink, as in a season
_LEAST_SHORTFALL = 0.5  # of the safer side's rate. Under a poor model, the two sides' rates are about equal
_LEAST_FALL = np.log(4 / 3)  # in log odds. A large log shows the slightest bump in a model's scores
_NEAR = 0.25  # of the smaller side's rows, on each side of the cut-off. Further out, the scores' rise hides a fall
_MOST_BUCKETS, _MOST_SUMS = 64, 100_000  # of windows, and of buckets times cells: they bound the time and memory

ROWS, _WEIGHT, _SCORE = range(3)  # the sums


class Side(NamedTuple):
    """The rows with one decision, or with either. Those whom a rule declines have no score, and may alone go unseen."""

    decision: int | None
    by_rule: bool = False

    def holds(self, tally: Tally) -> Bools:
        is_decided_so = np.ones(len(tally), bool) if self.decision is None else tally.decision == self.decision
        return np.asarray(is_decided_so & (tally.bin == UNSCORED) if self.by_rule else is_decided_so)


@dataclass(frozen=True, eq=False)
class Lapse:
    """A run of windows in which some rows are written as negatives."""

    columns: tuple[str, ...]  # a group's or the version's; none for everyone
    values: tuple[str, ...]
    cells: Bools
    side: Side
    first: int
    last: int


def lapses(tally: Tally, spec: Spec, looks: float = 1) -> list[Lapse]:
    """Where some rows have no positives, or too few.

    The tally must hold only windows whose labels are final. More evidence is needed if this is one of many `looks`.
    """
    if not (spec.has_labels and len(tally)):
        return []
    buckets = min(_MOST_BUCKETS, _MOST_SUMS * (BLOCKS if spec.subject else 1) // len(tally.cells))
    outcomes = OutcomeSums(tally, spec, int(tally.window[-1]), buckets)
    splits = [each for each in spec.splits if set(each) <= set(tally.columns)]
    found = [lapse for columns in splits for lapse in outcomes.empty_runs(columns, looks)]
    return [*found, *outcomes.falls(splits, found, looks)] if spec.has_decision else found


def without_lapses(tally: Tally, found: Sequence[Lapse]) -> Tally:
    """The tally with those rows unlabelled."""
    is_hidden = np.zeros(len(tally), bool)
    for lapse in found:
        entries = slice(*np.searchsorted(tally.window, [lapse.first, lapse.last + 1]))
        is_hidden[entries] |= lapse.cells[tally.cell[entries]] & lapse.side.holds(tally.select(entries))
    return tally.with_key(LABEL, np.where(is_hidden, UNLABELLED, tally.label)) if found else tally


class OutcomeSums:
    """A tally's sums in up to so many `buckets` of windows, with the tests for missing positives.

    They are [scored or unscored, sum, label, decision, …]. A row with no label counts as a negative in the windows
    after `negative_after`.
    """

    def __init__(self, tally: Tally, spec: Spec, negative_after: int, buckets: int = 1) -> None:
        self._tally, self._spec, windows = tally, spec, tally.windows
        self._buckets = buckets = max(min(buckets, len(windows)), 1)
        bounds = np.arange(buckets + 1) * len(windows) // buckets
        self._firsts, self._lasts = (windows[each] if len(windows) else each for each in (bounds[:-1], bounds[1:] - 1))
        cells, self._cell = tally.cells_of([name for name in tally.columns if name != BLOCK])
        size = buckets * len(cells)
        sums = np.zeros((3, 12 * size))
        for chunk in tally.chunks():
            label = np.where((chunk.label == UNLABELLED) & (chunk.window > negative_after), 0, chunk.label)
            place = ((chunk.bin == UNSCORED) * 6 + label * 2 + chunk.decision) * size + self._cell[chunk.cell]
            if buckets > 1:
                place += self._bucket_of(chunk) * len(cells)
            sums += [np.bincount(place, column, 12 * size) for column in (chunk.count, chunk.weight, chunk.score_sum)]
        self._sums = sums.reshape(3, 2, 3, 2, buckets, len(cells)).swapaxes(0, 1)

        _, weight, score = self._sums[0, :, :UNLABELLED].sum(axis=(1, 3, 4))
        means = ratio(score, weight)
        self._refusal = int(spec.favourable != "positive")
        self._risky = int(means[1] > means[0]) if np.isfinite(means).all() and means[0] != means[1] else self._refusal
        self._safe = 1 - self._risky
        self.sides = [Side(decision) for decision in (0, 1) if spec.has_decision]
        self._has_scored_risky, has_unscored_risky = (each[ROWS, :, self._risky].any() for each in self._sums)
        self.sides += [Side(self._risky, by_rule=True)] * bool(has_unscored_risky)

    def by_group(self, group_of_cell: Ints) -> Floats:
        """The sums by […, bucket, group]."""
        group = np.zeros(self._sums.shape[-1], np.int64)
        group[self._cell] = group_of_cell
        return _added(self._sums, group)

    def affected(self, cells: Bools, columns: tuple[str, ...]) -> Bools:
        """These cells of some groups of `columns`, and any that share their rows, as groups that are estimated do."""
        if self._spec.estimated not in columns:
            return cells
        _, stratum = self._tally.cells_of([name for name in columns if name != self._spec.estimated])
        return np.asarray(np.bincount(stratum, cells)[stratum] > 0)

    def lacks_events(self, sums: Floats, side: Side, z: Floats | float) -> Bools:
        """For each set of rows on the last axis, whether this side lacks positives, beyond the normal deviate `z`."""
        scored, unscored = sums[:, :, :UNLABELLED]
        if side.decision == self._risky:
            return self._riskier_lacks(scored, unscored, side.by_rule, z)
        return self._safer_lacks(scored, unscored) > surprise_at(z)

    def _riskier_lacks(self, scored: Floats, unscored: Floats, by_rule: bool, z: Floats | float) -> Bools:
        """The riskier side has at least the other's rate of positives, if the scores rank the right way."""
        spec, risky, safe = self._spec, self._risky, self._safe
        sides = np.stack([(unscored if by_rule else scored)[:, :, risky], (scored + unscored)[:, :, safe]], axis=2)
        rows, events = sides[ROWS].sum(axis=0) / self._repeats, sides[ROWS, 1] / self._repeats
        rates = ratio(sides[_WEIGHT, 1], sides[_WEIGHT].sum(axis=0))
        ranks_forward = _ranks_forward(scored[:, :, safe])
        is_events_only = spec.missing_is_negative and not spec.has_scores
        allowed = np.where(ranks_forward, _LEAST_SHORTFALL, OVERRIDES if is_events_only else 0.0)
        if by_rule and self._has_scored_risky:  # a rule beside the model may well flag people of little risk
            allowed = np.zeros_like(allowed)
        lacks = (rates[0] <= allowed * rates[1]) & (z_of_difference(rows, events) > z) & sides[ROWS, :, 1].all(axis=0)
        if spec.is_probability and not by_rule:
            surprise = -rows[0] * np.log1p(-np.clip(_predicted_rates(scored)[risky], 0.0, 0.9))  # of no positive at all
            lacks |= (events[0] == 0) & (surprise > surprise_at(z)) & ranks_forward
        return np.asarray(lacks)

    def _safer_lacks(self, scored: Floats, unscored: Floats) -> Floats:
        """−log of the chance of no positive on the safer side, if it has none. A few are what a good model gives."""
        spec, risky, safe = self._spec, self._risky, self._safe
        counts = (scored + unscored)[ROWS] / self._repeats
        if spec.is_probability:
            missed = _predicted_rates(scored)[safe] * counts[0, safe]
        else:  # as if the decision caught three positives in four
            is_refused = spec.favourable is not None and safe == self._refusal
            missed = counts[1, risky] / 3 * (spec.missing_is_negative or is_refused)
        is_empty = (counts[1, safe] == 0) & (counts[0, safe] > 0) & counts[:, risky].all(axis=0)
        missed = np.minimum(missed, counts[1, risky]) * is_empty
        return np.asarray(missed * self._falloff if missed.max() > 1 and not spec.missing_is_negative else missed)

    def empty_runs(self, columns: tuple[str, ...], looks: float) -> Iterator[Lapse]:
        """The runs of buckets in which a side of some group of `columns`, or all of it, has no positive and should."""
        (groups, group_of_cell), buckets = self._tally.cells_of(columns), self._buckets
        sums = self.by_group(group_of_cell).swapaxes(-1, -2).reshape(2, 3, 3, 2, -1)  # each group's buckets in turn
        for side in (Side(None), *self.sides):
            is_empty = self._events(sums, side) == 0
            begins = is_empty & ((np.arange(len(is_empty)) % buckets == 0) | ~np.roll(is_empty, 1))
            if not begins.any():
                continue
            run = np.cumsum(begins)[is_empty] - 1
            (group, start), length = np.divmod(np.flatnonzero(begins), buckets), np.bincount(run)
            of_runs, z = _added(sums[..., is_empty], run), self._needed(length, len(groups) * looks)
            if side.decision is None:
                is_lapse = self._all_lack(of_runs, columns, group, start, length) > surprise_at(z)
            else:
                is_lapse = self.lacks_events(of_runs, side, z)
            for at in np.flatnonzero(is_lapse):
                cells = self.affected(group_of_cell == group[at], columns)
                yield Lapse(columns, groups[group[at]], cells, side, *self._windows(start[at], length[at]))

    def _events(self, sums: Floats, side: Side) -> Floats:
        """The positives by which a side is judged."""
        scored, unscored = sums[:, ROWS, 1]
        if side.decision is None:
            return np.asarray((scored + unscored).sum(axis=0))
        events = unscored if side.by_rule else scored if side.decision == self._risky else scored + unscored
        return np.asarray(events[side.decision])

    def _all_lack(self, of_runs: Floats, columns: tuple[str, ...], group: Ints, start: Ints, length: Ints) -> Floats:
        """−log of the chance that all of a group's positives fall outside each run.

        Probabilities say what to expect of a version, so its group's other versions count too.
        """
        spec, tally = self._spec, self._tally

        def totals(sums: Floats) -> Floats:
            """The positives, and what they are proportional to."""
            exposure = sums[:, _SCORE if spec.is_probability else _WEIGHT, :UNLABELLED].sum(axis=(0, 1, 2))
            return np.array([self._events(sums, Side(None)), exposure])

        _, whole_of_cell = tally.cells_of([name for name in columns if name != spec.version or not spec.is_probability])
        whole_of_group = np.zeros(len(tally.cells), np.int64)
        whole_of_group[tally.cells_of(columns)[1]] = whole_of_cell
        wholes, own = totals(self.by_group(whole_of_cell)), totals(of_runs)
        events, exposure = wholes.sum(axis=1)[:, whole_of_group[group]] - own
        # A lull that the other rows share in those windows is real.
        so_far = np.pad(wholes.sum(axis=2).cumsum(axis=1), ((0, 0), (1, 0)))
        others = so_far[:, start + length] - so_far[:, start] - own
        ebb = np.clip(ratio(others[0] * so_far[1, -1], others[1] * so_far[0, -1], 0.0), _LOWEST_EBB, 1.0)
        return np.asarray(events / self._repeats * np.log1p(ebb * ratio(own[1], exposure, 0.0)))

    def falls(self, splits: Sequence[tuple[str, ...]], found: Sequence[Lapse], looks: float) -> Iterator[Lapse]:
        """Where only some of the riskier side are followed up: the odds of a positive fall at the cut-off.

        The clearest fall is taken first, and then the other rows are searched again, so that one group's is not laid to
        all. So the lapses that are `found` already are left out too.
        """
        band = without_lapses(self._near_cut_off(), found)
        while True:  # each turn takes the labels of some of the band's rows
            tried = (self._clearest_fall(band, columns, looks) for columns in splits)
            excess, lapse = max(tried, key=lambda each: each[0])
            if excess <= 0:
                return
            yield lapse
            band = without_lapses(band, [lapse])

    def _clearest_fall(self, band: Tally, columns: tuple[str, ...], looks: float) -> tuple[float, Lapse]:
        """Among the groups of `columns` and the runs of 1, 2, 4… buckets; with its z beyond what is needed."""
        (groups, group_of_cell), risky, safe, buckets = band.cells_of(columns), self._risky, self._safe, self._buckets
        lengths = 2 ** np.arange((buckets - 1).bit_length(), -1, -1)  # the longest first, which then wins a tie
        start = np.tile(np.arange(buckets), len(lengths))
        stop = np.minimum(start + np.repeat(lengths, buckets), buckets)
        shape, group = (3, 2, buckets + 1, len(groups)), group_of_cell[band.cell]  # label, decision, bucket, group
        place = np.ravel_multi_index((band.label, band.decision, self._bucket_of(band) + 1, group), shape)
        columns_so_far = (
            np.bincount(place, each, np.prod(shape)).reshape(shape)[:UNLABELLED].cumsum(axis=2)
            for each in (band.weight, band.weight_square)
        )
        weight, squares = (each[:, :, stop] - each[:, :, start] for each in columns_so_far)
        has_both_sides = (np.minimum(weight, squares).sum(axis=0) > 0).all(
            axis=0
        )  # a vast weight may round others away
        # Woolf's test, with half a row more in each class. A weighted count has the relative variance Σw² / (Σw)².
        half = np.where(has_both_sides, ratio(squares.sum(axis=0), weight.sum(axis=0)), 1.0) / 2
        weight, squares = weight + half, squares + 2 * half**2
        log_odds = np.log(weight[1] / weight[0])
        fall = log_odds[safe] - log_odds[risky]
        z = fall / root(self._repeats * (squares / weight**2).sum(axis=(0, 1)))
        excess = (z - self._needed(stop - start, len(groups) * looks)[:, None]) * (fall > _LEAST_FALL) * has_both_sides
        if excess.max() > 0:
            # Scores that rank backwards give a fall too. So can cut-offs that differ, as by product, since the two
            # sides are then other people.
            is_astray = np.where(band.decision == risky, band.bin < self._cut_off[1], band.bin > self._cut_off[1])
            astray, every = (np.bincount(group, band.weight * each, len(groups)) for each in (is_astray, True))
            safer = self.by_group(group_of_cell)[0, :, :UNLABELLED, safe].sum(axis=-2)
            excess *= _ranks_forward(safer) & (astray <= OVERRIDES * every)
        run, at = np.unravel_index(np.argmax(excess), excess.shape)
        cells, windows = self.affected(group_of_cell == at, columns), self._windows(start[run], stop[run] - start[run])
        return float(excess[run, at]), Lapse(columns, groups[at], cells, Side(risky), *windows)

    def _near_cut_off(self) -> Tally:
        tally, (low, _, high) = self._tally, self._cut_off
        near = tally.select(np.flatnonzero((tally.bin >= low) & (tally.bin <= high)))
        # A fallback value has its own rate of positives. It shows as a crowded bin, for all or in one cell and bucket.
        own = self._bucket_of(near) * len(tally.cells) + self._cell[near.cell]
        return near.select(~(_is_crowded(near, np.zeros_like(own)) | _is_crowded(near, own)))

    @cached_property
    def _cut_off(self) -> Ints:
        """The bin at which a threshold would give the decisions their shares, between the ends of its band."""
        below = np.bincount(self._tally.bin - UNSCORED, self._tally.weight)[1:].cumsum()
        rows = self._sums[0, _WEIGHT].sum(axis=(0, 2, 3))
        return np.asarray(np.searchsorted(below, rows[self._safe] + _NEAR * rows.min() * np.array([-1, 0, 1])))

    def _bucket_of(self, tally: Tally) -> Ints:
        entries = np.diff(np.searchsorted(tally.window, self._firsts), append=len(tally))
        return np.repeat(np.arange(self._buckets), entries)

    def _windows(self, start: int, buckets: int) -> tuple[int, int]:
        return int(self._firsts[start]), int(self._lasts[start + buckets - 1])

    def _needed(self, lengths: Ints, tests: float) -> Floats:
        """The deviate for runs of so many buckets. Any but the whole log was picked among all starts and ends."""
        return np.where(lengths == self._buckets, needed_deviate(tests), needed_deviate(tests * self._buckets**2))

    @cached_property
    def _repeats(self) -> float:
        """The rows to a subject: the index of dispersion of the counts by subject hash."""
        if not (self._spec.subject and BLOCK in self._tally.columns):
            return 1.0
        rows = np.bincount(self._tally.numbers_in(BLOCK)[self._tally.cell], self._tally.count, BLOCKS)
        return max(float(rows.var(ddof=1) / rows.mean()), 1.0)

    @cached_property
    def _falloff(self) -> float:
        """The share of the predicted positives that the safer side can be expected to have.

        Under a very good model, positives die out before the scores reach the threshold. That shows in the lowest
        quarter of the riskier side, and is carried on, on a log scale, to three times that distance.
        """
        tally = self._tally.scored()
        tally = tally.select((tally.decision == self._risky) & (tally.label != UNLABELLED))
        # With ranks, the lowest quarter is allowed half of the side's rate.
        predicted = tally.score_sum if self._spec.is_probability else tally.count
        rows = np.bincount(tally.bin, tally.count, 1)
        is_low = (np.cumsum(rows) - rows < rows.sum() / 4)[tally.bin]
        events = tally.count * tally.label
        due = events.sum() * ratio(predicted[is_low].sum(), predicted.sum()) / (1 if self._spec.is_probability else 2)
        found = events[is_low].sum()
        return min(float(ratio(found + np.sqrt(found), due, 1.0)), 1.0) ** 3


def _ranks_forward(sums: Floats) -> Bools:
    """From [sum, label, set]: whether the positives outscore the negatives."""
    means = ratio(sums[_SCORE], sums[_WEIGHT])
    return np.asarray(means[1] > means[0] + 1e-9)


def _predicted_rates(scored: Floats) -> Floats:
    """[decision, set]: the rate that each side's scores predict, less any shortfall that the other side shows."""
    mean_score = ratio(scored[_SCORE].sum(axis=0), scored[_WEIGHT].sum(axis=0), 0.0)
    shortfall = np.minimum(ratio(scored[_WEIGHT, 1], scored[_SCORE].sum(axis=0), 1.0), 1.0)
    return np.asarray(mean_score * shortfall[::-1])


def _is_crowded(tally: Tally, part: Ints) -> Bools:
    """For each entry, whether its bin has well over twice the mean rows of the bins of its `part`."""
    bins, bin = numbered(tally.bin, int(tally.bin.max(initial=0)) + 1)
    _, place = numbered(part * len(bins) + bin, (int(part.max(initial=0)) + 1) * len(bins))
    in_bin, in_part = (np.bincount(each, tally.count)[each] for each in (place, part))
    return np.asarray(in_bin > 2 * ratio(in_part, len(bins)) + 2)


def _added(sums: Floats, target: Ints) -> Floats:
    """Adds up the last axis by `target`."""
    size = int(target.max()) + 1
    totals = [np.bincount(target, each, size) for each in sums.reshape(-1, len(target))]
    return np.reshape(totals, (*sums.shape[:-1], size))
