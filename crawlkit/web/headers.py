"""HTTP headers as they are received and stored."""

RawHeaders = list[tuple[bytes, bytes]]


def header(headers: RawHeaders, name: bytes) -> bytes | None:
    """The first value under a name. Raw headers' names are in lower case."""
    for key, value in headers:
        if key == name:
            return value
    return None
