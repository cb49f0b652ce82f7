"""A researcher's own encoder, network, labels, loss, task and loop, through public names alone."""

import copy
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close

import softtape as st
from tests.workflows.test_api import FINETUNE, PRETRAIN

pytestmark = [
    pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning"),
    pytest.mark.filterwarnings("ignore:::lightning"),
    pytest.mark.usefixtures("brief_grounding"),
]

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def prices(bars):
    return st.read_bars(bars).panel().prices


@pytest.fixture
def train(bars, study, tiny_folder):
    def adapter(encoder=study / "encoder", out=None, **finetune):
        model = {"model": tiny_folder("llama"), "accelerator": "cpu", "interval": 40}
        finetune = FINETUNE | {"grounding": 0, "steps": 4} | finetune
        return st.train_adapter(bars, encoder=encoder, finetune=finetune, out=out, **model)

    return adapter


class Recent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.dropout = nn.Linear(4, 6), nn.Dropout(0.3)

    def forward(self, prices):
        return self.dropout(self.layer(100 * prices[:, -10:].log().mean(dim=1))).tanh()


class Forward(st.Encoder, Recent):
    forward = Recent.forward


class Prepared(st.Encoder):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 6, batch_first=True)

    def prepare(self, prices):
        return torch.from_numpy(100 * np.log(prices)).float()

    def states(self, inputs, ends):
        return self.gru(inputs)[0][torch.arange(len(inputs))[:, None], ends - 1]


def lookbacks(prices):
    return np.log(prices[:, -1:, 3] / prices[:, [0, -10, -2], 3])


def test_a_channel_is_a_module_that_a_users_own_loop_can_train(study, prices):
    channel, days = st.load_channel(study / "adapter"), prices[:8, :90]
    tokens = channel(torch.tensor(days))
    assert_close(tokens.embeddings, channel.soft_tokens(days))
    assert_close(tokens.embeddings, tokens.word_weights @ channel.adapter.basis)
    assert_close(channel.encoder(days), channel.encoder.embed(days))
    before, optimizer = copy.deepcopy(channel), torch.optim.Adam(channel.parameters(), lr=0.005)
    for _ in range(40):
        optimizer.zero_grad()
        channel(days).word_weights[:, 0, 5].sub(0.5).square().mean().backward()
        optimizer.step()
    misses = [(each.word_weights(days)[:, 0, 5] - 0.5).abs().mean() for each in (before, channel)]
    assert misses[1] < misses[0] / 3
    assert not torch.equal(before.encoder.embed(days), channel.encoder.embed(days))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_both_modules_work_in_any_dtype(study, prices, tmp_path, dtype):
    channel, day = st.load_channel(study / "adapter"), prices[0, :120]
    weights, decision = channel.word_weights(day), channel.decide(day)
    tokens = channel.to(dtype)(torch.tensor(day, dtype=torch.float32))
    assert tokens.embeddings.dtype == channel.encoder(day).dtype == dtype
    assert_close(tokens.word_weights.float(), weights, atol=0.05, rtol=0)
    assert channel.decide(day).action == decision.action
    channel.save(tmp_path)
    assert_close(st.load_channel(tmp_path).word_weights(day), weights, atol=0.05, rtol=0)


def test_decide_gives_what_eval_stored_and_keeps_its_model(study, bars, prices, monkeypatch):
    channel = st.load_channel(study / "adapter").load_model(accelerator="cpu")
    stored = st.evaluate(bars, adapter=channel, accelerator="cpu").decisions.tail(5)
    st.unload_model()
    monkeypatch.setattr("softtape.llm.local.loading.load_model", None)
    for row in stored.iter_rows(named=True):
        decision = channel.decide(prices[-1, : 40 * (row["step"] + 1)])
        assert decision[:3] == pytest.approx((row["action"], row["logit"], row["p_long"]), abs=1e-4)
        heaviest = [channel.words[np.argmax(token)] for token in row["word_weights"]]
        assert [next(iter(token)) for token in decision.words] == heaviest
    frame = pd.DataFrame(prices[-1, :200], columns=["Open", "High", "Low", "Close"])
    assert channel.decide(frame[["Close", "Low", "Open", "High"]]) == decision


