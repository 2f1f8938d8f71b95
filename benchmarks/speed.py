"""Times whole processes on simulated logs, with their peak memory, and prints ratios within this one run.

    python -m benchmarks.speed [peers large csv join history backtest wide]

Aequitas pins older libraries than fairmon's, so it runs under the Python that AEQUITAS_PYTHON names.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import yaml

from benchmarks.logs import DATA, START, simulated

MILLION = 1_000_000
FAIRMON = [sys.executable, "-m", "fairmon"]
OUTPUT = DATA / "output.json"


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def cost(title, command, repeats=3, before=lambda: None):
    """The quickest of a few runs, and the most memory of any."""
    runs = []
    for _ in range(repeats):
        before()
        with OUTPUT.open("wb") as output, tempfile.TemporaryFile() as errors:
            started = time.perf_counter()
            process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
            _, status, usage = os.wait4(process.pid, 0)
            runs.append((time.perf_counter() - started, usage.ru_maxrss / 1024))
            errors.seek(0)
            assert status == 0, errors.read().decode()
    found = Cost(min(seconds for seconds, _ in runs), max(memory for _, memory in runs))
    print(f"  {title:58}{found.seconds:8.2f} s{found.megabytes:8,.0f} MB", flush=True)
    return found


def ratio(title, value):
    print(f"= {title:58}{value:8.2f}", flush=True)


def audit(title, log, window="week", groups=("race", "sex", "race,sex"), **options):
    flags = ["--score", "score", "--label", "label", "--time", "time", "--window", window, "--json"]
    return cost(
        f"audit, {title}", [*FAIRMON, "audit", log, *flags, *(f"--group={group}" for group in groups)], **options
    )


def peer(name, title, log, repeats=1):
    python = os.environ["AEQUITAS_PYTHON"] if name == "aequitas" else sys.executable
    return cost(f"{name}, {title}", [python, Path(__file__).parent / "peers.py", name, log], repeats)


def monitor(name, log, **settings):
    folder = DATA / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    config = {"name": name, "source": str(log), "groups": ["race", "sex", ["race", "sex"]]}
    config |= {"columns": {"time": "time", "score": "score", "label": "label"}}
    config |= {"baseline": {"start": START, "end": after_weeks(12)}}
    (folder / "monitor.yaml").write_text(yaml.safe_dump(config | settings))
    return folder / "monitor.yaml"


def after_weeks(weeks):
    return str(date.fromisoformat(START) + timedelta(weeks=weeks))


def peers():
    """The slow peers get a tenth of the rows, and so does fairmon beside them."""
    for rows, names in ((10 * MILLION, ["loop", "aequitas"]), (MILLION, ["fairlearn", "evidently"])):
        log, title = simulated(rows), f"{rows // MILLION}M Parquet rows"
        ours = audit(title, log)
        values = {
            (row["window"], row["group"], row["metric"]): row["value"]
            for row in json.loads(OUTPUT.read_bytes())["metrics"]
        }
        for name in names:
            if name == "aequitas" and "AEQUITAS_PYTHON" not in os.environ:
                print("  aequitas was not run: set AEQUITAS_PYTHON")
                continue
            theirs = peer(name, title, log)
            apart = max(
                abs(values[tuple(key)] - value) for *key, value in json.loads(OUTPUT.read_text().splitlines()[-1])
            )
            assert apart < 1e-3, f"{name} differs by {apart}"
            ratio(f"{name} / audit (numbers agree to {apart:.0e})", theirs.seconds / ours.seconds)


def large():
    small, big = (audit(f"{rows}M Parquet rows", simulated(rows * MILLION)) for rows in (10, 100))
    ratio("audit / scan", big.seconds / peer("scan", "100M Parquet rows", simulated(100 * MILLION), 3).seconds)
    ratio("memory, 100M / 10M", big.megabytes / small.megabytes)


def csv():
    log = simulated(10 * MILLION, suffix="csv")
    ratio("audit / scan", audit("10M CSV rows", log).seconds / peer("scan", "10M CSV rows", log, 3).seconds)


def join():
    columns = {"time": "time", "score": "score", "label": "label", "id": "id"}
    labels = {"source": str(simulated(10 * MILLION, columns="id, label"))}
    config = monitor(
        "join", simulated(10 * MILLION, columns="id, time, score, race, sex"), columns=columns, labels=labels
    )
    cost("backtest, 10M predictions joined to their labels", [*FAIRMON, "backtest", config, "--json"], 1)


def history():
    for publish in ([], ["mlflow", "report", "evidently"]):
        short, long = (one_more_week(weeks, publish) for weeks in (13, 156))
        ratio("three years / three months", long.seconds / short.seconds)


def one_more_week(weeks, publish):
    config = monitor("history", simulated(50_000 * (weeks + 1), weeks + 1), publish=publish)
    state, kept = config.parent / ".fairmon", config.parent / "kept"
    subprocess.run([*FAIRMON, "run", config, "--as-of", after_weeks(weeks)], check=True, capture_output=True)
    shutil.copytree(state, kept)

    def reset():
        shutil.rmtree(state)
        shutil.copytree(kept, state)

    title = f"run, one week after {weeks}, publishing {'all' if publish else 'nothing'}"
    return cost(title, [*FAIRMON, "run", config, "--as-of", after_weeks(weeks + 1)], before=reset)


def backtest():
    log = simulated(10 * MILLION)
    replay = cost("backtest, 10M Parquet rows", [*FAIRMON, "backtest", monitor("backtest", log), "--json"])
    ratio("backtest / audit", replay.seconds / audit("10M Parquet rows", log).seconds)


def wide():
    few, many = (
        audit(f"10M rows, {n:,} groups", simulated(10 * MILLION, groups=n), groups=["race"], repeats=1)
        for n in (100, 1_000)
    )
    ratio("1,000 groups / 100, for 10 times the results", many.seconds / few.seconds)
    few, many = (
        audit(f"10M rows, each {unit} of a year", simulated(10 * MILLION), unit, repeats=1) for unit in ("day", "hour")
    )
    ratio("hours / days, for 24 times the results", many.seconds / few.seconds)


if __name__ == "__main__":
    for benchmark in (peers, large, csv, join, history, backtest, wide):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
    OUTPUT.unlink()
