"""The error type that is shown to users without a traceback, and safe formatting of error text."""

_CONTROL_CODE_POINTS = (
    *range(0x20),  # C0
    *range(0x7F, 0xA0),  # DEL and C1
    *range(0x2028, 0x202F),  # line and paragraph separators, bidi embeddings and overrides
    *range(0x2066, 0x206A),  # bidi isolates
)
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROL_CODE_POINTS}
_MULTILINE_ESCAPES = {code: escape for code, escape in _ESCAPES.items() if chr(code) not in "\n\t"}


def escape_controls(text: str, *, multiline: bool = False) -> str:
    """Replace control characters with their Python escapes, so that `text` is safe to print. Idempotent.

    With `multiline`, line feeds and tabs are kept.
    """
    return text.translate(_MULTILINE_ESCAPES if multiline else _ESCAPES)


def escape_line(text: str) -> str:
    """`text` on one line, with each run of whitespace as one space and other control characters escaped."""
    return escape_controls(" ".join(text.split()))


class UserError(Exception):
    """Something the user can mend. The message is one line that names the cause and the remedy."""

    def __str__(self) -> str:
        return escape_controls(super().__str__(), multiline=True)  # it often quotes a file or a server's response


class BrokeOff(UserError):
    """A service stopped in the middle of an answer, so asking again may well work."""


class Rejection(UserError):
    """The fault lies in the prompt."""


def one_line(error: BaseException) -> str:
    """Any exception as a line of text. A library's own message may have many lines, or none."""
    return escape_line(str(error)) or type(error).__name__


def with_type(error: BaseException) -> str:
    """That line after the exception's type, for one from code that is not ours."""
    return f"{type(error).__name__}: {one_line(error)}"
