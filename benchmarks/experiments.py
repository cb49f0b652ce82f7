"""Simulated seeds, folds and probabilities, on a market whose volatility can be forecast."""

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from benchmarks import scenarios as s
from softtape.audit.decisions import Arm

DATES, SYMBOLS, STEPS = 90, 5, 12
Chances = tuple[np.ndarray, np.ndarray]  # p_long as (seed, date, symbol, step), and the returns
Seeded = Callable[[int, np.ndarray, np.random.Generator], Chances]  # of the seeds, and dates' folds


def volatility(rng: np.random.Generator) -> np.ndarray:
    """Each stock's own level, which wanders from date to date, and is highest at the open."""
    wandering = lfilter([1], [1, -0.9], rng.normal(0, 0.15, (DATES, SYMBOLS, 1)), axis=0)
    by_step = 0.7 + 1.3 * np.exp(-np.arange(STEPS) / 2)
    return np.exp(wandering + rng.normal(0, 0.4, (SYMBOLS, 1))) * by_step


def _returns(rng: np.random.Generator) -> np.ndarray:
    return s.market(rng, DATES, SYMBOLS, STEPS) * volatility(rng)


def _since_open(returns: np.ndarray) -> np.ndarray:
    return (returns.cumsum(axis=-1) - returns) / s.DAILY_VOLATILITY_BPS


def _each_seed(seeds: int, rng: np.random.Generator, mean: float, std: float) -> np.ndarray:
    return rng.normal(mean, std, (seeds, 1, 1, 1))


def guess(seeds: int, _: np.ndarray, rng: np.random.Generator) -> Chances:
    return rng.random((seeds, DATES, SYMBOLS, STEPS)), _returns(rng)


def react_alike(seeds: int, _: np.ndarray, rng: np.random.Generator) -> Chances:
    returns = _returns(rng)
    logits = _each_seed(seeds, rng, 4, 1) * _since_open(returns) + _each_seed(seeds, rng, 0, 0.5)
    return expit(logits + rng.normal(0, 0.5, logits.shape)), returns


def lean_by_fold(seeds: int, fold: np.ndarray, rng: np.random.Generator) -> Chances:
    """Every seed leans long or flat for a whole fold, in which prices drift the same way."""
    lean = rng.normal(size=fold.max() + 1)[fold, None, None]
    logits = lean + rng.normal(size=(seeds, DATES, SYMBOLS, STEPS))
    return expit(logits), _returns(rng) + 5 * lean


def follow_a_drift(mean: float, std: float) -> Seeded:
    """Each seed follows a real drift with its own skill, drawn about `mean`."""

    def play(seeds: int, _: np.ndarray, rng: np.random.Generator) -> Chances:
        drift = rng.normal(size=(DATES, SYMBOLS, STEPS))
        noise = rng.normal(size=(seeds, *drift.shape))
        return expit(_each_seed(seeds, rng, mean, std) * drift + noise), _returns(rng) + 6 * drift

    return play


SEEDED: dict[str, Seeded] = {
    "Guess": guess,
    "React to prices alike": react_alike,
    "Lean with each fold's drift": lean_by_fold,
    "Have skills that vary about zero": follow_a_drift(0, 0.5),
    "Have real skill": follow_a_drift(0.5, 0.1),
}


def _arm(chances: np.ndarray, returns: np.ndarray) -> Arm:
    return Arm("arm", s.decisions_table(chances > 0.5, returns, p_long=chances))


def experiment(seeded: Seeded, seeds: int, folds: int, rng: np.random.Generator) -> list[Arm]:
    """Return an arm for each seed and fold. All seeds play the same returns."""
    fold_of_date = np.arange(DATES) * folds // DATES
    chances, returns = seeded(seeds, fold_of_date, rng)
    fold_of_row = np.repeat(fold_of_date, SYMBOLS * STEPS)
    tables = [_arm(own, returns).decisions for own in chances]
    return [
        Arm("arm", table.filter(fold_of_row == fold), seed=seed, fold=fold)
        for seed, table in enumerate(tables)
        for fold in range(folds)
    ]


def _alone(seeded: Seeded) -> s.Scenario:
    return lambda rng: experiment(seeded, 1, 1, rng)[0]


def _habit(policy: s.Policy) -> s.Scenario:
    def play(rng: np.random.Generator) -> Arm:
        actions, returns = policy(_returns(rng), rng)
        return _arm(0.2 + 0.6 * actions, returns)

    return play


def _shuns_storms(rng: np.random.Generator) -> Arm:
    """Leans flat after large moves, while prices drift up by 24 bps a day."""
    returns = _returns(rng) + 24 / STEPS
    so_far = (np.abs(returns).cumsum(axis=-1) - np.abs(returns)) / np.maximum(np.arange(STEPS), 1)
    return _arm(expit(1 - so_far / 40), returns)


def _edge(*, grows_with_volatility: bool) -> s.Scenario:
    def play(rng: np.random.Generator) -> Arm:
        logits, size = rng.normal(size=(DATES, SYMBOLS, STEPS)), volatility(rng)
        drift = 2 * logits * (size if grows_with_volatility else 1)
        return _arm(expit(logits), s.market(rng, DATES, SYMBOLS, STEPS) * size + drift)

    return play


WITH_PROBABILITIES: dict[str, s.Scenario] = {
    "Guesses": _alone(guess),
    "Follows the day's move": _alone(react_alike),
    "Long after a fall": _habit(s.last_down),
    "Prefers stocks that drift up": _habit(s.stock_picker),
    "Prefers the close, which drifts up": _habit(s.clock_rule),
    "Leans flat after large moves, as prices drift up": _shuns_storms,
    "A real edge that grows with the logit": _edge(grows_with_volatility=False),
    "A real edge that grows with volatility too": _edge(grows_with_volatility=True),
}
