"""A server's answers, saved as they come, so that playing again does not pay for them twice."""

import hashlib
import json
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from softtape.llm.prompt import Answer
from softtape.llm.served.client import RequestFailed


class SavedAnswers:
    """Each process appends to a file of its own in `folder`, and reads those of earlier ones."""

    def __init__(self, folder: Path) -> None:
        self._file, self._lock = folder / f"{uuid.uuid4().hex}.jsonl", threading.Lock()
        self._earlier: dict[str, Answer] = {}
        for path in sorted(folder.glob("*.jsonl")):
            for line in path.read_bytes().splitlines():
                with suppress(TypeError, ValueError):  # A killed process leaves half a line.
                    key, answer = json.loads(line)
                    self._earlier[key] = Answer(**answer)

    def get(self, question: object, ask: Callable[[], Answer]) -> Answer:
        """The saved answer to `question`, which is plain JSON, or else that of `ask`."""
        key = hashlib.sha256(json.dumps(question).encode()).hexdigest()[:32]
        if key in self._earlier:
            return self._earlier[key]
        self._file.parent.mkdir(parents=True, exist_ok=True)
        try:
            answer = ask()
        except RequestFailed:
            self._file.with_suffix(".failed").touch()
            raise
        with self._lock, self._file.open("a", encoding="utf-8") as file:
            file.write(json.dumps([key, asdict(answer)]) + "\n")
        return answer


def outage_marks(folder: Path) -> list[Path]:
    """A file for each process that had a request fail."""
    return sorted(folder.glob("*.failed"))
