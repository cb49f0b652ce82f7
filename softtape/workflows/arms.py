"""An arm is one policy on a run's stock-days. This plays it into its folder, and reads it back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from softtape import progress
from softtape.agent.builder import PolicyBuilder
from softtape.agent.policies import ModelPolicy
from softtape.agent.rollout import play, play_resumably
from softtape.agent.settings import Condition
from softtape.agent.trace import PROMPT_COLUMNS, PROMPTS_FILE
from softtape.audit.decisions import (
    DECISIONS_FILE,
    DROPPED_FILE,
    KEY,
    MIRRORED_FILE,
    REQUIRED,
    Arm,
    read_arm,
    write_decisions,
    write_mirrored,
)
from softtape.data.grid import dropped_beside
from softtape.data.panel import Panel
from softtape.data.splits import Sampling, SplitSettings, between, sample_over_dates, split_by_date
from softtape.errors import SofttapeError, memory_advice, require, warn
from softtape.io.formats import write_table
from softtape.notes import CAUTIONS, Note, texts_of
from softtape.probes.reading import Reading, quick_reading
from softtape.runtime import Runtime
from softtape.settings import require_at_least, setting
from softtape.workflows.common import AuditingSettings
from softtape.workflows.logs import provenance
from softtape.workflows.outages import SAVED_ANSWERS, play_unless_done, warn_of_outage

_RULE_REPLAYS = 20
_PROBE_BATCH = 512
_MOST_MIRRORED_DECISIONS = 5_000_000
_LOW_ANSWER_MASS = 0.5


class RolloutSettings(AuditingSettings):
    limit: int | None = None
    """Play a seeded sample of this many stock-days, spread evenly over the dates."""
    sampling: Sampling = "same_symbols"
    """Whether that sample keeps the same symbols on every date, which the strict baseline needs
    to learn each one's habits, or draws them anew for each date."""
    mirror: int | None = None
    """How many times to replay on mirrored bars, where no skill is possible. By default a rule is
    replayed up to 20 times, and a model never."""
    skip_dropped: bool = False
    """Do not also play the stock-days that the grid left out. They show whether the verdict
    depends on leaving them out, and count in no other figure."""
    reading: int = 24
    """How many decisions a model is questioned about, to check that it can read its input. Each
    takes eight questions, and 0 switches the check off."""
    micro_batch: int = setting(32, resume_safe=True)
    """How many stock-days a device plays through a model at once."""
    max_failures: int = setting(64, resume_safe=True)
    """Stop after this many failed decisions in a row."""
    retry_failed: bool = setting(False, resume_safe=True)
    """Play again the decisions whose requests to a server failed. No answer is asked for twice."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "limit", "micro_batch", "max_failures")
        require_at_least(0, self, "mirror", "reading")

    def sample(self, days: Panel, seed: int) -> Panel:
        return sample_over_dates(days, self.limit, seed=seed, sampling=self.sampling)

    def replays(self, builder: PolicyBuilder, days: Panel) -> int:
        if self.mirror is not None or builder.prompts is not None:
            return self.mirror or 0
        affordable = _MOST_MIRRORED_DECISIONS // int(days.decision_counts(builder.interval).sum())
        return min(max(affordable, 1), _RULE_REPLAYS)


def require_arm_name(name: str) -> None:
    require(
        re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,59}", name),
        f"An arm's name is its folder's, so use a-z, 0-9, '_', '-' and '.', not '{name}'.",
    )


def choose_days(
    panel: Panel, builders: Sequence[PolicyBuilder], dates: str | None, split: SplitSettings
) -> Panel:
    """Choose the days to play: by default, those after any date that a policy was fitted on."""
    if dates == "all":
        return panel
    if dates == "test":
        return split_by_date(panel, split).test
    if dates is not None:
        return between(panel, dates)
    last = max((builder.last_seen for builder in builders if builder.last_seen), default=None)
    if last is None:
        return panel
    require(
        panel.dates[-1] > np.datetime64(last),
        f"Training saw dates up to {last}, and these bars hold none later. "
        "Bring later bars, or pass --dates all for a result marked as in sample.",
    )
    return between(panel, f"{np.datetime64(last) + np.timedelta64(1, 'D')}:")


def sample_days(days: Panel, settings: RolloutSettings, seed: int) -> tuple[Panel, str]:
    """Return the stock-days to play, and a sentence that says which they are."""
    sample = settings.sample(days, seed)
    sentence = f"Played: {sample.describe()}."
    if len(sample) < len(days):
        sentence += f" They are a seeded sample of {len(days):,}, spread evenly over the dates."
    progress.remark(sentence)
    return sample, sentence


def playable_dropped(days: Panel, interval: int, seed: int) -> Panel | None:
    """Return the stock-days that the grid left out beside `days`, if any has room to decide."""
    dropped = dropped_beside(days, seed=seed)
    return dropped if dropped is not None and dropped.decision_counts(interval).any() else None


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """Plays the arms of one run, all on the same stock-days."""

    days: Panel
    runtime: Runtime
    settings: RolloutSettings
    seed: int

    def play(self, name: str, builder: PolicyBuilder, folder: Path) -> Arm:
        self.store(name, builder, folder)
        return self.read(name, folder)

    def store(
        self, name: str, builder: PolicyBuilder, folder: Path, *, illustration: bool = False
    ) -> None:
        """Play whatever `folder` lacks of this arm."""
        play_unless_done(
            folder,
            lambda: self._play(name, builder, folder, illustration),
            self.runtime,
            retry_failed=self.settings.retry_failed,
        )

    def read(self, name: str, folder: Path, *, run: str = "") -> Arm:
        """Read a stored arm and give its warnings, which name its `run` if there are several."""
        arm = read_arm(name, folder / DECISIONS_FILE)
        warn_of_outage(name, arm.decisions, folder)
        for caution in texts_of(arm.notes, *CAUTIONS):
            warn(f"{name}, {run}: {caution}" if run else f"{name}: {caution}")
        return arm

    def play_all(self, conditions: Mapping[str, Condition], folder: Path) -> list[Arm]:
        """Play arms that fit nothing of their own, each into the subfolder of its name."""
        return [self.play(name, self.builder(c), folder / name) for name, c in conditions.items()]

    def builder(self, condition: Condition) -> PolicyBuilder:
        """The builder of a policy that fits nothing of its own."""
        return PolicyBuilder(condition, self.days, split=SplitSettings(), seed=self.seed)

    @cached_property
    def _provenance(self) -> dict[str, Any]:
        return provenance(self.days)

    def _play(self, name: str, builder: PolicyBuilder, folder: Path, illustration: bool) -> None:
        policy, facts = builder.policy(self.runtime, folder / SAVED_ANSWERS)

        def rollout(days: Panel, part: str, replay: int | None = None) -> pl.DataFrame:
            common: dict[str, Any] = {
                "interval": builder.interval,
                "seed": self.seed,
                "replay": replay,
            }
            is_rule = builder.prompts is None
            if is_rule and (builder.channel is None or self.runtime.size == 1):
                return play(days, policy, **common)
            stage = f", mirror {replay + 1}" if replay is not None else ", dropped stock-days"
            with memory_advice("--micro_batch"):
                return play_resumably(
                    days,
                    policy,
                    folder / "parts" / part,
                    batch_size=_PROBE_BATCH if is_rule else self.settings.micro_batch,
                    max_failures=self.settings.max_failures,
                    runtime=self.runtime,
                    description=name + stage * (part != "real"),
                    **common,
                )

        table = rollout(self.days, "real")
        replays = 0 if illustration else self.settings.replays(builder, self.days)
        mirrored = [rollout(self.days, f"mirror_{n}", n).select(REQUIRED) for n in range(replays)]
        skipped = illustration or self.settings.skip_dropped
        aside = None if skipped else playable_dropped(self.days, builder.interval, self.seed)
        dropped = None if aside is None else rollout(aside, "dropped")
        notes = self._cautions(builder, table) + builder.notes
        reading = None
        if isinstance(policy, ModelPolicy) and self.settings.reading and not illustration:
            try:
                reading = self._reading(policy, facts["model"]["name"])
            except SofttapeError as error:
                text = f"The model's reading could not be checked: {error}"
                notes.append(Note("reading_unchecked", text))
        if reading is not None:
            notes.append(
                Note(
                    "can_read" if reading.better_than_a_coin else "cannot_read", reading.sentence()
                )
            )
        header = (
            facts
            | self._provenance
            | {
                "interval": builder.interval,
                "seed": self.seed,
                "replays": replays,
                "illustration": illustration,
                "notes": notes + self._provenance["notes"],
                "reading": reading and reading.to_dict(),
            }
        )
        self.runtime.write(lambda: _store(folder, table, mirrored, dropped, header))

    def _reading(self, policy: ModelPolicy, model: str) -> Reading | None:
        """None if the prompt shows nothing of the market."""
        prompts = policy.prompts
        if prompts.see == "none" and not (prompts.soft_tokens or prompts.tells):
            return None
        count = self.settings.reading
        return quick_reading(policy, self.days, model=model, count=count, seed=self.seed)

    def _cautions(self, builder: PolicyBuilder, table: pl.DataFrame) -> list[Note]:
        cautions = []
        if builder.last_seen is not None and str(self.days.dates[0]) <= builder.last_seen:
            text = (
                f"In sample: the policy was fitted on dates up to {builder.last_seen}, and earlier "
                "dates were played, so its scores are no evidence of skill."
            )
            cautions.append(Note("in_sample", text))
        if builder.prompts is None or table["logit"].is_null().all():
            return cautions
        mass = table.select(pl.mean("answer_mass")).item()
        if mass is not None and mass < _LOW_ANSWER_MASS:
            text = (
                f"Long and Flat held only {mass:.0%} of the model's next-token probability, so "
                "its decisions compare two answers that it would seldom give."
            )
            cautions.append(Note("low_answer_mass", text))
        if table["action"].drop_nulls().n_unique() == 1 and not builder.condition.fit_threshold:
            text = (
                "The model gave one answer throughout. --fit_threshold would show whether its "
                "probabilities follow the prices."
            )
            cautions.append(Note("one_answer", text))
        return cautions


def _store(
    folder: Path,
    table: pl.DataFrame,
    mirrored: list[pl.DataFrame],
    dropped: pl.DataFrame | None,
    header: dict[str, Any],
) -> None:
    """Store an arm. The decisions go last, as they mark it finished."""
    if prompts := [name for name in PROMPT_COLUMNS if name in table.columns]:
        write_table(folder / PROMPTS_FILE, "prompts", table.select(*KEY, *prompts), {})
    if mirrored:
        write_mirrored(folder / MIRRORED_FILE, mirrored)
    if dropped is not None:
        write_decisions(folder / DROPPED_FILE, dropped.select(REQUIRED), {})
    write_decisions(folder / DECISIONS_FILE, table.drop(prompts), header)
