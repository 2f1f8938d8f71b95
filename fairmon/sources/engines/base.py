"""What fairmon needs of a SQL engine. The query is plain SQL but for the few spellings declared here."""

import csv
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import accumulate
from typing import Any, Literal

from fairmon.core.errors import InputError, did_you_mean, listing
from fairmon.core.spec import DateOrder

# A "wall" time carries no zone; an "instant" does.
ColumnType = Literal["text", "integer", "float32", "number", "boolean", "wall", "instant"]
Step = str | int  # into nested data: a key, or a position counted from 0

HEAD_ROWS = 1_000_000  # in which ids are examined, at a cost of about half a second for each column
ISO_TIME = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
PLAIN_TIME = "____-__-_____:__:__"  # for LIKE, which is quicker than a regular expression
ISO_OFFSET = r"(Z|[+-](0\d|1[0-5])(:?[0-5]\d)?)"


@dataclass(frozen=True)
class Column:
    """A column or a path: its name in the source, and the SQL that reads it."""

    name: str
    sql: str
    kind: ColumnType
    is_partition: bool = False  # of a text file: its value comes from a folder's name
    holder: "Column | None" = None  # of a path: the column that it leads into


@dataclass(frozen=True)
class Part:
    """Rows that share one layout: a table, or those files of a glob that have the same columns."""

    title: str
    relation: str
    columns: Sequence[Column]
    malformed: str | None = None  # true for a row that does not fit the layout
    may_be_blank: bool = False  # whether a row with no values is spacing, not a prediction
    estimated_rows: int = 0  # where counting them is slow
    decimal: str | None = "."  # the mark that its other numbers suggest; None if that is open
    where: str | None = None  # the filter as this part must have it, if that is not as the user wrote it
    unread: Sequence[str] = ()  # all its names, if `columns` has only the wanted ones
    paths: Sequence[str] = ()  # into its nested columns, if a wanted path was not found
    origin: str | None = None  # for each row, the key in `files` of the file that it is from
    files: Mapping[str, Any] = field(default_factory=dict)
    uncomputed: Mapping[str, str] = field(default_factory=dict)  # the names in `compute` that do not fit it, and why

    def has(self, name: str) -> bool:
        return any(fold(column.name) == fold(name) for column in self.columns)

    def called(self, name: str) -> list[Column]:
        """The columns with this very name or, failing that, with another spelling of it."""
        exact = [column for column in self.columns if column.name == name]
        return exact or [column for column in self.columns if fold(column.name) == fold(name)]

    def find(self, name: str, setting: str) -> Column:
        """The one column that the name means, or else an error. `setting` says in that what it was named as."""
        found = self.called(name)
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{self.title} has {len(found)} columns called {name!r}, which differ: rename all but one."
            )
        if fold(name) in map(fold, self.uncomputed):
            causes = " ".join(f"{each!r}: {cause}" for each, cause in self.uncomputed.items())
            raise InputError(f"An expression in `compute` does not fit {self.title}. {causes}", "missing_column")
        names = list(self.unread) or [column.name for column in self.columns if column.name]
        hint = did_you_mean(name, [*names, *self.paths])
        if names and not are_values(names):
            hint += f" Its columns are {listing(names, 30)}."
        raise InputError(
            f"{self.title} has no column {name!r}, which is named as {setting}."
            + (hint or " It seems to have no header row: add one."),
            "missing_column",
        )

    def without(self, name: str) -> "Part":
        return replace(self, columns=[column for column in self.columns if fold(column.name) != fold(name)])

    def malformed_if(self, test: str) -> "Part":
        return replace(self, malformed=f"({self.malformed} OR {test})" if self.malformed else f"({test})")


def with_computed(part: Part, compute: Mapping[str, str], add: Callable[[Part, str, str], Part]) -> Part:
    """The part with each column of `compute`, which `add` gives it in place of any column of that name.

    An expression may be meant for another table, such as the labels. So one that does not fit is an error only when
    its column is asked for.
    """
    for name, expression in compute.items():
        try:
            part = add(part, name, expression)
        except InputError as error:
            if error.check == "source_unreachable":
                raise
            part = replace(part.without(name), uncomputed={**part.uncomputed, name: str(error)})
    return part


def are_values(names: Sequence[str]) -> bool:
    """Whether a header looks like a row of data. Such a row is a person's, and must not be shown."""
    value = r"[-+]?\d*[.,]\d+|\d+[-/.]\d+[-/.]\d+.*|.*[@{].*" + "|yes|no|true|false" * (len(names) <= 3)
    numbered = sum(bool(re.fullmatch(r"\d+|.*\d{3}.*", name.strip())) for name in names)
    return 2 * numbered >= len(names) or any(re.fullmatch(value, name.strip().lower()) for name in names)


def fold(name: str) -> str:
    """A column's name without what people vary: letter case, stray spaces, spaces for underscores."""
    return re.sub(r"[\s_\ufeff]+", " ", name).strip().casefold()


