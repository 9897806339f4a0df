"""Exceptions from the user's code: as failures for the log, and again for `on_error`."""

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from crawlkit.concurrency import first_leaf
from crawlkit.model.errors import CrawlkitError, FetchError, SpiderError
from crawlkit.model.events import RequestFailed
from crawlkit.model.pages import StoredPage
from crawlkit.model.results import PermanentFailure
from crawlkit.spider.tracebacks import CallbackAborted, describe, message_of, user_traceback
from crawlkit.web.cache import BoundedCache

# An exception's traceback keeps its page in memory, so only the latest are kept.
_KEPT_ERRORS = 100
_MAX_MESSAGE_LENGTH = 20_000


class RaisedInWorker(SpiderError):
    """A callback raised in a worker process. `__cause__` is a copy, which has no traceback."""

    def __init__(self, failure: PermanentFailure, copy: BaseException) -> None:
        super().__init__(failure.cause)
        self.failure = failure
        self.__cause__ = copy


class WorkersUnavailable(CrawlkitError):
    """No worker process can be started or kept alive, which is not the fault of any page."""


class RaisedErrors:
    """Keeps the latest exceptions, so that `on_error` can be given the very one that was raised."""

    def __init__(self, listener: Callable[[BaseException], None] | None = None) -> None:
        """`listener` is called with each exception, as soon as it has been raised."""
        self._listener = listener
        self._by_request: BoundedCache[int, BaseException] = BoundedCache(_KEPT_ERRORS)

    def record(
        self, request_id: int, error: BaseException, page: StoredPage | None = None
    ) -> PermanentFailure:
        """Return the failure of a request for which the user's code raised."""
        raised = original_error(error)
        self._by_request.put(request_id, raised)
        if self._listener:
            self._listener(raised)
        return replace(failure_from(error), page=page)

    def exception_for(self, event: RequestFailed) -> BaseException:
        """Return the exception that `on_error` gets for a failure."""
        raised = self._by_request.pop(event.queued.id)
        if raised is not None and _type_name(type(raised)) == event.error_type:
            return raised
        return rebuild_error(PermanentFailure.from_stored(event), event.status)


def original_error(error: BaseException) -> BaseException:
    """What the user's code raised, without our wrapper or a nursery's."""
    error = first_leaf(error)
    if isinstance(error, SpiderError) and error.__cause__:
        return first_leaf(error.__cause__)
    return error


def failure_from(error: BaseException) -> PermanentFailure:
    """All that the log keeps of an exception."""
    if isinstance(error, RaisedInWorker):
        return error.failure
    raised = original_error(error)
    if isinstance(raised, CallbackAborted):
        traceback = raised.stack
    elif isinstance(raised, CrawlkitError) and not isinstance(raised, FetchError):
        traceback = ""  # Our own errors name their cause and the next step.
    else:
        traceback = user_traceback(raised)
    return PermanentFailure(
        cause=describe(error),
        traceback=traceback,
        error_type=_type_name(type(raised)),
        error_message=message_of(raised)[:_MAX_MESSAGE_LENGTH],
    )


def rebuild_error(failure: PermanentFailure, status: int = 0) -> BaseException:
    """An exception of the type and message that were raised, or a FetchError if none was.

    The class's `__init__` is not called, since its arguments are unknown. Nothing is imported: a
    class that this process has not loaded is replaced by a new one of the same name.
    """
    if not failure.error_type:
        return FetchError(failure.cause, retryable=False, status=status)
    message = failure.error_message
    kind = _loaded_class(failure.error_type)
    if issubclass(kind, FetchError):
        with suppress(TypeError):
            return kind(message, retryable=False, status=status)
    for arguments in _possible_arguments(message):
        with suppress(Exception):
            error = kind.__new__(kind)
            error.args = arguments
            if str(error) == message:
                return error

    # Its `__str__` reads attributes that we do not have, as UnicodeDecodeError's does.
    members = {"__module__": kind.__module__, "__str__": lambda self: message}
    try:
        subclass: type[BaseException] = type(kind.__name__, (kind,), members)
        return subclass.__new__(subclass, message)
    except TypeError:  # Some classes of extension modules cannot be subclassed.
        namesake: type[Exception] = type(kind.__name__, (Exception,), members)
        return namesake(message)


def _possible_arguments(message: str) -> Iterator[tuple[object, ...]]:
    if not message:
        yield ()
    yield (message,)
    # A KeyError's message is the repr of its key.
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        yield (ast.literal_eval(message),)


def _type_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _loaded_class(type_name: str) -> type[BaseException]:
    """The exception class of this name, even one that was defined inside a function."""
    unvisited: list[type[BaseException]] = [BaseException]
    for kind in unvisited:
        if _type_name(kind) == type_name:
            return kind
        unvisited.extend(type.__subclasses__(kind))
    module, _, qualified_name = type_name.partition(":")
    name = qualified_name.rpartition(".")[2]
    return type(name, (Exception,), {"__module__": module, "__qualname__": qualified_name})
