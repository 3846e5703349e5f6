"""Writes the audio log on a thread of its own, and rotates to a new session directory when one is full."""

from __future__ import annotations

import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from rtvoice.audio import MIC_RATE, Pcm
from rtvoice.audio_log.session import SessionWriter
from rtvoice.errors import UserError, one_line

log = logging.getLogger(__name__)

_MOST_WAITING = 2000  # writes; the disk is minutes behind by then
_MAX_SESSION_SAMPLES = 18 * 3600 * MIC_RATE  # a WAV header's 32-bit sizes overflow at 18.6 hours
_MAX_SESSION_ENTRIES = 20_000  # all are kept in memory, and each new one rewrites the metadata
_EARLY_ROTATION_RATIO = 0.9  # of either limit. It applies between calls, so that a call is rarely split


class AudioLog:
    """One for each start of the server. No method blocks but `close`."""

    def __init__(self, root: str) -> None:
        self.samples = 0  # of all sessions' stereo files, which are the log's timeline
        self._root = Path(root).expanduser()
        self._written_samples = 0
        self._session = self._previous_session = self._open_session()
        self._is_between_calls = False
        self._stopped = False
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def add_stereo(self, pcm: Pcm) -> None:
        """Samples by two channels: the agent, then the user."""
        self.samples += len(pcm)
        self._submit(partial(self._write_stereo, pcm))

    def add_entry(self, speaker: str, pcm: Pcm, rate: int, start_secs: float, fields: dict[str, Any]) -> None:
        self._submit(partial(self._write_entry, speaker, pcm, rate, start_secs, fields, datetime.now()))

    def finalise(self) -> None:
        self._submit(self._finalise_session)

    def close(self) -> None:
        self.finalise()
        self._jobs.put(None)
        self._thread.join(5)

    def _submit(self, job: Callable[[], None]) -> None:
        if self._jobs.qsize() > _MOST_WAITING:
            self._stop("the disk cannot keep up")
        if not self._stopped:
            self._jobs.put(job)

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                if not self._stopped:
                    job()
            except OSError as error:
                self._stop(error.strerror or one_line(error))
            except UserError as error:
                self._stop(str(error))
        with suppress(OSError):  # a fault has been reported already
            self._session.close_stereo()

    def _stop(self, reason: str) -> None:
        if not self._stopped:
            self._stopped = True
            log.error("the audio log in %s has stopped: %s. Calls go on without it", self._root, reason)

    def _write_stereo(self, pcm: Pcm) -> None:
        self._rotate_if_full()
        self._session.write_stereo(pcm)
        self._written_samples += len(pcm)

    def _write_entry(
        self, speaker: str, pcm: Pcm, rate: int, start_secs: float, fields: dict[str, Any], when: datetime
    ) -> None:
        self._rotate_if_full()
        session = self._session if start_secs >= self._session.offset_secs else self._previous_session
        session.write_entry(speaker, pcm, rate, start_secs, fields, when)

    def _finalise_session(self) -> None:
        self._session.write_metadata(final=True)
        self._is_between_calls = True

    def _rotate_if_full(self) -> None:
        session = self._session
        fill_ratio = max(session.sample_count / _MAX_SESSION_SAMPLES, session.entry_count / _MAX_SESSION_ENTRIES)
        if fill_ratio >= (_EARLY_ROTATION_RATIO if self._is_between_calls else 1):
            session.close_stereo()
            if not self._is_between_calls:
                session.write_metadata(final=True)
            self._previous_session, self._session = session, self._open_session()
        self._is_between_calls = False

    def _open_session(self) -> SessionWriter:
        session = SessionWriter(self._root, self._written_samples / MIC_RATE)
        log.info("recording audio and transcripts in %s", session.directory)
        return session
