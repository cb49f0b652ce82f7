"""Open what already has typed columns: a pandas or polars frame, or Parquet."""

import re
import sys
from abc import ABC
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from softtape.errors import SofttapeError
from softtape.io.tables.table import BLOCK_CELLS, LINE, SourceTable, check_width

if TYPE_CHECKING:
    from pandas import DataFrame as PandasFrame
else:

    class PandasFrame(ABC):  # noqa: B024
        """Matches pandas.DataFrame in `isinstance`, without the slow import of pandas."""

        @classmethod
        def __subclasshook__(cls, kind):
            return issubclass(kind, getattr(sys.modules.get("pandas"), "DataFrame", ()))


Frame: TypeAlias = PandasFrame | pl.DataFrame | pl.LazyFrame


def frame_table(frame: Frame, name: str) -> SourceTable:
    """Open a frame, whose rows count from 0. A pandas index becomes the first columns."""
    if isinstance(frame, PandasFrame):
        index, unnamed = frame.index, frame.index.names == [None]
        levels = [
            (f"level_{place}" if label is None else label, index.get_level_values(place))
            for place, label in enumerate(index.names)
            if label not in frame.columns and not (unnamed and index.dtype.kind in "iu")
        ]
        labels = [label for label, _ in (*levels, *frame.items())]
        columns = [_from_pandas(column) for _, column in (*levels, *frame.items())]
    else:
        frame = frame.lazy().collect()
        labels, columns = frame.columns, frame.get_columns()
    check_width(len(labels), name)
    names = [str(tuple(map(str, n)) if isinstance(n, tuple) else n) for n in labels]
    slices = _block(columns, 0).iter_slices(BLOCK_CELLS // (len(names) + 1))
    numbered = bool(labels) and all(isinstance(label, int) for label in labels)
    return SourceTable(name=name, names=None if numbered else names, blocks=slices)


def parquet_table(stream: IO[bytes], name: str) -> SourceTable:
    def names_then_blocks() -> Iterator[Any]:
        line = 1
        try:
            parquet = pq.ParquetFile(stream, pre_buffer=False)
            check_width(len(names := parquet.schema_arrow.names), name)
            yield names
            for batch in filter(len, parquet.iter_batches(BLOCK_CELLS // max(1, len(names)))):
                yield _block(map(_from_arrow, batch.columns), line)
                line += len(batch)
        except (pa.ArrowException, pl.exceptions.PolarsError, OSError, UnicodeError) as error:
            why = str(error).strip().partition("\n")[0]
            raise SofttapeError(f"{name} is cut-off or unreadable Parquet: {why}") from error

    blocks = names_then_blocks()
    return SourceTable(name=name, names=next(blocks), blocks=blocks)


def _from_pandas(column: Any) -> pl.Series:
    """Convert a pandas series or index."""
    try:
        # The copy keeps the caller's later changes out of what was read.
        cells = pa.array(column.copy(deep=True), from_pandas=True)
        if not isinstance(cells.type, pa.BaseExtensionType):
            return _from_arrow(cells)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        pass
    return pl.Series(pa.array(column.astype("string")))  # mixed types and periods are read as text


def _from_arrow(cells: pa.Array) -> pl.Series:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    # Polars knows no zone such as +05:30, which pandas writes.
    if re.fullmatch(r"[-+]\d\d:(?!00)\d\d", getattr(cells.type, "tz", None) or ""):
        cells = cells.cast(pa.timestamp(cells.type.unit, "UTC"))
    return pl.Series(cells)


def _block(columns: Iterable[pl.Series], first_line: int) -> pl.DataFrame:
    block = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
    block = block.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    return block.hstack([pl.Series(LINE, np.arange(first_line, first_line + len(block)))])
