"""One pass of a monitor: ingest, assess, deliver, publish."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol, TypeVar

from filelock import FileLock, Timeout

from fairmon import alerts
from fairmon.checks import baseline_notes
from fairmon.config.file import ConfigGiven, load_config, salvage_config
from fairmon.config.monitor import Config
from fairmon.config.values import parse_moment
from fairmon.core.errors import FairmonError, InputError, StoreError
from fairmon.core.history import History
from fairmon.core.windows import When
from fairmon.monitor import failures
from fairmon.monitor.assess import IN_PREFECT, assess, current_history, stored_alerts
from fairmon.monitor.deliver import Delivery
from fairmon.monitor.explaining import Explainer
from fairmon.monitor.ingest import Restatement, ingest
from fairmon.monitor.publishing import forget_published, publish, publish_failure
from fairmon.publish import channels, mlflow
from fairmon.sources.scores import require_ranking
from fairmon.store.database import Store, open_store
from fairmon.store.outbox import OwedEvent
from fairmon.store.series import Series

_WAIT_FOR_OTHER_PASS = 3_600
_Result = TypeVar("_Result")
Emit = Callable[[Config, OwedEvent], str | None]  # sends an event to Prefect; returns why it failed, or None


@dataclass(frozen=True)
class Outcome:
    """What `fairmon.run` and `fairmon.backtest` return."""

    alerts: list[dict[str, Any]]  # every alert so far, open or resolved, as in the JSON
    owed: list[str] = field(default_factory=list)  # deliveries and publications that the next pass will try again
    notes: list[str] = field(default_factory=list)  # for people to read
    events: list[dict[str, Any]] = field(default_factory=list)  # what this pass added to the history


class Stage(Protocol):
    """Runs one stage of a pass. The Prefect flow runs each as a task."""

    def __call__(self, name: str, work: Callable[[], _Result]) -> _Result: ...


def _directly(name: str, work: Callable[[], _Result]) -> _Result:
    return work()


def run(
    config: ConfigGiven, *, as_of: When | None = None, restate: When | None = None, allow_loss: bool = False
) -> Outcome:
    """One pass of the monitor whose config is in the file `config`, or is that dict.

    `as_of` stands in for now. With `restate`, the windows from that time on are read again and republished. Those
    that the source has dropped by age are kept as they are stored, unless `allow_loss` is set.
    Raises `FairmonError` for a bad config or bad input, after sending a data alert for the latter.

    >>> import fairmon, pandas
    >>> days = pandas.date_range("2025-01-06", periods=84).repeat(80)
    >>> log = pandas.DataFrame({"day": days, "sex": ["f", "m"] * 3360, "hired": [0, 0, 1, 1] * 1680})
    >>> log.loc[(log.day >= "2025-03-03") & (log.sex == "f"), "hired"] = 0
    >>> config = {"name": "jobs", "columns": {"time": "day", "decision": "hired"}, "groups": ["sex"]}
    >>> config["baseline"] = {"start": "2025-01-06", "end": "2025-03-03"}
    >>> log.to_csv("log.csv", index=False)
    >>> outcome = fairmon.run({**config, "source": "log.csv", "publish": []}, as_of="2025-03-31")
    jobs: ...
    >>> [(alert["kind"], alert["group"]) for alert in outcome.alerts]
    [('drift', 'f')]
    """
    return one_pass(load_for_pass(config), as_of, restate, allow_loss=allow_loss)


def backtest(config: ConfigGiven, *, as_of: When | None = None) -> Outcome:
    """Replays the log up to its last window: which alerts would have opened? Stores and sends nothing.

    `config` is a file's path, or a dict whose `source` may be a data frame.

    >>> import fairmon, pandas
    >>> days = pandas.date_range("2025-01-06", periods=84).repeat(80)
    >>> log = pandas.DataFrame({"day": days, "sex": ["f", "m"] * 3360, "hired": [0, 0, 1, 1] * 1680})
    >>> log.loc[(log.day >= "2025-03-03") & (log.sex == "f"), "hired"] = 0
    >>> config = {"name": "jobs", "columns": {"time": "day", "decision": "hired"}, "groups": ["sex"]}
    >>> config["baseline"] = {"start": "2025-01-06", "end": "2025-03-03"}
    >>> outcome = fairmon.backtest({**config, "source": log}, as_of="2025-03-31")
    >>> [(alert["kind"], alert["group"]) for alert in outcome.alerts]
    [('drift', 'f')]
    """
    with replay(load_config(config, sends=False, takes_frame=True), as_of) as (outcome, _):
        return outcome


def load_for_pass(given: ConfigGiven) -> Config:
    """Loads a config and checks its channels. If that fails, the dashboards are told, as far as they can be found."""
    try:
        config = load_config(given)
        channels.check_channels(config)
    except FairmonError:
        if isinstance(given, str | os.PathLike) and (salvaged := salvage_config(Path(given))):
            publish_failure(salvaged, "The config cannot be used")
        raise
    return config


def one_pass(
    config: Config,
    as_of: When | None,
    restate: When | None,
    stage: Stage = _directly,
    allow_loss: bool = False,
    emit: Emit | None = None,
) -> Outcome:
    if allow_loss and restate is None:
        raise FairmonError("--allow-loss applies to a restatement. Add --restate with the time from which to replace.")
    now, restatement = moment(config, as_of), None
    if restate is not None:
        restatement = Restatement(config.spec.calendar.window_at(moment(config, restate)), allow_loss)
    try:
        with exclusive_store(config) as store:
            store.verify()
            failures.note_if_emptied(config, store)
            if emit:
                store.documents("monitor")[IN_PREFECT] = True
            known, delivery = store.events.last_number(), Delivery(config, store)

            def deliver() -> list[str]:
                return [*delivery.run(), *(_emit_owed(config, store, emit) if emit else ())]

            now, notes = _time_of_pass(store, now)
            if restatement:
                forget_published(store)
            try:
                ingested = stage("ingest", lambda: ingest(config, store, now, restatement))
                mlflow.find_experiment(config, store.documents("published/mlflow"))
                notes += [*ingested.notes, *stage("assess", lambda: assess(config, store, ingested.fault))]
            except (sqlite3.DatabaseError, StoreError):
                raise  # as a StoreError, once the store is closed
            except Exception as error:
                failures.report_failure(config, store, error, now)
                failures.report_if_emptied(config, store, now)
                deliver()
                publish(config, store)
                raise
            failures.report_if_emptied(config, store, now)
            owed = stage("deliver", deliver)
            notes += delivery.notes
            owed += stage("publish", lambda: publish(config, store))
            if ingested.fault:
                raise ingested.fault
            notes.insert(0, _progress(config, store, ingested.windows))
            outcome = Outcome(stored_alerts(store, now), owed, notes, store.events.all(after=known))
    except StoreError as error:
        failures.report_without_store(config, error)
        publish_failure(config, "The store cannot be used")
        raise
    failures.report_store_mended(config)
    if config.heartbeat and not owed and (failure := channels.beat(config.heartbeat)):
        outcome.notes.append(f"The heartbeat URL did not answer well: {failure}.")
    return outcome


def _emit_owed(config: Config, store: Store, emit: Emit) -> list[str]:
    """Sends the events in order, up to the first that fails. Returns what is still owed."""
    for event in store.outbox.owed_events():
        if failure := emit(config, event):
            return [f"An event is still owed to Prefect: {failure}."]
        store.outbox.discharge_event(event)
    return []


@contextmanager
def replay(config: Config, as_of: When | None) -> Iterator[tuple[Outcome, History]]:
    """Runs a pass on a store in memory, and yields its outcome and history."""
    now, calendar = moment(config, as_of), config.spec.calendar
    with open_store(None) as store:
        # The log's last window counts even if it has not ended yet.
        ingested = ingest(config, store, now if as_of else calendar.end(calendar.window_at(now)), is_once=True)
        if ingested.fault:
            raise ingested.fault
        history = current_history(config, store)
        if history is None:
            unit = config.spec.calendar.unit
            raise InputError(f"No {unit} with rows has ended by {now:%Y-%m-%d}. Give a later --as-of.")
        require_ranking(history.labels.final_only(history.baseline), history.spec)
        if as_of is None:
            history = history.up_to(max(history.rows))
        explainer = Explainer(config, store, history)
        explainer.keep_baseline()
        state, _ = explainer.attach(alerts.State(), *alerts.assess(history, config, alerts.State()))
        notes = [*ingested.notes, *baseline_notes(history, config), *explainer.notes]
        yield Outcome(alerts.alerts_json(state, now), [], notes), history


@contextmanager
def exclusive_store(config: Config) -> Iterator[Store]:
    """Opens the store under a lock, so that a second pass waits. The system frees a killed pass's lock."""
    lock = FileLock(config.folder / "pass.lock", timeout=_WAIT_FOR_OTHER_PASS)
    try:
        config.folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise StoreError(
            f"Another pass of {config.name} has been running for an hour. Stop it, and run again."
        ) from None
    except OSError as error:
        raise StoreError(f"{config.folder} cannot be written: {error.strerror}. Mend that, or set state_dir.") from None
    try:
        with open_store(config.store_path) as store:
            yield store
    finally:
        lock.release()


