"""A study's settings, and the channels that they ask for: its own, controls and named variants.

Each is the study's settings with some changed. A control is a variant that softtape has named.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from softtape.curves import Logging
from softtape.data.panel import Panel
from softtape.data.reading import BarsSource
from softtape.data.simulator import Simulation, simulate
from softtape.errors import blaming, require
from softtape.flags import overridden, parse_keywords
from softtape.llm.settings import without_folders
from softtape.runtime import Hardware
from softtape.settings import Parsed, leaves, plain, require_at_least, setting, values_of
from softtape.stages.playing import RolloutSettings
from softtape.workflows.common import AuditingSettings, PanelSettings, RunSettings, require_arm_name
from softtape.workflows.experiments.stored import CHANNEL, ILLUSTRATION, RULES, StudyFolder
from softtape.workflows.training import FinetuningSettings, PretrainingSettings
from softtape_encoder.settings import Pretrain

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

# These two train nothing. They tell the model in plain words what the tokens would.
TOLD: dict[Control, Any] = {"top_words": "top_words", "exact_facts": "facts"}
# Each other control is the study's own channel with one setting changed.
_CHANGES: dict[Control, dict[str, Any]] = {
    "untrained_encoder": {"pretrain.steps": 0},
    "random_model": {"random_weights": True},
    "free_vectors": {"finetune.method": "free"},
    "static_tokens": {"finetune.method": "static"},
    "lora": {"finetune.method": "lora"},
    "one_token": {"finetune.tokens": 1},
    "four_tokens": {"finetune.tokens": 4},
    "rank_4": {"finetune.rank": 4},
}
_PROBES = {CHANNEL: "probe", "untrained_encoder": "untrained_probe"}
_TAKEN = {CHANNEL, ILLUSTRATION, *RULES, *TOLD, *_CHANGES, *_PROBES.values()}

# What no variant may change, by each flag's first word.
_STOCK_DAYS = {name.partition(".")[0] for name, _ in leaves(PanelSettings)}
_STOCK_DAYS |= {"bars", "simulation", "split", "folds", "limit", "sampling", "seed"}
_WHOLE_STUDY = {"out", "accelerator", "devices", "seeds", "controls", "variants", "peft_steps"}
_WHOLE_STUDY |= {name for name, _ in leaves(AuditingSettings)}


class StudySettings(
    PanelSettings,
    RolloutSettings,
    AuditingSettings,
    FinetuningSettings,
    PretrainingSettings,
    Logging,
    RunSettings,
    Hardware,
    kw_only=False,
):
    command: ClassVar = "study"
    unused: ClassVar[tuple[str, ...]] = ("retry_failed",)

    bars: BarsSource | None = setting(None, flag=str | None, fingerprinted=True)
    """Minute bars: a file, folder, glob, archive or URL. In Python, they may also be a frame, or
    what `read_bars` returned. By default a market is simulated."""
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
    """How many steps the static_tokens and lora controls take. They read text, so a step costs far
    more. By default they take --finetune.steps."""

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

    def layout(self, out: Path) -> StudyFolder:
        return StudyFolder(out, self.seed, self.seeds or [self.seed], self.folds)

    def all_variants(self) -> list["Variant"]:
        """The study's own channel, and then the others."""
        own = replace(self, controls=[], variants={})
        found = [_variant(own, CHANNEL, "", {})]
        for control in dict.fromkeys(self.controls):
            changes = _CHANGES.get(control, {})
            if control in ("static_tokens", "lora") and self.peft_steps is not None:
                changes = changes | {"finetune.steps": self.peft_steps}
            told = {"tell": TOLD[control]} if control in TOLD else {}
            found.append(_variant(own, control, f"controls/{control}", changes, **told))
        for name, changes in self.variants.items():
            with blaming(f"Variant '{name}'"):
                _require_comparable(name, changes)
                found.append(_variant(own, name, f"variants/{name}", changes))
        return found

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
    with blaming(f"Variant '{name}'"):
        return plain(parse_keywords(StudySettings, changes or {}))


@dataclass(frozen=True, kw_only=True)
class Variant:
    """One way to train a channel.

    Attributes:
        home: The folder of its own stages, within a run's.
        arms: The arms that its channel plays, with the switches of each one's `Condition`.
        changes: Its settings that differ from the study's, and that a result depends on.
    """

    name: str
    settings: StudySettings
    home: str
    arms: Mapping[str, dict[str, Any]]
    changes: dict[str, Any]

    @property
    def is_named(self) -> bool:
        """Whether the user defined it."""
        return self.name not in _TAKEN

    @property
    def culprit(self) -> str | None:
        return f"Variant '{self.name}'" if self.is_named else None

    @property
    def recorded_changes(self) -> str:
        """The changes in words, without files and code, which the record holds as fingerprints."""
        members = dict(leaves(StudySettings))
        kept = {
            k: v for k, v in self.changes.items() if not members[k].metadata.get("fingerprinted")
        }
        return _in_words(kept)

    def describe(self) -> str:
        return _in_words(self.changes | self.arms[self.name])


def _variant(
    own: StudySettings, name: str, home: str, changes: Mapping[str, Any], **switches: Any
) -> Variant:
    base = own
    if changes.get("model", own.model) != own.model:
        base = replace(base, revision=None)
    naming: dict[str, Any] = {
        n: changes.get(f"pretrain.{n}") for n in ("recipe", "window", "batch_size")
    }
    if any(naming.values()):
        base = replace(base, pretrain=own.pretrain.with_recipe(str(Pretrain(**naming).recipe)))
    settings = overridden(base, changes)
    before, after = values_of(own), values_of(settings)
    differing = [
        flag
        for flag, member in leaves(StudySettings)
        if member.compare and after[flag] is not before[flag] and after[flag] != before[flag]
    ]
    probe = {_PROBES[name]: {"rule": "probe"}} if name in _PROBES else {}
    return Variant(
        name=name,
        settings=settings,
        home=home,
        arms={name: switches, **probe},
        changes={flag: plain(after[flag]) for flag in differing},
    )


def _require_comparable(name: str, changes: Mapping[str, Any]) -> None:
    require(name not in _TAKEN, "That name belongs to a built-in arm or control. Choose another.")
    for flag in changes:
        remedy = "Use --seeds." if flag == "seed" else "Run another study for that."
        require(
            flag.partition(".")[0] not in _STOCK_DAYS,
            f"{flag} would change the stock-days, and variants are compared on the same ones. "
            + remedy,
        )
        require(flag not in _WHOLE_STUDY, f"{flag} applies to the whole study, not one variant.")


def _in_words(changes: Mapping[str, Any]) -> str:
    """Write the changes as a report shows them, without any local path."""

    def shown(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(shown, value))
        if isinstance(value, str):
            return without_folders(value)
        is_code = callable(value) or hasattr(value, "ask")
        return getattr(value, "__name__", type(value).__name__) if is_code else value

    words = (f"{flag} {shown(value)}" for flag, value in sorted(changes.items()))
    return ", ".join(words) or "the study's own settings"
