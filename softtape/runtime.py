"""Hardware and processes: a CPU, one GPU, several GPUs, or several machines.

torch and Lightning are imported only once a device is asked for, so a rule plays without them.
"""

import copy
import logging
import os
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from softtape import progress
from softtape.errors import require, warn
from softtape.settings import Settings, require_at_least, setting

if TYPE_CHECKING:
    import torch
    from lightning.fabric import Fabric

Piece = TypeVar("Piece")

# Lightning starts further processes by rerunning the program, which is safe only for our commands.
IN_COMMAND = ContextVar("in_command", default=False)
# CUDA may make the host wait for a larger copy, unless it starts from pinned memory.
_MOST_UNPINNED_BYTES = 1 << 16
_WRITING, _WRITTEN = "writing", "written"


class Hardware(Settings):
    accelerator: Literal["auto", "cpu", "cuda", "mps"] = setting("auto", resume_safe=True)
    """Where to compute. With auto, CUDA is tried first, then Apple's MPS, then the CPU."""
    devices: int = setting(1, resume_safe=True)
    """How many GPUs, or CPU processes, to use on this machine, each with a copy of the model.
    They share each batch, or take a stage each in a study of several seeds or folds. Under
    torchrun or srun, the launcher sets the number."""
    device_map: Literal["auto", "balanced", "sequential"] | None = setting(None, resume_safe=True)
    """Spread one copy of the model over all the GPUs, for a model that fits on none alone."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The networks' number type. auto is bfloat16 on a CUDA GPU that has it, or else float32.
    The days recipe pretrains in float32 either way."""
    quantize: Literal["4bit", "8bit"] | None = None
    """Load the frozen model's weights in 4 or 8 bits, with bitsandbytes. That changes its answers,
    so a channel must be played as it was trained."""
    hub_kernels: bool = setting(False, resume_safe=True)
    """Let transformers download faster GPU kernels from the Hugging Face Hub, and run that code."""
    workers: int = setting(0, resume_safe=True)
    """How many workers prepare training batches for each device. Pretraining uses them only where
    it streams its bars."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "devices")
        require_at_least(0, self, "workers")


class Runtime:
    """This process's device, and its place among the processes of one run.

    Training and rollouts share one process group, which starts when it is first needed. A
    workflow's runtime `announces` its device when that is first needed, before any work on it.
    """

    def __init__(self, hardware: Hardware | None = None, *, announces: bool = False) -> None:
        # The copies that `with_hardware` makes share this cache, so the device is named once.
        self._announce = cache(_announce) if announces else None
        self.hardware = hardware = hardware or Hardware()
        self.workers = hardware.workers
        self._launcher = launcher_variables()
        self.nodes = int(self._launcher.get("GROUP_WORLD_SIZE", 1))
        self.size = self.nodes * int(self._launcher.get("LOCAL_WORLD_SIZE", hardware.devices))
        require(
            self.size == 1 or IN_COMMAND.get() or self._launcher,
            f"devices={hardware.devices} would run this whole program again in each process. "
            "Start your script with torchrun, or use the softtape command.",
        )
        require(
            self.size == 1 or not hardware.device_map,
            "--device_map gives all the GPUs to one process. Start only one, with --devices 1.",
        )

    @property
    def rank(self) -> int:
        return 0 if self.size == 1 else self._fabric.global_rank

    @cached_property
    def device(self) -> "torch.device":
        import torch

        if self.size > 1:
            return self._fabric.device
        if self.accelerator != "cuda":
            return torch.device("cpu" if self.accelerator == "cpu" else "mps:0")
        # A user's own Lightning Trainer runs the program once for each GPU, and sets this variable.
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))

    @cached_property
    def dtype(self) -> "torch.dtype":
        import torch

        precision, is_cuda = self.hardware.precision, self.accelerator == "cuda"
        half = precision == "bfloat16" or (
            precision == "auto" and is_cuda and torch.cuda.is_bf16_supported(False)
        )
        return torch.bfloat16 if half else torch.float32

    def with_hardware(self, hardware: Hardware) -> "Runtime":
        """The same processes and devices, with another precision or way of loading the model."""
        if self.size > 1:
            self.start()  # so that the copy has this process group, and starts none of its own
        other = copy.copy(self)
        other.hardware, other.workers = hardware, hardware.workers
        vars(other).pop("dtype", None)
        return other

    def one_device(self) -> "Runtime":
        """Check that all the devices asked for exist, and return a runtime that uses only one."""
        _ = self.accelerator
        return Runtime(replace(self.hardware, devices=1))

    def start(self) -> None:
        """Check the devices and start the other processes now, before anything is written."""
        _ = self.device

    def barrier(self) -> None:
        if self.size > 1:
            self._fabric.barrier()

    def write(self, writer: Callable[[], object]) -> None:
        """Call `writer` on rank zero alone. All processes wait for each other before and after."""
        self.barrier()
        if self.rank == 0:
            writer()
        while self.size > 1 and self._fabric.broadcast(_WRITTEN) != _WRITTEN:
            pass

    def with_heartbeat(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """Yield `pieces` to a slow writer in `write`, signalling the other processes at each.

        They would otherwise give up waiting after 30 minutes, as they do for any collective.
        """
        for piece in pieces:
            if self.size > 1:
                self._fabric.broadcast(_WRITING)
            yield piece

    def require_shareable(self, count: int, flag: str) -> None:
        require(
            count % self.size == 0,
            f"{flag} is {count}, which {self.size} processes cannot share evenly.",
        )

    @cached_property
    def accelerator(self) -> str:
        """The kind of device, checked against what this machine has. No process is started."""
        import torch

        asked, devices = self.hardware.accelerator, self.size // self.nodes
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        has_mps = torch.backends.mps.is_available() and self.size == 1
        kind = ("cuda" if gpus else "mps" if has_mps else "cpu") if asked == "auto" else asked
        remedy = "Lower --devices, or pass --accelerator cpu."
        if srun_tasks() > 1:
            remedy = "Every task must see its node's GPUs: ask SLURM for them by --gpus-per-node."
        require(
            kind != "cuda" or devices <= gpus,
            f"{devices} CUDA device(s) asked for, and this machine has {gpus}. {remedy}",
        )
        require(kind != "mps" or has_mps, "--accelerator mps needs an Apple GPU, and --devices 1.")
        require(kind == "cuda" or not self.hardware.device_map, "--device_map needs CUDA GPUs.")
        if self._announce:
            self._announce(kind, gpus if self.hardware.device_map else self.size, asked == "auto")
        return kind

    @cached_property
    def _fabric(self) -> "Fabric":
        """Start the other processes, each of which runs the command again, or join a launcher's."""
        from lightning.fabric import Fabric

        os.environ.update(self._launcher)
        with quiet("lightning"):
            fabric = Fabric(
                accelerator=self.accelerator,
                devices=self.size // self.nodes,
                num_nodes=self.nodes,
                strategy="ddp",
                plugins=cluster_environment(),
            )
            fabric.launch()  # This also divides the machine's threads among the processes.
        return fabric


