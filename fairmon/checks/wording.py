"""Puts an alert's finding, and its ending, into words."""

from typing import assert_never

from fairmon.checks import findings
from fairmon.checks.drift.finding import CoverageFell, Drift
from fairmon.checks.drift.wording import ESTIMATED_GROUP, word_coverage, word_drift
from fairmon.checks.observations import About, AlertKind, Resolution, Words
from fairmon.core.catalog import FIGURES, METRICS, split_key
from fairmon.core.groups import POPULATION
from fairmon.core.history import LATE_POSITIVE, Difference
from fairmon.core.losses import describe, whose
from fairmon.core.phrases import PERCENTAGES, count_of, format_figure, joined, name_of
from fairmon.core.reasons import Reason

_HELD_BACK = "Drift and limit alerts are held back meanwhile."
_NO_BETTER = " The group itself may be no better."
_NAMED = 6
_AGED = (
    "the source has news, but has dropped some of the stored {0} by age, so the stored ones were kept. Keep {0} in "
    "the source for longer. `--restate` with `--allow-loss` stores what the source has now"
)
_EXPLAINED: dict[Difference, str] = {
    "rows": _AGED.format("rows"),
    "labels": _AGED.format("labels"),
    "attributes": _AGED.format("attributes"),
    "missed": (
        "the source dropped some rows by age before they could be stored. Keep rows in it for longer than a window "
        "and the time between passes, and then go on without these with `--restate`"
    ),
    "deleted": (
        "the source has fewer rows, labels or attributes than are stored, which were kept. Look for a file that is "
        "missing or half written. If they were deleted on purpose, `--restate` deletes them from the store too"
    ),
    "uneven": (
        "the source has lost far more of one group, version, label or decision than of the others, so the stored "
        "rows were kept. Look for a filter in the export. If they were deleted on purpose, `--restate` deletes them"
    ),
    "rejected": "too many of the source's rows are now rejected, so the stored ones were kept until they are mended",
    "settings": (
        "some rows or labels were stored only under earlier settings, and the source no longer has them. Restore "
        "those settings, or go on without them with `--restate`"
    ),
}


