"""The swap: replace each learned part by its exact counterpart, on the simulated market."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from softtape import progress
from softtape.agent.settings import DEFAULT_INTERVAL, Condition
from softtape.audit.arms import Findings, audit_arms
from softtape.audit.estimates import Estimate
from softtape.data.grid import build_panel
from softtape.data.simulator import Simulation, simulate
from softtape.data.splits import split_by_date
from softtape.errors import require
from softtape.io.formats import stamped
from softtape.io.run_folder import RunFolder
from softtape.report.blocks import Block, Page
from softtape.report.sections import swap as sections
from softtape.report.sections.run import run_section
from softtape.settings import Parsed, require_at_least, setting
from softtape.workflows import workflow
from softtape.workflows.arms import Evaluator, RolloutSettings
from softtape.workflows.channels import ChannelSettings, ChannelTrainer
from softtape.workflows.common import as_begun
from softtape.workflows.encoders import EncoderSettings, check_pretraining, pretrained
from softtape.workflows.results import Comparison, Summarised, publish


class SwapSettings(RolloutSettings, ChannelSettings, EncoderSettings):
    command: ClassVar = "swap"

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
        require(self.simulation.signal > 0, "With --simulation.signal 0 there is nothing to lose.")
        require(
            not self.finetune.uses_peft, "A swap needs an adapter: --finetune.method words or free."
        )

    def markets(self) -> dict[str, tuple[str, Simulation]]:
        """For each market: the one that the parts are trained on, and its own truth."""
        strong = self.simulation
        return {
            "strong": ("strong", strong),
            "weak": ("weak", replace(strong, signal=self.weak_signal)),
            "volatility_shift": (
                "strong",
                replace(strong, volatility_bps=self.shifted_volatility_bps),
            ),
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
    from softtape.channel.encoder import ExactFilter

    runtime, seed, markets = settings.runtime(), settings.seed, settings.markets()
    check_pretraining(settings, runtime)
    splits = {
        name: split_by_date(build_panel(simulate(truth, seed=seed)), settings.split)
        for name, (_, truth) in markets.items()
    }
    with RunFolder(settings) as run:
        begun = as_begun(settings, run.recorded_inputs)
        trainers = {on: ChannelTrainer(begun, splits[on], runtime) for on in ("strong", "weak")}
        run.claim(**trainers["strong"].check_model())

        findings = {}
        for name, (trained_on, _) in markets.items():
            progress.remark(f"Market: {name}")
            days = settings.sample(splits[name].test, seed)
            parts = run.path / "trained" / trained_on
            interval = settings.interval or DEFAULT_INTERVAL
            exact = ExactFilter(simulation=days.simulation or {}, interval=interval)
            encoder = pretrained(parts / "encoder", splits[trained_on], settings, runtime)
            learned = trainers[trained_on].train(parts / "adapter", encoder)
            on_exact = trainers[trained_on].train(parts / "adapter_on_exact", exact)
            on_exact.state = exact  # After a shift, the exact filter knows the new truth.
            conditions = {
                "exact": Condition(rule="exact_filter", interval=learned.config.interval),
                "encoder_learned": Condition(rule="probe", adapter=learned),
                "adapter_learned": Condition(adapter=on_exact),
                "both_learned": Condition(adapter=learned),
            }
            evaluator = Evaluator(days=days, runtime=runtime, settings=settings, seed=seed)
            arms = evaluator.play_all(conditions, run.path / "arms" / name)
            findings[name] = audit_arms(arms, seed=seed, **settings.auditing())

        def page() -> Page:
            truths = {name: truth for name, (_, truth) in markets.items()}
            subtitle = f"Simulated markets. Each arm plays {days.describe()}."
            shown = [*sections.swap_sections(findings, truths), run_section(run.path)]
            return Page("Which learned part loses the signal", subtitle, shown)

        return Swap(findings, publish(run, Swap(findings).to_dict(), page))
