"""Loading: no network, random weights, several devices, quantization, and right gradients."""

import json
import shutil
import socket
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
import torch
import transformers
from packaging.requirements import Requirement
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from transformers.integrations import hub_kernels

import softtape
from softtape.errors import SofttapeError
from softtape.llm.local.checks import check_gradients
from softtape.llm.local.networks import random_network
from softtape.llm.local.prefix_cache import PrefixCachedLM
from tests.llm.plain import growing_prompts, load, plain_answer_logits, soft


def logits_and_slopes(model):
    tokens = soft()
    with model.recomputing_layers():
        logits = PrefixCachedLM(model).logits(
            growing_prompts(2, tokens=True), tokens.requires_grad_()
        )
    return logits.detach(), torch.autograd.grad(logits.sum(), tokens)[0]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("dtype", "is_mapped"), [(torch.float32, True), (torch.bfloat16, False)])
def test_a_checkpoint_is_not_held_in_memory_beside_its_converted_weights(
    tiny_folder, tmp_path, dtype, is_mapped
):
    folder, mapped = shutil.copytree(tiny_folder("llama"), tmp_path / "model"), set()

    def look(*_):
        mapped.add(str(folder / "model.safetensors") in Path("/proc/self/maps").read_text())

    with nn.modules.module.register_module_parameter_registration_hook(look):
        load(folder, dtype=dtype)
    assert any(mapped) == is_mapped


@pytest.fixture
def offline_cuda(monkeypatch):
    """transformers takes the device for an H100, and no connection leaves the process."""

    def refuse(*_, **__):
        raise OSError("the network is off")

    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, refuse)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(hub_kernels, "get_device_type", lambda device: "cuda")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_, **__: (9, 0))


@pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")
def test_on_cuda_a_folder_loads_and_plays_with_the_network_off(tiny_folder, offline_cuda, tmp_path):
    bars = softtape.simulate(symbols=1, dates=2)
    folder = shutil.copytree(tiny_folder("qwen3_5"), tmp_path / "model")
    played = softtape.evaluate(bars, model=str(folder), interval=60, reading=0, accelerator="cpu")
    assert played.decisions["p_long"].is_finite().all()
    # Only this flag makes it look for kernels on the Hub.
    with pytest.raises(SofttapeError, match="kernels-community"):
        load(folder, hub_kernels=True)


@pytest.mark.parametrize(
    ("method", "message"), [("fbgemm_fp8", "Pass --hub_kernels"), ("fp8", None)]
)
def test_a_quantized_checkpoint_fetches_no_kernel_unasked(
    tiny_folder, tmp_path, monkeypatch, method, message
):
    path = shutil.copytree(tiny_folder("llama"), tmp_path / "model") / "config.json"
    stored = json.loads(path.read_text()) | {"quantization_config": {"quant_method": method}}
    path.write_text(json.dumps(stored))

    def report(quantizer, *_, **__):
        raise SofttapeError(f"dequantize is {quantizer.quantization_config.dequantize}")

    quantizer = transformers.quantizers.auto.FineGrainedFP8HfQuantizer
    monkeypatch.setattr(quantizer, "validate_environment", report)
    with pytest.raises(SofttapeError, match=message or "dequantize is True"):
        load(path.parent)


@pytest.mark.parametrize("name", ["idefics3", "qwen3_5", "granite_hybrid"])
def test_random_weights_are_the_float32_draw_in_every_number_type(tiny_folder, name):
    config = transformers.AutoConfig.from_pretrained(tiny_folder(name))
    kind = type(load(tiny_folder(name)).network)
    torch.manual_seed(0)
    expected = kind(config)
    for dtype in (torch.float32, torch.bfloat16):
        network = load(tiny_folder(name), random=True, dtype=dtype).network
        for ours, drawn in zip(network.parameters(), expected.parameters(), strict=True):
            assert torch.equal(ours, drawn.to(dtype))
        for (own, ours), made in zip(network.named_buffers(), expected.buffers(), strict=True):
            assert "inv_freq" not in own or torch.equal(ours, made)


def test_random_weights_never_lie_in_float32_all_at_once(tiny_folder):
    wide = []

    def measure(parent, name, child):
        wide.extend(w for w in child.parameters() if w.ndim > 1 and w.dtype == torch.float32)

    with register_module_module_registration_hook(measure):
        load(tiny_folder("qwen3_5"), random=True, dtype=torch.bfloat16)
    assert not wide


def test_an_initialiser_that_computes_with_its_weight_still_gives_the_float32_draw():
    class Scaled:
        @staticmethod
        def from_config(config, dtype):
            layer = nn.Linear(40, 40)
            layer.weight.data /= 3
            return layer

    cpu = torch.device("cpu")
    wide, narrow = (
        random_network(Scaled, None, cpu, dtype).weight for dtype in (torch.float32, torch.bfloat16)
    )
    assert torch.equal(narrow, wide.bfloat16())


