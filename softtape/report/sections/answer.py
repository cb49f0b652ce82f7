"""The sentences that open a report and a summary: is there skill, and how far to trust that."""

from collections import Counter
from collections.abc import Sequence

from softtape.audit import wording
from softtape.audit.arms import Findings
from softtape.audit.results import Audit
from softtape.audit.scoring import ScoredArm
from softtape.audit.verdict import MINIMUM_DATES
from softtape.report.blocks import Answer, counted, listed, number, short_names, shortened
from softtape.report.sections.standing import (
    CHOSEN_AFTERWARDS,
    has_note,
    market_of,
    method_standing,
    runs_of,
    score_label,
    standing,
    subjects_of,
    tested,
    tone_of,
)

_LEADS = {
    "positive": "Skill shown by {}",
    "not separated": "No skill shown by {}",
    "adverse": "Skill the wrong way round shown by {}",
    "withheld": "Verdict withheld for {}",
    "in sample": "No evidence of skill for {}",
    "too few dates": "Too few dates for a verdict on {}",
    "illustration only": "Too few stock-days for a verdict on {}",
}
_COUNTED = {
    "adverse": "adverse",
    "withheld": "withheld",
    "in sample": "in sample",
    "too few dates": "on too few dates",
}
_NAME_WIDTH = 40
_ROUNDING_BPS = 1e-6


def answer(findings: Findings, arms: Sequence[ScoredArm]) -> Answer:
    """Answer for the arm that `arms` are about, or else for all of them."""
    subjects, market = subjects_of(arms), market_of(arms)
    lead, finding = _verdict(subjects[0]) if len(subjects) == 1 else _tally(subjects)
    if any(has_note(scored.audit, CHOSEN_AFTERWARDS) for scored in subjects):
        lead += ", by a score chosen afterwards"
    if market:
        lead = f"On {market} bars, {lead[0].lower()}{lead[1:]}"
    clauses = [_reading(findings, subjects), _reach([scored.audit for scored in subjects])]
    trust = ", and ".join(filter(None, clauses))
    others = _others([scored for scored in tested(arms) if scored not in subjects])
    sentences = [finding, *(text[0].upper() + text[1:] for text in (trust, others) if text)]
    return Answer(
        lead,
        " ".join(f"{text}." for text in sentences),
        label=f"{market} market".capitalize() * bool(market),
        tone=tone_of(subjects),
    )


def _verdict(scored: ScoredArm) -> tuple[str, str]:
    audit, kind = scored.audit, standing(scored)
    lead = _LEADS[kind].format(shortened(scored.arm.name, _NAME_WIDTH))
    score, label = wording.deciding_score(audit), score_label([audit]).lower()
    if not audit.flow.played:
        return lead, "none of its decisions has both an action and a return"
    sample = counted(audit.flow.dates, "date")
    if score.mean is None:
        return lead, f"it played {sample}, and {MINIMUM_DATES} are needed"
    if kind == "not separated" and not audit.flow.scored and not _detectable(audit):
        return lead, f"it never changed its position, so its {label} score is 0"
    sample += f" and {len(audit.method.seeds)} seeds" if audit.method else ""
    found = f"its {label} score is {wording.in_bps(score, audit)} per stock-day over {sample}"
    return lead, found + _grounds(audit, kind) + _method(scored)


def _grounds(audit: Audit, kind: str) -> str:
    """Say what stands between the quoted score and its verdict."""
    evidence, score = audit.evidence, wording.deciding_score(audit)
    if kind == "in sample":
        return ", but it played dates that it was fitted on"
    if kind == "withheld":
        return f", but {wording.CAUSES[wording.failed_guards(audit)[0]]}"
    if evidence.adjusted_p_value is None:
        needs = f", and a verdict needs {MINIMUM_DATES} dates that can be tested"
        return needs * (kind == "too few dates")
    test = "adjusted " * (evidence.arms > 1) + wording.p_equals(evidence.adjusted_p_value)
    if kind != "not separated" or not score.side:
        return f" ({test})"
    for name in audit.deciding[1:]:
        if (other := getattr(audit, name)).side != score.side:
            return f", but {wording.in_bps(other, audit)} without its habits ({test})"
    return f", which the verdict's stricter test does not pass ({test})"


