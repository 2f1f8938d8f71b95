"""The signals: figures that move when a cause or a criterion does, and that add up over cells and windows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from fairmon.checks.drift.scale import Scale
from fairmon.core.arrays import Floats, Ints, ratio
from fairmon.core.groups import Attribute
from fairmon.core.tally import BIN, LABEL, UNLABELLED, Tally, add
from fairmon.stats.ranking import area_and_tilt
from fairmon.stats.slices import COUNT, Slices

# The sums of a signal with the values f, over rows with the weights w: Σ1, Σw, Σw², Σwf and Σwf².
PARTS = 5
ROWS, WEIGHT, WEIGHT_SQUARE, TOTAL, SQUARE = range(PARTS)

Domain = Literal["rows", "eligible", "labelled", "positives", "negatives"]
Need = Literal["scores", "probability", "decision", "logged decision", "labels", "both sides"]
# What the least change worth an alert is a fifth of, where that is less than `min_change`.
Yardstick = Literal["itself", "base_rate", "scores", "nothing"]


@dataclass(frozen=True, eq=False)
class Entries:
    """A tally's entries, with the values that the signals average."""

    tally: Tally
    scale: Scale
    cell: Ints  # the watched cell of each of the tally's
    labelled_side: int | None  # the only decision whose rows get an outcome, if there is one

    @cached_property
    def percentile(self) -> Floats:
        return np.asarray(self.scale.percentiles[self._bin])

    @cached_property
    def score(self) -> Floats:
        return ratio(self.tally.score_sum, self.tally.weight, 0.0)

    @cached_property
    def promised(self) -> Floats:
        """The outcome rate that the score had in the baseline."""
        return np.asarray(self.scale.risks[self._bin])

    @cached_property
    def outcome(self) -> Floats:
        return np.asarray(self.tally.label == 1, np.float64)

    @cached_property
    def decision(self) -> Floats:
        return self.tally.decision.astype(np.float64)

    def standardised_outcome(self) -> Floats:
        """Where the decision picks who gets an outcome, a new cut-off must not pass for a new base rate."""
        return self.outcome if self.labelled_side is None else self.outcome - self._expected + self.scale.base_rate

    def within(self, domain: Domain) -> Floats:
        label = self.tally.label
        if domain == "rows" or (domain == "eligible" and self.labelled_side is None):
            return np.ones(len(label))
        if domain == "eligible":
            return np.asarray(self.tally.decision == self.labelled_side, np.float64)
        return np.asarray(label != UNLABELLED if domain == "labelled" else label == (domain == "positives"), np.float64)

    @cached_property
    def by_score(self) -> Floats:
        """[area and tilt, part, window, cell]"""
        sums = self._ranking(self.tally)
        if self.labelled_side is not None:
            # A tighter cut-off leaves a narrower range of scores, which lowers the area without any fault.
            expected = self._ranking(self._with_expected_outcomes())
            sums[:, TOTAL] -= sums[:, WEIGHT] * ratio(expected[:, TOTAL], expected[:, WEIGHT], 0.0)
            sums[0, TOTAL] += sums[0, WEIGHT] / 2
        return sums

    @cached_property
    def by_decision(self) -> Floats:
        return self._ranking(self.tally.with_key(BIN, self.tally.decision))

    @cached_property
    def _bin(self) -> Ints:
        return self.scale.bins(self.tally)

    @cached_property
    def _expected(self) -> Floats:
        return np.asarray(np.minimum(self.promised * self.scale.risk_factors[self.tally.cell], 1.0))

    def _with_expected_outcomes(self) -> Tally:
        tally, labelled = self.tally, self.within("labelled")
        shares = {0: (1 - self._expected) * labelled, 1: self._expected * labelled}
        return add(replace(tally.with_key(LABEL, label), sums=tally.sums * share) for label, share in shares.items())

    def _ranking(self, tally: Tally) -> Floats:
        slices = Slices.of(tally, Attribute((), ((),) * (int(self.cell.max()) + 1), self.cell, None))
        values, sizes = area_and_tilt(slices)
        rows = slices.by_class[COUNT].min(axis=0) * (sizes > 0)
        return np.stack([rows, sizes, sizes, sizes * values, sizes * values**2], axis=1)


@dataclass(frozen=True)
class Signal:
    name: str
    title: str
    needs: tuple[Need, ...]
    value: Callable[[Entries], Floats]  # of each entry; with no domain, the sums themselves as [part, window, cell]
    domain: Domain | None
    yardstick: Yardstick = "nothing"
    budget: float = 0.0  # its share of the false alarms; with none it only describes a change that another has shown
    is_share: bool = False  # it lies between 0 and 1, and so is lopsided near either

    @property
    def needs_labels(self) -> bool:
        return "labels" in self.needs


