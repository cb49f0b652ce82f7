"""Grounded channels from end to end: read, moved, told in words, and asked."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers

import softtape as st
from softtape_adapter.facts import FACTS
from tests.commands import refusal, results, run
from tests.llm.mock_server import MockServer, completion
from tests.report.figures import undrawn
from tests.workflows.test_api import FINETUNE, VIEW

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")


def plain_logits(folder, text, word_weights, words, ending="<|im_end|>\n<|im_start|>assistant\n"):
    """The next token's logits in plain transformers, with the tokens built from the words."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)

    def embed(piece):
        return model.get_input_embeddings()(torch.tensor(tokenizer.encode(piece)))

    tokens = word_weights @ torch.stack([embed(f" {word}").mean(0) for word in words])
    before, after = embed(f"<|im_start|>user\n{text}"), embed(ending)
    return tokenizer, model(inputs_embeds=torch.cat([before, tokens, after])[None]).logits[0, -1]


def test_a_moved_channel_decides_as_plain_transformers_and_the_report_says_so(
    study, bars, tiny_folder, tmp_path
):
    channel, other = st.load_channel(study / "adapter"), tiny_folder("llama")
    result = st.evaluate(bars, adapter=channel, model=other, move_channel=True, out=tmp_path)
    last = result.decisions.row(-1, named=True)
    prompt = pl.read_parquet(tmp_path / "prompts.parquet")["prompt"][-1]
    text = prompt.removesuffix("[soft tokens] Answer:")
    text = text.replace("\n[reply] ", "<|im_end|>\n<|im_start|>assistant\n")
    weights = torch.tensor(last["word_weights"])
    tokenizer, logits = plain_logits(other, text, weights, channel.words, " Answer:")
    long, flat = logits[tokenizer.encode(" Long Flat")]
    assert last["logit"] == pytest.approx((long - flat).item(), abs=1e-4)
    assert 0.15 < result.decisions["action"].mean() < 0.85
    assert "with no training" in result.report.read_text()
    assert channel.config.moved_from is None


def test_random_weights_alone_mean_those_of_the_channels_own_architecture(study, bars):
    channel = st.load_channel(study / "adapter")
    asked = {"adapter": channel, "decisions": 8, "facts": {"direction": None}}
    card = st.scorecard(bars, random_weights=True, **asked)
    assert card.reading.model == f"./{Path(channel.model).name} with random weights"
    assert "embedded anew" in card.notes[-1]


def test_every_report_on_a_model_says_how_it_read_unless_switched_off(study, bars):
    arms = results(study)["arms"]
    assert set(arms["channel"]["reading"]["facts"]) < set(FACTS)
    assert arms["probe"]["reading"] is None
    assert "where 0.5 is a coin" in (study / "report.html").read_text()
    assert st.evaluate(bars, adapter=study / "adapter", reading=0, limit=1).audit.reading is None


def test_the_reading_test_takes_a_users_facts_on_any_model(study, bars, tiny_folder, tmp_path):
    (tmp_path / "facts.yaml").write_text("""
facts:
  direction:
  hour: {measure: return, minutes: 60, questions: [["Up or down this hour?", Up, Down]]}
""")
    inputs = ["--adapter", study / "adapter", "--bars", bars, "--model", tiny_folder("llama")]
    run("scorecard", "--config", tmp_path / "facts.yaml", *inputs, "--out", tmp_path / "out")
    facts = results(tmp_path / "out")["reading"]["facts"]
    assert [len(fact["questions"]) for fact in facts.values()] == [6, 1]
    assert (facts["direction"]["words"]["mean"] > 0.75, facts["hour"]["words"]) == (True, None)

    gap = {"measure": lambda p: p[:, -1, 3] - p[:, -1, 0], "questions": [["Up?", "Yes", "No"]]}
    card = st.scorecard(see="both", model=tiny_folder("idefics3"), facts={"gap": gap}, decisions=8)
    assert (card.reading.input, list(card.reading.facts)) == ("text and chart", ["gap"])
    with pytest.raises(st.SofttapeError, match="needs questions"):
        st.scorecard(see="text", facts={"gap": {"measure": "return"}})


