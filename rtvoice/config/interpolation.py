"""Resolves `${...}` references with OmegaConf, after checking that their expansion is bounded."""

from __future__ import annotations

import copy
import os
import re
from typing import Any

from rtvoice.config.yaml_reader import MAX_DEPTH
from rtvoice.errors import UserError, one_line

_MAX_REFERENCES = 2_000
_MAX_NODES = 50_000
_MAX_CHARACTERS = 2 * 2**20
_REFERENCE = re.compile(
    r"""\$\{\s*(?:(?P<resolver>oc\.[\w.]+)\s*:\s*['"]?)?(?P<key>[^\s${},:'"]*)(?=(?P<nested>\$\{)?)"""
)

KeyPath = tuple[Any, ...]


def resolve_references(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns a deep copy of `settings` with every reference replaced by its value."""
    counter = _ExpansionCounter(settings)
    counter.count_value(settings, (), 0)
    if not counter.reference_count:
        return copy.deepcopy(settings)

    from omegaconf import OmegaConf, errors  # imported here, because most configs have no reference

    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(settings), resolve=True)
    except errors.GrammarParseError as error:  # its message quotes the value, which may be a secret
        problem = "a ${...} reference is malformed (write \\${ for the characters themselves)"
        raise UserError(f"{error.full_key}: {problem}") from None
    except errors.InterpolationResolutionError as error:  # its later lines are OmegaConf's own details
        cause = str(error).splitlines()[0].removeprefix("KeyError raised while resolving interpolation: ").strip('"')
        raise UserError(f"{error.full_key}: {cause}") from None
    except errors.OmegaConfBaseException as error:
        raise UserError(one_line(error)) from None
    except RecursionError:
        raise UserError("${...} references are circular or nested too deeply") from None
    return dict(resolved)


class _ExpansionCounter:
    """Computes an upper bound on the resolved size, and raises `UserError` as soon as it exceeds a limit."""

    def __init__(self, root: dict[str, Any]) -> None:
        self.reference_count = self._node_count = self._character_count = 0
        self._root = root
        self._active_paths: list[KeyPath] = []  # the strings being expanded; OmegaConf reports cycles among them

    def count_value(self, value: Any, path: KeyPath, depth: int) -> None:
        self._node_count += 1
        self._character_count += len(value) if isinstance(value, str) else 0
        self._check_limits(path, depth)
        if isinstance(value, dict | list):
            for key, child in value.items() if isinstance(value, dict) else enumerate(value):
                self._character_count += len(key) if isinstance(key, str) else 0
                self.count_value(child, (*path, key), depth + 1)
        elif isinstance(value, str) and path not in self._active_paths:
            self._active_paths.append(path)
            for reference in _REFERENCE.finditer(value):
                self._count_reference(reference, path, depth)
            self._active_paths.pop()

    def _count_reference(self, reference: re.Match[str], path: KeyPath, depth: int) -> None:
        self.reference_count += 1
        if reference["resolver"] == "oc.env":
            self._character_count += len(os.environ.get(reference["key"], ""))
        elif reference["resolver"] not in ("oc.decode", "oc.create"):  # the others take a key
            self.count_value(*self._find_target(reference, path), depth + 1)
        self._check_limits(path, depth)

    def _find_target(self, reference: re.Match[str], origin: KeyPath) -> tuple[Any, KeyPath]:
        """For a computed key such as `a.${b}`, the target is the whole container that its literal prefix names."""
        key = reference["key"].lstrip(".")
        parent_count = len(reference["key"]) - len(key)
        parts = re.split(r"[.\[\]]", key)[: -1 if reference["nested"] else None]
        value: Any = self._root
        path: KeyPath = ()
        for part in (*origin[:-parent_count], *filter(None, parts)):  # origin[:-0] is empty
            if not isinstance(value, dict | list):
                break  # possibly a reference to a container, which then counts whole
            children = value.items() if isinstance(value, dict) else enumerate(value)
            name, child = next(((name, child) for name, child in children if str(name) == str(part)), (None, None))
            if name is None:  # a negative index counts as the whole list
                return (value if isinstance(value, list) else None), path
            value, path = child, (*path, name)
        return value, path

    def _check_limits(self, path: KeyPath, depth: int) -> None:
        if depth > MAX_DEPTH + 1:  # an overlay is nested in its section
            problem = f"values and ${{...}} references are nested deeper than the limit of {MAX_DEPTH} levels"
        elif self.reference_count > _MAX_REFERENCES:
            problem = f"expansion exceeds the limit of {_MAX_REFERENCES:,} ${{...}} references"
        elif self._node_count > _MAX_NODES or self._character_count > _MAX_CHARACTERS:
            problem = f"expansion exceeds the limit of {_MAX_NODES:,} values or {_MAX_CHARACTERS:,} characters"
        else:
            return
        setting = (self._active_paths[0] if self._active_paths else path)[:2]
        raise UserError(f"{'.'.join(map(str, setting))}: {problem}")
