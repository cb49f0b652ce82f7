"""A policy in a few plain words, for a reader of its report."""

from softtape.agent.settings import Condition
from softtape.prompts.builder import PromptBuilder

_RULES = {
    "above_open": "a rule that is long while the price is above the day's open",
    "below_open": "a rule that is long while the price is below the day's open",
    "last_up": "a rule that is long after an interval in which the price rose",
    "last_down": "a rule that is long after an interval in which the price fell",
    "coin": "a rule that tosses a coin",
    "always_long": "a rule that always holds the stock",
    "exact_filter": "the best possible forecast, by a filter that knows the simulation",
    "probe": "a linear forecast of returns from the encoder's state, with no language model",
}
_TOLD = {"top_words": "its soft tokens' heaviest words", "facts": "five exact facts in words"}


def describe_rule(condition: Condition) -> str:
    return _RULES[condition.rule] if condition.rule else "a policy written in Python"


def describe_agent(condition: Condition, prompts: PromptBuilder, model: str) -> str:
    forms = {
        "text": prompts.shows_text,
        "a chart": prompts.shows_chart,
        "learned soft tokens": prompts.soft_tokens,
        _TOLD.get(condition.tell): prompts.tells,
    }
    shown = " and ".join(form for form, is_shown in forms.items() if form and is_shown)
    clauses = [f"sees the day's prices as {shown}" if shown else "sees no prices"]
    if prompts.context:
        clauses.append("reads your context")
    if prompts.account != "none":
        clauses.append(f"sees its own {prompts.account}")
    if prompts.notes is not None:
        clauses.append(f"writes a note, reading up to {prompts.notes} of its earlier ones")
    if prompts.directive != "none":
        clauses.append(f"is asked for {prompts.directive}")
    if prompts.strategy:
        clauses.append(f"is told “{prompts.strategy}”")
    clauses.append(f"and chooses long or flat every {prompts.interval} minutes")
    joint = ", " if len(clauses) > 2 else " "
    return f"the language model {model.rpartition('/')[2]}, which {joint.join(clauses)}"
