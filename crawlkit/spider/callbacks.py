"""What may be a callback: any method of the spider, since it is stored by name."""

import inspect
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import TracebackType
from typing import Any

from crawlkit.model.values import is_record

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


def as_iterable(returned: Any) -> Iterable[Any]:
    """What a callback returned, as its results: it may be one of them, several, or None."""
    if returned is None:
        return ()
    is_several = isinstance(returned, Iterable) and not isinstance(returned, str | bytes)
    return returned if is_several and not is_record(returned) else (returned,)


def at_the_yield(generator: object) -> TracebackType | None:
    """A traceback that points at the line on which a generator has stopped, if it is one."""
    frame = getattr(generator, "ag_frame", None) or getattr(generator, "gi_frame", None)
    return TracebackType(None, frame, frame.f_lasti, frame.f_lineno) if frame else None
