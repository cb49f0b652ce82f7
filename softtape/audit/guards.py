"""The guards: checks for the mistakes in logs and bars that would otherwise pass for skill."""

import numpy as np
import polars as pl

from softtape.audit.decisions import REQUIRED, Arm, Ledger
from softtape.audit.estimates import ALPHA, TTest
from softtape.audit.results import Contribution
from softtape.audit.scores import DayScores
from softtape.audit.verdict import MINIMUM_DATES, Case, Guard, JointTest

_STANDARD_ERRORS = 3.0
_IMPLAUSIBLE_AT_TRADES = 0.3
_DOUBTFUL_AT_TRADES = (0.25, 0.6)
_OVERLAP_CORRELATION = 0.35  # returns over two steps, logged at every step, have 0.5
_CARRIED = 0.25  # one less the correlation across the night
_LARGE_SHARE = 0.25
_OUTLYING = 20  # times the geometric mean size, which is about ten standard deviations
_MOST_NAMED = 3


def build_case(arm: Arm, day: DayScores, with_dropped: DayScores | None = None) -> Case:
    """Test an arm's deciding scores, and run the guards that apply to it."""
    ledger, test = day.ledger, _test(day)
    faults: dict[Guard, bool] = {}
    if arm.foreign:
        faults["alignment"] = _is_off_by_one(day, test)
    if arm.foreign and ledger.episodes == "run" and arm.fill is None:
        faults["overlap"] = _returns_overlap(ledger)
    if arm.filled_prices:
        faults["filled_prices"] = True

    delayed = ledger.column("delayed_return_bps")
    retests: dict[Guard, JointTest | None] = {
        "delay": None if delayed is None else _test(day, delayed)
    }
    if with_dropped is not None:
        retests["dropped"] = _test(with_dropped)
    if arm.foreign and ledger.episodes == "day" and _positions_carry(ledger):
        retests["carry"] = _test(DayScores(Ledger(arm.decisions, "run")))
    if ledger.episodes == "run" and ledger.counts.max(initial=0) > 1:
        retests["habit"] = JointTest.of(ledger.by_date(day.weighted("predictive_balanced_by_step")))
    if test is not None and (outliers := _weighty_outliers(day, test.tests[0])).any():
        retests["outliers"] = _test(day, np.where(outliers, 0.0, ledger.returns))
    return Case(test=test, faults=faults, retests=retests)


def with_dropped_days(arm: Arm) -> DayScores | None:
    """Score the arm again with the stock-days that the grid left out, if it decided on any."""
    if arm.dropped is None:
        return None
    others = arm.decisions.select(REQUIRED).join(arm.dropped, on=["symbol", "date"], how="anti")
    table = pl.concat([others, arm.dropped.select(REQUIRED)], how="vertical_relaxed")
    return DayScores(Ledger(table, arm.episodes))


def own_row_correlation(ledger: Ledger) -> float | None:
    """Correlate positions with the signs of their returns, which one huge return cannot sway."""
    signs = np.sign(ledger.returns)
    if not signs.size or np.ptp(signs) == 0 or np.ptp(ledger.actions) == 0:
        return None
    covariance = (ledger.actions * signs).mean() - ledger.actions.mean() * signs.mean()
    return float(covariance / (ledger.actions.std() * signs.std()))


def trade_correlation(ledger: Ledger) -> float | None:
    """Correlate the directions of trades with the signs of the returns in their own rows."""
    agreements = _trade_agreements(ledger)
    return float(agreements.sum() / np.count_nonzero(agreements)) if agreements.any() else None


def contributions(day: DayScores) -> tuple[Contribution, ...]:
    """Name the decisions, and then the date, that supply a large share of the deciding score."""
    ledger, terms = day.ledger, _terms(day)
    totals = ledger.by_date(ledger.by_day(terms))
    test = TTest.of(totals)
    if test is None or not test.mean or totals.dates < MINIMUM_DATES // 2:
        return ()
    # Any item is a large share of a score near zero, so ordinary ones count only in a finding.
    is_finding, large = test.p_value < ALPHA, _LARGE_SHARE * _score_at_stake(test) * totals.n
    named = _weighty_outliers(day, test) | (is_finding & (terms * np.sign(test.mean) >= large))
    rows = np.flatnonzero(named & (terms != 0))
    rows = rows[np.argsort(-np.abs(terms[rows]), kind="stable")[:_MOST_NAMED]]
    rows = rows[np.abs(terms[rows]) >= min(large, np.abs(terms[rows]).max(initial=0))]

    def item(total: float, date: int, symbol: str | None, step: int | None) -> Contribution:
        bps = float(total / totals.n)
        return Contribution(str(ledger.dates[date]), symbol, step, bps, bps / test.mean)

    dates = ledger.date_index[ledger.day[rows]]
    found = [
        item(terms[row], date, ledger.symbols[int(ledger.day[row])], int(ledger.steps[row]))
        for row, date in zip(rows, dates, strict=True)
    ]
    sizes = np.abs(totals.sums)
    top = int(np.argmax(totals.sums * np.sign(test.mean) if is_finding else sizes))
    stands_out = is_finding or sizes[top] > _OUTLYING * np.exp(np.log(sizes[sizes > 0]).mean())
    if stands_out and sizes[top] >= large and top not in dates:
        found.append(item(totals.sums[top], top, None, None))
    return tuple(found)


