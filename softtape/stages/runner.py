"""The one runner: it orders stages, runs equal ones once, and says how long is left.

Stages run in this process, or side by side in a process for each device.
"""

import multiprocessing
import os
import shutil
import signal
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple, Protocol

from softtape import progress
from softtape.errors import SofttapeError, SofttapeWarning, blaming, noting_warnings, warn
from softtape.io.files import atomic
from softtape.io.run_folder import RunFolder
from softtape.runtime import Hardware, Runtime

START_METHOD = "spawn"  # A forked process could not use CUDA.


class Trial(NamedTuple):
    """What a short try of a job found."""

    seconds: float  # the expected time of the whole job
    result: Any = None  # for the trials of the stages that need it
    findings: dict[str, str] | None = None


class Job(Protocol):
    """All that a stage's result depends on. `needed` are the earlier stages' results."""

    @property
    def is_slow(self) -> bool:
        """Whether it trains a network, or asks a language model about many decisions."""

    def is_done(self, folder: Path) -> bool: ...

    def run(self, folder: Path, runtime: Runtime, *needed: Any) -> Any:
        """Do the job, going on from whatever `folder` holds of it, and return its result."""

    def load(self, folder: Path) -> Any:
        """The result of an earlier run."""

    def files_to_copy(self, folder: Path) -> Sequence[Path]:
        """What an equal stage gets in its own folder. The file that marks it done comes last."""

    def trial(self, folder: Path, runtime: Runtime, sharing: int, *needed: Any) -> Trial:
        """Try a little of the job on one device. In the real run, `sharing` devices share it."""


@dataclass(frozen=True)
class Stage:
    """Stages are equal if their jobs are, and so are the stages that they need.

    Attributes:
        title: Such as "Fine-tuning channel". It is the same in each seed and fold.
        label: Which seed and fold, if there are several.
    """

    job: Job
    folder: Path = field(compare=False)
    title: str = field(compare=False)
    needs: tuple["Stage", ...] = ()
    label: str = field(default="", compare=False)

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.title, self.label]))


class Pipeline:
    """Runs stages in the order given, and equal stages only once.

    Of equal stages, the one whose folder holds the most work stands for all. So it does not matter
    in which order variants were added to a study. `expected` gives the seconds that a stage of each
    title should take, where a trial has measured that.
    """

    def __init__(
        self, stages: Sequence[Stage], expected: Mapping[str, float] | None = None
    ) -> None:
        self._expected = expected or {}
        self._given, self.stages = list(stages), list[Stage]()
        for stage in stages:
            if stage not in self.stages:
                alike = (other for other in stages if other == stage)
                self.stages.append(max(alike, key=_progress_of))
        self._results: dict[Path, Any] = {}

    def folder(self, stage: Stage) -> Path:
        """Where this stage's work lies."""
        return self.stages[self.stages.index(stage)].folder

    def result(self, stage: Stage) -> Any:
        """What the stage returned. One that ran earlier or elsewhere is read from its folder."""
        if (folder := self.folder(stage)) not in self._results:
            self._results[folder] = stage.job.load(folder)
        return self._results[folder]

    def run(self, run: RunFolder, runtime: Runtime, *, at_once: int = 1) -> "Pipeline":
        """Record the run, and do the stages that are not done, `at_once` at a time."""
        due = [stage for stage in self.stages if not stage.job.is_done(stage.folder)]
        if due:
            run.require_same_release()
        runtime.barrier()  # All processes agree on what is due before any writes.
        run.claim()
        if at_once > 1 and due:
            self._run_side_by_side(due, runtime.hardware, at_once)
        else:
            self._run_here(due, runtime)
        runtime.write(self._copy_to_equal_stages)
        return self

    def _run_here(self, stages: Sequence[Stage], runtime: Runtime) -> None:
        clock, is_alone = _Clock(stages, self._expected), len(self.stages) == 1
        with nullcontext() if is_alone else progress.as_part_of(clock.time_left):
            for stage in stages:
                clock.start(stage, announce=not is_alone)
                with blaming(None if is_alone else str(stage)):
                    needed = map(self.result, stage.needs)
                    self._results[stage.folder] = stage.job.run(stage.folder, runtime, *needed)
                clock.finish(stage)

    def _run_side_by_side(self, stages: Sequence[Stage], hardware: Hardware, devices: int) -> None:
        """Give each device a process, and each idle process the first stage that can begin."""
        import torch

        from softtape.llm.local.loading import unload_model

        unload_model()  # The copy that was checked would take the first worker's memory.
        torch.cuda.empty_cache()
        count = min(devices, len(stages))
        clock, waiting = _Clock(stages, self._expected, count), list(stages)
        running: dict[Future, tuple[Stage, ProcessPoolExecutor]] = {}
        with _workers(count, hardware) as idle:
            while waiting or running:
                unfinished = [*waiting, *(stage for stage, _ in running.values())]
                ready = [s for s in waiting if not any(need in unfinished for need in s.needs)]
                for stage in ready[: len(idle)]:
                    waiting.remove(stage)
                    clock.start(stage)
                    worker, needs = idle.pop(), [(s.job, self.folder(s)) for s in stage.needs]
                    running[worker.submit(_work, stage.job, stage.folder, needs)] = stage, worker
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    stage, worker = running.pop(future)
                    with blaming(str(stage)):
                        for doubt in _outcome(future):
                            warn(doubt)
                    clock.finish(stage)
                    idle.append(worker)

    def _copy_to_equal_stages(self) -> None:
        for stage in self._given:
            for file in stage.job.files_to_copy(self.folder(stage)):
                if not (stage.folder / file.name).exists():
                    with atomic(stage.folder / file.name) as partial:
                        shutil.copyfile(file, partial)


