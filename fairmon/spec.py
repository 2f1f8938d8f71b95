"""What to read from a log and how to judge it: the part that an audit and a monitor share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, get_args

import webencodings

from fairmon.errors import FairmonError, did_you_mean, listing
from fairmon.windows import Calendar

ScoreType = Literal["probability", "rank"]
Favourable = Literal["positive", "negative"]
DateOrder = Literal["day_first", "month_first"]
DecimalMark = Literal[".", ","]
Criterion = Literal["calibration", "sufficiency", "separation", "error_rate_parity", "demographic_parity"]
CRITERIA: tuple[Criterion, ...] = get_args(Criterion)
JOINER = " & "  # between the parts of an intersection's name


@dataclass(frozen=True)
class Spec:
    score: str
    label: str
    attributes: tuple[tuple[str, ...], ...]  # one column each, or several for an intersection
    bands: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    time: str | None = None
    id: str | None = None
    decision: str | None = None
    weight: str | None = None
    label_time: str | None = None
    calendar: Calendar = field(default_factory=Calendar)
    score_type: ScoreType = "probability"
    threshold: float | None = 0.5
    positive_label: str | None = None
    negative_label: str | None = None  # not a setting: what a monitor found on an earlier pass
    positive_decision: str | None = None
    favourable: Favourable | None = None
    where: str | None = None
    horizon: timedelta | None = None
    max_rejected: float = 0.05
    reference_groups: Mapping[str, str] = field(default_factory=dict)
    tolerance: Mapping[Criterion, float] = field(default_factory=dict)  # only what the user set
    encoding: str = "utf-8"
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None

    @property
    def group_columns(self) -> tuple[str, ...]:
        return tuple(sorted({column for attribute in self.attributes for column in attribute}))

    @property
    def is_probability(self) -> bool:
        return self.score_type == "probability"

    @property
    def has_decision(self) -> bool:
        return self.decision is not None or self.threshold is not None

    def check(self) -> None:
        """Raises where the settings contradict each other."""
        if self.is_probability and self.threshold is not None and not 0 <= self.threshold <= 1:
            raise FairmonError(
                f"The threshold {self.threshold:g} is no probability. Give one from 0 to 1 or, if the scores "
                "are ranks, set score_type to rank."
            )
        if webencodings.lookup(self.encoding) is None:
            hint = did_you_mean(self.encoding, webencodings.LABELS) or " Use utf-8, utf-16, cp1252 or the like."
            raise FairmonError(f"The encoding {self.encoding!r} is unknown.{hint}")
        if self.decimal not in (None, *get_args(DecimalMark)):
            raise FairmonError(f"decimal takes '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, *get_args(DateOrder)):
            raise FairmonError(f"date_order takes day_first or month_first, not {self.date_order!r}.")
        for columns in self.attributes:
            if len(set(columns)) < len(columns):
                raise FairmonError(f"The intersection {JOINER.join(columns)!r} names a column twice.")
        if ("all",) in self.attributes:
            raise FairmonError("The attribute 'all' stands for the whole population: rename that column.")
        known = sorted({*self.group_columns, *map(JOINER.join, self.attributes)})
        for name in self.reference_groups:
            if name.casefold() not in map(str.casefold, known):
                raise FairmonError(
                    f"A reference group is set for {name!r}, which is not among the groups: "
                    f"{listing(known)}.{did_you_mean(name, known)}"
                )


def default_threshold(threshold: float | None, score_type: ScoreType) -> float | None:
    return 0.5 if threshold is None and score_type == "probability" else threshold
