"""A step that gives each item its files' paths, and an actor that asks for those files."""

import os
import zlib
from pathlib import Path
from typing import Any

import trio

from crawlkit import (
    Context,
    CrawlkitError,
    Event,
    ItemEmitted,
    ItemUnchanged,
    LinkDropped,
    Plugin,
    Request,
    Response,
    SessionManager,
)
from crawlkit.extend import UsageError
from crawlkit.extend.sessions import NO_CALLBACK, parse_url, without_credentials
from crawlkit_files.partial_file import delete_abandoned
from crawlkit_files.replacements import Replacements
from crawlkit_files.saved_file import SavedFile, path_for
from crawlkit_files.session import JOB, SOURCE_URL, FileSession

_ACCEPT_ANYTHING = {"Accept": "*/*"}
_MAX_WARNINGS = 10
# A placeholder is refused in this many runs in a row. After that it is taken for a real change.
_RUNS_OF_DOUBT = 3


class Files(Plugin):
    """Downloads the URLs in each item's `field`, and lists them with their paths under `into`.

    The downloads have the cookies of the session `cookies_of`. A web page that comes in place of a
    file is a failure, unless `allow_html` is set.
    """

    # A file can change on the server while the item that names it stays the same.
    follows_unchanged_items = True

    def __init__(
        self,
        folder: str | os.PathLike[str] = "files",
        *,
        field: str = "file_urls",
        into: str = "files",
        max_size: int = 64 * 2**30,
        allow_html: bool = False,
        cookies_of: str = "",
    ) -> None:
        if not isinstance(max_size, int) or max_size <= 0:
            raise UsageError(f"Files' max_size must be a number of bytes, not {max_size!r}.")
        self.name = f"Files({field})"
        self._folder = Path(folder).expanduser()
        self._field = field
        self._into = into
        self._max_size = max_size
        self._allow_html = allow_html
        self._cookies_of = cookies_of
        self._sid = f"files:{field}"
        self._refused_hosts: set[str] = set()

    def configure_sessions(self, manager: SessionManager) -> None:
        if self._sid in manager.sessions:
            raise UsageError(f"Two Files plugins read the field {self._field!r}. Keep one.")
        self._session = FileSession(
            self._folder,
            max_size=self._max_size,
            allow_html=self._allow_html,
            cookies_of=self._cookies_of,
        )
        manager.add(self._sid, self._session)

    async def on_item(self, item: dict[str, Any]) -> dict[str, Any]:
        """Adds the list of the item's files, each with its URL and its path."""
        if self._field not in item:
            return item
        if self._into in item and self._into != self._field:
            raise CrawlkitError(
                f"The item has a field {self._into!r} already. Name another with Files(into=...)."
            )
        links = item[self._field] or []
        links = [links] if isinstance(links, str) else links
        if not isinstance(links, list | tuple) or not all(isinstance(x, str | None) for x in links):
            raise CrawlkitError(f"The field {self._field!r} must hold a URL, or a list of URLs.")
        page = self.current_response()
        urls = [without_credentials(page.urljoin(link)) for link in links if link and link.strip()]
        return {**item, self._into: [{"url": url, "path": path_for(url)} for url in urls]}

    async def run(self, context: Context) -> None:
        """Submits a request for each file that a committed item names, if it may be needed."""
        await self._session.on_disk(delete_abandoned, self._folder)
        kinds: tuple[type[Event], ...] = (ItemEmitted, ItemUnchanged, LinkDropped)
        async for batch in context.batches(*kinds):
            requests: list[Request] = []
            for event in batch:
                if isinstance(event, ItemEmitted | ItemUnchanged):
                    requests += await self._requests_for(context, event)
                elif isinstance(event, LinkDropped):
                    self._warn_if_ours(context, event)
            if needed := await trio.to_thread.run_sync(self._not_settled, requests):
                await context.submit(*needed)
        await self._replace_files(context)

    async def _replace_files(self, context: Context) -> None:
        """Puts the run's new versions of saved files in place, but for placeholders."""
        on_disk, run = self._session.on_disk, context.job.run
        replacements = Replacements(self._folder, self._job_name(context))
        # For each placeholder's hash, the first and last of the runs in a row that have seen it.
        seen = context.state.get("placeholders", {})
        seen = {content: runs for content, runs in seen.items() if runs[1] >= run - 1}
        context.state["placeholders"] = seen
        for content, paths in (await on_disk(replacements.by_content)).items():
            if content in seen or await on_disk(replacements.is_placeholder, paths):
                first_run = seen[content][0] if content in seen else run
                seen[content] = [first_run, run]
                if run - first_run < _RUNS_OF_DOUBT:
                    await context.save()  # A kill may leave too few of them to tell by.
                    await on_disk(replacements.discard, paths)
                    context.note(
                        f"{self.name} kept the old copies of {len(paths):,} of its files, such as"
                        f" {paths[0]}: the site now gives one placeholder for them all."
                    )
                    continue
            await on_disk(replacements.publish, paths)

    def _job_name(self, context: Context) -> str:
        job = [context.spider_name, sorted(context.job.invocation.arguments.items()), self._field]
        return f"{zlib.crc32(ascii(job).encode()):08x}"

    async def _requests_for(
        self, context: Context, event: ItemEmitted | ItemUnchanged
    ) -> list[Request]:
        urls = [url for url in self._urls_in(event.item) if parse_url(url)]
        source = await context.request_for(event) if urls else None
        # Following from the item's page sets the Referer, without which many hosts refuse an
        # image, and passes on the `user:password@` of the page's URL to its own origin.
        make = Response(Request(source.url), source.url, 200, [], b"").follow if source else Request
        job = self._job_name(context)
        return [
            make(
                url,
                callback=NO_CALLBACK,
                sid=self._sid,
                headers=_ACCEPT_ANYTHING,
                meta={SOURCE_URL: without_credentials(url), JOB: job},
            )
            for url in urls
        ]

    def _urls_in(self, item: dict[str, Any]) -> list[str]:
        """The URLs to download for an item, with any password that the spider wrote into one."""
        given = [link for link in _as_list(item.get(self._field)) if isinstance(link, str)]
        if self._into not in item:  # The item is from before this plugin was added.
            return given
        entries = [entry for entry in _as_list(item[self._into]) if isinstance(entry, dict)]
        urls = [entry.get("url") for entry in entries if "path" in entry]
        logins = [url for url in map(parse_url, given) if url and url.userinfo]
        with_login = {without_credentials(url.text): url.text for url in logins}
        return [with_login.get(url, url) for url in urls if isinstance(url, str)]

    def _not_settled(self, requests: list[Request]) -> list[Request]:
        """The requests whose files are not in the folder, or can be revalidated."""
        return [
            request
            for request in requests
            if not SavedFile(self._folder, str(path_for(request.url))).is_download_settled()
        ]

    def _warn_if_ours(self, context: Context, event: LinkDropped) -> None:
        """Names each host whose files are refused: often a CDN that `allowed_domains` lacks."""
        url, hosts = parse_url(event.url), self._refused_hosts
        if event.parent or not url or url.host in hosts or len(hosts) >= _MAX_WARNINGS:
            return
        # The part after the URL's own key stands for the session.
        ours = Request(event.url, sid=self._sid).fingerprint[len(url.key) :]
        if event.fingerprint.endswith(ours):
            hosts.add(url.host)
            context.log.warning(f"{self.name} skips a file on {url.host}: {event.detail}")


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
