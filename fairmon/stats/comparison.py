"""Two models side by side: the change in every metric and gap, and which gaps are shown to have widened.

Two versions on different rows are independent, and their intervals combine as two groups' do. Where they share rows
or subjects, both tallies are dealt into the same blocks, and the jackknife of the difference gives the interval.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fairmon.core.arrays import Floats, Ints, ratio, root
from fairmon.core.catalog import FIGURES, GAPS, gap_key, split_key
from fairmon.core.groups import Attribute
from fairmon.core.labels import UNEVEN
from fairmon.core.spec import BLOCK, Spec
from fairmon.core.tally import Tally
from fairmon.stats import jackknife
from fairmon.stats.calibration import error_influence
from fairmon.stats.estimate import Estimate, Z, difference, gap, with_bounds
from fairmon.stats.estimators import Estimators
from fairmon.stats.jackknife import stretch_to
from fairmon.stats.measure import Panel, restrict_to_observed
from fairmon.stats.slices import Slices

_ERROR, _ROC_AREA = "calibration_error", gap_key("roc_area")
_ELSEWHERE = 1 / 3  # of a segment's change, the most that the others may have for it to be concentrated there
_FALSE_CLAIMS = 0.05  # the chance that any gap is said to have widened when none has


@dataclass(frozen=True, eq=False)
class ChangePanel:
    """One attribute's figures before and after, as [window, group] under the keys of `catalog.FIGURES`."""

    before: Panel
    after: Panel
    changes: Mapping[str, Estimate]  # after − before
    sums: Mapping[str, Estimate]  # after + before, which tells whether a gap that crossed zero has grown

    @property
    def attribute(self) -> Attribute:
        return self.before.attribute

    def widening(self, name: str, stretch: float = 1.0) -> Estimate:
        """|after| − |before| of a gap, from intervals `stretch` times as wide as the 95% ones.

        With d the change and s the sum, it equals max(min(d, s), min(−d, −s)), so their bounds give its bounds.
        """
        change, total = self.changes[gap_key(name)], self.sums[gap_key(name)]
        low = np.array([each.value - stretch * each.below for each in (change, total)])
        high = np.array([each.value + stretch * each.above for each in (change, total)])
        value = np.abs(self.after.gaps[name].value) - np.abs(self.before.gaps[name].value)
        lower, upper = np.maximum(low.min(axis=0), -high.max(axis=0)), np.maximum(high.min(axis=0), -low.max(axis=0))
        return Estimate.of(value, lower, upper, change.n).unless((change.reason > 0, change.reason))


def compare_panels(
    tallies: tuple[Tally, Tally], panels: tuple[Sequence[Panel], Sequence[Panel]], spec: Spec
) -> list[ChangePanel]:
    """The changes between the `panels` of two `tallies`, which have the same cells and the same windows."""
    return [_compared(before, after, tallies, spec) for before, after in zip(*panels, strict=True)]


def _compared(before: Panel, after: Panel, tallies: tuple[Tally, Tally], spec: Spec) -> ChangePanel:
    if before.methods:
        linear, weighted = (_compared(*pair, tallies, spec) for pair in zip(before.methods, after.methods, strict=True))

        def spanning(own: Mapping[str, Estimate], other: Mapping[str, Estimate]) -> dict[str, Estimate]:
            found = {key: each.spanning(other[key]) if split_key(key)[1] else each for key, each in own.items()}
            reasons = {key: _combined(before.figures[key], after.figures[key])[0].reason for key in own}
            return {key: each.unless((reasons[key] > 0, reasons[key])) for key, each in found.items()}

        return ChangePanel(
            before, after, spanning(linear.changes, weighted.changes), spanning(linear.sums, weighted.sums)
        )
    later, is_paired = after.figures, BLOCK in tallies[0].columns
    found = {key: _combined(old, later[key]) for key, old in before.figures.items()}
    keys = [key for key in found if not FIGURES[key].is_count and FIGURES[key].applies(spec)]
    old, new = (_Side(tally, before.attribute, spec, keys) for tally in tallies)
    lengths = _norms(old, new, is_paired, before.attribute.reference or 0)
    for key in keys:
        change, total = found[key]
        if key in lengths:
            found[key] = with_bounds(change, lengths[key][0], most=2), with_bounds(total, lengths[key][1], most=2)
        elif is_paired:
            first, second, floor = old.replicates[key], new.replicates[key], Z * _one_more_row(before, key)
            margins = [np.hypot(jackknife.margin(each), floor) for each in (second - first, second + first)]
            found[key] = _within(change, margins[0]), _within(total, margins[1])
    changes, sums = ({key: both[which] for key, both in found.items()} for which in (0, 1))
    return ChangePanel(before, after, changes, sums)


