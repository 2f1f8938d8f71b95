"""Two models side by side: their tallies, and the tables that follow from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairmon.core.catalog import gap_key
from fairmon.core.errors import FairmonError, did_you_mean, listing
from fairmon.core.groups import rolled_up
from fairmon.core.history import FEWEST_ROWS
from fairmon.core.labels import labelled_side
from fairmon.core.phrases import count_of
from fairmon.core.segments import Segments
from fairmon.core.spec import BLOCK, Spec
from fairmon.core.tally import WINDOW, Tally
from fairmon.core.versions import VersionSpan, version_spans
from fairmon.core.windows import POOLED
from fairmon.results.dataset import Dataset
from fairmon.results.period import dates_of
from fairmon.results.tables import INTERVAL, Batch, Table, estimate_columns, group_records, texts
from fairmon.sources.cells import likeness
from fairmon.stats.comparison import ChangePanel, compare_panels, judged_gaps, seen_alike, stretch_for
from fairmon.stats.criteria import VERDICTS
from fairmon.stats.estimate import Estimate
from fairmon.stats.measure import Panel, measure

_PLACE, _CHANGE = ("attribute", "group", "metric"), ("before", "after", *INTERVAL, "reason")
_MAX_SEGMENT_GROUPS = 100_000
_NEAR_RELEASE = 13  # parts of a year on each side: four weeks, which is long enough to hold a month's cycle


@dataclass(frozen=True, eq=False)
class Model:
    """One side of a comparison: a version, or a score column."""

    name: str
    tally: Tally  # of one window
    dates: str = ""  # when it ran, if that is known

    @property
    def rows(self) -> int:
        return int(self.tally.count.sum())


@dataclass(frozen=True, eq=False)
class ModelPair:
    """Two models to compare. Their tallies have the same cells, on which the dataset's attributes are laid out."""

    dataset: Dataset
    before: Model
    after: Model
    withhold: Callable[..., list[Panel]] = measure  # for a page, `Withholding.panels`
    all_windows: "ModelPair | None" = None  # the same versions with all their rows, if these have only some windows

    def __post_init__(self) -> None:
        if not judged_gaps(self.spec):
            raise FairmonError("Ranks with no outcomes and no decisions have no gap to compare. Set a threshold.")

    @property
    def spec(self) -> Spec:
        return self.dataset.spec

    @property
    def heading(self) -> str:
        return f"From {self.before.name} to {self.after.name} in {self.dataset.title}"

    @property
    def has_blocks(self) -> bool:
        return BLOCK in self.before.tally.columns

    @cached_property
    def labelled_side(self) -> int | None:
        """The only decision that has outcomes, if that is so for either model: the champion chose both models' rows."""
        sides = (labelled_side(model.tally) for model in (self.before, self.after))
        return next((side for side in sides if side is not None), None)

    @cached_property
    def panels(self) -> list[ChangePanel]:
        return self._compared(self.before.tally, self.after.tally)

    @cached_property
    def segments(self) -> Segments:
        return Segments.of(self.before.tally, self.spec)

    @cached_property
    def segment_panels(self) -> list[ChangePanel]:
        """Panels with a row for each segment in which both models have rows, in place of windows."""
        if not self.spec.segments:
            return []
        if len(self.segments.names) * sum(len(each.values) for each in self.dataset.attributes) > _MAX_SEGMENT_GROUPS:
            raise FairmonError(
                f"Groups times segments are more than the {_MAX_SEGMENT_GROUPS:,} that a comparison can hold. "
                "Use fewer groups or segments."
            )
        tallies = [model.tally for model in (self.before, self.after)]
        tallies = [tally.with_key(WINDOW, self.segments.of_cell[tally.cell]).merged() for tally in tallies]
        shared = np.intersect1d(tallies[0].windows, tallies[1].windows)
        before, after = (tally.select(np.isin(tally.window, shared)) for tally in tallies)
        return self._compared(before, after) if len(shared) else []

    def _compared(self, before: Tally, after: Tally) -> list[ChangePanel]:
        (before, attributes), (after, _) = (
            rolled_up(tally, self.dataset.attributes, self.spec) for tally in (before, after)
        )
        old, new = (self.withhold(tally, attributes, self.spec, True) for tally in (before, after))
        seen = seen_alike(old, new, self.labelled_side, is_paired=bool(self.spec.paired_scores))
        return compare_panels((before, after), seen, self.spec)

    def widenings(self, looks: int = 1) -> list[tuple[ChangePanel, dict[str, Estimate]]]:
        """|after| − |before| of the gaps that judge a model. The intervals hold at once for `looks` such tables."""
        names, compared = judged_gaps(self.spec), self.panels[1:]
        claims = sum(
            int((np.isfinite(panel.changes[gap_key(name)].value) & panel.attribute.is_compared).sum())
            for panel in compared
            for name in names
        )
        stretch = stretch_for(claims * looks, self.has_blocks)
        return [(panel, {name: panel.widening(name, stretch) for name in names}) for panel in compared]

    @property
    def about(self) -> dict[str, Any]:
        models = {"before": self.before, "after": self.after}
        return {role: {"name": model.name, "rows": model.rows} for role, model in models.items()}

    @property
    def tables(self) -> dict[str, Table]:
        by_segment = ("json", "csv") if self.spec.segments else ()
        return {
            "changes": Table((*_PLACE, *_CHANGE), self._changes),
            "widenings": Table((*_PLACE, *_CHANGE), self._widenings),
            "verdicts": Table(("attribute", "group", "criterion", "before", "after"), self._verdicts),
            "segment_changes": Table((*_PLACE, "segment", *_CHANGE), self._segment_changes, by_segment),
        }

    def _changes(self) -> Iterator[Batch]:
        return (_change_records(panel, panel.changes) for panel in self.panels)

    def _widenings(self) -> Iterator[Batch]:
        for panel, found in self.widenings():
            yield _change_records(panel, {gap_key(name): estimate for name, estimate in found.items()})

    def _segment_changes(self) -> Iterator[Batch]:
        keys = [gap_key(name) for name in judged_gaps(self.spec)]
        for panel in self.segment_panels[1:]:
            names = texts(self.segments.names)[panel.before.windows, None, None]
            yield _change_records(panel, {key: panel.changes[key] for key in keys}, segment=names)

    def _verdicts(self) -> Iterator[Batch]:
        """The verdicts that changed."""
        for panel in self.panels:
            names, attribute = list(panel.before.criteria), panel.attribute
            before, after = (
                np.stack([judged.verdict[0] for judged in side.criteria.values()], axis=-1)
                for side in (panel.before, panel.after)
            )
            columns = {
                "attribute": texts([attribute.name]),
                "group": texts(attribute.groups)[:, None],
                "criterion": texts(names),
                "before": texts(VERDICTS)[before],
                "after": texts(VERDICTS)[after],
            }
            is_judged = attribute.is_compared[:, None] | (texts(names) == "calibration")
            yield Batch(columns, (before != after) & is_judged)


