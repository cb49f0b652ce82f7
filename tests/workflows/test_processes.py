"""Killed and resumed, or spread over processes, a run gives what an unbroken one does."""

import os
import socket
import subprocess
import sys

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from safetensors.torch import load_file

from softtape.agent import rollout
from softtape.curves import read_metrics
from tests.commands import results, run, run_until_killed
from tests.report.figures import undrawn


def test_a_study_killed_at_each_stage_ends_with_the_same_weights_and_results(
    study_arguments, study, tmp_path
):
    arguments = [*study_arguments, "--out", tmp_path]
    run_until_killed("softtape_encoder.batches.EncoderDataModule.batch", 4, *arguments)
    assert len(read_metrics(tmp_path / "encoder")) == 2
    run_until_killed("softtape_adapter.signed._ridge", 1, *arguments)
    run_until_killed("softtape_adapter.batches.AdapterDataModule.batch", 6, *arguments)
    assert len(read_metrics(tmp_path / "adapter")) == 4
    for stage, call in [
        ("softtape.agent.rollout._Watch.__call__", 3),
        ("softtape.probes.reading._score", 20),
        ("softtape_encoder.targets.fit_ridge", 2),
        ("softtape.report.page.render", 2),
    ]:
        run_until_killed(stage, call, *arguments)
    run(*arguments)
    assert results(tmp_path) == results(study)
    for stage, name in (("encoder", "encoder.safetensors"), ("adapter", "channel.safetensors")):
        torch.testing.assert_close(
            *(load_file(out / stage / name) for out in (study, tmp_path)), atol=0, rtol=0
        )
        assert read_metrics(tmp_path / stage).equals(read_metrics(study / stage))


@undrawn
def test_a_killed_rollout_loses_only_its_batch_in_flight(study, bars, tmp_path, monkeypatch):
    switches = [
        "--see=text",
        "--notes=1",
        "--note_tokens=3",
        "--account=ledger",
        "--decoding=sampled",
    ]
    arguments = [
        "eval",
        "--bars",
        bars,
        "--adapter",
        study / "adapter",
        *switches,
        "--micro_batch=2",
    ]
    run(*arguments, "--out", tmp_path / "unbroken")
    run_until_killed(
        "softtape.agent.rollout._Watch.__call__", 8, *arguments, "--out", tmp_path / "killed"
    )
    played, original = [], rollout.play_batch
    monkeypatch.setattr(
        rollout,
        "play_batch",
        lambda days, *a, **k: played.append(len(days)) or original(days, *a, **k),
    )
    run(*arguments, "--out", tmp_path / "killed", "--micro_batch=3")
    assert played == [3, 1]
    tables = [
        pl.read_parquet(tmp_path / name / "decisions.parquet") for name in ("unbroken", "killed")
    ]
    assert_frame_equal(*tables, abs_tol=1e-4)


def two_devices():
    return [[sys.executable, "-m", "softtape"]], ["--devices=2"]


def two_nodes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master_addr=127.0.0.1", f"--master_port={free.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", *address]
    return [[*torchrun, f"--node_rank={node}", "-m", "softtape"] for node in (0, 1)], []


@pytest.mark.parametrize("launcher", [two_devices, two_nodes])
def test_two_processes_give_the_losses_gradients_and_decisions_of_one(
    study_arguments, study, tmp_path, launcher
):
    starts, flags = launcher()
    arguments = [*map(str, study_arguments), *flags, f"--out={tmp_path}", "--micro_batch=2"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    processes = [subprocess.Popen([*start, *arguments], env=environment) for start in starts]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0] * len(starts)
    finally:
        for process in processes:
            process.kill()
    for stage in ("encoder", "adapter"):
        # The curves hold each loss and the gradient's norm, and the optimiser holds the rest.
        assert_frame_equal(
            read_metrics(tmp_path / stage), read_metrics(study / stage), rel_tol=2e-3
        )
        saved = [
            torch.load(out / stage / "checkpoint.pt", weights_only=True)
            for out in (study, tmp_path)
        ]
        means = [
            torch.cat(
                [
                    state["exp_avg" if stage == "encoder" else "moments"].flatten()
                    for state in one["optimizer_states"][0]["state"].values()
                ]
            )
            for one in saved
        ]
        assert (means[0] - means[1]).norm() < 2e-3 * means[0].norm()
    tables = [pl.read_parquet(out / "arms/channel/decisions.parquet") for out in (study, tmp_path)]
    assert_frame_equal(*tables, abs_tol=1e-3)
