"""The sentences that open a report and a summary: is there skill, and how far to trust that."""

from collections import Counter
from collections.abc import Sequence

from softtape.audit import headline, wording
from softtape.audit.arms import Findings
from softtape.audit.results import Audit
from softtape.audit.scoring import ScoredArm
from softtape.audit.verdict import Standing
from softtape.report.blocks import PageAnswer, counted, listed, number, short_names, shortened
from softtape.report.sections.subjects import runs_of, score_label, subjects_of, tested, tone_of

_COUNTED: dict[Standing, str] = {
    "adverse": "with reliably wrong positions",
    "withheld": "with the verdict withheld",
    "too few dates": "with too few dates",
}
_NAME_WIDTH = 40


def answer(findings: Findings, arms: Sequence[ScoredArm]) -> PageAnswer:
    """Give the answer for a study's channel, or else for all of `arms`."""
    subjects = subjects_of(arms)
    audits = [scored.audit for scored in subjects]
    if len(subjects) == 1:
        name = shortened(subjects[0].arm.name, _NAME_WIDTH)
        lead, finding = headline.lead(audits[0], name), headline.grounds(audits[0])
    else:
        lead, finding = _tally(subjects)
    trust = ", and ".join(filter(None, [_reading(findings, subjects), _reach(audits)]))
    others = _others([scored for scored in tested(arms) if scored not in subjects])
    sentences = [finding, *(text[0].upper() + text[1:] for text in (trust, others) if text)]
    market = headline.market_of(audits)
    return PageAnswer(
        lead,
        " ".join(f"{text}." for text in sentences),
        label=f"{market} market".capitalize() if market else "",
        tone=tone_of(subjects),
    )


def _tally(arms: Sequence[ScoredArm]) -> tuple[str, str]:
    """Count the arms' standings. With several seeds, those are the claims about their methods."""
    audits = [scored.audit for scored in arms]
    counts = Counter(audit.standing for audit in audits)
    skilled = [scored for scored in arms if scored.audit.standing == "positive"]
    every = f"{len(arms)} methods" if any(a.method for a in audits) else f"{len(arms)} arms"
    lead, clauses = headline.claim("not separated", f"any of {every}"), []
    if counts["too few dates"] == len(arms):
        lead, counts = headline.claim("too few dates", f"any of {every}"), Counter()
    elif skilled:
        lead = headline.claim("positive", f"{len(skilled)} of {every}")
        passes = f"{_named(skilled)} {_verb(skilled, 'passes', 'pass')}"
        clauses.append(f"{passes} a test that allows for the number of arms")
    if others := [f"{counts[kind]} {word}" for kind, word in _COUNTED.items() if counts[kind]]:
        lead += f" ({', '.join(others)})"
    means = [mean for audit in audits if (mean := wording.deciding_score(audit).mean) is not None]
    if means:
        span = _span(means, wording.decimals(audits))
        clauses.append(f"the {score_label(audits).lower()} scores are {span} bps per stock-day")
    return headline.qualified(lead, audits), ", and ".join(clauses) or "none has a score"


def _others(arms: Sequence[ScoredArm]) -> str:
    """Count a study's other arms that show skill, which the channel's verdict would hide."""
    skilled = [scored for scored in arms if scored.audit.standing == "positive"]
    if not skilled:
        return ""
    return f"of the other arms, {len(skilled)} {_verb(skilled, 'shows', 'show')} skill"


def _reading(findings: Findings, arms: Sequence[ScoredArm]) -> str:
    """Say whether the models could read their input. Say nothing for a rule or a log."""
    audits = [scored.audit for scored in arms]
    if len(arms) == 1:
        audits = list(runs_of(findings, arms[0].arm.name).values()) or audits
    checked = [audit.reading for audit in audits if audit.reading]
    if not checked:
        has_model = any("logit" in scored.arm.decisions.columns for scored in arms)
        return "whether the model can read its input was not checked" if has_model else ""
    able, inputs = sum(r["better_than_a_coin"] for r in checked), {r["input"] for r in checked}
    shown = inputs.pop() if len(inputs) == 1 else "input"
    if not able:
        return f"the model was not shown to read its {shown}"
    if len(audits) > 1:
        among = counted(len(checked), "run" if len(arms) == 1 else "arm")
        if len(checked) < len(audits):
            among += " checked"
        return f"the model could read its {shown} in {able} of {among}"
    facts = [fact["auc"]["mean"] for fact in checked[0]["facts"].values()]
    aucs = _span([auc for auc in facts if auc is not None], 2)
    return f"the model could read its {shown} (AUC {aucs}, where a coin scores 0.5)"


def _reach(audits: Sequence[Audit]) -> str:
    sizes = list(filter(None, map(wording.detectable, audits)))
    if not sizes:
        return ""
    span = _span(sizes, wording.decimals(audits))
    size = f"{span} bps, depending on the arm" if " to " in span else f"{span} bps or more"
    return f"this sample would usually detect a true score of {size}"


def _named(arms: Sequence[ScoredArm]) -> str:
    return listed(short_names([scored.arm.name for scored in arms], 20))


def _verb(arms: Sequence[ScoredArm], one: str, many: str) -> str:
    return one if len(arms) == 1 else many


def _span(values: Sequence[float], digits: int) -> str:
    return " to ".join(dict.fromkeys(number(end(values), digits) for end in (min, max)))
