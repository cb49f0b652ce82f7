"""Which frozen model to use, and which one was used. This module does not import torch."""

from dataclasses import dataclass, replace
from pathlib import PureWindowsPath

from softtape.settings import Settings, setting

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


class ModelSettings(Settings):
    model: str | None = None
    """The frozen model's Hugging Face name or folder. By default it is the adapter's own model,
    or else SmolVLM-256M-Instruct."""
    revision: str | None = setting(None, fingerprinted=True)
    """The model's branch, tag or commit on the Hub."""
    random_weights: bool = False
    """As a control, use the model's architecture with seeded random weights."""


@dataclass(frozen=True, kw_only=True)
class ModelIdentity:
    """The model that a result or a channel belongs to."""

    name: str
    revision: str | None
    random_weights: bool
    fingerprint: str
    """A hash of the weights. A copy in another folder is the same model, and a tuned one is not.
    A quantized model is another model too, and its hash ends in "-4bit" or "-8bit"."""

    @property
    def settings(self) -> ModelSettings:
        """The settings that load this very model again."""
        return ModelSettings(
            model=self.name, revision=self.revision, random_weights=self.random_weights
        )

    @property
    def is_local(self) -> bool:
        """Whether its name is a folder, and not a name on the Hub."""
        return without_folders(self.name).startswith(".")

    @property
    def shareable(self) -> "ModelIdentity":
        """This identity without any local path, for files that others may get."""
        return replace(self, name=without_folders(self.name))

    def __str__(self) -> str:
        bits = self.fingerprint.partition("-")[2]
        random = " with random weights" if self.random_weights else ""
        return self.shareable.name + random + (f" under --quantize {bits}" if bits else "")


def without_folders(name: str) -> str:
    """A model's name. Of a path on any system, only the last part is kept, as "./last"."""
    path = PureWindowsPath(name)
    return f"./{path.name}" if path.root else name
