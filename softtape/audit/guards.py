"""The guards: checks for the mistakes in logs and bars that would otherwise pass for skill."""

from collections.abc import Callable

import numpy as np
import polars as pl

from softtape.audit.decisions import KEY, OUTLYING, Ledger
from softtape.audit.estimates import ALPHA, TTest
from softtape.audit.plays import Play, Pool
from softtape.audit.results import Contribution
from softtape.audit.scores import DayScores
from softtape.audit.verdict import MINIMUM_DATES, Case, Guard, JointTest
from softtape.data.logs.dates import is_irregular

# Whoever played or read the arm found these faults, and left a note whose code is the guard's name.
_FAILED_BY_A_NOTE: tuple[Guard, ...] = ("in_sample", "filled_prices", "missing_returns")
_STANDARD_ERRORS = 3.0
# Limits on the correlation of a trade's direction with the return in its own row.
_IMPLAUSIBLE_AT_TRADES = 0.3
_DOUBTFUL_AT_TRADES = (0.25, 0.6)
_OVERLAP_CORRELATION = 0.35  # returns over two steps, logged at every step, have 0.5
_CARRIED = 0.25  # Positions carry if their correlation across the night is over 1 - _CARRIED.
_LIMITS_BPS = (500, 1000, 2000, 3000)  # the daily limits of the Chinese and other Asian exchanges
_TICK_BPS = 30  # A limit is rounded to the tick, and this is half a tick on a price of 1.70.
_LARGE_SHARE = 0.25
_MOST_NAMED = 3


def build_case(pool: Pool) -> Case:
    """Test an arm's deciding scores, and run the guards that apply to it.

    A guard that inspects the data fails if it finds a fault in any seed or fold. A guard that
    repeats the test pools the seeds and folds, as the test does.
    """
    test, days = _test(pool), [play.day for play in pool.plays]
    logs = [log for play in pool.plays if play.arm.foreign for log in _as_scored(play)]
    faults: dict[Guard, bool] = {}
    if logs:
        views = [*logs, *filter(None, map(_as_logged, logs))]
        faults["alignment"] = any(_is_off_by_one(log, test) for log in views)
    if pool.episodes == "run" and (unpriced := [log for log in logs if log.arm.fill is None]):
        faults["overlap"] = any(_returns_overlap(log.day.ledger) for log in unpriced)
    codes = {note.code for play in pool.plays for note in play.arm.notes}
    faults |= {guard: True for guard in _FAILED_BY_A_NOTE if guard in codes}

    retests: dict[Guard, JointTest | None] = {"delay": None}
    if any(day.ledger.column("delayed_return_bps") is not None for day in days):
        retests["delay"] = _test(pool, delayed_returns)
    if pool.with_dropped is not None:
        retests["dropped"] = _test(pool.with_dropped)
    if pool.episodes == "day" and any(_positions_carry(log.day.ledger) for log in logs):
        retests["carry"] = _test(Pool([_as_scored(p)[-1].as_run() for p in pool.plays]))
    if pool.episodes == "run" and any(day.ledger.counts.max(initial=0) > 1 for day in days):
        retests["habit"] = JointTest.of(pool.score("predictive_balanced_by_step"))
    if logs and any(np.count_nonzero(_at_a_limit(ledger)) > 2 for ledger in pool.ledgers):
        retests["price_limits"] = _test(pool, lambda at: np.where(_at_a_limit(at), 0.0, at.returns))
    if test is not None and _outliers_weigh(pool, test.tests[0]):
        retests["outliers"] = _test(pool, lambda at: np.where(at.outliers, 0.0, at.returns))
    return Case(test=test, faults=faults, retests=retests)


def delayed_returns(ledger: Ledger) -> np.ndarray:
    delayed = ledger.column("delayed_return_bps")
    return np.full(len(ledger.returns), np.nan) if delayed is None else delayed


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


