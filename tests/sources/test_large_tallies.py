"""What spares memory on a large tally may not change a result."""

import pandas as pd
import pytest

import fairmon
from tests.simulate import weekly_log


@pytest.mark.parametrize(
    "settings",
    [
        {"sources.collect._ENTRIES_AT_ONCE": 700},
        {"sources.engines.duck._PLAIN_MEMORY_LIMIT": "1MB"},
        {"stats.measure._ENTRIES_AT_ONCE": 1},
    ],
    ids=["fetched in parts", "tried with too little memory", "measured a window at a time"],
)
def test_the_results_are_the_same(monkeypatch, settings):
    log = weekly_log(weeks=5, rows=500)

    def tables():
        result = fairmon.audit(log, score="score", label="label", time="time", groups=["race"])
        return result.metrics, result.gaps, result.criteria

    usual = tables()
    for name, value in settings.items():
        monkeypatch.setattr(f"fairmon.{name}", value)
    for found, expected in zip(tables(), usual, strict=True):
        pd.testing.assert_frame_equal(found, expected, rtol=0, atol=1e-7)
