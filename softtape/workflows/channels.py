"""Both training stages, as the commands that train a channel use them."""

import hashlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from softtape.agent.prompts import PromptBuilder, read_template
from softtape.agent.rollout import require_playable
from softtape.agent.settings import DEFAULT_CHART_SIZE, DEFAULT_INTERVAL, ViewSettings
from softtape.channel.config import SeenDates
from softtape.data.splits import Split
from softtape.errors import require
from softtape.io.files import read_text
from softtape.llm.settings import ModelSettings
from softtape.settings import flat
from softtape.training.logs import check_wandb
from softtape.training.settings import Finetune, Logging, Pretrain
from softtape.workflows.common import Machine, RunOptions
from softtape_adapter.words import MARKET_WORDS

if TYPE_CHECKING:
    from softtape.channel.channel import Channel
    from softtape.channel.encoder import State


@dataclass(kw_only=True)
class ChannelOptions(RunOptions):
    frozen: ModelSettings = flat(ModelSettings)
    view: ViewSettings = flat(ViewSettings)
    finetune: Finetune = field(default_factory=Finetune)
    logging: Logging = flat(Logging, free=True)


class ChannelTrainer:
    """Constructing one checks all that can be checked without a model."""

    def __init__(self, options: ChannelOptions, split: Split, machine: Machine) -> None:
        self._options, self._split, self._machine = options, split, machine
        self._context = _training_context(options.view, options.finetune)
        self._words = _read_words(options.finetune.words)
        for panel in (split.train, split.validation):
            require_playable(panel, self._context.interval)
        for name in ("batch_size", "validation_examples"):
            options.hardware.require_shareable(
                getattr(options.finetune, name), f"--finetune.{name}"
            )
        check_wandb(options.logging)

    def check_model(self) -> dict[str, Any]:
        """Load the model, and return what a run's record says of it, the prompt and the words."""
        model = self._machine.model(self._options.frozen)
        if self._context.shows_chart:
            model.chat.spell_picture(self._context.chart_size)
        return {
            "model": asdict(model.identity),
            "prompt": self._context.template_hash,
            "words": hashlib.sha256("\n".join(self._words).encode()).hexdigest()[:16],
        }

    def can_show_chart(self) -> bool:
        """Whether both the model and the template take one. A size that will not do is refused."""
        chat = self._machine.model(self._options.frozen).chat
        if chat.vision is None or "chart" not in self._context.variables:
            return False
        chat.spell_picture(self._context.chart_size)
        return True

    def encoder(self, folder: Path, settings: Pretrain) -> tuple["State", SeenDates]:
        from softtape.channel.encoder import load_encoder
        from softtape.training.pretrain import pretrain

        options, cluster = self._options, self._machine.cluster
        pretrain(
            folder,
            self._split,
            settings,
            cluster=cluster,
            logging=options.logging,
            seed=options.seed,
        )
        return load_encoder(folder)

    def channel(self, folder: Path, state: "State", seen: SeenDates) -> "Channel":
        """Train the channel unless `folder` holds it, and return it as stored."""
        from softtape.channel.channel import CHANNEL_FILE, load_channel
        from softtape.training.finetune import finetune

        options = self._options
        if not (folder / CHANNEL_FILE).exists():
            finetune(
                folder,
                self._split,
                options.finetune,
                state=state,
                seen=seen,
                model=self._machine.model(options.frozen, to_alter=options.finetune.uses_peft),
                context=self._context,
                words=self._words,
                cluster=self._machine.cluster,
                logging=options.logging,
                seed=options.seed,
            )
        return load_channel(folder)


def _training_context(view: ViewSettings, settings: Finetune) -> PromptBuilder:
    see = view.see or ("text" if settings.uses_peft else "none")
    require(
        see != "none" or not settings.uses_peft,
        f"--finetune.method {settings.method} has no way to see prices with --see none.",
    )
    return PromptBuilder(
        template=read_template(view.prompt),
        see=see,
        interval=view.interval or DEFAULT_INTERVAL,
        chart_size=view.chart_size or DEFAULT_CHART_SIZE,
        soft_tokens=0 if settings.method == "lora" else settings.tokens,
    )


def _read_words(path: Path | None) -> list[str]:
    if path is None:
        return list(MARKET_WORDS)
    words = [line.strip() for line in read_text(path, "word list").splitlines() if line.strip()]
    require(len(set(words)) == len(words) >= 2, f"{path} must hold two or more words, each once.")
    return words