def word(finding: findings.Finding, about: About) -> Words:
    who, unit = name_of(about.subject), about.unit
    match finding:
        case findings.StoredText(title, lead, details):
            return Words(title, lead, details)
        case Drift():
            return word_drift(finding, about)
        case CoverageFell():
            return word_coverage(finding, about)
        case findings.Fault(check, message):
            lead, *more = message.splitlines() or [""]
            return Words(findings.FAULTS[check], lead, tuple(more))
        case findings.LimitBreached():
            return _limit(finding, about)
        case findings.NoNewRows(last):
            return Words(
                "No new rows",
                f"The log has no rows after the {unit} of {last}, so nothing is being watched.",
                advice="Check that the model is serving, that its log is exported, and that `source` and `where` still "
                "match it.",
            )
        case findings.MissingGroup(expected):
            return Words(
                f"No rows for {who}",
                f"Since the {unit} of {about.since} there have been next to no usable rows for {who}, where the "
                f"baseline suggests about {expected:,.0f}, so it is not being watched.",
                advice="Look for a renamed value, a filter, or rows that are rejected. If the group has really gone, "
                "move the baseline.",
            )
        case findings.NoNewLabels(first, last_arrival):
            return Words(
                "No new labels",
                f"Next to no row since the {unit} of {first} is positive."
                if first
                else f"No label has arrived since the pass of {last_arrival}.",
                (
                    "Under `labels.missing: negative` that would pass for a fall in the base rate, so labels from the "
                    f"{unit} of {about.since} on are not being watched.",
                ),
                "Check the label feed. If it comes in batches, make `settle` longer than the time between them.",
            )
        case findings.UnevenLabels(coverage, others, among):
            return Words(
                f"Few labels for {who}",
                f"{coverage:.0%} of the rows of {who}{f' among {among}' if among else ''} have a label, against "
                f"{others:.0%} of the others.",
                ("Its error rates and calibration describe only the labelled rows, which may not be typical.",),
                "Find out who gets a label, and check the label join.",
            )
        case findings.ConstantScores(window, rows, score):
            return Words(
                "Constant scores",
                f"All {count_of(rows, 'row')} of the {unit} of {window} have the score {score:.6g}.",
                (_HELD_BACK,),
                "Look for a fallback value, a model that failed to load, or the wrong column.",
            )
        case findings.RescaledScores(window, mean, usual):
            return Words(
                "The scores are on another scale",
                f"The scores of the {unit} of {window} average {mean:.4g}, against {usual:.4g} in the baseline, and "
                "fall into so few of the score bins that AUROC is wrong.",
                (_HELD_BACK,),
                "Look for a new model or the wrong column. If the new scale is right, move the baseline onto it, which "
                "chooses new bins, and check `threshold`.",
            )
        case findings.MissingScores(window, share, usual):
            return Words(
                "Many rows have no score",
                f"{share:.0%} of the rows of the {unit} of {window} have a decision and no score, against {usual:.0%} "
                "in the baseline.",
                ("They count in selection and error rates, but the model cannot be judged on them.",),
                "Look for a model that fails to answer. If a new rule decides these rows, move the baseline.",
            )
        case findings.RowsLeftOut(loss):
            is_late, whom = loss.reason == LATE_POSITIVE, whose(loss) if about.subject == POPULATION else who
            return Words(
                f"{'Positives come after the horizon in' if is_late else 'Rows are left out of'} {whom}",
                describe(loss),
                (f"This concerns the figures from the {unit} of {about.since} on.",),
                "Make `labels.horizon` longer. If so late an event is to count as none, set `labels.missing: negative`."
                if is_late
                else "Mend those rows in the source, and the next pass reads them again. To accept the loss, leave "
                "them out with `where`, or raise `max_rejected`.",
            )
        case findings.UnseenOutcomes(decision, version):
            which = f"rows of {who}{f' under {version}' if version else ''}"
            which += "" if decision is None else f" with a {('negative', 'positive')[decision]} decision"
            return Words(
                f"Outcomes seem to go unseen for {who}",
                f"From the {unit} of {about.since}, some {which} have far too few positives to have been followed up.",
                ("They count as negatives on the dashboards, so base rates, error rates and AUROC are wrong there.",),
                "Check the label feed and its join, and that `labels.horizon` is long enough. If these rows can have "
                "no outcome, empty their labels and run with `--restate`. If it is over, move the baseline past them.",
            )
        case findings.BlankOutcomes(attribute):
            return Words(
                "Labels seem to be empty for one outcome",
                f"Since the {unit} of {about.since}, in some groups of {attribute}, the rows with no label score like "
                "one class, and not like the other rows.",
                ("Alerts that need labels are held back meanwhile; scores and decisions are still watched.",),
                "Check the label feed and its join for a kind of outcome that is dropped. If it only comes late, "
                "lengthen `labels.horizon`. If it is here to stay, move the baseline.",
            )
        case findings.UnknownMembers(attribute, reason):
            return Words(
                f"It is not known who is in some groups of {attribute}",
                f"Since the {unit} of {about.since}, {Reason[reason].text}.",
                ("Their figures are null in each window that shows this. A drift alert may follow from it alone.",),
                "Take this intersection out of `groups`."
                if Reason[reason] == Reason.CONFOUNDED
                else "Fill the column. If those rows are a group of their own, name it with `compute`.",
            )
        case findings.RepeatedRows(column):
            return Words(
                "The rows look repeated",
                f"Values of {column!r} recur, but the rows are taken as independent, so intervals are too narrow.",
                advice="If it names a person, a stay or an account, set it as `columns.subject`. If the rows are "
                "independent, set `columns.subject` to none.",
            )
        case findings.NewGroups(window, share):
            return Words(
                "Most rows are in new groups",
                f"{share:.0%} of the rows of the {unit} of {window} are in groups that the baseline does not have.",
                advice="Look for a group column that was recoded or left empty. If the groups are right, move the "
                "baseline.",
            )
        case findings.BaselineIncomplete(first):
            return Words(
                "The baseline ends in the future",
                f"The baseline has not ended, so neither drift nor limits are watched before the {unit} of {first}.",
                ("Open alerts stay as they are.",),
                "Check `baseline.end`.",
            )
        case findings.NoValidationSet():
            lead, *more = _explain_missing_sets(finding)
            advice = "Put the set where `baseline.source` looks for it. The next pass fetches it."
            return Words("A validation set is missing", lead, tuple(more), advice)
        case findings.StoreDiffers():
            lead, *more = _explain_differences(finding, unit)
            return Words("The store differs from the source", lead, tuple(more))
    assert_never(finding)