class Engine(ABC):
    """A SQL engine. Most methods take and return SQL, in the engine's own dialect."""

    double = "DOUBLE"
    varchar = "VARCHAR"
    reads_any_date = False  # a warehouse reads text only as ISO 8601

    notes: tuple[str, ...] = ()  # on what was passed over

    @abstractmethod
    def parts(
        self, source: Any, wanted: Sequence[str], where: str | None = None, since: datetime | None = None
    ) -> list[Part]:
        """Opens a source for the `wanted` columns and paths. Rows that fail `where` or `since` may be left out."""

    @abstractmethod
    def inside(self, column: Column, steps: Sequence[Step]) -> Column | None:
        """What the steps lead to in a nested column, or in text that holds JSON. None if its type has no such thing."""

    @abstractmethod
    def as_list(self, column: Column) -> str:
        """A nested column, or text that holds JSON, as an array. NULL in a row where it is no list."""

    def item(self, column: Column, name: str, sql: str) -> Column:
        """The column that `sql` is, if it gives one item of `as_list(column)`."""
        return Column(name, f"NULLIF({sql}, 'NaN')", "text")

    def list_length(self, array: str) -> str:
        return f"ARRAY_LENGTH({array}, 1)"

    def unnested(self, relation: str, arrays: Mapping[str, str]) -> str:
        """A row for each position in the arrays, with their items under these names. NULL fills up a shorter one."""
        return self.with_columns(relation, {name: f"UNNEST({array})" for name, array in arrays.items()})

    def array(self, items: Sequence[str]) -> str:
        return f"ARRAY[{', '.join(items)}]"

    @abstractmethod
    def stream(self, sql: str) -> Iterator[Sequence[Any]]: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def matches(self, text: str, pattern: str) -> str:
        """Whether the whole text matches."""

    @abstractmethod
    def epoch(self, timestamp: str) -> str:
        """Seconds since 1970 of a date or timestamp; one without a zone counts as UTC."""

    @abstractmethod
    def text_epoch(self, text: str, order: DateOrder | None, otherwise: str = "NULL") -> str:
        """The same for a time that is written out. `otherwise` reads what does not look like a date."""

    def iso_epoch(self, text: str) -> str:
        """The same for text that is known to have the shape of ISO 8601, with no offset."""
        return self.text_epoch(text, None)

    def is_declared(self, column: Column) -> bool:
        """Whether a schema vouches for the column. In JSON, any path may be asked for."""
        return False

    def members(self, column: Column) -> list[str]:
        """The names in a struct, where a schema gives them."""
        return []

    def as_json(self, column: Column) -> str:
        return column.sql

    def with_columns(self, relation: str, columns: Mapping[str, str]) -> str:
        added = "".join(f", {sql} AS {name}" for name, sql in columns.items())
        return f"(SELECT *{added} FROM {relation}) widened" if columns else relation

    def step_function(self, value: str, edges: Sequence[float], levels: Sequence[float]) -> str:
        """Level i where `value` lies from `edges[i - 1]` up to, and without, `edges[i]`. All are whole numbers."""
        return search_tree(value, edges, list(map(str, levels)))

    def worked_out_once(self, select: str) -> str:
        """A subquery whose columns are costly, and are used several times by the query around it."""
        return f"({select})"

    def used_again(self, name: str, select: str) -> str:
        """What follows FROM, for rows that several queries read. An engine that may write keeps them meanwhile."""
        return f"({select}) {name}"

    def note(self, text: str) -> None:
        self.notes = tuple(dict.fromkeys((*self.notes, text)))

    def fetch(self, sql: str) -> list[Sequence[Any]]:
        return list(self.stream(sql))

    def try_number(self, text: str) -> str:
        return f"TRY_CAST({text} AS {self.double})"

    def product(self, first: str, second: str) -> str:
        return f"{first} * {second}"

    def digest(self, text: str) -> str:
        """The first seven hexadecimal digits of the text's MD5, as a number."""
        return f"TRY_CAST('0x' || SUBSTR(MD5({text}), 1, 7) AS BIGINT)"  # DuckDB reuses only what cannot fail

    def translate(self, text: str, characters: Mapping[str, str]) -> str:
        return f"TRANSLATE({text}, {self.literal(''.join(characters))}, {self.literal(''.join(characters.values()))})"

    def as_text(self, value: str) -> str:
        return f"CAST({value} AS {self.varchar})"

    def name(self, identifier: str) -> str:
        return '"' + identifier.replace('"', '""') + '"'

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def among(self, value: str, texts: Iterable[str]) -> str:
        return f"{value} IN ({', '.join(map(self.literal, texts))})"


def number(value: float) -> str:
    """A literal that every engine reads as exactly this double."""
    return f"({value:.17e})"


def search_tree(value: str, edges: Sequence[float], leaves: Sequence[str], weights: Sequence[float] = ()) -> str:
    """A binary search: leaf i applies from `edges[i - 1]` up to, and without, `edges[i]`. Heavy leaves come early."""
    if not edges:
        return leaves[0]
    running = list(accumulate(weights or [1] * len(leaves)))
    cut = 1 + min(range(len(edges)), key=lambda edge: abs(2 * running[edge] - running[-1]))
    below = search_tree(value, edges[: cut - 1], leaves[:cut], weights[:cut])
    above = search_tree(value, edges[cut:], leaves[cut:], weights[cut:])
    return f"CASE WHEN {value} < {number(edges[cut - 1])} THEN {below} ELSE {above} END"


def table_path(table: str) -> list[str]:
    """Schema and table. A name that holds a dot is written in double quotes."""
    return next(csv.reader([table], delimiter="."))
