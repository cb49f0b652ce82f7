"""The paper's presets' GPU memory: `python -m benchmarks.memory_estimate [PRESET...]`.

A network of Qwen3.5-9B's shape runs on the meta device, where tensors have sizes and no values.
softtape sizes its micro-batches as it would on each card, and the largest one is then counted.
It runs the reference kernels in bfloat16. Quantized weights are counted by arithmetic, and
prompts with the default model's tokenizer.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
import transformers

from benchmarks.models import stock_days
from softtape.data.splits import Split
from softtape.llm.local import memory
from softtape.llm.local.chat import ChatFormat
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.local.vision import FAMILIES
from softtape.llm.prompt import Prompt
from softtape.llm.settings import DEFAULT_MODEL, ModelIdentity
from softtape_adapter.micro_batches import MicroBatches
from softtape_adapter.passes import SharedModel
from softtape_adapter.settings import Finetune
from tests.commands import settings_of
from tests.tiny import save_tiny_model

GIB, META = 2**30, torch.device("meta")
# For each GPU and quantization: the usable GiB, and the bytes that a linear layer's weight takes.
CARDS = {"80 GB": (79, 2), "24 GB, 4bit": (22, 0.5 + 4 / 64), "24 GB, 8bit": (22, 1)}
BESIDE = 1.5 * GIB  # CUDA's context, the encoder, and the states of 512,000 examples
PRESETS = {
    "tokens": [],
    "text": ["--see=text"],
    "chart": ["--see=chart"],
    "both": ["--see=both"],
    "LoRA": ["--finetune.method=lora"],
}


def meta_model(scratch: Path) -> FrozenModel:
    qwen = transformers.AutoTokenizer.from_pretrained(save_tiny_model("qwen3_5", scratch))
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    tokenizer.add_tokens([*qwen.get_added_vocab(), "\n\n"])
    tokenizer.chat_template = qwen.chat_template
    config = transformers.Qwen3_5Config(
        vision_config={"out_hidden_size": 4096},
        image_token_id=tokenizer.convert_tokens_to_ids("<|image_pad|>"),
    )
    with META:
        network = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    network.eval().requires_grad_(False)
    vision = FAMILIES["qwen3_5"][0](network, transformers.Qwen2VLImageProcessorPil(patch_size=16))
    identity = ModelIdentity(name="meta", revision=None, random_weights=True, fingerprint="")
    return FrozenModel(network, ChatFormat(tokenizer, vision), identity, META)


def resident_bytes(model: FrozenModel, linear_bytes: float) -> float:
    """The head is never quantized. A trained weight has Adam's two moments beside it."""
    layers = [each for each in model.network.model.modules() if isinstance(each, torch.nn.Linear)]
    quantized = {layer.weight for layer in layers}
    return BESIDE + sum(
        weight.numel()
        * (12 if weight.requires_grad else linear_bytes if weight in quantized else 2)
        for weight in model.network.parameters()
    )


def soft_tokens(model: FrozenModel, settings: Finetune, rows: int) -> torch.Tensor | None:
    shape = (rows, settings.tokens, model.network.get_input_embeddings().embedding_dim)
    return None if settings.uses_peft else torch.empty(shape, device=META, requires_grad=True)


def training(
    model: FrozenModel, settings: Finetune, prompts: Sequence[Prompt], rooms: Sequence[float]
) -> Iterator[tuple[str, float]]:
    """For each room, the first micro-batch's size, and the bytes of a step with that one alone."""
    cut = MicroBatches(model, settings)
    for room in rooms:
        with patch.object(model, "room", return_value=room):
            (rows, recomputes), *_ = cut(prompts, soft_tokens(model, settings, len(prompts)))
        given = replace(settings, micro_batch=len(rows), activation_checkpointing=recomputes)

        def step(given: Finetune = given, rows: list[int] = rows) -> None:
            asked, tokens = [prompts[row] for row in rows], soft_tokens(model, given, len(rows))
            SharedModel(model, given).logits(asked, tokens).sum().backward()
            model.network.zero_grad()

        yield f"{len(rows)}{', recomputed' if recomputes else ''}", memory.peak_bytes(step)


def playing(
    model: FrozenModel, settings: Finetune, prompts: Sequence[Prompt], rooms: Sequence[float]
) -> Iterator[tuple[str, float]]:
    @torch.no_grad()
    def decide(count: int) -> None:
        tokens = soft_tokens(model, settings, count)
        hidden = PrefixCachedLM(model).last_hidden(prompts[:count], tokens)
        model.next_token_logits(hidden).softmax(-1)

    each = memory.peak_bytes(partial(decide, 2)) / 2
    for room in rooms:
        count = memory.rows_within(min(room / each, len(prompts)))
        yield str(count), memory.peak_bytes(partial(decide, count))


def main(names: Sequence[str]) -> None:
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    print("| Preset | Tokens | Stage | " + " | ".join(CARDS) + " |")
    for name in names or PRESETS:
        with TemporaryDirectory() as scratch:
            study = settings_of(
                "study", "--config=paper", *PRESETS[name], "--out", Path(scratch, "unused")
            )
            model, settings = meta_model(Path(scratch)), study.finetune
        days = stock_days(settings.batch_size)
        prompts = study.finetuning(Split(days, days, days), 0).longest_prompts(len(days))
        if settings.uses_peft:
            model.attach_peft(settings.method, tokens=0, rank=settings.rank)
            model.network.to(META)
        held = [resident_bytes(model, each) for _, each in CARDS.values()]
        free = [size * GIB - own for (size, _), own in zip(CARDS.values(), held, strict=True)]
        rooms = [memory.USABLE_SHARE * each for each in free]
        length = max(len(model.chat.encode(prompt).ids) for prompt in prompts)
        for stage in (training, playing):
            found = zip(held, stage(model, settings, prompts, rooms), strict=True)
            cells = [f"{(own + peak) / GIB:.1f} GiB ({size})" for own, (size, peak) in found]
            print(f"| {name} | {length} | {stage.__name__} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
