"""Of a broker's rows, every trade counts, and nothing else does."""

import pandas as pd
import pytest

from softtape import audit_decisions
from tests.commands import run

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")

DATES = pd.bdate_range("2024-03-04", periods=5)
CLOSES = pd.DataFrame({"date": DATES, "ticker": "ABC", "close": [100, 101, 103, 106, 110]})


def total_return(**columns):
    log = pd.DataFrame({"date": DATES[:3], "ticker": "ABC", **columns})
    return audit_decisions(log, bars=CLOSES, draws=100).performance.agent.total_return


@pytest.mark.parametrize("sale", ["SELL - tax loss", "Sell: interest rates", "Sell \u2014 fees"])
def test_a_trades_reason_does_not_make_it_a_payment(sale):
    found = total_return(action=["buy", "Dividend", sale], quantity=10)
    assert found == pytest.approx(103 / 100 - 1)


def test_the_filled_part_of_a_cancelled_order_is_a_trade():
    found = total_return(
        side=["buy", "sell", "sell"],
        status=["filled", "canceled", "canceled"],
        qty=[10, 10, 20],
        filled_qty=[10, 0, 10],
    )
    assert found == pytest.approx(103 / 100 - 1)


def test_rows_left_out_of_a_folders_files_are_counted(tmp_path, capsys):
    (tmp_path / "log").mkdir()
    CLOSES.to_csv(tmp_path / "closes.csv", index=False)
    trades = {"date": DATES[:3], "ticker": "ABC", "action": ["buy", "Dividend", "sell"], "qty": 10}
    pd.DataFrame(trades)[:2].to_csv(tmp_path / "log/first.csv", index=False)
    pd.DataFrame(trades)[2:].to_csv(tmp_path / "log/second.csv", index=False)
    run("audit", tmp_path / "log", "--bars", tmp_path / "closes.csv", "--draws=100")
    assert "first.csv: Left out: 1 row(s) with no trade" in capsys.readouterr().err
