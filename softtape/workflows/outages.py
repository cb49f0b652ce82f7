"""Playing a served arm again after an outage, and paying only for what failed.

The whole arm is played again, since a mended decision can change the day's later prompts. Every
prompt that was answered before finds its answer saved.
"""

import shutil
from collections.abc import Callable
from pathlib import Path

import polars as pl

from softtape.audit.decisions import DECISIONS_FILE
from softtape.errors import warn
from softtape.llm.prompt import REQUEST_FAILED
from softtape.llm.served.saved import outage_marks
from softtape.runtime import Runtime

SAVED_ANSWERS = "answers"


def play_unless_done(
    folder: Path, play: Callable[[], None], runtime: Runtime, *, retry_failed: bool
) -> None:
    """Call `play` if the arm is unfinished, or if it has failed requests to retry."""
    saved = folder / SAVED_ANSWERS
    retried = outage_marks(saved) if retry_failed else []
    is_due = bool(retried) or not (folder / DECISIONS_FILE).exists()
    if retried:
        runtime.write(lambda: shutil.rmtree(folder / "parts", ignore_errors=True))
    if is_due:
        play()

    def tidy() -> None:
        for mark in retried:
            mark.unlink()
        shutil.rmtree(folder / "parts", ignore_errors=True)
        if not outage_marks(saved):
            shutil.rmtree(saved, ignore_errors=True)

    runtime.write(tidy)


def warn_of_outage(name: str, decisions: pl.DataFrame, folder: Path) -> None:
    if "failure" not in decisions.columns:
        return
    if count := int(decisions["failure"].str.contains(REQUEST_FAILED, literal=True).sum()):
        remedy = "The same command with --retry_failed asks for those again."
        if not outage_marks(folder / SAVED_ANSWERS):
            remedy = "This run saved no answers to retry from, so only a new --out can mend them."
        warn(f"{name}: a request to the server failed for {count:,} decision(s). {remedy}")
