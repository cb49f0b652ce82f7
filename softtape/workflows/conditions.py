"""The settings that make one arm."""

from dataclasses import dataclass, field
from pathlib import Path

from softtape.agent.settings import AgentSettings, Rule
from softtape.errors import require
from softtape.llm.served.settings import ServerSettings
from softtape.llm.settings import ModelSettings
from softtape.settings import flat, option


@dataclass(frozen=True, kw_only=True)
class Condition:
    """One policy: a rule, or a language model with its switches."""

    rule: Rule | None = None
    """Play a rule in place of a model. probe needs --adapter, and exact_filter simulated bars."""
    adapter: Path | None = option(None, free=True)
    """The folder of a trained channel, whose soft tokens join the prompt."""
    agent: AgentSettings = flat(AgentSettings)
    frozen: ModelSettings = flat(ModelSettings)
    server: ServerSettings = field(default_factory=ServerSettings)

    def __post_init__(self) -> None:
        require(self.rule != "probe" or self.adapter, "--rule probe needs an --adapter.")
        require(
            self.rule is None
            or (self.agent == AgentSettings(interval=self.agent.interval) and not self.server.url),
            f"--rule {self.rule} asks no model, so it takes no switch but --interval.",
        )
        if self.server.url:
            require(
                self.adapter is None,
                "A server cannot take soft tokens. Drop --adapter, or drop --server.url.",
            )
            require(self.frozen.model, "--server.url needs --model, the name that the server uses.")
            require(
                self.frozen == ModelSettings(model=self.frozen.model),
                "--revision and --random_weights apply only to a model in process.",
            )
