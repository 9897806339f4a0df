"""Turns a response's bytes into text."""

import re
from contextlib import suppress

from w3lib.encoding import html_to_unicode

_JSON_START = re.compile(rb'\s*[{\["]')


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
