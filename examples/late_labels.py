"""Monitors a simulated log whose outcomes arrive late, in a table of events. Nothing changes, so nothing alerts."""

from pathlib import Path

import numpy as np
import pandas as pd

import fairmon

rng = np.random.default_rng(0)
log = pd.DataFrame({"scored_at": pd.date_range("2025-01-06", "2025-06-30", freq="5min", inclusive="left")})
log = log.assign(loan_id=log.index, score=rng.beta(2, 5, len(log)), age=rng.integers(18, 80, len(log)))
defaults = log[rng.random(len(log)) < log.score]
known_at = defaults.scored_at + pd.to_timedelta(rng.integers(1, 30, len(defaults)), unit="D")
log.to_parquet("predictions.parquet")
defaults.assign(defaulted=1, known_at=known_at)[["loan_id", "defaulted", "known_at"]].to_csv("defaults.csv")

Path("late.yaml").write_text("""
name: late-labels
source: predictions.parquet
columns: {time: scored_at, score: score, label: defaulted, id: loan_id, label_time: known_at}
labels: {source: defaults.csv, horizon: 30d, missing: negative}
groups: [{column: age, bands: [25, 45, 65]}]
baseline: {start: 2025-01-06, end: 2025-04-07}
publish: [report]
""")
for as_of in ("2025-05-05", "2025-06-02", "2025-06-30"):
    print(as_of, "alerts:", len(fairmon.run("late.yaml", as_of=as_of).alerts))
