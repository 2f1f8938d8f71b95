"""Refuses input with too many rejected rows or missed joins, and says what the user should change."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from fairmon.config.log import compute_advice
from fairmon.core.errors import InputError, did_you_mean, listing
from fairmon.core.history import EVENT_BEFORE, FEWEST_ROWS, Rows
from fairmon.core.losses import describe, harms
from fairmon.core.phrases import name_of
from fairmon.core.spec import Spec
from fairmon.core.windows import POOLED
from fairmon.sources.collect import Reading
from fairmon.sources.engines.base import HEAD_ROWS, Part
from fairmon.sources.fields import Joined
from fairmon.sources.probabilities import BAD_PROBABILITY, OVER_ONE
from fairmon.sources.query import BAD_COUNT, Query
from fairmon.sources.values import BLANK, as_id, as_number

_SLIPS = 0.02  # a word in a larger share of the rows is meant


def is_too_many(rejected: int, read: int, spec: Spec) -> bool:
    """Whether more rows were rejected than `max_rejected` allows. One bad row among others passes, unless that is 0."""
    return rejected > spec.max_rejected * read and (rejected > 1 or rejected == read or spec.max_rejected == 0)


def is_broken(rows: Rows, spec: Spec) -> bool:
    """Whether these rows are bad input. Exact copies do not count against them."""
    rows = rows.without_copies()
    return bool(_uncounted(rows, spec)) or is_too_many(sum(rows.rejected.values()), rows.read, spec)


def _uncounted(rows: Rows, spec: Spec) -> list[str]:
    """The reasons for which some row's count could not be read. Such a row may stand for any number of rows."""
    return [reason for reason in (BAD_COUNT, "malformed row") if spec.count and reason in rows.rejected]


def require_usable(query: Query, reading: Reading) -> None:
    """Raises unless a log that is judged as a whole, as in an audit or a validation set, can be used."""
    if not reading.total.read:
        raise no_rows(query)
    if is_broken(reading.total, query.spec):
        raise too_many_rejects(query, reading.total, query.log.parts[0].title)
    require_both_classes(query, reading)
    require_predictions(query, reading)
    if harm := harm_in(query, reading.rows, reading) or harm_of_timeless(query, reading):
        raise harm


def harm_of_timeless(query: Query, reading: Reading) -> InputError | None:
    """As `harm_in`, for the rows whose time cannot be read."""
    return harm_in(query, {POOLED: replace(reading.total, losses=reading.timeless.losses)}, reading)


def harm_in(query: Query, accounts: Mapping[int, Rows], reading: Reading) -> InputError | None:
    """The error to raise if rejected rows could change a group's figures, or else None."""
    for window, loss in harms(accounts, query.spec, len(reading.tally.cells))[:1]:
        calendar = query.spec.calendar
        since = "" if window == POOLED else f", from the {calendar.unit} of {calendar.label(window)} on"
        return InputError(
            f"{query.log.parts[0].title}{since}: {describe(loss)} {_advice(query, loss.reason)} Rows that cannot be "
            "mended can be left out with `where`.",
            "too_many_rejects",
        )
    return None


def _refuse_another_epoch(query: Query, reading: Reading) -> None:
    """Raises if many times are seconds that lie in the future. A date that is written out means what it says."""
    spec, time = query.spec, query.spec.time or ""
    rows = {window: each.read for window, each in reading.rows.items()} | dict(reading.later)
    tomorrow = spec.calendar.window_at(datetime.now(UTC) + timedelta(days=1))  # whatever the times' zone
    ahead = sum(rows[window] for window in rows if window > tomorrow)
    if not is_too_many(ahead, sum(rows.values()), spec) or time in spec.compute:
        return
    written = query.log.select(lambda part: {"written": query.engine.as_text(part.find(time, "the time").sql)})
    is_seconds = f"{query.engine.try_number('written')} BETWEEN 1e9 AND 1e10"
    if query.engine.fetch(f"SELECT 1 FROM ({written} LIMIT {HEAD_ROWS}) head WHERE {is_seconds} LIMIT 1"):
        raise InputError(
            f"{ahead:,} times in {time!r} lie in the future, up to {spec.calendar.label(max(rows))}. If they are "
            f"SAS's seconds from 1960: {compute_advice('time', 'at_time', '{} - 315619200', time)}. "
            "If they are right, write them as dates, such as 2025-01-31T09:00."
        )


