"""The examples that the adapter trains on. An example is one decision on a training date.

Whatever no training step changes is computed once: labels, facts, the probe's forecasts and a
frozen encoder's states. During a fit they stay on the device, and a step only gathers rows there.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from softtape.data.labels import change_bps
from softtape.data.panel import OPEN, Panel
from softtape.data.splits import SplitSettings
from softtape.errors import SofttapeError, require
from softtape.flags import settings_from
from softtape.llm.local.memory import room
from softtape.llm.prompt import Picture, Prompt
from softtape.prompts.builder import PromptBuilder, ViewSettings
from softtape.prompts.observation import Observation, draw_decisions, lone_observation
from softtape.runtime import to_device
from softtape.trainer import StepData, as_split, own_share
from softtape_adapter.facts import FACTS, fit_fact_scales, measure_facts, read_facts
from softtape_adapter.probe import Probe
from softtape_adapter.settings import Finetune
from softtape_encoder.encoder import Encoder, OwnEncoder, as_array
from softtape_encoder.loading import load_encoder

_MOST_EXAMPLES = 1_000_000  # unless the probe is to be fitted on more
_HELD_SHARE = 0.25  # of a GPU's room. Larger tables stay on the host.


@dataclass(frozen=True, kw_only=True, eq=False)
class Batch:
    """The examples of one step, over all devices. Every tensor has a row for each example.

    Attributes:
        prompts: The prompts that ask for Long or Flat.
        labels: The return over the horizon in bps, or what `finetune.labels` gave.
        excess: The labels less their neutral level. That is zero for returns, and the mean on
            training dates for your own labels.
        forecasts: The probe's forecasts of the labels, standardised on training dates.
        facts: Each fact about the day so far, by name, standardised on training dates.
        states: The encoder's states, as they were before training.
        inputs: What the encoder reads of each example's day, if the encoder trains.
        ends: Each example's completed minutes, on the host.
    """

    prompts: list[Prompt]
    labels: torch.Tensor
    excess: torch.Tensor
    forecasts: torch.Tensor
    facts: Mapping[str, torch.Tensor]
    states: torch.Tensor
    inputs: torch.Tensor | None
    ends: torch.Tensor
    seed: tuple[int, ...]
    _builder: PromptBuilder
    _shown: Sequence[tuple[Observation, Picture | None]]  # one for all, if no prompt varies

    def __len__(self) -> int:
        return len(self.ends)

    def question(self, text: str, answers: tuple[str, str]) -> list[Prompt]:
        """A prompt for each example that asks `text`, with the market shown as for a decision."""
        asked = (self._builder.ask(text, seen, [picture])[0] for seen, picture in self._shown)
        prompts = [replace(prompt, answers=(answers[0], answers[1])) for prompt in asked]
        return prompts * (len(self) // len(prompts))

    def strategy(self, text: str) -> list[Prompt]:
        """A prompt for each example that asks whether a strategy's rule is met. Long is first."""
        prompts = [self._builder.ask_if_met(text, seen, [chart])[0] for seen, chart in self._shown]
        return prompts * (len(self) // len(prompts))

    def to(self, device: torch.device, **_: Any) -> "Batch":
        names = ("labels", "excess", "forecasts", "states", "inputs")
        tensors = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        moved: dict[str, Any] = {name: to_device(each, device) for name, each in tensors.items()}
        facts = {name: to_device(each, device) for name, each in self.facts.items()}
        return replace(self, facts=facts, **moved)


@dataclass(frozen=True, eq=False)
class Examples:
    """A seeded sample of one panel's decisions, in random order."""

    days: Panel
    rows: np.ndarray  # (example,) stock-days of the panel
    ends: np.ndarray  # (example,) completed minutes
    labels: torch.Tensor
    states: torch.Tensor
    facts: np.ndarray  # (example, fact)


class AdapterDataModule(StepData):
    """Decisions for fine-tuning, drawn from the training dates. An epoch is `finetune.steps`.

    Args:
        bars: Minute bars: a path, a frame, `Bars`, or a panel.
        encoder: A pretrained encoder, its folder, or your own module or function. It is copied.
        finetune: The adapter's size and how it is fine-tuned, as a dict or a `Finetune`.
        split: How the dates are cut, as a dict or a `SplitSettings`. Test dates are never read.
        seed: The seed of the starting weights and of every draw.
        workers: How many workers prepare batches ahead.
        device: Where the encoder computes its states. By default it stays where it is.
        **view: What the prompt shows, as `train_adapter` takes it: see, interval, chart_size,
            chart_style, text_style and prompt.

    Example:
        >>> data = softtape.AdapterDataModule(bars, encoder=encoder, finetune=dict(steps=80))
    """

    def __init__(
        self,
        bars: Any,
        *,
        encoder: Any,
        finetune: Finetune | Mapping[str, Any] | None = None,
        split: SplitSettings | Mapping[str, Any] | None = None,
        seed: int = 0,
        workers: int = 0,
        device: torch.device | str | None = None,
        **view: Any,
    ) -> None:
        self.settings = settings = settings_from(Finetune, finetune)
        super().__init__(settings.steps, workers)
        self.split, self.seed = as_split(bars, split), seed
        self.prompts = training_prompts(settings_from(ViewSettings, view), settings)
        self.horizon = settings.horizon or self.prompts.interval
        self.facts = FACTS if settings.facts is None else read_facts(settings.facts)
        self.encoder = _own_copy(encoder, settings).to(device)

        drawn = min(settings.steps * settings.batch_size, _MOST_EXAMPLES)
        self.train = self._examples(self.split.train, drawn, stream=0)
        self.validation = self._examples(self.split.validation, settings.validation_examples, 1)
        require(self.train.labels.std() > 0, "Every training example has the same label.")
        self.neutral_label = 0.0 if settings.labels is None else self.train.labels.mean().item()
        self.fact_scales = fit_fact_scales(self.facts, self.train.facts)
        self.probe = self.fit_probe()
        self._held = self._on_host = self._tables(self.train)

    def setup(self, stage: str) -> None:
        """Move the tables to the Trainer's GPU, unless workers read them, which cannot reach it."""
        if stage == "fit" and self.trainer and not (self.workers and self.needs_workers):
            device = self.trainer.strategy.root_device
            size = sum(table.nbytes for table in self._on_host.values())
            if size < _HELD_SHARE * (room(device) or 0):
                self._held = {name: table.to(device) for name, table in self._on_host.items()}

    def teardown(self, stage: str) -> None:
        self._held = self._on_host

    @property
    def needs_workers(self) -> bool:
        """Whether a step takes more than gathering: prompts that vary, or an encoder's inputs."""
        return self.prompts.see != "none" or self.settings.unfreeze_encoder

    def batch(self, step: int) -> Batch:
        seed, available = (self.seed, 2, step), len(self.train.rows)
        size = self.settings.batch_size
        chosen = np.random.default_rng(seed).choice(available, size, replace=size > available)
        return self._gather(self.train, self._held, chosen, seed)

    def validation_batches(self) -> list[Batch]:
        chosen = np.arange(self.settings.validation_examples) % len(self.validation.rows)
        tables = self._tables(self.validation)
        return [self._gather(self.validation, tables, chosen, (self.seed, 3, 0))]

    def first_examples(self, count: int) -> Batch:
        """A few training examples, which every device gets whole."""
        chosen = np.arange(min(count, len(self.train.rows)))
        return self._gather(self.train, self._on_host, chosen, (self.seed,), shared=False)

    def longest_batch(self) -> Batch:
        """The step that takes the most memory: the last decisions of the longest days."""
        days, size = self.split.train, self.settings.batch_size
        counts = self._decisions_in(days)
        rows = np.resize(np.flatnonzero(counts == counts.max()), size)
        last = self._measured(days, rows, counts[rows] * self.prompts.interval)
        return self._gather(last, self._tables(last), np.arange(size), (self.seed,))

    def fit_probe(self, encoder: Encoder | None = None) -> Probe:
        """A probe on the states that were computed at the start, or on this `encoder`'s."""
        first, parts = slice(self.settings.probe_examples), []
        for each in (self.train, self.validation):
            rows, ends = each.rows[first], each.ends[first]
            states = encoder.states_at(each.days, rows, ends) if encoder else each.states[first]
            parts += [states, each.labels[first]]
        probe = Probe(self.encoder.hidden)
        probe.fit(*parts)
        return probe

    def standardised(self, facts: np.ndarray) -> torch.Tensor:
        """(example, fact), in standard deviations from the mean on training dates."""
        means, stds = np.array(list(self.fact_scales.values())).T
        return torch.from_numpy((facts - means) / stds).float()

    def _decisions_in(self, days: Panel) -> np.ndarray:
        return np.maximum((days.lengths - self.horizon) // self.prompts.interval, 0)

    def _examples(self, days: Panel, needed: int, stream: int) -> Examples:
        interval, settings = self.prompts.interval, self.settings
        counts = self._decisions_in(days)
        require(
            counts.sum() >= 2,
            f"Too few days have room for a decision after {interval} minutes and a horizon of "
            f"{self.horizon} more.",
        )
        count = min(max(needed, settings.probe_examples), counts.sum())
        rows, steps = draw_decisions(counts, count, np.random.default_rng([self.seed, stream]))
        return self._measured(days, rows, (steps + 1) * interval)

    def _measured(self, days: Panel, rows: np.ndarray, ends: np.ndarray) -> Examples:
        if self.settings.labels is None:
            labels = change_bps(days, rows, ends, ends + self.horizon)
        else:
            labels = own_labels(self.settings.labels, days.prices, rows, ends, self.horizon)
        return Examples(
            days=days,
            rows=rows,
            ends=ends,
            labels=torch.from_numpy(labels).float(),
            states=self.encoder.states_at(days, rows, ends),
            facts=measure_facts(self.facts, days.prices, rows, ends),
        )

    def _tables(self, examples: Examples) -> dict[str, torch.Tensor]:
        """What a step needs on the device, with a row for each example."""
        return {
            "states": examples.states,
            "labels": examples.labels,
            "forecasts": self.probe(examples.states),
            "facts": self.standardised(examples.facts),
        }

    def _gather(
        self,
        examples: Examples,
        tables: Mapping[str, torch.Tensor],
        chosen: np.ndarray,
        seed: tuple[int, ...],
        *,
        shared: bool = True,
    ) -> Batch:
        days, rows, ends = examples.days, examples.rows[chosen], examples.ends[chosen]
        inputs, minutes = None, slice(ends.max())
        if self.settings.unfreeze_encoder:
            inputs = self.encoder.prepare(days.prices[rows, minutes], days.volumes[rows, minutes])
        shown = self._show(days, rows, ends, own_share(len(rows)) if shared else slice(None))
        prompts = [self.prompts.build(seen, [picture])[0] for seen, picture in shown]
        index = to_device(torch.from_numpy(chosen), tables["states"].device)
        own = {name: table.index_select(0, index) for name, table in tables.items()}
        return Batch(
            prompts=prompts * (len(chosen) // len(prompts)),
            labels=own["labels"],
            excess=own["labels"] - self.neutral_label,
            forecasts=own["forecasts"],
            facts=dict(zip(self.facts, own["facts"].T, strict=True)),
            states=own["states"],
            inputs=inputs,
            ends=torch.from_numpy(ends),
            seed=(*seed, 1),
            _builder=self.prompts,
            _shown=shown,
        )

    def _show(
        self, days: Panel, rows: np.ndarray, ends: np.ndarray, share: slice
    ) -> list[tuple[Observation, Picture | None]]:
        """Each example's observation and chart. Only this device's share needs its charts drawn."""
        if self.prompts.see == "none":
            return [self._shown_by_all]
        shown, mine = [], range(len(rows))[share]
        for number, (row, end) in enumerate(zip(rows, ends, strict=True)):
            seen = self._observe(days, row, end)
            shown.append((seen, self.prompts.pictures(seen)[0] if number in mine else None))
        return shown

    @cached_property
    def _shown_by_all(self) -> tuple[Observation, None]:
        """With no text and no chart, a prompt is the same for any example."""
        return self._observe(self.train.days, self.train.rows[0], self.prompts.interval), None

    def _observe(self, days: Panel, row: int, end: int) -> Observation:
        return lone_observation(
            days.prices[row, None, :end],
            days.volumes[row, None, :end],
            interval=self.prompts.interval,
            day_minutes=int(days.lengths[row]),
        )


def training_prompts(view: ViewSettings, settings: Finetune) -> PromptBuilder:
    """By default the tokens stand alone. The LoRA and static controls read the prices as text."""
    see = view.see or ("text" if settings.uses_peft else "none")
    require(
        see != "none" or not settings.uses_peft,
        f"--finetune.method {settings.method} has no way to see prices with --see none.",
    )
    tokens = 0 if settings.method == "lora" else settings.tokens
    in_reply = settings.layout == "reply"
    return replace(replace(view, see=see).prompts(), soft_tokens=tokens, in_reply=in_reply)


def own_labels(
    function: Any, prices: np.ndarray, rows: np.ndarray, ends: np.ndarray, horizon: int
) -> np.ndarray:
    """Call a user's function on the examples of each length, with prices over the day's open."""
    labels = np.empty(len(rows))
    for end in np.unique(ends):
        days = prices[rows[ends == end], : end + horizon]
        past, future = np.split(days / days[:, :1, OPEN, None], [end], axis=1)
        given = function(past, future)
        try:
            values = as_array(given)
        except (TypeError, ValueError) as error:
            raise SofttapeError(f"finetune.labels must return numbers: {error}.") from error
        require(
            np.ndim(given) and values.shape in ((len(days),), (len(days), 1)),
            f"finetune.labels must return a number for each example. For a past of the shape "
            f"{past.shape} and a future of {future.shape}, it gave the shape {np.shape(given)}.",
        )
        require(
            np.isfinite(values).all(),
            f"finetune.labels gave a number that is not finite, after {end} minutes of a day. "
            "Prices may stand still, so add a small constant inside any logarithm.",
        )
        labels[ends == end] = values.ravel()
    return labels


def _own_copy(given: Any, settings: Finetune) -> Encoder:
    encoder = copy.deepcopy(load_encoder(given)).eval()
    if isinstance(encoder, OwnEncoder):
        encoder.require_separate_days()
    require(
        not settings.unfreeze_encoder or any(w.requires_grad for w in encoder.parameters()),
        "--finetune.unfreeze_encoder needs an encoder with weights that require gradients.",
    )
    return encoder
