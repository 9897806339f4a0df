"""Looks up a URL, as somebody typed it, among a job's requests, or finds URLs like it."""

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
from crawlkit.web.urls import Url, parse_url, url_key

MAX_VARIANTS = 20
# The tables know URLs only by their hashes, so similar URLs are sought in this many latest events.
_RECENT_EVENTS = 30_000
_MAX_SIMILAR = 5
# difflib is slow, so it compares only this many paths, and only their first characters.
_MAX_COMPARED = 200
_COMPARED_LENGTH = 200
# In "localhost:8000", what comes before the colon is no scheme.
HAS_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:(?!\d)", re.IGNORECASE)


@attrs.frozen
class SeenUrl:
    """One request for a URL. Others for the same URL differ in method, body or session."""

    url: str
    fingerprint: bytes
    entry: SeenEntry


@attrs.frozen
class Nearby:
    """What the recent log says of a URL that the tables do not know."""

    urls: list[str]  # Similar ones.
    # A redirect that is refused is recorded under the URL that it came from.
    refused_redirect: events.RequestDropped | None


def possible_urls(typed: str) -> list[Url]:
    """List the web URLs that a text may mean. With no scheme, it may be https or http."""
    if typed.startswith("/") and not typed.startswith("//"):  # A path alone.
        return []
    texts = [typed]
    if not HAS_SCHEME.match(typed):
        texts = [f"{scheme}://{typed.removeprefix('//')}" for scheme in ("https", "http")]
    return list(filter(None, map(parse_url, texts)))


def possible_keys(tables: Tables, url: Url) -> list[bytes]:
    """List the keys that the job may know a URL by: with its #/route, in a browser, or without."""
    ignored = tables.state.ignored_params
    keys = [url_key(url, ignored, with_route=True), url_key(url, ignored), url.key]
    return list(dict.fromkeys(keys))


async def look_up(store: JobReader, typed: str, printer: SafePrinter) -> list[SeenUrl]:
    """Find the requests for a URL. More than `MAX_VARIANTS` means that there are others."""
    found = await store.read(partial(requests_for, possible_urls(typed), typed))
    if found or MASK not in typed:
        return found
    # The URL was copied from our own redacted output, so look for one that prints the same.
    recent, _ = await _recent_urls(store)
    matching = [url for url in recent if MASK not in url and printer.hide(url) == typed]
    urls = list(filter(None, map(parse_url, matching[:MAX_VARIANTS])))
    return await store.read(partial(requests_for, urls, typed))


def requests_for(urls: list[Url], typed: str, tables: Tables) -> list[SeenUrl]:
    """Find the requests for any of these URLs, or for a link that was written as `typed`."""
    found = []
    for url in urls:
        for key in possible_keys(tables, url):
            rows = tables.scan(schema.SEEN, key, limit=MAX_VARIANTS + 1)
            found += [SeenUrl(url.bare, fingerprint, entry) for fingerprint, entry in rows]
            if rows:
                break
    # A link that is no web URL, such as mailto:, is known by a hash of its text.
    text_key = blake2b(typed.encode(errors="replace"), digest_size=15).digest()
    entry = tables.get(schema.SEEN, text_key)
    if entry:
        found.append(SeenUrl(typed, text_key, entry))
    return found


async def nearby(store: JobReader, typed: str) -> Nearby:
    """Find known URLs that resemble this one, and any redirect to it that was refused."""
    urls = possible_urls(typed)
    spellings = [text for url in urls for text in _other_spellings(url)]
    others = list(filter(None, map(parse_url, spellings)))
    similar = await store.read(
        lambda tables: [url.bare for url in others if tables.scan(schema.SEEN, url.key)]
    )
    recent, drops = await _recent_urls(store)
    similar += _similar(urls[0].bare if urls else typed, recent)
    openings = tuple(f"redirected to {url.text[:200]}: " for url in urls)
    refused = next((drop for drop in reversed(drops) if drop.detail.startswith(openings)), None)
    return Nearby(list(dict.fromkeys(similar))[:_MAX_SIMILAR], refused)


def _other_spellings(url: Url) -> Iterator[str]:
    """Vary a URL's scheme, www, final slash, query and letter case, as people often do."""
    path, mark, query = url.target.partition("?")
    has_www = url.host.startswith("www.")
    other_host = url.host.removeprefix("www.") if has_www else f"www.{url.host}"
    other_path = path.removesuffix("/") if path.endswith("/") else f"{path}/"
    targets = dict.fromkeys([url.target, other_path + mark + query, path, url.target.lower()])
    for scheme in ("https", "http"):
        for host in (url.host, other_host):
            yield from (f"{scheme}://{host}{target}" for target in targets)


async def _recent_urls(store: JobReader) -> tuple[list[str], list[events.RequestDropped]]:
    """Collect the URLs of the latest events, and the requests that were dropped among them."""
    urls: dict[str, None] = {}
    drops = []
    kinds = (events.RequestIssued, events.RequestDropped, events.RequestFailed, events.LinkDropped)
    async for batch in read_batches(store, max(store.head - _RECENT_EVENTS, 0), store.head, kinds):
        for event in batch:
            if isinstance(event, events.RequestEvent | events.LinkDropped):
                urls[event.url] = None
            if isinstance(event, events.RequestDropped):
                drops.append(event)
    return list(urls), drops


def _similar(wanted: str, urls: list[str]) -> list[str]:
    """List the URLs that contain the wanted text, and then those with nearly the same path."""
    address = wanted.partition("://")[2]
    text = unquote(address or wanted).lower()
    containing = sorted((url for url in urls if text in unquote(url).lower()), key=len)

    host, _, path = address.partition("/")
    path, origin = path[:_COMPARED_LENGTH], f"://{host}/"
    by_path = {url.partition(origin)[2][:_COMPARED_LENGTH]: url for url in urls if origin in url}
    # Comparing sets of letter pairs is cheap, and picks the paths that are worth giving to difflib.
    pairs = set(pairwise(path))
    likely = sorted(by_path, key=lambda other: len(pairs ^ set(pairwise(other))))
    close = difflib.get_close_matches(path, likely[:_MAX_COMPARED], _MAX_SIMILAR, cutoff=0.85)
    return [*containing[:_MAX_SIMILAR], *(by_path[other] for other in close)]
