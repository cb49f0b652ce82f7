"""A model's chat template, made to keep our question, hide the date, and lead up to the answer."""

import re
from datetime import datetime
from typing import Any

import jinja2

from softtape.errors import SofttapeError, require
from softtape.llm.prompt import THOUGHT_MARKS, ThoughtMarks

QUESTION = "SOFTTAPEMARK"

# The date that Llama 3's template falls back on. With the real date, prompts would change daily.
_TODAY = datetime(2024, 7, 26)
_ASKS_THE_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


class ChatTemplate:
    """The text around one user turn.

    Args:
        tokenizer: Gives the special tokens that the template may name.
        source: The template. Without one, the turn is a question followed by "Answer:".
        thinks_unasked: The model opens a thought although its template does not.
    """

    def __init__(self, tokenizer: Any, source: str | None, *, thinks_unasked: bool = False) -> None:
        self._tokenizer, self._thinks_unasked = tokenizer, thinks_unasked
        self.source = _undated(source)
        self.marks = _thought_marks(self.source or "", tokenizer.get_added_vocab())

    def with_source(self, source: str) -> "ChatTemplate":
        """The same model under another template, as a processor may have one of its own."""
        return ChatTemplate(self._tokenizer, source, thinks_unasked=self._thinks_unasked)

    def around_question(self, *, thinks: bool = False) -> tuple[str, str]:
        """The text before the question, and from it up to the answer or the thought."""
        fault = "it drops the user's text"
        # Some templates take only a string, and others only a list of parts.
        for content in (QUESTION, [{"type": "text", "text": QUESTION}]):
            try:
                text = self.render(content, thinks=thinks)
            except (jinja2.TemplateError, TypeError) as error:
                fault = str(error).rstrip(".")
                continue
            if text.count(QUESTION) == 1 and repr(content) not in text:
                opening, _, closing = text.partition(QUESTION)
                return opening if content == QUESTION else self._begun(opening), closing
        raise SofttapeError(
            f"The model's chat template cannot hold a question: {fault}. "
            "Mend chat_template.jinja in a copy of the model."
        )

    def render(self, content: Any, *, thinks: bool) -> str:
        """The whole turn, up to where the answer starts or, if it `thinks`, the thought."""
        if self.source is None:
            text = f"{self._tokenizer.bos_token or ''}{content}\nAnswer:"
        else:
            text = self._tokenizer.apply_chat_template(
                [{"role": "user", "content": content}],
                chat_template=self.source,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=thinks,
                **({"thinking": True} if thinks else {}),  # DeepSeek's and Granite's name for it
            )
        return self._to_thought(text) if thinks else self._to_answer(text)

    def _begun(self, opening: str) -> str:
        """Add the beginning-of-text token where, as in LLaVA, it is left to the tokenizer."""
        bos, adds = self._tokenizer.bos_token, self._tokenizer.encode("")[:1]
        is_left = adds == [self._tokenizer.bos_token_id] and not opening.startswith(bos)
        return bos + opening if is_left else opening

    def _to_answer(self, text: str) -> str:
        """Close or skip the thought, whose first token would otherwise be scored as the answer."""
        marks = self.marks
        if marks is None:
            return text
        if marks.answer_channel and not text.endswith(marks.answer_channel):
            return text + marks.answer_channel
        if _ends_with(text, marks.opening):
            return text + marks.closing
        return text + marks.opening + marks.closing if self._thinks_unasked else text

    def _to_thought(self, text: str) -> str:
        marks = self.marks
        if marks is None or _ends_with(text, marks.closing):
            raise SofttapeError(
                "This model's chat template has no place for a thought. Drop --think_tokens."
            )
        return text if _ends_with(text, marks.opening) else text + marks.opening


def _ends_with(text: str, mark: str) -> bool:
    return text.rstrip().endswith(mark.strip())


def _undated(source: str | None) -> str | None:
    if source is None:
        return None
    fixed = _ASKS_THE_DATE.sub(lambda call: f"{call[1]}{_TODAY.strftime(call[2])}{call[1]}", source)
    require(
        not re.search(r"strftime_now\s*\(", fixed),
        "The model's chat template puts today's date in the prompt, so no run would repeat. "
        "Take strftime_now out of chat_template.jinja in a copy of the model.",
    )
    return fixed


def _thought_marks(source: str, added_tokens: Any) -> ThoughtMarks | None:
    for marks in THOUGHT_MARKS:
        opening, closing = marks.opening.strip(), marks.closing.strip()
        if opening in source or closing in source or closing in added_tokens:
            return marks
    return None
