"""A server's answers, saved as they come, so that playing again does not pay for them twice."""

import hashlib
import json
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from softtape.errors import require
from softtape.llm.prompt import Answer
from softtape.llm.served.client import RequestFailed


class SavedAnswers:
    """Each process appends to a file of its own in `folder`, and reads those of earlier ones.

    A file's first line records the `dialect`, which is how the server was asked. Answers in
    another dialect are refused, since one run would then mix two ways of deciding.
    """

    def __init__(self, folder: Path, dialect: dict[str, Any]) -> None:
        self._file, self._lock = folder / f"{uuid.uuid4().hex}.jsonl", threading.Lock()
        self._dialect = dialect
        self._earlier: dict[str, Answer] = {}
        for path in sorted(folder.glob("*.jsonl")):
            for entry in _whole_lines(path):
                match entry:
                    case {"dialect": dict(recorded)}:
                        _require_same_dialect(recorded, dialect, folder.parent)
                    case [str(key), dict(answer)]:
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
            if file.tell() == 0:
                file.write(json.dumps({"dialect": self._dialect}) + "\n")
            file.write(json.dumps([key, asdict(answer)]) + "\n")
        return answer


def outage_marks(folder: Path) -> list[Path]:
    """A file for each process that had a request fail."""
    return sorted(folder.glob("*.failed"))


def _whole_lines(path: Path) -> list[Any]:
    entries = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # A killed process leaves half a line.
            entries.append(json.loads(line))
    return entries


def _require_same_dialect(recorded: dict[str, Any], now: dict[str, Any], arm: Path) -> None:
    changes = [
        f"{name} was {json.dumps(recorded.get(name))} and is now {json.dumps(value)}"
        for name, value in now.items()
        if recorded.get(name) != value
    ]
    require(
        not changes,
        f"The server no longer answers as it did when {arm} began: {'; '.join(changes)}. "
        "Serve the model as before and run the same command, or choose another --out.",
    )
