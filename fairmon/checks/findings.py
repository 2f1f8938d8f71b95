"""What an alert says, as data. `checks/wording.py` puts it into words.

Findings are stored with their alerts, under the tag in `type`, so renaming a tag or a field takes a migration. A
window is given by its label, which stays true if the monitor's `window` is changed.
"""

from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

from pydantic import Field

from fairmon.checks.drift.finding import CoverageFell, Drift
from fairmon.core.groups import GroupKey
from fairmon.core.history import Difference, Loss


@dataclass(frozen=True)
class StoredText:
    """An alert from a store of format 1 or 2, which kept only its sentences."""

    title: str
    lead: str = ""
    details: tuple[str, ...] = ()
    type: Literal["text"] = "text"


@dataclass(frozen=True)
class LimitBreached:
    figure: str  # its key, such as "gap/fpr"
    value: float
    interval: tuple[float, float] | None  # 95%; a count has none
    min: float | None
    max: float | None
    first: str  # the figure pools `windows` windows from this one on
    windows: int
    reference: str | None = None  # the group against which a gap is measured
    is_estimated: bool = False  # the group is known only as probabilities
    type: Literal["limit"] = "limit"


@dataclass(frozen=True)
class NoNewRows:
    last: str  # the newest window with rows
    type: Literal["no_new_rows"] = "no_new_rows"


@dataclass(frozen=True)
class MissingGroup:
    expected_rows: float  # at the group's share of the baseline
    type: Literal["missing_group"] = "missing_group"


@dataclass(frozen=True)
class NoNewLabels:
    """The label feed has stopped. One of the two fields says how that shows."""

    no_positives_since: str | None = None
    last_arrival: date | None = None  # of the last pass that found a new label
    type: Literal["no_new_labels"] = "no_new_labels"


@dataclass(frozen=True)
class UnevenLabels:
    coverage: float
    coverage_of_others: float
    among: str | None = None  # the side of the decision that gets labels, if only one does
    type: Literal["uneven_labels"] = "uneven_labels"


@dataclass(frozen=True)
class ConstantScores:
    window: str
    rows: float
    score: float
    type: Literal["constant_scores"] = "constant_scores"


@dataclass(frozen=True)
class RescaledScores:
    window: str
    mean: float
    baseline_mean: float
    type: Literal["rescaled_scores"] = "rescaled_scores"


@dataclass(frozen=True)
class MissingScores:
    window: str
    share: float  # of the window's rows
    baseline_share: float
    type: Literal["missing_scores"] = "missing_scores"


@dataclass(frozen=True)
class RowsLeftOut:
    loss: Loss
    type: Literal["rows_left_out"] = "rows_left_out"


@dataclass(frozen=True)
class UnseenOutcomes:
    decision: int | None  # whose rows lack positives; None if all do
    version: str | None = None  # if it is only this version's
    type: Literal["unseen_outcomes"] = "unseen_outcomes"


@dataclass(frozen=True)
class BlankOutcomes:
    attribute: str
    type: Literal["blank_outcomes"] = "blank_outcomes"


@dataclass(frozen=True)
class UnknownMembers:
    attribute: str
    reason: str  # the name of the `Reason` for which its figures are null
    type: Literal["unknown_members"] = "unknown_members"


@dataclass(frozen=True)
class RepeatedRows:
    column: str  # whose values recur
    type: Literal["repeated_rows"] = "repeated_rows"


@dataclass(frozen=True)
class NewGroups:
    window: str
    share: float  # of the window's rows
    type: Literal["new_groups"] = "new_groups"


@dataclass(frozen=True)
class BaselineIncomplete:
    first_monitored: str
    type: Literal["baseline_incomplete"] = "baseline_incomplete"


@dataclass(frozen=True)
class StoreDiffers:
    windows: tuple[tuple[str, Difference], ...]  # in order, each with its reason
    type: Literal["store_differs"] = "store_differs"


@dataclass(frozen=True)
class NoValidationSet:
    # The version, or "" for a set that serves all; why it could not be read; and whether an earlier one is stored.
    faults: tuple[tuple[str, str, bool], ...]
    type: Literal["no_validation_set"] = "no_validation_set"


# The faults that a pass reports itself, with their titles. The next good pass resolves them.
FAILURES = {
    "missing_column": "A column is missing",
    "too_many_rejects": "Too many rows are rejected",
    "empty_source": "The source is empty",
    "too_many_groups": "Too many groups",
    "source_unreachable": "The source cannot be reached",
    "unusable_input": "The input cannot be used",
    "pass_failed": "The monitor's pass failed",
}
FAULTS = FAILURES | {"store_emptied": "The store was emptied"}


@dataclass(frozen=True)
class Fault:
    """A pass could not do its work."""

    check: str  # one of `FAULTS`
    message: str  # the error's own
    type: Literal["fault"] = "fault"


Finding = Annotated[
    StoredText
    | Drift
    | CoverageFell
    | LimitBreached
    | NoNewRows
    | MissingGroup
    | NoNewLabels
    | UnevenLabels
    | ConstantScores
    | RescaledScores
    | MissingScores
    | RowsLeftOut
    | UnknownMembers
    | RepeatedRows
    | UnseenOutcomes
    | BlankOutcomes
    | NewGroups
    | BaselineIncomplete
    | StoreDiffers
    | NoValidationSet
    | Fault,
    Field(discriminator="type"),
]


@dataclass(frozen=True)
class StoredNote:
    """The closing note of an alert from a store of format 1 or 2."""

    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True)
class NewBaseline:
    """The windows that a person accepted."""

    first: str
    last: str
    type: Literal["new_baseline"] = "new_baseline"


@dataclass(frozen=True)
class NewReference:
    """The alert was about a gap, and gaps are now measured against this group."""

    group: str
    type: Literal["new_reference"] = "new_reference"


@dataclass(frozen=True)
class ToldElsewhere:
    """When the past was judged again, its change was placed on a group that has an alert already."""

    group: GroupKey
    type: Literal["told_elsewhere"] = "told_elsewhere"


@dataclass(frozen=True)
class WindowsLeftOut:
    """Later windows are good, but these still have too many rejected rows."""

    first: str
    count: int
    type: Literal["left_out"] = "left_out"


@dataclass(frozen=True)
class WithinWider:
    """The group no longer differs from the rest of a wider one, which has an alert."""

    wider: GroupKey
    type: Literal["within_wider"] = "within_wider"


@dataclass(frozen=True)
class NotConfirmed:
    """The final labels do not show what the early ones did."""

    type: Literal["not_confirmed"] = "not_confirmed"


# What there is to add to an alert's `resolution`.
Ending = Annotated[
    StoredNote | NewBaseline | NewReference | ToldElsewhere | WindowsLeftOut | WithinWider | NotConfirmed,
    Field(discriminator="type"),
]
