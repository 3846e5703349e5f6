"""Reads user-written YAML within size and depth limits, and types each scalar by the schema that will validate it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from msgspec import inspect

from rtvoice.errors import UserError, one_line

MAX_DEPTH = 32
_TAG = "tag:yaml.org,2002:"
_HINTS = {
    "mapping values are not allowed": "put text that holds a colon in quotes, or check the indentation",
    "cannot start any token": "indent with spaces and not tabs, and put text that starts with a symbol in quotes",
}
_DIGIT_STRING = re.compile(r"[-+]?0[\d_]+|\+\d{7,}")  # a code with a leading zero, or a phone number
_SCHEMA_TYPES = {
    "bool": (inspect.BoolType,),
    "int": (inspect.IntType, inspect.FloatType),
    "float": (inspect.FloatType,),
}


@dataclass(frozen=True)
class YamlOptions:
    """The limits apply to the document with its aliases expanded. A node is a key, a scalar, a list or a mapping."""

    max_bytes: int = 2**20
    max_nodes: int = 10_000
    untyped_yes_no_is_bool: bool = True  # as in YAML 1.1; False leaves yes, no, on and off as strings


_DEFAULT_OPTIONS = YamlOptions()


class _Loader(yaml.CSafeLoader):
    pass


# PyYAML requires a dot and a signed exponent in a float, so it would read 1e-3 as a string.
_Loader.add_implicit_resolver(f"{_TAG}float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789"))


def read_yaml(path: Path, schema: Any = Any, options: YamlOptions = _DEFAULT_OPTIONS) -> Any:
    """Like `parse_yaml`, for a UTF-8 or UTF-16 file. The message of a `UserError` starts with `path`."""
    try:
        with path.open("rb") as file:
            return parse_yaml(file.read(options.max_bytes + 1), schema, options)
    except OSError as error:
        raise UserError(f"{path}: cannot read the file ({error.strerror}); correct its path or permissions") from None
    except UserError as error:
        raise UserError(f"{path}: {error}; correct the file") from None


def parse_yaml(source: bytes | str, schema: Any = Any, options: YamlOptions = _DEFAULT_OPTIONS) -> Any:
    """Returns plain data without validating it. `schema` is a msgspec type, or its `msgspec.inspect.Type`.

    A scalar keeps its source text where `schema` accepts a string but not the scalar's YAML type.
    """
    if len(source) > options.max_bytes:
        raise UserError(f"the YAML is larger than the limit of {options.max_bytes:,} bytes")
    try:
        _check_limits(yaml.parse(source, _Loader), options)  # the composer recurses, so this must come first
        root = yaml.compose(source, _Loader)
        type_info = schema if isinstance(schema, inspect.Type) else inspect.type_info(schema)
        return None if root is None else _Builder(options).build_value(root, expand_union(type_info))
    except yaml.MarkedYAMLError as error:  # the source line is omitted, because it may contain a secret
        hint = "".join(f" ({hint})" for problem, hint in _HINTS.items() if problem in str(error.problem))
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UserError(f"{line}{error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise UserError(f"it is not UTF-8 or UTF-16 text (at byte {error.position})") from None
    except ValueError as error:
        raise UserError(one_line(error)) from None


def expand_union(type_info: inspect.Type) -> Sequence[inspect.Type]:
    return type_info.types if isinstance(type_info, inspect.UnionType) else [type_info]


def get_child_types(types: Iterable[inspect.Type], key: object) -> list[inspect.Type]:
    """The types allowed at `key`, a mapping key or a list index, inside a value that has one of `types`."""
    children: list[inspect.Type] = []
    for each in types:
        if isinstance(each, inspect.StructType):
            children += [field.type for field in each.fields if field.encode_name == key]
        elif isinstance(each, inspect.DictType):
            children.append(each.value_type)
        elif isinstance(each, inspect.ListType) and isinstance(key, int):
            children.append(each.item_type)
        elif isinstance(each, inspect.TupleType) and isinstance(key, int):
            children += each.item_types[key : key + 1]
    return [member for child in children for member in expand_union(child)]


def _make_error(problem: str, source: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=source.start_mark)


def _check_limits(events: Iterable[yaml.Event], options: YamlOptions) -> None:
    """Computes the expanded size from the parser's events, without expanding any alias."""
    node_count = character_count = 0
    anchors: dict[str | None, tuple[int, int, int]] = {}  # node count, character count, height
    open_collections: list[tuple[str | None, int, int]] = []  # anchor, and both counts at the collection's start
    child_heights = [0]  # the maximum so far, for the document and each open collection
    for event in events:
        height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, node_count, character_count))
            child_heights.append(0)
            node_count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, nodes_before, characters_before = open_collections.pop()
            height = child_heights.pop() + 1
            anchors[anchor] = (node_count - nodes_before, character_count - characters_before, height)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = (1, len(event.value), 0)
            node_count, character_count = node_count + 1, character_count + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _make_error("an alias is undefined or recursive (put text that starts with * in quotes)", event)
            nodes, characters, height = anchors[event.anchor]
            node_count, character_count = node_count + nodes, character_count + characters
        child_heights[-1] = max(child_heights[-1], height)
        if len(open_collections) + height > MAX_DEPTH:
            raise _make_error(f"the nesting is deeper than the limit of {MAX_DEPTH} levels", event)
        if node_count > options.max_nodes or character_count > options.max_bytes:
            limit = f"{options.max_nodes:,} nodes or {options.max_bytes:,} characters"
            raise _make_error(f"with its aliases expanded, the YAML exceeds the limit of {limit}", event)


