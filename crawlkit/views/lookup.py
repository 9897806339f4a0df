"""From a URL as somebody typed it to what the job remembers, or to URLs like it."""

import difflib
import re
from collections.abc import Iterator
from functools import partial
from hashlib import blake2b
from itertools import pairwise
from urllib.parse import unquote

import attrs

from crawlkit.model import events, schema
from crawlkit.model.rows import SeenEntry
from crawlkit.rules.tables import Tables
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import read_batches
from crawlkit.text.redaction import MASK
from crawlkit.views.printer import SafePrinter
from crawlkit.web.urls import Url, parse_url

MAX_VARIANTS = 20
# A URL's hash leads to no similar URL, so those are looked for among this many latest events.
_RECENT_EVENTS = 30_000
_MAX_NEAR, _MAX_COMPARED, _COMPARED_LENGTH = 5, 200, 200
_HAS_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:(?!\d)", re.IGNORECASE)


@attrs.frozen
class SeenUrl:
    """One request for a URL. Others differ from it in method, body or session."""

    url: str
    fingerprint: bytes
    entry: SeenEntry


@attrs.frozen
class Nearby:
    urls: list[str]
    # A redirect that is refused is recorded under the URL that gave it.
    refused_redirect: events.RequestDropped | None


def possible_urls(typed: str) -> list[Url]:
    """The web URLs that the text may mean."""
    texts = [typed]
    if not _HAS_SCHEME.match(typed):
        texts = [f"{scheme}://{typed.removeprefix('//')}" for scheme in ("https", "http")]
    is_path = typed.startswith("/") and not typed.startswith("//")
    return [] if is_path else [url for text in texts if (url := parse_url(text))]


async def look_up(store: JobReader, typed: str, printer: SafePrinter) -> list[SeenUrl]:
    """More than `MAX_VARIANTS` means that there are others."""
    found = await store.read(partial(_seen_urls, possible_urls(typed), typed))
    if not found and MASK in typed:
        # It was copied from our own output.
        issued, _ = await _recent(store)
        same = [url for url in issued if MASK not in url and printer.hide(url) == typed]
        urls = [url for text in same[:MAX_VARIANTS] if (url := parse_url(text))]
        found = await store.read(partial(_seen_urls, urls, typed))
    return found


def _seen_urls(urls: list[Url], typed: str, tables: Tables) -> list[SeenUrl]:
    found = [
        SeenUrl(url.bare, key, known)
        for url in urls
        for key, known in tables.scan(schema.SEEN, url.key, limit=MAX_VARIANTS + 1)
    ]
    # A link that is no web URL, such as mailto:, is known by its text.
    key = blake2b(typed.encode(errors="replace"), digest_size=15).digest()
    if known := tables.get(schema.SEEN, key):
        found.append(SeenUrl(typed, key, known))
    return found


async def nearby(store: JobReader, typed: str) -> Nearby:
    urls = possible_urls(typed)
    respelt = [other for url in urls for text in _respellings(url) if (other := parse_url(text))]
    near = await store.read(
        lambda tables: [url.bare for url in respelt if tables.scan(schema.SEEN, url.key)]
    )
    recent, refusals = await _recent(store)
    wanted = urls[0].bare if urls else typed
    near += _similar(wanted, recent)
    openings = tuple(f"redirected to {url.text[:200]}: " for url in urls)
    refusal = next((e for e in reversed(refusals) if e.detail.startswith(openings)), None)
    return Nearby(list(dict.fromkeys(near))[:_MAX_NEAR], refusal)


def _respellings(url: Url) -> Iterator[str]:
    """The ways in which one page's address is most often written differently."""
    path, mark, query = url.target.partition("?")
    other_host = url.host.removeprefix("www.") if url.host[:4] == "www." else f"www.{url.host}"
    other_path = path.removesuffix("/") if path.endswith("/") else f"{path}/"
    targets = [url.target, other_path + mark + query, path, url.target.lower()]
    for scheme in ("https", "http"):
        for host in (url.host, other_host):
            yield from (f"{scheme}://{host}{target}" for target in dict.fromkeys(targets))


async def _recent(store: JobReader) -> tuple[list[str], list[events.RequestDropped]]:
    urls: dict[str, None] = {}
    refusals = []
    kinds = (events.RequestIssued, events.RequestDropped, events.RequestFailed, events.LinkDropped)
    async for batch in read_batches(store, max(store.head - _RECENT_EVENTS, 0), store.head, kinds):
        for event in batch:
            if isinstance(event, events.RequestEvent | events.LinkDropped):
                urls[event.url] = None
            if isinstance(event, events.RequestDropped):
                refusals.append(event)
    return list(urls), refusals


def _similar(wanted: str, urls: list[str]) -> list[str]:
    """Those that hold the text, then those whose path is nearly the same."""
    text = unquote(wanted.partition("://")[2] or wanted).lower()
    holding = sorted((url for url in urls if text in unquote(url).lower()), key=len)
    host, _, path = wanted.partition("://")[2].partition("/")
    origin = f"://{host}/"
    paths = {url.partition(origin)[2][:_COMPARED_LENGTH]: url for url in urls if origin in url}
    path = path[:_COMPARED_LENGTH]
    letters = set(pairwise(path))
    likely = sorted(paths, key=lambda other: len(letters ^ set(pairwise(other))))
    close = difflib.get_close_matches(path, likely[:_MAX_COMPARED], _MAX_NEAR, cutoff=0.85)
    return [*holding[:_MAX_NEAR], *(paths[other] for other in close)]


readings = possible_urls
