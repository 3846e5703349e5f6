"""Rewrites the numbers that a voice would read wrongly, or not at all."""

from __future__ import annotations

import re

_PRICE = re.compile(r"([$£€])(\d+(?:,\d{3})*)(?:\.(\d+))?( (?:thousand|million|billion|trillion)\b)?")
_CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro"}
_CLOCK = re.compile(r"\b(\d\d?):(\d\d)\b(?!:)( ?[ap]\.?m\b)?", re.IGNORECASE)
_ENGLISH_NUMBER = re.compile(r"(\d+(?:,\d{3})*)(?:\.(\d+)|(st|nd|rd|th)\b)?")
_MAX_DIGITS = 9  # a longer run is a code


def reword(text: str, language: str) -> str:
    """Puts English prices and times in the order in which they are said."""
    return _CLOCK.sub(_clock, _PRICE.sub(_price, text)) if language == "en" else text


def spell_out(text: str, language: str) -> str:
    """For models that drop digits. In a language that num2words lacks, they stay."""
    from num2words import CONVERTER_CLASSES, num2words  # comes with the extra of those models

    def one_by_one(digits: str) -> str:
        return " ".join(num2words(int(digit), lang=language) for digit in digits)

    def number(digits: str, form: str = "cardinal") -> str:
        is_code = digits.startswith("0") or len(digits) > _MAX_DIGITS
        return one_by_one(digits) if is_code else str(num2words(int(digits), lang=language, to=form))

    def english(match: re.Match[str]) -> str:
        integer, fraction, ordinal = match.groups()
        said = number(integer.replace(",", ""), "ordinal" if ordinal else "cardinal").replace(",", "")
        return f" {said} point {one_by_one(fraction)} " if fraction else f" {said} "

    if language == "en":
        text = _ENGLISH_NUMBER.sub(english, reword(text, language)).replace("%", " percent")
    elif language in CONVERTER_CLASSES:
        text = re.sub(r"\d+", lambda match: f" {number(match[0])} ", text)
    return re.sub(r" (?=[,.!?;:](?: |$))", "", " ".join(text.split()))


def _price(match: re.Match[str]) -> str:
    sign, units, fraction, scale = match.groups("")
    name = _CURRENCIES[sign]
    if scale or len(fraction) not in (0, 2):
        return f"{units}{fraction and '.'}{fraction}{scale} {name}s"
    return f"{units} {name}{'s' * (units != '1')} {fraction.lstrip('0')}".rstrip()


def _clock(match: re.Match[str]) -> str:
    hour, minutes, half = match.groups("")
    if minutes == "00":
        return f"{int(hour)} {half.strip()}" if half else f"{int(hour)} o'clock"
    return f"{int(hour)} {minutes.replace('0', 'oh ') if minutes < '10' else minutes}{half}"
