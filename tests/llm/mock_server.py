"""An OpenAI-compatible server on loopback, whose replies a test scripts.

    with MockServer(lambda request: completion("Long")) as server:
        model = ServedModel(MODEL, ServerSettings(url=server.url))

`server.respond` may be replaced at any time. `server.stop()` makes the server go away, and
`server.start()` brings it back at the same address.
"""

import json
import math
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "mock-model"


@dataclass
class Reply:
    body: object  # JSON, or bytes to send as they are
    status: int = 200
    headers: dict = field(default_factory=dict)


HANG = Reply(None)  # never answer
DROP = Reply(None)  # close the connection


def completion(text, probabilities=None, *, positions=None, cut_off=False, **message):
    """A chat completion. `probabilities` maps the first token's candidates to theirs.

    `positions` gives several tokens instead, each as (token, probabilities).
    """
    positions = [(text, probabilities)] if probabilities else positions
    content = [
        {"token": token, "top_logprobs": [{"token": t, "logprob": math.log(top[t])} for t in top]}
        for token, top in positions or []
    ]
    choice = {
        "message": {"role": "assistant", "content": text, **message},
        "finish_reason": "length" if cut_off else "stop",
        "logprobs": {"content": content} if content else None,
    }
    return Reply({"model": MODEL, "choices": [choice]})


def error(status, message="it broke", *, retry_after=0.001):
    """An error that, by default, asks for no real wait before a retry."""
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Reply({"error": {"message": message}}, status, headers)


def in_turn(*replies):
    """A `respond` that gives these replies in order, and then repeats the last."""
    waiting = list(replies)
    return lambda request: waiting.pop(0) if len(waiting) > 1 else waiting[0]


class MockServer:
    def __init__(self, respond=lambda request: completion("Long")):
        self.respond = respond
        self.requests = []  # the JSON of each chat request
        self.keys = []  # the key that came with each chat request
        self.headers = []  # the headers of every request, whatever its route
        self.routes = {}  # further paths, each with a function from its request to its reply
        self._port = 0
        self._http = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self._port}/v1"

    def start(self):
        self._http = _Http(("127.0.0.1", self._port), _Handler)
        self._http.mock, self._http.stopped = self, threading.Event()
        self._port = self._http.server_port
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def stop(self):
        if self._http:
            self._http.stopped.set()
            self._http.shutdown()
            self._http.server_close()
            self._http = None

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


class _Http(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        is_listing = self.path == "/v1/models"
        self._send(Reply({"data": [{"id": MODEL}]}) if is_listing else error(404, "Not Found"))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        mock = self.server.mock
        if self.path in mock.routes:
            return self._send(mock.routes[self.path](request))
        if self.path != "/v1/chat/completions":
            return self._send(error(404, "Not Found"))
        mock.requests.append(request)
        mock.keys.append(self.headers.get("Authorization", "").removeprefix("Bearer "))
        return self._send(mock.respond(request))

    def _send(self, reply):
        self.server.mock.headers.append(dict(self.headers))
        if reply is HANG:
            self.server.stopped.wait()
        if reply is HANG or reply is DROP:
            return
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body), **reply.headers}
        with suppress(ConnectionError):  # the client may have given up
            self.send_response(reply.status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
