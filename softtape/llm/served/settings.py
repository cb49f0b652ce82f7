"""The flags that point softtape at a model behind an OpenAI-compatible server."""

import json
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from softtape.errors import SofttapeError, require
from softtape.settings import option, require_at_least

# Not OPENAI_API_KEY, so that a key for one vendor is never sent to another server unasked.
KEY_VARIABLE = "SOFTTAPE_API_KEY"

_OWN_FIELDS = {"model", "messages", "stream", "logprobs", "top_logprobs"}


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    """A model behind an OpenAI-compatible server."""

    url: str | None = None
    """The server's base URL, usually ending in /v1. Without one, the model runs in process."""
    key_variable: str = option(KEY_VARIABLE, free=True)
    """The name of the environment variable that holds the key, if the server wants one."""
    concurrency: int = option(8, free=True)
    """The most requests in flight at once."""
    timeout_seconds: float = option(120.0, free=True)
    """How long each attempt waits for the server."""
    retries: int = option(4, free=True)
    """Further attempts after a time-out, a lost connection, a rate limit or a server error."""
    top_logprobs: int = 20
    """How many of the likeliest tokens the server lists. With 0, its replies are parsed."""
    extra_body: dict[str, Any] | None = None
    """JSON fields laid over every request's own; a null removes one. It is saved with the run."""

    def __post_init__(self) -> None:
        # No message repeats the URL or the variable: either may be a key, pasted by mistake.
        require(
            re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.key_variable),
            "--server.key_variable takes the name of an environment variable, in capitals, "
            f"such as {KEY_VARIABLE}, and not the key itself.",
        )
        if self.url is not None:
            self._check_url(self.url)
        if self.extra_body is not None:
            self._check_extra_body(self.extra_body)
        require_at_least(1, self, "concurrency", group="server")
        require_at_least(0.001, self, "timeout_seconds", group="server")
        require_at_least(0, self, "retries", "top_logprobs", group="server")

    def _check_url(self, url: str) -> None:
        require(
            not set(url) & set("@?#"),
            "--server.url is saved with the run, so it may hold no user name, password or query. "
            f"Put the key in the environment variable {KEY_VARIABLE}.",
        )
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        require(
            is_valid and url.isprintable() and " " not in url,
            "--server.url must look like http://HOST:PORT/v1 or https://HOST/v1.",
        )

    def _check_extra_body(self, body: dict[str, Any]) -> None:
        try:
            json.dumps(body, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise SofttapeError(f"--server.extra_body must be plain JSON: {error}.") from None
        taken = ", ".join(sorted(_OWN_FIELDS & set(body)))
        require(not taken, f"--server.extra_body cannot set {taken}, which softtape sets itself.")
        require(
            "api_key" not in body,
            "--server.extra_body is saved with the run, so it may hold no key. "
            f"Put the key in the environment variable {KEY_VARIABLE}.",
        )
