"""One look at one log: no config, and nothing stored."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from numbers import Real
from typing import Any, TypeVar, get_args

from fairmon.errors import FairmonError, did_you_mean, listing
from fairmon.groups import lay_out
from fairmon.result import Measured, Result
from fairmon.sources.files import File
from fairmon.sources.log import open_log
from fairmon.sources.rejects import require_usable
from fairmon.spec import CRITERIA, DateOrder, DecimalMark, Favourable, ScoreType, Spec, default_threshold
from fairmon.windows import UNITS, Calendar, Unit, find_zone

EXACT_ROWS = 1_050_000  # up to here each distinct score is a bin; a little over a million, for rejects
_Word = TypeVar("_Word", bound=str)


def audit(
    data: Any,
    *,
    score: str,
    label: str,
    groups: str | Sequence[str | Sequence[Any] | Mapping[str, Any]],
    threshold: float | None = None,
    score_type: ScoreType = "probability",
    positive_label: object = None,
    favourable: Favourable | None = None,
    decision: str | None = None,
    positive_decision: object = None,
    weight: str | None = None,
    time: str | None = None,
    window: Unit | None = None,
    timezone: str = "UTC",
    reference: Mapping[str, object] | None = None,
    tolerance: float | Mapping[str, float] | None = None,
    where: str | None = None,
    max_rejected: float = 0.05,
    encoding: str = "utf-8",
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
) -> Result:
    """Each group's metrics, its gaps to a reference group, and a verdict on each fairness criterion.

    `data` is a path, glob or URL, or a pandas, Polars, Arrow or Spark table. `groups` holds column names, lists
    of them for intersections, and `{"column": "age", "bands": [25, 65]}`. With `time`, results are for each
    `window` (a week unless set). The other arguments mean what the config keys of the same names mean.

    Intervals are 95%, and assume independent rows. Raises `FairmonError` for settings or data that cannot be used.
    """
    if window and not time:
        raise FairmonError("A window needs a time column: set time (--time).")
    if threshold is not None and not (isinstance(threshold, Real) and math.isfinite(threshold)):
        raise FairmonError("The threshold must be a finite number.")
    if not isinstance(reference or {}, Mapping):
        raise FairmonError("reference names a group for each column, such as {'race': 'White'}.")
    tolerances = (
        tolerance
        if isinstance(tolerance, Mapping)
        else dict.fromkeys(CRITERIA if tolerance is not None else (), tolerance)
    )
    if not all(share is not None and 0 <= share <= 1 for share in (max_rejected, *tolerances.values())):
        raise FairmonError("tolerance and max_rejected are shares from 0 to 1, such as 0.05.")
    score_type = _choice("score_type", score_type, get_args(ScoreType))
    attributes, bands = _attributes(groups)
    spec = Spec(
        score=str(score),
        label=str(label),
        attributes=attributes,
        bands=bands,
        time=time,
        decision=decision,
        weight=weight,
        calendar=Calendar(_choice("window", window or "week", UNITS), find_zone(timezone).key),
        score_type=score_type,
        threshold=default_threshold(threshold, score_type),
        positive_label=None if positive_label is None else str(positive_label),
        positive_decision=None if positive_decision is None else str(positive_decision),
        favourable=favourable and _choice("favourable", favourable, get_args(Favourable)),
        where=where,
        max_rejected=max_rejected,
        reference_groups={name: _group_name(group) for name, group in (reference or {}).items()},
        tolerance={_choice("tolerance", name, CRITERIA): share or 0.0 for name, share in tolerances.items()},
        encoding=encoding,
        date_order=date_order and _choice("date_order", date_order, get_args(DateOrder)),
        decimal=decimal and _choice("decimal", decimal, get_args(DecimalMark)),
    )
    spec.check()
    with open_log(data, spec) as log:
        reading = log.read(None) if log.has_at_most(EXACT_ROWS) else log.read_binned(None)[1]
        require_usable(log.query, reading)
    title = File(os.fspath(data)).path.name if isinstance(data, str | os.PathLike) else "The table"
    attributes_found = lay_out(spec, reading.tally.cells, reading.tally)
    notes = reading.notes
    if time and min(reading.rows) > spec.calendar.window_at(datetime.now(UTC)):
        notes += (
            f"All times in {time!r} lie in the future, from {spec.calendar.label(min(reading.rows))}. If they are "
            "numbers, they may not be counted from 1970: write them as 2025-01-31T09:00.",
        )
    return Result(Measured(title, spec, reading.tally, attributes_found, reading.total, notes))


def _choice(setting: str, given: str, choices: Sequence[_Word]) -> _Word:
    word = re.sub(r"[ -]", "_", str(given).strip().lower())
    for choice in choices:
        if choice == word:
            return choice
    raise FairmonError(f"{setting} takes {listing(choices)}, not {given!r}.{did_you_mean(word, choices)}")


def _group_name(group: object) -> str:
    return str(int(group)) if isinstance(group, float) and group.is_integer() else str(group)


def _attributes(groups: Any) -> tuple[tuple[tuple[str, ...], ...], dict[str, tuple[float, ...]]]:
    bands: dict[str, tuple[float, ...]] = {}

    def column(entry: Any) -> str:
        if not isinstance(entry, Mapping):
            return str(entry)
        try:
            name, edges = str(entry["column"]), [float(edge) for edge in entry["bands"]]
        except (KeyError, TypeError, ValueError):
            name, edges = "", []
        if not edges or edges != sorted(set(edges)) or not all(map(math.isfinite, edges)):
            raise FairmonError("Bands need a column and rising numbers, such as age with 25, 45, 65.")
        if bands.setdefault(name, tuple(edges)) != tuple(edges):
            raise FairmonError(f"Give {name!r} the same bands wherever it appears in groups.")
        return name

    entries = [groups] if isinstance(groups, str | Mapping) else list(() if groups is None else groups)
    attributes = [tuple(map(column, entry if isinstance(entry, list | tuple) else [entry])) for entry in entries]
    if not attributes or not all(attributes):
        raise FairmonError("Name at least one group column, such as groups=['race'].")
    return tuple(dict.fromkeys(attributes)), bands
