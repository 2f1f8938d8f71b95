"""Audits a scikit-learn model on simulated applicants, and writes the report."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import fairmon

rng = np.random.default_rng(0)
region = rng.choice(["north", "south"], 40_000, p=[0.7, 0.3])
risk = rng.normal(np.where(region == "south", -0.3, -1.0))
defaulted = rng.random(len(risk)) < 1 / (1 + np.exp(-risk))
# The model's one feature is measured less well in the south.
feature = (risk + rng.normal(0, np.where(region == "south", 1.2, 0.3)))[:, None]

model = LogisticRegression().fit(feature[:20_000], defaulted[:20_000])
held_out = pd.DataFrame({"score": model.predict_proba(feature)[:, 1], "defaulted": defaulted, "region": region})[
    20_000:
]

result = fairmon.audit(held_out, score="score", label="defaulted", groups=["region"], favourable="negative")
print(result)
print(result.gaps.query("metric in ['fpr', 'auroc', 'impact_ratio']")[["group", "metric", "value", "lower", "upper"]])
result.to_html("audit.html")
