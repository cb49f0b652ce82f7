"""An `--out` folder belongs to one run. The same command resumes it; any other is refused."""

import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from softtape.errors import require
from softtape.io.files import PARTIAL
from softtape.io.formats import read_document, write_document
from softtape.progress import is_rank_zero
from softtape.settings import resolved

RECORD = "run.json"
_LIBRARIES = ("softtape", "torch", "lightning", "transformers", "peft", "numpy", "polars", "scipy")


class RunFolder:
    """Constructing one only checks `path`, so do that early. `claim` is the first write.

    `inputs` are fingerprints of what the run reads, so that a file may move but not change.
    """

    def __init__(
        self, path: Path, command: str, options: Any, inputs: Mapping[str, Any] | None = None
    ) -> None:
        self.path = path
        self._command = command
        self._options = options
        self._inputs = dict(inputs or {})
        self._check()

    def claim(self, **inputs: Any) -> None:
        """Record the run. Inputs known only now, such as a model's revision, are checked too."""
        self._inputs |= inputs
        self._check()
        if is_rank_zero() and not self._holds_work():
            record = {
                "command": self._command,
                "settings": resolved(self._options),
                "inputs": self._inputs,
                "versions": _versions(),
            }
            write_document(self.path / RECORD, "run", record)

    def _holds_work(self) -> bool:
        entries = self.path.iterdir() if self.path.is_dir() else ()
        ignored = (RECORD, ".DS_Store")
        return any(e.name not in ignored and not e.name.startswith(PARTIAL) for e in entries)

    def _check(self) -> None:
        remedy = "Choose another --out."
        require(not self.path.is_file(), f"{self.path} is a file, not a folder. {remedy}")
        if not self._holds_work():
            return
        require((self.path / RECORD).is_file(), f"{self.path} holds other files. {remedy}")
        record = read_document(self.path / RECORD, "run")
        require(
            record["command"] == self._command,
            f"{self.path} holds a run of `softtape {record['command']}`. {remedy}",
        )
        # A setting that the record lacks is newer than the record, so it cannot conflict.
        changes = [
            f"{name} was {record['settings'][name]!r} and is now {value!r}"
            for name, value in resolved(self._options, with_free=False).items()
            if record["settings"].get(name, value) != value
        ] + [
            f"the {name} changed"
            for name, value in self._inputs.items()
            if record["inputs"].get(name, value) != value
        ]
        require(not changes, f"{self.path} holds another run: {'; '.join(changes)}. {remedy}")


def _versions() -> dict[str, str]:
    installed = (package for name in _LIBRARIES for package in metadata.distributions(name=name))
    return {"python": platform.python_version()} | {p.name: p.version for p in installed}
