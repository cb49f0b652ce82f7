"""A language model behind an OpenAI-compatible server: text, charts and, on vLLM, soft tokens."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from softtape.errors import SofttapeError, require, warn
from softtape.llm.prompt import (
    REQUEST_FAILED,
    Answer,
    Picture,
    Prompt,
    ReplyStart,
    Sampling,
    SoftSlot,
)
from softtape.llm.served import vllm
from softtape.llm.served.client import RequestFailed, Server, ServerSettings
from softtape.llm.served.dialect import REPLY_START, TRIAL, Dialect
from softtape.llm.served.replies import Completion
from softtape.llm.served.saved import SavedAnswers

# What each kind of part is called, and what to do about a server that does not take it.
_PARTS = {
    "image_url": ("charts", "Serve a model that reads images, or use --see text."),
    "prompt_embeds": (
        "soft tokens",
        "Serve the channel's own model with vLLM and --enable-prompt-embeds, or drop --server.url.",
    ),
}


class ServedModel:
    """A served `LanguageModel`. The constructor sends trial requests, so mistakes show early.

    Args:
        model: The name that the server uses.
        settings: Where the server is, and how it is asked.
        think_tokens: How many more tokens a reply may take, for a thought before it.
        saved: A folder in which to save each answer, and to find those that are already paid for.
    """

    def __init__(
        self,
        model: str,
        settings: ServerSettings,
        *,
        think_tokens: int = 0,
        saved: Path | None = None,
    ) -> None:
        self.model = model
        self._settings = settings
        self._server = Server(settings)
        self._checked: set[str] = set()
        try:
            self.dialect = Dialect(self._server, model, settings, think_tokens)
        except RequestFailed as failure:
            raise SofttapeError(self._explain(failure)) from None
        # llama.cpp answers to any name with the model that it holds. A hosted API may add a date.
        if not str(self.dialect.first_reply.body.get("model") or model).startswith(model):
            names = self._server.model_names()
            require(not names or model in names, self._unknown_model(names))
        self._saved = SavedAnswers(saved, self.dialect.describe()) if saved else None
        chat = self.dialect.thinking | (settings.extra_body or {})
        chat = {name: value for name, value in chat.items() if name == "chat_template_kwargs"}
        self._answer_ids = cache(partial(vllm.answer_ids, self._server, model, chat_fields=chat))

    def decide(
        self, prompts: Sequence[Prompt], *, tokens: Any = None, sampling: Sampling | None = None
    ) -> list[Answer]:
        contents, dialect = self._contents(prompts, tokens), self.dialect
        # A channel moves the very two logits that it was trained on, however unlikely they are.
        by_id = tokens is not None and dialect.gives_logprobs and not dialect.think_tokens

        def ask(row: int) -> Answer:
            first, second = prompts[row].answers
            answers = first.strip(), second.strip()
            fields = {"sampling": sampling, "row": row, **dialect.decision_fields(answers)}
            # A tokenizer may split the space off both answers. It then belongs to the prompt.
            endings = (":", ": ") if prompts[row].continues else (None,)
            for ending in endings:
                if by_id and (ids := self._answer_ids(answers, ending)):
                    content = _with_space(contents[row]) if ending == ": " else contents[row]
                    fields |= vllm.id_fields(ids) | (vllm.CONTINUE if ending else {})
                    return vllm.read_ids(dialect.ask(content, **fields), ids)
            return dialect.ask(contents[row], **fields).decision(answers, greedy=sampling is None)

        return self._ask_all(ask, contents, [prompt.answers for prompt in prompts], sampling)

    def write(
        self,
        prompts: Sequence[Prompt],
        *,
        max_tokens: int,
        tokens: Any = None,
        sampling: Sampling | None = None,
    ) -> list[Answer]:
        contents = self._contents(prompts, tokens)

        def ask(row: int) -> Answer:
            fields: dict[str, Any] = {"max_tokens": max_tokens, "sampling": sampling, "row": row}
            return self.dialect.ask(contents[row], **fields).note()

        return self._ask_all(ask, contents, [max_tokens] * len(prompts), sampling)

    def _ask_all(
        self,
        ask: Callable[[int], Answer],
        contents: Sequence[Any],
        wanted: Sequence[Any],
        sampling: Sampling | None,
    ) -> list[Answer]:
        """Call `ask` for each row, unless its answer is saved.

        A saved answer is known by the row's content, its seed, and what is `wanted` of it: the
        two answers of a decision, or the length of a note.
        """
        for name, reason in self.dialect.dropped(sampling).items():
            if name not in self._checked:
                self._checked.add(name)
                warn(f"The server refuses `{name}` ({reason}), so its own default applies.")

        def without_key(row: int) -> Answer:
            answer, clean = ask(row), self._server.without_key
            text, thought = (words and clean(words) for words in (answer.text, answer.thought))
            return replace(answer, text=text, thought=thought)

        def answer(row: int) -> Answer:
            try:
                if self._saved is None:
                    return without_key(row)
                question = contents[row], wanted[row], sampling and int(sampling.seeds[row])
                return self._saved.get(question, partial(without_key, row))
            except RequestFailed as failure:
                return Answer(failure=f"{REQUEST_FAILED}: {failure}")

        with ThreadPoolExecutor(self._settings.concurrency) as pool:
            return list(pool.map(answer, range(len(contents))))

    def _contents(self, prompts: Sequence[Prompt], tokens: Any) -> list[Any]:
        each = [None] * len(prompts) if tokens is None else tokens.cpu()
        with ThreadPoolExecutor(self._settings.concurrency) as pool:  # PNG's compression is slow.
            contents = list(pool.map(_content, prompts, each))
        parts = (part for content in contents if isinstance(content, list) for part in content)
        for kind, part in {part["type"]: part for part in parts}.items():
            if kind in _PARTS and kind not in self._checked:
                self._check_part(part)
        return contents

    def _check_part(self, part: dict[str, Any]) -> None:
        """Refuse a server that rejects or silently drops a chart or soft tokens."""
        what, advice = _PARTS[part["type"]]
        try:
            reply: Completion = self.dialect.ask([{"type": "text", "text": TRIAL}, part])
            counts = reply.prompt_tokens, self.dialect.ask(TRIAL).prompt_tokens
        except RequestFailed as failure:
            if not (failure.is_refusal or failure.status == 500):
                return  # An outage says nothing about the part, and fails the decisions instead.
            raise SofttapeError(f"The server refused {what} ({failure}). {advice}") from None
        require(
            not counts[0] or counts[0] != counts[1],
            f"The server ignores {what}: they added no tokens to the prompt. {advice}",
        )
        self._checked.add(part["type"])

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
        if failure.is_refusal:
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


def _with_space(content: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [*content[:-1], {"type": "text", "text": content[-1]["text"] + " "}]


def _content(prompt: Prompt, tokens: Any) -> str | list[dict[str, Any]]:
    """Adjacent texts are joined here, since servers put separators of their own between parts."""
    if all(isinstance(part, str) for part in prompt.parts):
        return str(prompt)
    content: list[dict[str, Any]] = []
    parts: list[Any] = [part for part in (prompt.history, *prompt.parts) if part != ""]
    for kind, group in itertools.groupby(parts, type):
        if kind is Picture:
            content += [{"type": "image_url", "image_url": {"url": p.png_url()}} for p in group]
        elif kind is ReplyStart:
            content.append(REPLY_START)
        elif kind is SoftSlot:
            require(tokens is not None, "A server cannot fill a slot without soft tokens.")
            content.append(vllm.embeddings_part(tokens))
        else:
            content.append({"type": "text", "text": "".join(group)})
    return content
