"""The frozen network, taken apart: embeddings, the text decoder, and the answer rows of its head.

Pictures and soft tokens are placed among the embeddings here, and positions are always given, so
the network's own merging, which keeps state between calls in Qwen3.5, never runs.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache
from transformers.modeling_layers import GradientCheckpointingLayer

from softtape.errors import require
from softtape.llm.local.caches import ReadOnlyCache
from softtape.llm.local.chat import ChatFormat, Tokenised
from softtape.llm.local.cpu_llama import CpuLlama
from softtape.llm.local.processor import OwnProcessor
from softtape.llm.local.vision import SeenPictures, Vision
from softtape.llm.prompt import Prompt
from softtape.llm.settings import ModelIdentity
from softtape.runtime import to_device


@dataclass(frozen=True)
class Span:
    """Consecutive tokens of each row, as the decoder takes them."""

    ids: torch.Tensor  # (row, token)
    embeddings: torch.Tensor  # (row, token, dimension)
    positions: torch.Tensor  # (..., row, token)
    pictures: SeenPictures | None = None
    is_image: torch.Tensor | None = None  # (row, token), from the prompt's first token on

    def cut(self, start: int, stop: int) -> "Span":
        """A part of it. One that starts at 0 must hold every picture whole."""
        part = (
            self.ids[:, start:stop],
            self.embeddings[:, start:stop],
            self.positions[..., start:stop],
        )
        if start or self.is_image is None:
            return Span(*part)
        cached = self.is_image.shape[1] - self.ids.shape[1]
        return Span(*part, self.pictures, self.is_image[:, : cached + stop])


class FrozenModel:
    """Not an `nn.Module`, so that no checkpoint, optimiser or gradient exchange can find it.

    Attributes:
        device: Where inputs and outputs lie. Under a device map, layers lie on others too.
        is_precise: Whether it computes in float32 throughout.
        has_fast_path: False if taking it apart gives other answers than its own forward pass.
        llama: What runs the decoder in place of its own forward pass, if anything does.
    """

    def __init__(
        self, network: Any, chat: ChatFormat, identity: ModelIdentity, device: torch.device
    ) -> None:
        self.network = network
        self.chat = chat
        self.identity = identity
        self.device = device
        self.dtype: torch.dtype = network.get_input_embeddings().weight.dtype
        self.is_precise = self.dtype == torch.float32 and not getattr(
            network, "is_quantized", False
        )
        self.has_fast_path = True
        self._decoder = network.get_decoder()
        self.llama = CpuLlama(self._decoder) if CpuLlama.fits(self._decoder, device) else None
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
        """Ids `start` to `end`, which hold any picture or slot whole.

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
            return Span(ids, embeddings, positions)
        return Span(ids, embeddings, positions, seen, to_device(is_image, self.device))

    def new_cache(self) -> Any:
        return DynamicCache(config=self._text_config)

    def read(self, span: Span, cache: Any) -> torch.Tensor:
        """Add the span to the cache, and return its last token's state, (row, dimension)."""
        if self.llama is not None:
            return self.llama.read(span.embeddings, span.positions, cache)
        return self._hidden(span, cache)[:, -1]

    def states_at(self, span: Span, places: torch.Tensor, cache: Any) -> torch.Tensor:
        """Each row's state at its place in the span, (row, dimension). The cache stays as it is."""
        if self.llama is not None:
            ends = [cache.get_seq_length()]
            return self.llama.states_at(span.embeddings, span.positions, places, cache, ends)
        hidden = self._hidden(span, ReadOnlyCache(cache, len(places)))
        return hidden[torch.arange(len(places), device=self.device), to_device(places, self.device)]

    def _hidden(self, span: Span, cache: Any) -> torch.Tensor:
        """The decoder's last hidden states, (row, token, dimension)."""
        more, vision = {}, self.chat.vision
        if span.pictures is not None and span.is_image is not None and isinstance(vision, Vision):
            more = vision.decoder_inputs(span.pictures, span.is_image, span.embeddings, cache)
        if getattr(self._text_config, "hidden_size_per_layer_input", None):
            # Gemma's E models also embed each id for each layer. A soft token has its stand-in's.
            more["per_layer_inputs"] = self._decoder.get_per_layer_inputs(span.ids)
        outputs = self._decoder(
            inputs_embeds=span.embeddings,
            position_ids=span.positions,
            cache=cache,
            use_cache=True,
            **more,
        )
        return outputs.last_hidden_state.to(self.device)

    def answer_logit(self, hidden: torch.Tensor, answers: tuple[str, str]) -> torch.Tensor:
        """The first answer less the second."""
        first, second = self._finish(self.head_of_answers(hidden, answers)).unbind(-1)
        return first - second

    def head_of_answers(self, hidden: torch.Tensor, answers: tuple[str, str]) -> torch.Tensor:
        """The head's two outputs for the answers. In float32, as two in bfloat16 often tie."""
        return functional.linear(hidden.to(self.device).float(), *self._answer_rows(answers))

    def next_token_logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._finish(self.network.get_output_embeddings()(hidden).to(self.device).float())

    @contextmanager
    def recomputing_layers(self) -> Iterator[None]:
        """Activation checkpointing of our own, as transformers' would drop the cached prefix."""
        layers = [m for m in self._decoder.modules() if isinstance(m, GradientCheckpointingLayer)]
        # Under a device map a layer already has a `forward` of its own, which moves its inputs.
        forwards = {layer: layer.forward for layer in layers}
        for layer, forward in forwards.items():
            layer.forward = partial(checkpoint, forward, use_reentrant=False)
        if self.llama is not None:
            self.llama.recomputes = True
        try:
            yield
        finally:
            if self.llama is not None:
                self.llama.recomputes = False
            for layer, forward in forwards.items():
                layer.forward = forward

    def attach_peft(self, method: str, *, tokens: int, rank: int) -> nn.ParameterList:
        """Add a control's static tokens or LoRA for good, and return their weights in float32."""
        from peft import LoraConfig, TrainableTokensConfig, inject_adapter_in_model

        require(
            len({weight.device for weight in self.network.parameters()}) == 1,
            f"The {method} control needs the model on one device. Drop it, or --device_map.",
        )
        names = {module: name for name, module in self.network.named_modules()}
        if method == "static":
            # Not prompt tuning, whose wrapper drops the positions that a picture needs.
            embedding = names[self.network.get_input_embeddings()]
            config = TrainableTokensConfig(
                token_indices=self.chat.slot_ids(tokens), target_modules=[embedding]
            )
        else:
            # By name: Qwen3.5 has no default targets, and "all-linear" takes the vision tower too.
            linear = [
                names[layer] for layer in self._decoder.modules() if isinstance(layer, nn.Linear)
            ]
            attention = [name for name in linear if "attn" in name or "attention" in name]
            config = LoraConfig(r=rank, lora_alpha=rank, target_modules=attention or linear)
        inject_adapter_in_model(config, self.network)
        trained = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        for parameter in trained:
            parameter.data = parameter.data.float()
        return nn.ParameterList(trained)

    def _rows_of_head(self, answers: tuple[str, str]) -> tuple[torch.Tensor, torch.Tensor | None]:
        head, ids = self.network.get_output_embeddings(), self.chat.ids_of_answers(answers)
        with torch.inference_mode(False), torch.no_grad():  # They are kept for later training too.
            bias = None if head.bias is None else head.bias[ids].to(self.device).float()
            return head.weight[ids].to(self.device).float(), bias

    def _finish(self, logits: torch.Tensor) -> torch.Tensor:
        """What a family does to its head's output: Granite, Cohere, Falcon-H1 and Gemma."""
        config = self._text_config
        scale = 1 / (getattr(config, "logits_scaling", None) or 1)
        for name in ("logit_scale", "lm_head_multiplier"):
            scale *= getattr(config, name, None) or 1
        logits = logits if scale == 1 else logits * scale
        cap = getattr(config, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits
