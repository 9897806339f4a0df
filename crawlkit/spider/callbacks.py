"""Callbacks are stored by name, so each must be an async generator method of the spider."""

import inspect
from collections.abc import AsyncIterator, Callable
from functools import lru_cache
from typing import Any

Callback = Callable[[Any], AsyncIterator[Any]] | str


def callback_name(callback: object) -> str:
    if callback is None or isinstance(callback, str):
        return callback or "parse"
    if not inspect.ismethod(callback):
        name = getattr(callback, "__qualname__", None) or type(callback).__name__
        raise TypeError(
            f"The callback {name} cannot be stored, because it is not a method of the spider."
            " Make it one, and pass values to it in meta."
        )
    owner: type = type(callback.__self__)
    return _method_name(owner, callback.__func__)


@lru_cache(1024)
def _method_name(owner: type, function: Any) -> str:
    names = (name for base in owner.__mro__ for name, v in vars(base).items() if v is function)
    name = next(names, function.__name__)
    check_generator(name, function)
    return name


def check_generator(name: str, function: Any) -> None:
    is_generator = inspect.isasyncgenfunction
    if not (is_generator(function) or is_generator(inspect.unwrap(function))):
        raise TypeError(
            f"{name}() must be an async generator: write `async def {name}(...)`,"
            " and give its results with `yield`, not `return`."
        )