class _Builder:
    """Converts nodes to data. An aliased node is converted at each use, because the expected type may differ."""

    def __init__(self, options: YamlOptions) -> None:
        self._options = options
        self._constructor = yaml.constructor.SafeConstructor()

    def build_value(self, node: yaml.Node, types: Sequence[inspect.Type]) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return self._build_scalar(node, types)
        if node.tag == f"{_TAG}seq":
            return [self._build_item(item, get_child_types(types, index)) for index, item in enumerate(node.value)]
        if node.tag == f"{_TAG}map":
            return self._build_mapping(node, types)
        raise _make_error(f"the tag {node.tag} is not supported", node)

    def _build_item(self, node: yaml.Node, types: Sequence[inspect.Type]) -> Any:
        """In a list of strings, null is a word (German for zero), not an unset value."""
        if node.tag == f"{_TAG}null" and [type(each) for each in types] == [inspect.StrType]:
            return node.value
        return self.build_value(node, types)

    def _build_mapping(self, node: yaml.Node, types: Sequence[inspect.Type]) -> dict[Any, Any]:
        key_types = [each.key_type for each in types if isinstance(each, inspect.DictType)]
        merged: dict[Any, Any] = {}
        explicit: dict[Any, Any] = {}
        for key_node, value_node in node.value:
            if key_node.tag == f"{_TAG}merge":
                for source in value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]:
                    if not isinstance(source, yaml.MappingNode):
                        raise _make_error("the merge key << needs a mapping or a list of mappings", key_node)
                    for key, value in self._build_mapping(source, types).items():
                        merged.setdefault(key, value)
            elif not isinstance(key_node, yaml.ScalarNode):
                raise _make_error("a key must be a scalar (put text that starts with { or [ in quotes)", key_node)
            elif (key := self._build_key(key_node, key_types)) in explicit:
                raise _make_error(f"found duplicate key {key}", key_node)
            else:
                explicit[key] = self.build_value(value_node, get_child_types(types, key))
        return merged | explicit

    def _build_key(self, node: yaml.ScalarNode, types: Sequence[inspect.Type]) -> Any:
        """An int or a string, as the JSON encoder refuses a null or boolean key."""
        key = self._build_scalar(node, types)
        return key if type(key) is int else node.value

    def _build_scalar(self, node: yaml.ScalarNode, types: Sequence[inspect.Type]) -> Any:
        tag, text = node.tag.removeprefix(_TAG), node.value
        if tag == "null":
            return None
        if tag in ("str", "timestamp", "value", "merge"):
            return text
        if tag not in _SCHEMA_TYPES:
            raise _make_error("YAML tags are not supported (put text that starts with ! in quotes)", node)
        if ":" in text:  # YAML 1.1 reads 7:30 as the base-60 number 450
            return text
        is_expected = any(isinstance(each, _SCHEMA_TYPES[tag]) for each in types)
        if not is_expected and any(isinstance(each, inspect.StrType) for each in types):
            return text
        if _DIGIT_STRING.fullmatch(text):  # YAML 1.1 reads 0042 as the octal number 34
            return int(text.replace("_", "")) if is_expected else text
        is_yes_no = tag == "bool" and text.lower() not in ("true", "false")
        if is_yes_no and not is_expected and not self._options.untyped_yes_no_is_bool:
            return text
        try:
            return self._constructor.construct_object(node)
        except (LookupError, ValueError):
            raise _make_error(f"the value is not a valid {tag}", node) from None
