"""The scores of all runs, summarised as the content of results.json."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from softtape.dealer import published
from softtape.dealer.critics import DESIGNS
from softtape.dealer.experiments import ARMS, CONTROL_FAMILIES, STEP_FACTORS, WARM_ARMS
from softtape.dealer.scores import ScoreTable
from softtape.dealer.settings import FAMILIES, SEVERE, STRESSES, Stream, generator
from softtape.dealer.statistics import Bootstrap, holds
from softtape.dealer.testbed import Testbed
from softtape.settings import as_json


def summarise(
    testbed: Testbed, rows: pl.DataFrame, effective_steps: Sequence[float | None]
) -> dict[str, Any]:
    scores = ScoreTable(testbed, rows)
    summary = _Summary(scores)
    by_family = {name: summary.family(name) for name in FAMILIES}
    return {
        **{key: {name: by_family[name][key] for name in FAMILIES} for key in by_family["G0"]},
        "action_changed": {name: float(testbed.action_changed(name).mean()) for name in STRESSES},
        "best_rule": testbed.best_rule._asdict() | {"mean_capture": testbed.best_rule_capture},
        "switch": {name: summary.warm_start("switch", name) for name in SEVERE},
        "converged": {name: summary.warm_start("converged", name) for name in SEVERE},
        "budget": {name: summary.budgets(name) for name in testbed.protocol.budget_families},
        "designs": {name: summary.designs(name) for name in CONTROL_FAMILIES},
        "steps": {name: summary.steps(name) for name in CONTROL_FAMILIES},
        "controls": {control: summary.control(control) for control in scores.controls},
        "published": published.compare(scores),
        "effective_step": list(effective_steps),
        "market": as_json(testbed.market),
        "protocol": as_json(testbed.protocol),
    }


class _Summary:
    def __init__(self, scores: ScoreTable) -> None:
        self._scores, self._testbed = scores, scores.testbed
        self._protocol = scores.testbed.protocol
        self._bootstrap = cache(self._draw_bootstrap)

    def family(self, name: str) -> dict[str, Any]:
        """The cold start on one family."""
        loss = {arm: self._scores.loss(arm, name) for arm in ARMS}
        capture = {arm: self._scores.capture(arm, name) for arm in ARMS}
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

    def warm_start(self, experiment: str, name: str) -> dict[str, Any]:
        capture = {arm: self._scores.capture(arm, name, experiment) for arm in WARM_ARMS}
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
        exact = self._scores.loss("Exact", name)
        rows = []
        for samples in self._protocol.budgets:
            experiment = "swap" if samples == self._protocol.samples else "budget"
            average = self._scores.loss("SampleAvg", name, experiment, samples)
            critic = self._scores.loss("CriticOnly", name, experiment, samples)
            predicted = self._scores.loss("Predicted", name, "noise", samples)
            noisy_actor = self._scores.loss("NoisyActor", name, "noise", samples)
            rows.append(
                {
                    "samples": samples,
                    "excess": self._compare(critic - exact),
                    "sampling_noise": self._compare(average - exact),
                    "network_error": self._compare(critic - average),
                    "predicted": self._compare(predicted - exact),
                    "noisy_actor": self._compare(noisy_actor - exact),
                }
            )
        return rows

    def designs(self, name: str) -> dict[str, Any]:
        """The excess loss of each untrained critic."""
        losses = {"Sample average": self._scores.loss("SampleAvg", name)}
        losses |= {design: self._scores.loss(design, name, "design") for design in DESIGNS}
        exact = self._scores.loss("Exact", name)
        return {design: self._compare(loss - exact) for design, loss in losses.items()}

    def steps(self, name: str) -> list[dict[str, Any]]:
        """SampleAvg at longer steps, against Exact at the usual step and against two rules."""
        rows = []
        for factor in (1, *STEP_FACTORS):
            arm, experiment = ("SampleAvg", "swap") if factor == 1 else (str(factor), "step")
            excess = self._scores.loss(arm, name, experiment) - self._scores.loss("Exact", name)
            capture = self._scores.capture(arm, name, experiment)
            leads = {
                rule: self._compare(capture - self._scores.capture(rule, name))
                for rule in ("HBEST", "CARRY")
            }
            step_size = factor * self._protocol.step_size
            rows.append({"step_size": step_size, "excess": self._compare(excess), "lead": leads})
        return rows

    def control(self, control: str) -> dict[str, Any]:
        added = self._scores.added_by
        return {name: self._compare(added(control, name)) for name in CONTROL_FAMILIES}

    def _references(self, name: str) -> dict[str, np.ndarray]:
        return {rule: self._scores.capture(rule, name) for rule in self._testbed.references}

    def _leads(
        self, capture: dict[str, np.ndarray], references: dict[str, np.ndarray]
    ) -> dict[str, Any]:
        return {
            arm: {key: self._compare(capture[arm] - theirs) for key, theirs in references.items()}
            for arm in capture
        }

    def _loss_by_round(self, arm: str, name: str) -> list[float]:
        loss = self._scores.rows(arm, name)["loss"].to_numpy()
        return np.median(loss.reshape(self._protocol.rounds + 1, -1), axis=1).tolist()

    def _failed(self, arm: str, name: str) -> list[str]:
        return sorted(set(" ".join(self._scores.rows(arm, name)["failed_audits"]).split()))

    def _compare(self, differences: np.ndarray) -> dict[str, Any]:
        return self._bootstrap(len(differences)).compare(differences)

    def _draw_bootstrap(self, runs: int) -> Bootstrap:
        rng = generator(self._protocol.seed, Stream.BOOTSTRAP, runs)
        return Bootstrap(runs, self._protocol.markets, self._protocol.replicates, rng)


def _medians(values: dict[str, Any]) -> dict[str, float]:
    return {name: float(np.median(each)) for name, each in values.items()}
