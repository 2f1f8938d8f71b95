"""The dataset: a log, a frame or a monitor's stored windows, as the one object that every analysis takes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fairmon.core.arrays import Ints, ratio
from fairmon.core.errors import FairmonError
from fairmon.core.groups import Attribute, band_advice, lay_out
from fairmon.core.history import History, Rows
from fairmon.core.labels import Labels
from fairmon.core.lapses import lapses, without_lapses
from fairmon.core.people import MIN_GROUP_SIZE
from fairmon.core.spec import CHOSEN, Spec
from fairmon.core.tally import LABEL, UNLABELLED, WINDOW, Tally
from fairmon.core.windows import POOLED
from fairmon.results.caveats import caveats
from fairmon.results.period import Period
from fairmon.sources import scores
from fairmon.sources.collect import Reading
from fairmon.sources.formats.files import File
from fairmon.sources.log import open_log
from fairmon.sources.rejects import require_usable
from fairmon.stats.measure import Panel, like_pooled, measure

EXACT_ROWS = 1_050_000  # up to here each distinct score is a bin; a little over a million, for rejects
MAX_SLICES = 1_000_000


@dataclass(frozen=True, eq=False)
class Dataset:
    """A tally, with where it came from.

    Labels that are not final count in their own window's figures, which are marked provisional, and in no pool of
    windows: the outcomes that come first are seldom typical, and would count against the newest model.
    """

    title: str
    spec: Spec
    tally: Tally  # window by window
    attributes: Sequence[Attribute]
    rows: Rows
    notes: Sequence[str] = ()
    labels: Labels | None = None  # a monitor's; all of a log's labels are taken as final
    period: Period | None = None  # if one was named
    min_group_size: int = MIN_GROUP_SIZE  # for a page, unless another is asked for
    unseen: float | None = None  # if some rows lost their labels, about how many of them were not followed up

    @classmethod
    def read(cls, data: Any, spec: Spec, chooser: "Dataset | None" = None) -> "Dataset":
        """Reads a path, a URL or a frame, once. It keeps only the labels of the `chooser`, another score's dataset."""
        with open_log(data, replace(spec, chooser=chooser.spec) if chooser else spec) as log:
            if log.has_at_most(EXACT_ROWS):
                log = log.with_spec(deals_by_value=False)  # a rank does not depend on how a file spells its numbers
                reading = log.read(None)
            else:
                _, reading = log.read_binned()
            require_usable(log.query, reading)
            if scores.are_decisions(reading.tally, spec):
                log, reading = scores.read_as_decisions(log, reading)
        return cls.of_reading(data, replace(log.query.spec, chooser=None), reading, chooser)

    @classmethod
    def of_reading(cls, data: Any, spec: Spec, reading: Reading, chooser: "Dataset | None" = None) -> "Dataset":
        """The dataset of rows that have been read, with notes on what was assumed."""
        if chooser:
            tally = _labelled_like(chooser.tally, reading.tally)
        else:
            settled = Labels.of(reading.tally, spec).settled(reading.tally)
            tally = without_lapses(settled, lapses(settled, spec))
        rows, notes = _recounted(reading.total, reading.notes, reading.tally, tally)
        if not spec.paired_scores:  # their labels are settled together first
            scores.require_sound(tally, spec)
        notes += band_advice(spec, tally.cells)
        title = File(os.fspath(data)).path.name if isinstance(data, str | os.PathLike) else "The table"
        unseen = _unseen(reading.tally, tally) if rows.unlabelled > reading.total.unlabelled else None
        return cls(title, spec, tally, lay_out(spec, tally.cells, tally), rows, notes, unseen=unseen)

    @classmethod
    def of_period(cls, name: str, period: Period) -> "Dataset":
        """Some of the stored windows of the monitor `name`."""
        title = f"{name}, {period.describe()}" + (" (provisional)" if period.provisional else "")
        return replace(cls._stored(title, period.history, period.tally, period.rows, period.notes()), period=period)

    @classmethod
    def of_history(cls, name: str, history: History) -> "Dataset":
        """All the stored windows of the monitor `name`."""
        return cls._stored(name, history, history.everything(), history.total_rows, ())

    @classmethod
    def _stored(cls, title: str, history: History, tally: Tally, rows: Rows, notes: Sequence[str]) -> "Dataset":
        if history.spec.missing_is_negative:  # until the horizon, such a log has positives only
            tally = history.labels.final_only(tally)
        stored, final = tally, tally.between(POOLED, history.final)
        tally = without_lapses(stored, lapses(final, history.spec))
        rows, notes = _recounted(rows, notes, stored, tally)
        return cls(title, history.spec, tally, history.attributes, rows, notes, history.labels)

    def with_notes(self, *notes: str) -> "Dataset":
        return replace(self, notes=[*self.notes, *notes])

    @cached_property
    def final_tally(self) -> Tally:
        """`tally` with only the labels that are final."""
        return self.labels.final_only(self.tally) if self.labels else self.tally

    @cached_property
    def pooled(self) -> Tally:
        """All windows as one."""
        return self.tally if list(self.tally.windows) == [POOLED] else self.final_tally.pooled()

    @cached_property
    def panels(self) -> Sequence[Panel]:
        """Every figure and verdict, window by window."""
        windows, groups = len(self.tally.windows), sum(len(attribute.values) for attribute in self.attributes)
        if windows * groups > MAX_SLICES:
            raise FairmonError(
                f"{windows:,} windows of {groups:,} groups are more than the {MAX_SLICES:,} that one result can hold. "
                "Use a longer window, fewer groups or a shorter period."
            )
        panels = measure(self.tally, self.attributes, self.spec)
        return self._like_final_windows(panels) if windows > 1 else panels

    @cached_property
    def overall(self) -> Sequence[Panel]:
        """Every figure and verdict, for all windows as one."""
        if self.pooled is self.tally:
            return self.panels
        panels = measure(self.pooled, self.attributes, self.spec)
        return self._like_final_windows(panels) if self.spec.horizon else panels

    def _like_final_windows(self, panels: list[Panel]) -> list[Panel]:
        """Applies what the final windows together show about missing labels, which a small one cannot show alone."""
        return list(map(like_pooled, panels, self._final_pool)) if self._final_pool else panels

    @cached_property
    def _final_pool(self) -> Sequence[Panel]:
        """The final windows as one; nothing if all of their rows have a label, or none has."""
        final = self._final_windows
        if not 0 < np.count_nonzero(final.label == UNLABELLED) < len(final):
            return ()
        return measure(final.pooled().with_key(WINDOW, 0), self.attributes, self.spec)

    @cached_property
    def caveats(self) -> list[str]:
        """Why figures are missing. Until the horizon labels are uneven as a matter of course, so that is not said."""
        return caveats(self._final_windows, self.spec, self.attributes)

    @property
    def _final_windows(self) -> Tally:
        return self.tally.between(POOLED, self.labels.final) if self.labels else self.tally


