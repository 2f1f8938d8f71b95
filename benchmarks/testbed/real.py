"""Public logs with real dates: as they are, with changes planted in them, and with groups dealt at random."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.testbed.world import Log
from fairmon.alerts import Alert, State, assess
from fairmon.config.monitor import Config
from fairmon.core.tally import Tally

DATA = Path(os.environ.get("FAIRMON_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
WITHIN_DAYS = 56
# Both of the first two raise the base rate by 0.2: by turning negatives, or by replacing them with copies of positives.
CHANGES = {"outcomes turned": "base_rate_drift", "label shift": "base_rate_drift", "scores shuffled": "roc_divergence"}
_RANKS_WELL = 0.65
_BINS = 100


@dataclass(frozen=True)
class RealLog:
    name: str
    groups: tuple
    start: str
    end: str
    threshold: float
    window: str = "week"

    @property
    def title(self) -> str:
        groups = ", ".join(each if isinstance(each, str) else " & ".join(each) for each in self.groups)
        return f"{self.name} by {self.window}: {groups}; baseline {self.start} to {self.end}"

    @cached_property
    def config(self) -> Config:
        return Config.model_validate(
            {
                "name": self.name,
                "source": "given",
                "columns": {"time": "time", "score": "score", "label": "label"},
                "groups": [each if isinstance(each, str) else list(each) for each in self.groups],
                "baseline": {"start": self.start, "end": self.end},
                "threshold": self.threshold,
                "window": self.window,
            }
        )

    @property
    def first(self) -> int:
        return self.config.baseline_windows.stop

    @cached_property
    def rows(self) -> pd.DataFrame:
        rows, calendar = pd.read_parquet(DATA / f"{self.name}.parquet"), self.config.spec.calendar
        days = pd.to_datetime(rows.time).dt.normalize()
        windows = {day: calendar.window_at(calendar.moment(day.to_pydatetime())) for day in days.unique()}
        return rows.assign(window=days.map(windows).astype(int))

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.unique(np.quantile(self.rows.score, np.linspace(0, 1, _BINS + 1)[1:-1]))

    def drift_alerts(self, rows: pd.DataFrame | None = None, state: State | None = None) -> list[Alert]:
        """Those of a backtest, notices included."""
        rows, spec = self.rows if rows is None else rows, self.config.spec
        grouped = rows.groupby(list(spec.group_columns), dropna=False, observed=True)
        cells = tuple(tuple(map(str, key if isinstance(key, tuple) else [key])) for key in grouped.size().index)
        score = rows.score.to_numpy(float)
        keys = [rows.window, grouped.ngroup(), np.searchsorted(self._edges, score), rows.label, score >= self.threshold]
        tally = Tally(spec.group_columns, cells, np.array(keys, np.int32), np.array([score**0, score, score**2]))
        history = Log(self, tally.merged()).history(int(rows.window.max()) + 1 - self.first)
        return [alert for alert in assess(history, self.config, state or State())[0].alerts if alert.kind == "drift"]

    def large_groups(self) -> list[tuple[str, str]]:
        """Those with a tenth of the rows or more."""
        shares = {column: self.rows[column].value_counts(normalize=True) for column in self.config.spec.group_columns}
        return [(column, str(value)) for column, share in shares.items() for value in share.index[share >= 0.1]]

    def planted(self, how: str, group: tuple[str, str], onset: int, seed: int) -> "Planted":
        """The change lasts from the window `onset` to the end of eight weeks, where the log is cut."""
        random, length = (
            np.random.default_rng([seed, onset]),
            round(WITHIN_DAYS * self.config.spec.calendar.per_year / 365),
        )
        rows = self.rows[self.rows.window < onset + length].copy()
        hit = np.flatnonzero((rows[group[0]].astype(str) == group[1]) & (rows.window >= onset))
        score, label = rows.score.to_numpy(float, copy=True), rows.label.to_numpy(int, copy=True)
        turned = hit[random.random(len(hit)) < 0.2 / (1 - label[hit].mean())]
        if how == "label shift":
            score[turned] = random.choice(score[hit[label[hit] == 1]], len(turned))
        if how == "scores shuffled":
            score[hit] = random.permutation(score[hit])
        else:
            label[turned] = 1
        opened_from = self.config.spec.calendar.label(onset)
        alerts = self.drift_alerts(rows.assign(score=score, label=label))
        alerts = [each for each in alerts if each.is_open or each.opened >= opened_from]
        mine = [each for each in alerts if (each.attribute, each.group) == group and each.severity == "warning"]
        return Planted(bool(mine), {cause for each in mine for cause in each.causes}, alerts)

    def onsets(self, step: int) -> range:
        """In weeks, from just after the baseline to eight weeks before the end."""
        week = round(self.config.spec.calendar.per_year / 52)
        return range(self.first + week, int(self.rows.window.max()) - 8 * week, step * week)

    def planted_everywhere(self, how: str, seed: int) -> Iterator["Planted"]:
        """In each large group, every three weeks; daily windows take longer, and get every ninth."""
        baseline = self.rows[self.rows.window.isin(self.config.baseline_windows)]
        for group in self.large_groups():
            own = baseline[baseline[group[0]].astype(str) == group[1]]
            if how != "scores shuffled" or roc_auc_score(own.label, own.score) >= _RANKS_WELL:
                yield from (
                    self.planted(how, group, onset, seed) for onset in self.onsets(9 if self.window == "day" else 3)
                )

    def dealt_at_random(self, seeds: range) -> Iterator[tuple[int, float]]:
        """For each seed, the alerts on groups that are dealt at random, and the years that were watched."""
        dealt = replace(self, groups=("five", "two"))
        years = (self.rows.window.max() + 1 - self.first) / self.config.spec.calendar.per_year
        for random in map(np.random.default_rng, seeds):
            five = random.choice(5, len(self.rows), p=[0.55, 0.2, 0.15, 0.07, 0.03])
            rows = self.rows.assign(five=five, two=random.choice(2, len(self.rows)))
            yield sum(alert.attribute != "all" for alert in dealt.drift_alerts(rows)), years


@dataclass(frozen=True)
class Planted:
    warned: bool  # on that group
    causes: set
    alerts: list


FLIGHTS = RealLog("flights", ("origin", "carrier"), "2013-01-07", "2013-04-08", 0.3)
STOPS = RealLog("stops", ("race", "gender"), "2017-01-02", "2017-04-03", 0.2)
SURVEY = RealLog("survey", ("gender", "educcat"), "1974-01-01", "1987-01-01", 0.5, "year")
MAIN = [FLIGHTS, replace(FLIGHTS, window="day"), STOPS]
OTHERS = [
    *(
        replace(FLIGHTS, groups=groups, window=window)
        for window in ("week", "day")
        for groups in [("origin",), ("carrier",), ("origin", "carrier", ("origin", "carrier"))]
    ),
    *(
        replace(FLIGHTS, start=start, end=end, window=window, groups=FLIGHTS.groups + intersections)
        for window in ("week", "day")
        for intersections in ((), (FLIGHTS.groups,))
        for start, end in [("2013-01-07", "2013-03-04"), ("2013-02-04", "2013-05-06"), ("2013-04-01", "2013-07-01")]
    ),
    *(replace(STOPS, groups=(*STOPS.groups, STOPS.groups), window=window) for window in ("week", "day")),
    replace(STOPS, window="day"),
    replace(STOPS, end="2017-02-27"),
    replace(STOPS, start="2017-03-06", end="2017-06-05"),
    SURVEY,
]
