"""Text to Kokoro's phonemes, by way of the espeak in piper-tts."""

from __future__ import annotations

import re
import unicodedata

from piper_tts.phonemize_espeak import EspeakPhonemizer

from rtvoice.workers.tts.numerals import reword

# By the first letter of a voice's name. The Japanese and Chinese voices were not trained on espeak's phonemes.
ACCENTS = {"a": "en-us", "b": "en", "e": "es", "f": "fr", "h": "hi", "i": "it", "p": "pt-br"}

# Kokoro has one symbol for each diphthong and affricate, and its English was trained on a narrower set than espeak's.
_JOINED = {"aɪ": "I", "aʊ": "W", "eɪ": "A", "oʊ": "O", "əʊ": "Q", "ɔɪ": "Y", "dʒ": "ʤ", "tʃ": "ʧ"}
_FOREIGN = _JOINED | {"dz": "ʣ", "ts": "ʦ"}
_ENGLISH = _JOINED | {
    "ɚ": "əɹ",
    "ɚɹ": "əɹ",
    "r": "ɹ",
    "x": "k",
    "ç": "k",
    "ɬ": "l",
    "ʲ": "",
    "\u0303": "",
    "e": "A",
    "o": "ɔ",
}
_ENGLISH |= {"n\u0329": "ᵊn", "l\u0329": "ᵊl", "ʔ": "t"}
_SYMBOLS = {
    "en-us": _ENGLISH | {"ɾ": "T", "ɜː": "ɜɹ", "ɜːɹ": "ɜɹ", "ɪə": "iə", "ː": ""},
    "en": _ENGLISH | {"eə": "ɛː", "iə": "ɪə"},
}


class Phonemizer:
    def __init__(self) -> None:
        self._espeak = EspeakPhonemizer()

    def __call__(self, text: str, accent: str) -> str:
        sentences = self._espeak.phonemize(accent, reword(text, accent[:2]))
        ipa = " ".join(" ".join(map("".join, sentences)).split())
        ipa = ipa.replace(unicodedata.normalize("NFD", "ç"), "ç")  # the one letter that Kokoro wants composed
        symbols = _SYMBOLS.get(accent, _FOREIGN)
        phonemes = re.sub("|".join(sorted(symbols, key=len, reverse=True)), lambda match: symbols[match[0]], ipa)
        return re.sub(r"(?<!\S)I(?!\w)", "ˌI", phonemes)  # with no stress at all, Kokoro swallows the word "I"
