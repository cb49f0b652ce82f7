"""Weights are safetensors, with a stamped JSON header. They pass as NumPy arrays: no torch here."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from softtape.errors import SofttapeError, require
from softtape.io.files import write_bytes
from softtape.io.formats import HEADER_KEY, check_stamp, stamped
from softtape.io.hub import offline_copy


def write_weights(
    path: Path, kind: str, arrays: Mapping[str, Any], header: Mapping[str, Any]
) -> None:
    """`arrays` may hold anything that NumPy can view, such as the state dict of a CPU module."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_bytes(path, save(contiguous, metadata={HEADER_KEY: json.dumps(stamped(kind, header))}))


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
    except Exception as error:  # The Hub and its HTTP client each have their own.
        cause = str(error).strip().partition("\n")[0]
        raise SofttapeError(
            f"There is no folder {source}, and the Hugging Face Hub gave no {name} by that name: "
            f"{cause}"
        ) from error


def read_weights(path: Path, kind: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and the header."""
    require(path.is_file(), f"No {kind} at {path.parent}: {path.name} is missing.")
    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {}).get(HEADER_KEY, "null"))
            arrays = file.get_tensors()
    except (SafetensorError, ValueError) as error:
        raise SofttapeError(f"{path} is damaged: {error}.") from error
    check_stamp(kind, header, path)
    return arrays, header
