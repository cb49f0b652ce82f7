"""Charts for any image-text model, through its own processor. They take the plain path."""

import inspect
from typing import Any

import numpy as np
from PIL import Image
from transformers import PROCESSOR_MAPPING

from softtape.errors import require
from softtape.llm.local.templates import ChatTemplate

SLOT = "<softtape_slot>"

_UNUSED = ("video_processor", "feature_extractor", "audio_processor")


class OwnProcessor:
    """The processor resizes or tiles a chart like any picture, and the template places it."""

    def __init__(self, config: Any, name: str, source: dict[str, Any]) -> None:
        self._processor = _for_pictures(PROCESSOR_MAPPING[type(config)], name, source)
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
        """A picture's mark, which the processor widens. Any size will do."""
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
        """As those of PaliGemma and BLIP-2 do, which have no chat template."""
        try:
            ids, _ = self.encode("A chart.", np.zeros((128, 128, 3), np.uint8))
        except ValueError:
            return False
        return getattr(config, "image_token_id", None) in (None, *ids)


def _for_pictures(kind: Any, name: str, source: dict[str, Any]) -> Any:
    """The processor without its parts for video and sound, which need torchvision and more."""
    unused = [part for part in _UNUSED if part in inspect.signature(kind).parameters]

    def check(self: Any, part: str, value: Any) -> Any:
        return part in unused or kind.check_argument_for_proper_class(self, part, value)

    narrowed: Any = type(kind.__name__, (kind,), {"check_argument_for_proper_class": check})
    return narrowed.from_pretrained(name, **source, **dict.fromkeys(unused, "unused"))
