"""Teach a frozen language model to read minute bars, and audit whether its timing is skill.

Example:
    >>> import softtape as st
    >>> bars = st.read_bars("export.csv")
    >>> encoder = st.train_encoder(bars)
    >>> channel = st.train_adapter(bars, encoder=encoder)
    >>> st.evaluate(bars, adapter=channel).verdict

The names below are the public API. They load on first use, so importing softtape is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from softtape.agent.charts import render_chart as render_chart
    from softtape.agent.policies import History as History
    from softtape.audit.estimates import Estimate as Estimate
    from softtape.audit.results import Audit as Audit
    from softtape.channel.channel import Channel as Channel
    from softtape.channel.channel import load_channel as load_channel
    from softtape.channel.encoder import Encoder as Encoder
    from softtape.channel.encoder import load_encoder as load_encoder
    from softtape.channel.features import price_feature as price_feature
    from softtape.data.bars import Bars as Bars
    from softtape.data.grid import GridSettings as GridSettings
    from softtape.data.simulator import Simulation as Simulation
    from softtape.data.splits import SplitSettings as SplitSettings
    from softtape.dealer.api import audit_dealer as audit_dealer
    from softtape.dealer.loop import DealerExperience as DealerExperience
    from softtape.dealer.settings import DealerMarket as DealerMarket
    from softtape.errors import SofttapeError as SofttapeError
    from softtape.errors import SofttapeWarning as SofttapeWarning
    from softtape.llm.local.loading import unload_model as unload_model
    from softtape.llm.served.client import ServerSettings as ServerSettings
    from softtape.training.settings import Finetune as Finetune
    from softtape.training.settings import Pretrain as Pretrain
    from softtape.workflows.asking import Reply as Reply
    from softtape.workflows.asking import ask as ask
    from softtape.workflows.bars import read_bars as read_bars
    from softtape.workflows.bars import simulate as simulate
    from softtape.workflows.channels import train_adapter as train_adapter
    from softtape.workflows.checks import check as check
    from softtape.workflows.encoders import train_encoder as train_encoder
    from softtape.workflows.evaluation import evaluate as evaluate
    from softtape.workflows.evaluation import evaluate_policy as evaluate_policy
    from softtape.workflows.frame_audit import audit_decisions as audit_decisions
    from softtape.workflows.results import Comparison as Comparison
    from softtape.workflows.results import Evaluation as Evaluation
    from softtape.workflows.scorecards import Scorecard as Scorecard
    from softtape.workflows.scorecards import scorecard as scorecard
    from softtape.workflows.states import embed as embed
    from softtape.workflows.studies import Study as Study
    from softtape.workflows.studies import StudyRun as StudyRun
    from softtape.workflows.studies import study as study
    from softtape.workflows.swaps import Swap as Swap
    from softtape.workflows.swaps import swap as swap
    from softtape.workflows.sweeps import Sweep as Sweep
    from softtape.workflows.sweeps import sweep as sweep

_HOMES = {
    "Audit": "audit.results",
    "Bars": "data.bars",
    "Channel": "channel.channel",
    "Comparison": "workflows.results",
    "DealerExperience": "dealer.loop",
    "DealerMarket": "dealer.settings",
    "Encoder": "channel.encoder",
    "Estimate": "audit.estimates",
    "Evaluation": "workflows.results",
    "Finetune": "training.settings",
    "GridSettings": "data.grid",
    "History": "agent.policies",
    "Pretrain": "training.settings",
    "Reply": "workflows.asking",
    "Scorecard": "workflows.scorecards",
    "ServerSettings": "llm.served.client",
    "Simulation": "data.simulator",
    "SofttapeError": "errors",
    "SofttapeWarning": "errors",
    "SplitSettings": "data.splits",
    "Study": "workflows.studies",
    "StudyRun": "workflows.studies",
    "Swap": "workflows.swaps",
    "Sweep": "workflows.sweeps",
    "ask": "workflows.asking",
    "audit_dealer": "dealer.api",
    "audit_decisions": "workflows.frame_audit",
    "check": "workflows.checks",
    "embed": "workflows.states",
    "evaluate": "workflows.evaluation",
    "evaluate_policy": "workflows.evaluation",
    "load_channel": "channel.channel",
    "load_encoder": "channel.encoder",
    "price_feature": "channel.features",
    "read_bars": "workflows.bars",
    "render_chart": "agent.charts",
    "scorecard": "workflows.scorecards",
    "simulate": "workflows.bars",
    "study": "workflows.studies",
    "swap": "workflows.swaps",
    "sweep": "workflows.sweeps",
    "train_adapter": "workflows.channels",
    "train_encoder": "workflows.encoders",
    "unload_model": "llm.local.loading",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'softtape' has no attribute {name!r}")
    return getattr(import_module(f"softtape.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
