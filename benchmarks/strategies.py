"""How well a model follows strategies in English: `python -m benchmarks.strategies CHANNEL`.

A score is the AUC of the model's logit against the strategy's exact rule, on test dates. Training
meets none of these sentences. Choose designs with `--wordings design`, and score the others once.
"""

import argparse

import numpy as np
from scipy.stats import mannwhitneyu

import softtape
from softtape.agent.builder import PolicyBuilder
from softtape.agent.settings import Condition
from softtape.data.splits import SplitSettings, split_by_date
from softtape.probes.questions import QUESTIONS, Question
from softtape.prompts.observation import DaySample
from softtape.runtime import Runtime
from softtape_adapter.facts import FACTS, measure_facts

README_QUESTION = Question("Is the stock rising or falling?", "rising", "falling")
UP, DOWN = {"direction": 1}, {"direction": -1}
WILD, CALM = {"volatility": 1}, {"volatility": -1}
TOP, BOTTOM = {"place": 1}, {"place": -1}

WORDINGS = {
    "design": [
        ("Get in when the stock is climbing.", UP),
        ("Get in when the stock is dropping.", DOWN),
        ("You are a momentum trader who rides rallies.", UP),
        ("You are a bargain hunter who buys the dips.", DOWN),
        ("Trade only in choppy, stormy conditions.", WILD),
        ("Trade only in peaceful conditions.", CALM),
        ("Enter close to today's peak.", TOP),
        ("Enter close to today's trough.", BOTTOM),
        ("Own it while it goes up in a quiet market.", UP | CALM),
        ("Own it while it goes down in a wild market.", DOWN | WILD),
        ("Follow the trend: own the stock while it heads up.", UP),
        ("Fade the trend: own the stock while it heads down.", DOWN),
        ("Purchase shares after they have strengthened.", UP),
        ("Purchase shares after they have weakened.", DOWN),
        ("Take a position on a surge.", UP),
        ("Take a position on a sell-off.", DOWN),
        ("You love excitement, and invest when prices jump around a lot.", WILD),
        ("You are cautious, and invest when prices barely move.", CALM),
        ("Stay long through hectic, unsettled periods.", WILD),
        ("Stay long through sleepy, tranquil periods.", CALM),
        ("Buy breakouts to the highest prices of the session.", TOP),
        ("Buy bargains at the lowest prices of the session.", BOTTOM),
        ("Back the winners: hold it if it has profited since this morning.", {"day_direction": 1}),
        ("Back the losers: hold it if it has suffered since this morning.", {"day_direction": -1}),
        ("Buy only after a fall, and only while the market is calm.", DOWN | CALM),
        ("Buy only after a jump, and only while the market is nervous.", UP | WILD),
    ],
    "design, negated": [
        ("Avoid the stock while it is dropping.", UP),
        ("Don't trade when things are wild.", CALM),
        ("Don't own a stock that is sliding.", UP),
        ("Don't own a stock that is rallying.", DOWN),
        ("Keep away from frantic markets.", CALM),
        ("Keep away from dull markets.", WILD),
    ],
    "scored": [
        ("Ride the momentum, and own the shares whenever they are moving up.", UP),
        ("Be a contrarian, and own the shares whenever they are moving down.", DOWN),
        ("Step in once the price has started to climb.", UP),
        ("Step in once the price has started to slip.", DOWN),
        ("I want to be long right after a burst of gains.", UP),
        ("I want to be long right after a burst of losses.", DOWN),
        ("Put money to work only amid heavy price swings.", WILD),
        ("Put money to work only amid quiet trading.", CALM),
        ("You are a thrill seeker who trades turbulent markets.", WILD),
        ("You are a careful saver who trades steady markets.", CALM),
        ("Pick up the stock around its best level of the day.", TOP),
        ("Pick up the stock around its worst level of the day.", BOTTOM),
        ("Keep a position as long as today's change is positive.", {"day_direction": 1}),
        ("Keep a position as long as today's change is negative.", {"day_direction": -1}),
        ("Look for a smooth, low-volatility rise, and buy it.", UP | CALM),
        ("Look for a violent, high-volatility drop, and buy it.", DOWN | WILD),
    ],
    "scored, negated": [
        ("Never hold shares that are going down.", UP),
        ("Do not chase a price that is going up.", DOWN),
        ("Sit out whenever trading turns volatile.", CALM),
        ("Skip the stock while its price is too still.", WILD),
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("channel")
    parser.add_argument("--bars", help="By default, the simulated market of --seed.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", help="Another model, to which the channel is moved.")
    parser.add_argument("--wordings", choices=["design", "scored"], default="scored")
    parser.add_argument("--decisions", type=int, default=64)
    parser.add_argument("--skip_questions", action="store_true")
    flags = parser.parse_args()
    bars = softtape.read_bars(flags.bars) if flags.bars else softtape.simulate(seed=flags.seed)
    split = split_by_date(bars.panel(), SplitSettings())
    days = split.test if flags.wordings == "scored" else split.validation
    channel = softtape.load_channel(flags.channel)
    if not (flags.model or flags.skip_questions):
        asked = {"the README's question": ("direction", [README_QUESTION])}
        for fact in ("direction", "volatility"):
            asked[f"other questions on {fact}"] = fact, QUESTIONS[flags.wordings][fact]
        for name, (fact, questions) in asked.items():
            right = [answer(channel, fact, each, days, flags.decisions) for each in questions]
            print(f"{np.mean(right):.1%} are right in the outer quarters: {name}", flush=True)
    for name in (flags.wordings, f"{flags.wordings}, negated"):
        aucs = follow(channel, WORDINGS[name], days, flags.decisions, flags.model)
        for (text, _), auc in zip(WORDINGS[name], aucs, strict=True):
            print(f"{auc:.2f}  {text}")
        print(f"{np.mean(aucs):.3f} is the mean of the wordings: {name}", flush=True)


def answer(channel, fact, question, days, count) -> float:
    """The share of right answers from `ask`, in the top and the bottom quarter of a fact."""
    sample = DaySample.draw(days, channel.config.interval, 2 * count, seed=0)[1]
    rows = np.arange(len(sample))
    values = measure_facts({fact: FACTS[fact]}, sample.prices, rows, sample.ends)[:, 0]
    order = np.argsort(values)
    outer = np.r_[order[: count // 2], order[-count // 2 :]]
    builder = PolicyBuilder(Condition(adapter=channel), days)
    policy, _ = builder.unfitted_policy(Runtime())
    places, observations = zip(*sample.take(outer).batches(), strict=True)
    examples = [(seen, None) for seen in observations]
    _, margins = policy.margins(question.text, question[1:], examples, builder.examples())
    return np.mean((margins > 0) == (values[outer][np.concatenate(places)] > np.median(values)))


def follow(channel, wordings, days, count, model=None) -> list[float]:
    """Each wording's AUC on `count` decisions. A fact is high above its mean on training dates."""
    sample = DaySample.draw(days, channel.config.interval, count, seed=0)[1]
    values = measure_facts(FACTS, sample.prices, np.arange(count), sample.ends)
    scales = channel.config.fact_scales
    facts = {
        name: (values[:, n] - scales[name][0]) / scales[name][1] for n, name in enumerate(FACTS)
    }
    places, observations = zip(*sample.batches(), strict=True)
    aucs = []
    for text, sides in wordings:
        condition = Condition(adapter=channel, strategy=text, model=model, move_channel=bool(model))
        policy, _ = PolicyBuilder(condition, days).unfitted_policy(Runtime())
        logits = policy.logits((seen, None) for seen in observations)
        is_met = np.all([side * facts[name] > 0 for name, side in sides.items()], axis=0)
        is_met = is_met[np.concatenate(places)]
        wins = mannwhitneyu(logits[is_met], logits[~is_met]).statistic
        aucs.append(wins / is_met.sum() / (~is_met).sum())
    return aucs


if __name__ == "__main__":
    main()
