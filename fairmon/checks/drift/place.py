"""Which group changed. A change in one group shows in all gaps, so each explanation is tried on them all."""

import numpy as np

from fairmon.checks.drift.cells import WatchedCells
from fairmon.checks.drift.evidence import Evidence
from fairmon.checks.drift.memory import SHOWN
from fairmon.core.arrays import Bools, Floats, ratio

_CANDIDATES = 40
_TO_MOVE = 2.0  # the log odds by which another group must fit better before an alert moves to it


def place(
    cells: WatchedCells, evidence: Evidence, onset: int, signals: Bools, near: int, current: int | None = None
) -> int:
    """The group that best accounts for what `signals` show in the area of the group `near`.

    A group that shares no rows with `near` must explain its gap away, or that gap would at once open a second alert.
    An alert that is already on the `current` group moves only to one that lies within it or around it.
    """
    in_area = evidence.area_of_group == evidence.area_of_group[near]
    has_moved = in_area[:, None] & signals & (evidence.z[onset] >= SHOWN)
    odds = np.where(has_moved, evidence.log_odds[onset], -np.inf).max(axis=1)
    odds[near] = np.inf
    candidates = np.argsort(-odds.round(6), kind="stable")[: min(_CANDIDATES, np.count_nonzero(odds > -np.inf))]
    rows = cells.rows * (evidence.area_of_cell == evidence.area_of_group[near])
    members = np.stack([cells.of(cells.groups[group]) for group in candidates], axis=1)
    effects, share = _effects(cells, rows, members)

    # Each attribute's gaps, with the whole, tell the same story, so together they count once.
    attributes = max(1, len(set(cells.attribute_of[in_area]) - {0}))
    counts = in_area[:, None] * evidence.has_rest * (1 - share[:, None]) / attributes
    counts[0] = not evidence.is_drifting[near]
    precision = (counts / evidence.gap_variance[onset])[:, signals]
    pull = effects.T @ (precision * evidence.gap[onset][:, signals])  # [candidate, signal]
    information = np.einsum("gc,gs,gd->scd", effects, precision, effects)
    steps = ratio(pull, np.diagonal(information, axis1=1, axis2=2).T, 0.0)
    alone = steps * pull / 2

    # A signal need not have moved, so it adds to a candidate's log odds only what is beyond chance.
    fit = np.logaddexp(alone - SHOWN**2 / 4, 0).sum(axis=1)
    fit += np.log(cells.budget_share[candidates])
    # If all rows without an alert are of one group, it is that group which changed, and not everyone.
    fit -= (candidates == 0) * np.any((share[1:] > 1 - 1e-9) & (rows.sum() < cells.rows.sum()))
    shared, own = (rows * members[:, 0]) @ members, rows @ members  # the first candidate is `near`
    if current is not None:
        is_nested = np.isclose(shared, own) | np.isclose(shared, own[0])
        fit = np.where(is_nested, fit, -np.inf) + _TO_MOVE * (candidates == current)
        return int(candidates[np.argmax(fit.round(6))])
    left = evidence.gap[onset, near, signals] - effects[near][:, None] * steps
    is_explained = (left**2 < SHOWN**2 * evidence.gap_variance[onset, near, signals]).all(axis=1)
    kept = np.flatnonzero((shared > 0) | is_explained | (candidates == near))
    main = int(np.argmax(alone[kept].max(axis=0)))
    pair = _best_pair(pull[kept, main], information[main][np.ix_(kept, kept)], alone[kept, main])
    return int(candidates[max(kept[pair] if pair else kept, key=lambda index: fit[index].round(6))])


def _effects(cells: WatchedCells, rows: Floats, members: Bools) -> tuple[Floats, Floats]:
    """[group, candidate]: how a step of 1 in a candidate moves each gap, and the whole. And each group's share."""
    shared, size = cells.roll_up(rows[:, None] * members), cells.roll_up(rows)[:, None]
    effects = ratio(shared, size, 0.0) - ratio(shared[0] - shared, (size[0] - size).round(6), 0.0)
    return effects, ratio(size[:, 0], size[0], 0.0)


def _best_pair(pull: Floats, information: Floats, alone: Floats) -> list[int]:
    """Two groups that changed together can look like one change in a wider group. Empty unless two fit much better."""
    own = np.diagonal(information)
    apart = np.outer(own, own) - information**2
    crossed = np.outer(pull**2, own) - np.outer(pull, pull) * information
    together = ratio(crossed + crossed.T, apart * (apart > 1e-6 * np.outer(own, own)), 0.0) / 2
    if together.max() < alone.max() + SHOWN**2:
        return []
    return [int(index) for index in np.unravel_index(np.argmax(together.round(6)), together.shape)]
