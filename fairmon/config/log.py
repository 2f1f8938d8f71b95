"""How to read a log and judge it: the settings that an audit and a monitor share."""

from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, Field, FiniteFloat, model_validator

from fairmon.config.encodings import known_encoding
from fairmon.config.values import Listed, Name, Section, Share, Word
from fairmon.core.errors import FairmonError, did_you_mean, listing
from fairmon.core.spec import CRITERIA, JOINER, Criterion, DateOrder, DecimalMark, Favourable, ScoreType, Spec
from fairmon.core.windows import Calendar, Unit, find_zone


class Columns(Section):
    time: Name | None = None
    score: Name | None = Field(None, description="the model's output; needed unless there is a decision")
    label: Name | None = Field(
        None, description="the outcome, empty until it is known; without it, what needs it is null"
    )
    decision: Name | None = Field(None, description="a logged decision, used in place of the threshold")
    weight: Name | None = Field(None, description="a sampling weight")
    subject: Name | None = Field(None, description="the person, stay or account that several rows share")
    version: Name | None = Field(None, description="the model that scored the row")


class Banded(Section):
    column: Name = Field(description="a column of numbers")
    bands: list[FiniteFloat] = Field(min_length=1, description="rising edges; a band includes its lower edge")

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.bands != sorted(set(self.bands)):
            raise ValueError("list the bands' edges in rising order, each once")
        return self


Group = Name | Banded


class Spellings(Section):
    """How a file writes its values. `init` needs these before it knows the columns."""

    positive_label: Name | None = Field(None, description="the positive outcome, unless it is 1, true or yes")
    encoding: Annotated[Name, AfterValidator(known_encoding)] = Field(
        "utf-8", description="of text files that have no byte-order mark, such as `cp1252`"
    )
    date_order: Annotated[DateOrder, Word] | None = Field(
        None, description="`day_first` or `month_first`, where the file does not settle it"
    )
    decimal: DecimalMark | None = Field(None, description="the decimal mark, where the file does not settle it")


class LogSettings(Spellings):
    columns: Columns
    groups: Annotated[list[Group | Annotated[list[Group], Field(min_length=1)]], Listed] = Field(
        min_length=1, description="columns, `[intersections]` and `{column, bands}`"
    )
    segments: Annotated[list[Name], Listed] = Field(
        [], description="columns such as product or site, which explain gaps and are not compared as groups"
    )
    window: Annotated[Unit, Word] = Field(
        "week", description="`hour`, `day`, `week` (from Monday), `month`, `quarter` or `year`"
    )
    timezone: Name = Field("UTC", description="where windows are cut, and the zone of times that carry none")
    score_type: Annotated[ScoreType, Word] = Field(
        "probability", description="or `rank`: any number, higher meaning likelier"
    )
    threshold: FiniteFloat | None = Field(
        None, description="the decision is positive when score ≥ threshold; 0.5 for probabilities, none for ranks"
    )
    positive_decision: Name | None = Field(None, description="the positive `columns.decision`, such as `decline`")
    favourable: Annotated[Favourable, Word] | None = Field(
        None, description="`positive` or `negative`: the decision that a person wants; `impact_ratio` needs it"
    )
    where: Name | None = Field(None, description="a filter on the log, in the source's own SQL")
    reference_groups: dict[str, str] = Field({}, description="such as `{race: White}`; else the baseline's largest")
    max_rejected: Share = Field(0.05, description="the share of a window's rows that may be rejected")
    tolerance: Share | dict[Annotated[Criterion, Word], Share] = Field(
        {}, description="up to which a criterion holds, for all or for each; unless set, 0.05 or less for rare events"
    )

    @model_validator(mode="after")
    def _no_contradiction(self) -> Self:
        try:
            _check(self.spec)
        except FairmonError as error:
            raise ValueError(str(error)) from None
        return self

    @cached_property
    def spec(self) -> Spec:
        return self._to_spec()

    def _to_spec(self) -> Spec:
        attributes = [entry if isinstance(entry, list) else [entry] for entry in self.groups]
        banded = [group for attribute in attributes for group in attribute if isinstance(group, Banded)]
        bands = {group.column: tuple(group.bands) for group in banded}
        if any(bands[group.column] != tuple(group.bands) for group in banded):
            raise FairmonError("give a column the same bands wherever it appears in groups")
        names = (tuple(g.column if isinstance(g, Banded) else g for g in attribute) for attribute in attributes)
        tolerance = self.tolerance if isinstance(self.tolerance, dict) else dict.fromkeys(CRITERIA, self.tolerance)
        has_usual_threshold = self.threshold is None and self.columns.score and self.score_type == "probability"
        return Spec(
            **self.columns.model_dump(),
            attributes=tuple(dict.fromkeys(names)),
            bands=bands,
            segments=tuple(dict.fromkeys(self.segments)),
            calendar=Calendar(self.window, find_zone(self.timezone).key),
            score_type=self.score_type,
            threshold=0.5 if has_usual_threshold else self.threshold,
            positive_label=self.positive_label,
            positive_decision=self.positive_decision,
            favourable=self.favourable,
            where=self.where,
            max_rejected=self.max_rejected,
            reference_groups=self.reference_groups,
            tolerance=tolerance,
            encoding=self.encoding,
            date_order=self.date_order,
            decimal=self.decimal,
        )


def _check(spec: Spec) -> None:
    if not spec.has_scores and not spec.decision:
        raise FairmonError("Name the model's output: columns.score (--score), columns.decision (--decision) or both.")
    if not spec.has_scores and spec.threshold is not None:
        raise FairmonError("A threshold needs a score: set columns.score (--score), or take the threshold out.")
    if spec.subject in spec.named_columns:
        raise FairmonError(
            f"{spec.subject!r} is the subject, so it cannot also be a group, a version or a segment: "
            "its values would be stored and published."
        )
    if spec.is_probability and spec.threshold is not None and not 0 <= spec.threshold <= 1:
        raise FairmonError(
            f"The threshold {spec.threshold:g} is no probability. Give one from 0 to 1 or, if the scores "
            "are ranks, set score_type to rank."
        )
    for columns in spec.attributes:
        if len(set(columns)) < len(columns):
            raise FairmonError(f"The intersection {JOINER.join(columns)!r} names a column twice.")
    if ("all",) in spec.attributes:
        raise FairmonError("The attribute 'all' stands for the whole population: rename that column.")
    known = sorted({*spec.group_columns, *map(JOINER.join, spec.attributes)})
    for name in spec.reference_groups:
        if name.casefold() not in map(str.casefold, known):
            raise FairmonError(
                f"A reference group is set for {name!r}, which is not among the groups: "
                f"{listing(known)}.{did_you_mean(name, known)}"
            )
