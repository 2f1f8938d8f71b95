"""Finds an id that repeats although no subject is set. Taken for independent, its rows give too narrow intervals."""

import re
from typing import Any

import numpy as np

from fairmon.core.history import FEWEST_ROWS
from fairmon.sources import values
from fairmon.sources.engines.base import HEAD_ROWS, Part
from fairmon.sources.fields import Fields

_LEAST_EFFECT = 1.2  # the rows of the average row's id. With fewer, intervals are within a tenth of their width
_MOST_MIXED = 0.1  # of the ids that recur, since a few people do change group, as by age
_MOST_COLUMNS = 5
# A name such as `customer_age` is about a person, and is not one's id.
_IDENTIFIER = re.compile(
    r"\b(id|uuid|mrn)\b|\b(key|no|nbr|number|subject|person|patient|stay|encounter|admission|visit|customer|client"
    r"|account|borrower|member|user|applicant|candidate|employee)(id)?$"
)


def repeated_id(fields: Fields, source: Any) -> str | None:
    """A column that is named like an id, and whose values recur in the first rows and keep to one group each.

    A branch or a merchant recurs too, but has people of every group.
    """
    spec, part = fields.spec, fields.log.parts[0]
    if spec.subject or spec.is_independent:
        return None
    is_frame = fields.engine.reads_any_date and (hasattr(source, "head") or hasattr(source, "column_names"))
    if is_frame:  # only the columns in use have been handed to the engine
        source = source.head(HEAD_ROWS) if hasattr(source, "head") else source.slice(0, HEAD_ROWS)
    names = _frame_columns(source) if is_frame else [column.name for column in part.columns]
    in_use = {*spec.read_for(spec.named_columns), spec.score, spec.label, spec.decision, spec.time, spec.weight}
    candidates = [name for name in names if _is_identifier(name) and name not in in_use][:_MOST_COLUMNS]
    candidates = [name for name in candidates if is_frame or all(each.has(name) for each in fields.log.parts)]
    groups = [name for name in spec.group_columns if part.has(name) and name != spec.estimated]
    if candidates and is_frame:
        part = fields.engine.parts(source, candidates + groups)[0]
    return next((name for name in candidates if _repeats(fields, part, name, groups)), None)


def _is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()))


def _frame_columns(frame: Any) -> list[str]:
    if hasattr(frame, "collect_schema"):
        return list(frame.collect_schema().names())
    return list(map(str, frame.column_names if hasattr(frame, "column_names") else frame.columns))


def _repeats(fields: Fields, part: Part, name: str, groups: list[str]) -> bool:
    engine = fields.engine
    found = [column for column in part.columns if column.name == name]
    if len(found) != 1:
        return False
    names = (
        fields.group_name(fields.log, part, part.find(each, "a group"), fields.spec.bands.get(each)) for each in groups
    )
    # An empty group tells nothing, so it makes the cell NULL.
    cell = " || '|' || ".join(f"NULLIF(LOWER(TRIM({each})), '')" for each in names) or "''"
    who = found[0].sql if found[0].kind == "integer" else values.as_id(engine, found[0])
    logged, count = "0", "COUNT(*)"
    if name == fields.spec.id and (time := fields.spec.time) and part.has(time):  # copies and shadow scores count once
        logged = part.find(time, "the time").sql
        count = f"COUNT(DISTINCT SUBSTR({engine.as_text('logged')}, 1, 10))"
    head = f"SELECT {who} AS who, {cell} AS cell, {logged} AS logged FROM {part.relation} LIMIT {HEAD_ROWS}"
    each = f"""SELECT {count} AS n, MIN(cell) AS cell, CASE WHEN MIN(cell) <> MAX(cell) THEN 0 ELSE 1 END AS is_one
        FROM ({head}) head WHERE who IS NOT NULL GROUP BY who"""
    cells = engine.fetch(
        f"""SELECT SUM(n * is_one), SUM(n * n * is_one), COUNT(CASE WHEN n > 1 THEN 1 END), SUM(1 - is_one)
        FROM ({each}) counted GROUP BY cell"""
    )
    rows, squares, recurring, mixed = np.array(cells, float).reshape(-1, 4).T
    if mixed.sum() > _MOST_MIXED * recurring.sum():
        return False
    # One group's people may repeat while the others' do not.
    rows, squares, recurring = (np.append(each, each.sum()) for each in (rows, squares, recurring))
    return bool(((recurring >= FEWEST_ROWS) & (squares >= _LEAST_EFFECT * rows)).any())
