"""One account gets one total and one score, however it is logged and whoever's prices it meets."""

import bt
import numpy as np
import pytest

from softtape import audit_decisions
from softtape.workflows.audits import audit_files
from tests.audit.accounts import bars_of, logs_of, simulate_books

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")


def backtested(books):
    """The total return by bt, which holds the same weights on the adjusted closes."""
    weights = books.weights.loc[books.decides]
    strategy = bt.Strategy("log", [bt.algos.WeighTarget(weights), bt.algos.Rebalance()])
    test = bt.Backtest(
        strategy, books.adjusted.ffill(), integer_positions=False, progress_bar=False
    )
    test.run()
    return test.strategy.values.iloc[-1] / test.initial_capital - 1


@pytest.mark.parametrize(("seed", "every"), [(0, 1), (1, 5), (2, 3)])
def test_every_layout_gives_the_accounts_total_and_one_score(seed, every, tmp_path):
    books, scores = simulate_books(seed, every), {}
    assert backtested(books) == pytest.approx(books.total, abs=3e-4)
    vendors = list(bars_of(books).values())[:4]
    for number, (layout, (log, flags)) in enumerate(logs_of(books).items(), seed):
        for name, frame in {"log": log, "bars": vendors[number % 4]}.items():
            frame.to_csv(tmp_path / f"{name}.csv", index=frame.index.name == "date")
        audit = audit_files(
            paths=[tmp_path / "log.csv"], bars=tmp_path / "bars.csv", draws=100, **flags
        ).audit
        assert audit.performance.agent.total_return == pytest.approx(books.total, abs=3e-4), layout
        assert audit.performance.gap_opens is None, layout
        scores[layout] = audit.predictive_balanced.mean, audit.flow.played
    assert scores == dict.fromkeys(scores, pytest.approx(scores["weights"], abs=0.02))


@pytest.mark.parametrize("layout", ["weights", "shares and cash", "sided trades"])
def test_shares_as_they_traded_meet_prices_that_allow_for_splits(layout):
    books = simulate_books(3, every=20)
    log, bars = logs_of(books)[layout][0], bars_of(books)["adjusted for splits"]
    audit = audit_decisions(log, bars=bars, draws=100)
    # Between decisions, a weight keeps its dividends in the stock, and the books keep them in cash.
    near = 1e-3 if layout == "weights" else 1e-6
    assert audit.performance.agent.total_return == pytest.approx(books.total, abs=near)


def test_a_held_stock_whose_prices_end_is_named_and_can_be_written_off():
    books = simulate_books(0)
    last = books.closes["GONE"].last_valid_index()
    log, bars = logs_of(books)["weights"][0], bars_of(books)["both"]
    log.loc[(log["date"] == last) & (log["ticker"] == "GONE"), "weight"] = 0.2
    sold, lost = (audit_decisions(log, bars=bars, exit=how, draws=100) for how in (None, "zero"))
    assert f"The prices of 'GONE' end on {last:%Y-%m-%d}" in sold.notes[0]
    that_day = books.value.pct_change().shift(-1)[last]
    kept = (1 + lost.performance.agent.total_return) / (1 + sold.performance.agent.total_return)
    assert kept == pytest.approx((1 + that_day - 0.2) / (1 + that_day))


def test_a_gap_in_the_logs_own_account_is_said_first_with_its_date():
    books = simulate_books(0)
    log, bars = logs_of(books)["sided trades"][0], bars_of(books)["both"]
    fees = 5e-4 * (log["quantity"] * log["price"]).cumsum()
    paying = audit_decisions(log.assign(cash=log["cash"] - fees), bars=bars, draws=100)
    assert paying.performance.gap_opens is None
    assert paying.performance.stated_return < paying.performance.agent.total_return - 0.01

    day = books.decides[30]
    paid_in = log.assign(cash=log["cash"] + np.where(log["date"] >= day, 5e4, 0))
    audit = audit_decisions(paid_in, bars=bars, draws=100)
    assert audit.performance.gap_opens == f"{day:%Y-%m-%d}"
    opening = f"The log's own account stops matching its positions on {day:%Y-%m-%d}."
    assert str(audit).startswith(opening)
