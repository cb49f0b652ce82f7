"""The rows of scores.parquet, as arrays of (run, market)."""

import numpy as np
import polars as pl

from softtape.dealer.testbed import Testbed

# Each control, and the arm that it differs from in one way.
_CONTROLS = {
    "ZeroLogPolicy": "ActorOnly",
    "ZeroQ": "ActorOnly",
    "CrossEntropy": "FullLoop",
    "RandomMDP": "FullLoop",
    "Handed": "FullLoop",
    "HandedRandomMDP": "Handed",
}


class ScoreTable:
    def __init__(self, testbed: Testbed, rows: pl.DataFrame) -> None:
        self.testbed, self._protocol = testbed, testbed.protocol
        self._parts = rows.sort("round", "run", "market").partition_by(
            "experiment", "arm", "family", "samples", as_dict=True
        )
        played = {arm for _, arm, _, _ in self._parts}
        self.controls = [control for control in _CONTROLS if control in played]

    def rows(
        self, arm: str, family: str, experiment: str = "swap", samples: int | None = None
    ) -> pl.DataFrame:
        return self._parts[experiment, arm, family, samples or self._protocol.samples]

    def loss(
        self, arm: str, family: str, experiment: str = "swap", samples: int | None = None
    ) -> np.ndarray:
        return self._last("loss", self.rows(arm, family, experiment, samples))

    def capture(self, policy: str, family: str, experiment: str = "swap") -> np.ndarray:
        """An arm's capture, or a desk rule's, which is the same in every run: (market,)."""
        if policy in self.testbed.references:
            return self.testbed.families[family].capture(self.testbed.references[policy])
        return self._last("capture", self.rows(policy, family, experiment))

    def added_by(self, control: str, family: str) -> np.ndarray:
        """The loss that a control adds, over the runs that have it."""
        loss, usual = self.loss(control, family, "control"), _CONTROLS[control]
        experiment = "control" if usual in _CONTROLS else "swap"
        return loss - self.loss(usual, family, experiment)[: len(loss)]

    def _last(self, metric: str, rows: pl.DataFrame) -> np.ndarray:
        last = rows.filter(round=self._protocol.rounds)
        return last[metric].to_numpy().reshape(-1, self._protocol.markets)
