"""Tells a prompt's file name from its text, and expands environment variables in a prompt file."""

from __future__ import annotations

import re

from rtvoice.config.interpolation import resolve_references

_MAX_PATH_LENGTH = 1024
_MAX_FILE_NAME_WORDS = 7
_PATH_PREFIX = re.compile(r"(\.{1,2}|~|[a-z]:)[/\\]|/[^\s/]+/", re.I)  # not /no_think, which is a model's switch
_PATH_WITHOUT_SPACES = re.compile(r"[\w.-]+([/\\][\w.-]*)+|[\w/.-]*\w\.[a-z][a-z\d]*", re.I | re.ASCII)
_TEXT_FILE_EXTENSION = re.compile(r"\.(txt|text|md|markdown|prompt|rst|j2|jinja2?|ya?ml|json|docx?|rtf|pdf)$", re.I)
_SENTENCE_MARKER = re.compile(r"[.,:;!?]\s|[。，：！？]|\byou\s", re.I)
# File names have these words too ("notes on billing.txt"), so they count only after a capitalised first word.
_SENTENCE_WORD = re.compile(r"\s(your\s|(about|in|from|on|using|see|read|follow|file|named|called)\s+\S+$)", re.I)
# An unclosed reference matches too, so that it is reported as malformed.
_ENVIRONMENT_REFERENCE = re.compile(r"(\\?\$\{\s*oc\.env\s*:(?:(?:[^{}\n]|\{[^{}\n]*\})*\})?)")


def is_file_name(value: str) -> bool:
    """Whether `value` was meant as a path. An ambiguous one counts as a path, because that gives an error."""
    if "\n" in value or len(value) > _MAX_PATH_LENGTH:
        return False
    if _PATH_PREFIX.match(value) or _PATH_WITHOUT_SPACES.fullmatch(value):
        return True
    if not _TEXT_FILE_EXTENSION.search(value):
        return False
    words = value.split()
    if "/" in words[0].lstrip("/"):
        return True
    has_sentence_word = value[0].isupper() and _SENTENCE_WORD.search(value)
    return not (len(words) > _MAX_FILE_NAME_WORDS or _SENTENCE_MARKER.search(value) or has_sentence_word)


def expand_environment_references(setting: str, text: str) -> str:
    """Replaces `${oc.env:NAME}` as in a config. Other text, such as `${price}` or JSON, is unchanged."""
    parts = _ENVIRONMENT_REFERENCE.split(text)
    parts[1::2] = map(str, resolve_references({setting: parts[1::2]})[setting])
    return "".join(parts)
