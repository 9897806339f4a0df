"""What kind of document a response holds, by its Content-Type and its first characters."""

import re

from crawlkit.web.headers import RawHeaders

_LIST_ITEM = re.compile(r'(?:"[^"]*"|[^,])+')
_CHARSET = re.compile(r";\s*charset=[^;]+", re.IGNORECASE)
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


def is_xml(text: str, label: str) -> bool:
    """Returns whether a document with this Content-Type is to be parsed as XML.

    A root of `<html>` is always HTML, and a feed's or sitemap's root is always XML, because
    servers often mislabel both.
    """
    match = _ROOT_NAME.match(text, 0, _SNIFFED_LENGTH)
    root_name = match[1].lower() if match else ""
    if root_name == "html":
        return False
    if root_name in _FEED_ROOTS or _XML_TYPE.match(label):
        return True
    return text.startswith("<?xml") and "html" not in label.lower()
