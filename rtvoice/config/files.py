"""Finds and reads the files that settings come from."""

from __future__ import annotations

import codecs
import io
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rtvoice.config.yaml_reader import read_yaml
from rtvoice.errors import UserError

log = logging.getLogger(__name__)

PRESETS = Path(__file__).parent / "presets"
_MAX_TEXT_BYTES = 4 * 2**20
_MAX_DOTENV_CHARACTERS = 100_000  # Linux cannot start a worker with a variable of more than 128 KiB
# An empty value turns these protections off, so an empty exported variable does not hide the value in .env.
_PROTECTIVE_VARIABLES = (
    "RTVOICE_TOKEN",
    "RTVOICE_TLS_CERT",
    "RTVOICE_TLS_KEY",
    "RTVOICE_PUBLIC_URL",
    "SERVER_PUBLIC_HOST",
)


def locate(source: str) -> Path:
    presets = {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}
    path = presets.get(source, Path(os.path.expanduser(source)))
    if not path.is_file():
        raise UserError(f"there is no config file {source}; give a YAML file or a preset ({', '.join(presets)})")
    return path


def search_folders(config: Path) -> list[Path]:
    """Its own folder, NeMo Voice Agent's server folder if it lies in one, and the working directory."""
    own = config.absolute().parent
    return [*[own] * (config.parent != PRESETS), *[own.parent] * (own.name == "server_configs"), Path.cwd()]


def find(name: str, folders: Sequence[Path]) -> Path | None:
    paths = (folder / os.path.expanduser(name) for folder in folders)
    return next((path for path in paths if name and os.path.exists(path)), None)


def read_mapping(path: Path, schema: Any) -> dict[Any, Any]:
    """Reads a YAML file that holds a mapping, or nothing."""
    data = read_yaml(path, schema)
    if data is not None and not isinstance(data, dict):
        content = "a list" if isinstance(data, list) else "a single value"
        raise UserError(f"{path} holds {content}; write keys such as llm: at its top level")
    return data or {}


def read_text(path: Path) -> str:
    """Reads UTF-8, or UTF-16 with a byte order mark, as the YAML parser does."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {path} ({error.strerror}); correct its permissions") from None
    if len(data) > _MAX_TEXT_BYTES:
        raise UserError(f"{path} is larger than the limit of {_MAX_TEXT_BYTES:,} bytes; shorten it")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise UserError(f"{path} is not UTF-8, or UTF-16 with a byte order mark; save it as UTF-8 text")
    return text


def read_dotenv() -> None:
    """Sets the variables in the working directory's .env that the environment does not already define."""
    if not os.path.isfile(".env") or os.environ.get("PYTHON_DOTENV_DISABLED", "").lower() in ("1", "true", "yes"):
        return
    exported = {name: value for name, value in os.environ.items() if value.strip() or name not in _PROTECTIVE_VARIABLES}
    values = _parse_dotenv(read_text(Path(".env")), exported)
    if ignored := [name for name, value in values.items() if exported.get(name, value) != value]:
        log.warning(".env: ignoring variables that are already set in the environment: %s", ", ".join(ignored))
    try:
        os.environ.update({name: value for name, value in values.items() if name not in exported})
    except UnicodeEncodeError as error:
        raise UserError(f".env has text that the locale's encoding {error.encoding} lacks; set LANG=C.UTF-8") from None


def _parse_dotenv(text: str, exported: dict[str, str]) -> dict[str, str]:
    """Expands `${NAME}` here, because `dotenv_values` does so without a size limit."""
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    values: dict[str, str] = {}
    visible, character_count = dict(exported), 0
    for name, value, (source, line), is_malformed in parse_stream(io.StringIO(text)):
        if is_malformed or "=" in (name or ""):
            if any(variable in source for variable in _PROTECTIVE_VARIABLES):
                raise UserError(f".env: cannot parse the security setting at line {line}; write it as NAME=value")
            log.warning(".env: ignoring the statement at line %d, which is not NAME=value", line)
        elif name and value is not None:
            parts = []
            for atom in parse_variables(value):
                parts.append(atom.resolve(visible))
                if (character_count := character_count + len(parts[-1])) > _MAX_DOTENV_CHARACTERS:
                    raise UserError(
                        f".env: at {name}, the expanded values exceed the limit of {_MAX_DOTENV_CHARACTERS:,} "
                        "characters; shorten them"
                    )
            values[name] = "".join(parts)
            visible[name] = exported.get(name, values[name])
    return values