def _progress_of(stage: Stage) -> tuple[bool, bool]:
    return stage.job.is_done(stage.folder), stage.folder.exists()


class _Clock:
    """Announces each stage, and estimates the time left from trials and from finished stages."""

    def __init__(
        self, stages: Sequence[Stage], expected: Mapping[str, float], at_once: int = 1
    ) -> None:
        self._left, self._total, self._at_once = list(stages), len(stages), at_once
        self._started: dict[Path, float] = {}
        self._seconds = defaultdict(list, {title: [each] for title, each in expected.items()})

    def start(self, stage: Stage, *, announce: bool = True) -> None:
        self._started[stage.folder] = time.monotonic()
        if announce:
            line, left = f"[{len(self._started)}/{self._total}] {stage}.", self.time_left()
            progress.remark(f"{line} {left.capitalize()}." if left else line)

    def finish(self, stage: Stage) -> None:
        self._left = [other for other in self._left if other is not stage]
        for kind in _kinds(stage):
            self._seconds[kind].append(time.monotonic() - self._started[stage.folder])

    def time_left(self, in_this_stage: float | None = None) -> str:
        """The time left, as text. It is a lower bound until each kind of stage has been timed."""
        now, stages = time.monotonic(), self._left
        spent = [now - self._started.get(stage.folder, now) for stage in stages]
        usual = {kind: mean(times) for kind, times in dict(self._seconds).items() if times}
        for stage, seconds in zip(stages, spent, strict=True):
            if seconds and in_this_stage is not None:
                usual = dict.fromkeys(_kinds(stage), seconds + in_this_stage) | usual
        lengths = [next((usual[k] for k in _kinds(s) if k in usual), None) for s in stages]
        left = [
            max(length - seconds, 0)
            for length, seconds in zip(lengths, spent, strict=True)
            if length is not None
        ]
        seconds = max([sum(left) / self._at_once, *left])
        bound = "over " if None in lengths else ""
        return f"in all: {bound}{timedelta(seconds=round(seconds))} left" if seconds >= 1 else ""


def _kinds(stage: Stage) -> tuple[str, str]:
    """The keys under which a stage's time is kept: its title, and then its kind of job."""
    return stage.title, type(stage.job).__name__ if stage.job.is_slow else "quick"


@contextmanager
def _workers(count: int, hardware: Hardware) -> Iterator[list[ProcessPoolExecutor]]:
    """Start workers that exit as soon as this process stops, because its pipe to them closes.

    Otherwise they would go on writing into a folder that a resumed study has taken over.
    """
    context = multiprocessing.get_context(START_METHOD)
    lifeline, held = context.Pipe(duplex=False)
    with ExitStack() as stack:
        stack.enter_context(lifeline)
        stack.enter_context(held)
        workers = [
            stack.enter_context(
                ProcessPoolExecutor(1, context, _set_up, (device, count, lifeline, hardware))
            )
            for device in range(count)
        ]
        try:
            yield workers
        except BaseException:
            held.close()
            raise


_worker: dict[str, Runtime] = {}


def _set_up(device: int, devices: int, lifeline: Connection, hardware: Hardware) -> None:
    def end_with_parent() -> None:
        multiprocessing.connection.wait([lifeline])
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    progress.mute()
    warnings.simplefilter("ignore", SofttapeWarning)
    if hardware.accelerator != "cpu":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", str(device)).split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible[min(device, len(visible) - 1)]
    import torch

    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // devices))
    _worker["runtime"] = Runtime(hardware)


def _work(job: Job, folder: Path, needs: Sequence[tuple[Job, Path]]) -> list[str]:
    """Run a job in a worker, and return its warnings for the parent to give."""
    with noting_warnings() as doubts:
        job.run(folder, _worker["runtime"], *(earlier.load(at) for earlier, at in needs))
        return doubts


def _outcome(future: "Future[list[str]]") -> list[str]:
    try:
        return future.result()
    except BrokenProcessPool as error:
        raise SofttapeError(
            "Its process died, perhaps for lack of memory. Lower --devices, and run the same "
            "command: it resumes from what is saved."
        ) from error
