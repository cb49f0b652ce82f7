"""The second stage: the adapter learns to move the frozen model's answer."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn

from softtape.agent.charts import draw_chart
from softtape.agent.observation import (
    observe,
    store_examples,
)
from softtape.agent.policies import ModelPolicy
from softtape.agent.prompts import PromptBuilder
from softtape.agent.settings import AgentSettings
from softtape.channel.channel import Channel
from softtape.channel.config import ChannelConfig
from softtape.channel.encoder import Encoder
from softtape.channel.facts import fit_fact_scales
from softtape.data.splits import Split
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.prompt import Prompt
from softtape.runtime import Runtime
from softtape.settings import as_json
from softtape.training.examples import ExampleSource
from softtape.training.logs import wandb_run
from softtape.training.settings import Finetune, Logging
from softtape.training.trainer import fit
from softtape_adapter.facts import Fact
from softtape_adapter.finetuning import Finetuning
from softtape_adapter.grounding import Grounded, Grounding, ground
from softtape_adapter.objectives import OBJECTIVES

_STORED_EXAMPLES = 32


def finetune(
    folder: Path,
    split: Split,
    settings: Finetune,
    *,
    encoder: Encoder,
    model: FrozenModel,
    prompts: PromptBuilder,
    words: list[str],
    facts: dict[str, Fact],
    runtime: Runtime,
    logging: Logging,
    seed: int,
) -> None:
    """Leave a channel in `folder`, with its words grounded on any `facts`.

    A peft method alters `model`, and `encoder` stays as it is.
    """
    encoder = copy.deepcopy(encoder)
    config = ChannelConfig(
        model=model.identity,
        seen=encoder.seen.including(split.train, split.validation),
        interval=prompts.interval,
        see=prompts.see,
        chart=prompts.chart,
        template=prompts.template,
        method=settings.method,
        words=words,
        tokens=prompts.soft_tokens,
        rank=settings.rank,
        text_style=prompts.text_style,
    )
    examples = store_examples(split.train, prompts.interval, _STORED_EXAMPLES, seed)
    channel = Channel(config, encoder, model.word_embeddings(words), examples)
    channel.bind(model)
    if prompts.see == "none":
        config.prompt = _fixed_prompt(channel, prompts, model)
    train, validation = (
        ExampleSource(
            panel=panel,
            encoder=encoder,
            prompts=prompts,
            runtime=runtime,
            micro_batch=settings.micro_batch or settings.batch_size,
            seed=(seed, stream),
        )
        for stream, panel in enumerate((split.train, split.validation))
    )

    sample, held_out = (source.sample(settings.probe_examples) for source in (train, validation))

    def fit_probe() -> torch.Tensor:
        states, returns = train.states_and_returns(sample)
        channel.probe.fit(states, returns, *validation.states_and_returns(held_out))
        return states

    def mean_logit() -> float:
        policy = ModelPolicy(
            model=PrefixCachedLM(model), prompts=prompts, settings=AgentSettings(), channel=channel
        )
        return float(policy.logits(observe(examples, prompts.interval)).mean())

    states, objectives = fit_probe(), OBJECTIVES[settings.objective]
    if channel.adapter is not None:
        channel.adapter.set_scales(states)
    if channel.adapter is not None and facts:
        values = train.fact_values(facts, sample)
        config.facts, config.fact_scales = facts, fit_fact_scales(facts, values)
        grounding = Grounding(facts, config.fact_scales, words, config.tokens)
        ground(channel.adapter, states, grounding.targets(values), seed)
        objectives = [Grounded(each, grounding, settings.grounding) for each in objectives]
    config.offset = mean_logit()  # so that training starts undecided
    module = Finetuning(
        teacher=_Teacher(
            copy.deepcopy(encoder) if settings.unfreeze_encoder else encoder, channel.probe
        ),
        encoder=encoder.requires_grad_(settings.unfreeze_encoder),
        adapter=channel.adapter,
        inner=channel.peft_weights,
        logit=_Logit(model, settings, channel.offset),
        steps=settings.steps,
        objectives=objectives,
        learning_rate=settings.peak_rate,
        exposure_weight=settings.exposure_penalty,
    )
    logged = as_json(settings) | {"seed": seed, "model": str(model.identity), "see": prompts.see}
    with wandb_run(logging, folder, logged) as wandb:
        fit(
            module,
            lambda step: train.batch(step, settings.batch_size),
            validation=[validation.batch(0, settings.validation_examples)],
            schedule=settings,
            runtime=runtime,
            folder=folder,
            description="Fine-tuning adapter",
            wandb=wandb,
        )
        channel.to(runtime.device)
        if settings.unfreeze_encoder:
            fit_probe()
        config.mean_logit = mean_logit()
        if wandb is not None:
            wandb.log(_wandb_media(channel, prompts))
    runtime.write(lambda: channel.save(folder))


def _fixed_prompt(channel: Channel, prompts: PromptBuilder, model: FrozenModel) -> list[str]:
    example = next(observe(channel.examples, prompts.interval))
    prompt = prompts.build(example, prompts.pictures(example))[0]
    after = "".join(part for part in prompt.parts if isinstance(part, str))
    return [model.chat.opening + prompt.history, after + model.chat.closing]


class _Teacher(nn.Module):
    """The probe on its own copy of the encoder, so its labels stay put if the encoder trains."""

    def __init__(self, encoder: nn.Module, probe: nn.Module) -> None:
        super().__init__()
        self.state, self.probe = encoder, probe  # Checkpoints have these names as prefixes.

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.probe(self.state(*inputs))


class _Logit:
    """The model's long less flat, less the offset, as a function of the soft tokens."""

    def __init__(self, model: FrozenModel, settings: Finetune, offset: float) -> None:
        self._model = PrefixCachedLM(model, keep_history=settings.method != "lora")
        self._layers = (
            model.recomputing_layers if settings.activation_checkpointing else nullcontext
        )
        self._offset = offset

    def __call__(self, tokens: torch.Tensor | None, prompts: Sequence[Prompt]) -> torch.Tensor:
        with self._layers():
            return self._model.logits(prompts, tokens) - self._offset


def _wandb_media(channel: Channel, prompts: PromptBuilder) -> dict[str, Any]:
    import wandb

    days = list(observe(channel.examples, prompts.interval))
    charts = [draw_chart(prompts.chart, d.prices[0], d.volumes[0], d.day_minutes) for d in days]
    media: dict[str, Any] = {"sample_charts": [wandb.Image(chart) for chart in charts]}
    if channel.config.method == "words":
        weights = torch.cat([channel.word_weights(day.prices) for day in days]).mean(0)
        media["word_weights"] = wandb.Table(
            columns=["word", *(f"token {number + 1}" for number in range(len(weights)))],
            data=[
                [word, *row] for word, row in zip(channel.words, weights.T.tolist(), strict=True)
            ],
        )
    return media
