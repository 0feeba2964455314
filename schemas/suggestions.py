"""Suggestions for a mistyped name."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return " (did you mean …?)" with the closest of `valid_names`, or an empty string if none is close."""
    matches = get_close_matches(name.lower(), list(valid_names), n=1)
    return f" (did you mean {matches[0]!r}?)" if matches else ""
