"""Which output a target names. Each kind is imported only when it is used."""

from importlib import import_module

from crawlkit.model.errors import UsageError
from crawlkit.outputs.destinations.stdout import StdoutOutput
from crawlkit.outputs.file import AppendingOutput, FormattedOutput
from crawlkit.outputs.formats.base import AppendableFormat
from crawlkit.outputs.output import Output
from crawlkit.outputs.targets import (
    DESTINATIONS,
    OUTPUTS,
    compression_suffix,
    format_suffix,
    installed,
    load_entry_point,
    scheme_of,
)
from crawlkit.text.redaction import redact

# By suffix: the module in `formats`, and its class.
_FORMATS = {
    ".jsonl": ("json", "JsonLinesFormat"),
    ".json": ("json", "JsonFormat"),
    ".csv": ("csv", "CsvFormat"),
    ".parquet": ("parquet", "ParquetFormat"),
    ".xlsx": ("xlsx", "XlsxFormat"),
    ".warc": ("warc", "WarcFormat"),
}
_STDOUT = ("-", "/dev/stdout", "/dev/fd/1")


def is_stdout(target: object) -> bool:
    return target in _STDOUT


def output_for(target: str, *, overwrite: bool) -> Output:
    """Make the output that a target names. Nothing is opened yet."""
    if is_stdout(target):
        return StdoutOutput(target, overwrite=overwrite)
    scheme = scheme_of(target)
    if not scheme:
        return _file_output(target, overwrite=overwrite)
    kind = load_entry_point(OUTPUTS, scheme)
    if kind:
        output: Output = kind(target, overwrite=overwrite)
        return output
    if scheme not in installed(DESTINATIONS).names:
        raise _unknown_kind(target)
    _, _, key = target.partition("://")[2].partition("/")
    if not format_suffix(key):
        raise UsageError(
            f"{redact(target)} names no file. Give one, as in {scheme}://BUCKET/items.jsonl."
        )
    output = _file_output(target, overwrite=overwrite)
    if not isinstance(output, FormattedOutput):
        raise UsageError(
            f"{redact(target)} names a kind of file that can be written only on this machine."
            " Use .jsonl, .json, .csv, .parquet or .xlsx."
        )
    return output


def _file_output(target: str, *, overwrite: bool) -> Output:
    """Make the output that a file's suffix names."""
    suffix, compression = format_suffix(target), compression_suffix(target)
    output: Output
    if suffix in _FORMATS:
        module, name = _FORMATS[suffix]
        kind = getattr(import_module(f"crawlkit.outputs.formats.{module}"), name)
        if (suffix, compression) == (".warc", ".gz"):
            # The standard has each record compressed on its own, which the format does itself.
            return FormattedOutput(target, kind(gzip=True), overwrite=overwrite)
        output = FormattedOutput(target, kind(), overwrite=overwrite)
        can_compress = issubclass(kind, AppendableFormat)
    elif suffix == ".sqlite":
        from crawlkit.outputs.databases.sqlite import SqliteOutput

        output, can_compress = SqliteOutput(target, overwrite=overwrite), False
    elif compression and compression in installed(OUTPUTS).names:
        output = load_entry_point(OUTPUTS, compression)(target, overwrite=overwrite)
        can_compress = True
    elif suffix in installed(OUTPUTS).names:
        output = load_entry_point(OUTPUTS, suffix)(target, overwrite=overwrite)
        can_compress = isinstance(output, AppendingOutput)
    else:
        raise _unknown_kind(target)
    if compression and not can_compress:
        raise UsageError(
            f"A {suffix} file cannot be written with {compression} compression. Leave that out."
        )
    return output


def _unknown_kind(target: str) -> UsageError:
    added = sorted(installed(OUTPUTS).names | installed(DESTINATIONS).names)
    spelt = [name if name.startswith(".") else f"{name}://" for name in added]
    kinds = ", ".join([*_FORMATS, ".sqlite", "-", *spelt])
    return UsageError(f"Cannot tell what kind of output {redact(target)!r} is. Use one of: {kinds}")
