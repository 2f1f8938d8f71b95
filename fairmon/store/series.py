"""A series: the stored windows that were tallied under one definition, and so can be compared."""

import hashlib
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from pydantic import BaseModel

from fairmon.config.monitor import Config
from fairmon.core.grid import Grid
from fairmon.core.history import Content, Difference, History, Rows, last_final
from fairmon.core.labels import Labels
from fairmon.core.spec import SETTINGS, Setting, Spec
from fairmon.core.tally import UNLABELLED, Cell, Tally
from fairmon.core.windows import POOLED, Calendar
from fairmon.store.database import Store

_FIRST_WINDOWS = 12
_IN_SERIES = [setting for setting in SETTINGS.values() if setting.in_series]


def _as_stored(setting: Setting, value: Any) -> Any:
    if "SQL" in setting.takes:  # it may name people, so only its digest is kept
        return hashlib.sha256(" ".join(str(value).split()).encode()).hexdigest()[:16]
    return list(value) if isinstance(value, tuple) else value


def definition(spec: Spec) -> dict[str, Any]:
    """The settings that decide what a tally holds, under their config keys.

    Those at their defaults are left out, so that a new setting does not start a new series.
    """
    changed = [(each, value) for each in _IN_SERIES if (value := getattr(spec, each.name)) != each.default]
    settings = {
        **{setting.key: _as_stored(setting, value) for setting, value in changed},
        "score_type": spec.score_type,
        "groups": {column: list(spec.bands.get(column, ())) for column in spec.group_columns},
        "probabilities": {name: dict(columns) for name, columns in spec.probabilities.items()} or None,
        "labels.early": [age.total_seconds() for age in spec.early] or None,
        "labels.per": None if spec.labels_per == "id" else spec.labels_per,
        "attributes.per": None if spec.attributes_per == "id" else spec.attributes_per,
        "window": spec.calendar.unit,
        "timezone": spec.calendar.timezone,
        "labels.horizon": spec.horizon.total_seconds() if spec.label_time and spec.horizon else None,
    }
    return {key: value for key, value in settings.items() if value is not None}


@dataclass(frozen=True)
class WindowState:
    """How a window stands against the source. The default is a window that is stored just as the source has it."""

    aged: Content | None = None  # what the source has dropped by age, so that the stored version is kept
    differs: Difference | None = None  # why the store is not what a fresh pass would give; `store_differs` says so
    broken_since: int | None = None  # it has too many rejects, and this was the newest ended window when that was found
    erased: float = 0.0  # the share of its rows that passes have deleted, as when people are erased
    offered: int = 0  # where rows went before they could be stored: how many it should have


@dataclass(frozen=True)
class ValidationSet:
    """One of the sets whose tallies, added together, are stored as the window `POOLED`."""

    version: str  # empty for a set that serves all versions
    setting: str  # a digest of `baseline.source`
    stamp: str | None  # changes with its files; None if that cannot be told
    artifact: str | None  # its address in MLflow, with a version in place of any alias


