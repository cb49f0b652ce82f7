"""Decisions that failed in an outage are played again, and no answer is paid for twice."""

import zlib

import pytest
from polars.testing import assert_frame_equal

import softtape
from tests.llm.mock_server import MODEL, completion, error

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")


class Flaky:
    """Its answer follows from the prompt. It fails the decisions whose numbers are in `down`."""

    def __init__(self, down=()):
        self.down, self.asked, self.paid = down, 0, []

    def __call__(self, request):
        prompt = request["messages"][0]["content"]
        if "You trade" in prompt:
            self.asked += 1
            if self.asked in self.down:
                return error(503)
            self.paid.append(prompt)
        return completion("Long" if zlib.crc32(prompt.encode()) % 2 else "Flat")


@pytest.fixture
def play(bars, server, monkeypatch):
    def run(provider, **settings):
        server.respond = provider
        asked = {"url": server.url, "retries": 0, "concurrency": 1}
        settings |= {"model": MODEL, "server": asked, "interval": 40, "limit": 3, "reading": 0}
        return softtape.evaluate(bars, **settings).decisions

    monkeypatch.setattr("softtape.workflows.evaluation.publish", lambda *_: None)
    return run


@pytest.mark.parametrize("account", ["none", "ledger"])
def test_a_retry_gives_the_unbroken_run_and_asks_no_prompt_twice(play, tmp_path, account):
    unbroken, flaky = play(Flaky(), account=account), Flaky(down={2, 4, 6, 7})
    with pytest.warns(softtape.SofttapeWarning, match=r"failed for 4 decision.*--retry_failed"):
        assert play(flaky, account=account, out=tmp_path)["action"].null_count() == 4
    assert play(flaky, account=account, out=tmp_path)["action"].null_count() == 4
    assert_frame_equal(play(flaky, account=account, out=tmp_path, retry_failed=True), unbroken)
    assert len(set(flaky.paid)) == len(flaky.paid)
    assert account != "none" or len(flaky.paid) == len(unbroken)
    assert not (tmp_path / "answers").exists()


def test_a_run_that_an_outage_stopped_keeps_what_it_paid_for(play, tmp_path):
    flaky = Flaky(down=range(8, 12))
    with pytest.raises(softtape.SofttapeError, match="Stopped after 3 failed"):
        play(flaky, out=tmp_path, max_failures=3)
    flaky.down = ()
    decisions = play(flaky, out=tmp_path)
    assert (decisions["action"].null_count(), len(flaky.paid)) == (0, len(decisions))
