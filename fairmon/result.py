"""The result of an audit."""

import html
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fairmon.errors import FairmonError
from fairmon.findings import Finding, findings, overview
from fairmon.groups import Attribute
from fairmon.history import Rows
from fairmon.records import FIELDS, Records, Table
from fairmon.spec import Spec
from fairmon.stats.measure import Panel, measure
from fairmon.tally import Tally
from fairmon.windows import POOLED

if TYPE_CHECKING:
    import pandas as pd

MAX_SLICES = 1_000_000


@dataclass(frozen=True, eq=False)
class Measured:
    """A tally with all that follows from it. Internal: `Result` is its public face."""

    title: str
    spec: Spec
    tally: Tally
    attributes: Sequence[Attribute]
    rows: Rows
    notes: Sequence[str] = ()
    final: int | None = None

    @cached_property
    def records(self) -> Records:
        windows, groups = len(self.tally.windows), sum(len(attribute.values) for attribute in self.attributes)
        if windows * groups > MAX_SLICES:
            raise FairmonError(
                f"{windows:,} windows of {groups:,} groups are more than the {MAX_SLICES:,} that one result can hold. "
                "Use a longer window, fewer groups or a shorter period."
            )
        return Records(measure(self.tally, self.attributes, self.spec), self.rows, self.spec.calendar, self.final)

    @cached_property
    def pooled(self) -> Tally:
        return self.tally if list(self.tally.windows) == [POOLED] else self.tally.pooled()

    @cached_property
    def overall(self) -> Sequence[Panel]:
        """All windows as one."""
        return self.records.panels if self.pooled is self.tally else measure(self.pooled, self.attributes, self.spec)

    @cached_property
    def findings(self) -> list[Finding]:
        return findings(self.pooled, self.overall, self.spec)

    def prepare(self, in_words: bool) -> object:
        """Does the long part now, while a progress bar shows."""
        return self.findings if in_words else self.records

    def write_html(self, path: Path, min_group_size: int) -> None:
        from fairmon.publish.report import audit_html

        page = audit_html(
            self.tally, self.attributes, self.spec, self.rows, self.title, min_group_size, notes=self.notes
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")


class Result:
    """What `fairmon.audit` returns. It prints as its findings, and displays as a table in a notebook."""

    def __init__(self, measured: Measured) -> None:
        self._measured = measured

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        """One row for each window, group and metric. An undefined value is NaN, and `reason` says why."""
        return self._frame("metrics")

    @cached_property
    def gaps(self) -> "pd.DataFrame":
        """Each group minus its reference."""
        return self._frame("gaps")

    @cached_property
    def criteria(self) -> "pd.DataFrame":
        """The verdicts: holds, violated or undetermined."""
        return self._frame("criteria")

    @property
    def rows(self) -> dict[str, Any]:
        """`read`, `labelled`, `unlabelled`, and `rejected` by reason."""
        return self._measured.rows.as_json()

    def to_csv(self, folder: str | os.PathLike[str]) -> None:
        """Writes metrics.csv, gaps.csv and criteria.csv, safe to open in a spreadsheet."""
        self._measured.records.write_csv(Path(folder))

    def to_html(self, path: str | os.PathLike[str], *, min_group_size: int = 10) -> None:
        """Writes the report: one file that needs no network. Smaller groups' figures are left out."""
        self._measured.write_html(Path(path), min_group_size)

    def _frame(self, table: Table) -> "pd.DataFrame":
        import pandas as pd

        batches = list(self._measured.records.batches(table))
        columns = {
            field: np.concatenate([batch[field] for batch in batches] or [np.empty(0)]) for field in FIELDS[table]
        }
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        measured = self._measured
        lines = [f"{measured.title}: {measured.rows.describe()}", *measured.notes, overview(measured.overall)]
        for finding in measured.findings:
            lines += ["", finding.headline, *(f"  {detail}" for detail in finding.details)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from fairmon.summary import group_table, verdict_table

        def cells(tag: str, texts: Sequence[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        measured = self._measured
        parts = [
            cells(
                "p",
                [
                    f"{measured.title}: {measured.rows.describe()}",
                    *measured.notes,
                    overview(measured.overall),
                ],
            )
        ]
        for finding in measured.findings:
            headline, details = cells("b", [finding.headline]), cells("li", finding.details)
            parts.append(f"<details><summary>{headline}</summary><ul>{details}</ul></details>")
        for header, *body in (group_table(measured.overall), verdict_table(measured.overall)):
            rows = "".join(f"<tr>{cells('td', row)}</tr>" for row in body)
            parts.append(f"<table><thead><tr>{cells('th', header)}</tr></thead><tbody>{rows}</tbody></table>")
        return "\n".join(parts)
