"""Play one arm into its folder, and read it back for the audit."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from softtape import progress
from softtape.agent.resumable import play_resumably
from softtape.agent.rollout import play
from softtape.agent.trace import PROMPT_COLUMNS, PROMPTS_FILE
from softtape.audit.arms import DRAWS, MINIMUM_DRAWS
from softtape.audit.decisions import (
    DECISIONS_FILE,
    KEY,
    MIRRORED_FILE,
    REQUIRED,
    Arm,
    read_decisions,
    read_mirrored,
    write_decisions,
    write_mirrored,
)
from softtape.data.panel import Panel
from softtape.data.splits import SplitSettings, between, sample_over_dates, split_by_date
from softtape.errors import memory_advice, require, warn
from softtape.io.formats import write_table
from softtape.settings import flat, option, require_at_least
from softtape.workflows.common import BarsOptions, Machine, describe_days
from softtape.workflows.conditions import Condition
from softtape.workflows.players import PolicyBuilder

_RULE_REPLAYS = 20
_MOST_MIRRORED_DECISIONS = 5_000_000
_LOW_ANSWER_MASS = 0.5


@dataclass(kw_only=True)
class RolloutSettings:
    limit: int | None = None
    """Play a seeded sample of this many stock-days, spread evenly over the dates."""
    mirror: int | None = None
    """Replays on mirrored bars, where no skill is possible. Unset: up to 20 for a rule, else 0."""
    draws: int = DRAWS
    """Resamplings of the dates, for the intervals."""
    micro_batch: int = option(32, free=True)
    """Stock-days that a device plays through a model at once."""
    max_failures: int = option(64, free=True)
    """Stop after this many failed decisions in a row."""

    def __post_init__(self) -> None:
        require_at_least(1, self, "limit", "micro_batch", "max_failures")
        require_at_least(0, self, "mirror")
        require_at_least(MINIMUM_DRAWS, self, "draws")

    def replays(self, player: PolicyBuilder, days: Panel) -> int:
        if self.mirror is not None or player.context is not None:
            return self.mirror or 0
        affordable = _MOST_MIRRORED_DECISIONS // int(days.decision_counts(player.interval).sum())
        return min(max(affordable, 1), _RULE_REPLAYS)


@dataclass(kw_only=True)
class PlayOptions(BarsOptions):
    dates: str | None = None
    """all, test, or FROM:TO. Unset: those after the last date that the policy was fitted on."""
    condition: Condition = flat(Condition)
    rollout: RolloutSettings = flat(RolloutSettings)


def choose_days(
    panel: Panel, players: Sequence[PolicyBuilder], dates: str | None, split: SplitSettings
) -> Panel:
    """By default, the dates after the last that any of the players was fitted on."""
    if dates == "all":
        return panel
    if dates == "test":
        return split_by_date(panel, split).test
    if dates is not None:
        return between(panel, dates)
    last = max((player.last_seen for player in players if player.last_seen), default=None)
    if last is None:
        return panel
    require(
        panel.dates[-1] > np.datetime64(last),
        f"Training saw dates up to {last}, and these bars hold none later. "
        "Bring later bars, or pass --dates all for a result marked as in sample.",
    )
    return between(panel, f"{np.datetime64(last) + 1}:")


def sample_days(days: Panel, limit: int | None, seed: int) -> tuple[Panel, str]:
    """The stock-days to play, and a sentence that says which they are."""
    sample = sample_over_dates(days, limit, seed=seed)
    sentence = f"Played: {describe_days(sample)}."
    if len(sample) < len(days):
        sentence += f" They are a seeded sample of {len(days):,}, spread evenly over the dates."
    progress.remark(sentence)
    return sample, sentence


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """What the arms of one run share."""

    days: Panel
    machine: Machine
    settings: RolloutSettings
    seed: int

    def play(
        self, name: str, player: PolicyBuilder, folder: Path, *, illustration: bool = False
    ) -> Arm:
        if not (folder / DECISIONS_FILE).exists():
            self._play(name, player, folder, illustration)
        self.machine.shard.write(lambda: shutil.rmtree(folder / "parts", ignore_errors=True))
        decisions, header = read_decisions(folder / DECISIONS_FILE)
        for caution in header["cautions"]:
            warn(f"{name}: {caution}")
        return Arm(
            name,
            decisions,
            mirrored=read_mirrored(folder / MIRRORED_FILE) if header["replays"] else (),
            illustration=illustration,
            calendar=header["calendar"],
            notes=header["notes"],
        )

    def _play(self, name: str, player: PolicyBuilder, folder: Path, illustration: bool) -> None:
        policy, facts = player.policy(self.machine)

        def rollout(replay: int | None) -> pl.DataFrame:
            common: dict[str, Any] = {
                "interval": player.interval,
                "seed": self.seed,
                "replay": replay,
            }
            if player.context is None:
                return play(self.days, policy, **common)
            with memory_advice("--micro_batch"):
                return play_resumably(
                    self.days,
                    policy,
                    folder / "parts" / ("real" if replay is None else f"mirror_{replay}"),
                    batch_size=self.settings.micro_batch,
                    max_failures=self.settings.max_failures,
                    shard=self.machine.shard,
                    description=name if replay is None else f"{name}, mirror {replay + 1}",
                    **common,
                )

        table = rollout(None)
        replays = 0 if illustration else self.settings.replays(player, self.days)
        mirrored = [rollout(replay).select(REQUIRED) for replay in range(replays)]
        cautions = self._cautions(player, table)
        simulated = [] if self.days.simulation is None else ["The bars are simulated."]
        header = facts | {
            "calendar": None if simulated else self.days.calendar,
            "interval": player.interval,
            "seed": self.seed,
            "replays": replays,
            "illustration": illustration,
            "cautions": cautions,
            "notes": cautions + simulated,
        }
        self.machine.shard.write(lambda: _store(folder, table, mirrored, header))

    def _cautions(self, player: PolicyBuilder, table: pl.DataFrame) -> list[str]:
        cautions = []
        if player.last_seen is not None and str(self.days.dates[0]) <= player.last_seen:
            cautions.append(
                f"In sample: the policy was fitted on dates up to {player.last_seen}, and earlier "
                "dates were played, so its scores are no evidence of skill."
            )
        if player.context is None or table["logit"].is_null().all():
            return cautions
        mass = table.select(pl.mean("answer_mass")).item()
        if mass is not None and mass < _LOW_ANSWER_MASS:
            cautions.append(
                f"Long and Flat held only {mass:.0%} of the model's next-token probability, so "
                "its decisions compare two answers that it would seldom give."
            )
        if (
            table["action"].drop_nulls().n_unique() == 1
            and not player.condition.agent.fit_threshold
        ):
            cautions.append(
                "The model gave one answer throughout. --fit_threshold would show whether its "
                "probabilities follow the prices."
            )
        return cautions


def _store(
    folder: Path, table: pl.DataFrame, mirrored: list[pl.DataFrame], header: dict[str, Any]
) -> None:
    """The decisions go last, as they mark the arm finished."""
    if prompts := [name for name in PROMPT_COLUMNS if name in table.columns]:
        write_table(folder / PROMPTS_FILE, "prompts", table.select(*KEY, *prompts), {})
    if mirrored:
        write_mirrored(folder / MIRRORED_FILE, mirrored)
    write_decisions(folder / DECISIONS_FILE, table.drop(prompts), header)
