"""From an arm's settings to the policy that plays it, with its model loaded and its offset set."""

import copy
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from softtape.agent import policies, telling
from softtape.agent.observation import Policy, at_every_stored_step, observe, store_examples
from softtape.agent.policies import ModelPolicy
from softtape.agent.prompts import PromptBuilder, read_template
from softtape.agent.settings import DEFAULT_INTERVAL, Condition, ViewSettings
from softtape.channel.config import ChannelConfig, StoredExamples
from softtape.channel.facts import fit_fact_scales
from softtape.data.panel import Panel
from softtape.data.splits import SplitSettings, split_by_date
from softtape.errors import require, warn
from softtape.llm.prompt import LanguageModel
from softtape.llm.settings import ModelSettings
from softtape.notes import Note
from softtape.runtime import Runtime, own_torch_state
from softtape_adapter.facts import FACTS, measure_facts
from softtape_charts import ChartConfig

if TYPE_CHECKING:
    from softtape.channel.channel import Channel

_THRESHOLD_EXAMPLES, _SCALE_EXAMPLES = 64, 2000
_SERVER_ROUNDING = 0.25  # two steps of a bfloat16 logit between 16 and 32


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
        text_style=view.text_style or (base.text_style if base else "numbers"),
        soft_tokens=base.soft_tokens if base else 0,
    )


