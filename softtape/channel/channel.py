"""A trained channel, and the one file that holds it. The frozen model is named, never stored."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from softtape.channel.config import ChannelConfig, SeenDates, StoredExamples
from softtape.channel.encoder import State, build_state, cpu_weights, restore
from softtape.errors import require
from softtape.io.weights import read_weights, write_weights
from softtape.llm.identity import ModelIdentity
from softtape_adapter.adapter import Adapter
from softtape_adapter.probe import Probe

if TYPE_CHECKING:
    from softtape.llm.local.frozen import FrozenModel

CHANNEL_FILE = "channel.safetensors"


class Channel(nn.Module):
    """Turns a day's completed minutes into soft tokens for the model that it was trained on."""

    def __init__(
        self, design: ChannelConfig, state: State, basis: torch.Tensor, examples: StoredExamples
    ) -> None:
        super().__init__()
        self.design, self.state, self.examples = design, state, examples
        self.probe = Probe(state.width)
        self.peft_weights = nn.ParameterList()
        self.adapter: Adapter | None = None
        if design.method in ("words", "free"):
            sizes = {"width": state.width, "tokens": design.tokens, "rank": design.rank}
            self.adapter = Adapter(basis=basis, free=design.method == "free", **sizes)

    @property
    def model(self) -> str:
        """The frozen model's Hugging Face name or folder."""
        return self.design.model.name

    @property
    def words(self) -> list[str]:
        return list(self.design.words)

    @property
    def offset(self) -> float:
        """The decision is long when the logit of Long, less that of Flat, is above this."""
        return self.design.offset

    @property
    def prompt(self) -> tuple[str, str]:
        """The text before and after the soft tokens, already in the model's chat format."""
        before, after = self.design.prompt or ("", "")
        require(before, "This channel's prompt holds text or a chart, so it varies.")
        return before, after

    @torch.no_grad()
    def soft_tokens(self, prices: ArrayLike) -> torch.Tensor:
        """(stock_day, minute, open/high/low/close) -> (stock_day, token, dimension).

        Give every completed minute since the open, with no gaps. One stock-day may come alone.
        """
        adapter, states = self._read(prices)
        return adapter(states)

    @torch.no_grad()
    def word_weights(self, prices: ArrayLike) -> torch.Tensor:
        """Like `soft_tokens`, but each token as its weights on `words`."""
        adapter, states = self._read(prices)
        return adapter.word_weights(states)

    def bind(self, model: "FrozenModel") -> None:
        """Refuse another model than the one of training. A peft control then alters `model`."""
        design = self.design
        require(
            model.identity.fingerprint == design.model.fingerprint,
            f"The channel was trained for {design.model}, and {model.identity} has other weights. "
            "Drop --model, or train a channel for this one.",
        )
        if self.adapter is None:
            from softtape.llm.local.peft_controls import attach

            attached = attach(model, design.method, tokens=design.tokens, rank=design.rank)
            for weight, stored in zip(attached, self.peft_weights, strict=bool(self.peft_weights)):
                weight.data.copy_(stored)
            self.peft_weights = attached
        self.to(model.device)

    def _read(self, prices: ArrayLike) -> tuple[Adapter, torch.Tensor]:
        require(self.adapter, f"A {self.design.method} control makes no tokens from prices.")
        assert self.adapter is not None
        days = np.array(prices, dtype=np.float64, ndmin=3)
        require(
            days.ndim == 3 and days.shape[2] == 4 and days.size,
            f"Prices must have the shape (stock_day, minute, 4), not {days.shape}.",
        )
        require((np.isfinite(days) & (days > 0)).all(), "Prices must be finite and positive.")
        return self.adapter, self.state.read_latest(days).to(self.adapter.basis.device)


def save_channel(folder: Path, channel: Channel) -> None:
    examples = {f"examples.{name}": array for name, array in vars(channel.examples).items()}
    header = {"state": channel.state.description, "design": asdict(channel.design)}
    write_weights(folder / CHANNEL_FILE, "channel", {**cpu_weights(channel), **examples}, header)


def load_channel(folder: str | Path) -> Channel:
    """Open what `softtape train adapter` left in `folder`. No language model is loaded."""
    path = Path(folder) / CHANNEL_FILE
    arrays, header = read_weights(path, "channel")
    fields: dict[str, Any] = header["design"]
    fields |= {"model": ModelIdentity(**fields["model"]), "seen": SeenDates(**fields["seen"])}
    stored = [name for name in arrays if name.startswith("examples.")]
    examples = StoredExamples(**{name.partition(".")[2]: arrays.pop(name) for name in stored})
    basis = torch.from_numpy(arrays.get("adapter.basis", np.empty(0)))
    channel = Channel(ChannelConfig(**fields), build_state(header["state"]), basis, examples)
    for number in range(sum(name.startswith("peft_weights.") for name in arrays)):
        channel.peft_weights.append(torch.empty(arrays[f"peft_weights.{number}"].shape))
    restore(channel, arrays, path)
    return channel
