"""Every metric, gap and criterion, declared once. The JSON, the dashboards and the docs follow this."""

from dataclasses import dataclass

from fairmon.spec import Criterion


@dataclass(frozen=True)
class Metric:
    title: str
    meaning: str
    interval: str
    label: bool = True  # whether it needs labels, and so is provisional until the horizon
    decision: bool = False
    probability: bool = False
    is_count: bool = False


def _cell(title: str, meaning: str) -> Metric:
    return Metric(title, meaning, "none", decision=True, is_count=True)


def _rate(title: str, meaning: str) -> Metric:
    return Metric(title, meaning, "Wilson", decision=True)


METRICS = {
    "count": Metric("rows", "rows that were not rejected", "none", label=False, is_count=True),
    "tp": _cell("true positives", "positives with a positive decision"),
    "fp": _cell("false positives", "negatives with a positive decision"),
    "tn": _cell("true negatives", "negatives with a negative decision"),
    "fn": _cell("false negatives", "positives with a negative decision"),
    "base_rate": Metric("base rate", "the share of labelled rows that are positive", "Wilson"),
    "mean_score": Metric("mean score", "over all rows, labelled or not", "Student's t", label=False),
    "selection_rate": Metric(
        "selection rate",
        "the share of all rows with a positive decision",
        "Wilson",
        label=False,
        decision=True,
    ),
    "tpr": _rate("true positive rate", "the share of positives with a positive decision"),
    "fpr": _rate("false positive rate", "the share of negatives with a positive decision"),
    "fnr": _rate("false negative rate", "the share of positives with a negative decision"),
    "ppv": _rate("positive predictive value", "the share of positive decisions that were right"),
    "npv": _rate("negative predictive value", "the share of negative decisions that were right"),
    "auroc": Metric(
        "AUROC", "the chance that a positive outscores a negative; ties count half", "DeLong, on the logit"
    ),
    "brier": Metric("Brier score", "the mean of (score − outcome)²", "Wilson, at its variance", probability=True),
    "mean_score_positive": Metric("mean score of positives", "balance for the positive class", "Student's t"),
    "mean_score_negative": Metric("mean score of negatives", "balance for the negative class", "Student's t"),
    "calibration_bias": Metric(
        "calibration bias", "mean score − base rate, over labelled rows", "Newcombe, paired", probability=True
    ),
    "calibration_intercept": Metric(
        "calibration intercept",
        "the shift in logit that calibrates the mean; 0 is right",
        "Wald",
        probability=True,
    ),
    "calibration_slope": Metric(
        "calibration slope",
        "of the outcome on the score's logit; under 1 is overconfident",
        "Wald",
        probability=True,
    ),
    "calibration_error": Metric(
        "calibration error",
        "the debiased root mean square of outcome rate − score, along the scores",
        "noncentral χ²",
        probability=True,
    ),
    "label_coverage": Metric("label coverage", "the share of rows that have a label", "Wilson"),
}

# Gaps that are more than a difference between two groups' metrics.
COMPARISONS = {
    "impact_ratio": Metric(
        "impact ratio",
        "the rate of the favourable decision, group over reference",
        "MOVER",
        label=False,
        decision=True,
    ),
    "roc_area": Metric("area between ROC curves", "debiased; 0 when the curves are the same", "noncentral χ²"),
    "tension": Metric(
        "tension",
        "the gap that the base rates force at this model's discrimination",
        "MOVER",
        probability=True,
    ),
}
GAPS = {name: metric for name, metric in METRICS.items() if not metric.is_count} | COMPARISONS

CRITERION_METRICS: dict[Criterion, Metric] = {
    "calibration": Metric("calibration", "a score of r means an outcome rate of r", "noncentral χ²", probability=True),
    "sufficiency": Metric("sufficiency", "a score means the same in both groups", "noncentral χ²"),
    "separation": Metric(
        "separation", "scores are spread alike among positives, and among negatives", "Kolmogorov–Smirnov"
    ),
    "error_rate_parity": Metric(
        "error-rate parity", "true and false positive rates are equal", "Newcombe", decision=True
    ),
    "demographic_parity": Metric(
        "demographic parity", "selection rates are equal", "Newcombe", label=False, decision=True
    ),
}