class _Side:
    """One model's tally, for the figures under `keys`."""

    def __init__(self, tally: Tally, attribute: Attribute, spec: Spec, keys: Sequence[str]) -> None:
        self._tally, self._attribute, self._spec, self.keys = tally, attribute, spec, keys

    @cached_property
    def whole(self) -> Estimators:
        return self._estimators(self._tally, self._spec.subject)

    @cached_property
    def replicates(self) -> dict[str, Floats]:
        """[block, window, group]: each figure without each block."""
        return dict(zip(self.keys, np.moveaxis(jackknife.replicates(self._tally, self._values), -1, 0), strict=True))

    @cached_property
    def error_influence(self) -> Floats:
        """[block, window, group]: each block's influence on the calibration error, for its correlation with another."""
        slices = Slices.of(self._tally, self._attribute, BLOCK)
        assert slices.repeats
        return np.moveaxis(error_influence(slices, slices.repeats, self.whole.inflation), -1, 0)

    def _values(self, tally: Tally) -> Floats:
        found = self._estimators(tally, None)
        estimates = (
            found.roc_area.unfloored() if key == _ROC_AREA else found.gap(name) if is_gap else found.metric(name)
            for key, (name, is_gap) in zip(self.keys, map(split_key, self.keys), strict=True)
        )
        return np.stack([estimate.value for estimate in estimates], axis=-1)

    def _estimators(self, tally: Tally, subject: str | None) -> Estimators:
        slices = Slices.of(tally, self._attribute, subject)
        return Estimators(slices, self._spec, tally.weighted, self._attribute.reference)


def _norms(old: _Side, new: _Side, is_paired: bool, reference: int) -> dict[str, tuple[Estimate, Estimate]]:
    """The unfloored changes and sums. The jackknife fails at a length's corner, so it gives only the correlation."""
    found: dict[str, tuple[Estimate, Estimate]] = {}
    if _ERROR in old.keys:
        correlation = jackknife.correlation(old.error_influence, new.error_influence) if is_paired else 0.0
        change, total = _combined(old.whole.error.unfloored(), new.whole.error.unfloored(), correlation)
        found |= {_ERROR: (change, total), gap_key(_ERROR): (gap(change, reference), gap(total, reference))}
    if _ROC_AREA in old.keys:
        correlation = jackknife.correlation(old.replicates[_ROC_AREA], new.replicates[_ROC_AREA]) if is_paired else 0.0
        found[_ROC_AREA] = _combined(old.whole.roc_area.unfloored(), new.whole.roc_area.unfloored(), correlation)
    return found


def _combined(old: Estimate, new: Estimate, correlation: ArrayLike = 0.0) -> tuple[Estimate, Estimate]:
    """The change and the sum, from the two estimates' own intervals."""
    negated = replace(old, value=-old.value, lower=-old.upper, upper=-old.lower)
    undefined, n = ((old.reason > 0, old.reason), (new.reason > 0, new.reason)), np.minimum(old.n, new.n)
    change, total = difference(new, old, correlation), difference(new, negated, np.negative(correlation))
    return replace(change, n=n).unless(*undefined), replace(total, n=n).unless(*undefined)


