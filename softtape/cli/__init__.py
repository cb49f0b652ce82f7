"""The command line. Only the chosen command's module is imported, so `--help` needs no torch."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from softtape import progress
from softtape.errors import SofttapeError, SofttapeWarning, require
from softtape.flags import Parser, build

COMMANDS = {
    "study": "Train a channel, play it beside the rules, and write a report.",
    "simulate": "Write minute bars of a simulated market with a known truth.",
    "ingest": "Read vendors' minute bars, report their quality, and store them.",
    "train encoder": "Pretrain the GRU with VICReg.",
    "train adapter": "Fine-tune the adapter through the frozen model.",
    "eval": "Play one policy on the bars and audit its decisions.",
    "audit": "Audit anyone's saved decisions; several files are compared.",
    "sweep": "Play many conditions on the same stock-days.",
    "inspect": "Show what the model was given and what it answered for one decision.",
    "swap": "Find which learned part loses the signal, on the simulated market.",
    "dealer": "Run the market-making study.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments == ["--version"]:
        print(f"softtape {metadata.version('softtape')}")
        return 0
    if arguments[:1] == ["train"] and set(arguments[1:]) <= {"-h", "--help"}:
        arguments = []
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_overview())
        return 0
    with warnings.catch_warnings():
        _shorten_warnings()
        try:
            command, options = parse(arguments)
            _module(command).run(options)
        except (SofttapeError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            print("Stopped. The same command resumes.", file=sys.stderr)
            return 130
    return 0


def parse(arguments: list[str]) -> tuple[str, Any]:
    """The command that the arguments name, and its `Options`."""
    words = 2 if arguments[0] == "train" else 1
    command = " ".join(arguments[:words])
    require(command in COMMANDS, f"No command '{command}'. Choose from: {', '.join(COMMANDS)}.")
    options = _module(command).Options
    parser = Parser(f"softtape {command}", COMMANDS[command])
    parser.add_argument(
        "--config",
        action="config",
        help=f"A YAML file of these settings, or a preset: {', '.join(presets(command))}.",
    )
    parser.add_settings(options)
    return command, build(options, parser.parse_args(_with_presets(command, arguments[words:])))


def presets(command: str) -> dict[str, Path]:
    """The shipped configs of a command: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    root = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted((root / command.replace(" ", "_")).glob("*.yaml"))}


def _module(command: str) -> Any:
    if command == "dealer":
        return import_module("softtape.dealer.study")
    return import_module(f"softtape.workflows.{command.replace(' ', '_')}")


def _overview() -> str:
    lines = [f"  {command:<15}{summary}" for command, summary in COMMANDS.items()]
    closing = "`softtape COMMAND --help` lists a command's options."
    return "\n".join(["usage: softtape COMMAND [options]", "", *lines, "", closing])


def _with_presets(command: str, arguments: list[str]) -> list[str]:
    known = presets(command)
    spelt: list[str] = []
    for argument in arguments:
        spelt += argument.split("=", 1) if argument.startswith("--config=") else [argument]
    for place, name in enumerate(spelt):
        if place and spelt[place - 1] == "--config" and not Path(name).is_file():
            require(name in known, f"No config file or preset '{name}'. Presets: {list(known)}.")
            spelt[place] = str(known[name])
    return spelt


def _shorten_warnings() -> None:
    ordinary = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if issubclass(category, SofttapeWarning):
            progress.remark(f"warning: {message}", style="yellow")
        else:
            ordinary(message, category, *where, **more)

    warnings.simplefilter("default", SofttapeWarning)
    warnings.showwarning = show
