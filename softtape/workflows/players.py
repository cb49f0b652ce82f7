"""From a condition's settings to the policy that plays it."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from softtape.agent import rules
from softtape.agent.examples import observe, store_examples
from softtape.agent.model_policy import ModelPolicy
from softtape.agent.observation import Choices, Observation, Policy
from softtape.agent.prompts import PromptBuilder, read_template
from softtape.agent.rollout import require_playable
from softtape.agent.settings import DEFAULT_CHART_SIZE, DEFAULT_INTERVAL
from softtape.data.panel import Panel
from softtape.data.splits import SplitSettings, split_by_date
from softtape.errors import require
from softtape.llm.prompt import LanguageModel
from softtape.llm.settings import ModelSettings
from softtape.workflows.common import Machine
from softtape.workflows.conditions import Condition

if TYPE_CHECKING:
    from softtape.channel.channel import Channel

_THRESHOLD_EXAMPLES = 64


class PolicyBuilder:
    """A condition, checked against its channel and the bars. No model loads until `policy`."""

    def __init__(
        self,
        condition: Condition,
        panel: Panel,
        *,
        split: SplitSettings,
        seed: int,
        channel: "Channel | None" = None,
    ) -> None:
        if channel is None and condition.adapter is not None:
            from softtape.channel.channel import load_channel

            channel = load_channel(condition.adapter)
        self.condition, self.channel = condition, channel
        self._seed = seed
        agent, design = condition.agent, channel and channel.design
        self.interval = agent.interval or (design.interval if design else DEFAULT_INTERVAL)
        if design:
            require(
                design.interval == self.interval,
                f"The channel was trained for {design.interval}-minute intervals, "
                f"not {self.interval}. Drop --interval, or train another.",
            )
        require_playable(panel, self.interval)
        self.context = None if condition.rule else self._context()
        self._rule = self._build_rule(condition.rule, panel) if condition.rule else None
        self.last_seen = design.seen.last(panel) if design else None
        """The last date that anything in this policy was fitted on."""
        self._train = None
        if agent.fit_threshold and not design:
            parts = split_by_date(panel, split)
            self._train, self.last_seen = parts.train, str(parts.validation.dates[-1])

    @property
    def name(self) -> str:
        if self.context is None:
            return str(self.condition.rule)
        if self.channel is None:
            return self.context.see
        return "channel" if self.context.see == "none" else f"channel_with_{self.context.see}"

    def check_model(self, machine: Machine) -> dict[str, Any] | None:
        """Load the model, or try the server, and return what a run's record says of it."""
        return None if self.context is None else self.unfitted_policy(machine)[1]["model"]

    def fingerprint(self) -> dict[str, str | None]:
        """Of what the settings only point to."""
        found = {"prompt": self.context.template_hash if self.context else None, "channel": None}
        if self.channel is not None:
            from softtape.channel.encoder import weights_fingerprint

            found["channel"] = weights_fingerprint(self.channel)
        return found

    def policy(self, machine: Machine) -> tuple[Policy, dict[str, Any]]:
        """The policy with its offset fitted, and the facts that are stored with its decisions."""
        if self._rule is not None:
            return self._rule, {"rule": self.condition.rule}
        policy, facts = self.unfitted_policy(machine)
        policy.offset = self._offset(policy)
        return policy, facts | {"offset": policy.offset}

    def unfitted_policy(self, machine: Machine) -> tuple[ModelPolicy, dict[str, Any]]:
        assert self.context is not None
        model, facts = self._served() if self.condition.server.url else self._in_process(machine)
        facts |= {
            "prompt_hash": self.context.template_hash,
            "chart_size": self.context.chart_size,
            "words": self.channel and self.channel.words,
        }
        settings = self.condition.agent
        policy = ModelPolicy(
            model=model, context=self.context, settings=settings, channel=self.channel
        )
        return policy, facts

    def _build_rule(self, name: str, panel: Panel) -> Policy:
        if name == "exact_filter":
            return rules.exact_filter(panel.simulation)
        return self._probe if name == "probe" else rules.rule(name)

    def _probe(self, seen: Observation) -> Choices:
        assert self.channel is not None
        states = self.channel.state.read_latest(seen.prices).to(self.channel.probe.weight.device)
        forecasts = self.channel.probe(states).cpu().numpy()
        return Choices(forecasts > 0, {"forecast": forecasts})

    def _context(self) -> PromptBuilder:
        agent, design = self.condition.agent, self.channel and self.channel.design
        template = design.template if design and not agent.prompt else read_template(agent.prompt)
        return PromptBuilder(
            template=template,
            see=agent.see or (design.see if design else "text"),
            interval=self.interval,
            chart_size=agent.chart_size or (design.chart_size if design else DEFAULT_CHART_SIZE),
            soft_tokens=design.tokens if design else 0,
            account=agent.account,
            notes=agent.notes,
            directive=agent.directive,
        )

    def _served(self) -> tuple[LanguageModel, dict[str, Any]]:
        from softtape.llm.served.model import ServedModel

        name = str(self.condition.frozen.model)
        return ServedModel(name, self.condition.server), {"model": {"name": name, "served": True}}

    def _in_process(self, machine: Machine) -> tuple[LanguageModel, dict[str, Any]]:
        from softtape.llm.local.prefix_cache import PrefixCachedLM

        settings, channel = self.condition.frozen, self.channel
        if channel is not None and settings == ModelSettings():
            settings = channel.design.model.settings
        model = machine.model(settings, to_alter=channel is not None and channel.adapter is None)
        if channel is not None:
            channel.bind(model)
        if self.context and self.context.shows_chart:
            model.chat.spell_picture(self.context.chart_size)
        chat_format = [model.chat.opening, model.chat.closing]
        return PrefixCachedLM(model), {"model": asdict(model.identity), "chat_format": chat_format}

    def _offset(self, policy: ModelPolicy) -> float:
        if self._train is not None:
            examples = store_examples(self._train, self.interval, _THRESHOLD_EXAMPLES, self._seed)
        elif self.channel is not None:
            examples = self.channel.examples
        else:
            return 0.0
        if self.condition.agent.fit_threshold or self.channel is None:
            return float(np.median(policy.logits(observe(examples, self.interval))))
        design = self.channel.design
        trained = replace(
            policy.context,
            template=design.template,
            see=design.see,
            chart_size=design.chart_size,
            account="none",
            notes=None,
            directive="none",
        )
        if policy.context == trained:
            return design.offset
        # Another context shifts every logit, so the offset moves by as much.
        shifted = policy.logits(observe(examples, self.interval)).mean()
        return float(design.offset + shifted - design.mean_logit)