def _test(day: DayScores, returns: np.ndarray | None = None) -> JointTest | None:
    return JointTest.of(*(day.ledger.by_date(day.weighted(n, returns)) for n in day.deciding))


def _terms(day: DayScores) -> np.ndarray:
    return np.nan_to_num(day.weights(day.deciding[0]) * day.ledger.returns)


def _is_off_by_one(day: DayScores, test: JointTest | None) -> bool:
    """Tell whether positions follow the returns in their own rows better than a forecast could.

    A rule that reacts to prices trades only on a move, so its trades give it away at any number
    of steps. A noisier agent shows in the correlation of its positions.
    """
    ledger = day.ledger
    at_trades, correlation = trade_correlation(ledger), own_row_correlation(ledger)
    if correlation is None:
        return False
    at_trades, certainty = at_trades or 0.0, _standard_errors(ledger, _trade_agreements(ledger))
    if abs(at_trades) > _IMPLAUSIBLE_AT_TRADES and certainty > _STANDARD_ERRORS:
        return True
    # A slow rule or a short log has few trades. Less is enough if they agree with a finding far
    # better than the positions do, which a forecast's trades would not.
    side = test.side if test is not None and test.p_value < ALPHA else 0
    limit = np.clip(3 * abs(correlation), *_DOUBTFUL_AT_TRADES)
    if side * at_trades > limit and certainty > _STANDARD_ERRORS / 2:
        return True
    # A day's Sharpe ratio is about the correlation times the root of its number of decisions.
    root = np.sqrt(ledger.counts.mean())
    if abs(correlation) <= np.clip(0.1, 0.3 / root, 0.6 / root):
        return False
    signs = np.sign(ledger.returns)
    products = (ledger.actions - ledger.actions.mean()) * (signs - signs.mean())
    return _standard_errors(ledger, products) > _STANDARD_ERRORS and not _survives_a_shift(
        day, test
    )


def _survives_a_shift(day: DayScores, own: JointTest | None) -> bool:
    """Tell whether most of the score is still there on the next return, which nobody had seen."""
    shifted = _test(day, day.ledger.neighbouring_returns[1])
    if own is None or shifted is None or shifted.side != own.side or shifted.p_value >= ALPHA:
        return False
    kept = abs(shifted.tests[0].mean) > abs(own.tests[0].mean) / 2
    return kept and not _returns_overlap(day.ledger)


def _trade_agreements(ledger: Ledger) -> np.ndarray:
    return np.sign(ledger.trades) * np.sign(ledger.returns)


def _standard_errors(ledger: Ledger, products: np.ndarray) -> float:
    """Return how far a sum lies from zero. Stocks move together, so each moment counts once."""
    sums = np.bincount(ledger.moments, products)
    return float(abs(sums.sum()) / (np.sqrt((sums**2).sum()) or 1))


def _returns_overlap(ledger: Ledger) -> bool:
    """Tell whether each return repeats much of the one before, as five-day returns do."""
    before = ledger.neighbouring_returns[0]
    known = ~np.isnan(before)
    if known.sum() < MINIMUM_DATES - 1:
        return False
    centre, limit = ledger.symbol_means(ledger.returns), np.quantile(np.abs(ledger.returns), 0.98)
    now, then = (
        np.where(known, np.clip(r - centre, -limit, limit), 0) for r in (ledger.returns, before)
    )
    is_large = now @ then > _OVERLAP_CORRELATION * np.sqrt((now @ now) * (then @ then))
    return bool(is_large) and _standard_errors(ledger, now * then) > 2


def _positions_carry(ledger: Ledger) -> bool:
    """Tell whether a stock's day tends to open with the position that its last one closed with."""
    order = np.argsort(ledger.symbol_index, kind="stable")
    firsts = np.flatnonzero(ledger.opens_day)[order]
    lasts, same = firsts + ledger.counts[order] - 1, np.diff(ledger.symbol_index[order]) == 0
    unusual = ledger.actions - ledger.symbol_means(ledger.actions)
    closed, opened = unusual[lasts[:-1][same]], unusual[firsts[1:][same]]
    return bool(((opened - closed) ** 2).sum() < _CARRIED * (opened**2 + closed**2).sum())


def _weighty_outliers(day: DayScores, test: TTest) -> np.ndarray:
    """Mark the returns far beyond their symbol's usual size, if they weigh much in the score."""
    ledger, sizes = day.ledger, np.abs(day.ledger.returns)
    moved = sizes > 0
    usual = np.exp(ledger.symbol_means(np.log(np.where(moved, sizes, 1.0)), moved))
    outliers = sizes > _OUTLYING * usual
    supplied = abs(_terms(day)[outliers].sum()) / len(ledger.counts)
    return outliers & (supplied > _LARGE_SHARE * _score_at_stake(test))


def _score_at_stake(test: TTest) -> float:
    """Return the score's size, or about what a verdict would need if that is more."""
    return max(abs(test.mean), 2 * test.standard_error)
