"""Trial requests find out how each kind of server must be asked."""

import math

import pytest

import softtape
from softtape.errors import SofttapeError, SofttapeWarning
from softtape.llm.prompt import Prompt, Sampling
from softtape.llm.served.client import ServerSettings
from softtape.llm.served.model import ServedModel
from tests.llm import providers
from tests.llm.mock_server import MODEL, completion, error

PROMPTS = [Prompt("Prices fell. Long or Flat?")]
SAMPLING = Sampling(temperature=0.6, top_p=0.9, seeds=[7])

pytestmark = pytest.mark.filterwarnings("ignore:The server refuses")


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
    assert answer.thought == (providers.THOUGHT if think_tokens else None)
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


@pytest.mark.parametrize("provider", [providers.llama_cpp, providers.ollama])
@pytest.mark.parametrize(
    ("extra_body", "sentences"),
    [
        ({"max_tokens": 2}, 2),
        ({"max_completion_tokens": 2}, 2),
        ({"max_completion_tokens": None}, 9),
    ],
)
def test_the_users_limit_holds_whichever_name_a_server_reads(
    server, provider, extra_body, sentences
):
    (note,) = connect(server, provider, extra_body=extra_body).write(PROMPTS, max_tokens=9)
    assert note.text.count(".") == sentences


@pytest.mark.parametrize("cap", [2, 5, 8, 19])
def test_a_server_that_caps_log_probabilities_is_asked_for_as_many_as_it_allows(server, cap):
    (answer,) = connect(server, providers.capped_logprobs(cap)).decide(PROMPTS)
    assert answer.logit == pytest.approx(math.log(1 / 4))
    assert server.requests[-1]["top_logprobs"] == cap


@pytest.mark.parametrize("extra_body", [None, {"max_completion_tokens": 300}])
def test_a_greedy_run_is_greedy_once_thinking_is_off(server, extra_body):
    model = connect(server, providers.gpt_5_1("medium"), extra_body=extra_body)
    model.decide(PROMPTS)
    assert {"temperature": 0, "reasoning_effort": "none"}.items() <= server.requests[-1].items()
    model.decide(PROMPTS, sampling=SAMPLING)
    assert {"temperature": 0.6, "top_p": 0.9}.items() <= server.requests[-1].items()


def test_thinking_is_turned_on_although_the_server_then_refuses_a_temperature(server):
    assert connect(server, providers.gpt_5_1("none"), 300).decide(PROMPTS)[0].is_long is False
    assert server.requests[-1]["reasoning_effort"] == "medium"


@pytest.mark.parametrize("refused", [0, 0.7])
def test_a_temperature_that_one_decoding_may_not_send_stays_in_the_other(server, refused):
    def respond(request):
        is_refused = request.get("temperature") == refused
        return error(400, "That temperature is out of range.") if is_refused else completion("Flat")

    connect(server, respond).decide(PROMPTS, sampling=None if refused else SAMPLING)
    assert server.requests[-1]["temperature"] == (0 if refused else 0.6)


def test_a_thought_that_shows_only_in_the_total_is_stopped_or_named(server):
    stoppable, stubborn = (providers.thinking_gemini(can_stop=can) for can in (True, False))
    model = connect(server, lambda request: completion("Flat"))
    server.respond = stubborn  # It thinks about the prices, though not about the trial question.
    assert "--think_tokens" in model.decide(PROMPTS)[0].failure
    with pytest.raises(SofttapeError, match=r"thinks before it answers.*--think_tokens"):
        connect(server, stubborn)
    assert connect(server, stubborn, 300).decide(PROMPTS)[0].is_long is False
    assert connect(server, stoppable).decide(PROMPTS)[0].is_long is False


@pytest.mark.parametrize("field", ["response_format", "seed"])
def test_an_outage_during_a_trial_is_not_taken_for_a_missing_feature(server, field):
    with pytest.raises(SofttapeError, match=r"trial request.*HTTP 503"):
        connect(server, lambda r: error(503) if field in r else providers.gemini(r))


@pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")
def test_a_run_does_not_resume_in_another_dialect(server, tmp_path):
    bars, asked = softtape.simulate(symbols=1, dates=2), {"url": server.url, "retries": 0}

    def play(respond):
        server.respond = respond
        settings = {"interval": 60, "reading": 0, "max_failures": 2, "out": tmp_path}
        softtape.evaluate(bars, model=MODEL, server=asked, **settings)

    def failing(request):
        is_decision = "You trade" in str(request)
        decided = sum("You trade" in str(earlier) for earlier in server.requests)
        return error(503) if decided > 2 and is_decision else providers.gemini(request)

    with pytest.raises(SofttapeError, match="Stopped after"):
        play(failing)
    with pytest.raises(SofttapeError, match='reading was "json" and is now "text"'):
        play(lambda r: providers.gemini({k: v for k, v in r.items() if k != "response_format"}))
    with pytest.raises(SofttapeError, match="Stopped after"):  # In its own dialect, it resumes.
        play(failing)
