"""Which output a target names. A format is imported only when it is used."""

import os
import re
from importlib import import_module
from importlib.util import find_spec

from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.outputs.output import Output
from crawlkit.text.redaction import redact

ENTRY_POINTS = "crawlkit.outputs"

# A kind is a file's suffix or a URL's scheme, spelt as here.
_BUILT_IN = {
    ".jsonl": "jsonl.JsonLinesOutput",
    ".ndjson": "jsonl.JsonLinesOutput",
    ".jl": "jsonl.JsonLinesOutput",
    ".json": "json.JsonOutput",
    ".csv": "csv.CsvOutput",
    ".sqlite": "sqlite.SqliteOutput",
    ".sqlite3": "sqlite.SqliteOutput",
    ".db": "sqlite.SqliteOutput",
    ".parquet": "parquet.ParquetOutput",
    ".xlsx": "xlsx.XlsxOutput",
    "-": "stdout.StdoutOutput",
}
_STDOUT = ("-", "/dev/stdout", "/dev/fd/1")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


def output_for(target: str, *, overwrite: bool) -> Output:
    """Nothing is opened yet. Two spellings of one target give outputs with the same `name`."""
    kind = _kind_of(target)
    if kind in _BUILT_IN:
        module, name = _BUILT_IN[kind].split(".")
        make = getattr(import_module(f"crawlkit.outputs.{module}"), name)
    else:
        make = _registered(kind, target)
    output: Output = make(target, overwrite=overwrite)
    return output


def require(module: str, *, extra: str, purpose: str) -> None:
    """Say how to install an extra, if the module that it brings is absent."""
    if find_spec(module) is None:
        raise CrawlkitError(
            f"{purpose} needs the extra crawlkit[{extra}], which is not installed."
            f" Install it with: {_install_command(extra)}"
        )


def _install_command(extra: str) -> str:
    import shlex
    import sys
    from importlib.metadata import requires

    # The extra's own packages: crawlkit may have come from a folder that is gone.
    declared = (line.partition(";") for line in requires("crawlkit") or ())
    wanted = [
        name.strip() for name, _, marker in declared if re.search(f"['\"]{extra}['\"]", marker)
    ]
    installer = (
        [sys.executable, "-m", "pip", "install"]
        if find_spec("pip")
        else ["uv", "pip", "install", "--python", sys.executable]
    )
    return shlex.join([*installer, *wanted])


def _kind_of(target: str) -> str:
    if target in _STDOUT:
        return "-"
    if scheme := _SCHEME.match(target):
        return scheme[0].lower()
    return os.path.splitext(target)[1].lower()


def _registered(kind: str, target: str) -> type[Output]:
    from importlib.metadata import entry_points  # Reading every package's metadata is slow.

    # An entry point's name is `.suffix`, or a scheme with no punctuation after it.
    entries = {
        entry.name if entry.name.startswith(".") else f"{entry.name}://": entry
        for entry in entry_points(group=ENTRY_POINTS)
    }
    if kind not in entries:
        kinds = ", ".join([*_BUILT_IN, *sorted(entries)])
        raise UsageError(
            f"Cannot tell what kind of output {redact(target)!r} is. Use one of: {kinds}"
        )
    try:
        make: type[Output] = entries[kind].load()
    except ImportError as error:
        raise CrawlkitError(
            f"The output for {kind} ({entries[kind].value}) cannot be imported: {error}."
            " Install what it lacks."
        ) from error
    return make