def require_predictions(query: Query, reading: Reading) -> None:
    """Raises if the times are misread, no row has a score, or every event came before its prediction."""
    tally, spec = reading.tally, query.spec
    _refuse_another_epoch(query, reading)
    if tally.count.sum() >= FEWEST_ROWS and not len(tally.scored()):
        raise InputError(f"The column {spec.score!r} is empty. Check that it is the score.", "too_many_rejects")
    if reading.total.rejected.get(EVENT_BEFORE, 0) >= FEWEST_ROWS and not (tally.label == 1).any():
        raise InputError(
            f"Every positive's time in {spec.label_time!r} is before its prediction's in {spec.time!r}. Check that "
            "columns.label_time says when the outcome became known, and that both are in the same time zone."
        )


def require_both_classes(
    query: Query, reading: Reading, seen_labels: Collection[int] = (), seen_decisions: Collection[int] = ()
) -> None:
    """Raises if a label or decision has an unknown word that may be a class, and not a slip.

    That is so unless both known classes occur. `seen_labels` and `seen_decisions` are the classes, 0 or 1, that the log
    is known to have elsewhere.
    """
    if "bad decision" in reading.total.rejected and _has_third_code(query):
        raise InputError(_advice(query, "bad decision"), "too_many_rejects")
    roles = (
        ("label", query.label_table, query.spec.label, query.label_words, seen_labels),
        ("decision", query.log, query.spec.decision, query.decision_words, seen_decisions),
    )
    for role, table, column, words, seen in roles:
        if column is None or f"bad {role}" not in reading.total.rejected or {0, 1} <= set(seen):
            continue
        found = set(replace(table, since=None).word_counts(column, f"the {role}"))
        classes = {*seen, *(code for code, each in enumerate((words.negative, words.positive)) if found & set(each))}
        if not {0, 1} <= classes and found - {*words.positive, *words.negative, *BLANK}:
            raise InputError(_advice(query, f"bad {role}"), "too_many_rejects")


def _has_third_code(query: Query) -> bool:
    """Whether some other decision recurs, and is a number or more common than slips are."""
    words = query.decision_words
    counts = query.log.word_counts(query.spec.decision or "", "the decision")
    return any(
        rows >= FEWEST_ROWS and (word.isdigit() or rows > _SLIPS * sum(counts.values()))
        for word, rows in counts.items()
        if word not in (*words.positive, *words.negative, *BLANK)
    )


def no_rows(query: Query) -> InputError:
    title = query.log.parts[0].title
    if query.spec.where and replace(query.log, where=None, since=None).has_rows():
        return InputError(f"No row of {title} passes the filter in `where`. Check the filter.", "empty_source")
    return InputError(f"{title} has a header but no rows. Point the source at a log that has some.", "empty_source")


def too_many_rejects(query: Query, rows: Rows, place: str) -> InputError:
    rows = rows.without_copies()
    for reason in _uncounted(rows, query.spec):
        return InputError(
            f"{place}: in a table of counts no row may be lost, and some are ({reason}). {_advice(query, reason)} "
            "Rows that cannot be mended can be left out with `where`.",
            "too_many_rejects",
        )
    rejected = sum(rows.rejected.values())
    reason = max(rows.rejected, key=lambda reason: rows.rejected[reason])
    counts = ", ".join(f"{name}: {count:,}" for name, count in rows.rejected.items())
    return InputError(
        f"{place}: {rejected:,} of {rows.read:,} rows were rejected ({counts}), more than max_rejected allows "
        f"({query.spec.max_rejected:.4g}). {_advice(query, reason)} Rows that cannot be mended can be left out "
        "with `where`.",
        "too_many_rejects",
    )


