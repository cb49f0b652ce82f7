"""A server's dialect: how it must be asked. Trial requests find it, before the first decision.

Providers differ in the fields that they refuse or ignore, and in how thinking is turned on or off.
Nothing is adapted later, so every decision of a run is asked for in the same way.
"""

import re
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

from softtape.errors import SofttapeError, warn
from softtape.llm.prompt import FLAT, LONG, Sampling
from softtape.llm.served.client import RequestFailed, Server, ServerSettings
from softtape.llm.served.replies import Completion, parse_answer

REPLY_START = {"type": "reply_start"}  # stands for a `ReplyStart`, and is never sent
TRIAL = f"Reply with one word, {LONG} or {FLAT}."
DECISION_TOKENS = 16  # room for "The answer is **Long**."

_JSON_TOKENS = 48  # Some servers indent it.
_TRIAL_THOUGHT_TOKENS = 512
_TRIAL_SAMPLING = Sampling(temperature=0.7, top_p=0.95, seeds=[0])
_FEWEST_LOGPROBS = 2  # one for each answer
# OpenAI's newer models take only the second, and Ollama reads only the first. Both are sent.
_LIMITS = ("max_tokens", "max_completion_tokens")
# If a refusal names several of these fields, the one that comes first here is left out.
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


class _Outcome(NamedTuple):
    """What the trial question gave under one way of switching thinking on or off."""

    switch: dict[str, Any]
    refused: dict[str, str]
    reply: Completion

    def directness(self) -> tuple[bool, bool, bool]:
        """What a run without thinking wants, most important first."""
        return _answers(self.reply), not self.reply.has_thought, "temperature" not in self.refused


