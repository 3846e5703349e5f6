"""Loads the user's own code, which a config names by import path."""

from __future__ import annotations

import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from typing import Any

from rtvoice.config.schema import Config
from rtvoice.errors import UserError, with_type


def add_import_directory(config: Config) -> None:
    if config.tools.folder not in sys.path:
        sys.path.insert(0, str(config.tools.folder))


def load_plugin(config: Config, setting: str, path: str) -> Any:
    """`path` is a module or `module:name`, installed or in `tools.folder`."""
    add_import_directory(config)
    try:
        return pkgutil.resolve_name(path.removesuffix(".py"))
    except (Exception, SystemExit) as error:  # whatever the user's module raises
        raise UserError(
            f"{setting}: cannot load {path} ({with_type(error)}); "
            "name a module that is beside the config or installed, as module:name"
        ) from None


def backend_class(config: Config, stage: str, built_in: Mapping[str, str], kind: str) -> Any:
    return pkgutil.resolve_name(built_in[kind]) if kind in built_in else load_plugin(config, f"{stage}.type", kind)


def if_named(function: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    """Those of the keyword arguments that the function has a parameter for."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in parameters}
