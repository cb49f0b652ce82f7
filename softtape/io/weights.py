"""Weights are safetensors, with a stamped JSON header. They pass as NumPy arrays: no torch here."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from softtape.errors import SofttapeError, require
from softtape.io import migrations
from softtape.io.files import write_bytes, write_text
from softtape.io.formats import HEADER_KEY, check_stamp, is_foreign, stamped
from softtape.io.hub import offline_copy

WEIGHTS_FILES = {"encoder": "encoder.safetensors", "channel": "channel.safetensors"}
CONFIG_FILE, CARD_FILE = "config.json", "README.md"


def write_weights(
    path: Path, kind: str, arrays: Mapping[str, Any], header: Mapping[str, Any]
) -> None:
    """`arrays` may hold anything that NumPy can view, such as the state dict of a CPU module."""
    write_bytes(path, _packed(kind, arrays, header))


def _packed(kind: str, arrays: Mapping[str, Any], header: Mapping[str, Any]) -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return save(contiguous, metadata={HEADER_KEY: json.dumps(stamped(kind, header))})


def save_for_hub(
    folder: str | Path,
    kind: str,
    arrays: Mapping[str, Any],
    header: Mapping[str, Any],
    card: str,
    *,
    base_model: str | None = None,
    overwrite: bool,
) -> None:
    """Write an encoder's or a channel's weights, their header as a config, and a model card.

    Without `overwrite` nothing is replaced. Other weights, or a config or card that softtape did
    not write, are refused. A config or card of softtape's stays, as it may have been edited.
    """
    folder = Path(folder).expanduser()
    require(not folder.is_file(), f"{folder} is a file, not a folder. Choose another.")
    weights, config, readme = (folder / n for n in (WEIGHTS_FILES[kind], CONFIG_FILE, CARD_FILE))
    packed = _packed(kind, arrays, header)
    clashes = {
        weights: weights.exists() and weights.read_bytes() != packed,
        config: is_foreign(config),
        readme: readme.exists() and b"library_name: softtape" not in readme.read_bytes(),
    }
    for path, clash in clashes.items():
        require(
            overwrite or not clash,
            f"{path} exists and holds something else, so nothing was saved. Choose another folder, "
            "move that file, or pass overwrite=True to `save`.",
        )
    about = {"library_name": "softtape", "tags": ["finance", "time-series", f"softtape-{kind}"]}
    about |= {"base_model": base_model, "base_model_relation": "adapter"} if base_model else {}
    texts = {
        config: json.dumps(stamped(kind, header), indent=2) + "\n",
        readme: f"---\n{yaml.safe_dump(about, sort_keys=False)}---\n\n{card}",
    }
    for path, text in texts.items():
        if overwrite or not path.exists():
            write_text(path, text)
    write_bytes(weights, packed)  # last, as a stage is finished once its weights are there


def find_weights(source: Any, name: str, revision: str | None = None) -> Path:
    """The file `name` in a folder, or in a repository on the Hugging Face Hub; or the file itself.

    "runs/encoder" could name either. It is never looked up on the Hub while a folder "runs" is at
    hand, so that a slip in a path does not fetch a stranger's weights.
    """
    require(
        isinstance(source, str | Path),
        f"Expected a folder or a Hugging Face Hub name that holds {name}, not {source!r}.",
    )
    path = Path(source).expanduser()
    on_hub = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+))?", path.as_posix())
    if not on_hub or Path(path.parts[0]).exists():
        return path if path.is_file() else path / name
    within = Path(on_hub[2] or "", name).as_posix()
    if cached := offline_copy(on_hub[1], revision, within):
        return cached / within

    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(on_hub[1], name, subfolder=on_hub[2], revision=revision))
    except Exception as error:  # The Hub and its HTTP client raise unrelated types.
        cause = str(error).strip().partition("\n")[0]
        raise SofttapeError(
            f"There is no folder {source}, and the Hugging Face Hub gave no {name} by that name: "
            f"{cause}"
        ) from error


def read_weights(path: Path, kind: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and the header, in today's format."""
    require(path.is_file(), f"No {kind} at {path.parent}: {path.name} is missing.")
    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {}).get(HEADER_KEY, "null"))
            require(
                header is not None,
                f"{path} holds weights, but softtape did not write them. Give the folder that "
                "`save` wrote. To use another model as an encoder, pass its module in Python.",
            )
            check_stamp(kind, header, path)
            names = file.keys()
            require(
                all(file.get_slice(name).get_dtype() != "BF16" for name in names),
                f"{path} was converted to bfloat16, and softtape stores float32. Load the original "
                "file, and call .to(torch.bfloat16) on what you get.",
            )
            arrays = file.get_tensors()
    except (SafetensorError, json.JSONDecodeError) as error:
        raise SofttapeError(f"{path} is damaged: {error}. Copy or train it again.") from error
    return migrations.weights(kind, arrays, header)
