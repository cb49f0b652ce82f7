"""A trained channel, and the one file that holds it. The frozen model is named, never stored."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import torch
from numpy.typing import ArrayLike
from torch import nn

import softtape
from softtape.channel.config import ChannelConfig, StoredExamples
from softtape.channel.encoder import Encoder, build_encoder, cpu_weights, restore
from softtape.errors import SofttapeError, require
from softtape.io.weights import find_weights, read_weights, write_weights
from softtape.runtime import own_torch_state
from softtape_adapter.adapter import Adapter
from softtape_adapter.probe import Probe

if TYPE_CHECKING:
    from softtape.llm.local.frozen import FrozenModel

CHANNEL_FILE = "channel.safetensors"


class Channel(nn.Module):
    """Turns a day's completed minutes into soft tokens for the model that it was trained on.

    Attributes:
        metrics: The training curves, if `train_adapter` returned this channel.

    Example:
        >>> channel = softtape.load_channel("runs/channel")
        >>> weights = channel.word_weights(prices)  # (stock_day, token, word)
        >>> channel.words[weights[0, 0].argmax()]
    """

    metrics: pl.DataFrame | None = None

    def __init__(
        self, config: ChannelConfig, encoder: Encoder, basis: torch.Tensor, examples: StoredExamples
    ) -> None:
        super().__init__()
        self.config, self.examples = config, examples
        self.state = encoder  # Stored weights have this name as their prefix.
        self.probe = Probe(encoder.hidden)
        self.peft_weights = nn.ParameterList()
        self.adapter: Adapter | None = None
        if config.method in ("words", "free"):
            sizes = {"width": encoder.hidden, "tokens": config.tokens, "rank": config.rank}
            self.adapter = Adapter(basis=basis, free=config.method == "free", **sizes)

    @property
    def encoder(self) -> Encoder:
        """The encoder whose states the adapter reads."""
        return self.state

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

    def soft_tokens(self, prices: ArrayLike) -> torch.Tensor:
        """Each stock-day's soft tokens at the last minute given, (stock_day, token, dimension).

        Args:
            prices: (stock_day, minute, open/high/low/close), at any price level. Give every
                completed minute since the open, with no gaps. One stock-day may come alone.
        """
        return self.tokens_and_weights(self.encoder.embed(prices))[0]

    def word_weights(self, prices: ArrayLike) -> torch.Tensor:
        """Like `soft_tokens`, but each token as its weights on `words`."""
        return self.weights_for(self.encoder.embed(prices))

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

    def weights_for(self, states: torch.Tensor) -> torch.Tensor:
        weights = self.tokens_and_weights(states)[1]
        if weights is None:
            raise SofttapeError("Free tokens are not made of words.")
        return weights

    @torch.no_grad()
    def tokens_and_weights(self, states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """From the encoder's states. Free tokens have no weights."""
        if self.adapter is None:
            raise SofttapeError(f"A {self.config.method} control makes no tokens from prices.")
        return self.adapter(states.to(self.adapter.basis.device))

    def save(self, folder: str | Path) -> None:
        """Write the one file that `load_channel` opens, and that a Hub repository needs."""
        examples = {f"examples.{name}": array for name, array in vars(self.examples).items()}
        header = {"state": self.encoder.description, "design": asdict(self.config)}
        write_weights(Path(folder) / CHANNEL_FILE, "channel", cpu_weights(self) | examples, header)

    def move_to(self, model: "FrozenModel") -> None:
        """Embed the words in another model. The offset and the prompt are then the caller's."""
        config = self.config
        if model.identity.fingerprint == config.model.fingerprint:
            return
        if self.adapter is None or self.adapter.free:
            raise SofttapeError(f"Only tokens made of words can move, not {config.method} ones.")
        self.adapter.basis = model.word_embeddings(config.words)
        config.moved_from = config.moved_from or str(config.model)
        config.model, config.prompt = model.identity, None

    def bind(self, model: "FrozenModel") -> None:
        """Move to the model's device, or refuse it if it is not the model of training.

        A peft control also alters `model`.
        """
        config = self.config
        require(
            model.identity.fingerprint == config.model.fingerprint,
            f"The channel was trained for {config.model}, and {model.identity} has other weights. "
            "Drop --model, train a channel for this one, or pass --move_channel.",
        )
        if self.adapter is None:
            attached = model.attach_peft(config.method, tokens=config.tokens, rank=config.rank)
            for weight, stored in zip(attached, self.peft_weights, strict=bool(self.peft_weights)):
                weight.data.copy_(stored)
            self.peft_weights = attached
        self.to(model.device)


def load_channel(folder: str | Path | Channel, *, revision: str | None = None) -> Channel:
    """Open a trained channel. No language model is loaded.

    Args:
        folder: The folder that `train_adapter` or `Channel.save` wrote, or the name of a Hugging
            Face Hub repository that holds its file. A channel is returned as it is.
        revision: The repository's branch, tag or commit.

    Example:
        >>> tokens = softtape.load_channel("runs/channel").soft_tokens(prices)
    """
    if isinstance(folder, Channel):
        return folder
    path = find_weights(folder, CHANNEL_FILE, revision)
    arrays, header = read_weights(path, "channel")
    config = ChannelConfig.from_header(header["design"])
    stored = [name for name in arrays if name.startswith("examples.")]
    examples = StoredExamples(**{name.partition(".")[2]: arrays.pop(name) for name in stored})
    basis = torch.from_numpy(arrays.get("adapter.basis", np.empty(0)))
    with own_torch_state():
        channel = Channel(config, build_encoder(header["state"], config.seen), basis, examples)
        for number in range(sum(name.startswith("peft_weights.") for name in arrays)):
            channel.peft_weights.append(torch.empty(arrays[f"peft_weights.{number}"].shape))
    restore(channel, arrays, path)
    return channel
