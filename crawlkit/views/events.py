"""Events as `log` shows them.

A field is shown only if its type is known here, so that a new kind of event cannot leak raw data.
"""

import difflib
from collections.abc import AsyncIterator, Callable, Sequence
from urllib.parse import unquote

import msgspec
import trio

from crawlkit.model import events
from crawlkit.model.errors import UsageError
from crawlkit.model.events import Event
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.rows import Health, Invocation, RedirectTarget, Walk
from crawlkit.model.values import unpack
from crawlkit.store.codec import KINDS
from crawlkit.store.interfaces import JobReader, Kinds
from crawlkit.text.redaction import MASK
from crawlkit.views.printer import SafePrinter, iso_time, local_time, one_line
from crawlkit.web.headers import header

Fields = dict[str, object]

_POLL_SECONDS = 0.2
_SECRET_SETTINGS = ("headers", "proxies")
# What a line of text leaves to `--json`, what it shows with no name, and how much of each value.
_QUIET = frozenset(
    {"seq", "kind", "at", "time", "sent", "headers", "meta", "traceback", "type", "referer"}
)
_BARE = ("status", "method", "url")
_VALUE_LENGTH = 300


def kinds_named(names: Sequence[str]) -> list[type[Event]]:
    """Any letter case will do, and so will a name's end alone, such as `failed`."""
    concrete = {name: kind for name, kind in KINDS.items() if not _is_base(kind)}
    found: list[type[Event]] = []
    for name in (part for text in names for part in text.split(",") if part.strip()):
        word = "".join(filter(str.isalpha, name.lower()))
        exact = [kind for key, kind in KINDS.items() if key.lower() == word]
        matching = exact or [k for key, k in concrete.items() if word and word in key.lower()]
        if not matching:
            nearest = difflib.get_close_matches(name, concrete, 1)
            hint = f" Did you mean {nearest[0]}?" if nearest else ""
            raise UsageError(
                f"There is no kind of event {name!r}.{hint} The kinds are: {', '.join(concrete)}."
            )
        found += matching
    return found


def _is_base(kind: type[Event]) -> bool:
    return any(other is not kind and issubclass(other, kind) for other in KINDS.values())


async def stream(
    store: JobReader, after: int, until: int | None, kinds: Kinds, *, on_idle: Callable[[], None]
) -> AsyncIterator[list[Event]]:
    """With no `until`, it calls `on_idle` at the log's end, and waits for more."""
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
    """Give it the events in order. An item has no URL, so it goes by its request's."""

    def __init__(self, store: JobReader, text: str) -> None:
        self._store = store
        self._text = unquote(text.partition("#")[0] or text)
        self._open: set[int] = set()
        self._replayed = False  # Items now come long after their requests have ended.

    async def passes(self, event: Event) -> bool:
        if isinstance(event, events.Replayed | events.SpiderStarted):
            self._replayed = isinstance(event, events.Replayed)
        if isinstance(event, events.ItemEvent | events.ItemDropped):
            if not self._replayed:
                return event.request in self._open
            issued = await self._store.event(event.request) if event.request else None
            return issued is not None and self._matches(issued)
        if not self._matches(event):
            return False
        if isinstance(event, events.RequestEvent):
            ends = isinstance(event, events.Attempted) and not isinstance(event, events.Requeued)
            (self._open.discard if ends else self._open.add)(event.queued.id)
        return True

    def _matches(self, event: Event) -> bool:
        return any(self._text in unquote(url) for url in _urls_in(event))


def _urls_in(event: Event) -> list[str]:
    if isinstance(event, events.RequestEvent):
        urls = [event.queued.spec.url, event.url]
        if isinstance(event, events.RequestRedirected):
            urls.append(event.then.current.url)
        elif isinstance(event, events.RequestDropped) and "://" in event.detail:
            urls.append(event.detail)
        return urls
    return [text for name in ("url", "origin", "host") if (text := getattr(event, name, ""))]


