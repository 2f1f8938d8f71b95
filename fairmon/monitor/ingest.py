"""Brings the store up to date with the source: finds what has changed, reads it, and reconciles the two.

After any history of passes, the stored tallies are those of one fresh pass over the latest version of every row
that the source has offered, or the series says which windows differ and why.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime

from fairmon.config.monitor import Config
from fairmon.core.digests import digest
from fairmon.core.errors import InputError, listing
from fairmon.core.groups import check_group_count
from fairmon.core.history import Rows, last_final
from fairmon.core.tally import Cell, Tally
from fairmon.core.windows import POOLED
from fairmon.monitor import baseline, settings
from fairmon.monitor.changes import Changes, Sources, first_unsettled, listed, stamp_of
from fairmon.monitor.reconcile import IngestPlan, Offer, Restatement, reconcile
from fairmon.monitor.timeless import Arrivals
from fairmon.sources import matches, rejects
from fairmon.sources.collect import Reading
from fairmon.sources.query import Query
from fairmon.sources.repeated import repeat_notes
from fairmon.store import reshape
from fairmon.store.database import Store
from fairmon.store.inventory import Inventory
from fairmon.store.series import Series

SKIPPED = "in a window with too many rejects"


@dataclass(frozen=True)
class Ingested:
    windows: int  # that were added, changed or deleted
    notes: Sequence[str]
    fault: InputError | None  # part of the input is bad; the rest was stored


def ingest(
    config: Config, store: Store, as_of: datetime, restatement: Restatement | None = None, is_once: bool = False
) -> Ingested:
    """Raises, with the store untouched, if nothing can be used. `is_once` says that no later pass will follow."""
    try:
        ingested = (attempt := _Ingest(config, store, as_of, restatement)).run(is_once=is_once)
    except InputError as error:
        if error.check == "source_unreachable" or Series.matching(store, config.spec) is None:
            raise
        # A few files can leave open what all of them settle, such as the order of day and month.
        ingested = (attempt := _Ingest(config, store, as_of, restatement)).run(is_afresh=True)
    if not attempt.needs_finer_bins:
        return ingested
    baseline.refine_bins(config, store, as_of)
    again = _Ingest(config, store, as_of, None, has_new_bins=True).run()
    note = "The baseline's scores needed new bins, so the windows that the source still holds were read again."
    return replace(again, notes=[*ingested.notes, note])


class _Ingest:
    """One attempt. It reads and decides first, and then writes everything in one transaction."""

    def __init__(
        self, config: Config, store: Store, as_of: datetime, restatement: Restatement | None, has_new_bins: bool = False
    ) -> None:
        self._config, self._store, self._as_of, self._restatement = config, store, as_of, restatement
        self._spec, self._ended = config.spec, config.spec.calendar.last_ended(as_of)
        self._previous = Series.current(store)
        self._series = Series.matching(store, config.spec)
        if self._previous and reshape.can_carry_over(self._previous, config.spec):
            self._series = self._series or self._previous.successor(store, config.spec)
        self._is_switch = self._previous is not None and bool(self._previous.differences(config.spec))
        self._has_new_bins, self.needs_finer_bins = has_new_bins or self._series is None, False
        self._stored: dict[int, Rows] = {}
        self._notes: list[str] = []

    def run(self, is_once: bool = False, is_afresh: bool = False) -> Ingested:
        """With `is_afresh`, all that the source holds is read, whatever the inventory says."""
        config, store, series = self._config, self._store, self._series
        if series and self._previous and self._is_switch and reshape.can_carry_over(self._previous, self._spec):
            with store.transaction():
                reshape.carry_over(store, self._previous, series, self._spec)
                series.keep(store)
        self._stored = series.accounts(store) if series else {}
        known = Inventory.of(store, series.number) if series else Inventory()
        with ExitStack() as stack:
            is_restated = self._restatement is not None and self._restatement.first <= self._ended
            negative = series.negative_label if series and not is_restated else None
            sources = Sources(config, replace(self._spec, negative_label=negative), self._as_of, stack)
            unsettled = first_unsettled(config, series.as_of if series else self._as_of)
            is_stale = is_afresh or self._is_switch or known.settings != sources.settings
            # Whoever restates knows of a change, which the files' stamps may not show.
            trusted = known.outdated() if is_stale or (is_restated and sources.are_files) else known
            changes = sources.read_once() if is_once else sources.changes(trusted, self._due(is_stale), unsettled)
            validation, stamp = self._validation(trusted, sources)
            series, reading = self._read(sources, changes, validation, is_afresh)
            changes = changes.after(reading) if reading else changes
            changes.inventory.validation = stamp

            offer = self._offer(series, known, changes, reading, validation)
            plan = reconcile(
                config,
                self._stored,
                lambda window: series.load(store, self._spec, window, offer.tally.cells),
                series.standing,
                offer,
                self._restatement,
            )
            fault = self._fault(series, sources, known, changes, offer, plan)
        with store.transaction():
            self._write(series, offer, plan, validation)
            if not is_once:
                settings.record_config(config, store)
            if changes.inventory != known:
                changes.inventory.save(store, series.number)
            self._notes += self._tell(series, offer, plan)
        return Ingested(len(plan.taken), self._notes, fault)

    def _due(self, is_stale: bool) -> set[int]:
        """The windows to read whether or not the source has changed."""
        series, spec, stored = self._series, self._spec, self._stored
        if series is None:
            return set()
        due = {*series.standing.broken, *range(spec.calendar.last_ended(series.as_of) + 1, self._ended + 1)}
        if spec.label_time and self._as_of != series.as_of:  # labels count as their time comes
            final = last_final(spec, series.as_of) if spec.horizon else POOLED
            due |= {window for window, rows in stored.items() if window > final and (spec.horizon or rows.unlabelled)}
        first = POOLED if is_stale else self._restatement.first if self._restatement else self._ended + 1
        return due | {window for window in stored if window >= first}

    def _validation(self, known: Inventory, sources: Sources) -> tuple[baseline.Validation | None, str | None]:
        """The validation set, unless it is stored as it is; and its stamp."""
        config, series = self._config, self._series
        if config.baseline.source is None:
            return None, None
        stamps = [stamp_of(listed(config.baseline.source)), *[sources.attributes_stamp] * bool(config.attributes)]
        stamp = digest(stamps) if all(stamps) else None
        if stamp and stamp == known.validation:
            return None, stamp
        grid, cells = (series.grid, series.cells) if series else (None, ())
        return baseline.read_validation_set(config, grid, cells), stamp

    def _read(
        self, sources: Sources, changes: Changes, validation: baseline.Validation | None, is_afresh: bool
    ) -> tuple[Series, Reading | None]:
        """Also begins a series, if there is none for these settings."""
        config, series = self._config, self._series
        if series and changes.log is None:
            return series, None
        log = changes.log or sources.whole()
        grid = series.grid if series else validation.grid if validation else None
        if grid:
            reading = log.read(grid, self._ended, self._known_cells(validation, is_afresh))
        else:
            grid, reading = replace(log, first=None).read_binned(config.baseline_windows, self._ended)
        if not reading.total.read and not reading.later and log.has_at_most(0):
            raise rejects.no_rows(log.query)
        if {"bad label", "bad decision"} & {*reading.total.rejected}:
            rejects.require_both_classes(log.query, reading, *self._classes_seen())
        is_due = not self._stored and min(reading.rows, default=self._ended) <= last_final(self._spec, self._as_of)
        self._notes += [*matches.require_matches(log.query, reading, labels_are_due=is_due), *reading.notes]
        if config.labels.missing == "negative":
            matches.require_events(log.query, reading)
        if not self._stored:
            self._notes += repeat_notes(log.query, config.source)
        series = series or Series.begin(self._store, self._spec, grid, self._as_of)
        series.negative_label = log.query.label_words.found_negative
        return series, reading

    def _classes_seen(self) -> tuple[set[int], set[int]]:
        """The labels and the decisions that the stored baseline has."""
        history = self._series.history(self._store, self._config) if self._series else None
        implied = {0} if self._config.labels.missing == "negative" else set()
        if history is None:
            return implied, set()
        return implied | {*history.baseline.label.tolist()}, {*history.baseline.decision.tolist()}

    def _known_cells(self, validation: baseline.Validation | None, is_afresh: bool) -> Sequence[Cell]:
        """Whose spellings stand. Afresh they are only the baseline's, or a bad file's groups would fill the limit."""
        if is_afresh and self._series and (history := self._series.history(self._store, self._config)):
            return [history.baseline.cells[cell] for cell in sorted({*history.baseline.cell.tolist()})]
        return validation.reading.tally.cells if validation else self._series.cells if self._series else ()

    def _offer(
        self,
        series: Series,
        known: Inventory,
        changes: Changes,
        reading: Reading | None,
        validation: baseline.Validation | None,
    ) -> Offer:
        tally = reading.tally if reading else Tally.empty(self._spec.cell_columns, self._spec.weight is not None)
        cells = [*series.cells, *(validation.reading.tally.cells if validation else ()), *tally.cells]
        tally = tally.on_cells(tuple(dict.fromkeys(cells)))
        rows = {window: each for window, each in (reading.rows if reading else {}).items() if window in changes.windows}
        unchanged = {
            window
            for window, each in rows.items()
            if each == self._stored.get(window)
            and self._store.windows.holds(series.number, window, tally.between(window, window).merged(), each)
        }
        thinned, held_before = changes.inventory.thinned_since(known), known.rows()
        grown = {window for window, each in rows.items() if each.without_copies().read > held_before[window]}
        return Offer(changes.windows, changes.inventory.rows(), thinned, grown, tally, rows, unchanged, self._ended)

    def _fault(
        self, series: Series, sources: Sources, known: Inventory, changes: Changes, offer: Offer, plan: IngestPlan
    ) -> InputError | None:
        """Too many rejects, in some windows or without a time. Raises if that leaves nothing to go on with."""
        arrivals, broken = Arrivals(known, changes.inventory), plan.standing.broken
        series.timeless = arrivals.account(series.timeless)
        query = changes.log.query if changes.log else None
        if arrivals.can_be_judged:
            rows = arrivals.too_many(self._spec)
            series.too_many_timeless = (
                str(rejects.too_many_rejects(sources.whole().query, rows, "The log")) if rows else None
            )
        fault = _too_many_in(query, offer.rows, broken) if query and broken else None
        if fault is None and series.too_many_timeless:
            fault = InputError(series.too_many_timeless, "too_many_rejects")
        if fault:
            spoils_baseline = not self._stored and any(window in self._config.baseline_windows for window in broken)
            ended = [window for window in changes.inventory.rows() if window <= self._ended]
            if spoils_baseline or all(window in broken for window in ended):
                raise fault
        return fault

    def _write(self, series: Series, offer: Offer, plan: IngestPlan, validation: baseline.Validation | None) -> None:
        store, spec, stored, tally = self._store, self._spec, self._stored, offer.tally
        # The cells that may be left with no rows: the new ones, and those of the windows that are replaced.
        suspects = set(range(len(series.cells), len(tally.cells)))
        replaced = [window for window in plan.taken if window in stored] + [POOLED] * bool(validation)
        for window in replaced:
            suspects.update(series.load(store, spec, window).cell.tolist())
        for window in plan.taken:
            if window in offer.rows:
                store.windows.save(series.number, window, taken := tally.between(window, window), offer.rows[window])
                suspects = suspects - {*taken.cell.tolist()} if suspects else suspects
            else:
                store.windows.delete(series.number, window)
        if validation:
            pooled = validation.reading.tally.on_cells(tally.cells)
            store.windows.save(series.number, POOLED, pooled, validation.reading.total)
        # Between good windows, a broken one is accounted for, so that it is not taken for a pause in the log.
        newest = max([*plan.taken, *stored], default=POOLED)
        for window in {*plan.skipped, *(w for w in plan.standing.broken if w < newest)}:
            if not stored.get(window, Rows()).counted:
                rows = offer.rows[window]
                account = Rows(rejected={**rows.rejected, SKIPPED: rows.counted})
                store.windows.save(series.number, window, tally.select(slice(0)), account)

        fresh = (window for window in offer.rows if window not in plan.standing.aged)
        if any(offer.rows[window].labelled > stored.get(window, Rows()).labelled for window in fresh):
            series.last_label = self._as_of
        series.as_of, series.attributes, series.cells = self._as_of, spec.attributes, tally.cells
        series.standing = plan.standing
        reshape.drop_unused_cells(store, series, spec, suspects)
        check_group_count(spec, series.cells)
        if self._previous and self._is_switch:
            left_behind = settings.left_behind(self._config, store, self._previous, series, offer.held)
            series.standing.differences |= dict.fromkeys(left_behind, "settings")
        history = series.history(store, self._config)
        if history and baseline.is_complete(history):
            baseline.require_usable(history)
            if (scores := baseline.scores_digest(history)) != series.binned_for:
                self.needs_finer_bins = not self._has_new_bins and baseline.needs_finer_bins(history)
                series.binned_for = None if self.needs_finer_bins else scores
        series.save(store)

    def _tell(self, series: Series, offer: Offer, plan: IngestPlan) -> Iterator[str]:
        """Notes for the terminal. All that anyone must act on is an alert as well."""
        calendar, restatement = self._spec.calendar, self._restatement
        if self._previous and self._is_switch:
            yield settings.describe_switch(self._previous, self._spec)
        accounts = (offer.rows[window] for window in plan.taken if window in offer.rows)
        if rejected := sum(accounts, Rows(rejected=series.timeless if plan.taken else {})).rejected:
            yield f"Rejected rows: {', '.join(f'{reason}: {count:,}' for reason, count in rejected.items())}."
        if named := listing(map(calendar.label, plan.skipped), 3):
            yield f"Too many rows were rejected in {named}, which is left out until they are mended."
        kept = ""
        if named := listing(map(calendar.label, plan.kept), 3):
            kept = f"The source has dropped rows, labels or attributes of {named} by age, so the stored ones were kept."
            yield kept + " To replace them all the same, add --allow-loss." * bool(restatement)
        if restatement:
            loss = ", with loss allowed" * restatement.allow_loss
            note = f"Windows changed{loss}: {len(plan.taken):,}. {kept}".strip()
            self._store.events.record("restated", note=note, window=calendar.label(restatement.first))


def _too_many_in(query: Query, read: Mapping[int, Rows], broken: Mapping[int, int]) -> InputError:
    calendar, more = query.spec.calendar, f" and {len(broken) - 1:,} more" * (len(broken) > 1)
    rows = sum((read[window] for window in broken), Rows())
    return rejects.too_many_rejects(query, rows, f"The {calendar.unit} of {calendar.label(min(broken))}{more}")
