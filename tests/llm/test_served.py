import base64
import io
import math
import queue
import socket
import subprocess
import sys
import threading
import time
import traceback
from email.utils import formatdate

import numpy as np
import pytest
from PIL import Image

from softtape.errors import SofttapeError, SofttapeWarning
from softtape.llm.prompt import Answer, Picture, Prompt, Sampling
from softtape.llm.served import client
from softtape.llm.served.client import ServerSettings
from softtape.llm.served.model import ServedModel
from softtape.settings import identity
from tests.llm.mock_server import DROP, HANG, MODEL, Reply, completion, error, in_turn

KEY = "made-up-key-0123456789"
PROMPT = Prompt("Prices rose. ", ("Long or Flat?",))
PICTURE = Picture(np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8))


@pytest.fixture
def waits(monkeypatch):
    """The client's pauses before its retries. They advance its clock, and take no real time."""
    asked, clock = [], time.monotonic
    monkeypatch.setattr(time, "sleep", asked.append)
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(asked))
    return asked


def connect(server, *replies, **settings):
    """A checked model, whose server then gives `replies`."""
    model = ServedModel(MODEL, ServerSettings(url=server.url, **settings))
    server.requests.clear()
    if replies:
        server.respond = in_turn(*replies)
    return model


def test_log_probabilities_give_the_logit_summed_over_spellings(server):
    top = {"Long": 0.5, " long": 0.1, "Flat": 0.2, "Longer": 0.1}
    (answer,) = connect(server, completion("Long", top)).decide([PROMPT])
    assert (answer.logit, answer.mass) == pytest.approx((math.log(3), 0.8))
    assert server.requests == [
        {
            "model": MODEL,
            "messages": [{"role": "user", "content": "Prices rose. Long or Flat?"}],
            "max_tokens": 16,
            "max_completion_tokens": 16,
            "temperature": 0,
            "logprobs": True,
            "top_logprobs": 20,
        }
    ]


@pytest.mark.parametrize(
    ("reply", "logit", "is_first"),
    [
        (completion("Falling", {"Falling": 0.6, " rising": 0.2, "Long": 0.1}), -math.log(3), None),
        (completion("Falling", positions=[("F", {"F": 0.6, "Rising": 0.3})]), -math.log(2), None),
        (completion("Rising."), None, True),
        (completion("Answer: falling"), None, False),
        (completion("It", {"It": 0.6, "Rising": 0.2, "F": 0.1}), None, True),
        (completion("It", {"It": 0.6, "Rising": 0.1, "F": 0.2}), None, None),
        (completion("Long", {"Long": 0.6, "Flat": 0.2}), None, None),
    ],
)
def test_a_prompt_names_its_own_two_answers(server, reply, logit, is_first):
    prompt = Prompt("Is the stock rising or falling?", answers=("Rising", "Falling"))
    (answer,) = connect(server, reply).decide([prompt])
    assert (answer.logit, answer.is_long) == (pytest.approx(logit), is_first)
    failed = logit is None and is_first is None
    assert answer.failure == ("the reply is neither rising nor falling" if failed else None)


def test_opening_punctuation_is_passed_over(server):
    positions = [
        ("**", {"**": 0.9, "Long": 0.002, "Flat": 0.001}),
        ("Flat", {"Flat": 0.8, "Long": 0.2}),
    ]
    (answer,) = connect(server, completion("**Flat**", positions=positions)).decide([PROMPT])
    assert answer.logit == pytest.approx(math.log(1 / 4))


