"""Dates as people write them, read in DuckDB; and which of day and month comes first."""

from collections.abc import Sequence

from fairmon.core.errors import InputError
from fairmon.core.spec import DateOrder
from fairmon.sources.engines.base import ISO_OFFSET, ISO_TIME, PLAIN_TIME, Engine

_PARTS = "['a', 'b', 'c', 'hour', 'minute', 'second', 'half', 'sign', 'zone_hours', 'zone_minutes']"
_SPELLED = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[,. ]+)?"
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(\d{1,4})\.?"
    r"(?:[-/t ,_:]+(?:at )?(\d\d?)(?:[:.]?(\d\d)(?:[:.]?(\d\d(?:[.,]\d+)?))?)? ?(?:([ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:([+-])(\d\d?):?(\d\d)?)?)?$"
)
_WITH_SECONDS = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?"
_PLAIN_NUMBER = r"\s*\d+([.,]\d+|[.,]\d{9,}[eE]\+?\d+)?\s*"  # not 1.73612E+09, which has lost its digits
_MONTHS = "['jan', 'feb', 'mar', 'apr', 'may', 'jun', 'jul', 'aug', 'sep', 'oct', 'nov', 'dec']"
_YEAR_AND_MONTH = r"(\d{4})(?:[-/m](\d\d?)|[-/. ]?([a-z]{3,9}))"  # 2025-01, 2025M01, 2025 Jan
_MONTH_AND_YEAR = r"(?:(\d\d?)[-/]|([a-z]{3,9})[-/., ]*)(\d{4})"  # 01/2025, Jan-2025, January 2025
_QUARTER = r"\d{4}[- ]?q[1-4]"  # pandas writes a quarter as 2025Q1, and a week as 2025-01-06/2025-01-12
_ISO_WEEK = r"\d{4}-?w\d\d"
_NUMERIC = r"^\s*(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{4}|\d\d)\b"
_SHORT_YEAR = r"^\s*(\d\d)[-/. ]?[A-Za-z]{3}[-/. ]?(\d\d)\b"  # 06-Jan-25, or 25-Jan-06
_USUAL_NUMERIC = r"\d\d?[-/.]\d\d?[-/.]\d{4}( \d\d?:\d\d(:\d\d)?)?"

MACRO = rf"""
CREATE TEMP MACRO month_number(word) AS COALESCE(TRY_CAST(word AS INTEGER), list_position({_MONTHS}, word[:3]));
CREATE TEMP MACRO or_zero(digits) AS COALESCE(TRY_CAST(replace(digits, ',', '.') AS DOUBLE), 0);
CREATE TEMP MACRO day_epoch(y, m, d) AS epoch(TRY_CAST(
    CASE WHEN length(y) = 4 THEN y WHEN length(y) = 2 THEN IF(y < '70', '20', '19') || y END
    || '-' || month_number(m) || '-' || d AS DATE));
CREATE TEMP MACRO monday(iso_week) AS try_strptime(replace(iso_week, '-', '') || '-1', '%Gw%V-%u')::DATE;
CREATE TEMP MACRO first_day(written) AS CASE
    WHEN regexp_full_match(written, '{_QUARTER}')
        THEN written[:4] || '-' || (3 * TRY_CAST(written[-1] AS INT) - 2) || '-01'
    WHEN regexp_full_match(written, '{_ISO_WEEK}')
        THEN CASE WHEN week(monday(written)) = TRY_CAST(written[-2:] AS INT) THEN monday(written)::VARCHAR END
    WHEN written LIKE '____-__-__/____-__-__' THEN written[:10]
    ELSE regexp_replace(written, '^(?:{_YEAR_AND_MONTH}|{_MONTH_AND_YEAR})$', '\1\6-\2\3\4\5-01') END;
CREATE TEMP MACRO spelled_epoch(written, day_first) AS list_transform(
    [regexp_extract(
        regexp_replace(regexp_replace(
            first_day(lower(trim(regexp_replace(written, '[\s\x{{a0}}\x{{202f}}]+', ' ', 'g')))),
            '^(\d{{4}})(\d\d)(\d\d)([t ])', '\1-\2-\3\4'),
            '^(\d\d?)([a-z]{{3}})(\d{{4}}|\d\d)\b', '\1-\2-\3'),
        '{_SPELLED}', {_PARTS})],
    lambda p: CASE
            WHEN p.a >= 'a' THEN day_epoch(p.c, p.a, p.b)
            WHEN length(p.a) = 4 THEN day_epoch(p.a, p.b, p.c)
            WHEN p.b >= 'a' OR day_first THEN day_epoch(p.c, p.b, p.a)
            WHEN NOT day_first THEN day_epoch(p.c, p.a, p.b) END
        + CASE WHEN or_zero(p.hour) <= 24 AND or_zero(p.minute) < 60 AND or_zero(p.second) < 60
                AND or_zero(p.zone_hours) < 16 THEN
            3600 * IF(p.half = '', or_zero(p.hour), or_zero(p.hour) % 12 + IF(p.half = 'p', 12, 0))
            + 60 * or_zero(p.minute) + or_zero(p.second) END
        - IF(p.sign = '-', -1, 1) * (3600 * or_zero(p.zone_hours) + 60 * or_zero(p.zone_minutes))
)[1];
"""


