"""Outcomes and groups that are missing selectively, so that the rows which have them are no fair sample."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from fairmon.checks.drift.baseline import LEAST_FALL_IN_COVERAGE
from fairmon.checks.findings import BlankOutcomes, Finding, UnknownMembers, UnseenOutcomes
from fairmon.checks.observations import Observation
from fairmon.core.arrays import Bools, Floats, ratio
from fairmon.core.censoring import lapses
from fairmon.core.chance import needed_deviate
from fairmon.core.digests import digest
from fairmon.core.groups import MISSING, POPULATION, Attribute
from fairmon.core.history import History
from fairmon.core.labels import BY_OUTCOME, checked_by_scores, could_shift_rates, labelled_sides, on_seen_sides
from fairmon.core.reasons import Reason
from fairmon.core.spec import JOINER
from fairmon.core.tally import BIN, UNLABELLED, Tally
from fairmon.stats.measure import untold
from fairmon.stats.slices import COUNT, SCORE, SQUARE, WEIGHT, Slices

_SPAN = 32  # windows that are searched together, so that a pass does not slow as the history grows
_CLEAN_WINDOWS = 4  # that end an alert on blanks, since a small one may not show them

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
    """Whether `Blanks` could find anything in the final windows."""
    is_crossed = any(each.estimated and len(each.columns) > 1 for each in history.attributes)
    lacks_labels = any(rows.unlabelled and rows.labelled for w, rows in history.rows.items() if w <= history.final)
    return is_crossed or lacks_labels or any(MISSING in cell for cell in history.baseline.cells)


class Blanks:
    """The checks `unknown_members` and `blank_outcomes`, which judge each final window by itself.

    Labels that the baseline lacks too are no news, and a large fall in their coverage is left to `label_coverage`.
    `in_doubt` has, for each open one, the newest window that gave it cause to stay open.
    """

    def __init__(self, history: History, in_doubt: Mapping[str, int]) -> None:
        self._spec, self._attributes, self.in_doubt = history.spec, history.attributes[1:], dict(in_doubt)
        baseline = _without_bins(history.baseline).pooled()
        self._usual = [self._lost(self._slices(baseline, each), looks=1) for each in self._attributes]

    def judge(self, windows: Sequence[int], tally: Tally) -> Iterator[tuple[int, list[Observation]]]:
        findings, has_more_blanks = self._findings(_without_bins(tally))
        for window in windows:
            found = findings.get(window, {})
            self.in_doubt |= dict.fromkeys(found, window)
            if window in has_more_blanks and "blank_outcomes" in self.in_doubt:
                self.in_doubt["blank_outcomes"] = window
            over = [check for check, last in self.in_doubt.items() if window - last >= _CLEAN_WINDOWS]
            self.in_doubt = {check: last for check, last in self.in_doubt.items() if check not in over}
            checks = (*found, *over)
            yield window, [Observation("data", check, POPULATION, window, found.get(check), window) for check in checks]

    def _findings(self, tally: Tally) -> tuple[dict[int, dict[str, Finding]], set[int]]:
        """Each window's findings by check; and the windows that lack over twice the usual share of labels."""
        found, has_more_blanks = defaultdict[int, dict[str, Finding]](dict), set[int]()
        for attribute, (was_lost, usual) in zip(self._attributes, self._usual, strict=True):
            slices = self._slices(tally, attribute)
            windows, reasons = slices.windows, untold(slices, tally, attribute, self._spec).max(axis=1)
            for window, reason in zip(windows[reasons > 0].tolist(), reasons[reasons > 0], strict=True):
                found[window].setdefault("unknown_members", UnknownMembers(attribute.name, Reason(reason).name))
            is_lost, counts = self._lost(slices, self._spec.calendar.per_year)
            is_slight = _empty_share(counts) - _empty_share(usual.sum(axis=1)) < LEAST_FALL_IN_COVERAGE
            for window in windows[(is_lost & ~was_lost.any(axis=0) & is_slight).any(axis=1)].tolist():
                found[window].setdefault("blank_outcomes", BlankOutcomes(attribute.name))
            has_doubled = _empty_share(counts.sum(axis=2)) > 2 * _empty_share(usual.sum(axis=(1, 2)))
            has_more_blanks.update(windows[has_doubled & could_shift_rates(counts).any(axis=1)].tolist())
        return found, has_more_blanks

    def _slices(self, tally: Tally, attribute: Attribute) -> Slices:
        return Slices.of(tally, replace(attribute, estimated=None), self._spec.subject)

    def _lost(self, slices: Slices, looks: float) -> tuple[Bools, Floats]:
        """Where labels are empty for their outcome, and the rows that could have one, as [label, window, group]."""
        counts, repeats = slices.every.totals[COUNT], slices.every.rows_per_subject
        sides, z = labelled_sides(counts, repeats), needed_deviate(slices.shape[1] * looks)
        checked = checked_by_scores(sides, slices.totals[[COUNT, WEIGHT, SCORE, SQUARE]], repeats, z)
        return checked == BY_OUTCOME, on_seen_sides(counts, sides).sum(axis=1)


def _without_bins(tally: Tally) -> Tally:
    """Only the totals are needed, and they are then much quicker to sum."""
    return tally.with_key(BIN, np.minimum(tally.bin, 0))


def _empty_share(counts: Floats) -> Floats:
    return ratio(counts[UNLABELLED], counts.sum(axis=0), 0.0)
