"""A server of files on loopback, and bars to put on it."""

import gzip
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
import polars as pl

SPY = "/SPY_1min_20231103_20251103.csv.gz"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, query = urlsplit(self.path)[2:4]
        self.server.asked.append(path)
        found = self.server.files.get(path, (404, b"<Error><Code>NoSuchKey</Code></Error>"))
        found = found(parse_qs(query), self.headers) if callable(found) else found
        status, body, *size = found if isinstance(found, tuple) else (200, found)
        self.send_response(status)
        if isinstance(body, list):  # A streamed reply, whose length is not known in advance.
            self.send_header("Transfer-Encoding", "chunked")
            body = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*body, b""])
        else:
            self.send_header("Content-Length", str(size[0] if size else len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(tmp_path, monkeypatch):
    monkeypatch.setenv("SOFTTAPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files, served.asked = {}, []
        served.url = f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        yield served
        served.shutdown()


def walk(times):
    returns = np.random.default_rng(0).normal(0, 4e-4, len(times))
    closes = (100 * np.exp(returns.cumsum())).round(2)
    opens = np.r_[100, closes[:-1]]
    prices = {"open": opens, "high": np.maximum(opens, closes), "low": np.minimum(opens, closes)}
    return pl.DataFrame({"time": times, **prices, "close": closes, "volume": 5 + closes % 1})


def new_york(*days):
    starts = (np.datetime64(f"{day}T09:30", "ms") for day in days)
    return np.concatenate([start + np.arange(390) * np.timedelta64(1, "m") for start in starts])


def as_spy(bars):
    text = bars.select("volume", "open", "high", "low", "close", caldt="time")
    return gzip.compress(text.write_csv(datetime_format="%Y-%m-%d %H:%M:%S").encode())
