"""NeMo Voice Agent's overlays: a file for each model, named by `model_config` or found in the model registry."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rtvoice.config.files import find, read_mapping
from rtvoice.errors import UserError

OVERLAID = ("stt", "diar", "llm", "tts")


def find_overlay(name: str, settings: dict[str, Any], folders: Sequence[Path]) -> Path | None:
    section = settings[name]
    if name == "diar" and not section["enabled"]:
        return None
    wanted = section["model_config"] or (settings["server"]["use_model_registry"] and _look_up(name, section, folders))
    if not wanted:
        return None
    # There, only the base name counts. A path that is right as it stands serves too.
    usual = f"server_configs/{name}_configs/{Path(str(wanted)).name}"
    if path := find(usual, folders) or find(str(wanted), folders):
        return path
    raise UserError(f"{name}.model_config: there is no file {usual} or {wanted}; correct it, or set it to null")


def _look_up(name: str, section: dict[str, Any], folders: Sequence[Path]) -> str | None:
    path = find("model_registry.yaml", folders)
    model = str(section["model"])
    try:
        models = (read_mapping(path, dict[str, dict[str, Any]]).get(f"{name}_models") or {}) if path else {}
        if name == "diar":  # a local checkpoint matches the repository of the same name
            models = {key.rpartition("/")[2]: entry for key, entry in models.items()} | models
        entry = models.get(Path(model).stem if model.endswith(".nemo") else model)
        if entry is None:
            return None
        thinks = entry.get("reasoning_supported") and section.get("enable_reasoning")
        return str(entry["yaml_id"].replace(".yaml", "_think.yaml") if thinks else entry["yaml_id"])
    except (AttributeError, KeyError):
        raise UserError(f"{path}: under {name}_models, each model needs a yaml_id that names its file") from None
