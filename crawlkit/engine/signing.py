"""Adds to a page's result the signatures that the trap and copy rules compare."""

import re
from collections.abc import Sequence
from hashlib import blake2b

from msgspec.structs import replace

from crawlkit.model.errors import CrawlkitError
from crawlkit.model.queued import QueuedRequest, final_fingerprint
from crawlkit.model.request import NO_CALLBACK, SITEMAP_CALLBACK
from crawlkit.model.results import Parsed
from crawlkit.model.rows import PreparedItem
from crawlkit.model.settings import Settings
from crawlkit.model.signatures import PASSAGE_HASH_SIZE, ItemsSignature, PageSignature
from crawlkit.model.values import digest, unpack
from crawlkit.rules.fetching import scope
from crawlkit.rules.fetching.traps import family_of
from crawlkit.spider.response import Response
from crawlkit.web.headers import media_type
from crawlkit.web.urls import parse_url, split_url

# A larger body is compared byte for byte, and of more passages the surplus count as one.
_MAX_READ_BYTES = 2**20
_MAX_PASSAGES = 500
_SHORT_TEXT = 500  # A page with more has more than a title, and need not be rendered to know it.
# An image in Markdown, which stays, or the target of a link.
_LINK_TARGET = re.compile(r"(!\[[^\[\]]*\]\([^\s()]*\))|\]\([^\s()]*\)")
_TABLE = re.compile(r"^(?:\|.*\n?)+", re.MULTILINE)

# How a spider that only warns of traps chooses pages.
_FIRST_GAP, _LONGEST_GAP, _GAP_GROWTH = 31, 500, 1.2
_SUSPICIOUS_DEPTH = 10
_PAGES_AFTER_A_REPEAT = 40
_MAX_EXTRA_PAGES = 500
_MAX_REMEMBERED_PASSAGES = 100_000


class Signer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sampler = _Sampler()

    def sign(self, queued: QueuedRequest, response: Response, parsed: Parsed) -> Parsed:
        """Return the result with its signatures, and without items that are to be dropped."""
        settings, items, drop_reason = self._settings, parsed.items, parsed.drop_reason
        if parsed.again or queued.spec.callback in (NO_CALLBACK, SITEMAP_CALLBACK):
            return parsed
        if settings.include_url_regex and not scope.is_included(queued.url, settings):
            parsed = parsed.without_items(scope.NOT_INCLUDED)
        elif drop_reason:
            parsed = parsed.without_items(drop_reason)

        if settings.skip_copies and items and scope.NOT_INCLUDED not in parsed.dropped_items:
            page = b"".join(item.key for item in items)
            signature = ItemsSignature(
                text=_text_hash(items, response, settings),
                page=digest(page or final_fingerprint(queued) or queued.fingerprint),
                dropped=items if drop_reason else (),
            )
            parsed = replace(parsed, items_signature=signature)
        if settings.stop_at_traps:
            return replace(parsed, signature=_page_signature(queued, response, parsed))
        if self._sampler.wants(queued, parsed):
            sample = _page_signature(queued, response, parsed)
            self._sampler.note(sample.passages, queued, parsed)
            return replace(parsed, signature=sample)
        return parsed


class _Sampler:
    """Chooses the pages to sign in a spider that only warns of traps, which is to cost under 1%.

    It takes one page in hundreds, and starts with more if URLs have queries or lie deep, as most
    traps' do. A trap soon makes up most of a crawl, so two of those pages will be equal. It then
    takes every page for a while, for the rule to judge.
    """

    def __init__(self) -> None:
        self._pages = 0
        self._sampled_at = 0
        self._gap: float = _FIRST_GAP
        self._alert_until = 0
        self._extra_pages = _MAX_EXTRA_PAGES  # Bounds the cost on a site that has many repeats.
        self._passages: set[bytes] = set()

    def wants(self, queued: QueuedRequest, parsed: Parsed) -> bool:
        self._pages += 1
        if self._pages <= self._alert_until and self._extra_pages:
            self._extra_pages -= 1
            return True
        if self._pages % _FIRST_GAP:
            return False
        is_suspicious = "?" in queued.spec.url or queued.depth >= _SUSPICIOUS_DEPTH
        gap = self._gap if is_suspicious else _LONGEST_GAP
        if self._pages - self._sampled_at < gap or not _links_to_own_family(queued, parsed):
            return False
        self._sampled_at = self._pages
        self._gap = min(self._gap * _GAP_GROWTH, _LONGEST_GAP)
        self._extra_pages = min(self._extra_pages + 1, _MAX_EXTRA_PAGES)
        return True

    def note(self, passages: Sequence[bytes], queued: QueuedRequest, parsed: Parsed) -> None:
        if self._passages.issuperset(passages) and _links_to_own_family(queued, parsed):
            self._alert_until = self._pages + _PAGES_AFTER_A_REPEAT
        if len(self._passages) > _MAX_REMEMBERED_PASSAGES:
            self._passages.clear()
        self._passages.update(passages)


