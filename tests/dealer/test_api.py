"""Plugging in one's own actor, critic and market."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax

from softtape.dealer import critics, report
from softtape.dealer.api import audit_dealer
from softtape.dealer.settings import DealerMarket
from softtape.errors import SofttapeError

SMALL = {"runs": 1, "markets": 4, "rounds": 4, "replicates": 100, "budgets": ()}


def half_step(log_policy, q, step_size):
    return softmax(log_policy + step_size / 2 * q, axis=-1)


def plain_average(experience):
    market = np.arange(len(experience.q))[:, None, None, None]
    sampled = experience.q[market, experience.next_states, experience.next_actions]
    return experience.rewards + experience.discount * sampled.mean(axis=-1)


@pytest.fixture(scope="module")
def results():
    return audit_dealer(
        actor=half_step, critic=plain_average, runs=1, budgets=(96, 1, 6), replicates=200
    )


def test_each_cost_is_laid_on_the_part_that_causes_it(results):
    for family, ratios in results["loss_ratio"].items():
        assert ratios["Exact"] == 1
        assert ratios["CriticOnly"] == pytest.approx(ratios["SampleAvg"])
        assert results["excess"][family]["ActorOnly"]["label"] == "POSITIVE"
        assert results["excess"][family]["SampleAvg"]["label"] == "POSITIVE"
        assert results["beyond_sample_average"][family]["CriticOnly"]["label"] == "NOT_SEPARATED"
    assert results["holds"]["G0"]["ActorOnly"]["failures"] == ["ratio"]
    assert results["holds"]["G0"]["CriticOnly"]["holds"]


def test_each_run_draws_its_own_samples_and_measures_the_actors_step():
    results = audit_dealer(actor=half_step, **SMALL | {"runs": 2})
    assert results["effective_step"] == pytest.approx([0.4, 0.4])
    assert len(set(results["holds"]["G0"]["SampleAvg"]["ratios"])) == 2


def test_a_perfect_averager_has_sampling_noise_and_no_error(results):
    rows = results["budget"]["G0"]
    assert [row["samples"] for row in rows] == [1, 6, 96]
    noise = [row["sampling_noise"]["median"] for row in rows]
    assert noise[0] > 3 * noise[1] > 9 * noise[2] > 0
    assert [row["network_error"]["median"] for row in rows] == pytest.approx([0] * 3, abs=1e-12)


def test_untrained_figures_fall_in_their_bands_for_64_markets(results):
    measured = {row["quantity"]: row["measured"] for row in results["published"]}
    bands = {
        "HINV's capture, G0": (0.56, 0.77),
        "Exact's capture, G0": (0.86, 0.92),
        "HBEST's capture, G0": (0.85, 0.97),
        "HBEST's capture, F2": (0.55, 0.79),
        "HBEST's capture, I2": (0.65, 0.77),
        "Severe markets with a new best action, least": (0.85, 1),
        "Exact's capture less HIMB's, I2": (-0.075, -0.02),
        "CriticOnly's ratio, G0": (1.05, 1.6),
    }
    for quantity, (low, high) in bands.items():
        assert low <= measured[quantity] <= high, quantity
    assert 0.679 <= results["capture"]["L2"]["SampleAvg"] <= 0.799
    leads = {name: each["lead"]["SampleAvg"]["CARRY"] for name, each in results["switch"].items()}
    assert -0.082 <= leads["L2"]["median"] <= -0.002
    assert 0.01 <= leads["I2"]["median"] <= 0.09


def test_the_noise_in_the_logits_predicts_the_sample_averages_excess(results):
    few, usual, _ = results["budget"]["G0"]
    for row in (few, usual):
        measured = row["sampling_noise"]["median"]
        assert row["predicted"]["median"] == pytest.approx(measured, rel=0.5)
        assert row["noisy_actor"]["median"] == pytest.approx(measured, rel=0.5)


def test_structure_a_sampler_or_a_longer_step_helps_and_pooling_rounds_hurts(results):
    excess = {name: each["median"] for name, each in results["designs"]["G0"].items()}
    assert max(excess["Order flow pooled"], excess["Stratified draws"]) < excess["Half step on Q"]
    assert excess["Rounds pooled"] > excess["Expected backup"]
    longer = results["steps"]["G0"][2]
    assert (longer["step_size"], longer["excess"]["label"]) == (3.2, "NEGATIVE")


@pytest.mark.parametrize("design", ["Rounds pooled", "Stratified draws"])
def test_a_critic_with_memory_or_its_own_sampler_can_be_plugged_in(design):
    critic, sampler = critics.DESIGNS[design]
    own = audit_dealer(critic=critic, sampler=sampler, **SMALL)
    assert own["excess"]["V2"]["CriticOnly"] == own["designs"]["V2"][design]
    assert own["excess"]["V2"]["SampleAvg"] == own["designs"]["V2"]["Sample average"]


def test_an_actor_that_stands_still_keeps_each_start():
    results = audit_dealer(actor=lambda log_policy, q, _: np.exp(log_policy), **SMALL)
    assert results["loss_by_round"]["V2"]["ActorOnly"] == pytest.approx([1] * 5)
    switch, converged = (results[name]["V2"]["capture"] for name in ("switch", "converged"))
    assert switch["ActorOnly"] == pytest.approx(results["capture"]["V2"]["ActorOnly"])
    assert switch["Exact"] > results["capture"]["V2"]["Exact"]
    assert converged["ActorOnly"] == pytest.approx(converged["start"])
    assert results["controls"]["ZeroQ"]["G0"]["median"] == 0


def test_a_greedy_actor_is_scored_and_fails_the_audit():
    results = audit_dealer(actor=lambda _, q, step: np.eye(3)[q.argmax(axis=-1)], **SMALL)
    assert results["loss_ratio"]["G0"]["ActorOnly"] < 0.1
    assert results["holds"]["G0"]["ActorOnly"]["failures"] == ["policy_positive"]
    assert results["effective_step"] == [None]
    json.dumps(results, allow_nan=False)


def test_ones_own_market_is_audited_and_not_set_against_the_paper(results):
    market = DealerMarket(fee=(0.1, 0.1), severe_fee=(0.1, 0.1), discount=0.5)
    own = audit_dealer(market=market, **SMALL | {"rounds": 20})
    assert own["action_changed"]["F2"] == 0
    assert own["capture"]["F2"]["CARRY"] == pytest.approx(1)
    assert "no figure is comparable" in report.page(own).sections[-1].blocks[0].text
    assert results["published"]


def test_out_gets_the_files_and_is_never_overwritten(tmp_path, monkeypatch):
    # The command's test renders the page.
    monkeypatch.setattr("softtape.report.page.write_report", lambda page, out: None)
    results = audit_dealer(critic=plain_average, out=str(tmp_path), **SMALL)
    assert json.loads((tmp_path / "results.json").read_text()).items() >= results.items()
    scores = pl.read_parquet(tmp_path / "scores.parquet")
    last = scores.filter(experiment="swap", arm="FullLoop", family="L1", round=4)
    assert last["capture"].median() == pytest.approx(results["capture"]["L1"]["FullLoop"])
    with pytest.raises(SofttapeError, match="is taken"):
        audit_dealer(out=tmp_path, **SMALL)


def test_a_critic_cannot_write_to_what_other_arms_read():
    def careless(experience):
        experience.rewards[...] += 1

    with pytest.raises(ValueError, match="read-only"):
        audit_dealer(critic=careless, **SMALL)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"actor": lambda log_policy, q, step: log_policy + step * q}, "probabilities, not logits"),
        ({"actor": lambda *_: "long"}, "actor must return an array"),
        ({"critic": lambda seen: seen.next_q}, r"critic returned shape \(4, 15, 3, 6\)"),
        ({"critic": lambda seen: seen.q * np.nan}, "critic returned a value that is not finite"),
        ({"critic": "average"}, "critic must be a function"),
        ({"sampler": critics.stratified_draws}, "give both"),
        ({"critic": plain_average, "sampler": lambda rng, shape: 0.5}, "two arrays that broadcast"),
        ({"critic": plain_average, "sampler": lambda *_: (0.5, 1)}, "at least 0 and below 1"),
        ({"market": {"fee": (0, 1)}}, "must be a DealerMarket"),
        ({"round": 3}, "No setting 'round'"),
        ({"runs": 2.5}, "runs must be a whole number"),
        ({"seed": -1}, "seed must be a finite number of at least 0"),
        ({"step_size": 0}, "step_size must be a finite number above 0"),
        ({"softening": 0}, "softening must be above 0"),
        ({"budgets": [0]}, "budgets must be a list of whole numbers"),
        ({"budget_families": ["G1"]}, "budget_families must be a list from G0"),
    ],
)
def test_mistakes_are_named(given, message):
    with pytest.raises(SofttapeError, match=message):
        audit_dealer(**SMALL | given)
