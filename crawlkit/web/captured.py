"""A response that a page's script received, as it is stored with that page."""

from crawlkit.web.headers import RawHeaders
from crawlkit.web.record import Record


class CapturedResponse(Record, frozen=True):
    """The answer to one XHR or fetch request."""

    url: str
    method: str
    status: int
    headers: RawHeaders  # Names in lower case, and no Set-Cookie.
    body: bytes  # Decompressed.
