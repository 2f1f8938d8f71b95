"""Data alerts and standing limits, as timelines. Week 1 is the first after the baseline."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.testbed.world import (
    RACES,
    Change,
    Log,
    World,
    constant_scores,
    label_shift,
    labels_lost,
    score_shift,
    share_times,
)
from fairmon.alerts import State, assess
from fairmon.core.tally import LABEL, UNLABELLED
from tests.alerts.test_lifecycle import passes, with_baseline


def story(*changes, seed=1, **world):
    """Each alert's check and group, and the windows in which it opened and resolved."""
    log = World(**{"windows": 16, **world}, changes=changes).draw(seed)
    calendar, first = log.world.config.spec.calendar, log.world.first
    number = {calendar.label(first + index): index + 1 for index in range(log.world.windows)}
    state, _ = assess(log.history(), log.world.config, State())
    return [(alert.check, alert.group, number[alert.opened], number.get(alert.resolved)) for alert in state.alerts]


def no_rows(first, last):
    return Change(share_times(0), first=first, last=last)


def test_an_empty_week_opens_an_alert_and_the_next_rows_resolve_it():
    assert story(no_rows(3, 5)) == [("no_new_rows", "all", 4, 7)]


def test_a_silence_must_outlast_settle():
    assert story(no_rows(3, 5), settings={"window": "day"}) == []
    assert story(no_rows(3, 6), settings={"window": "day"}) == [("no_new_rows", "all", 7, 8)]


def test_a_silence_must_outlast_the_baselines_own():
    settings = {"window": "day", "settle": "0"}
    weekends = [no_rows(saturday, saturday + 1) for saturday in (-9, -2, 5)]
    assert story(*weekends, baseline=14, settings=settings) == []
    assert story(*weekends, no_rows(12, 15), baseline=14, settings=settings) == [("no_new_rows", "all", 15, None)]


def test_low_volume_holds_nothing_back():
    assert story(Change(share_times(0.1)), Change(score_shift(1.5), "A", first=2)) == [("drift", "A", 3, None)]


def test_constant_scores_hold_back_drift_and_limits_even_afterwards():
    settings = {"alerts": {"limits": {"auroc": {"min": 0.7}}}}
    assert story(Change(constant_scores, first=2, last=4), settings=settings) == [("constant_scores", "all", 3, 6)]


def test_scores_that_were_always_nearly_constant_are_no_fault():
    assert story(Change(constant_scores, first=-13)) == []


@pytest.mark.parametrize("race", [None, "C"])
def test_a_fall_in_coverage_holds_back_the_drift_that_it_would_fake(race):
    assert story(Change(labels_lost(0.7, 0.0), race, first=2, last=6)) == [("label_coverage", race or "all", 3, 11)]


def test_scores_and_other_groups_are_still_watched_while_labels_are_missing():
    changes = (
        Change(labels_lost(1, 1), "C"),
        Change(score_shift(1), "C", first=3),
        Change(label_shift(0.2), "B", first=5),
    )
    assert story(*changes) == [
        ("label_coverage", "C", 1, None),
        ("drift", "C", 4, None),
        ("drift", "B", 6, None),
    ]


def test_coverage_that_differs_by_group_is_reported_until_it_evens_out():
    assert story(Change(labels_lost(0.5, 0.5), "B", first=-13, last=4)) == [("uneven_labels", "B", 1, 6)]
    assert story(Change(labels_lost(0.5, 0.5), first=-13)) == []


def test_labels_that_are_still_due_raise_nothing():
    """Positives are labelled at once and negatives after four weeks, so recent weeks look all positive."""
    log = World(windows=12, settings={"labels": {"horizon": "30d"}}).draw(1)
    state = State()
    for week in range(-2, 13):
        due = (log.tally.label == 0) & (log.tally.window > log.world.first + week - 5)
        so_far = Log(log.world, log.tally.with_key(LABEL, np.where(due, UNLABELLED, log.tally.label)))
        state, _ = passes(so_far, [week], state)
    assert state.alerts == ()
    hasty = replace(log.world, settings={}).config
    assert [alert.check for alert in passes(so_far, [12], config=hasty)[0].alerts] == ["label_coverage"]


def test_a_new_group_is_no_drift_but_a_recoded_column_is_reported():
    races = {**RACES, "new": (0.2, 2.0)}
    unseen = Change(share_times(0), "new", first=-13, last=2)
    assert story(unseen, races=races) == []
    recoded = Change(share_times(20), "new", first=5, last=7)
    assert story(unseen, recoded, races=races) == [("new_groups", "all", 6, 9)]


def limits(**bounds):
    return {"groups": ["race"], "alerts": {"limits": bounds}}


def test_a_limit_opens_when_the_breach_is_shown_and_resolves_when_it_is_shown_kept():
    told = story(Change(score_shift(1), "D", first=2, last=5), rows=50_000, settings=limits(**{"gap/fpr": 0.15}))
    assert [each for each in told if each[0] != "drift"] == [("gap/fpr", "D", 3, 7)]


def test_a_figure_that_sits_on_its_limit_opens_nothing():
    """Every race has a base rate of exactly one half."""
    races = {race: (share, 0.0) for race, (share, _) in RACES.items()}
    settings = limits(base_rate={"max": 0.5})
    assert sum(len(story(seed=seed, races=races, settings=settings)) for seed in range(8)) <= 1


def test_a_small_group_gathers_evidence_of_a_breach_over_windows():
    races = {"A": (0.99, -1.0), "B": (0.01, 0.5)}
    ((check, group, opened, _),) = story(races=races, settings=limits(base_rate={"max": 0.45}))
    assert (check, group) == ("base_rate", "B")
    assert 1 < opened <= 8


def test_a_limit_on_a_count_or_a_ratio():
    assert story(settings=limits(count={"min": 200})) == [("count", "E", 1, None)]
    settings = {**limits(**{"gap/impact_ratio": {"min": 0.88}}), "favourable": "negative"}
    assert story(rows=200_000, settings=settings) == [("gap/impact_ratio", "C", 1, None)]


@pytest.mark.parametrize("edit", [{"favourable": "positive"}, {"false_alarms_per_year": 1e-4}])
def test_after_an_edit_the_limits_stand_as_in_a_backtest(edit):
    def assessed(state, favourable="negative", false_alarms_per_year=1):
        alerts = {"limits": {"gap/impact_ratio": {"min": 0.88}}, "false_alarms_per_year": false_alarms_per_year}
        settings = {"groups": ["race"], "favourable": favourable, "alerts": alerts}
        log = World(2_000, windows=8, settings=settings).draw(1)  # so few rows that the budget decides
        return assess(log.history(), log.world.config, state)[0]

    def breached(state):
        return [alert.group for alert in state.alerts if alert.kind == "limit" and not alert.resolved]

    before = assessed(State())
    assert breached(before) == ["C"]
    assert breached(assessed(before, **edit)) == breached(assessed(State(), **edit)) == []


def test_a_limit_outlives_a_move_of_the_baseline_and_closes_when_it_is_removed():
    log = World(windows=16, settings=limits(count={"min": 200})).draw(1)
    state, timeline = passes(log, [10])
    assert timeline == [(10, "opened", "E")]
    state, timeline = passes(log, [10, 11], state, with_baseline(log.world, 1, 10))
    assert timeline == []
    assert passes(log, [11], state, replace(log.world, settings={"groups": ["race"]}).config)[1] == [
        (11, "resolved", "E")
    ]
