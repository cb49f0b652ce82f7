import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real minute bars, which the project cannot ship."""
    if not os.environ.get("SOFTTAPE_TEST_DATA"):
        pytest.skip("SOFTTAPE_TEST_DATA does not name a folder of real bars")
    return Path(os.environ["SOFTTAPE_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A function from an architecture's name to a folder that holds it at a tiny size."""
    from tests.tiny import save_tiny_model

    return cache(lambda name: save_tiny_model(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def tiny_model(tiny_folder):
    from softtape.llm.local.loading import load_model
    from softtape.llm.settings import ModelSettings

    return cache(lambda name: load_model(ModelSettings(model=str(tiny_folder(name)))))
