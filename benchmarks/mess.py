"""Holds `audit` and a monitor's passes to one rule, on simulated logs whose mess is concentrated.

    python -m benchmarks.mess [CASES] [FIRST_SEED] [PROCESSES]

The rule: a figure is right, or null with its reason, or the command refuses, or a data alert is open. Each case spoils
the rows of a random group, class, decision or version in one way. The truth is worked out from the rows as they really
were, in pandas, and the product is used only through its public functions and commands.

Where the mess loses no information, right means equal to 1e-9, and nothing may be refused or alert. Otherwise it means
within a tenth of the truth, or within twice the figure's own 95% margin: rows lost at random move a figure by chance.
Where a decision hid the outcome, base rate and AUROC may be those of the seen rows or of the approved.
"""

import json
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from io import StringIO
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from typer.testing import CliRunner

import fairmon
from fairmon.cli import app

START, WEEK, DAY = pd.Timestamp("2025-01-06"), pd.Timedelta(weeks=1), pd.Timedelta(days=1)
WEEKS, BASELINE, FIRST_PASS = 9, 4, 7  # the horizon is a week, so the last week is never final
BAD_VALUES = {"score": ["", "error", "1.7"], "label": ["maybe"], "decision": ["", "review"], "time": ["", "soon"]}


@dataclass
class Case:
    """`truth` has the rows as they really were. `log` and `labels` are what the files hold, as text."""

    random: np.random.Generator
    is_monitor: bool
    truth: pd.DataFrame
    log: pd.DataFrame
    labels: pd.DataFrame  # a monitor may read them from a table of their own
    hit: pd.Series  # the rows to spoil
    which: str  # the class or decision that they were picked from
    story: str
    has_decision: bool
    has_label_table: bool
    has_label_time: bool
    missing: str = "unknown"
    is_ambiguous: bool = False  # whether another truth would give the same log, so that null or an alert is right too
    gone: dict = field(default_factory=dict)  # the ids that the last pass no longer finds in the log, or the labels

    def spoil(self, column, rows):
        table = self.labels if column == "label" else self.log
        table.loc[rows, column] = self.random.choice(BAD_VALUES[column])
        self.has_decision |= column == "decision"
        self.story += f", bad {column}"


def bad_values(case):
    column = case.random.choice(list(BAD_VALUES))
    case.spoil(column, case.hit)
    if column == "score" and case.has_decision:  # a row with an empty score still counts for its decision
        case.truth.loc[case.log.score == "", "score"] = np.nan


def unreadable_labels(case):
    case.spoil("label", case.hit)


def decided_by_rule(case):
    case.has_decision = True
    case.truth.loc[case.hit, ["score", "decision"]] = np.nan, 1
    case.log.loc[case.hit, ["score", "decision"]] = "", "1"
    case.is_ambiguous = case.which == "label == 0"  # `unseen_by_rule` gives the same log


def unseen_by_rule(case):
    decided_by_rule(case)
    case.labels.loc[case.hit, "label"] = "0"


def copies(case):
    case.log = pd.concat([case.log, case.log[case.hit]])


def corrections(case):
    """An append-only table, in which a label follows the opposite one."""
    case.has_label_table = case.has_label_time = True
    first = case.labels[case.hit].assign(label=(1 - case.truth.label).astype(str), known=case.truth.time + DAY / 24)
    case.labels = pd.concat([case.labels, first])


def conflicts(case):
    """The same for positives, with no label times to tell which stands."""
    case.has_label_table, case.has_label_time = True, False
    case.labels = pd.concat([case.labels, case.labels[case.hit & (case.truth.label == 1)].assign(label="0")])


def shadow_model(case):
    shadow = case.truth[case.hit].assign(version="shadow", score=lambda rows: np.sqrt(rows.score).round(6))
    shadow["decision"] = (shadow.score >= 0.3).astype(int)
    case.is_ambiguous = case.which == "label == 0"  # so it would look if the shadow's labels kept a default of 0
    case.truth, case.log = pd.concat([case.truth, shadow]), pd.concat([case.log, _as_logged(shadow)])


