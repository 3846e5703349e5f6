"""Lays a file or preset, its overlays and the --set options over the default preset, and validates the result."""

from __future__ import annotations

import copy
import difflib
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from rtvoice.config import compatibility
from rtvoice.config.backends import Settings, fill_defaults, fill_keys, unread_settings
from rtvoice.config.compatibility import UNSUPPORTED, UNUSED
from rtvoice.config.files import PRESETS, locate, read_mapping, search_folders
from rtvoice.config.interpolation import resolve_references
from rtvoice.config.masking import mask_settings
from rtvoice.config.overlays import OVERLAID, find_overlay
from rtvoice.config.references import follow_references
from rtvoice.config.schema import Config
from rtvoice.config.yaml_reader import get_child_types, parse_yaml
from rtvoice.errors import UserError, one_line

log = logging.getLogger(__name__)

_REMEDY = "correct the file or the --set option"
_SCHEMA = msgspec.inspect.type_info(Config)
# By endpointing mode, from NeMo Voice Agent. The preset's value is a maximum, and too long for every turn.
_DEFAULT_STOP_SECS = {"fixed": 1.2, "vad": 1.2, "smart_turn_v3": 0.2, "speech_timeout": 0.2}


def load_config(source: str = "default", overrides: Sequence[str] = ()) -> Config:
    """`source` is a YAML file or a preset's name, and each override is `section.key=value`."""
    path, preset = locate(source), read_mapping(PRESETS / "default.yaml", _SCHEMA)
    folders = search_folders(path)
    # The default preset does not count as given, so that a type brings its own defaults.
    main = {} if source == "default" else _checked(read_mapping(path, _SCHEMA), preset)
    try:
        given, settings = _combine(source, preset, main, overrides, folders)
        unused = compatibility.remove_keys(settings, UNUSED)
        unsupported = compatibility.remove_keys(settings, UNSUPPORTED)
        compatibility.translate_values(settings, preset)
        fill_defaults(settings, given, folders)
        config = msgspec.convert({name: settings[name] for name in preset}, Config, strict=False)
        fill_keys(config)
    except msgspec.ValidationError as error:
        raise UserError(f"{source}: {_explain(error)}") from None
    except (OSError, ValueError) as error:
        raise UserError(f"{source}: {one_line(error)}; {_REMEDY}") from None
    if "stop_secs" not in given.get("vad", {}):
        config.vad.stop_secs = _DEFAULT_STOP_SECS.get(config.endpointing_mode, config.vad.stop_secs)
    follow_references(config, folders)
    unused += [*unread_settings(config, preset, given), *compatibility.find_unread_turn_settings(config, preset, given)]
    if unused:
        log.warning("%s: these settings have no effect here: %s", source, ", ".join(unused))
    if config.stt.type == "nemo_speechlm":
        unsupported.insert(0, "stt.type (nemo_speechlm cannot start)")
    if unsupported:
        log.warning("%s: the features of these settings are not supported: %s", source, ", ".join(unsupported))
    return config


def describe_config(config: Config) -> str:
    """The effective settings as YAML, with secrets masked."""
    settings = msgspec.json.decode(msgspec.json.encode(config))
    mask_settings(settings)
    return str(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))


def _combine(
    source: str, preset: Settings, main: Settings, overrides: Sequence[str], folders: Sequence[Path]
) -> tuple[Settings, Settings]:
    """What the user wrote, and all settings with their references resolved."""
    given = _override(main, overrides, preset)
    settings = _resolve(source, _lay(preset, given))  # the main file's references do not see the overlays
    paths = {name: path for name in OVERLAID if (path := find_overlay(name, settings, folders))}
    overlays = {
        name: _checked({name: read_mapping(path, _types(name)[0])}, preset, f"{path}: ")[name]
        for name, path in paths.items()
    }
    if overlays:
        given = _override(_lay(main, overlays), overrides, preset)
        merged = _resolve(source, _lay(preset, given))
        for name, overlay in overlays.items():
            settings[name].update({key: merged[name][key] for key in overlay}, model_config=str(paths[name]))
    return given, settings


def _lay(under: Settings, over: Settings) -> Settings:
    """A key of a section is replaced whole."""
    return under | {name: under.get(name, {}) | keys if isinstance(keys, dict) else keys for name, keys in over.items()}


def _resolve(source: str, settings: Settings) -> Settings:
    try:
        return resolve_references(settings)
    except UserError as error:
        raise UserError(f"{source}: {error}; {_REMEDY}") from None


def _checked(changes: dict[Any, Any], preset: Settings, origin: str = "") -> Settings:
    def check(key: object, known: list[str], prefix: str) -> None:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, n=1)
            remedy = f"did you mean {prefix}{close[0]}?" if close else f"use one of {', '.join(known)}"
            raise UserError(f"{origin}unknown setting {prefix}{key}; {remedy}")

    for name, section in changes.items():
        check(name, list(preset | UNSUPPORTED), "")
        if isinstance(defaults := preset.get(name, {}), dict):
            changes[name] = section = {} if section is None else section  # its keys are all commented out
            if not isinstance(section, dict):
                raise UserError(f"{name} is a section; set one of its keys: {', '.join(defaults or UNSUPPORTED[name])}")
            for key in section:
                check(key, [*defaults, *UNUSED.get(name, ()), *UNSUPPORTED.get(name, ())], f"{name}.")
        elif isinstance(section, dict):
            raise UserError(f"{name} is not a section; give it one value")
    return changes


def _override(settings: Settings, overrides: Sequence[str], preset: Settings) -> Settings:
    settings = copy.deepcopy(settings)
    for override in overrides:
        name, equals, text = override.partition("=")
        if not equals:
            setting = re.split(r"[^\w.]", name.strip())[0]  # what follows it may be a secret
            raise UserError(f"--set {setting} has no value; write it as section.key=value")
        *outer, key = name.strip().split(".")
        place = settings
        for part in outer:
            place[part] = place[part] if isinstance(place.get(part), dict) else {}
            place = place[part]
        place[key] = _parse_override(name.strip(), text)
    return _checked(settings, preset)


def _parse_override(setting: str, text: str) -> Any:
    types = _types(setting)
    kinds = {type(each) for each in types}
    is_list = msgspec.inspect.ListType in kinds and text.startswith("[")
    if msgspec.inspect.StrType in kinds and not is_list and text != "null":
        return text  # "Rule: be brief" is a prompt, not YAML
    try:
        return parse_yaml(text, msgspec.inspect.UnionType(tuple(types)))
    except UserError as error:
        raise UserError(f"--set {setting}: {error}; correct the value") from None


def _types(key: str) -> Sequence[Any]:
    """Those that a setting may have."""
    types = [_SCHEMA]
    for name in key.split("."):
        types = get_child_types(types, name)
    return types or [msgspec.inspect.AnyType()]


def _explain(error: msgspec.ValidationError) -> str:
    problem, _, location = str(error).rpartition(" - at `$.")
    key = location.rstrip("`")
    if isinstance(kind := _types(key)[0], msgspec.inspect.StructType) and "Expected" not in problem:
        return f"{key}: {problem}"  # a section's own check, which names the remedy
    if isinstance(kind, msgspec.inspect.LiteralType):
        return f"{key}: {problem}; use one of {', '.join(map(str, kind.values))}"
    return f"{key}: {problem}; correct the value, or leave it out for the default"