def _advice(query: Query, reason: str) -> str:
    """What to change so that rows are no longer rejected for this reason."""
    spec = query.spec
    if reason == "score outside 0 to 1":

        def score(part: Part) -> dict[str, str]:
            return {"score": as_number(query.engine, part.find(spec.score or "", "the score"), None)}

        scores = f"({query.log.select(score)}) scores WHERE ABS(score) < 1e50"
        low, high = query.engine.fetch(f"SELECT MIN(score), MAX(score) FROM {scores}")[0]
        percent = compute_advice("score", "p", "{} / 100", spec.score or "")
        return (
            f"The scores in {spec.score!r} run from {low:.3g} to {high:.3g}, so they are not probabilities. Set "
            "score_type to rank (--score-type rank) with a threshold on that scale."
            + (f" If they are percentages: {percent}." if 0 <= low <= high <= 100 else "")
        )
    if reason in ("bad label", "bad decision"):
        role = reason.removeprefix("bad ")
        table, column = (query.label_table, spec.label) if role == "label" else (query.log, spec.decision)
        words = [word for word in table.word_counts(column or "", f"the {role}") if word not in BLANK]
        # Many distinct values would be people's own, such as ids or names.
        known = query.label_words if role == "label" else query.decision_words
        positive = [word for word in words if word in known.positive]
        others = [word for word in words if word not in (*known.positive, *known.negative)]
        if 2 < len(words) <= 10 and others:
            codes = [*positive, *others][:2]
            are_numbers = all(map(str.isdigit, words))
            listed = ", ".join(codes if are_numbers else map(query.engine.literal, codes))
            test = f"{'{}' if are_numbers else 'lower({})'} IN ({listed})"
            return (
                f"The column {column!r} holds {listing(words)}, but a {role} has two values, and {others[0]!r} is "
                f"neither. List those that are positive, in place of any positive_{role}, as in "
                f"{compute_advice(role, 'positive', test, column or '')}."
            )
        if role == "decision" and not others:
            return f"Each row needs a decision in {column!r}. An empty value, or a word such as 'pending', is none."
        holds = f"holds {listing(words)}" if len(words) <= 10 else "has many different values"
        return (
            f"The column {column!r} {holds}. A {role} has two values: 1/0, true/false or yes/no; for others, set "
            f"positive_{role} (--positive-{role}) to the positive one."
        )
    if reason in (BAD_PROBABILITY, OVER_ONE):
        columns = spec.read_for([spec.estimated or ""])
        rule = f"The columns {listing(columns)} must hold numbers from 0 to 1 that sum to at most 1, or all be empty."
        return (
            f'{rule} If they are percentages, divide each with `compute`, as in --compute "p1={columns[0]} / 100" '
            f'(in a config, compute: {{p1: "{columns[0]} / 100"}}), and name the new columns.'
        )
    times = "as 2025-01-31 or 2025-01-31T09:00:00Z, or as epoch seconds, between 1971 and 2099"
    return {
        "malformed row": "They have more fields than the header, or are not JSON. Quote values with separators. "
        "Or lists that are read with [*] differ in length, or an expression in `compute` fails on them.",
        BAD_COUNT: f"The column {spec.count!r} must hold a whole number of 0 or more in each row.",
        "bad time": f"Write the times in {spec.time!r} {times}; check date_order if it is set.",
        "bad label time": f"Write the times in {spec.label_time!r} {times}, or leave them empty.",
        "bad score": f"Two scores are compared on the same rows, which need numbers in {listing(spec.paired_scores)}."
        if spec.paired_scores
        else f"The column {spec.score!r} must hold a number in each row: check that it is the score, and "
        "not a decision. A row with an empty score counts only if its decision is logged (--decision).",
        "bad weight": f"The column {spec.weight!r} must hold a number of 0 or more in each row.",
        "bad number for a band": f"Columns with bands ({listing(spec.bands)}) must hold numbers, or be empty.",
        "missing id": f"Each row needs a value in {spec.id!r} to be joined on.",
        "missing subject": f"Each row needs a value in {spec.subject!r}, which is set as the subject.",
        "duplicate id": (
            f"Rows that share their {spec.id!r} in a window differ. If they are several predictions for one person, "
            "that column is columns.subject, not columns.id. If they are from several models, set columns.version."
        ),
        "conflicting labels": "These ids have both outcomes at once. With columns.label_time, the latest one stands.",
        "conflicting attributes": "The attributes table puts these ids in several groups: keep one row for each id.",
    }[reason]


