"""Parse settings as users type them. Each function returns the clean value, or raises an error that names `setting`."""

import difflib
import math
import numbers
import re
import unicodedata
from collections.abc import Collection
from fractions import Fraction

from vastlib.config.components import LABEL_PREFIX, CustomComponent

MAX_AGENTS = 20_000
_NAME_ALIASES = {"gaussiansqueeze": "squeeze"}


def format_suggestion(word: str, allowed: Collection[str]) -> str:
    """Return the end of an error message: the closest match of `word` in `allowed`, if any, and all of `allowed`."""
    matches = difflib.get_close_matches(word.lower(), allowed, n=1)
    return (f"Did you mean {matches[0]!r}? " if matches else "") + f"Allowed: {', '.join(allowed)}."


def parse_name(setting: str, value: object, allowed: Collection[str]) -> str:
    """Return the name in `allowed` that `value` spells in any letter case."""
    if not isinstance(value, str):
        raise TypeError(f"{setting} must be one of {', '.join(allowed)}; got {value!r}.")
    name = value.strip().lower()
    if name not in allowed:
        name = _NAME_ALIASES.get(re.sub(r"[\s_-]", "", name), name)
    if name not in allowed:
        raise ValueError(f"Unknown {setting} {value!r}. {format_suggestion(name, allowed)}")
    return name


def parse_component(setting: str, value: object, allowed: Collection[str]) -> str:
    """Return the name in `allowed` that `value` spells, or a `CustomComponent` for a callable or a stored label."""
    if isinstance(value, str) and value.startswith(LABEL_PREFIX):
        return value if isinstance(value, CustomComponent) else CustomComponent(value)
    if callable(value):
        return CustomComponent.from_object(value, setting)
    if setting == "domain" and hasattr(value, "reset"):
        raise TypeError(
            f"domain must be a function that makes an environment, not one environment; got {value!r}. "
            "Each episode of a batch needs its own instance."
        )
    if not allowed:
        raise TypeError(f"{setting} must be a function of the environment; got {value!r}.")
    return parse_name(setting, value, allowed)


def parse_label(setting: str, value: object) -> str:
    """Return a lower-case label that stays plain text in a file name, a page or a spreadsheet."""
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w .+-]{0,59}", value.strip()):
        raise ValueError(f"{setting} must be 1 to 60 letters, digits, spaces, '_', '.', '+' or '-'; got {value!r}.")
    return unicodedata.normalize("NFC", value.strip().lower())


def parse_version(setting: str, value: object) -> str:
    """Return a label or an integer as a label."""
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return parse_label(setting, str(value) if is_integer else value)


def _parse_real(setting: str, value: object, message: str, separators: str) -> float:
    """Convert `value` to a float. Each of `separators` is ambiguous before a group of three digits."""
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise TypeError(message)
    if isinstance(value, str):
        value = unicodedata.normalize("NFKC", value).replace("⁄", "/").strip()  # "¼" becomes "1/4"
        if re.fullmatch(rf"[1-9]\d{{0,2}}([{separators}]\d{{3}})+", value):
            digits = re.sub(r"\D", "", value)
            raise ValueError(
                f"{setting}={value!r} is ambiguous: the separator may mark thousands, decimals or a list. "
                f"{setting} takes one number with no thousands separator, such as {digits}."
            )
    try:
        return float(Fraction("".join(value.split())) if isinstance(value, str) and "/" in value else value)
    except (ValueError, ZeroDivisionError, OverflowError):
        raise ValueError(message) from None


def parse_number(setting: str, value: object, low: float, high: float, *, above: bool = False) -> float:
    """Return a number in [low, high], or in (low, high] if `above` is set. Text such as "1/4" is accepted."""
    message = f"{setting} must be a number in {'(' if above else '['}{low:g}, {high:g}]; got {value!r}."
    result = _parse_real(setting, value, message, separators=",")
    if not low <= result <= high or (above and result == low):
        raise ValueError(message)
    return result


def parse_integer(setting: str, value: object, low: int, high: int) -> int:
    """Return an integer in [low, high]."""
    message = f"{setting} must be an integer from {low:,} to {high:,}; got {value!r}."
    result = _parse_real(setting, value, message, separators=",.")
    if not low <= result <= high or result != math.floor(result):
        raise ValueError(message)
    return int(result)


def parse_boolean(setting: str, value: object) -> bool:
    """Return a Boolean, also from command-line text such as "yes" or "0"."""
    words = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
    return words[parse_name(setting, str(value), words)]


def parse_list(value: object, setting: str = "n", high: int = MAX_AGENTS) -> list[object]:
    """Return the items of a collection or of text such as "4,8", or a list of the one `value`.

    Outside brackets, a comma is ambiguous if it is also the thousands separator of a number up to `high`.
    So "1,600" raises a `ValueError`, whereas "200,400", "1, 600" and "[1,600]" are lists.
    """
    if not isinstance(value, str):
        return list(value) if isinstance(value, Collection) else [value]
    text = unicodedata.normalize("NFKC", value).strip()
    if not text.startswith(("[", "(")):
        for first, second in re.findall(r"(?<![\d./])([1-9]\d{0,2}),(?=(\d{3})(?![\d./]))", text):
            if int(first + second) <= high:
                raise ValueError(
                    f"{setting}={value!r} is ambiguous. Write {first}{second} for one number, "
                    f"or '{first}, {second}' with a space for two."
                )
    return list(text.strip(" []()").split(","))
