"""The second stage of training: the adapter, through the frozen model."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from softtape import progress
from softtape.agent.builder import new_prompts
from softtape.agent.prompts import PromptBuilder
from softtape.agent.rollout import require_playable
from softtape.agent.settings import ViewSettings
from softtape.channel.facts import read_facts
from softtape.data.splits import Split, split_by_date
from softtape.errors import SofttapeError, require, warn
from softtape.io.files import read_text
from softtape.io.run_folder import RunFolder
from softtape.llm.prompt import Prompt
from softtape.llm.settings import ModelSettings
from softtape.runtime import Runtime, own_torch_state
from softtape.settings import Parsed, setting
from softtape.training.logs import check_wandb, read_metrics
from softtape.training.settings import Finetune
from softtape.workflows import workflow
from softtape.workflows.common import (
    BarsSettings,
    TrainingSettings,
    as_begun,
)
from softtape.workflows.estimates import busy_observation
from softtape_adapter.facts import FACTS, Fact
from softtape_adapter.words import MARKET_WORDS

if TYPE_CHECKING:
    from softtape.channel.channel import Channel
    from softtape.channel.encoder import Encoder
    from softtape.llm.local.frozen import FrozenModel


class ChannelSettings(ViewSettings, ModelSettings, TrainingSettings):
    finetune: Parsed[Finetune, dict] = setting(factory=Finetune)
    """The adapter's size, and how it is fine-tuned."""


class TrainAdapterSettings(BarsSettings, ChannelSettings):
    command: ClassVar = "train adapter"
    aliases: ClassVar = {"finetune.steps": "--steps"}

    encoder: "Encoder | str | Path" = setting(flag=Path, fingerprinted=True)
    """A pretrained encoder: its folder or its Hugging Face Hub name. In Python, it may also be
    the encoder itself, which is left unchanged."""


@workflow(TrainAdapterSettings)
def train_adapter(settings: TrainAdapterSettings) -> "Channel":
    """Fine-tune the adapter through the frozen model, so that its soft tokens move the answer.

    Returns:
        The channel: the encoder and the adapter, for this one model and interval.

    Example:
        >>> channel = softtape.train_adapter(bars, encoder=encoder, finetune=dict(steps=80))
        >>> channel.word_weights(bars.panel().prices[:, :120])
    """
    panel = settings.open_panel(settings.bars)
    split = split_by_date(panel, settings.split)
    with RunFolder(settings) as run:
        trainer = ChannelTrainer(as_begun(settings, run.recorded_inputs), split, settings.runtime())

        from softtape.channel.encoder import load_encoder, weights_fingerprint

        encoder = load_encoder(settings.encoder)
        run.check(bars=panel.fingerprint, encoder=weights_fingerprint(encoder))
        run.claim(**trainer.check_model())
        return trainer.train(run.path, encoder)


