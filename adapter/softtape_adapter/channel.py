"""A channel: an encoder and an adapter, which turn a day's minutes into a model's soft tokens."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
import torch
from numpy.typing import ArrayLike
from torch import nn

import softtape
from softtape.data.panel import CLOSE, HIGH, LOW, OPEN
from softtape.data.splits import SeenDates
from softtape.errors import SofttapeError, require
from softtape.flags import settings_from
from softtape.llm.prompt import TIE, LanguageModel
from softtape.llm.settings import ModelIdentity, ModelSettings
from softtape.prompts.builder import PromptBuilder
from softtape.prompts.observation import Observation, lone_observation
from softtape.prompts.wording import require_strategy
from softtape.runtime import Hardware, Runtime, own_torch_state
from softtape_adapter.adapter import Adapter, SoftTokens
from softtape_adapter.calibration import Calibration
from softtape_adapter.facts import Fact
from softtape_adapter.probe import Probe
from softtape_adapter.words import heaviest_words
from softtape_charts import ChartConfig
from softtape_encoder.encoder import Encoder, checked_prices, checked_volumes

if TYPE_CHECKING:
    from softtape.llm.local.frozen import FrozenModel


@dataclass(kw_only=True)
class ChannelConfig:
    """All of a channel that is not an array."""

    model: ModelIdentity
    interval: int
    see: str
    chart: ChartConfig
    text_style: str
    template: str
    method: str
    words: list[str]
    tokens: int
    rank: int
    horizon: int
    signed: bool = False
    in_reply: bool = False
    """Whether the tokens stand in the model's reply, and not in the user's question."""
    labels: str | None = None
    """The name of the user's function that gave the labels, if they were not returns."""
    offset: float = 0.0
    mean_logit: float | None = None
    """What `Channel.mean_logit` gave when training ended. A server is held against it."""
    prompt: list[str] | None = None
    """The text before and after the tokens, in the model's chat format, if it never varies."""
    facts: dict[str, Fact] = field(default_factory=dict)
    """What the words were grounded on. Empty if they were not."""
    fact_scales: dict[str, list[float]] = field(default_factory=dict)
    """Each fact's mean and standard deviation on training dates."""
    moved_from: str | None = None
    """The model that it was trained through, if it has been moved to another."""

    @property
    def prompts(self) -> PromptBuilder:
        """The prompts of training."""
        names = ("template", "see", "interval", "chart", "text_style", "in_reply")
        return PromptBuilder(soft_tokens=self.tokens, **{n: getattr(self, n) for n in names})

    def in_words(self) -> str:
        return {
            "words": f"{self.tokens} soft tokens made of {len(self.words)} words",
            "free": f"{self.tokens} free soft tokens",
            "static": f"{self.tokens} static tokens",
            "lora": f"LoRA weights of rank {self.rank}",
        }[self.method]


class Decision(NamedTuple):
    """One decision of a channel and its model, with the values that `eval` would store.

    Attributes:
        action: 1 for long, and 0 for flat.
        logit: The model's logit for Long less that for Flat, before the offset. Under a strategy,
            it is that for Yes less that for No, or the reverse for a negation.
        p_long: The sigmoid of the logit after the offset.
        words: For each soft token, its heaviest words with their weights.
    """

    action: int
    logit: float
    p_long: float
    words: list[dict[str, float]]


# Each channel's loaded model, and the offset of each strategy that it has met. They lie outside the
# channel, so that no copy takes them along.
_MODELS: "WeakKeyDictionary[Channel, tuple[LanguageModel, dict[str, float]]]" = WeakKeyDictionary()


