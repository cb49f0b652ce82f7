"""The flags that say what a log means, and the usual names of its columns and actions."""

from typing import Literal

from softtape.errors import require
from softtape.settings import Settings, require_at_least, setting

Unit = Literal["bps", "percent", "fraction"]
Sizing = Literal["exposure", "weights", "shares", "values", "trades"]
Sell = Literal["flat", "short", "unit"]
Fill = Literal["close", "next_open", "next_close", "open"]
Episodes = Literal["day", "run"]

OPTIONAL_NUMBERS = ("p_long", "delayed_return_bps", "since_open_bps", "last_return_bps")
OPTIONAL_TEXT = ("failure", "note")
SIZES: dict[Sizing, str] = {
    "weights": "weight weights target_weight target_weights weight_pct allocation",
    "shares": "shares holdings holding shares_held shares_owned position_qty",
    "values": "market_value position_value",
}
# Each role's usual names, best first. Words such as "signal" and "pnl" mean too many things.
_NAMES = {
    "symbol": "symbol ticker stock asset instrument pair stock_code ts_code code 代码 证券代码",
    "date": "date trade_date 日期 成交日期",
    "step": "step",
    "timestamp": "timestamp datetime time date_time dt filled_at",
    "action": f"action position decision positions {' '.join(SIZES.values())}",
    "side": "side direction buy_sell long_short trade_type transaction_type trans_code 方向",
    "holding": f"position target_position position_size {' '.join(SIZES.values())}",
    "quantity": "filled_qty executed_quantity quantity qty shares_traded units size amount 数量",
    "status": "status order_status",
    "return": "return_bps return returns ret return_pct",
    "price": "price prices fill_price execution_price trade_price filled_avg_price t_price 价格",
    "open": "open",
    "close": "close close_price current_price last_price",
    "adjusted": "adj_close adjusted_close adjclose",
    "split": "stock_splits splits split split_ratio splitfactor split_factor split_coefficient",
    "adjustment": "adj_factor adjfactor adjustment_factor",
    "dividend": "dividends dividend divcash dividend_amount ex_dividend",
    "cash": "cash cash_balance cash_after balance",
    "value": "portfolio_value account_value total_equity equity nav total_assets total_value",
    "arm": "arm",
} | {name: name for name in (*OPTIONAL_NUMBERS, *OPTIONAL_TEXT, "locked")}
NAMES = {role: names.split() for role, names in _NAMES.items()}

STATES = {"long": 1.0, "true": 1.0, "flat": 0.0, "neutral": 0.0, "false": 0.0, "short": -1.0}
_SPELLINGS = {
    1.0: "buy strong_buy b bought bot cover buy_to_cover buy_to_open buy_to_close 买 买入",
    -1.0: "sell strong_sell s sold sld sell_short short_sell sell_to_open sell_to_close 卖 卖出",
    0.0: "hold wait no_trade 持有",
}
ORDERS = {word: sign for sign, words in _SPELLINGS.items() for word in words.split()}


class LogOptions(Settings):
    """How to read a log that softtape did not write."""

    columns: dict[str, str] = setting(factory=dict)
    """The log's own name for a role, such as symbol, date, timestamp, action, side, quantity,
    return, price, cash or value, as in `--columns.action signal`. `none` leaves a role out."""
    unit: Unit | None = None
    """The unit of the log's returns. Needed unless their column is named return_bps."""
    positions: Sizing | None = None
    """What the log's positions measure: exposure, where 1 is fully long in that stock; weights in
    one account; shares held; their values in money; or signed trades. By default this is inferred
    from the column's name."""
    sell: Sell | None = None
    """What buy and sell mean. With flat or short, buy goes long and sell goes flat or short. With
    unit, each adds or removes one unit. Hold keeps the position."""
    absent: Literal["flat", "held"] | None = setting(None, fingerprinted=True)
    """What it means when a stock has no row at a decision: flat if the log lists all holdings each
    time, or held if the log records only changes."""
    fill: Fill | None = None
    """The price at which a decision trades: the close or open of its own bar, or of the next. By
    default it is the first price at or after its instant, or the close if it has only a date."""
    jumps: Literal["splits", "real"] | None = setting(None, fingerprinted=True)
    """Whether a price jump that looks like a split, with no column to explain it, is a split or a
    real move."""
    dividends: Literal["add", "included"] | None = setting(None, fingerprinted=True)
    """Whether the column of dividends must be added to the closes, or is already included."""
    exit: Literal["last_price", "zero"] | None = setting(None, fingerprinted=True)
    """The price at which a held stock is sold if its prices end, as at a delisting."""
    episodes: Episodes | None = None
    """With day, each stock-day stands alone. With run, a symbol's position carries overnight.
    The default is run if the log has one decision a day, or its positions or returns carry over."""
    interval: int | None = None
    """With minute --bars, the most minutes for which a position is held. By default it is held
    until the next decision, or the close."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "interval")
        for role in self.columns:
            require(
                role in (*NAMES, "return_bps"),
                f"--columns has no {role!r}. Give the log's name for any of: {', '.join(NAMES)}.",
            )
