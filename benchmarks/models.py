"""What the benchmarks of the language model share: their inputs, and the transformers baselines."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoModelForImageTextToText, DynamicCache

from benchmarks.harness import Comparison
from softtape.agent.policies import ModelPolicy
from softtape.agent.rollout import play_batch
from softtape.agent.settings import AgentSettings
from softtape.data.grid import build_panel
from softtape.data.panel import Panel
from softtape.data.simulator import Simulation, simulate
from softtape.llm.local.chat import shared_length
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.loading import load_model
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.prompt import Answer, Prompt
from softtape.llm.settings import DEFAULT_MODEL, ModelSettings
from softtape.prompts.builder import PromptBuilder, read_template
from softtape_adapter.channel import Channel
from softtape_charts import ChartConfig
from tests.llm.plain import picture_inputs


def plain_network() -> Any:
    """The real small model, as transformers loads it."""
    network = AutoModelForImageTextToText.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
    return network.requires_grad_(False)


class PlainModel:
    """One batched transformers pass over whole prompts, keeping the last position's logits."""

    def __init__(self, model: FrozenModel, network: Any) -> None:
        self.chat, self.network = model.chat, network.requires_grad_(False)

    def logits(self, prompts: Sequence[Prompt], tokens: torch.Tensor | None = None) -> torch.Tensor:
        rows = [self.chat.encode(prompt) for prompt in prompts]
        ids = torch.tensor([row.ids for row in rows], device=self.network.device)
        if rows[0].picture is not None:
            each = [picture_inputs(self.chat.vision, row.picture) for row in rows]
            inputs = {
                name: torch.cat([one[name] for one in each]).to(ids.device) for name in each[0]
            }
            inputs |= {"input_ids": ids, **self.chat.vision.token_types(ids)}
        else:
            embeddings = self.network.get_input_embeddings()(ids)
            if tokens is not None:
                slot = rows[0].slot
                before, after = embeddings[:, : slot.start], embeddings[:, slot.stop :]
                embeddings = torch.cat([before, tokens.to(embeddings), after], 1)
            inputs = {"inputs_embeds": embeddings}
            self.network.base_model.rope_deltas = None  # Qwen keeps its last picture's offsets.
        logits = self.network(**inputs, logits_to_keep=1, use_cache=False).logits.float()
        long, flat = logits[:, -1, self.chat.answer_ids].unbind(-1)
        return long - flat

    @torch.no_grad()
    def decide(self, prompts: Sequence[Prompt], *, tokens: Any = None, **_: Any) -> list[Answer]:
        return [Answer(logit=logit) for logit in self.logits(prompts, tokens).tolist()]


class CachedModel:
    """Transformers as a competent user calls it: batched, last logits only, the history cached.

    The prefix that all rows share is read once. Each call is then one pass over the history's new
    tokens and the question, after which the question is cropped from the cache.
    """

    def __init__(self, model: FrozenModel, network: Any) -> None:
        self._chat, self._network = model.chat, network
        self._cache: Any = None

    def logits(self, prompts: Sequence[Prompt], tokens: torch.Tensor | None = None) -> torch.Tensor:
        rows = [self._chat.encode(prompt) for prompt in prompts]
        ids, history = torch.tensor([row.ids for row in rows]), min(row.history for row in rows)
        if self._cache is None:
            shared = shared_length([row.ids[:history] for row in rows])
            self._cache = DynamicCache(config=self._network.config.get_text_config())
            self._network.get_decoder()(input_ids=ids[:1, :shared], cache=self._cache)
            self._cache.batch_repeat_interleave(len(rows))
        held, slot = self._cache.get_seq_length(), rows[0].slot
        embeddings = self._network.get_input_embeddings()(ids[:, held:])
        if tokens is not None:
            embeddings[:, slot.start - held : slot.stop - held] = tokens
        # With a mask, transformers would otherwise copy the keys for each head of a group.
        with patch.dict(os.environ, TRANSFORMERS_SDPA_FORCE_GQA="1"):
            output = self._network.get_decoder()(inputs_embeds=embeddings, cache=self._cache)
        # `logits_to_keep=1` would read the whole head once for each row.
        logits = self._network.get_output_embeddings()(output.last_hidden_state[:, -1])
        self._cache.crop(history - ids.shape[1])
        for layer in self._cache.layers:
            layer.keys, layer.values = layer.keys.detach(), layer.values.detach()
        long, flat = logits[:, self._chat.ids_of_answers(prompts[0].answers)].unbind(-1)
        return long - flat

    @torch.inference_mode()
    def decide(self, prompts: Sequence[Prompt], *, tokens: Any = None, **_: Any) -> list[Answer]:
        return [Answer(logit=logit) for logit in self.logits(prompts, tokens).tolist()]


