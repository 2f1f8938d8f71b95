"""Keeps a result from being written over a log, a config or a store by a slip of the hand."""

from collections.abc import Callable, Sequence
from pathlib import Path

from fairmon.core.errors import FairmonError


def write_page(path: Path, make: Callable[[], str]) -> None:
    """A page may replace only another page. That is checked before it is made, which may take long."""
    start = _start_of(path).lstrip().lower()
    if start and path.suffix.lower() not in (".html", ".htm") and not start.startswith(b"<!doctype html"):
        raise FairmonError(f"{path} exists and is not a web page, so it was left as it is. Name another file.")
    page = make()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")


def require_room_for_table(path: Path, fields: Sequence[str]) -> None:
    """A table may replace only an earlier one of its kind, which begins with the same columns."""
    header = _start_of(path).decode("utf-8-sig", "replace").partition("\n")[0]
    if header and header.strip().split(",")[:2] != list(fields[:2]):
        raise FairmonError(f"{path} exists and is not one of fairmon's tables. Name another folder for them.")


def _start_of(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as stream:
        return stream.read(1_000)
