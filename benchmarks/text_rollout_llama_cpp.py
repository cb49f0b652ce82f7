"""A day of text decisions, against llama.cpp's server with a slot for each stock-day.

The server gets the same float32 weights, token ids and threads, and keeps its cache in float32.
Its flash attention is off: on a CPU that was three times slower, and moved logits by up to 0.07.
"""

import atexit
import json
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import gguf
import httpx2
import torch

from benchmarks.harness import Comparison, Skipped
from benchmarks.text_rollout_cached import BATCH, against
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.loading import load_model
from softtape.llm.prompt import Answer, Prompt
from softtape.llm.settings import ModelSettings

_SLOT_TOKENS, _LIKELIEST = 512, 40


def write_gguf(model: FrozenModel, path: Path) -> None:
    """The text decoder, its head and its vocabulary."""
    decoder, tokenizer = model.network.get_decoder(), model.chat.tokenizer
    config, file = decoder.config, gguf.GGUFWriter(path, "llama")
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_block_count(config.num_hidden_layers)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(tokenizer.convert_ids_to_tokens(list(range(config.vocab_size))))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    file.add_token_merges([" ".join(pair) for pair in merges])
    file.add_eos_token_id(tokenizer.eos_token_id)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    weights = decoder.state_dict(prefix="model.")
    weights["lm_head.weight"] = model.network.get_output_embeddings().weight
    for name, weight in weights.items():
        rows = torch.arange(len(weight))
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, not halves.
            rows = rows.view(-1, 2, config.head_dim // 2).mT.flatten()
        file.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight[rows].numpy())
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def require_fair_build(program: str, scratch: Path) -> None:
    """On a processor with AVX, a build without those instructions would flatter us."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return
    # Only a verbose server names its instructions. This one then stops, as it has no model.
    command = [program, "--verbose", "--host", "127.0.0.1", "--port", "0"]
    log = subprocess.run([*command, "--model", scratch / "none.gguf"], capture_output=True)
    if not re.search(rb"system_info:.*\bAVX\w* = 1", log.stdout + log.stderr):
        raise Skipped(
            f"{program} does not say that it was built with AVX, which this processor has. "
            "conda-forge's is not. Build llama.cpp on this machine, or take its own release."
        )


def start_server(program: str, weights: Path) -> httpx2.Client:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = (
        f"--host 127.0.0.1 --port {port} --threads {torch.get_num_threads()} --gpu-layers 0 "
        f"--parallel {BATCH} --ctx-size {BATCH * _SLOT_TOKENS} --cache-ram 0 "
        "--cache-type-k f32 --cache-type-v f32 --flash-attn off"
    )
    command = [program, "--model", str(weights), *flags.split()]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    atexit.register(server.terminate)
    client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False)
    while server.poll() is None:
        with suppress(httpx2.ConnectError):
            if client.get("/health").is_success:
                return client
        time.sleep(0.1)
    raise Skipped(f"{program} stopped with status {server.returncode}.")


class Slots:
    """Sends a step's prompts together, each to the slot that holds its own day so far."""

    def __init__(self, model: FrozenModel, client: httpx2.Client) -> None:
        self._chat, self._client = model.chat, client
        self._has_history = False

    def decide(self, prompts: Sequence[Prompt], **_: Any) -> list[Answer]:
        with ThreadPoolExecutor(len(prompts)) as pool:
            answers = list(pool.map(self._ask, range(len(prompts)), prompts))
        self._has_history = True
        return answers

    def _ask(self, slot: int, prompt: Prompt) -> Answer:
        request = {
            "prompt": self._chat.encode(prompt).ids,
            "id_slot": slot,
            "cache_prompt": self._has_history,
            "n_predict": 1,
            "n_probs": _LIKELIEST,
            "temperature": 0,
        }
        reply = self._client.post("/completion", json=request).raise_for_status().json()
        likeliest = reply["completion_probabilities"][0]["top_logprobs"]
        logprobs = {token["id"]: token["logprob"] for token in likeliest}
        long, flat = self._chat.answer_ids
        return Answer(logit=logprobs[long] - logprobs[flat])


def compare() -> Comparison:
    if (program := shutil.which("llama-server")) is None:
        raise Skipped(
            "llama-server is not on the PATH. Get it with `brew install llama.cpp`, or build "
            "llama.cpp on this machine."
        )
    model = load_model(ModelSettings())
    with tempfile.TemporaryDirectory() as scratch:
        require_fair_build(program, Path(scratch))
        write_gguf(model, Path(scratch, "model.gguf"))
        client = start_server(program, Path(scratch, "model.gguf"))
    return against(model, lambda: Slots(model, client), floor=1)
