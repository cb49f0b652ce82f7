"""Fine-tuning: the adapter learns to move the frozen model's answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler

from softtape import progress
from softtape.errors import require
from softtape.llm.local.frozen import FrozenModel
from softtape.runtime import own_torch_state
from softtape.trainer import log_step, planned_steps, with_schedule
from softtape_adapter.batches import AdapterDataModule, Batch
from softtape_adapter.calibration import Calibration
from softtape_adapter.channel import Channel, ChannelConfig, open_model
from softtape_adapter.grounding import Grounding, why_not_grounded
from softtape_adapter.passes import SharedModel
from softtape_adapter.signed import LeastSquares, Wordings, start_signed
from softtape_adapter.tasks import DecisionTask, InstructionTask, QuestionTask, Task, phases_of
from softtape_adapter.words import read_words

WARMUP_SHARE = 0.05
ENCODER_RATE = 0.1  # of the adapter's, if the encoder trains too

_OFFSET_EXAMPLES = 32


class AdapterModule(LightningModule):
    """Trains a new channel through a frozen language model, under any `lightning.Trainer`.

    Making one loads the model, and grounds the words on facts about the day, which takes seconds.
    The model is in no checkpoint and no gradient exchange.

    Args:
        data: The examples, their encoder, and the `finetune` settings.
        model: The frozen model's Hugging Face name or folder. By default it is SmolVLM-256M.
        **loading: How to load it, as `train_adapter` takes it: revision, random_weights,
            accelerator, precision, quantize, device_map and hub_kernels.

    Attributes:
        channel: The channel that is trained.

    Example:
        >>> data = softtape.AdapterDataModule(bars, encoder=encoder, finetune=dict(steps=80))
        >>> module = softtape.AdapterModule(data)
        >>> lightning.Trainer(max_epochs=1).fit(module, data)
        >>> softtape.evaluate(bars, adapter=module.channel).verdict
    """

    def __init__(self, data: AdapterDataModule, model: Any = None, **loading: Any) -> None:
        super().__init__()
        self._data, self.settings = data, data.settings
        frozen = open_model(model, loading, to_alter=self.settings.uses_peft)
        self._model = SharedModel(frozen, self.settings)
        with own_torch_state(data.seed, frozen.device):
            self.channel = _new_channel(data, frozen)
            self.grounding = _ground(self.channel, data, frozen)
            self._phases = phases_of(self.settings, grounded=bool(self.channel.config.facts))
            self._centre_decisions()  # so that training starts undecided
        self._asked_decisions = False
        self._frozen: list[torch.Tensor] = []
        # Least squares only gains from more wordings, whatever a validation of decisions says.
        self.keeps_last_weights = self.channel.config.signed

    def forward(self, batch: Batch, tasks: Sequence[Task]) -> dict[str, torch.Tensor]:
        """The batch's "loss", and other measures to log."""
        tokens = self.channel.speak(self._states(batch))
        rng = np.random.default_rng(batch.seed)
        losses, measures = [], {}
        for task in tasks:
            prompts, targets = task.ask(batch, rng)
            require(len(prompts) == len(batch), "A task must ask one prompt for each example.")
            logits = self._model.logits(prompts, tokens and tokens.embeddings).to(self.device)
            if all(prompt.is_decision for prompt in prompts):
                logits, self._asked_decisions = logits - self.channel.offset, True
                measures = _describe_decisions(logits, batch)
            losses.append(task.loss(logits, targets))
        if self.grounding and tokens and tokens.word_weights is not None:
            facts = torch.stack(list(batch.facts.values()), dim=1)
            losses.append(self.settings.grounding * self.grounding.loss(tokens.word_weights, facts))
        require(
            all(isinstance(loss, torch.Tensor) and loss.ndim == 0 for loss in losses),
            "A loss must be a tensor of one number, such as a mean over the examples.",
        )
        return {"loss": torch.stack(losses).sum(), **measures}

    def training_step(self, batch: Batch, batch_index: int) -> torch.Tensor:
        if self.channel.config.signed:
            measures = {"loss": self._show_wordings(batch)}
        else:
            phase = ((self.global_step + 1) * len(self._phases) - 1) // self._steps
            measures = self(batch, self._phases[min(phase, len(self._phases) - 1)])
        log_step(self, measures)
        return measures["loss"]

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        # Always the last phase's tasks, so that all validations of a run can be compared. The
        # model's cache outlives this step, so it must not be filled in inference mode.
        with torch.inference_mode(False), torch.no_grad():
            if self.channel.config.signed:
                self._centre_decisions()
            measures = self(batch, self._phases[-1])
        self.log_dict({f"validation/{k}": value for k, value in measures.items()}, batch_size=1)

    def on_train_epoch_start(self) -> None:
        self._model.start_afresh()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        channel, rate = self.channel, self.settings.peak_rate
        if channel.adapter is not None and channel.config.signed:
            facts, ridge = len(channel.config.facts), self.settings.ridge
            self._least_squares = LeastSquares(channel.adapter, facts, ridge)
            return self._least_squares
        trained = channel.peft_weights if channel.adapter is None else channel.adapter
        groups: list[dict[str, Any]] = [{"params": list(trained.parameters())}]
        if self.settings.unfreeze_encoder:
            groups.append({"params": list(channel.encoder.parameters()), "lr": ENCODER_RATE * rate})
        optimizer = torch.optim.AdamW(groups, lr=rate, weight_decay=0)
        self._steps = planned_steps(self.trainer)
        return with_schedule(optimizer, "linear", self._steps, int(WARMUP_SHARE * self._steps))

    def setup(self, stage: str) -> None:
        """Freeze what does not train for the fit alone, so that it has gradients afterwards.

        A signed adapter's first layer gives the facts, and stays as it is.
        """
        encoder, adapter = self.channel.encoder, self.channel.adapter
        encoder.train(self.settings.unfreeze_encoder)
        frozen = [] if self.settings.unfreeze_encoder else [*encoder.parameters()]
        frozen += [*adapter.down.parameters()] if adapter and adapter.signed else []
        if stage == "fit":
            self._frozen = [
                weight.requires_grad_(False) for weight in frozen if weight.requires_grad
            ]

    def on_fit_end(self) -> None:
        """Bring what the channel stores beside its weights up to date with them."""
        channel, data = self.channel.eval().to(self._model.device), self._data
        for weight in self._frozen:
            weight.requires_grad_(True)
        if self.settings.unfreeze_encoder:
            channel.probe.load_state_dict(data.fit_probe(channel.encoder).state_dict())
            channel.calibration = _calibration(data)
        if channel.config.signed or not self._asked_decisions:  # No loss held the offset right.
            self._centre_decisions()
        if channel.adapter is not None:  # No server can play the other controls.
            channel.config.mean_logit = channel.mean_logit(self._model.reader)

    def _states(self, batch: Batch) -> torch.Tensor:
        if batch.inputs is None:
            return batch.states
        return self.channel.encoder.states(batch.inputs, batch.ends[:, None])[:, 0]

    def _show_wordings(self, batch: Batch) -> torch.Tensor:
        """Hand least squares a new wording from each task, and return their loss before that."""
        assert self.channel.adapter is not None
        tasks: list[Task] = [DecisionTask()]
        tasks += [QuestionTask()] * self.settings.questions
        tasks += [InstructionTask()] * self.settings.instructions
        tokens = self.channel.adapter(batch.states).embeddings
        rng = np.random.default_rng(batch.seed)
        prompts, targets = zip(*(task.ask(batch, rng) for task in tasks), strict=True)
        # Every example has the same prompt, so one pass for each task is enough.
        some = tokens.repeat(len(tasks), 1, 1)[: len(tasks)]
        wordings = Wordings(tasks, targets, self._model.slopes([own[0] for own in prompts], some))
        self._least_squares.add(wordings, batch.states)
        return wordings.loss(tokens)

    @torch.no_grad()
    def _centre_decisions(self) -> None:
        """Make the offset the mean logit of a few training examples.

        A signed adapter's logit follows the probe's forecast, so the examples' luck is taken out.
        """
        batch = self._data.first_examples(_OFFSET_EXAMPLES).to(self.channel.encoder.device)
        tokens = self.channel.speak(self._states(batch))
        logits = self._model.logits(batch.prompts, tokens and tokens.embeddings, shared=False)
        self.channel.config.offset = logits.mean().item()
        if self.channel.config.signed:
            line = np.polyfit(batch.forecasts.tolist(), logits.tolist(), 1)
            self.channel.config.offset = line[1].item()


