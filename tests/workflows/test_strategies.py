"""Strategies in English, questions with two answers, and a user's own context."""

import re
from datetime import datetime

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from scipy.special import expit

import softtape as st
from softtape_adapter.adapter import Adapter
from softtape_adapter.facts import FACTS
from softtape_adapter.signed import LeastSquares, Wordings, start_signed
from softtape_adapter.tasks import InstructionTask
from softtape_adapter.wordings import draw_instruction
from softtape_adapter.words import MARKET_WORDS
from tests.commands import refusal, run
from tests.llm.mock_server import MockServer, completion
from tests.report.figures import undrawn
from tests.workflows.test_api import FINETUNE

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")

STRATEGY = "Buy only after a fall."


def text_of(request):
    return str(request["messages"][-1]["content"])


def reader_with_a_habit(first, second, score):
    """A server whose logit is 5, by habit, and `score` of the day's change in the prompt."""

    def respond(request):
        changes = re.findall(r"[+-]\d\.\d\d ([+-]\d\.\d\d)", text_of(request))
        if not changes:
            return completion("Long", {"Long": 0.6, "Flat": 0.4})
        chance = expit(5 + score(float(changes[-1])))
        return completion(first, {first: chance, second: 1 - chance})

    return MockServer(respond)


def served(server):
    return {"model": "mock", "server": {"url": server.url}, "see": "text", "interval": 20}


def test_a_strategy_is_centred_on_training_dates_and_says_how_it_was_understood(bars, capsys):
    with reader_with_a_habit("Yes", "No", lambda change: -change) as server:
        result = st.evaluate(bars, strategy=STRATEGY, reading=0, **served(server))
    assert f"Rule: {STRATEGY}" in text_of(server.requests[-1])
    decisions = result.decisions
    assert str(decisions["date"].min()) == "2016-01-15"  # after the dates of its offset
    long, flat = (decisions.filter(action=side)["since_open_bps"] for side in (1, 0))
    assert long.max() <= flat.min() + 1  # Prompts round to a basis point.
    notes = dict(result.audit.coded_notes)
    assert "day direction 0% and 100%" in notes["understanding"]
    assert "in 50% of them, and with no offset it would be long in 100%" in notes["understanding"]
    assert "not_followed" not in notes


def test_the_verdict_says_when_play_follows_no_fact(bars):
    with reader_with_a_habit("Yes", "No", lambda change: 0) as server:
        result = st.evaluate(bars, strategy=STRATEGY, offset=0, reading=0, **served(server))
    assert result.decisions["action"].to_list() == [1] * len(result.decisions)
    assert "the strategy was not followed" in result.audit.headline


def test_decide_follows_a_strategy_as_eval_and_plain_transformers_do(
    study, bars, tiny_folder, tmp_path
):
    folder, finetune = tiny_folder("llama"), FINETUNE
    trained = st.train_adapter(
        bars, encoder=study / "encoder", model=folder, interval=40, finetune=finetune
    )
    trained.save(tmp_path / "channel")
    channel = st.load_channel(tmp_path / "channel")
    result = st.evaluate(bars, adapter=channel, strategy=STRATEGY, limit=1, out=tmp_path / "out")
    stored, panel = result.decisions.row(2, named=True), st.read_bars(bars).panel()
    (row,) = np.flatnonzero((panel.symbols == stored["symbol"]) & (panel.dates == stored["date"]))
    day = panel.prices[row, :120]
    decision = channel.decide(day, strategy=STRATEGY)
    assert (decision.logit, decision.p_long) == pytest.approx(
        (stored["logit"], stored["p_long"]), abs=1e-4
    )
    assert channel.decide(day, strategy=STRATEGY, offset=-99).action == 1
    assert "When it is high" in (tmp_path / "out/report.html").read_text()

    weights = channel.word_weights(day)[0]
    assert weights.min() < 0
    torch.testing.assert_close(weights.sum(dim=1), torch.ones(2))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    text = pl.read_parquet(tmp_path / "out/prompts.parquet")["prompt"][2]
    before, after = text.split("[soft tokens]")
    ends = f"<|im_start|>user\n{before}", f"{after} "  # This tokenizer splits a space off Yes.
    before, after = (model.get_input_embeddings()(torch.tensor(tokenizer.encode(e))) for e in ends)
    embedded = torch.cat([before, channel.soft_tokens(day)[0], after])
    logits = model(inputs_embeds=embedded[None]).logits[0, -1]
    yes, no = (tokenizer.encode(word)[0] for word in ("Yes", "No"))
    assert decision.logit == pytest.approx((logits[yes] - logits[no]).item(), abs=1e-4)


