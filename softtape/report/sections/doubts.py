"""What qualifies a verdict. Each kind of doubt is given once, with the arms that it concerns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from softtape.audit import wording
from softtape.audit.results import Audit
from softtape.audit.scoring import ScoredArm
from softtape.audit.verdict import MINIMUM_DATES, RELIABLE_DATES
from softtape.report.blocks import shortened

# Stored arms keep their notes as sentences, so a note is known by a few of its words.
_IN_SAMPLE = "In sample:"
_NOTES = {
    _IN_SAMPLE: "In sample, so no evidence of skill",
    "no better than a coin": "The model could not read its input",
    "reading could not be checked": "The model's reading was not checked",
    "Long and Flat held only": "The model would seldom say Long or Flat",
    "gave one answer throughout": "The model gave one answer throughout",
    "use prices adjusted for splits": "Prices jump, as at a split",
    "come at irregular dates": "Decisions come at irregular dates",
    "give --sell": "1, 0 and -1 were read as positions, not orders",
}
_MARKETS = {
    "The bars are simulated.": "simulated",
    "The bars have the simulator's symbols, so they may be simulated.": "perhaps simulated",
}
_MANY_FAILED = 0.05
_MOST_NAMED = 3


@dataclass(frozen=True)
class Doubt:
    title: str
    texts: Mapping[str, str]
    """What it is in full, for each arm that it concerns."""
    is_shared: bool
    """Whether it concerns every arm."""

    @property
    def heading(self) -> str:
        return self.title if self.is_shared else f"{self.title}: {listed(list(self.texts))}"

    @property
    def text(self) -> str:
        name, text = next(iter(self.texts.items()))
        return text if len(set(self.texts.values())) == 1 else f"{name}, for one: {text}"


def doubts_about(arms: Sequence[ScoredArm]) -> list[Doubt]:
    """Return the doubts, the weightiest first. An illustration has no verdict to qualify."""
    tested = [scored for scored in arms if not scored.arm.illustration]
    found = [(*doubt, scored.arm.name) for scored in tested for doubt in _doubts(scored)]
    texts: dict[str, dict[str, str]] = {}
    for _, title, text, name in sorted(found, key=lambda doubt: doubt[0]):
        texts.setdefault(title, {})[name] = text
    return [Doubt(title, own, len(own) == len(tested)) for title, own in texts.items()]


def other_remarks(scored: ScoredArm) -> list[str]:
    """Return an arm's remarks that are neither a doubt nor the label of simulated bars."""
    said = "".join(text for _, _, text in _doubts(scored))
    return [x for x in wording.remarks(scored.audit) if x not in said and x not in _MARKETS]


def is_in_sample(audit: Audit) -> bool:
    return any(note.startswith(_IN_SAMPLE) for note in audit.notes)


def market_of(arms: Sequence[ScoredArm]) -> str:
    """Return "simulated" or words like it, if any arm's bars were. No bars are called real."""
    kinds = {
        next((kind for note, kind in _MARKETS.items() if note in scored.audit.notes), "")
        for scored in arms
    }
    return "partly simulated" if len(kinds) > 1 else "".join(kinds)


def listed(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    """Return "a, b and c", or "a, b and 7 more"."""
    cut = [*names[: most - 1], f"{len(names) - most + 1} more"]
    *first, last = names if len(names) <= most else cut
    return f"{', '.join(first)} and {last}" if first else last


def _doubts(scored: ScoredArm) -> Iterator[tuple[int, str, str]]:
    """Yield each doubt's rank, title and text."""
    audit, flow = scored.audit, scored.audit.flow
    for guard in wording.failed_guards(audit):
        cause = wording.CAUSES[guard]
        title = f"Withheld, as {cause}" if audit.withheld else cause.capitalize()
        yield 0, title, wording.fault(guard, audit)
    if audit.doubts:
        yield 1, "The bars may be damaged", "\n\n".join(audit.doubts)
    for note in audit.notes:
        title = next((title for words, title in _NOTES.items() if words in note), "")
        if title or note in scored.arm.cautions:
            yield 2, title or shortened(note, 60), note
    if audit.verdict in ("positive", "adverse") and (text := wording.unguarded(audit)):
        yield 3, "A small look-ahead would go unseen", text
    if text := wording.contributions(audit):
        yield 3, "A few returns supply much of the score", text
    if flow.failed_decisions > _MANY_FAILED * flow.decisions:
        yield 3, "Many decisions failed", wording.failures(audit)
    if flow.played and flow.dates < RELIABLE_DATES:
        text = (
            f"Only {flow.dates} were played. A verdict needs {MINIMUM_DATES}, and intervals run a "
            f"little narrow under {RELIABLE_DATES}."
        )
        yield 4, "Few dates", text
