"""The first stage of training: the encoder, without labels."""

import shutil
from dataclasses import KW_ONLY, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from softtape.data.corpus import Sources, open_corpus, write_corpus
from softtape.data.read_options import ReadOptions
from softtape.data.reading import BarsSource
from softtape.data.splits import Split, split_by_date
from softtape.io.run_folder import RunFolder
from softtape.runtime import Runtime
from softtape.settings import Parsed, setting
from softtape.training.logs import check_wandb, read_metrics
from softtape.training.settings import Pretrain
from softtape.workflows import workflow
from softtape.workflows.common import PanelSettings, TrainingSettings

if TYPE_CHECKING:
    from softtape.channel.encoder import Encoder, GRUEncoder


class EncoderSettings(TrainingSettings):
    pretrain: Parsed[Pretrain, dict] = setting(factory=Pretrain)
    """The encoder's size, and how it is pretrained."""


class TrainEncoderSettings(PanelSettings, EncoderSettings, kw_only=False):
    command: ClassVar = "train encoder"
    aliases: ClassVar = {"pretrain.steps": "--steps"}

    bars: BarsSource = setting(flag=str | list[str], fingerprinted=True)
    """Minute bars: a file, folder, glob or archive; in Python, also a frame or `Bars`. A list such
    as [nyse,sse], or several stored files, may hold several exchanges and more than fits in
    memory."""
    _: KW_ONLY
    encoder: "Encoder | str | Path | None" = setting(None, flag=Path | None, fingerprinted=True)
    """An encoder to go on training, on these bars. It gives the size, the features and the recipe,
    and is left unchanged."""


@workflow(TrainEncoderSettings)
def train_encoder(settings: TrainEncoderSettings) -> "Encoder":
    """Pretrain the GRU with VICReg, on the training dates of the bars.

    Returns:
        The encoder, with the weights of its best validation.

    Example:
        >>> encoder = softtape.train_encoder(bars, pretrain=dict(hidden=64), out="runs/encoder")
        >>> encoder.embed(bars.panel().prices[:, :120])
    """
    from softtape.channel.encoder import ENCODER_FILE, load_gru, weights_fingerprint

    start = None if settings.encoder is None else load_gru(settings.encoder)
    if start is not None:
        settings = replace(settings, pretrain=settings.pretrain.going_on_from(start.description))
    runtime, sources = settings.runtime(), Sources(settings.bars, settings.part(ReadOptions))
    check_pretraining(settings, runtime)
    with RunFolder(settings) as run:
        run.check(encoder=start and weights_fingerprint(start))
        began_in_memory = "bars" in run.recorded_inputs
        if began_in_memory or not (sources.need_streaming or "corpus" in run.recorded_inputs):
            panel = settings.open_panel(settings.bars)
            split = split_by_date(panel, settings.split)
            run.check(bars=panel.fingerprint)
            runtime.start()
            run.claim()
            return pretrained(run.path, split, settings, runtime, start)

        run.check(corpus=sources.fingerprint())
        runtime.start()
        run.claim()
        folder = run.path / "corpus"
        if not (run.path / ENCODER_FILE).exists():
            runtime.write(lambda: write_corpus(folder, sources.panels(settings.grid)))
            streamed = split_by_date(open_corpus(folder), settings.split)
            pretrained(run.path, streamed, settings, runtime, start)
        runtime.write(lambda: shutil.rmtree(folder, ignore_errors=True))
        return stored_encoder(run.path)


def check_pretraining(settings: EncoderSettings, runtime: Runtime) -> None:
    for name in ("stock_days", "batch_size"):
        runtime.require_shareable(getattr(settings.pretrain, name) or 0, f"--pretrain.{name}")
    check_wandb(settings)


def pretrained(
    folder: Path,
    split: Split,
    settings: EncoderSettings,
    runtime: Runtime,
    start: "GRUEncoder | None" = None,
) -> "Encoder":
    """Pretrain an encoder unless `folder` holds it, and return it as stored."""
    from softtape.channel.encoder import ENCODER_FILE
    from softtape.training.pretrain import pretrain

    if not (folder / ENCODER_FILE).exists():
        common: dict[str, Any] = {"runtime": runtime, "logging": settings, "seed": settings.seed}
        pretrain(folder, split, settings.pretrain, start=start, **common)
    return stored_encoder(folder)


def stored_encoder(folder: Path) -> "Encoder":
    from softtape.channel.encoder import load_encoder

    encoder = load_encoder(folder)
    encoder.metrics = read_metrics(folder)
    return encoder
