"""Every stored file names its format and version, and a newer version is refused by name."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from softtape.errors import SofttapeError, require
from softtape.io.files import atomic, write_text

VERSIONS = {
    "audit": 1,
    "bars": 2,
    "channel": 3,
    "checkpoint": 1,
    "corpus": 1,
    "dealer": 1,
    "dealer_network": 2,
    "dealer_scores": 1,
    "decisions": 2,
    "encoder": 3,
    "prompts": 1,
    "run": 2,
    "scorecard": 1,
    "states": 1,
    "study": 1,
    "swap": 1,
}

HEADER_KEY = "softtape"


def stamped(kind: str, body: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": f"softtape.{kind}", "format_version": VERSIONS[kind], **body}


def check_stamp(kind: str, header: Any, path: Path) -> None:
    found = header.get("format") if isinstance(header, dict) else None
    require(found == f"softtape.{kind}", f"{path} holds {found or 'other data'}, not {kind}.")
    version = header.get("format_version")
    require(
        isinstance(version, int) and version <= VERSIONS[kind],
        f"{path} is {kind} format version {version}, and this softtape reads up to version "
        f"{VERSIONS[kind]}. Upgrade softtape.",
    )


def write_document(path: Path, kind: str, body: Mapping[str, Any]) -> None:
    write_stamped(path, stamped(kind, body))


def write_stamped(path: Path, document: Mapping[str, Any]) -> None:
    """Write strict JSON: what cannot be estimated must be None, not NaN."""
    require_own(path)
    write_text(path, json.dumps(document, indent=2, allow_nan=False) + "\n")


def is_foreign(path: Path) -> bool:
    """Whether something lies at the path that is not JSON or Parquet with softtape's stamp."""
    try:
        with path.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1"
            file.seek(0)
            stamp = pl.read_parquet_metadata(file)[HEADER_KEY] if is_parquet else file.read()
        return not json.loads(stamp)["format"].startswith("softtape.")
    except FileNotFoundError:
        return False
    except (AttributeError, LookupError, OSError, TypeError, ValueError, pl.exceptions.PolarsError):
        return True


def require_own(path: Path) -> None:
    require(not is_foreign(path), not_ours(path))


def not_ours(path: Path) -> str:
    return (
        f"{path} is not a file that softtape wrote, and is kept. Move it, or choose another --out."
    )


def read_document(path: Path, kind: str) -> dict[str, Any]:
    require(path.is_file(), f"No {kind} at {path.parent}: {path.name} is missing.")
    try:
        document = json.loads(path.read_bytes())
    except ValueError as error:
        raise SofttapeError(f"{path} is damaged: {error}.") from error
    check_stamp(kind, document, path)
    return document


def write_table(path: Path, kind: str, table: pl.DataFrame, header: Mapping[str, Any]) -> None:
    """Write Parquet, with `header` as JSON in the file's metadata."""
    require_own(path)
    with atomic(path) as partial:
        table.write_parquet(partial, metadata={HEADER_KEY: json.dumps(stamped(kind, header))})


def read_table_header(path: Path, kind: str) -> dict[str, Any] | None:
    """The header that `write_table` stored, or None for a Parquet file of someone else's."""
    try:
        with path.open("rb") as file:
            stored = pl.read_parquet_metadata(file).get(HEADER_KEY)
        header = None if stored is None else json.loads(stored)
    except (pl.exceptions.PolarsError, ValueError) as error:
        raise SofttapeError(f"{path} is not a whole Parquet file: {error}") from error
    if header is not None:
        check_stamp(kind, header, path)
    return header
