"""What a workflow that plays returns, and the results.json and report that it leaves in `out`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from softtape.audit.arms import Findings
from softtape.audit.decisions import Arm
from softtape.audit.results import Audit, Difference
from softtape.audit.verdict import Verdict
from softtape.errors import require
from softtape.io.formats import stamped, write_stamped
from softtape.io.run_folder import RunFolder
from softtape.progress import is_rank_zero
from softtape.report.blocks import Block, Page
from softtape.report.sections.summary import summary_blocks
from softtape.report.terminal import as_text

RESULTS = "results.json"


class Summarised:
    """A result that shows its summary as text when printed, and as tables in a notebook."""

    def summary(self) -> list[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.summary())

    def _repr_html_(self) -> str:
        from softtape.report.page import as_html

        return as_html(self.summary())


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Summarised):
    """One policy's decisions, and their audit.

    Attributes:
        report: The HTML report, if the workflow had an `out` folder.

    Example:
        >>> result = softtape.evaluate(bars, rule="last_down")
        >>> result.verdict, result.audit.predictive.mean
        >>> result.decisions.to_pandas()
    """

    findings: Findings
    name: str
    report: Path | None = None

    @property
    def audit(self) -> Audit:
        """Every score and count, as attributes."""
        return self.findings.scored[self.name].audit

    @property
    def verdict(self) -> Verdict:
        """Whether the decisions anticipate returns."""
        return self.audit.verdict

    @property
    def played(self) -> list[Arm]:
        """The arm as each seed played it in each fold."""
        return [arm for arm in self.findings.arms if arm.name == self.name]

    @property
    def doubts(self) -> tuple[str, ...]:
        """A sentence for each sign that the bars are damaged."""
        return self.audit.doubts

    @property
    def decisions(self) -> pl.DataFrame:
        """A polars frame with a row for each decision, and any pooled runs' `seed` and `fold`."""
        if len(self.findings.runs) < 2:
            return self.findings.scored[self.name].arm.decisions
        tables = [
            arm.decisions.with_columns(seed=pl.lit(arm.seed, pl.Int64), fold=arm.fold)
            for arm in self.played
        ]
        return pl.concat(tables, how="diagonal_relaxed")

    def to_dict(self) -> dict[str, Any]:
        """What results.json holds."""
        return stamped("audit", self.audit.to_dict())

    def summary(self) -> list[Block]:
        return summary_blocks(self.findings, [self.name])


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarised):
    """Several arms on the same stock-days. `result[name]` is one arm's `Evaluation`.

    Attributes:
        report: The HTML report, if the workflow had an `out` folder.

    Example:
        >>> arms = {"up": {"rule": "last_up"}, "coin": {"rule": "coin"}}
        >>> result = softtape.sweep(bars, arms=arms)
        >>> result.arms["up"].verdict, result.differences[0].predictive
    """

    findings: Findings
    report: Path | None = None

    @property
    def arms(self) -> dict[str, Audit]:
        """Each arm's audit. The verdicts allow for the number of arms."""
        return self.findings.audits

    @property
    def played(self) -> Sequence[Arm]:
        """Every arm as each seed played it in each fold."""
        return self.findings.arms

    @property
    def differences(self) -> Sequence[Difference]:
        """Each arm less the reference, and each variant less the earlier ones, by stock-day."""
        return self.findings.differences

    @property
    def decisions(self) -> pl.DataFrame:
        """Every arm's decisions, with an `arm` column. Word weights stay with each arm's own."""
        tables = [
            self[name].decisions.select(pl.lit(name).alias("arm"), pl.exclude("word_weights"))
            for name in self.arms
        ]
        return pl.concat(tables, how="diagonal_relaxed") if tables else pl.DataFrame()

    def __getitem__(self, name: str) -> Evaluation:
        require(name in self.arms, f"No arm {name!r}. Choose from: {', '.join(self.arms)}.")
        return Evaluation(self.findings, name, self.report)

    def to_dict(self) -> dict[str, Any]:
        """What results.json holds."""
        return stamped("study", self.findings.to_dict())

    def summary(self) -> list[Block]:
        return summary_blocks(self.findings, list(self.arms))


def publish(run: RunFolder, results: dict[str, Any], page: Callable[[], Page]) -> Path | None:
    """Write results.json and the report, unless nothing is kept or another process does it."""
    if not (run.is_kept and is_rank_zero()):
        return None
    from softtape.report.page import write_report  # matplotlib loads slower than most audits run.

    write_stamped(run.path / RESULTS, results)
    return write_report(page(), run.path)
