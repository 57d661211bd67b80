"""Remembers costly results for text that recurs, as errors and runtime environments do."""

from collections.abc import Callable
from functools import lru_cache
from typing import Concatenate, ParamSpec, TypeVar, cast

_P = ParamSpec("_P")
_T = TypeVar("_T")

_MOST_TEXTS, _LONGEST_TEXT = 128, 4096


def for_recurring_text(
    function: Callable[Concatenate[str, _P], _T],
) -> Callable[Concatenate[str, _P], _T]:
    """Caches a pure function of a text. A long text is not kept, which bounds the memory."""
    cached = cast("Callable[Concatenate[str, _P], _T]", lru_cache(_MOST_TEXTS)(function))

    def call(text: str, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return (cached if len(text) <= _LONGEST_TEXT else function)(text, *args, **kwargs)

    return call
