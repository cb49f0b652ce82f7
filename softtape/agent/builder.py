"""From an arm's settings to the policy that plays it, with its model loaded and its offset set."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from softtape.agent import policies, strategies
from softtape.agent.descriptions import describe_agent, describe_rule
from softtape.agent.policies import History, ModelPolicy, Teller
from softtape.agent.settings import Condition
from softtape.data.context import read_context
from softtape.data.panel import Panel
from softtape.data.splits import Split
from softtape.errors import require, warn
from softtape.llm.prompt import LanguageModel
from softtape.llm.settings import ModelSettings, without_folders
from softtape.notes import NOT_ANONYMOUS, UNKNOWN_DATES, Note
from softtape.prompts.builder import DEFAULT_INTERVAL, PromptBuilder
from softtape.prompts.observation import DaySample, Observation, Policy
from softtape.runtime import Runtime
from softtape_adapter.facts import FACTS, fit_fact_scales, measure_facts

if TYPE_CHECKING:
    from softtape.llm.local.frozen import FrozenModel
    from softtape_adapter.channel import Channel

_THRESHOLD_EXAMPLES, _SCALE_EXAMPLES = 64, 2000
_SERVER_ROUNDING = 0.25  # two steps of a bfloat16 logit between 16 and 32


class PolicyBuilder:
    """Checks a condition against its channel and the bars, and builds its policy when asked.

    Args:
        condition: The policy and its switches.
        panel: The bars to play, or other bars of the same market.
        fitted_on: The split of the bars, if `condition.fits_on_bars`.
        function: A user's policy, in place of a rule or a model.
        seed: Seeds the examples on which anything is fitted.

    Attributes:
        channel: A copy of the condition's channel, which playing moves to the model's device.
        context: The user's own text or numbers, if any.
        prompts: The builder of the model's prompts, or None for a rule.
        frozen: The model in process, once it has loaded.
        last_seen: The last date that anything in this policy was fitted on.
    """

    def __init__(
        self,
        condition: Condition,
        panel: Panel,
        *,
        fitted_on: Split[Panel] | None = None,
        function: Callable[[History], float | None] | None = None,
        seed: int = 0,
    ) -> None:
        condition.require_its_channel()
        self.condition, self._fitted_on, self._seed = condition, fitted_on, seed
        self.channel: Channel | None = None
        self.interval = condition.interval or DEFAULT_INTERVAL
        self.last_seen = str(fitted_on.validation.dates[-1]) if fitted_on else None
        if condition.adapter is not None:
            from softtape_adapter.files import load_channel

            self.channel = copy.deepcopy(load_channel(condition.adapter)).eval()
            config, self.last_seen = self.channel.config, self.channel.seen.last(panel)
            require(
                condition.interval in (None, config.interval),
                f"The channel was trained for {config.interval}-minute intervals, "
                f"not {self.interval}. Drop --interval, or train another.",
            )
            require(
                condition.tell != "top_words" or config.method == "words",
                f"A {config.method} channel is not made of words.",
            )
            self.interval = config.interval
        self.context = None if condition.context is None else read_context(condition.context)
        if self.context is not None:
            self.context.require_overlap(panel)
        self._on_offset: list[Note] = []
        self._rule = policies.one_at_a_time(function) if function else self._build_rule(panel)
        self.prompts = None if self._rule else self._build_prompts()
        self.frozen: FrozenModel | None = None

    @property
    def name(self) -> str:
        if self.prompts is None:
            return self.condition.rule or "policy"
        if self.condition.tell != "none":
            return self.condition.tell
        if self.channel is None:
            return self.prompts.see
        return "channel" if self.prompts.see == "none" else f"channel_with_{self.prompts.see}"

    @property
    def notes(self) -> list[Note]:
        """What a report must say of this policy, once its model has loaded."""
        channel, notes = self.channel, self._on_offset + ([NOT_ANONYMOUS] if self.context else [])
        if channel is None or self.condition.rule not in (None, "probe"):
            return notes
        if (config := channel.config).moved_from is not None:
            text = (
                f"The channel was trained through {config.moved_from}, and moved to {config.model} "
                "with no training: its words were embedded again, and its offset was fitted anew."
            )
            notes.append(Note("moved_channel", text))
        return [*notes, UNKNOWN_DATES] if channel.encoder.needs_own_code else notes

    def fingerprint(self) -> dict[str, str | None]:
        """Hashes of the prompt, the channel and the context, which the settings only name."""
        found: dict[str, str | None] = {"prompt": None, "channel": None}
        if self.channel is not None:
            from softtape_encoder.encoder import weights_fingerprint

            found["channel"] = weights_fingerprint(self.channel)
        if self.context is not None:
            found["context"] = self.context.fingerprint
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
            return self._rule, {
                "rule": self.condition.rule,
                "description": describe_rule(self.condition),
            }
        policy, facts = self.unfitted_policy(runtime, saved)
        if self.condition.strategy is not None:
            facts["strategy"] = understood = self._try_strategy(self.condition.strategy, policy)
            policy.offset = understood["offset"]
            self._on_offset = [Note("understanding", strategies.in_words(understood))]
        else:
            given = self.condition.offset
            policy.offset = self._offset(policy) if given is None else given
        return policy, facts | {"offset": policy.offset}

    def unfitted_policy(
        self, runtime: Runtime, saved: Path | None = None
    ) -> tuple[ModelPolicy, dict[str, Any]]:
        assert self.prompts is not None
        is_served = self.condition.server.url
        model, facts = self._served(saved) if is_served else self._in_process(runtime)
        facts |= {
            "description": describe_agent(self.condition, self.prompts, facts["model"]["name"]),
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
            thinks=self.condition.think_tokens > 0,
        )
        return policy, facts

    def _build_rule(self, panel: Panel) -> Policy | None:
        name = self.condition.rule
        if name == "exact_filter":
            return policies.exact_filter(panel.simulation)
        if name == "probe" and self.channel is not None:
            return policies.ProbePolicy(self.channel)
        return policies.rule(name) if name else None

    def _build_prompts(self) -> PromptBuilder:
        switches, trained = self.condition, self.channel.config.prompts if self.channel else None
        prompts = switches.prompts(trained, self.context.names if self.context else ())
        if switches.tell != "none":
            see = switches.see or (trained.see if trained else "none")
            prompts = replace(prompts, see=see, soft_tokens=0, tells=True)
        names = ("account", "notes", "directive", "strategy")
        return replace(prompts, **{name: getattr(switches, name) for name in names})

    def _teller(self) -> Teller | None:
        if self.condition.tell == "none":
            return None
        if self.channel is not None and self.condition.tell == "top_words":
            return policies.top_words(self.channel)
        if self.channel is not None and (config := self.channel.config).facts:
            return policies.exact_facts(config.facts, config.fact_scales)
        days = self.channel.calibration.sample if self.channel else self._draw(_SCALE_EXAMPLES)
        values = measure_facts(FACTS, days.prices, np.arange(len(days)), days.ends)
        return policies.exact_facts(FACTS, fit_fact_scales(FACTS, values))

    def _draw(self, count: int) -> DaySample:
        assert self._fitted_on is not None
        return DaySample.draw(self._fitted_on.train, self.interval, count, self._seed)[1]

    def _served(self, saved: Path | None, *, thinks: bool = True) -> tuple[Any, dict[str, Any]]:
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
        think_tokens = asked.think_tokens if thinks else 0
        model = ServedModel(name, asked.server, think_tokens=think_tokens, saved=saved)
        about = {"name": without_folders(name), "served": True}
        return model, {"model": about, "server": model.dialect.describe()}

    def _in_process(self, runtime: Runtime) -> tuple[LanguageModel, dict[str, Any]]:
        from softtape.llm.local.loading import shared_model
        from softtape.llm.local.prefix_cache import PrefixCachedLM
        from softtape.llm.local.thinking import ThinkingLM

        settings, channel = self.condition.part(ModelSettings), self.channel
        settings = channel.model_settings(settings) if channel else settings
        speaks = channel if self.condition.tell == "none" else None  # Any model takes plain words.
        uses_peft = speaks is not None and speaks.adapter is None
        self.frozen = model = shared_model(settings, runtime, to_alter=uses_peft)
        if speaks is not None:
            if self.condition.move_channel:
                speaks.move_to(model)
            speaks.bind(model)
            speaks.to(model.device)
        if self.prompts and self.prompts.shows_chart:
            model.chat.spell_picture(self.prompts.chart.size)
        think_tokens, asked = self.condition.think_tokens, PrefixCachedLM(model)
        chat_format = list(model.chat.template.around_question(thinks=think_tokens > 0))
        if self.condition.strategy and not think_tokens:
            chat_format[1] = ""  # The model continues a strategy's prompt, and opens no reply.
        facts = {"model": asdict(model.identity.shareable), "chat_format": chat_format}
        return ThinkingLM(asked, think_tokens) if think_tokens else asked, facts

    def _offset(self, policy: ModelPolicy) -> float:
        """The logit above which the policy goes long."""
        channel = self.channel
        if channel is None:
            return float(np.nanmedian(policy.logits(self.examples()))) if self._fitted_on else 0.0
        config, is_served = channel.config, bool(self.condition.server.url)
        is_new = bool(config.moved_from or policy.teller)
        examples = channel.calibration.batches(every_time=is_new)
        if is_new or self.condition.fit_threshold:
            return self._recentred(float(np.nanmedian(policy.logits(examples))))
        if policy.prompts != config.prompts or self.condition.think_tokens:
            # Another prompt shifts every logit, so the offset moves by as much as their mean does.
            as_trained = channel.mean_logit(self._without_thinking(policy.model))
            shift = np.nanmean(policy.logits(examples)) - as_trained
            return self._recentred(float(config.offset + shift))
        if not is_served or config.mean_logit is None:
            return config.offset
        mean_logit = channel.mean_logit(policy.model)
        if abs(mean_logit - config.mean_logit) > _SERVER_ROUNDING:
            warn(
                f"On the channel's stored states, the server's mean logit is {mean_logit:.2f}, "
                f"where training had {config.mean_logit:.2f}. Its weights or its chat template "
                f"differ from those of {config.model}, so the tokens may mean something else to it."
            )
        return config.offset + mean_logit - config.mean_logit

    def _recentred(self, offset: float) -> float:
        """Return the offset, and note that it cancels any bias that a user's prompt asked for."""
        if self.condition.prompt and self.channel is not None:
            text = (
                f"For this prompt the offset was fitted anew, and is {offset:.2f} where the "
                f"channel's own is {self.channel.offset:.2f}. That cancels any order to be long "
                "more or less often. --offset sets it yourself."
            )
            self._on_offset = [Note("recentred", text)]
        return offset

    def _try_strategy(self, strategy: str, policy: ModelPolicy) -> dict[str, Any]:
        """Try the strategy on sample decisions. Their median logit is the default offset."""
        if self.channel is None:
            sample, states, days = self._draw(_THRESHOLD_EXAMPLES), None, "training dates"
            facts = measure_facts(FACTS, sample.prices, np.arange(len(sample)), sample.ends)
        else:
            shows_prices = policy.prompts.see != "none" or self.condition.tell == "facts"
            known = self.channel.calibration.with_facts(self.channel.encoder, prices=shows_prices)
            sample, states, facts, days = known.sample, known.states, known.facts, known.origin
        places, batches = zip(*sample.batches(), strict=True)
        own = (None if states is None else states[rows] for rows in places)
        logits = policy.logits(zip(batches, own, strict=True))
        given, facts = ~np.isnan(logits), facts[np.concatenate(places)]
        offset = self.condition.offset
        offset = float(np.median(logits[given])) if offset is None else offset
        return strategies.understanding(strategy, logits[given], facts[given], offset, days)

    def examples(self, count: int = _THRESHOLD_EXAMPLES) -> Iterator[tuple[Observation, Any]]:
        """Training decisions on which to fit an offset, with a channel's states at each."""
        if self.channel is not None:
            return self.channel.calibration.batches(every_time=True)
        return ((seen, None) for _, seen in self._draw(count).batches())

    def _without_thinking(self, model: LanguageModel) -> LanguageModel:
        if not self.condition.think_tokens:
            return model
        if self.frozen is None:
            return self._served(None, thinks=False)[0]
        from softtape.llm.local.prefix_cache import PrefixCachedLM

        return PrefixCachedLM(self.frozen)
