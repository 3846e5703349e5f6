import subprocess
import sys

import pytest

from rtvoice.errors import UserError, escape_controls, one_line, with_type

CONTROL_TEXT = "\x1b[2J\x9b31m\u202e\x07"
ESCAPED_TEXT = r"\x1b[2J\x9b31m\u202e\x07"

PROGRAM = f"""
import logging, sys, threading
from rtvoice.config.loading import load_config
from rtvoice.logs import configure_logging

def raise_error(source):
    raise RuntimeError(source + {CONTROL_TEXT!r})

class Finalizer:
    def __del__(self):
        raise_error("finalizer")

configure_logging(load_config("default", sys.argv[1:]).server)
logging.getLogger("library").warning("message%s\\n12:00:00 forged", {CONTROL_TEXT!r})
try:
    raise_error("logged")
except RuntimeError:
    logging.getLogger("rtvoice").exception("failed")
thread = threading.Thread(target=raise_error, args=["thread"])
thread.start()
thread.join()
Finalizer()
raise_error("uncaught")
"""


@pytest.mark.parametrize("character", "\x00\x08\t\n\r\x1b\x7f\x80\x9f\u2028\u202a\u202e\u2066\u2069")
def test_control_character_is_escaped(character):
    escaped = escape_controls(character)
    assert escaped.isprintable() and escaped.encode().decode("unicode_escape") == character
    assert escape_controls(escaped) == escaped


def test_ordinary_text_is_unchanged():
    text = "Zoë\u00a0说 می\u200cخواهم 👩\u200d🔬 C:\\new\n\tnext"
    assert escape_controls(text, multiline=True) == text


@pytest.mark.parametrize("format_error", [str, one_line, with_type])
def test_error_text_is_escaped(format_error):
    assert format_error(UserError(CONTROL_TEXT)).endswith(ESCAPED_TEXT)


def test_library_error_text_is_escaped():
    assert with_type(ValueError(f"a\n{CONTROL_TEXT}")) == f"ValueError: a {ESCAPED_TEXT}"


@pytest.mark.parametrize("log_level", ["INFO", "DEBUG"])
def test_log_records_and_tracebacks_are_escaped(tmp_path, log_level):
    log_file = tmp_path / "bot.log"
    settings = [f"server.log_file={log_file}", f"server.log_level={log_level}"]
    result = subprocess.run([sys.executable, "-c", PROGRAM, *settings], capture_output=True, text=True)
    assert result.returncode == 1
    for source in ("message", "logged", "thread", "finalizer", "uncaught"):
        assert source + ESCAPED_TEXT in result.stderr
    assert "logged" + ESCAPED_TEXT in log_file.read_text()
    for output in (result.stderr, log_file.read_text()):
        assert not set(output) & set("\x1b\x9b\u202e\x07")
        assert "\n  12:00:00 forged" in output
