"""Parse columns of cells as numbers, however they are spelt."""

from collections.abc import Iterable
from typing import Literal

import polars as pl

DecimalMark = Literal[".", ","]


def decimal_mark(columns: Iterable[pl.Series]) -> DecimalMark | None:
    """Return the mark that these columns' spellings prove, or None when they prove neither."""
    texts = [column.drop_nulls() for column in columns if column.dtype == pl.String]
    if not texts:
        return None
    cells = _tidied(pl.concat([text.gather_every(len(text) // 500 + 1) for text in texts]))
    # A lone mark before exactly three digits, as in 1,234, proves nothing.
    proof = (
        r"^[-+]?(\d*\.(\d\d?|\d{4,}|\d+[eE][-+]?\d+)|(0?|\d{4,})\.\d+"
        r"|\d{1,3}(,\d{3})+(\.\d+|,\d{3}))$"
    )
    points, commas = (_with_points(cells, mark).str.contains(proof).sum() for mark in ".,")
    return None if points == commas else "." if points > commas else ","


def parse_numbers(column: pl.Series, mark: DecimalMark = ".") -> pl.Series:
    """Return Float64, with null for whatever is not a finite number."""
    if column.dtype == pl.String:
        numbers = _with_points(column, mark).cast(pl.Float64, strict=False)
        if numbers.null_count() > column.null_count():
            unread = (numbers.is_null() & column.is_not_null()).arg_true()
            cells = _with_points(_tidied(column.gather(unread)), mark)
            grouped = cells.str.contains(r"^[-+]?\d{1,3}(,\d{2,3})*,\d{3}(\.\d*)?$")
            cells = cells.str.replace_all(",", "", literal=True).zip_with(grouped, cells)
            numbers = numbers.scatter(unread, cells.cast(pl.Float64, strict=False))
    elif column.dtype.is_numeric():
        numbers = column.cast(pl.Float64)
    else:
        return pl.repeat(None, len(column), dtype=pl.Float64, eager=True).alias(column.name)
    finite = numbers.is_finite()
    return numbers if finite.all() else numbers.set(~finite.fill_null(True), None)


def _with_points(cells: pl.Series, mark: str) -> pl.Series:
    return cells if mark == "." else cells.str.replace_many([".", ","], [",", "."])


def _tidied(cells: pl.Series) -> pl.Series:
    return (
        cells.str.normalize("NFKC")
        .str.replace_all("\u2212", "-", literal=True)
        .str.replace_all(r"[$€£¥₹]", "")
        .str.strip_chars()
        .str.replace_all("[ '\u2019](\\d{3})", "$1")
        .str.replace(r"^\((.+)\)$|^(.+)-$", "-$1$2")
    )
