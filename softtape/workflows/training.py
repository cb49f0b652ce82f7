"""The two stages of training, each alone, and the export of an encoder's states."""

import copy
import shutil
from dataclasses import KW_ONLY, asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from softtape.curves import Logging
from softtape.data.corpus import Sources, open_corpus, write_corpus
from softtape.data.read_options import ReadOptions
from softtape.data.reading import BarsSource
from softtape.data.splits import Split, split_by_date
from softtape.errors import require
from softtape.io.formats import write_table
from softtape.io.run_folder import RunFolder
from softtape.io.weights import WEIGHTS_FILES
from softtape.llm.settings import ModelSettings
from softtape.progress import is_rank_zero
from softtape.prompts.builder import ViewSettings
from softtape.runtime import Hardware, Runtime
from softtape.settings import Parsed, Settings, require_at_least, setting, values_of
from softtape.stages.runner import Pipeline, Stage
from softtape.workflows import workflow
from softtape.workflows.common import BarsSettings, PanelSettings, RunSettings
from softtape_adapter.settings import Finetune
from softtape_adapter.words import read_words
from softtape_encoder.settings import Pretrain

if TYPE_CHECKING:
    from collections.abc import Callable

    from torch import nn

    from softtape.probes.reading import Reading
    from softtape.stages.training import Finetuning, Pretraining
    from softtape_adapter.channel import Channel
    from softtape_encoder.encoder import Encoder

_CORPUS = "corpus"


class PretrainingSettings(Settings):
    pretrain: Parsed[Pretrain, dict] = setting(factory=Pretrain)
    """The encoder's size, and how it is pretrained."""

    def pretraining(self, split: Split, seed: int, **more: Any) -> "Pretraining":
        """The job, for a command that also has the `Hardware` and `Logging` groups."""
        from softtape.stages.training import Pretraining

        hardware = replace(self.part(Hardware), quantize=None)  # No encoder is quantized.
        common: dict[str, Any] = {"hardware": hardware, "logging": self.part(Logging), **more}
        return Pretraining(split=split, settings=self.pretrain, seed=seed, **common)


class FinetuningSettings(ViewSettings, ModelSettings):
    finetune: Parsed[Finetune, dict] = setting(factory=Finetune)
    """The adapter's size, and how it is fine-tuned."""

    def finetuning(self, split: Split, seed: int, encoder: "Encoder | None" = None) -> "Finetuning":
        """The job, for a command that also has the `Hardware` and `Logging` groups."""
        from softtape.stages.training import Finetuning

        words = read_words(self.finetune.words, getattr(self, "encoding", None))
        return Finetuning(
            split=split,
            settings=replace(self.finetune, words=words),
            view=self.part(ViewSettings),
            model=self.part(ModelSettings),
            encoder=encoder,
            seed=seed,
            hardware=self.part(Hardware),
            logging=self.part(Logging),
        )


class TrainEncoderSettings(
    PanelSettings, PretrainingSettings, Logging, RunSettings, Hardware, kw_only=False
):
    command: ClassVar = "train encoder"
    aliases: ClassVar = {"pretrain.steps": "--steps"}
    unused: ClassVar = ("device_map", "quantize", "hub_kernels")

    bars: BarsSource = setting(flag=str | list[str], fingerprinted=True)
    """Minute bars: a file, folder, glob, archive or URL. In Python, they may also be a frame or
    `Bars`. A list such as [nyse,sse], or several stored files, may hold several exchanges and more
    than fits in memory."""
    _: KW_ONLY
    encoder: "Encoder | str | Path | None" = setting(None, flag=Path | None, fingerprinted=True)
    """An encoder to train further on these bars. A copy is trained, with the same size, features
    and recipe."""
    network: "nn.Module | None" = setting(None, python_only=True)
    """Your own architecture in place of the GRU, from (batch, minute, feature) to (batch, minute,
    hidden). It must read no later minute. A copy of it is trained."""


