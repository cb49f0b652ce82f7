"""The channels that a study trains: its own, its controls and its named variants.

Each is the study's settings with some changed. A control is a variant that softtape has named.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from softtape.data.splits import Split
from softtape.errors import SofttapeError, require
from softtape.flags import overridden
from softtape.io.run_folder import RunFolder
from softtape.runtime import Hardware, Runtime
from softtape.settings import as_json, identity, leaves
from softtape.training.settings import Pretrain
from softtape.workflows.channels import ChannelTrainer
from softtape.workflows.common import AuditingSettings, PanelSettings, as_begun
from softtape.workflows.encoders import check_pretraining
from softtape.workflows.experiments.layout import CHANNEL, ILLUSTRATION, RULES
from softtape.workflows.experiments.settings import Control, StudySettings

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

_FILES = ("prompt", "finetune.words")
_PLAYING = ("mirror", "skip_dropped", "reading")  # No training depends on these.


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
        return self.name not in _TAKEN

    def describe(self) -> str:
        return _in_words(self.changes | self.arms[self.name])

    def runtime(self, shared: Runtime) -> Runtime:
        return shared.with_hardware(self.settings.part(Hardware))

    # Variants that agree in what a stage depends on share that stage.
    @property
    def encoder_key(self) -> dict[str, Any]:
        return {k: v for k, v in self.changes.items() if k.startswith(("pretrain.", "precision"))}

    @property
    def channel_key(self) -> dict[str, Any]:
        return {k: v for k, v in self.changes.items() if k not in _PLAYING}


def variants_of(settings: StudySettings, recorded: Mapping[str, Any]) -> list[Variant]:
    """The study's own channel, and then the others. `recorded` holds a resumed run's inputs."""
    own = replace(settings, controls=[], variants={})
    begun = as_begun(own, recorded)

    def variant(name: str, home: str, given: Mapping[str, Any], **switches: Any) -> Variant:
        changes = _completed(own, given)
        probe = {_PROBES[name]: {"rule": "probe"}} if name in _PROBES else {}
        return Variant(
            name=name,
            settings=as_begun(overridden(begun, changes), recorded.get(f"variant {name}", {})),
            home=home,
            arms={name: switches, **probe},
            changes=_differences(own, overridden(own, changes)),
        )

    found = [variant(CHANNEL, "", {})]
    for control in dict.fromkeys(settings.controls):
        changes = _CHANGES.get(control, {})
        if control in ("static_tokens", "lora") and settings.peft_steps is not None:
            changes = changes | {"finetune.steps": settings.peft_steps}
        told = {"tell": TOLD[control]} if control in TOLD else {}
        found.append(variant(control, f"controls/{control}", changes, **told))
    for name, changes in settings.variants.items():
        with _blaming(name):
            _require_comparable(name, changes)
            found.append(variant(name, f"variants/{name}", changes))
    return found


def check_variants(variants: list[Variant], splits: list[Split], runtime: Runtime) -> None:
    """Refuse what would fail in training, as far as that can be told with no model."""
    for variant in variants:
        with _blaming(variant.name if variant.is_named else None):
            check_pretraining(variant.settings, runtime)
            for split in splits:
                ChannelTrainer(variant.settings, split, runtime)


def check_models(variants: list[Variant], split: Split, runtime: Runtime, run: RunFolder) -> None:
    """Try each model that the user named, and hold each variant against the run's record."""
    named = {f"variant {variant.name}": variant for variant in variants if variant.is_named}
    # The record has the fingerprints of files, so those may move.
    changes = {
        key: _in_words({k: v for k, v in variant.changes.items() if k not in _FILES})
        for key, variant in named.items()
    }
    for key, now in changes.items():
        before = run.recorded_inputs.get(key, {}).get("changes", now)
        require(
            before == now,
            f"In {run.path}, the {key} has {before}, and now it would have {now}. Give the new "
            "one another name, or choose another --out.",
        )
    run.check(**ChannelTrainer(variants[0].settings, split, runtime).check_model())
    for key, variant in named.items():
        with _blaming(variant.name):
            found = ChannelTrainer(variant.settings, split, variant.runtime(runtime)).check_model()
        run.check(**{key: {"changes": changes[key], **found}})


def _require_comparable(name: str, changes: Mapping[str, Any]) -> None:
    require(name not in _TAKEN, "That name belongs to a built-in arm or control. Choose another.")
    for flag in changes:
        remedy = "Use --seeds." if flag == "seed" else "Run another study for that."
        require(
            flag.partition(".")[0] not in _STOCK_DAYS,
            f"{flag} would change the stock-days, and variants are compared on the same ones. "
            + remedy,
        )
        require(flag not in _WHOLE_STUDY, f"{flag} belongs to the whole study. Set it there.")


def _completed(own: StudySettings, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Add what must go with a change: another model or recipe does not inherit this one's parts."""
    implied: dict[str, Any] = {}
    if changes.get("model", own.model) != own.model:
        implied["revision"] = None
    names = "recipe", "window", "batch_size"
    naming: dict[str, Any] = {name: changes.get(f"pretrain.{name}") for name in names}
    if any(naming.values()) and (new := Pretrain(**naming)).recipe != own.pretrain.recipe:
        before, after = identity(Pretrain(recipe=own.pretrain.recipe)), identity(new)
        for name, value in identity(own.pretrain).items():
            if before[name] != after[name] and (value == before[name] or after[name] is None):
                implied[f"pretrain.{name}"] = None
        implied["pretrain.recipe"] = new.recipe
    return implied | dict(changes)


def _differences(own: StudySettings, changed: StudySettings) -> dict[str, Any]:
    def deciding(settings: StudySettings) -> dict[str, Any]:
        return identity(settings) | {name: as_json(settings)[name] for name in _FILES}

    before = deciding(own)
    return {name: value for name, value in deciding(changed).items() if value != before[name]}


def _in_words(changes: Mapping[str, Any]) -> str:
    return ", ".join(f"{k} {v}" for k, v in sorted(changes.items())) or "the study's own settings"


@contextmanager
def _blaming(variant: str | None) -> Iterator[None]:
    try:
        yield
    except SofttapeError as error:
        if variant is None:
            raise
        raise SofttapeError(f"Variant '{variant}': {error}") from error
