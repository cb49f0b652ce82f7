"""Trial requests find out how each kind of server must be asked."""

import math

import pytest

from softtape.errors import SofttapeError, SofttapeWarning
from softtape.llm.prompt import Prompt, Sampling
from softtape.llm.served.client import ServerSettings
from softtape.llm.served.model import ServedModel
from tests.llm import providers
from tests.llm.mock_server import MODEL, MockServer, completion, error

PROMPTS = [Prompt("Prices fell. Long or Flat?")]
SAMPLING = Sampling(temperature=0.6, top_p=0.9, seeds=[7])

pytestmark = pytest.mark.filterwarnings("ignore:The server refuses")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("SOFTTAPE_API_KEY", raising=False)
    with MockServer() as mock:
        yield mock


def connect(server, respond, think_tokens=0, **settings):
    server.respond = respond
    return ServedModel(MODEL, ServerSettings(url=server.url, **settings), think_tokens=think_tokens)


@pytest.mark.parametrize(
    ("provider", "refused", "kept"),
    [
        (providers.anthropic, "top_p", {"temperature": 0.6, "seed": 7}),
        (providers.gemini, "seed", {"temperature": 0.6, "top_p": 0.9}),
        (providers.openai_reasoning(["minimal"]), "temperature", {"seed": 7}),
    ],
)
def test_a_refused_field_is_dropped_and_named(server, provider, refused, kept):
    model = connect(server, provider)
    with pytest.warns(SofttapeWarning, match=f"refuses `{refused}`"):
        assert model.decide(PROMPTS, sampling=SAMPLING)[0].is_long is False
    assert kept.items() <= server.requests[-1].items()
    assert model.decide(PROMPTS)[0].is_long is False


def test_a_refused_field_of_the_users_own_is_named(server):
    with pytest.raises(SofttapeError, match=r'Unknown name "seed".*extra_body'):
        connect(server, providers.gemini, extra_body={"seed": 1})


def test_a_note_is_bounded_on_a_server_that_reads_only_max_tokens(server):
    (note,) = connect(server, providers.ollama).write(PROMPTS, max_tokens=3)
    assert note.text == "Flat. And more. And more."


def test_one_limit_stays_whichever_a_refusal_names(server):
    refusal = error(400, "max_completion_tokens is not supported, use max_tokens")
    model = connect(
        server, lambda r: refusal if "max_completion_tokens" in r else completion("Flat")
    )
    model.write(PROMPTS, max_tokens=9)
    assert server.requests[-1]["max_tokens"] == 9


@pytest.mark.parametrize(("setting", "is_long"), [("auto", False), ("off", None)])
def test_json_is_asked_for_where_the_server_can_hold_a_model_to_it(server, setting, is_long):
    model = connect(server, providers.gemini, structured_output=setting)
    assert model.decide(PROMPTS)[0].is_long is is_long
    assert model.decide([Prompt("?", answers=("Flat", "Up"))])[0].is_long is is_long
    model.write(PROMPTS, max_tokens=9)
    assert "response_format" not in server.requests[-1]


@pytest.mark.parametrize("provider", [providers.anthropic, providers.thinking_on_vllm()])
def test_json_is_not_asked_for_where_it_is_ignored_or_there_are_log_probabilities(server, provider):
    connect(server, provider).decide(PROMPTS)
    assert "response_format" not in server.requests[-1]


@pytest.mark.parametrize("parser", [False, True])
@pytest.mark.parametrize("think_tokens", [0, 100])
def test_a_thinking_model_is_scored_on_its_answer(server, parser, think_tokens):
    model = connect(server, providers.thinking_on_vllm(parser=parser), think_tokens)
    (answer,), (note,) = model.decide(PROMPTS), model.write(PROMPTS, max_tokens=9)
    assert (answer.logit, answer.mass) == pytest.approx((math.log(1 / 4), 1))
    assert answer.thought == (" ".join(providers.THOUGHT) if think_tokens else None)
    assert note.text == "Flat"


@pytest.mark.parametrize(
    "provider",
    [
        providers.thinking_on_vllm(can_stop=False),
        providers.thinking_on_vllm(can_stop=False, parser=True),
        providers.openai_reasoning(),
    ],
)
def test_a_model_that_must_think_is_refused_until_it_has_room(server, provider):
    with pytest.raises(SofttapeError, match=r"thinks before it answers.*--think_tokens"):
        connect(server, provider)
    assert connect(server, provider, 300).decide(PROMPTS)[0].failure is None
    roomy = connect(server, provider, extra_body={"max_completion_tokens": 300})
    assert roomy.decide(PROMPTS)[0].failure is None


def test_a_thought_that_is_cut_off_is_neither_a_note_nor_a_decision(server):
    model = connect(server, providers.thinking_on_vllm(), 100)
    cut = [("Long", {"Long": 0.6, "Flat": 0.1}), (" or", {" or": 1})]
    server.respond = lambda request: completion("Long or", positions=cut, cut_off=True)
    for answer in (*model.decide(PROMPTS), *model.write(PROMPTS, max_tokens=9)):
        assert "only thought" in answer.failure


def test_answers_that_hold_next_to_no_probability_are_no_decision(server):
    model = connect(server, lambda request: completion("Long"))
    server.respond = lambda request: completion("Okay", {"Okay": 0.9, "Long": 2e-6, "Flat": 1e-6})
    assert "neither long nor flat" in model.decide(PROMPTS)[0].failure
