"""The error for an optional dependency that is not installed."""

import re
import shlex
import sys
from importlib.util import find_spec

from crawlkit.model.errors import CrawlkitError


def require(module: str, *, extra: str, purpose: str) -> None:
    """Raise an error that says how to install an extra, if the module that it brings is absent."""
    if find_spec(module) is None:
        raise CrawlkitError(
            f"{purpose} needs the extra crawlkit[{extra}], which is not installed."
            f" Install it with: {_install_command(extra)}"
        )


def _install_command(extra: str) -> str:
    """Return a command that installs the extra's packages into this Python.

    It does not name crawlkit itself, which may have come from a folder that is gone.
    """
    from importlib.metadata import requires  # Slow to import.

    packages = []
    for requirement in requires("crawlkit") or ():
        package, _, marker = requirement.partition(";")
        if re.search(f"['\"]{extra}['\"]", marker):
            packages.append(package.strip())
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *packages])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *packages])
