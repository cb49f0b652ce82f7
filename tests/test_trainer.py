"""The trainer around a module of one weight, and what it hands to wandb."""

import sys
import threading
from contextlib import nullcontext

import pytest
import torch
import wandb
from lightning.pytorch import LightningModule

from softtape.curves import Logging, check_wandb, read_metrics, wandb_run
from softtape.errors import SofttapeError
from softtape.runtime import Hardware, Runtime
from softtape.trainer import StepData, fit


class Line(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, index):
        self.log("train/batch", batch)
        return (self.weight - batch) ** 2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def train(folder, batch_at, steps, workers=0):
    data, runtime = StepData(steps, workers), Runtime(Hardware(accelerator="cpu"))
    data.batch = batch_at
    fit(
        Line(), data, steps=steps, check_every=steps, runtime=runtime, folder=folder, description=""
    )
    return read_metrics(folder)["train/batch"].to_list()


def test_no_number_is_fetched_from_the_device_at_each_step(tmp_path, monkeypatch):
    fetches, counts = [], []

    def counted(fetch):
        return lambda tensor: fetches.append(1) or fetch(tensor)

    for name in ("item", "tolist", "__float__", "__bool__"):
        monkeypatch.setattr(torch.Tensor, name, counted(getattr(torch.Tensor, name)))
    for steps in (10, 40):
        fetches.clear()
        logged = train(tmp_path / str(steps), lambda step: torch.tensor(step / 2), steps)
        assert logged == [step / 2 for step in range(steps)]
        counts.append(len(fetches))
    assert counts[0] == counts[1]


def test_the_step_that_was_not_finite_is_named_although_it_is_read_later(tmp_path):
    with pytest.raises(SofttapeError, match=r"stopped at step 4: train/batch is not finite"):
        train(tmp_path, lambda step: torch.tensor(torch.nan if step == 3 else 1.0), 20)


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_workers_need_no_fork(tmp_path, monkeypatch, platform):
    makers = set()

    def batch_at(step):
        makers.add(threading.get_ident())
        return torch.tensor(float(step))

    monkeypatch.setattr("softtape.trainer.sys", type("sys", (), {"platform": platform}))
    assert train(tmp_path, batch_at, 9, workers=2) == list(range(9))
    assert makers
    assert threading.get_ident() not in makers


def test_a_login_to_a_self_hosted_wandb_is_found(tmp_path, monkeypatch):
    (tmp_path / "settings").write_text("[default]\nbase_url = http://127.0.0.1:9\n")
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1:9\n  login user\n  password {'a' * 40}\n")
    for name in ("WANDB_API_KEY", "WANDB_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setattr(sys.modules["wandb.sdk.wandb_setup"], "_singleton", None)
    check_wandb(Logging(wandb="online"))
    (tmp_path / "netrc").unlink()
    wandb.teardown()
    with pytest.raises(SofttapeError, match=r"needs a key for http://127\.0\.0\.1:9"):
        check_wandb(Logging(wandb="online"))


def test_a_wandb_run_lasts_as_long_as_its_folder(tmp_path, monkeypatch):
    def start(*, id, dir, **_):
        """As wandb does: it draws any missing id, and names its subfolder by time and id."""
        own = id or f"drawn{len(ids)}"
        (dir / "wandb" / f"run-20260101_00000{len(ids)}-{own}").mkdir(parents=True)
        return nullcontext(own)

    monkeypatch.setattr(wandb, "init", start)
    ids = []
    for micro_batch in (8, 4, 4):
        if len(ids) == 2:
            (tmp_path / "out").rename(tmp_path / "deleted")
        with wandb_run(Logging(wandb="online"), tmp_path / "out", {"micro": micro_batch}) as own:
            ids.append(own)
    assert ids[0] == ids[1] != ids[2]
