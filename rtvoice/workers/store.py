"""Finds models on the Hugging Face hub or in a folder, and keeps their converted form."""

from __future__ import annotations

import hashlib
import logging
import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from filelock import FileLock

from rtvoice.errors import UserError, one_line
from rtvoice.workers.integrity import verify_converted, verify_download, write_manifest

log = logging.getLogger(__name__)

# The weights or their shards, without variants such as model.fp32-00001-of-00002.safetensors.
CHECKPOINT = ("*.json", "*.jinja", "model.safetensors", "model-*.safetensors", "model.safetensors-*.safetensors")


@dataclass(frozen=True)
class Recipe:
    setting: str  # the config key that names the model
    form: str  # names the converted layout; change it whenever `convert` would write something else
    convert: Callable[[Path, Path], None]
    required_files: tuple[str, ...] = ()  # checked where a converted model has no manifest


def cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RTVOICE_CACHE") or base / "rtvoice")


def converted(recipe: Recipe, model: str, download: Callable[[], Path] | None = None) -> Path:
    """The folder with `model` in its converted form. While that is intact, the network is never asked."""
    local = Path(model)
    identity = _fingerprint(local) if local.exists() else model
    label = re.sub(r"[^\w.-]", "_", local.name)[:60]
    target = cache_folder() / f"{label}-{recipe.form}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    try:
        if verify_converted(target, recipe.required_files):
            return target
        target.parent.mkdir(parents=True, exist_ok=True)
        # One at a time: progress bars stay readable, and two agents never write the same folder.
        with FileLock(target.parent / "lock"):
            if not verify_converted(target, recipe.required_files):
                if target.exists():
                    log.warning("the cached copy of %s in %s is damaged, and will be rebuilt", model, target)
                source = local if local.exists() else download() if download else fetch(model, CHECKPOINT)
                log.info("converting %s (only once)", model)
                _convert_atomically(recipe, source, target)
    except UserError as error:
        raise UserError(f"{recipe.setting} {model}: {error}") from None
    except FileNotFoundError as error:
        raise UserError(f"{recipe.setting} {model}: {error.filename} is missing; give a complete model") from None
    except OSError as error:
        raise UserError(f"cannot store {model} ({one_line(error)}); free some space or set RTVOICE_CACHE") from None
    return target


def fetch(repository: str, patterns: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download  # slow to import, and not needed once a model is cached

    repair_downloads(repository, patterns)
    try:
        return Path(snapshot_download(repository, allow_patterns=list(patterns)))
    except Exception as error:  # the hub raises its own, its HTTP library's and the standard errors
        raise UserError(
            f"there is no such folder, and the Hugging Face hub did not supply it ({type(error).__name__}); "
            "check the name and the network, and set HF_TOKEN if the model is gated"
        ) from None


def repair_downloads(repository: str, patterns: Sequence[str] = ("*",)) -> bool:
    """Downloads again each cached file that does not match its hash. Returns whether there was any."""
    from huggingface_hub import constants, hf_hub_download

    directory = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    try:
        revision = (directory / "refs" / "main").read_text()
    except (OSError, ValueError):
        return False
    snapshot = directory / "snapshots" / revision
    names = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()]
    names = [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]
    damaged = [name for name in names if not verify_download(snapshot / name, cache_folder() / "verified")]
    for name in damaged:
        log.warning("%s is damaged, and will be downloaded again", snapshot / name)
        try:
            hf_hub_download(repository, name, revision=revision, force_download=True)
        except Exception as error:  # as in `fetch`
            raise UserError(
                f"{snapshot / name} is damaged, and the Hugging Face hub did not supply it again "
                f"({type(error).__name__}); check the network"
            ) from None
    return bool(damaged)


def load_with_repair[T](repository: str, load: Callable[[], T]) -> T:
    """For libraries that download by themselves. Their models are large, so they are hashed only if `load` fails."""
    try:
        return load()
    except Exception:
        if not repair_downloads(repository):
            raise
    return load()


def _convert_atomically(recipe: Recipe, source: Path, target: Path) -> None:
    partial = target.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)  # what an interrupted conversion left
    partial.mkdir()
    recipe.convert(source, partial)
    write_manifest(partial)
    for path in partial.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
    if target.is_dir():
        shutil.rmtree(target)
    partial.replace(target)


def _fingerprint(path: Path) -> str:
    files = sorted(path.iterdir()) if path.is_dir() else sorted(path.parent.glob(f"{path.name}*"))
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
    return repr((str(path.resolve()), stamps))
