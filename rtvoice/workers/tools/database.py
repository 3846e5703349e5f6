"""A scenario's database: how it is loaded, hashed and edited. The rules are those of NVIDIA's harness."""

from __future__ import annotations

import hashlib
import json
import math
from pathlib import Path
from typing import Any

from rtvoice.errors import UserError

_UNORDERED = {"standby_list", "notifications", "bookings", "system_accounts", "group_memberships", "asset_recoveries"}


def load_database(root: Path, name: str) -> Any:
    """A JSON file, or a folder with one for each table. Always a fresh copy."""

    def inside(path: Path) -> Path:
        if not path.resolve().is_relative_to(root.resolve()):  # links are followed first
            raise UserError(f"db_path {name} leaves the data root")
        return path

    stem = name.removesuffix(".json")
    if (file := inside(root / f"{stem}.json")).is_file():
        return json.loads(file.read_bytes())
    if (folder := inside(root / stem)).is_dir():
        return {table.stem: json.loads(inside(table).read_bytes()) for table in sorted(folder.glob("*.json"))}
    raise UserError(f"db_path {name} is not in the data root; check it and EVAL_DATA_ROOT")


def hash_database(db: dict[str, Any]) -> str:
    tables = _normalise({name: table for name, table in db.items() if name != "session"})
    return hashlib.sha256(json.dumps(tables, sort_keys=True, separators=(",", ":"), default=str).encode()).hexdigest()


def assign(db: dict[str, Any], path: str, value: Any) -> None:
    *outer, last = path.split(".")
    try:
        for key in outer:
            db = db[key]
        db[last] = value
    except (KeyError, TypeError):
        raise UserError(f"the database has no place {path}") from None


def _normalise(value: Any, key: object = None) -> Any:
    match value:
        case dict():
            return {name: _normalise(each, name) for name, each in value.items()}
        case list():
            items = [_normalise(each) for each in value]
            return (
                sorted(items, key=lambda each: json.dumps(each, sort_keys=True, default=str))
                if key in _UNORDERED
                else items
            )
        case float() if math.isfinite(value) and value.is_integer():
            return int(value)
        case str() if value.strip().lower() in ("none", "null"):
            return None
    return value
