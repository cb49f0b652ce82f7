"""Each kind of log that is easy to misread gives its total by plain arithmetic, or a question."""

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from benchmarks import logs
from benchmarks.logs import long
from softtape import SofttapeError, audit_decisions
from softtape.audit.arms import audit_arms
from softtape.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")
RNG = np.random.default_rng(7)
RETURNS = logs.moves(RNG, 60, 4)
CLOSES = logs.prices(RETURNS)
WEIGHTS = CLOSES * 0 + RNG.choice([0, 0.1, 0.2], CLOSES.shape)
WEIGHTS["T00"] = 0.3
SIGNS = CLOSES * 0 + RNG.choice([-1, 1], CLOSES.shape)
ONE = CLOSES[["T00"]]
HOLDS, HELD = long(position=ONE * 0 + 1), ONE.iloc[-1, 0] / ONE.iloc[0, 0] - 1
EARLY = np.arange(60)[:, None] < 25


def total(log, **flags):
    return audit_decisions(log, draws=100, **flags).performance.agent.total_return


def earned(weights, closes=CLOSES):
    gains = (weights * closes.pct_change().shift(-1)).sum(axis=1)
    return pytest.approx((1 + gains).prod() - 1)


@pytest.mark.parametrize(
    ("scenario", "guard"),
    list(
        zip(
            logs.WITHOUT_SKILL.values(),
            [None, None, "price_limits", None, "missing_returns", None, "missing_returns"],
            strict=True,
        )
    ),
    ids=logs.WITHOUT_SKILL,
)
def test_a_log_without_skill_gets_no_verdict(scenario, guard):
    (audit,) = audit_arms([scenario(np.random.default_rng(0))], draws=100).audits.values()
    assert audit.verdict == "not separated"
    assert audit.guards[guard] == "failed" if guard else audit.withheld is None


@pytest.mark.parametrize(
    ("clock", "zone", "late", "price"),
    [
        ("08:00", None, 0, "open"),
        ("12:00", "America/New_York", 0, "close"),
        ("16:00", "UTC", 0, "close"),
        ("16:01", "UTC", 1, "open"),
        ("22:00", "Asia/Tokyo", 1, "open"),
    ],
)
def test_a_decision_fills_at_the_first_daily_price_after_it(clock, zone, late, price):
    days = exchange_calendars.get_calendar("XNYS").sessions_in_range("2024-01-02", "2024-06-01")
    quotes = {
        "close": CLOSES.set_axis(days[:60]),
        "open": (CLOSES * (1 - RETURNS / 3)).set_axis(days[:60]),
    }
    weights = WEIGHTS.set_axis(days[:60])[:-2]
    log = long(weight=weights)
    times = log.pop("date") + pd.Timedelta(f"{clock}:00")
    log["timestamp"] = (
        times.dt.tz_localize("America/New_York").dt.tz_convert(zone) if zone else times
    )
    assert total(log, bars=long(**quotes)) == earned(weights, quotes[price].shift(-late))


@pytest.mark.parametrize("stamp", ["start", "end"])
def test_an_hourly_bars_stamp_is_told_from_the_hours(stamp):
    hours = pd.to_timedelta(np.arange(7), "h") + pd.Timedelta("09:30:00")
    starts = pd.DatetimeIndex([day + hour for day in CLOSES.index[:8] for hour in hours])
    ends = pd.DatetimeIndex(
        np.minimum(starts + pd.Timedelta("1h"), starts.normalize() + pd.Timedelta("16h"))
    )
    closes, opens, weights = CLOSES[1:57].to_numpy(), CLOSES[:56].to_numpy(), WEIGHTS[:56]
    frames = (
        pd.DataFrame(own, starts if stamp == "start" else ends, CLOSES.columns)
        for own in (closes, opens)
    )
    bars = long(**dict(zip(("close", "open"), frames, strict=True)))
    assert total(long(weight=weights.set_axis(starts)), bars=bars) == earned(weights)


