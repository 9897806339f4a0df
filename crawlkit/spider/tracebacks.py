"""Errors in the user's code, shown with the user's frames alone."""

import os
import re
import traceback
from collections.abc import Iterable
from pathlib import Path

import trio

from crawlkit.concurrency import first_leaf
from crawlkit.model.errors import CrawlkitError, SpiderError

_MAX_CAUSE_LENGTH = 500
_MAX_TRACEBACK_LENGTH = 20_000
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_PLUMBING = [
    f"{Path(__file__).parents[1]}/",
    f"{Path(trio.__file__).parent}/",
    f"{Path(trio.__file__).parents[1]}/outcome/",  # trio calls a thread's function through it.
    f"{_STANDARD_LIBRARY}/asyncio/",
    f"{_STANDARD_LIBRARY}/threading.py",
    "<frozen ",
]

# Patterns in an error's message, each with what to do about it.
_HINTS = {
    # What asyncio and trio say when their code runs on the other's loop.
    r"no (running|current) event loop|received unrecognized yield message|used inside a task"
    r"|'NoneType' object has no attribute 'create_future'": (
        'To await an asyncio library, set event_loop = "asyncio" on the spider'
    ),
    r"must be called from async context": (
        "With event_loop = \"asyncio\", await asyncio's functions and not trio's"
    ),
    # What a spider that was written for Scrapy runs into.
    r"'RequestFailure' object has no attribute": "It has request, status, error and response",
    r"'Settings' object has no attribute 'get": "Write self.settings.name, in lower case",
    r"'HeaderMap' object has no attribute 'getlist'": "Write get_list",
    r"'Request' object has no attribute 'copy'": "A request is frozen: write replace()",
    r"Request.* argument 'body'": "Write data= or json=",
}


class CallbackAborted(SpiderError):
    """A callback crashed its process, or ran past `callback_timeout`."""

    def __init__(self, cause: str, stack: str = "") -> None:
        super().__init__(cause)
        self.stack = stack  # Where it was at the time.


class LoopShutDown(CrawlkitError):
    """An asyncio program cancelled the user's code, as it does all its tasks when it ends."""


def is_interruption(error: BaseException) -> bool:
    """Whether it is a cancellation or Ctrl-C. Any other exception, even SystemExit, is a fault."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_interruption, error.exceptions))
    return isinstance(error, trio.Cancelled | KeyboardInterrupt)


def describe(error: BaseException) -> str:
    """The error's type and message, short enough to store. Ours need no type."""
    error = first_leaf(error)
    if isinstance(error, CrawlkitError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {message_of(error)}".removesuffix(": ")
    return _encodable(text[:_MAX_CAUSE_LENGTH]) + _hint_for(error)


def _hint_for(error: BaseException) -> str:
    if isinstance(error, RuntimeError | TypeError | AttributeError):
        message = message_of(error)[:_MAX_CAUSE_LENGTH]
        for pattern, hint in _HINTS.items():
            if re.search(pattern, message):
                return f". {hint}"
    return ""


def message_of(error: BaseException) -> str:
    """`str(error)`, even if the error's own `__str__` is broken."""
    try:
        return _encodable(str(error))
    except Exception:
        return "<its message could not be shown>"


def user_traceback(error: BaseException) -> str:
    """The traceback of the error and of its causes, without crawlkit's and trio's frames."""
    top = traceback.TracebackException.from_exception(first_leaf(error), compact=True)
    link: traceback.TracebackException | None = top
    while link:
        link.stack[:] = [frame for frame in link.stack if not _is_plumbing(frame.filename)]
        # An error that was taken out of a nursery's group has that group as its context.
        if link.__context__ and link.__context__.exceptions:
            link.__context__ = None
        link = link.__cause__ or link.__context__
    text = "".join(top.format())
    return _encodable(text[-_MAX_TRACEBACK_LENGTH:]).rstrip()


def user_stack(error: BaseException) -> str:
    """Where the user's code was when this error stopped it, without the error itself."""
    frames = traceback.extract_tb(error.__traceback__)
    return format_frames((frame.filename, frame.lineno or 0, frame.name) for frame in frames)


def format_frames(frames: Iterable[tuple[str, int, str]]) -> str:
    """The user's frames as a traceback shows them. Each is a file, a line and a function."""
    listed = list(frames)
    # Before our first frame come only those of the script that started the crawl.
    start = next((n for n, frame in enumerate(listed) if _is_plumbing(frame[0])), 0)
    shown = [
        traceback.FrameSummary(*frame) for frame in listed[start:] if not _is_plumbing(frame[0])
    ]
    if not shown:
        return ""
    text = "Traceback (most recent call last):\n" + "".join(traceback.format_list(shown))
    return _encodable(text[-_MAX_TRACEBACK_LENGTH:]).rstrip()


def hide_frames_in(folder: Path) -> None:
    """Leave a folder's files out of tracebacks. An adapter's stand between ours and the user's."""
    _PLUMBING.append(f"{folder}/")


def _is_plumbing(filename: str) -> bool:
    """Whether a frame in this file would tell the spider's author nothing."""
    return filename.startswith(tuple(_PLUMBING))


def wrap_user_error(where: str, error: BaseException) -> SpiderError:
    """An error that names the hook or step that raised, with what it raised as its cause."""
    wrapped = SpiderError(f"{where} raised {describe(error)}")
    wrapped.__cause__ = first_leaf(error)
    return wrapped


def _encodable(text: str) -> str:
    """The text with any half of a surrogate pair spelt out, since the log cannot hold one."""
    return text.encode(errors="backslashreplace").decode()
