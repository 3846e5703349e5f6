"""Reads a scenario's JSON database, and checks that a database fits in one control message."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import msgspec

from rtvoice.errors import UserError, one_line

MAX_DB_BYTES = 1016 * 1024  # a message holds 1 MiB, including its envelope and the summary's other fields
_MAX_FILE_BYTES = 16 * 2**20  # indentation, escapes and UTF-16 make a file larger than its compact form
_MAX_DEPTH = 100
_TOO_DEEP = f"db is nested deeper than the limit of {_MAX_DEPTH} levels; flatten it"


def encode_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def read_database(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise UserError(f"db: {path} is larger than the limit of {_MAX_FILE_BYTES >> 20} MiB; use db_path")
        return msgspec.convert(json.loads(data), dict[str, Any])
    except OSError as error:
        raise UserError(f"db: cannot read {path} ({error.strerror}); check the path") from None
    except RecursionError:
        raise UserError(_TOO_DEEP) from None
    except ValueError as error:  # its line numbers would be taken for the scenario's
        raise UserError(f"db: {path} is not a JSON object ({one_line(error)}); correct it") from None


def check_database_limits(db: dict[str, Any]) -> None:
    containers: list[Any] = [db]
    for _ in range(_MAX_DEPTH):
        children = (child for each in containers for child in (each.values() if isinstance(each, dict) else each))
        containers = [child for child in children if isinstance(child, dict | list)]
    if containers:
        raise UserError(_TOO_DEEP)
    try:
        byte_count = len(encode_json(db).encode())
    except UnicodeEncodeError:
        raise UserError("db contains an unpaired surrogate, which UTF-8 cannot encode; remove it") from None
    if byte_count > MAX_DB_BYTES:
        raise UserError(f"db is {byte_count:,} bytes of compact JSON, over the limit of {MAX_DB_BYTES:,}; use db_path")
