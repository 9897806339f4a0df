"""The logger: plain lines on stderr, and JSON lines in a file. No global set-up is touched.

Each message passes through a chain of structlog processors: its exception becomes a traceback,
its secrets are masked, and then it is rendered for each place that it goes to.
"""

import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, TextIO

import attrs
import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor

from crawlkit.spider.tracebacks import user_traceback
from crawlkit.text.redaction import MASK, escape_controls, is_secret_name, redact

# A message that has this field set goes to the log file, and not to stderr.
FILE_ONLY = "file_only"

# The command's log, while it makes a spider that is not running yet.
loading_log: ContextVar[FilteringBoundLogger | None] = ContextVar("loading_log", default=None)


def make_log(
    *, level: int = logging.INFO, file: TextIO | None = None, hide: Callable[[str], str] = redact
) -> FilteringBoundLogger:
    """A logger that writes to stderr, and to `file` too. `hide` masks the secrets in a text."""
    renderers: dict[str, Processor] = {"console_line": render_console}
    if file is not None:
        renderers["json_line"] = render_json
    log: FilteringBoundLogger = structlog.wrap_logger(
        _Writer(file),
        processors=[add_traceback, _Redact(hide), _RenderEach(renderers)],
        wrapper_class=structlog.make_filtering_bound_logger(level),
    ).bind()
    return log


def print_stderr(text: str) -> None:
    """Print a line to stderr. If that is closed or full, the crawl must go on all the same."""
    _print_quietly(text, sys.stderr)


def add_traceback(logger: object, method: str, event: EventDict) -> EventDict:
    """Replace `exc_info` by a traceback of the user's own frames."""
    exc_info = event.pop("exc_info", None)
    if exc_info:
        error = exc_info if isinstance(exc_info, BaseException) else sys.exception()
        if error is not None:
            event["traceback"] = user_traceback(error)
    return event


@attrs.frozen
class _Redact:
    """Turn each field into a number or text, with its secrets masked."""

    _hide: Callable[[str], str]

    def __call__(self, logger: object, method: str, event: EventDict) -> EventDict:
        return {name: self._masked(name, value) for name, value in event.items()}

    def _masked(self, name: str, value: object) -> object:
        if is_secret_name(name):
            return MASK
        if value is None or isinstance(value, int | float):
            return value
        return self._hide(str(value))


def render_console(logger: object, method: str, event: EventDict) -> str:
    """The time, the message and its fields on one line, and any traceback below."""
    if event.pop(FILE_ONLY, False):
        return ""
    message = event.pop("event", "")
    traceback = event.pop("traceback", "")
    label = "" if method in ("info", "debug") else f"{_level_name(method)}: "
    details = "".join(f"  {name}={value}" for name, value in event.items())
    line = escape_controls(f"{time.strftime('%H:%M:%S')} {label}{message}{details}")
    if not traceback:
        return line
    return f"{line}\n{escape_controls(str(traceback), multiline=True)}"


_to_json = structlog.processors.JSONRenderer()


def render_json(logger: object, method: str, event: EventDict) -> str | bytes:
    """One JSON object, which begins with the time and the level."""
    event.pop(FILE_ONLY, None)
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    return _to_json(logger, method, {"time": now, "level": _level_name(method), **event})


@attrs.frozen
class _RenderEach:
    """End the chain: give each renderer its own copy, and pass their lines on by name."""

    _renderers: dict[str, Processor]

    def __call__(self, logger: object, method: str, event: EventDict) -> dict[str, Any]:
        return {
            name: render(logger, method, dict(event)) for name, render in self._renderers.items()
        }


@attrs.frozen
class _Writer:
    """The logger that structlog wraps. It is called by the name of each message's level."""

    _file: TextIO | None

    def msg(self, console_line: str, json_line: str = "") -> None:
        if self._file is not None:
            _print_quietly(json_line, self._file)
        if console_line:
            print_stderr(console_line)

    debug = info = warning = error = exception = critical = msg


def _level_name(method: str) -> str:
    return "error" if method == "exception" else method


def _print_quietly(line: str, stream: TextIO | None) -> None:
    if stream is None:  # Python sets sys.stderr to None if the process began without one.
        return
    with suppress(OSError, ValueError):
        # One write, so that the lines of several threads do not run into each other.
        stream.write(line + "\n")
        stream.flush()
