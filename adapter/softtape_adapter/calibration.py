"""The decisions on which a channel's offset is fitted anew, in another context or another model.

Channels are published, and bars are often licensed, so a channel's file holds no bars. It keeps the
encoder's states at 128 training decisions, and whether each fact was high there. Wherever a prompt
also needs prices, as text or as a chart, they come from simulated days that are about as volatile
as the training days were.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from softtape.data.panel import CLOSE, Panel
from softtape.prompts.observation import TIMES_OF_DAY, DaySample, Observation
from softtape_adapter.facts import FACTS, measure_facts
from softtape_encoder.encoder import Encoder

STOCK_DAYS = 32

_TICKS = 4  # in a simulated minute


@dataclass(frozen=True, eq=False)
class Calibration:
    """Some stock-days, each at four times of day.

    Attributes:
        sample: A decision for each stock-day and time, with each day's four together.
        states: The encoder's state at each of those decisions, on training dates.
        shape: What simulates the days: their lengths, and how volatile they are.
        facts: (decision, fact): 1 where a standard fact was above its median, and otherwise 0.
        origin: Where the states are from, in words.
    """

    sample: DaySample
    states: torch.Tensor
    shape: Mapping[str, Any]
    is_simulated: bool
    facts: np.ndarray
    origin: str = "training dates"

    @classmethod
    def of(cls, train: Panel, encoder: Encoder, interval: int, seed: int) -> "Calibration":
        real = cls.on_days(DaySample.draw(train, interval, STOCK_DAYS, seed)[1], encoder)
        return cls.simulated(real.shape, real.states, real.facts, interval)

    @classmethod
    def on_days(cls, days: DaySample, encoder: Encoder) -> "Calibration":
        """A calibration that holds these days' real prices. Saving a channel leaves them out."""
        sample = days.at_every_time()
        states = encoder.states_at(sample, np.arange(len(sample)), sample.ends)
        squares = np.diff(np.log(days.prices[..., CLOSE].astype(float))) ** 2
        sizes = np.log(np.sqrt(squares.sum(axis=1) / days.lengths) + 1e-6)
        shape = {
            "day_minutes": days.lengths.tolist(),
            "minute_volatility": float(f"{np.exp(sizes.mean()):.2g}"),
            "log_volatility_std": round(float(sizes.std()), 2),
        }
        return cls(sample, states, shape, False, _high_facts(sample))

    @classmethod
    def simulated(
        cls, shape: Mapping[str, Any], states: torch.Tensor, facts: np.ndarray, interval: int
    ) -> "Calibration":
        lengths = np.array(shape["day_minutes"])
        rng = np.random.RandomState(0)  # NumPy promises that this generator never changes.
        levels = shape["minute_volatility"] * rng.lognormal(
            0, shape["log_volatility_std"], len(lengths)
        )
        moves = rng.standard_normal((len(lengths), lengths.max() * _TICKS)) / np.sqrt(_TICKS)
        # Each day is followed by its mirror image, so that as many rise as fall.
        moves[1::2], levels[1::2] = -moves[:-1:2], levels[:-1:2]
        path = np.exp(np.pad(levels[:, None] * moves, ((0, 0), (1, 0))).cumsum(axis=1))
        ticks = np.lib.stride_tricks.sliding_window_view(path, _TICKS + 1, axis=1)[:, ::_TICKS]
        prices = np.stack([ticks[..., 0], ticks.max(-1), ticks.min(-1), ticks[..., -1]], axis=-1)
        volumes = rng.lognormal(0, 0.4, prices.shape[:2])
        days = DaySample.spread_over_the_day(prices, volumes, lengths, interval)
        return cls(days.at_every_time(), states, shape, True, facts)

    def with_facts(self, encoder: Encoder, *, prices: bool) -> "Calibration":
        """A calibration whose states match its facts and, with `prices`, its days' prices too.

        The stored states are of training days, so simulated prices need states of their own.
        """
        if not (prices and self.is_simulated):
            return self
        sample = self.sample
        states = encoder.states_at(sample, np.arange(len(sample)), sample.ends)
        origin = "simulated days, as volatile as the training dates"
        return replace(self, states=states, facts=_high_facts(sample), origin=origin)

    def first_days(self, count: int) -> "Calibration":
        rows = np.arange(min(count * TIMES_OF_DAY, len(self.sample)))
        return replace(
            self, sample=self.sample.take(rows), states=self.states[rows], facts=self.facts[rows]
        )

    def batches(self, *, every_time: bool) -> Iterator[tuple[Observation, torch.Tensor]]:
        """Observations with their states: each stock-day at every time, or at one time in turn."""
        chosen = np.arange(len(self.sample))
        if not every_time:
            days = np.arange(len(chosen) // TIMES_OF_DAY)
            chosen = days * TIMES_OF_DAY + days % TIMES_OF_DAY
        for rows, seen in self.sample.take(chosen).batches():
            yield seen, self.states[chosen[rows]]


def _high_facts(sample: DaySample) -> np.ndarray:
    values = measure_facts(FACTS, sample.prices, np.arange(len(sample)), sample.ends)
    return (values > np.median(values, axis=0)).astype(np.uint8)
