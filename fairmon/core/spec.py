"""What to read from a log and how to judge it: the part that an audit and a monitor share.

Each setting is declared here and nowhere else, as a field of `Spec` that is annotated with a `Setting`. Its config key,
flag, Python argument, line in the reference and part in a stored series' definition all follow from that.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from typing import Annotated, Any, Literal, get_args

from fairmon.core.windows import Calendar, Unit

ScoreType = Literal["probability", "rank"]
Favourable = Literal["positive", "negative"]
DateOrder = Literal["day_first", "month_first"]
DecimalMark = Literal[".", ","]
Criterion = Literal["calibration", "sufficiency", "separation", "error_rate_parity", "demographic_parity"]
CRITERIA: tuple[Criterion, ...] = get_args(Criterion)
JoinKey = Literal["id", "subject"]
USUAL_THRESHOLD = 0.5  # for probabilities
MAX_FEATURES = 200
JOINER = " & "  # between the parts of an intersection's name
OTHER = "(other)"  # the group that has what a row's probabilities leave of 1

# Columns of a cell that the query derives. Settings are stripped of spaces, so no log's column has these names.
BLOCK = " lot"  # the jackknife block, below BLOCKS, that has all rows of a subject. Stores hold this name
CHOSEN = " chosen"  # the decision of `Spec.chooser`
KNOWN_BY = " known by"  # the index of the first age in `Spec.early` by which a row was known to be positive
SECOND_DRAW = " second draw"  # of a group from a row's probabilities: see `sources.probabilities`
BLOCKS = 30  # with fewer, not knowing a variance exactly would widen its interval by over 5%


@dataclass(frozen=True)
class Setting:
    """A setting for reading a log. Its name, type and default are those of its field, unless they are given."""

    takes: str  # what `--help` shows for the value. One COLUMN makes it a key under `columns`; a SHARE is from 0 to 1
    meaning: str
    in_series: bool = False  # whether it decides what a tally holds, so that a change starts a new series
    monitor_only: bool = False  # then it has no flag and no argument
    flag: str = ""  # by default `--` and the argument
    argument: str = ""  # by default the name
    name: str = ""
    type: Any = None
    default: Any = ...  # the ellipsis stands for the field's own

    @property
    def is_column(self) -> bool:
        return self.takes == "COLUMN" and self.type == str | None

    @property
    def key(self) -> str:
        return f"columns.{self.name}" if self.is_column else self.name


def _column(meaning: str, **more: Any) -> Setting:
    return Setting("COLUMN", meaning, in_series=True, **more)


@dataclass(frozen=True)
class Spec:
    # With no score, every row has the score 0, and all share one bin. With no label, every row is unlabelled.
    score: Annotated[str | None, _column("the model's output; needed unless there is a decision")] = None
    label: Annotated[str | None, _column("the outcome, if the log has one; empty until it is known")] = None
    attributes: Annotated[
        tuple[tuple[str, ...], ...],  # one column each, or several for an intersection
        Setting(
            "COLUMN",
            "the columns whose groups are compared, with any intersections, bands and probabilities",
            name="groups",
            flag="--group",
            type=Sequence[Any],
        ),
    ] = ()
    bands: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # given inside `groups`
    probabilities: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # so too: each group's column
    threshold: Annotated[
        float | None,  # for the turned score: see `is_turned`
        Setting(
            "SCORE",
            f"the decision is positive from this score up; {USUAL_THRESHOLD} for probabilities, none for ranks",
            in_series=True,
            default=None,
        ),
    ] = USUAL_THRESHOLD
    score_type: Annotated[
        ScoreType, Setting("TYPE", "`probability`, or `rank` for any other number", in_series=True)
    ] = "probability"
    high_score_means: Annotated[
        Favourable,
        Setting(
            "OUTCOME",
            "the outcome that a high score predicts; with `negative`, the decision is positive below the threshold",
            in_series=True,
        ),
    ] = "positive"
    positive_label: Annotated[
        str | None, Setting("VALUE", "the positive outcome, unless it is 1, true or yes", in_series=True)
    ] = None
    favourable: Annotated[
        Favourable | None,
        Setting("DECISION", "`positive` or `negative`: the decision that a person wants; `impact_ratio` needs it"),
    ] = None
    decision: Annotated[str | None, _column("a logged decision, used in place of the threshold")] = None
    positive_decision: Annotated[
        str | None,
        Setting("VALUE", "the positive decision, such as `decline`, unless it is 1, true or yes", in_series=True),
    ] = None
    weight: Annotated[str | None, _column("a sampling weight")] = None
    count: Annotated[
        str | None, _column("how many like rows this row stands for; unlike a weight, it counts in sample sizes")
    ] = None
    subject: Annotated[str | None, _column("the person, stay or account that several rows share, or `none`")] = None
    version: Annotated[str | None, _column("the model that scored the row", flag="--version-column")] = None
    segments: Annotated[
        tuple[str, ...],
        Setting(
            "COLUMN",
            "columns such as product or site, which explain gaps and are not compared as groups",
            in_series=True,
            flag="--segment",
        ),
    ] = ()
    features: Annotated[
        tuple[str, ...],
        Setting(
            "COLUMN",
            f"the model's inputs, up to {MAX_FEATURES}; they explain drift, and are not compared as groups",
            flag="--feature",
        ),
    ] = field(default=(), repr=False)  # out of digests, since no stored window depends on them
    time: Annotated[str | None, _column("when the prediction was made, which gives results for each window")] = None
    id: Annotated[str | None, _column("joins labels and attributes, and finds duplicates", monitor_only=True)] = None
    label_time: Annotated[str | None, _column("when the outcome became known", monitor_only=True)] = None
    calendar: Annotated[
        Calendar,
        Setting(
            "UNIT",
            "`hour`, `day`, `week` (from Monday), `month`, `quarter` or `year`",
            name="window",
            type=Unit,
            default=Calendar.unit,
        ),
        Setting(
            "ZONE",
            "where windows are cut, and the zone of times that carry none",
            name="timezone",
            type=str,
            default=Calendar.timezone,
        ),
    ] = field(default_factory=Calendar)
    reference_groups: Annotated[
        Mapping[str, str],
        Setting("COLUMN=GROUP", "each column's reference group; else the largest", argument="reference"),
    ] = field(default_factory=dict)
    tolerance: Annotated[
        Mapping[Criterion, float],  # only what the user set
        Setting(
            "SHARE",
            "up to which a criterion holds, for all or for each; unless set, 0.05 or less for rare events",
            type=float | Mapping[Criterion, float],
        ),
    ] = field(default_factory=dict)
    costs: Annotated[
        Mapping[str, float],
        Setting("fp=1,fn=20", "what a false positive (`fp`) and a false negative (`fn`) each cost, for thresholds"),
    ] = field(default_factory=dict, repr=False)  # they change no alert, so they stay out of digests
    where: Annotated[
        str | None, Setting("SQL", "a filter in the source's own SQL, such as `model = 'v7'`", in_series=True)
    ] = None
    compute: Annotated[
        Mapping[str, str],
        Setting("NAME=SQL", "new columns, from expressions in the SQL of `where`, such as `pct / 100`", in_series=True),
    ] = field(default_factory=dict)
    sheet: Annotated[
        tuple[str, ...], Setting("NAME", "the sheets of a workbook to read, as one log; `*` stands for any text")
    ] = ()
    max_rejected: Annotated[float, Setting("SHARE", "the share of a window's rows that may be rejected")] = 0.05
    encoding: Annotated[str, Setting("NAME", "of text files that have no byte-order mark, such as `cp1252`")] = "utf-8"
    date_order: Annotated[
        DateOrder | None, Setting("ORDER", "`day_first` or `month_first`, where the file does not settle it")
    ] = None
    decimal: Annotated[DecimalMark | None, Setting("MARK", "the decimal mark, where the file does not settle it")] = (
        None
    )

    # From a monitor's sections `labels` and `attributes`.
    missing_is_negative: bool = False  # at the horizon
    horizon: timedelta | None = None
    early: tuple[timedelta, ...] = ()  # rising; a row that is positive by none of them has the index len(early)
    labels_per: JoinKey = "id"
    attributes_per: JoinKey = "id"

    # Not settings.
    # The names of the settings that the user gave. Digests are made of the repr, and a set's order varies by process.
    stated: frozenset[str] = field(default=frozenset(), repr=False)
    is_independent: bool = False  # the subject is `none`
    finds_subject: bool = False  # whether an id that repeats becomes the subject. A row may then lack one
    paired_scores: tuple[str, ...] = ()  # two scores that a row must both have, to compare them
    deals_by_value: bool = field(default=False, repr=False)  # such rows go to blocks by a hash, and not by their rank
    chooser: "Spec | None" = field(default=None, repr=False)  # the other score's, if its decisions hid some outcomes
    may_lack: tuple[str, ...] = ()  # versions and segments that a table need not have
    negative_label: str | None = None  # what a monitor found on an earlier pass

    @property
    def group_columns(self) -> tuple[str, ...]:
        return tuple(sorted({column for attribute in self.attributes for column in attribute}))

    @property
    def named_columns(self) -> tuple[str, ...]:
        """The columns of a cell that come from the log, each once: the groups, the version and the segments."""
        return tuple(dict.fromkeys(filter(None, (*self.group_columns, self.version, *self.segments))))

    @property
    def splits(self) -> list[tuple[str, ...]]:
        """The columns by which faults are looked for: none, each attribute's, and those by version."""
        splits = [(), *self.attributes]
        return splits + [(*each, self.version) for each in splits if self.version and self.version not in each]

    @property
    def estimated(self) -> str | None:
        """The one of `group_columns` that is known only as probabilities, if any is."""
        return next(iter(self.probabilities), None)

    def is_estimated(self, attribute: str) -> bool:
        return any(self.estimated in columns and JOINER.join(columns) == attribute for columns in self.attributes)

    def read_for(self, names: Sequence[str]) -> list[str]:
        """The columns that are read for these of `named_columns`."""
        return [column for name in names for column in self.probabilities.get(name, {name: name}).values()]

    @property
    def cell_columns(self) -> tuple[str, ...]:
        derived = {SECOND_DRAW: self.estimated, BLOCK: self.block_columns, KNOWN_BY: self.early, CHOSEN: self.chooser}
        return self.named_columns + tuple(name for name, is_needed in derived.items() if is_needed)

    @property
    def block_columns(self) -> tuple[str, ...]:
        """The columns by which rows are dealt into blocks."""
        return (self.subject,) if self.subject else self.paired_scores

    def join_column(self, per: JoinKey) -> str | None:
        return self.subject if per == "subject" else self.id

    @property
    def has_scores(self) -> bool:
        return self.score is not None

    @property
    def has_labels(self) -> bool:
        return self.label is not None

    @property
    def is_probability(self) -> bool:
        return self.has_scores and self.score_type == "probability"

    @property
    def is_turned(self) -> bool:
        """Whether scores are turned as they are read: p to 1 − p, and a rank to its negative.

        So a high score means a positive outcome everywhere, and a decision is positive from the threshold up.
        """
        return self.has_scores and self.high_score_means == "negative"

    @property
    def is_negated(self) -> bool:
        """Whether the scores are turned ranks. What users see of them is turned back to the log's own scale."""
        return self.is_turned and not self.is_probability

    def turned(self, threshold: float) -> float:
        """The threshold for turned scores that decides as this one does on the log's scale, where "below" is strict."""
        return math.nextafter(self.is_probability - threshold, math.inf) if self.is_turned else threshold

    def on_log_scale(self, score: float) -> float:
        """A threshold or a score as the log would write it, without the rounding error of turning it twice."""
        return float(f"{round(self.is_probability - score, 14) + 0.0:.13g}") if self.is_turned else score

    def rule(self, threshold: float) -> str:
        """The scores that get a positive decision, in words."""
        shown = f"{self.on_log_scale(threshold):.10g}"
        return f"a score below {shown}" if self.is_turned else f"a score of {shown} or more"

    @property
    def has_decision(self) -> bool:
        return self.decision is not None or self.threshold is not None


def _declared() -> Iterator[Setting]:
    """The settings in `Spec`'s annotations, completed from their fields."""
    for each in fields(Spec):
        for setting in getattr(each.type, "__metadata__", ()):
            name = setting.name or each.name
            default = each.default_factory() if callable(each.default_factory) else each.default
            yield replace(
                setting,
                name=name,
                argument=(argument := setting.argument or name),
                flag=setting.flag or f"--{argument.replace('_', '-')}",
                type=setting.type or get_args(each.type)[0],
                default=default if setting.default is ... else setting.default,
            )


SETTINGS = {setting.name: setting for setting in _declared()}
ARGUMENTS = {setting.argument: setting for setting in SETTINGS.values() if not setting.monitor_only}
