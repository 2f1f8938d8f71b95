"""Runs the data checks over the windows that are new, or over all of them if the past has changed."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta

from fairmon.checks.context import Context
from fairmon.checks.data import stored
from fairmon.checks.data.absences import Absence, MissingGroups, MissingLabels
from fairmon.checks.data.contents import SPOIL_A_WINDOW, Contents
from fairmon.checks.data.pauses import overdue_rows, windows_with_rows
from fairmon.checks.data.selective import Blanks, Searched, may_have_blanks, search_for_lapses
from fairmon.checks.findings import BaselineIncomplete
from fairmon.checks.observations import Observation, OpenBreaches
from fairmon.config.monitor import Config
from fairmon.core.digests import digest
from fairmon.core.groups import POPULATION
from fairmon.core.history import History
from fairmon.core.progress import track
from fairmon.core.tally import Tally

_LONGEST_WAIT = timedelta(days=366)  # for a new monitor's baseline to be complete; a later end is taken for a slip


@dataclass(frozen=True)
class Progress:
    """How far the checks that read tallies have come, and what they found."""

    digest: str = ""  # of all that the judgements rest on
    scores: int | None = None  # the newest window whose scores and groups were judged
    labels: int | None = None
    absent_groups: tuple[Absence, ...] = ()
    lulls: tuple[Absence, ...] = ()  # of groups, present and past, from which their seasons are known
    absent_positives: tuple[Absence, ...] = ()
    breaches: tuple[Observation, ...] = ()
    spoiled: tuple[int, ...] = ()
    spoiled_labels: tuple[int, ...] = ()
    last_seen: Mapping[str, int] = field(default_factory=dict)  # as in `Blanks`


@dataclass(frozen=True)
class DataMemory:
    series: int = 0
    progress: Progress = Progress()
    checkpoint: Progress = Progress()  # over settled windows only, to go back to when late rows come
    reported: tuple[Observation, ...] = ()  # in breach at the end of the last pass
    newest: int | None = None  # the newest window that had rows then; None until a baseline has been complete
    searched: Searched = field(default_factory=dict)


@dataclass(frozen=True)
class DataReview:
    memory: DataMemory
    # What has changed since the last pass, each from its start, and then all that is in breach, as a replay needs.
    observations: list[Observation]
    can_watch: bool = True  # False until the baseline is complete
    # Windows that are no evidence for drift or limits. A later pass may add past windows, or take them out.
    spoiled: frozenset[int] = frozenset()
    spoiled_labels: frozenset[int] = frozenset()  # those, and the ones whose scores can still be trusted


def review_data(history: History, config: Config, memory: DataMemory) -> DataReview:
    if history.baseline_windows and history.baseline_windows[-1] > history.ended:
        return _before_the_baseline_ends(history, memory)
    context = Context(history, config)
    past, checkpoint, found = memory.progress, memory.checkpoint, list[Observation]()
    if past.digest and past.digest != _basis(history, config, past):
        checkpoint, found = _judge_windows(Context(history.earlier_by(config.settle), config), checkpoint)
        past = checkpoint
    progress, more = _judge_windows(context, past)
    found += more
    seen = windows_with_rows(history)
    now = OpenBreaches(progress.breaches)
    pauses = list(overdue_rows(history, seen, config.settle, context.fewest))
    # A group that has lost all its rows has its alert already.
    losses = [each for each in stored.rows_left_out(history) if ("missing_group", each.subject) not in now.open]
    searched = search_for_lapses(history, _settings(history, config), memory.searched)
    unseen = [each for span in searched.values() for each in span if not _is_told_as_stall(each, now)]
    for observation in (*pauses, *losses, *unseen, *stored.repeated_rows(history)):
        now.take(observation)
    now.take(stored.store_differs(history))
    now.take(stored.no_validation_set(history))
    short_of_labels = [window for window, why in history.differences.items() if why == "labels"]
    spoiled_labels = {*progress.spoiled, *progress.spoiled_labels, *short_of_labels}
    if config.labels.missing == "negative" and (stall := MissingLabels(history, ()).stalled(config.settle)):
        now.take(stall)
        spoiled_labels.update(range(stall.since, history.ended + 1))

    # Breaches that came and went are news only in windows that are new.
    if memory.newest is None:
        news = [*pauses, *found]
    elif memory.series == history.series:
        cursors = {"no_new_rows": memory.newest} | dict.fromkeys(
            ("no_new_labels", "unknown_members", "blank_outcomes"), memory.progress.labels
        )
        news = [each for each in (*pauses, *found) if _is_after(each, cursors.get(each.check, memory.progress.scores))]
    else:
        news = []
    told = OpenBreaches(memory.reported)
    news = [each for each in news if told.take(each)]
    with_news = {(each.check, each.subject) for each in news}
    observations = [*(each for each in memory.reported if (each.check, each.subject) in with_news), *news]
    observations += [Observation("data", *key, history.ended) for key in told.open if key not in now.open]
    memory = DataMemory(history.series, progress, checkpoint, now.all(), seen[-1] if seen else history.ended, searched)
    observations += memory.reported
    return DataReview(memory, observations, True, frozenset(progress.spoiled), frozenset(spoiled_labels))


def _before_the_baseline_ends(history: History, memory: DataMemory) -> DataReview:
    """Reports a baseline that has not ended, unless the monitor is new and may wait for it."""
    calendar, first = history.spec.calendar, history.baseline_windows.stop
    breaches, key = OpenBreaches(memory.reported), ("baseline_incomplete", POPULATION)
    observation = Observation("data", *key, history.ended)
    if memory.newest is not None or calendar.start(first) - history.as_of > _LONGEST_WAIT:
        finding = BaselineIncomplete(calendar.label(first))
        observation = Observation("data", *key, history.ended, finding, since=history.ended)
    observations = [each for each in (observation, stored.store_differs(history)) if breaches.take(each)]
    return DataReview(replace(memory, reported=breaches.all()), observations, can_watch=False)


def _judge_windows(context: Context, past: Progress) -> tuple[Progress, list[Observation]]:
    """Runs the checks that read tallies, from where `past` left off if that still holds."""
    history, config = context.history, context.config
    if past.digest != _basis(history, config, past):
        past = Progress()
    breaches, found = OpenBreaches(past.breaches), list[Observation]()
    progress, spoiled, spoiled_labels = past, set(past.spoiled), set(past.spoiled_labels)

    if windows := context.after(past.scores, history.ended):
        contents = Contents(history, context.fewest)
        groups = MissingGroups(context, past.absent_groups, past.lulls)
        for window, tally in _one_by_one(context, windows):
            found += filter(breaches.take, [*contents.judge(window, tally), *groups.judge(window, tally)])
            if any((check, POPULATION) in breaches.open for check in SPOIL_A_WINDOW):
                spoiled.add(window)
        progress = replace(progress, scores=windows[-1], absent_groups=groups.runs.absences(), lulls=groups.lulls())

    if config.labels.missing == "negative" and (windows := context.after(past.labels, history.final)):
        labels = MissingLabels(history, past.absent_positives)
        for window, tally in _one_by_one(context, windows):
            found += filter(breaches.take, labels.judge(window, tally))
            if breach := breaches.open.get(("no_new_labels", POPULATION)):
                spoiled_labels.update(range(breach.since, window + 1))
        progress = replace(progress, labels=windows[-1], absent_positives=labels.runs.absences())

    if may_have_blanks(history) and (windows := context.after(past.labels, history.final)):
        blanks = Blanks(history, past.last_seen)
        for run, tally in context.batches(windows):
            for window, observations in blanks.judge(run, tally):
                found += filter(breaches.take, observations)
                if ("blank_outcomes", POPULATION) in breaches.open:
                    spoiled_labels.add(window)
        progress = replace(progress, labels=windows[-1], last_seen=blanks.last_seen)

    progress = replace(
        progress, breaches=breaches.all(), spoiled=tuple(sorted(spoiled)), spoiled_labels=tuple(sorted(spoiled_labels))
    )
    return replace(progress, digest=_basis(history, config, progress)), found


def _is_told_as_stall(unseen: Observation, now: OpenBreaches) -> bool:
    stall = now.open.get(("no_new_labels", POPULATION))
    return stall is not None and unseen.since >= stall.since


def _settings(history: History, config: Config) -> str:
    """A digest of the settings that these checks depend on, and of which rows are the baseline."""
    spec, baseline = history.spec, history.baseline
    of_log = spec.attributes, spec.horizon, spec.favourable, spec.max_rejected, spec.version
    settings = history.series, of_log, config.settle, config.min_group_size
    reference = history.baseline_windows or hashlib.sha256(baseline.keys.tobytes() + baseline.count.tobytes()).digest()
    return digest(settings, config.labels.missing, reference)


def _basis(history: History, config: Config, progress: Progress) -> str:
    """A digest that changes with the settings, the baseline, or the rows of a window that has been judged."""
    judged = [
        cursor is not None and [item for item in digests.items() if item[0] <= min(cursor, history.ended)]
        for cursor, digests in ((progress.scores, history.score_digests), (progress.labels, history.digests))
    ]
    is_ahead = progress.scores is not None and progress.scores > history.ended
    return digest(_settings(history, config), judged, is_ahead)


def _one_by_one(context: Context, windows: list[int]) -> Iterator[tuple[int, Tally]]:
    tallies = (tally.between(window, window) for run, tally in context.batches(windows) for window in run)
    return zip(track("Checking the data", windows), tallies, strict=True)


def _is_after(observation: Observation, cursor: int | None) -> bool:
    return cursor is None or observation.window > cursor
