"""`softtape swap`: replace each learned part by its exact counterpart, on the simulated market."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from softtape import progress
from softtape.agent.settings import AgentSettings
from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.channel.config import SeenDates
from softtape.data.grid import build_panel
from softtape.data.simulator import Simulation, simulate
from softtape.data.splits import sample_over_dates, split_by_date
from softtape.errors import require
from softtape.io.formats import write_document
from softtape.io.run_folder import RunFolder
from softtape.report.blocks import Page
from softtape.report.page import write_report
from softtape.report.sections import swap
from softtape.report.terminal import show_table
from softtape.settings import flat, require_at_least
from softtape.training.settings import Pretrain
from softtape.workflows.arms import Evaluator, RolloutSettings
from softtape.workflows.channels import ChannelOptions, ChannelTrainer
from softtape.workflows.common import Machine, describe_days
from softtape.workflows.conditions import Condition
from softtape.workflows.players import PolicyBuilder
from softtape.workflows.reporting import RESULTS, run_section


@dataclass(kw_only=True)
class Options(ChannelOptions):
    simulation: Simulation = field(default_factory=Simulation)
    weak_signal: float = 0.5
    """The signal of the weak market, on which the parts are trained afresh."""
    shifted_volatility_bps: float = 340.0
    """The volatility to which the strong market shifts after training."""
    shifted_memory_minutes: float = 8.0
    """The drift's memory to which the strong market shifts after training."""
    pretrain: Pretrain = field(default_factory=Pretrain)
    rollout: RolloutSettings = flat(lambda: RolloutSettings(limit=128, mirror=0))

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


def run(options: Options) -> None:
    options.hardware.require_shareable(options.pretrain.batch_size, "--pretrain.batch_size")
    machine, markets = Machine(options.hardware), options.markets()
    splits = {
        name: split_by_date(build_panel(simulate(truth, seed=options.seed)), options.split)
        for name, (_, truth) in markets.items()
    }
    workshops = {
        name: ChannelTrainer(options, splits[name], machine) for name in ("strong", "weak")
    }
    RunFolder(options.out, "swap", options).claim(**workshops["strong"].check_model())

    arms = {}
    for name, (trained_on, _) in markets.items():
        progress.remark(f"Market: {name}")
        days = sample_over_dates(splits[name].test, options.rollout.limit, seed=options.seed)
        stage = Evaluator(days=days, machine=machine, settings=options.rollout, seed=options.seed)
        parts = options.out / "trained" / trained_on
        arms[name] = _play(
            options, workshops[trained_on], parts, stage, options.out / "arms" / name
        )
    if not progress.is_rank_zero():
        return
    findings = {
        name: audit_arms(played, seed=options.seed, draws=options.rollout.draws)
        for name, played in arms.items()
    }
    results = {name: swap.to_dict(found) for name, found in findings.items()}
    write_document(options.out / RESULTS, "swap", {"markets": results})
    sections = swap.swap_sections(findings, {name: truth for name, (_, truth) in markets.items()})
    subtitle = f"Simulated markets. Each arm plays {describe_days(days)}."
    page = Page(
        "Which learned part loses the signal", subtitle, [*sections, run_section(options.out)]
    )
    show_table(swap.cost_table(findings))
    progress.remark(f"Report: {write_report(page, options.out)}")


def _play(
    options: Options, workshop: ChannelTrainer, parts: Path, stage: Evaluator, out: Path
) -> list[Arm]:
    from softtape.channel.encoder import ExactState

    exact_state = ExactState(simulation=stage.days.simulation or {})
    encoder = workshop.encoder(parts / "encoder", options.pretrain)
    learned = workshop.channel(parts / "adapter", *encoder)
    on_exact = workshop.channel(parts / "adapter_on_exact", exact_state, SeenDates())
    on_exact.state = exact_state  # After a shift, the exact filter knows the new truth.
    rule = AgentSettings(interval=learned.design.interval)
    contestants = {
        "exact": (Condition(rule="exact_filter", agent=rule), None),
        "encoder_learned": (Condition(rule="probe", adapter=parts / "adapter"), learned),
        "adapter_learned": (Condition(), on_exact),
        "both_learned": (Condition(), learned),
    }
    return [
        stage.play(
            name,
            PolicyBuilder(
                condition, stage.days, split=options.split, seed=options.seed, channel=channel
            ),
            out / name,
        )
        for name, (condition, channel) in contestants.items()
    ]
