"""One log format for the front and its workers, on the terminal and in the file that the config may name."""

from __future__ import annotations

import logging
import multiprocessing
import os
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from rtvoice.errors import UserError, escape_controls

if TYPE_CHECKING:
    from rtvoice.config.schema import ServerConfig

# A client can make these speak.
_PROVOKED = (
    "rtvoice.observers.events",
    "rtvoice.control.desk",
    "rtvoice.wire.http",
    "rtvoice.wire.transports.webrtc.link",
)
_MOST_A_MINUTE = 20
REDACTED_LOG_VARIABLE = "_RTVOICE_REDACTED_LOG_FD"  # a file descriptor that gets redacted records instead of stderr


class _Ration(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._since, self._count = 0.0, 0

    def filter(self, record: logging.LogRecord) -> bool:
        if not 0 <= record.created - self._since < 60:
            self._since, self._count = record.created, 0
        self._count += 1
        if self._count == _MOST_A_MINUTE:
            record.msg = f"{record.msg} (more of these are left out for up to a minute)"
        return self._count <= _MOST_A_MINUTE


class _EscapingFormatter(logging.Formatter):
    """Escapes control characters, and indents continuation lines so that none can pass for a record."""

    def format(self, record: logging.LogRecord) -> str:
        return escape_controls(super().format(record), multiline=True).replace("\n", "\n  ")


class _Discreet(_EscapingFormatter):
    """Writes a record's `brief` in its place. A service's answer or an exception may quote the caller."""

    def format(self, record: logging.LogRecord) -> str:
        if brief := getattr(record, "brief", None):
            hidden = {"msg": f"{brief} (the terminal has more)", "args": None, "exc_info": None, "exc_text": None}
            record = logging.makeLogRecord(vars(record) | hidden)
        return super().format(record)


class _RedactingFormatter(_EscapingFormatter):
    """For a log that others can read. It omits exceptions' text, and the messages of libraries and user code."""

    def format(self, record: logging.LogRecord) -> str:
        is_own = record.name.partition(".")[0] == "rtvoice"
        message = record.getMessage() if is_own else f"{record.name} logged a message at level {record.levelname}"
        if (brief := getattr(record, "brief", None)) or not is_own:
            message = f"{brief or message} (server.log_level=DEBUG shows more)"
        if record.exc_info and (error := record.exc_info[1]):
            message += "\n" + "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
        redacted = {"msg": message, "args": None, "exc_info": None, "exc_text": None, "stack_info": None}
        return super().format(logging.makeLogRecord(vars(record) | redacted))


def configure_logging(config: ServerConfig, new_run: bool = False) -> None:
    redacted_fd = os.environ.get(REDACTED_LOG_VARIABLE)
    stream = os.fdopen(int(redacted_fd), "w", errors="backslashreplace", closefd=False) if redacted_fd else None
    handlers: list[logging.Handler] = [logging.StreamHandler(stream)]
    name = "[%(processName)s] " if multiprocessing.parent_process() else ""
    form, clock = f"%(asctime)s {name}%(message)s", "%H:%M:%S"
    handlers[0].setFormatter((_RedactingFormatter if stream else _EscapingFormatter)(form, clock))
    if config.log_file:
        handlers.append(_open_file(Path(config.log_file).expanduser(), config, new_run))
        handlers[-1].setFormatter((_EscapingFormatter if config.log_level == "DEBUG" else _Discreet)(form, clock))
    logging.basicConfig(level=logging.WARNING, handlers=handlers)
    logging.getLogger("rtvoice").setLevel(config.log_level)
    # These log every refused handshake, hub retry and NeMo import; what matters to users is reported in one line.
    for library in ("websockets", "aiohttp.websocket", "huggingface_hub", "nv_one_logger"):
        logging.getLogger(library).setLevel(logging.WARNING if config.log_level == "DEBUG" else logging.CRITICAL)
    for name in _PROVOKED:
        logging.getLogger(name).addFilter(_Ration())
    install_exception_hooks()


@contextmanager
def drop_duplicate_records(logger_name: str) -> Iterator[None]:
    """Within the block, that logger emits each message once."""
    counts: Counter[str] = Counter()

    def is_first_occurrence(record: logging.LogRecord) -> bool:
        counts[message := record.getMessage()] += 1
        return counts[message] == 1

    (logger := logging.getLogger(logger_name)).addFilter(is_first_occurrence)
    try:
        yield
    finally:
        logger.removeFilter(is_first_occurrence)


def install_exception_hooks() -> None:
    """Escape the tracebacks of uncaught exceptions. A hook that the application has installed is kept."""
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = lambda _, error, __: _print_traceback("", error)
    if threading.excepthook is threading.__excepthook__:
        threading.excepthook = _print_thread_exception
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = lambda args: _print_traceback(f"{args.err_msg or 'Exception ignored'}:\n", args.exc_value)


def _print_thread_exception(args: threading.ExceptHookArgs) -> None:
    if args.exc_type is not SystemExit:  # as in the default hook
        _print_traceback(f"Exception in thread {threading.current_thread().name}:\n", args.exc_value)


def _print_traceback(heading: str, error: BaseException | None) -> None:
    text = heading + "".join(traceback.format_exception(error) if error else ())
    print(escape_controls(text, multiline=True), end="", file=sys.stderr, flush=True)


def _open_file(path: Path, config: ServerConfig, new_run: bool) -> logging.Handler:
    try:
        if new_run and config.create_new_log and path.is_file():
            if config.overwrite_existing_log:
                path.unlink()
            else:
                path.rename(path.with_stem(f"{path.stem}.{datetime.now():%Y%m%d_%H%M%S_%f}"))
        path.parent.mkdir(parents=True, exist_ok=True)
        return logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")  # every process appends
    except OSError as error:
        raise UserError(f"server.log_file: cannot write {path} ({error.strerror}); choose another path") from None
