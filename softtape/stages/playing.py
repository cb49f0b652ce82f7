"""The job that plays an arm, which is one policy on a run's stock-days."""

import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from softtape import progress
from softtape.agent.builder import PolicyBuilder
from softtape.agent.policies import History, ModelPolicy
from softtape.agent.rollout import play, play_resumably
from softtape.agent.settings import Condition
from softtape.agent.strategies import check_play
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
from softtape.data.doubts import provenance
from softtape.data.grid import dropped_beside
from softtape.data.panel import Panel
from softtape.data.splits import Split, SymbolSampling, sample_over_dates
from softtape.errors import SofttapeError, memory_advice, require, warn
from softtape.io.formats import write_table
from softtape.llm.prompt import REQUEST_FAILED
from softtape.llm.served.saved import outage_marks
from softtape.notes import CAUTIONS, Note, texts_of
from softtape.probes.reading import QUICK_DECISIONS, QUICK_QUESTIONS, Reading, quick_reading
from softtape.prompts.observation import Policy, busy_observation
from softtape.runtime import Hardware, Runtime
from softtape.settings import Settings, require_at_least, setting
from softtape.stages.runner import Stage, Trial

if TYPE_CHECKING:
    from softtape_encoder.encoder import Encoder

_PARTS, _ANSWERS = "parts", "answers"  # folders of finished batches, and of a server's answers
_RULE_REPLAYS = 20
_PROBE_BATCH, _USUAL_BATCH, _LARGEST_BATCH = 512, 32, 256
_MOST_MIRRORED_DECISIONS = 5_000_000
_ROUGH_DAYS = 4
_LOW_ANSWER_MASS = 0.5
# The reading check may add this share to a run's prompts, and is skipped below so many decisions.
_READING_SHARE, _FEWEST_READ = 0.25, 12


class RolloutSettings(Settings):
    """How much is played, and what is played beside it."""

    limit: int | None = None
    """Play a seeded sample of this many stock-days, spread evenly over the dates."""
    sampling: SymbolSampling = "same_symbols"
    """Whether the --limit sample keeps the same symbols on every date, or draws them anew for each.
    The audit's strict baseline needs the same symbols, to learn the policy's habits in each."""
    mirror: int | None = None
    """How many times to replay on mirrored bars, where no skill is possible. By default a rule is
    replayed up to 20 times, and a model never."""
    skip_dropped: bool = False
    """Do not also play the stock-days that the grid left out. They show whether the verdict
    depends on leaving them out, and count in no other figure."""
    reading: int | None = None
    """How many decisions a model is questioned about, to check that it can read its input. Each
    takes eight questions. The default is up to 24, adding at most a quarter to the run's prompts.
    0 switches the check off."""
    micro_batch: int | None = setting(None, resume_safe=True)
    """How many stock-days a device plays through a model at once. By default a CUDA GPU takes as
    many as its free memory holds at the day's longest prompt, and any other device 32. A server
    gets 32, or as many as its concurrency."""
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