def late_negatives(case):
    case.has_label_time = True
    case.labels.loc[case.hit & (case.truth.label == 0), "known"] = case.truth.time + WEEK + DAY / 4


def late_labels(case):
    case.has_label_time = True
    case.labels.loc[case.hit, "known"] = case.truth.time + WEEK + DAY / 4


def events_before(case):
    case.has_label_time = True
    is_before = case.hit & (case.truth.label == 1) & (case.truth.index % 2 == 0)
    case.labels.loc[is_before, "known"] = case.truth.time - 2 * DAY
    case.truth = case.truth[~is_before]


def empty_labels(case):
    case.labels.loc[case.hit, "label"] = ""
    if case.which.startswith("decision"):
        case.truth["is_seen"] = ~case.hit


def selective_labels(case):
    """The declined get no outcome, or are written as negatives."""
    unseen = case.hit & (case.truth.decision == 1)
    written = str(case.random.choice(["", "", "0"]))
    case.labels.loc[unseen, "label"] = written
    case.truth["is_seen"] = ~unseen
    case.story += f", written as {written!r}"


def stalled_labels(case):
    """In the later weeks, the labels keep their default of 0."""
    case.labels.loc[case.hit & (case.truth.time >= START + (BASELINE + 1) * WEEK), "label"] = "0"


def events_only(case):
    case.has_label_table, case.missing = True, "negative"
    case.spoil("label", case.hit & (case.truth.label == 1))
    case.labels = case.labels[case.labels.label != "0"]


def lost_rows(case):
    case.gone["log"] = case.truth.id[case.hit & (case.truth.time < START + FIRST_PASS * WEEK)]


def lost_labels(case):
    case.gone["labels"] = case.truth.id[case.hit & (case.labels.known < START + FIRST_PASS * WEEK)]


def bad_at_random(case):
    for column in case.random.choice(list(BAD_VALUES), 2, replace=False):
        case.spoil(column, case.random.random(len(case.log)) < 0.005)


def one_erased(case):
    case.gone["log"] = case.truth.id[case.hit].head(1)


LOSSLESS = (decided_by_rule, copies, corrections, shadow_model, late_negatives, events_before)
HARMLESS = (bad_at_random, one_erased)
SPOILED = (bad_values, unreadable_labels, empty_labels, selective_labels, unseen_by_rule)
IN_AUDITS = (*SPOILED, decided_by_rule, bad_at_random)
IN_MONITORS = (
    *SPOILED,
    *LOSSLESS,
    *HARMLESS,
    *(conflicts, late_labels, events_only, stalled_labels, lost_rows, lost_labels),
)
KINDS = [(mess, False) for mess in IN_AUDITS] + [(mess, True) for mess in IN_MONITORS]


def make_case(seed):
    """Seeds take the kinds in turn."""
    (mess, is_monitor), random = KINDS[seed % len(KINDS)], np.random.default_rng(seed)
    size, small = WEEKS * int(random.choice([400, 1_000])), random.choice([0.02, 0.05, 0.12])
    race = random.choice(["A", "B", "C"], size, p=[0.7 - small, 0.3, small])
    score = 1 / (1 + np.exp(-random.normal(random.choice([-3.2, -1.8, -0.8]) + 0.3 * (race == "C"), 1.4)))
    truth = pd.DataFrame({"id": np.arange(size), "race": race, "score": score.round(6), "is_seen": True})
    truth["time"] = START + pd.to_timedelta(np.sort(random.integers(0, WEEKS * 604_800, size)), unit="s")
    truth["version"] = random.choice(["v1", "v2"], size, p=[0.92, 0.08])
    truth["label"], truth["decision"] = (random.random(size) < score).astype(int), (truth.score >= 0.3).astype(int)
    known = truth.time + pd.to_timedelta(random.integers(7_200, 5 * 86_400, size), unit="s")
    labels = pd.DataFrame({"id": truth.id, "label": truth.label.astype(str), "known": known})

    who = random.choice(["race == 'C'", "race == 'C'", "race == 'B'", "version == 'v2'", "id >= 0"])
    which = random.choice(["label == 1", "label == 1", "label == 0", "decision == 1", "decision == 0", "id >= 0"])
    share, since = random.choice([0.3, 0.7, 1.0]), random.choice([0, 0, BASELINE + 1])
    if mess in (decided_by_rule, unseen_by_rule):  # a rule that begins, or takes all of a group, is news
        share, since = share / 2, 0
    if mess in (selective_labels, unseen_by_rule, stalled_labels):  # these hide the outcome, whichever it is
        which, share = "id >= 0", share if mess is unseen_by_rule else 1.0
    hit = truth.eval(f"{who} and {which}") & (random.random(size) < share) & (truth.time >= START + since * WEEK)
    story = f"{'monitor' if is_monitor else 'audit'}, {mess.__name__}: {share:.0%} of {who} and {which} from {since}"
    case = Case(random, is_monitor, truth, _as_logged(truth), labels, hit, which, story, *(random.random(3) < 0.5))
    case.has_label_table &= is_monitor
    mess(case)
    return case, mess


