"""Checks on the store as it stands, which are judged anew at every pass.

They find windows that differ from the source, missing validation sets, and rows that were left out or repeat.
"""

from collections.abc import Iterator
from dataclasses import replace

from fairmon.checks.findings import NoValidationSet, RepeatedRows, RowsLeftOut, StoreDiffers
from fairmon.checks.observations import Observation
from fairmon.core.groups import POPULATION
from fairmon.core.history import FEWEST_ROWS, LATE_POSITIVE, History
from fairmon.core.losses import harms


def store_differs(history: History) -> Observation:
    differences, label = sorted(history.differences.items()), history.spec.calendar.label
    if not differences:
        return Observation("data", "store_differs", POPULATION, history.ended)
    finding = StoreDiffers(tuple((label(window), why) for window, why in differences))
    return Observation("data", "store_differs", POPULATION, history.ended, finding, since=differences[0][0])


def no_validation_set(history: History) -> Observation:
    """Reports the unreadable validation sets of versions that still serve, as the newest window shows."""
    faults, since = history.validation_faults, history.ended
    if faults and "" not in faults and history.spec.version:
        since = max((window for window, rows in history.rows.items() if rows.counted >= FEWEST_ROWS), default=since)
        newest, column = history.load(since, since), history.spec.version
        faults = {name: why for name, why in faults.items() if newest.where(column, [name]).count.sum() >= FEWEST_ROWS}
    if not faults:
        return Observation("data", "no_validation_set", POPULATION, history.ended)
    stored = ("", *history.baseline_versions)
    finding = NoValidationSet(tuple((version, why, version in stored) for version, why in faults.items()))
    return Observation(
        "data", "no_validation_set", POPULATION, history.ended, finding, since=since, version=[*faults][-1] or None
    )


def rows_left_out(history: History) -> Iterator[Observation]:
    """A breach for the worst harmed group, and for the others of its attribute, which share no row with it.

    The stored figures stay in doubt until the rows are mended, so every stored window is judged on every pass.
    """
    accounts = {window: rows for window, rows in history.rows.items() if rows.counted}
    if history.spec.missing_is_negative:  # an event after the horizon then makes a negative, as it should
        for window, rows in accounts.items():
            if rows.losses:
                accounts[window] = replace(rows, losses=tuple(x for x in rows.losses if x.reason != LATE_POSITIVE))
    found = harms(accounts, history.spec, len(history.baseline.cells))
    for since, loss in found:
        if loss.attribute == found[0][1].attribute:
            subject = (loss.attribute, loss.group) if history.find((loss.attribute, loss.group)) else POPULATION
            yield Observation("data", "rows_left_out", subject, history.ended, RowsLeftOut(loss), since)


def repeated_rows(history: History) -> Iterator[Observation]:
    """A breach, until the config names the subject or says that there is none. Only the config defines a series."""
    if history.repeated_id and not history.spec.is_independent:
        finding, since = RepeatedRows(history.repeated_id), min(history.first_monitored, history.ended)
        yield Observation("data", finding.type, POPULATION, history.ended, finding, since)
