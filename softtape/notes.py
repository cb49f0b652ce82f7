"""A note is a sentence that travels with an arm's decisions, and a code that says what it is.

Programs act on the code, and only people read its text. Codes are stored with the decisions, so
a code never changes its meaning.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Code = Literal[
    # The bars
    "simulated",
    "maybe_simulated",
    "damaged_bars",
    "filled_prices",
    # What the policy was fitted on, and how it was tested
    "in_sample",
    "unknown_dates",
    "moved_channel",
    "chosen_afterwards",
    # A model's answers
    "can_read",
    "cannot_read",
    "reading_unchecked",
    "low_answer_mass",
    "one_answer",
    "understanding",
    "not_followed",
    "recentred",
    "not_anonymous",
    # A log
    "missing_returns",
    "prices_end",
    "irregular_dates",
    # The audit's own
    "no_delay_guard",
    "failures",
    # Anything else: one that deserves a warning, and one that does not
    "caution",
    "remark",
]

# The notes that qualify a verdict, each with the title under which a report lists it.
CAUTIONS: dict[Code, str] = {
    "unknown_dates": "The encoder may have seen the dates that were played",
    "chosen_afterwards": "The score was chosen after the run",
    "cannot_read": "The model was not shown to read its input",
    "reading_unchecked": "The model's reading was not checked",
    "low_answer_mass": "The model would seldom give either answer",
    "one_answer": "The model gave one answer throughout",
    "not_followed": "The strategy was not followed",
    "recentred": "The offset may cancel an order in the prompt",
    "not_anonymous": "The agent is no longer anonymous",
    "prices_end": "A held stock's prices end",
    "irregular_dates": "Decisions come at irregular dates",
    "caution": "The run gave a warning",
}
# The notes that say that the bars may be damaged.
DAMAGE: tuple[Code, ...] = ("damaged_bars", "filled_prices")


class Note(NamedTuple):
    code: Code
    text: str


UNKNOWN_DATES = Note(
    "unknown_dates",
    "The encoder is your own, so softtape cannot know which dates it has seen. If it was fitted on "
    "any date that was played, the scores are no evidence of skill.",
)
NOT_ANONYMOUS = Note(
    "not_anonymous",
    "The agent was shown your context, so it is no longer anonymous. A model may know the stock "
    "and the date from it, and recall what came next. softtape trusts each row's timestamp.",
)


def texts_of(notes: Iterable[Note], *codes: Code) -> list[str]:
    """Return the sentences of the notes that have any of these codes."""
    return [note.text for note in notes if note.code in codes]
