"""The fast path: read each history once, keep its cache, and run only the rest of each prompt.

The cache never holds padding. It ends where the batch's shortest history ends, and has one row
for as long as all rows agree. So one method serves attention and recurrent layers alike.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from softtape.llm.local.caches import ReadOnlyCache, fork
from softtape.llm.local.chat import Tokenised, shared_length
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.prompt import Answer, Prompt, Sampling


class PrefixCachedLM:
    """A `LanguageModel` in process. It checks its cache against each call, so any order is safe."""

    def __init__(self, model: FrozenModel, *, keep_history: bool = True) -> None:
        """`keep_history` must be off while the model's own layers train, as under LoRA."""
        self.model = model
        self._keep_history = keep_history
        self._cache: Any
        self._ids: np.ndarray  # (row, token): what the cache holds
        self._forget()

    def logits(self, prompts: Sequence[Prompt], tokens: torch.Tensor | None = None) -> torch.Tensor:
        """Long less flat for each prompt, differentiable in whatever follows the history."""
        return self.model.answer_logit(self._last_hidden(prompts, tokens), _answers(prompts))

    @torch.no_grad()
    def decide(
        self,
        prompts: Sequence[Prompt],
        *,
        tokens: torch.Tensor | None = None,
        sampling: Sampling | None = None,
    ) -> list[Answer]:
        hidden = self._last_hidden(prompts, tokens)
        answers = _answers(prompts)
        logits = self.model.answer_logit(hidden, answers)
        probabilities = self.model.next_token_logits(hidden).softmax(-1)
        masses = probabilities[:, self.model.chat.ids_of_answers(answers)].sum(-1)
        likeliest = self.model.chat.tokenizer.batch_decode(probabilities.argmax(-1, keepdim=True))
        return [
            Answer(logit=logit, mass=mass, text=text)
            if np.isfinite(logit)
            else Answer(failure="the model's logits are not finite")
            for logit, mass, text in zip(logits.tolist(), masses.tolist(), likeliest, strict=True)
        ]

    @torch.no_grad()
    def write(
        self,
        prompts: Sequence[Prompt],
        *,
        max_tokens: int,
        tokens: torch.Tensor | None = None,
        sampling: Sampling | None = None,
    ) -> list[Answer]:
        """All rows advance together: one with a longer prompt still reads while others write."""
        rows, start = self._catch_up(prompts)
        lengths = [len(row.ids) for row in rows]
        end = max(lengths) + max_tokens
        embeddings, positions = self.model.embed(rows, start, end, tokens)
        cache = fork(self._cache, len(rows))
        draws = [np.random.default_rng(seed) for seed in (sampling.seeds if sampling else ())]
        written: list[list[int]] = [[] for _ in rows]
        writing, stops = set(range(len(rows))), self._stop_ids()
        span = slice(0, min(lengths) - start)
        while writing:
            hidden = self.model.hidden(embeddings[:, span], positions[..., span], cache)
            logits = self.model.next_token_logits(hidden[:, -1])
            for row in [row for row in writing if lengths[row] <= start + span.stop]:
                token = _choose(logits[row], sampling, draws[row].random() if draws else 0)
                if token not in stops:
                    written[row].append(token)
                    embeddings[row, span.stop] = self.model.embed_ids(torch.tensor(token))
                if token in stops or len(written[row]) == max_tokens:
                    writing.remove(row)
            span = slice(span.stop, span.stop + 1)
        return [Answer(text=self.model.chat.tokenizer.decode(ids)) for ids in written]

    def _last_hidden(self, prompts: Sequence[Prompt], tokens: torch.Tensor | None) -> torch.Tensor:
        rows, start = self._catch_up(prompts)
        lengths = torch.tensor([len(row.ids) for row in rows])
        embeddings, positions = self.model.embed(rows, start, int(lengths.max()), tokens)
        hidden = self.model.hidden(embeddings, positions, ReadOnlyCache(self._cache, len(rows)))
        return hidden[torch.arange(len(rows)), lengths - 1 - start]

    @torch.no_grad()
    def _catch_up(self, prompts: Sequence[Prompt]) -> tuple[list[Tokenised], int]:
        """Bring the cache up to the prompts' histories. Returns them tokenised, and its length."""
        distinct = {prompt: self.model.chat.encode(prompt) for prompt in set(prompts)}
        rows = [distinct[prompt] for prompt in prompts]
        end = min(min(row.history, len(row.ids) - 2) for row in rows) if self._keep_history else 0
        histories = np.array([row.ids[:end] for row in rows], dtype=np.int64)
        held_rows, held = self._ids.shape
        if (
            held > end
            or held_rows not in (1, len(rows))
            or (histories[:, :held] != self._ids).any()
        ):
            self._forget()
        if len(self._ids) == 1:
            self._extend(rows[:1], histories[:1, : shared_length(histories.tolist())])
        self._extend(rows, histories)
        return rows, end

    def _extend(self, rows: list[Tokenised], ids: np.ndarray) -> None:
        start, end = self._ids.shape[1], ids.shape[1]
        if end > start:
            cache = self._cache if len(rows) == len(self._ids) else fork(self._cache, len(rows))
            self._forget()  # If the pass fails halfway, no half-grown cache is left to trust.
            self.model.hidden(*self.model.embed(rows, start, end, None), cache)
            self._cache, self._ids = cache, ids

    def _forget(self) -> None:
        self._cache = self.model.new_cache()
        self._ids = np.empty((1, 0), dtype=np.int64)

    def _stop_ids(self) -> set[int]:
        configured = self.model.network.generation_config.eos_token_id
        return {*np.ravel(configured).tolist(), self.model.chat.tokenizer.eos_token_id} - {None}


def _answers(prompts: Sequence[Prompt]) -> tuple[str, str]:
    (shared,) = {prompt.answers for prompt in prompts}
    return shared


def _choose(logits: torch.Tensor, sampling: Sampling | None, uniform: float) -> int:
    """The likeliest token, or the one that `uniform` picks from the nucleus."""
    if sampling is None:
        return int(logits.argmax())
    probabilities = (logits.double() / sampling.temperature).softmax(-1)
    ranked, order = probabilities.sort(descending=True)
    probabilities[order[ranked.cumsum(0) - ranked >= sampling.top_p]] = 0
    # Summed in the vocabulary's order, which rounding cannot change as it can the ranking.
    cumulative = probabilities.cumsum(0)
    return int(torch.searchsorted(cumulative, uniform * cumulative[-1], right=True))