def _new_channel(data: AdapterDataModule, model: FrozenModel) -> Channel:
    settings, prompts, encoder = data.settings, data.prompts, data.encoder
    encoder.seen = encoder.seen.including(data.split.train, data.split.validation)
    config = ChannelConfig(
        model=model.identity,
        interval=prompts.interval,
        see=prompts.see,
        chart=prompts.chart,
        text_style=prompts.text_style,
        template=prompts.template,
        in_reply=prompts.in_reply,
        method=settings.method,
        words=read_words(settings.words),
        tokens=prompts.soft_tokens,
        rank=settings.rank,
        labels=getattr(settings.labels, "__name__", "a function") if settings.labels else None,
        horizon=data.horizon,
    )
    if prompts.see == "none":
        (prompt,) = data.first_examples(1).prompts
        config.prompt = list(model.chat.around_slot(prompt))
    channel = Channel(config, encoder, model.word_embeddings(config.words), _calibration(data))
    channel.probe.load_state_dict(data.probe.state_dict())
    if channel.adapter is not None:
        channel.adapter.set_scales(data.train.states)
    channel.bind(model)
    return channel.to(model.device)


def _calibration(data: AdapterDataModule) -> Calibration:
    return Calibration.of(data.split.train, data.encoder, data.prompts.interval, data.seed)


def _ground(channel: Channel, data: AdapterDataModule, model: FrozenModel) -> Grounding | None:
    """Teach the new adapter to say the facts, unless the settings or the words rule that out.

    Returns what keeps a softmax's words true while it trains.
    """
    config, settings = channel.config, data.settings
    if channel.adapter is None or not settings.grounding:
        return None
    if cause := why_not_grounded(settings, data.facts, config.words, channel.encoder.hidden):
        progress.remark(f"Grounding is off, as {cause}.")
        return None
    config.facts, config.fact_scales = dict(data.facts), data.fact_scales
    first = slice(settings.probe_examples)
    states, values = data.train.states[first], data.standardised(data.train.facts[first])
    if settings.is_signed(config.see):
        config.signed = True
        start_signed(
            channel.adapter,
            states,
            values,
            facts=data.facts,
            probe=data.probe,
            words=config.words,
            resting=settings.resting,
        )
        return None
    grounding = Grounding(data.facts, config.words, config.tokens).to(channel.adapter.basis.device)
    grounding.teach(channel.adapter, states, values, data.seed)
    return grounding


def _describe_decisions(logits: torch.Tensor, batch: Batch) -> dict[str, torch.Tensor]:
    is_long = logits > 0
    agreement = (is_long == (batch.forecasts > 0)).float().mean()
    return {"exposure": is_long.float().mean(), "agreement_with_probe": agreement}
