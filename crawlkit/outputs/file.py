"""File outputs: a format joined to a destination."""

from functools import partial
from typing import Self

from crawlkit.model.errors import UsageError
from crawlkit.outputs.destinations.base import Destination, ItemReader
from crawlkit.outputs.destinations.local import LocalDestination
from crawlkit.outputs.formats.base import AppendableFormat, FileFormat
from crawlkit.outputs.formats.compressed import with_compression
from crawlkit.outputs.output import Output
from crawlkit.outputs.targets import DESTINATIONS, load_entry_point, scheme_of
from crawlkit.spider.context import Context
from crawlkit.text.redaction import redact


class FormattedOutput(Output):
    """Writes a format to the destination that its target names: a path, or a URL such as s3://."""

    # Workers that share a folder or a bucket take turns. On another machine a path has another
    # name, and so a writer of its own.
    shared = True

    context: Context

    def __init__(self, target: str, file_format: FileFormat, *, overwrite: bool = False) -> None:
        super().__init__(target, overwrite=overwrite)
        self._file_format = file_format
        self.holds_items = file_format.holds_items

    @property
    def name(self) -> str:
        return self._destination().name

    async def open(self, context: Context) -> None:
        if not self.holds_items:
            raise UsageError(
                f"{self.target} would hold pages, and a run's outputs take items."
                f" After the crawl, write it with: crawlkit export -o {self.target}"
            )
        await self._destination().check(context, self._format_for(context))

    async def run(self, context: Context) -> None:
        await self._destination().follow(context, self._format_for(context))

    async def export(self, context: Context, until: int) -> None:
        read_log = self._format_for(context).read_log
        await self.export_rows(context, partial(read_log, context, context.position, until))

    async def export_rows(self, context: Context, rows: ItemReader) -> None:
        """Replace the target with a file of these rows."""
        await self._destination().replace(context, self._format_for(context), rows)

    def _format_for(self, context: Context) -> FileFormat:
        self.context = context  # For a subclass that is its own format.
        return with_compression(self._file_format.with_settings(context.settings), self.target)

    def _destination(self) -> Destination:
        scheme = scheme_of(self.target)
        kind = load_entry_point(DESTINATIONS, scheme) if scheme else LocalDestination
        if kind is None:
            raise UsageError(f"Cannot write a file to {redact(self.target)}. Give a path or s3://.")
        destination: Destination = kind(
            self.target, template=self.target_template, overwrite=self.overwrite
        )
        return destination


class FileOutput(FormattedOutput, FileFormat):
    """The base for a user's own format that is written whole. A subclass defines `write`."""

    def __init__(self, target: str, *, overwrite: bool = False) -> None:
        super().__init__(target, self, overwrite=overwrite)

    def with_target(self, target: str) -> Self:
        other = super().with_target(target)
        other._file_format = other
        return other


class AppendingOutput(FileOutput, AppendableFormat):
    """The base for a user's own format that can be appended to. A subclass defines `encode`."""
