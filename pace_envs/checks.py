"""Checks for settings, with errors that name the setting."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np


class UnexpectedKeywordError(TypeError, ValueError):
    """An unknown setting, reported as Python reports an unknown keyword."""


def known_names(given: Iterable[str], known: Collection[str], what: str = "setting") -> None:
    """Refuse a name that is not in `known`, suggesting the closest one."""
    for name in given:
        if name not in known:
            closest = difflib.get_close_matches(str(name), known, n=1)
            hint = f"Did you mean {closest[0]!r}?" if closest else f"Choose from: {', '.join(known)}."
            raise ValueError(f"Unknown {what} {name!r}. {hint}")


def known_settings(given: Collection[str], known: Collection[str]) -> None:
    """`known_names` for the keywords that an environment is made with."""
    if "frameskip" in given:
        # TorchRL offers it to every environment, and does without it only after this error.
        raise UnexpectedKeywordError("The environment got an unexpected keyword argument 'frameskip'.")
    known_names(given, known)


def number(name: str, value: Any, low: float = 0.0, high: float = math.inf, *, above: bool = False) -> float:
    """Return `value` as a finite float from `low` to `high`; `above` excludes `low` itself."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not low <= value <= high or (above and value == low):
        limits = f"{'above' if above else 'at least'} {low:g}" + (f" and at most {high:g}" if high < math.inf else "")
        raise ValueError(f"{name} must be a number {limits}, got {value!r}.")
    return float(value)


def integer(name: str, value: Any, low: int = 0, high: float = math.inf) -> int:
    """Return `value` as an int from `low` to `high`. Whole floats such as 1e4 count."""
    is_whole = isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value).is_integer()
    if not is_whole or not low <= value <= high:
        limits = f"from {low} to {int(high):,}" if high < math.inf else f"of at least {low}"
        raise ValueError(f"{name} must be a whole number {limits}, got {value!r}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    """Return `value` as a bool. Text such as "false" would be truthy, so it is refused."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def choice(name: str, value: Any, options: Collection[Any]) -> Any:
    """Return `value` if it is one of `options`."""
    if value not in list(options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}.")
    return value
