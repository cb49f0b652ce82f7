"""A channel's files: its weights, a readable config and a model card. The model is only named."""

import hashlib
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from softtape.io.files import write_text
from softtape.io.weights import WEIGHTS_FILES, find_weights, read_weights, save_for_hub
from softtape.llm.settings import ModelIdentity
from softtape.prompts.observation import DaySample
from softtape.runtime import own_torch_state
from softtape_adapter.calibration import Calibration
from softtape_adapter.channel import Channel, ChannelConfig
from softtape_adapter.facts import Fact
from softtape_charts import ChartConfig
from softtape_encoder.encoder import cpu_weights, restore
from softtape_encoder.loading import stored_encoder

_CARD = """# A softtape channel

It gives a frozen language model {what}, from a trading day's completed minute bars. The model then
chooses long or flat, every {interval} minutes.

| | |
| --- | --- |
| Frozen model | `{model}` |
| Encoder | {encoder} |
| Trained on | {labels}, over the next {horizon} minutes |
| Dates that training saw | {seen} |

```python
import softtape

channel = softtape.load_channel("OWNER/REPOSITORY"{own_code})
channel.decide(day)  # the day's completed minutes, (minute, open/high/low/close)
softtape.evaluate("bars.parquet", adapter=channel).verdict
```

This card claims no skill. `evaluate` plays only dates after those above, and audits the timing.
config.json describes the weights. No file here holds price bars, code or the frozen model.
"""


def load_channel(
    folder: str | Path | Channel, *, encoder: Any = None, revision: str | None = None
) -> Channel:
    """Open a trained channel. No language model is loaded.

    Args:
        folder: The folder that `train_adapter` or `Channel.save` wrote, or the name of a Hugging
            Face Hub repository that holds its file. A channel is returned as it is.
        encoder: If it was trained with your own encoder or network, a module of that class, or the
            same function. A copy of the module gets the stored weights.
        revision: The repository's branch, tag or commit.

    Example:
        >>> tokens = softtape.load_channel("runs/channel")(prices)
    """
    if isinstance(folder, Channel):
        return folder
    path = find_weights(folder, WEIGHTS_FILES["channel"], revision)
    arrays, header = read_weights(path, "channel")
    config = _config(header["channel"])
    call = "load_channel(folder, encoder=...)"
    trained = stored_encoder(path, header, _within(arrays, "encoder."), encoder, call)
    if days := _within(arrays, "days."):  # Versions 1 and 2 hold real days in place of states.
        calibration = Calibration.on_days(DaySample(**days, interval=config.interval), trained)
    else:
        states, facts = torch.from_numpy(arrays["calibration.states"]), arrays["calibration.facts"]
        calibration = Calibration.simulated(header["calibration"], states, facts, config.interval)
    basis = torch.from_numpy(arrays.get("adapter.basis", np.empty(0)))
    with own_torch_state():
        channel = Channel(config, trained, basis, calibration)
        peft = _within(arrays, "peft_weights.")
        channel.peft_weights.extend(torch.empty(peft[str(n)].shape) for n in range(len(peft)))
    weights = {k: v for k, v in arrays.items() if not k.startswith(("days.", "calibration."))}
    restore(channel, weights, f"{path} is damaged.")
    return channel.eval()


def write_channel(channel: Channel, folder: str | Path, *, overwrite: bool) -> None:
    config, encoder = channel.config, channel.encoder
    shared = replace(config, model=config.model.shareable)
    if config.see != "none" and not channel.calibration.is_simulated:
        shared.mean_logit = None  # It was measured on the text or charts of the days left out.
    header = {
        "encoder": encoder.description(),
        "seen": asdict(channel.seen),
        "channel": asdict(shared),
        "calibration": channel.calibration.shape,
    }
    card = _CARD.format(
        what=config.in_words(),
        interval=config.interval,
        model=config.model,
        encoder=encoder.in_words(),
        labels=f"its author's own labels, `{config.labels}`" if config.labels else "returns",
        horizon=config.horizon,
        seen=channel.seen,
        own_code=", encoder=YOUR_ENCODER" if encoder.needs_own_code else "",
    )
    arrays = cpu_weights(channel) | {"calibration.states": channel.calibration.states}
    arrays["calibration.facts"] = torch.from_numpy(channel.calibration.facts)
    base_model = None if config.model.is_local else config.model.name
    save_for_hub(
        folder, "channel", arrays, header, card, base_model=base_model, overwrite=overwrite
    )
    if Path(config.model.name).is_absolute():
        with suppress(OSError):  # The user can still say where the model is.
            write_text(_note_on_folder(config.model), config.model.name)


def _config(stored: dict[str, Any]) -> ChannelConfig:
    model = ModelIdentity(**stored["model"])
    if model.is_local and not Path(model.name).is_absolute():
        with suppress(OSError):
            model = replace(model, name=_note_on_folder(model).read_text("utf-8"))
    facts = {name: Fact(**fact) for name, fact in stored["facts"].items()}
    parts: dict[str, Any] = {
        "model": model,
        "chart": ChartConfig(**stored["chart"]),
        "facts": facts,
    }
    return ChannelConfig(**stored | parts)


def _note_on_folder(model: ModelIdentity) -> Path:
    """Where this machine keeps the path of a model's folder, which no shared file may hold."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    key = hashlib.sha256(f"{model.fingerprint} {model.shareable.name}".encode()).hexdigest()
    return Path(HF_ASSETS_CACHE, "softtape", "model_folders", key[:32])


def _within(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