class Series(BaseModel):
    number: int
    definition: dict[str, Any]
    attributes: tuple[tuple[str, ...], ...]
    grid: Grid
    as_of: datetime  # of the last pass that read the source
    cells: tuple[Cell, ...] = ()
    negative_label: str | None = None  # as first found beside `positive_label`
    repeated_id: str | None = None  # a column that should be the subject, if none is set
    timeless: dict[str, int] = {}  # rejected rows that belong to no window
    too_many_timeless: str | None = None  # the fault, until more rows arrive or these are mended
    last_label: datetime | None = None  # the time of the last pass that found new labels
    binned_for: str | None = None  # a digest of the baseline that the bins were last found to suit
    states: dict[int, WindowState] = {}  # by window, but for the default
    validation_sets: list[ValidationSet] = []
    validation_faults: dict[str, str] = {}  # by version

    @property
    def broken(self) -> list[int]:
        return [window for window, state in self.states.items() if state.broken_since is not None]

    @classmethod
    def begin(cls, store: Store, spec: Spec, grid: Grid, as_of: datetime) -> "Series":
        number = 1 + max((each.number for each in cls.all_in(store)), default=0)
        return cls(number=number, definition=definition(spec), attributes=spec.attributes, grid=grid, as_of=as_of)

    def successor(self, store: Store, spec: Spec) -> "Series":
        """Begins a series with the same bins, for settings under which this one's windows can be carried over."""
        begun = self.begin(store, spec, self.grid, self.as_of)
        return self.model_copy(update={"number": begun.number, "definition": begun.definition, "cells": ()})

    @classmethod
    def all_in(cls, store: Store) -> list["Series"]:
        return [cls.model_validate(document) for document in store.documents("series").values()]

    @classmethod
    def current(cls, store: Store) -> "Series | None":
        number = store.documents("monitor").get("series")
        return None if number is None else cls.model_validate(store.documents("series")[str(number)])

    @classmethod
    def matching(cls, store: Store, spec: Spec) -> "Series | None":
        return next((series for series in cls.all_in(store) if series.definition == definition(spec)), None)

    def keep(self, store: Store) -> None:
        store.documents("series")[str(self.number)] = self.model_dump(mode="json")

    def save(self, store: Store) -> None:
        """Stores it, and makes it the current series."""
        self.keep(store)
        store.documents("monitor")["series"] = self.number

    def differences(self, spec: Spec) -> list[str]:
        wanted = definition(spec)
        return sorted(key for key in {*wanted, *self.definition} if wanted.get(key) != self.definition.get(key))

    def spec_as_stored(self, spec: Spec) -> Spec:
        """`spec`, with whatever has changed since set back to what these windows were tallied with."""
        if not self.differences(spec):
            return spec
        stored = self.definition
        values = {each.name: stored.get(each.key, each.default) for each in _IN_SERIES if "SQL" not in each.takes}
        settings: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in values.items()
        }
        settings["calendar"] = Calendar(stored["window"], stored["timezone"])
        settings["early"] = tuple(timedelta(seconds=age) for age in stored.get("labels.early", ()))
        settings["probabilities"] = stored.get("probabilities", {})
        if "groups" in self.differences(spec):
            bands = {column: tuple(edges) for column, edges in stored["groups"].items() if edges}
            settings |= {"attributes": self.attributes, "bands": bands, "reference_groups": {}}
        return replace(spec, **settings)

    def row_counts(self, store: Store) -> dict[int, Rows]:
        """Returns the row counts of each stored window of the log, in order."""
        return {window: entry.rows for window, entry in store.windows.index(self.number).items() if window != POOLED}

    def load(self, store: Store, spec: Spec, window: int, cells: tuple[Cell, ...] | None = None) -> Tally:
        """One window as it is stored. `cells` must begin with this series' own."""
        weighted = spec.weight is not None
        return store.windows.load(self.number, window, window, spec.cell_columns, cells or self.cells, weighted)

    def history(self, store: Store, config: Config) -> History | None:
        """Returns the stored windows as a `History`, or None until a window with rows has ended."""
        spec, index = self.spec_as_stored(config.spec), store.windows.index(self.number)
        index.pop(POOLED, None)
        if not index or not self.cells:
            return None
        final = last_final(spec, self.as_of)

        period = config.baseline_period(spec.calendar)
        ended = spec.calendar.last_ended(self.as_of)
        # A broken window has its own alert; the silence that it leaves needs no second one.
        ended = min([ended, *(window - 1 for window in self.broken if window > max(index))])

        def as_stored(first: int, last: int) -> Tally:
            return store.windows.load(self.number, first, last, spec.cell_columns, self.cells, spec.weight is not None)

        baseline = as_stored(period[0], min(period[-1], ended)) if period else as_stored(POOLED, POOLED)
        # A validation set has all of its outcomes, so the log's first windows show which ones production lacks.
        labels = Labels.of(baseline if period else as_stored(min(index), list(index)[:_FIRST_WINDOWS][-1]), spec, final)

        def account(window: int, rows: Rows) -> Rows:
            if labels.censored:
                unlabelled = int(labels.settled(as_stored(window, window)).rows_by_outcome()[UNLABELLED].sum())
            else:
                unlabelled = 0 if labels.missing_is_negative and window <= final else rows.unlabelled
            return replace(rows, labelled=rows.counted - unlabelled, unlabelled=unlabelled)

        return History(
            spec=spec,
            as_of=self.as_of,
            ended=ended,
            baseline=labels.settled(baseline if period else labels.as_seen(baseline)),
            baseline_windows=period,
            load=lambda first, last: labels.settled(as_stored(max(first, POOLED + 1), last)),
            rows={window: account(window, entry.rows) for window, entry in index.items() if window <= ended},
            digests={window: entry.digest for window, entry in index.items()},
            score_digests={window: entry.score_digest for window, entry in index.items()},
            timeless=Rows(rejected=self.timeless),
            series=self.number,
            last_label=self.last_label,
            # One that is broken has an alert already.
            differences={w: each.differs for w, each in self.states.items() if each.differs and w not in self.broken},
            baseline_versions=tuple(each.version for each in self.validation_sets if each.version),
            validation_faults=self.validation_faults,
            repeated_id=self.repeated_id,
        )
