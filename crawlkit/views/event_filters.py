"""Selects and follows the events that `log` shows."""

import difflib
from collections.abc import AsyncIterator, Callable, Sequence
from urllib.parse import unquote

import trio

from crawlkit.model import events
from crawlkit.model.errors import UsageError
from crawlkit.model.events import Event
from crawlkit.store.codec import KINDS
from crawlkit.store.interfaces import JobReader, Kinds

_POLL_SECONDS = 0.2


def kinds_named(texts: Sequence[str]) -> list[type[Event]]:
    """Read the values of --kind, each of which may list several names with commas."""
    names = [name for text in texts for name in text.split(",") if name.strip()]
    return [kind for name in names for kind in _kinds_matching(name)]


def _kinds_matching(name: str) -> list[type[Event]]:
    """Find the kind with this name, or else those whose names contain it, in any letter case."""
    word = "".join(filter(str.isalpha, name.lower()))
    concrete = {key: kind for key, kind in KINDS.items() if not _is_base_class(kind)}
    exact = [kind for key, kind in KINDS.items() if key.lower() == word]
    containing = [kind for key, kind in concrete.items() if word and word in key.lower()]
    if exact or containing:
        return exact or containing
    nearest = difflib.get_close_matches(name, concrete, 1)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    raise UsageError(
        f"There is no kind of event {name!r}.{hint} The kinds are: {', '.join(concrete)}."
    )


def _is_base_class(kind: type[Event]) -> bool:
    return any(other is not kind and issubclass(other, kind) for other in KINDS.values())


async def stream(
    store: JobReader, after: int, until: int | None, kinds: Kinds, *, on_idle: Callable[[], None]
) -> AsyncIterator[list[Event]]:
    """Give the events in `after < seq <= until`, in batches.

    If `until` is None, it calls `on_idle` at the end of the log, and waits for more events.
    """
    while until is None or after < min(until, store.head):
        if after >= store.head:
            on_idle()
            await trio.sleep(_POLL_SECONDS)
            await store.refresh()
            continue
        batch, after = await store.events(after, kinds)
        yield [event for event in batch if until is None or event.seq <= until]
        await trio.lowlevel.checkpoint()


class UrlFilter:
    """Selects the events whose URL contains a text. It must be given the events in order.

    An item has no URL, so it is selected if its request is.
    """

    # The filter learns from these, so they must be read even if they are not shown.
    NEEDED_KINDS = (events.RequestEvent, events.Replayed, events.RunJudged, events.SpiderStarted)

    def __init__(self, store: JobReader, text: str) -> None:
        self._store = store
        self._text = unquote(text.partition("#")[0] or text)
        self._open_requests: set[int] = set()  # The selected ones that have not ended.
        # Published items may come long after their requests have ended.
        self._items_are_late = False

    async def passes(self, event: Event) -> bool:
        is_published_late = isinstance(event, events.ItemEmitted) and event.announced
        if is_published_late or isinstance(event, events.Replayed | events.RunJudged):
            self._items_are_late = True
        elif isinstance(event, events.SpiderStarted):
            self._items_are_late = False
        if isinstance(event, events.ItemEvent | events.ItemStaged | events.ItemDropped):
            return await self._is_selected(event.request)
        if not self._matches(event):
            return False
        if isinstance(event, events.Attempted) and not isinstance(event, events.Requeued):
            self._open_requests.discard(event.queued.id)
        elif isinstance(event, events.RequestEvent):
            self._open_requests.add(event.queued.id)
        return True

    async def _is_selected(self, request: int) -> bool:
        if request in self._open_requests or not self._items_are_late:
            return request in self._open_requests
        issued = await self._store.event(request) if request else None
        return issued is not None and self._matches(issued)

    def _matches(self, event: Event) -> bool:
        return any(self._text in unquote(url) for url in _urls_in(event))


def _urls_in(event: Event) -> list[str]:
    """List the URLs, or else the origin or host, that an event is about."""
    if not isinstance(event, events.RequestEvent):
        return [getattr(event, name) for name in ("url", "origin", "host") if hasattr(event, name)]
    urls = [event.queued.spec.url, event.url]
    if isinstance(event, events.RequestRedirected):
        urls.append(event.then.current.url)
    elif isinstance(event, events.RequestDropped) and "://" in event.detail:
        urls.append(event.detail)
    return urls
