import pytest

from softtape.dealer.settings import DealerMarket, Protocol
from softtape.dealer.testbed import Testbed


@pytest.fixture(scope="session")
def family():
    """Two solved markets."""
    return Testbed(DealerMarket(), Protocol(markets=2)).families["I2"]