def _announce(kind: str, count: int, by_default: bool) -> None:
    import torch

    name = torch.cuda.get_device_name() if kind == "cuda" else {"cpu": "CPU"}.get(kind, "Apple GPU")
    progress.remark(f"Device: {name}." if count == 1 else f"Devices: {count} x {name}.")
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if kind == "cpu" and by_default and not is_hidden and shutil.which("nvidia-smi"):
        cause = "torch was built without CUDA"
        if torch.version.cuda:
            cause = f"torch finds no GPU that runs CUDA {torch.version.cuda}: see nvidia-smi"
        warn(
            f"This machine has NVIDIA's driver, but {cause}. The work goes to the CPU, which "
            "--accelerator cpu chooses without this warning."
        )


def launcher_variables() -> dict[str, str]:
    """This process's place in torchrun's terms, if torchrun or SLURM's srun started it."""
    names = ("LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE")
    if names[0] in os.environ:
        return {name: os.environ[name] for name in names if name in os.environ}
    if (tasks := srun_tasks()) == 1:
        return {}
    slurm = {name.removeprefix("SLURM_"): value for name, value in os.environ.items()}
    nodes = int(slurm.get("STEP_NUM_NODES", 1))
    require(
        tasks % nodes == 0 and "," not in slurm.get("STEP_TASKS_PER_NODE", ""),
        "srun must start as many tasks on each node. Give it --ntasks-per-node.",
    )
    from lightning.fabric.plugins.environments import SLURMEnvironment

    first = SLURMEnvironment.resolve_root_node_address(slurm.get("STEP_NODELIST", ""))
    port = 15000 + (10 * int(slurm.get("JOB_ID", 0)) + int(slurm.get("STEP_ID", 0))) % 15000
    return {
        "WORLD_SIZE": str(tasks),
        "GROUP_WORLD_SIZE": str(nodes),
        "LOCAL_WORLD_SIZE": str(tasks // nodes),
        "RANK": slurm["PROCID"],
        "GROUP_RANK": slurm.get("NODEID", "0"),
        "LOCAL_RANK": slurm["LOCALID"],
        "MASTER_ADDR": os.environ.get("MASTER_ADDR", first if nodes > 1 else "127.0.0.1"),
        "MASTER_PORT": os.environ.get("MASTER_PORT", str(port)),
    }


def srun_tasks() -> int:
    """How many copies of this program srun started.

    SLURM_NTASKS would not do: a batch script has it too, where one process runs. And of the tasks
    of `srun --pty`, only one has the user's shell.
    """
    is_shell = "SLURM_PTY_PORT" in os.environ
    return 1 if is_shell else int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def cluster_environment() -> Any:
    """Pick Lightning's environment. Its SLURM one would refuse `srun -n`, and requeue jobs."""
    from lightning.fabric.plugins import environments

    if launcher_variables():
        return environments.TorchElasticEnvironment()
    return environments.LightningEnvironment()


def to_device(tensor: "torch.Tensor", device: "torch.device") -> "torch.Tensor":
    """Copy without waiting for the GPU's queue to empty. Only CUDA makes that safe."""
    if device.type == "cuda" and tensor.is_cpu and tensor.nbytes > _MOST_UNPINNED_BYTES:
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")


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

    gpus = [device] if device is not None and device.type != "cpu" else []
    forked = torch.random.fork_rng(gpus, device_type=gpus[0].type if gpus else "cuda")
    dtype = torch.get_default_dtype()
    with forked, torch.inference_mode(False), torch.enable_grad():
        if seed is not None:
            seed_torch(seed, device)
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


def seed_torch(seed: int, device: "torch.device | None") -> None:
    """Seed the CPU's generator and this device's. `torch.manual_seed` would seed every GPU's."""
    import torch

    torch.default_generator.manual_seed(seed)
    if device is not None and device.type == "mps":
        torch.mps.manual_seed(seed)
    elif device is not None and device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
