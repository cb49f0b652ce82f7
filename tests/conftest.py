import gc
import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.llm.mock_server import MockServer

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Garbage is collected whenever a model is unloaded. This leaves the libraries' objects out."""
    gc.freeze()


@pytest.fixture
def brief_grounding(monkeypatch):
    """For a test that trains a softmax, and does not ask whether its words are true."""
    monkeypatch.setattr("softtape_adapter.grounding._STEPS", 3)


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


@pytest.fixture(scope="session", autouse=True)
def _own_assets_cache(tmp_path_factory):
    """Saving a channel notes a local model's folder there. The tests' are of no use to anyone."""
    from huggingface_hub import constants

    constants.HF_ASSETS_CACHE = os.environ["HF_ASSETS_CACHE"] = str(
        tmp_path_factory.mktemp("assets")
    )


@pytest.fixture
def own_features():
    """Forget the features that the test defines."""
    from softtape_encoder.features import FEATURES, SEVEN_FEATURES

    yield
    FEATURES.clear()
    FEATURES.update(SEVEN_FEATURES)


@pytest.fixture
def server(monkeypatch):
    """A scripted OpenAI-compatible server on loopback. No key of the user's is sent to it."""
    monkeypatch.delenv("SOFTTAPE_API_KEY", raising=False)
    with MockServer() as mock:
        yield mock
