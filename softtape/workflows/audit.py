"""`softtape audit`: score anyone's saved decisions, and compare several sets of them."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from softtape import progress
from softtape.audit.arms import DRAWS, MINIMUM_DRAWS, Findings, audit_arms
from softtape.data.grid import GridSettings, build_panel
from softtape.data.logs.columns import LogOptions
from softtape.data.reading import ReadOptions, read_bars
from softtape.errors import require
from softtape.io.formats import stamped, write_document
from softtape.io.run_folder import RunFolder
from softtape.report.sections.summary import show_findings
from softtape.settings import flat, option, require_at_least
from softtape.workflows.logs import decision_files, read_arms


@dataclass(frozen=True, kw_only=True)
class Options:
    paths: list[Path] = option(positional=True, free=True)
    """Decisions in CSV or Parquet, or the folders that eval, study and sweep write."""
    bars: Path | None = option(None, free=True)
    """Minute bars from which timestamped decisions take their returns."""
    out: Path | None = option(None, free=True)
    """A folder for the report, its figures and tables, and results.json."""
    json: bool = option(False, free=True)
    """Print the results as JSON."""
    reference: str | None = None
    """The arm that the others are compared with; by default, the first."""
    seed: int = 0
    """Seeds the resampling and the shuffles."""
    draws: int = DRAWS
    """How many times the dates are resampled."""
    log: LogOptions = flat(LogOptions)
    reading: ReadOptions = flat(ReadOptions)
    grid: GridSettings = field(default_factory=GridSettings)

    def __post_init__(self) -> None:
        require_at_least(0, self, "seed")
        require_at_least(MINIMUM_DRAWS, self, "draws")
        require(self.bars or self.log.interval is None, "--interval applies only with --bars.")


def run(options: Options) -> None:
    files = decision_files(options.paths)
    folder, panel = None, None
    if options.out is not None:
        folder = RunFolder(options.out, "audit", options, {"decisions": _digest(files)})
    if options.bars is not None:
        panel = build_panel(read_bars(options.bars, options.reading), options.grid)
    arms = read_arms(files, options.log, options.reading, panel)
    findings = audit_arms(arms, seed=options.seed, draws=options.draws, reference=options.reference)
    kind, results = _results(findings)
    if folder is not None:
        folder.claim(bars=None if panel is None else panel.fingerprint)
        write_document(folder.path / "results.json", kind, results)
        simulated = panel is not None and panel.simulation is not None
        report = _write_report(findings, folder.path, simulated=simulated)
    if options.json:
        print(json.dumps(stamped(kind, results), indent=2, allow_nan=False))
    else:
        show_findings(findings)
    if folder is not None:
        progress.remark(f"Wrote {report}")


def _results(findings: Findings) -> tuple[str, dict[str, Any]]:
    """One arm has the form of eval's results, and several have that of study's."""
    first, *others = findings.audits.values()
    return ("study", findings.to_dict()) if others else ("audit", first.to_dict())


def _write_report(findings: Findings, out: Path, *, simulated: bool) -> Path:
    # Imported late, since loading matplotlib takes longer than most audits do.
    from softtape.report.page import Page, write_report
    from softtape.report.sections.timing import sample_summary, timing_sections

    subtitle = sample_summary(findings) + " The bars are simulated." * simulated
    return write_report(Page("Timing audit", subtitle, timing_sections(findings)), out)


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:16]
