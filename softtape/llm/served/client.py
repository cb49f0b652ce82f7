"""Requests to an OpenAI-compatible server, and their settings. Only this module holds the key.

Requests go through a plain HTTP client. The openai package would add whatever it finds in the
user's OPENAI_* environment variables, whichever server it talks to.
"""

import json
import os
import random
import re
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, Literal, cast
from urllib.parse import urlsplit

from softtape.errors import SofttapeError, require
from softtape.progress import remark
from softtape.settings import Settings, require_at_least, setting

if TYPE_CHECKING:
    import httpx2

# Not OPENAI_API_KEY, so that a key for one vendor is never sent to another server unasked.
KEY_VARIABLE = "SOFTTAPE_API_KEY"

_OWN_FIELDS = {"model", "messages", "stream", "logprobs", "top_logprobs"}


class ServerSettings(Settings):
    """A model behind an OpenAI-compatible server."""

    url: str | None = None
    """The server's base URL, usually ending in /v1. Without one, the model runs in process."""
    key_variable: str = setting(KEY_VARIABLE, resume_safe=True)
    """The name of the environment variable that holds the key, if the server wants one."""
    concurrency: int = setting(8, resume_safe=True)
    """The most requests in flight at once."""
    timeout_seconds: float = setting(120.0, resume_safe=True)
    """How long each attempt waits for a reply, once it is connected."""
    retries: int = setting(4, resume_safe=True)
    """How often to retry after a time-out, a lost connection or a server error. Unless it is 0,
    a rate limit is retried for long enough to outlast a per-minute quota."""
    top_logprobs: int = 20
    """How many of the likeliest tokens the server lists, or as many as it allows. With 0, the
    answer is parsed from the reply's text."""
    structured_output: Literal["auto", "off"] = "auto"
    """With auto, a server that gives no log-probabilities is asked for its answer as JSON, if it
    can enforce a schema."""
    extra_body: dict[str, Any] | None = None
    """JSON fields to add to every request, or to remove with a null. The run stores them."""

    def __post_init__(self) -> None:
        super().__post_init__()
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


_LONGEST_REASON = 200
_SHORTEST_SECRET = 8  # a placeholder such as "x" must not be cut out of the model's own words

_CONNECT_SECONDS = 5.0
_SLOW_FIRST_REPLY_SECONDS = 10.0
_QUOTA_SECONDS = 90.0  # A per-minute quota has started afresh well within this.
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 0.5, 8.0, 120.0


class RequestFailed(Exception):
    """A request that got no usable reply. The message is safe to store.

    Attributes:
        status: The HTTP status, if the server answered with an error.
        retry_after: The seconds that the server asked us to wait, if it said.
        is_transient: Whether the same request could succeed later.
    """

    def __init__(
        self,
        reason: str,
        *,
        status: int | None = None,
        retry_after: float | None = None,
        is_transient: bool = False,
    ) -> None:
        super().__init__(reason)
        self.status, self.retry_after, self.is_transient = status, retry_after, is_transient

    @property
    def is_refusal(self) -> bool:
        """Whether the server objects to the request itself, so that asking again cannot help."""
        return self.status in (400, 422)

    @property
    def is_outage(self) -> bool:
        """Whether the server is down or busy, so that the request itself may be sound.

        HTTP 500 and 501 do not count, since some servers give them for a field that they lack.
        """
        return self.is_transient and self.status not in (500, 501)