def stock_days(count: int) -> Panel:
    return build_panel(simulate(Simulation(symbols=count, dates=1), seed=0))


def prompt_builder(see: str, interval: int, *, in_reply: bool = False) -> PromptBuilder:
    tokens = 2 if see == "none" else 0
    return PromptBuilder(
        template=read_template(None),
        see=see,
        interval=interval,
        chart=ChartConfig(),
        soft_tokens=tokens,
        in_reply=in_reply,
    )


def rollout(
    days: Panel, model: Any, asked: PromptBuilder, channel: Channel | None = None
) -> np.ndarray:
    """Both sides go through the whole rollout loop, and differ only in how the model is asked."""
    policy = ModelPolicy(model=model, prompts=asked, settings=AgentSettings(), channel=channel)
    return play_batch(days, policy, interval=asked.interval, seed=0)["logit"].to_numpy()


def check_logits(ours: np.ndarray, plain: np.ndarray) -> None:
    assert plain.std() > 0.02, "the logits hardly vary, so agreeing on them shows nothing"
    np.testing.assert_allclose(ours, plain, atol=2e-3)


def forward_flops(model: FrozenModel, work: Callable[[], Any]) -> float:
    """Count the FLOPs of the linear layers that `work` runs. This also warms the model up."""
    counted = []

    def count(layer: torch.nn.Linear, inputs: Any, output: torch.Tensor) -> None:
        counted.append(2 * output.numel() * layer.in_features)

    layers = [layer for layer in model.network.modules() if isinstance(layer, torch.nn.Linear)]
    hooks = [layer.register_forward_hook(count) for layer in layers]
    work()
    for hook in hooks:
        hook.remove()
    return float(sum(counted))


def against_cached(
    work: Callable[..., Callable[[Any], Any]],
    check: Callable[[Any, Any], None],
    setting: str,
    *,
    in_reply: bool,
    passes: int = 1,
    repeats: int = 3,
) -> Comparison:
    """Compare a channel's `work` on our fast path with transformers that caches the prefix.

    Each decision costs the baseline seven tokens after that prefix. It costs us the same, or four
    with the soft tokens `in_reply`. Our answer is checked against transformers' on our own prompt.
    `passes` is 2 with a backward pass, which costs a frozen layer as much as its forward pass.
    """
    model, network = load_model(ModelSettings()), plain_network()
    own = work(model, in_reply=in_reply)
    ours = partial(own, PrefixCachedLM(model))
    baseline = partial(work(model, in_reply=False), CachedModel(model, network))
    # Each side reads its prefix before it is timed, as it would once for a whole run.
    ours()
    expected = baseline()
    if in_reply:
        expected = own(CachedModel(model, network))
    return Comparison(
        ours=ours,
        baseline=baseline,
        check=lambda found, _: check(found, expected),
        setting=f"{setting}, float32, {'four' if in_reply else 'seven'} tokens against seven",
        floor=1.6 if in_reply else 1,
        repeats=repeats,
        flops=passes * forward_flops(model, ours),
    )
