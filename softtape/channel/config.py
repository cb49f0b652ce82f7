"""What a channel records besides its weights. No torch here."""

from dataclasses import dataclass, replace

import numpy as np

from softtape.data.panel import Panel
from softtape.llm.identity import ModelIdentity


@dataclass(frozen=True, kw_only=True)
class SeenDates:
    """The first and last dates that training saw. Simulated ones never count against real bars."""

    real: list[str] | None = None
    simulated: list[str] | None = None

    def last(self, panel: Panel) -> str | None:
        """The last date seen on bars of this panel's kind."""
        span = getattr(self, _kind(panel))
        return None if span is None else span[1]

    def including(self, *panels: Panel) -> "SeenDates":
        kind = _kind(panels[0])
        dates = [str(panel.dates[end]) for panel in panels for end in (0, -1)]
        dates += getattr(self, kind) or []
        return replace(self, **{kind: [min(dates), max(dates)]})


def _kind(panel: Panel) -> str:
    return "real" if panel.simulation is None else "simulated"


@dataclass(kw_only=True)
class ChannelConfig:
    """All of a channel that is not an array."""

    model: ModelIdentity
    seen: SeenDates
    interval: int
    see: str
    chart_size: int
    template: str
    method: str
    words: list[str]
    tokens: int
    rank: int
    offset: float = 0.0
    mean_logit: float = 0.0
    """Over the stored examples, in the context of training, before the offset."""
    prompt: list[str] | None = None
    """The text before and after the tokens, in the model's chat format, if it never varies."""


@dataclass(frozen=True, kw_only=True)
class StoredExamples:
    """A few training decisions, without symbol, date or price level, for refitting the offset."""

    prices: np.ndarray  # (example, minute, 4)
    volumes: np.ndarray  # (example, minute)
    lengths: np.ndarray  # (example,)
    steps: np.ndarray  # (example,)
