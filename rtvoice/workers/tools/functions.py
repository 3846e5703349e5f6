"""Makes tools of plain Python functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, get_type_hints

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema

from rtvoice.config.schema import Config
from rtvoice.errors import UserError, one_line
from rtvoice.messages import ToolSpec
from rtvoice.plugins import load_plugin
from rtvoice.tools import builtin
from rtvoice.tools.api import OPTIONS, CallContext


class BadArguments(Exception):
    """The function was not called."""


class OutcomeUnknownError(Exception):
    """The call may or may not have taken effect."""


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    # Validates the arguments or connects, without side effects, and returns the sync or async function that acts.
    prepare: Callable[[dict[str, Any], CallContext], Callable[[], Any]]


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and every token of a schema is in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def find_functions(config: Config, name: str) -> list[Callable[..., Any]]:
    """`name` is a built-in tool, `module:function`, or a module, which gives all its own public functions."""
    builtins = {function.__name__: function for function in _public_functions(builtin)}
    found = builtins.get(name) or load_plugin(config, "tools.functions", name)
    functions = _public_functions(found) if inspect.ismodule(found) else [found]
    if not functions or not all(map(inspect.isroutine, functions)):
        raise UserError(f"tools.functions: {name} is neither a function nor a module that defines one; correct it")
    return functions


def function_tool(function: Callable[..., Any], name: str | None = None) -> Tool:
    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    try:
        model, contexts = _arguments(function, {each.arg_name: each.description for each in docstring.params})
        schema = model.model_json_schema(schema_generator=_Untitled)
    except (NameError, TypeError, pydantic.PydanticUserError) as error:
        raise UserError(
            f"the tool {function.__name__} has a parameter that a model cannot supply ({one_line(error)[:200]}); "
            "use named parameters with types that JSON can express"
        ) from None
    del schema["title"]

    def prepare_call(arguments: dict[str, Any], context: CallContext) -> Callable[[], Any]:
        try:
            checked = model.model_validate(arguments)
        except pydantic.ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise BadArguments(f"bad arguments ({'; '.join(faults)})") from None
        given = {field.alias or "": getattr(checked, name) for name, field in model.model_fields.items()}
        return partial(function, **given, **dict.fromkeys(contexts, context))

    description = " ".join((docstring.description or "").split())
    return Tool(
        ToolSpec(name or function.__name__, description, schema, **getattr(function, OPTIONS, {})), prepare_call
    )


def _public_functions(module: Any) -> list[Callable[..., Any]]:
    own = [
        value for value in vars(module).values() if inspect.isfunction(value) and value.__module__ == module.__name__
    ]
    return [function for function in own if not function.__name__.startswith(("_", "<"))]


def _arguments(
    function: Callable[..., Any], descriptions: dict[str, str | None]
) -> tuple[type[pydantic.BaseModel], list[str]]:
    """A model of the arguments, and the names of the parameters that take the context."""
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    contexts = []
    for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{parameter} is {parameter.kind.description}")
        if hints.get(name) is CallContext:
            contexts.append(name)
        else:
            default = ... if parameter.default is parameter.empty else parameter.default
            described = {"description": descriptions[name]} if descriptions.get(name) else {}
            # By alias, because pydantic reserves names such as `json` and `copy`.
            field: Any = partial(pydantic.Field, default, alias=name)
            fields[f"field{index}"] = (hints.get(name, Any), field(**described))
    config = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    return pydantic.create_model("Arguments", __config__=config, **fields), contexts