@pytest.mark.parametrize("missing", [None, -9999.0, math.nan, "absent"])
def test_a_missing_log_probability_is_not_invented(server, missing):
    reply = completion("Flat", {"Flat": 0.9, "Long": 0.1})
    candidates = reply.body["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    candidates[1:] = [] if missing == "absent" else [{"token": "Long", "logprob": missing}]
    (answer,) = connect(server, reply).decide([PROMPT])
    assert answer == Answer(is_long=False, mass=pytest.approx(0.9), text="Flat")


def test_the_only_listed_answer_is_the_likelier_but_is_no_sample(server):
    model = connect(server, completion("You asked", {"You": 0.6, "Flat": 0.3}))
    sampling = Sampling(temperature=0.7, top_p=0.95, seeds=[0])
    assert model.decide([PROMPT])[0].is_long is False
    assert "neither long nor flat" in model.decide([PROMPT], sampling=sampling)[0].failure


@pytest.mark.parametrize(
    "reply",
    [
        completion("<think>Long?</think>\nFlat", {"Long": 0.2, "Flat": 0.1}),
        completion("Flat", {"Long": 0.2, "Flat": 0.1}, reasoning_content="Long?"),
    ],
)
def test_thinking_is_not_read_as_the_answer(server, reply):
    assert connect(server, reply).decide([PROMPT]) == [
        Answer(is_long=False, text="Flat", thought="Long?")
    ]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (completion(""), "empty"),
        (completion(None), "empty"),
        (completion("<think>Long"), "only thought"),
        (Reply({"choices": []}), "not a chat completion"),
        (Reply(b""), "not a chat completion"),
        (Reply(b"<html>", headers={"Content-Type": "text/html"}), "not a chat completion"),
        (Reply({"error": {"message": "upstream is down"}}), "upstream is down"),
        (error(400, "the prompt is too long"), "HTTP 400: the prompt is too long"),
    ],
)
def test_an_unusable_reply_is_a_failure_with_its_reason(server, reply, reason):
    model = connect(server, reply)
    for answer in (*model.decide([PROMPT]), *model.write([PROMPT], max_tokens=9)):
        assert reason in answer.failure
        assert (answer.logit, answer.is_long) == (None, None)
    assert len(server.requests) == 2


@pytest.mark.parametrize("as_date", [False, True])
def test_a_rate_limit_is_waited_out_as_the_server_asks(server, waits, as_date):
    model = connect(server)
    until = formatdate(time.time() + 100, usegmt=True) if as_date else 100
    server.respond = in_turn(error(429, retry_after=until), completion("Long"))
    assert model.decide([PROMPT])[0].is_long
    assert waits == [pytest.approx(100, abs=10)]


