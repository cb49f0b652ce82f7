"""The decisions that the adapter trains on, in batches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch

from softtape.agent.observation import (
    Decisions,
    draw_decisions,
    lone_observation,
)
from softtape.agent.prompts import PromptBuilder
from softtape.channel.encoder import Encoder
from softtape.data.panel import Panel
from softtape.llm.prompt import Prompt
from softtape.runtime import Runtime
from softtape_adapter.facts import Fact, measure_facts
from softtape_adapter.objectives import Examples


@dataclass(kw_only=True)
class ExampleSource:
    """The adapter's batches. Each is a function of the seed and the step, then sliced by rank."""

    panel: Panel
    encoder: Encoder
    prompts: PromptBuilder
    runtime: Runtime
    micro_batch: int
    seed: tuple[int, ...]

    def __post_init__(self) -> None:
        self._returns_bps = self.panel.returns_bps(self.prompts.interval)

    def batch(self, step: int, size: int) -> Examples:
        drawn, mine = self._draw(size, step), self.runtime.share(size)
        order = np.argsort(drawn.steps[mine], kind="stable")
        decisions = Decisions(drawn.rows[mine][order], drawn.steps[mine][order])
        micro_batches, ends = list(self._micro_batches(decisions)), self._ends(decisions)
        return Examples(
            inputs=self.encoder.inputs(self.panel.prices, decisions.rows, ends),
            returns=self._returns(decisions),
            prompts=micro_batches,
            sizes=[len(prompts) for prompts in micro_batches],
            prices=[
                self.panel.prices[row, :end] for row, end in zip(decisions.rows, ends, strict=True)
            ],
        )

    def sample(self, most: int) -> Decisions:
        available = int(self.panel.decision_counts(self.prompts.interval).sum())
        return self._draw(min(most, available), 0)

    def fact_values(self, facts: Mapping[str, Fact], decisions: Decisions) -> np.ndarray:
        return measure_facts(facts, self.panel.prices, decisions.rows, self._ends(decisions))

    def states_and_returns(self, decisions: Decisions) -> tuple[torch.Tensor, torch.Tensor]:
        states = self.encoder.states_at(self.panel.prices, decisions.rows, self._ends(decisions))
        return states, self._returns(decisions)

    def _draw(self, count: int, step: int) -> Decisions:
        rng = np.random.default_rng([*self.seed, step])
        return draw_decisions(self.panel, self.prompts.interval, count, rng)

    def _ends(self, decisions: Decisions) -> np.ndarray:
        return (decisions.steps + 1) * self.prompts.interval

    def _returns(self, decisions: Decisions) -> torch.Tensor:
        return torch.from_numpy(self._returns_bps[decisions.rows, decisions.steps]).float()

    def _micro_batches(self, decisions: Decisions) -> Iterator[list[Prompt]]:
        """Histories of one length go together: then none of them needs padding or gradients."""
        prompts = map(self._prompt, decisions.rows, decisions.steps)
        for _, group in groupby(prompts, key=lambda prompt: len(prompt.history)):
            alike = list(group)
            for first in range(0, len(alike), self.micro_batch):
                yield alike[first : first + self.micro_batch]

    def _prompt(self, row: int, step: int) -> Prompt:
        seen = lone_observation(
            self.panel.prices[row, None],
            self.panel.volumes[row, None],
            step=step,
            interval=self.prompts.interval,
            day_minutes=int(self.panel.lengths[row]),
        )
        return self.prompts.build(seen, self.prompts.pictures(seen))[0]