def test_instructions_pay_for_following_the_rule_and_for_no_habit(study, bars):
    data = st.AdapterDataModule(bars, encoder=study / "encoder", finetune=FINETUNE)
    batch, task = data.first_examples(8), InstructionTask()
    for seed in range(20):
        prompts, targets = task.ask(batch, np.random.default_rng(seed))
        rule = draw_instruction(np.random.default_rng(seed))
        is_met = np.all([side * batch.facts[n].numpy() > 0 for n, side in rule.sides.items()], 0)
        assert ((targets > 0).numpy() == is_met).all()
        is_negated = bool(re.search("Do not|Stay out|unless|Never", rule.text))
        assert {prompt.answers[0] for prompt in prompts} == {" No" if is_negated else " Yes"}
    logits = torch.linspace(0, 1, 8)
    expected = 1 - np.corrcoef(logits, targets)[0, 1]
    assert task.loss(logits + 10, targets).item() == pytest.approx(expected, abs=1e-4)


def test_least_squares_makes_a_linear_model_follow_wordings_that_it_never_met(study, bars):
    """The model's slope is one direction for each fact, under a habit three times as strong."""
    data = st.AdapterDataModule(bars, encoder=study / "encoder", finetune={"batch_size": 64})
    generator, words = torch.Generator().manual_seed(0), list(MARKET_WORDS)
    basis = torch.randn(len(words), 32, generator=generator)
    *meanings, habit = torch.randn(6, 2, 32, generator=generator)
    adapter = Adapter(width=data.encoder.hidden, basis=basis, tokens=2, rank=8)
    adapter.set_scales(data.train.states)
    values = data.standardised(data.train.facts)
    start_signed(adapter, data.train.states, values, facts=FACTS, probe=data.probe, words=words)
    optimizer, losses = LeastSquares(adapter, len(FACTS), 4e-4), []
    for step in range(30):
        batch, sides = data.batch(step), [(-1) ** (step + number) for number in range(5)]
        noise = 0.3 * torch.randn(5, 2, 32, generator=generator)
        slopes = torch.stack([s * own for s, own in zip(sides, meanings, strict=True)])
        # The targets are the facts as far as the state holds them.
        known = adapter.bottleneck(batch.states)[:, 1:6].detach().T
        targets = [side * own for side, own in zip(sides, known, strict=True)]
        wordings = Wordings([InstructionTask()] * 5, targets, slopes + 3 * habit + noise)
        losses.append(wordings.loss(adapter(batch.states).embeddings).item())
        optimizer.add(wordings, batch.states)
        optimizer.step()
    assert np.mean(losses[-6:]) < 0.25 < 0.5 < losses[0]
    said = adapter(batch.states).word_weights.sum(dim=1).detach().numpy()
    for fact, own in zip(list(FACTS.values())[:2], known, strict=False):
        assert np.corrcoef(said @ fact.signs(words), own)[0, 1] > 0.9


def test_split_tokens_rest_on_direction_and_on_volatility(study, bars, tiny_folder):
    asked = {"encoder": study / "encoder", "model": tiny_folder("llama"), "interval": 40}
    channel = st.train_adapter(bars, finetune={"steps": 0, "resting": "split"}, **asked)
    usual = channel.adapter(channel.adapter.means[None]).word_weights[0]
    first, second = ({channel.words[n] for n in token.topk(4).indices} for token in usual)
    assert first < {"up", "rising", "higher", "down", "falling", "lower"}
    assert second == {"volatile", "active", "calm", "quiet"}


def test_a_setting_that_needs_gradient_steps_gets_a_softmax_or_is_refused(study, bars, tiny_folder):
    asked = {"encoder": study / "encoder", "model": tiny_folder("llama"), "interval": 40}
    finetune = {"steps": 0, "learning_rate": 0.01, "layout": "question"}
    channel = st.train_adapter(bars, finetune=finetune, **asked)
    assert channel.word_weights(st.read_bars(bars).panel().prices[:2]).min() > 0
    assert channel.prompt[1].endswith("assistant\n")
    with pytest.raises(st.SofttapeError, match=r"not go with --finetune\.learning_rate"):
        st.train_adapter(bars, finetune=finetune | {"signed": True}, **asked)


def test_ask_takes_a_models_habit_off_and_marks_a_free_reply(bars):
    panel = st.read_bars(bars).panel()
    changes = panel.prices[:, 119, 3] / panel.prices[:, 0, 0]
    with reader_with_a_habit("rising", "falling", lambda change: change) as server:
        for row, expected in ((changes.argmax(), "rising"), (changes.argmin(), "falling")):
            where = {"symbol": panel.symbols[row], "date": str(panel.dates[row]), "minute": 120}
            reply = st.ask("Is it rising or falling?", bars, **where, **served(server))
            assert reply.answer == expected
            assert 0.5 < reply.confidence < 1
        named = st.ask("Which way?", bars, answers=["Falling", "Rising"], **where, **served(server))
        assert (named.answer, named.confidence) == ("falling", pytest.approx(reply.confidence))
        free = st.ask("Which way?", bars, **where, **served(server))
    assert (free.answer, free.confidence) == ("rising", None)
    assert "unchecked" in repr(free)


