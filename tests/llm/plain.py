"""The reference for every fast path: transformers' own forward pass over each whole prompt."""

import numpy as np
import torch

from softtape.llm.local.loading import load_model
from softtape.llm.prompt import Picture, Prompt, SoftSlot
from softtape.llm.settings import ModelSettings
from tests.tiny import WIDTH


def load(folder, random=False, **placement):
    return load_model(ModelSettings(model=str(folder), random_weights=random), **placement)


def soft(rows=3):
    """Two soft tokens for each of `rows` prompts to a tiny model. They are the same every time."""
    return 0.2 * torch.randn(rows, 2, WIDTH, generator=torch.Generator().manual_seed(0))


def picture_inputs(vision, pixels):
    """What the family's own image processor makes of a picture, on the host."""
    own, kind = vision.processor, type(vision.processor).__name__
    if kind.startswith("Qwen"):
        return dict(own(images=[pixels], do_resize=False, return_tensors="pt"))
    whole = {"do_resize": False, "do_image_splitting": False}
    whole["max_image_size"] = {"longest_edge": len(pixels)}
    made = own(images=[[pixels]], return_tensors="pt", **({} if "Gemma" in kind else whole))
    return {"pixel_values": made["pixel_values"]}


def plain_logits(model, network, prompt, tokens=None, extra_ids=()):
    """All next-token logits. `network` merges the picture and finds the positions by itself."""
    row = model.chat.encode(prompt)
    ids = torch.tensor([[*row.ids, *extra_ids]], device=network.device)
    inputs = {"input_ids": ids}
    if row.picture is not None:
        pictures = row.processed or picture_inputs(model.chat.vision, row.picture)
        inputs |= {k: v.to(ids.device) for k, v in pictures.items() if k != "attention_mask"}
        kind, is_image = network.config.model_type, (ids == network.config.image_token_id).int()
        if kind.startswith(("qwen", "gemma")):
            inputs["token_type_ids" if kind == "gemma3" else "mm_token_type_ids"] = is_image

    def place_tokens(module, arguments, embeddings):
        if tokens is None or embeddings.ndim != 3:
            return embeddings
        before, after = embeddings[:, : row.slot.start], embeddings[:, row.slot.stop :]
        return torch.cat([before, tokens[None].to(embeddings), after], dim=1)

    with network.get_input_embeddings().register_forward_hook(place_tokens):
        return network(**inputs, use_cache=False, logits_to_keep=1).logits[0, -1].float()


def plain_answer_logits(model, network, prompts, tokens=None):
    long, flat = model.chat.answer_ids
    each = [None] * len(prompts) if tokens is None else tokens
    logits = [plain_logits(model, network, *pair) for pair in zip(prompts, each, strict=True)]
    return torch.stack([row[long] - row[flat] for row in logits])


def plain_greedy_text(model, prompt, tokens, count):
    """The next `count` tokens by greedy decoding, with a whole forward pass for each."""
    ids = []
    for _ in range(count):
        ids.append(int(plain_logits(model, model.network, prompt, tokens, ids).argmax()))
    return model.chat.tokenizer.decode(ids)


def growing_prompts(step, *, picture=False, tokens=False, size=128):
    """Three stock-days whose histories grow with `step`. Histories and notes differ in length."""
    lines = ["+0.12\n", "-10.31 and more\n", "+1.05\n"]
    notes = ["", "It rose, and then it fell.", "Flat."]
    rng = np.random.default_rng(step)
    return [
        Prompt(
            "You trade one stock through the day.\n" + line * step,
            (
                *([Picture(rng.integers(256, size=(size, size, 3), dtype=np.uint8))] * picture),
                f"{note} Answer with one word: Long or Flat.",
                *([SoftSlot(2)] * tokens),
            ),
        )
        for line, note in zip(lines, notes, strict=True)
    ]
