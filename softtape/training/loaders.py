"""Batches for the Trainer: each is a function of its step, and workers may prepare them ahead."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from softtape.training.settings import Schedule


class _Steps(Dataset):
    def __init__(self, batch_at: Callable[[int], Any]) -> None:
        self._batch_at = batch_at

    def __getitem__(self, index: int) -> Any:
        return self._batch_at(index)


class Spans(LightningDataModule):
    """One epoch is the span of steps up to the next validation."""

    def __init__(
        self,
        batch_at: Callable[[int], Any],
        validation: Sequence[Any],
        schedule: Schedule,
        workers: int,
    ) -> None:
        super().__init__()
        self._steps = _Steps(batch_at)
        self._validation = validation
        self._schedule = schedule
        self._workers = workers

    def train_dataloader(self) -> "DataLoader | _InThreads":
        assert self.trainer is not None
        first = self.trainer.global_step
        span = range(first, min(first + self._schedule.check_every, self._schedule.steps))
        if self._workers and sys.platform != "linux":  # Elsewhere, fork is missing or unsafe.
            return _InThreads(self._steps.__getitem__, span, self._workers)
        return DataLoader(
            self._steps,
            sampler=span,
            batch_size=None,
            collate_fn=_as_is,
            num_workers=self._workers,
            multiprocessing_context="fork" if self._workers else None,  # shares the panel's memory
        )

    def val_dataloader(self) -> DataLoader:
        batches = _Steps(self._validation.__getitem__)
        every = range(len(self._validation))
        return DataLoader(batches, sampler=every, batch_size=None, collate_fn=_as_is)


class _InThreads:
    """A span's batches in order, each prepared by a thread a few steps ahead of its use."""

    def __init__(self, batch_at: Callable[[int], Any], span: range, workers: int) -> None:
        self._batch_at, self._span, self._workers = batch_at, span, workers

    def __len__(self) -> int:
        return len(self._span)

    def __iter__(self) -> Iterator[Any]:
        with ThreadPoolExecutor(self._workers) as pool:
            coming = (pool.submit(self._batch_at, step) for step in self._span)
            ahead = deque(islice(coming, 2 * self._workers))
            while ahead:
                ahead.extend(islice(coming, 1))
                yield ahead.popleft().result()


def _as_is(batch: Any) -> Any:
    return batch
