"""Kills passes at random moments, and checks that the next pass ends as an undisturbed one does.

python -m benchmarks.kills [KILLS]
"""

import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import fairmon
from tests.simulate import weekly_log
from tests.support import FAIRMON, cli, cli_json, stored, webhook_running, write_config

END = "2025-05-26"
_SERIES = """SELECT attribute.value, name.value, metrics.key, step, timestamp, round(metrics.value, 9) FROM runs
    JOIN metrics USING (run_uuid)
    JOIN tags attribute ON attribute.run_uuid = runs.run_uuid AND attribute.key = 'fairmon.attribute'
    JOIN tags name ON name.run_uuid = runs.run_uuid AND name.key = 'fairmon.group'
    WHERE lifecycle_stage = 'active' ORDER BY 1, 2, 3, 4"""


def prepare(folder, channel):
    """A monitor whose next pass has windows to store, an alert to send and points to log."""
    config = write_config(folder, groups=["race"], notify={"team": channel}, publish=["mlflow", "report"])
    weekly_log(changed_from=12).to_parquet(folder / "log.parquet")
    return config


def snapshot(config):
    """The store, the alerts and MLflow's series."""
    history, tally = stored(config)
    with closing(sqlite3.connect(config.parent / ".fairmon" / "mlflow.db")) as mlflow:
        series = mlflow.execute(_SERIES).fetchall()
        runs = mlflow.execute("SELECT name FROM runs WHERE lifecycle_stage = 'active' ORDER BY 1").fetchall()
    assert series
    return (
        history.rows,
        tally.keys.tolist(),
        tally.sums.round(9).tolist(),
        cli_json("alerts", config),
        runs,
        series,
    )


def after_kills(folder, webhook, kills, seed):
    """Returns how many of the kills hit a running pass. Every other one hits a monitor's very first pass."""
    rng, config, hits = random.Random(seed), prepare(folder / "monitor", webhook.url), 0
    state, command = config.parent / ".fairmon", ["run", str(config), "--as-of", END]
    fairmon.run(config, as_of="2025-03-17")
    shutil.copytree(state, folder / "earlier")

    def reset(first):
        shutil.rmtree(state)
        if not first:
            shutil.copytree(folder / "earlier", state)
        webhook.messages.clear()

    undisturbed = {}
    for first in (False, True):
        reset(first)
        started = time.monotonic()
        cli(*command)
        undisturbed[first] = time.monotonic() - started, snapshot(config), list(webhook.messages)
    for kill in range(kills):
        seconds, expected, (message,) = undisturbed[kill % 2 == 1]
        reset(kill % 2 == 1)
        process = subprocess.Popen([*FAIRMON, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        time.sleep(rng.uniform(0, seconds))
        process.kill()
        hits += process.wait() != 0
        cli(*command)
        assert snapshot(config) == expected
        assert webhook.messages in ([message], [message, message])
    return hits


def main(kills=50):
    with tempfile.TemporaryDirectory() as folder, webhook_running() as webhook:
        hits = after_kills(Path(folder), webhook, kills, seed=1)
    print(f"{kills} kills, {hits} of them during the pass. After each, the next pass matched an undisturbed one.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
