"""The swap: replace each learned part by its exact counterpart, on the simulated market."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from softtape.agent.settings import Condition
from softtape.audit.arms import Findings, audit_arms
from softtape.audit.estimates import Estimate
from softtape.curves import Logging
from softtape.data.grid import build_panel
from softtape.data.simulator import Simulation, simulate
from softtape.data.splits import Split, split_by_date
from softtape.errors import require
from softtape.io.formats import stamped
from softtape.io.run_folder import RunFolder
from softtape.llm.settings import ModelSettings
from softtape.prompts.builder import DEFAULT_INTERVAL
from softtape.report.blocks import Block, Page
from softtape.report.sections import swap as sections
from softtape.report.sections.run import run_section
from softtape.runtime import Hardware
from softtape.settings import Parsed, require_at_least, setting, values_of
from softtape.stages.playing import Playing, RolloutSettings, played_arm
from softtape.stages.runner import Pipeline, Stage
from softtape.workflows import workflow
from softtape.workflows.common import AuditingSettings, RunSettings
from softtape.workflows.results import Comparison, Summarised, publish
from softtape.workflows.training import FinetuningSettings, PretrainingSettings


class SwapSettings(
    RolloutSettings,
    AuditingSettings,
    FinetuningSettings,
    PretrainingSettings,
    Logging,
    RunSettings,
    Hardware,
):
    command: ClassVar = "swap"
    unused: ClassVar = ("retry_failed", "skip_dropped")

    simulation: Parsed[Simulation, dict] = setting(factory=Simulation)
    """The strong market, from which the other three are derived."""
    weak_signal: float = 0.5
    """The signal of the weak market, on which the parts are trained afresh."""
    shifted_volatility_bps: float = 340.0
    """The volatility to which the strong market shifts after training."""
    shifted_memory_minutes: float = 8.0
    """The drift's memory to which the strong market shifts after training."""
    limit: int | None = 128
    """Play a seeded sample of this many test stock-days in each market."""
    mirror: int | None = 0
    """How many times to replay each arm on mirrored bars, where no skill is possible."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0.01, self, "weak_signal")
        require_at_least(1, self, "shifted_volatility_bps", "shifted_memory_minutes")
        require(self.simulation.signal > 0, "A swap needs a --simulation.signal above 0.")
        require(
            not self.finetune.uses_peft, "A swap needs an adapter: --finetune.method words or free."
        )

    def markets(self) -> dict[str, tuple[str, Simulation]]:
        """For each market, the name of the market that training uses, and its own simulation."""
        strong = self.simulation
        rescaled = replace(strong, volatility_bps=self.shifted_volatility_bps)
        return {
            "strong": ("strong", strong),
            "weak": ("weak", replace(strong, signal=self.weak_signal)),
            "volatility_shift": ("strong", rescaled),
            "memory_shift": ("strong", replace(strong, memory_minutes=self.shifted_memory_minutes)),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Swap(Summarised):
    """What each learned part costs against the exact filter, in each simulated market.

    Attributes:
        report: The HTML report, if the workflow had an `out` folder.

    Example:
        >>> softtape.swap().costs_bps["weak"]["both_learned"]
    """

    findings: Mapping[str, Findings]
    report: Path | None = None

    @property
    def markets(self) -> dict[str, Comparison]:
        """Each market's arms."""
        return {name: Comparison(found, self.report) for name, found in self.findings.items()}

    @property
    def costs_bps(self) -> dict[str, dict[str, Estimate]]:
        """By market and arm, the exact arm's predictive score less that arm's."""
        return {name: sections.costs(found) for name, found in self.findings.items()}

    def to_dict(self) -> dict[str, Any]:
        """What results.json holds."""
        markets = {name: sections.to_dict(found) for name, found in self.findings.items()}
        return stamped("swap", {"markets": markets})

    def summary(self) -> list[Block]:
        return [sections.cost_table(self.findings)]


@workflow(SwapSettings)
def swap(settings: SwapSettings) -> Swap:
    """Find which learned part loses the signal, by swapping each for its exact counterpart.

    Returns:
        The costs of the learned encoder, the learned adapter and both, in four simulated markets.

    Example:
        >>> softtape.swap(out="runs/swap").costs_bps["strong"]
    """
    runtime, seed, markets = settings.runtime(), settings.seed, settings.markets()
    splits = {
        name: split_by_date(build_panel(simulate(truth, seed=seed)), settings.split)
        for name, (_, truth) in markets.items()
    }
    settings.pretraining(splits["strong"], seed).check(runtime)
    settings.finetuning(splits["strong"], seed).check(runtime)
    with RunFolder(settings) as run:
        run.check(**settings.finetuning(splits["strong"], seed).inputs(runtime))
        trained = {on: _training(settings, on, splits[on], run.path) for on in ("strong", "weak")}
        played = {
            name: _arms(settings, name, splits[name], trained[on], run.path)
            for name, (on, _) in markets.items()
        }
        stages = [stage for part in (*trained.values(), *played.values()) for stage in part]
        pipeline, findings = Pipeline(stages).run(run, runtime), {}
        for name, arms in played.items():
            read = [played_arm(stage, pipeline.result(stage)) for stage in arms]
            findings[name] = audit_arms(read, seed=seed, **settings.auditing())

        def page() -> Page:
            truths = {name: truth for name, (_, truth) in markets.items()}
            days = settings.sample(splits["strong"].test, seed)
            subtitle = f"Simulated markets. Each arm plays {days.describe()}."
            shown = [*sections.swap_sections(findings, truths), run_section(run.path)]
            return Page("Which learned part loses the signal", subtitle, shown)

        return Swap(findings, publish(run, Swap(findings).to_dict(), page))


def _training(settings: SwapSettings, market: str, split: Split, out: Path) -> list[Stage]:
    """The encoder, the channel on it, and a channel on the exact filter."""
    seed, parts = settings.seed, out / "trained" / market
    encoder = Stage(
        settings.pretraining(split, seed), parts / "encoder", "Pretraining", label=market
    )
    learned, on_exact = (
        settings.finetuning(split, seed, own) for own in (None, _exact(settings, split))
    )
    return [
        encoder,
        Stage(learned, parts / "adapter", "Fine-tuning", (encoder,), market),
        Stage(on_exact, parts / "adapter_on_exact", "Fine-tuning on the filter", label=market),
    ]


def _arms(
    settings: SwapSettings, market: str, split: Split, trained: list[Stage], out: Path
) -> list[Stage]:
    days, (_, learned, on_exact) = settings.sample(split.test, settings.seed), trained
    model = Condition(**values_of(settings.part(ModelSettings)))

    def arm(name: str, condition: Condition, *needs: Stage, encoder: Any = None) -> Stage:
        job = Playing(
            name=name,
            condition=condition,
            days=days,
            settings=settings.part(RolloutSettings),
            seed=settings.seed,
            hardware=settings.part(Hardware),
            encoder=encoder,
        )
        return Stage(job, out / "arms" / market / name, f"Playing {name}", needs, market)

    return [
        arm("exact", Condition(rule="exact_filter", interval=settings.interval)),
        arm("encoder_learned", Condition(rule="probe"), learned),
        # After a shift, the exact filter knows the new truth.
        arm("adapter_learned", model, on_exact, encoder=_exact(settings, split)),
        arm("both_learned", model, learned),
    ]


def _exact(settings: SwapSettings, split: Split) -> Any:
    from softtape_encoder.loading import ExactFilter

    interval = settings.interval or DEFAULT_INTERVAL
    return ExactFilter(simulation=split.test.simulation, interval=interval)
