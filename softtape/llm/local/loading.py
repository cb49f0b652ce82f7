"""Load a Hugging Face causal or image-text model, frozen, and say which one it is."""

import gc
import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import LocalEntryNotFoundError
from transformers import AutoConfig

from softtape.errors import SofttapeError, require, warn
from softtape.io.hub import offline_copy
from softtape.llm.local import plain_path
from softtape.llm.local.chat import ChatFormat
from softtape.llm.local.checks import MISFITS, TRIAL, fast_path_gap, refusing_misfits, trial_tokens
from softtape.llm.local.cpu_kernels import pack_linear_layers, packing_gains
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.networks import Placement, load_network, sees_pictures
from softtape.llm.local.vision import FAMILIES, OwnProcessor, Vision, open_vision
from softtape.llm.prompt import Prompt
from softtape.llm.settings import DEFAULT_MODEL, ModelIdentity, ModelSettings
from softtape.runtime import Runtime, own_torch_state, quiet

_FROM_HUB = {"trust_remote_code": False}

# The last model that was loaded, under two keys: the settings that asked for it, and those of its
# identity, by which a channel that is trained through it will ask.
_loaded: dict[tuple[Any, ...], FrozenModel] = {}


def shared_model(
    settings: ModelSettings, runtime: Runtime, *, to_alter: bool = False
) -> FrozenModel:
    """The model, loaded once for each process, however many workflows use it.

    Only the last model is kept. With `to_alter`, the caller means to add LoRA or static tokens to
    the model, so it is not handed out again.
    """
    key = _key(settings, runtime)
    if key not in _loaded:
        unload_model()
        model = load_model(settings, **_placement(runtime)._asdict())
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
    """The key holds the times of a folder's files, as another model may be saved over them."""
    folder = Path(settings.model or DEFAULT_MODEL)
    files = sorted(folder.resolve().iterdir()) if folder.is_dir() else []
    saved = tuple((file, file.lstat().st_mtime_ns) for file in files)
    return settings, _placement(runtime), saved


def _placement(runtime: Runtime) -> Placement:
    asked = runtime.hardware
    return Placement(
        runtime.device, runtime.dtype, asked.device_map, asked.quantize, asked.hub_kernels
    )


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
def load_model(settings: ModelSettings, **placement: Any) -> FrozenModel:
    """Load the model afresh. The keywords are the fields of `Placement`."""
    name, where = settings.model or DEFAULT_MODEL, Placement(**placement)
    is_folder = Path(name).is_dir()
    require(
        is_folder or not name.startswith((".", "/", "~")),
        f"Cannot load the model: there is no folder {name}.",
    )
    cached = None if is_folder else offline_copy(name, settings.revision, "config.json")
    location, source = str(cached or name), {"revision": settings.revision, **_FROM_HUB}
    try:
        config = AutoConfig.from_pretrained(location, **source)
        tokenizer = transformers.AutoTokenizer.from_pretrained(location, **source)
        network = load_network(config, location, source, where, random=settings.random_weights)
    except SofttapeError as error:
        raise SofttapeError(f"Cannot load the model {name}: {error}") from error
    except torch.OutOfMemoryError as error:
        raise SofttapeError(
            f"The model {name} does not fit in the GPU's memory. "
            "Spread it over several with --device_map auto, or pass --quantize 4bit."
        ) from error
    except Exception as error:  # The hub, the tokenizer and safetensors each have their own.
        advice = "Give --model a causal or image-text model's Hugging Face name, or its folder."
        if where.hub_kernels:
            advice = "If the Hub is out of reach, drop --hub_kernels."
        elif (cached and isinstance(error, OSError)) or _is_hub_unreachable(error):
            asked = f" --revision {settings.revision}" if settings.revision else ""
            advice = (
                "The Hub is out of reach, and the cache has no whole copy of this revision. "
                f"With a connection, run: hf download {name}{asked}"
            )
        raise SofttapeError(
            f"Cannot load the model {name}: {_first_line(error)} {advice}"
        ) from error
    commit = None if is_folder else (cached or _hub_folder(name, settings.revision)).name
    identity = ModelIdentity(
        name=str(Path(name).resolve()) if is_folder else name,
        revision=commit,
        random_weights=settings.random_weights,
        fingerprint=_fingerprint(network) + (f"-{where.quantize}" if where.quantize else ""),
    )
    if packing_gains():
        pack_linear_layers(network)
    vision = _vision(network, location, source)
    device = torch.empty(0, device=where.device).device  # "cuda" with its number
    model = FrozenModel(network, ChatFormat(tokenizer, vision), identity, device)
    if _thinks_unasked(model):
        model.chat = ChatFormat(tokenizer, vision, thinks_unasked=True)
    _choose_path(model)
    return model


def _vision(network: Any, name: str, source: dict[str, Any]) -> Vision | OwnProcessor | str:
    """How the model takes a picture, or else why it takes none. Text works either way."""
    if not sees_pictures(network.config):
        return "it reads only text."
    try:
        if network.config.model_type in FAMILIES:
            return open_vision(network, name, source["revision"])
        return OwnProcessor(network.config, name, source)
    except (ImportError, OSError, *MISFITS) as error:
        return f"its processor does not load ({_first_line(error).rstrip('.')})."


@torch.no_grad()
def _thinks_unasked(model: FrozenModel) -> bool:
    """Whether the model opens a thought instead of answering, as early R1 distillations do."""
    marks = model.chat.template.marks
    if marks is None or (opening := model.chat.first_id(marks.opening)) is None:
        return False
    with _refusing_misfits(model):
        (logits,) = plain_path.next_token_logits(model, [Prompt(TRIAL.history)], None)
    return bool(logits.softmax(-1)[opening] > 0.5)


@torch.no_grad()
def _choose_path(model: FrozenModel) -> None:
    """Keep the fast path only if it gives the answers of the model's own forward pass."""

    def agrees(prompts: list[Prompt]) -> bool:
        try:
            return fast_path_gap(model, prompts).is_small
        except torch.OutOfMemoryError:
            raise
        except MISFITS:
            return False

    model.decoder.branches = model.decoder.branches and agrees([TRIAL] * 2)
    model.has_fast_path = model.decoder.branches or agrees([TRIAL])
    if not model.has_fast_path:
        with _refusing_misfits(model):
            plain_path.next_token_logits(model, [TRIAL], trial_tokens(model, 1))
        warn(
            f"softtape has no fast path for {model.identity}, so each prompt takes a whole forward "
            "pass of its own, which is many times slower."
        )


def _refusing_misfits(model: FrozenModel) -> AbstractContextManager[None]:
    refusal = f"The model {model.identity} cannot run in process"
    return refusing_misfits(refusal, "Serve the model, and pass --server.url.")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _is_hub_unreachable(error: Exception) -> bool:
    """The Hub's library raises this when it has neither a connection nor the file in its cache."""
    return isinstance(error.__cause__, LocalEntryNotFoundError)


def _hub_folder(name: str, revision: str | None) -> Path:
    """The folder of the Hub's cache that was loaded. It is named after its commit."""
    path = transformers.utils.cached_file(
        name, "config.json", revision=revision, local_files_only=True
    )
    return Path(path).parent


def _fingerprint(network: Any) -> str:
    """A sample of every weight, in bfloat16, so that neither dtype nor folder changes it."""
    digest = hashlib.sha256()
    for weight in network.parameters():
        sample = weight.flatten()[:: max(1, weight.numel() // 251)]
        digest.update(sample.bfloat16().float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
