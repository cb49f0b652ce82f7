"""Read YAML as it was typed: each value stays text until its setting's type says what it means.

YAML's own rules would turn the name `no` into False and 020 into 16, and drop a repeated key.
"""

from typing import Any, ClassVar

import yaml
from jsonargparse import get_loader

from softtape.errors import SofttapeError

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


class _AsTyped(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        letter: [(tag, pattern) for tag, pattern in resolvers if tag in (_NULL, _MERGE)]
        for letter, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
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
        _settle_keys(value, f"{name}.", lines)
