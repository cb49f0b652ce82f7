"""Requests to an OpenAI-compatible server. This is the only module that holds the key.

The openai client does the retrying: it backs off exponentially, and waits as long as a rate
limit's Retry-After header asks.
"""

import os
from typing import Any, cast

from softtape.errors import SofttapeError, require
from softtape.llm.served.settings import KEY_VARIABLE, ServerSettings

_LONGEST_REASON = 200
_SHORTEST_SECRET = 8  # a placeholder such as "x" must not be cut out of the model's own words


class RequestFailed(Exception):
    """A request that its retries did not mend. The message is safe to store."""

    def __init__(self, reason: str, *, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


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

    def without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text

    def _detail(self, body: object) -> str:
        """A server's own account of an error, on one short line."""
        match body:
            case {"message": str(text)} | {"detail": str(text)}:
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
