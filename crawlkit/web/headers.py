"""HTTP headers as they are received and stored."""

from base64 import b64encode

RawHeaders = list[tuple[bytes, bytes]]

REDIRECT_STATUSES = frozenset({301, 302, 303, 307, 308})


def header(headers: RawHeaders, name: bytes) -> bytes | None:
    """The first value under a name. Raw headers' names are in lower case."""
    for key, value in headers:
        if key == name:
            return value
    return None


def media_type(headers: RawHeaders) -> str:
    """The type in the last Content-Type header, in lower case and without its parameters."""
    for name, value in reversed(headers):
        if name == b"content-type":
            return value.partition(b";")[0].strip().lower().decode("latin-1")
    return ""


def is_redirect(status: int, headers: RawHeaders) -> bool:
    """Whether a response sends the client on to another URL."""
    return status in REDIRECT_STATUSES and bool(header(headers, b"location"))


def basic_authorization(login: bytes) -> bytes:
    """The value of an Authorization header for a `user:password`. The password may be left out."""
    return b"Basic " + b64encode(login if b":" in login else login + b":")