@pytest.mark.parametrize("finetune", [{"method": "lora"}, {"method": "free"}])
def test_decide_serves_the_controls_and_charts_too(study, bars, tiny_folder, finetune):
    view = {"see": "both", "interval": 80, "chart_size": 128, "model": tiny_folder("idefics3")}
    finetune = FINETUNE | {"steps": 1} | finetune
    channel = st.train_adapter(bars, encoder=study / "encoder", finetune=finetune, **view)
    panel, played = st.read_bars(bars).panel(), st.evaluate(bars, adapter=channel).decisions
    decision = channel.decide(panel.prices[-1, :160], panel.volumes[-1, :160], day_minutes=240)
    assert decision.logit == pytest.approx(played["logit"][-1], abs=1e-4)
    with pytest.raises(st.SofttapeError, match="holds a chart, so give `volumes`"):
        channel.decide(panel.prices[-1, :160])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda day: day * [1, 1, 1, np.nan], "finite and positive"),
        (lambda day: -day, "finite and positive"),
        (lambda day: day[:, :3], r"shape \(stock_day, minute, 4\)"),
        (lambda day: day[:0], r"shape \(stock_day, minute, 4\)"),
        (lambda day: day[:39], "after 40 completed minutes, not 39"),
        (lambda day: day[:, [0, 3, 1, 2]], "open, high, low and close, in that order"),
        (lambda day: np.stack([day, day]), "one stock-day at a time"),
        (lambda day: [["a"] * 4] * 50, "array of numbers"),
        (lambda day: torch.tensor(day).bfloat16(), "16 bits"),
    ],
)
def test_malformed_prices_get_an_error_and_no_decision(study, prices, spoil, cause):
    with pytest.raises(st.SofttapeError, match=cause):
        st.load_channel(study / "adapter").decide(spoil(prices[0, :80]))


@pytest.mark.parametrize("make", [Recent, Forward, Prepared, lambda: lookbacks])
def test_any_module_or_function_is_an_encoder_whose_weights_alone_are_stored(
    train, bars, prices, tmp_path, make
):
    torch.manual_seed(0)
    own, days = make(), prices[:4, :80]
    trains, before = isinstance(own, nn.Module), copy.deepcopy(own)
    channel = train(own, tmp_path, unfreeze_encoder=trains)
    if trains:
        assert_close(own.state_dict(), before.state_dict())
        assert not torch.equal(*(next(m.parameters()) for m in (own, channel.encoder)))
    with pytest.raises(st.SofttapeError, match=r"never holds code.*encoder=\.\.\."):
        st.load_channel(tmp_path)
    loaded = st.load_channel(tmp_path, encoder=make())
    assert_close(loaded(days), channel(days))
    assert_close(train(own, tmp_path, unfreeze_encoder=trains)(days), channel(days))
    result = st.evaluate(bars, adapter=loaded, accelerator="cpu")
    assert "cannot know which dates it has seen" in " ".join(result.audit.notes)
    assert loaded.decide(prices[-1, :200]).logit == pytest.approx(
        result.decisions["logit"][-1], abs=1e-4
    )
    assert (
        st.scorecard(bars, encoder={"own": own}).encoders["own"].dimension == loaded.encoder.hidden
    )


def test_a_users_encoder_is_handed_the_past_alone_and_must_be_the_same_when_loaded(train, tmp_path):
    handed = []

    def spy(prices):
        whole = prices if prices.base is None else np.asarray(prices.base)
        handed.append((prices.shape[1], whole.size == prices.size, (prices[:, 0, 0] == 1).all()))
        return lookbacks(prices)

    train(spy, tmp_path)
    assert {40, 80, 120, 160, 200} == {minutes for minutes, _, _ in handed}
    assert all(is_a_copy and has_no_level for _, is_a_copy, has_no_level in handed)
    with pytest.raises(st.SofttapeError, match="gives other states than spy did"):
        st.load_channel(tmp_path, encoder=lambda prices: -lookbacks(prices))
    with pytest.raises(st.SofttapeError, match="do not fit this spy"):
        st.load_channel(tmp_path, encoder=Recent())
    with pytest.raises(st.SofttapeError, match="the encoder changed"):
        train(lambda prices: -lookbacks(prices), tmp_path)
    with pytest.raises(st.SofttapeError, match="another state alone than in a batch"):
        train(lambda prices: lookbacks(prices) - lookbacks(prices).mean(axis=0))


class Convolution(nn.Module):
    def __init__(self, ahead=0, features=7):
        super().__init__()
        self.layer, self.dropout, self.ahead = nn.Conv1d(features, 8, 5), nn.Dropout(0.2), ahead

    def forward(self, features):
        padded = nn.functional.pad(features.transpose(1, 2), (4 - self.ahead, self.ahead))
        return self.dropout(self.layer(padded)).transpose(1, 2).tanh()


