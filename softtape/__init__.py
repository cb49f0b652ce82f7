"""Teach a frozen language model to read minute bars, and audit whether its timing is skill.

The names below are the public API. They load on first use, so importing softtape is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from softtape.agent.rules import History as History
    from softtape.audit.estimates import Estimate as Estimate
    from softtape.audit.results import Audit as Audit
    from softtape.channel.channel import load_channel as load_channel
    from softtape.dealer.api import audit_dealer as audit_dealer
    from softtape.dealer.loop import DealerExperience as DealerExperience
    from softtape.dealer.settings import DealerMarket as DealerMarket
    from softtape.errors import SofttapeError as SofttapeError
    from softtape.errors import SofttapeWarning as SofttapeWarning
    from softtape.workflows.frame_audit import audit_decisions as audit_decisions
    from softtape.workflows.own_policy import evaluate_policy as evaluate_policy

_HOMES = {
    "Audit": "audit.results",
    "DealerExperience": "dealer.loop",
    "DealerMarket": "dealer.settings",
    "Estimate": "audit.estimates",
    "History": "agent.rules",
    "SofttapeError": "errors",
    "SofttapeWarning": "errors",
    "audit_dealer": "dealer.api",
    "audit_decisions": "workflows.frame_audit",
    "evaluate_policy": "workflows.own_policy",
    "load_channel": "channel.channel",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'softtape' has no attribute {name!r}")
    return getattr(import_module(f"softtape.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
