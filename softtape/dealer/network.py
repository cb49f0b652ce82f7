"""PolicyAttention: one Transformer that is both actor and critic, and the tokens that it reads.

A token is three type flags (action, sample, query) and five slots (log policy, q, step size,
sampled q, reward). No token holds the product of step size and q, the mean, or the discount.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from softtape.dealer.loop import DealerExperience
from softtape.dealer.market import ACTIONS

_ACTION, _SAMPLE, _QUERY, _LOG_POLICY, _Q, _STEP_SIZE, _SAMPLED_Q, _REWARD = range(8)
_FEATURES, _WIDTH, _HEADS, _LAYERS = 8, 64, 4, 4
_LOG_SCALE, _VALUE_SCALE, _LOG_FLOOR = 4.0, 2.0, -20.0


class PolicyAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(_FEATURES, _WIDTH)
        self.blocks = nn.ModuleList(_Block() for _ in range(_LAYERS))
        self.read = nn.Linear(_WIDTH, 2)

    def forward(self, tokens: Tensor, bias: Tensor | None, outputs: int) -> Tensor:
        """The outputs of each sequence's first tokens: (sequence, output, 2).

        `bias` is added to the attention scores, and broadcasts to (sequence, head, key, query).
        """
        hidden = self.embed(tokens)
        for depth, block in enumerate(self.blocks, 1):
            hidden = block(hidden, bias, outputs if depth == _LAYERS else tokens.shape[1])
        return self.read(hidden)

    def act(self, log_policy: Tensor, q: Tensor, step_size: Tensor) -> Tensor:
        """The next policy's logits: (sequence, action)."""
        return _logits(self(_actor_tokens(log_policy, q, step_size), None, ACTIONS))

    def evaluate(self, rewards: Tensor, next_q: Tensor, counts: Tensor) -> Tensor:
        """The next q: (sequence,). Each entry of `next_q` stands for `counts` equal samples.

        With no positions, equal tokens stay equal in every layer. So one token whose attention
        weight is multiplied by their count gives the same answer as all of them.
        """
        bias = nn.functional.pad(counts.log(), (1, 0))[:, None, :, None]
        return _value(self(_critic_tokens(rewards, next_q), bias, 1))

    def act_and_evaluate(
        self, log_policy: Tensor, q: Tensor, step_size: Tensor, rewards: Tensor, next_q: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Both roles in one pass, for training. A mask keeps the two sequences apart."""
        roles = [_actor_tokens(log_policy, q, step_size), _critic_tokens(rewards, next_q)]
        tokens = torch.cat(roles, dim=1)
        is_action = tokens[0, :, _ACTION]
        bias = torch.where(is_action[:, None] == is_action, 0.0, -torch.inf)
        outputs = self(tokens, bias, ACTIONS + 1)
        return _logits(outputs[:, :ACTIONS]), _value(outputs[:, ACTIONS:])


class _Block(nn.Module):
    """A pre-norm layer. On sequences this short, plain products outrun the fused attention."""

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

    def forward(self, hidden: Tensor, bias: Tensor | None, outputs: int) -> Tensor:
        projected = self.project(self.attention_norm(hidden)).unflatten(-1, (3, _HEADS, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)  # (sequence, head, token, depth)
        scores = keys @ queries[:, :, :outputs].mT / keys.shape[-1] ** 0.5
        if bias is not None:
            scores = scores + bias[..., :outputs]
        attended = scores.softmax(dim=-2).mT @ values
        hidden = hidden[:, :outputs] + self.merge(attended.transpose(1, 2).flatten(2))
        return hidden + self.feed_forward(hidden)


def _actor_tokens(log_policy: Tensor, q: Tensor, step_size: Tensor) -> Tensor:
    tokens = q.new_zeros(*q.shape, _FEATURES)
    tokens[..., _ACTION] = 1
    tokens[..., _LOG_POLICY] = log_policy.clamp(min=_LOG_FLOOR) / _LOG_SCALE
    tokens[..., _Q] = q - q.mean(dim=-1, keepdim=True)
    tokens[..., _STEP_SIZE] = step_size
    return tokens


def _critic_tokens(rewards: Tensor, next_q: Tensor) -> Tensor:
    tokens = next_q.new_zeros(len(next_q), 1 + next_q.shape[1], _FEATURES)
    tokens[:, 0, _QUERY] = 1
    tokens[:, 0, _REWARD] = rewards
    tokens[:, 1:, _SAMPLE] = 1
    tokens[:, 1:, _SAMPLED_Q] = next_q / _VALUE_SCALE
    return tokens


def _logits(outputs: Tensor) -> Tensor:
    return _LOG_SCALE * outputs[..., 0]


def _value(outputs: Tensor) -> Tensor:
    return _VALUE_SCALE * outputs[:, 0, 1]


# So few that a pass stays in the processor's cache.
_TOKENS_AT_ONCE = 1024


class Frozen:
    """A trained network as the loop's actor and critic."""

    def __init__(self, network: PolicyAttention) -> None:
        self._network = network

    def actor(self, log_policy: np.ndarray, q: np.ndarray, step_size: float) -> np.ndarray:
        rows = q.reshape(-1, ACTIONS)
        inputs = log_policy.reshape(rows.shape), rows, np.full((len(rows), 1), step_size)
        logits = _in_pieces(self._network.act, inputs, tokens=ACTIONS)
        return softmax(logits, axis=-1).reshape(q.shape)

    def critic(self, experience: DealerExperience) -> np.ndarray:
        """Samples repeat, so each sequence is cut to its distinct values: at most 27 of any 96."""
        rewards = experience.rewards.ravel()
        samples = np.sort(experience.next_q.reshape(len(rewards), -1), axis=-1)
        is_first = np.diff(samples, prepend=-np.inf) != 0
        lengths = is_first.sum(axis=-1)
        q = np.empty(len(rewards))
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            starts = is_first[rows].nonzero()[1].reshape(-1, length)
            counts = np.diff(starts, append=samples.shape[1])
            inputs = rewards[rows], samples[rows[:, None], starts], counts
            q[rows] = _in_pieces(self._network.evaluate, inputs, tokens=1 + length)
        return q.reshape(experience.rewards.shape)


@torch.inference_mode()
def _in_pieces(
    role: Callable[..., torch.Tensor], inputs: tuple[np.ndarray, ...], *, tokens: int
) -> np.ndarray:
    size = int(max(1, _TOKENS_AT_ONCE // tokens))
    pieces = [torch.tensor(each, dtype=torch.float32).split(size) for each in inputs]
    return torch.cat([role(*piece) for piece in zip(*pieces, strict=True)]).double().numpy()
