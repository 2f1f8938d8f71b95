"""Rows that were never followed up but are written as negatives, and sound logs that resemble them."""

import numpy as np
import pandas as pd
import pytest

import fairmon
from fairmon.stats.measure import measure
from tests.results.test_outcomes import COLUMNS, figure
from tests.simulate import weekly_log
from tests.support import stored, write_config


def rare_log(rows, seed=0):
    rng = np.random.default_rng(seed)
    score = 1 / (1 + np.exp(-rng.normal(-3, 1.4, rows)))
    log = pd.DataFrame({"score": score, "label": (rng.random(rows) < score).astype(int), "flag": score >= 0.3})
    return log.assign(race=rng.choice(["A", "B"], rows), id=np.arange(rows))


def unlabelled(log, **settings):
    return fairmon.audit(log, **COLUMNS | settings).rows["unlabelled"]


def unseen_alerts(config, *days):
    alerts = [fairmon.run(config, as_of=day).alerts for day in days][-1]
    return [(each["id"], each["since"], each["resolved"]) for each in alerts if each["check"] == "unseen_outcomes"]


def test_among_few_groups_sixteen_declined_rows_with_no_positive_are_no_chance():
    log = rare_log(4_000)
    own = pd.concat([log[~log.flag][:400], log[log.flag][:16].assign(label=0)]).assign(race="C")
    assert unlabelled(pd.concat([log, own]), threshold=0.3, subject="none") == 16


def test_chance_alone_takes_no_labels_from_many_small_groups():
    logs = (rare_log(30_000, seed).assign(race=lambda log: log.id % 200) for seed in range(5))
    assert not any(unlabelled(log, threshold=0.3) for log in logs)


@pytest.mark.parametrize("in_monitor", [False, True])
@pytest.mark.parametrize("is_seen", [False, True])
def test_those_whom_a_rule_declines_can_go_unseen_while_the_models_are_followed_up(is_seen, in_monitor, tmp_path):
    log = weekly_log(weeks=9, rows=1_000)
    by_rule = log.id % 10 == 0
    log = log.assign(flag=(log.score >= 0.5) | by_rule, score=log.score.mask(by_rule))
    written = log.assign(label=log.label.mask(by_rule & (not is_seen), 0))
    if in_monitor:
        written.to_parquet(tmp_path / "log.parquet")
        config = write_config(tmp_path, columns={n: n for n in ("time", "score", "label")} | {"decision": "flag"})
        assert not fairmon.run(config, as_of="2025-03-10").alerts
        history, tally = stored(config)
        metrics = measure(tally.pooled(), history.attributes, history.spec)[0].metrics
        tpr, bias = (metrics[name].value.item() for name in ("tpr", "calibration_bias"))
    else:
        metrics = fairmon.audit(written, decision="flag", **COLUMNS).metrics
        tpr, bias = (figure(metrics, "all", name).value for name in ("tpr", "calibration_bias"))
    assert tpr == pytest.approx(log.flag[log.label == 1].mean() if is_seen else np.nan, nan_ok=True)
    assert bias == pytest.approx((log.score - log.label).mean())


@pytest.mark.parametrize("unseen", [0, 3])
def test_a_large_log_shows_that_under_a_third_of_the_declined_are_unseen(unseen):
    log = rare_log(300_000)
    written = log.assign(score=log.score.round(3), label=log.label.mask(log.flag & (log.id % 10 < unseen), 0))
    tpr = figure(fairmon.audit(written, decision="flag", **COLUMNS).metrics, "all", "tpr")
    assert "one side" in tpr.reason if unseen else tpr.value == pytest.approx(log.flag[log.label == 1].mean())


