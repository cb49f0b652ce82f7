"""Audit anyone's saved decisions, and compare several sets of them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from softtape import progress
from softtape.audit.arms import Pairs, audit_arms
from softtape.audit.decisions import DECISIONS_FILE, Arm, read_arm
from softtape.audit.scores import ScoreChoice
from softtape.data.logs.options import LogOptions
from softtape.data.read_options import ReadOptions
from softtape.errors import require, warn
from softtape.io.files import file_digest
from softtape.io.formats import is_foreign, read_document
from softtape.io.run_folder import RunFolder, enclosing_run
from softtape.notes import Note
from softtape.report.blocks import Page
from softtape.settings import require_at_least, setting
from softtape.workflows import workflow
from softtape.workflows.common import AuditingSettings, PanelSettings
from softtape.workflows.experiments.stored import pooled_study
from softtape.workflows.logs import Folder, find_decisions, open_market, read_arms
from softtape.workflows.results import RESULTS, Comparison, Evaluation, publish

Records = Mapping[Path, Mapping[str, Any]]  # the settings of each stored run, by its folder


class AuditSettings(PanelSettings, LogOptions, AuditingSettings):
    command: ClassVar = "audit"

    paths: list[Path] = setting(positional=True, fingerprinted=True)
    """Logs of decisions, folders of logs, or the folders that eval, study and sweep write."""
    bars: str | Path | None = setting(None, flag=str | None, fingerprinted=True)
    """Minute, hourly or daily bars from which the decisions take their returns: a file,
    folder, glob, archive or URL."""
    out: Path | None = setting(None, resume_safe=True)
    """A folder for the report, its figures and tables, and results.json."""
    json: bool = setting(False, resume_safe=True)
    """Print the results as JSON."""
    reference: str | None = None
    """The arm that the others are compared with. By default it is a stored run's own, or else the
    first."""
    seed: int | None = None
    """The seed of the resampling and the shuffles. By default it is a stored run's, or else 0."""
    draws: int | None = None  # type: ignore[assignment]
    """How many times the dates are resampled. By default as in a stored run, or else 3,000."""
    score: ScoreChoice | None = None  # type: ignore[assignment]
    """The score that decides the verdict. By default it is the one that a stored run recorded, or
    else predictive. The weighted score uses the probability of long, and favours calm moments."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "seed")
        require(self.bars or self.interval is None, "--interval applies only with --bars.")


@workflow(AuditSettings)
def audit_files(settings: AuditSettings) -> Evaluation | Comparison:
    """Audit the arms in files. One arm's result has the form of `evaluate`'s."""
    reading, study = settings.part(ReadOptions), pooled_study(settings.paths)
    inputs: Sequence[Path | Folder]
    inputs = study.files() if study else find_decisions(settings.paths, settings.bars)
    with RunFolder(settings) as run:
        run.check(decisions=_digest(inputs) if run.is_kept else None)
        bars = None if settings.bars is None else open_market(settings.bars, reading, settings.grid)
        run.check(bars=bars.fingerprint if bars is not None and run.is_kept else None)
        records = _stored_runs(inputs)
        keywords, notes = _as_recorded(settings, records)
        own_pairs: Pairs | None
        if study:
            arms = study.read(settings.episodes or "day")
            shown, own_pairs = list(study.named), study.pairs()
        else:
            arms = read_arms(inputs, settings.part(LogOptions), reading, bars)
            shown, own_pairs = [arm.name for arm in arms], None
            for line in dict.fromkeys(line for arm in arms for line in arm.how_read):
                progress.remark(line)
            arms += _played_beside(inputs, shown, settings)
        del bars  # Scoring a large log needs the memory.
        arms = [replace(arm, notes=[*notes, *arm.notes]) for arm in arms]
        if len(records) == 1 and all(map(_is_in_a_run, inputs)):
            arms, own_pairs = _as_compared(arms, own_pairs, *next(iter(records.items())))
        shown = [name for name in dict.fromkeys(a.name for a in arms) if name in shown or not shown]
        pairs = _pairs(arms, shown, own_pairs or [], settings.reference)
        findings = audit_arms(arms, pairs=pairs, shown=shown, **keywords)
        compared = Comparison(findings)
        result = compared if len(shown) > 1 else compared[shown[0]]
        if run.is_kept:
            run.claim()

        def page() -> Page:
            from softtape.report.sections.timing import audit_page

            return audit_page(findings)

        return replace(result, report=publish(run, result.to_dict(), page))


def _is_in_a_run(item: Path | Folder) -> bool:
    return isinstance(item, Path) and item.name == DECISIONS_FILE and bool(enclosing_run(item))


def _stored_runs(inputs: Sequence[Path | Folder]) -> Records:
    files = [item for item in inputs if isinstance(item, Path) and item.name == DECISIONS_FILE]
    runs = dict(filter(None, map(enclosing_run, files)))
    # A run that only trained has no score, and an earlier audit fixed none beforehand.
    return {at: run for at, run in runs.items() if "score" in run and run["command"] != "audit"}


def _as_recorded(settings: AuditSettings, records: Records) -> tuple[dict[str, Any], list[Note]]:
    """Return the audit's keywords: each as it was given, or else as all the stored runs had it.

    A score other than the one that a run fixed beforehand gets a note.
    """
    scores = sorted({record["score"] for record in records.values()})
    require(
        settings.score or len(scores) < 2,
        f"These runs were to be decided by different scores: {' and '.join(scores)}. "
        "Give --score, or audit them apart.",
    )
    keywords = {}
    for name in ("score", "seed", "draws", "cost_bps"):
        given, recorded = getattr(settings, name), {run.get(name) for run in records.values()}
        value = recorded.pop() if given is None and len(recorded) == 1 else given
        if value is not None:
            keywords[name] = value
    texts = [
        f"The run was to be decided by the {score} score. The {keywords['score']} score was chosen "
        "afterwards, so its verdict is exploratory."
        for score in scores
        if score != keywords["score"]
    ]
    for text in texts:
        warn(text)
    return keywords, [Note("chosen_afterwards", text) for text in texts]


def _played_beside(
    inputs: Sequence[Path | Folder], taken: Sequence[str], settings: AuditSettings
) -> list[Arm]:
    """Read the other arms of an input's sweep or study, since verdicts allow for their number."""
    files = [item.resolve() for item in inputs if isinstance(item, Path) and _is_in_a_run(item)]
    others = {
        other
        for file in files
        if "arms" in (file.parents[1].name, file.parents[1].parent.name)
        for other in file.parents[1].glob(f"*/{DECISIONS_FILE}")
    }
    arms, names = [], set(taken)
    for file in sorted(others - set(files)):
        name = str(file.parent) if file.parent.name in names else file.parent.name
        names.add(name)
        arms.append(replace(read_arm(name, file), episodes=settings.episodes or "day"))
    return arms


