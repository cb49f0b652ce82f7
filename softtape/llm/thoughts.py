"""How each family of thinking model marks the thought that comes before its answer."""

from typing import NamedTuple


class ThoughtMarks(NamedTuple):
    opening: str
    closing: str
    answer_channel: str = ""
    """Opens an answer with no thought before it, in a format where every reply names a channel."""


_FINAL = "<|channel|>final<|message|>"

THOUGHT_MARKS = (
    ThoughtMarks("<|channel|>analysis<|message|>", f"<|end|><|start|>assistant{_FINAL}", _FINAL),
    ThoughtMarks("<|channel>thought\n", "<channel|>"),
    ThoughtMarks("<think>\n", "\n</think>\n\n"),
    ThoughtMarks("<thought>\n", "\n</thought>\n\n"),
    ThoughtMarks("<seed:think>", "</seed:think>"),
    ThoughtMarks("[THINK]", "[/THINK]"),
    ThoughtMarks("\u25c1think\u25b7", "\u25c1/think\u25b7"),
)
