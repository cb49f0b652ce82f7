"""Run a study's stages, here or side by side on several devices, and say how long is left."""

import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from multiprocessing.connection import Connection
from statistics import mean
from typing import Any

from softtape import progress
from softtape.data.panel import Panel
from softtape.errors import SofttapeError, SofttapeWarning, noting_warnings, warn
from softtape.runtime import Hardware, Runtime, launcher_variables
from softtape.workflows.experiments.layout import Layout
from softtape.workflows.experiments.settings import StudySettings
from softtape.workflows.experiments.stages import Fold, Stage, folds_of

START_METHOD = "spawn"  # A forked process could not use CUDA.


def stage_runtime(settings: StudySettings, whole: Runtime) -> tuple[Runtime, int]:
    """The runtime of each stage, and how many stages run at once.

    Several runs take a device each, which needs no traffic between devices. One run, or the
    processes of a launcher, share every batch.
    """
    if whole.size == 1 or settings.run_count == 1 or launcher_variables():
        return whole, 1
    one = replace(settings.part(Hardware), devices=1)
    _ = whole.accelerator  # This refuses more GPUs than there are.
    return Runtime(one), whole.size


class Clock:
    """Announces each stage, and estimates the time left from the stages that have finished."""

    def __init__(self, stages: Sequence[Stage], layout: Layout, at_once: int = 1) -> None:
        self._left, self._total = list(stages), len(stages)
        self._layout, self._at_once = layout, at_once
        self._started: dict[Stage, float] = {}
        self._seconds: dict[str, list[float]] = defaultdict(list)

    def start(self, stage: Stage) -> None:
        self._started[stage] = time.monotonic()
        place, left = f"{len(self._started)}/{self._total}", self.time_left()
        progress.remark(f"[{place}] {self.name(stage)}." + f" {left.capitalize()}." * bool(left))

    def finish(self, stage: Stage, seconds: float) -> None:
        self._left = [other for other in self._left if other is not stage]
        for kind in _kinds(stage):
            self._seconds[kind].append(seconds)

    def name(self, stage: Stage) -> str:
        return ", ".join(filter(None, [stage.title, self._layout.label(stage.seed, stage.fold)]))

    def time_left(self, in_this_stage: float | None = None) -> str:
        """It is a lower bound until a stage of each kind has been timed, and empty before any."""
        now, stages = time.monotonic(), self._left
        spent = {stage: now - self._started[stage] for stage in stages if stage in self._started}
        usual = {kind: mean(times) for kind, times in dict(self._seconds).items() if times}
        if in_this_stage is not None:
            usual = {k: s + in_this_stage for e, s in spent.items() for k in _kinds(e)} | usual
        lengths = [next((usual[k] for k in _kinds(s) if k in usual), None) for s in stages]
        left = [
            max(length - spent.get(stage, 0), 0)
            for stage, length in zip(stages, lengths, strict=True)
            if length is not None
        ]
        if not left:
            return ""
        seconds = max(sum(left) / self._at_once, *left)
        bound = "over " if None in lengths else ""
        return f"study: {bound}{timedelta(seconds=round(seconds))} left" if seconds >= 1 else ""


def _kinds(stage: Stage) -> tuple[str, str]:
    """The stages that take about as long: the same in other runs, or else those of its sort."""
    return stage.title, stage.kind if stage.asks_a_network else "quick"


def run_here(
    stages: Sequence[Stage], layout: Layout, folds: Sequence[Fold], runtime: Runtime
) -> None:
    clock = Clock(stages, layout)
    with progress.as_part_of(clock.time_left):
        for stage in stages:
            clock.start(stage)
            with _blaming(stage, clock, layout):
                clock.finish(stage, _timed(stage, folds, runtime))


def run_side_by_side(
    stages: Sequence[Stage], layout: Layout, panel: Panel, settings: StudySettings
) -> None:
    """Give each device a process, and each idle process the first stage that can begin."""
    import torch

    from softtape.llm.local.loading import unload_model

    unload_model()  # The copy that was checked would take the first worker's memory.
    torch.cuda.empty_cache()
    count = min(settings.devices, len(stages))
    clock, waiting = Clock(stages, layout, count), list(stages)
    running: dict[Future, tuple[Stage, ProcessPoolExecutor]] = {}
    with _workers(count, panel, settings) as idle:
        while waiting or running:
            unfinished = {s.folder for s in (*waiting, *(s for s, _ in running.values()))}
            for stage in [s for s in waiting if s.needs not in unfinished][: len(idle)]:
                waiting.remove(stage)
                clock.start(stage)
                worker = idle.pop()
                running[worker.submit(_work, stage)] = stage, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                stage, worker = running.pop(future)
                with _blaming(stage, clock, layout):
                    seconds, doubts = future.result()
                clock.finish(stage, seconds)
                idle.append(worker)
                for doubt in doubts:
                    warn(doubt)


@contextmanager
def _blaming(stage: Stage, clock: Clock, layout: Layout) -> Iterator[None]:
    try:
        yield
    except BrokenProcessPool as error:
        raise SofttapeError(
            f"{clock.name(stage)}: its process died, perhaps for lack of memory. Lower --devices, "
            "and run the same command: it resumes from what is saved."
        ) from error
    except SofttapeError as error:
        if len(layout.runs) == 1 and not stage.variant.is_named:
            raise
        raise SofttapeError(f"{clock.name(stage)}: {error}") from error


def _timed(stage: Stage, folds: Sequence[Fold], runtime: Runtime) -> float:
    start = time.monotonic()
    stage.run(folds, runtime)
    return time.monotonic() - start


@contextmanager
def _workers(
    count: int, panel: Panel, settings: StudySettings
) -> Iterator[list[ProcessPoolExecutor]]:
    """Processes that end at once when this one stops, however it does, as its pipe then closes.

    Otherwise they would go on writing into a folder that a resumed study has taken over.
    """
    context = multiprocessing.get_context(START_METHOD)
    lifeline, held = context.Pipe(duplex=False)
    with ExitStack() as stack:
        stack.enter_context(lifeline)
        stack.enter_context(held)
        workers = [
            stack.enter_context(
                ProcessPoolExecutor(1, context, _set_up, (device, lifeline, panel, settings))
            )
            for device in range(count)
        ]
        try:
            yield workers
        except BaseException:
            held.close()
            raise


_worker: dict[str, Any] = {}


def _set_up(device: int, lifeline: Connection, panel: Panel, settings: StudySettings) -> None:
    def end_with_parent() -> None:
        multiprocessing.connection.wait([lifeline])
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    progress.mute()
    warnings.simplefilter("ignore", SofttapeWarning)
    if settings.accelerator != "cpu":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", str(device)).split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible[min(device, len(visible) - 1)]
    import torch

    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // settings.devices))
    hardware = replace(settings.part(Hardware), devices=1)
    _worker.update(folds=folds_of(panel, settings)[0], runtime=Runtime(hardware))


def _work(stage: Stage) -> tuple[float, list[str]]:
    with noting_warnings() as doubts:
        return _timed(stage, **_worker), doubts
