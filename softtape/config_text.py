"""Read YAML as it was typed: each value stays text until its setting's type says what it means.

YAML's own rules would turn the name `no` into False and 020 into 16, and drop a repeated key. They
still apply where no setting gives a type: in a request's extra body, and in a flag's mapping.
"""

import re
from contextlib import suppress
from typing import Any, ClassVar

import yaml
from jsonargparse import get_loader

from softtape.errors import SofttapeError

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_TAGS = {kind: f"tag:yaml.org,2002:{kind.__name__}" for kind in (bool, int, float)}


class _AsTyped(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        letter: [(tag, pattern) for tag, pattern in resolvers if tag in (_NULL, _MERGE)]
        for letter, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode) and node.flow_style:
            _type_values(node)
        _settle_keys(node, "", {})
        return super().construct_document(node)


def load_yaml(text: str) -> Any:
    usual = get_loader("yaml")(text)  # This also refuses aliases that grow without bound.
    return yaml.load(text, _AsTyped) if isinstance(usual, dict | list) else usual


def _settle_keys(node: yaml.Node, prefix: str, lines: dict[str, int]) -> None:
    """Make every key text, and refuse one that comes twice, also once as `a.b` and once nested."""
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if key.tag == _MERGE or not isinstance(key, yaml.ScalarNode):
            continue
        key.tag = yaml.SafeLoader.DEFAULT_SCALAR_TAG
        name, line = prefix + key.value, key.start_mark.line + 1
        if name in lines:
            raise SofttapeError(
                f"The key '{name}' on line {line} repeats the one on line {lines[name]}. Keep one."
            )
        lines[name] = line
        if "extra_body" in name.split("."):
            _type_values(value)
        _settle_keys(value, f"{name}.", lines)


def _type_values(node: yaml.Node) -> None:
    """Give unquoted values YAML's usual types, except that a number like 020 stays text."""
    if not isinstance(node, yaml.ScalarNode):
        for item in node.value:
            _type_values(item[1] if isinstance(node, yaml.MappingNode) else item)
    elif node.style is None and not re.match(r"0\d", node.value):
        with suppress(yaml.YAMLError):
            node.tag = _TAGS.get(type(get_loader("yaml")(node.value)), node.tag)
