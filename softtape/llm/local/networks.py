"""Loading a network's weights: trained or random, on one device or several, whole or quantized."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

from softtape.errors import require, warn
from softtape.runtime import own_torch_state

# Checkpoints that transformers runs on kernels from the Hub, whatever `use_kernels` says.
_UNPACKABLE = ("fp8", "mxfp4", "mxfp8", "metal")
_NEED_HUB_KERNELS = ("eetq", "fbgemm_fp8", "nvfp4")

# A recurrent layer's class, and the packages that make it fast: their modules and their names.
_FAST_KERNELS = {
    "GatedDeltaNet": {"fla": "flash-linear-attention", "causal_conv1d": "causal-conv1d"},
    "Mamba": {"mamba_ssm": "mamba-ssm", "causal_conv1d": "causal-conv1d"},
}

_aten = torch.ops.aten
_DRAWS = (_aten.normal_, _aten.uniform_)
_OVERWRITES = (_aten.zero_, _aten.fill_, _aten.copy_)


class Placement(NamedTuple):
    """Where and how a network computes. The last three fields come from `Hardware`."""

    device: torch.device = torch.device("cpu")
    dtype: torch.dtype = torch.float32
    device_map: Any = None
    quantize: str | None = None
    hub_kernels: bool = False


def sees_pictures(config: Any) -> bool:
    return type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def load_network(
    config: Any, name: str, source: dict[str, Any], where: Placement, *, random: bool
) -> Any:
    """The frozen network, with the checkpoint's weights or seeded `random` ones."""
    require(
        not config.is_encoder_decoder,
        "it is an encoder-decoder, and softtape runs only models that continue their prompt.",
    )
    kind = AutoModelForImageTextToText if sees_pictures(config) else AutoModelForCausalLM
    if not random:
        _keep_off_the_hub(config, where)
        is_used_as_stored = (where.device.type, where.dtype) == ("cpu", config.dtype)
        with nullcontext() if is_used_as_stored and not where.quantize else _without_mapping():
            network, report = kind.from_pretrained(
                name, config=config, output_loading_info=True, **_options(where), **source
            )
        missing = sorted(report["missing_keys"])
        require(not missing, f"its checkpoint lacks {len(missing)} weights, such as {missing[:1]}.")
    elif where.device_map or where.quantize or where.hub_kernels:
        drawn = random_network(kind, config, torch.device("cpu"), where.dtype)
        network = type(drawn).from_pretrained(
            None, config=config, state_dict=drawn.state_dict(), **_options(where)
        )
    else:
        network = random_network(kind, config, where.device, where.dtype)
    require(
        not any(weight.is_meta for weight in network.parameters()),
        "it does not fit in the memory of all the GPUs. Add GPUs, or pass --quantize 4bit.",
    )
    for layer in network.modules():
        # bitsandbytes would repack its weights for such a CPU, and then pass back no gradient.
        if getattr(layer, "support_avx512bf16_for_cpu", False):
            layer.support_avx512bf16_for_cpu = False
    if where.device.type == "cuda" and not where.hub_kernels:
        _warn_of_slow_kernels(network)
    return network.eval().requires_grad_(False)


@contextmanager
def _without_mapping() -> Iterator[None]:
    """Have transformers read one weight at a time, as it does on Windows.

    The pages of a mapped file stay in memory beside the converted weights until all are loaded.
    """
    library: Any = transformers.modeling_utils
    safe_open = library.safe_open
    library.safe_open = lambda *args, **more: safe_open(*args, **more | {"backend": "pread"})
    try:
        yield
    finally:
        library.safe_open = safe_open


def _options(where: Placement) -> dict[str, Any]:
    # Left unset, `use_kernels` downloads code from the Hub and runs it, on any CUDA device.
    options = {
        "dtype": where.dtype,
        "device_map": where.device_map or where.device,
        "use_kernels": where.hub_kernels,
    }
    if where.hub_kernels:
        from kernels import Mode  # type: ignore[import-untyped]

        options["kernels_mode"] = Mode.TRAINING  # Those for inference have no backward pass.
    if where.quantize:
        require(find_spec("bitsandbytes"), "--quantize needs a package: pip install bitsandbytes.")
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=where.quantize == "4bit",
            load_in_8bit=where.quantize == "8bit",
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=where.dtype,
        )
    return options


def _keep_off_the_hub(config: Any, where: Placement) -> None:
    """Have a checkpoint that is stored quantized load without kernels from the Hub."""
    stored = getattr(config, "quantization_config", None) or {}
    method = stored.get("quant_method")
    require(not (method and where.quantize), f"it is already stored in {method}. Drop --quantize.")
    if where.hub_kernels:
        return
    require(
        method not in _NEED_HUB_KERNELS,
        f"it is stored in {method}, which runs only on kernels from the Hub. Pass --hub_kernels.",
    )
    if method in _UNPACKABLE:
        stored["dequantize"] = True


def _warn_of_slow_kernels(network: Any) -> None:
    classes = " ".join({type(layer).__name__ for layer in network.modules()})
    missing = {
        package
        for layer, packages in _FAST_KERNELS.items()
        for module, package in packages.items()
        if layer in classes and not find_spec(module)
    }
    if missing:
        warn(
            f"This model is slow on a GPU without {' and '.join(sorted(missing))}. Install what "
            "is missing, or pass --hub_kernels to download and run kernels from the Hub."
        )


def random_network(kind: Any, config: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """A network with seeded random weights: the same in every number type and on every device.

    Weights are always drawn on the host in float32. A large model would not fit there, so each
    matrix is stored on the device in its final type, and only the one being drawn is in float32.
    """

    def store(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        if weight.ndim >= 2 and _is_wide(weight):
            weight.data = weight.data.to(device, dtype)

    try:
        with register_module_parameter_registration_hook(store), _DrawnWide():
            network = _seeded(kind, config)
    except _WouldRound:
        network = _seeded(kind, config)
    for name, tensor in (*network.named_parameters(), *network.named_buffers()):
        # In bfloat16, RoPE's frequencies would turn a distant token by the wrong angle.
        if tensor.is_floating_point() and "inv_freq" not in name:
            tensor.data = tensor.data.to(dtype)
    return network.to(device)


def _seeded(kind: Any, config: Any) -> Any:
    # Always the same draw, so that a channel trained against it can be played later.
    with own_torch_state(seed=0):
        return kind.from_config(config, dtype=torch.float32)


def _is_wide(value: Any) -> bool:
    """False for a weight that is already stored: moved off the host, or rounded to bfloat16."""
    return not isinstance(value, torch.Tensor) or (value.is_cpu and value.dtype != torch.bfloat16)


class _WouldRound(Exception):
    """An initialiser computes with a weight that is already stored, so all must stay in float32."""


class _DrawnWide(TorchDispatchMode):
    """Draws a stored weight's random values on the host in float32, and copies them into it."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, operation = kwargs or {}, func.overloadpacket
        if operation in _DRAWS and not _is_wide(weight := args[0]):
            wide = torch.empty_strided(weight.shape, weight.stride())
            return weight.copy_(func(wide, *args[1:], **kwargs))
        result = func(*args, **kwargs)
        if operation is _aten._to_copy:
            used = [args[0]]
        elif operation in _OVERWRITES:
            used = list(args[1:])
        else:
            used = [] if func.is_view else tree_leaves((args, kwargs, result))
        if not all(map(_is_wide, used)):
            raise _WouldRound
        return result
