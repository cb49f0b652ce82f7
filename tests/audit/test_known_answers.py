"""Figures that were worked out apart from this code, on a random walk and on real bars."""

from functools import cache

import numpy as np
import pytest

from softtape.data.grid import build_panel
from softtape.data.reading import read_bars
from tests.audit.tables import above_open, audit_of, mirror_closes, play_rule, table_of

pytestmark = pytest.mark.filterwarnings("ignore:Bars that move")


@cache
def real_panel(folder, name):
    return build_panel(read_bars(folder / "panels" / f"{name}.parquet"))


def test_rules_without_skill_have_timing_on_a_random_walk():
    returns = np.random.default_rng(0).normal(0, 170 / np.sqrt(24), (400, 50, 24))
    after_a_rise = np.roll(returns, 1, axis=-1) > 0
    # The first of the 24 intervals is only observed.
    for actions, timing in ((above_open(returns), -53), (after_a_rise, -13)):
        audit = audit_of(table_of(actions[..., 1:], returns[..., 1:]), draws=200)
        assert audit.timing.mean == pytest.approx(timing, abs=2)
        assert audit.same_day_shuffle.mean == pytest.approx(0, abs=2)
        assert audit.predictive.mean == pytest.approx(0, abs=2)


@pytest.mark.parametrize(
    ("name", "rule", "counts", "scores"),
    [
        ("us20_2020", "above_open", (998, 560), (-81.311, 10.400, -56.025)),
        ("us20_2020", "last_up", (998, 998), (-23.326, -12.211, -11.114)),
        ("spy_2023_2025", "above_open", (495, 367), (-19.443, 2.813, -17.228)),
        ("spy_2023_2025", "last_up", (495, 495), (-4.074, -0.071, -4.002)),
    ],
)
def test_rules_on_real_bars(real_data, name, rule, counts, scores):
    audit = audit_of(play_rule(real_panel(real_data, name), rule), foreign=True)
    assert (audit.flow.played, audit.flow.scored) == counts
    assert (audit.timing.mean, audit.predictive.mean, audit.feedback.mean) == pytest.approx(
        scores, abs=1e-3
    )
    assert not audit.alignment.suspect


def test_intervals_and_verdict_on_real_bars(real_data):
    audit = audit_of(play_rule(real_panel(real_data, "us20_2020"), "above_open"))
    intervals = [(e.low, e.high) for e in (audit.timing, audit.predictive, audit.predictive_strict)]
    np.testing.assert_allclose(intervals, [(-89, -74), (1, 19), (-0.5, 21)], atol=1)
    assert audit.verdict == "not separated"


@pytest.mark.parametrize(
    ("name", "timing", "sd"), [("us20_2020", -85, 4.3), ("spy_2023_2025", -21, 1.4)]
)
def test_mirrored_real_bars(real_data, name, timing, sd):
    panel, rng = real_panel(real_data, name), np.random.default_rng(0)
    replays = [play_rule(mirror_closes(panel, rng), "above_open") for _ in range(20)]
    mirror = audit_of(play_rule(panel, "above_open"), mirrored=replays).mirror
    assert mirror.timing.mean == pytest.approx(timing, abs=0.5 + 3 * sd / np.sqrt(20))
    assert mirror.replay_sd == pytest.approx(sd, rel=0.45)
