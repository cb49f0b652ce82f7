"""What a channel records besides its weights. No torch here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from softtape.data.panel import Panel
from softtape.llm.settings import ModelIdentity
from softtape_adapter.facts import Fact
from softtape_charts import ChartConfig

if TYPE_CHECKING:
    from softtape.data.corpus import Corpus


@dataclass(frozen=True, kw_only=True)
class SeenDates:
    """The first and last dates that training saw. Simulated ones never count against real bars."""

    real: list[str] | None = None
    simulated: list[str] | None = None

    def spans(self, panel: Panel) -> list[list[str]]:
        """The spans seen on bars of this panel's kind."""
        return [span for kind in panel.kinds if (span := getattr(self, kind))]

    def covers(self, panel: Panel) -> np.ndarray:
        """Whether each stock-day's date lies in one of those spans."""
        covered = np.zeros(len(panel), bool)
        for first, last in np.array(self.spans(panel), "datetime64[D]"):
            covered |= (first <= panel.dates) & (panel.dates <= last)
        return covered

    def last(self, panel: Panel) -> str | None:
        return max((last for _, last in self.spans(panel)), default=None)

    def including(self, *parts: "Panel | Corpus") -> "SeenDates":
        dates = [str(part.dates[end]) for part in parts for end in (0, -1)]
        spans = {kind: dates + (getattr(self, kind) or []) for kind in parts[0].kinds}
        return replace(self, **{kind: [min(seen), max(seen)] for kind, seen in spans.items()})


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
    text_style: str = "numbers"
    facts: dict[str, Fact] = field(default_factory=dict)
    """What the words were grounded on. Empty if they were not."""
    fact_scales: dict[str, list[float]] = field(default_factory=dict)
    """Each fact's mean and standard deviation on training dates."""
    moved_from: str | None = None
    """The model that it was trained through, if it has been moved to another."""

    @classmethod
    def from_header(cls, stored: Mapping[str, Any]) -> "ChannelConfig":
        fields = dict(stored)
        if "chart_size" in fields:  # Version 1 of the format had only candles.
            fields["chart"] = {"size": fields.pop("chart_size"), "style": "candles"}
        fields["facts"] = {name: Fact(**fact) for name, fact in fields.get("facts", {}).items()}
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
