"""The agent's switches. Each combines with every other. No torch here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from softtape.errors import require
from softtape.settings import require_at_least, require_choices

See = Literal["none", "text", "chart", "both"]
Rule = Literal[
    "above_open",
    "below_open",
    "last_up",
    "last_down",
    "coin",
    "always_long",
    "exact_filter",
    "probe",
]

DEFAULT_INTERVAL = 10
DEFAULT_CHART_SIZE = 256


@dataclass(frozen=True, kw_only=True)
class ViewSettings:
    """What the model sees of the market. An adapter that is played fills in what is unset."""

    see: See | None = None
    """What is shown besides any soft tokens. Unset: text if there are no tokens, else nothing."""
    interval: int | None = None
    """Minutes between decisions. Unset: 10."""
    chart_size: int | None = None
    """The chart's side in pixels. Unset: 256."""
    prompt: Path | None = None
    """A Jinja template to use in place of the standard prompt."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_at_least(1, self, "interval")
        require_at_least(128, self, "chart_size")


@dataclass(frozen=True, kw_only=True)
class AgentSettings(ViewSettings):
    account: Literal["none", "position", "ledger", "summary"] = "none"
    """Show the position and its entry, the last 8 trades, or realised and open profit."""
    notes: int | None = None
    """Write a note before each decision, and show it with up to this many earlier ones."""
    note_tokens: int = 24
    """The most tokens in a note."""
    directive: Literal["none", "conviction", "consistency"] = "none"
    """Ask the model to commit to a view, or to stay in line with its earlier notes."""
    decoding: Literal["greedy", "sampled"] = "greedy"
    """Take the likelier answer, or draw one."""
    temperature: float = 0.7
    """Of sampled decoding."""
    top_p: float = 0.95
    """Of sampled decoding."""
    fit_threshold: bool = False
    """Go long above the model's median logit on training dates: for a model that has one answer."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "notes")
        require_at_least(1, self, "note_tokens")
        require_at_least(0.01, self, "temperature")
        require(0 < self.top_p <= 1, f"--top_p must be above 0 and at most 1, not {self.top_p}.")
        require(
            self.directive != "consistency" or self.notes is not None,
            "--directive consistency speaks of notes, so give --notes too.",
        )
