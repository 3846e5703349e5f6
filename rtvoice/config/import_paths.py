"""Checks that the code a config names exists. Nothing is imported, because a user's module may load a model."""

from __future__ import annotations

import ast
import os
import shutil
import symtable
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path

from rtvoice.config.schema import Config
from rtvoice.errors import UserError, one_line
from rtvoice.plugins import add_import_directory

_BUILT_IN_TOOLS = Path(__file__).parents[1] / "tools" / "builtin.py"
# A module that uses one of these may define names that its source does not show.
_DYNAMIC_NAMES = {"__getattr__", "globals", "vars", "locals", "exec", "setattr"}


def check_import_paths(config: Config) -> None:
    """Raises one `UserError` that lists every missing tool, hook, factory, processor, observer and backend."""
    add_import_directory(config)
    errors = [
        f"{setting}: cannot load {path} ({problem}); name a module that is beside the config or installed, "
        "as module:name"
        for setting, path in _list_import_paths(config)
        if (problem := _find_problem(path, accepts_module=setting == "tools.functions"))
    ]
    errors += _find_missing_files(config)
    if errors:
        raise UserError(errors[0] if len(errors) == 1 else "\n  - ".join(["this config names missing code:", *errors]))


def _list_import_paths(config: Config) -> Iterator[tuple[str, str]]:
    if config.tools.functions:
        definitions = ast.parse(_BUILT_IN_TOOLS.read_bytes()).body
        built_in = {each.name for each in definitions if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)}
        yield from (("tools.functions", path) for path in config.tools.functions if path not in built_in)
    for setting, path in (("tools.factory", config.tools.factory), ("call.on_end", config.call.on_end)):
        if path:
            yield setting, path
    for name in ("processors", "observers"):
        yield from ((f"pipeline.{name}", plugin.path) for plugin in getattr(config.pipeline, name))
    for stage in ("vad", "stt", "diar", "llm", "tts"):
        if ":" in (backend := getattr(config, stage).type):
            yield f"{stage}.type", backend


def _find_missing_files(config: Config) -> Iterator[str]:
    for server in config.tools.mcp_servers:
        for program in server.command[:1]:
            path = os.path.join(config.tools.folder or "", program) if os.sep in program else program
            if not shutil.which(path, path=server.env.get("PATH")):
                yield f"tools.mcp_servers: there is no program {program}; install it, or correct the command"
    if config.tools.harness and not os.path.isdir(config.tools.harness):
        yield f"tools.harness: there is no directory {config.tools.harness}; correct the path"


def _find_problem(path: str, accepts_module: bool) -> str | None:
    """`path` has the syntax of `pkgutil.resolve_name`: `package.module:name` or `package.module.name`."""
    module_name, _, attribute = path.removesuffix(".py").partition(":")
    module_parts, attribute_parts = module_name.split("."), attribute.split(".") if attribute else []
    if not all(part.isidentifier() for part in (*module_parts, *attribute_parts)):
        return "it is not an import path"
    spec, unresolved = _find_module(module_parts)
    if spec is None:
        return f"there is no module {module_parts[0]}"
    name = next(iter([*unresolved, *attribute_parts]), None)
    if name is None and not accepts_module:
        return "it is a module, not a function or a class"
    try:
        names = _read_global_names(spec)
    except (OSError, SyntaxError, ValueError) as error:
        return f"{spec.origin}: {one_line(error)}"
    if name is None or names is None or name in names:
        return None
    return f"{spec.origin or spec.name} does not define {name}"


def _find_module(parts: list[str]) -> tuple[ModuleSpec | None, list[str]]:
    """The deepest module along `parts`, and the remaining parts. A dotted `find_spec` would import the parents."""
    try:
        spec, remaining = find_spec(parts[0]), parts[1:]
    except ValueError:  # __main__, which has no spec: only the running program knows its names
        return ModuleSpec(parts[0], None, origin="unknown"), []
    while spec and remaining and spec.submodule_search_locations:
        if not (submodule := PathFinder.find_spec(remaining[0], list(spec.submodule_search_locations))):
            break
        spec, remaining = submodule, remaining[1:]
    return spec, remaining


def _read_global_names(spec: ModuleSpec) -> set[str] | None:
    """Returns None if only an import could tell."""
    if spec.origin is None:  # a namespace package
        return set()
    if not isinstance(spec.loader, SourceFileLoader):
        return None
    source = spec.loader.get_source(spec.loader.name) or ""
    symbols = symtable.symtable(source, spec.origin, "exec").get_symbols()
    names = {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Global):
            names.update(node.names)
        elif isinstance(node, ast.alias) and node.name == "*":
            return None
    return None if _DYNAMIC_NAMES & {symbol.get_name() for symbol in symbols} else names
