"""What an audit says where outcomes are repeated, one-sided or absent."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fairmon
from benchmarks.coverage import PAIRS
from benchmarks.outcomes.selective import verdicts
from fairmon.config.file import load_config
from fairmon.core.groups import lay_out
from fairmon.core.labels import BOTH_SIDES, labelled_side, labelled_sides
from fairmon.core.reasons import Reason
from fairmon.results.dataset import Dataset
from fairmon.stats.criteria import HOLDS
from fairmon.stats.measure import measure
from tests.simulate import weekly_log
from tests.support import cli, stored, write_config

COLUMNS = {"score": "score", "label": "label", "groups": "race"}
NEED_BOTH_SIDES = {"tpr", "fpr", "fnr", "mean_score_positive", "mean_score_negative"}


@pytest.fixture(scope="module")
def log():
    return weekly_log(weeks=2, rows=15_000, changed_from=0)


def undefined(table):
    return set(table[table.value.isna()].metric)


@pytest.mark.parametrize("overrides", [0, 0.03])
def test_with_outcomes_for_the_approved_only_error_rates_are_null_and_the_rest_says_whose_it_is(log, overrides):
    is_seen = (log.score < 0.5) | (log.id % 100 < 100 * overrides)
    result = fairmon.audit(log.assign(label=log.label.where(is_seen)), **COLUMNS)
    assert undefined(result.metrics) == NEED_BOTH_SIDES | {"ppv"}
    assert undefined(result.gaps) == NEED_BOTH_SIDES | {"ppv", "tension", "impact_ratio"}
    assert all("approved" in reason for reason in result.metrics[result.metrics.value.isna()].reason)
    judged = result.criteria.query("group == 'C'").set_index("criterion")
    assert judged.verdict.to_dict() == {
        "calibration": "violated",
        "sufficiency": "violated",
        "separation": "undetermined",
        "error_rate_parity": "undetermined",
        "demographic_parity": "violated",
    }
    assert judged.reason.str.contains("approved").fillna(False).tolist() == [True] * 4 + [False]
    expected = fairmon.audit(log[is_seen], **COLUMNS).metrics.query("metric == 'auroc'")
    np.testing.assert_allclose(result.metrics.value[expected.index], expected.value)
    text = repr(result)
    assert "Outcomes are known for the approved only" in text and "calibration among the approved" in text
    assert "threshold" not in text and "Recalibrating" not in text


@pytest.mark.parametrize("pair", PAIRS)
def test_no_verdict_contradicts_the_hidden_truth(pair):
    found = verdicts(PAIRS[pair], rows=2_000, overrides=0.02, runs=100, seed=0)
    assert max(wrong for wrong, _ in found.values()) <= 0.05
    assert found["error_rate_parity"][1] == found["separation"][1] == 0 < found["demographic_parity"][1]


def test_a_log_of_the_approved_alone_shows_no_parity(log):
    result = fairmon.audit(log[log.score < 0.5], **COLUMNS)
    parities = result.criteria[result.criteria.criterion.str.endswith("parity")]
    assert set(parities.verdict) == {"undetermined"} and parities.reason.str.contains("same decision").all()
    assert "by construction" in repr(result)


def test_each_window_is_judged_by_its_own_labels(log):
    later = log.time >= "2025-01-13"
    result = fairmon.audit(log.assign(label=log.label.mask(later & (log.score >= 0.5))), time="time", **COLUMNS)
    assert result.metrics.query("metric == 'tpr' and group == 'all'").value.isna().tolist() == [False, True]
    assert "no fair sample" in repr(result)


def test_labels_that_are_scarce_on_both_sides_are_not_one_sided(log):
    result = fairmon.audit(log.assign(label=log.label.where(log.id % 100 == 0)), time="time", window="hour", **COLUMNS)
    assert not result.metrics.reason.str.contains("one side").any() and not result.dataset.caveats


def figure(table, group, name):
    return table[(table.group == group) & (table.metric == name)].iloc[0]


@pytest.mark.parametrize("written_as", [np.nan, 0])
def test_one_group_whose_declined_have_no_outcome_has_no_error_rates(written_as):
    log = weekly_log(weeks=2, rows=15_000)
    result = fairmon.audit(
        log.assign(label=log.label.mask((log.race == "C") & (log.score >= 0.5), written_as)), **COLUMNS
    )
    for name in ("tpr", "fpr"):
        assert "one side" in figure(result.metrics, "C", name).reason
        assert "no fair sample" in figure(result.metrics, "all", name).reason
        assert figure(result.gaps, "B", name).value == figure(fairmon.audit(log, **COLUMNS).gaps, "B", name).value
    assert "different sides" in figure(result.gaps, "C", "auroc").reason
    assert set(result.criteria.query("group == 'C' and verdict == 'violated'").criterion) == {"demographic_parity"}
    assert "improve the model" not in repr(result) and "Some groups of race" in repr(result)


def test_declined_rows_that_are_written_as_negatives_count_as_unlabelled(log):
    written, empty = (
        fairmon.audit(log.assign(label=log.label.where(log.score < 0.5, x)), **COLUMNS) for x in (0, np.nan)
    )
    pd.testing.assert_frame_equal(written.metrics, empty.metrics)
    assert written.rows == empty.rows and "written as negatives" in repr(written)


@pytest.mark.parametrize("booked", [3, 5])
@pytest.mark.parametrize("settings", [{}, {"score_type": "rank", "decision": "approved", "favourable": "positive"}])
def test_the_declined_count_as_unlabelled_though_many_are_booked_anyway(log, booked, settings):
    log = log.assign(approved=log.score < 0.5)
    is_seen = log.approved | (log.id % 10 < booked)
    metrics = fairmon.audit(log.assign(label=log.label * is_seen), **COLUMNS, **settings).metrics
    assert "one side" in figure(metrics, "A", "tpr").reason
    assert figure(metrics, "all", "base_rate").value == pytest.approx(log.label[log.approved].mean())


@pytest.mark.parametrize(("who", "share", "value"), [("ABC", 7, 0.5), ("ABC", 1, 0.5), ("C", 5, 0.52)])
def test_a_fallback_score_at_the_threshold_is_not_taken_for_unseen_outcomes(log, who, share, value):
    log = log.assign(score=log.score.mask(log.race.isin(list(who)) & (log.id % 10 < share), value))
    metrics = fairmon.audit(log, **COLUMNS).metrics
    assert figure(metrics, "all", "tpr").value == pytest.approx((log.score[log.label == 1] >= 0.5).mean())


def test_uneven_weights_are_not_taken_for_unseen_outcomes(log):
    for seed in range(6):
        weighed = log[:10_000].assign(w=np.where(np.random.default_rng(seed).random(10_000) < 0.05, 50, 1))
        assert fairmon.audit(weighed, weight="w", **COLUMNS).rows["unlabelled"] == 0


def test_outcomes_for_the_approved_only_are_recognised_though_one_subject_has_most_rows(log):
    log = log.assign(who=log.id.where(log.id % 4 == 0, 0), label=log.label.mask(log.score >= 0.5))
    assert "one side" in figure(fairmon.audit(log, subject="who", **COLUMNS).metrics, "B", "tpr").reason


def test_one_group_whose_declined_are_booked_in_part_leaves_the_others_their_error_rates():
    log = weekly_log(weeks=2, rows=15_000)
    is_unseen = (log.race == "C") & (log.score >= 0.5) & (log.id % 10 >= 3)
    metrics = fairmon.audit(log.assign(label=log.label.mask(is_unseen, 0)), **COLUMNS).metrics
    assert "one side" in figure(metrics, "C", "tpr").reason
    assert figure(metrics, "A", "tpr").value == pytest.approx(
        (log.query("race == 'A' and label == 1").score >= 0.5).mean()
    )


def test_a_sample_with_few_of_the_approved_negatives_keeps_its_error_rates(log):
    is_thinned = (log.score < 0.5) & (log.label == 0)
    sample = log.assign(w=np.where(is_thinned, 2, 1))[~is_thinned | (log.id % 2 == 0)]
    tpr = figure(fairmon.audit(sample, weight="w", **COLUMNS).metrics, "all", "tpr")
    assert tpr.value == pytest.approx((log.score[log.label == 1] >= 0.5).mean())


@pytest.mark.parametrize("model", ["right", "perfect", "shuffled", "inverted in C"])
def test_a_model_whose_outcomes_are_all_seen_keeps_its_error_rates(log, model):
    changed = {
        "perfect": {"label": (log.score >= 0.5).astype(int)},
        "shuffled": {"score": np.random.default_rng(0).permutation(log.score)},
        "inverted in C": {"score": log.score.mask(log.race == "C", 1 - log.score)},
    }
    assert (
        fairmon.audit(log.assign(**changed.get(model, {})), **COLUMNS)
        .metrics.query("metric == 'tpr'")
        .value.notna()
        .all()
    )


def events_monitor(log, is_seen, folder):
    """A monitor of a log that lists the positives among the rows that were seen, and nothing else."""
    log.assign(label=log.label.where(is_seen & (log.label == 1))).to_parquet(folder / "log.parquet")
    config = write_config(folder, labels={"horizon": "1d", "missing": "negative"})
    fairmon.run(config, as_of="2025-03-12")
    tally, spec = stored(config)[1].pooled(), load_config(config).spec
    return tally, measure(tally, lay_out(spec, tally.cells, tally), spec)[1]


@pytest.mark.parametrize(("overrides", "of"), [(0, "ABC"), (0.03, "ABC"), (0.15, "B"), (0.15, "ABC")])
def test_in_a_table_of_events_the_declined_are_neither_negatives_nor_positives(overrides, of, tmp_path):
    log = weekly_log(weeks=9, rows=4_000)
    is_booked = (log.id % 100 < 100 * overrides) & log.race.isin(list(of))
    tally, race = events_monitor(log, (log.score < 0.5) | is_booked, tmp_path)
    assert labelled_side(tally) == 0
    assert tally.count[tally.label == 0].sum() == ((log.score < 0.5) & (log.label == 0)).sum()
    assert (race.criteria["calibration"].verdict == HOLDS).all()


def test_where_only_flagged_cases_are_investigated_recall_is_not_known(tmp_path):
    log = weekly_log(weeks=9, rows=500)
    _, race = events_monitor(log, log.score >= 0.5, tmp_path)
    assert (race.metrics["tpr"].reason == Reason.ONE_SIDED).all()
    np.testing.assert_allclose(race.metrics["ppv"].value[0], log[log.score >= 0.5].groupby("race").label.mean())


@pytest.mark.parametrize("negate", [False, True])
def test_three_against_six_percent_is_no_parity(negate):
    hired = np.concatenate([np.arange(20_000) < 1_200, np.arange(10_000) < 300]) ^ negate
    log = pd.DataFrame({"sex": np.repeat(["m", "f"], [20_000, 10_000]), "hired": hired})
    result = fairmon.audit(log, decision="hired", groups="sex", favourable="negative" if negate else "positive")
    parity = result.criteria.query("criterion == 'demographic_parity'").iloc[0]
    assert (parity.verdict, parity.tolerance) == ("violated", pytest.approx(0.01))
    assert "The impact ratio is 0.50" in repr(result)
    page = result._repr_html_()
    assert "impact ratio</th>" in page and "<td>0.500</td>" in page and "–" not in page


@pytest.mark.parametrize(
    ("columns", "defined"),
    [
        ({"score": "score"}, {"mean_score"}),
        ({"decision": "flag"}, set()),
        (
            {"decision": "flag", "label": "label"},
            {"tp", "fp", "tn", "fn", "base_rate", "tpr", "fpr", "fnr", "ppv", "npv", "label_coverage"},
        ),
    ],
)
def test_what_the_columns_can_show_is_unchanged_and_the_rest_is_null_with_a_reason(log, columns, defined):
    found = fairmon.audit(log.assign(flag=log.score >= 0.5), groups="race", **columns).metrics
    has_value = found.value.notna()
    assert set(found[has_value].metric) == defined | {"count", "selection_rate"}
    np.testing.assert_allclose(found.value[has_value], fairmon.audit(log, **COLUMNS).metrics.value[has_value])
    assert found.reason[~has_value].str.match("no (labels|scores)").all()


@pytest.mark.parametrize("form", ["csv", "pandas", "polars", "arrow"])
def test_an_id_that_repeats_becomes_the_subject(form, tmp_path):
    people = weekly_log(weeks=1, rows=300).rename(columns={"id": "StayID"})
    log = pd.concat([people] * 5).assign(branch_id=lambda rows: np.arange(len(rows)) % 41)
    log = log[["branch_id", *people]]
    log.to_csv(tmp_path / "log.csv", index=False)
    source = {"csv": tmp_path / "log.csv", "pandas": log, "polars": pl.from_pandas(log), "arrow": pa.table(log)}[form]
    found, named, declined = (fairmon.audit(source, subject=each, **COLUMNS) for each in (None, "StayID", "none"))
    assert "'StayID' repeat, so it is used as the subject" in repr(found)
    pd.testing.assert_frame_equal(found.metrics, named.metrics)
    without_id = fairmon.audit(log.rename(columns={"StayID": "patient_age"}), **COLUMNS)
    pd.testing.assert_frame_equal(declined.metrics, without_id.metrics)
    assert (found.metrics.upper - declined.metrics.upper).mean() > 0.02
    assert "subject" not in repr(named) + repr(declined) + repr(without_id)


def test_a_row_that_lacks_the_id_that_became_the_subject_still_counts():
    log = pd.concat([weekly_log(weeks=1, rows=300)] * 3, ignore_index=True)
    result = fairmon.audit(log.assign(id=log.id.where(log.index % 5 > 0)), **COLUMNS)
    assert "used as the subject" in repr(result)
    assert result.rows["labelled"] == 900


def test_declined_rows_written_as_negatives_are_found_where_positives_are_rare():
    rng = np.random.default_rng(0)
    score = 1 / (1 + np.exp(-rng.normal(-4, 1.6, 2_000)))
    log = pd.DataFrame({"score": score, "label": (rng.random(2_000) < score) & (score < 0.2), "race": "A"})
    assert "one side" in figure(fairmon.audit(log, threshold=0.2, **COLUMNS).metrics, "A", "tpr").reason


@pytest.mark.parametrize(
    ("people", "is_found"),
    [
        ("id % 30_000", True),  # two snapshots of a loan book
        ("id - (id >= 40_000) * (id % 10)", True),
        ("id - (id % 20 == 0) * (id % 200)", True),  # only in group D
        ("id - (id % 101 == 50) * 20", False),
    ],
)
def test_an_id_that_repeats_far_down_the_log_or_in_one_group_becomes_the_subject(people, is_found, tmp_path):
    log = weekly_log(weeks=2, rows=30_000)
    log["loan_id"] = log.eval(people)
    log = log.assign(race=np.where(log.loan_id % 20, "A", "D")).drop(columns="id")
    log.to_csv(tmp_path / "log.csv", index=False)
    for source in (tmp_path / "log.csv", log):
        assert ("'loan_id' repeat" in repr(fairmon.audit(source, **COLUMNS))) == is_found


def test_an_id_that_repeats_is_found_though_some_groups_are_empty_and_people_have_birthdays():
    log = weekly_log(weeks=1, rows=20_000).assign(patient_id=lambda log: log.id % 1_000)
    log["race"] = pd.Series(np.where(log.patient_id % 3, "A", "B")).mask(log.id % 97 == 0)
    log["age"] = 18 + log.patient_id % 60 + (log.id >= 10_000)
    groups = ["race", {"column": "age", "bands": [30, 60]}]
    assert "'patient_id' repeat" in repr(fairmon.audit(log, **COLUMNS | {"groups": groups}))


def reasons_of(log, metric, **settings):
    table = fairmon.audit(log, **COLUMNS, **settings).metrics.query("metric == @metric")
    return {(row.window, row.group): row.reason for row in table.itertuples() if np.isnan(row.value)}


@pytest.mark.parametrize(("label", "share"), [(1, 0.3), (1, 0.7), (0, 0.3)])
def test_a_group_whose_labels_are_empty_for_one_outcome_has_no_figure_that_needs_them(log, label, share):
    is_lost = (log.race == "C") & (log.label == label) & (log.id % 10 < 10 * share)
    for metric in ("base_rate", "calibration_bias"):
        found = reasons_of(log.assign(label=log.label.mask(is_lost)), metric)
        assert found["all", "C"] == Reason.BY_OUTCOME.text and ("all", "A") not in found


@pytest.mark.parametrize(("label", "tenths"), [(1, 2), (1, 10), (0, 1), (0, 3), (0, 10)])
def test_a_class_that_is_empty_in_every_group_leaves_no_figure_that_needs_labels(label, tenths):
    log = weekly_log(weeks=1, rows=15_000)
    log = log.assign(label=log.label.mask((log.label == label) & (log.id % 10 < tenths)))
    metrics = fairmon.audit(log, **COLUMNS).metrics.set_index("metric")
    assert set(metrics.reason[["base_rate", "ppv", "calibration_bias"]]) == {Reason.BY_OUTCOME.text}
    assert metrics.value["selection_rate"].iloc[0] == pytest.approx((log.score >= 0.5).mean())
    assert reasons_of(log, "base_rate", score_type="rank")["all", "A"] == Reason.BY_OUTCOME.text


def test_a_group_whose_labels_are_positive_or_empty_has_no_base_rate_though_its_scores_tell_nothing(log):
    log = log.assign(label=log.label.mask((log.race == "C") & (log.label == 0)), score=0.3)
    found = reasons_of(log, "base_rate")
    assert found["all", "C"] == Reason.BY_OUTCOME.text and ("all", "A") not in found


@pytest.mark.parametrize("percent", [4, 8])
def test_a_few_of_the_declined_without_a_label_are_not_taken_for_a_lost_class(log, percent):
    log = log.assign(label=log.label.mask((log.score >= 0.5) & (log.id % 100 < percent)))
    assert not reasons_of(log, "base_rate") | reasons_of(log, "calibration_bias", time="time", window="day")


def test_labels_that_are_positive_or_empty_give_no_base_rate_even_without_scores(log):
    log = log[:300].assign(label=log.label.where(log.label == 1), flag=log.score >= 0.5)
    metrics = fairmon.audit(log, decision="flag", label="label", groups="race").metrics
    assert figure(metrics, "A", "ppv").reason == figure(metrics, "A", "base_rate").reason == Reason.BY_OUTCOME.text


def test_labels_that_are_empty_for_the_decision_alone_keep_calibration_and_ppv(log):
    metrics = fairmon.audit(log.assign(label=log.label.mask((log.score >= 0.5) & (log.id % 10 < 4))), **COLUMNS).metrics
    assert figure(metrics, "all", "ppv").value == pytest.approx(log.label[log.score >= 0.5].mean(), abs=0.015)
    assert not {"ppv", "calibration_bias"} & undefined(metrics)


@pytest.mark.parametrize("whose", ["C", "ABC"])
def test_labels_that_are_missing_at_random_null_nothing(log, whose):
    is_lost = log.race.isin(list(whose)) & (np.random.default_rng(0).random(len(log)) < 0.4)
    found = reasons_of(log.assign(label=log.label.mask(is_lost)), "base_rate", time="time", window="day")
    # With too few of C, which has the higher scores, the labelled rows are no fair sample of everyone.
    assert {group for _, group in found} <= ({"all"} if whose == "C" else set())


@pytest.mark.parametrize("rows", ["score >= 0.5", "score < 0.5", "label == 1", "label == 0"])
def test_groups_that_are_empty_for_one_decision_or_class_have_no_rates(log, rows):
    is_blank = (log.eval(f"race == 'B' and {rows}") & (log.id % 10 < 4)) | (log.id % 199 == 0)
    result = fairmon.audit(log.assign(race=log.race.mask(is_blank)), **COLUMNS | {"groups": ["race", "sex"]})
    for name in ("selection_rate", "base_rate", "tpr"):
        assert figure(result.metrics, "B", name).reason == Reason.BLANK_GROUP.text
    assert set(result.criteria.query("group == 'B'").verdict) == {"undetermined"}
    assert figure(result.metrics, "B", "count").value == (log.race[~is_blank] == "B").sum()
    assert figure(result.metrics, "Male", "base_rate").value == pytest.approx(log.label[log.sex == "Male"].mean())


def test_every_analysis_knows_of_groups_that_are_empty_for_the_flagged(log):
    log = log.assign(race=log.race.mask((log.race == "B") & (log.score >= 0.5) & (log.id % 10 < 4)), new=log.score**0.3)
    impact = fairmon.impact(log, score="score", threshold=0.5, groups="race")
    assert impact.impact.rate.isna().all() and "empty mostly for one decision" in str(impact)
    assert np.isnan(figure(fairmon.thresholds(log, at=[0.1], **COLUMNS).thresholds, "B", "selection_rate").value)
    changes = fairmon.compare(log, **COLUMNS | {"score": ["score", "new"]}).changes
    assert np.isnan(figure(changes, "B", "selection_rate").after)


@pytest.mark.parametrize("chance", ["0.01", "0.3", "0.05 + 0.1 * score"])
def test_groups_that_are_empty_at_random_or_for_somewhat_riskier_people_keep_their_rates(log, chance):
    is_blank = np.random.default_rng(0).random(len(log)) < log.eval(chance)
    metrics = fairmon.audit(log.assign(race=log.race.mask(is_blank)), **COLUMNS).metrics
    assert not undefined(metrics)
    assert figure(metrics, "B", "base_rate").value == pytest.approx(log.label[log.race == "B"].mean(), abs=0.015)


@pytest.mark.parametrize("labelled", [5, 2])
def test_a_few_labels_missing_from_a_tiny_side_are_chance(labelled):
    assert labelled_sides(np.array([[31.0, labelled], [0, 0], [0, 7 - labelled]])[..., None])[0] == BOTH_SIDES


def test_a_very_good_model_with_cautious_scores_keeps_its_recall_of_one(log):
    label = (log.score + np.random.default_rng(0).normal(0, 0.03, len(log)) > 0.7).astype(int)
    assert figure(fairmon.audit(log.assign(label=label), **COLUMNS).metrics, "A", "tpr").value == 1


def test_declined_rows_that_come_to_be_written_as_negatives_count_as_unlabelled_from_then_on():
    log = weekly_log(weeks=4, rows=4_000)
    is_unseen = (log.race == "C") & (log.score >= 0.5) & (log.time >= "2025-01-20")
    written, empty = (
        fairmon.audit(log.assign(label=log.label.mask(is_unseen, x)), time="time", **COLUMNS) for x in (0, np.nan)
    )
    pd.testing.assert_frame_equal(written.metrics, empty.metrics)


@pytest.mark.parametrize(("rows", "who"), [("race == 'C'", ("C", None)), ("version == 'v2'", ("all", "v2"))])
def test_a_monitor_tells_of_outcomes_that_stop_being_seen_after_its_baseline(rows, who, tmp_path):
    log = weekly_log(weeks=11, rows=2_000)
    log["version"] = np.where(log.id % 4, "v1", "v2")
    log.assign(label=log.label.mask(log.eval(f"{rows} and score >= 0.5 and time >= '2025-03-10'"), 0)).to_parquet(
        tmp_path / "log.parquet"
    )
    config = write_config(tmp_path, columns={name: name for name in ("time", "score", "label", "version")})

    def faults():
        alerts = fairmon.run(config, as_of="2025-03-24").alerts
        return [(a["check"], a["group"], a["version"]) for a in alerts if a["kind"] == "data" and not a["resolved"]]

    assert faults() == [("unseen_outcomes", *who)]
    log.to_parquet(tmp_path / "log.parquet")
    assert faults() == []


@pytest.mark.parametrize(
    ("column", "rows", "written", "expected"),
    [
        ("race", "race == 'B' and label == 1 and id % 10 < 4", None, ["unknown_members"]),
        ("label", "score >= 0.5 and id % 10 < 6", 0, ["unseen_outcomes"]),
        ("label", "label == 1 and id % 12 == 0", np.nan, ["blank_outcomes"]),
        ("label", "label == 1 and id % 2 == 0", np.nan, ["label_coverage"]),
        ("label", "id % 30 == 0", np.nan, []),
        ("label", "score >= 0.5 and id % 14 == 0", np.nan, []),
        ("label", "race == 'C'", 0, ["unseen_outcomes"]),
        ("race", "id % 100 == 0", None, []),
        ("label", "id % 100 == 0", np.nan, []),
    ],
)
def test_a_monitor_tells_of_values_that_come_to_be_lost_unevenly(column, rows, written, expected, tmp_path):
    log = weekly_log(weeks=11, rows=3_000)
    spoiled = log.assign(**{column: log[column].mask(log.eval(f"{rows} and time >= '2025-03-10'"), written)})
    config = write_config(tmp_path)
    for source, checks in ((spoiled, expected), (log, [])):
        source.to_parquet(tmp_path / "log.parquet")
        alerts = fairmon.run(config, as_of="2025-03-24").alerts
        assert [each["check"] for each in alerts if each["kind"] == "data" and not each["resolved"]] == checks


def test_passes_and_a_backtest_agree_on_when_groups_were_empty(tmp_path):
    log = weekly_log(weeks=15, rows=500)
    is_blank = log.eval("race == 'B' and score >= 0.5 and '2025-03-10' <= time < '2025-03-24'")
    for name, days in (("often", ["03-10", "03-17", "04-07", "04-21"]), ("once", ["04-21"])):
        config = write_config(tmp_path / name)
        log.assign(race=log.race.mask(is_blank)).to_parquet(tmp_path / name / "log.parquet")
        alerts = [fairmon.run(config, as_of=f"2025-{day}").alerts for day in days][-1]
        found = [(each["since"], each["resolved"]) for each in alerts if each["check"] == "unknown_members"]
        assert found == [("2025-03-10", "2025-04-14")]


def test_a_monitor_whose_id_repeats_has_a_data_alert_until_the_config_answers(tmp_path):
    log = weekly_log(weeks=9, rows=300)
    log.assign(stay_id=log.race + log.sex + (log.id // 20).astype(str)).to_parquet(tmp_path / "log.parquet")
    columns = {name: name for name in ("time", "score", "label")}
    for subject, expected in [({}, [("repeated_rows", "warning")]), ({"subject": "none"}, [])]:
        alerts = fairmon.run(write_config(tmp_path, columns=columns | subject), as_of="2025-03-10").alerts
        assert [(each["check"], each["severity"]) for each in alerts if not each["resolved"]] == expected


def test_an_id_that_begins_to_repeat_is_found_and_a_later_file_does_not_clear_it(tmp_path):
    log = weekly_log(weeks=11, rows=300)
    week = log.id // 300
    log["stay_id"] = log.race + log.sex + np.where(week == 9, log.id // 20, -log.id).astype(str)
    config = write_config(tmp_path, source="*.parquet")
    for weeks, as_of, expected in [(range(9), "03-10", 0), ([9], "03-17", 1), ([10], "03-24", 1)]:
        log[week.isin(weeks)].to_parquet(tmp_path / f"{as_of}.parquet")
        alerts = fairmon.run(config, as_of=f"2025-{as_of}").alerts
        assert [each["check"] for each in alerts if not each["resolved"]] == ["repeated_rows"] * expected


def test_a_gate_does_not_pass_a_version_under_which_one_group_has_lost_its_outcomes(log, tmp_path):
    log = log.assign(version=np.where(log.id % 2, "v1", "v2"))
    is_unseen = (log.race == "C") & (log.score >= 0.5) & (log.version == "v2")
    log.assign(label=log.label.mask(is_unseen, 0)).to_parquet(tmp_path / "log.parquet")
    flags = ["--score=score", "--label=label", "--group=race", "--version-column=version", "--fail-on-widening=0.02"]
    assert "no fair sample" in cli("compare", tmp_path / "log.parquet", *flags, status=2).stderr


def test_pending_rows_whose_scores_have_drifted_null_nothing(tmp_path):
    log = weekly_log(weeks=12, rows=1_000)
    is_pending = log.time >= "2025-03-10"
    log = log.assign(label=log.label.mask(is_pending))
    assert not reasons_of(log.assign(score=log.score.mask(is_pending, log.score * 0.93)), "auroc")
    log.assign(score=log.score.mask(is_pending, log.score**0.9)).to_parquet(tmp_path / "log.parquet")
    config = write_config(tmp_path, labels={"horizon": "21d"})
    fairmon.run(config, as_of="2025-03-31")
    history, tally = stored(config)
    dataset = Dataset("m", history.spec, tally, history.attributes, history.total_rows, labels=history.labels)
    assert all(np.isfinite(each.metrics["auroc"].value).all() for each in dataset.overall)