def _unseen(before: Tally, after: Tally) -> float:
    """The rows that lost their labels, less as many as it takes to give the positives among them."""
    logged, kept = (each.rows_by_outcome()[:UNLABELLED].sum(axis=1) for each in (before, after))
    return float((logged - kept).sum() - (logged - kept)[1] * ratio(kept.sum(), kept[1], 0.0))


def _labelled_like(chooser: Tally, tally: Tally) -> Tally:
    """`tally` without `CHOSEN`, and with no label in a window and cell where the chooser's decision has none."""
    cells, cell_of = tally.cells_of(chooser.columns)
    chooser = chooser.on_cells(tuple(dict.fromkeys(cells + chooser.cells)))

    def places(window: Ints, cell: Ints, decision: Ints) -> Ints:
        return (window.astype(np.int64) * len(chooser.cells) + cell) * 2 + decision

    seen = places(chooser.window, chooser.cell, chooser.decision)[chooser.label != UNLABELLED]
    is_seen = np.isin(places(tally.window, cell_of[tally.cell], tally.numbers_in(CHOSEN)[tally.cell]), seen)
    return tally.with_key(LABEL, np.where(is_seen, tally.label, UNLABELLED)).keeping(chooser.columns)


def _recounted(rows: Rows, notes: Sequence[str], before: Tally, after: Tally) -> tuple[Rows, list[str]]:
    """The counts of rows and the notes, once the rows that were written as negatives have lost their labels."""
    hidden = 0 if after is before else round((after.rows_by_outcome() - before.rows_by_outcome())[UNLABELLED].sum())
    if hidden <= 0:
        return rows, list(notes)
    note = (
        f"{hidden:,} rows have far too few positive outcomes to have been followed up. "
        "They seem to be written as negatives, or the decision prevents the outcome, so they count as unlabelled."
    )
    return replace(rows, labelled=rows.labelled - hidden, unlabelled=rows.unlabelled + hidden), [*notes, note]
