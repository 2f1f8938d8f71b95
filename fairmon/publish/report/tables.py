"""The grid of verdicts, and the table of figures."""

import math
from dataclasses import dataclass

from fairmon.catalog import CRITERION_METRICS
from fairmon.publish import figures
from fairmon.publish.report.cast import Cast
from fairmon.spec import CRITERIA, Criterion, Spec
from fairmon.stats.criteria import VERDICTS
from fairmon.stats.estimate import REASONS, Estimate

_FIGURES = ("base_rate", "selection_rate", "fpr", "fnr", "auroc", "calibration_bias")


@dataclass(frozen=True)
class Cell:
    kind: str  # a verdict; or "reference", "figure" or "none"
    text: str = ""
    interval: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Row:
    group: str
    rows: str
    cells: list[Cell]


def criteria(spec: Spec) -> list[Criterion]:
    return [name for name in CRITERIA if figures.applies(CRITERION_METRICS[name], spec)]


def figure_keys(spec: Spec) -> list[str]:
    return [key for key in _FIGURES if figures.applies(figures.FIGURES[key], spec)]


def verdict_row(cast: Cast, group: int, spec: Spec) -> Row:
    return _row(cast, group, [_verdict(cast, group, name) for name in criteria(spec)])


def figure_row(cast: Cast, group: int, spec: Spec) -> Row:
    return _row(cast, group, [figure(key, cast.panel.metrics[key], group) for key in figure_keys(spec)])


def figure(key: str, estimate: Estimate, group: int, kind: str = "figure") -> Cell:
    value, lower, upper = (float(array[0, group]) for array in estimate.arrays[:3])
    reason = REASONS[estimate.reason[0, group]] or ""
    if not math.isfinite(value):
        return Cell(kind, reason=reason)
    interval = f"{figures.number(key, lower)} to {figures.number(key, upper)}"
    return Cell(kind, figures.number(key, value), interval if math.isfinite(lower + upper) else "", reason)


def _verdict(cast: Cast, group: int, criterion: Criterion) -> Cell:
    if criterion not in cast.panel.criteria:
        return Cell("none")
    if criterion != "calibration" and group == cast.reference:
        return Cell("reference")
    judged = cast.panel.criteria[criterion]
    # Each criterion's statistic is a distance, written as the calibration error is.
    return figure("calibration_error", judged.estimate, group, VERDICTS[judged.verdict[0, group]])


def _row(cast: Cast, group: int, cells: list[Cell]) -> Row:
    return Row(cast.names[group], figures.number("count", cast.panel.metrics["count"].value[0, group]), cells)
