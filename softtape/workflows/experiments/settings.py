"""A study's settings."""

from collections import Counter
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any, ClassVar, Literal

from softtape.data.panel import Panel
from softtape.data.reading import BarsSource
from softtape.data.simulator import Simulation, simulate
from softtape.errors import SofttapeError, require
from softtape.flags import parse_keywords
from softtape.settings import Parsed, plain, require_at_least, setting
from softtape.workflows.arms import RolloutSettings, require_arm_name
from softtape.workflows.channels import ChannelSettings
from softtape.workflows.common import PanelSettings
from softtape.workflows.encoders import EncoderSettings
from softtape.workflows.experiments.layout import Layout

Control = Literal[
    "untrained_encoder",
    "random_model",
    "free_vectors",
    "static_tokens",
    "lora",
    "one_token",
    "four_tokens",
    "rank_4",
    "top_words",
    "exact_facts",
]


class StudySettings(
    PanelSettings, RolloutSettings, ChannelSettings, EncoderSettings, kw_only=False
):
    command: ClassVar = "study"

    bars: BarsSource | None = setting(None, flag=str | None, fingerprinted=True)
    """Minute bars: a file, folder, glob or archive. In Python, they may also be a frame, or what
    `read_bars` returned. By default a market is simulated."""
    _: KW_ONLY
    simulation: Parsed[Simulation, dict] = setting(factory=Simulation)
    """The market to simulate when no bars are given."""
    seed: int = 0
    """The seed of simulated bars, of the sample of test stock-days and of the resampling. It also
    seeds training, unless --seeds is given."""
    seeds: list[int] | None = setting(None, amendable=True)
    """Train once with each of these seeds, such as [0,1,2], and pool the results. All play the
    same stock-days. More can be added to a finished study."""
    folds: int = 1
    """Cut the test dates into this many walk-forward folds, each played by parts that were trained
    afresh on all the dates before it."""
    limit: int | None = 260
    """Play a seeded sample of this many test stock-days, spread evenly over the dates of all the
    folds."""
    controls: list[Control] = setting(factory=list, amendable=True)
    """Further arms, such as [lora,top_words]: each is the channel with one setting changed, or
    plain words in place of its tokens."""
    variants: dict[str, Any] = setting(factory=dict, amendable=True)
    """Further channels: each one's name, and the settings in which it differs from those given
    here, such as {wide: {pretrain.hidden: 128}}. They are compared in pairs."""
    peft_steps: int | None = None
    """How many steps static_tokens and lora take, as they read text and cost far more. By default
    they take as many as the others."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "peft_steps")
        require_at_least(1, self, "folds")
        require(
            self.bars is None or self.simulation == Simulation(),
            "--simulation settings apply only without --bars.",
        )
        require(
            "top_words" not in self.controls or self.finetune.method == "words",
            "The top_words control needs --finetune.method words.",
        )
        if (seeds := self.seeds) is not None:
            require(
                seeds and min(seeds) >= 0,
                f"--seeds needs one or more seeds from 0 up, such as [0,1,2], not {seeds}.",
            )
            seed, uses = Counter(seeds).most_common(1)[0]
            require(uses == 1, f"--seeds repeats {seed}, which would count one run twice.")
        spelt = {str(name): _by_flag(str(name), each) for name, each in self.variants.items()}
        object.__setattr__(self, "variants", spelt)

    def layout(self, out: Path) -> Layout:
        return Layout(out, self.seed, self.seeds or [self.seed], self.folds)

    @property
    def run_count(self) -> int:
        return len(self.seeds or [self.seed]) * self.folds

    def panel(self) -> Panel:
        if self.bars is None:
            return self.lay_out(simulate(self.simulation, seed=self.seed))
        return self.open_panel(self.bars)


def _by_flag(name: str, changes: Any) -> dict[str, Any]:
    """A variant's changes in the one spelling that the record holds, however they were nested."""
    require_arm_name(name)
    require(
        isinstance(changes, dict | None),
        f"Variant '{name}' takes settings, such as {{pretrain.hidden: 128}}, not {changes!r}.",
    )
    try:
        return plain(parse_keywords(StudySettings, changes or {}))
    except SofttapeError as error:
        raise SofttapeError(f"Variant '{name}': {error}") from error
