"""How a chart enters each family of image-text model: its tokens, embeddings and positions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import Idefics3ImageProcessorPil, Qwen2VLImageProcessorPil

from softtape.errors import require

# Bounds the tower's activations, and costs nothing: one picture already fills a matrix product.
_PICTURES_AT_ONCE = {"cpu": 4, "cuda": 64}


class Vision(ABC):
    """Charts are drawn at the size that the tower reads, so they are never resized or split."""

    def __init__(self, network: Any, processor: Any) -> None:
        self._network = network
        self._processor = processor
        self._last: tuple[Sequence[np.ndarray], torch.Tensor] = ((), torch.empty(0))
        self.image_token_id: int = network.config.image_token_id

    @property
    @abstractmethod
    def pixels_per_token(self) -> int:
        """The side of the square that one image token stands for."""

    @abstractmethod
    def spell(self, count: int) -> str:
        """The text that stands for a picture of `count` tokens."""

    @abstractmethod
    def inputs(self, pictures: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
        """The keyword arguments that hand these pictures, one for each prompt, to the network."""

    def token_count(self, size: int) -> int:
        require(
            size % self.pixels_per_token == 0,
            f"This model needs a --chart_size that is a multiple of {self.pixels_per_token}.",
        )
        return (size // self.pixels_per_token) ** 2

    @torch.no_grad()
    def embed(self, pictures: Sequence[np.ndarray]) -> torch.Tensor:
        """(picture * token, dimension). The last pictures are kept, for a next question on them."""
        if list(map(id, pictures)) != list(map(id, self._last[0])):
            self._last = pictures, self._through_tower(pictures)
        return self._last[1]

    def _through_tower(self, pictures: Sequence[np.ndarray]) -> torch.Tensor:
        device = self._network.device
        count = _PICTURES_AT_ONCE[device.type]
        embeddings: list[torch.Tensor] = []
        for first in range(0, len(pictures), count):
            inputs = self.inputs(pictures[first : first + count])
            on_device = {name: value.to(device) for name, value in inputs.items()}
            embeddings += self._network.model.get_image_features(**on_device).pooler_output
        return torch.cat(embeddings)

    def positions(self, ids: torch.Tensor, pictures: Sequence[np.ndarray]) -> torch.Tensor | None:
        """Position ids for whole prompts, or None where they simply count up."""
        return None


class _Idefics3(Vision):
    @property
    def pixels_per_token(self) -> int:
        return self._network.config.vision_config.patch_size * self._network.config.scale_factor

    def spell(self, count: int) -> str:
        return f"<fake_token_around_image><global-img>{'<image>' * count}<fake_token_around_image>"

    def inputs(self, pictures: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
        processed = self._processor(
            images=[[picture] for picture in pictures],
            do_resize=False,
            do_image_splitting=False,
            max_image_size={"longest_edge": len(pictures[0])},
            return_tensors="pt",
        )
        return {"pixel_values": processed["pixel_values"]}


class _Qwen35(Vision):
    @property
    def pixels_per_token(self) -> int:
        tower = self._network.config.vision_config
        return tower.patch_size * tower.spatial_merge_size

    def spell(self, count: int) -> str:
        return f"<|vision_start|>{'<|image_pad|>' * count}<|vision_end|>"

    def inputs(self, pictures: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
        return dict(self._processor(images=list(pictures), do_resize=False, return_tensors="pt"))

    def positions(self, ids: torch.Tensor, pictures: Sequence[np.ndarray]) -> torch.Tensor:
        # Left to itself, the model would take positions from the last picture that it saw.
        side = len(pictures[0]) // self._network.config.vision_config.patch_size
        grids = torch.tensor([[1, side, side]] * len(pictures))
        is_image = (ids == self.image_token_id).int()
        return self._network.model.get_rope_index(ids, is_image, image_grid_thw=grids)[0]


# The PIL processors, by name, because the default ones need torchvision.
_FAMILIES = {
    "idefics3": (_Idefics3, Idefics3ImageProcessorPil),
    "qwen3_5": (_Qwen35, Qwen2VLImageProcessorPil),
}


def open_vision(network: Any, name: str, source: dict[str, Any]) -> Vision | None:
    """None for a model that has no vision tower, or one of a family that is not handled."""
    if network.config.model_type not in _FAMILIES:
        return None
    family, processor = _FAMILIES[network.config.model_type]
    return family(network, processor.from_pretrained(name, revision=source["revision"]))
