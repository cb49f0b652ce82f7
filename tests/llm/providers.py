"""Servers as their own source or their users' reports describe them, for `MockServer.respond`."""

import base64
import io
import json

from tests.llm.mock_server import MODEL, Reply, completion, error

THOUGHT = "Okay , the user wants one word . Long ? It fell , and it may fall again , so no ."


def anthropic(request):
    """It ignores `logprobs` and `response_format`."""
    if "temperature" in request and "top_p" in request:
        both = "`temperature` and `top_p` cannot both be specified for this model."
        return error(400, both + " Please use only one.")
    return completion("Flat")


def _gemini_refusal(message):
    return Reply([{"error": {"code": 400, "message": message}}], 400)


def gemini(request):
    for name in ("seed", "logprobs"):
        if name in request:
            message = f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
            return _gemini_refusal(message)
    if "response_format" not in request:
        return completion("Long: 30%, Flat: 70%")
    schema = request["response_format"]["json_schema"]["schema"]
    ((key, field),) = schema["properties"].items()
    return completion(json.dumps({key: field["enum"][1]}, indent=2))


def thinking_gemini(*, can_stop):
    """It thinks unseen for 200 tokens, which show in the usage's total alone."""

    def respond(request):
        if "chat_template_kwargs" in request:
            message = 'Invalid JSON payload received. Unknown name "chat_template_kwargs".'
            return _gemini_refusal(message)
        stopped = request.get("reasoning_effort") == "none"
        if stopped and not can_stop:
            return _gemini_refusal("Budget 0 is invalid. This model only works in thinking mode.")
        thought = 0 if stopped else min(200, request["max_tokens"])
        written = int(thought < request["max_tokens"])
        reply = completion("Flat" if written else None, cut_off=not written)
        counts = {"prompt_tokens": 9, "completion_tokens": written}
        reply.body["usage"] = counts | {"total_tokens": 9 + thought + written}
        return reply

    return respond


def llama_cpp(request):
    """Of the two limits, `max_completion_tokens` wins, as it does in vLLM."""
    return ollama({"max_tokens": request.get("max_completion_tokens", request.get("max_tokens"))})


def capped_logprobs(cap):
    """Azure's refusal, where the cap is 5."""

    def respond(request):
        if request.get("top_logprobs", 0) > cap:
            refusal = f"Invalid value for 'top_logprobs': must be less than or equal to {cap}."
            return error(400, refusal)
        return completion("Flat", {"Flat": 0.8, "Long": 0.2} if "logprobs" in request else None)

    return respond


def gpt_5_1(default_effort):
    """It takes `temperature`, `top_p` and `logprobs` only while its reasoning effort is "none"."""
    thinking = openai_reasoning()

    def respond(request):
        effort = request.get("reasoning_effort", default_effort)
        if effort != "none" or {"max_tokens", "chat_template_kwargs"} & set(request):
            return thinking(request)
        return completion("Flat")

    return respond


def ollama(request):
    """It reads only `max_tokens`."""
    words = ["Flat.", *["And more."] * 200][: request.get("max_tokens")]
    return completion(" ".join(words), cut_off=len(words) < 200)


def openai_reasoning(efforts=()):
    """It thinks unseen for 200 tokens, unless it is given one of the `efforts` that it takes."""

    def respond(request):
        if "max_tokens" in request:
            refusal = "Unsupported parameter: 'max_tokens' is not supported with this model."
            return error(400, refusal + " Use 'max_completion_tokens' instead.")
        if request.get("temperature", 1) != 1:
            refusal = f"Unsupported value: 'temperature' does not support {request['temperature']}"
            return error(
                400, refusal + " with this model. Only the default (1) value is supported."
            )
        for name in {"top_p", "logprobs", "chat_template_kwargs"} & set(request):
            return error(400, f"Unsupported parameter: '{name}' is not supported with this model.")
        if request.get("reasoning_effort", "medium") not in ("medium", *efforts):
            return error(400, "Unsupported value: 'reasoning_effort' does not support that.")
        thought = min(200, request["max_completion_tokens"])
        thought *= request.get("reasoning_effort") not in efforts
        spent = thought == request["max_completion_tokens"]
        reply = completion("" if spent else "Flat", cut_off=spent)
        reply.body["usage"] = {"completion_tokens_details": {"reasoning_tokens": thought}}
        return reply

    return respond