class Dialect:
    """How to ask one server. The constructor sends trials, and may raise `RequestFailed`.

    An outage during any trial raises too, so that it is never taken for a missing feature.

    Attributes:
        first_reply: The reply to the first trial.
        thinking: The fields that turn thinking on or off, if any are needed.
        logprobs: The fields that ask for log-probabilities, if the server takes them.
        gives_logprobs: Whether it then gave any.
        is_structured: Whether decisions are asked for as JSON.
    """

    def __init__(
        self, server: Server, model: str, settings: ServerSettings, think_tokens: int
    ) -> None:
        self._server, self._model, self.think_tokens = server, model, think_tokens
        self._users_fields = settings.extra_body or {}
        self._opens_in_thought = self.gives_logprobs = self.is_structured = False
        # The fields that are left out of each kind of request, with the server's reasons.
        self._refused_greedy: dict[str, str] = {}
        self._refused_sampled: dict[str, str] = {}
        self.thinking: dict[str, Any] = {}
        self.logprobs: dict[str, Any] = {}
        self.first_reply = self._trial()
        unswitched = _Outcome({}, self._refused_greedy, self.first_reply)
        reply = self._let_think(unswitched) if think_tokens else self._stop_thinking(unswitched)
        self._opens_in_thought |= reply.began_in_thought
        # If the server takes no sampling at all, sampled decisions will fail and say why.
        _unless_refused(self._trial, sampling=_TRIAL_SAMPLING)
        if settings.top_logprobs:
            self._try_logprobs(settings.top_logprobs)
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
        if isinstance(content, list) and REPLY_START in content:
            # A server that is not asked to continue a reply gets its start in the user's turn.
            at = content.index(REPLY_START)
            messages[0]["content"] = [*content[:at], *content[at + 1 :]]
            if fields.get("continue_final_message"):
                messages[0]["content"] = content[:at]
                messages.append({"role": "assistant", "content": content[at + 1 :]})
        try:
            body = self._server.complete({"model": self._model, "messages": messages, **fields})
        except RequestFailed as failure:
            if _SPENT_UNSEEN not in str(failure):
                raise
            body = {"choices": [{"message": {"reasoning": " "}}]}
        return Completion(body, opens_in_thought=self._opens_in_thought)

    def decision_fields(self, answers: tuple[str, str]) -> dict[str, Any]:
        """The further keywords that `ask` needs for a decision."""
        return _as_json(answers) if self.is_structured else self.logprobs

    def describe(self) -> dict[str, Any]:
        """How the server is asked, as a run records it."""
        reading = "json" if self.is_structured else "logprobs" if self.gives_logprobs else "text"
        return {
            "reading": reading,
            "top_logprobs": self.logprobs["top_logprobs"] if self.gives_logprobs else 0,
            "thinking": self.thinking,
            "refused": sorted(self._refused_greedy | self._refused_sampled),
        }

    def dropped(self, sampling: Sampling | None) -> dict[str, str]:
        """The refused fields that this kind of decoding would have sent, with the reasons."""
        return {name: why for name, why in self._refused(sampling).items() if name not in _LIMITS}

    def _refused(self, sampling: Sampling | None) -> dict[str, str]:
        return self._refused_greedy if sampling is None else self._refused_sampled

    def _fields(self, max_tokens: int, sampling: Sampling | None, row: int) -> dict[str, Any]:
        # A user's limit goes under both names, since servers differ in which of the two wins.
        users_limits = filter(None, map(self._users_fields.get, _LIMITS))
        limit = next(users_limits, max_tokens + self.think_tokens)
        fields = dict.fromkeys(_LIMITS, limit) | _decoding(sampling, row)
        return {name: v for name, v in fields.items() if name not in self._refused(sampling)}

    def _trial(self, *, sampling: Sampling | None = None) -> Completion:
        """Ask the trial question, dropping each field of ours that the server refuses by name."""
        refused, tried = self._refused(sampling), set(self._users_fields)
        while True:
            try:
                return self.ask(TRIAL, sampling=sampling)
            except RequestFailed as failure:
                sent = self._fields(0, sampling, 0).keys() - tried
                named = [
                    n for n in _DROPPABLE if n in sent and re.search(rf"\b{n}\b", str(failure))
                ]
                if not (failure.is_refusal and named):
                    raise
                if named[0] in _LIMITS:  # A reply must keep one of its two limits.
                    for limit in _LIMITS:
                        refused.pop(limit, None)
                refused[named[0]] = str(failure)
                tried.add(named[0])

    def _outcome(self, switch: dict[str, Any]) -> _Outcome | None:
        """Try a switch with every field again: OpenAI takes `temperature` only without thinking."""
        self.thinking, self._refused_greedy = switch, {}
        reply = _unless_refused(self._trial)
        return None if reply is None else _Outcome(switch, self._refused_greedy, reply)

    def _adopt(self, outcome: _Outcome) -> Completion:
        self.thinking, self._refused_greedy = outcome.switch, outcome.refused
        return outcome.reply

    def _let_think(self, unswitched: _Outcome) -> Completion:
        """Keep the first switch under which the model thinks, if it needs one."""
        if unswitched.reply.has_thought:
            return unswitched.reply
        for outcome in filter(None, map(self._outcome, _THINKING_ON)):
            if outcome.reply.has_thought:
                return self._adopt(outcome)
        warn(
            f"{self._model} finished no thought in a trial. Either it needs more "
            "--think_tokens, or --server.extra_body must turn its thinking on."
        )
        reply = self._adopt(unswitched)
        self._opens_in_thought = reply.was_cut_off and not _answers(reply)
        return reply

    def _stop_thinking(self, unswitched: _Outcome) -> Completion:
        """Keep the switch under which the model answers most directly, if it needs one."""
        best = unswitched
        if _may_think(best.reply) or "temperature" in best.refused:
            for outcome in filter(None, map(self._outcome, _THINKING_OFF)):
                best = max(best, outcome, key=_Outcome.directness)
                if all(best.directness()):
                    break
        reply = self._adopt(best)
        if _may_think(reply) and not _answers(reply) and (reply.has_thought or self._thinks()):
            raise SofttapeError(
                f"{self._model} thinks before it answers, and the server cannot stop that. "
                "Allow tokens for its thought, such as --think_tokens 2000."
            )
        return reply

    def _thinks(self) -> bool:
        """Whether the model shows a thought once it has the room to close one."""
        reply = _unless_refused(self.ask, TRIAL, max_tokens=_TRIAL_THOUGHT_TOKENS)
        return reply is not None and reply.has_thought

    def _try_logprobs(self, wanted: int) -> None:
        """Ask for `wanted` log-probabilities, or else for the most that the server allows."""
        reasons = []

        def is_refused(count: int) -> bool:
            fields: dict[str, Any] = {"logprobs": True, "top_logprobs": count}
            try:
                self.gives_logprobs = bool(self.ask(TRIAL, **fields).positions)
            except RequestFailed as failure:
                if not (failure.is_refusal or failure.status == 403):
                    raise
                reasons.append(failure)
                return True
            self.logprobs = fields
            return False

        if not is_refused(wanted):
            return
        if wanted <= _FEWEST_LOGPROBS or is_refused(_FEWEST_LOGPROBS):
            warn(f"The server refuses log-probabilities ({reasons[-1]}), so replies are parsed.")
            return
        # `is_refused` keeps the last count that was allowed, which in a bisection is the largest.
        bisect_left(range(_FEWEST_LOGPROBS + 1, wanted), True, key=is_refused)

    def _try_structure(self) -> None:
        """See whether the server enforces a JSON schema. Some refuse one, and others ignore it."""
        reply = _unless_refused(self.ask, TRIAL, **_as_json((LONG, FLAT)))
        self.is_structured = reply is not None and reply.text.startswith("{") and _answers(reply)


def _unless_refused(ask: Callable[..., Completion], *args: Any, **kwargs: Any) -> Completion | None:
    try:
        return ask(*args, **kwargs)
    except RequestFailed as failure:
        if failure.is_outage:
            raise
        return None


def _may_think(reply: Completion) -> bool:
    """Whether the reply may be a thought. If the template opened it, it only looks cut off."""
    return reply.has_thought or (reply.was_cut_off and not _answers(reply))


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
