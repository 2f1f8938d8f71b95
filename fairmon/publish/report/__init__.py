"""The report: one HTML file, with no script and no need of a network."""

from collections.abc import Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from fairmon.checks import baseline_notes, sensitivity
from fairmon.config import Config
from fairmon.groups import Attribute
from fairmon.history import Rows
from fairmon.publish.files import replace_file
from fairmon.publish.privacy import withhold_small
from fairmon.publish.record import Ledger, Record, fingerprint
from fairmon.publish.report.archive import recent_values
from fairmon.publish.report.page import Page
from fairmon.publish.report.settings import audit_settings, monitor_settings, period
from fairmon.publish.report.trends import MOST_WINDOWS, Trends, trend_values
from fairmon.spec import Spec
from fairmon.stats.measure import Panel, measure
from fairmon.tally import Tally
from fairmon.windows import POOLED

# A monitor's verdicts pool this many windows: enough rows to decide, and still the model as it is now.
_POOLED_WINDOWS = {"hour": 168, "day": 28, "week": 13, "month": 12, "quarter": 4, "year": 1}
_drawn: WeakKeyDictionary[Record, str] = WeakKeyDictionary()


def location(config: Config) -> Path:
    return config.folder / "report.html"


def stamp(record: Record) -> str:
    """Changes when the report may."""
    history, config = record.history, record.config
    baseline = (config.baseline_windows, history.baseline.sums.sum(axis=1).round(6).tolist())
    return fingerprint(record.stamp, history.total_rows, baseline, config.alerts)


def publish(record: Record, ledger: Ledger) -> None:
    if ledger.get("stamp") != (current := stamp(record)) or not location(record.config).exists():
        replace_file(location(record.config), current_html(record).encode())
        ledger["stamp"] = current


def current_html(record: Record) -> str:
    """Drawn once in a pass, for the file and for MLflow."""
    if record not in _drawn:
        _drawn[record] = monitor_html(record, keep_trends=True)
    return _drawn[record]


def monitor_html(record: Record, keep_trends: bool = False) -> str:
    config, history = record.config, record.history
    spec, notes = history.spec, baseline_notes(history, config)
    pooled, covered, trends = Tally.empty(spec.group_columns), "no window has ended yet", None
    if judged := record.final_windows or record.windows:
        judged = [window for window in judged if window > judged[-1] - _POOLED_WINDOWS[spec.calendar.unit]]
        pooled = history.load(judged[0], judged[-1]).pooled()
        covered = period(spec.calendar, judged[0], judged[-1])
        trends = _monitor_trends(record, keep_trends)
        if not record.final_windows:
            notes.append("No window is final yet. Every figure that needs outcomes is provisional.")
        elif waiting := len(record.windows) - len(record.final_windows):
            notes.append(
                f"The {f'{waiting} latest windows are' if waiting > 1 else 'latest window is'} still waiting "
                "for outcomes, and shown only under Trends."
            )
    return Page(
        title=config.name,
        spec=spec,
        attributes=history.attributes,
        pooled=pooled,
        period=covered,
        baseline=history.baseline,
        rows=history.total_rows,
        min_group_size=config.min_group_size,
        settings=monitor_settings(config, history.attributes),
        trends=trends,
        alerts=record.alerts,
        notes=notes,
        sensitivity=sensitivity(history, config),
    ).html()


def audit_html(
    tally: Tally,
    attributes: Sequence[Attribute],
    spec: Spec,
    rows: Rows,
    title: str,
    min_group_size: int = 10,
    notes: Sequence[str] = (),
) -> str:
    """The verdicts pool all of `tally`. Where it has several windows, there are trends too."""
    windows, covered, trends = tally.windows.tolist(), "the whole log", None
    if windows and windows[0] != POOLED:
        covered = period(spec.calendar, windows[0], windows[-1])
    if len(windows) > 1:
        recent = tally.between(windows[-1] - MOST_WINDOWS + 1, windows[-1])
        panels = _measured(recent, attributes, spec, min_group_size)
        values = {panel.attribute.name: trend_values(panel, spec) for panel in panels}
        trends = Trends(spec, recent.windows, values, baseline={})
    return Page(
        title=title,
        spec=spec,
        attributes=attributes,
        pooled=tally if windows == [POOLED] else tally.pooled(),
        period=covered,
        baseline=tally,
        rows=rows,
        min_group_size=min_group_size,
        settings=audit_settings(spec, attributes, min_group_size),
        trends=trends,
        notes=notes,
    ).html()


def _monitor_trends(record: Record, keep: bool) -> Trends | None:
    history, spec = record.history, record.history.spec
    windows, values = recent_values(record, keep)
    if not len(windows):
        return None
    panels = _measured(history.baseline.pooled(), history.attributes, spec, record.config.min_group_size)
    baseline = {panel.attribute.name: trend_values(panel, spec) for panel in panels if len(panel.windows)}
    return Trends(spec, windows, values, baseline, history.baseline_windows, history.final, record.alerts)


def _measured(tally: Tally, attributes: Sequence[Attribute], spec: Spec, min_group_size: int) -> list[Panel]:
    return [withhold_small(panel, min_group_size) for panel in measure(tally, attributes, spec)]
