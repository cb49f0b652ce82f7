"""The scores of all runs, summarised as the content of results.json."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from softtape.dealer.experiments import ARMS, CONTROL_FAMILIES, WARM_ARMS
from softtape.dealer.settings import FAMILIES, SEVERE, STRESSES, Stream, generator
from softtape.dealer.statistics import Bootstrap, holds
from softtape.dealer.testbed import Testbed
from softtape.settings import as_json

# Each control, and the arm that it differs from in one way.
CONTROLS = {
    "ZeroLogPolicy": "ActorOnly",
    "ZeroQ": "ActorOnly",
    "CrossEntropy": "FullLoop",
    "RandomMDP": "FullLoop",
}


def summarise(
    testbed: Testbed, scores: pl.DataFrame, effective_steps: Sequence[float | None]
) -> dict[str, Any]:
    summary = _Summary(testbed, scores)
    by_family = {name: summary.family(name) for name in FAMILIES}
    return {
        **{key: {name: by_family[name][key] for name in FAMILIES} for key in by_family["G0"]},
        "action_changed": {name: summary.action_changed(name) for name in STRESSES},
        "best_rule": testbed.best_rule._asdict() | {"mean_capture": testbed.best_rule_capture},
        "switch": {name: summary.warm_start("switch", name) for name in SEVERE},
        "converged": {name: summary.warm_start("converged", name) for name in SEVERE},
        "budget": {name: summary.budgets(name) for name in testbed.protocol.budget_families},
        "controls": summary.controls(),
        "effective_step": list(effective_steps),
        "market": as_json(testbed.market),
        "protocol": as_json(testbed.protocol),
    }


class _Summary:
    def __init__(self, testbed: Testbed, scores: pl.DataFrame) -> None:
        self._testbed, self._protocol = testbed, testbed.protocol
        self._scores = scores.sort("round", "run", "market").partition_by(
            "experiment", "arm", "family", "samples", as_dict=True
        )
        self._bootstrap = cache(self._draw_bootstrap)

    def family(self, name: str) -> dict[str, Any]:
        """The cold start on one family."""
        loss = {arm: self._final("loss", "swap", arm, name) for arm in ARMS}
        capture = {arm: self._final("capture", "swap", arm, name) for arm in ARMS}
        references = self._references(name)
        verdicts = {arm: holds(loss[arm], loss["Exact"], self._failed(arm, name)) for arm in ARMS}
        return {
            "loss_ratio": _medians({arm: verdicts[arm]["ratios"] for arm in ARMS}),
            "holds": verdicts,
            "excess": {arm: self._compare(loss[arm] - loss["Exact"]) for arm in ARMS[1:]},
            "beyond_sample_average": {
                arm: self._compare(loss[arm] - loss["SampleAvg"])
                for arm in ("CriticOnly", "FullLoop")
            },
            "capture": _medians(capture | references),
            "lead": self._leads(capture, references),
            "loss_by_round": {arm: self._loss_by_round(arm, name) for arm in ARMS},
        }

    def action_changed(self, name: str) -> float:
        carry = self._testbed.references["CARRY"]
        return float(self._testbed.families[name].is_suboptimal(carry).mean())

    def warm_start(self, experiment: str, name: str) -> dict[str, Any]:
        capture = {arm: self._final("capture", experiment, arm, name) for arm in WARM_ARMS}
        references = self._references(name)
        if experiment == "converged":
            start = self._testbed.families[name].capture(self._testbed.softened_optimum)
            references["start"] = start
        return {
            "capture": _medians(capture | references),
            "lead": self._leads(capture, references),
            "actor_cost": self._compare(capture["Exact"] - capture["ActorOnly"]),
        }

    def budgets(self, name: str) -> list[dict[str, Any]]:
        """In each market, the critic's excess is the sum of its two parts."""
        exact = self._final("loss", "swap", "Exact", name)
        rows = []
        for samples in self._protocol.budgets:
            experiment = "swap" if samples == self._protocol.samples else "budget"
            average = self._final("loss", experiment, "SampleAvg", name, samples)
            critic = self._final("loss", experiment, "CriticOnly", name, samples)
            rows.append(
                {
                    "samples": samples,
                    "excess": self._compare(critic - exact),
                    "sampling_noise": self._compare(average - exact),
                    "network_error": self._compare(critic - average),
                }
            )
        return rows

    def controls(self) -> dict[str, Any]:
        """The loss that each control adds, over the runs that have it."""
        added: dict[str, Any] = {}
        for experiment, control, name, _ in self._scores:
            if experiment == "control":
                loss = self._final("loss", "control", control, name)
                usual = self._final("loss", "swap", CONTROLS[control], name)[: len(loss)]
                added.setdefault(control, {})[name] = self._compare(loss - usual)
        return {
            control: {name: added[control][name] for name in CONTROL_FAMILIES}
            for control in CONTROLS
            if control in added
        }

    def _references(self, name: str) -> dict[str, np.ndarray]:
        family = self._testbed.families[name]
        return {key: family.capture(policy) for key, policy in self._testbed.references.items()}

    def _leads(
        self, capture: dict[str, np.ndarray], references: dict[str, np.ndarray]
    ) -> dict[str, Any]:
        return {
            arm: {key: self._compare(capture[arm] - theirs) for key, theirs in references.items()}
            for arm in capture
        }

    def _loss_by_round(self, arm: str, name: str) -> list[float]:
        loss = self._rows("swap", arm, name)["loss"].to_numpy()
        return np.median(loss.reshape(self._protocol.rounds + 1, -1), axis=1).tolist()

    def _failed(self, arm: str, name: str) -> list[str]:
        return sorted(set(" ".join(self._rows("swap", arm, name)["failed_audits"]).split()))

    def _final(
        self, metric: str, experiment: str, arm: str, name: str, samples: int | None = None
    ) -> np.ndarray:
        """The last round's scores: (run, market)."""
        rows = self._rows(experiment, arm, name, samples).filter(round=self._protocol.rounds)
        return rows[metric].to_numpy().reshape(-1, self._protocol.markets)

    def _rows(
        self, experiment: str, arm: str, name: str, samples: int | None = None
    ) -> pl.DataFrame:
        return self._scores[experiment, arm, name, samples or self._protocol.samples]

    def _compare(self, differences: np.ndarray) -> dict[str, Any]:
        return self._bootstrap(len(differences)).compare(differences)

    def _draw_bootstrap(self, runs: int) -> Bootstrap:
        rng = generator(self._protocol.seed, Stream.BOOTSTRAP, runs)
        return Bootstrap(runs, self._protocol.markets, self._protocol.replicates, rng)


def _medians(values: dict[str, Any]) -> dict[str, float]:
    return {name: float(np.median(each)) for name, each in values.items()}
