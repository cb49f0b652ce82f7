"""What a channel records besides its weights. No torch here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softtape.data.panel import Panel
from softtape.llm.settings import ModelIdentity
from softtape_charts import ChartConfig


@dataclass(frozen=True, kw_only=True)
class SeenDates:
    """The first and last dates that training saw. Simulated ones never count against real bars."""

    real: list[str] | None = None
    simulated: list[str] | None = None

    def last(self, panel: Panel) -> str | None:
        """The last date seen on bars of this panel's kind."""
        return max(
            (span[1] for kind in _kinds(panel) if (span := getattr(self, kind))), default=None
        )

    def including(self, *panels: Panel) -> "SeenDates":
        dates = [str(panel.dates[end]) for panel in panels for end in (0, -1)]
        spans = {kind: dates + (getattr(self, kind) or []) for kind in _kinds(panels[0])}
        return replace(self, **{kind: [min(seen), max(seen)] for kind, seen in spans.items()})


def _kinds(panel: Panel) -> tuple[str, ...]:
    """Bars that may be of either kind count as both, so that no seen date is played unmarked."""
    if panel.simulation is not None:
        return ("simulated",)
    return ("real", "simulated") if panel.may_be_simulated else ("real",)


@dataclass(kw_only=True)
class ChannelConfig:
    """All of a channel that is not an array."""

    model: ModelIdentity
    seen: SeenDates
    interval: int
    see: str
    chart: ChartConfig
    template: str
    method: str
    words: list[str]
    tokens: int
    rank: int
    offset: float = 0.0
    mean_logit: float = 0.0
    """The mean logit on the stored examples, with the prompt of training, before the offset."""
    prompt: list[str] | None = None
    """The text before and after the tokens, in the model's chat format, if it never varies."""

    @classmethod
    def from_header(cls, stored: Mapping[str, Any]) -> "ChannelConfig":
        fields = dict(stored)
        if "chart_size" in fields:  # Version 1 of the format had only candles.
            fields["chart"] = {"size": fields.pop("chart_size"), "style": "candles"}
        parts = {"model": ModelIdentity, "seen": SeenDates, "chart": ChartConfig}
        return cls(**fields | {name: part(**fields[name]) for name, part in parts.items()})

    def offset_for(self, mean_logit: float) -> float:
        """Another prompt shifts every logit, so the offset moves by as much as their mean does."""
        return float(self.offset + mean_logit - self.mean_logit)


@dataclass(frozen=True, kw_only=True)
class StoredExamples:
    """A few training decisions, without symbol, date or price level, for refitting the offset."""

    prices: np.ndarray  # (example, minute, 4)
    volumes: np.ndarray  # (example, minute)
    lengths: np.ndarray  # (example,)
    steps: np.ndarray  # (example,)
