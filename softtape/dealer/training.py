"""What PolicyAttention trains on, and its losses.

An example is a round of the loop with the exact actor and the sample average.
"""

from itertools import repeat

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from softtape.dealer.exact import action_values
from softtape.dealer.loop import State, exact_actor, play, sample_average
from softtape.dealer.market import ACTIONS, STATES, draw_families, draw_policies, draw_unstructured
from softtape.dealer.network import NETWORKS, PAIRS, critic_inputs
from softtape.dealer.settings import NOMINAL, DealerMarket, Protocol, Stream, Training, generator
from softtape.trainer import StepData, log_step, with_schedule


class Rounds(StepData):
    """Each example is one round, chosen at random, of a trajectory of its own."""

    def __init__(
        self,
        market: DealerMarket,
        protocol: Protocol,
        training: Training,
        *,
        run: int,
        unstructured: bool = False,
        whole_tables: bool = True,
    ) -> None:
        super().__init__(training.steps)
        self._whole_tables = whole_tables
        self._seed, self._run, self._batch_size = protocol.seed, run, training.batch_size
        rng, count = generator(protocol.seed, Stream.EXAMPLES, run), training.examples
        if unstructured:
            markets = draw_unstructured(training.markets, market.discount, rng)
        else:
            markets = draw_families(market, training.markets, rng)[NOMINAL]
        markets = markets.take(np.arange(count) % training.markets)
        step_sizes = protocol.step_size * rng.uniform(0.5, 1.5, (count, 1, 1))
        chosen_rounds = rng.integers(protocol.rounds, size=count)
        policy = draw_policies(count, rng)

        before = State(policy, action_values(markets, policy))
        log_policy, q, target = np.empty((3, count, STATES, ACTIONS))
        self._successors = np.empty((count, PAIRS, protocol.samples), np.int64)
        trajectory = play(
            markets,
            before,
            exact_actor,
            sample_average,
            step_size=step_sizes,
            samples=protocol.samples,
            rounds=repeat(rng, protocol.rounds),
        )
        for number, after in enumerate(trajectory):
            assert after.experience is not None
            now = chosen_rounds == number
            log_policy[now], q[now] = before.log_policy[now], before.q[now]
            self._successors[now] = critic_inputs(after.experience)[2][now]
            target[now] = after.q[now]
            before = after

        # A probability that has underflowed would make the loss infinite.
        log_policy = np.maximum(log_policy, np.log(np.finfo(float).tiny))
        self._log_policy, self._q = log_policy.astype(np.float32), q.astype(np.float32)
        self._step_sizes = step_sizes[:, 0].astype(np.float32)
        by_pair = np.array([markets.rewards, target], np.float32).reshape(2, count, PAIRS)
        self._rewards, self._target = by_pair

    def batch(self, step: int) -> dict[str, torch.Tensor]:
        """A function of the step alone, so that a resumed run sees the same batches."""
        rng, size = generator(self._seed, Stream.BATCHES, self._run, step), self._batch_size
        rounds, states = rng.integers(len(self._q), size=size), rng.integers(STATES, size=size)
        if self._whole_tables:
            judged, pairs = rng.integers(len(self._q), size=(-(-size // 4), 1)), np.arange(PAIRS)
        else:
            judged, pairs = (rng.integers(count, size=(size, 1)) for count in (len(self._q), PAIRS))
        batch = {
            "log_policy": self._log_policy[rounds, states],
            "q": self._q[rounds, states],
            "step_size": self._step_sizes[rounds],
            "rewards": self._rewards[judged, pairs],
            "table": self._q[judged].reshape(-1, PAIRS),
            "successors": self._successors[judged, pairs],
            "target": self._target[judged, pairs],
        }
        return {name: torch.from_numpy(rows) for name, rows in batch.items()}


_WARMUP_STEPS = 100


def proximal_loss(logits: Tensor, target_logits: Tensor) -> Tensor:
    """KL(output, target): mirror descent's own objective, less its minimum."""
    output, target = logits.log_softmax(dim=-1), target_logits.log_softmax(dim=-1)
    return (output.exp() * (output - target)).sum(dim=-1).mean()


def cross_entropy_loss(logits: Tensor, target_logits: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits, target_logits.softmax(dim=-1))


class Learner(LightningModule):
    def __init__(self, training: Training, critic: str, *, cross_entropy: bool = False) -> None:
        super().__init__()
        self.network = NETWORKS[critic]()
        self._settings = training
        self._actor_loss = cross_entropy_loss if cross_entropy else proximal_loss

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        log_policy, q, step_size = batch["log_policy"], batch["q"], batch["step_size"]
        logits, values = self.network.act_and_evaluate(
            (log_policy, q, step_size), (batch["rewards"], batch["table"], batch["successors"])
        )
        actor = self._actor_loss(logits, log_policy + step_size * q)
        critic = torch.nn.functional.mse_loss(values, batch["target"])
        log_step(self, {"actor_loss": actor, "critic_loss": critic})
        return actor + critic

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(
            self.parameters(), lr=self._settings.learning_rate, weight_decay=0.01, fused=True
        )
        return with_schedule(optimizer, "cosine", self._settings.steps, _WARMUP_STEPS)
