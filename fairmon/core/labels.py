"""What a log's labels can show, by group and by side of the decision: the one place that tells.

A declined loan is never repaid, and a case that no one looks into is never found to be fraud. The labels are then
*selective* (Lakkaraju et al. 2017): they say nothing of the decision's errors, and hold only on the side that has them.
Labels are also late: until its horizon has passed, a window holds the outcomes that come soonest.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fairmon.core.arrays import Bools, Floats, Ints, ratio, root
from fairmon.core.censoring import OVERRIDES, ROWS, SCORED, OutcomeSums, Side
from fairmon.core.chance import needed_deviate, z_of_difference
from fairmon.core.spec import KNOWN_BY, Spec
from fairmon.core.tally import LABEL, UNLABELLED, UNSCORED, Tally

# The decisions 0 and 1 stand for outcomes on that side only. Beside them: both sides have outcomes; some rows have far
# fewer labels than others; or labels seem to be missing for their outcome.
BOTH_SIDES, UNEVEN, BY_OUTCOME = -1, -2, -3
ALL_FINAL = 2**31 - 1  # as `Labels.final`, for a log that is taken as it stands

_EVEN = 0.9  # at this ratio of the sides' label coverage, an error rate is off by at most half the default tolerance
_LEAST_LACKING = 5  # labels: the usual least count for a test of proportions
_Z_EVERYONE, _Z_GROUP = 3.0, 4.0  # there may be thousands of groups
_MATERIAL = 0.05  # of the rarer class: a shift in the base rate that matters


@dataclass(frozen=True, eq=False)
class Labels:
    """Which rows of a log can have an outcome, and which windows have all of theirs.

    Its methods take any tally with the cells of the one that it was made from.
    """

    side: int | None  # the only decision that has outcomes, for everyone together
    unseen: Bools  # [cell, decision]: where no outcome can be seen
    censored: Mapping[Side, Bools]  # the cells in which the log passes off a side's unseen rows as negatives
    final: int  # the newest window whose labels are all in
    missing_is_negative: bool

    @classmethod
    def of(cls, tally: Tally, spec: Spec, final: int = ALL_FINAL) -> "Labels":
        """Learns from `tally`: a whole log, or a monitor's baseline. Each group is judged by itself too."""
        unseen, censored = np.zeros((len(tally.cells), 2), bool), dict[Side, Bools]()
        only_side, missing_is_negative = None, spec.missing_is_negative
        if not (spec.has_labels and spec.has_decision and len(tally)):
            return cls(only_side, unseen, censored, final, missing_is_negative)
        # Until its labels are final, a row that has none is a negative so far.
        negative_after = -ALL_FINAL if missing_is_negative else final
        so_far = by_final = OutcomeSums(tally, spec, negative_after)
        if tally.window[-1] > final:
            by_final = OutcomeSums(tally.between(-ALL_FINAL, final), spec, negative_after)
        for columns in ((), *spec.attributes):
            groups, group_of_cell = tally.cells_of(columns)
            sums = so_far.by_group(group_of_cell).sum(axis=-2)
            of_final = sums if by_final is so_far else by_final.by_group(group_of_cell).sum(axis=-2)
            sides = labelled_sides(of_final[:, ROWS].sum(axis=0), scored=of_final[SCORED, ROWS])
            unseen |= sides[group_of_cell, None] == [1, 0]
            for side in so_far.sides:
                if (lacks := so_far.lacks_events(sums, side, needed_deviate(len(groups)))).any():
                    censored[side] = so_far.affected(lacks[group_of_cell], columns) | censored.get(side, False)
                    unseen[:, side.decision] |= censored[side] & (not side.by_rule)
            if not columns and unseen.any():
                only_side = int(unseen[0, 0])
        return cls(only_side, unseen, censored, final, missing_is_negative)

    def settled(self, tally: Tally) -> Tally:
        """The labels that the statistics may use: missing ones filled in where they are negatives, censored ones out.

        The few positives among censored rows go too, since the negatives that belong with them cannot be found.
        """
        if not self.missing_is_negative and not self.censored:
            return tally
        label = tally.label
        if self.missing_is_negative:
            label = np.where((label == UNLABELLED) & (tally.window <= self.final), 0, label)
        return tally.with_key(LABEL, np.where(self._is_censored(tally), UNLABELLED, label))

    def as_seen(self, tally: Tally) -> Tally:
        """With only the labels that the log could have had. A validation set has the others too."""
        is_unseen = self.unseen[tally.cell, tally.decision] | self._is_censored(tally)
        return tally.with_key(LABEL, np.where(is_unseen, UNLABELLED, tally.label))

    def _is_censored(self, tally: Tally) -> Bools:
        return np.asarray(np.any([cells[tally.cell] & side.holds(tally) for side, cells in self.censored.items()], 0))

    def final_only(self, tally: Tally) -> Tally:
        """Removes the labels of provisional windows, since those that come first are seldom typical."""
        if not len(tally) or tally.window[-1] <= self.final:
            return tally
        return tally.with_key(LABEL, np.where(tally.window > self.final, UNLABELLED, tally.label))

    def at_age(self, tally: Tally, age: int) -> Tally:
        """Labelled as at `Spec.early[age]`: positive if known to be by then, else negative where outcomes are seen."""
        is_known = tally.numbers_in(KNOWN_BY)[tally.cell] <= age
        return self.as_seen(tally.with_key(LABEL, is_known.astype(np.int32)))


