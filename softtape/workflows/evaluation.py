"""Play one policy on the bars, and audit its decisions."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from softtape.agent.builder import PolicyBuilder
from softtape.agent.policies import History, one_at_a_time
from softtape.agent.rollout import play, require_playable
from softtape.agent.settings import Condition
from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.audit.results import Audit
from softtape.audit.scores import ScoreChoice
from softtape.data.grid import build_panel, with_dropped
from softtape.data.read_options import ReadOptions
from softtape.data.reading import BarsSource, read_bars
from softtape.data.splits import Sampling, between
from softtape.errors import require
from softtape.flags import overridden
from softtape.io.run_folder import RunFolder
from softtape.report.blocks import Page, Section
from softtape.workflows import workflow
from softtape.workflows.arms import (
    Evaluator,
    RolloutSettings,
    choose_days,
    playable_dropped,
    sample_days,
)
from softtape.workflows.common import BarsSettings, RunSettings, as_begun, describe_panel
from softtape.workflows.logs import provenance
from softtape.workflows.results import Evaluation, publish


class PlaySettings(BarsSettings, RolloutSettings, Condition, RunSettings):
    dates: str | None = None
    """The dates to play: all, test, or a span FROM:TO. By default they are those after the last
    date that the policy was fitted on."""


class EvaluateSettings(PlaySettings):
    command: ClassVar = "eval"


@workflow(EvaluateSettings)
def evaluate(settings: EvaluateSettings) -> Evaluation:
    """Play one policy on dates that it has not seen, and audit its timing.

    The policy is a model with a trained `adapter`, a model that `see`s text or a chart, or a
    `rule`.

    Returns:
        The decisions, their audit and its verdict.

    Example:
        >>> result = softtape.evaluate(bars, adapter=channel, out="runs/eval")
        >>> result.verdict, result.decisions
    """
    runtime, seed = settings.runtime(), settings.seed
    panel = settings.open_panel(settings.bars)
    with RunFolder(settings) as run:
        condition = as_begun(settings.part(Condition), run.recorded_inputs)
        builder = PolicyBuilder(condition, panel, split=settings.split, seed=seed)
        require_playable(panel, builder.interval)
        chosen = choose_days(panel, [builder], settings.dates, settings.split)
        days, played = sample_days(chosen, settings, seed)
        run.check(bars=panel.fingerprint, **builder.fingerprint())
        run.claim(model=builder.check_model(runtime))

        name = builder.name
        evaluator = Evaluator(days=days, runtime=runtime, settings=settings, seed=seed)
        arm = evaluator.play(name, builder, run.path)
        findings = audit_arms([arm], seed=seed, **settings.auditing())

        def page() -> Page:
            from softtape.report.sections.run import model_blocks, timing_page

            blocks = model_blocks(name, run.path, findings, days) if builder.prompts else []
            subtitle, own = (
                f"{describe_panel(panel)} {played}",
                Section("What the model saw", blocks),
            )
            return timing_page(run.path, f"Timing of {name}", subtitle, findings, days, [own])

        report = publish(run, Evaluation(findings, name).to_dict(), page)
    return Evaluation(findings, name, report)


def evaluate_policy(
    decide: Callable[[History], bool | None],
    *,
    bars: BarsSource,
    calendar: str | None = None,
    dates: str = "all",
    limit: int | None = None,
    sampling: Sampling = "same_symbols",
    interval: int = 10,
    mirror: int = 5,
    seed: int = 0,
    score: ScoreChoice = "predictive",
    cost_bps: float | None = None,
) -> Audit:
    """Call `decide` before each interval of each stock-day, and audit what it chose.

    Args:
        decide: Given the day so far, returns True for long, False for flat, or None for a failure.
        bars: Minute bars: a path, a pandas or polars frame, or what `read_bars` returned.
        calendar: The exchange's calendar, such as XNYS. By default it is inferred.
        dates: The dates to play: "all", or a span "FROM:TO".
        limit: Play a seeded sample of this many stock-days, spread evenly over the dates.
        sampling: Whether that sample has the "same_symbols" on every date, or "rotating" ones.
        interval: The minutes between decisions.
        mirror: How many times to replay on mirrored bars. Each costs as much as the real play.
        seed: The seed of every random draw.
        score: The score that decides the verdict: "predictive" or "weighted".
        cost_bps: The cost of changing a position by one unit, for returns net of costs.

    Example:
        >>> audit = softtape.evaluate_policy(lambda seen: seen.closes[-1] > 1, bars=bars)
        >>> audit.verdict
    """
    require(min(mirror, seed) >= 0, "mirror and seed must be at least 0.")
    given = {"limit": limit, "sampling": sampling, "score": score, "cost_bps": cost_bps}
    playing = overridden(RolloutSettings(), given)
    read = read_bars(bars, ReadOptions(calendar=calendar))
    panel = with_dropped(build_panel(read), read)
    days = playing.sample(panel if dates == "all" else between(panel, dates), seed)
    require_playable(days, interval)
    about, aside = provenance(days), playable_dropped(days, interval, seed)
    rollout = partial(play, policy=one_at_a_time(decide), interval=interval, seed=seed)
    arm = Arm(
        "policy",
        rollout(days),
        mirrored=[rollout(days, replay=replay) for replay in range(mirror)],
        dropped=None if aside is None else rollout(aside),
        **about,
    )
    return audit_arms([arm], seed=seed, **playing.auditing()).audits[arm.name]
