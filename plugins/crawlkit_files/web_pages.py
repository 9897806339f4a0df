"""Recognising a web page that came in place of a file, such as a login form or an error page."""

import codecs
import re

from crawlkit.extend.sessions import RawHeaders, header, media_type

# How many of a body's first bytes `is_web_page` needs.
SAMPLE_SIZE = 1024

_DOCUMENT_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*|<!--.*?-->\s*){0,4}"
    rb"<(?:!doctype html|html|head|body)(?![\w:.-])",
    re.IGNORECASE | re.DOTALL,
)
_COMMON_TAG = re.compile(rb"<(?:html|head|body|title|meta|script|div|p|h1|a|form)[\s>]", re.I)
# A PDF's first kilobyte can be all text.
_BINARY = re.compile(rb"\A\s*%PDF-|[\0-\x08\x0e-\x1a]")


def is_web_page(headers: RawHeaders, sample: bytes) -> bool:
    """Whether a response is HTML, by its label or by its first bytes."""
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        sample = sample.decode("utf-16", errors="replace").encode()
    if _DOCUMENT_START.match(sample):
        return True
    if media_type(headers) not in ("text/html", "application/xhtml+xml"):
        return False
    # A download script that sets no type is labelled text/html by its server.
    if _BINARY.search(sample):
        return False
    disposition = (header(headers, b"content-disposition") or b"").lower()
    if disposition.startswith(b"attachment"):
        return bool(_COMMON_TAG.search(sample))
    return True
