"""Files and data frames as relations that DuckDB can read."""

import csv
import glob
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb

from fairmon.errors import FairmonError, InputError
from fairmon.sources import text, values
from fairmon.sources.engine import Column, Engine, Kind, Part, fold
from fairmon.sources.files import File, find_files, unreachable
from fairmon.spec import Spec

_KINDS: dict[str, Kind] = {
    r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER": "integer",
    r"FLOAT": "float32",
    r"DOUBLE|DECIMAL.*": "number",
    r"BOOLEAN": "boolean",
    r"TIMESTAMP.*WITH TIME ZONE|TIMESTAMPTZ.*": "instant",
    r"DATE|TIMESTAMP.*": "wall",
}
_UNREAD = (".zip", ".bz2", ".xz", ".zst", ".feather", ".arrow", ".orc", ".avro", ".pkl", ".sqlite", ".duckdb")
_PLAIN_NUMBER = re.compile(r"\s*-?(0|[1-9]\d*)([.,]\d+)?([eE][-+]?\d+)?\s*")


@dataclass(eq=False)
class Readers:
    engine: Engine
    connection: duckdb.DuckDBPyConnection
    spec: Spec
    scratch: Path  # for downloads, and text that had to be decoded
    _names: int = 0

    def parts(self, source: Any, wanted: Sequence[str]) -> list[Part]:
        if isinstance(source, str):
            source = find_files(source)
        if not (isinstance(source, list) and source and isinstance(source[0], File)):
            return [self._frame(source, wanted)]
        alike: dict[tuple[Any, ...], list[tuple[File, str]]] = defaultdict(list)
        for file in source:
            if found := self._prepare(file, wanted):
                address, *layout = found
                alike[(*layout, *file.partitions)].append((file, address))
        if not alike:
            raise InputError(f"{source[0].path.name} is empty: it has no header and no rows.", "empty_source")
        parts = []
        for (kind, layout, *_), files in alike.items():
            if kind == "parquet":
                parts += [self._parquet(same) for same in self._by_schema(files)]
            else:
                parts.append(self._json(files, layout, wanted) if kind == "json" else self._text(files, *layout))
        return parts

    def _prepare(self, file: File, wanted: Sequence[str]) -> tuple[str, str, Any] | None:
        """An address that DuckDB can read, the reader that it needs, and its layout. None for an empty file."""
        kind, title = file.known_format or "text", file.path.name
        if kind == "parquet" and not file.address.startswith(("http://", "https://")):
            if file.filesystem and not self.connection.filesystem_is_registered(file.address.split(":")[0]):
                self.connection.register_filesystem(file.filesystem)
            return file.address, kind, None
        if file.path.suffix.lower() in _UNREAD:
            raise InputError(f"{title} is in a format that is not read. Give CSV, JSON Lines, Parquet or Excel.")
        path = Path(file.address)
        if file.filesystem:
            path = self._scratch_file(file, title)
            try:
                file.filesystem.get_file(file.address, str(path))
            except Exception as error:  # each filesystem has errors of its own
                raise unreachable(file.address, error) from None
        if kind == "parquet":
            return str(path), kind, None
        try:
            return self._prepare_text(file, path, wanted)
        except UnicodeError:
            raise text.wrong_encoding(title, self.spec.encoding) from None
        except (OSError, EOFError, zlib.error, csv.Error) as error:
            raise unreachable(title, error) from None

    def _prepare_text(self, file: File, path: Path, wanted: Sequence[str]) -> tuple[str, str, Any] | None:
        encoding, title = self.spec.encoding, file.path.name
        if file.known_format == "excel":
            text.export_sheet(path, wanted, path := self._scratch_file(file, "sheet.csv"))
            encoding = "utf-8"
        pieces, used = text.decode(path, encoding)
        head = next(pieces, "")
        if "\0" in head:
            raise text.wrong_encoding(title, encoding)
        is_json = file.known_format == "json" or head.lstrip().startswith('{"')
        if used != "utf-8" or is_json:  # DuckDB's JSON reader takes no byte-order mark or lone CR
            with (path := self._scratch_file(file, "decoded")).open("w", encoding="utf-8", newline="") as copy:
                whole = chain([head], pieces)
                copy.writelines((piece.replace("\r", "\n") for piece in whole) if is_json else whole)
        if is_json:
            return (str(path), "json", head.lstrip().startswith("[")) if head.strip() else None
        if not (layout := text.find_layout(head, wanted)):
            return None
        return (
            str(path),
            "gzip" if path.suffix.lower() == ".gz" else "none",
            (layout, text.has_long_rows(path, layout, title)),
        )

    def _scratch_file(self, file: File, name: str) -> Path:
        """In folders that keep the file's partitions."""
        self._names += 1
        folders = [folder for folder in file.path.parent.parts if folder.count("=") == 1]
        folder = Path(self.scratch, str(self._names), *folders)
        folder.mkdir(parents=True)
        return folder / name

    def _files(self, files: Sequence[tuple[File, str]], partitions: bool = True) -> str:
        """The list of files and their partitions' types: text, unless whole numbers lose nothing."""
        listed = "[" + ", ".join(self.engine.literal(glob.escape(address)) for _, address in files) + "]"
        if not partitions:
            return listed
        types = [
            f"{self.engine.literal(key)}: "
            + (
                "BIGINT"
                if all(re.fullmatch(r"0|[1-9]\d{0,17}", file.partitions[key]) for file, _ in files)
                else "VARCHAR"
            )
            for key in files[0][0].partitions
        ]
        return listed + (f", hive_partitioning = true, hive_types = {{{', '.join(types)}}}" if types else "")

    def _by_schema(self, files: Sequence[tuple[File, str]]) -> list[list[tuple[File, str]]]:
        """Read together, a float32 file would be widened, and a zoned time mixed with a local one."""
        schemas: dict[str, str] = {}
        if len(files) > 1:
            columns = "string_agg(concat_ws(' ', name, type, converted_type, logical_type))"
            query = (
                f"SELECT file_name, {columns} FROM parquet_schema({self._files(files, partitions=False)}) GROUP BY 1"
            )
            schemas = {row[0]: row[1] for row in self.engine.fetch(query)}
        alike = defaultdict(list)
        for file, address in files:
            alike[schemas.get(address, address)].append((file, address))
        return list(alike.values())

    def _parquet(self, files: Sequence[tuple[File, str]]) -> Part:
        relation = f"read_parquet({self._files(files)})"
        return Part(files[0][0].path.name, relation, self._describe(relation))

    def _describe(self, relation: str) -> list[Column]:
        columns = []
        for name, sql_type, *_ in self.engine.fetch(f"DESCRIBE SELECT * FROM {relation}"):
            kind: Kind = next((kind for pattern, kind in _KINDS.items() if re.fullmatch(pattern, sql_type)), "text")
            is_plain = kind != "text" or sql_type == "VARCHAR"
            columns.append(
                Column(name, self.engine.name(name) if is_plain else self.engine.as_text(self.engine.name(name)), kind)
            )
        return columns

    def _text(self, files: Sequence[tuple[File, str]], layout: text.Layout, long_rows: bool) -> Part:
        """Every field is read as text, since DuckDB's guesses at types misread silently."""
        width, (first, address) = len(layout.header), files[0]
        fields = ", ".join(f"field_{index}_: 'VARCHAR'" for index in range(width + 1))
        relation = f"""read_csv({self._files(files)}, auto_detect = false, header = false, skip = {layout.skip},
            delim = {self.engine.literal(layout.delimiter)}, quote = '"', escape = '"', columns = {{{fields}}},
            compression = '{"gzip" if address.lower().endswith(".gz") else "none"}', null_padding = true,
            strict_mode = false, parallel = {not long_rows})"""
        columns = [Column(name, f"field_{index}_", "text") for index, name in enumerate(layout.header)]
        samples = [
            [row[index] for row in layout.sample if row[index:] and row[index].strip()] for index in range(width)
        ]
        numeric = [bool(sample) and all(map(_PLAIN_NUMBER.fullmatch, sample)) for sample in samples]
        row_bytes = sum(len(cell) + 1 for row in layout.sample for cell in row) / max(len(layout.sample), 1)
        return Part(
            first.path.name,
            self._with_names(relation, columns, numeric, first),
            columns + self._partition_columns(first, columns),
            malformed=f"COALESCE(TRIM(field_{width}_) <> '', FALSE)",
            may_be_blank=True,
            estimated_rows=int(sum(Path(address).stat().st_size for _, address in files) / max(row_bytes, 1)),
        )

    def _json(self, files: Sequence[tuple[File, str]], is_array: bool, wanted: Sequence[str]) -> Part:
        options = "format = 'array'" if is_array else "format = 'newline_delimited', ignore_errors = true"
        records, first = f"read_json_objects({self._files(files)}, {options})", files[0][0]
        spellings = defaultdict(list)
        for (key,) in self.engine.fetch(
            f"SELECT DISTINCT unnest(json_keys(json)) FROM {records} ORDER BY 1 LIMIT 2000"
        ):
            spellings[fold(key)].append(key)
        keys = [key for same in spellings.values() for key in same]
        pointers = ", ".join(
            self.engine.literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in keys or [""]
        )
        picks = [", ".join(f"picked_[{keys.index(key) + 1}]" for key in same) for same in spellings.values()]
        fields = "".join(f", COALESCE({pick}) AS field_{index}_" for index, pick in enumerate(picks))
        relation = (
            f"(SELECT *{fields} FROM (SELECT *, json_extract_string(json, [{pointers}]) AS picked_ FROM {records}))"
        )
        columns = [Column(same[0], f"field_{index}_", "text") for index, same in enumerate(spellings.values())]
        types = (
            self.engine.fetch(f"SELECT json_type(json, [{pointers}]) FROM {records} LIMIT 300")
            if self.spec.where
            else []
        )
        numeric = [
            any(row and row[keys.index(column.name)] in ("UBIGINT", "BIGINT", "DOUBLE") for (row,) in types)
            for column in columns
        ]
        relation = self._with_names(relation, columns, numeric, first)
        return Part(first.path.name, relation, columns + self._partition_columns(first, columns), "json IS NULL")

    def _with_names(self, relation: str, columns: Sequence[Column], numeric: Sequence[bool], file: File) -> str:
        """Gives the user's filter the columns by their names, and numbers as numbers."""
        if not self.spec.where:
            return relation
        named = []
        for column, is_number in zip(columns, numeric, strict=True):
            name, value = column.name.strip(), f"trim({column.sql})"
            if is_number and not _is_compared_with_text(name, self.spec.where):
                # A strict cast: a word further down is an error, not a row that silently drops out.
                is_blank = values.is_blank(self.engine, column)
                value = f"CASE WHEN NOT {is_blank} THEN CAST(replace({value}, ',', '.') AS DOUBLE) END"
            if name and column.name not in file.partitions:
                named.append(f", {value} AS {self.engine.name(name)}")
        return f"(SELECT *{''.join(named)} FROM {relation})"

    def _partition_columns(self, file: File, columns: Sequence[Column]) -> list[Column]:
        taken = {fold(column.name) for column in columns}
        return [
            Column(key, self.engine.as_text(self.engine.name(key)), "text")
            for key in file.partitions
            if fold(key) not in taken
        ]

    def _frame(self, frame: Any, wanted: Sequence[str]) -> Part:
        library = type(frame).__module__.partition(".")[0]
        if library == "polars" and hasattr(frame, "lazy"):
            frame = frame.lazy().collect().to_arrow()
        elif hasattr(frame, "reset_index") and hasattr(frame, "columns"):
            frame = _plain_pandas(frame, wanted, self.spec.where or "")
        elif library == "pyarrow" and hasattr(frame, "read_all"):
            frame = frame.read_all()
        elif library != "pyarrow":
            raise FairmonError(
                f"Give a path or glob, or a pandas, Polars, Arrow or Spark table, not a {type(frame).__name__}."
            )
        self._names += 1
        name = f"frame_{self._names}"
        try:
            self.connection.register(name, frame)
        except duckdb.Error as error:
            raise InputError(f"The table cannot be read: {str(error).splitlines()[0]}") from None
        return Part("The table", name, self._describe(name))


