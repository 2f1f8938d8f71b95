"""Delimited text and spreadsheets: where the header is, and what separates the fields."""

import csv
import gzip
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import webencodings

from fairmon.errors import InputError
from fairmon.sources.engine import fold

_DELIMITERS = ",;\t|"
_HEAD_ROWS = 300
_HEAD_BYTES = 1 << 18


@dataclass(frozen=True)
class Layout:
    delimiter: str
    skip: int  # records up to and with the header
    header: tuple[str, ...]
    sample: Sequence[Sequence[str]] = field(compare=False)


def decode(path: Path, encoding: str) -> tuple[Iterator[str], str]:
    """The text in pieces, and the encoding used: `encoding`, unless a byte-order mark names another."""
    pieces, used = webencodings.iter_decode(_blocks(path), encoding, errors="strict")
    return pieces, used.name


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def _blocks(path: Path) -> Iterator[bytes]:
    with _open(path) as stream:
        yield from iter(lambda: stream.read(_HEAD_BYTES), b"")


def wrong_encoding(title: str, encoding: str) -> InputError:
    return InputError(
        f"{title} is not {encoding} text. Set encoding (--encoding) to the one that it was saved in, "
        "such as cp1252 or utf-16, or save it as UTF-8."
    )


def find_layout(head: str, wanted: Sequence[str]) -> Layout | None:
    """The reading under which a row names the most wanted columns. None if there is no text."""
    layouts = []
    for delimiter in _DELIMITERS:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # an endless field is a wrong delimiter or an open quote
            rows.extend(islice(csv.reader(io.StringIO(head, newline=""), delimiter=delimiter), _HEAD_ROWS))
        if found := _header(rows, wanted):
            fit, index = found
            layouts.append(
                (
                    fit,
                    Layout(delimiter, index + 1, tuple(rows[index]), rows[index + 1 : -1] or rows[index + 1 :]),
                )
            )
    return max(layouts, key=lambda pair: pair[0])[1] if layouts else None


def _header(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> tuple[tuple[int, int], int] | None:
    """How well the best row fits, and which it is: failing any wanted name, the first as full as most rows."""
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(widths):
        return None
    usual = Counter(filter(None, widths)).most_common(1)[0][0]
    names = set(map(fold, wanted))
    # An index column has no name, which leaves its header one short.
    fits = [
        (len(names.intersection(map(fold, row))), width + (not row or not row[0].strip()) >= usual)
        for row, width in zip(rows[:50], widths, strict=False)
    ]
    best = max(range(len(fits)), key=lambda index: fits[index])
    return (fits[best][0], min(usual, widths[best])), best


def has_long_rows(path: Path, layout: Layout, title: str) -> bool:
    """Whether a quoted field runs over a line break. Raises for one that is never closed, which would
    swallow the rows after it without a word."""
    if not _has_odd_quotes(path):
        return False
    with io.TextIOWrapper(_open(path), "utf-8-sig", newline="") as stream:
        reader, line = csv.reader(stream, delimiter=layout.delimiter, strict=True, skipinitialspace=True), 0
        while True:
            try:
                next(reader)
            except StopIteration:
                return True
            except csv.Error:
                if reader.line_num > line + 1:
                    message = f"{title}: a quote on line {line + 1:,} is not closed. Close or remove it."
                    raise InputError(message) from None
            line = reader.line_num


def _has_odd_quotes(path: Path) -> bool:
    """Whether any line has. This is many times quicker than parsing."""
    carried = 0
    for block in _blocks(path):
        if carried or b'"' in block:
            codes = np.frombuffer(block, np.uint8)
            quotes, ends = np.flatnonzero(codes == ord('"')), np.flatnonzero(codes <= ord("\r"))
            if np.any((carried + np.searchsorted(quotes, ends[codes[ends] != ord("\t")])) % 2):
                return True
            carried = (carried + len(quotes)) % 2
    return False


def export_sheet(workbook: Path, wanted: Sequence[str], target: Path) -> None:
    """Writes the sheet that names the most wanted columns as CSV."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(workbook)
    except CalamineError as error:
        raise InputError(f"{workbook.name} is not a workbook that can be read ({error}). Save it again.") from None
    fits = {}
    for name in book.sheet_names:
        head = [list(map(_cell_text, row)) for row in book.get_sheet_by_name(name).to_python(nrows=_HEAD_ROWS)]
        if found := _header(head, wanted):
            fits[name] = found[0]
    best = max(fits, key=lambda name: fits[name], default=None)
    rivals = [name for name, fit in fits.items() if best and fit[0] == fits[best][0] > 1]
    with target.open("w", encoding="utf-8", newline="") as stream:
        if len(rivals) > 1:
            raise InputError(
                f"{workbook.name} has the log's columns on {len(rivals)} sheets. Keep one sheet to a file."
            )
        rows = book.get_sheet_by_name(best).iter_rows() if best else ()
        csv.writer(stream).writerows(map(_cell_text, row) for row in rows)


def _cell_text(value: Any) -> str:
    """A spreadsheet holds every number as a float, ids and codes too."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).replace("\n", " ")
