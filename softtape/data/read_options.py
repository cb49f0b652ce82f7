"""The flags that overrule what the reader would decide from the data."""

from typing import Literal

from softtape.data.bars import COLUMNS, PRICES
from softtape.data.calendars import calendar_name
from softtape.errors import require
from softtape.io.files import check_encoding
from softtape.io.tables.times import zone_name
from softtape.settings import Settings, setting

_COLUMN_WORDS = (*COLUMNS, "date", "time", "skip")


class ReadOptions(Settings):
    """How to read bars. The reader infers from the data whatever is left unset."""

    calendar: str | None = setting(None, fingerprinted=True)
    """The exchange's calendar, such as XNYS or XSHG."""
    timezone: str | None = setting(None, fingerprinted=True)
    """The time zone of timestamps that name none, such as America/New_York or UTC."""
    stamp: Literal["start", "end"] | None = setting(None, fingerprinted=True)
    """Whether a bar's timestamp marks the start or the end of its minute."""
    symbol: str | None = setting(None, fingerprinted=True)
    """The symbol to give the bars, when the files hold one stock."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = setting(None, fingerprinted=True)
    """The order of day, month and year in dates such as 01/02/2024."""
    column_order: str | None = setting(None, fingerprinted=True)
    """What each column holds, such as date,time,open,high,low,close,volume; `skip` ignores one."""
    encoding: str | None = setting(None, fingerprinted=True)
    """The encoding of text files, such as cp1251, gbk or shift_jis."""
    on_conflict: Literal["refuse", "first", "last"] = setting("refuse", fingerprinted=True)
    """What to do when two different bars have the same symbol and minute: refuse them, or keep the
    first or the last. Paths are read in the order given, and a folder's files in order of name."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.calendar is not None:
            calendar_name(self.calendar)
        require(
            self.timezone is None or zone_name(self.timezone),
            f"No time zone {self.timezone!r}. Give --timezone a name such as America/New_York, "
            "Asia/Shanghai or UTC.",
        )
        if self.encoding is not None:
            check_encoding(self.encoding)
        require(self.symbol is None or self.symbol.strip(), "--symbol is empty.")
        if (words := self.column_words) is not None:
            used = [word for word in words if word != "skip"]
            require(
                set(PRICES) <= set(used) <= set(_COLUMN_WORDS)
                and len(set(used)) == len(used)
                and ("timestamp" in used or "time" in used),
                f"--column_order takes these words, joined by commas: {', '.join(_COLUMN_WORDS)}. "
                "Name each price once, and either timestamp, or date and time.",
            )

    @property
    def column_words(self) -> list[str] | None:
        if self.column_order is None:
            return None
        words = [word.strip().lower() for word in self.column_order.split(",")]
        return ["timestamp" if word == "datetime" else word for word in words]
