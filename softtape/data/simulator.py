"""Markets with a known truth: two simulated ones, their exact filters, and mirrored prices.

In the drift market, each minute's return is a hidden drift plus noise. In the regimes market, it
follows the recent trend while the market is calm, and goes against it while it is volatile. A
market's exact filter is the best forecast that a stock's own closes allow. Mirrored prices keep
the sizes and the co-movement of any bars' moves, and leave nothing to forecast.
"""

from collections.abc import Mapping
from dataclasses import asdict, replace
from datetime import date, timedelta
from typing import Any, Literal

import numpy as np
import polars as pl
import scipy

from softtape.data.bars import Bars
from softtape.data.calendars import session_minutes
from softtape.data.panel import CLOSE, HIGH, LOW, OPEN, Panel
from softtape.errors import require
from softtape.settings import Settings, require_at_least

CALENDAR = "XSHG"
FIRST_DATE = date(2016, 1, 4)
MINUTES = 240
DRIFT_SHARE = 0.25  # of a minute's noise, at signal 1
REGIME_NOISE = np.array([1, 2]) / np.sqrt(2.5)  # calm and volatile, with a mean square of one
_MARKET_SHARE = 1 / 3  # of the noise's variance
_TICKS = 6  # in a minute, for its high and low
_MOST_DATES = 2500  # the calendar's holidays are known this far


class Simulation(Settings):
    """The size of a simulated market, and the process that moves its prices."""

    market: Literal["drift", "regimes"] = "drift"
    """drift adds a hidden drift to the noise. regimes is harder: it has momentum when it is calm,
    and reversal when it is volatile."""
    symbols: int = 8
    """How many stocks to simulate."""
    dates: int = 160
    """How many trading dates to simulate."""
    signal: float = 1.0
    """The signal's strength. 1 is far stronger than in any real market; 0 is a random walk."""
    memory_minutes: float = 30.0
    """The minutes in which the drift decays to 1/e. A regime lasts twice as long on average, and
    its trend decays in a third as long."""
    volatility_bps: float = 170.0
    """The standard deviation of a typical stock's daily noise, in basis points."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "symbols", "dates", "memory_minutes", "volatility_bps")
        require_at_least(0, self, "signal")
        require(self.dates <= _MOST_DATES, f"At most {_MOST_DATES} dates can be simulated.")
        require(
            self.market == "drift" or self.trend_weight * (1 - self.responses[1]) < 2,
            "The regimes market would oscillate ever wider. Lower signal, or raise memory_minutes.",
        )

    @property
    def persistence(self) -> float:
        """The drift's correlation from one minute to the next."""
        return float(np.exp(-1 / self.memory_minutes))

    @property
    def trend_weight(self) -> float:
        """The latest return's weight in the trend, which is a moving average of returns."""
        return 1 - self.persistence**3

    @property
    def responses(self) -> np.ndarray:
        """A return's mean as a multiple of the trend, in the calm and the volatile regime."""
        return np.array([1 - np.exp(-3 * self.signal), -3 * self.signal])

    @property
    def switch_chance(self) -> float:
        """The chance that the regime changes from one minute to the next."""
        return 1 / (2 * self.memory_minutes)

    @property
    def minute_noise(self) -> float:
        """The standard deviation of a typical stock's noise in a minute, as a log return."""
        return self.volatility_bps / 1e4 / np.sqrt(MINUTES)


def noise_profile() -> np.ndarray:
    """Each minute's noise, U-shaped through the day, with a mean square of one."""
    shape = 1 + 0.8 * np.linspace(-1, 1, MINUTES) ** 2
    return shape / np.sqrt(np.mean(shape**2))


def simulate(simulation: Simulation, *, seed: int) -> Bars:
    last = FIRST_DATE + timedelta(days=int(1.55 * simulation.dates) + 30)
    sessions = session_minutes(CALENDAR, FIRST_DATE, min(last, date(2026, 12, 31)))
    full_days = [starts for starts in sessions.minute_starts if len(starts) == MINUTES]
    starts = pl.Series(np.concatenate(full_days[: simulation.dates]))
    timestamps = starts.dt.replace_time_zone("UTC").dt.convert_time_zone(sessions.timezone)
    market_rng, *stock_rngs = np.random.default_rng(seed).spawn(1 + simulation.symbols)
    market = market_rng.standard_normal((simulation.dates, MINUTES, _TICKS))
    digits = max(3, len(str(simulation.symbols)))
    stocks = [
        pl.DataFrame({"timestamp": timestamps, **_stock(simulation, market, rng)}).select(
            pl.lit(f"SIM{number:0{digits}}").alias("symbol"), pl.all()
        )
        for number, rng in enumerate(stock_rngs, start=1)
    ]
    truth = asdict(simulation) | {"seed": seed}
    if simulation.market == "drift":
        # Older files of the drift market lack this key, and must compare equal to new ones.
        del truth["market"]
    return Bars(frame=pl.concat(stocks), calendar=CALENDAR, simulation=truth)