def _change_records(panel: ChangePanel, changes: Mapping[str, Estimate], **more: Any) -> Batch:
    sides = {"before": panel.before.figures, "after": panel.after.figures}
    values = {side: estimate_columns(figures[key] for key in changes)["value"] for side, figures in sides.items()}
    return group_records(panel.attribute, changes, **values, **more)


def compare_versions(dataset: Dataset, names: Sequence[str] = (), at_like_times: bool = True) -> ModelPair:
    """The two versions that are named, or else the last two that have more than a few rows.

    `at_like_times` keeps only the windows in which both served, if those hold a quarter of the smaller version's rows;
    or else those next to the release. Whatever changed long before or after it is then not put down to the release.
    """
    spec, tally, notes = dataset.spec, dataset.final_tally, []
    spans = version_spans(tally, spec)
    tiny = [span for span in spans if span.rows < FEWEST_ROWS]
    if tiny and not names and len(spans) - len(tiny) >= 2:
        spans = [span for span in spans if span not in tiny]
        notes.append(f"Passed over, for having under {FEWEST_ROWS} rows: {listing(span.name for span in tiny)}.")
    if len(spans) < 2:
        holds = f"only the version {spans[0].name!r}" if spans else "no version"
        raise FairmonError(f"These rows hold {holds} in {spec.version!r}, and a comparison needs two.")
    old, new = [_named(spans, name) for name in names] or spans[-2:]
    if old == new:
        raise FairmonError(f"--versions names {old.name!r} twice. Name the old version and then the new one.")
    versions, version_of_cell = tally.values_of(spec.version or "")
    own = {span: tally.select(version_of_cell[tally.cell] == versions.index(span.name)) for span in (old, new)}
    first, last = max(old.first, new.first), min(old.last, new.last)
    together = {span: rows.between(first, last) for span, rows in own.items()}
    earlier, later = sorted(own, key=lambda span: span.first)
    if all(rows.count.sum() >= min(old.rows, new.rows) / 4 for rows in together.values()):
        like, times = together, f"the {spec.calendar.unit}s in which both served"
    else:
        near = max(1, round(spec.calendar.per_year / _NEAR_RELEASE))
        end = min(earlier.last, later.first)
        like = {
            earlier: own[earlier].between(end - near + 1, end),
            later: own[later].between(later.first, later.first + near - 1),
        }
        times = f"up to {count_of(near, spec.calendar.unit)} on each side of the release"
        notes.append(
            "The versions ran at different times, so a change may also come from who was scored, or from their "
            "outcomes. Two scores on the same rows rule that out."
        )
    if not names and (old.first, old.last) == (new.first, new.last):
        notes.append(
            f"Time does not tell which version is the newer, so {new.name} was taken to follow {old.name}, by their "
            "names. Choose with --versions OLD,NEW."
        )

    def models(tallies: Mapping[VersionSpan, Tally]) -> Iterator[Model]:
        for span in (old, new):
            start, end = tallies[span].windows[[0, -1]].tolist()
            yield Model(
                span.name, tallies[span].pooled(), "" if start == POOLED else dates_of(spec.calendar, start, end)
            )

    before, after = models(own)
    whole = ModelPair(dataset.with_notes(*notes), before, after)
    if not (at_like_times and all(map(len, like.values())) and any(len(like[span]) < len(own[span]) for span in own)):
        return whole
    before, after = models(like)
    noted = dataset.with_notes(f"To compare like times, only {times} are used.", *notes)
    return ModelPair(noted, before, after, all_windows=whole)


def _named(spans: Sequence[VersionSpan], name: str) -> VersionSpan:
    for span in spans:
        if likeness(span.name) == likeness(name.strip()):
            return span
    known = [span.name for span in spans]
    raise FairmonError(f"No row has the version {name!r}. There are {listing(known)}.{did_you_mean(name, known)}")
