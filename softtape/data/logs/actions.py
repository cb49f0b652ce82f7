"""Read what an agent did as `action`, a position that it takes, or `order`, a change to one."""

import polars as pl

from softtape.data.logs.columns import Log, plain
from softtape.data.logs.files import CASH_ROWS, TICKERS
from softtape.data.logs.options import NAMES, ORDERS, SIZES, STATES, Sizing
from softtape.errors import SofttapeError, require

SERIES = ("arm", "symbol")
_ORDERS_NEED_A_FLAG = (
    "Buy and sell can mean several things. Give --sell flat if a sale closes the position, --sell "
    "short if it goes short, or --sell unit if each order trades one unit. Or name the trades' "
    "sizes with --columns.quantity, or a column of positions with --columns.action."
)


def with_actions(table: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Add `action` and `order` to the log's dated rows, and note what their numbers measure."""
    table = _read(table, log)
    log.is_trades |= "order" in table
    if "order" not in table:
        table = table.with_columns(order=pl.lit(None, pl.Float64))
    # A row may only state the cash, or give the price of a stock that a mapping does not hold.
    speaks = pl.col("action").fill_null(pl.col("order")).is_not_null() | (not log.is_lists)
    return table.with_columns(is_decision=pl.col("symbol").is_not_null() & speaks)


def _read(table: pl.DataFrame, log: Log) -> pl.DataFrame:
    options = log.options
    is_chosen = "action" in options.columns and "holding" not in options.columns
    if log.has("side") and not log.words("action", STATES | ORDERS).count():
        # The side gives the direction, and the numbers beside it give the size.
        log.cells, is_chosen = log.cells.with_columns(action="side", holding="action"), False
        log.headings |= {"action": log.headings["side"], "holding": log.headings["action"]}
    states, orders = _directions(log)
    name, sized = log.headings["action"], "quantity"
    if log.has("holding") and not is_chosen and not (_are_sizes(states) and _sizing_of(name)):
        sizes, heading = log.numbers("holding", STATES), log.headings["holding"]
        log.refuse_unread(sizes, "holding", "It must be a number, or empty.")
        # Unlike a trade's size, a holding lasts through an order to hold, and may be sold to 0.
        lasts = ((orders == 0) & (sizes != 0)).any() or ((orders < 0) & (sizes == 0)).any()
        if plain(heading) == "shares" and orders.count() and not (lasts or log.has("quantity")):
            sized = "holding"
        elif not options.sell or _sizing_of(heading) == "weights":
            log.tell(f"Positions: {heading!r} beside {name!r}", "--columns.holding none")
            held = _held(table.with_columns(size=sizes, order=orders), states, log)
            return _sized(table.with_columns(action=held), log, "holding")
    is_alone = log.headings.get(sized) == name
    if log.has(sized) and not options.sell and (is_alone or not _are_sizes(states)):
        return _with_quantities(table, log, sized, states, orders)
    if options.positions == "trades" and not orders.count():
        log.sizing = "shares"
        return table.with_columns(action=orders, order=states)
    if not orders.count():
        if plain(name) in ("action", "decision") and {*states.drop_nulls().unique()} == {-1, 0, 1}:
            log.tell("1, 0 and -1 are long, flat and short, not buy, hold and sell", "--sell")
        return _sized(table.with_columns(action=states), log, "action")
    log.refuse((orders != 0) & (options.sell is None), "action", _ORDERS_NEED_A_FLAG)
    require(
        not (log.has("side") and (log.words("side", STATES) < 0).any()),
        f"{log.name} has both orders and a side that is short. Choose one with --columns.action "
        "NAME, and give --columns.side none.",
    )
    log.tell(f"Positions: from the orders in {name!r}, starting flat", "--sell")
    if options.sell != "unit":
        targets = _targets(orders, log)
        states, orders = states.fill_null(targets), orders.set(targets.is_not_null(), None)
    in_shares = options.positions == "trades" or (options.sell == "unit" and log.has("cash"))
    log.sizing = "shares" if in_shares else options.positions or "exposure"
    return table.with_columns(action=states, order=orders)


def positions(action: pl.Expr, order: pl.Expr) -> pl.Expr:
    """Carry each symbol's position through its orders, from flat. The rows are in time order."""
    traded = order.fill_null(0).cum_sum()
    held = traded + (action - traded).forward_fill().fill_null(0)
    # Selling the fractions that were bought must leave exactly nothing.
    held = pl.when(held.abs() > 1e-6 * order.abs().max().fill_null(0)).then(held).otherwise(0.0)
    return pl.when(action.is_not_null() | order.is_not_null()).then(held).over("symbol")


def _directions(log: Log) -> tuple[pl.Series, pl.Series]:
    """Read the action column as positions and as orders. A failed decision is null in both."""
    states, orders = log.numbers("action", STATES), log.words("action", ORDERS)
    spell = "Write a number; long, flat or short; or buy, hold or sell. Leave failed answers empty."
    log.refuse_unread(states.fill_null(orders), "action", spell)
    log.refuse(states.abs() > 1e15, "action", "No position is that large.")
    if log.is_lists and orders.count():  # A symbol that a mapping of orders omits is on hold.
        return states.clear(len(states)), orders.fill_null(0)
    if log.options.sell and not orders.count():  # The orders are written as numbers.
        cause = "With --sell, a number is an order: 1 buys, 0 holds and -1 sells."
        log.refuse(~states.is_in([-1.0, 0.0, 1.0]) & (log.options.sell != "unit"), "action", cause)
        return orders, states
    return states, orders


def _targets(orders: pl.Series, log: Log) -> pl.Series:
    targets = {1.0: 1.0, -1.0: -1.0 if log.options.sell == "short" else 0.0}
    return orders.replace_strict(targets, default=None, return_dtype=pl.Float64)


def _sizing_of(heading: str) -> Sizing | None:
    return next((kind for kind, names in SIZES.items() if plain(heading) in names.split()), None)


def _are_sizes(states: pl.Series) -> bool:
    return not states.drop_nulls().is_in([-1.0, 0.0, 1.0]).all()


def _held(table: pl.DataFrame, states: pl.Series, log: Log) -> pl.Series:
    """Return the positions from a column of sizes, which has sides or orders beside it."""
    sizes, orders = table["size"], table["order"]
    if log.options.sell:
        return _targets(orders, log).fill_null(sizes.sign()) * sizes.abs()
    if orders.count() or plain(log.headings["action"]) in ("action", "decision"):
        # Orders must explain the changes of a position that is logged after them, or before.
        size, order, place = pl.col("size"), pl.col("order"), pl.col("list")
        table = table.with_columns(order=orders.fill_null(states)).sort("t", "turn")
        # A list of holdings may show a stock once more, as sold, with the shares that it had.
        is_last = place.shift(-1).ne_missing(place + 1) & (place.diff() == 1)
        is_sold_out = ((order < 0) & (size.diff() == 0) & is_last).over(SERIES)
        is_sold_out &= place < place.max()
        table = table.with_columns(size=pl.when(is_sold_out).then(0.0).otherwise(size))
        fits = []
        for held in (size, size.shift(-1).fill_null(size)):
            change = (held - held.shift().fill_null(0)).over(SERIES).sign()
            agrees = (change == order.sign()).filter(change * order != 0).mean()
            fits.append((table.select(agrees.fill_null(1)).item(), held.over(SERIES)))
        fit, held = max(fits, key=lambda found: found[0])
        if fit > 0.8:
            log.is_trades = not table.select((size.diff() == 0).over(SERIES).any()).item()
            return table.with_columns(size=held).sort("row")["size"]
        require(
            not orders.count(),
            f"{log.name}: {log.headings['holding']} does not follow the buys and sells, so it is "
            "not the position. If a sale is a short of that size, give --sell short. Otherwise "
            "give --columns.quantity NAME for the trades' sizes, or --columns.holding none.",
        )
    return sizes if (sizes < 0).any() else _signed(sizes, states)


def _signed(sizes: pl.Series, sides: pl.Series) -> pl.Series:
    """Give each size the sign of its side. A flat side gives 0, even without a size."""
    return (sides.sign() * sizes.abs()).set((sides == 0).fill_null(False), 0)


def _with_quantities(
    table: pl.DataFrame, log: Log, role: str, states: pl.Series, orders: pl.Series
) -> pl.DataFrame:
    """Read trades with their sizes, or positions whose number of shares stands beside them."""
    sizes, heading, name = log.numbers(role), log.headings[role], log.headings["action"]
    is_alone, is_order = heading == name, plain(name) in ("action", "decision", *NAMES["side"])
    in_words = bool(log.words("action", STATES).count())
    is_vague = plain(heading) == "amount" or (plain(heading) == "size" and in_words)
    require(
        role in log.options.columns or is_alone or not is_vague,
        f"{log.name}: {heading} may be shares, money or a weight. Give --columns.quantity "
        f"{heading} for shares, --columns.holding {heading} with --positions, or "
        "--columns.quantity none.",
    )
    given = log.options.positions
    log.sizing = "shares" if given in (None, "trades") else given
    if is_alone:
        again = table.with_columns(n=sizes).select((pl.col("n").diff() == 0).over(SERIES).mean())
        require(
            given or ((sizes < 0).any() and (again.item() or 0) < 0.5),
            f"{log.name}: {heading} may be trades or holdings. Give --positions trades or shares.",
        )
        if given not in (None, "trades"):
            return _sized(table.with_columns(action=sizes), log, role)
        orders = sizes.sign()
    elif not orders.count() and (in_words or not is_order) and given != "trades":
        log.tell(f"Positions: {heading!r} beside {name!r}", "--positions trades")
        return table.with_columns(action=_signed(sizes, states))
    elif not orders.count():
        log.refuse((states == 0) & (sizes != 0), "action", "Write 1 to buy, and -1 to sell.")
    orders = orders.fill_null(states)  # Among trades, "short" is a sale.
    log.refuse(sizes.is_null() & (orders != 0), role, "Every trade needs its size.")
    log.tell(f"Positions: trades of {heading!r} shares, starting flat", "--positions or --sell")
    return table.with_columns(action=sizes.clear(len(sizes)), order=_signed(sizes, orders))


def _sized(table: pl.DataFrame, log: Log, role: str) -> pl.DataFrame:
    """Decide what positions measure: by --positions, or else by the column's name or numbers."""
    heading, action, moment = log.headings[role], pl.col("action"), ("arm", "t", "list")
    values = table["action"].drop_nulls()
    are_counts = (values == values.round()).all() and (values.abs() > 1).any()
    whole = (action.sum() + (pl.col("cash").max() if log.has("cash") else 0)).over(moment)
    in_bulk = log.is_lists or heading == TICKERS
    sizing = log.options.positions or (
        None if in_bulk and heading == "holdings" else _sizing_of(heading)
    )
    if sizing is None and not in_bulk:
        has_money = log.has("cash") or log.has("value") or log.has("quantity")
        sizing = "shares" if has_money and are_counts else "exposure"
    if sizing is None and not log.words(role, STATES).count():
        sums_to_one = table.select(((whole - 1).abs() < 0.02).mean() > 0.9).item()
        require(
            are_counts or sums_to_one,
            f"{log.name}: the numbers in {heading} may be shares, weights or money. "
            "Give --positions shares, weights, values or exposure.",
        )
        sizing = "weights" if sums_to_one else "shares"
    if sizing == "weights" and table.select(action.abs().sum().over(moment).max() > 10).item():
        # They are percentages, or else amounts of money that the cash beside them completes.
        is_whole = log.headings.get("cash") == CASH_ROWS or (in_bulk and log.has("cash"))
        table = table.with_columns(action / (whole if is_whole else 100))
        if table.select(action.abs().sum().over(moment).max() > 5).item():
            raise SofttapeError(f"{log.name}: {heading} is too large for weights. See --positions.")
        log.tell("Weights: divided by the total, as they are not fractions", "--positions")
    if (
        sizing == "shares"
        and (values < 0).any()
        and not (log.options.positions or in_bulk or (values == 0).any())
    ):
        sells_out = (
            table.sort("t", "turn").select((action.cum_sum().over(SERIES) == 0).any()).item()
        )
        cause = "may be trades or holdings. Give --positions trades or shares."
        require(role != "action" or not sells_out, f"{log.name}: {heading} {cause}")
    log.sizing = sizing or "exposure"
    log.tell(f"Positions: {heading!r}, as {log.sizing}", "--positions")
    return table
