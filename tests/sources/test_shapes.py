"""Logs that need more than their columns' names: computed columns, batches, counts, sheets and odd times."""

import base64
import json
import re
import shlex

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import fairmon
from fairmon import FairmonError
from tests.sources.reading import LOG, assert_reads, read
from tests.support import cli


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def saved(frame, folder, form):
    if form == "frame":
        return frame
    path = folder / f"log.{form}"
    if form == "sqlite":
        frame.to_sql("log", url := f"sqlite:///{path}")
        return {"url": url, "table": "log"}
    if form == "jsonl":
        frame.to_json(path, orient="records", lines=True, double_precision=15, date_format="iso")
    else:
        getattr(frame, f"to_{form}")(path, index=False)
    return path


def batches(log, sizes=(1, 2, 7)):
    """As a KServe endpoint logs them."""
    edges = np.cumsum(np.resize(sizes, len(log)))
    return [
        {
            "request": {"instances": [{"race": race} for race in rows.race]},
            "response": {"predictions": [[1 - score, score] for score in rows.score]},
            "labels": rows.label.astype(int).tolist(),
        }
        for _, rows in log.groupby(np.searchsorted(edges, np.arange(len(log)), "right"))
    ]


BATCH = {"score": "response.predictions[*][1]", "label": "labels[*]", "groups": "request.instances[*].race"}


@pytest.mark.parametrize("form", ["frame", "csv", "parquet", "jsonl", "sqlite"])
def test_computed_columns_may_replace_a_column_use_each_other_and_be_filtered_on(tmp_path, form):
    log = LOG.assign(score=LOG.score * 100, status=np.where(LOG.label, 3, 1)).drop(columns="label")
    compute = {"score": "score / 100", "late": "status - 1", "label": "late IN (2, 4)", "unused": "no_such + 1"}
    assert_reads(saved(log, tmp_path, form), LOG[LOG.score > 0.2], compute=compute, where="score > 0.2")


def test_a_row_on_which_an_expression_fails_is_rejected_and_spacing_is_not(tmp_path):
    log = LOG.assign(pct=(LOG.score * 100).astype(object)).drop(columns="score")
    log.loc[5, "pct"] = "oops"
    text = log.to_csv(index=False)
    (path := tmp_path / "log.csv").write_text(text + ",,,,\n" + text)
    reading = read(path, "p", compute={"p": "pct / 100"}, where="p >= 0")
    assert (reading.total.read, reading.total.rejected) == (400, {"malformed row": 2})


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("scor / 100", "no column 'scor'.*Did you mean 'score'"),
        ("score /", "SQL for 'score' in `compute` is wrong"),
        ("1); SELECT (1", "one expression"),
        ("(SELECT 1)", "from its row alone"),
        ("random()", "from its row alone"),
        ("no_such(score)", "no_such"),
    ],
)
def test_a_wrong_expression_is_refused_and_never_falls_back_on_the_column(tmp_path, sql, message):
    with pytest.raises(FairmonError, match=message):
        read(saved(LOG, tmp_path, "csv"), compute={"score": sql})


def test_a_percent_sign_is_not_divided_twice():
    assert_reads(LOG.assign(pct=(LOG.score * 100).astype(str) + "%"), score="p", compute={"p": "pct / 100"})


def test_the_recipe_for_hmda(tmp_path):
    actions = [1] * 50 + [2] * 10 + [3] * 40 + [4] * 9 + [1] * 30 + [3] * 70 + [6] * 5
    path = saved(pd.DataFrame({"derived_race": ["a"] * 109 + ["b"] * 105, "action_taken": actions}), tmp_path, "csv")
    table = fairmon.impact(
        path,
        groups="derived_race",
        where="action_taken IN (1, 2, 3)",
        compute={"approved": "action_taken IN (1, 2)"},
        decision="approved",
    ).impact
    assert table.impact_ratio.tolist() == pytest.approx([1, 0.5])


@pytest.mark.parametrize("as_frame", [False, True])
def test_the_recipe_for_a_sagemaker_capture(tmp_path, as_frame):
    records = [
        {
            "captureData": {
                "endpointInput": {"encoding": "CSV", "data": f"41,{row.race},0.3"},
                "endpointOutput": {"data": base64.b64encode(json.dumps({"p": row.score}).encode()).decode()},
            },
            "label": int(row.label),
        }
        for row in LOG.itertuples()
    ]
    compute = {
        "race": "split_part(captureData.endpointInput.data, ',', 2)",
        "output": "decode(from_base64(captureData.endpointOutput.data))",
    }
    source = pd.DataFrame(records) if as_frame else write_lines(tmp_path / "capture.jsonl", records)
    assert_reads(source, score="output.p", compute=compute)


@pytest.mark.parametrize("form", ["frame", "parquet", "jsonl"])
def test_the_recipe_for_a_kserve_batch(tmp_path, form):
    source = saved(pd.DataFrame(batches(LOG)), tmp_path, form)
    assert_reads(source, **BATCH)
    assert_reads(source, **BATCH | {"score": "p"}, compute={"p": '1 - "response.predictions[*][0]"'})
    for fixed in ({"groups": "request.instances[0].race"}, {"label": "labels[0]"}):
        with pytest.raises(FairmonError, match=r"write '.*\[\*\]"):
            read(source, **BATCH | fixed)


