"""What a response holds: its Content-Type, its text, and whether that is XML."""

import re
from contextlib import suppress

from w3lib.encoding import html_to_unicode

from crawlkit.web.headers import RawHeaders

_LIST_ITEM = re.compile(r'(?:"[^"]*"|[^,])+')
_CHARSET = re.compile(r";\s*charset=[^;]+", re.IGNORECASE)
_JSON_START = re.compile(rb'\s*[{\["]')
_XML_TYPE = re.compile(r"[^;]*[/+]xml\b", re.IGNORECASE)
# The first element's name, or the doctype's, after any declaration and comments.
_ROOT_NAME = re.compile(
    r"(?>\s+|<\?[^>]*>|<!--.*?-->)*+<(?:!doctype\s+)?([\w:.-]+)", re.DOTALL | re.IGNORECASE
)
_FEED_ROOTS = frozenset({"rss", "feed", "urlset", "sitemapindex", "rdf:rdf"})
_SNIFFED_LENGTH = 16_384


def content_type(headers: RawHeaders) -> str:
    """Returns the Content-Type that a browser would use, or "" if there is none.

    As in the Fetch standard, the last one wins. It keeps an earlier one's charset if it names the
    same type and has no charset of its own.
    """
    joined = b",".join([value for name, value in headers if name == b"content-type"])
    text = joined.decode("latin-1")
    if "," not in text:
        return text
    chosen = ""
    for item in _LIST_ITEM.findall(text):
        media_type = _without_parameters(item)
        if "/" not in media_type or media_type == "*/*":
            continue
        earlier_charset = _CHARSET.search(chosen)
        same_type = media_type == _without_parameters(chosen)
        chosen = item.strip()
        if same_type and earlier_charset and not _CHARSET.search(chosen):
            chosen += earlier_charset[0]
    return chosen


def _without_parameters(label: str) -> str:
    return label.partition(";")[0].strip().lower()


def decode_body(
    body: bytes, content_type: str, url: str, forced_encoding: str | None = None
) -> tuple[str, str]:
    """Returns the encoding and the text, chosen as a browser would choose them."""
    label = f"text/html; charset={forced_encoding}" if forced_encoding else content_type
    labelled_json = "json" in content_type.lower()
    if labelled_json or _JSON_START.match(body):
        # Servers often send UTF-8 JSON under their default label, such as ISO-8859-1. An ASCII
        # body proves nothing: it may be ISO-2022-JP.
        with suppress(UnicodeDecodeError):
            if not body.isascii():
                return "utf-8", body.decode("utf-8-sig")
    if labelled_json:
        # A charset in the label comes first and wins. This one overrides a <meta> in a string.
        label += "; charset=utf-8"
    if body[-5:].lower() == b"<meta":
        # w3lib panics on a page that is cut off exactly here.
        encoding, text = html_to_unicode(label, body + b" ", url=url)
        return encoding, text.removesuffix(" ")
    return html_to_unicode(label, body, url=url)


def root_name(text: str) -> str:
    """Returns the name of a document's first element or doctype, in lower case, or ""."""
    match = _ROOT_NAME.match(text, 0, _SNIFFED_LENGTH)
    return match[1].lower() if match else ""


def is_xml(text: str, label: str) -> bool:
    """Returns whether a document with this Content-Type is to be parsed as XML.

    A root of `<html>` is always HTML, and a feed's or sitemap's root is always XML, because
    servers often mislabel both.
    """
    root = root_name(text)
    if root == "html":
        return False
    if root in _FEED_ROOTS or _XML_TYPE.match(label):
        return True
    return text.startswith("<?xml") and "html" not in label.lower()
