"""Local storage, from the job's jar into a tab, and what changed there back again."""

import json
import time
from collections import defaultdict
from functools import partial
from typing import Any

from playwright.async_api import CDPSession

from crawlkit.extend.sessions import Call, parse_url, site_of

# The DevTools protocol can write only to an origin that is already showing, which is too late.
_RESTORE = """if (window === top && location.origin === %s) {
    sessionStorage.clear();
    localStorage.clear();
    for (const [name, value] of %s) localStorage.setItem(name, value);
}"""
_EVENTS = ("ItemAdded", "ItemUpdated", "ItemRemoved", "ItemsCleared")


class TabStorage:
    """A copy of one tab's local storage, which Chromium's events keep current.

    Reading the page at the end would miss a token that it stores just before it leaves.
    """

    def __init__(self) -> None:
        self._values: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._at_start: dict[str, dict[str, str]] = {}
        # Origins that the page wrote to. If it never starts, as after a redirect, there are none.
        self._touched: set[str] = set()
        self._origins_with_session_storage: set[str] = set()
        self._script_id: str | None = None

    async def watch(self, devtools: CDPSession) -> None:
        self._devtools = devtools
        self._script_id = None
        for event in _EVENTS:
            devtools.on(f"DOMStorage.domStorage{event}", partial(self._note, event))
        await devtools.send("DOMStorage.enable")

    async def begin_page(self, origin: str, wanted: dict[str, str]) -> None:
        """Arranges for the next page to start with these values, and with no session storage."""
        await self.stop_restoring()
        self._at_start = {other: dict(values) for other, values in self._values.items()}
        self._at_start[origin] = wanted
        self._touched = set()
        if self._values[origin] != wanted or origin in self._origins_with_session_storage:
            source = _RESTORE % (json.dumps(origin), json.dumps(list(wanted.items())))
            script = {"source": source}
            added = await self._devtools.send("Page.addScriptToEvaluateOnNewDocument", script)
            self._script_id = added["identifier"]

    async def stop_restoring(self) -> None:
        """Call this before a page goes on to another, which must see what the first has stored."""
        script_id, self._script_id = self._script_id, None
        if script_id:
            script = {"identifier": script_id}
            await self._devtools.send("Page.removeScriptToEvaluateOnNewDocument", script)

    def changes(self) -> dict[str, dict[str, str | None]]:
        """By origin, what the page has set since `begin_page`, or with None removed."""
        changes = {}
        for origin in self._touched:
            before, after = self._at_start.get(origin, {}), self._values[origin]
            names = before.keys() | after.keys()
            changes[origin] = {n: after.get(n) for n in names if after.get(n) != before.get(n)}
        return changes

    def _note(self, kind: str, event: dict[str, Any]) -> None:
        storage = event["storageId"]
        if "^" in storage.get("storageKey", ""):  # A third party's frame has storage of its own.
            return
        origin = storage["securityOrigin"]
        if not storage["isLocalStorage"]:
            self._origins_with_session_storage.add(origin)
            return
        self._touched.add(origin)
        if kind == "ItemsCleared":
            self._values[origin].clear()
        elif kind == "ItemRemoved":
            self._values[origin].pop(_whole(event["key"]), None)
        else:
            self._values[origin][_whole(event["key"])] = _whole(event["newValue"])


def save_storage(call: Call, storage: TabStorage) -> None:
    """Puts the page's changes into the jar, for the origins of the request's own site."""
    for origin, changes in storage.changes().items():
        url = parse_url(origin)
        if url and site_of(url.hostname) == site_of(call.url.hostname):
            call.jar.change_local_storage(url.origin, changes, time.time())


def _whole(text: str) -> str:
    """The text without lone surrogates, which JavaScript allows and the job cannot store."""
    return text.encode(errors="replace").decode()
