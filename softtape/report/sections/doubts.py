"""What qualifies a verdict. Each kind of doubt is given once, with the arms that it concerns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from softtape.audit import headline, wording
from softtape.audit.arms import Findings
from softtape.audit.scoring import ScoredArm
from softtape.audit.verdict import MINIMUM_DATES, RELIABLE_DATES
from softtape.notes import CAUTIONS, DAMAGE
from softtape.report.blocks import counted, listed, short_names
from softtape.report.sections.subjects import runs_of

_MANY_FAILED = 0.05


@dataclass(frozen=True)
class Doubt:
    code: str
    """The code of the note, or the name of the guard, that it comes from."""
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
    texts: dict[tuple[str, str], dict[str, str]] = {}
    for _, code, title, text, name in sorted(found, key=lambda doubt: doubt[0]):
        texts.setdefault((code, title), {}).setdefault(name, text)
    return [Doubt(*kind, own, len(own) == len(judged)) for kind, own in texts.items()]


def other_remarks(findings: Findings, scored: ScoredArm) -> list[str]:
    """Return an arm's remarks that are neither a doubt nor the label of simulated bars."""
    said = {*headline.MARKETS, *(doubt.code for doubt in doubts_about(findings, [scored]))}
    if "damaged_bars" in said:
        said |= {*DAMAGE}
    return [note.text for note in wording.remarks(scored.audit) if note.code not in said]


def _doubts(findings: Findings, scored: ScoredArm) -> Iterator[tuple[int, str, str, str]]:
    """Yield each doubt's rank, code, title and text."""
    audit, flow = scored.audit, scored.audit.flow
    if gap := wording.account_gap(audit):
        yield -1, "account_gap", "The log's own account does not add up", gap
    for guard in wording.failed_guards(audit):
        cause = wording.CAUSES[guard]
        title = f"Verdict withheld, as {cause}" if audit.withheld else cause.capitalize()
        yield 0, guard, title, wording.fault(guard, audit)
    if audit.doubts:
        yield 1, "damaged_bars", "The bars may be damaged", "\n\n".join(audit.doubts)
    runs = runs_of(findings, scored.arm.name).values()
    for code, text in audit.coded_notes:
        if code in CAUTIONS:
            if runs:
                text = (
                    f"In {sum(code in run.note_codes for run in runs)} of {len(runs)} runs. {text}"
                )
            yield 2, code, CAUTIONS[code], text
    if audit.verdict in ("positive", "adverse") and (text := wording.unguarded(audit)):
        yield 3, "no_delay_guard", "A small look-ahead would go unseen", text
    if text := wording.contributions(audit):
        yield 3, "contributions", "A few returns supply much of the score", text
    if flow.failed_decisions > _MANY_FAILED * flow.decisions:
        yield 3, "failures", "Many decisions failed", wording.failures(audit)
    if flow.played and flow.dates < RELIABLE_DATES:
        text = (
            f"The sample has {counted(flow.dates, 'date')}. A verdict needs {MINIMUM_DATES}, and "
            f"with under {RELIABLE_DATES} the 95% intervals are a little too narrow."
        )
        yield 4, "few_dates", "Few dates", text
