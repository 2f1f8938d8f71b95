"""What a log's outcomes cannot show, in words that go before its figures."""

from collections.abc import Iterator, Sequence

from fairmon.core.arrays import Floats, ratio
from fairmon.core.groups import EVERYONE, Attribute
from fairmon.core.labels import BOTH_SIDES, UNEVEN, side_name, sides_of
from fairmon.core.phrases import attribute_title
from fairmon.core.spec import JOINER, Spec
from fairmon.core.tally import UNLABELLED, Tally
from fairmon.stats.criteria import DEFAULT_TOLERANCE

_DECISIONS = ("negative", "positive")


def title_of(attribute: Attribute) -> str:
    return attribute_title(attribute.name, attribute.estimated is not None)


def attribute_titles(spec: Spec) -> dict[str, str]:
    """The title of each attribute by its name, and last that of everyone together."""
    names = map(JOINER.join, spec.attributes)
    return {name: attribute_title(name, spec.is_estimated(name)) for name in names} | {EVERYONE: "everyone"}


def on_probabilities(spec: Spec) -> list[str]:
    """What must be said wherever the figures of estimated groups appear."""
    crossed = [name for each in spec.attributes if spec.estimated in each for name in each if name != spec.estimated]
    *others, last = dict.fromkeys(["score", "outcome", *crossed, *spec.segments])
    text = (
        f"The groups of {spec.estimated} are estimated from probabilities, not recorded. Their figures are linear "
        "estimates, which assume that the probabilities are calibrated to these people and say nothing of "
        f"{', '.join(others)} or {last} beyond the true group. A gap's interval also covers the weighted estimate, "
        "which understates gaps, and a verdict is given only where both agree."
    )
    return [text] if spec.estimated else []


def caveats(tally: Tally, spec: Spec, attributes: Sequence[Attribute] = ()) -> list[str]:
    """Sentences that say why figures are missing, for a tally of final windows. They name no group."""
    lacking = {
        "There are no outcomes, so error rates, calibration and ranking are not known.": not spec.has_labels,
        "There are no scores, so calibration and ranking are not known.": spec.has_labels and not spec.has_scores,
    }
    counts = tally.rows_by_outcome()
    side = int(sides_of(tally)[0])
    return [
        *on_probabilities(spec),
        *(text for text, applies in lacking.items() if applies),
        *_on_coverage(counts, side, spec),
        *(_on_groups(tally, attributes) if side < 0 else ()),
        *(_on_rarity(counts, spec) if side < 0 else ()),
    ]


def _on_rarity(counts: Floats, spec: Spec) -> Iterator[str]:
    """One decision is so rare that, whoever gets it, both error rates are within the tolerance of 0 or 1."""
    labelled = counts[:UNLABELLED]
    decided, tolerance = labelled.sum(axis=0), spec.tolerance.get("error_rate_parity", DEFAULT_TOLERANCE)
    if 0 < decided.min() <= tolerance * labelled.sum(axis=1).min():
        yield (
            f"Next to no rows have a {_DECISIONS[int(decided.argmin())]} decision, so error rates are near 0 or 1 by "
            f"construction, and their parity says little.{' Check the threshold.' * (spec.decision is None)}"
        )


def _on_coverage(counts: Floats, side: int, spec: Spec) -> Iterator[str]:
    rows = counts.sum(axis=0)
    coverage = ratio(counts[:UNLABELLED].sum(axis=0), rows)
    if side >= 0:
        who, other = side_name(side, spec), 1 - side
        yield (
            f"Outcomes are known for {who} only: {f'{coverage[other]:.1%}' if coverage[other] else 'none'} of the rows "
            f"with a {_DECISIONS[other]} decision have one. So error rates, separation and tension cannot be told. "
            f"Base rates, calibration and AUROC are those among {who}, and need not hold for the others."
        )
    elif spec.has_decision and rows.any() and not rows.all():
        yield (
            f"Every row has a {_DECISIONS[int(rows.argmax())]} decision, so selection and error rates are alike in all "
            "groups by construction. Check the threshold. If the log holds the approved only, all figures are theirs."
        )
    elif side == UNEVEN:
        yield (
            f"{coverage[1]:.0%} of the rows with a positive decision have an outcome, and {coverage[0]:.0%} of those "
            "with a negative one. Where they differ so, the labelled rows are no fair sample, and base rates, error "
            "rates and AUROC are not given."
        )


def _on_groups(tally: Tally, attributes: Sequence[Attribute]) -> Iterator[str]:
    for attribute in attributes:
        sides = sides_of(tally, attribute.group_of_cell)
        if (sides >= 0).any() and (sides == BOTH_SIDES).any():
            yield (
                f"Some groups of {attribute.name} have outcomes on one side of the decision only. Their error rates "
                "cannot be told, and their base rates, calibration and AUROC are those of that side."
            )
            return
