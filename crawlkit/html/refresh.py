"""Finds where a `Refresh` header or `<meta http-equiv=refresh>` redirects a page."""

import re

from crawlkit.html.decoding import content_type, decode_body
from crawlkit.web.headers import RawHeaders, header, media_type
from crawlkit.web.urls import Url, parse_url

MAX_DELAY = 5  # Seconds. A page that waits for longer is there to be read.

# A longer page could have too many tags to parse, and this runs outside any callback.
_MAX_PARSED_LENGTH = 1_000_000
_HTML_TYPES = ("text/html", "application/xhtml+xml", "")
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
# It starts at the hyphen of "http-equiv", which has no letter case, so the search can skip to it.
_REFRESH_ATTRIBUTE = re.compile(rb"""-(?i:equiv\s*=\s*["']?refresh)""")
_META = "meta[http-equiv=refresh i][content]:not(noscript *)"
# The HTML standard's "shared declarative refresh steps".
_DIRECTIVE = re.compile(
    r"\s*(?=[\d.])(?P<seconds>\d{0,9})[\d.]*+"
    r"(?:$|(?=[\s;,])\s*[;,]?\s*(?:url\s*=\s*)?"
    r"""(?:'(?P<single>[^']*)|"(?P<double>[^"]*)|(?P<bare>.*)))""",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)


def refresh_target(
    url: Url, headers: RawHeaders, body: bytes, encoding: str | None = None
) -> Url | None:
    """Returns the other page that a response promptly refreshes to, if there is one.

    `encoding` is the spider's setting. The body is parsed only if it seems to have such a tag.
    """
    directives = []
    value = header(headers, b"refresh")
    if value is not None:
        directives.append((value.decode("utf-8", "replace"), url.bare, "utf-8"))
    if media_type(headers) in _HTML_TYPES and _may_refresh(body):
        from crawlkit.html.document import HtmlDocument  # Slow to import, and seldom needed.

        encoding, text = decode_body(body, content_type(headers), url.bare, encoding)
        page = HtmlDocument(text[:_MAX_PARSED_LENGTH], url.bare, encoding)
        base = page.links.base
        directives += [(tag.attr("content") or "", base, encoding) for tag in page.select(_META)]

    # Like Chromium, obey the soonest: a page may both reload after a while and redirect at once.
    targets = []
    for content, base, link_encoding in directives:
        match = _DIRECTIVE.match(content)
        if match is None or int(match["seconds"] or 0) > MAX_DELAY:
            continue
        link = (match["single"] or match["double"] or match["bare"] or "").strip()
        target = parse_url(link, base, link_encoding) if link else None
        if target is not None and target.key != url.key:
            targets.append((int(match["seconds"] or 0), target))
    # A download's refresh leads to a "thank you" page, but it is the file that is wanted.
    if not targets or _is_download(headers, body):
        return None
    return min(targets, key=lambda pair: pair[0])[1]


def _is_download(headers: RawHeaders, body: bytes) -> bool:
    is_attachment = (header(headers, b"content-disposition") or b"").lower().startswith(b"attach")
    return is_attachment or (bool(body) and media_type(headers) not in (*_HTML_TYPES, "text/plain"))


def _may_refresh(body: bytes) -> bool:
    return body.startswith(_UTF16_MARKS) or _REFRESH_ATTRIBUTE.search(body) is not None
