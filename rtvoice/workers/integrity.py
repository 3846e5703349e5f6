"""Detects damaged model files. A file is read only if its size or modification time is not the recorded one."""

from __future__ import annotations

import hashlib
import json
import os
import time
import zipfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

MANIFEST = ".manifest"
_BLOCK_BYTES = 1 << 20
_GIT_HASH_LENGTH, _LFS_HASH_LENGTH = 40, 64


class _Entry(msgspec.Struct):
    size: int
    mtime_ns: int
    crc32: int


def write_manifest(directory: Path) -> None:
    # A whole second in the past survives tar and container images, and differs from the time of any later write.
    mtime_ns = (int(time.time()) - 2) * 10**9
    entries = {}
    for path in _list_files(directory):
        os.utime(path, ns=(mtime_ns, mtime_ns))
        entries[path.name] = _Entry(path.stat().st_size, path.stat().st_mtime_ns, _compute_crc32(path))
    _save_entries(directory, entries)


def verify_converted(directory: Path, required_files: Collection[str]) -> bool:
    """Whether `directory` holds an intact model. One without a manifest is parsed instead, and then gets one."""
    try:
        entries = msgspec.json.decode((directory / MANIFEST).read_bytes(), type=dict[str, _Entry])
    except (FileNotFoundError, NotADirectoryError, ValueError):
        entries = {}
    if not entries:
        return directory.is_dir() and _verify_without_manifest(directory, required_files)
    is_outdated = False
    for name, entry in entries.items():
        path = directory / name
        if not path.is_file() or (status := path.stat()).st_size != entry.size:
            return False
        if status.st_mtime_ns != entry.mtime_ns:
            if _compute_crc32(path) != entry.crc32:
                return False
            entry.mtime_ns, is_outdated = status.st_mtime_ns, True
    if is_outdated:
        with suppress(OSError):  # the cache may be read-only
            _save_entries(directory, entries)
    return True


def verify_download(path: Path, stamp_directory: Path) -> bool:
    """`path` is in a snapshot of the Hugging Face cache, where it links to a blob that is named by its hash."""
    expected = path.readlink().name if path.is_symlink() else ""
    if len(expected) not in (_GIT_HASH_LENGTH, _LFS_HASH_LENGTH):
        return True
    status, stamp_path = path.stat(), stamp_directory / expected
    stamp = f"{status.st_size} {status.st_mtime_ns}".encode()
    with suppress(OSError):
        if stamp_path.read_bytes() == stamp:
            return True
    digest = hashlib.sha256() if len(expected) == _LFS_HASH_LENGTH else hashlib.sha1(b"blob %d\0" % status.st_size)
    with path.open("rb") as file:
        if hashlib.file_digest(file, lambda: digest).hexdigest() != expected:
            return False
    with suppress(OSError):
        stamp_directory.mkdir(parents=True, exist_ok=True)
        stamp_path.write_bytes(stamp)
    return True


def _verify_without_manifest(directory: Path, required_files: Collection[str]) -> bool:
    paths = _list_files(directory)
    if not paths or not all((directory / name).is_file() for name in required_files):
        return False
    if not os.access(directory, os.W_OK):  # it cannot be rebuilt, and would be parsed again at every start
        return True
    if not all(map(_is_well_formed, paths)):
        return False
    with suppress(OSError):  # the files may belong to another user
        for path in directory.glob("*.onnx.data"):  # onnx creates these with mode 0600
            path.chmod(path.with_suffix("").stat().st_mode)
        write_manifest(directory)
    return True


def _is_well_formed(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is None
        elif path.suffix == ".onnx":
            model = onnx.load(path, load_external_data=False)
            tensors = [onnx.external_data_helper.ExternalDataInfo(each) for each in model.graph.initializer]
            return bool(model.graph.node and model.opset_import) and all(
                (each.offset or 0) + (each.length or 0) <= path.with_name(each.location).stat().st_size
                for each in tensors
                if each.location
            )
    except (ValueError, FileNotFoundError, zipfile.BadZipFile, DecodeError):
        return False
    return True


def _list_files(directory: Path) -> list[Path]:
    return [path for path in directory.iterdir() if path.is_file() and not path.name.startswith(".")]


def _save_entries(directory: Path, entries: dict[str, _Entry]) -> None:
    temporary = directory / f"{MANIFEST}.{os.getpid()}"
    temporary.write_bytes(msgspec.json.encode(entries))
    temporary.replace(directory / MANIFEST)


def _compute_crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