def test_lists_that_differ_in_length_and_records_without_them_are_rejected(tmp_path):
    records = batches(LOG, [2])
    records[0]["labels"].pop()
    del records[1]["labels"]
    empty = {"request": {"instances": []}, "response": {"predictions": []}}
    total = read(write_lines(tmp_path / "log.jsonl", [*records, {"error": "timeout"}, empty]), **BATCH).total
    assert (total.labelled, total.unlabelled, total.rejected) == (196, 2, {"malformed row": 2, "bad score": 1})


def test_a_fixed_position_is_read_where_each_request_has_one_prediction(tmp_path):
    fixed = {role: name.replace("*", "0") for role, name in BATCH.items()}
    assert_reads(write_lines(tmp_path / "log.jsonl", batches(LOG, [1])), **fixed)


@pytest.mark.parametrize("weight", [None, "w"])
def test_a_table_of_counts_gives_what_its_rows_would(tmp_path, weight):
    log = LOG.assign(score=LOG.score.round(1), w=1 + LOG.id % 2)[["score", "label", "race", "w"]]
    table = log.value_counts().reset_index(name="people")
    table.loc[len(table)] = [0.5, 1, "nobody", 1, 0]
    path, settings = saved(table, tmp_path, "csv"), {"score": "score", "groups": "race", "weight": weight}
    rows, counts = (
        fairmon.audit(log, label="label", **settings),
        fairmon.audit(path, label="label", count="people", **settings),
    )
    pd.testing.assert_frame_equal(counts.metrics, rows.metrics)
    pd.testing.assert_frame_equal(
        fairmon.impact(path, count="people", **settings).impact, fairmon.impact(log, **settings).impact
    )


def test_a_count_costs_nothing_and_one_that_is_withheld_is_refused():
    table = pd.DataFrame({"race": list("aabb"), "hired": [1, 0, 1, 0], "n": [6e9, 4e9, 3e9, 7e9]})
    settings = {"decision": "hired", "groups": "race", "count": "n"}
    assert fairmon.impact(table, **settings).impact.impact_ratio.tolist() == pytest.approx([1, 0.5])
    with pytest.raises(FairmonError, match="'n' must hold a whole number"):
        fairmon.impact(table.assign(n=["600", "400", "<5", "700"]), **settings)


