"""What a log's outcomes cannot show, in words that go before its figures."""

from collections.abc import Iterator

from fairmon.core.arrays import Floats, ratio
from fairmon.core.selective import coverage_by_side, is_less_covered, labelled_side_in, side_name, side_with_events
from fairmon.core.spec import Spec
from fairmon.core.tally import UNLABELLED, Tally
from fairmon.stats.criteria import DEFAULT_TOLERANCE

_DECISIONS = ("negative", "positive")
_UNEVEN = 0.8  # at this ratio of the two sides' label coverage, an error rate is off by up to 0.055


def caveats(tally: Tally, spec: Spec) -> list[str]:
    """For a tally of final windows: until the horizon, labels are uneven as a matter of course."""
    lacking = {
        "There are no outcomes, so error rates, calibration and ranking are not known.": not spec.has_labels,
        "There are no scores, so calibration and ranking are not known.": spec.has_labels and not spec.has_scores,
    }
    counts = tally.rows_by_outcome()
    return [
        *(text for text, applies in lacking.items() if applies),
        *_on_coverage(counts, spec),
        *_on_rarity(counts, spec),
    ]


def _on_rarity(counts: Floats, spec: Spec) -> Iterator[str]:
    """One decision is so rare that, whoever gets it, both error rates are within the tolerance of 0 or 1."""
    labelled = counts[:UNLABELLED]
    decided, tolerance = labelled.sum(axis=0), spec.tolerance.get("error_rate_parity", DEFAULT_TOLERANCE)
    if 0 < decided.min() <= tolerance * labelled.sum(axis=1).min() and labelled_side_in(counts) is None:
        yield (
            f"Next to no rows have a {_DECISIONS[int(decided.argmin())]} decision, so error rates are near 0 or 1 by "
            f"construction, and their parity says little.{' Check the threshold.' * (spec.decision is None)}"
        )


def _on_coverage(counts: Floats, spec: Spec) -> Iterator[str]:
    rows, labelled = coverage_by_side(counts)
    coverage = ratio(labelled, rows)
    if (side := labelled_side_in(counts)) is not None:
        who, other = side_name(side, spec), 1 - side
        yield (
            f"Outcomes are known for {who} only: {f'{coverage[other]:.1%}' if labelled[other] else 'none'} of the rows "
            f"with a {_DECISIONS[other]} decision have one. So error rates, separation and tension cannot be told. "
            f"Base rates, calibration and AUROC are those among {who}, and need not hold for the others."
        )
    elif spec.has_decision and rows.any() and not rows.all():
        yield (
            f"Every row has a {_DECISIONS[int(rows.argmax())]} decision, so selection and error rates are alike in all "
            "groups by construction. Check the threshold. If the log holds the approved only, all figures are theirs."
        )
    elif is_less_covered(rows, labelled, _UNEVEN).any():
        yield (
            f"{coverage[1]:.0%} of the rows with a positive decision have an outcome, and {coverage[0]:.0%} of those "
            "with a negative one. Base rates, error rates and their verdicts describe the labelled rows, and are "
            "biased for the whole."
        )
    elif (side := side_with_events(counts, spec)) is not None and labelled[1 - side]:
        yield (
            f"Rows with a {_DECISIONS[1 - side]} decision have next to no positive outcomes. If they were declined and "
            "have no outcome, leave their labels empty: counted as negatives, they make the error rates wrong."
        )
