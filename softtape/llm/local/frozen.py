"""The frozen network, taken apart: embeddings, the text decoder, and the answer rows of its head.

Pictures and soft tokens are placed among the embeddings here, and positions are always given, so
the network's own merging, which keeps state between calls in Qwen3.5, never runs.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from softtape.errors import require
from softtape.llm.local import memory
from softtape.llm.local.chat import ChatFormat, Tokenised
from softtape.llm.local.decoder import Decoder, Span
from softtape.llm.local.vision import OwnProcessor, Vision
from softtape.llm.prompt import Prompt
from softtape.llm.settings import ModelIdentity
from softtape.runtime import to_device


class FrozenModel:
    """A loaded language model. It is no `nn.Module`, so checkpoints, optimisers and DDP skip it.

    Attributes:
        device: Where inputs and outputs lie. Under a device map, layers lie on others too.
        is_precise: Whether it computes in float32 throughout.
        has_fast_path: False if taking it apart gives other answers than its own forward pass.
        decoder: Turns embeddings into the states that the head reads.
    """

    def __init__(
        self, network: Any, chat: ChatFormat, identity: ModelIdentity, device: torch.device
    ) -> None:
        self.network = network
        self.chat = chat
        self.identity = identity
        self.device = device
        self.dtype: torch.dtype = network.get_input_embeddings().weight.dtype
        is_quantized = getattr(network, "is_quantized", False)
        self.is_precise = self.dtype == torch.float32 and not is_quantized
        self.has_fast_path = True
        vision = chat.vision if isinstance(chat.vision, Vision) else None
        self.decoder = Decoder(network, device, vision)
        self._text_config = network.config.get_text_config()
        self._answer_rows = cache(self._rows_of_head)

    def takes_fast_path(self, prompt: Prompt) -> bool:
        by_processor = prompt.picture is not None and isinstance(self.chat.vision, OwnProcessor)
        return self.has_fast_path and not by_processor

    def word_embeddings(self, words: Sequence[str]) -> torch.Tensor:
        """(word, dimension) in float32; a word of several pieces takes their mean."""
        pieces = [torch.tensor(self.chat.word_ids(word)) for word in words]
        return torch.stack([self.embed_ids(ids).float().mean(0) for ids in pieces]).cpu()

    def embed_ids(self, ids: torch.Tensor) -> torch.Tensor:
        return self.network.get_input_embeddings()(to_device(ids, self.device)).to(self.device)

    def require_room(self, length: int) -> None:
        limit = getattr(self._text_config, "max_position_embeddings", None) or length
        require(
            length <= limit, f"A prompt has {length} tokens, and the model reads at most {limit}."
        )

    def embed(
        self, rows: Sequence[Tokenised], start: int, end: int, tokens: torch.Tensor | None
    ) -> Span:
        """Each row's tokens from `start` to `end`. Any picture or slot must lie whole among them.

        Short rows are padded on the right, which a causal model cannot see from their last token.
        """
        self.require_room(end)
        filler, vision = self.chat.answer_ids[0], self.chat.vision
        padded = [(row.ids + [filler] * (end - len(row.ids)))[:end] for row in rows]
        ids = torch.from_numpy(np.array(padded))
        positions, seen, is_image = None, None, torch.zeros_like(ids, dtype=torch.bool)
        if isinstance(vision, Vision) and (is_image := ids == vision.image_token_id).any():
            pictures = [row.picture for row in rows if row.picture is not None]
            seen, positions = vision.embed(pictures), vision.positions(ids, pictures)
        if positions is None:
            positions = torch.arange(end).expand(len(rows), end)
        # Gemma's id for a picture may lie beyond its vocabulary.
        ids = to_device(ids.masked_fill(is_image, filler)[:, start:], self.device)
        embeddings = self.embed_ids(ids)
        if seen is not None:
            places = to_device(is_image[:, start:].nonzero(), self.device).unbind(1)
            embeddings = embeddings.index_put(places, seen.embeddings.to(embeddings))
        if tokens is not None:
            slots = to_device(torch.tensor([list(row.slot) for row in rows]) - start, self.device)
            each = torch.arange(len(rows), device=self.device)[:, None]
            embeddings = embeddings.index_put((each, slots), tokens.to(embeddings))
        positions = to_device(positions[..., start:], self.device)
        if seen is None:
            return Span(start, ids, embeddings, positions)
        return Span(start, ids, embeddings, positions, seen, to_device(is_image, self.device))

    def embed_remainders(
        self, rows: Sequence[Tokenised], starts: Sequence[int], tokens: torch.Tensor | None
    ) -> Span:
        """Each row's tokens from a start of its own to its end. No row may have a picture."""
        self.require_room(max(len(row.ids) for row in rows))
        rests = [
            replace(
                row, ids=row.ids[start:], slot=range(row.slot.start - start, row.slot.stop - start)
            )
            for row, start in zip(rows, starts, strict=True)
        ]
        span = self.embed(rests, 0, max(len(rest.ids) for rest in rests), tokens)
        positions = span.positions + to_device(torch.tensor(starts), self.device)[:, None]
        return replace(span, start=min(starts), positions=positions)

    def answer_logit(
        self, hidden: torch.Tensor, answers: Sequence[tuple[str, str]]
    ) -> torch.Tensor:
        """For each row, the logit of its first answer minus that of its second."""
        pairs = {pair: number for number, pair in enumerate(dict.fromkeys(answers))}
        logits = torch.stack([self.head_of_answers(hidden, pair) for pair in pairs], dim=1)
        first, second = self._finish(logits).unbind(-1)
        own = to_device(torch.tensor([[pairs[pair]] for pair in answers]), self.device)
        return (first - second).gather(1, own)[:, 0]

    def head_of_answers(self, hidden: torch.Tensor, answers: tuple[str, str]) -> torch.Tensor:
        """The head's outputs for the two answers, in float32, since in bfloat16 they often tie."""
        return functional.linear(hidden.to(self.device).float(), *self._answer_rows(answers))

    def next_token_logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._finish(self.network.get_output_embeddings()(hidden).to(self.device).float())

    def recomputing_layers(self) -> AbstractContextManager[None]:
        """Within this block, layers keep no activations, and the backward pass runs them again."""
        return self.decoder.recomputing_layers()

    def room(self) -> float | None:
        """The bytes that a pass may take now, or None off a CUDA GPU."""
        return memory.room(self.device, spread=len(getattr(self.network, "hf_device_map", ())) > 1)

    def attach_peft(self, method: str, *, tokens: int, rank: int) -> nn.ParameterList:
        """Add a control's static tokens or LoRA in place, and return their weights in float32."""
        from peft import LoraConfig, TrainableTokensConfig, inject_adapter_in_model

        require(
            len({weight.device for weight in self.network.parameters()}) == 1,
            f"The {method} control needs the model on one device. Drop it, or drop --device_map.",
        )
        names = {module: name for name, module in self.network.named_modules()}
        if method == "static":
            # Not prompt tuning, whose wrapper drops the positions that a picture needs.
            embedding = names[self.network.get_input_embeddings()]
            config = TrainableTokensConfig(
                token_indices=self.chat.slot_ids(tokens), target_modules=[embedding]
            )
        else:
            # The layers are named, as peft has no default targets for Qwen3.5, and its
            # "all-linear" would take the vision tower too.
            layers = self.decoder.module.modules()
            linear = [names[layer] for layer in layers if isinstance(layer, nn.Linear)]
            attention = [name for name in linear if "attn" in name or "attention" in name]
            config = LoraConfig(r=rank, lora_alpha=rank, target_modules=attention or linear)
        inject_adapter_in_model(config, self.network)
        trained = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        for parameter in trained:
            parameter.data = parameter.data.float()
        return nn.ParameterList(trained)

    def _rows_of_head(self, answers: tuple[str, str]) -> tuple[torch.Tensor, torch.Tensor | None]:
        head, ids = self.network.get_output_embeddings(), self.chat.ids_of_answers(answers)

        def rows(table: torch.Tensor) -> torch.Tensor:
            # Indexing with the whole list would make the host wait for the GPU.
            return torch.stack([table[each] for each in ids]).to(self.device).float()

        # The rows are cached, and later training cannot use tensors made in inference mode.
        with torch.inference_mode(False), torch.no_grad():
            return rows(head.weight), None if head.bias is None else rows(head.bias)

    def _finish(self, logits: torch.Tensor) -> torch.Tensor:
        """Scale or cap the head's output, as Granite, Cohere, Falcon-H1 and Gemma do."""
        config = self._text_config
        scale = 1 / (getattr(config, "logits_scaling", None) or 1)
        for name in ("logit_scale", "lm_head_multiplier"):
            scale *= getattr(config, name, None) or 1
        logits = logits if scale == 1 else logits * scale
        cap = getattr(config, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits
