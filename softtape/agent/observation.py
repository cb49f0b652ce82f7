"""What a policy is handed before a decision, and what it hands back.

An observation holds the past only, and no symbol, date, price level or volume level. In a rollout
it follows the policy's earlier decisions. For training, it is drawn alone from training dates.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from softtape.channel.config import StoredExamples
from softtape.data.panel import CLOSE, OPEN, Panel

_STORED_STEPS = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class Observation:
    """A batch of stock-days, all at the same step."""

    prices: np.ndarray  # (stock_day, completed minute, 4), over the day's open
    volumes: np.ndarray  # (stock_day, completed minute), over the day's first
    interval: int
    day_minutes: int
    actions: np.ndarray  # (stock_day, earlier step): 1, 0, or NaN where the decision failed
    notes: Sequence[Sequence[str]]  # each stock-day's earlier notes
    keys: np.ndarray  # (stock_day,) uint64, for random draws

    def __len__(self) -> int:
        return len(self.prices)

    @property
    def step(self) -> int:
        return self.prices.shape[1] // self.interval - 1

    @property
    def closes(self) -> np.ndarray:
        """The open, which is 1, then each completed interval's last close."""
        ends = self.prices[:, self.interval - 1 :: self.interval, CLOSE]
        return np.concatenate([np.ones((len(self), 1)), ends], axis=1)

    def seeds(self, stream: int = 0) -> np.ndarray:
        """A 63-bit number for each stock-day, from its key, the step and `stream` alone."""
        mixed = self.keys + np.uint64((2 * self.step + stream + 1) * 0x9E3779B97F4A7C15 % 2**64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        return (mixed ^ (mixed >> np.uint64(31))) >> np.uint64(1)

    def uniforms(self) -> np.ndarray:
        return (self.seeds() >> np.uint64(10)) / 2.0**53


@dataclass(frozen=True, eq=False)
class Choices:
    actions: np.ndarray  # (stock_day,): 1 long, 0 flat, NaN failed
    records: Mapping[str, Any] = field(default_factory=dict)  # further columns of the table


# A policy keeps no state of its own that matters: its past comes back in the observation.
Policy = Callable[[Observation], Choices]


@runtime_checkable
class StepsPolicy(Protocol):
    """A policy that may take several steps in one call, as it does not read its own decisions."""

    def steps_at_once(self, stock_days: int) -> int: ...

    def play_steps(self, steps: Sequence[Observation]) -> list[Choices]:
        """What a call with each observation gives. Actions not yet taken are NaN in them."""


def anonymous(prices: np.ndarray, volumes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Prices over the day's open, and volumes over the first that is not zero; both read-only."""
    # Rounded, so that the last bit, which the price level does change, cannot reach a prompt.
    relative = np.round(prices / prices[:, :1, OPEN, None], 12)
    first = np.take_along_axis(volumes, (volumes > 0).argmax(axis=1)[:, None], axis=1)
    shares = volumes / np.where(first > 0, first, 1)
    relative.flags.writeable = shares.flags.writeable = False
    return relative, shares


def day_keys(panel: Panel, seed: int) -> np.ndarray:
    """A key for each stock-day's draws, which no order, batch, worker or restart can change."""
    names = (
        f"{seed} {day} {symbol}" for day, symbol in zip(panel.dates, panel.symbols, strict=True)
    )
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, dtype="<u8")


def lone_observation(
    prices: np.ndarray, volumes: np.ndarray, *, step: int, interval: int, day_minutes: int
) -> Observation:
    """Stock-days at `step` with no decisions behind them, as in training."""
    minutes = (step + 1) * interval
    relative, shares = anonymous(prices[:, :minutes], volumes[:, :minutes])
    return Observation(
        prices=relative,
        volumes=shares,
        interval=interval,
        day_minutes=day_minutes,
        actions=np.zeros((len(prices), step)),
        notes=[[] for _ in prices],
        keys=np.arange(len(prices), dtype=np.uint64),
    )


@dataclass(frozen=True)
class Decisions:
    rows: np.ndarray  # (example,) stock-days of a panel
    steps: np.ndarray  # (example,)


def draw_decisions(panel: Panel, interval: int, count: int, rng: np.random.Generator) -> Decisions:
    """Each decision is as likely as any other, and none comes twice if there are enough."""
    counts = panel.decision_counts(interval)
    ends = counts.cumsum()
    drawn = rng.choice(ends[-1], size=count, replace=count > ends[-1])
    rows = np.searchsorted(ends, drawn, side="right")
    return Decisions(rows, drawn - (ends - counts)[rows])


def draw_examples(
    panel: Panel, interval: int, count: int, seed: int
) -> tuple[np.ndarray, StoredExamples]:
    """Their rows, and examples on a few steps spread over the day, to be asked in batches."""
    rows = draw_decisions(panel, interval, count, np.random.default_rng(seed)).rows
    places = (np.arange(count) % _STORED_STEPS + 0.5) / _STORED_STEPS
    prices, volumes = anonymous(panel.prices[rows], panel.volumes[rows])
    return rows, StoredExamples(
        prices=prices.astype(np.float32),
        volumes=volumes,
        lengths=panel.lengths[rows],
        steps=(places * panel.decision_counts(interval)[rows]).astype(int),
    )


def store_examples(panel: Panel, interval: int, count: int, seed: int) -> StoredExamples:
    return draw_examples(panel, interval, count, seed)[1]


def at_every_stored_step(examples: StoredExamples, interval: int) -> StoredExamples:
    """The same stock-days, each at all of the steps that the examples are spread over."""
    days = {name: array.repeat(_STORED_STEPS, axis=0) for name, array in vars(examples).items()}
    places = (np.arange(len(days["steps"])) % _STORED_STEPS + 0.5) / _STORED_STEPS
    steps = (places * (days["lengths"] // interval - 1)).astype(int)
    return StoredExamples(**days | {"steps": steps})


def observation_order(examples: StoredExamples) -> np.ndarray:
    """The examples' numbers, in the order in which `observe` gives them."""
    return np.lexsort((examples.lengths, examples.steps))


def observe(
    examples: StoredExamples, interval: int, most: int | None = None
) -> Iterator[Observation]:
    """The examples in batches of one step, each of at `most` so many stock-days."""
    for step, length in np.unique(np.c_[examples.steps, examples.lengths], axis=0).tolist():
        alike = np.flatnonzero((examples.steps == step) & (examples.lengths == length))
        for rows in np.array_split(alike, math.ceil(len(alike) / (most or len(alike)))):
            yield lone_observation(
                examples.prices[rows].astype(float),
                examples.volumes[rows],
                step=step,
                interval=interval,
                day_minutes=length,
            )
