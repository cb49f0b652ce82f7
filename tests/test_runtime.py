"""Which device a run takes, and its place under SLURM."""

import multiprocessing
import os
import socket
import sys
import time
from datetime import timedelta

import lightning.fabric  # noqa: F401
import pytest
import torch

from softtape.errors import SofttapeError, SofttapeWarning
from softtape.progress import is_rank_zero
from softtape.runtime import Hardware, Runtime, launcher_variables

BATCH_SCRIPT = {"SLURM_JOB_ID": "4211", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"}


def task(rank, tasks=8, nodes=2, **more):
    """What srun sets in one of its tasks, as its manual lists it."""
    each = tasks // nodes
    step = {"NUM_TASKS": tasks, "NUM_NODES": nodes, "TASKS_PER_NODE": f"{each}(x{nodes})", "ID": 0}
    own = {"NTASKS": tasks, "PROCID": rank, "LOCALID": rank % each, "NODEID": rank // each}
    own |= {f"STEP_{name}": value for name, value in step.items()}
    own |= {"STEP_NODELIST": "gpu-[07,09-12],big1", **more}
    return BATCH_SCRIPT | {f"SLURM_{name}": str(value) for name, value in own.items()}


@pytest.fixture
def under(monkeypatch):
    return lambda variables: monkeypatch.setattr(os, "environ", dict(variables))


def test_each_task_of_srun_knows_its_place(under):
    under(task(5))
    place = launcher_variables()
    assert [place[name] for name in ("RANK", "GROUP_RANK", "LOCAL_RANK")] == ["5", "1", "1"]
    assert (place["MASTER_ADDR"], Runtime().size, Runtime().nodes) == ("gpu-07", 8, 2)
    assert not is_rank_zero()


@pytest.mark.parametrize("variables", [BATCH_SCRIPT, task(0, PTY_PORT=4000), task(0, 1, 1)])
def test_a_batch_script_or_a_shell_is_one_process(under, variables):
    under(variables)
    assert (Runtime().size, is_rank_zero()) == (1, True)


def test_torchrun_within_srun_has_the_last_word(under):
    under(task(1, 2) | {"RANK": "4", "LOCAL_WORLD_SIZE": "4", "GROUP_WORLD_SIZE": "2"})
    assert (Runtime().size, Runtime().nodes) == (8, 2)


def test_uneven_nodes_and_hidden_gpus_are_explained(under, monkeypatch):
    under(task(0, STEP_TASKS_PER_NODE="6,2"))
    with pytest.raises(SofttapeError, match="--ntasks-per-node"):
        Runtime()
    under(task(0))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(SofttapeError, match="--gpus-per-node"):
        Runtime().start()


def in_two_tasks(work):
    """What `work(runtime)` returns in each of two tasks of srun."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"MASTER_PORT": str(free.getsockname()[1])}
    shared["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    context = multiprocessing.get_context("fork")  # so that neither imports Lightning again
    results = context.Queue()

    def join(rank):
        os.environ.update(shared | task(rank, 2, 1))
        try:
            results.put(work(Runtime(Hardware(accelerator="cpu"))))
        except RuntimeError as error:
            results.put(str(error))

    tasks = [context.Process(target=join, args=(rank,)) for rank in (0, 1)]
    try:
        for each in tasks:
            each.start()
        return {results.get(timeout=120) for _ in tasks}
    finally:
        for each in tasks:
            each.kill()


def test_two_tasks_of_srun_join_one_group():
    def add_up(runtime):
        total = torch.tensor(runtime.rank + 1)
        torch.distributed.all_reduce(total)
        return runtime.rank, int(total)

    assert in_two_tasks(add_up) == {(0, 3), (1, 3)}


def test_a_slow_writer_outlasts_the_time_for_which_processes_wait(tmp_path):
    def write_slowly(runtime):
        def writer():
            for seconds in runtime.with_heartbeat([0.1] * 40):
                time.sleep(seconds)
            (tmp_path / "written").touch()

        runtime.barrier()
        torch.distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=2.5))
        runtime.write(writer)
        return runtime.rank, (tmp_path / "written").exists()

    assert in_two_tasks(write_slowly) == {(0, True), (1, True)}


def test_a_gpu_that_torch_cannot_use_is_warned_of(under, monkeypatch, tmp_path, capsys):
    (tmp_path / "nvidia-smi").touch(0o755)
    under({"PATH": str(tmp_path)})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.warns(SofttapeWarning, match="no GPU that runs CUDA 13.0") as warned:  # noqa: PT031
        Runtime(announces=True).start()
        Runtime(Hardware(accelerator="cpu"), announces=True).start()
    assert len(warned) == 1
    assert capsys.readouterr().err == 2 * "Device: CPU.\n"


def test_a_mac_takes_its_gpu_in_float32(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (Runtime().device.type, Runtime().dtype) == ("mps", torch.float32)
    assert Runtime(Hardware(accelerator="cpu")).device.type == "cpu"
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(SofttapeError, match="needs an Apple GPU"):
        Runtime(Hardware(accelerator="mps")).start()


def test_a_device_map_needs_one_process_and_gpus(under):
    with pytest.raises(SofttapeError, match="needs CUDA GPUs"):
        Runtime(Hardware(accelerator="cpu", device_map="auto")).start()
    under(task(0))
    with pytest.raises(SofttapeError, match="all the GPUs to one process"):
        Runtime(Hardware(device_map="auto"))
