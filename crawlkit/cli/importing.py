"""Imports a command's module as cheaply as it can be, since that is most of a short command."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


def import_command(name: str) -> ModuleType:
    """Import a command's module, and tune the garbage collector for the rest of the process."""
    # Imported objects live as long as the process, so the collector need never look at them.
    gc.disable()
    try:
        with _rich_unavailable():
            return import_module(f"crawlkit.cli.commands.{name}")
    finally:
        gc.freeze()
        # A batch of pages makes thousands of short-lived requests, and almost no cycles.
        gc.set_threshold(10_000)
        gc.enable()


@contextmanager
def _rich_unavailable() -> Iterator[None]:
    """Make `import rich` fail for now.

    structlog imports it if it can, for a renderer that we do not use, and that takes an eighth
    of a short crawl's time. Our own displays import it later, and only in a terminal.
    """
    if "rich" in sys.modules:
        yield
        return
    sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["rich"]
