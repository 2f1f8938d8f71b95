"""What other thresholds would do."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fairmon.api.arguments import log_spec, with_log_arguments
from fairmon.api.result import Result
from fairmon.api.stored import stored_dataset
from fairmon.config.log import spelling_spec
from fairmon.core.arrays import Floats
from fairmon.core.errors import FairmonError
from fairmon.core.grid import MAX_DISTINCT
from fairmon.core.spec import Spec
from fairmon.core.windows import When
from fairmon.results import thresholds as study
from fairmon.results.caveats import on_probabilities
from fairmon.results.dataset import Dataset
from fairmon.sources.cuts import distinct_scores, read_at
from fairmon.sources.log import open_log
from fairmon.sources.rejects import require_usable
from fairmon.stats.frontier import Frontier
from fairmon.stats.score_ranges import ScoreRanges
from fairmon.stats.thresholds import sweep, with_today


@with_log_arguments
def thresholds(
    data: Any,
    *,
    score: str | None = None,
    at: float | str | Iterable[float] | None = None,
    start: When | None = None,
    end: When | None = None,
    **arguments: Any,
) -> Result:
    """For each of many thresholds, or those `at`: every group's errors, rates, gaps and net benefit.

    `data` is a log, read with the arguments of `audit`, or the path of a monitor's config, whose stored windows from
    `start` up to `end` are used. A log gives exact figures; the store gives them as finely as its score bins allow.

    The table `thresholds` has the groups' figures. `frontier` has each threshold's selections and errors overall,
    whether it is `today`'s, and whether it `narrows` a gap. With `costs`, both also have the `cost` per row, and
    `best` is the threshold that costs least for everyone. Raises `FairmonError` as `audit` does.

    >>> import fairmon, pandas
    >>> log = pandas.DataFrame({"p": [0.2, 0.8, 0.7, 0.9], "y": [0, 1, 0, 1], "sex": ["f", "f", "m", "m"]})
    >>> result = fairmon.thresholds(log, score="p", label="y", groups="sex", at=[0.5, 0.75], costs={"fp": 2, "fn": 9})
    >>> result.frontier["cost"].tolist(), result.best
    ([0.5, 0.0], 0.75)
    """
    stored = stored_dataset(data, {"score": score, **arguments, "costs": None}, start, end)
    if stored and arguments.get("costs"):  # they change no tally, so they may replace the config's
        stored = replace(stored, spec=replace(stored.spec, costs=spelling_spec({"costs": arguments["costs"]}).costs))
    if stored is None and not score:
        raise FairmonError("Thresholds apply to a score: set score (--score).")
    spec = stored.spec if stored else log_spec(score, arguments)
    if not spec.has_scores:
        raise FairmonError("Thresholds apply to a score, and this monitor has none: set columns.score.")
    chosen = None if at is None else _checked(at, spec)
    dataset, frontier, about = _of_store(stored, chosen) if stored else _of_log(data, spec, chosen)
    dataset = dataset.with_notes(*study.on_versions(dataset.tally, spec, "--from" if stored else "--where"))
    dataset = dataset.with_notes(*on_probabilities(spec))
    tables, passages = study.frontier_tables(frontier), partial(study.passages, frontier, at is not None)
    about["today"] = frontier.sweep.shown_today
    if spec.costs:
        about["best"] = None if frontier.best is None else float(frontier.sweep.shown[frontier.best])
    return Result(f"Thresholds for {dataset.title}", dataset, tables, passages, about)


def _checked(at: float | str | Iterable[float], spec: Spec) -> Floats:
    given = at.split(",") if isinstance(at, str) else list(at) if isinstance(at, Iterable) else [at]
    try:
        chosen = np.unique([float(each) for each in given])
    except (TypeError, ValueError):
        chosen = np.array([])
    if not 0 < len(chosen) <= MAX_DISTINCT or not np.all(np.abs(chosen) < 1e50):
        raise FairmonError(f"--at takes from 1 to {MAX_DISTINCT:,} numbers with commas between them, as in 0.1,0.2.")
    if spec.is_probability and not 0 <= chosen[0] <= chosen[-1] <= 1:
        raise FairmonError("The scores are probabilities, so --at takes numbers from 0 to 1.")
    return np.unique([spec.turned(each) for each in chosen.tolist()])


def _of_log(data: Any, spec: Spec, chosen: Floats | None) -> tuple[Dataset, Frontier, dict[str, Any]]:
    """One read finds where the scores lie, and a second has the thresholds for the edges of its bins."""
    with open_log(data, spec) as log:
        spec, rough = log.query.spec, log.read_binned()[1]
        require_usable(log.query, rough)
        ranges = ScoreRanges.of(rough.tally)
        usual = distinct_scores(log) if ranges.has_few_scores else with_today(ranges, spec)
        chosen = usual if chosen is None else chosen
        # The usual ones stay among the edges, to show where outcomes stop.
        positions, reading = read_at(log, np.concatenate([chosen, usual]))
    dataset = Dataset.of_reading(data, log.query.spec, reading)
    found = sweep(dataset.pooled, dataset.attributes, dataset.spec, chosen, positions[: len(chosen)])
    return dataset, Frontier(found), {}


def _of_store(stored: Dataset, chosen: Floats | None) -> tuple[Dataset, Frontier, dict[str, Any]]:
    ranges = ScoreRanges.of(stored.pooled)
    chosen = with_today(ranges, stored.spec) if chosen is None else chosen
    found = sweep(stored.pooled, stored.attributes, stored.spec, chosen)
    bins = {"count": len(ranges.bins), "usual_width": ranges.usual_width, "largest_share": ranges.largest_share}
    return stored.with_notes(study.on_bins(ranges)), Frontier(found), {"bins": bins}
