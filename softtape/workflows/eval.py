"""`softtape eval`: play one policy, and audit its decisions."""

from dataclasses import dataclass

from softtape import progress
from softtape.audit.arms import audit_arms
from softtape.io.formats import write_document
from softtape.io.run_folder import RunFolder
from softtape.report.blocks import Section
from softtape.workflows.arms import Evaluator, PlayOptions, choose_days, sample_days
from softtape.workflows.common import Machine, describe_panel
from softtape.workflows.players import PolicyBuilder
from softtape.workflows.reporting import RESULTS, model_blocks, publish


@dataclass(kw_only=True)
class Options(PlayOptions):
    """One policy, on the dates that it has not seen."""


def run(options: Options) -> None:
    panel = options.open_panel(options.bars)
    player = PolicyBuilder(options.condition, panel, split=options.split, seed=options.seed)
    chosen = choose_days(panel, [player], options.dates, options.split)
    days, played = sample_days(chosen, options.rollout.limit, options.seed)
    inputs = {"bars": panel.fingerprint, **player.fingerprint()}
    folder, machine = RunFolder(options.out, "eval", options, inputs), Machine(options.hardware)
    folder.claim(model=player.check_model(machine))

    name = player.name
    stage = Evaluator(days=days, machine=machine, settings=options.rollout, seed=options.seed)
    arm = stage.play(name, player, options.out)
    if not progress.is_rank_zero():
        return
    findings = audit_arms([arm], seed=options.seed, draws=options.rollout.draws)
    write_document(options.out / RESULTS, "audit", findings.audits[name].to_dict())
    blocks = model_blocks(name, options.out, findings, days) if player.context else []
    subtitle = f"{describe_panel(panel)} {played}"
    publish(
        options.out,
        f"Timing of {name}",
        subtitle,
        findings,
        days,
        [Section("What the model saw", blocks)],
    )
