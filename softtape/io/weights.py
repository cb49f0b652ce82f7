"""Weights are safetensors, with a stamped JSON header. They pass as NumPy arrays: no torch here."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from softtape.errors import SofttapeError, require
from softtape.io.files import write_bytes
from softtape.io.formats import HEADER_KEY, check_stamp, stamped


def write_weights(
    path: Path, kind: str, arrays: Mapping[str, Any], header: Mapping[str, Any]
) -> None:
    """`arrays` may hold anything that NumPy can view, such as the state dict of a CPU module."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_bytes(path, save(contiguous, metadata={HEADER_KEY: json.dumps(stamped(kind, header))}))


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
