"""Outcomes and groups that are missing selectively, so that the rows which have them are no fair sample."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from fairmon.checks.drift.baseline import LEAST_FALL_IN_COVERAGE
from fairmon.checks.findings import BlankOutcomes, UnknownMembers, UnseenOutcomes
from fairmon.checks.observations import Observation
from fairmon.core.arrays import Bools
from fairmon.core.censoring import lapses
from fairmon.core.chance import needed_deviate
from fairmon.core.digests import digest
from fairmon.core.groups import MISSING, POPULATION
from fairmon.core.history import History
from fairmon.core.labels import BY_OUTCOME, checked_by_scores, labelled_sides
from fairmon.core.reasons import Reason
from fairmon.core.spec import JOINER
from fairmon.core.tally import BIN, UNLABELLED, Tally
from fairmon.stats.measure import untold
from fairmon.stats.slices import COUNT, SCORE, SQUARE, WEIGHT, Slices

_SPAN = 32  # windows that are searched together, so that a pass does not slow as the history grows

Searched = Mapping[str, tuple[Observation, ...]]  # each span's breaches, under a digest of all that they rest on


def unseen_outcomes(history: History, basis: str, searched: Searched) -> Searched:
    """Searches the spans of final windows that are not `searched` yet. `basis` is a digest of the settings.

    The dashboards count such rows as negatives, so a breach stands until they are mended or the baseline is past them.
    """
    spec, first = history.spec, history.baseline_windows.start if history.baseline_windows else min(history.rows)
    windows = [window for window, rows in history.rows.items() if first <= window <= history.final and rows.counted]
    if not (spec.has_labels and spec.has_decision and windows):
        return {}
    earlier = [list(span) for _, span in groupby(windows, lambda window: window // _SPAN)][:-1]
    found = {}
    for span in (*earlier, windows[-_SPAN:]):
        key = digest(basis, [(window, history.digests.get(window)) for window in span])
        found[key] = searched[key] if key in searched else tuple(_lapses_in(history, span))
    return found


def _lapses_in(history: History, windows: Sequence[int]) -> Iterator[Observation]:
    """A breach for each widest group whose rows, on one side of the decision, pass for negatives.

    Where the baseline shows that already, those rows count as unlabelled, and nothing is wrong.
    """
    spec = history.spec
    for run in reversed(list(history.runs_of(windows[::-1]))):  # the newest run is a whole one
        found = list(lapses(history.load(run[-1], run[0]), spec, spec.calendar.per_year))
        for lapse in (each for each in found if each.columns == found[0].columns):
            values = dict(zip(lapse.columns, lapse.values, strict=True))
            version = values.pop(spec.version) if spec.version and lapse.columns not in ((), *spec.attributes) else None
            subject = (JOINER.join(values), JOINER.join(values.values())) if values else POPULATION
            finding = UnseenOutcomes(lapse.decision, version)
            yield Observation("data", finding.type, subject, run[0], finding, lapse.first, version=version)


def may_have_blanks(history: History) -> bool:
    """Whether `selective_blanks` could find anything in the final windows."""
    is_crossed = any(each.estimated and len(each.columns) > 1 for each in history.attributes)
    lacks_labels = any(rows.unlabelled and rows.labelled for w, rows in history.rows.items() if w <= history.final)
    return is_crossed or lacks_labels or any(MISSING in cell for cell in history.baseline.cells)


def selective_blanks(history: History, tally: Tally) -> dict[int, dict[str, Observation]]:
    """For each window, by check, the breaches that it shows by itself. The first attribute to show one is named."""
    found: dict[int, dict[str, Observation]] = {}
    tally, spec = tally.with_key(BIN, np.minimum(tally.bin, 0)), history.spec  # only the totals are needed

    def add(window: int, finding: UnknownMembers | BlankOutcomes) -> None:
        breach = Observation("data", finding.type, POPULATION, window, finding, since=window)
        found.setdefault(window, {}).setdefault(finding.type, breach)

    for attribute in history.attributes[1:]:
        slices = Slices.of(tally, replace(attribute, estimated=None), spec.subject)
        reasons = untold(slices, tally, attribute, spec).max(axis=1)
        for window, reason in zip(slices.windows[reasons > 0].tolist(), reasons[reasons > 0], strict=True):
            add(window, UnknownMembers(attribute.name, Reason(reason).name))
        is_lost = _lost_by_outcome(slices, needed_deviate(len(attribute.values) * spec.calendar.per_year))
        for window in slices.windows[is_lost.any(axis=1)].tolist():
            add(window, BlankOutcomes(attribute.name))
    return found


def _lost_by_outcome(slices: Slices, z: float) -> Bools:
    """[window, group]: where labels are empty for their outcome, and too few of them for `label_coverage` to tell."""
    counts, repeats = slices.every.totals[COUNT], slices.every.rows_per_subject
    sides = labelled_sides(counts, repeats)
    seen = (counts * (sides != np.array([1, 0])[:, None, None])).sum(axis=1)
    sides = checked_by_scores(sides, slices.totals[[COUNT, WEIGHT, SCORE, SQUARE]], repeats, z)
    return np.asarray((sides == BY_OUTCOME) & (seen[UNLABELLED] < LEAST_FALL_IN_COVERAGE * seen.sum(axis=0)))