def thinking_on_vllm(*, can_stop=True, parser=False):
    """The template opens the thought, so without a reasoning parser no tag shows its start.

    vLLM lists log-probabilities for every token, those of the thought included.
    """

    def respond(request):
        asked = request.get("chat_template_kwargs", {}).get("enable_thinking", True)
        thought = [*(f" {word}" for word in THOUGHT.split()), "</think>", "\n\n"] * (
            asked or not can_stop
        )
        positions = [(token, {token: 0.9, "Long": 2e-6, "Flat": 1e-6}) for token in thought]
        positions.append(("Flat", {"Flat": 0.8, "Long": 0.2}))
        kept = positions[: request["max_completion_tokens"]]
        text, apart = "".join(token for token, _ in kept), {}
        if parser and thought:
            apart["reasoning"], _, text = text.partition("</think>")
        listed = kept if request.get("logprobs") else None
        return completion(text or None, positions=listed, cut_off=kept != positions, **apart)

    return respond


class Vllm:
    """A tiny network behind vLLM 0.35's routes, with its handling of prompt embeddings.

    vLLM joins parts by newlines for a template that takes only strings, and otherwise by nothing.
    """

    def __init__(self, server, folder, *, enabled=True, separator=""):
        import transformers

        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._network = transformers.AutoModelForCausalLM.from_pretrained(folder)
        self._enabled, self._separator = enabled, separator
        server.respond = self._complete
        server.routes = {
            "/tokenize": lambda request: Reply({"tokens": self._ids(self._text(request))}),
            "/detokenize": lambda asked: Reply({"prompt": self._tokenizer.decode(asked["tokens"])}),
        }

    def _ids(self, text):
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _text(self, request):
        if "prompt" in request:
            return request["prompt"]
        messages = [dict(message) for message in request["messages"]]
        for message in messages:
            if not isinstance(message["content"], str):
                texts = (part.get("text", "<prompt_embeds>") for part in message["content"])
                message["content"] = self._separator.join(texts)
        # The tiny models' templates know one turn, so a continued message is cut or added by hand.
        text = self._tokenizer.apply_chat_template(
            messages[:1], tokenize=False, add_generation_prompt=True
        )
        if not request.get("continue_final_message"):
            assert len(messages) == 1
            return text
        assert request["add_generation_prompt"] is False  # vLLM refuses both at once.
        last = messages[-1]["content"]
        return text + last if len(messages) > 1 else text[: text.index(last)] + last

    def _complete(self, request):
        import torch

        content, embed = request["messages"][-1]["content"], self._network.get_input_embeddings()
        sent = [] if isinstance(content, str) else [p["data"] for p in content if "data" in p]
        if sent and not self._enabled:
            return error(400, "You must set `--enable-prompt-embeds` to input `prompt_embeds`")
        texts = self._text(request).split("<prompt_embeds>")
        pieces = [embed(torch.tensor(self._ids(text))) for text in texts]
        for data in sent:
            tensor = torch.load(
                io.BytesIO(base64.b64decode(data, validate=True)), weights_only=True
            )
            if tensor.shape[1:] != (embed.embedding_dim,):
                return error(400, "`prompt_embeds` hidden_size does not match the model's")
            pieces.insert(1, tensor)
        inputs = torch.cat(pieces)[None]
        logprobs = self._network(inputs_embeds=inputs).logits[0, -1].log_softmax(-1).detach()
        best = int(logprobs.argmax())
        wanted = request.get("logprob_token_ids") or logprobs.topk(20).indices.tolist()

        def listed(i):
            by_id = request.get("return_tokens_as_token_ids")
            token = f"token_id:{i}" if by_id else self._tokenizer.decode([i])
            return {"token": token, "logprob": float(logprobs[i])}

        position = listed(best) | {
            "top_logprobs": [listed(i) for i in dict.fromkeys([best, *wanted])]
        }
        choice = {"message": {"content": self._tokenizer.decode([best])}}
        choice["logprobs"] = {"content": [position]} if request.get("logprobs") else None
        usage = {"prompt_tokens": inputs.shape[1]}
        return Reply({"model": MODEL, "choices": [choice], "usage": usage})
