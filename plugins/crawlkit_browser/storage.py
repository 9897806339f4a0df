"""Local storage, from the job's jar into a tab, and what changed there back again.

Only a page of an origin can reach that origin's storage. Where none is showing, the tab opens a
blank one, which we supply ourselves, so no request goes out.
"""

import json
import time

from playwright.async_api import Error, Page

from crawlkit.extend.sessions import Call, Url, parse_url, site_of
from crawlkit_browser.interception import Paused

# By origin: the names that were set, or with None removed.
StorageChanges = dict[str, dict[str, str | None]]

_BLANK_PATH = "/.crawlkit-storage"
_BLANK_PAGE = b'<link rel="icon" href="data:,">'  # Or Chromium would ask the site for an icon.
# The values travel as JSON, which keeps every name, even "__proto__".
_WRITE = """entries => {
    sessionStorage.clear();
    localStorage.clear();
    for (const [name, value] of JSON.parse(entries)) localStorage.setItem(name, value);
}"""
_READ = """origin => {
    if (window.origin !== origin) throw new Error("another origin is showing");
    sessionStorage.clear();
    const names = Array.from({length: localStorage.length}, (_, index) => localStorage.key(index));
    return JSON.stringify(names.map(name => [name, localStorage.getItem(name)]));
}"""


class TabStorage:
    """Knows what one browser context's local storage holds, to write it only when it must."""

    def __init__(self) -> None:
        self._known: dict[str, dict[str, str]] = {}  # An origin that is not here has nothing.
        self._unread: set[str] = set()  # Origins whose pages have run since they were last read.
        self._shown: list[str] = []  # The origins of the current request's pages, in order.

    async def restore(self, page: Page, origin: str, values: dict[str, str]) -> None:
        """Before a request: makes the origin's storage hold just these values."""
        self._shown = []
        if origin in self._unread or self._known.get(origin, {}) != values:
            await page.goto(origin + _BLANK_PATH)
            await page.evaluate(_WRITE, json.dumps(list(values.items())))
            self._known[origin] = values
            self._unread.discard(origin)

    def note_shown(self, url: Url) -> None:
        """Notes that a page is about to run, and so may change its origin's storage."""
        self._unread.add(url.origin)
        self._shown.append(url.origin)

    async def read_changes(self, page: Page, site: str, *, is_showing: bool) -> StorageChanges:
        """After a request: what its pages of this site have changed.

        `is_showing` says that the last of them is still there, and is not leaving.
        """
        changes: StorageChanges = {}
        for origin in dict.fromkeys(reversed(self._shown)):
            url = parse_url(origin)
            if url is None or site_of(url.hostname) != site:
                continue
            after = await _read_if_showing(page, origin) if is_showing else None
            if after is None:
                await page.goto(origin + _BLANK_PATH)
                after = await _read(page, origin)
            before = self._known.get(origin, {})
            names = before.keys() | after.keys()
            changes[origin] = {n: after.get(n) for n in names if after.get(n) != before.get(n)}
            self._known[origin] = after
            self._unread.discard(origin)
        return changes


async def _read(page: Page, origin: str) -> dict[str, str]:
    entries = json.loads(await page.evaluate(_READ, origin))
    return {_whole(name): _whole(value) for name, value in entries}


async def _read_if_showing(page: Page, origin: str) -> dict[str, str] | None:
    """None if the page is another origin's, or its scripts have redefined what we use."""
    try:
        return await _read(page, origin)
    except (Error, ValueError, TypeError, AttributeError):
        return None


async def answer_between_pages(paused: Paused) -> None:
    """Supplies the blank page, and refuses whatever a page that has been read still asks for."""
    if paused.url and paused.url.path == _BLANK_PATH and paused.is_request:
        await paused.give_body(_BLANK_PAGE, [(b"content-type", b"text/html")])
    else:
        await paused.fail()


def save_storage(call: Call, changes: StorageChanges) -> None:
    """Puts a page's changes into the jar."""
    for origin, values in changes.items():
        call.jar.change_local_storage(origin, values, time.time())


def _whole(text: str) -> str:
    """The text without lone surrogates, which JavaScript allows and the job cannot store."""
    return text.encode(errors="replace").decode()
