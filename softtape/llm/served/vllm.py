"""What only vLLM takes: soft tokens as prompt embeddings, and log-probabilities of named ids."""

import base64
import io
import math
from typing import Any

from softtape.llm.prompt import Answer, answer_gap
from softtape.llm.served.client import Server
from softtape.llm.served.replies import Completion, summed_logprobs

CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}


def embeddings_part(tokens: Any) -> dict[str, Any]:
    """A part of a chat message, from a (token, dimension) tensor."""
    import torch

    file = io.BytesIO()
    torch.save(tokens.detach().float().cpu().clone(), file)  # A view would save its whole base.
    return {"type": "prompt_embeds", "data": base64.b64encode(file.getvalue()).decode()}


def answer_ids(
    server: Server,
    model: str,
    answers: tuple[str, str],
    ending: str | None,
    *,
    chat_fields: dict[str, Any],
) -> list[int] | None:
    """Each answer's first token, as a model in process has it. None if the server cannot say.

    `ending` is the end of a text that the model continues. Without one, the user's turn closes.
    """

    def ask(path: str, key: str, **body: Any) -> Any:
        return server.ask_root(path, {"model": model, **body})[key]

    try:
        turn = ask(
            "/tokenize", "tokens", messages=[{"role": "user", "content": "?"}], **chat_fields
        )
        closing = ending or ask("/detokenize", "prompt", tokens=turn[-1:])
        # After the turn's last token, since a tokenizer may put a space before a text of its own.
        asked, *replies = (
            ask("/tokenize", "tokens", prompt=closing + reply, add_special_tokens=False)
            for reply in ("", *(answer_gap(closing) + word for word in answers))
        )
        ids = [reply[len(asked)] for reply in replies if reply[: len(asked)] == asked]
    except (LookupError, TypeError):
        return None
    return ids if len(set(ids)) == len(answers) else None


def id_fields(ids: list[int]) -> dict[str, Any]:
    """Ask for one token, and for the log-probabilities of these ids in its place."""
    return {"max_tokens": 1, "logprob_token_ids": ids, "return_tokens_as_token_ids": True}


def read_ids(reply: Completion, ids: list[int]) -> Answer:
    listed = summed_logprobs(next(iter(reply.positions), {}))
    first, second = (listed.get(f"token_id:{number}") for number in ids)
    if first is None or second is None:
        return Answer(failure="the server did not list both answers' log-probabilities")
    mass = min(1.0, math.exp(first) + math.exp(second))
    return Answer(logit=first - second, mass=mass, text=reply.text or None)
