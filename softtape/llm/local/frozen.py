"""The frozen network, taken apart: embeddings, the text decoder, and the answer rows of its head.

Pictures and soft tokens are placed among the embeddings here, and positions are always given, so
the network's own merging, which keeps state between calls in Qwen3.5, never runs.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache
from transformers.modeling_layers import GradientCheckpointingLayer

from softtape.errors import SofttapeError, require
from softtape.llm.local.caches import ReadOnlyCache
from softtape.llm.local.chat import ChatFormat, Tokenised
from softtape.llm.prompt import Prompt
from softtape.llm.settings import ModelIdentity


class FrozenModel:
    """Not an `nn.Module`, so that no checkpoint, optimiser or gradient exchange can find it."""

    def __init__(self, network: Any, chat: ChatFormat, identity: ModelIdentity) -> None:
        self.network = network
        self.chat = chat
        self.identity = identity
        self.device: torch.device = network.device
        self._decoder = network.get_decoder()
        self._text_config = network.config.get_text_config()

    def word_embeddings(self, words: Sequence[str]) -> torch.Tensor:
        """(word, dimension) in float32; a word of several pieces takes their mean."""
        pieces = [torch.tensor(self.chat.word_ids(word)) for word in words]
        return torch.stack([self.embed_ids(ids).float().mean(0) for ids in pieces]).cpu()

    def embed_ids(self, ids: torch.Tensor) -> torch.Tensor:
        return self.network.get_input_embeddings()(ids.to(self.device))

    def embed(
        self, rows: Sequence[Tokenised], start: int, end: int, tokens: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Embeddings and positions of ids `start` to `end`, which hold any picture or slot whole.

        Short rows are padded on the right, which a causal model cannot see from their last token.
        """
        limit = getattr(self._text_config, "max_position_embeddings", None) or end
        require(end <= limit, f"A prompt has {end} tokens, and the model reads at most {limit}.")
        filler = self.chat.answer_ids[:1]
        ids = torch.tensor([(row.ids + filler * (end - len(row.ids)))[:end] for row in rows])
        embeddings = self.embed_ids(ids[:, start:])  # (row, token, dimension)
        positions = None
        if (vision := self.chat.vision) and (is_image := ids == vision.image_token_id).any():
            pictures = [row.picture for row in rows if row.picture is not None]
            seen = vision.embed(pictures).to(embeddings.dtype)
            embeddings = embeddings.index_put((is_image[:, start:].to(self.device),), seen)
            positions = vision.positions(ids, pictures)
        if tokens is not None:
            places = torch.tensor([list(row.slot) for row in rows], device=self.device) - start
            each = torch.arange(len(rows), device=self.device)[:, None]
            embeddings = embeddings.index_put((each, places), tokens.to(embeddings))
        if positions is None:
            positions = torch.arange(end).expand(len(rows), end)
        return embeddings, positions[..., start:].to(self.device)

    def new_cache(self) -> Any:
        return DynamicCache(config=self._text_config)

    def hidden(self, embeddings: torch.Tensor, positions: torch.Tensor, cache: Any) -> torch.Tensor:
        """The decoder's last hidden states, (row, token, dimension)."""
        outputs = self._decoder(
            inputs_embeds=embeddings, position_ids=positions, cache=cache, use_cache=True
        )
        return outputs.last_hidden_state

    def answer_logit(self, hidden: torch.Tensor, answers: tuple[str, str]) -> torch.Tensor:
        """The first answer less the second. In float32, because two bfloat16 logits often tie."""
        head, ids = self.network.get_output_embeddings(), self.chat.ids_of_answers(answers)
        bias = None if head.bias is None else head.bias[ids].float()
        logits = functional.linear(hidden.float(), head.weight[ids].float(), bias)
        first, second = self._finish(logits).unbind(-1)
        return first - second

    def next_token_logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._finish(self.network.get_output_embeddings()(hidden).float())

    @contextmanager
    def recomputing_layers(self) -> Iterator[None]:
        """Activation checkpointing of our own, as transformers' would drop the cached prefix."""
        layers = [m for m in self._decoder.modules() if isinstance(m, GradientCheckpointingLayer)]
        for layer in layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward

    def attach_peft(self, method: str, *, tokens: int, rank: int) -> nn.ParameterList:
        """Add a control's static tokens or LoRA for good, and return their weights in float32."""
        from peft import LoraConfig, TrainableTokensConfig, inject_adapter_in_model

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

    @torch.no_grad()
    def check_against_plain_pass(self) -> None:
        """Refuse an architecture on which the shortcuts would give other answers than the model."""
        row = self.chat.encode(Prompt("Prices rose, and then fell. Long or Flat?"))
        refusal = f"The model {self.identity} cannot run in process; put it behind --server.url."
        middle, end = len(row.ids) // 2, len(row.ids)
        try:
            plain = self.network(input_ids=torch.tensor([row.ids], device=self.device)).logits
            cache = self.new_cache()
            self.hidden(*self.embed([row], 0, middle, None), cache)
            hidden = self.hidden(*self.embed([row], middle, end, None), ReadOnlyCache(cache, 1))
            fast, plain = self.next_token_logits(hidden[0, -1]), plain[0, -1].float()
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            raise SofttapeError(f"{refusal} ({error})") from error
        tolerance = 1e-3 if hidden.dtype == torch.float32 else 0.15
        require((fast - plain).norm() <= tolerance * plain.norm(), refusal)

    def _finish(self, logits: torch.Tensor) -> torch.Tensor:
        cap = getattr(self._text_config, "final_logit_softcapping", None)  # Gemma
        return cap * torch.tanh(logits / cap) if cap else logits
