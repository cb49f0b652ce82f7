"""Time our way and a baseline in turns, after checking that both give the same answer."""

import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import psutil


class Skipped(Exception):
    """A row cannot run here, for the reason given."""


@dataclass(kw_only=True)
class Comparison:
    """One row. `ours` and `baseline` do the same work and return their answers."""

    ours: Callable[[], Any]
    baseline: Callable[[], Any]
    check: Callable[[Any, Any], dict[str, float] | None]
    """Raises unless our answer (first) agrees with the baseline's. It may return how closely."""
    setting: str
    """The sizes, in words."""
    floor: float
    repeats: int = 3
    flops: float | None = None
    """The FLOPs of the matrix products in `ours`, which give its share of the machine's rate."""


def timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """The answer, the seconds taken, and the process's peak resident memory meanwhile, in MB."""
    process, finished = psutil.Process(), threading.Event()
    peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.02):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        start = time.perf_counter()
        answer = work()
        seconds = time.perf_counter() - start
    finally:
        finished.set()
        watcher.join()
    return answer, seconds, max(peak, process.memory_info().rss) / 1e6


def run_command(*arguments: str) -> str:
    """Run softtape in a process of its own, and say how long it took and its peak memory."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "softtape", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"softtape {arguments[0]} failed.")
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return f"{time.perf_counter() - start:.1f} s, {peak_mb:,.0f} MB"


def measure_row(name: str) -> dict[str, Any]:
    try:
        row: Comparison = import_module(f"benchmarks.{name}").compare()
    except Skipped as reason:
        return {"skipped": str(reason)}
    ours, baseline = [], []
    for _ in range(row.repeats):
        answer, *our_cost = timed(row.ours)
        expected, *their_cost = timed(row.baseline)
        agreement = row.check(answer, expected) or {}
        ours.append(our_cost)
        baseline.append(their_cost)
    seconds = statistics.median(cost[0] for cost in ours)
    baseline_seconds = statistics.median(cost[0] for cost in baseline)
    return {
        "ratio": baseline_seconds / seconds,
        "floor": row.floor,
        "seconds": seconds,
        "baseline_seconds": baseline_seconds,
        # From the first turn: later, the allocator still holds what the baseline used.
        "peak_mb": ours[0][1],
        "baseline_peak_mb": baseline[0][1],
        "setting": row.setting,
        **agreement,
    } | ({} if row.flops is None else _share_of_machine(row.flops / seconds))


def _share_of_machine(flops_a_second: float) -> dict[str, float]:
    """Compare a rate with the best that either of torch's libraries gets on a float32 product."""
    import torch

    from softtape.llm.local.cpu_kernels import pack_linear_layers

    size = 2048
    inputs, rates = torch.randn(size, size), []
    layer = torch.nn.Linear(size, size, bias=False).requires_grad_(False)
    for _ in ("default", "packed"):
        rates.append(2 * size**3 / min(timed(lambda: layer(inputs))[1] for _ in range(5)))
        pack_linear_layers(layer)
    return {
        "gflops": flops_a_second / 1e9,
        "default_matmul_gflops": rates[0] / 1e9,
        "best_matmul_gflops": max(rates) / 1e9,
        "share_of_matmul_rate": flops_a_second / max(rates),
    }
