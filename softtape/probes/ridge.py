"""Ridge probes, fitted on training dates and scored by R² on later ones."""

from dataclasses import dataclass

import numpy as np

from softtape.probes.targets import TARGETS, Moments, measure_targets

_PENALTIES = np.logspace(-6, 3, 28)  # for each label
_SAMPLES_OF_LABELS = 20


def fit_ridge(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights, (input, target), and intercepts. Each target's penalty is chosen by generalised
    cross-validation."""
    count, input_means, target_means = len(inputs), inputs.mean(axis=0), targets.mean(axis=0)
    inputs, targets = inputs - input_means, targets - target_means
    variances, axes = np.linalg.eigh(inputs.T @ inputs)
    along = axes.T @ (inputs.T @ targets)  # (axis, target)
    inverses = 1 / (variances.clip(min=0) + count * _PENALTIES[:, None])  # (penalty, axis)
    explained = (2 * inverses - variances * inverses**2) @ along**2  # (penalty, target)
    freedom = count - 1 - (variances * inverses).sum(axis=1, keepdims=True)
    errors = ((targets**2).sum(axis=0) - explained) / freedom**2
    # With more inputs than labels, a probe that merely interpolates could seem to make no error.
    best = np.where(freedom >= min(0.1 * count, freedom.max()), errors, np.inf).argmin(axis=0)
    weights = axes @ (inverses[best].T * along)
    return weights, target_means - input_means @ weights


def standardised(train: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, stds = train.mean(axis=0, dtype=np.float64), train.std(axis=0, dtype=np.float64)
    stds[stds < 1e-12] = np.inf
    return (train - means) / stds, (test - means) / stds


@dataclass(eq=False)
class Task:
    """The targets at the moments of training and test stock-days."""

    train: Moments
    test: Moments

    def __post_init__(self) -> None:
        self.names, self._labels, self.truths = measure_targets(self.train, self.test)
        groups = np.array([TARGETS[name].group for name in self.names])
        self.groups = {str(group): groups == group for group in dict.fromkeys(groups)}

    def squared_errors(
        self, train: np.ndarray, test: np.ndarray, labels: int | None = None, seed: int = 0
    ) -> np.ndarray:
        """Of probes on these states, (test moment, target).

        With few `labels`, it is the mean over several samples, which are the same for any states.
        """
        train, test = standardised(train, test)
        rng = np.random.default_rng(seed)
        samples: list = [slice(None)]
        if labels is not None:
            samples = [rng.choice(len(train), labels, False) for _ in range(_SAMPLES_OF_LABELS)]
        fits = (fit_ridge(train[sample], self._labels[sample]) for sample in samples)
        total = sum((test @ weights + start - self.truths) ** 2 for weights, start in fits)
        return np.asarray(total) / len(samples)

    def r2_by_group(self, errors: np.ndarray) -> dict[str, float]:
        r2 = 1 - errors.mean(axis=0) / self.truths.var(axis=0)
        return {group: float(r2[members].mean()) for group, members in self.groups.items()}
