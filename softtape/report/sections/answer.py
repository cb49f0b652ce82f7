"""The two sentences that open a report and a summary: is there skill, and how far to trust that."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from softtape.audit import wording
from softtape.audit.results import Audit
from softtape.audit.scores import DECIDING, SCORES
from softtape.audit.scoring import ScoredArm
from softtape.audit.verdict import MINIMUM_DATES
from softtape.report.blocks import Notice, Tone, number, shortened
from softtape.report.sections.doubts import is_in_sample, listed, market_of

# How each standing opens the answer for one arm, and how it is counted among several.
_WORDS = {
    "positive": ("Skill shown", ""),
    "not separated": ("No skill shown", ""),
    "adverse": ("Skill the wrong way round", "adverse"),
    "withheld": ("Verdict withheld", "withheld"),
    "in sample": ("No evidence of skill", "in sample"),
    "too few dates": ("Too few dates for a verdict", "with too few dates"),
    "illustration only": ("Too few stock-days for a verdict", ""),
}
_TONES: dict[str, Tone] = {
    "positive": "good",
    "adverse": "bad",
    "withheld": "warning",
    "in sample": "warning",
}
_STUDY = {"channel", "probe"}
_NAME_WIDTH = 40
_ROUNDING_BPS = 1e-6


def answer(arms: Sequence[ScoredArm]) -> Notice:
    """Answer for the arm that a run is about, or else for all. None is chosen by its result."""
    subjects, market = subjects_of(arms), market_of(arms)
    where = f" on {market} bars" * bool(market)
    audits = [scored.audit for scored in subjects]
    first = verdict_of(subjects[0], where) if len(subjects) == 1 else _tally(subjects, where)
    clauses = [reading(subjects), reach(audits)]
    standings = {standing(scored) for scored in subjects}
    return Notice(
        " ".join(filter(None, [f"{first}.", sentence(clauses)])),
        title=f"{market} market".capitalize() * bool(market),
        tone=next((tone for kind, tone in _TONES.items() if kind in standings), "plain"),
    )


def subjects_of(arms: Sequence[ScoredArm]) -> Sequence[ScoredArm]:
    """A study is about its channel: its other arms are yardsticks and controls."""
    tested = [scored for scored in arms if not scored.arm.illustration] or arms
    if {scored.arm.name for scored in tested} >= _STUDY:
        return [scored for scored in tested if scored.arm.name == "channel"]
    return tested


def standing(scored: ScoredArm) -> str:
    """Return an arm's verdict, or the reason why it does not count."""
    if scored.arm.illustration:
        return "illustration only"
    if scored.audit.withheld:
        return "withheld"
    return "in sample" if is_in_sample(scored.audit) else scored.audit.verdict


def tone_of(scored: ScoredArm) -> Tone:
    return _TONES.get(standing(scored), "plain")


def score_label(audits: Sequence[Audit]) -> str:
    """Name the score that decides. Where it differs among the arms, each is a predictive one."""
    labels = {SCORES[DECIDING[audit.episodes][0]].label for audit in audits}
    return labels.pop() if len(labels) == 1 else "Predictive"


def sentence(clauses: Sequence[str]) -> str:
    text = ", and ".join(filter(None, clauses))
    return text and f"{text[0].upper()}{text[1:]}."


def verdict_of(scored: ScoredArm, where: str = "", name: str = "") -> str:
    audit, kind = scored.audit, standing(scored)
    name, score = name or shortened(scored.arm.name, _NAME_WIDTH), wording.deciding_score(audit)
    opening, dates = _WORDS[kind][0] + where, audit.flow.dates
    if not audit.flow.played:
        return f"{opening}: no decision of {name} has both an action and a return"
    if score.mean is None:
        return f"{opening}: {name} was played on one date, and a verdict needs {MINIMUM_DATES}"
    label = score_label([audit]).lower()
    found = f"{name} has a {label} score of {wording.in_bps(score, audit)} per stock-day"
    return f"{opening}: {found} over {dates:,} dates{_grounds(audit, kind)}"


def reading(arms: Sequence[ScoredArm]) -> str:
    """Say whether the models could read their input. A rule or a log has nothing to say of it."""
    models = [s.audit.reading for s in arms if s.audit.reading or "logit" in s.arm.decisions]
    checked = [found for found in models if found]
    if not checked:
        return "the model's reading of its input was not checked" * bool(models)
    if len(arms) == 1:
        return _reading_of(checked[0])
    able = sum(bool(found["better_than_a_coin"]) for found in checked)
    return f"the model could read its input in {able} of {len(checked)} arms checked"


def reach(audits: Sequence[Audit]) -> str:
    """Say what the sample could have detected. A constant position has no noise, and no say."""
    sizes = [size for a in audits if (size := a.evidence.detectable_bps or 0) > _ROUNDING_BPS]
    if not sizes:
        return ""
    span = _span(sizes, wording.decimals(audits))
    return f"this sample would usually detect {span} bps" + (
        ", by arm" if " to " in span else " or more"
    )


def _grounds(audit: Audit, kind: str) -> str:
    """Say what stands between the quoted score and its verdict."""
    evidence, score = audit.evidence, wording.deciding_score(audit)
    if kind == "in sample":
        return ", some of which it was fitted on"
    if kind == "withheld":
        return f", but {wording.CAUSES[wording.failed_guards(audit)[0]]}"
    if evidence.adjusted_p_value is None:
        return f", and {MINIMUM_DATES} are needed" * (kind == "too few dates")
    test = wording.p_equals(evidence.adjusted_p_value)
    test += f", adjusted for {evidence.arms} arms" * (evidence.arms > 1)
    if kind != "not separated" or not score.side:
        return f" ({test})"
    for name in DECIDING[audit.episodes][1:]:
        if (other := getattr(audit, name)).side != score.side:
            return f", but {wording.in_bps(other, audit)} without its habits ({test})"
    return f", which falls short in the stricter test ({test})"


def _tally(arms: Sequence[ScoredArm], where: str) -> str:
    counts = Counter(map(standing, arms))
    audits = [scored.audit for scored in arms]
    skilled = [scored.arm.name for scored in arms if standing(scored) == "positive"]
    opening = f"No skill shown{where} by any of {len(arms)} arms"
    if counts["too few dates"] == len(arms):
        opening = f"Too few dates{where} for a verdict on any of {len(arms)} arms"
        counts.clear()
    elif skilled:
        names = listed(skilled, len(skilled))
        opening = f"Skill shown{where} by {len(skilled)} of {len(arms)} arms"
        opening += f" ({names})" * (len(names) <= _NAME_WIDTH) + ", allowing for their number"
    others = [
        f"{counts[kind]} {word}" for kind, (_, word) in _WORDS.items() if word and counts[kind]
    ]
    opening += f", with {listed(others, len(others))}" if others else ""
    means = [mean for audit in audits if (mean := wording.deciding_score(audit).mean) is not None]
    if not means:
        return opening
    span = _span(means, wording.decimals(audits))
    return f"{opening}: the {score_label(audits).lower()} scores are {span} bps per stock-day"


def _reading_of(found: Mapping[str, Any]) -> str:
    if not found["better_than_a_coin"]:
        return f"the model read its {found['input']} no better than a coin"
    best = max(fact["auc"]["mean"] or 0 for fact in found["facts"].values())
    return (
        f"the model could read its {found['input']} (AUC up to {best:.2f}, against 0.5 by chance)"
    )


def _span(values: Sequence[float], digits: int) -> str:
    return " to ".join(dict.fromkeys(number(end(values), digits) for end in (min, max)))
