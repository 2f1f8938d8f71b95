"""What each tuning constant of the detector is for: one measurement with it, and one without.

python -m benchmarks.testbed.constants
"""

from collections.abc import Callable
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from benchmarks.testbed import cases, real

RUNS = range(100)


def _outcomes(name: str, weeks: int) -> list[cases.Outcome]:
    case = cases.CHANGED[name]
    case = replace(case, world=replace(case.world, windows=cases.ONSET + weeks))
    return [cases.outcome(case, seed) for seed in RUNS]


def found_in_four_weeks() -> str:
    """AUROC −0.05 is found within four weeks"""
    return f"{np.isfinite([each.delay for each in _outcomes('AUROC −0.05', 4)]).mean():.0%}"


def planted_in_flights() -> str:
    """+0.2 planted in flights is found"""
    log = real.FLIGHTS
    planted = (log.planted("label shift", group, onset, 0) for group in log.large_groups() for onset in log.onsets(3))
    return f"{np.mean([each.warned for each in planted]):.0%}"


def alerts_in_real_logs() -> str:
    """alerts in the four daily replays of flights with the usual baseline, together"""
    logs = [log for log in [*real.MAIN, *real.OTHERS] if (log.window, log.end) == ("day", real.FLIGHTS.end)]
    return str(sum(len(log.drift_alerts()) for log in logs))


def alerts_with_intersections() -> str:
    """alerts in the four weekly replays of flights with intersections"""
    logs = [log for log in real.OTHERS if real.FLIGHTS.groups in log.groups and log.window == "week"]
    return ", ".join(str(len(log.drift_alerts())) for log in logs)


def one_alert(name: str) -> Callable[[], str]:
    def share() -> str:
        return f"{np.mean([each.one_alert for each in _outcomes(name, 10)]):.0%}"

    share.__doc__ = f"one alert on the right group, for “{name}”"
    return share


def wrong_cause() -> str:
    """a wrong cause is named within half a year, for “label shift +0.08”"""
    return f"{np.mean([each.wrong_cause for each in _outcomes('label shift +0.08', 26)]):.0%}"


_DRIFT = "fairmon.checks.drift"
WITHOUT = {
    "the factor of 8 on the budget": (f"{_DRIFT}.evidence._SLACK", 1.0, found_in_four_weeks),
    "the same factor, on real logs": (f"{_DRIFT}.evidence._SLACK", 1.0, planted_in_flights),
    "the same factor, with intersections": (f"{_DRIFT}.evidence._SLACK", 1.0, alerts_with_intersections),
    "the prior of 0.8 on a calm log": ("fairmon.stats.noise._CALM", 1 / 49, found_in_four_weeks),
    "evidence shared among an attribute's groups": ("fairmon.stats.noise._PEERS", 0.0, found_in_four_weeks),
    "the bound on wander": ("fairmon.stats.noise._MOST_LASTING", 0.32, planted_in_flights),
    "the same bound": ("fairmon.stats.noise._MOST_LASTING", 0.32, alerts_with_intersections),
    "a fifth more variance for heavy tails": ("fairmon.stats.steps._HEAVY_TAILS", 0.0, alerts_in_real_logs),
    "room for uneven effects within an incident": (
        f"{_DRIFT}.evidence._UNEVEN_EFFECT",
        0.0,
        one_alert("everyone: scores +0.5, 200,000 rows"),
    ),
    "moving a young alert": (f"{_DRIFT}.incidents._YOUNG", 0, one_alert("intersection: label shift +0.08")),
    "3.3 standard errors for a cause, and not 2": (f"{_DRIFT}.cause.SHOWN", 2.0, wrong_cause),
}

if __name__ == "__main__":
    print("| constant | measure | with | without |\n|---|---|---|---|")
    usual = {measure: measure() for measure in dict.fromkeys(measure for *_, measure in WITHOUT.values())}
    for title, (name, neutral, measure) in WITHOUT.items():
        with patch(name, neutral):
            print(f"| {title} | {measure.__doc__} | {usual[measure]} | {measure()} |", flush=True)
