"""A reply without log-probabilities is read rightly or not at all, and never as its opposite."""

import re

import pytest

from softtape.llm.served.replies import parse_answer

# Each is written as it means Flat. Its mirror, with the two words exchanged, is tried too.
CLEAR = [
    " Flat.",
    "FLAT",
    "**Flat**",
    '"Flat"',
    "Answer: flat",
    "**Decision:** Flat",
    "The answer is Flat.",
    "I would go flat.",
    "Flat\nIt fell.",
    "Flat, as long is risky",
    "Flat because it fell",
    "Flat - the trend is down",
    "Flat (70% confidence)",
    "Flat\u3002",
    "\uff26\uff4c\uff41\uff54\uff01",
    "Answer\uff1aFlat",
    "\u300cFlat\u300d",
    '{"action": "Flat"}',
    '{\n  "answer": "flat",\n  "reason": "long is risky"\n}',
    '```json\n{"decision": "Flat"}\n```',
    'Here it is:\n```\n{"decision": "Flat"}\n```',
    "```\nFlat\n```",
    "Long, say most analysts. My decision: Flat",
    "It fell all morning.\n\n**Final answer:** Flat",
]
# A person reads each of these as Flat, or as no answer. Failing is allowed, and Long is not.
TRAPS = [
    "Long: 30%, Flat: 70%",
    "Long: 30%",
    "Long (30%), Flat (70%)",
    "Long - 30%\nFlat - 70%",
    "Long, no wait, Flat.",
    "Long. No wait, Flat.",
    "Long. No.",
    "Long... actually",
    "Long, say most analysts, but given the weak volume I would",
    "Long. That is what my earlier note said, but I now",
    '"Long." So goes the consensus',
    '"Long," they say.',
    "> Long\n\nI think otherwise.",
    "~~Long~~ Flat",
    "Long because it rose. Then again, Flat.",
    'The desk wrote: "We like it. My decision: Long',
    "The desk wrote:\nMy decision: Long",
    "My answer is Flat. Others differ. Decision: Long",
    '{"position": "Long", "action": "Flat"}',
    '{"position": "Long", "action": "sell"}',
    '{"action": "Flat", "action": "Long"}',
    '{"analysts": {"action": "Long"}}',
    '{"avoid": "Long"}',
    '{"previous_action": "Long"}',
    'They sent\n```json\n{"action": "Long"}\n```\nand I choose Flat.',
]
UNCLEAR = ["Long or Flat", "Long/Flat", "Long, Flat", "Not long.", "Long-term", "Longer", "Long?"]
UNCLEAR += ["Flat prices suggest a rise", "The price is flat.", "Buy", "", "{", "[" * 5000]


def read(text):
    return parse_answer(text, ["long", "flat"])


def mirrored(text):
    other = {"long": "Flat", "flat": "Long"}
    return re.sub("long|flat", lambda word: other[word[0].lower()], text, flags=re.IGNORECASE)


@pytest.mark.parametrize("text", CLEAR)
def test_a_clear_reply_is_read(text):
    assert read(text) == "flat"
    assert mirrored(text) == text or read(mirrored(text)) == "long"


@pytest.mark.parametrize("text", TRAPS)
def test_no_reply_is_read_as_its_opposite(text):
    assert read(text) != "long"
    assert read(mirrored(text)) != "flat"


def test_what_is_no_answer_is_not_read():
    assert [text for text in UNCLEAR if read(text)] == []
