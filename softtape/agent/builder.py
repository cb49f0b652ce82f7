"""From an arm's settings to the policy that plays it, with its model loaded and its offset set."""

import copy
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from softtape.agent import policies
from softtape.agent.observation import Policy, observe, store_examples
from softtape.agent.policies import ModelPolicy
from softtape.agent.prompts import PromptBuilder, read_template
from softtape.agent.rollout import require_playable
from softtape.agent.settings import DEFAULT_INTERVAL, Condition, ViewSettings
from softtape.channel.config import ChannelConfig
from softtape.data.panel import Panel
from softtape.data.splits import SplitSettings, split_by_date
from softtape.errors import require
from softtape.llm.prompt import LanguageModel
from softtape.llm.settings import ModelSettings
from softtape.runtime import Runtime, own_torch_state
from softtape_charts import ChartConfig

if TYPE_CHECKING:
    from softtape.channel.channel import Channel

_THRESHOLD_EXAMPLES = 64


def new_prompts(view: ViewSettings, base: PromptBuilder | None = None) -> PromptBuilder:
    """The prompts that `view` asks for. What it leaves unset is as in `base`, or the default."""
    chart = base.chart if base else ChartConfig()
    return PromptBuilder(
        template=base.template if base and not view.prompt else read_template(view.prompt),
        see=view.see or (base.see if base else "text"),
        interval=view.interval or (base.interval if base else DEFAULT_INTERVAL),
        chart=ChartConfig(
            size=view.chart_size or chart.size, style=view.chart_style or chart.style
        ),
        soft_tokens=base.soft_tokens if base else 0,
    )


def trained_prompts(config: ChannelConfig) -> PromptBuilder:
    """The prompts that a channel was trained with."""
    return PromptBuilder(
        template=config.template,
        see=config.see,
        interval=config.interval,
        chart=config.chart,
        soft_tokens=config.tokens,
    )


class PolicyBuilder:
    """A condition, checked against its channel and the bars. No model loads until one is needed.

    Attributes:
        channel: A copy of the condition's channel, which playing moves to the model's device.
        prompts: None for a rule.
        last_seen: The last date that anything in this policy was fitted on.
    """

    def __init__(
        self, condition: Condition, panel: Panel, *, split: SplitSettings, seed: int
    ) -> None:
        self.condition, self._seed = condition, seed
        self.channel: Channel | None = None
        if condition.adapter is not None:
            from softtape.channel.channel import load_channel

            self.channel = copy.deepcopy(load_channel(condition.adapter))
        config = self.channel.config if self.channel else None
        self.interval = condition.interval or (config.interval if config else DEFAULT_INTERVAL)
        if config:
            require(
                config.interval == self.interval,
                f"The channel was trained for {config.interval}-minute intervals, "
                f"not {self.interval}. Drop --interval, or train another.",
            )
        require_playable(panel, self.interval)
        self._rule = self._build_rule(condition.rule, panel) if condition.rule else None
        self.prompts = None if condition.rule else self._build_prompts(config)
        self.last_seen = config.seen.last(panel) if config else None
        self._train = None
        if condition.fit_threshold and not config:
            parts = split_by_date(panel, split)
            self._train, self.last_seen = parts.train, str(parts.validation.dates[-1])

    @property
    def name(self) -> str:
        if self.prompts is None:
            return str(self.condition.rule)
        if self.channel is None:
            return self.prompts.see
        return "channel" if self.prompts.see == "none" else f"channel_with_{self.prompts.see}"

    def fingerprint(self) -> dict[str, str | None]:
        """What a run records of the things that the settings only point to."""
        found: dict[str, str | None] = {"prompt": None, "channel": None}
        if self.channel is not None:
            from softtape.channel.encoder import weights_fingerprint

            found["channel"] = weights_fingerprint(self.channel)
        return found | (self.prompts.fingerprint() if self.prompts else {})

    def check_model(self, runtime: Runtime) -> dict[str, Any] | None:
        """Load the model, or try the server, and return what a run's record says of it."""
        return None if self.prompts is None else self.unfitted_policy(runtime)[1]["model"]

    def policy(self, runtime: Runtime) -> tuple[Policy, dict[str, Any]]:
        """The policy with its offset fitted, and the facts that are stored with its decisions."""
        if self._rule is not None:
            return self._rule, {"rule": self.condition.rule}
        policy, facts = self.unfitted_policy(runtime)
        policy.offset = self._offset(policy)
        return policy, facts | {"offset": policy.offset}

    def unfitted_policy(self, runtime: Runtime) -> tuple[ModelPolicy, dict[str, Any]]:
        assert self.prompts is not None
        model, facts = self._served() if self.condition.server.url else self._in_process(runtime)
        facts |= {
            "prompt_hash": self.prompts.fingerprint()["prompt"],
            "chart_size": self.prompts.chart.size,
            "chart_style": self.prompts.chart.style,
            "words": self.channel and self.channel.words,
        }
        policy = ModelPolicy(
            model=model, prompts=self.prompts, settings=self.condition, channel=self.channel
        )
        return policy, facts

    def _build_rule(self, name: str, panel: Panel) -> Policy:
        if name == "exact_filter":
            return policies.exact_filter(panel.simulation)
        if name == "probe" and self.channel is not None:
            return policies.probe(self.channel)
        return policies.rule(name)

    def _build_prompts(self, config: ChannelConfig | None) -> PromptBuilder:
        switches = self.condition
        prompts = new_prompts(switches, trained_prompts(config) if config else None)
        return replace(
            prompts, account=switches.account, notes=switches.notes, directive=switches.directive
        )

    def _served(self) -> tuple[LanguageModel, dict[str, Any]]:
        from softtape.llm.served.model import ServedModel

        name = str(self.condition.model)
        return ServedModel(name, self.condition.server), {"model": {"name": name, "served": True}}

    def _in_process(self, runtime: Runtime) -> tuple[LanguageModel, dict[str, Any]]:
        from softtape.llm.local.loading import shared_model
        from softtape.llm.local.prefix_cache import PrefixCachedLM

        settings, channel = self.condition.part(ModelSettings), self.channel
        if channel is not None and settings == ModelSettings():
            settings = channel.config.model.settings
        uses_peft = channel is not None and channel.adapter is None
        model = shared_model(settings, runtime, to_alter=uses_peft)
        if channel is not None:
            with own_torch_state():  # peft draws the weights that the stored ones then replace.
                channel.bind(model)
        if self.prompts and self.prompts.shows_chart:
            model.chat.spell_picture(self.prompts.chart.size)
        chat_format = [model.chat.opening, model.chat.closing]
        return PrefixCachedLM(model), {"model": asdict(model.identity), "chat_format": chat_format}

    def _offset(self, policy: ModelPolicy) -> float:
        if self._train is not None:
            examples = store_examples(self._train, self.interval, _THRESHOLD_EXAMPLES, self._seed)
        elif self.channel is not None:
            examples = self.channel.examples
        else:
            return 0.0
        if self.condition.fit_threshold or self.channel is None:
            return float(np.median(policy.logits(observe(examples, self.interval))))
        config = self.channel.config
        if policy.prompts == trained_prompts(config):
            return config.offset
        return config.offset_for(policy.logits(observe(examples, self.interval)).mean())
