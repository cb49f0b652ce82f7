"""What every encoder does, and how a user's own module or function becomes one."""

import copy
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import polars as pl
import torch
from numpy.typing import ArrayLike
from torch import nn

from softtape.data.panel import OPEN
from softtape.data.splits import SeenDates
from softtape.errors import SofttapeError, require
from softtape.io.weights import save_for_hub
from softtape.runtime import to_device
from softtape_encoder.features import trial_days
from softtape_encoder.gru import differentiable

_MOMENTS_AT_ONCE = 4096
_PRICE_COLUMNS = ("open", "high", "low", "close")

_CARD = """# A softtape encoder

It sums up a trading day's completed minute bars in {hidden} numbers. It is {what}, and its
training saw {seen}.

```python
import softtape

encoder = softtape.load_encoder("OWNER/REPOSITORY"{own_code})
states = encoder(prices)  # (stock_day, minute, open/high/low/close) to (stock_day, {hidden})
```

config.json describes the weights. No file here holds price bars or code.
"""


class StockDays(Protocol):
    """A panel, or anything else that holds these two arrays."""

    @property
    def prices(self) -> np.ndarray: ...  # (stock_day, minute, open/high/low/close)

    @property
    def volumes(self) -> np.ndarray: ...  # (stock_day, minute)