class HiddenLeak(Convolution):
    """It reads the next minute through a weight that starts at zero."""

    def __init__(self):
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, features):
        return super().forward(features + self.gate * features.roll(-1, 1))


@pytest.mark.parametrize("recipe", [{"stock_days": 4}, {"window": 20, "batch_size": 8}])
@pytest.mark.parametrize("make", [Convolution, lambda: nn.LSTM(7, 8, batch_first=True)])
def test_a_users_network_is_pretrained_stored_and_spoken_for(
    train, bars, prices, tmp_path, recipe, make
):
    network, days = make(), prices[:3, :70]
    before = copy.deepcopy(network.state_dict())
    encoder = st.train_encoder(bars, network=network, pretrain=recipe | {"steps": 3}, out=tmp_path)
    assert_close(network.state_dict(), before)
    assert not torch.equal(*(next(m.parameters()) for m in (network, encoder)))
    assert_close(st.load_encoder(tmp_path, network=make())(days), encoder(days))
    train(encoder).save(tmp_path / "channel")
    assert_close(st.load_channel(tmp_path / "channel", encoder=make()).encoder(days), encoder(days))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Convolution(ahead=1), "later minutes"),
        (HiddenLeak, "later minutes"),
        (lambda: nn.GRU(7, 8, batch_first=True, bidirectional=True), "later minutes"),
        (lambda: nn.GRU(7, 8), "other stock-days"),
        (lambda: nn.TransformerEncoderLayer(7, 1, 8, batch_first=True), "causal mask"),
        (lambda: nn.Linear(5, 8), "must map"),
        (lambda: nn.Flatten(), "must map"),
    ],
)
def test_a_network_that_reads_ahead_or_misfits_is_refused_and_not_stored(
    bars, tmp_path, make, cause
):
    with pytest.raises(st.SofttapeError, match=cause):
        st.train_encoder(bars, network=make(), pretrain={"steps": 3, "stock_days": 4}, out=tmp_path)
    assert not (tmp_path / "encoder.safetensors").exists()


def test_a_feature_reads_volume_from_training_to_the_decision(train, bars, own_features):
    @st.price_feature("volume", own_minute=True)
    def traded(day):
        return day.volume

    panel, features = st.read_bars(bars).panel(), ["log_return", "traded"]
    channel = train(st.train_encoder(bars, pretrain=PRETRAIN | {"features": features}))
    day, volumes = panel.prices[-1, :200], panel.volumes[-1, :200]
    played = st.evaluate(bars, adapter=channel, accelerator="cpu").decisions["logit"][-1]
    assert channel.decide(day, 7 * volumes).logit == pytest.approx(played, abs=1e-4)
    assert not torch.equal(channel.encoder(day, volumes), channel.encoder(day, volumes[::-1]))
    with pytest.raises(st.SofttapeError, match="reads volume"):
        channel.decide(day)


def test_labels_get_the_past_and_the_horizon_of_training_dates(bars, prices):
    def ratio(past, future):
        assert future.shape[1:] == (70, 4)
        return future[:, -1, 3] / past[:, -1, 3]

    finetune = {"labels": ratio, "horizon": 70, "steps": 0}
    data = st.AdapterDataModule(bars, encoder=lookbacks, finetune=finetune, interval=40)
    examples = data.train
    assert (set(examples.ends), examples.rows.max()) == ({40, 80, 120, 160}, 13)
    closes = prices[examples.rows[:, None], examples.ends[:, None] + [-1, 69], 3]
    np.testing.assert_allclose(examples.labels, closes[:, 1] / closes[:, 0], rtol=1e-6)
    returns = st.AdapterDataModule(bars, encoder=lookbacks, finetune={"horizon": 70}, interval=40)
    np.testing.assert_allclose(returns.train.labels, 1e4 * (examples.labels - 1), atol=0.01)


@pytest.mark.parametrize("objective", ["probe", "returns"])
def test_the_probe_and_the_objectives_train_on_labels_far_from_zero(train, prices, objective):
    def fall(past, future):
        return 50 - np.log(past[:, -1, 3])

    channel = train(lookbacks, labels=fall, objective=objective, steps=20, learning_rate=0.05)
    days = prices[:, :120]
    truth = -np.log(days[:, -1, 3] / days[:, 0, 0])
    assert np.corrcoef(channel.probe(channel.encoder.embed(days)), truth)[0, 1] > 0.95
    decisions = [channel.decide(day) for day in days]
    assert np.mean([d.action == (t > 0) for d, t in zip(decisions, truth, strict=True)]) > 0.75