def contributions(pool: Pool) -> tuple[Contribution, ...]:
    """Name the decisions, and then the date, that supply a large share of the deciding score."""
    totals = pool.score(pool.deciding[0])
    test = TTest.of(totals)
    if test is None or not test.mean or totals.dates < MINIMUM_DATES // 2:
        return ()
    # Anything is a large share of a score near zero, so if the test fails only outliers are named.
    is_finding, large = test.p_value < ALPHA, _LARGE_SHARE * _score_at_stake(test) * totals.n
    side = int(np.sign(test.mean)) if is_finding else 0

    def item(date: object, symbol: str | None, step: int | None, total: float) -> Contribution:
        bps = float(total / totals.n)
        return Contribution(str(date), symbol, step, bps, bps / test.mean)

    found = [item(*row) for row in _weighty(pool, side, large, _outliers_weigh(pool, test))]
    sizes = np.abs(totals.sums)
    top = int(np.argmax(totals.sums * side if is_finding else sizes))
    stands_out = is_finding or sizes[top] > OUTLYING * np.exp(np.log(sizes[sizes > 0]).mean())
    if stands_out and sizes[top] >= large and str(pool.dates[top]) not in [c.date for c in found]:
        found.append(item(pool.dates[top], None, None, totals.sums[top]))
    return tuple(found)


def _weighty(pool: Pool, side: int, large: float, with_outliers: bool) -> list[tuple]:
    """Return the date, symbol, step and term of the few decisions that deserve a mention."""
    terms = [_terms(play.day) for play in pool.plays]
    if not with_outliers and all((side * own).max(initial=0) < large for own in terms):
        return []
    tables = [
        pl.DataFrame(
            {
                "date": ledger.dates[ledger.date_index[ledger.day]],
                "symbol": ledger.symbols.gather(ledger.day),
                "step": ledger.steps,
                "term": own,
                "outlier": ledger.outliers & with_outliers,
            }
        )
        for ledger, own in zip(pool.ledgers, terms, strict=True)
    ]
    term, key = pl.col("term"), ("date", "symbol", "step")
    pooled = pl.concat(tables).group_by(key).agg(term.mean(), pl.any("outlier"))
    named = pooled.filter(pl.col("outlier") | (side * term >= large), term != 0)
    named = named.sort(-term.abs(), *key).head(_MOST_NAMED)
    return named.filter(term.abs() >= term.abs().max().clip(None, large)).drop("outlier").rows()


def _test(pool: Pool, returns: Callable[[Ledger], np.ndarray] | None = None) -> JointTest | None:
    return JointTest.of(*(pool.score(name, returns) for name in pool.deciding))


def _terms(day: DayScores) -> np.ndarray:
    return np.nan_to_num(day.weights(day.deciding[0]) * day.ledger.returns)


def _as_scored(play: Play) -> list[Play]:
    """Return the log, and under the weighted score also a copy with `p_long` as its positions."""
    if play.day.score != "weighted" or play.day.ledger.column("p_long") is None:
        return [play]
    action, chance = (pl.col(name).cast(pl.Float64).fill_nan(None) for name in ("action", "p_long"))
    leaning = pl.when(chance.is_finite() & action.is_not_null()).then(chance).otherwise(action)
    return [play, play.on(play.arm.decisions.with_columns(action=leaning))]


def _as_logged(play: Play) -> Play | None:
    """Give a weekly or monthly log one return per decision, so that being off by one shows."""
    table, carried = play.arm.decisions, pl.col("carried")
    if "carried" not in table.columns or table["carried"].sum() < len(table) / 2:
        return None
    table = table.sort(KEY).with_columns(decision=(~carried).cum_sum().over("symbol"))
    own = table.filter(pl.col("decision") > 0).group_by("symbol", "decision")
    table = own.agg(pl.first("date", "step", "action"), pl.sum("return_bps"), pl.len())
    # With irregular holdings, the agent may have ended each one in reaction to prices.
    return None if is_irregular(table["len"].to_numpy()) else play.on(table)


