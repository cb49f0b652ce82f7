"""The default recipe: one pass over each day, with the past and the future as VICReg's two views.

One view is the state at an anchor. The other is the same GRU, from zero, over the next minutes of
that training day. It is shown only the features that tell of their own minute, as the others would
show it the past.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from softtape_encoder.features import FEATURES, SEVEN_FEATURES, StockDays, log_prices
from softtape_encoder.gru import PriceEncoder, day_features
from softtape_encoder.pretraining import Recipe, gathered, in_parts
from softtape_encoder.recall import describe_past, recall_loss
from softtape_encoder.vicreg import new_expander, vicreg_loss

FUTURE_MINUTES = 10  # and the minutes between anchors
# Each day's moves are scaled at random, so that calmer or wilder dates later on are nothing new.
MAX_LOG_STRETCH = 0.7


class DayBatch(NamedTuple):
    features: torch.Tensor  # (stock_day, minute, feature)
    closes: torch.Tensor  # (stock_day, minute), logs over the open
    anchors: torch.Tensor  # (stock_day, anchor), in completed minutes
    usable: torch.Tensor  # the anchors whose future lies in their day, over all devices, flattened


class Days(Recipe):
    def __init__(
        self,
        *,
        hidden: int,
        layers: int,
        expander: int,
        stock_days: int,
        recall_weight: float,
        learning_rate: float,
        steps: int,
        features: Sequence[str] = SEVEN_FEATURES,
        micro_batch: int | None = None,
    ) -> None:
        sizes = {"hidden": hidden, "layers": layers}
        encoder = PriceEncoder(**sizes, window=None, features=features, squashed=True)
        super().__init__(encoder, batch_size=stock_days, learning_rate=learning_rate, steps=steps)
        self.past_expander = new_expander(hidden, expander)
        self.future_expander = new_expander(hidden, expander)
        shown = torch.tensor([FEATURES[name].own_minute for name in features])
        self.shown: torch.Tensor
        self.register_buffer("shown", shown, persistent=False)
        self._recall_weight, self._micro_batch = recall_weight, micro_batch

    def batch(
        self, prices: StockDays, lengths: np.ndarray, rng: np.random.Generator, part: slice
    ) -> DayBatch:
        rows = rng.integers(len(lengths), size=self.batch_size)
        offsets = rng.integers(1, FUTURE_MINUTES + 1, size=(self.batch_size, 1))
        longest = lengths[rows].max()
        anchors = offsets + np.arange(0, longest - FUTURE_MINUTES, FUTURE_MINUTES)
        usable = anchors + FUTURE_MINUTES <= lengths[rows, None]
        stretches = np.exp(rng.uniform(-MAX_LOG_STRETCH, MAX_LOG_STRETCH, (self.batch_size, 1, 1)))
        days = prices[rows[part]][:, :longest]
        days = (days / days[:, :1, :1]) ** stretches[part]
        return DayBatch(
            day_features(days, self.encoder.features, self.scales.units),
            torch.from_numpy(log_prices(days).close),
            torch.from_numpy(np.where(usable, anchors, 1)[part]),
            torch.from_numpy(np.flatnonzero(usable)),
        )

    def loss(self, batch: DayBatch) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        def of_all_devices(values: torch.Tensor) -> torch.Tensor:
            return gathered(values.float()).flatten(0, 1)[batch.usable]

        views = in_parts(self.views, self._micro_batch, batch.features, batch.anchors)
        past, future = of_all_devices(views).unbind(dim=1)
        terms = vicreg_loss(self.past_expander(past), self.future_expander(future))._asdict()
        recall = recall_loss(past, of_all_devices(describe_past(batch.closes, batch.anchors)))
        total = terms["loss"] + self._recall_weight * recall
        return terms | {"recall": recall, "loss": total}, past

    def views(self, features: torch.Tensor, anchors: torch.Tensor) -> torch.Tensor:
        """The states of each anchor's past and future, (stock_day, anchor, 2, hidden)."""
        inputs = self.encoder.standardise(features)
        days = torch.arange(len(inputs), device=inputs.device)[:, None]
        past = self.encoder.gru(inputs)[0].transpose(0, 1)[anchors - 1, days]
        ahead = anchors[..., None] + torch.arange(FUTURE_MINUTES, device=inputs.device)
        coming = (inputs * self.shown)[days[..., None], ahead]
        future = self.encoder.gru(coming.flatten(0, 1))[1][-1]
        return torch.stack([past, future.view_as(past)], dim=2)
