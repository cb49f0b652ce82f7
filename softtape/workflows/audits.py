"""Audit anyone's saved decisions, and compare several sets of them."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from softtape.audit.arms import DRAWS, MINIMUM_DRAWS, audit_arms
from softtape.data.logs.options import LogOptions
from softtape.data.read_options import ReadOptions
from softtape.errors import require
from softtape.io.run_folder import RunFolder
from softtape.report.blocks import Page
from softtape.settings import require_at_least, setting
from softtape.workflows import workflow
from softtape.workflows.common import PanelSettings
from softtape.workflows.logs import Folder, find_decisions, open_market, read_arms
from softtape.workflows.results import Comparison, Evaluation, publish


class AuditSettings(PanelSettings, LogOptions):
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
    draws: int = DRAWS
    """How many times the dates are resampled for the intervals."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "seed")
        require_at_least(MINIMUM_DRAWS, self, "draws")
        require(self.bars or self.interval is None, "--interval applies only with --bars.")


@workflow(AuditSettings)
def audit_files(settings: AuditSettings) -> Evaluation | Comparison:
    """Audit the arms in files. One arm's result has the form of `evaluate`'s."""
    inputs, reading = find_decisions(settings.paths, settings.bars), settings.part(ReadOptions)
    with RunFolder(settings) as run:
        run.check(decisions=_digest(inputs) if run.is_kept else None)
        bars = None if settings.bars is None else open_market(settings.bars, reading, settings.grid)
        arms = read_arms(inputs, settings.part(LogOptions), reading, bars)
        findings = audit_arms(
            arms, seed=settings.seed, draws=settings.draws, reference=settings.reference
        )
        result = Comparison(findings) if len(arms) > 1 else Evaluation(findings, arms[0].name)
        if run.is_kept:
            run.claim(bars=None if bars is None else bars.fingerprint)

        def page() -> Page:
            from softtape.report.sections.timing import audit_page

            return audit_page(findings)

        return replace(result, report=publish(run, result.to_dict(), page))


def _digest(inputs: list[Path | Folder]) -> str:
    files = [f for item in inputs for f in (item.files if isinstance(item, Folder) else [item])]
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:16]
