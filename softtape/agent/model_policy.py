"""A language model as a policy: it may write a note, and then it answers long or flat."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy.special import expit

from softtape.agent.observation import Choices, Observation
from softtape.agent.prompts import PromptBuilder
from softtape.agent.settings import AgentSettings
from softtape.errors import require
from softtape.llm.prompt import Answer, LanguageModel, Picture, Sampling

if TYPE_CHECKING:
    from softtape.channel.channel import Channel

_NOTE_STREAM = 1


@dataclass(kw_only=True)
class ModelPolicy:
    model: LanguageModel
    context: PromptBuilder
    settings: AgentSettings
    channel: "Channel | None" = None
    offset: float = 0.0

    def __call__(self, seen: Observation) -> Choices:
        pictures = self.context.pictures(seen)
        records: dict[str, Any] = {}
        tokens = None
        if self.channel is not None and self.channel.adapter is not None:
            tokens = self.channel.soft_tokens(seen.prices)
            if not self.channel.adapter.free:
                records["word_weights"] = self.channel.word_weights(seen.prices).cpu().numpy()
        if self.context.shows_chart:
            records["chart_hash"] = _texts(picture_hash(picture) for picture in pictures if picture)

        written, notes = [Answer()] * len(seen), None
        if self.context.notes is not None:
            asked = self.context.prompts(seen, pictures, writing=True)
            written = self.model.write(
                asked,
                max_tokens=self.settings.note_tokens,
                tokens=tokens,
                sampling=self._sampling(seen, _NOTE_STREAM),
            )
            notes = [" ".join((note.text or "").split()) for note in written]
            records["note_prompt"] = _texts(map(str, asked))
            records["note"] = _texts(note or None for note in notes)

        prompts = self.context.prompts(seen, pictures, new_notes=notes)
        answers = [
            Answer(failure=f"no note: {note.failure}") if note.failure else answer
            for note, answer in zip(
                written,
                self.model.decide(prompts, tokens=tokens, sampling=self._sampling(seen)),
                strict=True,
            )
        ]
        logits = np.array([answer.logit for answer in answers], dtype=float)
        parsed = np.array([answer.is_long for answer in answers], dtype=float)
        actions = np.where(np.isnan(logits), parsed, self._choose(logits - self.offset, seen))
        records |= {
            "logit": logits,
            "p_long": expit(logits - self.offset),
            "answer_mass": np.array([answer.mass for answer in answers], dtype=float),
            "reply": _texts(answer.text for answer in answers),
            "failure": _texts(answer.failure for answer in answers),
            "prompt": _texts(map(str, prompts)),
        }
        return Choices(actions, records)

    def logits(self, examples: Iterable[Observation]) -> np.ndarray:
        """The model's logits, before the offset: what an offset is fitted on."""
        logits = np.concatenate([self(seen).records["logit"] for seen in examples])
        require(
            np.isfinite(logits).mean() >= 0.5,
            "No threshold can be fitted: the model gives no log-probabilities for Long and Flat.",
        )
        return logits[~np.isnan(logits)]

    def _choose(self, logits: np.ndarray, seen: Observation) -> np.ndarray:
        if self.settings.decoding == "greedy":
            return logits > 0
        chances = expit(logits / self.settings.temperature)
        # With two answers, the nucleus is the likelier one alone once that reaches top_p.
        settled = np.maximum(chances, 1 - chances) >= self.settings.top_p
        return np.where(settled, logits > 0, seen.uniforms() < chances)

    def _sampling(self, seen: Observation, stream: int = 0) -> Sampling | None:
        if self.settings.decoding == "greedy":
            return None
        return Sampling(
            temperature=self.settings.temperature,
            top_p=self.settings.top_p,
            seeds=seen.seeds(stream).tolist(),
        )


def picture_hash(picture: Picture) -> str:
    return hashlib.sha256(picture.pixels.tobytes()).hexdigest()[:16]


def _texts(values: Iterable[str | None]) -> pl.Series:
    return pl.Series(list(values), dtype=pl.String)