class Encoder(nn.Module):
    """Sums up a day's completed minutes in one vector, which is called its state.

    A subclass defines either `forward`, or `prepare` and `states`.

    Attributes:
        hidden: The size of a state.
        seen: The dates that training saw, which an evaluation leaves out.
        metrics: The training curves, if `train_encoder` returned this encoder.

    Example:
        >>> encoder = softtape.load_encoder("runs/encoder")
        >>> encoder(bars.panel().prices[:, :120])  # two hours into each stock-day
    """

    kind: ClassVar[str]  # Only softtape's own classes have one. Stored files name it.
    hidden: int
    seen = SeenDates()
    metrics: pl.DataFrame | None = None

    def prepare(self, prices: np.ndarray, volumes: np.ndarray | None = None) -> torch.Tensor:
        """Work out, on the host, what `states` reads of each minute: (stock_day, minute, ...)."""
        return torch.from_numpy(prices / prices[:, :1, OPEN, None]).float()

    def states(self, inputs: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        """The states after `ends` minutes, (stock_day, moment, hidden).

        `inputs` lie on the encoder's device. `ends` is (stock_day, moment), and lies on the host.
        """
        raise NotImplementedError("An encoder defines either `forward`, or `prepare` and `states`.")

    def forward(self, prices: ArrayLike, volumes: ArrayLike | None = None) -> torch.Tensor:
        """Each stock-day's state at the last minute given, (stock_day, hidden).

        Gradients reach the encoder's weights. The prices are data, and get none.

        Args:
            prices: (stock_day, minute, open/high/low/close), at any price level. Give every
                completed minute since the open, with no gaps. One stock-day may come alone.
            volumes: (stock_day, minute), if one of the encoder's features reads volume.
        """
        days = checked_prices(prices)
        traded = () if volumes is None else (checked_volumes(volumes, days),)
        inputs = to_device(self.prepare(days, *traded), self.device)
        return self.states(inputs, torch.full((len(days), 1), days.shape[1]))[:, 0]

    @torch.no_grad()
    def embed(self, prices: ArrayLike, volumes: ArrayLike | None = None) -> torch.Tensor:
        """Return the states of any number of stock-days, on the CPU and without gradients."""
        encoder, days = as_encoder(self), checked_prices(prices)
        traded = None if volumes is None else checked_volumes(volumes, days)
        parts = [slice(first, first + 256) for first in range(0, len(days), 256)]
        states = [encoder(days[part], None if traded is None else traded[part]) for part in parts]
        return torch.cat(states).float().cpu()

    @torch.no_grad()
    def states_at(self, days: StockDays, rows: np.ndarray, ends: np.ndarray) -> torch.Tensor:
        """The state after `ends[i]` minutes of stock-day `rows[i]`, for each i, on the CPU.

        Each stock-day is read once, however many of its moments are asked for.
        """
        needed, places, counts = np.unique(rows, return_inverse=True, return_counts=True)
        order = np.argsort(places, kind="stable")
        turns = np.empty_like(order)  # each example's number among those of its stock-day
        turns[order] = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
        # A stock-day with fewer moments than the others repeats its first.
        grid = ends[order[counts.cumsum() - counts], None].repeat(counts.max(), axis=1)
        grid[places, turns] = ends
        states = torch.empty(len(rows), self.hidden, dtype=torch.float32)
        at_once = int(np.clip(_MOMENTS_AT_ONCE // counts.max(), 1, 256))
        for first in range(0, len(needed), at_once):
            part, own_ends = needed[first : first + at_once], grid[first : first + at_once]
            minutes = slice(own_ends.max())
            inputs = self.prepare(days.prices[part, minutes], days.volumes[part, minutes])
            found = self.states(to_device(inputs, self.device), torch.from_numpy(own_ends))
            mine = np.flatnonzero((places >= first) & (places < first + at_once))
            states[mine] = found.float().cpu()[places[mine] - first, turns[mine]]
        return states

    @property
    def device(self) -> torch.device:
        return _first_weight(self).device

    def description(self) -> dict[str, Any]:
        """What a stored file needs, besides the weights, to build this encoder again."""
        raise NotImplementedError

    def in_words(self) -> str:
        return type(self).__name__

    @property
    def needs_own_code(self) -> bool:
        """Whether loading it takes a module or a function that softtape does not have."""
        return False

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the weights that `load_encoder` opens, config.json and a model card.

        Args:
            folder: The folder, which can then be uploaded to the Hugging Face Hub as it is.
            overwrite: Whether to replace another encoder, or other files of those names.
        """
        encoder = as_encoder(self)
        card = _CARD.format(
            hidden=encoder.hidden,
            what=encoder.in_words(),
            seen=encoder.seen,
            own_code=", network=YOUR_NETWORK" if encoder.needs_own_code else "",
        )
        header = {"encoder": encoder.description(), "seen": asdict(encoder.seen)}
        save_for_hub(folder, "encoder", cpu_weights(encoder), header, card, overwrite=overwrite)

    def __repr__(self) -> str:
        if not _is_softtapes(self):
            return super().__repr__()
        return f"<Encoder: {self.in_words()}. Its training saw {self.seen}.>"


class OwnEncoder(Encoder):
    """A user's module or function, from prices to a vector for each stock-day.

    It is called once for each moment, on the completed minutes over the day's open. So it sees no
    later minute and no price level. A module gets a tensor, and a function gets a NumPy array.
    """

    kind = "own"

    def __init__(self, given: Callable[[Any], Any], name: str | None = None) -> None:
        super().__init__()
        self.name = name or getattr(given, "__name__", type(given).__name__)
        self.module = given if isinstance(given, nn.Module) else _Function(given)
        self.seen = given.seen if isinstance(given, Encoder) else SeenDates()
        self.hidden = 0
        self.hidden = self.trial_states().shape[1]

    def prepare(self, prices: np.ndarray, volumes: np.ndarray | None = None) -> torch.Tensor:
        relative = torch.from_numpy(prices / prices[:, :1, OPEN, None])
        if isinstance(self.module, _Function):
            return relative
        # In 16 bits, a price that is within 0.4% of the open would round to the open.
        return relative.to(torch.promote_types(_first_weight(self).dtype, torch.float32))

    def states(self, inputs: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        found, places, count = [], torch.empty_like(ends), 0
        for end in ends.unique().tolist():
            is_due = ends == end
            rows = is_due.any(dim=1)
            # Indexing copies, so the module gets no view whose base holds the rest of the day.
            found.append(self._call(inputs[to_device(rows.nonzero()[:, 0], inputs.device), :end]))
            places = torch.where(is_due, count + rows.cumsum(0)[:, None] - 1, places)
            count += len(found[-1])
        return torch.cat(found)[to_device(places, found[0].device)]

    def _call(self, prices: torch.Tensor) -> torch.Tensor:
        dtype = _first_weight(self).dtype
        narrow = torch.autocast(prices.device.type, dtype, enabled=dtype.itemsize == 2)
        with narrow, differentiable(self.module):
            vectors = self.module(prices)
        shape = tuple(vectors.shape) if isinstance(vectors, torch.Tensor) else None
        require(
            shape and len(shape) == 2 and shape[0] == len(prices) and shape[1],
            f"{self.name} must return a vector for each stock-day, not "
            f"{f'the shape {shape}' if shape else f'a {type(vectors).__name__}'} for prices of "
            f"the shape {tuple(prices.shape)}.",
        )
        require(self.hidden in (0, vectors.shape[1]), f"{self.name}'s vectors vary in length.")
        require(vectors.isfinite().all(), f"{self.name} returned numbers that are not finite.")
        return vectors

    @torch.no_grad()
    def trial_states(self, days: slice = np.s_[:2]) -> np.ndarray:
        """The states on fixed prices, in eval mode. Loading compares them to detect other code."""
        modes = {module: module.training for module in self.modules()}
        try:
            return self.eval()(trial_days()[0][days]).float().cpu().numpy()
        finally:
            for module, mode in modes.items():
                module.training = mode

    def require_separate_days(self) -> None:
        """Refuse an encoder that mixes a batch's rows, since other rows may be of later dates."""
        alone = np.concatenate([self.trial_states(np.s_[day : day + 1]) for day in (0, 1)])
        require(
            are_close(self.trial_states(), alone),
            f"{self.name} gives a stock-day another state alone than in a batch. A state must "
            "depend on its own stock-day's prices, and on nothing else.",
        )

    def description(self) -> dict[str, Any]:
        states = copy.deepcopy(self).cpu().float().trial_states()
        return {"kind": self.kind, "name": self.name, "trial_states": states[:, :16].tolist()}

    def in_words(self) -> str:
        return f"its author's own {self.name}"

    @property
    def needs_own_code(self) -> bool:
        return True


class _Function(nn.Module):
    """A function on NumPy arrays as a module without weights."""

    def __init__(self, function: Callable[[np.ndarray], Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, prices: torch.Tensor) -> Any:
        vectors = self._function(prices.cpu().numpy())
        try:
            return torch.from_numpy(as_array(vectors)).float()
        except (TypeError, ValueError):
            return vectors  # The caller says what is wrong with it.

    def __deepcopy__(self, memo: Any) -> "_Function":
        return _Function(self._function)  # A bound method would bring its whole model along.


def as_encoder(given: Any, name: str | None = None) -> Encoder:
    """Return one of softtape's encoders as it is, and wrap any other module or function."""
    require(callable(given), f"An encoder is a folder, a module or a function, not {given!r}.")
    require(not isinstance(given, type), "Give an instance of the encoder's class, not the class.")
    return given if _is_softtapes(given) else OwnEncoder(given, name)


def _is_softtapes(encoder: Any) -> bool:
    return isinstance(encoder, Encoder) and "kind" in vars(type(encoder))


def _first_weight(module: nn.Module) -> torch.Tensor:
    weights = (w for w in (*module.parameters(), *module.buffers()) if w.is_floating_point())
    return next(weights, torch.empty(0, dtype=torch.float32))


def are_close(first: ArrayLike, second: ArrayLike) -> bool:
    """Whether two runs of users' code agree, as far as other kernels and rounding allow."""
    first, second = np.asarray(first), np.asarray(second)
    return first.shape == second.shape and np.allclose(first, second, 0.02, 0.002 * first.std())


def as_array(values: Any) -> np.ndarray:
    """Numbers of any library, device or dtype, as a NumPy array of float64."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().double()
    return np.ascontiguousarray(values, dtype=np.float64)


def checked_prices(prices: Any) -> np.ndarray:
    """Prices as a user gives them, as (stock_day, minute, open/high/low/close) float64."""
    if hasattr(prices, "columns"):  # a frame, whose columns may come in any order
        named = {str(column).lower(): column for column in prices.columns}
        if named.keys() >= set(_PRICE_COLUMNS):
            prices = prices[[named[name] for name in _PRICE_COLUMNS]]
    require(
        not str(getattr(prices, "dtype", "")).endswith("float16"),
        "Prices in 16 bits have lost their moves to rounding. Give them in float32 or float64.",
    )
    try:
        days = np.array(as_array(prices), ndmin=3, copy=None)
    except (TypeError, ValueError) as error:
        raise SofttapeError(f"Prices must be an array of numbers: {error}.") from error
    require(
        days.ndim == 3 and days.shape[2] == 4 and days.size,
        f"Prices must have the shape (stock_day, minute, 4), not {np.shape(as_array(prices))}.",
    )
    require((np.isfinite(days) & (days > 0)).all(), "Prices must be finite and positive.")
    return days


def checked_volumes(volumes: ArrayLike, days: np.ndarray) -> np.ndarray:
    try:
        traded = np.array(as_array(volumes), ndmin=2, copy=None)
    except (TypeError, ValueError) as error:
        raise SofttapeError(f"Volumes must be an array of numbers: {error}.") from error
    require(
        traded.shape == days.shape[:2] and (np.isfinite(traded) & (traded >= 0)).all(),
        f"Volumes must be finite, not negative, and of the prices' shape, {days.shape[:2]}.",
    )
    return traded


def cpu_weights(module: nn.Module) -> dict[str, torch.Tensor]:
    """The weights as they are stored: on the CPU, and in float32 whatever they are used in."""
    return {
        name: weight.cpu().float() if weight.is_floating_point() else weight.cpu()
        for name, weight in module.state_dict().items()
    }


def restore(module: nn.Module, arrays: Mapping[str, np.ndarray], misfit: str) -> None:
    try:
        module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    except RuntimeError as error:
        cause = " ".join(str(error).partition("\n")[2].split())[:300]
        raise SofttapeError(f"{misfit} {cause}") from error


def weights_fingerprint(module: nn.Module) -> str:
    """Hash the weights. For a user's encoder, hash its trial states too, to notice other code."""
    digest = hashlib.sha256()
    for weight in cpu_weights(module).values():
        digest.update(weight.numpy().tobytes())
    for part in module.modules():
        if isinstance(part, OwnEncoder):
            digest.update(" ".join(f"{value:.3g}" for value in part.trial_states().flat).encode())
    return digest.hexdigest()[:16]