def require_matches(query: Query, reading: Reading, labels_are_due: bool) -> list[str]:
    """Raises if a join finds nobody, or misses many for how their ids are written. Returns notes on fewer."""
    notes = []
    for name, joined in {"attributes": query.attributes, "labels": query.labels}.items():
        if joined is None or not len(reading.tally):
            continue
        matched = reading.join_counts[f"in_{name}"]
        if not matched and (name == "attributes" or (labels_are_due and joined.table.has_rows())):
            raise InputError(
                f"No id in the log's {query.spec.join_column(joined.per)!r} is found in {joined.id!r} of "
                f"{name}.source. Check that they are the same ids, written the same way (leading zeros, a "
                f"prefix), or set {name}.id."
            )
        if matched < reading.tally.count.sum() and not query.keys_are_integers(joined.per):
            notes += _near_misses(query, joined, name)
    return notes


def require_events(query: Query, reading: Reading) -> None:
    """Raises if a table of events has no positive, as when a mistyped positive_label would make all rows negative."""
    positive, found = query.spec.positive_label, query.label_words.found_negative
    if positive and found and reading.total.labelled and not (reading.tally.label == 1).any():
        words = query.label_table.word_counts(query.spec.label or "", "the label")
        if not set(query.label_words.positive) & set(words):
            raise InputError(
                f"No value in {query.spec.label!r} is {positive!r}, which is set as positive_label, so all rows would "
                f"be negative.{did_you_mean(positive, [found]) or f' Its value is {found[:40]!r}.'}"
            )


def _near_misses(query: Query, joined: Joined, name: str) -> list[str]:
    """A note on the log's first ids that the other table writes otherwise. Raises if a group or window has many."""

    def loose(text: str) -> str:
        return f"LOWER(TRIM(LEADING '0' FROM {text}))"

    if joined is query.labels:
        other = f"SELECT l_id AS id FROM {query.parsed_labels(joined)}"
    else:
        other = joined.table.select(lambda part: {"id": as_id(query.engine, part.find(joined.id, "the id"))})
    groups, log = ", ".join(query.groups), query.log.select(query.log_columns)
    joins = query.joins(with_labels=False)
    head = f"SELECT log.{joined.per} AS id, {groups}, {query.times} FROM ({log}) log{joins} LIMIT {HEAD_ROWS}"
    one_each = ", ".join(f"MIN({alias}) AS {alias}" for alias in (*query.groups, "win"))
    alike = f"""SELECT {one_each}, MIN(CASE WHEN other.id = head.id THEN 0 ELSE 1 END) AS missed
        FROM ({other}) other JOIN ({head}) head ON {loose("other.id")} = {loose("head.id")}
        GROUP BY {loose("head.id")}"""
    cells = query.engine.fetch(
        f"SELECT {groups}, win, SUM(missed), COUNT(*) FROM ({alike}) alike GROUP BY {groups}, win"
    )
    missed, found, calendar = Counter[str](), Counter[str](), query.spec.calendar
    for *cell, window, misses, ids in cells:
        named = [group for group in zip(query.spec.group_columns, cell, strict=True) if group[1]]
        named = [group for group in named if group[0] != query.spec.estimated]
        when = [f" for the {calendar.unit} of {calendar.label(window)}"] if window not in (None, POOLED) else []
        for who in ("", *(f" for {name_of(group)}" for group in named), *when):
            missed[who] += int(misses)
            found[who] += int(ids)
    messages = {
        who: f"Of a sample of {found[who]:,} ids in {name}.source{who}, {missed[who]:,} differ from the log's only in "
        "leading zeros or letter case, and were not joined. Write the ids the same way in both."
        for who in +missed
    }
    for who, message in messages.items():
        is_shown = not who or missed[who] >= FEWEST_ROWS
        if is_shown and is_too_many(missed[who], found[who], query.spec):
            raise InputError(message)
    return list(messages.values())[:1]
