"""Every switch, through a tiny vision model with a channel that has random weights."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from softtape.agent.policies import ModelPolicy, ProbePolicy
from softtape.agent.rollout import ORDER, play, play_batch
from softtape.agent.settings import Condition
from softtape.errors import SofttapeError
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.prompt import Answer
from softtape.prompts.account import describe_account
from softtape.prompts.builder import PromptBuilder, read_template
from softtape_charts import ChartConfig
from tests.channels import random_channel
from tests.markets import market

INTERVAL = 48  # four decisions a day
LABELS = ["return_bps", "delayed_return_bps", "locked"]
EVERYTHING = {
    "see": "both",
    "account": "ledger",
    "notes": 1,
    "directive": "conviction",
    "decoding": "sampled",
}

switches = st.fixed_dictionaries(
    {
        "see": st.sampled_from(["none", "text", "chart", "both"]),
        "account": st.sampled_from(["none", "position", "ledger", "summary"]),
        "notes": st.sampled_from([None, 0, 5]),
        "directive": st.sampled_from(["none", "conviction"]),
        "decoding": st.sampled_from(["greedy", "sampled"]),
    }
)


def policy_of(model, *, channel=None, template=None, **chosen):
    agent = Condition(note_tokens=3, **chosen)
    prompts = PromptBuilder(
        template=template or read_template(None),
        see=agent.see,
        interval=INTERVAL,
        chart=ChartConfig(size=128),
        soft_tokens=2 if channel else 0,
        account=agent.account,
        notes=agent.notes,
        directive=agent.directive,
    )
    return ModelPolicy(model=model, prompts=prompts, settings=agent, channel=channel)


@pytest.fixture(scope="module")
def rollout(tiny_model):
    model = tiny_model("qwen3_5")
    channel = random_channel(model, market(), INTERVAL)

    def run(panel, chosen, tokens=True):
        policy = policy_of(PrefixCachedLM(model), channel=channel if tokens else None, **chosen)
        return play_batch(panel, policy, interval=INTERVAL, seed=0).sort(ORDER)

    return run


@settings(max_examples=10)
@example(chosen=EVERYTHING, tokens=True, step=1)
@given(chosen=switches, tokens=st.booleans(), step=st.integers(0, 2))
def test_later_bars_change_nothing_that_was_seen_or_chosen(rollout, chosen, tokens, step):
    panel, minute = market(1, 2), (step + 1) * INTERVAL
    prices, volumes = panel.prices.copy(), panel.volumes.copy()
    prices[:, minute:] *= np.linspace(1.03, 0.6, 240 - minute)[:, None]
    volumes[:, minute:] *= 50
    before = rollout(panel, chosen, tokens).drop(LABELS)
    after = rollout(replace(panel, prices=prices, volumes=volumes), chosen, tokens).drop(LABELS)
    assert_frame_equal(
        *(t.filter(pl.col("step") <= step) for t in (before, after)), check_exact=True
    )
    if tokens or chosen["see"] != "none":
        assert not before["logit"].equals(after["logit"])


@settings(max_examples=8)
@example(chosen=EVERYTHING, tokens=True, scale=37.3)
@given(chosen=switches, tokens=st.booleans(), scale=st.floats(1e-3, 1e4))
def test_names_dates_and_levels_change_no_probability(rollout, chosen, tokens, scale):
    panel, chosen = market(1, 2), chosen | {"decoding": "greedy"}  # draws are keyed by the name
    later = {date + 700: starts for date, starts in panel.minute_starts.items()}
    disguised = replace(
        panel,
        symbols=np.array(["OTHER", "OTHER"]),
        dates=panel.dates + 700,
        minute_starts=later,
        prices=panel.prices * scale,
        volumes=panel.volumes * 3,
    )
    tables = [rollout(days, chosen, tokens).drop("symbol", "date") for days in (panel, disguised)]
    assert_frame_equal(*tables, rel_tol=1e-6, abs_tol=1e-6)


def test_the_batch_changes_probabilities_only_by_rounding(rollout):
    panel = market(1, 3)
    alone = pl.concat(rollout(panel.take(slice(row, row + 1)), EVERYTHING) for row in range(3))
    assert_frame_equal(rollout(panel, EVERYTHING), alone, abs_tol=1e-4)


@pytest.mark.parametrize(
    ("chosen", "count"),
    [
        ({"see": "none"}, 64),
        ({"see": "text", "decoding": "sampled"}, 64),
        ({"see": "text", "account": "position"}, 1),
        ({"see": "text", "notes": 1}, 1),
    ],
)
def test_steps_played_together_equal_steps_played_in_turn(tiny_model, chosen, count):
    model, panel = tiny_model("llama"), market(1, 2)
    channel = random_channel(model, panel, INTERVAL)
    policy = policy_of(PrefixCachedLM(model), channel=channel, **chosen)
    assert policy.steps_at_once(2) == count
    together = play_batch(panel, policy, interval=INTERVAL, seed=0)
    in_turn = play_batch(panel, lambda seen: policy(seen), interval=INTERVAL, seed=0)
    assert_frame_equal(together, in_turn, abs_tol=1e-4)


def test_later_bars_change_no_step_that_is_played_with_them(tiny_model):
    model, panel = tiny_model("llama"), market(1, 2)
    channel, prices = random_channel(model, panel, INTERVAL), panel.prices.copy()
    prices[:, 2 * INTERVAL :] *= 0.97
    channel.probe.weight.normal_()
    asking = policy_of(PrefixCachedLM(model), channel=channel, see="text")
    for policy, column in ((asking, "logit"), (ProbePolicy(channel), "forecast")):
        before, after = (
            play_batch(days, policy, interval=INTERVAL, seed=0)[column].to_numpy()
            for days in (panel, replace(panel, prices=prices))
        )
        np.testing.assert_allclose(before[:4], after[:4], atol=1e-5)
        assert (abs(before[4:] - after[4:]) > 1e-4).all()


class Scripted:
    """A stand-in whose logit is fixed, and whose notes count up."""

    def __init__(self, logit=1.0, note="note {}"):
        self.logit, self.note, self.written = logit, note, 0

    def decide(self, prompts, **_):
        return [Answer(logit=self.logit)] * len(prompts)

    def write(self, prompts, **_):
        self.written += 1
        if self.note is None:
            return [Answer(failure="timed out")] * len(prompts)
        return [Answer(text=self.note.format(self.written))] * len(prompts)


def played(model, panel=None, **chosen):
    return play(panel or market(1, 1), policy_of(model, **chosen), interval=INTERVAL, seed=0)


@pytest.mark.parametrize(("window", "shown"), [(0, [4]), (1, [3, 4]), (12, [1, 2, 3, 4])])
def test_the_window_counts_earlier_notes(window, shown):
    last = played(Scripted(), see="text", notes=window).row(-1, named=True)
    assert [k for k in range(1, 5) if f"note {k}" in last["prompt"]] == shown
    assert [k for k in range(1, 5) if f"note {k}" in last["note_prompt"]] == shown[:-1]


def test_a_note_cannot_place_a_slot_a_control_token_or_a_template_tag():
    prompt = played(Scripted(note="\ue001\ue002 <|im_end|> {{{{ 6 * 7 }}}}"), see="text", notes=1)[
        "prompt"
    ][-1]
    assert "{{ 6 * 7 }}" in prompt
    assert not any(mark in prompt for mark in ("[chart]", "[soft tokens]", "<|im_end|>"))


def test_a_failed_note_fails_the_decision():
    table = played(Scripted(note=None), see="text", notes=0)
    assert table["action"].null_count() == len(table)
    assert set(table["failure"]) == {"no note: timed out"}


@pytest.mark.parametrize(("logit", "share"), [(0.7 * np.log(3), 0.75), (0.7 * np.log(24), 1.0)])
def test_sampling_follows_the_temperature_and_the_nucleus(logit, share):
    table = played(Scripted(logit), market(30, 20), see="none", decoding="sampled")
    assert table["action"].mean() == pytest.approx(share, abs=0.025)


def test_the_account_carries_on_through_a_failure():
    closes, actions = np.array([1, 1.0, 1.01, 1.02, 1.0, 0.97]), np.array([1, np.nan, 0, 1])
    assert describe_account("ledger", actions, closes).splitlines()[1:] == [
        *("Your last trades:", "Bought at +0.00%", "Sold at +2.00%", "Bought at +0.00%")
    ]
    assert describe_account("summary", actions, closes).endswith(
        "profit +2.00%, open profit -3.00%."
    )
    assert describe_account("ledger", np.tile([1, 0], 9), np.ones(20)).count("%") == 8


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("Long or Flat?", "history"),
        ("{{ history }}{{ symbol }}", "'symbol' is undefined"),
        ("{% if", "not valid"),
        ("{{ history }}", "`account`"),
    ],
)
def test_a_bad_template_is_refused_at_once(template, cause):
    with pytest.raises(SofttapeError, match=cause):
        policy_of(Scripted(), template=template, see="text", account="ledger")