@pytest.mark.parametrize("column", ["close", "return_bps"])
def test_rows_on_closed_days_fill_nothing(column):
    closes, weights = CLOSES.asfreq("D", method="ffill"), WEIGHTS.asfreq("D", fill_value=-1.0)
    own = closes if column == "close" else 1e4 * closes.pct_change().shift(-1)
    assert total(long(weight=weights, **{column: own})) == earned(WEIGHTS)


SIDED = long(weight=WEIGHTS, close=CLOSES, sign=SIGNS)
SIDES = SIDED.pop("sign")
ORDERS = long(order=np.sign(WEIGHTS.diff().fillna(WEIGHTS)))["order"].map(
    {1: "buy", 0: "hold", -1: "sell"}
)


@pytest.mark.parametrize(
    ("beside", "flags", "signs"),
    [
        ({"Direction": SIDES.map({1: "Long", -1: "Short"})}, {}, SIGNS),
        ({"side": SIDES}, {}, SIGNS),
        ({"position": SIDES.map({1: "long", -1: "short"})}, {}, SIGNS),
        ({"side": SIDES.map({1: "BUY", -1: "SELL"})}, {"sell": "short"}, SIGNS),
        ({"action": ORDERS}, {}, 1),
        ({"p_long": 55.0}, {}, 1),
    ],
)
def test_a_column_beside_the_weights_is_used(beside, flags, signs):
    assert total(SIDED.assign(**beside), **flags) == earned(WEIGHTS * signs)


@pytest.mark.parametrize(
    ("log", "flags"),
    [
        (long(weight=WEIGHTS.where(WEIGHTS > 0)), {}),
        (long(weight=WEIGHTS.where(WEIGHTS > 0).assign(CASH=1 - WEIGHTS.sum(axis=1))), {}),
        (WEIGHTS.assign(cash=1 - WEIGHTS.sum(axis=1)), {}),
        (WEIGHTS.assign(cash=1 - WEIGHTS.sum(axis=1)) * 5e4, {"positions": "weights"}),
        (WEIGHTS.map("{:.0%}".format), {"positions": "weights"}),
    ],
)
def test_lists_and_columns_of_tickers_meet_a_column_of_closes_for_each(log, flags):
    assert total(log, bars=CLOSES, **flags) == earned(WEIGHTS)


def test_a_daily_list_may_have_no_row_on_a_date_with_nothing_held():
    weights = WEIGHTS.assign(T00=0.0, T01=0.0)
    weights.iloc[[0, -1], 2] = 0.5
    log = long(weight=weights.where(weights > 0))
    with pytest.raises(SofttapeError, match=r"no row at all on some dates.*--absent"):
        total(log, bars=CLOSES)
    assert total(log, bars=CLOSES, absent="flat") == earned(weights)


TRADES = pd.DataFrame(
    {"date": CLOSES.index[[0, 9, 30]], "symbol": ["T00", "T01", "T00"], "qty": [100, 40, -60]}
).assign(price=[ONE.iloc[0, 0] + 0.2, CLOSES.iloc[9, 1] - 0.1, ONE.iloc[30, 0] + 0.3])
CASH = 20_000 - (TRADES["qty"] * TRADES["price"]).cumsum()
SIZED = TRADES.assign(side=["BOT", "BOT", "SLD"], qty=TRADES["qty"].abs())


@pytest.mark.parametrize(
    "log",
    [
        TRADES.assign(cash=CASH),
        SIZED.assign(cash=CASH.shift(fill_value=20_000)),
        SIZED.assign(cash=CASH, position=[100, 40, 40]),
        SIZED.assign(balance=CASH.map("${:,.6f}".format)).rename(columns={"qty": "shares"}),
        pd.concat([SIZED.assign(cash=CASH, status="filled"), SIZED.assign(status="Canceled")]),
    ],
    ids=["signed", "cash before", "position after", "a broker's", "cancelled"],
)
def test_trades_end_at_the_value_of_their_cash_and_shares(log):
    value = CASH.iloc[-1] + 40 * CLOSES.iloc[-1, :2].sum()
    assert total(log, bars=CLOSES) == pytest.approx(value / 20_000 - 1)