def test_sheets_are_read_as_one_log_whatever_the_order_of_their_columns(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        LOG[:80].to_excel(book, sheet_name="2025 Jan")
        LOG[80:].iloc[:, ::-1].to_excel(book, sheet_name="2025 Feb", startrow=2)
    assert_reads(path, LOG[80:], sheet="2025 feb")
    assert_reads(path, sheet=["2025 Jan", "2025*"])
    for sheet, message in ((None, "--sheet"), ("2025 Mar", "no sheet '2025 Mar'")):
        with pytest.raises(FairmonError, match=message):
            read(path, sheet=sheet)


def windows(source, window):
    return {start: rows.read for start, rows in read(source, time="time", window=window).rows.items()}


@pytest.mark.parametrize("unit", ["h", "D", "W", "M", "Q-MAR", "Y"])
def test_a_period_is_read_as_its_start(tmp_path, unit):
    periods = pd.period_range("2025-01-06", periods=4, freq=unit).repeat(50)
    path = saved(LOG.assign(time=periods), tmp_path, "parquet")
    expected = windows(LOG.assign(time=periods.start_time), "hour")
    assert windows(path, "hour") == windows(pq.read_table(path), "hour") == expected


@pytest.mark.parametrize("form", ["frame", "csv"])
def test_dates_with_an_hour_are_told_from_epoch_seconds(tmp_path, form):
    times = pd.date_range("2025-03-06", periods=len(LOG), freq="7777s")
    source = saved(LOG.assign(time=times.strftime("%Y%m%d%H").astype(int)), tmp_path, form)
    assert windows(source, "day") == windows(LOG.assign(time=times), "day")
    times += pd.DateOffset(years=9)  # whose seconds have the size of such dates
    with pytest.raises(fairmon.FairmonError, match=f"in the future, up to {times[-1]:%Y-%m-%d}"):
        windows(saved(LOG.assign(time=times.as_unit("s").asi8), tmp_path, form), "day")


@pytest.mark.parametrize("spelling", ["%G-W%V", "%Gw%V"])
def test_iso_weeks_are_read_as_their_mondays(spelling):
    times = pd.date_range("2020-12-14", "2021-01-31", periods=len(LOG))  # 2020 has a week 53, which ends in 2021
    assert windows(LOG.assign(time=times.strftime(spelling)), "week") == windows(LOG.assign(time=times), "week")


def test_a_week_that_the_year_does_not_have_is_a_bad_time():
    log = LOG.assign(time=["2025-W53"] + ["2025-W52"] * (len(LOG) - 1))
    rows = fairmon.audit(log, score="score", label="label", groups="race", time="time").rows
    assert rows["rejected"] == {"bad time": 1}


@pytest.mark.parametrize(("no", "yes", "third"), [(0, 1, 2), ("Denied", "Approved", "Counter offer")])
def test_a_third_decision_is_refused_with_flags_that_work(tmp_path, no, yes, third):
    log = pd.DataFrame({"race": list("ab") * 400, "the action": [yes] * 364 + [third] * 36 + [no] * 400})
    command = "impact", saved(log, tmp_path, "csv"), "--group", "race"
    refusal = cli(*command, "--decision", "the action", "--positive-decision", yes, status=2).stderr
    flags = shlex.split(re.search(r"--compute .* --decision \w+", refusal, re.DOTALL)[0])
    found = json.loads(cli(*command, *flags, "--json").stdout)
    assert [row["selected"] for row in found["impact"]] == [200, 200]


def test_the_reference_stands_for_the_most_people():
    log = LOG.assign(race=["a"] * 150 + ["b"] * 50, w=[1] * 150 + [9] * 50)
    assert set(fairmon.audit(log, score="score", groups="race", weight="w").gaps.reference) == {"b"}


def test_names_that_would_collide_differ_and_can_be_the_reference():
    log = LOG.assign(a=["R & D", "R"] * 100, b=["East", "D & East"] * 100)
    result = fairmon.audit(log, score="score", groups=[["a", "b"]], reference={"a & b": '"R & D" & East'})
    assert set(result.metrics.group) == {"all", '"R & D" & East', 'R & "D & East"', "R & East", "R & D & D & East"}
    assert set(result.gaps.reference) == {'"R & D" & East'}


def test_a_name_has_a_limit_and_cannot_turn_the_terminal_around(tmp_path):
    with pytest.raises(FairmonError, match="1,001 characters"):
        read(LOG.assign(race="x" * 1001))
    path = saved(LOG.assign(race=["a\u202eb", "c\x1b[2J\u2067"] * 100), tmp_path, "csv")
    shown = cli("audit", path, "--score", "score", "--label", "label", "--group", "race")
    assert "a\ufffdb" in shown.stdout
    assert not {"\u202e", "\u2067", "\x1b"} & {*shown.stdout, *shown.stderr}


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("greatest(a, b)", ["10", "25"]),
        ("least(a, 10)", ["10", "9"]),
        ("a // 10", ["0", "2"]),
        ("abs(signed) + point", ["2", "3"]),
        ("CAST(pct AS DOUBLE) / 100 = 0.5", ["false", "true"]),
        ("coalesce(nullif(a, 'none'), 'unknown')", ["25", "9"]),
        ("CASE WHEN a > 10 THEN b ELSE 'other' END", ["3", "other"]),
        ("release", ["1.1", "1.10"]),
        ("year(born)", ["1980", "1999"]),
    ],
)
def test_an_expression_takes_text_for_what_it_holds(tmp_path, sql, expected):
    path = tmp_path / "log.csv"
    path.write_text(
        "score,label,a,b,signed,point,pct,release,born\n"
        "0.2,0,9,10,+1.5,.5,50%,1.1,1980-03-01\n0.7,1,25,3,-2.75,.25,7%,1.10,1999-12-31\n"
    )
    for source in [path, pd.read_csv(path)][: 2 if "born" in sql else 1]:
        assert sorted(read(source, compute={"race": sql}).tally.cells) == [(each,) for each in expected]


@pytest.mark.filterwarnings("ignore:Period")
@pytest.mark.parametrize(("unit", "form"), [("B", "parquet"), ("Q", "csv"), ("W", "csv")])
def test_periods_keep_their_start_in_files(tmp_path, unit, form):
    log = LOG.assign(time=pd.period_range("2025-01-01", periods=len(LOG), freq=unit))
    days = read(saved(log, tmp_path, form), time="time", window="day").rows
    assert list(days) == list((log.time.dt.start_time - pd.Timestamp(0)).dt.days)


def test_a_count_may_have_a_thousands_separator(tmp_path):
    (path := tmp_path / "log.csv").write_text('score,label,race,n\n0,0,a,"1,220"\n1,1,a,80\n')
    assert read(path, count="n").total.read == 1300


def test_all_sheets_leaves_out_one_of_notes(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        pd.DataFrame({"About": ["Exported on Monday"]}).to_excel(book, sheet_name="Notes", index=False)
        for name, rows in {"January": LOG[:80], "February": LOG[80:]}.items():
            rows[["score", "label", "race"]].to_excel(book, sheet_name=name, index=False)
    assert "'Notes'" in assert_reads(path, sheet="*").notes[0]


def test_a_two_digit_year_before_a_months_name_is_refused():
    with pytest.raises(FairmonError, match="begin with their two-digit year"):
        read(LOG.assign(time=LOG.time.dt.strftime("%y-%b-%d")), time="time")
    for times in (LOG.time, pd.date_range("2005-01-01", periods=len(LOG), freq="MS").to_series(index=LOG.index)):
        days = read(LOG.assign(time=times.dt.strftime("%d-%b-%y")), time="time", window="day").rows
        assert list(days) == sorted(set((times - pd.Timestamp(0)).dt.days))
