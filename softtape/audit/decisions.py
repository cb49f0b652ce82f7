"""The decisions table: its stored form, and the arm that it belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import polars as pl

from softtape.errors import SofttapeError, require
from softtape.io.formats import read_table_header, write_table

DECISIONS_FILE = "decisions.parquet"
MIRRORED_FILE = "mirrored.parquet"
KEY = ("symbol", "date", "step")
REQUIRED = (*KEY, "action", "return_bps")


@dataclass(frozen=True, eq=False)
class Arm:
    """One policy's decisions: a table with the `REQUIRED` columns, in any row order."""

    name: str
    decisions: pl.DataFrame
    _: KW_ONLY
    mirrored: Sequence[pl.DataFrame] = ()
    """The same policy's decisions on mirrored bars, one table for each replay."""
    illustration: bool = False
    """Too small to test: shown, but given no verdict and left out of the Holm adjustment."""
    foreign: bool = False
    """Someone else paired these actions with these returns, so a score too good is suspect."""
    calendar: str | None = None
    notes: Sequence[str] = ()
    """Sentences shown beside the verdict."""
    cautions: Sequence[str] = ()
    """The notes that also deserve a warning."""


def read_arm(name: str, path: Path) -> Arm:
    """An arm as softtape stored it, with any mirrored replays that lie beside it."""
    table, header = read_decisions(path)
    replays = path.with_name(MIRRORED_FILE)
    has_replays = path.name == DECISIONS_FILE and replays.is_file()
    return Arm(
        name,
        table,
        mirrored=read_mirrored(replays) if has_replays else (),
        illustration=bool(header.get("illustration")),
        calendar=header.get("calendar"),
        notes=tuple(header.get("notes") or ()),
        cautions=tuple(header.get("cautions") or ()),
    )


def write_decisions(path: Path, table: pl.DataFrame, header: Mapping[str, Any]) -> None:
    """`read_arm` takes `calendar`, `illustration`, `notes` and `cautions` from the header."""
    write_table(path, "decisions", table, header)


def read_decisions(path: Path) -> tuple[pl.DataFrame, dict[str, Any]]:
    """The table and the header that `write_decisions` stored."""
    header = read_table_header(path, "decisions")
    if header is None:
        raise SofttapeError(f"{path} is not a decisions file that softtape wrote.")
    try:
        with path.open("rb") as file:
            table = pl.read_parquet(file)
    except pl.exceptions.PolarsError as error:
        raise SofttapeError(f"{path} is damaged: {error}") from error
    missing = [name for name in REQUIRED if name not in table.columns]
    require(not missing, f"{path} is damaged: it has no column {', '.join(missing)}.")
    return table, header


def write_mirrored(path: Path, replays: Sequence[pl.DataFrame]) -> None:
    """Stored as `MIRRORED_FILE` beside an arm's decisions, they join any later audit of it."""
    numbered = [
        table.select(*REQUIRED, replay=pl.lit(number, pl.Int16))
        for number, table in enumerate(replays)
    ]
    write_decisions(path, pl.concat(numbered), {})


def read_mirrored(path: Path) -> list[pl.DataFrame]:
    return read_decisions(path)[0].partition_by("replay", include_key=False)
