"""What the two training commands say when they end: did it work, and what comes next.

Every figure here is from the validation dates, so acting on it leaves the test dates unseen.
"""

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import polars as pl

if TYPE_CHECKING:
    from softtape.workflows.training import CheckedChannel
    from softtape_encoder.encoder import Encoder

# A measure that gained less than this in the second half of training has levelled off.
_LEAST_R2_GAIN, _LEAST_LOSS_SHARE = 0.005, 0.01


def encoder_ending(encoder: "Encoder", given: Mapping[str, Any]) -> list[str]:
    checks, lines = _validations(encoder.metrics), [f"Encoder: {given['out']}"]
    if checks.is_empty():
        lines.append("It is untrained.")
    elif "har_forecast_r2" in checks.columns:
        kept = checks.sort("loss").row(0, named=True)
        lines.append(
            "On validation dates, a linear fit on its states forecasts coming volatility, range "
            f"and volume at an R² of {kept['forecast_r2']:.3f}. HAR, the usual hand-made model of "
            f"volatility, reaches {kept['har_forecast_r2']:.3f}."
        )
        lines.append(_more_steps(checks, "forecast_r2", "That R²", _LEAST_R2_GAIN))
    else:
        lines.append(f"Best validation loss: {checks.sort('loss')['loss'][0]:.3f}.")
    bars = given["bars"] if isinstance(given["bars"], str) else "BARS"
    following = ["--encoder", given["out"], "--out", given["out"].with_name("channel")]
    return [*lines, _next("train adapter", bars, given, following)]


def adapter_ending(checked: "CheckedChannel", given: Mapping[str, Any]) -> list[str]:
    channel, reading = checked
    checks, lines = _validations(channel.metrics), [f"Channel: {given['out']}"]
    if checks.is_empty():
        lines.append("It is untrained.")
    else:
        kept = checks.tail(1) if channel.config.signed else checks.sort("loss")
        lines.append(
            f"On validation dates, {kept['agreement_with_probe'][0]:.0%} of the model's decisions "
            "agree with the probe, the linear forecast of returns that it learns from."
        )
        least = _LEAST_LOSS_SHARE * abs(checks["loss"][-1])
        lines.append(_more_steps(checks, "loss", "The decisions' loss", -least))
    if reading is not None:
        lines.append(reading.sentence())
    following = ["--adapter", given["out"], "--out", given["out"].with_name("eval")]
    return [*lines, _next("eval", given["bars"], given, following)]


def _validations(metrics: pl.DataFrame | None) -> pl.DataFrame:
    if metrics is None or "validation/loss" not in metrics.columns:
        return pl.DataFrame()
    checks = metrics.drop_nulls("validation/loss").select("step", "^validation/.*$")
    return checks.rename(lambda name: name.removeprefix("validation/"))


def _more_steps(checks: pl.DataFrame, measure: str, subject: str, least_gain: float) -> str:
    """`least_gain` is negative for a measure that should fall."""
    steps = checks["step"][-1]
    earlier = checks.filter(pl.col("step") <= steps / 2)
    if earlier.is_empty():
        return f"{steps:,} steps are too few to tell whether more would help."
    halfway, last = earlier[measure][-1], checks[measure][-1]
    found = f"{subject} went from {halfway:.3f} to {last:.3f} after step {earlier['step'][-1]:,}"
    if (last - halfway - least_gain) * least_gain > 0:
        return f"{found}, so more steps may help: try --steps {4 * steps} with a new --out."
    return f"{found}, so more steps are unlikely to help."


def _next(command: str, bars: str, given: Mapping[str, Any], flags: list[Any]) -> str:
    """The next stage must read and split the bars as this one did."""
    from softtape.settings import leaves
    from softtape.workflows.common import PanelSettings

    shared = {name for name, _ in leaves(PanelSettings)}
    for name, value in given.items():
        if (name in shared or name.startswith("split.")) and value not in (None, False):
            flags += [f"--{name}"] if value is True else [f"--{name}", value]
    return f"Next: softtape {command} {shlex.join(map(str, ['--bars', bars, *flags]))}"