def _is_compared_with_text(name: str, where: str) -> bool:
    """As a version is: 1.1 and 1.10 are one number, but two texts."""
    column, operator = rf'(?<!\w)"?{re.escape(name)}"?(?!\w)', r"\s*([=<>!]+|(not\s+)?(in\s*\(|i?like|between))\s*"
    return bool(re.search(f"{column}{operator}'|'{operator}{column}", where, re.IGNORECASE))


def _plain_pandas(frame: Any, wanted: Sequence[str], where: str) -> Any:
    """The columns that are needed, in types that DuckDB reads without guessing."""
    import pandas as pd

    levels = [name for name in frame.index.names if name is not None]
    frame = frame.reset_index(drop=not levels or any(name in frame for name in levels)).rename(columns=str)
    names = set(map(fold, wanted))
    if not names <= set(map(fold, frame.columns)):
        return frame.head(0).astype("string")  # enough to say which column is missing
    frame = frame.loc[:, [fold(name) in names or name.lower() in where.lower() for name in frame.columns]]

    def plain(column: Any) -> Any:
        if isinstance(column.dtype, pd.PeriodDtype):
            return column.dt.to_timestamp()
        if isinstance(column.dtype, pd.SparseDtype):
            column = column.sparse.to_dense()
        kind = column.dtype.categories.dtype if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype
        return column.astype("string") if kind.kind == "O" and not isinstance(kind, pd.StringDtype) else column

    if frame.columns.has_duplicates:
        raise InputError(
            f"The table has two columns called {frame.columns[frame.columns.duplicated()][0]!r}: rename one."
        )
    return pd.DataFrame({name: plain(column) for name, column in frame.items()})
