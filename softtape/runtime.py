"""Hardware and processes: a CPU, one GPU, several GPUs, or several machines.

torch and Lightning are imported only once a device is asked for, so a rule plays without them.
"""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from softtape.errors import require
from softtape.settings import Settings, require_at_least, setting

if TYPE_CHECKING:
    import torch
    from lightning.fabric import Fabric

# Lightning starts further processes by running the program again, which only a command can bear.
IN_COMMAND = ContextVar("in_command", default=False)


class Hardware(Settings):
    accelerator: Literal["auto", "cpu", "cuda"] = setting("auto", resume_safe=True)
    """Where to compute. auto takes CUDA if there is any."""
    devices: int = setting(1, resume_safe=True)
    """How many GPUs, or CPU processes, to use on this machine. torchrun's own count replaces it."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The networks' number type. auto is bfloat16 on a GPU that has it, and float32 elsewhere."""
    workers: int = setting(0, resume_safe=True)
    """How many processes prepare training batches for each device."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "devices")
        require_at_least(0, self, "workers")


class Runtime:
    """This process's device, and its place among the processes of one run.

    Training and rollouts share one process group, which starts when it is first needed.
    """

    def __init__(self, hardware: Hardware | None = None) -> None:
        self._hardware = hardware = hardware or Hardware()
        self.workers = hardware.workers
        self.nodes = int(os.environ.get("GROUP_WORLD_SIZE", 1))  # torchrun sets both variables.
        self.size = self.nodes * int(os.environ.get("LOCAL_WORLD_SIZE", hardware.devices))
        require(
            self.size == 1 or IN_COMMAND.get() or "LOCAL_WORLD_SIZE" in os.environ,
            f"devices={hardware.devices} would run this whole program again in each process. "
            "Start your script with torchrun, or use the softtape command.",
        )

    @property
    def rank(self) -> int:
        return 0 if self.size == 1 else self._fabric.global_rank

    @cached_property
    def device(self) -> "torch.device":
        import torch

        if self.size > 1:
            return self._fabric.device
        return torch.device("cuda:0" if self._uses_cuda else "cpu")

    @cached_property
    def dtype(self) -> "torch.dtype":
        import torch

        precision = self._hardware.precision
        half = precision == "bfloat16" or (
            precision == "auto" and self._uses_cuda and torch.cuda.is_bf16_supported(False)
        )
        return torch.bfloat16 if half else torch.float32

    def start(self) -> None:
        """Check the devices and start the other processes now, before anything is written."""
        _ = self.device

    def barrier(self) -> None:
        if self.size > 1:
            self._fabric.barrier()

    def write(self, writer: Callable[[], object]) -> None:
        """Let rank zero write, once all have done reading, and before any reads on."""
        self.barrier()
        if self.rank == 0:
            writer()
        self.barrier()

    def require_shareable(self, count: int, flag: str) -> None:
        require(
            count % self.size == 0,
            f"{flag} is {count}, which {self.size} processes cannot share evenly.",
        )

    def share(self, batch_size: int) -> slice:
        """This process's part of a global batch."""
        each = batch_size // self.size
        return slice(self.rank * each, (self.rank + 1) * each)

    @cached_property
    def _uses_cuda(self) -> bool:
        import torch

        accelerator, devices = self._hardware.accelerator, self.size // self.nodes
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        cuda = accelerator == "cuda" or (accelerator == "auto" and gpus > 0)
        require(
            not cuda or devices <= gpus,
            f"{devices} CUDA device(s) asked for, and this machine has {gpus}. "
            "Lower --devices, or pass --accelerator cpu.",
        )
        return cuda

    @cached_property
    def _fabric(self) -> "Fabric":
        """Start the other processes, each of which runs the command again, or join torchrun's."""
        from lightning.fabric import Fabric

        with quiet("lightning"):
            fabric = Fabric(
                accelerator="cuda" if self._uses_cuda else "cpu",
                devices=self.size // self.nodes,
                num_nodes=self.nodes,
                strategy="ddp",
                plugins=cluster_environment(),
            )
            fabric.launch()  # This also divides the machine's threads among the processes.
        return fabric


def cluster_environment() -> Any:
    """torchrun's or our own. Left to guess, Lightning would expect SLURM to start the processes."""
    from lightning.fabric.plugins import environments

    torchrun = environments.TorchElasticEnvironment
    return torchrun() if torchrun.detect() else environments.LightningEnvironment()


@contextmanager
def quiet(library: str) -> Iterator[None]:
    """Hold back an imported library's log messages below errors, and its warnings, for a while."""
    names = [name for name in logging.root.manager.loggerDict if name.startswith(f"{library}.")]
    loggers = [logging.root.manager.loggerDict[name] for name in names]
    levels = {
        logger: logger.level
        for logger in (logging.getLogger(library), *loggers)
        if isinstance(logger, logging.Logger) and (logger.level or logger.name == library)
    }
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=rf"{library}\.")
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


@contextmanager
def own_torch_state(
    seed: int | None = None, device: "torch.device | None" = None
) -> Iterator[None]:
    """Work in float32, with gradients on and random draws of our own, and restore the caller's."""
    import torch

    gpus = [device] if device is not None and device.type == "cuda" else []
    dtype = torch.get_default_dtype()
    with torch.random.fork_rng(gpus), torch.inference_mode(False), torch.enable_grad():
        if seed is not None:
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu.index].manual_seed(seed)
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)
