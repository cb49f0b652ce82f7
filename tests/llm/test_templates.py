"""Chat templates that drop the question, force a thought or add the date; and thinking first."""

import math
from datetime import date

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers

from softtape.errors import SofttapeError
from softtape.llm.local.chat import ChatFormat
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.local.thinking import ThinkingLM
from softtape.llm.prompt import Prompt, SoftSlot
from softtape.llm.served.client import ServerSettings
from softtape.llm.served.model import ServedModel
from tests.families import template
from tests.llm import providers
from tests.llm.mock_server import MODEL, MockServer
from tests.llm.plain import growing_prompts, load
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
    closing = load(tmp_path).chat.closing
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


@pytest.fixture
def own_space_folder(tmp_path):
    """A model whose tokenizer puts a space before any text, as Llama 2's does."""
    pieces = ["\u2581" + word for word in ("", "the", "up", "sell", "Long", "Flat")]
    pieces += ["off", "Long", "Flat", "\n", *"0123456789"]
    core = Tokenizer(models.Unigram([("<unk>", 0.0), *((piece, -1.0) for piece in pieces)], 0))
    core.normalizer = normalizers.Sequence(
        [normalizers.Prepend("\u2581"), normalizers.Replace(" ", "\u2581")]
    )
    core.decoder = decoders.Replace("\u2581", " ")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, chat_template="{{ messages[0].content }}{{ '\\n' }}"
    )
    network = transformers.LlamaForCausalLM(transformers.LlamaConfig(**text_sizes(tokenizer)))
    for part in (network, tokenizer):
        part.save_pretrained(tmp_path)
    return tmp_path


def test_a_words_embedding_holds_no_bare_space(own_space_folder):
    model = load(own_space_folder)
    table, vocabulary = model.network.get_input_embeddings().weight, model.chat.tokenizer.vocab
    own = {"up": ["\u2581up"], "selloff": ["\u2581sell", "off"], "5": ["5"]}
    expected = [table[[vocabulary[piece] for piece in pieces]].mean(0) for pieces in own.values()]
    torch.testing.assert_close(model.word_embeddings(list(own)), torch.stack(expected))


def test_vllm_is_asked_for_the_answers_own_tokens(own_space_folder):
    model = load(own_space_folder)
    prompts, tokens = [Prompt("the", (SoftSlot(2),))], model.word_embeddings(["up", "5"])[None]
    with MockServer() as server:
        providers.Vllm(server, own_space_folder)
        ServedModel(MODEL, ServerSettings(url=server.url)).decide(prompts, tokens=tokens)
    asked = server.requests[-1]["logprob_token_ids"]
    assert model.chat.tokenizer.convert_ids_to_tokens(asked) == ["Long", "Flat"]
