"""Which of the model's inputs account for a change."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import time
from typing import Any

import numpy as np

from fairmon.alerts import decisions
from fairmon.api.arguments import group_names, is_config, log_spec, with_log_arguments
from fairmon.api.result import Result
from fairmon.checks.blame import word_change, word_explanation
from fairmon.checks.drift.finding import Drift
from fairmon.config.file import load_config
from fairmon.config.values import parse_moment
from fairmon.core.errors import FairmonError, did_you_mean, listing
from fairmon.core.features import Attribution
from fairmon.core.grid import Grid
from fairmon.core.groups import POPULATION
from fairmon.core.labels import Labels
from fairmon.core.phrases import name_of
from fairmon.core.windows import When
from fairmon.monitor.assess import current_history, load_state
from fairmon.monitor.explaining import Explainer
from fairmon.results.dataset import Dataset
from fairmon.results.findings import Finding, Passage
from fairmon.results.period import Period
from fairmon.results.tables import Batch, Table, texts
from fairmon.sources.cells import likeness
from fairmon.sources.features import FeatureQuery
from fairmon.sources.log import open_log
from fairmon.sources.rejects import require_usable
from fairmon.stats import attribution
from fairmon.stats.withholding import Withholding
from fairmon.store.database import open_or_empty

_NO_COLUMN = " everyone"  # a cell needs a column. Settings are stripped of spaces, so no log's has this name
_TOO_FEW = "too few rows before or since to examine its inputs"


@with_log_arguments
def explain(
    data: Any,
    key: str | None = None,
    *,
    since: When | None = None,
    within: Mapping[str, object] | None = None,
    **arguments: Any,
) -> Result:
    """Ranks the model's inputs by how much of a change each accounts for.

    `data` is the path of a monitor's config, with the `key` or id of a drift alert. Or it is a log, read with the
    arguments of `audit`: its rows from `since` on are set against the earlier ones, for the inputs in `features`, and
    for everyone or the group `within`, such as `{"race": "B"}`.

    The table `inputs` has the most harmful first: each `feature`, its harm as `value`, `lower` and `upper`, whether it
    is `shown` to be behind the change, and its `change` in words. `question` says what was explained: a fall in AUROC
    (`ranking`), a move of the `scores`, `case_mix`, or `nothing`; and `total` its size. It is evidence, and no proof of
    a cause. Raises `FairmonError` as `audit` does.
    """
    if not is_config(data):
        if key is not None:
            raise FairmonError("An alert's key goes with a monitor's config. For a log, give --since and --feature.")
        return _of_log(data, since, group_names(within or {}, "within"), arguments)
    if given := [name for name, value in {"since": since, "within": within, **arguments}.items() if value is not None]:
        raise FairmonError(f"A config and an alert say what to explain. Leave out {listing(given)}, or name the log.")
    if key is None:
        raise FairmonError("Name the alert to explain, by its key or id. `fairmon alerts` lists them.")
    config = load_config(data, sends=False)
    with open_or_empty(config.store_path) as store:
        alert, history = decisions.named(load_state(store), key)[-1], current_history(config, store)
        if history is None or not isinstance(alert.finding, Drift):
            raise FairmonError(f"Only drift is explained by the model's inputs, and {alert.key} is about no drift.")
        explanation = alert.explanation or Explainer(config, store, history).explain(alert)
        if explanation is None:
            raise FairmonError(
                f"No tally of the inputs is kept for {alert.key}, or its group has {_TOO_FEW}. List the model's inputs "
                "under `features` in the config, and run a pass."
            )
        first = history.spec.calendar.window_of(alert.since)
        last = first + alert.explained.windows - 1 if alert.explained and alert.explanation else history.ended
        dataset = Dataset.of_period(config.name, Period.of_windows(history, first, last))
    return _result(f"{alert.title}: {dataset.title}", dataset, explanation, alert.subject != POPULATION)


def _of_log(data: Any, since: When | None, within: Mapping[str, str], arguments: Mapping[str, Any]) -> Result:
    try:
        moment = parse_moment(since or "")
    except ValueError:
        raise FairmonError("Say from when the change is, with since (--since), such as 2025-03-01.") from None
    spec = log_spec(None, {**arguments, "groups": arguments.get("groups") or [*within] or "everyone"})
    if not (spec.time and spec.features):
        raise FairmonError("Name the column of the time (--time) and the model's inputs (--feature, repeated).")
    if spec.estimated:
        raise FairmonError("explain needs each row's group, so it takes no probabilities. Leave them out.")
    start = spec.calendar.moment(moment)
    calendar = replace(spec.calendar, unit="day" if start.astimezone(spec.calendar.zone).time() == time() else "hour")
    spec = replace(spec, calendar=calendar, attributes=(tuple(within),), segments=(), version=None, reference_groups={})
    if not within:
        spec = replace(spec, attributes=(), segments=(_NO_COLUMN,), may_lack=(_NO_COLUMN,))
    with open_log(data, spec, with_features=True) as log:
        for name in (name for name in spec.features if not log.query.log.has(name)):
            log.query.log.parts[0].find(name, "a feature")
        require_usable(log.query, reading := log.read(Grid((0.5,), ())))
        dataset, onset = Dataset.of_reading(data, log.query.spec, reading), calendar.window_at(start)
        first, last = dataset.tally.windows[[0, -1]].tolist()
        if not first < onset <= last:
            raise FairmonError(
                f"The log runs from {calendar.label(first)} to {calendar.label(last)}. Give a time between those "
                "as since (--since), so that there are rows before it and after."
            )
        attribute, periods = dataset.attributes[-1], [range(first, onset), range(onset, last + 1)]
        for column, known in zip(attribute.columns, map(set, zip(*attribute.values, strict=True)), strict=True):
            if likeness(wanted := within[column].strip()) not in map(likeness, known):
                raise FairmonError(
                    f"{column!r} has {listing(sorted(known))}, and no {wanted!r}.{did_you_mean(wanted, known)}"
                )
        query, group = FeatureQuery.of(log.query), tuple(value.strip() for value in within.values())
        drawn = query.drawn(periods, Labels.of(reading.tally, spec), attribute.columns, [group])
        model, explanation = query.model(drawn, dataset.min_group_size), None
        if model and len(model.bins) == 1:
            raise FairmonError(f"The rows before that time have no values of {listing(model.unread)}.")
        if model:
            tally = query.by_bin(drawn, model)
            explanation = attribution.explain(tally, model.bins, Withholding(dataset.min_group_size))
    who = ", ".join(map(name_of, within.items())) or name_of(POPULATION)
    if model is None or explanation is None:
        raise FairmonError(f"For {who} there are {_TOO_FEW}.")
    title = f"{dataset.title}: {who}, since {calendar.label(onset)}"
    return _result(title, dataset, replace(explanation, unread=model.unread), bool(within))


def _result(title: str, dataset: Dataset, explanation: Attribution, is_group: bool) -> Result:
    harms = explanation.inputs
    batch = {
        "feature": texts(each.feature for each in harms),
        **{name: np.array([getattr(each, name) for each in harms]) for name in ("value", "lower", "upper")},
        "shown": np.array([each.is_shown for each in harms]),
        "change": texts(word_change(each, explanation) for each in harms),
    }

    def passages() -> Iterator[Passage]:
        headline, *details = word_explanation(explanation, is_group)
        yield Finding("", "", headline, tuple(line.removeprefix("- ") for line in details))
        unit = "fall in AUROC" if explanation.is_in_auroc else "move of the scores' percentiles, from 0 to 1,"
        yield f"The {unit} is {explanation.total:z.3f}. Each input's part, with intervals that hold for all at once:"
        yield [["input", "harm", "lower", "upper", "shown"]] + [
            [each.feature, *(f"{x:z.3f}" for x in (each.value, each.lower, each.upper)), "yes" if each.is_shown else ""]
            for each in harms
        ]
        if moved := [
            f"{each.feature}: {word_change(each, explanation)}." for each in harms if each.gained and not each.is_shown
        ]:
            yield Finding("", "", "Changed, with no harm shown", tuple(moved))

    about = {"question": explanation.question, "total": explanation.total}
    return Result(title, dataset, {"inputs": Table(tuple(batch), [Batch(batch)].copy)}, passages, about)