@workflow(TrainEncoderSettings)
def train_encoder(settings: TrainEncoderSettings) -> "Encoder":
    """Pretrain the GRU, or your own network, with VICReg on the training dates of the bars.

    Returns:
        The encoder, with the weights of its best validation.

    Example:
        >>> encoder = softtape.train_encoder(bars, pretrain=dict(hidden=64), out="runs/encoder")
        >>> encoder(bars.panel().prices[:, :120])
    """
    from torch import nn

    from softtape_encoder.encoder import weights_fingerprint
    from softtape_encoder.feature_encoder import require_pretrainable
    from softtape_encoder.features import FEATURES, own_feature_values
    from softtape_encoder.loading import load_encoder

    network, start = settings.network, None
    require(isinstance(network, nn.Module | None), f"A network is a torch module, not {network!r}.")
    if settings.encoder is not None:
        start, network = require_pretrainable(load_encoder(settings.encoder, network=network)), None
        settings = replace(settings, pretrain=settings.pretrain.going_on_from(start.description()))
    own = own_feature_values({name: FEATURES[name] for name in settings.pretrain.features})
    runtime = settings.runtime()
    with RunFolder(settings) as run:
        run.check(
            encoder=start and weights_fingerprint(start),
            network=None if network is None else weights_fingerprint(network),
            features=", ".join(f"{name} {np.abs(own[name]).sum():.3g}" for name in own) or None,
        )
        split = _pretraining_days(settings, run, runtime)
        job = settings.pretraining(split, settings.seed, network=network, start=start)
        job.check(runtime)
        stage = Stage(job, run.path, "Pretraining")
        encoder = Pipeline([stage]).run(run, runtime).result(stage)
        runtime.write(lambda: shutil.rmtree(run.path / _CORPUS, ignore_errors=True))
        return encoder


def _pretraining_days(settings: TrainEncoderSettings, run: RunFolder, runtime: Runtime) -> Any:
    """The split of the bars, in memory or on disk. A finished run lays out no corpus."""
    sources = Sources(settings.bars, settings.part(ReadOptions))
    if not sources.need_streaming:
        panel = settings.open_panel(settings.bars)
        run.check(bars=panel.fingerprint, corpus=None)
        return split_by_date(panel, settings.split)
    run.check(bars=None, corpus=sources.fingerprint())
    if (run.path / WEIGHTS_FILES["encoder"]).exists():
        return None
    runtime.start()
    run.claim()
    panels = runtime.with_heartbeat(sources.panels(settings.grid))
    runtime.write(lambda: write_corpus(run.path / _CORPUS, panels))
    return split_by_date(open_corpus(run.path / _CORPUS), settings.split)


class TrainAdapterSettings(BarsSettings, FinetuningSettings, Logging, RunSettings, Hardware):
    command: ClassVar = "train adapter"
    aliases: ClassVar = {"finetune.steps": "--steps"}

    encoder: "Encoder | str | Path | Callable[..., Any]" = setting(flag=Path, fingerprinted=True)
    """A pretrained encoder: its folder or its Hugging Face Hub name. In Python, it may also be the
    encoder itself, or any module or function from prices, (stock_day, minute, 4), to a vector for
    each stock-day. It is left unchanged."""


@workflow(TrainAdapterSettings)
def train_adapter(settings: TrainAdapterSettings) -> "Channel":
    """Fine-tune the adapter through the frozen model, so that its soft tokens move the answer.

    Returns:
        The channel: the encoder and the adapter, for this one model and interval.

    Example:
        >>> channel = softtape.train_adapter(bars, encoder=encoder, finetune=dict(steps=80))
        >>> channel.decide(bars.panel().prices[-1, :120])
    """
    return _train_adapter(settings, settings.runtime())[0]


class CheckedChannel(NamedTuple):
    channel: "Channel"
    reading: "Reading | None"  # None where the model has no soft tokens to read