@pytest.mark.parametrize(("flag", "one_in"), [(False, 10**6), (True, 50)])
def test_a_rule_that_clears_the_very_safe_or_flags_mostly_innocent_rows_keeps_their_labels(flag, one_in):
    log = weekly_log(weeks=2, rows=10_000)
    by_rule = log.id % 10 == 0
    log["label"] = log.label.mask(by_rule, (log.id // 10 % one_in == one_in - 1).astype(int))
    log = log.assign(flag=(log.score >= 0.5).mask(by_rule, flag), score=log.score.mask(by_rule))
    assert unlabelled(log, decision="flag") == 0


def test_one_vast_weight_ends_the_search():
    log = weekly_log(weeks=4, rows=500)
    log["w"] = np.where(log.index == (log.score[:500] - 0.49).abs().idxmin(), 999_999_999, 1)
    assert unlabelled(log, weight="w", time="time") == 0


def test_a_version_that_serves_people_of_little_risk_keeps_its_labels():
    log = weekly_log(weeks=2, rows=10_000)
    is_lite = log.id % 10 == 0
    log = log.assign(version=np.where(is_lite, "lite", "full"), label=log.label.mask(is_lite, 0))
    for settings in ({}, {"score_type": "rank"}):
        assert unlabelled(log.assign(score=log.score.mask(is_lite, 0.001)), version="version", **settings) == 0


def test_where_a_rule_declines_most_and_they_are_unseen_the_base_rate_is_not_that_of_the_approved():
    log = rare_log(10_000)
    by_rule = log.id % 2 == 0
    log = log.assign(flag=log.flag | by_rule, score=log.score.mask(by_rule), label=log.label.mask(by_rule, 0))
    result = fairmon.audit(log, decision="flag", **COLUMNS)
    assert "no fair sample" in figure(result.metrics, "A", "base_rate").reason and "approved only" not in repr(result)


def test_recall_is_not_known_where_only_the_flagged_are_investigated_and_they_have_no_score():
    log = rare_log(10_000)
    log = log.assign(score=log.score.mask(log.flag), label=log.label * log.flag)
    assert "one side" in figure(fairmon.audit(log, decision="flag", **COLUMNS).metrics, "A", "tpr").reason


@pytest.mark.parametrize("written_as", [0, np.nan])
def test_an_approved_side_that_is_all_positives_near_the_cut_off_ends_the_search(written_as):
    score = np.random.default_rng(0).random(20_000)
    log = pd.DataFrame({"score": score, "label": np.where(score < 0.5, score > 0.3, written_as), "race": "A"})
    assert unlabelled(log) == (score >= 0.5).sum()


@pytest.mark.parametrize("by", ["race", "product"])
def test_cut_offs_that_differ_are_not_taken_for_unseen_outcomes(by):
    log = weekly_log(weeks=2, rows=20_000)
    is_strict = log.race == "A" if by == "race" else log.id % 2 == 0
    odds = log.score / (1 - log.score) * np.exp(np.where(is_strict, 0.3, -0.3))
    assert (
        unlabelled(log.assign(score=odds / (1 + odds), flag=odds > np.where(is_strict, 0.5, 1)), decision="flag") == 0
    )


def test_a_weighted_sample_with_few_of_the_approved_negatives_keeps_its_labels():
    log = rare_log(200_000)
    is_thinned = ~log.flag & (log.label == 0)
    sample = log.assign(w=np.where(is_thinned, 200, 1))[~is_thinned | (log.id % 200 == 0)]
    assert unlabelled(sample, decision="flag", weight="w") == 0


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        ("time >= '2025-01-27'", {}),
        ("race == 'C' and time < '2025-01-13'", {"score_type": "rank"}),
        ("version == 'v2'", {}),
    ],
)
def test_windows_or_a_version_whose_labels_all_keep_a_default_of_zero_count_as_unlabelled(rows, settings):
    log = weekly_log(weeks=4, rows=4_000).assign(version=lambda log: np.where(log.id % 4, "v1", "v2"))
    is_unseen, settings = log.eval(rows), settings | {"time": "time", "version": "version"}
    assert unlabelled(log.assign(label=log.label.mask(is_unseen, 0)), **settings) == is_unseen.sum()


def test_a_group_that_never_has_a_positive_keeps_its_labels_and_so_does_a_quiet_week():
    log = weekly_log(weeks=4, rows=4_000)
    assert unlabelled(log.assign(label=log.label.mask(log.race == "C", 0)), time="time") == 0
    small = log[log.id % 50 == 0]
    assert unlabelled(small.assign(label=small.label.mask(small.time < "2025-01-13", 0)), time="time") == 0


def test_one_estimated_groups_unseen_outcomes_spoil_no_other_group():
    log, rng = weekly_log(weeks=2, rows=30_000), np.random.default_rng(0)
    p = rng.beta(0.3, 0.7, len(log))
    is_unseen = (rng.random(len(log)) < p) & (log.score >= 0.5)
    log = log.assign(p=p, q=1 - p, label=log.label.mask(is_unseen, 0))
    groups = [{"name": "origin", "probabilities": {"P": "p", "Q": "q"}}]
    result = fairmon.audit(log, **COLUMNS | {"groups": groups})
    assert "one side" in figure(result.metrics, "Q", "fpr").reason
    assert "violated" not in set(result.criteria.query("criterion == 'calibration'").verdict)