@dataclass(frozen=True, kw_only=True)
class Playing:
    """Play `condition` on `days`, with the channel of the stage that it needs, if any.

    Attributes:
        name: The arm's name. It changes no decision.
        fitted_on: The dates on which a policy without a channel fits its threshold.
        function: A user's policy, which plays in place of a model.
        encoder: An encoder to use in place of the channel's own.
        illustration: Whether the arm is only an example for the report, and gets no verdict.
    """

    name: str = field(compare=False)
    condition: Condition
    days: Panel
    settings: RolloutSettings
    seed: int
    hardware: Hardware
    fitted_on: Split[Panel] | None = None
    function: Callable[[History], float | None] | None = None
    encoder: "Encoder | None" = None
    illustration: bool = False

    @property
    def is_slow(self) -> bool:
        return not (self.condition.rule or self.function or self.illustration)

    def builder(self, *channel: Any) -> PolicyBuilder:
        condition = replace(self.condition, adapter=channel[0]) if channel else self.condition
        builder = PolicyBuilder(
            condition, self.days, fitted_on=self.fitted_on, function=self.function, seed=self.seed
        )
        if builder.channel is not None and self.encoder is not None:
            builder.channel.encoder = self.encoder
        if builder.channel is not None and self.illustration:  # A rough offset will do.
            builder.channel.calibration = builder.channel.calibration.first_days(_ROUGH_DAYS)
        return builder

    def is_done(self, folder: Path) -> bool:
        is_stored = (folder / DECISIONS_FILE).exists() and not (folder / _PARTS).exists()
        return is_stored and not self._to_retry(folder)

    def run(self, folder: Path, runtime: Runtime, *needed: Any) -> Arm:
        """Play the arm. With `retry_failed` it is all replayed, from the saved answers, since a
        repaired decision can change the day's later prompts.
        """
        retried = self._to_retry(folder)
        is_due = bool(retried) or not (folder / DECISIONS_FILE).exists()
        if retried:
            runtime.write(lambda: shutil.rmtree(folder / _PARTS, ignore_errors=True))
        if is_due:
            self._play(self.builder(*needed), folder, runtime.with_hardware(self.hardware))

        def tidy() -> None:
            for mark in retried:
                mark.unlink()
            shutil.rmtree(folder / _PARTS, ignore_errors=True)
            if not outage_marks(folder / _ANSWERS):
                shutil.rmtree(folder / _ANSWERS, ignore_errors=True)

        runtime.write(tidy)
        return self.load(folder)

    def load(self, folder: Path) -> Arm:
        return read_arm(self.name, folder / DECISIONS_FILE)

    def files_to_copy(self, folder: Path) -> Sequence[Path]:
        return sorted(folder.glob("[!.]*.parquet"), key=lambda file: file.name == DECISIONS_FILE)

    def trial(self, folder: Path, runtime: Runtime, sharing: int, *needed: Any) -> Trial:
        """Time a decision at midday, and ask for the day's last, which has the longest prompt."""
        builder, server = self.builder(*needed), self.condition.server
        policy, facts = builder.unfitted_policy(runtime.with_hardware(self.hardware))
        size = self._batch_size(builder, policy, runtime)
        size = min(size, server.concurrency) if server.url else size

        def ask(count: int, **when: Any) -> tuple[Mapping[str, Any], float]:
            notes = self.condition.note_tokens
            seen = busy_observation(self.days, builder.interval, count, note_tokens=notes, **when)
            start = time.perf_counter()
            with memory_advice("--micro_batch"):
                records = policy(seen).records
            failures = records["failure"]
            require(failures.null_count(), f"Every trial decision failed: {failures[0]}.")
            return records, (time.perf_counter() - start) / len(seen)

        # In the day's order, so that each finds the history of the one before it in the cache.
        ask(size, share=0.5, back=1)
        _, seconds_each = ask(size, share=0.5)
        records, _ = ask(2 if server.url else size, share=1)  # A server's requests cost money.
        findings = {"Server": _describe_server(facts)} if server.url else {}
        findings["Answers"] = _describe_answers(records)
        return Trial(seconds_each * self._prompts_in_all(builder) / sharing, findings=findings)

    def _play(self, builder: PolicyBuilder, folder: Path, runtime: Runtime) -> None:
        policy, facts = builder.policy(runtime, folder / _ANSWERS)
        is_rule, size = builder.prompts is None, self._batch_size(builder, policy, runtime)
        for text in texts_of(builder.notes, "understanding"):
            progress.remark(f"{self.name}: {text}")

        def rollout(days: Panel, part: str, about: str, replay: int | None = None) -> pl.DataFrame:
            common: dict[str, Any] = {
                "interval": builder.interval,
                "seed": self.seed,
                "replay": replay,
                "context": builder.context,
            }
            if is_rule and (builder.channel is None or runtime.size == 1):
                return play(days, policy, **common)
            with memory_advice("--micro_batch"):
                return play_resumably(
                    days,
                    policy,
                    folder / _PARTS / part,
                    batch_size=size,
                    max_failures=self.settings.max_failures,
                    runtime=runtime,
                    description=self.name + about,
                    **common,
                )

        table, replays = rollout(self.days, "real", ""), self._replays(builder)
        mirrored = [
            rollout(self.days, f"mirror_{n}", f", mirror {n + 1}", n).select(REQUIRED)
            for n in range(replays)
        ]
        aside = self._dropped_days(builder)
        dropped = None if aside is None else rollout(aside, "dropped", ", dropped stock-days")
        reading, on_reading = self._check_reading(builder, policy, facts)
        origin = provenance(self.days)
        notes = [*self._cautions(builder, table), *builder.notes, *on_reading, *origin["notes"]]
        header = facts | origin | {"interval": builder.interval, "seed": self.seed, "notes": notes}
        header |= {"replays": replays, "illustration": self.illustration}
        header["reading"] = reading and reading.to_dict()
        runtime.write(lambda: _store(folder, table, mirrored, dropped, header))

    def _batch_size(self, builder: PolicyBuilder, policy: Policy, runtime: Runtime) -> int:
        """How many stock-days to play at once. On a GPU, a trial of the longest prompt decides."""
        asked, server = self.settings.micro_batch, self.condition.server
        if builder.prompts is None:
            return _PROBE_BATCH
        if server.url:
            return asked or max(_USUAL_BATCH, server.concurrency)
        from softtape.llm.local import memory

        room = None if asked else memory.room(runtime.device, spread=bool(self.hardware.device_map))
        if not room:
            return asked or _USUAL_BATCH
        notes = self.condition.note_tokens
        seen = busy_observation(self.days, builder.interval, 2, share=1, note_tokens=notes)
        each = memory.peak_bytes(lambda: policy(seen)) / len(seen)
        return memory.rows_within(min(room / each, _LARGEST_BATCH))

    def _to_retry(self, folder: Path) -> list[Path]:
        return outage_marks(folder / _ANSWERS) if self.settings.retry_failed else []

    def _decisions(self, builder: PolicyBuilder) -> int:
        return int(self.days.decision_counts(builder.interval).sum())

    def _replays(self, builder: PolicyBuilder) -> int:
        if self.illustration:
            return 0
        if self.settings.mirror is not None or builder.prompts is not None:
            return self.settings.mirror or 0
        return int(np.clip(_MOST_MIRRORED_DECISIONS // self._decisions(builder), 1, _RULE_REPLAYS))

    def _dropped_days(self, builder: PolicyBuilder) -> Panel | None:
        """The stock-days that the grid left out beside those played, if any has room to decide."""
        if self.illustration or self.settings.skip_dropped:
            return None
        days = dropped_beside(self.days, seed=self.seed)
        return days if days is not None and days.decision_counts(builder.interval).any() else None

    def _decisions_to_read(self, builder: PolicyBuilder) -> int | None:
        """How many decisions the reading check asks about: 0 if too dear, and None if it is off."""
        prompts, asked = builder.prompts, self.settings.reading
        if self.illustration or asked == 0 or prompts is None or not prompts.shows_the_market:
            return None
        affordable = int(_READING_SHARE * self._decisions(builder) / QUICK_QUESTIONS)
        return asked or (min(affordable, QUICK_DECISIONS) if affordable >= _FEWEST_READ else 0)

    def _prompts_in_all(self, builder: PolicyBuilder) -> int:
        aside = self._dropped_days(builder)
        dropped = 0 if aside is None else int(aside.decision_counts(builder.interval).sum())
        questions = QUICK_QUESTIONS * (self._decisions_to_read(builder) or 0)
        return self._decisions(builder) * (1 + self._replays(builder)) + dropped + questions

    def _check_reading(
        self, builder: PolicyBuilder, policy: Policy, facts: Mapping[str, Any]
    ) -> tuple[Reading | None, list[Note]]:
        count = self._decisions_to_read(builder)
        if count is None or not isinstance(policy, ModelPolicy):
            return None, []
        try:
            require(
                count,
                "its questions would cost too much beside so short a run. --reading "
                f"{QUICK_DECISIONS} asks all {QUICK_DECISIONS * QUICK_QUESTIONS} of them.",
            )
            model = facts["model"]["name"]
            reading = quick_reading(policy, self.days, model=model, count=count, seed=self.seed)
        except SofttapeError as error:
            return None, [
                Note("reading_unchecked", f"The model's reading was not checked: {error}")
            ]
        code: Any = "can_read" if reading.better_than_a_coin else "cannot_read"
        return reading, [Note(code, reading.sentence())]

    def _cautions(self, builder: PolicyBuilder, table: pl.DataFrame) -> list[Note]:
        cautions = []
        if builder.condition.strategy and not builder.context:  # A rule may speak of the context.
            actions = table["action"].cast(pl.Float64).to_numpy()
            cautions += check_play(actions, self.days, builder.interval)
        if builder.last_seen is not None and str(self.days.dates[0]) <= builder.last_seen:
            text = (
                f"In sample: the policy was fitted on dates up to {builder.last_seen}, and earlier "
                "dates were played, so its scores are no evidence of skill."
            )
            cautions.append(Note("in_sample", text))
        if builder.prompts is None or self.illustration or table["logit"].is_null().all():
            return cautions
        mass = table.select(pl.mean("answer_mass")).item()
        if mass is not None and mass < _LOW_ANSWER_MASS:
            text = (
                f"The two answers held only {mass:.0%} of the model's next-token probability, so "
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


def played_arm(stage: Stage, arm: Arm) -> Arm:
    """A playing stage's result under the stage's own name, once its warnings have been given."""
    assert isinstance(stage.job, Playing)
    name, table = ", ".join(filter(None, [stage.job.name, stage.label])), arm.decisions
    if "failure" in table.columns and (
        count := int(table["failure"].str.contains(REQUEST_FAILED, literal=True).sum())
    ):
        remedy = "The same command with --retry_failed asks for those again."
        if not outage_marks(stage.folder / _ANSWERS):
            remedy = "This run saved no answers to retry from, so only a new --out can mend them."
        warn(f"{name}: a request to the server failed for {count:,} decision(s). {remedy}")
    for caution in texts_of(arm.notes, *CAUTIONS):
        warn(f"{name}: {caution}")
    return replace(arm, name=stage.job.name)


def _describe_server(facts: Mapping[str, Any]) -> str:
    asked = facts["server"]
    reading = {"logprobs": "log-probabilities", "json": "JSON", "text": "plain text"}
    text = f"{facts['model']['name']} answers, and is read by its {reading[asked['reading']]}."
    if asked["thinking"]:
        text += f" Its thinking is set by {', '.join(asked['thinking'])}."
    return text + (f" It refuses {', '.join(asked['refused'])}." if asked["refused"] else "")


def _describe_answers(records: Mapping[str, Any]) -> str:
    failures, masses = records["failure"], records["answer_mass"]
    text = f"{failures.null_count()} of {len(failures)} trial decisions were read."
    if np.isfinite(masses).any():
        text += f" The two answers held {np.nanmean(masses):.0%} of the probability."
    return text