def trained_prompts(config: ChannelConfig) -> PromptBuilder:
    """The prompts that a channel was trained with."""
    return PromptBuilder(
        template=config.template,
        see=config.see,
        interval=config.interval,
        chart=config.chart,
        text_style=config.text_style,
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
        self._rule = self._build_rule(condition.rule, panel) if condition.rule else None
        self.prompts = None if condition.rule else self._build_prompts(config)
        self.last_seen = config.seen.last(panel) if config else None
        self._train = None
        if (condition.fit_threshold or condition.tell == "facts") and not config:
            parts = split_by_date(panel, split)
            self._train, self.last_seen = parts.train, str(parts.validation.dates[-1])
        if config and condition.tell == "top_words":
            require(config.method == "words", f"A {config.method} channel is not made of words.")

    @property
    def name(self) -> str:
        if self.prompts is None:
            return str(self.condition.rule)
        if self.condition.tell != "none":
            return self.condition.tell
        if self.channel is None:
            return self.prompts.see
        return "channel" if self.prompts.see == "none" else f"channel_with_{self.prompts.see}"

    @property
    def notes(self) -> list[Note]:
        """What a report must say of this policy, once its model has loaded."""
        if self.channel is None or (config := self.channel.config).moved_from is None:
            return []
        text = (
            f"The channel was trained through {config.moved_from}, and moved to {config.model} "
            "with no training: its words were embedded again, and its offset was fitted anew."
        )
        return [Note("moved_channel", text)]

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

    def policy(self, runtime: Runtime, saved: Path | None = None) -> tuple[Policy, dict[str, Any]]:
        """The policy with its offset fitted, and the facts that are stored with its decisions.

        A server's answers are kept in the folder `saved`, and none that is there is asked again.
        """
        if self._rule is not None:
            if self.channel is not None:
                self.channel.to(runtime.device)
            return self._rule, {"rule": self.condition.rule}
        policy, facts = self.unfitted_policy(runtime, saved)
        policy.offset = self._offset(policy)
        return policy, facts | {"offset": policy.offset}

    def unfitted_policy(
        self, runtime: Runtime, saved: Path | None = None
    ) -> tuple[ModelPolicy, dict[str, Any]]:
        assert self.prompts is not None
        is_served = self.condition.server.url
        model, facts = self._served(saved) if is_served else self._in_process(runtime)
        facts |= {
            "prompt_hash": self.prompts.fingerprint()["prompt"],
            "chart_size": self.prompts.chart.size,
            "chart_style": self.prompts.chart.style,
            "words": self.channel and self.channel.words,
            "grounded": bool(self.channel and self.channel.config.facts),
        }
        policy = ModelPolicy(
            model=model,
            prompts=self.prompts,
            settings=self.condition,
            channel=self.channel,
            teller=self._teller(),
        )
        return policy, facts

    def _teller(self) -> telling.Teller | None:
        if self.condition.tell == "none":
            return None
        if self.channel is not None and self.condition.tell == "top_words":
            return telling.top_words(self.channel)
        if self.channel is not None and (config := self.channel.config).facts:
            return telling.exact_facts(config.facts, config.fact_scales)
        days = self._training_examples(_SCALE_EXAMPLES)
        ends = (days.steps + 1) * self.interval
        values = measure_facts(FACTS, days.prices.astype(float), np.arange(len(ends)), ends)
        return telling.exact_facts(FACTS, fit_fact_scales(FACTS, values))

    def _training_examples(self, count: int) -> StoredExamples:
        if self._train is not None:
            return store_examples(self._train, self.interval, count, self._seed)
        assert self.channel is not None
        return at_every_stored_step(self.channel.examples, self.interval)

    def _build_rule(self, name: str, panel: Panel) -> Policy:
        if name == "exact_filter":
            return policies.exact_filter(panel.simulation)
        if name == "probe" and self.channel is not None:
            return policies.probe(self.channel)
        return policies.rule(name)

    def _build_prompts(self, config: ChannelConfig | None) -> PromptBuilder:
        switches = self.condition
        prompts = new_prompts(switches, trained_prompts(config) if config else None)
        if switches.tell != "none":
            see = switches.see or (config.see if config else "none")
            prompts = replace(prompts, see=see, soft_tokens=0, tells=True)
        return replace(
            prompts, account=switches.account, notes=switches.notes, directive=switches.directive
        )

    def _served(self, saved: Path | None) -> tuple[LanguageModel, dict[str, Any]]:
        from softtape.llm.served.model import ServedModel

        asked, channel = self.condition, self.channel
        require(
            channel is None
            or asked.tell != "none"
            or (channel.adapter and not channel.config.model.random_weights),
            "This control alters the model's own weights, so no server can play it. "
            "Drop --server.url.",
        )
        name = str(asked.model or (channel and channel.model))
        model = ServedModel(name, asked.server, think_tokens=asked.think_tokens, saved=saved)
        return model, {"model": {"name": name, "served": True}, "server": model.dialect.describe()}

    def _in_process(self, runtime: Runtime) -> tuple[LanguageModel, dict[str, Any]]:
        from softtape.llm.local.loading import shared_model
        from softtape.llm.local.prefix_cache import PrefixCachedLM
        from softtape.llm.local.thinking import ThinkingLM

        settings, channel = self.condition.part(ModelSettings), self.channel
        if channel is not None and settings.model is None and settings.revision is None:
            own = channel.config.model.settings
            settings = replace(own, random_weights=own.random_weights or settings.random_weights)
        if self.condition.tell != "none":
            channel = None  # Its words need no particular model.
        uses_peft = channel is not None and channel.adapter is None
        model = shared_model(settings, runtime, to_alter=uses_peft)
        if channel is not None:
            if self.condition.move_channel:
                channel.move_to(model)
            with own_torch_state():  # peft draws the weights that the stored ones then replace.
                channel.bind(model)
        if self.prompts and self.prompts.shows_chart:
            model.chat.spell_picture(self.prompts.chart.size)
        think_tokens, asked = self.condition.think_tokens, PrefixCachedLM(model)
        chat_format = list(model.chat.template.around_question(thinks=think_tokens > 0))
        facts = {"model": asdict(model.identity), "chat_format": chat_format}
        return ThinkingLM(asked, think_tokens) if think_tokens else asked, facts

    def _offset(self, policy: ModelPolicy) -> float:
        def median_logit(examples: StoredExamples) -> float:
            return float(np.median(policy.logits(observe(examples, self.interval))))

        if self._train is None and self.channel is None:
            return 0.0
        if self.channel is None or self.channel.config.moved_from or policy.teller:
            return median_logit(self._training_examples(_THRESHOLD_EXAMPLES))
        config, examples = self.channel.config, self.channel.examples
        if self.condition.fit_threshold:
            return median_logit(examples)
        as_trained = policy.prompts == trained_prompts(config) and not self.condition.think_tokens
        if as_trained and not self.condition.server.url:
            return config.offset
        mean_logit = policy.logits(observe(examples, self.interval)).mean()
        if as_trained and abs(mean_logit - config.mean_logit) > _SERVER_ROUNDING:
            warn(
                f"On the channel's stored examples, the server's mean logit is {mean_logit:.2f}, "
                f"where training had {config.mean_logit:.2f}. Its weights or its chat template "
                f"differ from those of {config.model}, so the tokens may mean something else to it."
            )
        return config.offset_for(mean_logit)
