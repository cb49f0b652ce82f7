"""Each command is a workflow, and a few lines that print its result."""

import json
from collections.abc import Callable, Mapping
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

from rich import box
from rich.table import Column, Table

from softtape import progress
from softtape.cli.endings import adapter_ending, encoder_ending

if TYPE_CHECKING:
    from softtape.agent.trace import DecisionTrace
    from softtape.data.bars import Bars
    from softtape.workflows.bars import Ingested

Flags = Mapping[str, Any]


class Command(NamedTuple):
    summary: str
    workflow: str  # as "module:function", which is imported only when it runs
    show: Callable[[Any, Flags], None]


def _show_results(result: Any, given: Flags, no_report: str = "") -> None:
    from softtape.report.terminal import for_terminal

    closing = no_report if result.report is None else f"Report: {result.report}"
    if not given.get("json"):
        progress.show(for_terminal(result.summary(), closing))
        return
    progress.show(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    if result.report is not None:
        progress.remark(closing)


def _show_audit(result: Any, given: Flags) -> None:
    _show_results(result, given, "Add --out DIR for the full report, or --json for every number.")


def _show_ending(ending: Callable[[Any, Flags], list[str]]) -> Callable[[Any, Flags], None]:
    def show(trained: Any, given: Flags) -> None:
        place, *findings, following = ending(trained, given)
        progress.show("\n".join([place, *(fill(text, 80) for text in findings), following]))

    return show


def _show_simulated(bars: "Bars", given: Flags) -> None:
    progress.show(f"{given['out']}: {len(bars.frame):,} simulated minute bars.")


def _show_ingested(result: "Ingested", given: Flags) -> None:
    from softtape.data.grid import count_left_out

    calendar, quality, days = result
    usable = {"usable": days["left_out"].null_count()}
    totals = {"Rows": quality.rows(), "Stock-days": usable | count_left_out(days)}
    table = Table(Column(), Column(justify="right"), box=box.SIMPLE, show_header=False)
    for total, counts in totals.items():
        table.add_row(total, f"{sum(counts.values()):,}", style="bold")
        for label, count in counts.items():
            table.add_row(f"  {label}", f"{count:,}")
    for label, count in quality.besides().items():
        table.add_row(label.capitalize(), f"{count:,}")

    for decision in quality.decisions():
        progress.show(decision)
    progress.show(table)
    symbols = days["symbol"].unique().sort().to_list()
    named = ", ".join(symbols[:5]) + (f" and {len(symbols) - 5:,} more" if len(symbols) > 5 else "")
    first, last = days["date"][0], days["date"][-1]
    progress.show(f"{given['out']} holds {named}, from {first} to {last}, on {calendar}.")


def _show_states(states: Any, given: Flags) -> None:
    progress.show(
        f"{given['out']}: {len(states):,} states of {states['state'].dtype.size} numbers."
    )


def _show_reply(reply: Any, given: Flags) -> None:
    progress.show(repr(reply))
    progress.show(f"Chart: {given.get('chart') or 'add --chart FILE.png to see it.'}")


def _show_trace(trace: "DecisionTrace", given: Flags) -> None:
    parts = {"Decision": trace.title}
    if "note_prompt" in trace.record:
        parts["Asked for a note"] = trace.prompt("note_prompt")
        parts["Note"] = trace.record["note"] or ""
    parts |= {"Prompt": trace.prompt(), "Soft tokens": "\n".join(trace.token_words())}
    parts["Thought"] = trace.record.get("thought") or ""
    parts["Answer"] = trace.answer()
    if trace.has_chart:
        parts["Chart"] = str(given.get("chart") or "Add --chart FILE.png and --bars to see it.")
    progress.show("\n\n".join(f"# {title}\n{text}" for title, text in parts.items() if text))


COMMANDS = {
    "study": Command(
        "Train the whole method, test it, and write a report.",
        "softtape.workflows.studies:study",
        _show_results,
    ),
    "check": Command(
        "Try a run's model and device, and estimate its time and memory.",
        "softtape.workflows.checks:check",
        _show_results,
    ),
    "fetch": Command(
        "Download real minute bars: SPY, Binance or Alpaca.",
        "softtape.workflows.bars:fetch_to_file",
        _show_ingested,
    ),
    "simulate": Command(
        "Write minute bars of a simulated market with a known truth.",
        "softtape.workflows.bars:simulate",
        _show_simulated,
    ),
    "ingest": Command(
        "Read your own minute bars, check them, and store them.",
        "softtape.workflows.bars:ingest",
        _show_ingested,
    ),
    "train encoder": Command(
        "Pretrain the GRU with VICReg.",
        "softtape.workflows.training:train_encoder",
        _show_ending(encoder_ending),
    ),
    "train adapter": Command(
        "Fine-tune the adapter through the frozen model.",
        "softtape.workflows.training:train_and_check_adapter",
        _show_ending(adapter_ending),
    ),
    "scorecard": Command(
        "Score an encoder, or test how well a model reads its input.",
        "softtape.workflows.scorecards:scorecard",
        _show_results,
    ),
    "embed": Command(
        "Write an encoder's states to Parquet.", "softtape.workflows.training:embed", _show_states
    ),
    "ask": Command(
        "Ask the model a question about one stock on one date.",
        "softtape.workflows.asking:ask",
        _show_reply,
    ),
    "eval": Command(
        "Let one policy trade, and test its decisions for skill.",
        "softtape.workflows.evaluation:evaluate",
        _show_results,
    ),
    "audit": Command(
        "Test any agent's logged decisions for skill.",
        "softtape.workflows.audits:audit_files",
        _show_audit,
    ),
    "sweep": Command(
        "Compare several policies on the same stocks and dates.",
        "softtape.workflows.sweeps:sweep",
        _show_results,
    ),
    "inspect": Command(
        "Show the model's prompt and answer for one decision.",
        "softtape.workflows.asking:inspect_decision",
        _show_trace,
    ),
    "swap": Command(
        "Find which learned part loses a simulated market's signal.",
        "softtape.workflows.swaps:swap",
        _show_results,
    ),
    "dealer": Command(
        "Run the market-making study.", "softtape.dealer.study:dealer_study", _show_results
    ),
}