def _explain_differences(finding: findings.StoreDiffers, unit: str) -> list[str]:
    """Returns a sentence for each reason, with its windows and its remedy."""
    lines = []
    for reason, explanation in _EXPLAINED.items():
        if labels := [label for label, why in finding.windows if why == reason]:
            more = [f"{len(labels) - _NAMED:,} more up to {labels[-1]}"] if len(labels) > _NAMED else []
            windows = f"{unit}{'s' if len(labels) > 1 else ''} of {joined([*labels[:_NAMED], *more])}"
            lines.append(f"For the {windows}, {explanation}.")
    return lines


def _explain_missing_sets(finding: findings.NoValidationSet) -> list[str]:
    lines = []
    for version, why, is_stored in finding.faults[-_NAMED:]:
        which = f"The validation set of version {version}" if version else "The validation set"
        meanwhile = (
            "the one that was stored earlier is used" if is_stored else "that version is judged against its predecessor"
        )
        lines.append(f"{which} could not be read, so {meanwhile}. {why}")
    return lines


def _limit(breach: findings.LimitBreached, about: About) -> Words:
    who, (metric, is_gap) = name_of(about.subject), split_key(breach.figure)
    name = FIGURES[breach.figure].title
    if is_gap and metric in METRICS:
        name = f"gap in {name}"
    shown = format_figure(breach.figure, breach.value)
    if breach.interval:
        shown += f" (95% interval {' to '.join(format_figure(breach.figure, each) for each in breach.interval)})"
    else:
        name = f"number of {name}"
    # A limit keeps all its digits, in the figure's unit.
    scale, sign = (100, "\N{NO-BREAK SPACE}pt" if is_gap else "%") if metric in PERCENTAGES else (1, "")
    low, high = (f"{scale * (each or 0):g}{sign}" for each in (breach.min, breach.max))
    if breach.min is None or breach.max is None:
        limit = f"at most {high}" if breach.min is None else f"at least {low}"
    else:
        limit = f"±{high}" if breach.min == -breach.max else f"{low} to {high}"
    side = "below" if breach.min is not None and breach.value < breach.min else "above"
    against = f" against {breach.reference}" if breach.reference else ""
    estimated = [ESTIMATED_GROUP] if breach.is_estimated else []
    return Words(
        f"The {name} is {side} its limit for {who}",
        f"For {who}, the {name}{against} is {shown} over {count_of(breach.windows, about.unit)} from {breach.first}. "
        f"The limit is {limit}.",
        (*estimated, "This is a standing policy, so it need not be a new change."),
        "Review the model and its threshold for this group with whoever set the limit.",
    )


def word_ending(resolution: Resolution | None, ending: findings.Ending | None, kind: AlertKind, unit: str) -> str:
    """An alert's closing note. It is empty for an open alert, and for a plain recovery."""
    caution = "" if kind == "data" else _NO_BETTER
    note = {
        "retired": "The version that it concerns no longer serves.",
        "config_changed": f"It does not hold under the new baseline or settings.{caution}",
        "restated": "The rows of past windows were restated, and it does not hold on them as they are now.",
        "upgraded": f"This version of fairmon judged the stored windows again, and does not raise it.{caution}",
    }.get(resolution or "", "")
    match ending:
        case None:
            return note
        case findings.StoredNote(text):
            return text
        case findings.NewReference(group):
            return f"{note} Gaps are measured against {group}."
        case findings.ToldElsewhere(other):
            return f"The stored windows were judged again, and the alert on {name_of(other)} now tells of this change."
        case findings.NewBaseline(first, last):
            return f"The change was accepted: the {unit}s of {first} to {last} are now this group's baseline."
        case findings.WindowsLeftOut(first, count):
            more = f", and {count - 1} more," if count > 1 else ""
            return f"Later windows are good. The {unit} of {first}{more} will be left out until it is mended."
        case findings.WithinWider(wider):
            return f"It no longer differs from the rest of {name_of(wider)}, which has an alert."
        case findings.NotConfirmed():
            return "The final labels do not confirm it: the outcomes came sooner or later than usual, and were as many."
    assert_never(ending)
