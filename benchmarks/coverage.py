"""How often the 95% intervals cover the truth, in seeded simulation.

    python -m benchmarks.coverage [RUNS]

Each run is one window of a tally, so all runs are measured at once. The truth is the value on a fine quadrature.
"""

import sys
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri

from tests.simulate import exact_tally, panel_of


@dataclass(frozen=True)
class Population:
    """Score logits are normal; the outcome's logit is `lift + slope × logit`."""

    mean: float
    lift: float = 0.0
    slope: float = 1.0

    def at(self, normal):
        logits = self.mean + 1.2 * normal
        return expit(logits), expit(self.lift + self.slope * logits)


PAIRS = {
    "alike": (Population(-0.3), Population(-0.3)),
    "case mix": (Population(-0.5), Population(0.2)),
    "one is off": (Population(-0.3), Population(-0.3, lift=0.6)),
    "miscalibrated": (Population(-0.3, lift=-0.5, slope=1.3), Population(0.1, lift=0.4, slope=0.5)),
}


def estimates(panel):
    found = {name: estimate for name, estimate in panel.metrics.items() if not np.isnan(estimate.lower).all()}
    found |= {f"gap/{name}": estimate for name, estimate in panel.gaps.items()}
    found |= {name: judged.estimate for name, judged in panel.criteria.items() if name != "calibration"}
    return {name: estimate for name, estimate in found.items() if "label_coverage" not in name}


def truths(pair, points=20_000, below=1.0):
    """A weighted log in which each score occurs once with each label, and that has no sampling noise.

    The rows are those that score under `below`.
    """
    normal = ndtri((np.arange(points) + 0.5) / points)
    scores, rates = np.concatenate([population.at(normal) for population in pair], axis=1)
    group, label = np.tile(np.repeat([0, 1], points), 2), np.repeat([1, 0], 2 * points)
    weight = np.concatenate([rates, 1 - rates]) * np.tile(scores < below, 2)
    tally = exact_tally(0 * group, group, np.tile(scores, 2), label, weight=weight)
    tally.sums[4] *= 1e-12  # as if from a trillion times the rows, so that nothing is debiased
    values = {name: estimate.value[0, 1] for name, estimate in estimates(panel_of(tally)).items()}
    return {name: 0.0 if abs(value) < 2e-4 else value for name, value in values.items()}


def coverage(pair, rows, runs, seed, weighted=False):
    """With weights, negatives are kept one time in three and weighted up, as in a down-sampled log."""
    rng = np.random.default_rng(seed)
    drawn = [population.at(rng.normal(size=runs * rows)) for population in pair]
    score, rate = np.concatenate(drawn, axis=1)
    label = (rng.random(len(score)) < rate).astype(int)
    window, group = np.tile(np.repeat(np.arange(runs), rows), 2), np.repeat([0, 1], runs * rows)
    kept = (label == 1) | (rng.random(len(score)) < (1 / 3 if weighted else 1))
    weight = np.where(label[kept] == 1, 1.0, 3.0) if weighted else None
    found = estimates(panel_of(exact_tally(window[kept], group[kept], score[kept], label[kept], weight=weight)))
    shares = {}
    for name, truth in truths(pair).items():
        lower, upper = found[name].lower[:, 1], found[name].upper[:, 1]
        defined = ~np.isnan(lower)
        shares[name] = np.mean((lower[defined] <= truth) & (truth <= upper[defined]))
    return shares


def main(runs=4_000):
    cases = [(name, rows, False) for rows in (70, 300, 2_000) for name in PAIRS]
    cases += [(name, 600, True) for name in PAIRS]
    table = [coverage(PAIRS[name], rows, runs, seed, weighted) for seed, (name, rows, weighted) in enumerate(cases)]
    print(f"{'rows a group':28}", *(f"{rows:>5}{'w' if weighted else ' '}" for _, rows, weighted in cases))
    print(f"{'':28}", *(f"{name[:6]:6}" for name, _, _ in cases))
    for name in table[0]:
        print(
            f"{name:28}",
            *(f"{100 * row[name]:5.1f}{' ' if 0.93 <= row[name] <= 0.98 else '*'}" for row in table),
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
