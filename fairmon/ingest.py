"""Reads the windows that are new or not yet settled into the store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from fairmon.config import Config, Source
from fairmon.errors import InputError, listing
from fairmon.grid import Grid
from fairmon.history import Rows
from fairmon.series import Series, definition
from fairmon.sources import rejects
from fairmon.sources.collect import Reading
from fairmon.sources.log import Log, Other, open_log
from fairmon.store import Store
from fairmon.tally import Cell
from fairmon.windows import POOLED

SKIPPED = "in a window with too many rejects"


@dataclass(frozen=True)
class Ingested:
    windows: int  # that were added or changed
    notes: Sequence[str]
    fault: InputError | None  # part of the input is bad; the rest was stored


def ingest(config: Config, store: Store, as_of: datetime, restate: datetime | None = None) -> Ingested:
    """Raises, with the store untouched, if nothing can be used. Windows from `restate` on are read afresh."""
    spec, previous = config.spec, Series.current(store)
    series = Series.matching(store, spec)
    stored = (
        {}
        if series is None
        else {w: rows for w, (rows, _) in store.window_index(series.number).items() if w != POOLED}
    )
    first = series and series.first_unsettled(config, list(stored))
    if restate and first is not None:
        first = min(first, spec.calendar.window_at(restate))
    ended, grid, cells = (
        spec.calendar.last_ended(as_of),
        series and series.grid,
        series.cells if series else (),
    )

    validation = None
    if config.baseline.source is not None:
        grid, validation = _read_validation_set(config, config.baseline.source, grid, cells)
        cells = validation.tally.cells
    with open_log(config.source, spec, *_joins(config), as_of, first) as log:
        grid, reading = (
            (grid, log.read(grid, ended, cells)) if grid else log.read_binned(config.baseline_windows, ended)
        )
        if not reading.total.read and not reading.later and log.has_at_most(0):
            raise rejects.no_rows(log.query)
        number = 1 + max((each.number for each in Series.all_in(store)), default=0)
        series = series or Series(
            number=number, definition=definition(spec), attributes=(), grid=grid, as_of=as_of
        )
        broken, skipped = _sort_out_broken(config, reading, series, stored, ended)
        fault = _fault(log, reading, series, broken)
    good = {window: rows for window, rows in reading.rows.items() if window not in {*broken, *skipped}}
    if fault and (not good or (not stored and any(window in config.baseline_windows for window in broken))):
        raise fault

    # A source that drops its old rows gives a window back with fewer; only a restatement may shrink one.
    oldest = min(reading.rows, default=ended)
    shrunk = [
        w
        for w, rows in good.items()
        if w in stored and rows.read < stored[w].read and not (restate and (w != oldest or w == first))
    ]
    known = {} if restate else series.timeless
    timeless = {
        **known,
        **{reason: max(n, known.get(reason, 0)) for reason, n in reading.timeless.rejected.items()},
    }
    changes = {"as_of": as_of, "cells": reading.tally.cells, "attributes": spec.attributes, "broken": broken}
    series = series.model_copy(update=changes | ({} if fault and not broken else {"timeless": timeless}))
    with store.transaction():
        changed = sum(
            store.save(series.number, window, reading.tally.between(window, window), rows)
            for window, rows in good.items()
            if window not in shrunk
        )
        for window, rows in skipped.items():
            usable = rows.labelled + rows.unlabelled
            if window not in stored:
                store.save(
                    series.number,
                    window,
                    reading.tally.select(slice(0)),
                    Rows(rejected={**rows.rejected, SKIPPED: usable}),
                )
        if validation:
            store.save(series.number, POOLED, validation.tally, validation.total)
        series.save(store)
        _require_baseline(config, store, series, ended)

    notes = [*reading.notes, *_series_note(config, previous, series)]
    if rejected := sum((reading.rows[window] for window in good), reading.timeless).rejected:
        notes.append(f"Rejected rows: {', '.join(f'{reason}: {n:,}' for reason, n in rejected.items())}.")
    for windows, what in (
        (
            shrunk,
            "The source now has fewer rows for {}; the stored ones were kept. If that is a correction, use --restate.",
        ),
        (
            skipped,
            "Too many rows were rejected in {}, which is left out. Once they are mended, use --restate.",
        ),
    ):
        notes += [what.format(listing(map(spec.calendar.label, windows), 3))] if windows else []
    return Ingested(changed, notes, fault)


def _joins(config: Config) -> tuple[Other | None, Other | None]:
    labels, attributes = (
        Other(section.source, section.id or config.columns.id or "") if section and section.source else None
        for section in (config.labels, config.attributes)
    )
    return labels, attributes


def _read_validation_set(
    config: Config, source: Source, grid: Grid | None, cells: Sequence[Cell]
) -> tuple[Grid, Reading]:
    """It holds its own labels, and needs no time. Groups that it lacks are joined as for the log."""
    spec = replace(config.spec, time=None, label_time=None, where=None)
    with open_log(source, replace(spec, id=None)) as log:
        is_whole = all(map(log.query.log.has, spec.group_columns))
    attributes = None if is_whole else _joins(config)[1]
    with open_log(source, spec if attributes else replace(spec, id=None), None, attributes) as log:
        grid, reading = (grid, log.read(grid, None, cells)) if grid else log.read_binned(None)
        rejects.require_usable(log.query, reading)
    return grid, reading


def _sort_out_broken(
    config: Config, reading: Reading, series: Series, stored: dict[int, Rows], ended: int
) -> tuple[dict[int, int], dict[int, Rows]]:
    """Windows with too many rejects: those that make the input bad, and those given up on.

    A broken window is read again until it is mended, or a window that ended after it was found proves good.
    """
    spec = config.spec
    # A lone stray row makes a window of its own, and no fault.
    bad = {
        w: rows
        for w, rows in reading.rows.items()
        if rejects.is_broken(rows, spec) and (rows.read > 1 or not spec.max_rejected)
    }
    newest_good = max({*reading.rows, *stored} - set(bad), default=POOLED)
    found = {window: series.broken.get(window, ended) for window in bad}
    broken = {window: when for window, when in found.items() if newest_good <= when}
    return broken, {window: rows for window, rows in bad.items() if window not in broken}


def _fault(log: Log, reading: Reading, series: Series, broken: dict[int, int]) -> InputError | None:
    spec = log.query.spec
    if broken:
        rows = sum((reading.rows[window] for window in broken), Rows())
        more = f" and {len(broken) - 1:,} more" if len(broken) > 1 else ""
        return rejects.too_many_rejects(
            log.query, rows, f"The {spec.calendar.unit} of {spec.calendar.label(min(broken))}{more}"
        )
    # Rows without a time are met again on every pass; only those that are new count against this one.
    new = sum(reading.timeless.rejected.values()) - sum(series.timeless.values())
    read = reading.total.read + reading.later - sum(series.timeless.values())
    if new > 0 and rejects.is_too_many(new, read, spec):
        return rejects.too_many_rejects(log.query, reading.total + Rows(unlabelled=reading.later), "The log")
    return None


def _require_baseline(config: Config, store: Store, series: Series, ended: int) -> None:
    history, period, label = (
        series.history(store, config),
        config.baseline_windows,
        config.spec.calendar.label,
    )
    if history and period and period[-1] <= ended and not len(history.baseline):
        raise InputError(
            f"The log has no rows in the baseline: its windows run from {label(min(history.rows))} to "
            f"{label(max(history.rows))}. Move baseline.start and baseline.end into that period. If a changed "
            "setting made fairmon read the source afresh, the earlier history is kept, and returns with the old setting."
        )
    if history and (not period or period[-1] <= ended):
        history.attributes  # noqa: B018 - raises for a reference group that does not exist


def _series_note(config: Config, previous: Series | None, series: Series) -> list[str]:
    if previous is None or previous.number == series.number:
        return []
    return [
        f"The config changed ({', '.join(previous.differences(config.spec))}), so the stored tallies cannot be compared "
        "with new ones, and the source was read again. The earlier history is kept, and returns with the earlier settings."
    ]