def _as_logged(rows):
    text = rows[["time", "score", "decision"]].astype(str)
    return text.assign(id=rows.id, race=rows.race, version=rows.version, at=rows.time)


def true_figures(rows):
    """The oracle. For each metric, the values that are right."""
    label, decision, score = rows.label, rows.decision, rows.score
    seen = [] if rows.is_seen.all() else [rows.is_seen, decision == 0]
    return {
        "selection_rate": [decision.mean()],
        "mean_score": [score.mean()],
        "base_rate": [label.mean(), *(label[each].mean() for each in seen)],
        "tpr": [decision[label == 1].mean()],
        "fpr": [decision[label == 0].mean()],
        "auroc": [_auroc(label, score), *(_auroc(label, score.where(each)) for each in seen)],
    }


def _auroc(label, score):
    ranks = score.rank().to_numpy()
    is_positive, ranks = label.to_numpy()[~np.isnan(ranks)] == 1, ranks[~np.isnan(ranks)]
    positives, negatives = is_positive.sum(), (~is_positive).sum()
    return (ranks[is_positive].mean() - (positives + 1) / 2) / negatives if positives and negatives else np.nan


def wrong_figures(case, metrics, is_lossless):
    """Of all final weeks together, and of the last of them alone."""
    last = START + (WEEKS - 2) * WEEK
    final = case.truth[case.truth.time < last + WEEK] if case.is_monitor else case.truth
    periods = {"all": final, f"{last:%Y-%m-%d}": final[final.time.between(last, last + WEEK, inclusive="left")]}
    found = {(each["window"], each["group"], each["metric"]): each for each in metrics}
    for window, rows in periods.items():
        for group, own in [("all", rows), *rows.groupby("race")]:
            for metric, truths in true_figures(own).items():
                figure = found.get((window, group, metric))
                if figure is None:
                    # A few rows may all be rejected by chance.
                    yield from [f"{metric} of {group} in {window} is absent"] if len(own) >= 10 else []
                elif not _is_right(figure, truths, is_lossless, is_binned=case.is_monitor and metric == "auroc"):
                    yield f"{metric} of {group} in {window} is {figure['value']}, not {truths[0]:.4f}"


def _is_right(figure, truths, is_lossless, is_binned):
    value, lower, upper = (np.nan if figure[name] is None else figure[name] for name in ("value", "lower", "upper"))
    if np.isnan(value):
        return bool(figure["reason"]) and (not is_lossless or np.isnan(truths[0]))
    if is_lossless and not is_binned:
        return abs(value - truths[0]) < 1e-9
    is_open = np.isnan(lower)  # too few rows for an interval
    return is_open or any(
        abs(value - truth) <= 0.1 * min(truth, 1 - truth) or 2 * lower - value <= truth <= 2 * upper - value
        for truth in truths
    )


