"""The scorecard: is an encoder any good, and does a model read what it is shown?"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import polars as pl

from softtape.agent.builder import PolicyBuilder
from softtape.agent.settings import ShownSettings
from softtape.curves import read_metrics
from softtape.data.panel import Panel
from softtape.data.reading import BarsSource
from softtape.data.simulator import Simulation, simulate
from softtape.data.splits import SeenDates, Split, sample_over_dates, split_by_date
from softtape.errors import require, warn
from softtape.io.formats import stamped
from softtape.io.run_folder import RunFolder
from softtape.probes.questions import QUESTIONS, Question
from softtape.probes.reading import Reading, reading_test
from softtape.probes.scores import (
    BASELINES,
    Candidate,
    Probed,
    Scores,
    probe_encoders,
    with_twin,
)
from softtape.prompts.observation import require_playable
from softtape.report.blocks import Block, Page, Paragraph, Section
from softtape.report.sections import probes, reading
from softtape.runtime import Hardware, Runtime
from softtape.settings import Parsed, require_at_least, setting
from softtape.workflows import workflow
from softtape.workflows.common import PanelSettings, RunSettings, describe_panel
from softtape.workflows.results import Summarised, publish
from softtape_adapter.facts import FACTS, Fact, read_facts

if TYPE_CHECKING:
    from softtape_encoder.encoder import Encoder

    Scorable = Encoder | str | Path | Callable[[np.ndarray], Any]

_UNKNOWN_DATES = "it is your own, so softtape cannot know whether it has seen the test dates."


class ScorecardSettings(PanelSettings, ShownSettings, RunSettings, Hardware, kw_only=False):
    command: ClassVar = "scorecard"
    unused: ClassVar = ("devices", "workers")

    bars: BarsSource | None = setting(None, flag=str | None, fingerprinted=True)
    """Minute bars: a file, folder, glob, archive or URL. In Python, they may also be a frame, or
    what `read_bars` returned. By default a market is simulated."""
    _: KW_ONLY
    encoder: "Scorable | Sequence[Scorable] | Mapping[str, Scorable] | None" = setting(
        None, flag=list[Path] | Path | None, fingerprinted=True
    )
    """The encoder to probe, or a list such as [runs/a,runs/b]. In Python, it may also be a dict
    of them by name, and each may be any module or function from prices, (stock_day, minute, 4), to
    a vector for each stock-day."""
    out: Parsed[Path | None, str] = setting(None, resume_safe=True)
    """A folder for the page, its figures and tables, and results.json."""
    json: bool = setting(False, resume_safe=True)
    """Print the results as JSON."""
    dates: Literal["test", "validation", "in_sample"] = "test"
    """The dates to score on. With test, any that training saw are left out, and with in_sample they
    are kept. Use validation to choose between designs."""
    limit: int = 4000
    """Probes are fitted on a sample of at most this many stock-days, and scored on as many."""
    decisions: int = 96
    """How many decisions the reading test asks about."""
    questions: Literal["scored", "design"] = "scored"
    """The reading test's set of questions. Use design while tuning, and scored for the result."""
    facts: Mapping[str, Any] | None = setting(None, flag=dict[str, Any] | None)
    """The facts to ask about, in place of the standard five: each with its measure, minutes, and
    questions as [text, high answer, low answer]. A standard fact needs only its name. In Python,
    a measure may be a function."""
    draws: int = 2000
    """How many times the dates are resampled for the intervals."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(2, self, "limit", "decisions")
        require_at_least(100, self, "draws")
        require(
            self.encoder is not None or self.shows_something,
            "Give --encoder to probe its states, or --adapter or --see to test a model's reading.",
        )


@dataclass(frozen=True, eq=False, repr=False)
class Scorecard(Summarised):
    """How well encoders' states can be probed, and how well a model reads its input.

    Attributes:
        reading: The reading test, if a model was shown anything.
        notes: Sentences on where the bars came from, and on any doubt.
        report: The HTML page, if the workflow had an `out` folder.

    Example:
        >>> card = softtape.scorecard(bars, encoder=encoder)
        >>> card.encoders["encoder"].less["har"]["forecast"]
    """

    probed: Probed | None
    reading: Reading | None
    notes: Sequence[str]
    report: Path | None = None

    @property
    def encoders(self) -> Mapping[str, Scores]:
        """The scores of each encoder, of its untrained twin, and of the baselines."""
        return self.probed.rows if self.probed else {}

    def to_dict(self) -> dict[str, Any]:
        """What results.json holds."""
        body = {"reading": self.reading and self.reading.to_dict(), "notes": list(self.notes)}
        return stamped("scorecard", (self.probed.to_dict() if self.probed else {}) | body)

    def summary(self) -> list[Block]:
        return [
            *(probes.headline(self.probed) if self.probed else []),
            *(reading.headline(self.reading) if self.reading else []),
            *map(Paragraph, self.notes),
        ]


@workflow(ScorecardSettings)
def scorecard(settings: ScorecardSettings) -> Scorecard:
    """Probe an `encoder` beside baselines, or test a model's reading of an `adapter`'s tokens or
    of what it can `see`.

    If `model` is not the adapter's own, the adapter's words are embedded anew in that model.

    Returns:
        The scores, with intervals over dates.

    Example:
        >>> softtape.scorecard(bars, encoder={"ours": encoder, "theirs": embed}, out="runs/card")
        >>> softtape.scorecard(bars, adapter=channel).reading.facts["direction"].auc
    """
    runtime, seed = settings.runtime(), settings.seed
    require(runtime.size == 1, "A scorecard runs in one process. Start it without a launcher.")
    facts, questions = _facts_and_questions(settings)
    if settings.bars is None:
        panel = settings.lay_out(simulate(Simulation(), seed=seed))
    else:
        panel = settings.open_panel(settings.bars)
    split = split_by_date(panel, settings.split)
    encoders, metrics = _encoders(settings, runtime)
    seen = [encoder.seen for encoder in encoders.values()]
    builder = None
    if settings.shows_something:
        condition = settings.condition()
        fitted_on = split if condition.fits_on_bars else None
        builder = PolicyBuilder(condition, panel, fitted_on=fitted_on, seed=seed)
        require_playable(panel, builder.interval)
        seen += [builder.channel.seen] if builder.channel else []
    days, notes = _days_to_score(split, seen, settings.dates)
    notes += [describe_panel(panel), *panel.doubts]
    notes += [f"{name}: {_UNKNOWN_DATES}" for name, each in encoders.items() if each.needs_own_code]

    with RunFolder(settings) as run:
        run.require_same_release()
        run.check(bars=panel.fingerprint, encoders=_fingerprints(encoders))
        if builder:
            run.check(**builder.fingerprint())
            policy, about = builder.unfitted_policy(runtime)
            run.check(model=about["model"])
        probed = found = None
        if encoders:
            samples = (sample_over_dates(p, settings.limit, seed=seed) for p in (split.train, days))
            candidates = _candidates(encoders, seed)
            probed = probe_encoders(candidates, *samples, seed=seed, draws=settings.draws)
        if builder:
            how: dict[str, Any] = {"count": settings.decisions, "draws": settings.draws}
            how |= {"seed": seed, "embed": builder.frozen and builder.frozen.word_embeddings}
            name = about["model"]["name"] + (
                " with random weights" if settings.random_weights else ""
            )
            found = reading_test(policy, facts, questions, split.train, days, model=name, **how)
            if builder.channel and (origin := builder.channel.config.moved_from):
                notes.append(f"The words of a channel trained through {origin} were embedded anew.")
        run.claim()
        card = Scorecard(probed, found, notes)
        return replace(card, report=publish(run, card.to_dict(), lambda: _page(card, metrics)))


def _encoders(
    settings: ScorecardSettings, runtime: Runtime
) -> tuple[dict[str, "Encoder"], dict[str, pl.DataFrame]]:
    """Copies of the encoders by name, on the device, and any training curves that they have."""
    if settings.encoder is None:
        return {}, {}
    from softtape_encoder.encoder import as_encoder
    from softtape_encoder.loading import load_encoder

    encoders, metrics = {}, {}
    for name, given in _by_name(settings.encoder).items():
        is_stored = isinstance(given, str | Path)
        encoder = load_encoder(given) if is_stored else copy.deepcopy(as_encoder(given, name))
        encoders[name] = encoder.to(runtime.device).eval()
        if (curves := read_metrics(Path(given)) if is_stored else encoder.metrics) is not None:
            metrics[name] = curves
    require(encoders, "--encoder names no encoder.")
    return encoders, metrics


def _fingerprints(encoders: Mapping[str, "Encoder"]) -> str | None:
    if not encoders:
        return None
    from softtape_encoder.encoder import weights_fingerprint

    return ", ".join(f"{name} {weights_fingerprint(each)}" for name, each in encoders.items())


def _candidates(encoders: Mapping[str, "Encoder"], seed: int) -> dict[str, Candidate]:
    candidates: dict[str, Candidate] = {}
    for name, encoder in encoders.items():
        rows = with_twin(name, encoder, seed)
        require(
            not rows.keys() & {*candidates, *BASELINES},
            f"The name {name!r} clashes with another row of the scorecard. Rename that encoder.",
        )
        candidates |= rows
    return candidates


def _by_name(given: Any) -> dict[str, Any]:
    """A folder goes by its own name, or by its whole path if another has the same name."""
    if isinstance(given, Mapping):
        return {str(name): each for name, each in given.items()}
    listed = list(given) if isinstance(given, list | tuple) else [given]
    names = [
        Path(each).name if isinstance(each, str | Path) else getattr(each, "__name__", "encoder")
        for each in listed
    ]
    if len(set(names)) < len(names):
        names = [
            str(each) if isinstance(each, str | Path) else f"{name}_{number}"
            for number, (name, each) in enumerate(zip(names, listed, strict=True), start=1)
        ]
    return dict(zip(names, listed, strict=True))


def _days_to_score(split: Split, seen: Sequence[SeenDates], dates: str) -> tuple[Panel, list[str]]:
    """The stock-days, and a sentence on any test dates that training saw."""
    test = split.test
    covered = np.any([np.zeros(len(test), bool), *(each.covers(test) for each in seen)], axis=0)
    if dates == "validation":
        return split.validation, []
    if dates == "in_sample" and covered.any():
        warn(doubt := "In sample: training saw these dates, if perhaps not these stocks.")
        return test, [doubt]
    require(
        not covered.all(),
        f"Training saw all the test dates, {test.dates[0]} to {test.dates[-1]}. Bring later bars, "
        "or pass --dates in_sample for scores that are marked as such.",
    )
    left_out = f"{covered.sum():,} test stock-days are left out, as training saw their dates."
    return test.take(np.flatnonzero(~covered)), [left_out] if covered.any() else []


def _facts_and_questions(
    settings: ScorecardSettings,
) -> tuple[dict[str, Fact], dict[str, Sequence[Question]]]:
    table = dict.fromkeys(FACTS) if settings.facts is None else settings.facts
    facts = read_facts(table, besides=["questions"])
    questions: dict[str, Sequence[Question]] = {}
    for name, entry in zip(facts, table.values(), strict=True):
        asked: Any = (entry or {}).get("questions", QUESTIONS[settings.questions].get(name))
        require(
            isinstance(asked, list | tuple) and asked and all(map(_is_question, asked)),
            f"The fact {name!r} needs questions, each as [text, high answer, low answer], with all "
            "three in quotes.",
        )
        questions[name] = [Question(*each) for each in asked]
    return facts, questions


def _is_question(entry: Any) -> bool:
    texts = isinstance(entry, list | tuple) and all(isinstance(part, str) for part in entry)
    return texts and len(entry) == 3 and all(map(str.strip, entry)) and entry[1] != entry[2]


def _page(card: Scorecard, metrics: Mapping[str, pl.DataFrame]) -> Page:
    from softtape.report.sections import probe_figures as figures

    sections = []
    if probed := card.probed:
        curves = [*figures.label_curves(probed), *figures.pretraining_curves(metrics)]
        sections += [
            Section("Scores", probes.headline(probed)),
            Section("Learning curves", curves),
            Section("The states", [*figures.spectrum(probed), *figures.state_map(probed)]),
            Section("In detail", [*probes.details(probed), Paragraph(probes.METHOD)]),
        ]
    if found := card.reading:
        blocks = [*reading.headline(found), *reading.details(found), Paragraph(reading.METHOD)]
        sections.append(Section("Reading", blocks))
    return Page("Scorecard", " ".join(card.notes), sections)
