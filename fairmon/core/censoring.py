"""Finds rows that were never followed up, but are written as negatives.

Label coverage cannot show them, since every row has a label. What shows them is that one side of the decision has far
fewer positives than the other side and the scores imply.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairmon.core.arrays import Bools, Floats, Ints, numbered, ratio, root
from fairmon.core.chance import deviate_of, needed_deviate
from fairmon.core.spec import BLOCK, BLOCKS, Spec
from fairmon.core.tally import LABEL, UNLABELLED, UNSCORED, Tally

# A few declined rows do get an outcome, when someone overrides the model. They are no sample of the rest.
OVERRIDES = 0.2
_LEAST_FALL = np.log(4 / 3)  # in log odds. A large log shows the slightest bump in a model's scores
# Shares of the smaller side's rows, on each side of the cut-off. The scores' rise across a wide span hides a slight
# fall, and a narrow one needs many rows.
_NEAR = (1 / 4, 1 / 16)
_MOST_BLOCKS, _MOST_SUMS = 64, 100_000  # of windows, and of blocks times cells: they bound the time and memory


class OutcomeSums:
    """A tally's rows by label, decision, block of windows and cell, with the test for missing positives.

    A row with no label counts as a negative in the windows after `negative_after`. `starts` has the first window of
    each block.
    """

    def __init__(self, tally: Tally, spec: Spec, negative_after: int, starts: Ints) -> None:
        self._tally, self._spec, self._starts = tally, spec, starts
        cells, self._cell = tally.cells_of([name for name in tally.columns if name != BLOCK])
        size = len(starts) * len(cells)
        sums = np.zeros((4, 6 * size))  # the rows; and of those with a score, their weight, scores and number
        for chunk in tally.chunks():
            label = np.where((chunk.label == UNLABELLED) & (chunk.window > negative_after), 0, chunk.label)
            place = (label * 2 + chunk.decision) * size + self._cell[chunk.cell]
            if len(starts) > 1:
                place += np.repeat(np.arange(len(starts)), _lengths(chunk, starts)) * len(cells)
            is_scored = chunk.bin != UNSCORED
            columns = (chunk.count, chunk.weight * is_scored, chunk.score_sum, chunk.count * is_scored)
            sums += [np.bincount(place, column, 6 * size) for column in columns]
        self._sums = sums.reshape(4, 3, 2, len(starts), len(cells))

        weight, score = self._sums[1:3, :UNLABELLED].sum(axis=(1, 3, 4))
        means = ratio(score, weight)
        self._refusal = int(spec.favourable != "positive")
        self._risky = int(means[1] > means[0]) if np.isfinite(means).all() and means[0] != means[1] else self._refusal

    def by_group(self, group_of_cell: Ints) -> Floats:
        """[sum, label, decision, block, group]"""
        group = np.zeros(self._sums.shape[-1], np.int64)
        group[self._cell] = group_of_cell
        return _added(self._sums, group)

    def searches(self, group_of_cell: Ints) -> Iterator[tuple[Floats, int, bool]]:
        """Each search for missing positives: its sums, the decision that may lack them, and if only its unscored rows.

        Those whom a rule turns away may go unseen while the model's are followed up, so the two are tested apart.
        """
        sums, risky = self.by_group(group_of_cell), self._risky
        by_model, by_rule = sums[:3].copy(), sums[:3].copy()
        by_model[0, :, risky] = sums[3, :, risky]
        by_rule[:, :, risky] -= by_model[:, :, risky]
        yield from ((by_model, decision, False) for decision in (0, 1))
        if by_rule[0, :, risky].any():
            yield by_rule, risky, True

    def lacks_events(self, sums: Floats, decision: int, z: Floats | float) -> Bools:
        """For each set of rows, whether those with this decision lack positives, beyond the normal deviate `z`.

        `sums` is [sum, label, decision, set].
        """
        spec, risky, safe = self._spec, self._risky, 1 - self._risky
        counts, weight, score = sums[:, :UNLABELLED]
        rows, events = counts.sum(axis=0) / self._repeats, counts[1] / self._repeats
        is_mixed = (counts > 0).all(axis=0)  # [decision, set]
        least = z**2 / 2 + np.log(z * np.sqrt(2 * np.pi))  # −log of that chance, by Mills's ratio

        # The riskier side has at least the other's rate of positives, unless the scores rank backwards or not at all.
        expected = ratio(events[safe], rows[safe], 0.0) * rows[risky]
        class_means = ratio(score[:, safe], weight[:, safe])
        ranks_forward = class_means[1] > class_means[0] + 1e-9
        is_events_only = spec.missing_is_negative and not spec.has_scores
        allowed = np.where(ranks_forward, 0.5, OVERRIDES * is_events_only) * expected
        lacks_risky = (events[risky] <= allowed) & (deviate_of(rows, events) > z) & is_mixed[safe]

        if spec.is_probability:
            mean_score = ratio(score.sum(axis=0), weight.sum(axis=0), 0.0)
            # Each side should have the rate that its scores predict, less any shortfall that the other side shows.
            rates = mean_score * np.minimum(ratio(events, mean_score * rows, 0.0), 1.0)[::-1]
            missed = rates[safe] * rows[safe]
            surprise = -rows[risky] * np.log1p(-np.clip(rates[risky], 0.0, 0.9))  # binomial, of no positive at all
            lacks_risky |= (events[risky] == 0) & (surprise > least) & ranks_forward
        else:  # as if the decision caught three positives in four
            is_refused = spec.favourable is not None and safe == self._refusal
            missed = events[risky] / 3 * (spec.missing_is_negative or is_refused)
        if decision == risky:
            return np.asarray(lacks_risky)
        # Few positives on the safer side are what a good model gives, so there only none at all counts.
        missed = np.minimum(missed, events[risky]) * ((events[safe] == 0) & (rows[safe] > 0) & is_mixed[risky])
        if (missed > least).any() and not spec.missing_is_negative:
            missed = missed * self._falloff
        return np.asarray(missed > least)

    def falls(self, splits: Sequence[tuple[str, ...]], found: Sequence["Lapse"], looks: float) -> Iterator["Lapse"]:
        """Where only some of the riskier side are followed up: the odds of a positive fall at the cut-off.

        The clearest fall is taken first, and then the other rows are searched again, so that one group's is not laid to
        all. So the lapses that are `found` already are left out too.
        """
        spans = [without_lapses(self._near_cut_off(share), found) for share in _NEAR]
        while True:
            tried = (self._clearest_fall(near, columns, looks) for near in spans for columns in splits)
            excess, lapse = max(tried, key=lambda each: each[0])
            if excess <= 0:
                return
            yield lapse
            spans = [without_lapses(near, [lapse]) for near in spans]

    def _clearest_fall(self, near: Tally, columns: tuple[str, ...], looks: float) -> tuple[float, "Lapse"]:
        """Among the groups of `columns` and the blocks in which a fall may start; with its z beyond what is needed."""
        (groups, group_of_cell), risky, safe = near.cells_of(columns), self._risky, 1 - self._risky
        shape = (3, 2, len(self._starts), len(groups))  # label, decision, first block, group
        block = np.searchsorted(self._starts, near.window, "right") - 1
        place = np.ravel_multi_index((near.label, near.decision, block, group_of_cell[near.cell]), shape)
        weight, squares = (
            np.bincount(place, each, np.prod(shape)).reshape(shape)[:UNLABELLED, :, ::-1].cumsum(axis=2)[:, :, ::-1]
            for each in (near.weight, near.weight_square)
        )
        # Woolf's test, with half a row more in each class. A weighted count has the relative variance Σw² / (Σw)².
        half = ratio(squares.sum(axis=0), weight.sum(axis=0), 1.0) / 2
        weight, squares = weight + half, squares + 2 * half**2
        log_odds = np.log(weight[1] / weight[0])
        fall = log_odds[safe] - log_odds[risky]
        z = fall / root(self._repeats * (squares / weight**2).sum(axis=(0, 1)))
        needed = _needed(np.arange(len(fall)) == 0, len(fall), len(groups) * looks)[:, None]
        excess = (z - needed) * (fall > _LEAST_FALL)
        if excess.max() > 0:  # scores that rank backwards give a fall too
            rows, score = self.by_group(group_of_cell)[1:3, :UNLABELLED, safe].sum(axis=-2)
            excess *= ratio(score[1], rows[1]) > ratio(score[0], rows[0])
        first, group = np.unravel_index(np.argmax(excess), excess.shape)
        span = int(self._starts[first]), int(self._tally.window[-1])
        return float(excess[first, group]), Lapse(columns, groups[group], group_of_cell == group, risky, *span)

    def _near_cut_off(self, share: float) -> Tally:
        """The rows around the score at which a threshold would give the decisions their shares."""
        tally, rows = self._tally, self._sums[1].sum(axis=(0, 2, 3))
        below = np.bincount(tally.bin - UNSCORED, tally.weight)[1:].cumsum()
        low, high = np.searchsorted(below, rows[1 - self._risky] + share * rows.min() * np.array([-1, 1]))
        near = tally.select(np.flatnonzero((tally.bin >= low) & (tally.bin <= high)))
        # A fallback value has its own rate of positives. It shows as a crowded bin, for all or in one cell and block.
        own = np.searchsorted(self._starts, near.window, "right") * len(tally.cells) + self._cell[near.cell]
        return near.select(~(_is_crowded(near, np.zeros_like(own)) | _is_crowded(near, own)))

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


@dataclass(frozen=True, eq=False)
class Lapse:
    """A run of windows in which some rows with one decision are written as negatives."""

    columns: tuple[str, ...]  # a group's or the version's; none for everyone
    values: tuple[str, ...]
    cells: Bools
    decision: int
    first: int
    last: int
    only_unscored: bool = False


def lapses(tally: Tally, spec: Spec, looks: float = 1) -> Iterator[Lapse]:
    """Where one side of the decision has no positives, or too few. Of the former, the widest groups come first.

    The tally must hold only windows whose labels are final. More evidence is needed if this is one of many `looks`.
    """
    if not (spec.has_labels and spec.has_decision and len(tally)):
        return
    windows = tally.windows
    blocks = min(len(windows), _MOST_BLOCKS, max(_MOST_SUMS * (BLOCKS if spec.subject else 1) // len(tally.cells), 1))
    bounds = np.arange(blocks + 1) * len(windows) // blocks
    outcomes = OutcomeSums(tally, spec, int(windows[-1]), windows[bounds[:-1]])
    splits = [(), *spec.attributes]
    if spec.version in tally.columns:
        splits += [(*each, spec.version) for each in splits if spec.version not in each]
    found = []
    for columns in sorted(splits, key=len):
        groups, group_of_cell = tally.cells_of(columns)
        for by_block, decision, only_unscored in outcomes.searches(group_of_cell):
            sums = by_block.swapaxes(-1, -2).reshape(3, 3, 2, -1)  # each group's blocks in turn
            is_empty = sums[0, 1, decision] == 0
            begins = is_empty & ((np.arange(len(is_empty)) % blocks == 0) | ~np.roll(is_empty, 1))
            if not begins.any():
                continue
            run = np.cumsum(begins)[is_empty] - 1
            lengths = np.bincount(run)
            needed = _needed(lengths == blocks, blocks, len(groups) * looks)
            is_lapse = outcomes.lacks_events(_added(sums[..., is_empty], run), decision, needed)
            for start, length in zip(np.flatnonzero(begins)[is_lapse], lengths[is_lapse], strict=True):
                group, block = divmod(int(start), blocks)
                first, last = int(windows[bounds[block]]), int(windows[bounds[block + length] - 1])
                cells = group_of_cell == group
                found.append(Lapse(columns, groups[group], cells, decision, first, last, only_unscored))
    yield from (*found, *outcomes.falls(splits, found, looks))


def without_lapses(tally: Tally, found: Sequence[Lapse]) -> Tally:
    """The tally with those rows unlabelled."""
    is_hidden = np.zeros(len(tally), bool)
    for lapse in found:
        span = slice(*np.searchsorted(tally.window, [lapse.first, lapse.last + 1]))
        is_unseen = lapse.cells[tally.cell[span]] & (tally.decision[span] == lapse.decision)
        is_hidden[span] |= is_unseen & (tally.bin[span] == UNSCORED) if lapse.only_unscored else is_unseen
    return tally.with_key(LABEL, np.where(is_hidden, UNLABELLED, tally.label)) if found else tally


def _needed(is_whole: Bools, blocks: int, tests: float) -> Floats:
    """The deviate for runs of windows. One that is not the whole log was picked from among all starts and ends."""
    return np.where(is_whole, needed_deviate(tests), needed_deviate(tests * blocks**2))


def _is_crowded(tally: Tally, part: Ints) -> Bools:
    """For each entry, whether its bin has well over twice the mean rows of the bins of its `part`."""
    bins, bin = numbered(tally.bin, int(tally.bin.max(initial=0)) + 1)
    _, place = numbered(part * len(bins) + bin, (int(part.max(initial=0)) + 1) * len(bins))
    in_bin, in_part = (np.bincount(each, tally.count)[each] for each in (place, part))
    return np.asarray(in_bin > 2 * ratio(in_part, len(bins)) + 2)


def _lengths(tally: Tally, starts: Ints) -> Ints:
    """The entries in each block of windows."""
    return np.diff(np.searchsorted(tally.window, starts), append=len(tally))


def _added(sums: Floats, target: Ints) -> Floats:
    """Adds up the last axis by `target`."""
    size = int(target.max()) + 1
    totals = [np.bincount(target, each, size) for each in sums.reshape(-1, len(target))]
    return np.reshape(totals, (*sums.shape[:-1], size))