def text_epoch(text: str, order: DateOrder | None, otherwise: str) -> str:
    """SQL for the seconds since 1970 of a time that is written out, or `otherwise` for a plain number.

    DuckDB's own cast ignores an offset or PM, and takes 01-02-26 for the year 1, so it only gets plain ISO 8601.
    """
    day_first = {"day_first": "TRUE", "month_first": "FALSE", None: "CAST(NULL AS BOOLEAN)"}[order]
    return f"""CASE
        WHEN {text} LIKE '{PLAIN_TIME}' THEN epoch(TRY_CAST({text} AS TIMESTAMP))
        WHEN regexp_full_match({text}, '{ISO_TIME}Z?') THEN epoch(TRY_CAST({text} AS TIMESTAMP))
        WHEN regexp_full_match({text}, '{_WITH_SECONDS}{ISO_OFFSET}') THEN epoch(TRY_CAST({text} AS TIMESTAMPTZ))
        WHEN regexp_full_match({text}, '{_PLAIN_NUMBER}') THEN {otherwise}
        ELSE COALESCE({_usual_numeric(text, order)}, spelled_epoch({text}, {day_first})) END"""


def _usual_numeric(text: str, order: DateOrder | None) -> str:
    """A short cut for the commonest spellings, several times quicker than `spelled_epoch`."""
    if order is None:
        return "NULL"
    day = ["%d", "%m", "%Y"] if order == "day_first" else ["%m", "%d", "%Y"]
    formats = [mark.join(day) + clock for mark in "/.-" for clock in (" %H:%M:%S", " %H:%M", "")]
    return f"CASE WHEN regexp_full_match({text}, '{_USUAL_NUMERIC}') THEN epoch(try_strptime({text}, {formats})) END"


def settle_order(engine: Engine, column: str, selects: Sequence[str]) -> DateOrder | None:
    """The order that the dates themselves prove. `selects` give them as `written`. None if no date needs one."""
    written = " UNION ALL ".join(selects)
    parts = f"SELECT regexp_extract(written, '{_NUMERIC}', ['a', 'b', 'c']) AS p FROM ({written})"
    dates = engine.fetch(
        f"SELECT p.a::INTEGER, p.b::INTEGER, p.c, count(*) FROM ({parts}) WHERE p.a <> '' GROUP BY ALL"
    )
    if not dates:
        _refuse_year_first(engine, column, written)
        return None
    firsts, lasts = {date[0] for date in dates}, {date[2] for date in dates}
    if max(map(len, lasts)) == 2 and len(firsts) < len(lasts) and max(date[1] for date in dates) <= 12:
        raise InputError(f"The dates in {column!r} could begin or end with their two-digit year: write it in full.")
    day_first = sum(rows for first, second, _, rows in dates if second <= 12 < first <= 31)
    month_first = sum(rows for first, second, _, rows in dates if first <= 12 < second <= 31)
    # A few slips the other way round are rejected rows; more mean that both orders are in use.
    if day_first > 100 * month_first or all(date[0] == date[1] for date in dates):
        return "day_first"
    if month_first > 100 * day_first:
        return "month_first"
    if day_first:
        raise InputError(
            f"Some dates in {column!r} are day first and some month first. Write them all one way, best as 2025-01-31."
        )
    first, second, year, _ = min(tuple(date) for date in dates if date[0] != date[1])
    raise InputError(
        f"The dates in {column!r}, such as {first:02}/{second:02}/{year}, could be day first or month first. "
        "Set date_order (--date-order) to day_first or month_first."
    )


def has_numeric_dates(engine: Engine, select: str) -> bool:
    """Whether any value is written like 01/02/2025 or 06-Jan-25, so that the order of its parts is in question."""
    return bool(
        engine.fetch(f"SELECT 1 FROM ({select}) WHERE regexp_matches(written, '{_NUMERIC}|{_SHORT_YEAR}') LIMIT 1")
    )


def _refuse_year_first(engine: Engine, column: str, written: str) -> None:
    """Raises if dates such as 25-Jan-06 seem to begin with their year: the last number varies more, as days do."""
    parts = f"SELECT DISTINCT regexp_extract(written, '{_SHORT_YEAR}', ['a', 'c']) AS p FROM ({written})"
    found = engine.fetch(f"SELECT p.a::INTEGER, p.c::INTEGER FROM ({parts}) WHERE p.a <> ''")
    firsts, lasts = {first for first, _ in found}, {last for _, last in found}
    # A log of months has few days, but they are the first or the last of each.
    if len(lasts) > max(len(firsts), 3) and max(lasts) <= 31 and not firsts <= {1, 28, 29, 30, 31}:
        raise InputError(
            f"The dates in {column!r} seem to begin with their two-digit year: write it in full. If they begin with "
            "the day, set date_order (--date-order) to day_first."
        )
