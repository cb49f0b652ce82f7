"""A simulated market with a known truth: each minute's return is a hidden drift plus noise."""

from dataclasses import asdict
from datetime import date, timedelta

import numpy as np
import polars as pl
from scipy.signal import lfilter

from softtape.data.bars import Bars
from softtape.data.calendars import session_minutes
from softtape.errors import require
from softtape.settings import Settings, require_at_least

CALENDAR = "XSHG"
FIRST_DATE = date(2016, 1, 4)
MINUTES = 240
DRIFT_SHARE = 0.25  # of a minute's noise, at signal 1
_MARKET_SHARE = 1 / 3  # of the noise's variance
_TICKS = 6  # in a minute, for its high and low
_MOST_DATES = 2500  # the calendar's holidays are known this far


class Simulation(Settings):
    """The size and the truth of a simulated market."""

    symbols: int = 8
    """How many stocks to simulate."""
    dates: int = 128
    """How many trading dates to simulate."""
    signal: float = 1.0
    """The drift's strength. 1 is far stronger than in any real market; 0 is a random walk."""
    memory_minutes: float = 30.0
    """The minutes in which the drift decays to 1/e."""
    volatility_bps: float = 170.0
    """The standard deviation of a typical stock's daily noise, in basis points."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "symbols", "dates", "memory_minutes", "volatility_bps")
        require_at_least(0, self, "signal")
        require(self.dates <= _MOST_DATES, f"At most {_MOST_DATES} dates can be simulated.")

    @property
    def persistence(self) -> float:
        """The drift's correlation from one minute to the next."""
        return float(np.exp(-1 / self.memory_minutes))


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
    return Bars(
        frame=pl.concat(stocks), calendar=CALENDAR, simulation=asdict(simulation) | {"seed": seed}
    )


def _stock(
    simulation: Simulation, market: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    level = simulation.volatility_bps / 1e4 / np.sqrt(MINUTES) * rng.lognormal(0, 0.2)
    own = rng.standard_normal(market.shape)
    shocks = np.sqrt(_MARKET_SHARE) * market + np.sqrt(1 - _MARKET_SHARE) * own
    noise = shocks * noise_profile()[:, None] / np.sqrt(_TICKS)  # (date, minute, tick)

    # Each day's drift starts afresh from its stationary distribution.
    innovations = rng.standard_normal(market.shape[:2])
    innovations[:, 1:] *= np.sqrt(1 - simulation.persistence**2)
    drift = lfilter([DRIFT_SHARE * simulation.signal], [1, -simulation.persistence], innovations)

    moves = level * (noise + drift[..., None] / _TICKS)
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