def _noise(market: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a stock's noise, (date, minute, tick). A minute's sum has about unit variance."""
    own = rng.standard_normal(market.shape)
    shocks = np.sqrt(_MARKET_SHARE) * market + np.sqrt(1 - _MARKET_SHARE) * own
    return shocks * noise_profile()[:, None] / np.sqrt(_TICKS)


def _drift_moves(truth: Simulation, market: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    level, noise = truth.minute_noise * rng.lognormal(0, 0.2), _noise(market, rng)
    # Each day's drift starts afresh from its stationary distribution.
    innovations = rng.standard_normal(market.shape[:2])
    innovations[:, 1:] *= np.sqrt(1 - truth.persistence**2)
    drift = DRIFT_SHARE * truth.signal * innovations
    for minute in range(1, MINUTES):
        drift[:, minute] += truth.persistence * drift[:, minute - 1]
    return level * (noise + drift[..., None] / _TICKS)


def _regime_moves(truth: Simulation, market: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Only the closes depend on the regime, so the filter on closes is the best forecast."""
    noise, draws = _noise(market, rng), rng.random(market.shape[:2])
    switches = draws < np.r_[0.5, np.full(MINUTES - 1, truth.switch_chance)]
    regimes = switches.cumsum(axis=1) % 2
    returns, trend = REGIME_NOISE[regimes] * noise.sum(axis=2), np.zeros(len(market))
    for minute in range(MINUTES):
        returns[:, minute] += truth.responses[regimes[:, minute]] * trend
        trend += truth.trend_weight * (returns[:, minute] - trend)
    bridges = noise - noise.mean(axis=2, keepdims=True)
    return truth.minute_noise * (bridges + returns[..., None] / _TICKS)


def _stock(
    simulation: Simulation, market: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    draw = _drift_moves if simulation.market == "drift" else _regime_moves
    moves = draw(simulation, market, rng)  # (date, minute, tick)
    first_open = rng.uniform(10, 100)
    ticks = first_open * np.exp(moves.cumsum()).reshape(-1, _TICKS)  # (date * minute, tick)
    opens = np.r_[first_open, ticks[:-1, -1]]
    activity = noise_profile() ** 2 * rng.lognormal(0, 0.4, market.shape[:2])
    return {
        "open": opens,
        "high": np.maximum(opens, ticks.max(axis=1)),
        "low": np.minimum(opens, ticks.min(axis=1)),
        "close": ticks[:, -1],
        "volume": np.ceil(1e4 * activity).ravel(),
    }


def filtered_drift(
    prices: np.ndarray, simulation: Mapping[str, Any], interval: int = 10
) -> np.ndarray:
    """The exact filter's drift after each minute: (stock_day, minute, 4) -> (stock_day, minute).

    The drift has the sign of the log return that is expected over the coming `interval` minutes.
    """
    truth = Simulation(**{name: value for name, value in simulation.items() if name != "seed"})
    returns = np.diff(np.log(prices[..., CLOSE]), prepend=np.log(prices[:, :1, OPEN]))
    if truth.market == "regimes":
        return _regime_filter(returns, truth, interval)
    return _kalman_filter(returns, truth)


def _regime_filter(returns: np.ndarray, truth: Simulation, interval: int) -> np.ndarray:
    """Hamilton's filter. Given the regimes, the returns to come are linear in today's trend."""
    switching = np.where(np.eye(2), 1 - truth.switch_chance, truth.switch_chance)
    growth = 1 + truth.trend_weight * (truth.responses - 1)  # of the trend, in a minute
    multiples = np.zeros(2)  # the interval's expected return over the trend, by the next regime
    for _ in range(interval):
        multiples = truth.responses + growth * (switching @ multiples)
    chances, trend = np.full((len(returns), 2), 0.5), np.zeros(len(returns))
    drifts = np.empty_like(returns)
    for minute, profile in enumerate(noise_profile()[: returns.shape[1]]):
        stds = truth.minute_noise * profile * REGIME_NOISE
        surprises = (returns[:, minute, None] - trend[:, None] * truth.responses) / stds
        chances = (
            scipy.special.softmax(np.log(chances / stds) - surprises**2 / 2, axis=1) @ switching
        )
        trend += truth.trend_weight * (returns[:, minute] - trend)
        drifts[:, minute] = trend * (chances @ multiples) / interval
    return drifts


def _kalman_filter(returns: np.ndarray, truth: Simulation) -> np.ndarray:
    """Volatility scales a stock's drift and noise alike, so all stocks share the filter's gains."""
    stationary = (DRIFT_SHARE * truth.signal) ** 2
    drift, variance = np.zeros(len(returns)), stationary
    drifts = np.empty_like(returns)
    for minute, noise in enumerate(noise_profile()[: returns.shape[1]]):
        gain = variance / (variance + noise**2)
        drifts[:, minute] = drift + gain * (returns[:, minute] - drift)
        drift = truth.persistence * drifts[:, minute]
        variance = stationary + truth.persistence**2 * ((1 - gain) * variance - stationary)
    return drifts


def mirrored(panel: Panel, *, seed: int, replay: int) -> Panel:
    """Reflect each bar about the previous close, or not, by one coin for each date and minute."""
    dates, date_of_row = np.unique(panel.dates, return_inverse=True)
    # Keyed by the date, so that a stock-day's path does not depend on what else was sampled.
    coins = [
        np.random.default_rng([seed, replay, day.toordinal()]).random(panel.prices.shape[1]) < 0.5
        for day in dates.tolist()
    ]
    flipped = np.array(coins)[date_of_row, :, None]  # (stock_day, minute, 1)

    opens = panel.prices[:, :1, OPEN]
    previous = np.concatenate([opens, panel.prices[:, :-1, CLOSE]], axis=1)
    ratios = panel.prices / previous[..., None]
    ratios = np.where(flipped, 1 / ratios[..., [OPEN, LOW, HIGH, CLOSE]], ratios)
    new_previous = np.concatenate([opens, ratios[:, :-1, CLOSE]], axis=1).cumprod(axis=1)
    return replace(panel, prices=ratios * new_previous[..., None])