@pytest.mark.parametrize("retry_after", [None, 1])
def test_a_quota_for_each_minute_is_outlasted(server, waits, retry_after):
    model, minutes = connect(server, concurrency=1), []

    def two_a_minute(request):
        if minutes.count(sum(waits) // 60) == 2:
            return error(429, retry_after=retry_after)
        minutes.append(sum(waits) // 60)
        return completion("Long")

    server.respond = two_a_minute
    assert [answer.is_long for answer in model.decide([PROMPT] * 7)] == [True] * 7
    assert minutes == [0, 0, 1, 1, 2, 2, 3]


def test_a_quota_that_never_returns_is_waited_for_once(server, waits):
    model = connect(server, error(429, retry_after=None), concurrency=1)
    for least, most in ((90, 100), (0, 8)):
        before = sum(waits)
        assert model.decide([PROMPT])[0].failure == "request failed: HTTP 429: it broke"
        assert least < sum(waits) - before < most


def test_a_silent_host_is_named_after_one_short_attempt(waits, monkeypatch):
    monkeypatch.setattr(client, "_CONNECT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:  # It never answers the TLS handshake.
        url = f"https://127.0.0.1:{silent.getsockname()[1]}/v1"
        with pytest.raises(SofttapeError, match=rf"{url} failed \(the host is silent\)"):
            ServedModel(MODEL, ServerSettings(url=url, timeout_seconds=2))
    assert waits == []


def test_a_server_that_is_slow_to_start_is_named_and_waited_for(server, monkeypatch):
    said = queue.Queue()
    monkeypatch.setattr(client, "_SLOW_FIRST_REPLY_SECONDS", 0)
    monkeypatch.setattr(client, "remark", said.put)

    def reply_once_named(request):
        server.respond = in_turn(completion("Long"))
        is_named = f"{server.url} has not replied yet" in said.get(timeout=20)
        return completion("Long") if is_named else error(400)

    server.respond = reply_once_named
    assert connect(server, retries=0).decide([PROMPT])[0].is_long


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (error(408), "HTTP 408: it broke"),
        (error(500), "HTTP 500: it broke"),
        (DROP, "no connection"),
    ],
)
def test_retries_mend_a_transient_fault_and_are_bounded(server, waits, fault, reason):
    model = connect(server, fault, fault, completion("Flat"), fault, retries=2)
    assert model.decide([PROMPT]) == [Answer(is_long=False, text="Flat")]
    assert model.decide([PROMPT]) == [Answer(failure=f"request failed: {reason}")]
    assert len(server.requests) == 6


def test_a_time_out_fails_its_own_decision_only(server, waits):
    model = connect(server, timeout_seconds=0.5, retries=1)
    server.respond = lambda request: HANG if "slow" in str(request) else completion("Long")
    answers = model.decide([PROMPT, Prompt("slow"), PROMPT])
    assert [answer.failure for answer in answers] == [None, "request failed: timed out", None]
    assert sum("slow" in str(request) for request in server.requests) == 2


def test_a_server_that_goes_away_fails_decisions_until_it_returns(server):
    model = connect(server, retries=0)
    server.stop()
    assert model.decide([PROMPT] * 3) == [Answer(failure="request failed: no connection")] * 3
    assert model.decide([Prompt("", (PICTURE,))])[0].failure == "request failed: no connection"
    server.start()
    assert model.decide([PROMPT])[0].is_long


def test_requests_overlap_up_to_the_bound_and_answers_keep_their_order(server):
    model = connect(server, concurrency=3)
    together, room = threading.Barrier(3, timeout=20), threading.Semaphore(3)

    def respond(request):
        if not room.acquire(blocking=False):
            return error(400, "too many at once")
        together.wait()
        threading.Event().wait(0.02)  # lets any request beyond the bound arrive
        room.release()
        return completion(request["messages"][0]["content"])

    server.respond = respond
    notes = model.write([Prompt(str(number)) for number in range(12)], max_tokens=5)
    assert [note.text for note in notes] == [str(number) for number in range(12)]


def test_sampling_and_extra_fields_reach_the_server(server):
    extra = {"chat_template_kwargs": {"enable_thinking": False}, "top_p": None}
    sampling = Sampling(temperature=0.7, top_p=0.95, seeds=np.array([5, 2**62 + 6]))
    model = connect(server, extra_body=extra, concurrency=1)
    model.write([PROMPT] * 2, max_tokens=9, sampling=sampling)
    shared = {"model": MODEL, "max_tokens": 9, "max_completion_tokens": 9, "temperature": 0.7}
    shared["chat_template_kwargs"] = {"enable_thinking": False}
    shared["messages"] = [{"role": "user", "content": str(PROMPT)}]
    assert server.requests == [{**shared, "seed": 5}, {**shared, "seed": 6}]


def test_a_chart_arrives_in_its_place_with_every_pixel(server):
    connect(server).decide([Prompt("One, ", ("two", PICTURE, "three"))])
    before, chart, after = server.requests[-1]["messages"][0]["content"]
    assert (before["text"], after["text"]) == ("One, two", "three")
    png = base64.b64decode(chart["image_url"]["url"].removeprefix("data:image/png;base64,"))
    np.testing.assert_array_equal(Image.open(io.BytesIO(png)), PICTURE.pixels)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (error(400, "not a multimodal model"), "refused charts.*not a multimodal"),
        (Reply({**completion("Long").body, "usage": {"prompt_tokens": 9}}), "ignores charts"),
    ],
)
def test_a_server_that_cannot_see_is_refused(server, reply, message):
    with pytest.raises(SofttapeError, match=message):
        connect(server, reply).decide([Prompt("", (PICTURE,))])


def test_a_server_that_refuses_log_probabilities_is_asked_without(server):
    server.respond = lambda request: error(400) if "logprobs" in request else completion("Flat")
    with pytest.warns(SofttapeWarning, match="refuses log-probabilities"):
        model = connect(server)
    assert model.decide([PROMPT])[0].is_long is False


@pytest.mark.parametrize(("count", "sent"), [(5, 5), (0, None)])
def test_only_decisions_ask_for_log_probabilities(server, count, sent):
    model = connect(server, top_logprobs=count)
    model.decide([PROMPT])
    model.write([PROMPT], max_tokens=9)
    assert [request.get("top_logprobs") for request in server.requests] == [sent, None]


@pytest.mark.parametrize("reply", [error(404), completion("Long")])
def test_a_wrong_model_name_is_caught_even_if_the_server_answers(server, reply):
    server.respond = in_turn(reply)
    with pytest.raises(SofttapeError, match=f"does not serve 'other'.*one of: {MODEL}"):
        ServedModel("other", ServerSettings(url=server.url))


