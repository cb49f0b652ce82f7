"""Small simulated panels for tests."""

from functools import cache

from softtape.data.grid import build_panel
from softtape.data.simulator import Simulation, simulate


@cache
def market(symbols=2, dates=2, signal=1.0, seed=0):
    return build_panel(simulate(Simulation(symbols=symbols, dates=dates, signal=signal), seed=seed))