def _write_files(case, folder, now, is_last=True):
    gone = case.gone if is_last else {}
    log = case.log[(case.log["at"] < now) & ~case.log.id.isin(gone.get("log", []))].drop(columns="at")
    labels = case.labels[~case.labels.id.isin(gone.get("labels", []))]
    if not case.has_label_time:
        labels = labels[labels.known < now]
    if case.has_label_table:
        labels.to_parquet(folder / "labels.parquet", index=False)
    else:
        log = log.merge(labels, on="id", how="left")
    log.to_parquet(folder / "log.parquet", index=False)


def _audit(case, folder):
    _write_files(case, folder, START + 2 * WEEKS * WEEK)
    columns = {"score": "score", "label": "label", "version": "version", "groups": "race", "threshold": 0.3}
    columns["decision"] = "decision" if case.has_decision else None
    tables = [fairmon.audit(folder / "log.parquet", **columns, time=time).metrics for time in (None, "time")]
    return pd.concat(tables).to_dict("records"), []


def _monitor(case, folder):
    columns = {name: name for name in ("time", "score", "label", "id", "version")}
    columns |= {"decision": "decision"} if case.has_decision else {}
    columns |= {"label_time": "known"} if case.has_label_time else {}
    labels = {"horizon": "7d", "missing": case.missing} | ({"source": "labels.parquet"} if case.has_label_table else {})
    baseline = {"start": f"{START:%Y-%m-%d}", "end": f"{START + BASELINE * WEEK:%Y-%m-%d}"}
    config = {"name": "mess", "source": "log.parquet", "columns": columns, "groups": ["race"], "threshold": 0.3}
    path = folder / "monitor.yaml"
    path.write_text(yaml.safe_dump(config | {"labels": labels, "baseline": baseline, "publish": []}))
    for week in (FIRST_PASS, WEEKS) if case.gone or case.random.random() < 0.25 else (WEEKS,):
        _write_files(case, folder, START + week * WEEK, is_last=week == WEEKS)
        with redirect_stdout(StringIO()):
            alerts = fairmon.run(path, as_of=f"{START + week * WEEK:%Y-%m-%d}").alerts
    if faults := [each["check"] for each in alerts if each["kind"] == "data" and not each["resolved"]]:
        return [], faults
    shown = CliRunner().invoke(app, ["metrics", str(path), "--json", "--to", f"{START + (WEEKS - 1) * WEEK:%Y-%m-%d}"])
    assert shown.exit_code == 0, shown.output
    return json.loads(shown.stdout)["metrics"], []


def judge(seed, folder):
    """Returns how the case ended. Raises `AssertionError`, with its story, if it breaks the rule."""
    case, mess = make_case(seed)
    try:
        metrics, faults = (_monitor if case.is_monitor else _audit)(case, folder)
        ending = "alerted" if faults else "right or null"
    except fairmon.FairmonError as error:
        metrics, faults, ending = [], [str(error)], "refused"
    is_lossless = mess in LOSSLESS and not case.is_ambiguous
    is_needless = faults and (is_lossless or mess in HARMLESS)
    assert not is_needless, f"seed {seed}, {case.story}: needlessly {ending}: {faults}"
    wrong = [] if faults else list(wrong_figures(case, metrics, is_lossless))
    assert not wrong, f"seed {seed}, {case.story}: {'; '.join(wrong[:3])}"
    return ending


def _ending(seed):
    with tempfile.TemporaryDirectory() as folder:
        try:
            return judge(seed, Path(folder))
        except Exception as error:
            print(error if isinstance(error, AssertionError) else f"seed {seed}: {error!r}", flush=True)
            return "violated"


def main(cases=2_000, first_seed=0, processes=None):
    endings = Counter()
    with get_context("fork").Pool(processes) as pool:
        for done, ending in enumerate(pool.imap(_ending, range(first_seed, first_seed + cases)), 1):
            endings[ending] += 1
            if done % 50 == 0 or done == cases:
                print(f"{done:,} cases: {dict(endings)}.", flush=True)
    sys.exit("violated" in endings)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