def test_a_wrong_address_is_explained(server):
    with pytest.raises(SofttapeError, match=r"HTTP 404.*ends in /v1"):
        ServedModel(MODEL, ServerSettings(url=server.url.removesuffix("/v1")))
    server.stop()
    with pytest.raises(SofttapeError, match=r"no connection.*running"):
        connect(server, retries=0)


def test_the_key_is_sent_but_never_repeated(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY + "\n")
    replies = error(400, "x" * 190 + KEY), completion(KEY), error(401, f"Bad key {KEY[:12]}***")
    model = connect(server, *replies, key_variable="MY_KEY", concurrency=1)
    answers = model.decide([PROMPT] * 3)
    with pytest.raises(SofttapeError, match=r"refused access.*MY_KEY") as raised:
        connect(server, key_variable="MY_KEY")
    assert set(server.keys) == {KEY}
    assert KEY[:7] not in str(answers) + "".join(traceback.format_exception(raised.value))


@pytest.fixture
def openai_account(server, monkeypatch):
    """Every value holds the word "private"."""
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name.lower()}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nAuthorization: Bearer private")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)


@pytest.mark.parametrize("key", ["", KEY])
def test_nothing_of_an_openai_account_goes_to_another_server(
    server, openai_account, monkeypatch, key
):
    monkeypatch.setenv("SOFTTAPE_API_KEY", key)
    with pytest.raises(SofttapeError, match=r"needs --server\.url"):
        ServedModel(MODEL, ServerSettings())
    with pytest.raises(SofttapeError, match="does not serve"):  # It asks for the list of models.
        ServedModel("other", ServerSettings(url=server.url))
    connect(server).decide([PROMPT])
    assert "private" not in str(server.headers)
    assert set(server.keys) == {key or "none"}


def test_only_openais_own_api_is_told_which_account_pays(openai_account):
    headers = client.openai_account_headers  # It reads the URL, and connects to nothing.
    for host in ("api.openai.com", "eu.api.openai.com"):
        assert headers(f"https://{host}/v1") == {
            "openai-organization": "private-org_id",
            "openai-project": "private-project_id",
            "x-team": "private",
        }
    others = ("api.openai.com.example", "myapi.openai.com", "host.example/api.openai.com")
    assert not any(headers(f"https://{host}/v1") for host in others)
    assert not headers("http://api.openai.com/v1")


@pytest.mark.parametrize(("key", "message"), [("", "is not set"), (f"{KEY}\nx", "line break")])
def test_an_unusable_key_is_refused(server, monkeypatch, key, message):
    monkeypatch.setenv("MY_KEY", key)
    with pytest.raises(SofttapeError, match=message):
        connect(server, key_variable="MY_KEY")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": f"http://me:{KEY}@127.0.0.1/v1"}, "no user name, password or query"),
        ({"url": f"http://127.0.0.1/v1?key={KEY}"}, "no user name, password or query"),
        ({"url": "127.0.0.1:8000"}, "must look like"),
        ({"url": "http://127.0.0.1:port/v1"}, "must look like"),
        ({"key_variable": KEY}, "not the key itself"),
        ({"extra_body": {"api_key": KEY}}, "may hold no key"),
        ({"extra_body": {"stream": True}}, "cannot set stream"),
        ({"extra_body": {"top_p": math.nan}}, "plain JSON"),
        ({"concurrency": 0}, "--server.concurrency"),
        ({"timeout_seconds": 0}, "--server.timeout_seconds"),
        ({"retries": -1}, "--server.retries"),
    ],
)
def test_bad_settings_are_refused_without_repeating_a_key(settings, message):
    with pytest.raises(SofttapeError, match=message) as raised:
        ServerSettings(**settings)
    assert KEY not in str(raised.value)


def test_only_what_can_change_an_answer_is_fixed_on_resuming():
    fixed = identity(ServerSettings())
    assert fixed == {
        "url": None,
        "top_logprobs": 20,
        "structured_output": "auto",
        "extra_body": None,
    }


def test_importing_does_not_load_torch():
    script = "import sys, softtape.llm.served.model; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
