"""Chat templates that drop the question, force a thought or add the date; and thinking first."""

import math
from datetime import date

import pytest
import torch
import transformers

from softtape.errors import SofttapeError
from softtape.llm.local.chat import ChatFormat
from softtape.llm.local.loading import load_model
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.local.thinking import ThinkingLM
from softtape.llm.prompt import Prompt
from softtape.llm.settings import ModelSettings
from tests.families import template
from tests.llm.plain import growing_prompts
from tests.tiny import text_sizes, tiny_tokenizer

USER = "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n"
REPLY = "<|im_start|>assistant{{ '\\n' }}"
# The ends of the published templates.
FORCED = USER + REPLY + "{{ '<think>\\n' }}"
HARMONY = (
    "{# <|channel|>analysis<|message|> #}"
    '{{ "Current date: " + strftime_now("%Y-%m-%d") }}' + USER + "<|start|>assistant"
)
LLAMA_3_2 = (
    "{% if strftime_now is defined %}{% set date_string = strftime_now('%d %b %Y') %}{% endif %}"
    "Today Date: {{ date_string }}" + USER + REPLY
)


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizer(None, ["<|start|>", "<|end|>", "<|channel|>", "<|message|>"])


def shown(tokenizer, source, **prompt):
    tokenizer.chat_template = source
    return tokenizer.decode(ChatFormat(tokenizer, "").encode(Prompt("Long?", **prompt)).ids)


def test_a_template_that_wants_a_list_of_parts_keeps_the_question(tokenizer):
    text = shown(tokenizer, template("<image>", strings=False))
    assert text == "<|im_start|>user\nLong?<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("User: {{ messages[0].words }}", "drops the user's text"),
        ("{{ raise_exception('A system message must come first.') }}", "system message must"),
        ("{% set f = '%Y' %}{{ strftime_now(f) }}" + USER, "today's date"),
    ],
)
def test_a_template_that_cannot_be_mended_is_refused_by_name(tokenizer, source, message):
    with pytest.raises(SofttapeError, match=f"chat template.*{message}"):
        shown(tokenizer, source)


@pytest.mark.parametrize(
    ("source", "answer", "after_thought"),
    [
        (FORCED, "assistant\n<think>\n\n</think>\n\n", "assistant\n<think>\nHm\n</think>\n\n"),
        (
            HARMONY,
            "\n<|start|>assistant<|channel|>final<|message|>",
            "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
    ],
)
def test_the_next_token_is_the_answers_and_not_a_thoughts(tokenizer, source, answer, after_thought):
    assert shown(tokenizer, source).endswith(answer)
    assert shown(tokenizer, source, thinks=True, thought="Hm").endswith(after_thought)


@pytest.mark.parametrize(("source", "fixed"), [(LLAMA_3_2, "26 Jul 2024"), (HARMONY, "2024-07-26")])
def test_the_date_in_a_prompt_never_changes(tokenizer, source, fixed):
    assert fixed in shown(tokenizer, source)
    assert str(date.today().year) not in shown(tokenizer, source)


def test_a_template_with_no_place_for_a_thought_refuses_thinking(tokenizer):
    with pytest.raises(SofttapeError, match="no place for a thought"):
        shown(tokenizer, USER + REPLY + "<think></think>", thinks=True)


def test_a_model_that_opens_a_thought_by_itself_has_it_closed(tmp_path):
    tokenizer = tiny_tokenizer(USER + REPLY)
    network = transformers.PhiForCausalLM(transformers.PhiConfig(**text_sizes(tokenizer)))
    network.lm_head.bias.data[tokenizer.convert_tokens_to_ids("<think>")] = 50
    for part in (network, tokenizer):
        part.save_pretrained(tmp_path)
    closing = load_model(ModelSettings(model=str(tmp_path))).chat.closing
    assert closing.endswith("assistant\n<think>\n\n</think>\n\n")


def test_a_model_thinks_and_is_then_scored_on_its_answer(tiny_model):
    model, prompts = tiny_model("qwen3_5"), growing_prompts(1)
    tokenizer, answers = model.chat.tokenizer, ThinkingLM(PrefixCachedLM(model), 4).decide(prompts)
    for prompt, answer in zip(prompts, answers, strict=True):
        asked = f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n<think>"
        ids = torch.tensor([tokenizer.encode(asked)])
        written = model.network.generate(ids, max_new_tokens=4, do_sample=False)[0, ids.shape[1] :]
        assert answer.thought == tokenizer.decode(written).rstrip()
        ids = torch.tensor([tokenizer.encode(f"{asked}{answer.thought}\n</think>\n\n")])
        long, flat = model.network(ids).logits[0, -1, model.chat.answer_ids].tolist()
        assert answer.logit == pytest.approx(long - flat, abs=1e-4)


def test_a_thought_ends_where_the_model_closes_it(tiny_model):
    model, passes = tiny_model("qwen3_5"), []
    close = model.chat.tokenizer.convert_tokens_to_ids("</think>")

    def close_at_the_second(head, inputs, logits):
        passes.append(1)
        logits[..., close] = math.inf if len(passes) == 2 else -math.inf

    with model.network.lm_head.register_forward_hook(close_at_the_second):
        ThinkingLM(PrefixCachedLM(model), 50).decide([Prompt("Long?")])
    assert len(passes) == 3