class Channel(nn.Module):
    """Turns a day's completed minutes into soft tokens for the model that it was trained through.

    Attributes:
        encoder: Sums up the minutes in a state.
        adapter: Turns that state into tokens. The LoRA and static controls have none.
        probe: A ridge regression from the state to the label, which the `probe` rule plays.
        metrics: The training curves, if `train_adapter` returned this channel.

    Example:
        >>> channel = softtape.load_channel("runs/channel")
        >>> channel(prices).word_weights  # (stock_day, token, word)
        >>> channel.decide(prices[0]).action
    """

    metrics: pl.DataFrame | None = None

    def __init__(
        self, config: ChannelConfig, encoder: Encoder, basis: torch.Tensor, calibration: Calibration
    ) -> None:
        super().__init__()
        self.config, self.calibration = config, calibration
        self.encoder, self.probe = encoder, Probe(encoder.hidden)
        self.peft_weights = nn.ParameterList()
        self.adapter: Adapter | None = None
        if config.method in ("words", "free"):
            sizes = {"width": encoder.hidden, "tokens": config.tokens, "rank": config.rank}
            self.adapter = Adapter(
                basis=basis, free=config.method == "free", signed=config.signed, **sizes
            )

    def forward(self, prices: ArrayLike, volumes: ArrayLike | None = None) -> SoftTokens:
        """Each stock-day's soft tokens at the last minute given, with gradients for the weights.

        Args:
            prices: (stock_day, minute, open/high/low/close), at any price level. Give every
                completed minute since the open, with no gaps. One stock-day may come alone.
            volumes: (stock_day, minute), if one of the encoder's features reads volume.
        """
        return self._adapter(self.encoder(prices, volumes))

    def speak(self, states: torch.Tensor) -> SoftTokens | None:
        """The tokens for the encoder's states, or None for a control that has no adapter."""
        return None if self.adapter is None else self.adapter(states)

    @torch.no_grad()
    def soft_tokens(self, prices: ArrayLike, volumes: ArrayLike | None = None) -> torch.Tensor:
        """The `embeddings` that calling the channel gives, without gradients."""
        return self._adapter(self.encoder.embed(prices, volumes)).embeddings

    @torch.no_grad()
    def word_weights(self, prices: ArrayLike, volumes: ArrayLike | None = None) -> torch.Tensor:
        """The `word_weights` that calling the channel gives, without gradients."""
        weights = self._adapter(self.encoder.embed(prices, volumes)).word_weights
        if weights is None:
            raise SofttapeError("Free tokens are not made of words.")
        return weights

    @torch.no_grad()
    def decide(
        self,
        day: ArrayLike,
        volumes: ArrayLike | None = None,
        *,
        day_minutes: int | None = None,
        strategy: str | None = None,
        offset: float | None = None,
    ) -> Decision:
        """Decide as `eval` does. The first call loads the model, which then stays loaded.

        Args:
            day: One stock-day's completed minutes since the open, (minute, open/high/low/close),
                or a frame with those columns. `eval` decides after each whole interval.
            volumes: (minute,), if the encoder reads volume or the channel was trained with a chart.
            day_minutes: The length of the whole session, if it was trained with a chart.
            strategy: A strategy in plain words. Its first use fits its offset, in 128 passes.
            offset: The logit above which to go long, in place of the channel's or the strategy's.
        """
        if strategy is not None:
            require_strategy(strategy, offset)
        prompts = replace(self.config.prompts, strategy=strategy)
        prices = _checked_day(day, self.config.interval)
        traded = None if volumes is None else checked_volumes(volumes, prices)
        require(
            not prompts.shows_chart
            or (traded is not None and (day_minutes or 0) >= prices.shape[1]),
            "This channel's prompt holds a chart, so give `volumes`, and the whole session's "
            "length as `day_minutes`.",
        )
        seen = lone_observation(
            prices,
            np.zeros(prices.shape[:2]) if traded is None else traded,
            interval=prompts.interval,
            day_minutes=day_minutes or prices.shape[1],
        )
        tokens = self.speak(self.encoder.embed(seen.prices, traded))
        model, offsets = _MODELS.get(self) or _MODELS[self.load_model()]
        if offset is None and strategy is not None:
            if strategy not in offsets:
                known = self.calibration.with_facts(self.encoder, prices=prompts.see != "none")
                logits = self._logits(model, prompts, known.batches(every_time=True))
                offsets[strategy] = float(np.median(logits))
            offset = offsets[strategy]
        asked = prompts.build(seen, prompts.pictures(seen))
        (answer,) = model.decide(asked, tokens=tokens and tokens.embeddings)
        if answer.logit is None:
            raise SofttapeError(f"There is no decision, because {answer.failure}.")
        margin = answer.logit - (self.offset if offset is None else offset)
        weights = tokens and tokens.word_weights
        words = [] if weights is None else heaviest_words(weights[0].tolist(), self.words)
        return Decision(
            int(margin > TIE), answer.logit, (1 + np.tanh(margin / 2).item()) / 2, words
        )

    def load_model(self, model: str | Path | None = None, **loading: Any) -> "Channel":
        """Load the model for `decide` now, and keep it for as long as the channel lives.

        Args:
            model: Where the channel's own model is, if not under the name that the channel has.
            **loading: As `evaluate` takes them: accelerator, precision, quantize and device_map.
        """
        from softtape.llm.local.prefix_cache import PrefixCachedLM

        own = asdict(self.model_settings(ModelSettings(model=str(model) if model else None)))
        frozen = open_model(own.pop("model"), own | loading, to_alter=self.adapter is None)
        self.bind(frozen)
        _MODELS[self] = PrefixCachedLM(frozen), {}
        return self

    def ask(self, question: str, bars: Any, **settings: Any) -> Any:
        """Put any question to the model about one stock-day, as `softtape.ask` does.

        Args:
            question: Any text.
            bars: Minute bars, or one day's completed minutes, (minute, open/high/low/close).
            **settings: Those of `softtape.ask`, such as symbol, date, minute and model.

        Example:
            >>> channel.ask("Is the stock rising or falling?", bars, symbol="AAPL", minute=120)
        """
        return softtape.ask(question, bars, adapter=self, **settings)

    @property
    def model(self) -> str:
        """The frozen model's Hugging Face name or folder."""
        return self.config.model.name

    @property
    def words(self) -> list[str]:
        """The words that the tokens are made of, in the order of `word_weights`."""
        return list(self.config.words)

    @property
    def offset(self) -> float:
        """The decision is long when the logit of Long, less that of Flat, is above this."""
        return self.config.offset

    @property
    def prompt(self) -> tuple[str, str]:
        """The text before and after the soft tokens, already in the model's chat format."""
        before, after = self.config.prompt or ("", "")
        require(before, "This channel's prompt holds text or a chart, so it varies.")
        return before, after

    @property
    def seen(self) -> SeenDates:
        """The dates that either stage of training saw."""
        return self.encoder.seen

    @property
    def _adapter(self) -> Adapter:
        if self.adapter is None:
            raise SofttapeError(f"A {self.config.method} control makes no tokens from prices.")
        return self.adapter

    def model_settings(self, asked: ModelSettings) -> ModelSettings:
        """The settings that load the model that was `asked` for, or else the channel's own."""
        if asked.model is not None or asked.revision is not None:
            return asked
        own = self.config.model
        require(
            not own.is_local or Path(own.name).is_dir(),
            f"The channel was trained through a model in a folder, {own.shareable.name}, which is "
            "not here. Say where it is with --model, or with channel.load_model(folder).",
        )
        return replace(own.settings, random_weights=own.random_weights or asked.random_weights)

    def bind(self, model: "FrozenModel") -> None:
        """Refuse any model but that of training. A LoRA or static control also alters `model`."""
        config = self.config
        require(
            model.identity.fingerprint == config.model.fingerprint,
            f"The channel was trained for {config.model}, and {model.identity} has other weights. "
            "Drop --model, train a channel for this one, or pass --move_channel.",
        )
        if self.adapter is None:
            # peft draws starting weights, which those of a trained control then replace.
            with own_torch_state():
                attached = model.attach_peft(config.method, tokens=config.tokens, rank=config.rank)
            for weight, stored in zip(attached, self.peft_weights, strict=bool(self.peft_weights)):
                weight.data.copy_(stored)
            self.peft_weights = attached

    def move_to(self, model: "FrozenModel") -> None:
        """Embed the words in another model. The caller must then fit a new offset."""
        config = self.config
        if model.identity.fingerprint == config.model.fingerprint:
            return
        if self.adapter is None or self.adapter.free:
            raise SofttapeError(f"Only tokens made of words can move, not {config.method} ones.")
        self.adapter.basis = model.word_embeddings(config.words).to(self.adapter.basis)
        config.moved_from = config.moved_from or str(config.model)
        config.model, config.prompt, config.mean_logit = model.identity, None, None

    @torch.no_grad()
    def mean_logit(self, model: LanguageModel) -> float:
        """The model's mean logit on the calibration decisions, with the prompt of training."""
        examples = self.calibration.batches(every_time=False)
        return float(np.mean(self._logits(model, self.config.prompts, examples)))

    def _logits(
        self,
        model: LanguageModel,
        prompts: PromptBuilder,
        examples: Iterable[tuple[Observation, torch.Tensor]],
    ) -> list[float]:
        logits = []
        for seen, states in examples:
            tokens, asked = self.speak(states), prompts.build(seen, prompts.pictures(seen))
            logits += [a.logit for a in model.decide(asked, tokens=tokens and tokens.embeddings)]
        known = [logit for logit in logits if logit is not None]
        require(known, "No offset can be fitted: the model gives no logits for its answers.")
        return known

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the weights that `load_channel` opens, config.json and a model card.

        They hold no bars, no code and no path of this machine.

        Args:
            folder: The folder, which can then be uploaded to the Hugging Face Hub as it is.
            overwrite: Whether to replace another channel, or other files of those names.
        """
        from softtape_adapter.files import write_channel

        write_channel(self, folder, overwrite=overwrite)

    def __repr__(self) -> str:
        config = self.config
        return (
            f"<Channel: {config.in_words()} for {config.model}, deciding every "
            f"{config.interval} minutes. Its training saw {self.seen}.>"
        )


def open_model(model: Any, loading: Mapping[str, Any], *, to_alter: bool) -> "FrozenModel":
    """The frozen model for a user's keywords. One that is already loaded is returned as it is."""
    from softtape.llm.local.frozen import FrozenModel
    from softtape.llm.local.loading import shared_model

    if isinstance(model, FrozenModel):
        return model
    hardware = dict(loading)
    source = {
        name: hardware.pop(name) for name in ("revision", "random_weights") if name in loading
    }
    settings = settings_from(ModelSettings, source | {"model": model})
    return shared_model(settings, Runtime(settings_from(Hardware, hardware)), to_alter=to_alter)


def _checked_day(day: ArrayLike, interval: int) -> np.ndarray:
    prices = checked_prices(day)
    require(len(prices) == 1, f"Decide on one stock-day at a time, not on {len(prices)}.")
    require(
        prices.shape[1] >= interval,
        f"The first decision comes after {interval} completed minutes, not {prices.shape[1]}.",
    )
    bars, rounding = prices[0], 1 + 1e-6
    is_sound = (bars[:, HIGH] * rounding >= bars[:, [OPEN, CLOSE]].max(axis=1)) & (
        bars[:, LOW] <= bars[:, [OPEN, CLOSE]].min(axis=1) * rounding
    )
    require(
        is_sound.all(),
        f"In minute {is_sound.argmin() + 1}, the open or the close lies outside the high and the "
        "low. The columns must be open, high, low and close, in that order.",
    )
    return prices
