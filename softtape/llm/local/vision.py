"""How a chart reaches an image-text model.

A family in `FAMILIES` has a `Vision`, and takes the fast path. Its chart goes to the device as
bytes, and is normalised and cut into patches there, to the very values that the family's image
processor would give on the host. Any other family takes the plain path, through `OwnProcessor`.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from transformers import vision_utils

from softtape.errors import require
from softtape.llm.local.templates import ChatTemplate
from softtape.runtime import to_device

SLOT = "<softtape_slot>"  # marks a soft token's place in the text that a processor tokenises

_UNUSED_PARTS = ("video_processor", "feature_extractor", "audio_processor")
# These limits bound the vision tower's activations. They cost no speed, since one picture's patches
# already make a large batch.
_PIXELS_AT_ONCE = {"cuda": 64 * 512**2}
_PICTURES_AT_ONCE = 4


@dataclass(frozen=True)
class SeenPictures:
    """The vision tower's output for a batch, which has one picture in each row."""

    embeddings: torch.Tensor  # (picture * token, dimension)
    deepstack: list[torch.Tensor]  # like `embeddings`, for each of Qwen3-VL's first layers


class Vision(ABC):
    """How a family takes a chart: never tiled, and resized only if its tower has a fixed size."""

    trims_text = False
    """Whether the family's template strips the text on either side of a picture."""

    def __init__(self, network: Any, processor: Any) -> None:
        self._network = network
        self.processor = processor
        self._last: tuple[Sequence[np.ndarray], SeenPictures] | None = None
        self.image_token_id: int = network.config.image_token_id

    @abstractmethod
    def spell(self, size: int) -> str:
        """The text that stands for a picture with this side."""

    @abstractmethod
    def inputs(self, pictures: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
        """The keyword arguments that hand these pictures, one for each prompt, to the network."""

    def token_types(self, ids: torch.Tensor) -> dict[str, torch.Tensor]:
        """What else the network's own forward pass needs, to find the picture among the ids."""
        return {}

    @torch.no_grad()
    def embed(self, pictures: Sequence[np.ndarray]) -> SeenPictures:
        """The last batch's output is kept, since a note or another question may show it again."""
        if self._last is None or list(map(id, pictures)) != list(map(id, self._last[0])):
            self._last = pictures, self._through_tower(pictures)
        return self._last[1]

    def _through_tower(self, pictures: Sequence[np.ndarray]) -> SeenPictures:
        pixels = _PIXELS_AT_ONCE.get(self._network.device.type, 0)
        count = max(_PICTURES_AT_ONCE, pixels // self._side(len(pictures[0])) ** 2)
        outputs = [
            self._network.model.get_image_features(
                **self._for_tower(pictures[first : first + count])
            )
            for first in range(0, len(pictures), count)
        ]
        layers = zip(*(getattr(o, "deepstack_features", None) or () for o in outputs), strict=True)
        return SeenPictures(
            torch.cat([picture for output in outputs for picture in output.pooler_output]),
            [torch.cat([picture for part in layer for picture in part]) for layer in layers],
        )

    def _for_tower(self, pictures: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
        return self.inputs(pictures)

    def positions(self, ids: torch.Tensor, pictures: Sequence[np.ndarray]) -> torch.Tensor | None:
        """Position ids for whole prompts, or None where they simply count up."""
        return None

    def decoder_inputs(
        self, seen: SeenPictures, is_image: torch.Tensor, embeddings: torch.Tensor, cache: Any
    ) -> dict[str, Any]:
        """More keywords for the decoder. `is_image` covers the cache, and then `embeddings`."""
        return {}

    def _side(self, size: int) -> int:
        """The side of the picture that the tower reads."""
        return size

    def _normalised(self, pictures: Sequence[np.ndarray]) -> torch.Tensor:
        """(picture, channel, height, width), on the device."""
        pixels = to_device(torch.from_numpy(np.stack(pictures)), self._network.device)
        channels = zip(self._levels, pixels.unbind(-1), strict=True)
        looked_up = [levels.index_select(0, own.int().flatten()) for levels, own in channels]
        return torch.stack([channel.view(pixels.shape[:3]) for channel in looked_up], dim=1)

    @cached_property
    def _levels(self) -> torch.Tensor:
        """What the processor makes of each of a channel's 256 values."""
        own, levels = self.processor, np.tile(np.arange(256, dtype=np.uint8), (3, 1, 1))
        if own.do_rescale:
            levels = own.rescale(levels, own.rescale_factor)
        if own.do_normalize:
            levels = own.normalize(levels, own.image_mean, own.image_std)
        return torch.tensor(levels[:, 0], dtype=torch.float32, device=self._network.device)


def _token_count(size: int, pixels_per_token: int) -> int:
    require(
        size % pixels_per_token == 0,
        f"This model needs a --chart_size that is a multiple of {pixels_per_token}.",
    )
    return (size // pixels_per_token) ** 2


class _Idefics3(Vision):
    def spell(self, size: int) -> str:
        config = self._network.config
        count = _token_count(size, config.vision_config.patch_size * config.scale_factor)
        return f"<fake_token_around_image><global-img>{'<image>' * count}<fake_token_around_image>"

    def inputs(self, pictures: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
        return {"pixel_values": self._normalised(pictures)[:, None]}


class _Qwen(Vision):
    def spell(self, size: int) -> str:
        tower = self._network.config.vision_config
        count = _token_count(size, tower.patch_size * tower.spatial_merge_size)
        return f"<|vision_start|>{'<|image_pad|>' * count}<|vision_end|>"

    def inputs(self, pictures: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
        own = self.processor
        patch, merge, frames = own.patch_size, own.merge_size, own.temporal_patch_size
        cut = (len(pictures[0]) // (merge * patch), merge, patch)
        # (picture, block row, block column, patch row, patch column, channel, frame, y, x)
        patches = self._normalised(pictures).view(len(pictures), 3, 1, *cut, *cut)
        patches = patches.expand(-1, -1, frames, *cut, *cut).permute(0, 3, 6, 4, 7, 1, 2, 5, 8)
        return {
            "pixel_values": patches.reshape(-1, 3 * frames * patch**2),
            "image_grid_thw": to_device(self._grids(pictures), self._network.device),
        }

    def token_types(self, ids: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"mm_token_type_ids": (ids == self.image_token_id).int()}

    def positions(self, ids: torch.Tensor, pictures: Sequence[np.ndarray]) -> torch.Tensor:
        # Left to itself, the model would take positions from the last picture that it saw.
        grids, types = self._grids(pictures), self.token_types(ids)
        return self._network.model.get_rope_index(ids, image_grid_thw=grids, **types)[0]

    def decoder_inputs(
        self, seen: SeenPictures, is_image: torch.Tensor, embeddings: torch.Tensor, cache: Any
    ) -> dict[str, Any]:
        if not seen.deepstack:
            return {}
        places = is_image[:, -embeddings.shape[1] :]
        return {"visual_pos_masks": places, "deepstack_visual_embeds": seen.deepstack}

    def _for_tower(self, pictures: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
        """The grids stay on the host, where the tower can read them without waiting for a GPU."""
        tower, grids = self._network.model.visual, self._grids(pictures)
        if tower.config._attn_implementation not in ("sdpa", "eager"):
            return self.inputs(pictures)
        indices, weights = vision_utils.get_vision_interpolation_indices_and_weights(
            grids[:1],
            tower.num_grid_per_side,
            tower.interpolation_mode,
            tower.interpolation_align_corners,
            tower.spatial_merge_size,
        )
        places = vision_utils.get_vision_position_ids(grids[:1], tower.spatial_merge_size)
        each = {"interp_indices": indices, "interp_weights": weights, "position_ids": places}
        device = self._network.device
        found = {name: to_device(one, device).repeat(len(grids), 1) for name, one in each.items()}
        return self.inputs(pictures) | found | {"image_grid_thw": grids}

    def _grids(self, pictures: Sequence[np.ndarray]) -> torch.Tensor:
        side = len(pictures[0]) // self._network.config.vision_config.patch_size
        return torch.tensor([[1, side, side]] * len(pictures))


class _Gemma3(Vision):
    trims_text = True

    def spell(self, size: int) -> str:
        tokens = "<image_soft_token>" * self._network.config.mm_tokens_per_image
        return f"\n\n<start_of_image>{tokens}<end_of_image>\n\n"

    def inputs(self, pictures: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
        side = self._side(len(pictures[0]))

        def resized(pixels: np.ndarray) -> np.ndarray:
            return np.asarray(Image.fromarray(pixels).resize((side, side), self.processor.resample))

        with ThreadPoolExecutor() as pool:  # Pillow releases the interpreter's lock.
            return {"pixel_values": self._normalised(list(pool.map(resized, pictures)))}

    def token_types(self, ids: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"token_type_ids": (ids == self.image_token_id).int()}

    def decoder_inputs(
        self, seen: SeenPictures, is_image: torch.Tensor, embeddings: torch.Tensor, cache: Any
    ) -> dict[str, Any]:
        """A picture's tokens attend to each other in both directions."""
        from transformers.models.gemma3.modeling_gemma3 import create_masks_for_vision_model

        masks = create_masks_for_vision_model(
            config=self._network.config.get_text_config(),
            inputs_embeds=embeddings,
            attention_mask=None,
            cache=cache,
            position_ids=None,
            block_sequence_ids=is_image.long() - 1,
        )
        return {"attention_mask": masks}

    def _side(self, size: int) -> int:
        return self._network.config.vision_config.image_size


# The PIL processors, by name, because the default ones need torchvision.
FAMILIES: dict[str, tuple[Any, str]] = {
    "idefics3": (_Idefics3, "Idefics3ImageProcessorPil"),
    "smolvlm": (_Idefics3, "SmolVLMImageProcessorPil"),
    "qwen3_vl": (_Qwen, "Qwen2VLImageProcessorPil"),
    "qwen3_vl_moe": (_Qwen, "Qwen2VLImageProcessorPil"),
    "qwen3_5": (_Qwen, "Qwen2VLImageProcessorPil"),
    "qwen3_5_moe": (_Qwen, "Qwen2VLImageProcessorPil"),
    "gemma3": (_Gemma3, "Gemma3ImageProcessorPil"),
}


def open_vision(network: Any, name: str, revision: str | None) -> Vision:
    family, processor = FAMILIES[network.config.model_type]
    return family(
        network, getattr(transformers, processor).from_pretrained(name, revision=revision)
    )


class OwnProcessor:
    """Hands a chart to the model's own processor, which resizes or tiles it like any picture."""

    def __init__(self, config: Any, name: str, source: dict[str, Any]) -> None:
        self._processor = _for_pictures(transformers.PROCESSOR_MAPPING[type(config)], name, source)
        # This tokenizer is the processor's alone, and the new id never reaches the network.
        self._tokenizer = self._processor.tokenizer
        self._tokenizer.add_tokens([SLOT], special_tokens=True)
        self.slot_id: int = self._tokenizer.convert_tokens_to_ids(SLOT)
        own = self._processor.chat_template
        self._source = own["default"] if isinstance(own, dict) else own
        self._mark = str(getattr(self._processor, "image_token", None) or "")
        if self._source is None and self._places_pictures_itself(config):
            self._mark = ""

    def spell(self, size: int) -> str:
        """The mark that the processor replaces with a picture's tokens, whatever its size."""
        return self._mark

    def render(self, before: str, after: str, template: ChatTemplate, *, thinks: bool) -> str:
        """The turn, with the texts on either side of the picture."""
        if self._source is None:
            return template.render(before + self._mark + after, thinks=thinks)
        content = [{"type": "text", "text": before}, {"type": "image"}]
        content.append({"type": "text", "text": after})
        text = template.with_source(self._source).render(content, thinks=thinks)
        require(
            before.strip() in text and after.strip() in text,
            "The model's chat template drops the text on one side of a picture. "
            "Mend chat_template.jinja in a copy of the model, or pass --see text.",
        )
        return text

    def encode(self, text: str, pixels: np.ndarray) -> tuple[list[int], dict[str, Any]]:
        """The ids, and the network's other inputs."""
        bos = self._tokenizer.bos_token
        inputs = self._processor(
            text=[text],
            images=[Image.fromarray(pixels)],
            add_special_tokens=not (bos and text.startswith(bos)),
            padding=False,
            return_tensors="pt",
        )
        others = {name: value for name, value in inputs.items() if name != "labels"}
        return others.pop("input_ids")[0].tolist(), others

    def _places_pictures_itself(self, config: Any) -> bool:
        """Whether the processor needs no mark in the text, like PaliGemma's and BLIP-2's."""
        try:
            ids, _ = self.encode("A chart.", np.zeros((128, 128, 3), np.uint8))
        except ValueError:
            return False
        return getattr(config, "image_token_id", None) in (None, *ids)


def _for_pictures(kind: Any, name: str, source: dict[str, Any]) -> Any:
    """The processor without its parts for video and sound, which need torchvision and more."""
    unused = [part for part in _UNUSED_PARTS if part in inspect.signature(kind).parameters]

    def check(self: Any, part: str, value: Any) -> Any:
        return part in unused or kind.check_argument_for_proper_class(self, part, value)

    narrowed: Any = type(kind.__name__, (kind,), {"check_argument_for_proper_class": check})
    return narrowed.from_pretrained(name, **source, **dict.fromkeys(unused, "unused"))
