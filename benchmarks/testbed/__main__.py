"""Measures the drift alerts on simulated logs, and prints the tables of docs/detection.md."""

import argparse
import zlib
from collections.abc import Iterable

import numpy as np
from scipy.special import gammaincinv

from benchmarks.testbed import cases


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.testbed", description=__doc__)
    parser.add_argument("--runs", type=int, default=202, help="for each case; 202 runs are over 200 years")
    parser.add_argument("--seed", type=int, default=1, help="0 was used to choose the design")
    parser.add_argument("--part", choices=["steady", "changed", "ending", "speed"], action="append")
    parser.add_argument("--case", default="", help="only the cases whose name holds this")
    options = parser.parse_args()

    def seeds(name: str) -> range:
        first = (options.seed << 64) + (zlib.crc32(name.encode()) << 32)
        return range(first, first + options.runs)

    def chosen(part: str, names: Iterable[str], *columns: str) -> list[str]:
        wanted = [name for name in names if options.case in name and part in (options.part or [part])]
        if wanted:
            print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        return wanted

    steady = cases.STEADY | cases.STRAINED
    for name in chosen("steady", steady, "no change", "years", "alerts", "a year", "95% interval"):
        world = steady[name]
        alerts = sum(cases.false_alarms(world, seeds(name)))
        years = options.runs * world.windows / world.config.spec.calendar.per_year
        low, high = np.nan_to_num(gammaincinv([alerts, alerts + 1], [0.025, 0.975])) / years
        _row(name, f"{years:.0f}", alerts, f"{alerts / years:.3f}", f"{low:.3f} to {high:.3f}")

    shares = ("right_cause", "wrong_cause", "placed_at_once", "one_alert")
    headings = ("right cause", "ever a wrong cause", "right group at once", "one alert, right group")
    for name in chosen("changed", cases.CHANGED, "change", "caught", "delay: median, 90%", *headings, "start ±1"):
        outcomes = [cases.outcome(cases.CHANGED[name], seed) for seed in seeds(name)]
        delays = [each.delay for each in outcomes]
        _row(
            name,
            f"{np.isfinite(delays).mean():.1%}",
            _median_and_tail(delays),
            *(f"{np.mean([getattr(each, share) for each in outcomes]):.1%}" for share in shares),
            f"{np.mean([each.start_error <= 1 for each in outcomes]):.0%}",
        )

    for name in chosen("ending", cases.ENDING, "change", "to resolve: median, 90%", "one alert, resolved within 4"):
        waits = [cases.windows_to_resolve(cases.ENDING[name], seed) for seed in seeds(name)]
        _row(name, _median_and_tail(waits), f"{np.mean(np.array(waits) <= 4):.1%}")

    for name in chosen("speed", cases.TIMED, "a year of", "tally entries", "backtest", "one more window"):
        entries, *seconds = cases.seconds_to_assess(cases.TIMED[name], options.seed)
        _row(name, f"{entries:,}", *(f"{each:.2f} s" for each in seconds))


def _median_and_tail(values: list[float]) -> str:
    return ", ".join(f"{value:g}" for value in np.quantile(values, [0.5, 0.9], method="higher"))


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
