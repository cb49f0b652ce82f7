"""How an arm stands, and which arms a report is about. No arm is chosen by its result."""

from collections.abc import Iterable, Sequence

from softtape.audit.arms import Findings
from softtape.audit.results import Audit
from softtape.audit.scores import SCORES
from softtape.audit.scoring import ScoredArm
from softtape.report.blocks import Tone, counted

# Stored arms keep their notes as sentences, so a note is known by its words.
IN_SAMPLE, CHOSEN_AFTERWARDS = "In sample:", "was chosen afterwards"
MARKETS = {
    "The bars are simulated.": "simulated",
    "The bars have the simulator's symbols, so they may be simulated.": "perhaps simulated",
}
_TONES: dict[str, Tone] = {
    "positive": "good",
    "adverse": "bad",
    "withheld": "warning",
    "in sample": "warning",
}
_CHANNEL, _PROBE = "channel", "probe"


def standing(scored: ScoredArm) -> str:
    """Return an arm's verdict, or the reason why it does not count."""
    if scored.arm.illustration:
        return "illustration only"
    if scored.audit.withheld:
        return "withheld"
    return "in sample" if has_note(scored.audit, IN_SAMPLE) else scored.audit.verdict


def method_standing(scored: ScoredArm) -> str:
    """Return the same for the arm's method, or nothing if it had one seed."""
    method, own = scored.audit.method, standing(scored)
    if method is None:
        return ""
    if own in ("withheld", "in sample"):
        return own
    return "withheld" if method.withheld else method.verdict


def tone_of(arms: Iterable[ScoredArm]) -> Tone:
    standings = set(map(standing, arms))
    return next((tone for kind, tone in _TONES.items() if kind in standings), "plain")


def tested(arms: Iterable[ScoredArm]) -> list[ScoredArm]:
    """Leave out the illustrations, unless there is nothing else."""
    arms = list(arms)
    return [scored for scored in arms if not scored.arm.illustration] or arms


def subjects_of(arms: Iterable[ScoredArm]) -> list[ScoredArm]:
    """A study is about its channel. Anything else is about all its arms."""
    named = {scored.arm.name: scored for scored in tested(arms)}
    return [named[_CHANNEL]] if {_CHANNEL, _PROBE} <= set(named) else list(named.values())


def subjects_first(findings: Findings) -> list[ScoredArm]:
    subjects = subjects_of(findings.scored.values())
    return [*subjects, *(s for s in tested(findings.scored.values()) if s not in subjects)]


def runs_of(findings: Findings, name: str) -> dict[tuple[int, int], Audit]:
    """Return an arm's audit for each (seed, fold), or nothing if it was not pooled."""
    runs = {run: audits[name] for run, audits in findings.runs.items() if name in audits}
    return runs if len(runs) > 1 else {}


def design_of(findings: Findings) -> str:
    """Count the seeds and the folds, where there are several."""
    counts = {"seed": {seed for seed, _ in findings.runs}, "fold": {f for _, f in findings.runs}}
    return " and ".join(counted(len(own), noun) for noun, own in counts.items() if len(own) > 1)


def score_label(audits: Iterable[Audit]) -> str:
    """Name the score that decides. Where it differs among the arms, each is a predictive one."""
    labels = {SCORES[audit.deciding[0]].label for audit in audits}
    return labels.pop() if len(labels) == 1 else "Predictive"


def has_note(audit: Audit, words: str) -> bool:
    return any(words in note for note in audit.notes)


def market_of(arms: Sequence[ScoredArm]) -> str:
    """Return "simulated" or words like it, if any arm's bars were. No bars are called real."""
    kinds = {
        next((kind for note, kind in MARKETS.items() if note in scored.audit.notes), "")
        for scored in arms
    }
    return "partly simulated" if len(kinds) > 1 else "".join(kinds)
