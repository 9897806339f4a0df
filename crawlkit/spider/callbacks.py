"""Callbacks are stored by name, so each must be a method of the spider."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

Callback = Callable[..., Any] | str

DEFAULT_CALLBACK = "parse"


def callback_name(callback: object) -> str:
    """The name under which the spider has this method. Raises TypeError if it is no method."""
    if inspect.ismethod(callback):
        owner: type = type(callback.__self__)
        return _method_name(owner, callback.__func__)
    if callback is None or isinstance(callback, str):
        return callback or DEFAULT_CALLBACK
    name = getattr(callback, "__qualname__", None) or type(callback).__name__
    raise TypeError(
        f"The callback {name} cannot be stored, because it is not a method of the spider."
        " Make it one, and pass values to it in cb_kwargs."
    )


@lru_cache(1024)
def _method_name(owner: type, function: Any) -> str:
    """The attribute that holds it. A decorator or a `__private` name makes `__name__` differ."""
    for base in owner.__mro__:
        for name, value in vars(base).items():
            if value is function:
                return name
    return str(function.__name__)


def check_generator(name: str, function: Any) -> None:
    is_generator = inspect.isasyncgenfunction
    if not (is_generator(function) or is_generator(inspect.unwrap(function))):
        raise TypeError(
            f"{name}() must be an async generator: write `async def {name}(...)`,"
            " and give its results with `yield`, not `return`."
        )
