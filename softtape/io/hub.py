"""What the Hugging Face cache holds, for when the Hub is out of reach.

Left to themselves, the Hub's libraries wait and retry for each file in turn before they use the
cache, which takes minutes. Here, one short request finds out whether the Hub can be reached.
"""

import re
import threading
from contextlib import suppress
from pathlib import Path

from softtape.progress import remark

_ANSWER_SECONDS = 3.0


def offline_copy(repository: str, revision: str | None, filename: str) -> Path | None:
    """The cached folder of this revision, if it holds `filename` and the Hub does not answer.

    A Hub that does answer is preferred, since a branch may have moved on.
    """
    from huggingface_hub import is_offline_mode

    folder = _cached_revision(repository, revision or "main")
    if folder is None or not (folder / filename).is_file():
        return None
    if is_offline_mode():
        return folder
    if _hub_answers(repository, revision):
        return None
    remark(f"The Hub gave no answer for {repository}, so its cached copy is used.")
    return folder


def _cached_revision(repository: str, revision: str) -> Path | None:
    """The cache's folder for a branch, a tag, or a commit's whole or shortened hash."""
    from huggingface_hub import constants

    cached = Path(constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
    if (ref := cached / "refs" / revision).is_file():
        revision = ref.read_text().strip()
    if not re.fullmatch(r"[0-9a-f]{5,40}", revision):
        return None
    commits = list(cached.glob(f"snapshots/{revision}*"))
    return commits[0] if len(commits) == 1 else None


def _hub_answers(repository: str, revision: str | None) -> bool:
    from huggingface_hub import model_info

    answered = threading.Event()

    def ask() -> None:
        with suppress(Exception):  # The Hub, its client and a proxy raise unrelated types.
            model_info(repository, revision=revision, timeout=_ANSWER_SECONDS)
            answered.set()

    # In a thread, because the request's time-out does not cover looking up the host's name.
    request = threading.Thread(target=ask, daemon=True)
    request.start()
    request.join(_ANSWER_SECONDS)
    return answered.is_set()