def dated(tally: Tally) -> Tally:
    """A tally from `Labels.at_age`, without the first windows if they were stored before `labels.early` was set."""
    positives = tally.window[tally.label == 1]
    return tally.select(tally.window >= positives.min() if len(positives) else slice(0))


def side_name(side: int, spec: Spec) -> str:
    """Names the side that has outcomes: usually the approved, and in fraud the flagged."""
    if side and spec.favourable is None:
        return "those with a positive decision"
    return "the flagged" if spec.favourable == ("positive", "negative")[side] else "the approved"


def labelled_side(tally: Tally) -> int | None:
    """The decision, 0 or 1, to which all of a tally's labels are confined. None if both sides have them, or neither."""
    side = int(sides_of(tally)[0])
    return side if side >= 0 else None


def sides_of(tally: Tally, group_of_cell: Ints | None = None) -> Ints:
    """`labelled_sides` of a tally's windows together, for everyone or for each group."""
    group = np.zeros(len(tally.cells), np.int64) if group_of_cell is None else group_of_cell
    size = int(group.max(initial=0)) + 1
    counts = np.zeros(12 * size)
    for chunk in tally.chunks():
        kind = (chunk.bin == UNSCORED) * 6 + chunk.label * 2 + chunk.decision
        counts += np.bincount(kind * size + group[chunk.cell], chunk.count, 12 * size)
    scored, unscored = counts.reshape(2, 3, 2, size)
    return labelled_sides(scored + unscored, scored=scored)


def labelled_sides(counts: Floats, repeats: Floats | float = 1.0, scored: Floats | None = None) -> Ints:
    """For each group: 0 or 1 if only that decision has labels; `UNEVEN` if one has far fewer; else `BOTH_SIDES`.

    `counts` is [label, decision, …, group], `scored` the same of the rows with a score, and `repeats` the rows to a
    subject. A small group could not show by itself what everyone together does, so it is taken to be like them unless
    its own rows say otherwise.
    """
    rows, labelled = counts.sum(axis=0), counts[:UNLABELLED].sum(axis=0)
    own = _sides(rows, labelled, root(repeats), _Z_GROUP)
    usual_repeats = np.median(repeats, axis=-1, keepdims=True) if np.ndim(repeats) else repeats
    all_rows, all_labelled = rows.sum(axis=-1, keepdims=True), labelled.sum(axis=-1, keepdims=True)
    everyone = _sides(all_rows, all_labelled, root(usual_repeats), _Z_EVERYONE)
    sides = np.where((everyone == UNEVEN) & (own == BOTH_SIDES), np.where(_is_uneven(rows, labelled), UNEVEN, own), own)
    # On the side that everyone lacks, a group needs more labels than overrides would give it.
    overrides = OVERRIDES * ratio(labelled, rows, 1.0)[::-1] * rows
    has_more = labelled > overrides + _Z_GROUP * root(overrides * repeats) + 1
    sides = np.where((everyone >= 0) & ~np.where(everyone == 0, has_more[1], has_more[0]), everyone, sides)
    if scored is None or (sides < 0).all():
        return sides
    # Where the model's rows have outcomes on both sides and only a rule's lack them, the labelled are not one side.
    coverage = ratio(scored[:UNLABELLED].sum(axis=(0, -1)), scored.sum(axis=(0, -1)), 0.0)[..., None]
    has_both = (coverage > OVERRIDES * coverage[::-1]).all(axis=0) & (labelled_sides(scored, repeats) == BOTH_SIDES)
    return np.where((sides >= 0) & has_both, UNEVEN, sides)