_RANKED: tuple[Need, ...] = ("labels", "scores")
_DECIDED: tuple[Need, ...] = ("labels", "decision", "both sides")
_BALANCE: tuple[Need, ...] = ("labels", "scores", "both sides")
# Each cause has its own signals, which the other causes leave nearly still, so one change cannot use up the evidence
# of another. Scores are precise and quick on a small share of the budget; outcomes need the most.
DRIFT = (
    Signal(
        "percentile",
        "mean score percentile",
        ("scores",),
        lambda e: e.percentile,
        "rows",
        "scores",
        budget=0.08,
        is_share=True,
    ),
    Signal(
        "spread",
        "spread of the scores' percentiles",
        ("scores",),
        lambda e: np.abs(e.percentile - e.scale.centres[e.tally.cell]),
        "rows",
        "scores",
        budget=0.04,
    ),
    Signal("selection_rate", "selection rate", ("decision",), lambda e: e.decision, "rows", "itself", 0.02, True),
    Signal("mean_score", "mean score", ("probability",), lambda e: e.score, "rows", "itself"),
    Signal("base_rate", "base rate", ("labels",), Entries.standardised_outcome, "labelled", "itself", 0.26, True),
    Signal("auroc", "AUROC", _RANKED, lambda e: e.by_score[0], None, budget=0.54, is_share=True),
    Signal("roc_tilt", "tilt of the ROC curve", _RANKED, lambda e: e.by_score[1], None, budget=0.04),
    Signal(
        "decision_accuracy",
        "balanced accuracy of the decisions",
        (*_DECIDED, "logged decision"),
        lambda e: e.by_decision[0],
        None,
        budget=0.02,
        is_share=True,
    ),
    Signal("promised", "outcome rate that such scores had", _RANKED, lambda e: e.promised, "rows", "base_rate"),
    Signal(
        "residual",
        "outcome rate at equal scores",
        _RANKED,
        lambda e: e.outcome - e.promised,
        "labelled",
        "base_rate",
    ),
    Signal(
        "calibration_bias",
        "calibration bias",
        ("labels", "probability"),
        lambda e: e.score - e.outcome,
        "labelled",
        "base_rate",
    ),
    Signal("tpr", "true positive rate", _DECIDED, lambda e: e.decision, "positives", "itself", is_share=True),
    Signal("fpr", "false positive rate", _DECIDED, lambda e: e.decision, "negatives", "itself", is_share=True),
    Signal(
        "percentile_positive",
        "mean score percentile of positives",
        _BALANCE,
        lambda e: e.percentile,
        "positives",
        "scores",
    ),
    Signal(
        "percentile_negative",
        "mean score percentile of negatives",
        _BALANCE,
        lambda e: e.percentile,
        "negatives",
        "scores",
    ),
)
# A data check, so outside the budget for drift. This share keeps its false alarms far below that.
COVERAGE = Signal(
    "label_coverage",
    "label coverage",
    ("labels",),
    lambda e: e.within("labelled"),
    "eligible",
    budget=0.05,
    is_share=True,
)
SIGNALS = {signal.name: signal for signal in (*DRIFT, COVERAGE)}


def sum_signals(signals: Sequence[Signal], entries: Entries) -> Floats:
    """[cell, part, window, signal], for the tally's windows."""
    tally, cells = entries.tally, int(entries.cell.max()) + 1
    windows = tally.windows
    slot = entries.cell[tally.cell] * len(windows) + np.searchsorted(windows, tally.window)
    sums = np.empty((cells, PARTS, len(windows), len(signals)))

    def total(values: Floats) -> Floats:
        return np.bincount(slot, values, cells * len(windows)).reshape(cells, -1).astype(np.float64)

    for domain in dict.fromkeys(signal.domain for signal in signals):
        chosen = [(index, signal) for index, signal in enumerate(signals) if signal.domain == domain]
        if domain is None:
            for index, signal in chosen:
                sums[..., index] = signal.value(entries).transpose(2, 0, 1)
            continue
        within = entries.within(domain)
        weight = within * tally.weight
        counts = [total(weight)] * 3
        if tally.weighted:
            counts = [total(within * tally.count), counts[0], total(within * tally.weight_square)]
        for index, signal in chosen:
            value = signal.value(entries)
            weighted = weight * value
            sums[..., index] = np.stack([*counts, total(weighted), total(weighted * value)], axis=1)
    return sums
