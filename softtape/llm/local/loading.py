"""Load a Hugging Face causal or image-text model, frozen, and say which one it is."""

import gc
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

from softtape.errors import SofttapeError, require, warn
from softtape.llm.local.chat import ChatFormat
from softtape.llm.local.cpu_kernels import pack_linear_layers, share_attention_keys
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.vision import open_vision
from softtape.llm.settings import DEFAULT_MODEL, ModelIdentity, ModelSettings
from softtape.runtime import Runtime, own_torch_state, quiet

_FROM_HUB = {"trust_remote_code": False}

# The last model that was loaded, under each key that it has been, or will be, asked for by.
_loaded: dict[tuple[Any, ...], FrozenModel] = {}


def shared_model(
    settings: ModelSettings, runtime: Runtime, *, to_alter: bool = False
) -> FrozenModel:
    """The model, loaded once for each process, however many workflows use it.

    Only the last one is kept, and one that peft is `to_alter` is not handed out again.
    """
    key = _key(settings, runtime)
    if key not in _loaded:
        unload_model()
        model = load_model(settings, device=runtime.device, dtype=runtime.dtype)
        _loaded[key] = _loaded[_key(model.identity.settings, runtime)] = model
    model = _loaded[key]
    if to_alter:
        _loaded.clear()
    return model


def unload_model() -> None:
    """Free the language model, which otherwise stays in memory for the next workflow.

    Example:
        >>> result = softtape.evaluate(bars, see="text", limit=20)
        >>> softtape.unload_model()
    """
    _loaded.clear()
    gc.collect()


def _key(settings: ModelSettings, runtime: Runtime) -> tuple[Any, ...]:
    """A folder's files are part of it, as the user may have saved another model over them."""
    folder = Path(settings.model or DEFAULT_MODEL)
    files = sorted(folder.resolve().iterdir()) if folder.is_dir() else []
    saved = tuple((file, file.lstat().st_mtime_ns) for file in files)
    return settings, runtime.device, runtime.dtype, saved


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    had_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        with quiet("transformers"):
            yield
    finally:
        if had_bars:
            transformers.logging.enable_progress_bar()


@own_torch_state()
@_quiet_transformers()
def load_model(
    settings: ModelSettings,
    *,
    device: torch.device | None = None,
    dtype: torch.dtype = torch.float32,
) -> FrozenModel:
    name = settings.model or DEFAULT_MODEL
    device = device or torch.device("cpu")
    is_folder = Path(name).is_dir()
    require(
        is_folder or not name.startswith((".", "/", "~")),
        f"Cannot load the model: there is no folder {name}.",
    )
    source = {"revision": settings.revision, **_FROM_HUB}
    try:
        config = AutoConfig.from_pretrained(name, **source)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
        if settings.random_weights:
            network = _random_network(config, device, dtype)
        else:
            network = _pretrained_network(config, name, source, device, dtype)
        vision = open_vision(network, name, source)
    except torch.OutOfMemoryError as error:
        raise SofttapeError(f"The model {name} does not fit in the GPU's memory.") from error
    except Exception as error:  # The hub, the tokenizer and safetensors each have their own.
        cause = str(error).strip().partition("\n")[0]
        raise SofttapeError(
            f"Cannot load the model {name}: {cause} "
            "Give --model a causal or image-text model's Hugging Face name, or its folder."
        ) from error
    network.eval().requires_grad_(False)
    _warn_of_slow_kernels(config, device)
    identity = ModelIdentity(
        name=str(Path(name).resolve()) if is_folder else name,
        revision=None if is_folder else _hub_commit(name, settings.revision),
        random_weights=settings.random_weights,
        fingerprint=_fingerprint(network),
    )
    pack_linear_layers(network)
    share_attention_keys(network)
    model = FrozenModel(network, ChatFormat(tokenizer, vision), identity)
    model.check_against_plain_pass()
    return model


def _model_class(config: Any) -> Any:
    sees = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return AutoModelForImageTextToText if sees else AutoModelForCausalLM


def _pretrained_network(
    config: Any, name: str, source: dict[str, Any], device: torch.device, dtype: torch.dtype
) -> Any:
    network, report = _model_class(config).from_pretrained(
        name, dtype=dtype, device_map=device, output_loading_info=True, **source
    )
    missing = sorted(report["missing_keys"])
    require(not missing, f"its checkpoint lacks {len(missing)} weights, such as {missing[:1]}.")
    return network


def _random_network(config: Any, device: torch.device, dtype: torch.dtype) -> Any:
    # Always the same draw, so that a channel trained against it can be played later.
    with own_torch_state(seed=0):
        return _model_class(config).from_config(config, dtype=torch.float32).to(device, dtype)


def _hub_commit(name: str, revision: str | None) -> str | None:
    """The commit that was loaded, which names the folder that holds it in the hub's cache."""
    path = transformers.utils.cached_file(
        name, "config.json", revision=revision, local_files_only=True
    )
    return Path(path).parent.name


def _fingerprint(network: Any) -> str:
    """A sample of every weight, in bfloat16, so that neither dtype nor folder changes it."""
    digest = hashlib.sha256()
    for weight in network.parameters():
        sample = weight.flatten()[:: max(1, weight.numel() // 251)]
        digest.update(sample.bfloat16().float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _warn_of_slow_kernels(config: Any, device: torch.device) -> None:
    hybrid = "linear_attention" in (getattr(config.get_text_config(), "layer_types", None) or ())
    if hybrid and device.type == "cuda" and not (find_spec("fla") and find_spec("causal_conv1d")):
        warn("This model is slow on a GPU without flash-linear-attention and causal-conv1d.")
