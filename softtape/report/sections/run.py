"""A played run's page: the audit's sections, with the workflow's own between them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from softtape.agent.trace import DecisionTrace, read_trace
from softtape.audit.arms import Findings
from softtape.data.panel import Panel
from softtape.errors import SofttapeError
from softtape.io.formats import read_document
from softtape.io.run_folder import RECORD
from softtape.report.blocks import Block, Notice, Page, Paragraph, Section, Table
from softtape.report.sections import channel
from softtape.report.sections.timing import findings_page


def timing_page(
    out: Path,
    title: str,
    subtitle: str,
    findings: Findings,
    days: Panel,
    own: Sequence[Section],
    described: Mapping[str, str] | None = None,
) -> Page:
    arms = [scored.arm for scored in findings.scored.values()]
    answers = Section("The model's answers", channel.answers_table(arms))
    doubts, record = simulation_notice(days), run_section(out).blocks
    return findings_page(
        title,
        subtitle,
        findings,
        doubts=doubts,
        own=[answers, *own],
        record=record,
        described=described,
    )


def simulation_notice(days: Panel) -> list[Block]:
    if days.simulation is None:
        return []
    text = "These prices are a random walk: nothing in them can be forecast."
    if signal := days.simulation["signal"]:
        text = (
            f"These prices have a planted pattern of strength {signal:g}. A strength of "
            "1 is far beyond anything in a real market. Skill here shows that the method can "
            "learn, and says nothing of real prices."
        )
    return [Notice(text, title="The market is simulated", tone="warning")]


def model_blocks(name: str, folder: Path, findings: Findings, days: Panel) -> list[Block]:
    """How a model understood any strategy, one of its decisions, and its tokens as words."""
    seen, decisions = read_trace(folder), findings.scored[name].arm.decisions
    return [
        *channel.understood_strategy(seen.header.get("strategy")),
        *decision_blocks(name, seen, days),
        *channel.tokens_as_words(
            decisions, seen.header["words"], seen.header.get("grounded", False)
        ),
    ]


def decision_blocks(name: str, seen: DecisionTrace, days: Panel) -> list[Block]:
    try:
        return channel.one_decision(name, seen, seen.chart_png(days) if seen.has_chart else None)
    except SofttapeError as error:  # A run that resumed under another matplotlib keeps its report.
        return [*channel.one_decision(name, seen, None), Paragraph(str(error))]


def run_section(out: Path) -> Section:
    record = read_document(out / RECORD, "run")
    facts = {"seed": record["settings"]["seed"], **record["inputs"], **record["versions"]}
    rows = [[name, _in_words(value)] for name, value in facts.items() if value is not None]
    caption = f"Inputs are given by their fingerprints. Every setting is in {RECORD}."
    return Section("This run", [Table("run", ["Item", "Value"], rows, caption)], folded=True)


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {item}" for name, item in value.items() if item)
    return str(value)