class ChannelTrainer:
    """Trains one kind of channel. Constructing it checks all that can be checked with no model."""

    def __init__(self, settings: ChannelSettings, split: Split, runtime: Runtime) -> None:
        self._settings, self._split, self._runtime = settings, split, runtime
        self._prompts = _training_prompts(settings)
        self._words = _read_words(settings.finetune.words)
        self._facts = _facts_to_ground(settings.finetune, self._words)
        for panel in (split.train, split.validation):
            require_playable(panel, self._prompts.interval)
        for name in ("batch_size", "validation_examples"):
            runtime.require_shareable(getattr(settings.finetune, name), f"--finetune.{name}")
        check_wandb(settings)

    def check_model(self) -> dict[str, Any]:
        """Load and try the model, and return the record of it, the prompt and the words."""
        from softtape.llm.local.checks import check_chart, check_gradients

        model = self._model()
        if self._prompts.shows_chart:
            check_chart(model, self._prompts.chart.size)
        model.require_room(len(model.chat.encode(self.last_prompts(1)[0]).ids))
        if self._settings.finetune.steps:
            check_gradients(model)
        return {
            "model": asdict(model.identity),
            **self._prompts.fingerprint(),
            "words": hashlib.sha256("\n".join(self._words).encode()).hexdigest()[:16],
        }

    def can_show_chart(self) -> bool:
        """Whether both the model and the template take one. A size that will not do is refused."""
        from softtape.llm.local.checks import check_chart

        model = self._model()
        if model.chat.vision is None or "chart" not in self._prompts.variables:
            return False
        model.chat.spell_picture(self._prompts.chart.size)
        try:
            check_chart(model, self._prompts.chart.size)
        except SofttapeError as error:
            warn(f"The report will show no chart. {error}")
            return False
        return True

    def last_prompts(self, count: int) -> list[Prompt]:
        """The longest prompts of training: those of the last decision of a few stock-days."""
        seen = busy_observation(self._split.train, self._prompts.interval, count, share=1)
        return self._prompts.build(seen, self._prompts.pictures(seen))

    def train(self, folder: Path, encoder: "Encoder") -> "Channel":
        """Train the channel unless `folder` holds it, and return it as stored."""
        from softtape.channel.channel import CHANNEL_FILE
        from softtape.training.finetune import finetune

        settings = self._settings
        if not (folder / CHANNEL_FILE).exists():
            model = self._model(to_alter=settings.finetune.uses_peft)
            with own_torch_state(settings.seed, model.device):
                finetune(
                    folder,
                    self._split,
                    settings.finetune,
                    encoder=encoder,
                    model=model,
                    prompts=self._prompts,
                    words=self._words,
                    facts=self._facts_for(encoder),
                    runtime=self._runtime,
                    logging=settings,
                    seed=settings.seed,
                )
        return stored_channel(folder)

    def _facts_for(self, encoder: "Encoder") -> dict[str, Fact]:
        finetune = self._settings.finetune
        if not finetune.grounding or finetune.uses_peft:
            return {}
        obstacles = {
            "free vectors have no words": finetune.method == "free",
            "a state of one number cannot hold the facts": encoder.hidden == 1,
            "these words have no table of facts in --finetune.facts": not self._facts,
        }
        if cause := next((cause for cause, stands in obstacles.items() if stands), None):
            progress.remark(f"Grounding is off, as {cause}.")
        return {} if cause else self._facts

    def _model(self, *, to_alter: bool = False) -> "FrozenModel":
        from softtape.llm.local.loading import shared_model

        return shared_model(self._settings.part(ModelSettings), self._runtime, to_alter=to_alter)


def stored_channel(folder: Path) -> "Channel":
    from softtape.channel.channel import load_channel

    channel = load_channel(folder)
    channel.metrics = read_metrics(folder)
    return channel


def _training_prompts(settings: ChannelSettings) -> PromptBuilder:
    finetune = settings.finetune
    see = settings.see or ("text" if finetune.uses_peft else "none")
    require(
        see != "none" or not finetune.uses_peft,
        f"--finetune.method {finetune.method} has no way to see prices with --see none.",
    )
    tokens = 0 if finetune.method == "lora" else finetune.tokens
    return replace(new_prompts(replace(settings.part(ViewSettings), see=see)), soft_tokens=tokens)


def _facts_to_ground(finetune: Finetune, words: list[str]) -> dict[str, Fact]:
    """The user's table, or else the standard one if it has its words."""
    facts = FACTS if finetune.facts is None else read_facts(finetune.facts)
    said = [word for fact in facts.values() for word in (*fact.high, *fact.low)]
    missing = [word for word in said if word not in words]
    if finetune.facts is None:
        return {} if missing else dict(facts)
    require(not missing, f"--finetune.facts has words that the tokens lack: {', '.join(missing)}.")
    require(
        len(set(said)) == len(said)
        and all(
            fact.high and fact.low and isinstance(fact.measure, str) for fact in facts.values()
        ),
        "Each fact in --finetune.facts needs a named measure, and high and low words of its own.",
    )
    return facts


def _read_words(source: str | Path | Sequence[str] | None) -> list[str]:
    if source is None:
        return list(MARKET_WORDS)
    if isinstance(source, str | Path):
        name, lines = str(source), read_text(Path(source), "word list").splitlines()
    else:
        name, lines = "finetune.words", list(source)
    require(all(isinstance(line, str) for line in lines), f"{name} must hold only text.")
    words = [line.strip() for line in lines if line.strip()]
    require(len(set(words)) == len(words) >= 2, f"{name} must hold two or more words, each once.")
    return words
