"""Searches every group, version and run of windows for rows that are written as negatives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairmon.core.arrays import Bools, Floats, Ints, numbered, ratio, root
from fairmon.core.censoring import OVERRIDES, ROWS, SCORE, SCORED, WEIGHT, OutcomeSums, Side, added, ranks_forward
from fairmon.core.chance import needed_deviate, surprise_at
from fairmon.core.spec import Spec
from fairmon.core.tally import LABEL, UNLABELLED, UNSCORED, Tally

_LOWEST_EBB = 0.2  # of its usual level, to which a real rate may sink: everyone's in a season, a group's in a window
_LEAST_FALL = np.log(4 / 3)  # in log odds. A large log shows the slightest bump in a model's scores
_NEAR = 0.25  # of the smaller side's rows, on each side of the cut-off. Further out, the scores' rise hides a fall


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
    search = _Search(tally, spec, OutcomeSums(tally, spec, int(tally.window[-1])), looks)
    splits = [each for each in spec.splits if set(each) <= set(tally.columns)]
    found = [lapse for columns in splits for lapse in search.empty_runs(columns)]
    return [*found, *search.falls(splits, found)] if spec.has_decision else found


def without_lapses(tally: Tally, found: Sequence[Lapse]) -> Tally:
    """The tally with those rows unlabelled."""
    is_hidden = np.zeros(len(tally), bool)
    for lapse in found:
        entries = slice(*np.searchsorted(tally.window, [lapse.first, lapse.last + 1]))
        is_hidden[entries] |= lapse.cells[tally.cell[entries]] & lapse.side.holds(tally.select(entries))
    return tally.with_key(LABEL, np.where(is_hidden, UNLABELLED, tally.label)) if found else tally


class _Search:
    def __init__(self, tally: Tally, spec: Spec, outcomes: OutcomeSums, looks: float) -> None:
        self._tally, self._spec, self._outcomes, self._looks = tally, spec, outcomes, looks
        self._buckets = outcomes.buckets

    def empty_runs(self, columns: tuple[str, ...]) -> Iterator[Lapse]:
        """The runs of buckets in which a side of some group of `columns`, or all of it, has no positive and should."""
        (groups, group_of_cell), buckets = self._tally.cells_of(columns), self._buckets
        sums = self._outcomes.by_group(group_of_cell).swapaxes(-1, -2)
        sums = sums.reshape(*sums.shape[:-2], -1)  # each group's buckets in turn
        for side in (Side(None), *self._outcomes.sides):
            is_empty = self._events(sums, side) == 0
            begins = is_empty & ((np.arange(len(is_empty)) % buckets == 0) | ~np.roll(is_empty, 1))
            if not begins.any():
                continue
            run = np.cumsum(begins)[is_empty] - 1
            (group, start), length = np.divmod(np.flatnonzero(begins), buckets), np.bincount(run)
            of_runs, z = added(sums[..., is_empty], run), self._needed(length, len(groups))
            if side.decision is None:
                is_lapse = self._all_lack(of_runs, columns, group, start, length) > surprise_at(z)
            else:
                is_lapse = self._outcomes.lacks_events(of_runs, side, z)
            for at in np.flatnonzero(is_lapse):
                cells = self._outcomes.affected(group_of_cell == group[at], columns)
                yield Lapse(columns, groups[group[at]], cells, side, *self._windows(start[at], length[at]))

    def _events(self, sums: Floats, side: Side) -> Floats:
        """The positives by which a side is judged."""
        scored, unscored = sums[:, ROWS, 1]
        if side.decision is None:
            return np.asarray((scored + unscored).sum(axis=0))
        if side.decision == self._outcomes.safe:
            return np.asarray((scored + unscored)[side.decision])
        return np.asarray((unscored if side.by_rule else scored)[side.decision])

    def _all_lack(self, of_runs: Floats, columns: tuple[str, ...], group: Ints, start: Ints, length: Ints) -> Floats:
        """−log of the chance that all of a group's positives fall outside each run.

        Probabilities say what to expect of a version, so its group's other versions count too.
        """
        spec, tally = self._spec, self._tally

        def totals(sums: Floats) -> Floats:
            """The positives, and what they are proportional to."""
            exposure = sums[:, SCORE if spec.is_probability else WEIGHT, :UNLABELLED].sum(axis=(0, 1, 2))
            return np.array([self._events(sums, Side(None)), exposure])

        _, whole_of_cell = tally.cells_of([name for name in columns if name != spec.version or not spec.is_probability])
        whole_of_group = np.zeros(len(tally.cells), np.int64)
        whole_of_group[tally.cells_of(columns)[1]] = whole_of_cell
        wholes, own = totals(self._outcomes.by_group(whole_of_cell)), totals(of_runs)
        events, exposure = wholes.sum(axis=1)[:, whole_of_group[group]] - own
        # A lull that the other rows share in those windows is real.
        so_far = np.pad(wholes.sum(axis=2).cumsum(axis=1), ((0, 0), (1, 0)))
        others = so_far[:, start + length] - so_far[:, start] - own
        shared = ratio(others[0] * so_far[1, -1], others[1] * so_far[0, -1], 0.0)
        ebb = np.clip(shared * (length > 1), _LOWEST_EBB, 1.0)
        return np.asarray(events / self._outcomes.repeats * np.log1p(ebb * ratio(own[1], exposure, 0.0)))

    def falls(self, splits: Sequence[tuple[str, ...]], found: Sequence[Lapse]) -> Iterator[Lapse]:
        """Where only some of the riskier side are followed up: the odds of a positive fall at the cut-off.

        The clearest fall is taken first, and then the other rows are searched again, so that one group's is not laid to
        all. So the lapses that are `found` already are left out too.
        """
        band = without_lapses(self._near_cut_off(), found)
        while True:  # each turn takes the labels of some of the band's rows
            tried = (self._clearest_fall(band, columns) for columns in splits)
            excess, lapse = max(tried, key=lambda each: each[0])
            if excess <= 0:
                return
            yield lapse
            band = without_lapses(band, [lapse])

    def _clearest_fall(self, band: Tally, columns: tuple[str, ...]) -> tuple[float, Lapse]:
        """Among the groups of `columns` and the runs of 1, 2, 4… buckets; with its z beyond what is needed."""
        groups, group_of_cell = band.cells_of(columns)
        risky, safe, buckets = self._outcomes.risky, self._outcomes.safe, self._buckets
        lengths = 2 ** np.arange((buckets - 1).bit_length(), -1, -1)  # the longest first, which then wins a tie
        start = np.tile(np.arange(buckets), len(lengths))
        stop = np.minimum(start + np.repeat(lengths, buckets), buckets)
        shape, group = (3, 2, buckets + 1, len(groups)), group_of_cell[band.cell]  # label, decision, bucket, group
        place = np.ravel_multi_index((band.label, band.decision, self._outcomes.bucket_of(band) + 1, group), shape)
        so_far = (
            np.bincount(place, each, np.prod(shape)).reshape(shape)[:UNLABELLED].cumsum(axis=2)
            for each in (band.weight, band.weight_square)
        )
        weight, squares = (each[:, :, stop] - each[:, :, start] for each in so_far)
        # A vast weight may round the others' squares away.
        has_both_sides = (np.minimum(weight, squares).sum(axis=0) > 0).all(axis=0)
        # Woolf's test, with half a row more in each class. A weighted count has the relative variance Σw² / (Σw)².
        half = np.where(has_both_sides, ratio(squares.sum(axis=0), weight.sum(axis=0)), 1.0) / 2
        weight, squares = weight + half, squares + 2 * half**2
        log_odds = np.log(weight[1] / weight[0])
        fall = log_odds[safe] - log_odds[risky]
        z = fall / root(self._outcomes.repeats * (squares / weight**2).sum(axis=(0, 1)))
        excess = (z - self._needed(stop - start, len(groups))[:, None]) * (fall > _LEAST_FALL) * has_both_sides
        if excess.max() > 0:
            # Scores that rank backwards give a fall too. So can cut-offs that differ, as by product, since the two
            # sides are then other people.
            is_astray = np.where(band.decision == risky, band.bin < self._cut_off[1], band.bin > self._cut_off[1])
            astray, every = (np.bincount(group, band.weight * each, len(groups)) for each in (is_astray, True))
            safer = self._outcomes.by_group(group_of_cell)[SCORED, :, :UNLABELLED, safe].sum(axis=-2)
            excess *= ranks_forward(safer) & (astray <= OVERRIDES * every)
        run, at = np.unravel_index(np.argmax(excess), excess.shape)
        cells = self._outcomes.affected(group_of_cell == at, columns)
        windows = self._windows(start[run], stop[run] - start[run])
        return float(excess[run, at]), Lapse(columns, groups[at], cells, Side(risky), *windows)

    def _near_cut_off(self) -> Tally:
        tally, (low, _, high) = self._tally, self._cut_off
        near = tally.select(np.flatnonzero((tally.bin >= low) & (tally.bin <= high)))
        # A fallback value has its own rate of positives. It shows as a crowded bin, for all or in one cell and bucket.
        own = self._outcomes.bucket_of(near) * len(tally.cells) + self._outcomes.cell[near.cell]
        return near.select(~(_is_crowded(near, np.zeros_like(own)) | _is_crowded(near, own)))

    @cached_property
    def _cut_off(self) -> Ints:
        """The bin at which a threshold would give the decisions their shares, between the ends of its band."""
        below = np.bincount(self._tally.bin - UNSCORED, self._tally.weight)[1:].cumsum()
        rows = self._outcomes.sums[SCORED, WEIGHT].sum(axis=(0, 2, 3))
        return np.asarray(np.searchsorted(below, rows[self._outcomes.safe] + _NEAR * rows.min() * np.array([-1, 0, 1])))

    def _windows(self, start: int, buckets: int) -> tuple[int, int]:
        return int(self._outcomes.firsts[start]), int(self._outcomes.lasts[start + buckets - 1])

    def _needed(self, lengths: Ints, groups: int) -> Floats:
        """The deviate for runs of so many buckets. Any but the whole log was picked among all starts and ends."""
        tests = groups * self._looks
        return np.where(lengths == self._buckets, needed_deviate(tests), needed_deviate(tests * self._buckets**2))


def _is_crowded(tally: Tally, part: Ints) -> Bools:
    """For each entry, whether its bin has well over twice the mean rows of the bins of its `part`."""
    bins, bin = numbered(tally.bin, int(tally.bin.max(initial=0)) + 1)
    _, place = numbered(part * len(bins) + bin, (int(part.max(initial=0)) + 1) * len(bins))
    in_bin, in_part = (np.bincount(each, tally.count)[each] for each in (place, part))
    return np.asarray(in_bin > 2 * ratio(in_part, len(bins)) + 2)