def test_without_cash_buying_and_holding_earns_the_stocks_return():
    once = pd.DataFrame({"date": ONE.index[:1], "ticker": "T00", "action": "buy", "quantity": 7})
    assert total(once, bars=CLOSES) == pytest.approx(HELD)
    assert total(long(shares=ONE * 0 + 7, price=ONE)) == pytest.approx(HELD)
    assert total(once.assign(action="sell"), bars=CLOSES) == pytest.approx(-HELD)


def test_a_stock_that_leaves_without_a_price_fetches_what_the_cash_says():
    closes = CLOSES[["T00", "T01"]].assign(T01=CLOSES["T01"][:25])
    log = long(price=closes).assign(shares=10)
    with pytest.raises(SofttapeError, match=r"'T01' end on 2022-02-04.*--bars, or --exit"):
        total(log)
    log["cash"] = np.where(log["date"] > "2022-02-04", 33.0, 0.0)
    assert total(log) == pytest.approx(
        (10 * ONE.iloc[-1, 0] + 33) / (10 * closes.iloc[0].sum()) - 1
    )


def test_a_daily_statement_with_totals_and_reasons():
    closes = CLOSES[["T00", "T01"]].assign(T01=CLOSES["T01"][:25])
    rows = long(**{"Current Price": closes}).assign(Shares=10, Action="HOLD")
    rows.loc[49, "Action"] = "SELL - Stop Loss Triggered"
    rows["Total Value"] = 10 * rows["Current Price"]
    cash = 200 + 10 * closes.iloc[24, 1] * (np.arange(60) >= 24)
    equity = 200 + 10 * closes.ffill().sum(axis=1)
    totals = pd.DataFrame({"ticker": "TOTAL", "Cash Balance": cash, "Total Equity": equity})
    log = pd.concat([rows, totals.reset_index()]).sort_values("date", kind="stable")
    for own in (log, log.drop(columns="Total Equity")):
        found = audit_decisions(own, draws=100).performance
        assert found.agent.total_return == pytest.approx(equity.iloc[-1] / equity.iloc[0] - 1)
        assert found.gap_opens is None


def test_stocks_with_cash_of_their_own_add_up_to_one_account():
    shares = (100 * WEIGHTS).round()
    cash = 3000 - (shares.diff().fillna(shares) * CLOSES).cumsum()
    value = (cash + shares * CLOSES).sum(axis=1).iloc[-1]
    assert total(long(shares=shares, price=CLOSES, cash=cash)) == pytest.approx(value / 12_000 - 1)


PAID = (ONE * 0 + 0.04).where(np.arange(60)[:, None] % 10 == 5, 0)
UNADJUSTED = ONE / (1 + PAID).cumprod()


@pytest.mark.parametrize(
    ("bars", "flags"),
    [
        (
            long(close=ONE * (1 + 0.25 * EARLY)).assign(
                split=["5:4" * (n == 25) for n in range(60)]
            ),
            {},
        ),
        (long(close=ONE).assign(split=4.0 * (np.arange(60) == 25)), {}),
        (long(close=ONE * (1 + 0.3 * EARLY), adj_factor=ONE * 0 + 2 / (1 + 0.3 * EARLY)), {}),
        (long(close=ONE, adj_factor=ONE * 0 + 2 / (1 + 0.3 * EARLY)), {}),
        (long(close=ONE * (1 + 9 * EARLY)), {"jumps": "splits"}),
        (long(close=UNADJUSTED, dividends=PAID * UNADJUSTED), {}),
        (long(close=ONE, dividends=PAID * ONE).assign(stock_splits=0), {}),
        (long(close=UNADJUSTED, adj_close=ONE, dividends=PAID * UNADJUSTED), {}),
    ],
)
def test_a_split_or_a_dividend_counts_once(bars, flags):
    assert total(HOLDS, bars=bars, **flags) == pytest.approx(HELD)


