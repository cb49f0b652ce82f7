"""What a step of the paper's pretraining costs the host: `python -m benchmarks.encoder_host`.

It needs no GPU. The preset runs on the CPU with its own batch, layers and Trainer, but with its
widths and its window cut to two, so that little of a GPU's arithmetic is left. The second run draws
the whole batch and computes only eight of its windows. That leaves the draws, Python, Lightning and
the call of each operation. Neither run can show what the driver takes to launch a kernel.
"""

import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from lightning.pytorch import Callback

from softtape.data.simulator import simulate
from softtape.data.splits import split_by_date
from tests.commands import settings_of

STEPS, WARM_UP = 400, 20
NARROW = ["--pretrain.hidden=2", "--pretrain.expander=2", "--pretrain.window=2"]


class StepClock(Callback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_batch_end(self, *args: Any) -> None:
        self.times.append(time.process_time())


def milliseconds_a_step() -> float:
    flags = ["--config=paper", "--accelerator=cpu", f"--pretrain.steps={STEPS}", *NARROW]
    with tempfile.TemporaryDirectory() as folder:
        settings, clock = settings_of("study", *flags, "--out", folder), StepClock()
        split = split_by_date(simulate(settings.simulation, seed=0).panel(), settings.split)
        settings.pretraining(split, 0).run(Path(folder), settings.runtime(), callbacks=[clock])
    return 1000 * np.diff(clock.times[WARM_UP:]).mean()


def main() -> None:
    print(f"Computing every window: {milliseconds_a_step():.1f} ms of CPU time a step")
    with patch("softtape_encoder.batches.own_share", return_value=slice(0, 8)):
        print(f"Computing eight windows: {milliseconds_a_step():.1f} ms of CPU time a step")


if __name__ == "__main__":
    main()