@pytest.mark.parametrize("settings", [{}, {"decision": "flag"}, {"time": "time"}])
@pytest.mark.parametrize("who", ["ABC", "C"])
def test_two_scores_are_compared_alike_whether_the_declined_are_empty_or_negatives(who, settings):
    log = weekly_log(weeks=2, rows=10_000).rename(columns={"score": "new"})
    log["old"] = (log.new + np.random.default_rng(0).normal(0, 0.15, len(log))).clip(0.01, 0.99)
    log["flag"] = log.old >= 0.5
    settings = COLUMNS | settings | {"score": ["old", "new"], "threshold": 0.5}
    written, empty = (
        fairmon.compare(log.assign(label=log.label.mask(log.flag & log.race.isin(list(who)), x)), **settings).changes
        for x in (0, np.nan)
    )
    pd.testing.assert_frame_equal(*(each[["metric", "before", "after", "reason"]] for each in (written, empty)))
    assert figure(written, "C", "auroc").value > 0.02


@pytest.mark.parametrize("other_threshold", [0.35, 0.5, 0.65])
def test_it_does_not_matter_which_of_two_scores_made_the_decisions(other_threshold):
    log = weekly_log(weeks=2, rows=10_000)
    log["other"] = (log.score + np.random.default_rng(0).normal(0, 0.15, len(log))).clip(0.01, 0.99)
    settings = COLUMNS | {"score": ["other", "score"], "threshold": [other_threshold, 0.5]}
    changes = fairmon.compare(log.assign(label=log.label.mask(log.score >= 0.5, 0)), **settings).changes
    base_rate = figure(changes, "all", "base_rate")
    assert base_rate.before == base_rate.after == pytest.approx(log.label[log.score < 0.5].mean())


def test_one_versions_approved_are_not_set_against_all_of_anothers_rows():
    log = weekly_log(weeks=2, rows=10_000).assign(version=lambda log: np.where(log.id % 2, "v1", "v2"))
    log["label"] = log.label.mask(log.eval("race == 'C' and score >= 0.5 and version == 'v2'"), 0)
    changes = fairmon.compare(log, version="version", **COLUMNS).changes
    assert np.isnan([figure(changes, "C", name).value for name in ("auroc", "base_rate")]).all()
    assert abs(figure(changes, "A", "auroc").value) < 0.03


@pytest.mark.parametrize(
    ("rows", "start", "end"),
    [
        ("score >= 0.5 and race == 'B'", "10-06", "11-03"),  # across the start of a span
        ("score >= 0.5 and id % 10 < 9", "03-31", "05-26"),
    ],
)
def test_unseen_outcomes_stay_an_alert_long_after_they_have_ended(rows, start, end, tmp_path):
    log = weekly_log(weeks=90, rows=400)
    is_unseen = log.eval(f"{rows} and '2025-{start}' <= time < '2025-{end}'")
    found = []
    for name, days in (("often", [f"2025-{end}", "2026-02-02"]), ("once", [])):
        config = write_config(tmp_path / name)
        log.assign(label=log.label.mask(is_unseen, 0)).to_parquet(tmp_path / name / "log.parquet")
        found += unseen_alerts(config, *days, "2026-09-28")
    assert [each[1:] for each in found] == [(f"2025-{start}", None)] * 2 and found[0] == found[1]
    log.to_parquet(tmp_path / "once" / "log.parquet")
    assert unseen_alerts(config, "2026-09-28")[0][2]


def test_a_groups_alert_stays_when_everyones_outcomes_go_unseen_later(tmp_path):
    log, config = weekly_log(weeks=14, rows=1_000), write_config(tmp_path)
    is_unseen = log.eval("score >= 0.5 and (time >= '2025-03-31' or (race == 'C' and time >= '2025-03-10'))")
    log.assign(label=log.label.mask(is_unseen, 0)).to_parquet(tmp_path / "log.parquet")
    found = unseen_alerts(config, "2025-03-24", "2025-04-14")
    assert [each[1:] for each in found] == [("2025-03-10", None), ("2025-03-31", None)]


def test_a_baseline_that_gains_its_outcomes_shows_that_later_windows_lack_them(tmp_path):
    log, config = weekly_log(weeks=60, rows=300), write_config(tmp_path)
    for seen_until, expected in (("2025-01-01", []), ("2025-03-10", ["2025-03-10"])):
        is_unseen = (log.score >= 0.5) & (log.time >= seen_until)
        log.assign(label=log.label.mask(is_unseen, 0)).to_parquet(tmp_path / "log.parquet")
        assert [since for _, since, _ in unseen_alerts(config, "2026-03-02")] == expected


def test_a_validation_set_with_all_its_outcomes_is_a_fair_baseline_for_the_approved(tmp_path):
    log = weekly_log(weeks=12, rows=2_000)
    log[:8_000].to_parquet(tmp_path / "validation.parquet")
    log[8_000:].assign(label=log.label.mask(log.score >= 0.5)).to_parquet(tmp_path / "log.parquet")
    config = write_config(tmp_path, baseline={"source": "validation.parquet"})
    assert not fairmon.run(config, as_of="2025-03-31").alerts
