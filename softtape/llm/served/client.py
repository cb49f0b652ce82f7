"""Requests to an OpenAI-compatible server, and their settings. Only this module holds the key.

The openai client does the retrying: it backs off exponentially, and waits as long as a rate
limit's Retry-After header asks.
"""

import json
import os
import re
from typing import Any, Literal, cast
from urllib.parse import urlsplit

from softtape.errors import SofttapeError, require
from softtape.settings import Settings, require_at_least, setting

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
    """How long each attempt waits for the server."""
    retries: int = setting(4, resume_safe=True)
    """How often to retry after a time-out, a lost connection, a rate limit or a server error."""
    top_logprobs: int = 20
    """How many of the likeliest tokens the server lists. With 0, its replies are parsed."""
    structured_output: Literal["auto", "off"] = "auto"
    """With auto, a server that gives no log-probabilities is asked for its answer as JSON, if it
    can hold a model to a schema."""
    extra_body: dict[str, Any] | None = None
    """JSON fields laid over every request's own; a null removes one. It is saved with the run."""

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


class RequestFailed(Exception):
    """A request that its retries did not mend. The message is safe to store."""

    def __init__(self, reason: str, *, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """Whether the server objects to the request itself, so that asking again cannot help."""
        return self.status in (400, 422)


class Server:
    def __init__(self, settings: ServerSettings) -> None:
        # Given no URL, the client would choose a host by itself.
        require(settings.url, "A served model needs --server.url.")
        try:
            import openai
        except ImportError:
            raise SofttapeError(
                "--server.url needs the openai package: pip install 'openai>=3,<4'."
            ) from None
        self._key = _read_key(settings.key_variable)
        self._extra_body = settings.extra_body or {}
        self._client = openai.OpenAI(
            base_url=settings.url,
            api_key=self._key or "none",  # given no key, the client would read OPENAI_API_KEY
            timeout=settings.timeout_seconds,
            max_retries=settings.retries,
        )

    def complete(self, request: dict[str, Any]) -> dict[str, Any]:
        """One chat completion, as plain JSON that has a first choice with a message."""
        import openai

        fields = {**request, **self._extra_body}
        body = {name: value for name, value in fields.items() if value is not None}
        # Each is raised `from None`, because the client's own errors can quote the key.
        try:
            reply = self._client.post("/chat/completions", body=body, cast_to=object)
        except openai.APITimeoutError:
            raise RequestFailed("timed out") from None
        except openai.APIConnectionError:
            raise RequestFailed("no connection") from None
        except openai.APIStatusError as error:
            status = error.status_code
            # A refusal may quote part of the key, which no search for the whole would find.
            detail = "not authorised" if status in (401, 403) else self._detail(error.body)
            raise RequestFailed(f"HTTP {status}: {detail}", status=status) from None
        except (openai.APIError, ValueError):
            reply = None
        match reply:
            case {"choices": [{"message": dict()}, *_]}:
                return cast(dict[str, Any], reply)
            case {"error": cause}:
                raise RequestFailed(f"error in the reply: {self._detail(cause)}") from None
        raise RequestFailed("the reply is not a chat completion")

    def model_names(self) -> list[str]:
        """What the server says that it serves; nothing, if it does not say."""
        import openai

        try:
            listing: Any = self._client.with_options(max_retries=0).get("/models", cast_to=object)
            return [self.without_key(model["id"]) for model in listing["data"]]
        except (openai.APIError, AttributeError, LookupError, TypeError, ValueError):
            return []

    def ask_root(self, path: str, body: dict[str, Any]) -> Any:
        """A route that the server has beside /v1, such as vLLM's /tokenize. None if it fails."""
        import openai

        root = str(self._client.base_url).rstrip("/").removesuffix("/v1")
        try:
            return self._client.post(root + path, body=body, cast_to=object)
        except (openai.APIError, ValueError):
            return None

    def without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text

    def _detail(self, body: object) -> str:
        """A server's own account of an error, on one short line."""
        match body:
            case {"message": str(text)} | {"detail": str(text)}:
                pass
            case [{"error": {"message": str(text)}}, *_]:  # Gemini
                pass
            case _:
                text = str(body or "no reason given")
        if self._key:
            text = text.replace(self._key, "[key]")
        printable = "".join(letter if letter.isprintable() else " " for letter in text)
        return " ".join(printable.split())[:_LONGEST_REASON].rstrip(".")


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