def _method(scored: ScoredArm) -> str:
    """Say whether the finding would hold for other seeds."""
    own, wider = standing(scored), method_standing(scored)
    if not wider or own not in ("positive", "adverse", "not separated"):
        return ""
    if own == "not separated":
        return ", so none is shown for the method either"
    if own == wider:
        return ", and this holds for the method once the seeds' variance is added"
    return ", but this is not shown for the method once the seeds' variance is added"


def _tally(arms: Sequence[ScoredArm]) -> tuple[str, str]:
    counts, audits = Counter(map(standing, arms)), [scored.audit for scored in arms]
    skilled = [scored for scored in arms if standing(scored) == "positive"]
    lead, clauses = f"No skill shown by any of {len(arms)} arms", []
    if counts["too few dates"] == len(arms):
        lead, counts = f"Too few dates for a verdict on any of {len(arms)} arms", Counter()
    elif skilled:
        lead = f"Skill shown by {len(skilled)} of {len(arms)} arms"
        clauses.append(f"{_named(skilled)} {_verb(skilled, 'passes', 'pass')} the adjusted test")
        if any(scored.audit.method for scored in skilled):
            held = sum(method_standing(scored) == "positive" for scored in skilled)
            clauses[0] += f" ({held or 'none'} of them for the method too)"
    if others := [f"{counts[kind]} {word}" for kind, word in _COUNTED.items() if counts[kind]]:
        lead += f" ({', '.join(others)})"
    means = [mean for audit in audits if (mean := wording.deciding_score(audit).mean) is not None]
    if means:
        span = _span(means, wording.decimals(audits))
        clauses.append(f"the {score_label(audits).lower()} scores are {span} bps per stock-day")
    return lead, ", and ".join(clauses) or "none has a score"


def _others(arms: Sequence[ScoredArm]) -> str:
    """Name a study's other arms that show skill, which the channel's verdict would hide."""
    skilled = [scored for scored in arms if standing(scored) == "positive"]
    if not skilled:
        return ""
    return f"of the other arms, {_named(skilled)} {_verb(skilled, 'shows', 'show')} skill"


def _reading(findings: Findings, arms: Sequence[ScoredArm]) -> str:
    """Say whether the models could read their input. A rule or a log has nothing to say of it."""
    audits = [scored.audit for scored in arms]
    if len(arms) == 1:
        audits = list(runs_of(findings, arms[0].arm.name).values()) or audits
    checked = [audit.reading for audit in audits if audit.reading]
    if not checked:
        has_model = any("logit" in scored.arm.decisions.columns for scored in arms)
        return "the model's reading of its input was not checked" * has_model
    able, inputs = sum(r["better_than_a_coin"] for r in checked), {r["input"] for r in checked}
    shown = inputs.pop() if len(inputs) == 1 else "input"
    if not able:
        return f"the model read its {shown} no better than a coin"
    if len(audits) > 1:
        among = counted(len(checked), "run" if len(arms) == 1 else "arm")
        among += " checked" * (len(checked) < len(audits))
        return f"the model could read its {shown} in {able} of {among}"
    facts = [fact["auc"]["mean"] for fact in checked[0]["facts"].values()]
    aucs = _span([auc for auc in facts if auc is not None], 2)
    return f"the model could read its {shown} (AUC {aucs})"


def _reach(audits: Sequence[Audit]) -> str:
    sizes = list(filter(None, map(_detectable, audits)))
    if not sizes:
        return ""
    span = _span(sizes, wording.decimals(audits))
    size = f"{span} bps, depending on the arm" if " to " in span else f"{span} bps or more"
    return f"this sample would usually detect a true score of {size}"


def _detectable(audit: Audit) -> float | None:
    """A constant position has no noise, which says nothing of what the sample could detect."""
    size = audit.evidence.detectable_bps
    return size if size and size > _ROUNDING_BPS else None


def _named(arms: Sequence[ScoredArm]) -> str:
    return listed(short_names([scored.arm.name for scored in arms], 20))


def _verb(arms: Sequence[ScoredArm], one: str, many: str) -> str:
    return one if len(arms) == 1 else many


def _span(values: Sequence[float], digits: int) -> str:
    return " to ".join(dict.fromkeys(number(end(values), digits) for end in (min, max)))
