"""Outcomes on one side of the decision only: a declined loan is never repaid, and never defaults.

The labelled rows then say nothing about the decision's errors, and what they do say holds among the approved.
"""

import numpy as np

from fairmon.core.arrays import Bools, Floats, Ints, ratio, root
from fairmon.core.spec import Spec
from fairmon.core.tally import UNLABELLED, Tally

BOTH_SIDES = -1  # beside the decisions 0 and 1
# A few declined rows do get an outcome, when someone overrides the model. They are no sample of the rest.
_OVERRIDES = 0.2
_Z_SHOWN = 3.0


def labelled_side(tally: Tally) -> int | None:
    """The decision, 0 or 1, to which a tally's labels are confined. None if both sides have them, or neither."""
    return labelled_side_in(tally.rows_by_outcome())


def labelled_side_in(counts: Floats) -> int | None:
    """The same from `Tally.rows_by_outcome`."""
    side = int(side_from(*coverage_by_side(counts)))
    return None if side == BOTH_SIDES else side


def coverage_by_side(counts: Floats) -> tuple[Floats, Floats]:
    """[label, decision, …] → all rows, and the labelled ones, as [decision, …]."""
    return counts.sum(axis=0), counts[:UNLABELLED].sum(axis=0)


def side_from(rows: Floats, labelled: Floats) -> Ints:
    """From counts whose first axis is the decision."""
    bare = is_less_covered(rows, labelled, _OVERRIDES)
    return np.select([bare[1], bare[0]], [0, 1], BOTH_SIDES)


def is_less_covered(rows: Floats, labelled: Floats, share: float) -> Bools:
    """For each decision: whether its label coverage is at most `share` of the other's, and not by chance."""
    theirs = ratio(labelled, rows, 0.0)[::-1]
    expected = theirs * rows
    noise = root(expected * (1 - theirs) * (1 + ratio(rows, rows[::-1], 0.0)))
    return np.asarray((labelled <= share * expected) & (expected - labelled > _Z_SHOWN * noise))


def side_with_events(counts: Floats, spec: Spec) -> int | None:
    """The approved side, if the other has next to no positives though it should have many: its rows are no negatives.

    A table of events only cannot show this by its coverage. Unless `favourable` says otherwise, a positive decision
    is taken to be the refusal. `counts` are those of `Tally.rows_by_outcome`.
    """
    approved = int(spec.favourable == "positive")
    rows, events = counts.sum(axis=0), counts[1]
    expected = ratio(events[approved], rows[approved], 0.0) * rows[1 - approved]
    # Few events among negative decisions are what a good model gives, so there only none at all counts.
    allowed = 0.0 if approved else _OVERRIDES * expected
    return approved if events[1 - approved] <= allowed and min(expected, events[approved]) > _Z_SHOWN**2 else None


def side_name(side: int, spec: Spec) -> str:
    """Who has outcomes. Usually those who got what they wanted; in fraud, those who were looked into."""
    return "the flagged" if spec.favourable == ("positive", "negative")[side] else "the approved"
