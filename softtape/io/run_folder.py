"""An `out` folder belongs to one run. That run resumes there, and any other is refused.

A run resumes with the settings of its record. A run that an earlier release began is never
continued, since its later steps would be computed by other code than its first.
"""

import platform
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import MISSING
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

from softtape.errors import SofttapeError, require
from softtape.flags import parse_keywords
from softtape.io import migrations
from softtape.io.downloads import is_url, without_secrets
from softtape.io.files import PARTIAL
from softtape.io.formats import VERSIONS, is_foreign, read_document, require_own, write_document
from softtape.io.lock import HOLDER, LOCK, holding
from softtape.progress import is_rank_zero, remark
from softtape.settings import as_json, build, default_of, identity, leaves

S = TypeVar("S")

RECORD = "run.json"

_LIBRARIES = ("softtape", "torch", "lightning", "transformers", "peft", "numpy", "polars", "scipy")
_REMEDY = "Choose another --out."
_FINAL_FILES = ("results.json", "encoder.safetensors", "channel.safetensors")


def holding_out(kind: type, keywords: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Lock the run folder that the keywords name, if any. Enter this before reading its record."""
    if not hasattr(kind, "command") or keywords.get("out") is None:
        return nullcontext()
    return holding(parse_keywords(kind, {"out": keywords["out"]})["out"], kind.command)


def settle(kind: type[S], keywords: Mapping[str, Any]) -> S:
    """The settings for these keywords. If `out` holds a run, its record supplies the rest."""
    given = parse_keywords(kind, keywords)
    for name, member in leaves(kind):
        require(name in given or default_of(member) is not MISSING, f"Give a value for {name}.")
    fresh = build(kind, given)
    command = getattr(kind, "command", None)  # Only settings that name one have a run folder.
    record = _read_record(given.get("out"), command) if command else None
    if record is None:
        return fresh
    recorded = record["settings"]
    if _is_of_an_earlier_release(record, fresh):
        is_finished = any((given["out"] / name).exists() for name in _FINAL_FILES)
        require(is_finished, _cannot_go_on(given["out"]))
        # A finished run can still be read, if the settings that its record lacks keep defaults.
        recorded = {k: v for k, v in identity(fresh).items() if k not in given} | recorded
    inherited = {
        name: record["settings"][name]
        for name, member in leaves(kind)
        if name in record["settings"]
        and name not in given
        and not member.metadata.get("resume_safe")
    }
    try:
        resumed = build(kind, given | parse_keywords(kind, inherited))
    except SofttapeError as error:
        raise SofttapeError(
            f"{given['out']} holds another run, whose settings do not go with these: "
            f"{error} {_REMEDY}"
        ) from error
    _require_same(given["out"], _changed_settings(recorded, identity(resumed)))
    defaults = identity(fresh)
    if kept := [f"{k} {v}" for k, v in identity(resumed).items() if v != defaults[k]]:
        remark(f"Resuming {given['out']} with its own {', '.join(kept)}.")
    return resumed


def _is_of_an_earlier_release(record: Mapping[str, Any], settings: Any) -> bool:
    lacks_settings = not identity(settings).keys() <= record["settings"].keys()
    return record["format_version"] < VERSIONS["run"] or lacks_settings


def _cannot_go_on(path: Path) -> str:
    return (
        f"{path} holds a run that an earlier release of softtape began, and this one cannot go on "
        "with it. Nothing there was changed. Start again with another --out. What that run "
        "finished can still be used: give an encoder's folder to --encoder, a channel's to "
        "--adapter, and an arm's to `softtape audit`."
    )


def _changed_settings(recorded: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    return [
        f"{name} was {recorded.get(name)!r} and is now {value!r}"
        for name, value in current.items()
        if recorded.get(name) != value
    ]


class RunFolder:
    """The folder of `settings.out`, or a temporary one that lasts as long as the `with` block.

    The block holds the folder against other runs. Nothing that lasts is written until `claim`. A
    run's inputs are the fingerprints of what it reads, so that a file may move but not change.
    """

    def __init__(self, settings: Any) -> None:
        self._settings = settings
        self._inputs: dict[str, Any] = {}
        self._held = ExitStack()
        self._temporary = TemporaryDirectory(prefix="softtape-") if settings.out is None else None
        self.path = Path(self._temporary.name) if self._temporary else Path(settings.out)
        self._record = record = _read_record(self.path, settings.command)
        self.recorded_inputs: dict[str, Any] = record["inputs"] if record else {}
        """The inputs that the run began with. Empty for a new run."""

    def __enter__(self) -> Self:
        if self.is_kept:
            self._held.enter_context(holding(self.path, self._settings.command))
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()
        if self._temporary:
            self._temporary.cleanup()

    @property
    def is_kept(self) -> bool:
        """Whether the folder outlives the workflow, and so is worth writing a report to."""
        return self._temporary is None

    @property
    def is_of_an_earlier_release(self) -> bool:
        return self._record is not None and _is_of_an_earlier_release(self._record, self._settings)

    def require_same_release(self) -> None:
        """Call this before adding any work to the folder."""
        require(not self.is_of_an_earlier_release, _cannot_go_on(self.path))

    def check(self, **inputs: Any) -> None:
        """Refuse inputs that differ from the record's. Call this before any slow step."""
        self._inputs |= inputs
        _require_same(self.path, _changed_inputs(self.recorded_inputs, inputs))

    def claim(self, **inputs: Any) -> None:
        """Record the run, with all the inputs checked so far and these."""
        self.check(**inputs)
        if not is_rank_zero():
            return
        if self._record is not None:
            self._amend(self._record)
        elif not _holds_work(self.path):
            record = {
                "command": self._settings.command,
                "settings": {k: _recordable(v) for k, v in as_json(self._settings).items()},
                "inputs": self._inputs,
                "versions": _versions(),
            }
            write_document(self.path / RECORD, "run", record)

    def _amend(self, record: dict[str, Any]) -> None:
        """Update the record with a resumed run's amendable settings, and its new inputs."""
        now, before = as_json(self._settings), record["settings"]
        amended = {
            name: now[name]
            for name, member in leaves(type(self._settings))
            if member.metadata.get("amendable") and now[name] != before[name]
        }
        if amended:
            new = {name: v for name, v in self._inputs.items() if name not in record["inputs"]}
            changed = {"settings": record["settings"] | amended, "inputs": record["inputs"] | new}
            write_document(self.path / RECORD, "run", record | changed)


def enclosing_run(path: Path) -> tuple[Path, dict[str, Any]] | None:
    """The nearest run folder at or above `path`, and its recorded settings and `command`."""
    for folder in (path.resolve(), *path.resolve().parents):
        if (folder / RECORD).is_file() and not is_foreign(folder / RECORD):
            record = migrations.run_record(read_document(folder / RECORD, "run"))
            return folder, record["settings"] | {"command": record["command"]}
    return None


def _recordable(value: Any) -> Any:
    if isinstance(value, list):
        return [_recordable(item) for item in value]
    return without_secrets(value) if is_url(value) else value


def _changed_inputs(recorded: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Describe each changed input. One that the record lacks, such as a new variant's, passes."""
    changes = []
    for name, new in current.items():
        old = recorded.get(name, new)
        if isinstance(old, dict) and isinstance(new, dict):
            if within := _changed_inputs(old, new):
                changes.append(f"the {name} changed ({'; '.join(within)})")
        elif old != new:
            changes.append(
                f"its revision was {old}" if name == "revision" else f"the {name} changed"
            )
    return changes


def _read_record(path: Path | None, command: str) -> dict[str, Any] | None:
    """Return the record of the command's run in this folder, or None if it holds no work yet."""
    if path is None:
        return None
    require(not path.is_file(), f"{path} is a file, not a folder. {_REMEDY}")
    require_own(path / RECORD)
    if not _holds_work(path):
        return None
    require((path / RECORD).is_file(), f"{path} holds other files. {_REMEDY}")
    record = migrations.run_record(read_document(path / RECORD, "run"))
    require(
        record["command"] == command,
        f"{path} holds a run of `softtape {record['command']}`. {_REMEDY}",
    )
    return record


def _holds_work(path: Path) -> bool:
    entries = path.iterdir() if path.is_dir() else ()
    ignored = (RECORD, LOCK, HOLDER, ".DS_Store")
    return any(e.name not in ignored and not e.name.startswith(PARTIAL) for e in entries)


def _require_same(path: Path, changes: list[str]) -> None:
    require(not changes, f"{path} holds another run: {'; '.join(changes)}. {_REMEDY}")


def _versions() -> dict[str, str]:
    installed = (package for name in _LIBRARIES for package in metadata.distributions(name=name))
    return {"python": platform.python_version()} | {p.name: p.version for p in installed}
