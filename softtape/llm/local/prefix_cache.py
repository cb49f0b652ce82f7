"""The fast path: read each history once, keep its cache, and run only the rest of each prompt.

The cache ends where the batch's shortest history ends, and has one row for as long as all rows
agree. It needs no padding, so one method serves attention and recurrent layers alike. Where
`Decoder.branches`, prompts with the same history also share a row of the cache.

A history is the start of a prompt, which the day's later prompts repeat. The rest is its remainder.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from softtape.llm.local import plain_path
from softtape.llm.local.chat import Tokenised, shared_length
from softtape.llm.local.decoder import fork, fork_for_writing
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.sampling import choose
from softtape.llm.local.vision import Vision
from softtape.llm.prompt import Answer, Prompt, Sampling
from softtape.runtime import to_device

# Matrix products gain little from more rows than this, and activations would only take memory.
_MOST_TOKENS_AT_ONCE = 4096
# An opening that several histories share, such as worked examples, is kept from this length on.
_SHORTEST_OPENING, _OPENINGS_KEPT = 64, 4
# The most tokens that may branch from one row of the cache. Branches save copies of the cache, but
# their masked attention to each other is wasted work.
_MOST_BRANCH_TOKENS = 64


class PrefixCachedLM:
    """A `LanguageModel` in process. It checks its cache against each call, so any order is safe.

    Prompts for which the model has no fast path take the plain path of `plain_path.py`.
    """

    def __init__(self, model: FrozenModel, *, keep_history: bool = True) -> None:
        """`keep_history` must be off while the model's own layers train, as under LoRA."""
        self.model = model
        self._keep_history = keep_history
        self._cache: Any
        self._ids: np.ndarray  # (row, token): what the cache holds
        self._openings: list[tuple[np.ndarray, Any]] = []  # each with its ids and its cache
        self._forget()

    def logits(self, prompts: Sequence[Prompt], tokens: torch.Tensor | None = None) -> torch.Tensor:
        """Each prompt's first answer's logit minus its second's. The history gets no gradient."""
        if not self._is_fast(prompts):
            return self._plain_logits(prompts, tokens)[0]
        answers = [prompt.answers for prompt in prompts]
        return self.model.answer_logit(self.last_hidden(prompts, tokens), answers)

    @torch.no_grad()
    def decide(
        self,
        prompts: Sequence[Prompt],
        *,
        tokens: torch.Tensor | None = None,
        sampling: Sampling | None = None,
    ) -> list[Answer]:
        if self._is_fast(prompts):
            return self._answers_from(self.last_hidden(prompts, tokens), _answers(prompts))
        return self._replies(*self._plain_logits(prompts, tokens), _answers(prompts))

    @property
    def reads_steps_together(self) -> bool:
        return self.model.decoder.branches and self.model.has_fast_path and self._keep_history

    @torch.no_grad()
    def decide_steps(
        self, steps: Sequence[Sequence[Prompt]], tokens: Sequence[torch.Tensor | None]
    ) -> list[list[Answer]]:
        """What `decide` gives for several steps of the same stock-days, from one pass over all.

        Each prompt is handed only the part of the cache that holds its own history.
        """
        rows = [self.encode(prompts) for prompts in steps]
        ends = [self.history_end(step) for step in rows]
        days = list(zip(*rows, strict=True))
        asked = [row for day in days for row in day]
        starts = [min(self.history_end([row]), ends[-1]) for row in asked]
        histories_nest = max(ends) == ends[-1] and all(
            row.ids[:start] == days[number // len(steps)][-1].ids[:start] and row.picture is None
            for number, (row, start) in enumerate(zip(asked, starts, strict=True))
        )
        width = max(len(row.ids) - start for row, start in zip(asked, starts, strict=True))
        fits = len(asked) * width <= _MOST_TOKENS_AT_ONCE
        if not (self.reads_steps_together and histories_nest and fits):
            return [self.decide(step, tokens=own) for step, own in zip(steps, tokens, strict=True)]
        self._catch_up(rows[-1])
        given = [own for own in tokens if own is not None]
        joined = torch.stack(given, dim=1).flatten(0, 1) if given else None
        hidden = self._branch(asked, starts, joined, len(steps))
        answers = self._answers_from(hidden, _answers([p for step in steps for p in step]))
        return [answers[step :: len(steps)] for step in range(len(steps))]

    def _answers_from(self, hidden: torch.Tensor, answers: tuple[str, str]) -> list[Answer]:
        logits = self.model.answer_logit(hidden, [answers] * len(hidden))
        return self._replies(logits, self.model.next_token_logits(hidden), answers)

    def _replies(
        self, logits: torch.Tensor, every: torch.Tensor, answers: tuple[str, str]
    ) -> list[Answer]:
        probabilities = every.softmax(-1)
        first, second = self.model.chat.ids_of_answers(answers)
        masses = probabilities[:, first] + probabilities[:, second]
        # Stacked, so that they leave the device in one transfer. float32 holds any id exactly.
        found = torch.stack([logits, masses, probabilities.argmax(-1).float()], dim=1).tolist()
        return [
            Answer(logit=logit, mass=mass, text=self.model.chat.tokenizer.decode([int(likeliest)]))
            if np.isfinite(logit)
            else Answer(failure="the model's logits are not finite")
            for logit, mass, likeliest in found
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
        stops = self._stop_ids(prompts[0])
        if self._is_fast(prompts):
            written = self._write(prompts, tokens, max_tokens, sampling, stops)
        else:
            written = plain_path.write(
                self.model, prompts, tokens, max_tokens=max_tokens, sampling=sampling, stops=stops
            )
        return [Answer(text=self.model.chat.tokenizer.decode(ids)) for ids in written]

    def last_hidden(self, prompts: Sequence[Prompt], tokens: torch.Tensor | None) -> torch.Tensor:
        """The state from which each prompt's next token is read, by the fast path."""
        rows = self.encode(prompts)
        if (hidden := self._by_history(rows, tokens)) is not None:
            return hidden
        decoder, histories = self.model.decoder, self._histories(rows)
        # Where no gradient flows, the histories' new tokens can share the remainders' pass.
        start = self._catch_up(rows, only_shared=decoder.keeps_part and not torch.is_grad_enabled())
        lengths = torch.tensor([len(row.ids) for row in rows])
        span = self.model.embed(rows, start, int(lengths.max()), tokens)
        keep = histories.shape[1] - start
        with self._growing_to(histories) if keep else nullcontext(self._cache) as cache:
            return decoder.states_at(span, lengths - 1 - start, cache, keep)

    def _by_history(
        self, rows: list[Tokenised], tokens: torch.Tensor | None
    ) -> torch.Tensor | None:
        """The last states, with rows of one history sharing a cache row. None if they cannot."""
        if not self.reads_steps_together or any(row.picture is not None for row in rows):
            return None
        starts, sharing = [self.history_end([row]) for row in rows], defaultdict(list)
        for number, (row, start) in enumerate(zip(rows, starts, strict=True)):
            sharing[tuple(row.ids[:start])].append(number)
        width = max(len(row.ids) - start for row, start in zip(rows, starts, strict=True))
        common = math.gcd(*map(len, sharing.values()))
        # In training, branching pays even if no two rows share a history: it keeps the ends of the
        # longer histories out of the backward pass.
        fewest = 1 if torch.is_grad_enabled() and len(set(starts)) > 1 else 2
        sizes = [n for n in range(fewest, _MOST_BRANCH_TOKENS // width + 1) if common % n == 0]
        if not sizes:
            return None
        order, together = [number for own in sharing.values() for number in own], sizes[-1]
        # No row sees the cache beyond its own history, so anything may pad the shorter ones.
        end, padding = max(starts), self.model.chat.answer_ids[:1] * (max(starts) + 2)
        lanes = [
            Tokenised(rows[first].ids[: starts[first]] + padding, end, range(0), None)
            for first in order[::together]
        ]
        self._catch_up(lanes)
        moved = to_device(torch.tensor(np.stack([order, np.argsort(order)])), self.model.device)
        tokens = None if tokens is None else tokens.to(self.model.device).index_select(0, moved[0])
        hidden = self._branch(
            [rows[n] for n in order], [starts[n] for n in order], tokens, together
        )
        return hidden.index_select(0, moved[1])

    def _branch(
        self, rows: list[Tokenised], starts: list[int], tokens: torch.Tensor | None, together: int
    ) -> torch.Tensor:
        places = torch.tensor([len(row.ids) for row in rows]) - 1 - torch.tensor(starts)
        span = self.model.embed_remainders(rows, starts, tokens)
        return self.model.decoder.branch_states_at(span, places, self._cache, together)

    def release(self) -> None:
        """Free a cache of several rows, if their histories will not come again."""
        if len(self._ids) > 1:
            self._forget()

    def _is_fast(self, prompts: Sequence[Prompt]) -> bool:
        return all(map(self.model.takes_fast_path, prompts))

    def _plain_logits(
        self, prompts: Sequence[Prompt], tokens: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The first answer's logit minus the second's, and every token's logit."""
        every = plain_path.next_token_logits(self.model, prompts, tokens)
        ids = torch.tensor([self.model.chat.ids_of_answers(prompt.answers) for prompt in prompts])
        first, second = every.gather(1, to_device(ids, every.device)).unbind(1)
        return first - second, every

    def _write(
        self,
        prompts: Sequence[Prompt],
        tokens: torch.Tensor | None,
        max_tokens: int,
        sampling: Sampling | None,
        stops: set[int],
    ) -> list[list[int]]:
        """All rows advance together: one with a longer prompt still reads while others write."""
        rows = self.encode(prompts)
        start = self._catch_up(rows)
        lengths = [len(row.ids) for row in rows]
        if self._shows_picture_after(rows, min(lengths)):  # A picture cannot be read in parts.
            return [
                self._write(
                    [prompt],
                    None if tokens is None else tokens[row, None],
                    max_tokens,
                    sampling and replace(sampling, seeds=[sampling.seeds[row]]),
                    stops,
                )[0]
                for row, prompt in enumerate(prompts)
            ]
        span = self.model.embed(rows, start, max(lengths) + max_tokens, tokens)
        cache, device = fork_for_writing(self._cache, len(rows)), self.model.device
        draws = [np.random.default_rng(seed) for seed in (sampling.seeds if sampling else ())]
        written: list[list[int]] = [[] for _ in rows]
        writing, first, place = set(range(len(rows))), 0, min(lengths) - start
        while writing:
            hidden = self.model.decoder.read(span.cut(first, place), cache)
            if ready := sorted(row for row in writing if lengths[row] <= start + place):
                which = to_device(torch.tensor(ready), device)
                uniforms = [draws[row].random() for row in ready] if draws else []
                chosen = choose(self.model.next_token_logits(hidden)[which], sampling, uniforms)
                span.ids[which, place] = chosen
                span.embeddings[which, place] = self.model.embed_ids(chosen)
                for row, token in zip(ready, chosen.tolist(), strict=True):
                    if token not in stops:
                        written[row].append(token)
                    if token in stops or len(written[row]) == max_tokens:
                        writing.remove(row)
            first, place = place, place + 1
        return written

    def _shows_picture_after(self, rows: Sequence[Tokenised], length: int) -> bool:
        vision = self.model.chat.vision
        return isinstance(vision, Vision) and any(
            vision.image_token_id in row.ids[length:] for row in rows
        )

    def encode(self, prompts: Sequence[Prompt]) -> list[Tokenised]:
        distinct = {prompt: self.model.chat.encode(prompt) for prompt in set(prompts)}
        return [distinct[prompt] for prompt in prompts]

    def history_end(self, rows: Sequence[Tokenised]) -> int:
        """How many leading tokens of each row the cache may hold."""
        return min(min(row.history, len(row.ids) - 2) for row in rows) if self._keep_history else 0

    def _histories(self, rows: Sequence[Tokenised]) -> np.ndarray:
        end = self.history_end(rows)
        return np.array([row.ids[:end] for row in rows], dtype=np.int64)

    @torch.no_grad()
    def _catch_up(self, rows: list[Tokenised], *, only_shared: bool = False) -> int:
        """Bring the cache up to the rows' histories, or to what they share, and give its length."""
        histories, (held_rows, held) = self._histories(rows), self._ids.shape
        if (
            not 0 < held <= histories.shape[1]
            or held_rows not in (1, len(rows))
            or (histories[:, :held] != self._ids).any()
        ):
            self._start_again(rows, histories)
        if len(self._ids) == 1:
            self._extend(rows[:1], histories[:1, : shared_length(histories.tolist())])
        if not only_shared:
            self._extend(rows, histories)
        return self._ids.shape[1]

    def _start_again(self, rows: list[Tokenised], histories: np.ndarray) -> None:
        """Empty the cache, except for a long opening that these or earlier histories share."""
        shared = shared_length([self._ids[0].tolist(), *histories.tolist()])
        if shared < _SHORTEST_OPENING and (histories != histories[0]).any():
            shared = shared_length(histories.tolist())
        self._forget()
        for ids, cache in self._openings:
            if np.array_equal(histories[:, : ids.shape[1]], ids.repeat(len(rows), axis=0)):
                self._cache, self._ids = fork(cache, 1), ids
                return
        if shared >= _SHORTEST_OPENING and all(row.picture is None for row in rows):
            self._extend(rows[:1], histories[:1, :shared])
            self._openings = [(self._ids, fork(self._cache, 1)), *self._openings][:_OPENINGS_KEPT]

    def _extend(self, rows: list[Tokenised], ids: np.ndarray) -> None:
        start, end = self._ids.shape[1], ids.shape[1]
        if end > start:
            with self._growing_to(ids) as cache:
                self.model.decoder.read(self.model.embed(rows, start, end, None), cache)

    @contextmanager
    def _growing_to(self, ids: np.ndarray) -> Iterator[Any]:
        cache = self._cache if len(ids) == len(self._ids) else fork(self._cache, len(ids))
        self._forget()  # If the pass fails halfway, no half-grown cache is left to trust.
        yield cache
        self._cache, self._ids = cache, ids

    def _forget(self) -> None:
        self._cache = self.model.decoder.new_cache()
        self._ids = np.empty((1, 0), dtype=np.int64)

    def _stop_ids(self, prompt: Prompt) -> set[int]:
        """The tokens that end a reply, and the one that ends a thought if the prompt opens one."""
        chat, marks = self.model.chat, self.model.chat.template.marks
        configured = self.model.network.generation_config.eos_token_id
        stops = {*np.ravel(configured).tolist(), chat.tokenizer.eos_token_id}
        if prompt.thinks and prompt.thought is None and marks is not None:
            stops.add(chat.first_id(marks.closing))
        return stops - {None}


def _answers(prompts: Sequence[Prompt]) -> tuple[str, str]:
    (shared,) = {prompt.answers for prompt in prompts}
    return shared