def _links_to_own_family(queued: QueuedRequest, parsed: Parsed) -> bool:
    family = family_of(split_url(queued.spec.url))
    urls = (split_url(link.spec.url) for link in parsed.links if not link.drop_reason)
    return any(family_of(url) == family for url in urls)


def _text_hash(items: Sequence[PreparedItem], response: Response, settings: Settings) -> bytes:
    """A hash of what the items of a page and of its copies have in common."""
    left_out = {*settings.item_key, *settings.volatile_fields}
    kept = [
        (name, _comparable(value) if isinstance(value, str) else value)
        for item in items
        for name, value in unpack(item.data).items()
        if value != response.url and (name not in left_out or _is_own_key(name, value, settings))
    ]
    from crawlkit.spider.aliases import embedded_media  # Slow to import.

    return digest([*kept, *embedded_media(response)])


def _comparable(text: str) -> str:
    """A text without its links' targets, and with each Markdown table's rows in one order."""
    text = _LINK_TARGET.sub(r"\1", text)
    return _TABLE.sub(lambda table: "".join(sorted(table[0].splitlines())), text)


def _is_own_key(name: str, value: object, settings: Settings) -> bool:
    """Whether a field is a key that the page gave, such as a product's code, and not its URL."""
    return name in settings.item_key and not str(value).startswith(("http://", "https://"))


def _page_signature(queued: QueuedRequest, response: Response, parsed: Parsed) -> PageSignature:
    passages = sorted({_hash(passage) for passage in _passages(queued, response)})
    if len(passages) > _MAX_PASSAGES:
        passages[_MAX_PASSAGES:] = [_hash(b"".join(passages[_MAX_PASSAGES:]))]
    links = {
        link.fingerprint[:PASSAGE_HASH_SIZE]: link.spec.url
        for link in parsed.links
        if not link.drop_reason
    }
    return PageSignature(passages, links, _hash(b"".join([*passages, *sorted(links)])))


def _passages(queued: QueuedRequest, response: Response) -> list[bytes]:
    label = media_type(response.raw_headers) or "text/html"
    is_text = any(kind in label for kind in ("text/", "json", "xml"))
    if not is_text or len(response.body) > _MAX_READ_BYTES:
        return [response.body]

    from crawlkit.html.passages import passages_in, url_tokens, without  # Slow to import.

    said_by_url = url_tokens(queued.url.target + queued.url.route)
    if "html" not in label:
        return [without(response.text, said_by_url).encode()]
    try:
        main = response.main_content()
    except (CrawlkitError, ValueError):  # It is past a parser's limit, and no callback read it.
        return [response.body]

    def is_own_family(href: str) -> bool:
        url = parse_url(response.urljoin(href))
        return url is not None and family_of(url) == family_of(queued.url)

    title = response.css("title::text").get("")
    texts = passages_in(main.node, title, said_by_url, is_own_family)
    if sum(map(len, texts)) < _SHORT_TEXT and not main.get_text():
        # A spider may read such a page's data from its scripts.
        texts.append(without(" ".join(response.css("script::text").getall()), said_by_url))
    return [text.encode() for text in texts]


def _hash(data: bytes) -> bytes:
    return blake2b(data, digest_size=PASSAGE_HASH_SIZE).digest()
