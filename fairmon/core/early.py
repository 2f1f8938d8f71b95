"""A tally as it was known at an early age, so that cohorts can be compared before their labels are final."""

import numpy as np

from fairmon.core.selective import side_with_events
from fairmon.core.spec import KNOWN_BY, Spec
from fairmon.core.tally import LABEL, UNLABELLED, Tally


def at_age(tally: Tally, age: int, side: int | None = None) -> Tally:
    """A row is positive if it was known to be by `Spec.early[age]`, and else negative; unlabelled off the `side`."""
    label = (tally.numbers_in(KNOWN_BY)[tally.cell] <= age).astype(np.int32)
    if side is not None:
        label[tally.decision != side] = UNLABELLED
    return tally.with_key(LABEL, label)


def early_side(baseline: Tally, spec: Spec) -> int | None:
    """The only decision whose rows get outcomes, if there is one. Final labels play no part: they may not be in yet."""
    return side_with_events(at_age(baseline, 0).rows_by_outcome(), spec) if spec.has_decision else None


def dated(tally: Tally) -> Tally:
    """Of a tally `at_age`: without the first windows, if they were stored before `labels.early` was set."""
    positives = tally.window[tally.label == 1]
    return tally.select(tally.window >= positives.min() if len(positives) else slice(0))
