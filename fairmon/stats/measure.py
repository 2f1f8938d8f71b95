"""Every metric, gap and criterion of a tally, window by window."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fairmon import progress
from fairmon.arrays import Ints
from fairmon.catalog import GAPS, METRICS, Metric
from fairmon.groups import Attribute
from fairmon.spec import Criterion, Spec
from fairmon.stats import rates, roc
from fairmon.stats.calibration import calibration_error
from fairmon.stats.criteria import Judgement, judge
from fairmon.stats.estimate import OF_REFERENCE, Estimate, Reason, gap, needs_both, quotient, stack
from fairmon.stats.logistic import calibration_line
from fairmon.stats.slices import COUNT, WEIGHT, Slices
from fairmon.stats.tradeoff import tension
from fairmon.tally import Tally

_SLICES_AT_ONCE = 20_000


@dataclass(frozen=True, eq=False)
class Panel:
    """One attribute's results, as arrays of shape [window, group].

    In `gaps`, and in `criteria` other than calibration, the reference's own column means nothing.
    Everyone together has no gaps, and calibration is its only criterion.
    """

    attribute: Attribute
    windows: Ints  # those that have rows
    metrics: Mapping[str, Estimate]
    gaps: Mapping[str, Estimate]
    criteria: Mapping[Criterion, Judgement]


def measure(tally: Tally, attributes: Sequence[Attribute], spec: Spec) -> list[Panel]:
    """One panel for each attribute. The tally's cells must be those that the attributes were laid out on."""
    runs = list(measure_runs(tally, attributes, spec))
    return [_join(parts) for parts in zip(*runs, strict=True)]


def measure_runs(tally: Tally, attributes: Sequence[Attribute], spec: Spec) -> Iterator[list[Panel]]:
    """The same a few windows at a time, which bounds the memory."""
    windows = max(1, _SLICES_AT_ONCE // sum(len(attribute.values) for attribute in attributes))
    done = 0
    for chunk in tally.chunks(windows=windows) if len(tally) else [tally]:
        progress.report("Measuring", done / max(len(tally), 1))
        done += len(chunk)
        yield [_panel(Slices.of(chunk, attribute), attribute, spec, tally.weighted) for attribute in attributes]


def _panel(slices: Slices, attribute: Attribute, spec: Spec, weighted: bool) -> Panel:
    found = rates.rates(slices)
    auroc, auroc_variance = roc.auroc_and_variance(slices)
    found["auroc"] = roc.auroc(slices, auroc, auroc_variance)
    if spec.is_probability:
        found["brier"] = rates.brier(slices)
        found["calibration_bias"] = rates.calibration_bias(slices, found["base_rate"])
        found["calibration_intercept"], found["calibration_slope"] = calibration_line(slices, weighted)
        found["calibration_error"] = calibration_error(slices)
        for name in ("mean_score", "mean_score_positive", "mean_score_negative"):
            found[name] = found[name].clipped(0, 1)

    no_rows = (slices.totals[WEIGHT].sum(axis=(0, 1)) == 0, Reason.NO_ROWS)
    no_labels = (slices.labelled[WEIGHT] == 0, Reason.NO_LABELS)
    metrics = {}
    for name, metric in METRICS.items():
        if reason := _ruled_out(metric, spec):
            metrics[name] = Estimate.undefined(slices.labelled[COUNT], reason)
        elif metric.is_count:
            metrics[name] = found[name]
        elif metric.label and name != "label_coverage":
            metrics[name] = found[name].unless(no_rows, no_labels)
        else:
            metrics[name] = found[name].unless(no_rows)

    gaps, reference = {}, attribute.reference
    if reference is not None:
        for name, metric in GAPS.items():
            if reason := _ruled_out(metric, spec):
                gaps[name] = Estimate.undefined(slices.labelled[COUNT], reason)
            elif name == "impact_ratio":
                gaps[name] = _impact_ratio(metrics["selection_rate"], reference, spec)
            elif name == "roc_area":
                gaps[name] = roc.roc_area(slices, metrics["auroc"], auroc_variance, reference)
            elif name == "tension":
                gaps[name] = tension(metrics, reference)
            else:
                gaps[name] = gap(metrics[name], reference)
    return Panel(attribute, slices.windows, metrics, gaps, judge(slices, metrics, gaps, reference, spec))


def _ruled_out(metric: Metric, spec: Spec) -> Reason:
    if metric.probability and not spec.is_probability:
        return Reason.RANK_SCORES
    return Reason.NO_DECISION if metric.decision and not spec.has_decision else Reason.NONE


def _impact_ratio(selected: Estimate, reference: int, spec: Spec) -> Estimate:
    if spec.favourable is None:
        return Estimate.undefined(selected.n, Reason.NO_FAVOURABLE)
    favoured = selected
    if spec.favourable == "negative":
        favoured = Estimate(1 - selected.value, 1 - selected.upper, 1 - selected.lower, selected.n, selected.reason)
    theirs = favoured.column(reference)
    none_favoured = (theirs.value == 0, np.array(Reason.NONE_FAVOURED + OF_REFERENCE))
    return needs_both(quotient(favoured, theirs).unless(none_favoured), selected, reference)


def _join(parts: Sequence[Panel]) -> Panel:
    first = parts[0]
    if len(parts) == 1:
        return first
    return Panel(
        first.attribute,
        np.concatenate([part.windows for part in parts]),
        {name: stack([part.metrics[name] for part in parts]) for name in first.metrics},
        {name: stack([part.gaps[name] for part in parts]) for name in first.gaps},
        {
            name: Judgement(
                stack([part.criteria[name].estimate for part in parts]),
                np.concatenate([part.criteria[name].tolerance for part in parts]),
                np.concatenate([part.criteria[name].verdict for part in parts]),
            )
            for name in first.criteria
        },
    )