def test_a_jump_like_a_split_stops_the_audit_unless_something_explains_it():
    quoted = ONE * (1 + 3 * EARLY)
    with pytest.raises(SofttapeError, match=r"'T00' .* -75% on 2022-02-07, as at a split.*--jumps"):
        total(HOLDS, bars=quoted)
    assert total(HOLDS, bars=quoted, jumps="real") == pytest.approx((1 + HELD) / 4 - 1)
    assert total(long(shares=ONE * 0 + 40 / (1 + 3 * EARLY), price=quoted)) == pytest.approx(HELD)


@pytest.mark.parametrize(
    ("log", "flags", "flag"),
    [
        (SIDED.assign(signal=SIDES.map({1: "long", -1: "short"})), {}, "--columns.side signal"),
        (SIDED.assign(side=SIDES.map({1: "buy", -1: "sell"})), {}, "--sell short"),
        (SIZED.rename(columns={"qty": "amount"}), {}, "--columns.quantity amount"),
        (TRADES.assign(qty=5), {}, "--positions trades"),
        (WEIGHTS * 777.7, {"bars": CLOSES}, "--positions shares, weights, values"),
        (long(position=WEIGHTS > 0, price=CLOSES.where(WEIGHTS > 0)), {}, "Give --bars"),
        (HOLDS.assign(date=HOLDS["date"] + pd.Timedelta("16:10:00")), {"bars": ONE}, "--calendar"),
    ],
)
def test_what_could_mean_two_things_is_asked(log, flags, flag):
    with pytest.raises(SofttapeError, match=flag):
        total(log, **flags)


def test_annual_figures_go_by_elapsed_time():
    returns = logs.moves(np.random.default_rng(0), 1501, 1) / 2 + 0.002
    log = long(position=returns * 0 + 1, close=logs.prices(returns))
    daily, in_bursts = (
        audit_decisions(rows, draws=100).performance.agent.sharpe
        for rows in (log, log[log.index % 20 < 4])
    )
    assert daily == pytest.approx(returns[1:].mean().item() / returns[1:].std().item() * 252**0.5)
    assert in_bursts == pytest.approx(daily, rel=0.15)


def test_a_monthly_log_that_is_off_by_one_gets_no_verdict_on_daily_bars():
    closes = logs.prices(logs.moves(np.random.default_rng(0), 600, 6))
    log = long(weight=(closes[::21].diff().shift(-1) > 0) / 6)
    assert audit_decisions(log, bars=closes, draws=100).guards["alignment"] == "failed"


def test_rows_follow_what_is_held_and_not_every_symbol():
    days = pd.bdate_range("2020-01-01", periods=400)
    log = pd.DataFrame({"date": days, "weights": [{f"S{n}": 1.0} for n in range(400)]})
    log["prices"] = [{f"S{n}": 100.0, f"S{n - 1}": 101.0} for n in range(400)]
    assert len(logs.read(log).decisions) < 3 * 400
    assert total(log) == pytest.approx(1.01**399 - 1)


def test_the_command_says_how_it_read_the_log(tmp_path, capsys):
    SIZED.assign(cash=CASH, symbol="Акция").to_csv(
        tmp_path / "log.csv", encoding="cp1251", index=False
    )
    assert main(["audit", str(tmp_path / "log.csv"), "--encoding=cp1251", "--draws=100"]) == 0
    told = capsys.readouterr().err
    assert (
        "Positions: trades of 'qty' shares, starting flat. --positions or --sell overrides." in told
    )
    assert "Capital: the account's own value." in told
