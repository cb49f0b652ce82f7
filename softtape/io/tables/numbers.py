"""Numbers as people write them: decimal commas, grouped thousands, brackets, wide digits."""

from collections.abc import Iterable
from typing import Literal

import polars as pl

DecimalMark = Literal[".", ","]

# A lone mark before exactly three digits, as in 1,234, proves nothing.
_PROOF = r"^[-+]?(\d*{mark}(\d{{1,2}}|\d{{4,}}|\d+[eE][-+]?\d+)|(0?|\d{{4,}}){mark}\d+|{grouped})$"
_GROUPED = r"\d{{1,3}}({group}\d{{3}})+({mark}\d+|{group}\d{{3}})"


def decimal_mark(columns: Iterable[pl.Series]) -> DecimalMark | None:
    """The mark that these columns' spellings prove, or None when they prove neither."""
    texts = [column.drop_nulls() for column in columns if column.dtype == pl.String]
    if not texts:
        return None
    cells = _tidied(pl.concat([text.gather_every(len(text) // 500 + 1) for text in texts]))
    points, commas = (cells.str.contains(_proof(mark)).sum() for mark in ".,")
    return None if points == commas else "." if points > commas else ","


def parse_numbers(column: pl.Series, mark: DecimalMark = ".") -> pl.Series:
    """Float64, and null for whatever is not a finite number."""
    if column.dtype == pl.String:
        plain = column if mark == "." else column.str.replace(".", "?", literal=True)
        plain = plain if mark == "." else plain.str.replace(",", ".", literal=True)
        numbers = plain.cast(pl.Float64, strict=False)
        if numbers.null_count() > column.null_count():
            unread = (numbers.is_null() & column.is_not_null()).arg_true()
            numbers = numbers.scatter(unread, _parse_loosely(column.gather(unread), mark))
    elif column.dtype.is_numeric():
        numbers = column.cast(pl.Float64)
    else:
        return pl.repeat(None, len(column), dtype=pl.Float64, eager=True).alias(column.name)
    finite = numbers.is_finite()
    return numbers if finite.all() else numbers.set(~finite.fill_null(True), None)


def _marks(mark: str) -> dict[str, str]:
    return {"mark": r"\.", "group": ","} if mark == "." else {"mark": ",", "group": r"\."}


def _proof(mark: str) -> str:
    return _PROOF.format(mark=_marks(mark)["mark"], grouped=_GROUPED.format(**_marks(mark)))


def _tidied(cells: pl.Series) -> pl.Series:
    return (
        cells.str.normalize("NFKC")
        .str.replace_all("\u2212", "-", literal=True)
        .str.replace_all(r"[$€£¥₹]", "")
        .str.strip_chars()
        .str.replace_all("[ '\u2019](\\d{3})", "$1")
        .str.replace(r"^\((.+)\)$|^(.+)-$", "-$1$2")
    )


def _parse_loosely(cells: pl.Series, mark: DecimalMark) -> pl.Series:
    group, cell = "," if mark == "." else ".", pl.first()
    grouped = r"^[-+]?\d{{1,3}}({group}\d{{2,3}})*{group}\d{{3}}({mark}\d*)?$".format(
        **_marks(mark)
    )
    sound = cell.str.contains(grouped) | ~cell.str.contains(group, literal=True)
    plain = cell.str.replace_all(group, "", literal=True).str.replace(",", ".", literal=True)
    number = pl.when(sound).then(plain.cast(pl.Float64, strict=False))
    return _tidied(cells).to_frame().select(number).to_series()