def moment(config: Config, when: When | None) -> datetime:
    try:
        return datetime.now(UTC) if when is None else config.spec.calendar.moment(parse_moment(when))
    except ValueError as error:
        raise FairmonError(f"{str(when)!r} is not a time that can be used: {error}.") from None


def _time_of_pass(store: Store, now: datetime) -> tuple[datetime, list[str]]:
    """Returns the pass's time, kept between the last pass's and the present, with a note if it was moved."""
    if now > datetime.now(UTC):
        return datetime.now(UTC), [f"{now:%Y-%m-%d %H:%M} UTC has not come yet, so this pass is as of now."]
    series = Series.current(store)
    if series and now < series.as_of <= datetime.now(UTC):  # a store of format 1 may be as of the future
        note = (
            f"The store is already as of {series.as_of:%Y-%m-%d %H:%M} UTC. To look at an earlier time, use backtest."
        )
        return series.as_of, [note]
    return now, []


def _progress(config: Config, store: Store, changed: int) -> str:
    series = Series.current(store)
    windows = [window for window in store.windows.index(series.number) if window > 0] if series else []
    newest = f", up to the {config.spec.calendar.unit} of {config.spec.calendar.label(windows[-1])}" if windows else ""
    return f"{config.name}: {changed:,} new or changed of {len(windows):,} stored windows{newest}."