@pytest.mark.parametrize(
    ("finetune", "cause"),
    [
        ({"labels": lambda past, future: 1.0}, "a number for each example"),
        ({"labels": lambda past, future: future[..., 3]}, "a number for each example"),
        ({"labels": lambda past, future: np.full(len(past), np.nan)}, "not finite"),
        ({"labels": lambda past, future: np.ones(len(past))}, "the same label"),
        ({"labels": "volatility"}, "must be a function"),
        ({"horizon": 240}, "horizon of 240"),
        ({"loss": lambda logits, labels: logits}, "one number"),
        ({"loss": lambda logits, labels: labels.mean()}, "computed from the logits"),
        ({"task": object()}, "methods ask"),
    ],
)
def test_a_mistake_in_labels_loss_or_task_is_named(train, finetune, cause):
    with pytest.raises(st.SofttapeError, match=cause):
        train(**finetune)


def test_a_users_loss_is_what_is_minimised_and_a_run_knows_it_again(train, prices, tmp_path):
    def pushed(sign):
        return {"loss": lambda logits, labels: sign * logits.mean(), "exposure_penalty": 0}

    day = prices[0, :120]
    raised, lowered = train(out=tmp_path, **pushed(-1)), train(**pushed(1))
    assert (raised.decide(day).action, lowered.decide(day).action) == (1, 0)
    with pytest.raises(st.SofttapeError, match="the labels, loss or task changed"):
        train(out=tmp_path, **pushed(1))


class Rising:
    def ask(self, batch, rng):
        flipped = rng.random() < 0.5
        prompts = batch.question("Which way?", ("down", "up") if flipped else ("up", "down"))
        return prompts, ((batch.facts["day_direction"] > 0) != flipped).float()

    def loss(self, logits, targets):
        return binary_cross_entropy_with_logits(logits, targets)


def test_a_users_task_is_learned_alone_or_beside_the_decisions(train, prices):
    alone = train(lookbacks, task=Rising(), steps=20, learning_rate=0.05, validation_examples=32)
    losses = alone.metrics["validation/loss"].drop_nulls()
    assert losses.min() < 0.9 * losses[0]
    assert 0 < np.mean([alone.decide(day[:120]).action for day in prices]) < 1
    both = train(lookbacks, task=[st.DecisionTask(), Rising()], validation_examples=32)
    assert "train/exposure" in set(both.metrics.columns) - set(alone.metrics.columns)


def test_a_plain_trainer_trains_the_channel_that_train_adapter_does(
    train, bars, study, tiny_folder, prices, tmp_path
):
    finetune = {"steps": 4, "check_every": 4, "grounding": 1, "unfreeze_encoder": True}
    ours, settings = train(**finetune), FINETUNE | finetune
    data = st.AdapterDataModule(bars, encoder=study / "encoder", finetune=settings, interval=40)
    module = st.AdapterModule(data, tiny_folder("llama"), accelerator="cpu")
    trainer = Trainer(
        accelerator="cpu", max_epochs=1, gradient_clip_val=1, default_root_dir=tmp_path
    )
    trainer.fit(module, data)
    assert_close(module.channel.state_dict(), ours.state_dict())
    assert module.channel.decide(prices[0, :80]) == ours.decide(prices[0, :80])


def test_a_policy_may_be_short_or_sized_and_may_play_the_test_dates(bars, prices):
    def sized(day):
        return -0.5 if day.closes[-1] > 1 else np.float32(2)

    audit = st.evaluate_policy(sized, bars=bars, dates="test", interval=40, mirror=1)
    closes = prices[-6:, 39::40, 3] / prices[-6:, :1, 0]
    earned = np.where(closes[:, :-1] > 1, -0.5, 2) * (closes[:, 1:] / closes[:, :-1] - 1) * 1e4
    assert (audit.flow.dates, audit.earned.mean) == (3, pytest.approx(earned.sum(axis=1).mean()))
    for answer in ("long", np.nan, [1]):
        with pytest.raises(st.SofttapeError, match="must return a position"):
            st.evaluate_policy(lambda day, answer=answer: answer, bars=bars)


@pytest.mark.parametrize("script", ["lightning_loop.py", "transformer_encoder.py"])
def test_the_examples_run_at_a_tiny_size(script, bars, tiny_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = [f"--bars={bars}", f"--model={tiny_folder('llama')}", "--steps=2", "--limit=2"]
    monkeypatch.setattr("sys.argv", [script, *flags])
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    assert "Verdict: " in capsys.readouterr().out
    assert "softtape." not in (EXAMPLES / script).read_text()  # only public names, through `st`
