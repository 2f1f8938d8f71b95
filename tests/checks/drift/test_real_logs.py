"""Quiet and power on public logs with real dates. `python -m benchmarks.testbed` measures more."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.testbed import real


@pytest.fixture(autouse=True)
def _files(shared_data):
    for name in ("flights", "stops", "survey"):
        shared_data(f"{name}.parquet")


@pytest.mark.parametrize(("log", "most"), list(zip(real.MAIN, [3, 5, 3], strict=True)), ids=["week", "day", "stops"])
def test_a_real_log_raises_few_alerts(log, most):
    assert len(log.drift_alerts()) <= most


@pytest.mark.parametrize("log", [real.FLIGHTS, real.STOPS], ids=["flights", "stops"])
def test_a_planted_rise_in_the_base_rate_is_found(log):
    onsets = log.onsets(3)
    planted = [
        log.planted("label shift", group, onsets[(3 * number + turn) % len(onsets)], 0)
        for number, group in enumerate(log.large_groups())
        for turn in (1, 6)
    ]
    assert np.mean(["base_rate_drift" in each.causes for each in planted]) >= 0.75


def test_groups_that_overlap_do_not_take_turns_at_one_alert():
    alerts = replace(real.FLIGHTS, window="day", end="2013-03-04").drift_alerts()
    lasted = [np.datetime64(each.resolved) - np.datetime64(each.opened) for each in alerts if each.resolved]
    assert min(lasted) >= np.timedelta64(14, "D")


def test_one_groups_evidence_opens_no_alert_on_groups_that_share_no_row_with_it(monkeypatch):
    # The spread of the scores moves in one intersection. With so small a least change, that is enough for an alert.
    monkeypatch.setattr("fairmon.checks.drift.scale.Scale.least_percentile", lambda self, min_change: min_change)
    alerts = replace(real.FLIGHTS, groups=(*real.FLIGHTS.groups, real.FLIGHTS.groups)).drift_alerts()
    assert [alert.group for alert in alerts if alert.opened == "2013-09-23"] == ["JFK & MQ"]


def test_groups_dealt_at_random_raise_next_to_nothing():
    assert sum(alerts for alerts, _ in real.STOPS.dealt_at_random(range(15))) <= 3


def test_a_gap_that_closes_over_decades_is_a_notice():
    log = replace(real.SURVEY, groups=("gender",))
    (women,) = [alert for alert in log.drift_alerts(log.rows[log.rows.window <= 30]) if alert.group == "Female"]
    assert (women.severity, women.causes) == ("notice", ("base_rate_drift",))
