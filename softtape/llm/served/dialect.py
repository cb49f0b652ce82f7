"""What one server wants in a request. It is learnt from trial requests, before the first decision.

Providers differ in the fields that they refuse or ignore, and in how thinking is turned on or off.
Nothing is adapted later, so every decision of a run is asked for in the same way.
"""

import re
from contextlib import suppress
from typing import Any

from softtape.errors import SofttapeError, warn
from softtape.llm.prompt import FLAT, LONG, Sampling
from softtape.llm.served.client import RequestFailed, Server, ServerSettings
from softtape.llm.served.parsing import parse_answer
from softtape.llm.served.replies import Completion

TRIAL = f"Reply with one word, {LONG} or {FLAT}."
DECISION_TOKENS = 16  # room for "The answer is **Long**."

_JSON_TOKENS = 48  # Some servers indent it.
_TRIAL_THOUGHT_TOKENS = 512
_TRIAL_SAMPLING = Sampling(temperature=0.7, top_p=0.95, seeds=[0])
# OpenAI's newer models take only the second, and Ollama reads only the first. Both are sent.
_LIMITS = ("max_tokens", "max_completion_tokens")
# Of the fields that a refusal names, the first here goes.
_DROPPABLE = ("top_p", "seed", "temperature", *_LIMITS)
_THINKING_OFF: tuple[dict[str, Any], ...] = (
    {"chat_template_kwargs": {"enable_thinking": False}},  # vLLM, SGLang and llama.cpp
    {"reasoning_effort": "none"},  # OpenAI, Gemini and Ollama
    {"reasoning_effort": "minimal"},
)
_THINKING_ON: tuple[dict[str, Any], ...] = (
    {"chat_template_kwargs": {"enable_thinking": True}},
    {"reasoning_effort": "medium"},
)
_SPENT_UNSEEN = "output limit was reached"  # OpenAI's refusal, when thought took every token


