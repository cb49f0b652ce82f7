"""The settings that make one arm: what it sees, how it answers, and who answers. No torch here."""

import math
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from softtape.data.context import read_context
from softtape.errors import require
from softtape.llm.served.client import ServerSettings
from softtape.llm.settings import ModelSettings
from softtape.prompts.builder import ViewSettings
from softtape.prompts.wording import require_strategy
from softtape.settings import Parsed, Settings, require_at_least, setting

if TYPE_CHECKING:
    from softtape_adapter.channel import Channel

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


class AgentSettings(Settings):
    """What a model remembers through the day, and how its answer becomes a decision."""

    strategy: str | None = None
    """A strategy in plain words, such as "Buy only after a fall." The model is asked whether it is
    met, and Yes is long. It needs no training."""
    account: Literal["none", "position", "ledger", "summary"] = "none"
    """What the model is shown of its own account: its position and entry price, a ledger of its
    last 8 trades, or a summary of its realised and open profit."""
    notes: int | None = None
    """Have the model write a note before each decision, and read up to this many earlier notes."""
    note_tokens: int = 24
    """The most tokens that a note may have."""
    directive: Literal["none", "conviction", "consistency"] = "none"
    """Ask the model to commit to a view, or to stay in line with its earlier notes."""
    decoding: Literal["greedy", "sampled"] = "greedy"
    """Whether to take the likelier answer, or to sample one from the model's probabilities."""
    temperature: float = 0.7
    """The temperature at which answers and notes are drawn, under sampled decoding."""
    top_p: float = 0.95
    """Sampled decoding draws only from the likeliest tokens that hold this much probability."""
    fit_threshold: bool = False
    """Go long above the model's median logit on training dates, for a model that always gives
    the same answer."""
    offset: float | None = None
    """Go long above this logit, in place of an offset that is fitted. 0 plays the model's own
    answers."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "notes")
        require_at_least(1, self, "note_tokens")
        require_at_least(0.01, self, "temperature")
        require(0 < self.top_p <= 1, f"--top_p must be above 0 and at most 1, not {self.top_p}.")
        require(
            self.directive != "consistency" or self.notes is not None,
            "--directive consistency refers to the model's notes, so give --notes too.",
        )
        require(
            self.offset is None or (math.isfinite(self.offset) and not self.fit_threshold),
            "--offset must be a finite number, and takes the place of --fit_threshold.",
        )
        if self.strategy is not None:
            require_strategy(self.strategy, self.offset)
            require(
                (self.account, self.notes, self.directive) == ("none", None, "none"),
                "--strategy has its own prompt, so it takes no --account, --notes or --directive.",
            )


class ShownSettings(ViewSettings, ModelSettings):
    """A model, and what it is shown."""

    adapter: "Channel | str | Path | None" = setting(None, flag=Path | None, fingerprinted=True)
    """A trained channel, whose soft tokens join the prompt: its folder or its Hugging Face Hub
    name. In Python, it may also be the channel itself."""
    tell: Literal["none", "top_words", "facts"] = "none"
    """As a control, write plain words in place of soft tokens: the adapter's top words, or the
    exact facts. Any model or server takes them."""
    think_tokens: int = 0
    """Let a thinking model think for up to this many tokens before each answer and note. With 0,
    its thinking is turned off."""
    server: Parsed[ServerSettings, dict] = setting(factory=ServerSettings)
    """Where to find the model, if it is behind an OpenAI-compatible server."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "think_tokens")

    @property
    def shows_something(self) -> bool:
        return self.adapter is not None or self.tell != "none" or self.see not in (None, "none")

    def condition(self) -> "Condition":
        """The condition for asking questions. Naming another model moves the channel to it."""
        is_other = self.model is not None or self.random_weights
        moved = self.adapter is not None and is_other and self.tell == "none"
        shown = {member.name: getattr(self, member.name) for member in fields(ShownSettings)}
        return Condition(**shown, move_channel=moved and not self.server.url)


class Condition(AgentSettings, ShownSettings):
    """One policy: a rule, or a language model with its switches."""

    rule: Rule | None = None
    """A rule to play in place of a model. The probe rule needs --adapter, and exact_filter needs
    simulated bars."""
    move_channel: bool = False
    """Play the adapter through another --model, with no training. Its words are embedded again,
    and its offset is fitted anew on the states that it stores."""
    context: Any = setting(None, flag=Path | None, fingerprinted=True)
    """A table of text or numbers to show with each decision, such as headlines. Each row has a
    timestamp, from which on it is shown, and may have a symbol. In Python, it may be a frame."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.context, str | Path | None):
            object.__setattr__(self, "context", read_context(self.context))
        require(
            self.strategy is None or self.prompt is None,
            "--strategy has its own prompt, so drop --prompt.",
        )
        is_switched = (
            self.part(AgentSettings) != AgentSettings()
            or self.tell != "none"
            or any([self.see, self.prompt, self.chart_size, self.think_tokens])
            or any([self.server.url, self.move_channel, self.context])
        )
        require(
            self.rule is None or not is_switched,
            f"--rule {self.rule} uses no language model, so drop the flags that configure one.",
        )
        if self.server.url:
            require(
                self.model or self.adapter,
                "--server.url needs --model, the name that the server uses.",
            )
            require(
                self.part(ModelSettings) == ModelSettings(model=self.model)
                and not self.move_channel,
                "--revision, --random_weights and --move_channel apply only to a model in process.",
            )

    @property
    def fits_on_bars(self) -> bool:
        """Whether the policy fits something on training dates. A channel brings its own."""
        fits = self.fit_threshold or self.tell == "facts" or self.strategy is not None
        return fits and self.adapter is None

    def require_its_channel(self) -> None:
        """Refuse a missing channel. This is checked late, as a study first has to train it."""
        has_channel = self.adapter is not None
        require(self.rule != "probe" or has_channel, "--rule probe needs an --adapter.")
        require(self.tell != "top_words" or has_channel, "--tell top_words needs an --adapter.")
        require(
            not self.move_channel or (has_channel and (self.model or self.random_weights)),
            "--move_channel needs an --adapter, and the --model to move it to.",
        )
