"""Labels that come late, and labels and attributes in other tables."""

import numpy as np
import pandas as pd
import pytest

import fairmon
from fairmon.sources.engines.duck import DuckDB
from tests.simulate import weekly_log
from tests.support import cli, cli_json, stored, write_config

COLUMNS = {"time": "time", "score": "score", "label": "label", "id": "id"}


def assert_same_tally(found, expected):
    found, expected = found.on_cells(expected.cells).merged(), expected.merged()
    np.testing.assert_array_equal(found.keys, expected.keys)
    np.testing.assert_allclose(found.sums, expected.sums, rtol=1e-10)


@pytest.mark.parametrize("arrangement", ["growing table", "label_time", "events only", "same table"])
def test_late_labels_raise_nothing_and_end_up_whole(arrangement, tmp_path):
    log = weekly_log(weeks=18)
    log["known"] = log.time + pd.to_timedelta(np.where(log.label == 1, 3, 29), unit="D")
    whole = write_config(tmp_path / "whole")
    log.to_parquet(tmp_path / "whole" / "log.parquet")
    fairmon.run(whole, as_of="2025-05-12")

    labels = {"horizon": "30d"} | ({} if arrangement == "same table" else {"source": "labels.csv"})
    labels |= {"missing": "negative"} if arrangement == "events only" else {}
    columns = COLUMNS | ({"label_time": "known"} if arrangement in ("label_time", "same table") else {})
    config = write_config(tmp_path, columns=columns, labels=labels)
    (log if arrangement == "same table" else log.drop(columns=["label", "known"])).to_parquet(tmp_path / "log.parquet")
    for monday in pd.date_range("2025-03-03", "2025-05-12", freq="7D"):
        arrived = log if "label_time" in columns else log[log.known <= monday]
        arrived = arrived[arrived.label == 1] if arrangement == "events only" else arrived
        arrived[["id", "label", "known"]].to_csv(tmp_path / "labels.csv", index=False)
        assert fairmon.run(config, as_of=monday).alerts == []

    history, tally = stored(config)
    assert history.ended - history.final == 5
    assert history.rows[history.ended].unlabelled > 500
    assert_same_tally(tally.between(0, history.final), stored(whole)[1].between(0, history.final))


def test_duplicates_and_conflicts_are_counted_never_multiplied(tmp_path):
    log = weekly_log(weeks=9, rows=200)
    pd.concat([log, log[:3]])[["id", "time", "score"]].to_parquet(tmp_path / "log.parquet")
    labels = pd.concat([log[:-4], log[10:15], log[20:22].assign(label=lambda rows: 1 - rows.label)])
    labels.assign(ref=labels.id.astype(float))[["ref", "label"]].to_csv(tmp_path / "labels.csv", index=False)
    people = pd.concat([log[:-1], log[30:35], log[40:41].assign(race="Z")])
    people[["id", "race", "sex"]].to_excel(tmp_path / "people.xlsx")
    settings = {"labels": {"source": "labels.csv", "id": "ref"}, "attributes": {"source": "people.xlsx"}}
    config = write_config(tmp_path, columns=COLUMNS, **settings)
    assert "5 duplicate ids in the labels" in " ".join(fairmon.run(config, as_of="2025-03-10").notes)
    document = cli_json("metrics", config)
    rejected = {"duplicate row": 3, "conflicting labels": 2, "conflicting attributes": 1}
    assert document["rows"] == {"read": 1_803, "labelled": 1_793, "unlabelled": 4, "rejected": rejected}
    assert {row["group"] for row in document["metrics"] if row["attribute"] == "race"} == {
        "A",
        "B",
        "C",
        "(missing)",
    }


def test_an_event_after_its_horizon_does_not_count(tmp_path):
    log = weekly_log(weeks=8, rows=100).assign(label=1)
    log["known"] = log.time + pd.to_timedelta(np.where(log.id % 4 == 0, 10, 11), unit="D")
    log.to_parquet(tmp_path / "log.parquet")
    config = write_config(
        tmp_path, columns=COLUMNS | {"label_time": "known"}, labels={"horizon": "10d", "missing": "negative"}
    )
    fairmon.run(config, as_of="2025-04-07")
    tally = stored(config)[1]
    assert np.bincount(tally.label, tally.count).tolist() == [600, 200]


