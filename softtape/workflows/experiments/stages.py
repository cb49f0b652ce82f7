"""The stages of a study: each trains one part, or plays one arm, into a folder of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from softtape.agent.settings import Condition
from softtape.audit.decisions import DECISIONS_FILE
from softtape.data.panel import Panel
from softtape.data.splits import Split, between, sample_over_dates, walk_forward
from softtape.errors import require
from softtape.runtime import Runtime
from softtape.workflows.arms import Evaluator, sample_days
from softtape.workflows.channels import ChannelTrainer
from softtape.workflows.encoders import pretrained
from softtape.workflows.experiments.layout import CHANNEL, ILLUSTRATION
from softtape.workflows.experiments.settings import StudySettings
from softtape.workflows.experiments.variants import Variant

Kind = Literal["Pretraining", "Fine-tuning", "Playing"]

_ILLUSTRATED_DAYS = 2


@dataclass(frozen=True)
class Fold:
    """A fold's dates, and the `days` of the study's sample that lie among its test dates."""

    split: Split[Panel]
    days: Panel


def folds_of(panel: Panel, settings: StudySettings) -> tuple[list[Fold], str]:
    """Return the folds, and a sentence that says which stock-days they play.

    The sample is drawn over all the test dates at once, so all folds have the same symbols.
    """
    splits = walk_forward(panel, settings.split, settings.folds)
    tested = between(panel, f"{splits[0].test.dates[0]}:")
    days, played = sample_days(tested, settings, settings.seed)
    folds = []
    for split in splits:
        first, last = split.test.dates[[0, -1]]
        require(
            ((first <= days.dates) & (days.dates <= last)).any(),
            f"--limit {settings.limit} leaves nothing to play in the fold from {first} to {last}. "
            "Raise it, or lower --folds.",
        )
        folds.append(Fold(split, between(days, f"{first}:{last}")))
    return folds, played


@dataclass(frozen=True, kw_only=True, eq=False)
class Stage:
    """A step that can run in any process, once the stage in the folder `needs` is done.

    Attributes:
        name: The arm that it plays, or the first variant that it trains for.
        seed: The seed of training. A rule has none.
        switches: Those of the arm's `Condition`.
    """

    kind: Kind
    name: str
    variant: Variant
    seed: int | None
    fold: int
    folder: Path
    needs: Path | None = None
    switches: Mapping[str, Any] = field(default_factory=dict)

    @property
    def title(self) -> str:
        is_plain = self.kind == "Pretraining" and self.name == CHANNEL
        return self.kind if is_plain else f"{self.kind} {self.name}"

    @property
    def asks_a_network(self) -> bool:
        """Rules, probes and the illustration take next to no time beside the stages that do."""
        return "rule" not in self.switches and self.name != ILLUSTRATION

    def is_done(self) -> bool:
        from softtape.channel.channel import CHANNEL_FILE
        from softtape.channel.encoder import ENCODER_FILE

        results = {"Pretraining": ENCODER_FILE, "Fine-tuning": CHANNEL_FILE}
        result = self.folder / results.get(self.kind, DECISIONS_FILE)
        return result.exists() and not (self.folder / "parts").exists()

    def run(self, folds: Sequence[Fold], shared: Runtime) -> None:
        from softtape.channel.encoder import load_encoder

        fold, runtime = folds[self.fold], self.variant.runtime(shared)
        if self.kind == "Playing":
            return self._play(fold.days, runtime)
        settings = replace(self.variant.settings, seed=self.seed or 0)
        if self.needs is None:
            pretrained(self.folder, fold.split, settings, runtime)
        else:
            trainer = ChannelTrainer(settings, fold.split, runtime)
            trainer.train(self.folder, load_encoder(self.needs))
        return None

    def _play(self, days: Panel, runtime: Runtime) -> None:
        # The study's own seed, so that all runs meet the same mirrors, questions and dropped days.
        settings, illustration = self.variant.settings, self.name == ILLUSTRATION
        if illustration:
            days = sample_over_dates(days, _ILLUSTRATED_DAYS, seed=settings.seed)
        evaluator = Evaluator(days=days, runtime=runtime, settings=settings, seed=settings.seed)
        builder = evaluator.builder(Condition(adapter=self.needs, **self.switches))
        evaluator.store(self.name, builder, self.folder, illustration=illustration)
