"""Minute bars as the picture that a model sees. This file does not import matplotlib."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ChartConfig:
    """The settings that decide a chart's pixels. Channels and runs store it."""

    size: int = 256
    style: str = "quote"
