"""The plain path: the network's own forward pass, over one whole prompt at a time.

It serves whatever the fast path cannot, and is what the fast path is checked against.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn.functional import one_hot

from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.sampling import choose
from softtape.llm.local.vision import Vision
from softtape.llm.prompt import Prompt, Sampling
from softtape.runtime import quiet


def next_token_logits(
    model: FrozenModel, prompts: Sequence[Prompt], tokens: torch.Tensor | None
) -> torch.Tensor:
    """(prompt, vocabulary), in which the two answers' logits are taken in float32."""
    network, logits = model.network, []
    can_skip = "logits_to_keep" in inspect.signature(type(network).forward).parameters
    for number, prompt in enumerate(prompts):

        def widen(head: Any, inputs: Any, output: torch.Tensor, prompt: Prompt = prompt) -> Any:
            wide = output.float().clone()
            exact = model.head_of_answers(inputs[0], prompt.answers)
            wide[..., model.chat.ids_of_answers(prompt.answers)] = exact.to(wide.device)
            return wide

        with (
            _inputs(model, prompt, None if tokens is None else tokens[number]) as inputs,
            network.get_output_embeddings().register_forward_hook(widen),
        ):
            output = network(
                **inputs, use_cache=False, **({"logits_to_keep": 1} if can_skip else {})
            )
        logits.append(output.logits[0, -1].float())
    return torch.stack(logits).to(model.device)


@quiet("transformers")
def write(
    model: FrozenModel,
    prompts: Sequence[Prompt],
    tokens: torch.Tensor | None,
    *,
    max_tokens: int,
    sampling: Sampling | None,
    stops: set[int],
) -> list[list[int]]:
    """Each reply's ids. Tokens are chosen as on the fast path, whatever the model's defaults."""
    written = []
    for number, prompt in enumerate(prompts):
        draws = np.random.default_rng(sampling.seeds[number] if sampling else 0)

        def force(ids: Any, scores: torch.Tensor, draws: Any = draws) -> torch.Tensor:
            chosen = choose(scores, sampling, [draws.random()])
            return one_hot(chosen, scores.shape[-1]).to(scores.dtype)

        with _inputs(model, prompt, None if tokens is None else tokens[number]) as inputs:
            (ids,) = model.network.generate(
                **inputs,
                max_new_tokens=max_tokens,
                eos_token_id=sorted(stops),
                logits_processor=[force],
                do_sample=False,
                num_beams=1,
                repetition_penalty=1.0,
                no_repeat_ngram_size=0,
            ).tolist()
        written.append([i for i in ids[inputs["input_ids"].shape[1] :] if i not in stops])
    return written


@contextmanager
def _inputs(
    model: FrozenModel, prompt: Prompt, tokens: torch.Tensor | None
) -> Iterator[dict[str, Any]]:
    """The network's keywords. Meanwhile, its embedding layer puts `tokens` in their slot."""
    row, vision, network = model.chat.encode(prompt), model.chat.vision, model.network
    model.require_room(len(row.ids))
    ids = torch.tensor([row.ids])
    inputs = {"input_ids": ids, **row.processed}
    if row.picture is not None and isinstance(vision, Vision):
        inputs |= vision.inputs([row.picture]) | vision.token_types(ids)

    def moved(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(model.device, model.dtype if value.is_floating_point() else None)

    def place(layer: Any, arguments: Any, embeddings: torch.Tensor) -> torch.Tensor:
        if tokens is None or embeddings.shape[:2] != ids.shape:
            return embeddings
        before, after = embeddings[:, : row.slot.start], embeddings[:, row.slot.stop :]
        return torch.cat([before, tokens[None].to(embeddings), after], dim=1)

    with network.get_input_embeddings().register_forward_hook(place):
        yield {name: moved(value) for name, value in inputs.items()}
