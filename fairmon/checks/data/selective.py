"""Outcomes and groups that are missing selectively, so that the rows which have them are no fair sample."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fairmon.checks.drift.baseline import LEAST_FALL_IN_COVERAGE
from fairmon.checks.findings import BlankOutcomes, Finding, UnknownMembers, UnseenOutcomes
from fairmon.checks.observations import Observation
from fairmon.core.arrays import Floats, Ints, ratio
from fairmon.core.chance import needed_deviate
from fairmon.core.digests import digest
from fairmon.core.groups import MISSING, POPULATION, Attribute
from fairmon.core.history import History
from fairmon.core.labels import BY_OUTCOME, checked_by_scores, could_shift_rates, labelled_sides, on_seen_sides
from fairmon.core.lapses import Lapse, lapses
from fairmon.core.reasons import Reason
from fairmon.core.spec import JOINER, Spec
from fairmon.core.tally import BIN, UNLABELLED, Tally
from fairmon.stats.measure import untold
from fairmon.stats.slices import COUNT, SCORE, SQUARE, WEIGHT, Slices

_STRIDE = 16  # windows. Twice as many are searched together, so that a pass does not slow as the history grows
_CLEAN_WINDOWS = 4  # that end an alert on blanks, since a small one may not show them

Searched = Mapping[str, tuple[Observation, ...]]  # each span's breaches, under a digest of all that they rest on


def search_for_lapses(history: History, settings: str, searched: Searched) -> Searched:
    """The check `unseen_outcomes`, on the spans of final windows that are not `searched` under this digest of settings.

    The dashboards count such rows as negatives, so a breach stands until they are mended or the baseline is past them.
    The spans are fixed, so that frequent passes and one late pass end with the same breaches.
    """
    first, strides = history.first_monitored - len(history.baseline_windows), defaultdict(list)
    for window, rows in history.rows.items():
        if first <= window <= history.final and rows.labelled:
            strides[window // _STRIDE].append(window)
    parts, found = list(strides.values()), {}
    for span in [one + other for one, other in pairwise(parts)] or parts:
        # The baseline may have taken some of a window's labels, which its count of them shows.
        key = digest(
            settings, [(window, history.digests.get(window), history.rows[window].labelled) for window in span]
        )
        found[key] = searched[key] if key in searched else tuple(_lapses_in(history, span))
    return found


def _lapses_in(history: History, windows: Sequence[int]) -> Iterator[Observation]:
    """A breach for each widest group with rows that pass for negatives. Any that the baseline shows are unlabelled."""
    spec = history.spec
    for run in reversed(list(history.runs_of(windows[::-1]))):  # the newest run is a whole one
        for lapse in _widest_lapses(history.load(run[-1], run[0]), spec):
            values = dict(zip(lapse.columns, lapse.values, strict=True))
            version = values.pop(spec.version) if spec.version and lapse.columns not in ((), *spec.attributes) else None
            subject = (JOINER.join(values), JOINER.join(values.values())) if values else POPULATION
            finding = UnseenOutcomes(lapse.side.decision, version)
            yield Observation("data", finding.type, subject, lapse.first, finding, lapse.first, version=version)


def _widest_lapses(tally: Tally, spec: Spec) -> Iterator[Lapse]:
    """Those of the widest groups, and then any that showed before them."""
    while found := lapses(tally, spec, spec.calendar.per_year):
        columns = min((each.columns for each in found), key=len)
        widest = sorted((each for each in found if each.columns == columns), key=lambda each: each.first)
        yield from widest
        tally = tally.between(int(tally.window[0]), widest[0].first - 1)


def may_have_blanks(history: History) -> bool:
    """Whether `Blanks` could find anything in the final windows."""
    is_crossed = any(each.estimated and len(each.columns) > 1 for each in history.attributes)
    lacks_labels = any(rows.unlabelled and rows.labelled for w, rows in history.rows.items() if w <= history.final)
    return is_crossed or lacks_labels or any(MISSING in cell for cell in history.baseline.cells)


class Blanks:
    """The checks `unknown_members` and `blank_outcomes`, which judge each final window by itself.

    `last_seen` has, for each one that is open, the newest window that gave it cause to stay so.
    """

    def __init__(self, history: History, last_seen: Mapping[str, int]) -> None:
        self._spec, self._attributes, self.last_seen = history.spec, history.attributes[1:], dict(last_seen)
        baseline = _without_bins(history.baseline).pooled()
        self._usual = [_where_seen(self._slices(baseline, each))[1].sum(axis=1) for each in self._attributes]

    def judge(self, windows: Sequence[int], tally: Tally) -> Iterator[tuple[int, list[Observation]]]:
        findings, lack_labels = self._findings(_without_bins(tally))
        for window in windows:
            found = findings.get(window, {})
            self.last_seen |= dict.fromkeys(found, window)
            if window in lack_labels and "blank_outcomes" in self.last_seen:
                self.last_seen["blank_outcomes"] = window
            over = [check for check, last in self.last_seen.items() if window - last >= _CLEAN_WINDOWS]
            self.last_seen = {check: last for check, last in self.last_seen.items() if check not in over}
            checks = (*found, *over)
            yield window, [Observation("data", check, POPULATION, window, found.get(check), window) for check in checks]

    def _findings(self, tally: Tally) -> tuple[dict[int, dict[str, Finding]], set[int]]:
        """Each window's findings by check; and the windows that lack over twice the baseline's share of labels."""
        spec, found, lack_labels = self._spec, defaultdict[int, dict[str, Finding]](dict), set[int]()
        for attribute, usual in zip(self._attributes, self._usual, strict=True):
            slices = self._slices(tally, attribute)
            windows, reasons = slices.windows, untold(slices, tally, attribute, spec).max(axis=1)
            for window, reason in zip(windows[reasons > 0].tolist(), reasons[reasons > 0], strict=True):
                found[window].setdefault("unknown_members", UnknownMembers(attribute.name, Reason(reason).name))

            (sides, counts), z = _where_seen(slices), needed_deviate(len(attribute.values) * spec.calendar.per_year)
            sums, repeats = slices.totals[[COUNT, WEIGHT, SCORE, SQUARE]], slices.every.rows_per_subject
            is_by_outcome = checked_by_scores(sides, sums, repeats, z) == BY_OUTCOME
            # A larger fall is left to `label_coverage`.
            now, before = _empty_share(counts), _empty_share(usual)
            is_news = is_by_outcome & (now > 2 * before) & (now - before < LEAST_FALL_IN_COVERAGE)
            for window in windows[is_news.any(axis=1)].tolist():
                found[window].setdefault("blank_outcomes", BlankOutcomes(attribute.name))
            has_doubled = _empty_share(counts.sum(axis=-1)) > 2 * _empty_share(usual.sum(axis=-1))
            lack_labels.update(windows[has_doubled & could_shift_rates(counts).any(axis=1)].tolist())
        return found, lack_labels

    def _slices(self, tally: Tally, attribute: Attribute) -> Slices:
        return Slices.of(tally, replace(attribute, estimated=None), self._spec.subject)


def _where_seen(slices: Slices) -> tuple[Ints, Floats]:
    """`labelled_sides`, and the rows on those sides as [label, window, group]."""
    counts = slices.every.totals[COUNT]
    sides = labelled_sides(counts, slices.every.rows_per_subject)
    return sides, on_seen_sides(counts, sides).sum(axis=1)


def _without_bins(tally: Tally) -> Tally:
    """Only the totals are needed, and they are then much quicker to sum."""
    return tally.with_key(BIN, np.minimum(tally.bin, 0))


def _empty_share(counts: Floats) -> Floats:
    return ratio(counts[UNLABELLED], counts.sum(axis=0), 0.0)