def _is_uneven(rows: Floats, labelled: Floats) -> Bools:
    coverage = ratio(labelled, rows)
    lacking = (coverage.max(axis=0) * rows - labelled).sum(axis=0)
    return np.asarray((coverage.min(axis=0) < _EVEN * coverage.max(axis=0)) & (lacking >= _LEAST_LACKING))


def _sides(rows: Floats, labelled: Floats, stretch: Floats, z: float) -> Ints:
    """Classifies each set of rows by its sides' coverage. A bare side needs the deviate `z`, an uneven one more."""
    coverage, deviate = ratio(labelled, rows, 0.0), z_of_difference(rows, labelled) / stretch
    is_bare = (deviate > z) & (coverage <= OVERRIDES * coverage[::-1])
    is_uneven = (deviate > _Z_GROUP) & _is_uneven(rows, labelled)
    return np.select([is_bare[1], is_bare[0], is_uneven], [0, 1, UNEVEN], BOTH_SIDES)


def could_shift_rates(counts: Floats) -> Bools:
    """Whether the unlabelled rows of `counts`, [label, …], would matter if they all belonged to the rarer class."""
    return np.asarray(counts[UNLABELLED] >= np.maximum(_LEAST_LACKING, _MATERIAL * counts[:UNLABELLED].min(axis=0)))


def on_seen_sides(sums: Floats, sides: Ints) -> Floats:
    """Sums by […, decision, window, group], with nothing on a side that has no outcomes."""
    return np.asarray(sums * (sides != np.array([1, 0])[:, None, None]))


def checked_by_scores(sides: Ints, sums: Floats, repeats: Floats | float, least_z: float = _Z_GROUP) -> Ints:
    """`labelled_sides`, corrected where the unlabelled rows' scores show that they are not missing at random.

    `sums` is [rows, Σw, Σw·score, Σw·score²; label, decision, window, group]. If labels are lost for their outcome, the
    rows that lack one score like that class, in a group or in all groups together. That is `BY_OUTCOME`, and even
    calibration is unknown. A slighter difference may be that of pending rows whose scores have drifted, so it counts
    only in a group that lacks far more labels than the others.
    """
    if not sums[0, UNLABELLED].any():
        return sides
    negatives, positives, blank = sums[0].sum(axis=1)
    # If every label is positive or empty, in all groups or in one, that needs no scores.
    is_one_class = (~negatives.any(axis=-1) & (positives.sum(axis=-1) >= _LEAST_LACKING))[:, None]
    is_one_class = is_one_class | ((negatives == 0) & (np.minimum(positives, blank) >= _LEAST_LACKING * repeats))
    is_one_class &= blank > _MATERIAL * positives

    sums = on_seen_sides(sums, sides)
    counts, least = sums[0], least_z * root(repeats + np.zeros(sides.shape))
    rows, lacking = counts.sum(axis=(0, 1)), counts[UNLABELLED].sum(axis=0)
    base_rate = ratio(counts[1].sum(axis=0), rows - lacking, 0.0)

    def is_material(excess: Floats) -> Bools:
        is_shifted = np.abs(excess) * lacking > _MATERIAL * np.minimum(base_rate, 1 - base_rate) * rows
        return np.asarray(is_shifted & (lacking >= _LEAST_LACKING))

    # Where the decision may explain who has a label, the difference must show within its sides too.
    overall, within = _score_gaps(sums.sum(axis=2, keepdims=True)), _score_gaps(sums)
    least_of_all = least.max(axis=-1, keepdims=True)
    is_uneven = (sides == UNEVEN) | (_unlike_either_class(counts.sum(axis=-1, keepdims=True)) > least_of_all / 2)
    z_within, _, like_within = _compared(within.sum(axis=-1, keepdims=True))
    like_within = like_within * (z_within > least_of_all / 2)
    for gaps, needed in ((overall, least), (overall.sum(axis=-1, keepdims=True), least_of_all)):  # each group; all
        z, _, like = _compared(gaps)
        is_alike = (like != 0) & ((like == like_within) | ~is_uneven.any(axis=-1, keepdims=True))
        is_one_class |= is_alike & (z > needed) & is_material((like > 0) - base_rate)

    z, excess, _ = _compared(np.where(is_uneven, within, overall))
    is_biased = (sides < 0) & is_material(excess)
    is_riskier = (excess > (1 - base_rate) / 2) & (z > least)
    both_rows, both = (np.array([each, each.sum(axis=-1, keepdims=True) - each]) for each in (rows, lacking))
    shares = ratio(both, both_rows)
    stands_out = (shares[0] > 2 * shares[1]) & (z_of_difference(both_rows, both) > least)
    stands_out &= z > least * _Z_EVERYONE / _Z_GROUP  # such a group was not picked from among many
    return np.select([is_one_class | (is_biased & stands_out), is_biased & is_riskier], [BY_OUTCOME, UNEVEN], sides)