def test_a_restatement_replaces_the_series_in_mlflow(tmp_path):
    from mlflow import MlflowClient

    log = weekly_log(weeks=9, rows=200)
    config = write_config(tmp_path, groups=["sex"], publish=["mlflow"])
    for rows, options in (
        (log.assign(label=log.label.where(log.index > 199, 0)), {}),
        (log, {"restate": "2025-01-06"}),
    ):
        rows.to_parquet(tmp_path / "log.parquet")
        assert fairmon.run(config, as_of="2025-03-10", **options).owed == []
    client = MlflowClient(f"sqlite:///{tmp_path}/.fairmon/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("loans").experiment_id], "tags.`fairmon.group` = 'all'")
    points = sorted(client.get_metric_history(run.info.run_id, "base_rate"), key=lambda point: point.step)
    assert [point.value for point in points] == pytest.approx(log.label.groupby(log.index // 200).mean().tolist())


@pytest.mark.parametrize("table", ["labels", "attributes"])
def test_a_join_that_matches_nobody_is_bad_input(table, tmp_path):
    log = weekly_log(weeks=9, rows=100)
    log.to_parquet(tmp_path / "log.parquet")
    log.assign(id=log.id.map("{:07}".format)).to_csv(tmp_path / "other.csv")
    with pytest.raises(fairmon.FairmonError, match=f"No id in the log's 'id' is found in 'id' of {table}.source"):
        fairmon.run(write_config(tmp_path, columns=COLUMNS, **{table: {"source": "other.csv"}}))


def test_dropped_attributes_and_erased_people_do_not_spoil_open_windows(tmp_path):
    log = weekly_log(weeks=12, rows=300)
    settings = {"labels": {"source": "labels.csv", "horizon": "60d"}, "attributes": {"source": "people.csv"}}
    config = write_config(tmp_path, columns=COLUMNS, **settings)

    def run(predictions, labels, people):
        predictions[["id", "time", "score"]].to_parquet(tmp_path / "log.parquet")
        labels[["id", "label"]].to_csv(tmp_path / "labels.csv")
        people[["id", "race", "sex"]].to_csv(tmp_path / "people.csv")
        fairmon.run(config, as_of="2025-03-31")
        return stored(config)[0]

    run(log, log[:3_000], log)
    erased = run(log.drop(3_100), log, log)
    assert (erased.total_rows.labelled, erased.total_rows.unlabelled) == (3_599, 0)
    assert run(log.drop(3_100), log, log[2_500:]).digests == erased.digests
    assert run(log.drop(3_100), log[2_500:], log).digests == erased.digests


@pytest.mark.parametrize(("spell", "respell"), [("{:04}", int), ("id-{:x}", lambda id: f"id-{id:X}")])
def test_ids_that_match_only_in_part_are_bad_input(spell, respell, tmp_path):
    log = weekly_log(weeks=9, rows=200)
    log.assign(id=log.id.map(spell.format)).drop(columns="label").to_parquet(tmp_path / "log.parquet")
    log.assign(id=log.id.map(respell))[["id", "label"]].to_csv(tmp_path / "labels.csv")
    config = write_config(tmp_path, columns=COLUMNS, labels={"source": "labels.csv"})
    with pytest.raises(fairmon.FairmonError, match="only in leading zeros or letter case"):
        fairmon.run(config)


def test_a_few_ids_that_miss_are_bad_input_if_they_are_one_groups(tmp_path):
    log = weekly_log(weeks=9, rows=200)
    log = log.assign(race=log.race.where(log.id % 40 > 0, "D"), id=log.id.map("id-{}".format))
    log.drop(columns="label").to_parquet(tmp_path / "log.parquet")
    config = write_config(tmp_path, columns=COLUMNS, labels={"source": "labels.csv"})
    log.assign(id=log.id.mask(log.race == "D", log.id.str.upper())).to_csv(tmp_path / "labels.csv")
    with pytest.raises(fairmon.FairmonError, match="for race = D, 45 differ"):
        fairmon.run(config, as_of="2025-03-10")
    log.assign(id=log.id.mask(log.index % 41 == 0, log.id.str.upper())).to_csv(tmp_path / "labels.csv")
    assert "44 differ" in " ".join(fairmon.run(config, as_of="2025-03-10").notes)


def test_ids_that_begin_to_miss_far_down_the_log_are_bad_input(tmp_path):
    log = weekly_log(weeks=9, rows=3_000)
    log["id"] = log.id.map("id-{}".format)
    log.drop(columns="label").to_parquet(tmp_path / "log.parquet")
    log.assign(id=log.id.mask(log.index >= 26_400, log.id.str.upper())).to_csv(tmp_path / "labels.csv")
    with pytest.raises(fairmon.FairmonError, match="for the week of 2025-03-03, 600 differ"):
        fairmon.run(write_config(tmp_path, columns=COLUMNS, labels={"source": "labels.csv"}), as_of="2025-03-10")


@pytest.mark.parametrize("misspelt", [0, 5])
def test_labels_with_text_ids_are_read_once(misspelt, tmp_path, monkeypatch):
    log = weekly_log(weeks=9, rows=200)
    log["id"] = log.id.map("id-{}".format)
    log.drop(columns="label").to_parquet(tmp_path / "log.parquet")
    labels = log.assign(id=log.id.mask(log.index < misspelt, log.id.str.upper()))[:-100]
    labels[["id", "label"]].to_parquet(tmp_path / "labels.parquet")
    config = write_config(tmp_path, columns=COLUMNS, labels={"source": "labels.parquet"})
    queries, stream, store = [], DuckDB.stream, DuckDB.store
    monkeypatch.setattr(DuckDB, "stream", lambda self, sql: queries.append(sql) or stream(self, sql))
    monkeypatch.setattr(
        DuckDB, "store", lambda self, view, sql, **how: queries.append(sql) or store(self, view, sql, **how)
    )

    notes = " ".join(fairmon.run(config, as_of="2025-03-10").notes)

    assert sum("labels.parquet" in sql and "read_parquet" in sql for sql in queries) == 1
    assert ("5 differ" in notes) == bool(misspelt)
    assert stored(config)[0].total_rows.unlabelled == 100 + misspelt


def test_ids_that_differ_in_case_may_be_different_people(tmp_path):
    log = weekly_log(weeks=9, rows=200)
    log["id"] = [f"{'aA'[number % 2]}{number // 2}" for number in log.id]
    log.drop(columns="label").to_parquet(tmp_path / "log.parquet")
    log.query("label == 1")[["id", "label"]].to_csv(tmp_path / "labels.csv")
    config = write_config(tmp_path, columns=COLUMNS, labels={"source": "labels.csv"})
    assert "not joined" not in " ".join(fairmon.run(config, as_of="2025-03-10").notes)
    assert stored(config)[0].total_rows.labelled == log.label.sum()


def test_a_mistyped_positive_label_does_not_make_all_rows_negative(tmp_path):
    log = weekly_log(weeks=9, rows=100)
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        log.drop(columns="label").to_excel(book, sheet_name="scores")
        log.query("label == 1").assign(label="Default")[["id", "label"]].to_excel(book, sheet_name="events")
    labels = {"source": "book.xlsx", "horizon": "1d", "missing": "negative"}
    settings = {"source": "book.xlsx", "columns": COLUMNS, "labels": labels}
    with pytest.raises(fairmon.FairmonError, match=r"all rows would be negative\. Did you mean 'default'"):
        fairmon.run(write_config(tmp_path, positive_label="defaulted", **settings))
    config = write_config(tmp_path, positive_label="default", **settings)
    fairmon.run(config, as_of="2025-04-07")
    tally = stored(config)[1]
    assert tally.count[tally.label == 1].sum() == log.label.sum()


def test_a_placeholder_for_a_label_time_is_rejected_unless_there_is_no_label(tmp_path):
    log = weekly_log(weeks=9, rows=200)
    log = log.assign(known=log.time.astype(str).where(log.id > 3, "9999-12-31"), label=log.label.where(log.id > 0))
    log.to_parquet(tmp_path / "log.parquet")
    config = write_config(tmp_path, columns=COLUMNS | {"label_time": "known"})
    fairmon.run(config, as_of="2025-03-10")
    rows = stored(config)[0].total_rows
    assert (rows.unlabelled, rows.rejected) == (1, {"bad label time": 3})


def test_metrics_shows_the_newest_window_whose_labels_are_in(tmp_path):
    weekly_log(weeks=12, rows=200).to_parquet(tmp_path / "log.parquet")
    config = write_config(tmp_path, labels={"horizon": "14d"})
    fairmon.run(config, as_of="2025-03-31")
    shown = cli("metrics", config)
    assert "1 week, 10 Mar 2025 to 16 Mar 2025\n" in shown.stdout
    assert "Labels are still due from 2025-03-17" in shown.stderr
