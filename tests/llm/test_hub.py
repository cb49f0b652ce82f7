"""Models, encoders and channels by their Hub names, against a Hub on loopback."""

import hashlib
import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, hf_api

from softtape.errors import SofttapeError
from softtape.io.weights import find_weights
from softtape.llm.local.loading import load_model
from softtape.llm.settings import ModelSettings

NAME, COMMIT, NEWER = "lab/tiny", "c0ffee1" + "0" * 33, "d" * 40


class Hub(BaseHTTPRequestHandler):
    """It is "down", "silent", or "up", when its main branch has moved to a newer file."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.state == "silent":
            self.server.stopped.wait(5)
            return
        is_about_repository = self.path.startswith("/api/")
        body = json.dumps({"id": NAME, "sha": NEWER}).encode() if is_about_repository else b"newer"
        self.send_response(200 if self.server.state == "up" else 503)
        self.send_header("Content-Length", len(body))
        self.send_header("X-Repo-Commit", NEWER)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny_folder, tmp_path, monkeypatch):
    """The Hub, and a cache that holds a model and a channel's file."""
    cached = tmp_path / "cache" / "models--lab--tiny"
    snapshot = shutil.copytree(tiny_folder("idefics3"), cached / "snapshots" / COMMIT)
    (snapshot / "adapter").mkdir()
    (snapshot / "adapter" / "channel.safetensors").write_bytes(b"cached")
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(COMMIT)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.state, server.requests, server.stopped = "down", [], threading.Event()
        server.snapshot, url = snapshot, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(hf_api.api, "endpoint", url)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cached.parent))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)  # the library's own back-off
        monkeypatch.chdir(tmp_path)
        yield server
        server.stopped.set()
        server.shutdown()


@pytest.mark.parametrize("revision", [None, COMMIT, COMMIT[:7]])
def test_a_cached_model_loads_after_one_request_to_a_hub_that_is_down(hub, tiny_model, revision):
    model = load_model(ModelSettings(model=NAME, revision=revision))
    assert len(hub.requests) == 1
    assert (model.identity.name, model.identity.revision) == (NAME, COMMIT)
    assert model.identity.fingerprint == tiny_model("idefics3").identity.fingerprint
    assert model.chat.vision is not None


def test_a_short_commit_hash_is_found_in_offline_mode(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_model(ModelSettings(model=NAME, revision=COMMIT[:7])).identity.revision == COMMIT
    assert hub.requests == []


@pytest.mark.parametrize("lacks", ["revision", "weights"])
def test_what_the_cache_lacks_is_blamed_on_the_hub_and_not_on_the_name(hub, lacks):
    (hub.snapshot / "model.safetensors").unlink()
    with pytest.raises(SofttapeError, match="Hub is out of reach") as raised:
        load_model(ModelSettings(model=NAME, revision="v2" if lacks == "revision" else None))
    assert "--model" not in str(raised.value)


@pytest.mark.parametrize(("state", "revision"), [("silent", None), ("down", COMMIT[:7])])
def test_a_cached_channel_is_found_without_waiting_for_its_file(hub, monkeypatch, state, revision):
    monkeypatch.setattr("softtape.io.hub._ANSWER_SECONDS", 0.2)
    hub.state = state
    found = find_weights(f"{NAME}/adapter", "channel.safetensors", revision)
    assert found.read_bytes() == b"cached"
    assert not any("channel.safetensors" in path for path in hub.requests)


def test_the_cache_does_not_hide_a_newer_channel_on_the_hub(hub):
    hub.state = "up"
    assert find_weights(f"{NAME}/adapter", "channel.safetensors").read_bytes() == b"newer"
