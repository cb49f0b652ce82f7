"""What qualifies a verdict. Each kind of doubt is given once, with the arms that it concerns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from softtape.audit import wording
from softtape.audit.arms import Findings
from softtape.audit.scoring import ScoredArm
from softtape.audit.verdict import MINIMUM_DATES, RELIABLE_DATES
from softtape.report.blocks import counted, listed, short_names, shortened
from softtape.report.sections.standing import CHOSEN_AFTERWARDS, IN_SAMPLE, MARKETS, runs_of

_NOTES = {
    IN_SAMPLE: "In sample, so no evidence of skill",
    CHOSEN_AFTERWARDS: "The score was chosen after the run",
    "no better than a coin": "The model could not read its input",
    "reading could not be checked": "The model's reading was not checked",
    "Long and Flat held only": "The model would seldom say Long or Flat",
    "gave one answer throughout": "The model gave one answer throughout",
    "use prices adjusted for splits": "Prices jump, as at a split",
    "come at irregular dates": "Decisions come at irregular dates",
    "give --sell": "1, 0 and -1 were read as positions, not orders",
}
_MANY_FAILED = 0.05


@dataclass(frozen=True)
class Doubt:
    title: str
    texts: Mapping[str, str]
    """What it is in full, for each arm that it concerns."""
    is_shared: bool
    """Whether it concerns every arm."""

    @property
    def heading(self) -> str:
        names = listed(short_names(list(self.texts), 40))
        return self.title if self.is_shared else f"{self.title}: {names}"

    @property
    def text(self) -> str:
        name, text = next(iter(self.texts.items()))
        return text if len(set(self.texts.values())) == 1 else f"For {name}: {text}"


def doubts_about(findings: Findings, arms: Sequence[ScoredArm]) -> list[Doubt]:
    """Return the doubts, the weightiest first. An illustration has no verdict to qualify."""
    judged = [scored for scored in arms if not scored.arm.illustration]
    found = [(*doubt, s.arm.name) for s in judged for doubt in _doubts(findings, s)]
    texts: dict[str, dict[str, str]] = {}
    for _, title, text, name in sorted(found, key=lambda doubt: doubt[0]):
        texts.setdefault(title, {}).setdefault(name, text)
    return [Doubt(title, own, len(own) == len(judged)) for title, own in texts.items()]


def other_remarks(findings: Findings, scored: ScoredArm) -> list[str]:
    """Return an arm's remarks that are neither a doubt nor the label of simulated bars."""
    said = "" if scored.arm.illustration else "".join(d[2] for d in _doubts(findings, scored))
    return [x for x in wording.remarks(scored.audit) if x not in said and x not in MARKETS]


def _doubts(findings: Findings, scored: ScoredArm) -> Iterator[tuple[int, str, str]]:
    """Yield each doubt's rank, title and text."""
    audit, flow = scored.audit, scored.audit.flow
    for guard in wording.failed_guards(audit):
        cause = wording.CAUSES[guard]
        title = f"Withheld, as {cause}" if audit.withheld else cause.capitalize()
        yield 0, title, wording.fault(guard, audit)
    if audit.doubts:
        yield 1, "The bars may be damaged", "\n\n".join(audit.doubts)
    runs = runs_of(findings, scored.arm.name).values()
    for note in audit.notes:
        words = next((words for words in _NOTES if words in note), None)
        if words or note in scored.arm.cautions:
            found = sum(any((words or note) in own for own in run.notes) for run in runs)
            share = f"In {found} of {len(runs)} runs. " * bool(runs)
            yield 2, _NOTES[words] if words else shortened(note, 60), share + note
    if audit.verdict in ("positive", "adverse") and (text := wording.unguarded(audit)):
        yield 3, "A small look-ahead would go unseen", text
    if text := wording.contributions(audit):
        yield 3, "A few returns supply much of the score", text
    if flow.failed_decisions > _MANY_FAILED * flow.decisions:
        yield 3, "Many decisions failed", wording.failures(audit)
    if flow.played and flow.dates < RELIABLE_DATES:
        text = (
            f"The sample has {counted(flow.dates, 'date')}. A verdict needs {MINIMUM_DATES}, and "
            f"intervals run a little narrow under {RELIABLE_DATES}."
        )
        yield 4, "Few dates", text
