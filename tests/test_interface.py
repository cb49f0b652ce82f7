"""Every flag, preset and public name of a release still works, unless the changelog retires it.

Each release wrote its own interface.yaml and printed configs. Never write them again.
"""

import inspect
import pkgutil
import re
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_origin

import pytest
import yaml

import softtape
from softtape.cli import COMMANDS, presets, workflow_of
from softtape.flags import Parser, parse_keywords
from softtape.settings import leaves
from tests.commands import settings_of

STORED = Path(__file__).parent / "stored"
RELEASES = [yaml.safe_load(path.read_text()) for path in sorted(STORED.glob("*/interface.yaml"))]


def released(part):
    return [pytest.param(*each, id=each[0]) for one in RELEASES for each in one[part].items()]


def retired(command):
    """The flags that the changelog's table takes from this command, or from every command."""
    changelog = Path(__file__).parents[1] / "CHANGELOG.md"
    rows = re.findall(r"^\| (.*?) \| (`--.*?) \|", changelog.read_text(), re.MULTILINE)
    mine = [flags for names, flags in rows if f"`{command}`" in names or names == "Every command"]
    return set(re.findall(r"`(--[\w.]+)`", " ".join(mine)))


@pytest.mark.parametrize(("command", "then"), released("commands"))
def test_a_command_takes_its_released_flags_choices_and_presets(command, then):
    kind, parser = workflow_of(command).settings, Parser(command)
    parser.add_settings(kind)
    actions = {name: a for a in parser._actions for name in a.option_strings or [a.dest]}
    flags = dict(flag.partition("=")[::2] for flag in then["flags"].split())
    assert flags.keys() - actions.keys() == retired(command) & flags.keys()
    for flag in flags.keys() & actions.keys():
        member = dict(leaves(kind))[actions[flag].dest]
        for choice in filter(None, flags[flag].split("|")):
            value = [choice] if get_origin(member.type) in (list, tuple) else choice
            assert parse_keywords(kind, {actions[flag].dest: value})
            if table := member.metadata.get("choices"):
                assert choice in pkgutil.resolve_name(table)
    assert {name.rstrip("+") for name, a in actions.items() if a.required} <= flags.keys()
    assert set(then["presets"]) <= set(presets(command))


@pytest.mark.parametrize(("name", "then"), released("names"))
def test_a_public_name_keeps_its_released_arguments_and_members(name, then):
    public, words = getattr(softtape, name), then.split()
    if not inspect.isfunction(public):
        members = [member.name for member in fields(public)] if is_dataclass(public) else []
        instance = softtape.load_channel(STORED / "v2") if name == "Channel" else public
        assert set(words) <= {*members, *dir(instance), *inspect.get_annotations(public)}
        return
    command = next(
        (c for c in COMMANDS if workflow_of(c).settings is getattr(public, "settings", None)), ""
    )
    positional = [word for word in words if not word.startswith("*")]
    keywords = {word[1:] for word in words if word.startswith("*")}
    assert list(inspect.signature(public).parameters)[: len(positional)] == positional
    kept = {word: None for word in keywords if f"--{word}" not in retired(command)}
    inspect.signature(public).bind(*positional, **kept)


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("*/configs/*.yaml")), ids=lambda path: path.stem
)
def test_a_config_that_a_release_printed_keeps_every_value(path):
    stored = yaml.safe_load(path.read_text())
    settings = settings_of(*path.stem.split("_"), "--config", path)
    for name, _ in leaves(type(settings)):
        group, _, inner = name.rpartition(".")
        section = stored.get(group, {}) if group else stored
        if isinstance(section.get(inner), int | float | str):
            found = getattr(getattr(settings, group) if group else settings, inner)
            assert str(found) == str(section[inner]), name
