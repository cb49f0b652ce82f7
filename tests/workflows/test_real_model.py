"""The main path through the real frozen model, at a fraction of the demo's size."""

import pytest

import softtape
from softtape.agent.builder import PolicyBuilder
from softtape.agent.rollout import play
from softtape.agent.settings import Condition
from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.data.splits import SplitSettings, sample_over_dates, split_by_date
from softtape.runtime import Runtime
from tests.commands import run
from tests.markets import market


@pytest.mark.real_model
def test_the_channel_learns_and_another_days_tokens_destroy_its_skill(tmp_path):
    bars = ["--bars", tmp_path / "bars.parquet"]
    run("simulate", "--out", bars[1], "--symbols=4", "--dates=128", "--signal=2")
    run("train", "encoder", *bars, "--steps=20", "--out", tmp_path / "encoder")
    short = ["--steps=20", "--finetune.batch_size=16", "--finetune.validation_examples=16"]
    run(
        "train",
        "adapter",
        *bars,
        *short,
        "--encoder",
        tmp_path / "encoder",
        "--out",
        tmp_path / "adapter",
    )

    panel, channel = market(4, 128, signal=2), softtape.load_channel(tmp_path / "adapter")
    days = sample_over_dates(split_by_date(panel, SplitSettings()).test, 24, seed=0)
    builder = PolicyBuilder(Condition(adapter=channel), panel)
    policy, _ = builder.policy(Runtime())
    own = play(days, policy, interval=10, seed=0)
    speak = policy.channel.speak
    policy.channel.speak = lambda states: speak(states.roll(1, 0))
    swapped = play(days, policy, interval=10, seed=0)

    audits = audit_arms([Arm("own", own), Arm("swapped", swapped)]).audits
    assert own["answer_mass"].mean() > 0.5
    assert (audits["own"].verdict, audits["swapped"].verdict) == ("positive", "not separated")
    assert abs(audits["swapped"].predictive.mean) < audits["own"].predictive.mean / 3
