"""Each family against transformers' own forward pass, and charts against its own processor."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from softtape.errors import SofttapeError, SofttapeWarning
from softtape.llm.local.checks import check_gradients
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.prompt import Picture, Prompt, Sampling, SoftSlot
from tests.families import FAMILIES, FAST_CHARTS, PLAIN_CHARTS
from tests.llm.plain import (
    growing_prompts,
    load,
    picture_inputs,
    plain_answer_logits,
    plain_greedy_text,
    soft,
)
from tests.tiny import text_sizes, tiny_tokenizer

PIXELS = np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype=np.uint8)


def assert_like_plain_passes(model, picture):
    reader, tokens = PrefixCachedLM(model), soft().requires_grad_()
    for step in (1, 2):  # so that the cache has to grow
        reader.decide(growing_prompts(step))
    prompts = growing_prompts(3, picture=picture, tokens=True)
    with model.recomputing_layers():
        ours = reader.logits(prompts, tokens)
    plain = plain_answer_logits(model, model.network, prompts, tokens)
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    slopes = [torch.autograd.grad(logits.sum(), tokens)[0] for logits in (ours, plain)]
    assert (slopes[0] - slopes[1]).norm() < 1e-3 * slopes[1].norm()
    # The shortest prompt writes while the longest still reads.
    notes = reader.write(prompts, max_tokens=2, tokens=tokens)
    expected = plain_greedy_text(model, prompts[0], tokens[0], 2)
    assert notes[0].text == expected.partition("<|im_end|>")[0]


@pytest.mark.parametrize("name", FAMILIES)
def test_text_and_tokens_take_the_fast_path_and_match_plain_passes(tiny_model, name):
    assert tiny_model(name).has_fast_path
    assert_like_plain_passes(tiny_model(name), picture=False)


@pytest.mark.parametrize("name", FAST_CHARTS + PLAIN_CHARTS)
def test_a_chart_matches_plain_passes_and_moves_the_answer(tiny_model, name):
    model = tiny_model(name)
    assert_like_plain_passes(model, picture=True)
    prompts = [Prompt("So far: ", (Picture(p), " Long?")) for p in (PIXELS, 0 * PIXELS + 9)]
    assert model.takes_fast_path(prompts[0]) == (name in FAST_CHARTS)
    first, second = PrefixCachedLM(model).decide(prompts)
    assert abs(first.logit - second.logit) > 1e-4


@pytest.mark.parametrize("name", ["gemma3", "llava_next", "idefics2"])
def test_a_chart_gets_the_answer_of_the_models_own_processor(tiny_model, tiny_folder, name):
    model, folder = tiny_model(name), tiny_folder(name)
    content = [
        {"type": "text", "text": "So far: "},
        {"type": "image", "image": Image.fromarray(PIXELS)},
    ]
    content.append({"type": "text", "text": "\nLong or Flat?"})
    inputs = transformers.AutoProcessor.from_pretrained(folder).apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    network = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    long, flat = network(**inputs).logits[0, -1, model.chat.answer_ids].tolist()
    prompt = Prompt("So far: ", (Picture(PIXELS), "\nLong or Flat?"))
    assert model.chat.encode(prompt).ids == inputs["input_ids"][0].tolist()
    assert PrefixCachedLM(model).decide([prompt])[0].logit == pytest.approx(long - flat, abs=1e-4)


@pytest.mark.parametrize("name", ["idefics3", "qwen3_5", "gemma3"])
def test_charts_are_prepared_to_the_last_bit_without_the_hosts_processor(
    tiny_model, name, monkeypatch
):
    model, pictures = tiny_model(name), [PIXELS, PIXELS[::-1].copy()]
    expected = torch.cat([picture_inputs(model.chat.vision, p)["pixel_values"] for p in pictures])
    monkeypatch.delattr(type(model.chat.vision.processor), "_preprocess")
    monkeypatch.setattr(type(model.chat.vision.processor), "__call__", None)
    assert torch.equal(model.chat.vision.inputs(pictures)["pixel_values"], expected)


@pytest.mark.parametrize("name", ["qwen3_vl", "gemma3"])
def test_a_chart_that_lies_beyond_a_shorter_prompts_end_is_read_whole(tiny_model, name):
    model = tiny_model(name)
    prompts = [Prompt("It rose. " * count, (Picture(PIXELS), "Long?")) for count in (1, 12)]
    sampling = Sampling(temperature=1, top_p=0.9, seeds=[3, 4])
    together = PrefixCachedLM(model).write(prompts, max_tokens=3, sampling=sampling)
    alone = Sampling(temperature=1, top_p=0.9, seeds=[4])
    assert together[1:] == PrefixCachedLM(model).write(prompts[1:], max_tokens=3, sampling=alone)


def test_a_model_that_the_fast_path_would_get_wrong_takes_the_plain_path(tmp_path):
    tokenizer = tiny_tokenizer(None)
    # It multiplies by the number that Granite divides by.
    config = transformers.HyperCLOVAXConfig(**text_sizes(tokenizer), logits_scaling=3.0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.warns(SofttapeWarning, match="no fast path"):
        model = load(tmp_path)
    assert_like_plain_passes(model, picture=False)
    check_gradients(model)


def test_both_paths_draw_the_same_note(tiny_folder):
    model = load(tiny_folder("llama"))
    model.network.generation_config.repetition_penalty = 5.0
    prompts = [Prompt("It rose.", (SoftSlot(2),))] * 2
    asked = {"tokens": soft(2), "sampling": Sampling(temperature=0.7, top_p=0.9, seeds=[1, 2])}
    fast = PrefixCachedLM(model).write(prompts, max_tokens=6, **asked)
    model.has_fast_path = False
    assert PrefixCachedLM(model).write(prompts, max_tokens=6, **asked) == fast


def test_a_model_whose_processor_is_missing_still_reads_text(tiny_model, tmp_path):
    for part in (tiny_model("qwen3_vl").network, tiny_model("qwen3_vl").chat.tokenizer):
        part.save_pretrained(tmp_path)
    model = load(tmp_path)
    with pytest.raises(SofttapeError, match=r"cannot be shown a chart.*processor does not load"):
        model.chat.spell_picture(256)
