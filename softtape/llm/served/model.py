"""A language model behind an OpenAI-compatible server: text and charts, but no soft tokens."""

import base64
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from softtape.errors import SofttapeError, require, warn
from softtape.llm.prompt import FLAT, LONG, Answer, Picture, Prompt, Sampling, SoftSlot
from softtape.llm.served.client import RequestFailed, Server, ServerSettings
from softtape.llm.served.replies import read_decision, read_note

DECISION_TOKENS = 16  # room for "The answer is **Long**."

_PROBE = Prompt(f"Reply with one word, {LONG} or {FLAT}.")
_BAD_REQUEST = (400, 422)


class ServedModel:
    """Implements `LanguageModel`. Making one sends a trial request, so that mistakes show early."""

    def __init__(self, model: str, settings: ServerSettings) -> None:
        self.model = model
        self._settings = settings
        self._server = Server(settings)
        self._sees_pictures = False
        self._check_model()
        self._logprob_fields = self._accepted_logprob_fields()

    def decide(
        self, prompts: Sequence[Prompt], *, tokens: Any = None, sampling: Sampling | None = None
    ) -> list[Answer]:
        fields = {"max_completion_tokens": DECISION_TOKENS, **self._logprob_fields}

        def read(choice: dict[str, Any], prompt: Prompt) -> Answer:
            return read_decision(choice, prompt.answers, greedy=sampling is None)

        return self._ask_all(prompts, tokens, sampling, fields, read)

    def write(
        self,
        prompts: Sequence[Prompt],
        *,
        max_tokens: int,
        tokens: Any = None,
        sampling: Sampling | None = None,
    ) -> list[Answer]:
        fields = {"max_completion_tokens": max_tokens}
        return self._ask_all(prompts, tokens, sampling, fields, lambda choice, _: read_note(choice))

    def _ask_all(
        self,
        prompts: Sequence[Prompt],
        tokens: Any,
        sampling: Sampling | None,
        fields: dict[str, Any],
        read: Callable[[dict[str, Any], Prompt], Answer],
    ) -> list[Answer]:
        parts = [part for prompt in prompts for part in prompt.parts]
        require(
            tokens is None and not any(isinstance(part, SoftSlot) for part in parts),
            "A server takes text and charts, but not soft tokens. "
            "Drop --server.url to run the model in process, or drop --adapter.",
        )
        picture = next((part for part in parts if isinstance(part, Picture)), None)
        if picture is not None and not self._sees_pictures:
            self._check_pictures(picture)

        def ask(index: int) -> Answer:
            try:
                reply = self._complete(prompts[index], **fields, **_decoding(sampling, index))
            except RequestFailed as failure:
                return Answer(failure=f"request failed: {failure}")
            answer = read(reply["choices"][0], prompts[index])
            return replace(answer, text=answer.text and self._server.without_key(answer.text))

        with ThreadPoolExecutor(self._settings.concurrency) as pool:
            return list(pool.map(ask, range(len(prompts))))

    def _complete(self, prompt: Prompt, **fields: Any) -> dict[str, Any]:
        messages = [{"role": "user", "content": _content(prompt)}]
        return self._server.complete({"model": self.model, "messages": messages, **fields})

    def _try(self, prompt: Prompt, **fields: Any) -> dict[str, Any]:
        return self._complete(
            prompt, max_completion_tokens=DECISION_TOKENS, temperature=0, **fields
        )

    def _check_model(self) -> None:
        try:
            reply = self._try(_PROBE)
        except RequestFailed as failure:
            raise SofttapeError(self._explain(failure)) from None
        # llama.cpp answers to any name with the model that it holds. A hosted API may add a date.
        if not str(reply.get("model") or self.model).startswith(self.model):
            names = self._server.model_names()
            require(not names or self.model in names, self._unknown_model(names))

    def _accepted_logprob_fields(self) -> dict[str, Any]:
        if not self._settings.top_logprobs:
            return {}
        fields = {"logprobs": True, "top_logprobs": self._settings.top_logprobs}
        try:
            self._try(_PROBE, **fields)
        except RequestFailed as failure:
            if failure.status not in (*_BAD_REQUEST, 403):
                raise SofttapeError(self._explain(failure)) from None
            warn(
                f"The server refuses log-probabilities ({failure}), so its replies are parsed. "
                "It may accept a lower --server.top_logprobs."
            )
            return {}
        return fields

    def _check_pictures(self, picture: Picture) -> None:
        """Some servers drop a picture in silence, and the model would then decide blind."""
        advice = "Serve a model that reads images, or use --see text."
        try:
            seeing, blind = (
                (self._try(replace(_PROBE, parts=parts)).get("usage") or {}).get("prompt_tokens")
                for parts in ((picture,), ())
            )
        except RequestFailed as failure:
            if failure.status not in (*_BAD_REQUEST, 500):
                return  # an outage says nothing about pictures, and fails the decisions instead
            raise SofttapeError(f"The server refused a chart ({failure}). {advice}") from None
        require(
            not seeing or seeing != blind,
            f"The server ignores charts: one added no tokens to the prompt. {advice}",
        )
        self._sees_pictures = True

    def _explain(self, failure: RequestFailed) -> str:
        url = self._settings.url
        if failure.status in (401, 403):
            return (
                f"The server at {url} refused access (HTTP {failure.status}). "
                f"Put a valid key in the environment variable {self._settings.key_variable}."
            )
        names = self._server.model_names() if failure.status else []
        if names and self.model not in names:
            return f"{self._unknown_model(names)} Its answer was {failure}."
        if failure.status in _BAD_REQUEST:
            advice = "Check --model; --server.extra_body can change or remove a request's fields."
        elif failure.status == 429:
            advice = "Check the account's quota, or try again later."
        else:
            advice = "Check that it is running, --model, and --server.url, which often ends in /v1."
        return f"A trial request to {url} failed ({failure}). {advice}"

    def _unknown_model(self, names: list[str]) -> str:
        listed = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
        return (
            f"The server at {self._settings.url} does not serve {self.model!r}. "
            f"Give --model one of: {listed}."
        )


def _decoding(sampling: Sampling | None, index: int) -> dict[str, Any]:
    if sampling is None:
        return {"temperature": 0}
    seed = int(sampling.seeds[index]) % 2**31  # llama.cpp's seeds have 32 bits
    return {"temperature": sampling.temperature, "top_p": sampling.top_p, "seed": seed}


def _content(prompt: Prompt) -> str | list[dict[str, Any]]:
    """Adjacent texts are joined here, since servers put separators of their own between parts."""
    if not any(isinstance(part, Picture) for part in prompt.parts):
        return str(prompt)
    content: list[dict[str, Any]] = []
    parts: list[Any] = [part for part in (prompt.history, *prompt.parts) if part != ""]
    for is_text, group in itertools.groupby(parts, lambda part: isinstance(part, str)):
        if is_text:
            content.append({"type": "text", "text": "".join(group)})
        else:
            content += [{"type": "image_url", "image_url": {"url": _png_url(p)}} for p in group]
    return content


def _png_url(picture: Picture) -> str:
    return "data:image/png;base64," + base64.b64encode(picture.png()).decode()