class Server:
    """Sends requests, from any number of threads, and retries after transient failures."""

    def __init__(self, settings: ServerSettings) -> None:
        import httpx2

        require(settings.url, "A served model needs --server.url.")
        self._settings, self._url = settings, str(settings.url).rstrip("/")
        self._key = _read_key(settings.key_variable)
        account = openai_account_headers(self._url)
        timeout = settings.timeout_seconds
        self._client = httpx2.Client(
            headers=account | {"authorization": f"Bearer {self._key or 'none'}"},
            # On a redirect to another host, the client drops the key but not the account's headers.
            follow_redirects=not account,
            timeout=httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
            limits=httpx2.Limits(max_connections=None),
        )
        self._has_replied = self._has_named_limit = False
        self._limited_since: float | None = None  # the first HTTP 429 since the last success

    def complete(self, request: dict[str, Any]) -> dict[str, Any]:
        """One chat completion, as plain JSON that has a first choice with a message."""
        fields = request | (self._settings.extra_body or {})
        body = {name: value for name, value in fields.items() if value is not None}
        match reply := self._post(f"{self._url}/chat/completions", body):
            case {"choices": [{"message": dict()}, *_]}:
                return cast(dict[str, Any], reply)
            case {"error": _}:
                raise RequestFailed(f"error in the reply: {self._detail(reply)}")
        raise RequestFailed("the reply is not a chat completion")

    def model_names(self) -> list[str]:
        """The models that the server lists. Empty if it has no such list."""
        try:
            listing = self._attempt("GET", f"{self._url}/models")
            return [self.without_key(model["id"]) for model in listing["data"]]
        except (RequestFailed, AttributeError, LookupError, TypeError):
            return []

    def ask_root(self, path: str, body: dict[str, Any]) -> Any:
        """The reply of a route beside /v1, such as vLLM's /tokenize. None if it is missing."""
        try:
            return self._post(self._url.removesuffix("/v1") + path, body)
        except RequestFailed as failure:
            if failure.is_outage:
                raise
            return None

    def without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text

    def _post(self, url: str, body: dict[str, Any]) -> Any:
        retried = 0
        while True:
            try:
                return self._attempt("POST", url, body)
            except RequestFailed as failure:
                if (pause := self._pause_after(failure, retried)) is None:
                    raise
            time.sleep(pause)
            retried += 1

    def _pause_after(self, failure: RequestFailed, retried: int) -> float | None:
        """The seconds to wait before the next attempt, or None to give up."""
        retries, asked = self._settings.retries, failure.retry_after
        if not (failure.is_transient and retries) or (asked or 0) > _LONGEST_RETRY_AFTER:
            return None
        # The random part keeps threads that failed together from returning together.
        backoff = min(_FIRST_PAUSE * 2 ** min(retried, 10), _LONGEST_PAUSE)
        backoff *= random.SystemRandom().uniform(0.75, 1)
        if failure.status == 429 and self._is_quota_worth_waiting_for():
            return max(backoff, asked or 0)
        if retried >= retries:
            return None
        return backoff if asked is None else asked

    def _is_quota_worth_waiting_for(self) -> bool:
        """True until the server has turned every request away for longer than a minute's quota."""
        if not self._has_named_limit:
            self._has_named_limit = True
            remark(f"The server at {self._url} limits the rate of requests, so some will wait.")
        now = time.monotonic()
        since = self._limited_since = self._limited_since or now
        return now - since < _QUOTA_SECONDS

    def _attempt(self, method: str, url: str, body: dict[str, Any] | None = None) -> Any:
        """Send one request, and return the reply's JSON, or else its text."""
        response = self._send(method, url, body)
        try:
            reply = response.json()
        except ValueError:
            reply = response.text
        if response.is_success:
            self._limited_since = None
            return reply
        status = response.status_code
        # A refusal may quote part of the key, which no search for the whole would find.
        detail = "not authorised" if status in (401, 403) else self._detail(reply)
        raise RequestFailed(
            f"HTTP {status}: {detail}",
            status=status,
            retry_after=_retry_after(response.headers.get("retry-after", "")),
            is_transient=status in (408, 409, 429) or status >= 500,
        )

    def _send(self, method: str, url: str, body: dict[str, Any] | None) -> "httpx2.Response":
        import httpx2

        # A server may load its model on the first request, so a slow reply only gets a remark.
        waiting = f"The server at {self._url} has not replied yet. Still waiting."
        notice = threading.Timer(_SLOW_FIRST_REPLY_SECONDS, remark, [waiting])
        if not self._has_replied:
            notice.start()
        # Each is raised `from None`, because the client's own errors can quote the key.
        try:
            response = self._client.request(method, url, json=body)
        except httpx2.ConnectTimeout:
            # A host that has never answered is more likely a wrong address than an outage.
            raise RequestFailed("the host is silent", is_transient=self._has_replied) from None
        except httpx2.TimeoutException:
            raise RequestFailed("timed out", is_transient=True) from None
        except (httpx2.HTTPError, httpx2.InvalidURL):
            raise RequestFailed("no connection", is_transient=True) from None
        finally:
            notice.cancel()
        self._has_replied = True
        return response

    def _detail(self, reply: object) -> str:
        """The server's error message, on one short line and without the key."""
        match reply:
            case {"error": cause} | [{"error": cause}, *_]:  # Gemini sends a list.
                return self._detail(cause)
            case {"message": str(text)} | {"detail": str(text)}:
                pass
            case _:
                text = str(reply or "no reason given")
        if self._key:
            text = text.replace(self._key, "[key]")
        printable = "".join(letter if letter.isprintable() else " " for letter in text)
        return " ".join(printable.split())[:_LONGEST_REASON].rstrip(".")


def openai_account_headers(url: str) -> dict[str, str]:
    """The headers that OpenAI's environment variables ask for, if `url` is OpenAI's own API.

    They choose the organisation and the project that pay. They never carry the key.
    """
    parts = urlsplit(url)
    if parts.scheme != "https" or not f".{parts.hostname}".endswith(".api.openai.com"):
        return {}
    headers = {
        "openai-organization": os.environ.get("OPENAI_ORG_ID", ""),
        "openai-project": os.environ.get("OPENAI_PROJECT_ID", ""),
    }
    for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines():
        name, _, value = line.partition(":")
        headers[name.strip().lower()] = value.strip()
    return {name: value for name, value in headers.items() if value and name != "authorization"}


def _retry_after(header: str) -> float | None:
    """The seconds that a Retry-After header asks for. It holds either those or a date."""
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return None


def _read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    require(
        key or variable == KEY_VARIABLE,
        f"The environment variable {variable}, named by --server.key_variable, is not set.",
    )
    require(
        key.isascii() and key.isprintable(),
        f"The key in {variable} holds a line break or a character outside ASCII. Copy it again.",
    )
    return key
