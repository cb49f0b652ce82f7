"""The verdict in one sentence. JSON, Python, the terminal and the page all take it from here."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from softtape.audit import wording
from softtape.audit.scores import SCORES
from softtape.audit.verdict import MINIMUM_DATES, Standing
from softtape.notes import Code

if TYPE_CHECKING:
    from softtape.audit.results import Audit

# Each standing's claim, and the word that joins it to whom it is about.
_CLAIMS: dict[Standing, tuple[str, str]] = {
    "positive": ("Skill shown", "by"),
    "not separated": ("No skill shown", "by"),
    "adverse": ("Reliably wrong positions taken", "by"),
    "withheld": ("Verdict withheld", "for"),
    "too few dates": ("Too few dates for a verdict", "on"),
    "illustration only": ("Too few stock-days for a verdict", "on"),
}
MARKETS: dict[Code, str] = {"simulated": "simulated", "maybe_simulated": "perhaps simulated"}


def lead(audit: Audit, name: str = "") -> str:
    """Return the claim about one arm. With several seeds, that is the claim about its method."""
    if audit.method:
        name = f"the method of {name}" if name else "the method"
    return qualified(claim(audit.standing, name), [audit])


def claim(standing: Standing, subject: str) -> str:
    words, joint = _CLAIMS[standing]
    return f"{words} {joint} {subject}" if subject else words


def qualified(words: str, audits: Iterable[Audit]) -> str:
    """Add the caveats that must always go with a claim, such as that the bars are simulated."""
    audits = list(audits)
    if any("chosen_afterwards" in audit.note_codes for audit in audits):
        words += ", by a score chosen afterwards"
    if audits and all("not_followed" in audit.note_codes for audit in audits):
        words += ", though the strategy was not followed"
    market = market_of(audits)
    if market:
        words = f"On {market} bars, {words[0].lower()}{words[1:]}"
    if gaps := [audit.performance.gap_opens for audit in audits if audit.performance.gap_opens]:
        whose = "The log's" if len(audits) == 1 else "A log's"
        words = f"{whose} own account stops matching its positions on {min(gaps)}. {words}"
    return words


def grounds(audit: Audit) -> str:
    """Return the clause that gives the score behind the lead."""
    score, dates = wording.method_score(audit), audit.flow.dates
    label = SCORES[audit.deciding[0]].label.lower()
    if not audit.flow.played:
        return "none of its decisions has both an action and a return"
    sample = "1 date" if dates == 1 else f"{dates:,} dates"
    if score.mean is None:
        return f"it played {sample}, and {MINIMUM_DATES} are needed"
    is_constant = not audit.flow.scored and not wording.detectable(audit)
    if audit.standing == "not separated" and is_constant:
        return f"it never changed its position, so its {label} score is 0"
    if audit.method:
        sample += f" and {len(audit.method.seeds)} seeds"
    found = f"its {label} score is {wording.in_bps(score, audit)} per stock-day over {sample}"
    found += _test(audit)
    if audit.standing != audit.own_standing:
        found += f", although the verdict on these particular seeds is {audit.own_standing}"
    return found


def verdict_line(audit: Audit) -> str:
    """Spell out the values that `verdict` and `method.verdict` have in Python and in JSON."""
    if audit.illustration:
        return "Verdict: none, as this arm is only an illustration."
    own = f"{audit.verdict} (withheld)" if audit.withheld else audit.verdict
    if audit.method is None:
        return f"Verdict: {own}."
    return f"Verdict: {audit.method.verdict} for the method, and {own} for these seeds."


def market_of(audits: Iterable[Audit]) -> str:
    """Return "simulated", or words like it, if any arm's bars were simulated, or else nothing."""
    kinds = {
        next((kind for code, kind in MARKETS.items() if code in audit.note_codes), "")
        for audit in audits
    }
    return "partly simulated" if len(kinds) > 1 else "".join(kinds)


def _test(audit: Audit) -> str:
    """Return the end of the headline: the p-value, and any reason why the score is no finding."""
    test, score = audit.method or audit.evidence, wording.method_score(audit)
    guards = audit.method.guards if audit.method and not audit.withheld else audit.guards
    causes = [cause for guard, cause in wording.CAUSES.items() if guards.get(guard) == "failed"]
    if audit.standing == "withheld":
        return f", but {causes[0]}"
    fault = f", and {causes[0]}" if causes else ""
    if test.adjusted_p_value is None:
        if audit.illustration:
            return fault
        return f", and a verdict needs {MINIMUM_DATES} dates that can be tested"
    p_value = wording.p_equals(test.adjusted_p_value)
    if audit.evidence.arms > 1:
        p_value = f"adjusted {p_value}"
    if audit.standing != "not separated" or not score.side:
        return f" ({p_value}){fault}"
    for name in audit.deciding[1:]:
        if (other := getattr(audit, name)).side != score.side:
            strict = f"{wording.in_bps(other, audit)} without habits of stock and time of day"
            return f", but {strict} ({p_value}){fault}"
    return f", which does not pass the verdict's stricter test ({p_value}){fault}"
