"""Every metric, gap and criterion of a tally, window by window."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairmon.core import progress
from fairmon.core.arrays import Bools, Floats, Ints
from fairmon.core.catalog import CRITERION_METRICS, GAPS, METRICS, Count, Metric, Outcomes, gap_key
from fairmon.core.groups import Attribute
from fairmon.core.labels import BOTH_SIDES, BY_OUTCOME, UNEVEN, checked_by_scores, labelled_sides
from fairmon.core.losses import thinned_by_blanks
from fairmon.core.reasons import OF_REFERENCE, Reason
from fairmon.core.spec import BLOCKS, Criterion, Spec
from fairmon.core.tally import Tally
from fairmon.core.windows import POOLED
from fairmon.stats.criteria import UNDETERMINED, Judgement, judge, simultaneous_stretch
from fairmon.stats.estimate import Estimate, map_arrays
from fairmon.stats.estimators import Estimators
from fairmon.stats.slices import COUNT, SCORE, SQUARE, WEIGHT, Slices
from fairmon.stats.unmixing import confounded

_THREADS = 2  # NumPy releases the interpreter's lock while it computes. Each thread holds a chunk's working arrays
_SLICES_AT_ONCE = 20_000
_ENTRIES_AT_ONCE = 200_000  # fewer would leave the threads waiting for each other; more only take memory
_PLAINER_REASONS = (
    *(Reason.NO_ROWS, Reason.NO_SCORED_ROWS, Reason.NO_LABELS),
    *(Reason.NO_SCORE_COLUMN, Reason.RANK_SCORES, Reason.NO_DECISION),
)
_WITH_BLOCKS = 4  # times as many, since their entries add up to far fewer in the slices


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
    # For each metric, a lower bound on the subjects behind it, even where it is undefined. With none set, the rows.
    # Where one holds most of their weight it is 1, since the figure then tells of that person (the dominance rule).
    subjects: Mapping[str, Floats]
    repeats: Floats  # the rows to a subject
    labelled_side: Ints  # as in `core.labels.labelled_sides`
    untold: Ints  # the reason, if any, why it is not known which rows are a group's
    # For groups that are known as probabilities: the linear and the weighted panel, unchecked and with nothing
    # withheld. This one has the former's values, and its gaps' intervals span both.
    methods: tuple["Panel", ...] = ()

    def weighted(self, key: str) -> Floats:
        """The weighted estimate of one of `figures`, wherever that has a value. NaN for groups that are recorded."""
        value = self.figures[key].value
        return np.where(np.isnan(value), np.nan, self.methods[1].figures[key].value if self.methods else np.nan)

    @property
    def figures(self) -> dict[str, Estimate]:
        """Metrics and gaps, under the keys of `catalog.FIGURES`."""
        return {**self.metrics, **{gap_key(name): estimate for name, estimate in self.gaps.items()}}


def measure(tally: Tally, attributes: Sequence[Attribute], spec: Spec, unchecked: bool = False) -> list[Panel]:
    """One panel for each attribute. The tally's cells must be those that the attributes were laid out on.

    What the labels cannot show is undefined, unless `unchecked`: the caller then applies `restrict_to_observed`.
    """
    if not attributes:  # a monitor that has stored nothing yet
        return []
    windows, panels, done = len(tally.windows), list[Panel](), 0

    def room(values: NDArray[Any]) -> NDArray[Any]:
        return np.empty((windows, *values.shape[1:]), values.dtype)

    # Runs are copied in as they come, since joining them at the end would hold everything twice.
    for run in measure_runs(tally, attributes, spec, unchecked):
        if len(run[0].windows) == windows:
            return run
        panels = panels or [map_arrays(room, part) for part in run]
        map_arrays(lambda whole, own, at=done: np.copyto(whole[at : at + len(own)], own), tuple(panels), tuple(run))
        done += len(run[0].windows)
    return panels


def measure_runs(
    tally: Tally, attributes: Sequence[Attribute], spec: Spec, unchecked: bool = False
) -> Iterator[list[Panel]]:
    """The panels of `measure`, a few windows at a time, which bounds the memory."""
    stretch = simultaneous_stretch(attributes, spec)

    def panels(chunk: Tally) -> list[Panel]:
        return [_panel(chunk, each, spec, stretch, unchecked) for each in attributes]

    slices = sum(len(attribute.values) for attribute in attributes) * (BLOCKS if spec.subject else 1)
    windows = max(1, _SLICES_AT_ONCE // slices)
    chunks = list(tally.chunks(_ENTRIES_AT_ONCE * (_WITH_BLOCKS if spec.subject else 1), windows)) or [tally]
    progress.report("Measuring", 0)
    for done, run in enumerate(_in_threads(panels, chunks), 1):
        progress.report("Measuring", done / len(chunks))
        yield run


def _in_threads(work: Callable[[Tally], list[Panel]], chunks: Sequence[Tally]) -> Iterator[list[Panel]]:
    """Like `map`. It works only a little ahead of its reader, so that results do not pile up."""
    if len(chunks) < 2:
        yield from map(work, chunks)
        return
    with ThreadPoolExecutor(_THREADS) as pool:
        begun: deque[Future[list[Panel]]] = deque()
        for chunk in chunks:
            begun.append(pool.submit(work, chunk))
            if len(begun) > _THREADS:
                yield begun.popleft().result()
        yield from (each.result() for each in begun)


def _panel(tally: Tally, attribute: Attribute, spec: Spec, stretch: float, unchecked: bool) -> Panel:
    slices = Slices.of(tally, attribute, spec.subject)
    panel = _measured(slices, tally, attribute, spec, stretch)
    if attribute.estimated:
        plain = replace(attribute, estimated=None)
        slices = Slices.of(tally, plain, spec.subject)  # its counts also tell which rows have labels
        panel = _spanning(panel, _measured(slices, tally, plain, spec, stretch))
    panel = replace(panel, untold=untold(slices, tally, attribute, spec))
    if unchecked:
        return panel
    return restrict_to_observed(panel, _sides(slices, slices, spec) if slices.with_unscored else None)


def untold(slices: Slices, tally: Tally, attribute: Attribute, spec: Spec) -> Ints:
    """`Panel.untold`. For groups that are known as probabilities, the slices must be the weighted ones."""
    repeats = slices.every.rows_per_subject
    reasons = thinned_by_blanks(slices.every.totals[COUNT], attribute, repeats, spec) * np.int8(Reason.BLANK_GROUP)
    if attribute.estimated and len(attribute.columns) > 1:
        reasons[confounded(tally, attribute, repeats)] = Reason.CONFOUNDED
    return np.asarray(reasons)


def _spanning(linear: Panel, weighted: Panel) -> Panel:
    """Under a condition on two covariances, the true gap lies between the two estimates (Elzayn et al., 2024)."""
    return replace(
        linear,
        gaps={name: each.spanning(weighted.gaps[name]) for name, each in linear.gaps.items()},
        criteria={name: each.spanning(weighted.criteria[name]) for name, each in linear.criteria.items()},
        labelled_side=weighted.labelled_side,
        methods=(linear, weighted),
    )


def _measured(slices: Slices, tally: Tally, attribute: Attribute, spec: Spec, stretch: float) -> Panel:
    found = Estimators(slices, spec, tally.weighted, attribute.reference)
    metrics = {name: found.metric(name) for name in METRICS}
    gaps = {} if attribute.reference is None else {name: found.gap(name) for name in GAPS}
    criteria = judge(slices, found, gaps, attribute.reference, spec, stretch)
    among = {
        (rows, needs_scores): _people(slices if needs_scores else slices.every, rows)
        for rows, needs_scores in {*map(_rows_behind, METRICS)}
    }
    subjects = {name: among[_rows_behind(name)] for name in METRICS}
    sides = _sides(slices.every, slices, spec)
    repeats = slices.every.rows_per_subject
    return Panel(attribute, slices.windows, metrics, gaps, criteria, subjects, repeats, sides, np.zeros_like(sides))


def _people(slices: Slices, rows: Outcomes) -> Floats:
    subjects = slices.subjects(rows)
    return np.where(slices.is_dominated(rows), np.minimum(subjects, 1), subjects)


def _sides(slices: Slices, scored: Slices, spec: Spec) -> Ints:
    repeats = slices.rows_per_subject
    sides = labelled_sides(np.abs(slices.totals[COUNT]), repeats, np.abs(scored.totals[COUNT]))
    if spec.horizon and list(slices.windows) == [POOLED]:  # its unlabelled rows include those of provisional windows
        return sides.astype(np.int8)
    return checked_by_scores(sides, scored.totals[[COUNT, WEIGHT, SCORE, SQUARE]], repeats).astype(np.int8)


def restrict_to_observed(panel: Panel, of_scored: Ints | None = None, unseen: Bools | None = None) -> Panel:
    """Undefines each figure and verdict that `panel.labelled_side` or `panel.untold` rules out, with the reason.

    `of_scored` are the sides among the rows that have a score, if not all do. `unseen` marks where the labelled rows
    were chosen by another decision than the panel's, so that neither of its sides has all of its outcomes.
    """
    if (panel.labelled_side == BOTH_SIDES).all() and not panel.untold.any() and of_scored is None and unseen is None:
        return panel
    reference = [panel.attribute.reference or 0]

    def sides_for(metric: Metric) -> Ints:
        return of_scored if of_scored is not None and (metric.score or metric.probability) else panel.labelled_side

    def reasons(metric: Metric, is_gap: bool, at_equal_scores: bool = False) -> Ints:
        # A count is of the rows that name the group, whatever the blanks hide.
        own = np.where(metric.is_count & (panel.untold == Reason.BLANK_GROUP), 0, panel.untold)
        theirs, otherwise = own[:, reference] * is_gap, of_labels(metric, is_gap, at_equal_scores)
        return np.where(own > 0, own, np.where(theirs > 0, theirs + OF_REFERENCE, otherwise))

    def of_labels(metric: Metric, is_gap: bool, at_equal_scores: bool) -> Ints:
        rows = metric.estimator.rows if isinstance(metric.estimator, Count) else metric.rows
        sides, decisions = sides_for(metric), {decision for _, decision in rows}
        if not metric.label or metric is METRICS["label_coverage"] or (metric.is_count and unseen is None):
            return np.zeros_like(sides)
        lacks = (sides >= 0) & (metric.both_sides | ~np.isin(sides, list(decisions)))
        if metric.decision and unseen is not None:
            lacks |= unseen
        is_biased = (sides == UNEVEN) & (len(decisions) == 2 and not metric.conditional)
        own = np.select(
            [lacks, sides == BY_OUTCOME, is_biased], [Reason.ONE_SIDED, Reason.BY_OUTCOME, Reason.UNEVEN_LABELS]
        )
        if not is_gap:
            return own
        theirs = own[:, reference]
        differ = (sides != sides[:, reference]) & (len(decisions) == 2 and not at_equal_scores)
        return np.select([own > 0, theirs > 0, differ], [own, theirs + OF_REFERENCE, Reason.OTHER_SIDES])

    def known(estimate: Estimate, why: Ints) -> Estimate:
        # A figure that has no rows, or that the settings rule out, keeps that reason.
        has_own = np.isin(estimate.reason, _PLAINER_REASONS)
        return estimate.unless(((why > 0) & ~has_own, why)) if why.any() else estimate

    def judged(name: Criterion, found: Judgement) -> Judgement:
        metric = CRITERION_METRICS[name]
        why = reasons(metric, name != "calibration", metric.conditional)
        why = np.where(np.isin(found.estimate.reason, _PLAINER_REASONS), 0, why)
        value, lower, upper = (np.where(why > 0, np.nan, each) for each in found.estimate.arrays[:3])
        verdict = np.where(why > 0, UNDETERMINED, found.verdict)
        is_partial = (verdict != UNDETERMINED) & (sides_for(metric) >= 0) & metric.label
        reason = np.select([why > 0, is_partial], [why, Reason.AMONG_APPROVED], found.estimate.reason).astype(np.int8)
        return Judgement(Estimate(value, lower, upper, found.estimate.n, reason), found.tolerance, verdict)

    return replace(
        panel,
        metrics={name: known(each, reasons(METRICS[name], False)) for name, each in panel.metrics.items()},
        gaps={name: known(each, reasons(GAPS[name], True)) for name, each in panel.gaps.items()},
        criteria={name: judged(name, each) for name, each in panel.criteria.items()},
    )


def like_pooled(panel: Panel, pooled: Panel) -> Panel:
    """Where all windows show a group's labels to be no fair sample, so are those of each that lacks as many."""
    lacking, usual = (1 - each.metrics["label_coverage"].value for each in (panel, pooled))
    is_worse = (panel.labelled_side < 0) | (pooled.labelled_side == BY_OUTCOME)
    is_alike = is_worse & (pooled.labelled_side < panel.labelled_side) & (lacking > usual / 2)
    if not is_alike.any():
        return panel
    sides = np.where(is_alike, pooled.labelled_side, panel.labelled_side)
    return restrict_to_observed(replace(panel, labelled_side=sides))


def _rows_behind(name: str) -> tuple[Outcomes, bool]:
    """A metric's labels and decisions, and whether its rows need a score."""
    metric = METRICS[name]
    return metric.rows, metric.score or metric.probability