def _as_compared(
    arms: list[Arm], pairs: Pairs | None, folder: Path, record: Mapping[str, Any]
) -> tuple[list[Arm], Pairs]:
    """Put one stored run's arms in its own order, and return the pairs that it compared."""
    order = list(record.get("arms") or ())
    results = folder / RESULTS
    if record["command"] == "study" and results.is_file() and not is_foreign(results):
        order = list(read_document(results, "study")["arms"])
    place = {name: number for number, name in enumerate(order)}
    arms = sorted(arms, key=lambda arm: place.get(arm.name, len(place)))
    if pairs is None:
        tested = [arm.name for arm in arms if not arm.illustration]
        reference = record.get("reference") if record.get("reference") in tested else None
        pairs = _against(tested, reference)
    return arms, sorted(pairs, key=lambda pair: [place.get(n, len(place)) for n in pair[::-1]])


def _pairs(arms: Sequence[Arm], shown: Sequence[str], own: Pairs, reference: str | None) -> Pairs:
    """Choose the pairs to compare: a stored run's own, or else each arm with the reference."""
    require(reference in (None, *shown), f"No arm {reference!r} to compare with. Arms: {shown}.")
    if reference is None and any(arm in shown and other in shown for arm, other in own):
        return own
    illustrations = {arm.name for arm in arms if arm.illustration}
    asked = _against([name for name in shown if name not in illustrations], reference)
    is_whole = {arm.name for arm in arms} == set(shown)
    return asked if is_whole else [*own, *asked]


def _against(names: Sequence[str], reference: str | None) -> Pairs:
    reference = reference or next(iter(names), "")
    return [(name, reference) for name in names if name != reference]


def _digest(inputs: Sequence[Path | Folder]) -> str:
    files = [f for item in inputs for f in (item.files if isinstance(item, Folder) else [item])]
    return hashlib.sha256(b"".join(map(file_digest, files))).hexdigest()[:16]
