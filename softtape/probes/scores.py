"""The encoder's scorecard: ridge probes on frozen states, beside baselines, with intervals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from softtape.audit.estimates import Estimate
from softtape.data.panel import Panel
from softtape.errors import require
from softtape.probes.intervals import DateResampler
from softtape_encoder.features import Minutes, compute_features
from softtape_encoder.targets import Moments, RidgeProbes, har_features, standardised

if TYPE_CHECKING:
    from softtape_encoder.encoder import Encoder

ALL_LABELS, HAR = "all", "har"
_FEW_LABELS = (1000, 100)


class Candidate(NamedTuple):
    states: Callable[[Moments], np.ndarray]
    kind: Literal["encoder", "untrained", "baseline"]
    trained_on: Sequence[str] = ()
    """The groups of targets that a loss has trained it on, in kind if not in every detail."""
    twin: str | None = None


@dataclass(frozen=True, kw_only=True)
class Scores:
    """One encoder's or baseline's R² on later dates. Intervals come from resampling those dates."""

    kind: str
    dimension: int
    trained_on: Sequence[str]
    r2: Mapping[str, Mapping[str, Estimate]]
    """By the number of labels ("all", "1000" or "100"), and then by group of targets."""
    targets: Mapping[str, Estimate]
    """By target, with all labels."""
    less: Mapping[str, Mapping[str, Estimate]]
    """Each group's R² with all labels, less that of HAR, the untrained twin and the first row."""
    spectrum: Sequence[float]
    """The share of the standardised states' variance along each principal axis."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Probed:
    rows: Mapping[str, Scores]
    train: Panel
    test: Panel
    task: RidgeProbes
    states: np.ndarray
    """The first row's standardised states at the test moments."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "train": self.train.describe(),
            "test": self.test.describe(),
            "encoders": {name: asdict(scores) for name, scores in self.rows.items()},
        }


def with_twin(name: str, encoder: "Encoder", seed: int) -> dict[str, Candidate]:
    """The encoder, and its untrained twin if it is softtape's GRU."""
    from softtape_encoder.feature_encoder import FeatureEncoder

    def states_of(each: "Encoder") -> Callable[[Moments], np.ndarray]:
        return lambda at: each.states_at(at, at.rows, at.ends).numpy()

    own = Candidate(states_of(encoder), "encoder")
    if not isinstance(encoder, FeatureEncoder):
        return {name: own}
    own = own._replace(trained_on=["describe"] if encoder.recalls else [])
    if (twin := encoder.untrained(seed)) is None:
        return {name: own}
    other = f"{name}_untrained"
    return {name: own._replace(twin=other), other: Candidate(states_of(twin), "untrained")}


BASELINES = {
    HAR: Candidate(har_features, "baseline"),
    "last_minute": Candidate(
        lambda at: compute_features(Minutes.of(at.prices))[at.rows, at.ends - 1], "baseline"
    ),
}


def probe_encoders(
    candidates: Mapping[str, Candidate], train: Panel, test: Panel, *, seed: int, draws: int
) -> Probed:
    task = RidgeProbes(
        *(Moments(days.prices, days.volumes, days.lengths) for days in (train, test))
    )
    require(task.names, "These prices never move, so there is nothing to probe for.")
    dates = DateResampler(test.dates[task.test.rows], seed=seed, draws=draws)
    centred = task.truths - task.truths.mean(axis=0)
    variances = dates.means(centred**2) - dates.means(centred) ** 2  # (draw, target)
    label_counts = [None, *(count for count in _FEW_LABELS if count < len(task.train.rows))]

    def by_group(r2: np.ndarray) -> dict[str, Estimate]:
        return {name: dates.estimate(r2[:, own].mean(axis=1)) for name, own in task.groups.items()}

    everyone = {**candidates, **BASELINES}
    first = next(iter(everyone))
    r2, spectra = {}, {}
    for name, candidate in everyone.items():
        fitted, scored = candidate.states(task.train), candidate.states(task.test)
        for labels in label_counts:
            errors = task.squared_errors(fitted, scored, labels, seed)
            r2[name, labels] = 1 - dates.means(errors) / variances
        states = standardised(fitted, scored)[1]
        spectra[name] = np.linalg.eigvalsh(np.atleast_2d(np.cov(states.T)))[::-1].clip(min=0)
        if name == first:
            first_states = states

    def scores(name: str, candidate: Candidate) -> Scores:
        rivals = (HAR, candidate.twin, first) if candidate.kind == "encoder" else ()
        return Scores(
            kind=candidate.kind,
            dimension=len(spectra[name]),
            trained_on=candidate.trained_on,
            r2={str(labels or ALL_LABELS): by_group(r2[name, labels]) for labels in label_counts},
            targets=dict(zip(task.names, map(dates.estimate, r2[name, None].T), strict=True)),
            less={
                rival: by_group(r2[name, None] - r2[rival, None])
                for rival in rivals
                if rival is not None and rival != name
            },
            spectrum=(spectra[name] / (spectra[name].sum() or 1)).tolist(),
        )

    rows = {name: scores(name, candidate) for name, candidate in everyone.items()}
    return Probed(rows=rows, train=train, test=test, task=task, states=first_states)
