"""The agent's own trades of the day, in the words that its prompt shows."""

import numpy as np

LEDGER_TRADES = 8


def percent(ratio: float) -> str:
    """A ratio as a signed percentage. Below 10% all are as wide, so prompts are as long."""
    return f"{round(100 * (ratio - 1), 2) + 0.0:+.2f}"


def describe_account(kind: str, actions: np.ndarray, closes: np.ndarray) -> str:
    """The agent's own trades of the day in words, with prices in percent from the open.

    `closes` starts with the open, so decision `k` traded at `closes[k + 1]`.
    """
    if kind == "none":
        return ""
    trades, entry = _trades(actions, closes[1:])
    if entry is None:
        position = "You do not hold the stock."
    else:
        position = f"You hold the stock, bought at {percent(entry)}% from the open."
    if kind == "ledger":
        lines = [f"{side} at {percent(price)}%" for side, price in trades[-LEDGER_TRADES:]]
        return "\n".join([position, "Your last trades:", *lines] if lines else [position])
    if kind == "summary":
        prices = [price for _, price in trades]
        realised = sum(
            sold / bought - 1 for bought, sold in zip(prices[::2], prices[1::2], strict=False)
        )
        unrealised = 1.0 if entry is None else closes[-1] / entry
        profits = f"Realised profit {percent(1 + realised)}%, open profit {percent(unrealised)}%."
        return f"{position}\n{profits}"
    return position


def _trades(
    actions: np.ndarray, prices: np.ndarray
) -> tuple[list[tuple[str, float]], float | None]:
    """The trades, and the open position's entry. A failed decision, NaN, trades nothing."""
    trades, entry = [], None
    for action, price in zip(actions, prices, strict=False):
        if action == 1 and entry is None:
            trades.append(("Bought", price))
            entry = price
        elif action == 0 and entry is not None:
            trades.append(("Sold", price))
            entry = None
    return trades, entry