def event_fields(event: Event, printer: SafePrinter) -> Fields:
    fields: Fields = {"seq": event.seq, "kind": type(event).__name__, "time": iso_time(event.at)}
    for field in msgspec.structs.fields(event):
        if field.name not in events.HIDDEN_FIELDS:
            fields.update(_shown(field.encode_name, getattr(event, field.name), printer))
    if isinstance(event, events.ItemEvent):
        fields["item"] = printer.value(event.item)
    elif isinstance(event, events.RequestRedirected):
        fields["to"] = event.then.current.url
    elif isinstance(event, events.RobotsRead):
        fields["text"] = f"<{len(event.text):,} characters>"
    return fields


def _shown(name: str, value: object, printer: SafePrinter) -> Fields:
    match value:
        case str() | int() | float():
            return {name: value}
        case dict() if all(isinstance(k, str) and isinstance(n, int) for k, n in value.items()):
            return {name: value}
        case QueuedRequest() if name == "task":
            return _task_fields(value, printer)
        case StoredPage():
            kind = (header(value.headers, b"content-type") or b"").decode("latin-1")
            return {"status": value.status, "size": value.size, "type": kind}
        case Invocation():
            return _invocation_fields(value)
        case Health():
            until = iso_time(value.paused_until) if value.paused_until else None
            troubles = {
                "streak": len(value.consecutive_failures),
                "probes": value.probes,
                "paused_until": until,
            }
            return {"down": value.down, "cause": value.cause, **troubles}
        case Walk():
            return {"url": value.template.spec.url, "hit": value.hit, "issued": value.issued}
        case RedirectTarget():
            return {
                "url": value.queued.current.url,
                "request": value.queued.id,
                "shared": value.shared,
            }
    return {}


def _task_fields(queued: QueuedRequest, printer: SafePrinter) -> Fields:
    spec = queued.current
    optional = {
        "asked": queued.redirect_target and queued.spec.url,
        "sid": spec.sid,
        "referer": spec.referer,
        "priority": spec.priority,
        "once": spec.once,
        "dont_filter": spec.dont_filter,
        "published": spec.published,
        "proxy": spec.proxy and MASK,
        # Any header may be a site's own kind of password.
        "headers": {name: MASK for name, _ in spec.headers},
        "body": spec.body and MASK,
        "meta": spec.meta and printer.value(unpack(spec.meta)),
    }
    return {
        "method": spec.method,
        "url": spec.url,
        "request": queued.id,
        "parent": queued.parent,
        "depth": queued.depth,
        "callback": spec.callback,
        **{name: value for name, value in optional.items() if value},
    }


def _invocation_fields(invocation: Invocation) -> Fields:
    return {
        "name": invocation.name,
        "arguments": dict.fromkeys(invocation.arguments, MASK),
        "settings": {
            name: MASK if name in _SECRET_SETTINGS or name in invocation.arguments else text
            for name, text in invocation.overrides.items()
        },
        "plugins": invocation.plugins,
    }


def event_line(event: Event, printer: SafePrinter) -> str:
    fields = event_fields(event, printer)
    if not isinstance(event, events.RequestIssued | events.LinkDropped):
        for name in ("parent", "depth", "callback"):
            fields.pop(name, None)
    bare = [str(value) for name in _BARE if (value := fields.pop(name, 0)) and value != "GET"]
    named = [
        f"{name}={_spelt(value, printer)}"
        for name, value in fields.items()
        if value and name not in _QUIET
    ]
    head = f"{event.seq:>7}  {local_time(event.at)}  {type(event).__name__:17}"
    return " ".join([head, *map(printer.text, bare), *named]).rstrip()


def _spelt(value: object, printer: SafePrinter) -> str:
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, str) and " " not in value:
        return printer.text(value, _VALUE_LENGTH)
    return printer.text(one_line(printer.hidden(value)), _VALUE_LENGTH)