def _unlike_either_class(counts: Floats) -> Floats:
    """From [label, decision, …]: how far the unlabelled rows' decisions are from those of the nearer class."""
    pairs = (counts[[label, UNLABELLED]] for label in (0, 1))
    return np.asarray(np.min([z_of_difference(each.sum(axis=1), each[:, 1]) for each in pairs], axis=0))


def _score_gaps(sums: Floats) -> Floats:
    """The unlabelled rows' mean score less the labelled rows', summed over the strata of axis 2, and its variance.

    Then come the gaps that there would be if they were all positives, and all negatives. All four add over groups.
    """
    rows, weight, score, square = np.stack([sums[:, :UNLABELLED].sum(axis=1), sums[:, UNLABELLED]], axis=1)
    means = ratio(score, weight, 0.0)
    # A few unlabelled rows may look alike by chance.
    variance = np.maximum(ratio(square, weight, 0.0) - means**2, 0.0).max(axis=0) + 1e-12 * means[0] ** 2
    class_weight, class_score = sums[1:3, :UNLABELLED].sum(axis=-1, keepdims=True)
    class_means, rate = ratio(class_score, class_weight, 0.0), ratio(sums[1, 1], weight[0], 0.0)
    between = np.abs(class_means[1] - class_means[0]) * class_weight.all(axis=0)
    gaps = np.array([means[1] - means[0], variance, between * (1 - rate), -between * rate])
    return np.asarray((gaps * ratio(rows[0] * rows[1], rows.sum(axis=0), 0.0)).sum(axis=1))


def _compared(gaps: Floats) -> tuple[Floats, Floats, Floats]:
    """From `_score_gaps`: Welch's z, and how much higher the base rate would be if the outcome alone made the gap.

    Last is 1 where the rows score more like positives than like the labelled rows, −1 for negatives, and else 0.
    """
    gap, variance, if_positive, if_negative = gaps
    z = ratio(np.abs(gap), root(variance), 0.0)
    # A class may have no label at all.
    excess, likeness = (
        np.where(each > 0, ratio(gap, each), np.sign(gap))
        for each in (if_positive - if_negative, np.where(gap > 0, if_positive, -if_negative))
    )
    # No outcome explains a gap far wider than the classes' own. Those rows were chosen by their score.
    excess, likeness = (np.where(np.abs(each) * (1 - ratio(2.0, z, 0.0)) > 2, 0.0, each) for each in (excess, likeness))
    return z, excess, np.sign(likeness) * (np.abs(likeness) > 0.5)