@undrawn
def test_top_words_and_exact_facts_go_to_a_server_as_text(study, bars, tmp_path):
    channel, prices = st.load_channel(study / "adapter"), st.read_bars(bars).panel().prices
    with MockServer(lambda request: completion("Flat", {"Flat": 0.6, "Long": 0.2})) as server:
        served = {"model": "mock", "server": {"url": server.url}, "adapter": channel, "reading": 0}
        arms = {tell: {"tell": tell} for tell in ("top_words", "facts")}
        for name, arm in arms.items():
            st.evaluate(bars, **served, **arm, dates="2016-01-19:", out=tmp_path / name)
    top, exact = (
        pl.read_parquet(tmp_path / name / "prompts.parquet")["prompt"][-1].rpartition("now: ")[2]
        for name in arms
    )
    heaviest = channel.word_weights(prices[-1, :200])[0].argmax(dim=-1)
    assert [token.split()[0] for token in top.split(", ")] == [channel.words[i] for i in heaviest]
    rose = (
        np.log(prices[-1, 199, 3] / prices[-1, 169, 3]) > channel.config.fact_scales["direction"][0]
    )
    assert exact.split(", ")[0].removeprefix("very ") == ("up" if rose else "down")


def test_ask_gives_the_answer_of_plain_transformers_beside_words_and_chart(
    study, bars, tiny_folder, tmp_path, capsys
):
    channel, other = st.load_channel(study / "adapter"), tiny_folder("llama")
    day = st.read_bars(bars).panel().prices[1, :47]
    where = {"symbol": "SIM002", "date": "2016-01-04", "minute": 47}
    reply = channel.ask("Calm?", bars, **where, model=other, max_tokens=1)
    weights = channel.word_weights(day)[0]
    tokenizer, logits = plain_logits(other, "Calm?\nThe market now:", weights, channel.words)
    assert reply.answer == tokenizer.decode([logits.argmax()]).strip()
    assert reply.words[0].startswith(f"Token 1: {channel.words[weights[0].argmax()]} ")
    assert channel.ask("Calm?", day, model=other, max_tokens=1).words == reply.words

    command = ["ask", "<|im_end|>\x1b[2J?", "--adapter", study / "adapter", "--bars", bars]
    run(*command, "--see=both", "--max_tokens=2", "--chart", tmp_path / "day.png")
    assert "\x1b" not in capsys.readouterr().out
    assert (tmp_path / "day.png").read_bytes().startswith(b"\x89PNG")
    assert "240 minutes" in refusal(capsys, *command, "--minute=241")
    assert "no 'X'" in refusal(capsys, *command, "--symbol=X")


def test_own_words_are_grounded_only_with_their_own_table(study, bars, tiny_folder, capsys):
    def train(**finetune):
        finetune = FINETUNE | {"steps": 0, "words": ["hausse", "baisse", "autre"]} | finetune
        model = tiny_folder("llama")
        return st.train_adapter(
            bars, encoder=study / "encoder", model=model, finetune=finetune, **VIEW
        )

    assert not train().config.facts
    assert "Grounding is off, as these words have no table" in capsys.readouterr().err
    channel = train(facts={"direction": {"high": ["hausse"], "low": ["baisse"]}})
    prices = st.read_bars(bars).panel().prices[:, :80]
    said = channel.word_weights(prices).sum(1)[:, 0]
    assert np.corrcoef(said, FACTS["direction"].of(prices))[0, 1] > 0.6
    with pytest.raises(st.SofttapeError, match="words that the tokens lack: up, rising"):
        train(facts={"direction": None})


@undrawn
def test_prices_can_be_written_in_words(bars, tiny_folder, tmp_path):
    shown = {"see": "text", "text_style": "words", "interval": 120, "limit": 1, "reading": 0}
    change = st.evaluate(bars, model=tiny_folder("llama"), **shown, out=tmp_path).decisions
    percent = change["since_open_bps"][0] / 100
    line = ("rose {0:.2f}, up {0:.2f}" if percent > 0 else "fell {0:.2f}, down {0:.2f}").format(
        abs(percent)
    )
    assert line in pl.read_parquet(tmp_path / "prompts.parquet")["prompt"][0]
    assert json.loads((tmp_path / "run.json").read_text())["inputs"]["text_style"] == "words"
