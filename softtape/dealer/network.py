"""PolicyAttention: one Transformer that is both actor and critic, and the tokens that it reads.

A token starts with three type flags (action, sample, query) and five slots (log policy, q, step
size, a successor's q, reward). No token holds the product of step size and q, the mean, or the
discount.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from softtape.dealer.loop import DealerExperience
from softtape.dealer.market import ACTIONS, STATES

PAIRS = STATES * ACTIONS  # A pair is a state with an action.

_ACTION, _SAMPLE, _QUERY, _LOG_POLICY, _Q, _STEP_SIZE, _PAIR_Q, _REWARD = range(8)
_SLOTS, _WIDTH, _HEADS, _LAYERS = 8, 64, 4, 4
_LOG_SCALE, _VALUE_SCALE, _LOG_FLOOR = 4.0, 2.0, -20.0


class PolicyAttention(nn.Module):
    """As critic it reads a token for each pair, and looks up its successors' q by attention."""

    features = _SLOTS + 2 * PAIRS

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(self.features, _WIDTH)
        self.blocks = nn.ModuleList(_Block() for _ in range(_LAYERS))
        self.read = nn.Linear(_WIDTH, 2)

    def forward(self, *groups: Tensor) -> list[Tensor]:
        """Each group of sequences, (sequence, token, feature), gives (sequence, token, 2).

        The groups share one pass, since small passes are mostly overhead.
        """
        shapes = [group.shape[:2] for group in groups]
        hidden = self.embed(torch.cat([group.flatten(0, 1) for group in groups]))
        for block in self.blocks:
            hidden = block(hidden, shapes)
        return _regroup(self.read(hidden), shapes)

    def act(self, log_policy: Tensor, q: Tensor, step_size: Tensor) -> Tensor:
        """The next policy's logits: (sequence, action)."""
        return _LOG_SCALE * self(self._actor_tokens(log_policy, q, step_size))[0][..., 0]

    def evaluate(self, rewards: Tensor, table: Tensor, successors: Tensor) -> Tensor:
        """The next q of the pairs whose `rewards` are given: (market, pair).

        `table` is the last q of all pairs, into which `successors`, (market, pair, sample), point.
        """
        return self._values(*self(self._critic_tokens(rewards, table, successors))).view_as(rewards)

    def act_and_evaluate(
        self, acting: tuple[Tensor, Tensor, Tensor], judging: tuple[Tensor, Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """`act` and `evaluate` on their arguments, in one pass for training."""
        actions, values = self(self._actor_tokens(*acting), self._critic_tokens(*judging))
        return _LOG_SCALE * actions[..., 0], self._values(values).view_as(judging[0])

    def _actor_tokens(self, log_policy: Tensor, q: Tensor, step_size: Tensor) -> Tensor:
        tokens = q.new_zeros(*q.shape, self.features)
        tokens[..., _ACTION] = 1
        tokens[..., _LOG_POLICY] = log_policy.clamp(min=_LOG_FLOOR) / _LOG_SCALE
        tokens[..., _Q] = q - q.mean(dim=-1, keepdim=True)
        tokens[..., _STEP_SIZE] = step_size
        return tokens

    def _critic_tokens(self, rewards: Tensor, table: Tensor, successors: Tensor) -> Tensor:
        """After its slots, a token says which pair it is, and each pair's share of its samples."""
        slots = table.new_zeros(*table.shape, _SLOTS)
        slots[..., _QUERY] = 1
        slots[..., _PAIR_Q] = table / _VALUE_SCALE
        slots[..., _REWARD] = rewards
        identity = torch.eye(PAIRS).expand(len(table), -1, -1)
        shares = torch.zeros(identity.shape).scatter_(
            -1, successors, 1 / successors.shape[-1], reduce="add"
        )
        return torch.cat([slots, identity, shares], dim=-1)

    def _values(self, outputs: Tensor) -> Tensor:
        return _VALUE_SCALE * outputs[..., 1]


class HandedAttention(PolicyAttention):
    """A control that looks nothing up: it reads a pair's reward, and each sample's q as a token."""

    features = _SLOTS

    def _critic_tokens(self, rewards: Tensor, table: Tensor, successors: Tensor) -> Tensor:
        next_q = table.gather(1, successors.flatten(1)).view(rewards.numel(), -1)
        tokens = next_q.new_zeros(len(next_q), 1 + next_q.shape[1], _SLOTS)
        tokens[:, 0, _QUERY] = 1
        tokens[:, 0, _REWARD] = rewards.flatten()
        tokens[:, 1:, _SAMPLE] = 1
        tokens[:, 1:, _PAIR_Q] = next_q / _VALUE_SCALE
        return tokens

    def _values(self, outputs: Tensor) -> Tensor:
        return super()._values(outputs[:, 0])


# By the name in a stored network's header.
NETWORKS = {"look_up": PolicyAttention, "handed": HandedAttention}


class _Block(nn.Module):
    """A pre-norm layer over the tokens of all groups, (token, width)."""

    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(_WIDTH)
        self.project = nn.Linear(_WIDTH, 3 * _WIDTH)
        self.merge = nn.Linear(_WIDTH, _WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(_WIDTH),
            nn.Linear(_WIDTH, 2 * _WIDTH),
            nn.GELU(),
            nn.Linear(2 * _WIDTH, _WIDTH),
        )

    def forward(self, hidden: Tensor, shapes: list[torch.Size]) -> Tensor:
        groups = _regroup(self.project(self.attention_norm(hidden)), shapes)
        hidden = hidden + self.merge(torch.cat([_attend(group) for group in groups]))
        return hidden + self.feed_forward(hidden)


def _attend(projected: Tensor) -> Tensor:
    """On sequences this short, plain products outrun the fused attention."""
    queries, keys, values = projected.unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
    scores = keys @ (queries / keys.shape[-1] ** 0.5).mT  # (sequence, head, key, query)
    return (scores.softmax(dim=-2).mT @ values).transpose(1, 2).reshape(-1, _WIDTH)


def _regroup(tokens: Tensor, shapes: list[torch.Size]) -> list[Tensor]:
    groups = tokens.split([shape.numel() for shape in shapes])
    return [group.unflatten(0, shape) for group, shape in zip(groups, shapes, strict=True)]


def critic_inputs(experience: DealerExperience) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arguments of `evaluate`."""
    markets = len(experience.q)
    successors = ACTIONS * experience.next_states + experience.next_actions
    return (
        experience.rewards.reshape(markets, PAIRS).astype(np.float32),
        experience.q.reshape(markets, PAIRS).astype(np.float32),
        successors.reshape(markets, PAIRS, -1),
    )


class Frozen:
    """A trained network as the loop's actor and critic."""

    def __init__(self, network: PolicyAttention) -> None:
        self._network = network

    def actor(self, log_policy: np.ndarray, q: np.ndarray, step_size: float) -> np.ndarray:
        rows = q.reshape(-1, ACTIONS)
        inputs = log_policy.reshape(rows.shape), rows, np.full((len(rows), 1), step_size)
        logits = _in_pieces(self._network.act, [each.astype(np.float32) for each in inputs], 320)
        return softmax(logits, axis=-1).reshape(q.shape)

    def critic(self, experience: DealerExperience) -> np.ndarray:
        q = _in_pieces(self._network.evaluate, list(critic_inputs(experience)), 8)
        return q.reshape(experience.q.shape)


@torch.inference_mode()
def _in_pieces(role: Callable[..., Tensor], inputs: list[np.ndarray], rows: int) -> np.ndarray:
    """Run `role` on `rows` rows at a time, so that a pass stays in the processor's cache."""
    pieces = [torch.tensor(each).split(rows) for each in inputs]
    return torch.cat([role(*piece) for piece in zip(*pieces, strict=True)]).double().numpy()
