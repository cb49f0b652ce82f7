"""The flags that say what a log means."""

from typing import Literal

from softtape.errors import require
from softtape.settings import Settings, require_at_least, setting

Unit = Literal["bps", "percent", "fraction"]
Sizing = Literal["exposure", "weights", "shares"]
Sell = Literal["flat", "short", "unit"]
Fill = Literal["close", "next_open", "next_close", "open"]
Episodes = Literal["day", "run"]

OPTIONAL_NUMBERS = ("p_long", "delayed_return_bps", "since_open_bps", "last_return_bps")
OPTIONAL_TEXT = ("failure", "note")
WEIGHT_NAMES = ("weight", "weights", "target_weight", "target_weights")
SHARE_NAMES = ("shares", "holdings")

# Each role's usual names, best first. Words such as "signal" and "pnl" mean too many things.
NAMES = {
    "symbol": ("symbol", "ticker"),
    "date": ("date",),
    "step": ("step",),
    "timestamp": ("timestamp", "datetime", "time"),
    "action": ("action", "position", "decision", "positions", *WEIGHT_NAMES, *SHARE_NAMES),
    "return": ("return_bps", "return", "returns", "ret", "return_pct"),
    "price": ("price", "prices", "adj_close", "adjusted_close", "close"),
    "quantity": ("quantity", "qty"),
    "cash": ("cash",),
    "arm": ("arm",),
} | {name: (name,) for name in (*OPTIONAL_NUMBERS, *OPTIONAL_TEXT, "locked")}


class LogOptions(Settings):
    """How to read a log that softtape did not write."""

    columns: dict[str, str] = setting(factory=dict)
    """The log's own names for symbol, date, step, timestamp, action, return, price, quantity,
    cash or arm, each given as in `--columns.action side`."""
    unit: Unit | None = None
    """The unit of the log's returns. Needed unless their column is named return_bps."""
    positions: Sizing | None = None
    """What a position measures: exposure, where 1 is fully long in that stock; weights in one
    account; or numbers of shares. By default the column's name tells."""
    sell: Sell | None = None
    """What buy and sell mean. With flat or short, buy goes long and sell goes flat or short. With
    unit, each adds or removes one unit. Hold keeps the position."""
    fill: Fill = "close"
    """The price at which a decision trades: the close or open of its own bar, or of the next one.
    Minute bars take only close, which is then the last completed one."""
    episodes: Episodes | None = None
    """With day, each stock-day stands alone. With run, a symbol's position carries overnight. By
    default a log gets run if it has one decision a day, or its positions or returns carry over."""
    interval: int | None = None
    """With minute --bars, the most minutes that a decision holds. Otherwise it holds until the
    next decision, or the close."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "interval")
        for role in self.columns:
            require(
                role in (*NAMES, "return_bps"),
                f"--columns has no {role!r}. Give the log's name for any of: {', '.join(NAMES)}.",
            )
