"""Keeps each ended call in a private file until `call.on_end` has returned, so that a failure loses no transcript."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rtvoice.config.schema import Config
from rtvoice.messages import EndedCall


@dataclass(frozen=True)
class SpoolFile:
    """Locked while its hook runs, which tells other agents that it is no leftover. The lock ends with the process."""

    path: Path
    descriptor: int

    def release_lock(self) -> None:
        os.close(self.descriptor)

    def delete_file(self) -> None:
        try:
            self.path.unlink(missing_ok=True)
        finally:
            self.release_lock()


class HookSpool:
    def __init__(self, config: Config) -> None:
        """One directory per hook, so that a call is not replayed into the hook of another agent."""
        state_directory = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
        hook_name = re.sub(r"[^\w.-]", "_", str(config.call.on_end))[-60:]
        digest = hashlib.sha256(os.fsencode(os.path.abspath(config.tools.folder or "."))).hexdigest()[:8]
        self.directory = state_directory / "rtvoice" / "ended-calls" / f"{hook_name}-{digest}"

    def save_call(self, call: EndedCall) -> SpoolFile:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, path = tempfile.mkstemp(".json", time.strftime("%Y%m%d_%H%M%S_"), self.directory)  # mode 0600
        spool_file = SpoolFile(Path(path), descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            with open(descriptor, "wb", closefd=False) as file:
                file.write(msgspec.json.encode(call) + b"\n")
            os.fsync(descriptor)
        except OSError:
            spool_file.delete_file()
            raise
        return spool_file

    def find_leftovers(self) -> Iterator[Path]:
        """The files whose hook raised or was killed, oldest first."""
        for path in sorted(self.directory.glob("*.json")):
            with suppress(OSError), path.open("rb") as file:  # locked, or deleted since the listing
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                yield path
