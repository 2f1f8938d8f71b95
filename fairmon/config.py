"""A monitor's definition, validated."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    model_validator,
)

from fairmon.catalog import GAPS, METRICS
from fairmon.errors import FairmonError, did_you_mean, listing
from fairmon.spec import CRITERIA, Criterion, DateOrder, DecimalMark, Favourable, ScoreType, Spec, default_threshold
from fairmon.windows import Calendar, Unit, find_zone


def parse_duration(text: object) -> timedelta:
    if isinstance(text, timedelta):
        return text
    match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?) *(h|d|w)(?:ours?|ays?|eeks?)?|0", str(text).strip().lower())
    if not match:
        raise ValueError("write a duration as a number of hours, days or weeks, such as 12h, 30d or 8w")
    return timedelta(hours=float(match[1]) * {"h": 1, "d": 24, "w": 168}[match[2]]) if match[1] else timedelta()


def parse_moment(text: object) -> datetime:
    if isinstance(text, date):
        text = text.isoformat()
    for spelled in ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"):
        with suppress(ValueError):
            text = datetime.strptime(re.sub(r"[-,. ]+", " ", str(text).strip()), spelled).isoformat()
    padded = re.sub(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)", lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}", str(text).strip())
    try:
        moment = datetime.fromisoformat(padded.upper())
    except ValueError:
        raise ValueError("write a date year first, such as 2025-01-06 or 2025-01-06T09:00") from None
    if not 1900 <= moment.year <= 2200:
        raise ValueError("the year must be from 1900 to 2200")
    return moment


def _word(text: object) -> object:
    return re.sub(r"[ -]", "_", text.strip().lower()) if isinstance(text, str) else text


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Word = BeforeValidator(_word)
Name = Annotated[str, Field(min_length=1)]
Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
Moment = Annotated[datetime, BeforeValidator(parse_moment)]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if _word(key) not in cls.model_fields:
                hint = did_you_mean(str(key), cls.model_fields) or f" The keys are {listing(cls.model_fields, 40)}."
                raise ValueError(f"unknown key {key!r}.{hint}")
        return {_word(key): value for key, value in given.items() if value is not None}


class Table(Section):
    url: Name = Field(repr=False, description="`postgresql://…`, or a Spark address")
    table: Name = Field(description="a table or view, with its schema if need be")


Source = Name | Table


class Columns(Section):
    time: Name = Field(description="when the prediction was made")
    score: Name = Field(description="the model's output")
    label: Name = Field(description="the outcome; empty until it is known")
    id: Name | None = Field(None, description="joins labels and attributes, and finds duplicates")
    decision: Name | None = Field(None, description="a logged decision, used in place of the threshold")
    weight: Name | None = Field(None, description="a sampling weight")
    label_time: Name | None = Field(None, description="when the outcome became known")


class Banded(Section):
    column: Name = Field(description="a column of numbers")
    bands: list[FiniteFloat] = Field(min_length=1, description="rising edges; a band includes its lower edge")

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.bands != sorted(set(self.bands)):
            raise ValueError("list the bands' edges in rising order, each once")
        return self


class Baseline(Section):
    start: Moment | None = Field(None, description="the baseline is the whole windows from here")
    end: Moment | None = Field(None, description="up to, and without, here")
    source: Source | None = Field(None, description="or a validation set, with the log's columns")

    @model_validator(mode="after")
    def _period_or_source(self) -> Self:
        if {self.start is None, self.end is None} != {self.source is not None}:
            raise ValueError("give both start and end, or else only a source")
        return self


class Attributes(Section):
    source: Source = Field(description="another table that holds group columns")
    id: Name | None = Field(None, description="its id column; by default `columns.id`")


class Labels(Section):
    source: Source | None = Field(None, description="another table that holds the labels")
    id: Name | None = Field(None, description="its id column; by default `columns.id`")
    horizon: Duration | None = Field(
        None, description="how long a label may take; a window is provisional until this long after its end"
    )
    missing: Annotated[Literal["unknown", "negative"], Word] = Field(
        "unknown", description="`negative`: no event by the horizon means 0"
    )


class Limit(Section):
    min: FiniteFloat | None = Field(None, description="the least value allowed")
    max: FiniteFloat | None = Field(None, description="the greatest value allowed")

    @model_validator(mode="before")
    @classmethod
    def _bare_number_bounds_the_size(cls, given: Any) -> Any:
        if isinstance(given, dict | Limit):
            return given
        try:
            return {"min": -float(given), "max": float(given)}
        except (TypeError, ValueError):
            raise ValueError("give a number, or {min: …, max: …}") from None

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if (self.min is None and self.max is None) or (
            self.min is not None and self.max is not None and self.min > self.max
        ):
            raise ValueError("give a positive number, or a min, a max, or a min below a max")
        return self


def _known_limits(limits: dict[str, Limit]) -> dict[str, Limit]:
    known = [*METRICS, *(f"gap/{name}" for name in GAPS)]
    for name in limits:
        if name not in known:
            raise ValueError(f"{name!r} is no metric or gap.{did_you_mean(name, known)}")
    return limits


class Alerts(Section):
    false_alarms_per_year: float = Field(0.1, gt=0, le=52, description="for all drift alerts together")
    min_change: Share = Field(
        0.02,
        description="the least change worth an alert; or a fifth of the underlying rate where that is less",
    )
    limits: Annotated[dict[Annotated[str, Word], Limit], AfterValidator(_known_limits)] = Field(
        {}, description="standing policy, such as `{gap/fpr: 0.1, gap/impact_ratio: {min: 0.8}}`"
    )


class Mlflow(Section):
    tracking_uri: Name | None = Field(
        None, repr=False, description="by default `MLFLOW_TRACKING_URI`, else SQLite in `state_dir`"
    )
    experiment: Name | None = Field(None, description="by default the monitor's name")


Target = Literal["mlflow", "report", "evidently"]
Group = Name | Banded


class Config(Section):
    name: Name = Field(max_length=80, description="the monitor's name, in alerts and dashboards")
    source: Source = Field(description="a path, glob or URL; or `{url, table}`")
    columns: Columns
    groups: Annotated[list[Group | Annotated[list[Group], Field(min_length=1)]], BeforeValidator(_listed)] = Field(
        min_length=1, description="columns, `[intersections]` and `{column, bands}`"
    )
    baseline: Baseline
    window: Annotated[Unit, Word] = Field(
        "week", description="`hour`, `day`, `week` (from Monday), `month`, `quarter` or `year`"
    )
    timezone: Name = Field("UTC", description="where windows are cut, and the zone of times that carry none")
    score_type: Annotated[ScoreType, Word] = Field(
        "probability", description="or `rank`: any number, higher meaning likelier"
    )
    threshold: FiniteFloat | None = Field(
        None,
        description="the decision is positive when score ≥ threshold; 0.5 for probabilities, none for ranks",
    )
    positive_label: Name | None = Field(None, description="1/0, true/false and yes/no need no setting")
    positive_decision: Name | None = Field(None, description="the same for `columns.decision`, such as `decline`")
    favourable: Annotated[Favourable, Word] | None = Field(
        None,
        description="`positive` or `negative`: the decision that a person wants; `impact_ratio` needs it",
    )
    where: Name | None = Field(None, description="a filter on the log, in the source's own SQL")
    reference_groups: dict[str, str] = Field({}, description="such as `{race: White}`; else the baseline's largest")
    attributes: Attributes | None = None
    settle: Duration = Field(timedelta(days=3), description="how long after its end a window is read again")
    labels: Labels = Labels()
    max_rejected: Share = Field(0.05, description="the share of a window's rows that may be rejected")
    tolerance: Share | dict[Annotated[Criterion, Word], Share] = Field(
        {}, description="up to which a criterion holds, 0.05 unless set; one number, or one per criterion"
    )
    alerts: Alerts = Alerts()
    notify: dict[Name, Name] = Field({}, repr=False, description="names and Apprise URLs; else the terminal")
    heartbeat: Name | None = Field(None, repr=False, description="a URL to request after each pass that did its work")
    publish: Annotated[list[Annotated[Target, Word]], BeforeValidator(_listed)] = Field(
        ["mlflow", "report", "evidently"], description="where results go"
    )
    min_group_size: int = Field(10, ge=0, description="smaller groups' figures are not published or sent")
    mlflow: Mlflow = Mlflow()
    schedule: Name | None = Field(None, description="cron, in `timezone`; daily, or hourly for hourly windows")
    state_dir: Path = Field(Path(".fairmon"), description="holds the store, the report and the dashboards")
    encoding: Name = Field("utf-8", description="of text files that have no byte-order mark, such as `cp1252`")
    date_order: Annotated[DateOrder, Word] | None = Field(
        None, description="`day_first` or `month_first`, where the file does not settle it"
    )
    decimal: DecimalMark | None = Field(None, description="the decimal mark, where the file does not settle it")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        try:
            self.spec.check()
        except FairmonError as error:
            raise ValueError(str(error)) from None
        if (self.labels.source or self.attributes) and not self.columns.id:
            raise ValueError("set columns.id: labels and attributes in other tables are joined on it")
        if self.labels.missing == "negative" and self.labels.horizon is None:
            raise ValueError("labels.missing: negative needs labels.horizon, the time after which no event means 0")
        if self.baseline.source is None and not self.baseline_windows:
            raise ValueError(f"no whole {self.window} lies between baseline.start and baseline.end: widen the baseline")
        for name, limit in self.alerts.limits.items():
            self._check_limit(name, limit)
        return self

    def _check_limit(self, name: str, limit: Limit) -> None:
        """A limit on what is never defined would stay silent for ever."""
        metric = (METRICS | GAPS)[name.removeprefix("gap/")]
        if metric.decision and not self.spec.has_decision:
            raise ValueError(f"a limit on {name} needs a decision: set threshold or columns.decision")
        if metric.probability and not self.spec.is_probability:
            raise ValueError(f"a limit on {name} needs probabilities, and score_type is rank: take it out")
        size = max(abs(limit.min or 0), abs(limit.max or 0))
        on_scale_of_scores = "mean_score" in name and not self.spec.is_probability
        if size > 1 and not (metric.is_count or on_scale_of_scores or name.endswith(("slope", "intercept", "ratio"))):
            raise ValueError(f"{name} never passes 1: write its limit as a share, such as 0.1 for 10%")
        if name == "gap/impact_ratio" and not self.favourable:
            raise ValueError("a limit on gap/impact_ratio needs favourable: positive or negative")
        if name == "gap/impact_ratio" and limit.max is not None and limit.max < 1:
            raise ValueError(f"equal rates would break this limit on gap/impact_ratio: write {{min: {limit.max:g}}}")

    @cached_property
    def spec(self) -> Spec:
        attributes = [entry if isinstance(entry, list) else [entry] for entry in self.groups]
        banded = [group for attribute in attributes for group in attribute if isinstance(group, Banded)]
        bands = {group.column: tuple(group.bands) for group in banded}
        if any(bands[group.column] != tuple(group.bands) for group in banded):
            raise FairmonError("give a column the same bands wherever it appears in groups")
        names = (tuple(g.column if isinstance(g, Banded) else g for g in attribute) for attribute in attributes)
        tolerance = self.tolerance if isinstance(self.tolerance, dict) else dict.fromkeys(CRITERIA, self.tolerance)
        return Spec(
            **self.columns.model_dump(),
            attributes=tuple(dict.fromkeys(names)),
            bands=bands,
            calendar=Calendar(self.window, find_zone(self.timezone).key),
            score_type=self.score_type,
            threshold=default_threshold(self.threshold, self.score_type),
            positive_label=self.positive_label,
            positive_decision=self.positive_decision,
            favourable=self.favourable,
            where=self.where,
            horizon=self.labels.horizon,
            max_rejected=self.max_rejected,
            reference_groups=self.reference_groups,
            tolerance=tolerance,
            encoding=self.encoding,
            date_order=self.date_order,
            decimal=self.decimal,
        )

    @property
    def baseline_windows(self) -> range:
        return self.baseline_period(self.spec.calendar)

    def baseline_period(self, calendar: Calendar) -> range:
        if self.baseline.start is None or self.baseline.end is None:
            return range(0)
        return calendar.inside(calendar.moment(self.baseline.start), calendar.moment(self.baseline.end))

    @property
    def folder(self) -> Path:
        """This monitor's own part of `state_dir`, which several monitors may share."""
        return self.state_dir / "monitors" / quote(self.name, safe=" ").replace(".", "%2E")

    @property
    def store_path(self) -> Path:
        return self.folder / "store.sqlite"

    @property
    def cron(self) -> str:
        return self.schedule or ("10 * * * *" if self.window == "hour" else "0 6 * * *")
