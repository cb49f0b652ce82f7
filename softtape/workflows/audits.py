"""Audit anyone's saved decisions, and compare several sets of them."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from softtape.audit.arms import audit_arms
from softtape.audit.decisions import DECISIONS_FILE, Arm
from softtape.audit.pooling import audit_runs
from softtape.audit.scores import ScoreChoice
from softtape.data.logs.options import LogOptions
from softtape.data.read_options import ReadOptions
from softtape.errors import require, warn
from softtape.io.files import file_digest
from softtape.io.run_folder import RunFolder, enclosing_run
from softtape.report.blocks import Page
from softtape.settings import require_at_least, setting
from softtape.workflows import workflow
from softtape.workflows.common import AuditingSettings, PanelSettings
from softtape.workflows.experiments.stored import pooled_study
from softtape.workflows.logs import Folder, find_decisions, open_market, read_arms
from softtape.workflows.results import Comparison, Evaluation, publish


class AuditSettings(PanelSettings, LogOptions, AuditingSettings):
    command: ClassVar = "audit"

    paths: list[Path] = setting(positional=True, fingerprinted=True)
    """Logs of decisions, folders of logs, or the folders that eval, study and sweep write."""
    bars: Path | None = setting(None, fingerprinted=True)
    """Minute, hourly or daily bars from which the decisions take their returns."""
    out: Path | None = setting(None, resume_safe=True)
    """A folder for the report, its figures and tables, and results.json."""
    json: bool = setting(False, resume_safe=True)
    """Print the results as JSON."""
    reference: str | None = None
    """The arm that the others are compared with. By default it is the first."""
    seed: int = 0
    """The seed of the resampling and the shuffles."""
    score: ScoreChoice | None = None  # type: ignore[assignment]
    """The score that decides the verdict. By default it is the one that a stored run recorded, or
    else predictive. weighted uses the probability of long, and gives calm moments more weight."""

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
        score, doubt = _deciding_score(settings.score, inputs)
        keywords = replace(settings, score=score).auditing()
        keywords["seed"] = settings.seed

        def noted(arms: Sequence[Arm]) -> list[Arm]:
            return [replace(arm, notes=[*doubt, *arm.notes]) for arm in arms]

        runs = []
        if study:
            runs = [replace(r, arms=noted(r.arms)) for r in study.read(settings.episodes or "day")]
            pairs = None if settings.reference else study.pairs()
            findings = audit_runs(runs, reference=settings.reference, pairs=pairs, **keywords)
        else:
            arms = read_arms(inputs, settings.part(LogOptions), reading, bars)
            findings = audit_arms(noted(arms), reference=settings.reference, **keywords)
        first, *others = findings.audits
        compared = Comparison(findings, played=runs)
        result = compared if others else compared[first]
        if run.is_kept:
            run.claim(bars=None if bars is None else bars.fingerprint)

        def page() -> Page:
            from softtape.report.sections.timing import audit_page

            return audit_page(findings)

        return replace(result, report=publish(run, result.to_dict(), page))


def _deciding_score(
    asked: ScoreChoice | None, inputs: Sequence[Path | Folder]
) -> tuple[ScoreChoice, list[str]]:
    """Return the score that decides, and a note if a run had fixed another one beforehand."""
    files = [item for item in inputs if isinstance(item, Path) and item.name == DECISIONS_FILE]
    records = [record for _, record in filter(None, map(enclosing_run, files))]
    recorded = sorted({record["score"] for record in records if record["command"] != "audit"})
    require(
        asked or len(recorded) < 2,
        f"These runs were to be decided by different scores: {' and '.join(recorded)}. "
        "Give --score, or audit them apart.",
    )
    score = asked or next(iter(recorded), "predictive")
    doubts = [
        f"The run was to be decided by the {other} score. The {score} score was chosen "
        "afterwards, so its verdict is exploratory."
        for other in recorded
        if other != score
    ]
    for doubt in doubts:
        warn(doubt)
    return score, doubts


def _digest(inputs: Sequence[Path | Folder]) -> str:
    files = [f for item in inputs for f in (item.files if isinstance(item, Folder) else [item])]
    return hashlib.sha256(b"".join(map(file_digest, files))).hexdigest()[:16]