def _one_more_row(panel: Panel, key: str) -> Floats:
    """How far one more changed decision would move a figure: where none changed, the jackknife sees no noise."""
    name, is_gap = split_key(key)
    if not FIGURES[key].decision:
        return np.zeros(())
    if name == "impact_ratio":  # as if half the rows had the favourable decision
        return ratio(2.0, panel.gaps[name].n)
    return ratio(1.0, (panel.gaps if is_gap else panel.metrics)[name].n)


def _within(unpaired: Estimate, margin: Floats) -> Estimate:
    """The estimate with this margin. Where a figure is undefined without some block, the unpaired interval stands."""
    is_known = np.isfinite(margin)
    lower = np.where(is_known, unpaired.value - margin, unpaired.lower)
    return replace(unpaired, lower=lower, upper=np.where(is_known, unpaired.value + margin, unpaired.upper))


def seen_alike(
    before: Sequence[Panel], after: Sequence[Panel], side: int | None, is_paired: bool
) -> tuple[list[Panel], list[Panel]]:
    """Both models' unchecked panels, with only what the labels of both can show. `side` is everyone's, if any.

    A challenger's own tally does not show which outcomes are missing, since the champion turned those rows away.
    """

    def alike(own: Panel, other: Panel) -> Panel:
        old, new = own.labelled_side, other.labelled_side
        sides = np.select([old >= 0, new >= 0], [old, new], np.minimum(old, new) if side is None else side)
        if side is None and not is_paired:  # all of one version's rows are not like one side of the other's
            sides = np.where((sides >= 0) & (old != new), np.minimum(np.minimum(old, new), UNEVEN), sides)
        untold = np.maximum(own.untold, other.untold)  # a group may be empty where only one model flags the row
        own = replace(own, labelled_side=sides, untold=untold)
        return restrict_to_observed(own, unseen=(sides >= 0) & (old != sides))

    return list(map(alike, before, after)), list(map(alike, after, before))


def judged_gaps(spec: Spec) -> list[str]:
    """The gaps by which a model is called better or worse. For ranks, PPV tells what a score means."""
    meaning = ["calibration_bias", "calibration_error"] if spec.is_probability else ["ppv"]
    return [name for name in ("selection_rate", "tpr", "fpr", *meaning, "auroc") if GAPS[name].applies(spec)]


def stretch_for(claims: int, has_blocks: bool) -> float:
    """By how much 95% intervals must widen for so many one-sided claims to share one chance of error (Bonferroni)."""
    return stretch_to(_FALSE_CLAIMS / max(claims, 2), has_blocks)


def concentration(changes: Estimate, sign: float, has_blocks: bool) -> tuple[int, Estimate, Estimate] | None:
    """The segment that is shown to lead the others toward `sign`, if any, and the change there and elsewhere."""
    known: Ints = np.flatnonzero(np.isfinite(changes.value + changes.lower + changes.upper))
    if len(known) < 2:
        return None
    own = changes[known]
    margin, others = (own.upper - own.lower) / 2, own.n * (1 - np.eye(len(known)))
    others = others / others.sum(axis=1, keepdims=True)
    rest, rest_margin = others @ own.value, root(others**2 @ margin**2)
    lead = ratio(sign * (own.value - rest), np.hypot(margin, rest_margin), 0.0)
    best = int(np.argmax(lead))
    # One shift in the scores moves each segment's rates by a different amount, so a lead alone is not enough.
    if lead[best] <= stretch_for(len(known), has_blocks) or sign * rest[best] > _ELSEWHERE * sign * own.value[best]:
        return None
    elsewhere = Estimate.of(rest, rest - rest_margin, rest + rest_margin, own.n.sum() - own.n)
    return int(known[best]), own[best], elsewhere[best]
