"""`softtape train adapter`: fine-tuning through the frozen model."""

from dataclasses import dataclass
from pathlib import Path

from softtape import progress
from softtape.data.splits import split_by_date
from softtape.io.run_folder import RunFolder
from softtape.settings import option
from softtape.training.logs import best_check
from softtape.training.settings import Finetune
from softtape.workflows.channels import ChannelOptions, ChannelTrainer
from softtape.workflows.common import BarsOptions, Machine


@dataclass(kw_only=True)
class Options(ChannelOptions, BarsOptions):
    encoder: Path = option(free=True)
    """The folder that `softtape train encoder` left."""
    finetune: Finetune = option(factory=Finetune, aliases={"steps": "--steps"})


def run(options: Options) -> None:
    panel = options.open_panel(options.bars)
    workshop = ChannelTrainer(
        options, split_by_date(panel, options.split), Machine(options.hardware)
    )

    from softtape.channel.encoder import load_encoder, weights_fingerprint

    state, seen = load_encoder(options.encoder)
    inputs = {"bars": panel.fingerprint, "encoder": weights_fingerprint(state)}
    folder = RunFolder(options.out, "train adapter", options, inputs)
    folder.claim(**workshop.check_model())
    workshop.channel(options.out, state, seen)
    progress.show(f"Channel: {options.out}. {best_check(options.out)}")
