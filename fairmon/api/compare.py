"""Two models side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fairmon.api.arguments import log_spec, with_log_arguments
from fairmon.api.result import Result
from fairmon.api.stored import stored_dataset
from fairmon.core.errors import FairmonError, InputError
from fairmon.core.groups import lay_out
from fairmon.core.spec import Spec
from fairmon.core.windows import When
from fairmon.results.caveats import on_probabilities
from fairmon.results.comparison import Model, ModelPair, compare_versions
from fairmon.results.comparison_words import passages
from fairmon.results.dataset import Dataset
from fairmon.sources.scores import require_sound
from fairmon.stats.jackknife import has_clumps
from fairmon.stats.withholding import Withholding


@with_log_arguments
def compare(
    data: Any,
    *,
    score: str | Sequence[str] | None = None,
    threshold: float | Sequence[float] | None = None,
    versions: str | Sequence[object] | None = None,
    start: When | None = None,
    end: When | None = None,
    **arguments: Any,
) -> Result:
    """Each group's metrics under two models, the change in each gap, and the verdicts that changed.

    `data` is a log, read with the arguments of `audit`, or the path of a monitor's config, whose stored windows from
    `start` up to `end` are used. The models are two columns, as `score=[old, new]`, and may each have a `threshold`;
    or two values of the column `version`: `versions=[old, new]`, or else the last two. Unless a period is named,
    versions are compared in the windows in which both served, or else in those next to the release.

    The tables are `changes` (after − before), `widenings` (|after| − |before| of the main gaps, with intervals that
    hold for all at once), the `verdicts` that changed, and `segment_changes`. Raises `FairmonError` as `audit` does.

    >>> import fairmon, pandas
    >>> log = pandas.DataFrame({"old": [0.2, 0.8, 0.3, 0.9], "new": [0.2, 0.8, 0.6, 0.9], "sex": ["f", "f", "m", "m"]})
    >>> result = fairmon.compare(log, score=["old", "new"], groups="sex")
    >>> result.changes.query("metric == 'gap/selection_rate'")[["group", "before", "after"]].values.tolist()
    [['m', 0.0, 0.5]]
    """
    return comparison_of(pair_models(data, score, threshold, versions, start, end, arguments))


def comparison_of(pair: ModelPair) -> Result:
    return Result(pair.heading, pair.dataset, pair.tables, partial(passages, pair), pair.about, partial(_page, pair))


def _page(pair: ModelPair, withholding: Withholding, full: bool) -> str:
    from fairmon.publish.report import comparison_html

    return comparison_html(pair, withholding, full)


def pair_models(
    data: Any,
    score: object,
    threshold: object,
    versions: object,
    start: When | None,
    end: When | None,
    arguments: Mapping[str, Any],
) -> ModelPair:
    """The two models that the arguments of `compare` name."""
    scores, thresholds = _one_or_more(score), _one_or_more(threshold)
    names = versions.split(",") if isinstance(versions, str) else [str(name) for name in _one_or_more(versions)]
    if len(names) not in (0, 2):
        raise FairmonError("Name two versions, the old one first, as in --versions v1,v2.")
    if stored := stored_dataset(data, {"score": score, "threshold": threshold, **arguments}, start, end):
        if stored.spec.version is None:
            raise FairmonError(
                "This monitor has stored no versions. Set columns.version in its config and run a pass, "
                "or compare two scores of a log with --score OLD --score NEW."
            )
        return compare_versions(stored, names, at_like_times=start is None and end is None)
    if len(scores) > 2 or (len(scores) == 2) == bool(arguments.get("version")) or (names and len(scores) == 2):
        raise FairmonError(
            "Name two scores (--score OLD --score NEW), or one and the column of its versions (--score C "
            "--version-column C), but not both."
        )
    if len(thresholds) > max(len(scores), 1):
        raise FairmonError("Give one threshold, or one for each of two scores.")
    first, second = (
        log_spec((scores or [None])[at], {**arguments, "threshold": (thresholds or [None])[at]}) for at in (0, -1)
    )
    if len(scores) == 2:
        return _compare_scores(data, first, second)
    return compare_versions(Dataset.read(data, first), names)


def _compare_scores(data: Any, old: Spec, new: Spec) -> ModelPair:
    names = (old.score or "", new.score or "")
    notes = []
    if old.decision:
        if new.threshold is None:
            raise FairmonError(f"The logged decisions are those of {names[0]}. Set --threshold for {names[1]}.")
        new = replace(new, decision=None, positive_decision=None)
        notes.append(
            f"{names[0]} has the logged decisions, and {names[1]} decides at {new.on_log_scale(new.threshold or 0):g}."
        )
    try:
        before, after = _read_both(data, *(replace(each, paired_scores=names) for each in (old, new)))
    except InputError as error:
        # A row needs both scores, so the message may blame the wrong one. Read alone, each tells its own fault.
        for spec in (old, new) if error.check == "too_many_rejects" else ():
            Dataset.read(data, spec)
        raise
    cells = tuple(dict.fromkeys(before.tally.cells + after.tally.cells))
    models = Model(names[0], before.pooled.on_cells(cells)), Model(names[1], after.pooled.on_cells(cells))
    both = replace(before, tally=models[0].tally, attributes=lay_out(before.spec, cells, before.pooled))
    if not after.spec.has_scores:  # its scores are decisions, so only those can be compared
        both = replace(both, spec=after.spec)
    return ModelPair(both.with_notes(*notes, *on_probabilities(both.spec)), *models)


def _read_both(data: Any, old: Spec, new: Spec) -> tuple[Dataset, Dataset]:
    """Two scores' datasets, with the same rows in each jackknife block, and the same labels."""
    before = Dataset.read(data, replace(old, deals_by_value=not old.subject))
    splits = ((), *old.attributes, old.named_columns)
    if before.spec.deals_by_value and any(has_clumps(before.pooled, columns) for columns in splits):
        before = Dataset.read(data, old)
    old, new = (replace(each, deals_by_value=before.spec.deals_by_value) for each in (old, new))
    after = Dataset.read(data, new)
    # Where one score's decisions hid outcomes, the other's seem to as well, but account for fewer of them.
    if after.unseen is not None and (before.unseen is None or after.unseen > before.unseen):
        before = Dataset.read(data, old, chooser=after)
    elif before.unseen is not None:
        after = Dataset.read(data, new, chooser=before)
    for each in (before, after):
        require_sound(each.tally, each.spec)
    return before, after


def _one_or_more(given: object) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
