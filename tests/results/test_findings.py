"""An audit's findings say what they rest on, and what they leave out."""

import numpy as np
import pandas as pd
import pytest

import fairmon


def audited(groups=2, **settings):
    """Scores run from 0 to 0.6, and are too low for all groups but the first."""
    random = np.random.default_rng(0)
    score, group = random.uniform(0, 0.6, 40_000), random.integers(groups, size=40_000)
    log = pd.DataFrame({"score": score, "label": random.random(40_000) < score + 0.2 * (group > 0), "group": group})
    return repr(fairmon.audit(log, score="score", label="label", groups=["group"], **settings))


def test_the_threshold_is_named():
    assert "positive at a score of 0.5 or more" in audited()
    assert "positive at a score of 0.25 or more" in audited(threshold=0.25)
    assert "positive at a score" not in audited(score_type="rank")


@pytest.mark.parametrize(("threshold", "rare"), [(0.595, "positive"), (0.005, "negative"), (0.55, None)])
def test_parity_that_follows_from_a_rare_decision_is_called_that(threshold, rare):
    text = audited(threshold=threshold)
    assert f"Next to no rows have a {rare} decision" in text if rare else "Next to no rows" not in text


def test_findings_that_are_cut_short_say_so():
    assert "Only the 6 clearest" in audited(groups=9)
    assert "Only the" not in audited(groups=2)