def _at_a_limit(ledger: Ledger) -> np.ndarray:
    """Mark the fills at a daily price limit: a move that a stock reaches but almost never tops."""
    moves = ledger.column("day_move_bps")
    if moves is None:
        is_daily = ledger.episodes == "run" and ledger.counts.max(initial=0) == 1
        moves = ledger.neighbouring_returns[0] if is_daily else np.zeros(len(ledger.returns))
    sizes, found = np.abs(moves), np.zeros(len(moves), dtype=bool)
    for limit in _LIMITS_BPS:
        if (reaches := np.abs(sizes - limit) < _TICK_BPS).any():
            is_bound = ledger.symbol_means(1.0 * (sizes > limit + _TICK_BPS)) < 0.005
            # A stock with no limit stops just short of this move as often as it stops on it.
            falls_short = is_bound & (np.abs(sizes - limit + 3 * _TICK_BPS) < 2 * _TICK_BPS)
            if np.count_nonzero(reaches & is_bound) > np.count_nonzero(falls_short):
                found |= reaches & is_bound
    return found


def _is_off_by_one(log: Play, test: JointTest | None) -> bool:
    """Tell whether positions follow the returns in their own rows better than a forecast could.

    A rule that reacts to prices trades only on a move, so its trades give it away at any number
    of steps. A noisier agent shows in the correlation of its positions.
    """
    ledger = log.day.ledger
    at_trades, correlation = trade_correlation(ledger), own_row_correlation(ledger)
    if correlation is None:
        return False
    at_trades, certainty = at_trades or 0.0, _standard_errors(ledger, _trade_agreements(ledger))
    if abs(at_trades) > _IMPLAUSIBLE_AT_TRADES and certainty > _STANDARD_ERRORS:
        return True
    # A slow rule or a short log has few trades. Weaker evidence is enough if the test passed, and
    # the trades match their returns far better than the positions do. A forecast's would not.
    side = test.side if test is not None and test.p_value < ALPHA else 0
    limit = np.clip(3 * abs(correlation), *_DOUBTFUL_AT_TRADES)
    if side * at_trades > limit and certainty > _STANDARD_ERRORS / 2:
        return True
    # A day's Sharpe ratio is about the correlation times the root of its number of decisions. The
    # limit is a correlation of 0.1, moved if need be to mean a daily Sharpe ratio of 0.3 to 0.6.
    root = np.sqrt(ledger.counts.mean())
    if abs(correlation) <= np.clip(0.1, 0.3 / root, 0.6 / root):
        return False
    signs = np.sign(ledger.returns)
    products = (ledger.actions - ledger.actions.mean()) * (signs - signs.mean())
    return _standard_errors(ledger, products) > _STANDARD_ERRORS and not _survives_a_shift(log)


def _survives_a_shift(log: Play) -> bool:
    """Tell whether most of the score is still there on the next return, which nobody had seen."""
    alone = Pool([log])
    own, shifted = _test(alone), _test(alone, lambda ledger: ledger.neighbouring_returns[1])
    if own is None or shifted is None or shifted.side != own.side or shifted.p_value >= ALPHA:
        return False
    kept = abs(shifted.tests[0].mean) > abs(own.tests[0].mean) / 2
    return kept and not _returns_overlap(log.day.ledger)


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


def _outliers_weigh(pool: Pool, test: TTest) -> bool:
    """Tell whether returns far beyond their symbol's usual size weigh much in the score."""
    if not any(ledger.outliers.any() for ledger in pool.ledgers):
        return False
    supplied = pool.score(pool.deciding[0], lambda at: np.where(at.outliers, at.returns, 0.0))
    return bool(abs(supplied.sums.sum()) / len(pool) > _LARGE_SHARE * _score_at_stake(test))


def _score_at_stake(test: TTest) -> float:
    """Return the score's size, or about what a verdict would need if that is more."""
    return max(abs(test.mean), 2 * test.standard_error)