class Dialect:
    """Making one sends the trials. It raises `RequestFailed` if the server cannot be used at all.

    Attributes:
        first_reply: The reply to the first trial.
        refused: Each field that is left out of requests, with the server's reason.
        thinking: The fields that turn thinking on or off, if any are needed.
        logprobs: The fields that ask for log-probabilities, if the server takes them.
        gives_logprobs: Whether it then gave any.
        is_structured: Whether decisions are asked for as JSON.
    """

    def __init__(
        self, server: Server, model: str, settings: ServerSettings, think_tokens: int
    ) -> None:
        self._server, self._model, self.think_tokens = server, model, think_tokens
        self._own_fields = set(settings.extra_body or ())
        self._opens_in_thought = self.gives_logprobs = self.is_structured = False
        self.refused: dict[str, str] = {}
        self.thinking: dict[str, Any] = {}
        self.logprobs: dict[str, Any] = {}
        self.first_reply = self._trial()
        self._settle_thinking(self.first_reply)
        with suppress(RequestFailed):  # If it cannot be mended, sampled decisions fail and say why.
            self._trial(sampling=_TRIAL_SAMPLING)
        if settings.top_logprobs:
            self._try_logprobs({"logprobs": True, "top_logprobs": settings.top_logprobs})
        if settings.structured_output == "auto" and not self.gives_logprobs:
            self._try_structure()

    def ask(
        self,
        content: Any,
        *,
        max_tokens: int = DECISION_TOKENS,
        sampling: Sampling | None = None,
        row: int = 0,
        **more: Any,
    ) -> Completion:
        """The reply to one user turn. `row` picks the seed, and a thought has tokens of its own."""
        fields = self._fields(max_tokens, sampling, row) | self.thinking | more
        messages = [{"role": "user", "content": content}]
        body = self._server.complete({"model": self._model, "messages": messages, **fields})
        return Completion(body, opens_in_thought=self._opens_in_thought)

    def decision_fields(self, answers: tuple[str, str]) -> dict[str, Any]:
        """What `ask` needs besides, for a decision."""
        return _as_json(answers) if self.is_structured else self.logprobs

    def describe(self) -> dict[str, Any]:
        """How the server is asked, as a run's results record it."""
        reading = "json" if self.is_structured else "logprobs" if self.gives_logprobs else "text"
        return {"reading": reading, "thinking": self.thinking, "refused": sorted(self.refused)}

    def dropped(self, sampling: Sampling | None) -> dict[str, str]:
        """The refused fields that this kind of decoding would have sent."""
        return {name: self.refused[name] for name in _decoding(sampling, 0) if name in self.refused}

    def _fields(self, max_tokens: int, sampling: Sampling | None, row: int) -> dict[str, Any]:
        # A limit of the user's own must not meet another of ours under the other name.
        limits = _LIMITS[1:] if self._own_fields & set(_LIMITS) else _LIMITS
        fields = dict.fromkeys(limits, max_tokens + self.think_tokens) | _decoding(sampling, row)
        return {name: value for name, value in fields.items() if name not in self.refused}

    def _trial(self, *, sampling: Sampling | None = None, **more: Any) -> Completion:
        """Ask the trial question, dropping each field that the server refuses by name."""
        tried = set(self._own_fields)
        while True:
            try:
                return self.ask(TRIAL, sampling=sampling, **more)
            except RequestFailed as failure:
                if _SPENT_UNSEEN in str(failure):
                    return Completion({"choices": [{"message": {"reasoning": " "}}]})
                sent = self._fields(0, sampling, 0).keys() - tried
                named = [
                    n for n in _DROPPABLE if n in sent and re.search(rf"\b{n}\b", str(failure))
                ]
                if not (failure.is_refusal and named):
                    raise
                if named[0] in _LIMITS:  # One of the two must stay.
                    self.refused = {k: why for k, why in self.refused.items() if k not in _LIMITS}
                self.refused[named[0]] = str(failure)
                tried.add(named[0])

    def _settle_thinking(self, reply: Completion) -> None:
        if self.think_tokens and not reply.has_thought:
            reply = self._switched(_THINKING_ON, thinks=True) or reply
            if not reply.has_thought:
                warn(
                    f"{self._model} finished no thought in a trial. Either it needs more "
                    "--think_tokens, or --server.extra_body must turn its thinking on."
                )
            if not reply.has_thought and reply.was_cut_off and not _answers(reply):
                self._opens_in_thought = True
        elif not self.think_tokens and not _answers(reply):
            # Where the template opens the thought, nothing but its length gives it away.
            may_think = reply.has_thought or reply.was_cut_off
            if may_think and (quiet := self._switched(_THINKING_OFF, thinks=False)):
                reply = quiet
            elif reply.has_thought or (may_think and self._thinks_given_room()):
                raise SofttapeError(
                    f"{self._model} thinks before it answers, and the server cannot stop that. "
                    "Give it room, as with --think_tokens 2000."
                )
        self._opens_in_thought |= reply.began_in_thought

    def _switched(self, switches: tuple[dict[str, Any], ...], *, thinks: bool) -> Completion | None:
        """Keep the first switch that has the wanted effect, and return its reply."""
        for switch in switches:
            with suppress(RequestFailed):
                reply = self.ask(TRIAL, **switch)
                if reply.has_thought if thinks else _answers(reply):
                    self.thinking = switch
                    self._trial()  # The switch may change which fields are refused.
                    return reply
        return None

    def _thinks_given_room(self) -> bool:
        with suppress(RequestFailed):
            return self.ask(TRIAL, max_tokens=_TRIAL_THOUGHT_TOKENS).has_thought
        return False

    def _try_logprobs(self, fields: dict[str, Any]) -> None:
        try:
            self.gives_logprobs = bool(self.ask(TRIAL, **fields).positions)
            self.logprobs = fields
        except RequestFailed as failure:
            if not (failure.is_refusal or failure.status == 403):
                raise
            warn(
                f"The server refuses log-probabilities ({failure}), so its replies are parsed. "
                "It may accept a lower --server.top_logprobs."
            )

    def _try_structure(self) -> None:
        """Some servers refuse a schema, and others ignore it."""
        with suppress(RequestFailed):
            reply = self.ask(TRIAL, **_as_json((LONG, FLAT)))
            self.is_structured = reply.text.startswith("{") and _answers(reply)


def _answers(reply: Completion) -> bool:
    return parse_answer(reply.text, [LONG.lower(), FLAT.lower()]) is not None


def _decoding(sampling: Sampling | None, row: int) -> dict[str, Any]:
    if sampling is None:
        return {"temperature": 0}
    seed = int(sampling.seeds[row]) % 2**31  # llama.cpp's seeds have 32 bits
    return {"temperature": sampling.temperature, "top_p": sampling.top_p, "seed": seed}


def _as_json(answers: tuple[str, str]) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {"answer": {"type": "string", "enum": list(answers)}},
        "required": ["answer"],
        "additionalProperties": False,
    }
    named = {"name": "decision", "strict": True, "schema": schema}
    return {
        "max_tokens": _JSON_TOKENS,
        "response_format": {"type": "json_schema", "json_schema": named},
    }