@workflow(TrainAdapterSettings)
def train_and_check_adapter(settings: TrainAdapterSettings) -> CheckedChannel:
    """Train as `train_adapter` does, and test the model's reading on validation dates."""
    from softtape.agent.builder import PolicyBuilder
    from softtape.agent.settings import Condition
    from softtape.probes.reading import QUICK_DECISIONS, quick_reading

    runtime = settings.runtime()
    channel, split = _train_adapter(settings, runtime)
    if channel.adapter is None or channel.config.see != "none" or not is_rank_zero():
        return CheckedChannel(channel, None)
    condition = Condition(adapter=channel, **values_of(settings.part(ModelSettings)))
    policy, facts = PolicyBuilder(condition, split.validation).unfitted_policy(runtime)
    count = min(QUICK_DECISIONS, settings.finetune.validation_examples)
    asked = {"model": facts["model"]["name"], "count": count, "seed": settings.seed}
    return CheckedChannel(channel, quick_reading(policy, split.validation, **asked))


def _train_adapter(settings: TrainAdapterSettings, runtime: Runtime) -> tuple["Channel", Split]:
    from softtape_encoder.encoder import weights_fingerprint
    from softtape_encoder.loading import load_encoder

    encoder, panel = load_encoder(settings.encoder), settings.open_panel(settings.bars)
    split = split_by_date(panel, settings.split)
    job = settings.finetuning(split, settings.seed, encoder)
    job.check(runtime)
    with RunFolder(settings) as run:
        run.check(bars=panel.fingerprint, encoder=weights_fingerprint(encoder))
        run.check(**job.inputs(runtime))
        stage = Stage(job, run.path, "Fine-tuning")
        return Pipeline([stage]).run(run, runtime).result(stage), split


class EmbedSettings(BarsSettings):
    encoder: "Encoder | str | Path" = setting(flag=Path)
    """A pretrained encoder: its folder or its Hugging Face Hub name. In Python, it may also be
    the encoder itself."""
    out: Parsed[Path | None, str] = setting(None, required_flag=True)
    """The Parquet file to write, which must not exist. In Python it is optional."""
    interval: int = 10
    """The minutes between one state and the next."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "interval")
        if self.out is not None:
            require(self.out.suffix == ".parquet", "--out must name a file that ends in .parquet.")
            require(not self.out.exists(), f"{self.out} exists. Choose another --out.")


@workflow(EmbedSettings)
def embed(settings: EmbedSettings) -> pl.DataFrame:
    """Give the encoder's state after every interval of every usable stock-day.

    Returns:
        A row for each state: `symbol`, `date`, the completed `minutes`, the `timestamp` at which
        the last of them ended, whether the encoder's training has `seen` that date, and `state`.

    Example:
        >>> states = softtape.embed(bars, encoder=encoder, out="states.parquet")
        >>> states["state"].to_numpy()  # (row, hidden)
    """
    from softtape_encoder.loading import load_encoder

    encoder = copy.deepcopy(load_encoder(settings.encoder)).to(Runtime(announces=True).device)
    panel = settings.open_panel(settings.bars)
    grid = np.arange(settings.interval, panel.lengths.max() + 1, settings.interval)
    require(len(grid), f"No day is as long as --interval {settings.interval}.")
    rows, columns = np.nonzero(grid <= panel.lengths[:, None])
    every = slice(settings.interval - 1, None, settings.interval)
    last_minutes = [panel.minute_starts[day][every] for day in panel.dates]
    table = pl.DataFrame(
        {
            "symbol": panel.symbols[rows],
            "date": panel.dates[rows],
            "minutes": grid[columns],
            "timestamp": np.concatenate(last_minutes) + np.timedelta64(1, "m"),
            "seen": encoder.seen.covers(panel)[rows],
            "state": encoder.states_at(panel, rows, grid[columns]).numpy(),
        }
    ).with_columns(
        pl.col("timestamp").dt.replace_time_zone("UTC").dt.convert_time_zone(panel.timezone)
    )
    if settings.out is not None:
        header = {"encoder": encoder.description(), "seen": asdict(encoder.seen)}
        write_table(settings.out, "states", table, header | {"simulation": panel.simulation})
    return table
