"""Open a stored encoder. A file holds weights and names, and no code that it names is imported."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from softtape.data.simulator import filtered_drift
from softtape.data.splits import SeenDates
from softtape.errors import require
from softtape.io.weights import WEIGHTS_FILES, find_weights, read_weights
from softtape.runtime import own_torch_state, to_device
from softtape_encoder.encoder import Encoder, OwnEncoder, are_close, as_encoder, restore
from softtape_encoder.feature_encoder import FeatureEncoder, at_minutes
from softtape_encoder.features import FEATURES, require_same_features
from softtape_encoder.gru import GRU


class ExactFilter(Encoder):
    """A simulated market's best forecast as a state of one number, in bps a minute."""

    kind = "exact_filter"

    def __init__(self, *, simulation: Mapping[str, Any], interval: int) -> None:
        super().__init__()
        self.hidden, self.simulation, self.interval = 1, dict(simulation), interval

    def prepare(self, prices: np.ndarray, volumes: np.ndarray | None = None) -> torch.Tensor:
        drifts = filtered_drift(prices, self.simulation, self.interval)
        return torch.from_numpy(1e4 * drifts[..., None]).float()

    def states(self, inputs: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        return at_minutes(inputs, to_device(ends, inputs.device))

    def description(self) -> dict[str, Any]:
        return {"kind": self.kind, "simulation": self.simulation, "interval": self.interval}

    def in_words(self) -> str:
        return "the exact filter of a simulated market"


def load_encoder(
    folder: str | Path | Callable[..., Any], *, network: Any = None, revision: str | None = None
) -> Encoder:
    """Open a pretrained encoder.

    Args:
        folder: The folder that `train_encoder` or `Encoder.save` wrote, or the name of a Hugging
            Face Hub repository that holds its file. An encoder is returned as it is.
        network: If it was trained with your own network, a module of that class. A copy of the
            module gets the stored weights.
        revision: The repository's branch, tag or commit.

    Example:
        >>> states = softtape.load_encoder("runs/encoder")(prices)
    """
    if not isinstance(folder, str | Path):
        return as_encoder(folder)
    path = find_weights(folder, WEIGHTS_FILES["encoder"], revision)
    arrays, header = read_weights(path, "encoder")
    return stored_encoder(path, header, arrays, network, "load_encoder(folder, network=...)")


@own_torch_state()
def stored_encoder(
    path: Path, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], own: Any, call: str
) -> Encoder:
    """Build the encoder that a header describes, around a copy of the user's `own` code if any.

    `call` shows the user how to give that code.
    """
    described = header["encoder"]
    name = described.get("name") or described.get("network")
    require(
        own is not None or name is None,
        f"{path} holds the weights of its author's own {name}, and a file never holds code. "
        f"Open it in Python, and give that {name} to softtape.{call}.",
    )
    require(own is None or name, f"{path} holds a built-in encoder, so load it without your code.")
    encoder: Encoder
    if described["kind"] == ExactFilter.kind:
        encoder = ExactFilter(simulation=described["simulation"], interval=described["interval"])
    elif described["kind"] == OwnEncoder.kind:
        encoder = copy.deepcopy(as_encoder(own))
    else:
        encoder = _feature_encoder(described, own)
    misfit = f"The weights in {path} do not fit this {name}." if name else f"{path} is damaged."
    restore(encoder, arrays, misfit)
    if described["kind"] == OwnEncoder.kind:
        require(
            are_close(described["trial_states"], encoder.description().get("trial_states", [])),
            f"With the weights in {path}, this encoder gives other states than {name} did in "
            "training. Give the same code.",
        )
    encoder.seen = SeenDates(**header["seen"])
    return encoder.eval()


def _feature_encoder(described: Mapping[str, Any], own: Any) -> FeatureEncoder:
    require_same_features(described["own_features"])
    features, window = {n: FEATURES[n] for n in described["features"]}, described["window"]
    if own is None:
        own = GRU(len(features), described["hidden"], described["layers"], long_memories=False)
    network = copy.deepcopy(own.network if isinstance(own, FeatureEncoder) else own)
    require(isinstance(network, torch.nn.Module), f"A network is a torch module, not {own!r}.")
    squashed = described["squashed"]
    encoder = FeatureEncoder(network.cpu().float(), features, window=window, squashed=squashed)
    encoder.recalls = described["recalls"]
    return encoder
