"""The one estimator: a short trial of each kind of stage, scaled up to the whole."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from softtape import progress
from softtape.runtime import Runtime
from softtape.stages.runner import Stage


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """For each stage title, the total time of the stages with it, and its trial's peak memory."""

    findings: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int | None] = field(default_factory=dict)


def estimate(
    stages: Sequence[Stage], runtime: Runtime, *, sharing: int = 1, at_once: int = 1
) -> Estimates:
    """Try the first slow stage of each title, and keep nothing.

    Args:
        stages: The stages of a pipeline.
        runtime: The one device to try them on.
        sharing: How many devices will share each batch.
        at_once: How many stages will run side by side.
    """
    slow, found = [stage for stage in stages if stage.job.is_slow], Estimates()
    counts = Counter(stage.title for stage in slow)
    tried: list[tuple[Stage, Any]] = []
    with TemporaryDirectory(prefix="softtape-") as folder:

        def result_of(stage: Stage) -> Any:
            for earlier, result in tried:
                if earlier == stage:
                    return result
            needed = [result_of(need) for need in stage.needs]
            progress.remark(f"Trying: {stage.title.lower()}.")
            _reset_peak_memory()
            trial = stage.job.trial(Path(folder, str(len(tried))), runtime, sharing, *needed)
            tried.append((stage, trial.result))
            found.seconds.setdefault(stage.title, trial.seconds * counts[stage.title] / at_once)
            found.peak_bytes.setdefault(stage.title, _peak_memory())
            for name, finding in (trial.findings or {}).items():
                found.findings.setdefault(name, finding)
            return trial.result

        for stage in slow:
            if stage.title not in found.seconds:
                result_of(stage)
    return found


def _gpus() -> range:
    """The CUDA devices, once this process uses any. A served model needs no torch at all."""
    torch = sys.modules.get("torch")
    return range(torch.cuda.device_count() if torch and torch.cuda.is_initialized() else 0)


def _reset_peak_memory() -> None:
    for gpu in _gpus():
        sys.modules["torch"].cuda.empty_cache()
        sys.modules["torch"].cuda.reset_peak_memory_stats(gpu)


def _peak_memory() -> int | None:
    """The peak bytes on the GPUs since the last reset, or else the process's peak so far."""
    if (torch := sys.modules.get("torch")) is None or (sys.platform == "win32" and not _gpus()):
        return None
    if gpus := _gpus():
        return sum(map(torch.cuda.max_memory_reserved, gpus))
    if torch.backends.mps.is_available() and (held := torch.mps.driver_allocated_memory()):
        return held
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024)
