"""What a monitor has stored, for the functions that take its config in place of a log."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairmon.api.arguments import is_config
from fairmon.api.audit import audit_of
from fairmon.api.result import Result
from fairmon.config.file import load_config
from fairmon.core.errors import FairmonError, listing
from fairmon.core.history import Rows
from fairmon.core.phrases import count_of
from fairmon.core.tally import Tally
from fairmon.core.windows import When
from fairmon.monitor.publishing import none_stored, notes_on_settings, stored_publication
from fairmon.publish.publication import Publication
from fairmon.results.audit import audit_passages
from fairmon.results.dataset import Dataset
from fairmon.results.estimates import Estimates
from fairmon.results.findings import Finding, Passage
from fairmon.results.period import Period
from fairmon.store.database import open_or_empty

_MOST_ALERTS = 3


def stored_dataset(data: Any, arguments: Mapping[str, Any], start: When | None, end: When | None) -> Dataset | None:
    """The period that a config's path names; None if `data` is a log. `arguments` are those that only a log takes."""
    if not is_config(data):
        if start is not None or end is not None:
            raise FairmonError("--from and --to choose among a monitor's stored windows. For a log, use --where.")
        return None
    if given := [name for name, value in arguments.items() if value is not None]:
        raise FairmonError(f"A config says how its log is read. Leave out {listing(given)}, or name the log itself.")
    config = load_config(data, sends=False)
    with open_or_empty(config.store_path) as store:
        if (publication := stored_publication(config, store)) is None:
            raise none_stored(config, data)
        dataset = Dataset.of_period(config.name, Period.named(publication.history, start, end))
    if not len(dataset.tally):
        raise FairmonError("Every row of that period was rejected. Change --from or --to.")
    return _as_configured(dataset, publication)


def metrics(path: Path, start: When | None, end: When | None, all_windows: bool, allow_empty: bool) -> Result:
    """An audit of stored windows, with estimates for those whose outcomes are not in.

    With no period it covers the newest final window, or all of them if `all_windows`.
    """
    config = load_config(path, sends=False)
    with open_or_empty(config.store_path) as store:
        if (publication := stored_publication(config, store)) is None:
            if not allow_empty:
                raise none_stored(config, path)
            nothing = Dataset(config.name, config.spec, Tally.empty(()), (), Rows(), [str(none_stored(config, path))])
            return replace(audit_of(nothing), about={"estimates": []})
        history, within = publication.history, None
        windows = [window for window, rows in history.rows.items() if rows.counted]
        if start is not None or end is not None:
            period = Period.named(history, start, end)
            dataset, within = Dataset.of_period(config.name, period), period.span
        elif all_windows or not windows:
            dataset = Dataset.of_history(config.name, history)
        else:
            newest = max((window for window in windows if window <= history.final), default=windows[-1])
            dataset = Dataset.of_period(config.name, Period.of_windows(history, newest, newest))
            if newest < windows[-1]:  # early labels are seldom typical, and would give false verdicts
                due = history.spec.calendar.label(history.final + 1)
                dataset = dataset.with_notes(f"Labels are still due from {due} on, so later windows are not judged.")
        estimates = Estimates.of(history, within)
        # While the store is open.
        tables, estimated = estimates.tables(), {brief: list(estimates.passages(brief)) for brief in (False, True)}
    audited, caveats = audit_of(_as_configured(dataset, publication)), [*dataset.caveats, *estimates.notes()]

    def passages(brief: bool) -> list[Passage]:
        return [*_open_alerts(publication), *audit_passages(audited.dataset, brief), *estimated[brief]]

    return replace(
        audited,
        tables={**audited.tables, **tables},
        passages=lambda: passages(brief=False),
        summary=lambda: passages(brief=True),
        about={"caveats": caveats} if caveats else {},
    )


def _open_alerts(publication: Publication) -> list[Passage]:
    """What is wrong now, warnings first, which a reader wants to know before any standing gap."""
    alerts = sorted(publication.open_alerts, key=lambda alert: alert.severity != "warning")
    standing = "A gap that has stood since the baseline raises no alert. The rest is how the groups stand."
    if not alerts:
        return [f"No alert is open. {standing}"]
    headline = f"Open now: {count_of(len(alerts), 'alert')}. `fairmon alerts` gives each in full, with what to do."
    return [Finding("", "", headline, tuple(alert.headline for alert in alerts[:_MOST_ALERTS])), standing]


def _as_configured(dataset: Dataset, publication: Publication) -> Dataset:
    noted = dataset.with_notes(*notes_on_settings(publication))
    return replace(noted, min_group_size=publication.config.min_group_size)
