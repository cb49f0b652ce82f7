"""Which arms a report is about. No arm is chosen by its result."""

from collections.abc import Iterable

from softtape.audit.arms import Findings
from softtape.audit.results import Audit
from softtape.audit.scores import SCORES
from softtape.audit.scoring import ScoredArm
from softtape.audit.verdict import Standing
from softtape.audit.wording import decimals
from softtape.report.blocks import Tone, counted

_TONES: dict[Standing, Tone] = {"positive": "good", "adverse": "bad", "withheld": "warning"}
_CHANNEL, _PROBE = "channel", "probe"


def tone_of(arms: Iterable[ScoredArm]) -> Tone:
    standings = {scored.audit.standing for scored in arms}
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


def digits_of(findings: Findings) -> int:
    return decimals(findings.audits.values())


def score_label(audits: Iterable[Audit]) -> str:
    """Name the score that decides. Where it differs among the arms, each is a predictive one."""
    labels = {SCORES[audit.deciding[0]].label for audit in audits}
    return labels.pop() if len(labels) == 1 else "Predictive"
