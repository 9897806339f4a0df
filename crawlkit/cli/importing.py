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