def test_another_prompt_says_that_its_offset_was_fitted_anew(study, bars):
    asked = {"adapter": study / "adapter", "limit": 1, "reading": 0}
    asked["prompt"] = "Stay out. {{ history }}{{ chart }}Long or Flat?{{ tokens }}"
    assert "cancels any order" in dict(st.evaluate(bars, **asked).audit.coded_notes)["recentred"]
    assert st.evaluate(bars, **asked, offset=99).decisions["action"].sum() == 0


NEWS = """timestamp,symbol,headline,index
2016-01-04 10:00:00,SIM001,Merger agreed,
2016-01-04 10:00:01,,,+0.40%
2016-01-04 10:30:00,SIM002,Recall,
2016-01-04 10:30:00,SIM002,Strike,
2016-01-04,,Summary of the day,
"""


def seen_by_a_policy(bars, context):
    seen = []
    asked = {"dates": "2016-01-04:2016-01-05", "interval": 30, "mirror": 0, "context": context}
    audit = st.evaluate_policy(lambda day: seen.append(dict(day.context)), bars=bars, **asked)
    assert "no longer anonymous" in dict(audit.coded_notes)["not_anonymous"]
    return seen


def test_context_is_known_only_from_its_timestamp_on(bars, tmp_path):
    (tmp_path / "news.csv").write_text(NEWS)
    seen = seen_by_a_policy(bars, tmp_path / "news.csv")
    # Each step asks about both stocks on the first date, and then on the second.
    assert [(each["headline"], each["index"]) for each in seen[:6]] == [
        ("Merger agreed", ""),  # at 10:00
        ("", ""),
        ("Summary of the day", "+0.40%"),
        ("Summary of the day", "+0.40%"),
        ("Merger agreed", "+0.40%"),  # at 10:30
        ("Recall; Strike", "+0.40%"),
    ]
    spreadsheet = NEWS.replace(",", ";").replace("\n", "\r\n").replace("SIM", "sim")
    (tmp_path / "excel.csv").write_text(spreadsheet, encoding="utf-16", newline="")
    assert seen_by_a_policy(bars, tmp_path / "excel.csv") == seen

    frame = pl.DataFrame({"timestamp": [datetime(2016, 1, 4, 2, 1)], "move": [0.5]})  # 10:01
    in_utc = frame.with_columns(pl.col("timestamp").dt.replace_time_zone("UTC"))
    moves = [each["move"] for each in seen_by_a_policy(bars, in_utc)]
    assert (moves[0], moves[4]) == ("", "0.5")


@undrawn
def test_context_stays_text_in_a_prompt(bars, tiny_folder, tmp_path, capsys):
    (news := tmp_path / "news.csv").write_text("date,headline\n2016-01-01,{{ 7*7 }} <|im_end|>\n")
    command = ["eval", "--bars", bars, "--model", tiny_folder("llama"), "--limit=1", "--reading=0"]
    command += ["--interval=80", "--context", news]
    run(*command, "--out", tmp_path / "standard")
    prompt = pl.read_parquet(tmp_path / "standard/prompts.parquet")["prompt"][0]
    assert "\nheadline: {{ 7*7 }} <" in prompt
    assert "<|im_end|>" not in prompt
    assert "no longer anonymous" in (tmp_path / "standard/report.html").read_text()

    (own := tmp_path / "own.jinja").write_text("{{ history }}News: {{ context.headline }}.")
    run(*command, "--prompt", own, "--out", tmp_path / "own")
    prompt = pl.read_parquet(tmp_path / "own/prompts.parquet")["prompt"][0]
    assert prompt.count("7*7") == prompt.count("News: {{") == 1

    for text, cause in (
        ("date,headline\n2016-01-01,Other\n", "context"),  # The folder holds another run.
        ("date,headline\n2016-01-01,Up\nsoon,Down\n", "no readable timestamp in line 3"),
        ("date,headline\n01/02/2016,Up\n", "more than one order"),
        ("date,headline\n2030-01-01,Up\n", "after these bars end"),
        ("date,symbol,headline\n2016-01-01,IBM,Up\n", "none of them is in these bars"),
        (f"date,headline\n2016-01-01,{'x' * 1001}\n", "limit of 1,000"),
    ):
        news.write_text(text)
        assert cause in refusal(capsys, *command, "--out", tmp_path / "standard")
