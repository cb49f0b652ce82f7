"""The adapter's batches. Each is a function of the seed and the step, then sliced by rank."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch

from softtape.agent.examples import Decisions, draw_decisions
from softtape.agent.observation import lone_observation
from softtape.agent.prompts import PromptBuilder
from softtape.channel.encoder import State
from softtape.data.panel import Panel
from softtape.llm.prompt import Prompt
from softtape.training.cluster import Cluster
from softtape_adapter.finetuning import Examples


@dataclass(kw_only=True)
class ExampleSource:
    panel: Panel
    state: State
    context: PromptBuilder
    cluster: Cluster
    micro_batch: int
    seed: tuple[int, ...]

    def __post_init__(self) -> None:
        self._returns_bps = self.panel.returns_bps(self.context.interval)

    def batch(self, step: int, size: int) -> Examples:
        drawn, mine = self._draw(size, step), self.cluster.share(size)
        order = np.argsort(drawn.steps[mine], kind="stable")
        decisions = Decisions(drawn.rows[mine][order], drawn.steps[mine][order])
        contexts = list(self._micro_batches(decisions))
        return Examples(
            inputs=self.state.inputs(self.panel.prices, decisions.rows, self._ends(decisions)),
            returns=self._returns(decisions),
            contexts=contexts,
            sizes=[len(prompts) for prompts in contexts],
        )

    def states_and_returns(self, most: int) -> tuple[torch.Tensor, torch.Tensor]:
        available = int(self.panel.decision_counts(self.context.interval).sum())
        decisions = self._draw(min(most, available), 0)
        states = self.state.read(self.panel.prices, decisions.rows, self._ends(decisions))
        return states, self._returns(decisions)

    def _draw(self, count: int, step: int) -> Decisions:
        rng = np.random.default_rng([*self.seed, step])
        return draw_decisions(self.panel, self.context.interval, count, rng)

    def _ends(self, decisions: Decisions) -> np.ndarray:
        return (decisions.steps + 1) * self.context.interval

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
            interval=self.context.interval,
            day_minutes=int(self.panel.lengths[row]),
        )
        return self.context.prompts(seen, self.context.pictures(seen))[0]
