"""`softtape train encoder`: VICReg pretraining."""

from dataclasses import dataclass

from softtape import progress
from softtape.data.splits import split_by_date
from softtape.io.run_folder import RunFolder
from softtape.settings import flat, option
from softtape.training.logs import best_check, check_wandb
from softtape.training.settings import Logging, Pretrain
from softtape.workflows.common import BarsOptions, Machine


@dataclass(kw_only=True)
class Options(BarsOptions):
    pretrain: Pretrain = option(factory=Pretrain, aliases={"steps": "--steps"})
    logging: Logging = flat(Logging, free=True)


def run(options: Options) -> None:
    options.hardware.require_shareable(options.pretrain.batch_size, "--pretrain.batch_size")
    check_wandb(options.logging)
    panel = options.open_panel(options.bars)
    split = split_by_date(panel, options.split)
    folder = RunFolder(options.out, "train encoder", options, {"bars": panel.fingerprint})
    cluster = Machine(options.hardware).cluster
    folder.claim()

    from softtape.training.pretrain import pretrain

    pretrain(
        options.out,
        split,
        options.pretrain,
        cluster=cluster,
        logging=options.logging,
        seed=options.seed,
    )
    progress.show(f"Encoder: {options.out}. {best_check(options.out)}")
