"""Keeps the trends' final windows on disk, so that a pass measures only the windows since the last one."""

import io
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from fairmon.arrays import Floats, Ints
from fairmon.publish.files import replace_file
from fairmon.publish.record import Record, fingerprint
from fairmon.publish.report.trends import MOST_WINDOWS, trend_keys, trend_values


def recent_values(record: Record, keep: bool) -> tuple[Ints, dict[str, Floats]]:
    """The latest windows, and `trend_values` by attribute. With `keep`, the next call may start from them."""
    history, path = record.history, record.config.folder / "trends.npz"
    first = record.windows[-1] - MOST_WINDOWS + 1
    kept = _read(path, record)
    panels = record.panels(max(first, int(kept[0][-1]) + 1) if kept else first)
    arrays: list[np.ndarray] = [panels[0].windows, *(trend_values(panel, history.spec) for panel in panels)]
    if kept:
        arrays = [np.concatenate([old[kept[0] >= first], new]) for old, new in zip(kept, arrays, strict=True)]
    windows, final = arrays[0], arrays[0] <= history.final
    if keep and final.any():
        content, key = io.BytesIO(), _key(record, int(windows[final][-1]))
        np.savez(content, np.array(key), *(array[final] for array in arrays))
        replace_file(path, content.getvalue())
    return windows, {panel.attribute.name: array for panel, array in zip(panels, arrays[1:], strict=True)}


def _read(path: Path, record: Record) -> list[np.ndarray]:
    """The windows and each attribute's values; or nothing, if they no longer stand."""
    try:
        with np.load(path) as stored:
            key, *arrays = stored.values()
    except (OSError, ValueError, EOFError, BadZipFile):
        return []
    last = int(arrays[0][-1])
    return arrays if last <= record.history.final and key == _key(record, last) else []


def _key(record: Record, through: int) -> str:
    groups = [attribute.values for attribute in record.history.attributes]
    return fingerprint(record.digest(through), groups, trend_keys(record.history.spec))