@pytest.mark.parametrize("random", [False, True])
def test_a_model_spread_over_devices_gives_the_same_answers_and_gradients(
    tiny_folder, random, monkeypatch
):
    # Two names for one device, which accelerate hooks up as it would two GPUs.
    monkeypatch.setattr("accelerate.utils.modeling.check_device_same", lambda *_: True)
    decoder = "model.language_model"
    spread = dict.fromkeys(
        ["model.visual", f"{decoder}.embed_tokens", f"{decoder}.layers.0"], "cpu:1"
    )
    rest = ["lm_head", f"{decoder}.layers.1", f"{decoder}.norm", f"{decoder}.rotary_emb"]
    whole = load(tiny_folder("qwen3_5"), random)
    model = load(tiny_folder("qwen3_5"), random, device_map=spread | dict.fromkeys(rest, "cpu:0"))
    layer = model.network.get_decoder().layers[1]
    hooked = layer.forward
    assert hasattr(layer, "_hf_hook")
    assert (model.identity, model.has_fast_path) == (whole.identity, True)
    torch.testing.assert_close(logits_and_slopes(model), logits_and_slopes(whole))
    assert layer.forward is hooked


def test_a_model_that_would_spill_from_the_gpus_is_refused(tiny_folder):
    with pytest.raises(SofttapeError, match="does not fit in the memory of all the GPUs"):
        load(tiny_folder("llama"), device_map={"model": "cpu", "lm_head": "disk"})


@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_a_quantized_model_is_another_model_with_right_gradients(
    tiny_model, tiny_folder, bits, monkeypatch
):
    pytest.importorskip("bitsandbytes", reason="needs the quantize extra")
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)  # Such CPUs repack.
    model = load(tiny_folder("llama"), quantize=bits)
    assert model.network.get_memory_footprint() < tiny_model("llama").network.get_memory_footprint()
    assert f"--quantize {bits}" in str(model.identity)
    check_gradients(model)
    slopes = [logits_and_slopes(each)[1].flatten() for each in (model, tiny_model("llama"))]
    assert torch.cosine_similarity(*slopes, dim=0) > 0.7
    prompts = growing_prompts(1)
    ours = PrefixCachedLM(model).logits(prompts)
    assert (ours - plain_answer_logits(model, model.network, prompts)).norm() < 0.1 * ours.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_right_gradients_pass_and_those_of_a_forward_only_kernel_do_not(tiny_folder, dtype):
    model = load(tiny_folder("qwen3_5"), dtype=dtype)
    check_gradients(model)
    for layer in model.network.get_decoder().layers:
        layer.mlp.register_forward_hook(lambda _, inputs, output: output.detach())
    with pytest.raises(SofttapeError, match=r"gradients differ from a finite difference by \d+%"):
        check_gradients(model)


@pytest.mark.parametrize(("name", "share"), [("llama", 0.5), ("qwen3_5_moe", 0)])
def test_slopes_that_are_half_or_zero_are_refused_in_bfloat16(tiny_folder, name, share):
    model = load(tiny_folder(name), dtype=torch.bfloat16)
    model.network.get_decoder().norm.register_forward_hook(
        lambda _, inputs, output: output.detach() + share * (output - output.detach())
    )
    with pytest.raises(SofttapeError, match="gradients differ"):
        check_gradients(model)


@pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")
def test_a_change_of_experts_is_not_taken_for_a_wrong_gradient(tiny_folder):
    assert check_gradients(load(tiny_folder("qwen3_next"), dtype=torch.bfloat16)).found < 0.9


def test_a_backward_pass_that_a_kernel_refuses_is_found_with_its_remedy(tiny_folder):
    def refuse(gradient):
        raise RuntimeError("Triton >= 3.4.0 on Hopper GPUs produces incorrect results")

    def watch(layer, inputs, output):
        if output.requires_grad:
            output.register_hook(refuse)

    model = load(tiny_folder("qwen3_5"))
    model.network.get_decoder().layers[0].linear_attn.register_forward_hook(watch)
    with pytest.raises(SofttapeError, match=r"backward pass fails \(Triton.*3\.7\.1"):
        check_gradients(model)


def test_our_lower_bounds_satisfy_transformers():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    theirs = [Requirement(line) for line in metadata.requires("transformers") if ";" not in line]
    theirs = {each.name: each.specifier for each in [*theirs, Requirement("jinja2>=3.1.6")]}
    for ours in map(Requirement, project["dependencies"]):
        lowest = next(bound.version for bound in ours.specifier if bound.operator == ">=")
        assert ours.name not in theirs or lowest in theirs[ours.name], ours
