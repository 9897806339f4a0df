"""The entry point: runs the command that was typed, and turns errors into messages."""

import errno
import gc
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from crawlkit.cli.options import parse_options
from crawlkit.model.errors import CrawlkitError, SpiderError, UsageError

# The commands that run callbacks, and so must outlive one that crashes.
_SUPERVISED_COMMANDS = ("run", "retry", "replay")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit code."""
    options = parse_options(arguments)
    try:
        # With `arguments` the process is some other program's, which must not be forked.
        # With --pdb, Ctrl-C belongs to the debugger.
        may_fork = arguments is None and not getattr(options, "pdb", False)
        if may_fork and options.command in _SUPERVISED_COMMANDS:
            from crawlkit.supervision.supervisor import fork_supervised

            fork_supervised(urls=getattr(options, "urls", None))
        code: int = import_command(options.command).main(options)
        sys.stdout.flush()
    except CrawlkitError as error:
        _show_error(error, spider_arguments=getattr(options, "arguments", {}))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        # Discard what is still buffered, or Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.EPIPE:  # The reader closed the pipe early, as `head` does.
            return 0
        full = CrawlkitError("The disk is full. Free some space, and try again.")
        _show_error(full, spider_arguments={})
        return 1
    return code


def import_command(name: str) -> ModuleType:
    """Import a command's module, and tune the garbage collector for the rest of the process."""
    # Imported objects live as long as the process, so the collector need never look at them.
    gc.disable()
    try:
        with _unavailable("rich", "twisted"):
            return import_module(f"crawlkit.cli.commands.{name}")
    finally:
        gc.freeze()
        # A batch of pages makes thousands of short-lived requests, and almost no cycles.
        gc.set_threshold(10_000)
        gc.enable()


@contextmanager
def _unavailable(*packages: str) -> Iterator[None]:
    """Make it fail for now to import these packages.

    structlog imports rich and Twisted if it can, for parts that we do not use, and that takes a
    sixth of a short crawl's time. What needs them imports them later.
    """
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def _show_error(error: CrawlkitError, *, spider_arguments: Mapping[str, str]) -> None:
    """Print an error without secrets. If the user's code caused it, its traceback comes first."""
    from crawlkit.spider.logs import print_stderr
    from crawlkit.spider.tracebacks import user_traceback
    from crawlkit.text.redaction import escape_controls, make_redactor

    text = f"error: {error}"
    if isinstance(error, SpiderError) and error.__cause__:
        text = f"{user_traceback(error.__cause__)}\n{text}"
    redact = make_redactor(spider_arguments)
    print_stderr(escape_controls(redact(text), multiline=True))
