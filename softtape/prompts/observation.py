"""What a policy is handed before a decision, and what it hands back.

An observation holds the past only, and no symbol, date, price level or volume level. In a rollout
it follows the policy's earlier decisions. For training, it is drawn alone from training dates.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from softtape.data.panel import CLOSE, OPEN, Panel, relative_volumes
from softtape.errors import require

TIMES_OF_DAY = 4  # at which a `DaySample` has its decisions


@dataclass(frozen=True, kw_only=True, eq=False)
class Observation:
    """A batch of stock-days, all at the same step."""

    prices: np.ndarray  # (stock_day, completed minute, 4), over the day's open
    volumes: np.ndarray  # (stock_day, completed minute), over the day's first
    interval: int
    day_minutes: int
    actions: np.ndarray  # (stock_day, earlier step): positions, or NaN for a failed decision
    notes: Sequence[Sequence[str]]  # each stock-day's earlier notes
    keys: np.ndarray  # (stock_day,) uint64, for random draws
    context: Sequence[Mapping[str, str]] | None = None  # a user's own, for each stock-day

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
    actions: np.ndarray  # (stock_day,): positions, such as 1 for long and 0 for flat, or NaN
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
    shares = relative_volumes(volumes)
    relative.flags.writeable = shares.flags.writeable = False
    return relative, shares


def require_playable(panel: Panel, interval: int) -> None:
    require(
        interval >= 1 and panel.decision_counts(interval).any(),
        f"No day has room for a decision, which takes two intervals of {interval} minutes.",
    )


def day_keys(panel: Panel, seed: int) -> np.ndarray:
    """A key for each stock-day's draws, which no order, batch, worker or restart can change."""
    names = (
        f"{seed} {day} {symbol}" for day, symbol in zip(panel.dates, panel.symbols, strict=True)
    )
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, dtype="<u8")


def lone_observation(
    prices: np.ndarray, volumes: np.ndarray, *, interval: int, day_minutes: int
) -> Observation:
    """Stock-days after these completed minutes, with no decisions behind them, as in training."""
    relative, shares = anonymous(prices, volumes)
    return Observation(
        prices=relative,
        volumes=shares,
        interval=interval,
        day_minutes=day_minutes,
        actions=np.zeros((len(prices), max(prices.shape[1] // interval - 1, 0))),
        notes=[[] for _ in prices],
        keys=np.arange(len(prices), dtype=np.uint64),
    )


def busy_observation(
    days: Panel, interval: int, count: int, *, share: float, back: int = 0, note_tokens: int = 0
) -> Observation:
    """For a trial: some of the longest stock-days, `back` steps before this `share` of their steps.

    They have traded and written at every step, so that accounts and notes have their full length.
    """
    counts = days.decision_counts(interval)
    rows = np.flatnonzero(counts == counts.max())[:count]
    step = max(min(int(share * counts.max()), counts.max() - 1) - back, 0)
    minutes, length = slice((step + 1) * interval), int(days.lengths[rows[0]])
    seen = lone_observation(
        days.prices[rows, minutes],
        days.volumes[rows, minutes],
        interval=interval,
        day_minutes=length,
    )
    notes = [["rose " * note_tokens] * step] * len(seen)
    return replace(seen, actions=seen.actions + np.arange(step) % 2, notes=notes)


def draw_decisions(
    counts: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The stock-days and steps of some decisions, given how many each stock-day has.

    Each decision is as likely as any other, and none comes twice if there are enough.
    """
    ends = counts.cumsum()
    drawn = rng.choice(ends[-1], size=count, replace=count > ends[-1])
    rows = np.searchsorted(ends, drawn, side="right")
    return rows, drawn - (ends - counts)[rows]


@dataclass(frozen=True, kw_only=True, eq=False)
class DaySample:
    """One decision on each of some stock-days. They fall at a few times, to be asked in batches."""

    prices: np.ndarray  # (decision, minute, 4), of the whole day
    volumes: np.ndarray  # (decision, minute)
    lengths: np.ndarray  # (decision,)
    steps: np.ndarray  # (decision,)
    interval: int

    @classmethod
    def draw(
        cls, days: Panel, interval: int, count: int, seed: int
    ) -> tuple[np.ndarray, "DaySample"]:
        """Draw decisions from a panel, and return their stock-days' rows with the sample."""
        rows, _ = draw_decisions(days.decision_counts(interval), count, np.random.default_rng(seed))
        prices, volumes = anonymous(days.prices[rows], days.volumes[rows])
        return rows, cls.spread_over_the_day(prices, volumes, days.lengths[rows], interval)

    @classmethod
    def spread_over_the_day(
        cls, prices: np.ndarray, volumes: np.ndarray, lengths: np.ndarray, interval: int
    ) -> "DaySample":
        """The stock-days take the times of day in turn."""
        times = (np.arange(len(lengths)) % TIMES_OF_DAY + 0.5) / TIMES_OF_DAY
        steps = (times * (lengths // interval - 1)).astype(int)
        return cls(prices=prices, volumes=volumes, lengths=lengths, steps=steps, interval=interval)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def ends(self) -> np.ndarray:
        """Each decision's completed minutes."""
        return (self.steps + 1) * self.interval

    def take(self, rows: np.ndarray) -> "DaySample":
        names = ("prices", "volumes", "lengths", "steps")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def at_every_time(self) -> "DaySample":
        """The same stock-days, each at all the times of day."""
        days = self.take(np.arange(len(self)).repeat(TIMES_OF_DAY))
        prices = days.prices.astype(float)
        return self.spread_over_the_day(prices, days.volumes, days.lengths, self.interval)

    def batches(self, most: int | None = None) -> Iterator[tuple[np.ndarray, Observation]]:
        """The decisions' rows and their observation, in batches of one step and at `most` rows."""
        for end, length in np.unique(np.c_[self.ends, self.lengths], axis=0).tolist():
            alike = np.flatnonzero((self.ends == end) & (self.lengths == length))
            for rows in np.array_split(alike, math.ceil(len(alike) / (most or len(alike)))):
                shown = self.prices[rows, :end], self.volumes[rows, :end]
                yield rows, lone_observation(*shown, interval=self.interval, day_minutes=length)
