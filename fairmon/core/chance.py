"""Whether chance explains how unevenly rows fall: the tests that the guards against untidy logs share."""

import math
from statistics import NormalDist

import numpy as np

from fairmon.core.arrays import Floats, ratio, root

FALSE_ALARMS = 1e-3  # about the chance that one guard finds a fault in a sound log


def needed_deviate(tests: float) -> float:
    """The normal deviate that any of so many tests must pass (Bonferroni)."""
    return -NormalDist().inv_cdf(FALSE_ALARMS / tests)


def surprise_at(z: Floats | float) -> Floats:
    """−log of the chance of a normal deviate beyond `z`, by Mills's ratio."""
    return np.asarray(z**2 / 2 + np.log(z * np.sqrt(2 * np.pi)))


def z_of_difference(rows: Floats, marked: Floats) -> Floats:
    """How far two sets of rows differ in their share of marked ones, as a normal deviate.

    It is the G-test with Yates's correction. Pearson's χ² overstates the evidence where a small set has a few such rows
    and the other none.
    """
    expected = rows * ratio(marked.sum(axis=0), rows.sum(axis=0), 0.0)
    corrected = marked - np.clip(marked - expected, -0.5, 0.5)
    found, due = np.array([corrected, rows - corrected]), np.array([expected, rows - expected])
    return root(2 * (found * np.log(np.maximum(ratio(found, due, 1.0), 1e-300))).sum(axis=(0, 1)))


def surprise(marked: float, total: float, share: float) -> float:
    """−log of Chernoff's bound on the chance that so many of `total` rows fall at random into this share of the log."""
    share = min(max(share, 1e-9), 1 - 1e-9)
    sides = (marked, total * share), (total - marked, total * (1 - share))
    return float(sum(found * math.log(found / expected) for found, expected in sides if found > 0))
