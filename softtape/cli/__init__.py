"""The command line: flags in, text out. Only the chosen workflow is imported, and no torch yet."""

import gc
import os
import pkgutil
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from contextvars import copy_context
from importlib import metadata
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from softtape import progress
from softtape.cli.commands import COMMANDS
from softtape.cli.help import GUIDES, short_help
from softtape.config_text import load_yaml
from softtape.errors import SofttapeError, SofttapeWarning, blaming, require
from softtape.flags import Parser
from softtape.io import migrations
from softtape.io.files import read_text
from softtape.runtime import IN_COMMAND
from softtape.settings import leaves


class _CommandParser(Parser):
    unused: Sequence[str] = ()

    def parse_path(self, path: Any, *arguments: Any, **keywords: Any) -> Any:
        """Read a config in any usual encoding. One without a setting sets nothing."""
        text = read_text(Path(path), "config")
        is_empty = all(re.fullmatch(r"\s*(---|\.\.\.)?\s*(#.*)?", row) for row in text.split("\n"))
        with blaming(str(path)):
            text = "{}" if is_empty else self._migrated(text)
            return self.parse_string(text, "", *arguments, **keywords)

    def _migrated(self, text: str) -> str:
        with suppress(yaml.YAMLError):  # The parser then names the mistake.
            if isinstance(stored := load_yaml(text), dict):
                kept = migrations.config(stored, self.unused)
                return text if kept == stored else yaml.safe_dump(kept, sort_keys=False)
        return text


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments == ["--version"]:
        progress.show(f"softtape {metadata.version('softtape')}")
        return 0
    if arguments[:1] == ["train"] and set(arguments[1:]) <= {"-h", "--help"}:
        arguments = []
    if not arguments or arguments[0] in ("-h", "--help"):
        progress.show(_overview())
        return 0
    with warnings.catch_warnings():
        _shorten_warnings()
        try:
            copy_context().run(_run, *parse(arguments))
        except (SofttapeError, OSError) as error:
            progress.show_failure(f"error: {error}")
            return 2
        except KeyboardInterrupt:
            progress.show_failure("Stopped. The same command resumes.")
            return 130
    return 0


def parse(arguments: list[str]) -> tuple[str, dict[str, Any]]:
    """The command that the arguments name, and the settings that they give, by their flags."""
    words = 2 if arguments[0] == "train" else 1
    command = " ".join(arguments[:words])
    require(command in COMMANDS, f"No command '{command}'. Choose from: {', '.join(COMMANDS)}.")
    kind, flags = workflow_of(command).settings, _configs_first(command, arguments[words:])
    or_preset = f", or a preset: {', '.join(names)}" if (names := presets(command)) else ""
    config_help = f"A YAML file of these settings{or_preset}. A flag overrides it."
    if {"-h", "--help"} & set(takewhile("--".__ne__, flags)):
        progress.show(short_help(command, kind, config_help))
        raise SystemExit(0)
    parser = _CommandParser(f"softtape {command}", GUIDES[command].about)
    parser.add_argument("--help_all", action="help", help="List every flag.")
    parser.add_argument("--config", action="config", help=config_help)
    parser.add_settings(kind)
    parser.unused = kind.unused
    parser.parse_args(flags)  # With the defaults filled in, for --print_config.
    # A resumed run takes what is not given from its record, so the defaults must stay out.
    given = parser.parse_args(flags, defaults=False)
    return command, {name: given[name] for name, _ in leaves(kind) if name in given}


def workflow_of(command: str) -> Any:
    gc.disable()  # Imports leave little garbage, and seeking it takes a sixth of their time.
    try:
        return pkgutil.resolve_name(COMMANDS[command].workflow)
    finally:
        gc.enable()


def presets(command: str) -> dict[str, Path]:
    """The shipped configs of a command: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    root = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted((root / command.replace(" ", "_")).glob("*.yaml"))}


def _run(command: str, given: dict[str, Any]) -> None:
    IN_COMMAND.set(True)
    result = workflow_of(command)(**given)
    if progress.is_rank_zero():
        COMMANDS[command].show(result, given)


def _overview() -> str:
    lines = [f"  {name:<15}{command.summary}" for name, command in COMMANDS.items()]
    closing = "`softtape COMMAND --help` shows an example, and the main flags."
    return "\n".join(["usage: softtape COMMAND [options]", "", *lines, "", closing])


def _configs_first(command: str, arguments: list[str]) -> list[str]:
    """The parser lets later arguments win, and a flag beats a config wherever it stands."""
    configs, others, words = [], [], iter(arguments)
    for word in words:
        flag, equals, name = word.partition("=")
        if flag == "--config":
            configs += [flag, _config_path(command, name if equals else next(words, ""))]
        else:
            others += [word, *words] if word == "--" else [word]
    return configs + others


def _config_path(command: str, name: str) -> str:
    path, known = os.path.expanduser(name), presets(command)  # noqa: PTH111
    if Path(path).is_file():
        return path
    require(name in known, f"No config file or preset '{name}'. Presets: {list(known)}.")
    return str(known[name])


def _shorten_warnings() -> None:
    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if issubclass(category, SofttapeWarning):
            progress.remark(f"warning: {message}", style="yellow")
        else:
            progress.remark(warnings.formatwarning(message, category, *where[:2]).rstrip())

    warnings.simplefilter("default", SofttapeWarning)
    warnings.showwarning = show
