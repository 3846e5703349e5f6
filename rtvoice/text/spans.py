"""Removes tagged spans, such as a model's reasoning, from streamed text."""

from __future__ import annotations

import re


class Spans:
    """Removes everything from an opening tag to its closing tag, and any unmatched closing tag."""

    def __init__(self, tags: tuple[str, str] | None, inside: bool = False) -> None:
        self.inside = inside
        self.has_removed_text = False  # other than whitespace
        self._tags = tags
        self._pattern = re.compile("|".join(map(re.escape, sorted(tags or (), key=len, reverse=True))))
        self._prefixes = {tag[:length] for tag in tags or () for length in range(1, len(tag))}
        self._longest_prefix = max(map(len, self._prefixes), default=0)
        self._held = ""

    def feed(self, text: str) -> str:
        if self._tags is None:
            return text
        text, kept, position = self._held + text, [], 0
        for match in self._pattern.finditer(text):
            kept.append(self._filter_text(text[position : match.start()]))
            self.inside = match[0] != self._tags[1] if self.inside else match[0] == self._tags[0]
            position = match.end()
        # The end of `text` may be the prefix of a tag.
        candidates = range(max(position, len(text) - self._longest_prefix), len(text))
        end = next((index for index in candidates if text[index:] in self._prefixes), len(text))
        self._held = text[end:]
        return "".join(kept) + self._filter_text(text[position:end])

    def flush(self) -> str:
        held, self._held = self._held, ""
        return self._filter_text(held)

    def _filter_text(self, text: str) -> str:
        if self.inside and text.strip():
            self.has_removed_text = True
        return "" if self.inside else text
