"""The same weekly group metrics by other means. Each prints the FPR and AUROC that it found, as JSON.

python benchmarks/peers.py NAME LOG
"""

import json
import sys

ATTRIBUTES = (["race"], ["sex"], ["race", "sex"])


def scan(path):
    """The floor: DuckDB decodes every value of the same columns, and does nothing with them."""
    import duckdb

    duckdb.sql(f"SELECT max(time), sum(score), sum(label), max(race), max(sex) FROM '{path}'").fetchall()
    return ()


def weeks(path):
    import pandas as pd

    log = pd.read_parquet(path)
    log["decision"] = (log.score >= 0.5).astype(int)
    for week, rows in log.groupby(log.time.dt.to_period("W")):
        yield str(week.start_time.date()), rows


def slices(path):
    for week, rows in weeks(path):
        yield week, "all", rows
        for columns in ATTRIBUTES:
            for group, part in rows.groupby(columns):
                yield week, " & ".join(group), part


def loop(path):
    """What a team writes by hand. It gives no intervals, and no calibration beyond the mean."""
    from sklearn.metrics import brier_score_loss, confusion_matrix, roc_auc_score

    for week, group, part in slices(path):
        tn, fp, fn, tp = confusion_matrix(part.label, part.decision).ravel()
        found = {"fpr": fp / (fp + tn), "tpr": tp / (tp + fn), "auroc": roc_auc_score(part.label, part.score)}
        found |= {"brier": brier_score_loss(part.label, part.score)}
        yield week, group, found | {"base_rate": part.label.mean(), "mean_score": part.score.mean()}


def fairlearn(path):
    from fairlearn.metrics import MetricFrame, false_positive_rate, true_positive_rate
    from sklearn.metrics import brier_score_loss, roc_auc_score

    kinds = {
        "decision": {"fpr": false_positive_rate, "tpr": true_positive_rate},
        "score": {"auroc": roc_auc_score, "brier": brier_score_loss},
    }
    for week, rows in weeks(path):
        for columns in ATTRIBUTES:
            for prediction, metrics in kinds.items():
                frame = MetricFrame(
                    metrics=metrics, y_true=rows.label, y_pred=rows[prediction], sensitive_features=rows[columns]
                )
                for group, found in frame.by_group.iterrows():
                    yield week, group if isinstance(group, str) else " & ".join(group), dict(found)


def evidently(path):
    """A report for each group, since its GroupBy gives the overall AUROC for every group."""
    from evidently import BinaryClassification, DataDefinition, Dataset, Report
    from evidently.metrics import FPR, TPR, RocAuc

    task = BinaryClassification(target="label", prediction_probas="score")
    definition = DataDefinition(classification=[task], numerical_columns=["score"], categorical_columns=["label"])
    for week, group, part in slices(path):
        data = Dataset.from_pandas(part[["label", "score"]].reset_index(drop=True), data_definition=definition)
        found = Report([FPR(), TPR(), RocAuc()]).run(data).dict()["metrics"]
        yield week, group, {name: each["value"] for name, each in zip(("fpr", "tpr", "auroc"), found, strict=True)}


def aequitas(path):
    """It has rates only: no AUROC and no calibration."""
    from aequitas.group import Group

    for week, rows in weeks(path):
        groups = rows[["race", "sex"]].assign(both=rows.race + " & " + rows.sex).astype(object)
        table, _ = Group().get_crosstabs(groups.assign(score=rows.decision, label_value=rows.label))
        for row in table.itertuples():
            yield week, row.attribute_value, {"fpr": row.fpr, "tpr": row.tpr}


if __name__ == "__main__":
    found = {each.__name__: each for each in (scan, loop, fairlearn, evidently, aequitas)}[sys.argv[1]](sys.argv[2])
    print(json.dumps([[week, group, name, float(value)] for week, group, row in found for name, value in row.items()]))
