"""A model in process that thinks before each answer or note."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.prompt import Answer, Prompt, Sampling


class ThinkingLM:
    """A `LanguageModel`. A thought that reaches `think_tokens` is closed there."""

    def __init__(self, model: PrefixCachedLM, think_tokens: int) -> None:
        self._model, self._think_tokens = model, think_tokens

    def decide(
        self, prompts: Sequence[Prompt], *, tokens: Any = None, sampling: Sampling | None = None
    ) -> list[Answer]:
        prompts = self._think(prompts, tokens, sampling)
        return _with_thoughts(self._model.decide(prompts, tokens=tokens), prompts)

    def write(
        self,
        prompts: Sequence[Prompt],
        *,
        max_tokens: int,
        tokens: Any = None,
        sampling: Sampling | None = None,
    ) -> list[Answer]:
        prompts = self._think(prompts, tokens, sampling)
        notes = self._model.write(prompts, max_tokens=max_tokens, tokens=tokens, sampling=sampling)
        return _with_thoughts(notes, prompts)

    def _think(
        self, prompts: Sequence[Prompt], tokens: Any, sampling: Sampling | None
    ) -> list[Prompt]:
        asked = [replace(prompt, thinks=True) for prompt in prompts]
        if sampling is not None:  # The thought must not reuse the draws of the note after it.
            sampling = replace(sampling, seeds=[seed ^ 1 for seed in sampling.seeds])
        written = self._model.write(
            asked, max_tokens=self._think_tokens, tokens=tokens, sampling=sampling
        )
        marks = self._model.model.chat.template.marks
        assert marks is not None
        thoughts = ((each.text or "").partition(marks.closing.strip())[0] for each in written)
        return [replace(p, thought=t.rstrip()) for p, t in zip(asked, thoughts, strict=True)]


def _with_thoughts(answers: list[Answer], prompts: Sequence[Prompt]) -> list[Answer]:
    return [replace(a, thought=p.thought) for a, p in zip(answers, prompts, strict=True)]
