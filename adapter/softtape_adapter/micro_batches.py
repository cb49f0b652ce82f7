"""Which prompts pass through the model together, and how many at once.

A GPU's micro-batches fill its free memory. Any other device's are sized by tokens alone, so that
a run on a CPU repeats exactly.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch

from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.memory import peak_bytes, rows_within
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.prompt import Prompt
from softtape_adapter.settings import Finetune

# Each pair holds the value for a CPU, and then that for a GPU.
_MOST_TOKENS = (2048, 16384)  # A larger micro-batch gains no speed.
_PASS_TOKENS = (64, 1024)  # One more pass costs about as much as this many tokens of padding.


class MicroBatch(NamedTuple):
    rows: list[int]
    recomputes: bool  # whether the backward pass runs each layer again


class _Extent(NamedTuple):
    """A prompt's size in tokens. Only those after `history` keep activations."""

    history: int
    text: str  # of the history
    length: int
    row: int


class MicroBatches:
    """Cuts a step's prompts into micro-batches, unless the settings give their size."""

    def __init__(self, model: FrozenModel, settings: Finetune) -> None:
        self._model, self._settings = model, settings
        self._keeps_history = settings.method != "lora"
        self._is_gpu = model.device.type not in ("cpu", "mps")
        self._tried: dict[tuple[int, ...], tuple[float, int, int]] = {}

    def new_reader(self) -> PrefixCachedLM:
        return PrefixCachedLM(self._model, keep_history=self._keeps_history)

    def __call__(self, prompts: Sequence[Prompt], tokens: torch.Tensor | None) -> list[MicroBatch]:
        settings, parts = self._settings, []
        room = None if settings.micro_batch else self._model.room()
        for group in self._alike(prompts):
            size = _MOST_TOKENS[self._is_gpu] / _width(group)
            recomputes = settings.activation_checkpointing
            if room is not None:
                each = self._bytes_a_row(group, prompts, tokens, recomputes)
                if 2 * each > room and not recomputes:
                    each, recomputes = self._bytes_a_row(group, prompts, tokens, True), True
                size = min(size, room / each)
            count, rows = settings.micro_batch or rows_within(size), [own.row for own in group]
            parts += [
                MicroBatch(rows[at : at + count], recomputes) for at in range(0, len(rows), count)
            ]
        return parts

    def _alike(self, prompts: Sequence[Prompt]) -> list[list[_Extent]]:
        """Histories of one length go together, and so do others whose padding costs little."""
        reader, by_length = self.new_reader(), defaultdict(list)
        for number, (prompt, row) in enumerate(zip(prompts, reader.encode(prompts), strict=True)):
            own = _Extent(reader.history_end([row]), prompt.history, len(row.ids), number)
            by_length[row.picture is not None, own.history or own.length].append(own)

        def padding(group: list[_Extent]) -> float:
            padded = len(group) * _width(group) - sum(own.length - own.history for own in group)
            # Prompts that branch from one history have it padded only once.
            lanes = len({own.text for own in group}) if reader.reads_steps_together else len(group)
            return padded * lanes / len(group)

        groups: dict[bool, list[list[_Extent]]] = defaultdict(list)
        for (has_picture, _), group in sorted(by_length.items()):
            last = groups[has_picture][-1] if groups[has_picture] else []
            apart = padding(group) + _PASS_TOKENS[self._is_gpu]
            if last and padding(last + group) <= padding(last) + apart:
                last += group
            else:
                groups[has_picture].append(group)
        return [sorted(group) for kind in groups.values() for group in kind]

    def _bytes_a_row(
        self,
        group: list[_Extent],
        prompts: Sequence[Prompt],
        tokens: torch.Tensor | None,
        recomputes: bool,
    ) -> float:
        """The memory that one prompt takes, from a trial of the two that differ most.

        A trial is kept, and serves later groups of about the same size.
        """
        longest = max(reversed(group), key=lambda own: own.length)
        pair = [prompts[group[0].row], prompts[longest.row]]
        length, width = longest.length, _width(group)
        trains = torch.is_grad_enabled()
        kind = (pair[0] == pair[1], pair[0].picture is None, trains, recomputes)
        key = (*kind, length.bit_length(), width.bit_length())

        def trial() -> None:
            own = (
                None
                if tokens is None
                else tokens.detach()[:1].repeat(2, 1, 1).requires_grad_(trains)
            )
            with self._model.recomputing_layers() if recomputes else nullcontext():
                logits = self.new_reader().logits(pair, own)
            if logits.requires_grad:
                weights = [w for w in self._model.network.parameters() if w.requires_grad]
                torch.autograd.grad(logits.sum(), weights if own is None else [own])

        if key not in self._tried:
            self._tried[key] = peak_bytes(trial) / len(pair), length, width
        each, tried_length, tried_width = self._tried[key]
        return each * max(length / tried_length, width / tried_width, 1)


def _width(group: list[_Extent]) -> int:
    return max(own.length for own in group) - min(own.history for own in group)
