"""The second stage: the adapter learns to move the frozen model's answer."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from softtape.agent.examples import observe, store_examples
from softtape.agent.model_policy import ModelPolicy
from softtape.agent.prompts import PromptBuilder
from softtape.agent.settings import AgentSettings
from softtape.channel.channel import Channel, save_channel
from softtape.channel.config import ChannelConfig, SeenDates
from softtape.channel.encoder import State
from softtape.data.splits import Split
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.prompt import Prompt
from softtape.training.batches import ExampleSource
from softtape.training.cluster import Cluster
from softtape.training.logs import wandb_run
from softtape.training.settings import Finetune, Logging
from softtape.training.trainer import fit
from softtape_adapter.finetuning import Finetuning
from softtape_charts.renderer import ChartRenderer

_STORED_EXAMPLES = 32


def finetune(
    folder: Path,
    split: Split,
    settings: Finetune,
    *,
    state: State,
    seen: SeenDates,
    model: FrozenModel,
    context: PromptBuilder,
    words: list[str],
    cluster: Cluster,
    logging: Logging,
    seed: int,
) -> None:
    """Leave a channel in `folder`. A peft method alters `model`."""
    torch.manual_seed(seed)
    design = ChannelConfig(
        model=model.identity,
        seen=seen.including(split.train, split.validation),
        interval=context.interval,
        see=context.see,
        chart_size=context.chart_size,
        template=context.template,
        method=settings.method,
        words=words,
        tokens=context.soft_tokens,
        rank=settings.rank,
    )
    examples = store_examples(split.train, context.interval, _STORED_EXAMPLES, seed)
    channel = Channel(design, state, model.word_embeddings(words), examples)
    channel.bind(model)
    if context.see == "none":
        design.prompt = _fixed_prompt(channel, context, model)
    train, validation = (
        ExampleSource(
            panel=panel,
            state=state,
            context=context,
            cluster=cluster,
            micro_batch=settings.micro_batch or settings.batch_size,
            seed=(seed, stream),
        )
        for stream, panel in enumerate((split.train, split.validation))
    )

    def fit_probe() -> torch.Tensor:
        states, returns = train.states_and_returns(settings.probe_examples)
        channel.probe.fit(states, returns, *validation.states_and_returns(settings.probe_examples))
        return states

    def mean_logit() -> float:
        policy = ModelPolicy(
            model=PrefixCachedLM(model), context=context, settings=AgentSettings(), channel=channel
        )
        return float(policy.logits(observe(examples, context.interval)).mean())

    states = fit_probe()
    if channel.adapter is not None:
        channel.adapter.set_scales(states)
    design.offset = mean_logit()  # so that training starts undecided
    module = Finetuning(
        teacher=_Teacher(copy.deepcopy(state), channel.probe),
        encoder=state.requires_grad_(settings.unfreeze_encoder),
        adapter=channel.adapter,
        inner=channel.peft_weights,
        logit=_Logit(model, settings, channel.offset),
        steps=settings.steps,
        taught_steps=settings.taught_steps,
        learning_rate=settings.peak_rate,
        exposure_weight=settings.exposure_penalty,
    )
    config = asdict(settings) | {"seed": seed, "model": str(model.identity), "see": context.see}
    with wandb_run(logging, folder, config) as wandb:
        fit(
            module,
            lambda step: train.batch(step, settings.batch_size),
            validation=[validation.batch(0, settings.validation_examples)],
            schedule=settings,
            cluster=cluster,
            folder=folder,
            description="Fine-tuning adapter",
            wandb=wandb,
        )
        channel.to(cluster.device)
        if settings.unfreeze_encoder:
            fit_probe()
        design.mean_logit = mean_logit()
        if wandb is not None:
            wandb.log(_wandb_media(channel, context))
    cluster.write(lambda: save_channel(folder, channel))


def _fixed_prompt(channel: Channel, context: PromptBuilder, model: FrozenModel) -> list[str]:
    example = next(observe(channel.examples, context.interval))
    prompt = context.prompts(example, context.pictures(example))[0]
    after = "".join(part for part in prompt.parts if isinstance(part, str))
    return [model.chat.opening + prompt.history, after + model.chat.closing]


class _Teacher(nn.Module):
    """The probe on its own copy of the encoder, so its labels stay put if the encoder trains."""

    def __init__(self, state: nn.Module, probe: nn.Module) -> None:
        super().__init__()
        self.state, self.probe = state, probe

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.probe(self.state(*inputs))


class _Logit:
    def __init__(self, model: FrozenModel, settings: Finetune, offset: float) -> None:
        self._reader = PrefixCachedLM(model, keep_history=settings.method != "lora")
        self._layers = (
            model.recomputing_layers if settings.activation_checkpointing else nullcontext
        )
        self._offset = offset

    def __call__(self, tokens: torch.Tensor | None, prompts: Sequence[Prompt]) -> torch.Tensor:
        with self._layers():
            return self._reader.logits(prompts, tokens) - self._offset


def _wandb_media(channel: Channel, context: PromptBuilder) -> dict[str, Any]:
    import wandb

    renderer = ChartRenderer(context.chart_size)
    days = list(observe(channel.examples, context.interval))
    charts = [renderer.render(d.prices[0], d.volumes[0], day_minutes=d.day_minutes) for d in days]
    media: dict[str, Any] = {"sample_charts": [wandb.Image(chart) for chart in charts]}
    if channel.design.method == "words":
        weights = torch.cat([channel.word_weights(day.prices) for day in days]).mean(0)
        media["word_weights"] = wandb.Table(
            columns=["word", *(f"token {number + 1}" for number in range(len(weights)))],
            data=[
                [word, *row] for word, row in zip(channel.words, weights.T.tolist(), strict=True)
            ],
        )
    return media
