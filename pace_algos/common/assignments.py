"""NAME=VALUE, as the command and the Flower app take settings."""

import ast
from collections.abc import Callable
from typing import Any


def _literal(text: str) -> Any:
    """A Python literal if it parses as one, and otherwise the text."""
    try:
        return ast.literal_eval({"true": "True", "false": "False", "none": "None"}.get(text, text))
    except (ValueError, SyntaxError):
        return text


def assignments(texts: list[str] | None, read: Callable[[str], Any] = _literal) -> dict[str, Any]:
    values = {}
    for text in texts or []:
        name, equals, value = text.partition("=")
        if not equals:
            raise ValueError(f"Expected NAME=VALUE, got {text!r}.")
        values[name] = read(value)
    return values
