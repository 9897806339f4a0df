"""Encodes a form's entries as a browser does, in each of the three `enctype`s."""

import mimetypes
import re
from collections.abc import Sequence
from hashlib import blake2b
from urllib.parse import quote_plus

import attrs

URLENCODED = "application/x-www-form-urlencoded"
_MULTIPART = "multipart/form-data"
_PLAIN = "text/plain"

LINE_BREAK = re.compile(r"\r\n?|\n")
# Python's names for the encodings whose names in the Encoding Standard differ by more than case.
_WEB_NAMES = {
    "cp866": "IBM866",
    "cp932": "Shift_JIS",
    "cp949": "EUC-KR",
    "cp950": "Big5",
    "gb18030": "gb18030",
}


@attrs.frozen
class Upload:
    """A file in a form. The default is what a browser sends when none was chosen."""

    name: str = ""
    content: bytes = b""


FormEntry = tuple[str, str | Upload]


def encode_entries(entries: Sequence[FormEntry], enctype: str, encoding: str) -> tuple[str, bytes]:
    """Returns the Content-Type and the body. An unknown `enctype` means the URL-encoded one."""
    if enctype == _MULTIPART:
        return _multipart(entries, encoding)
    if enctype == _PLAIN:
        lines = "".join(f"{name}={_as_text(value)}\n" for name, value in entries)
        return _PLAIN, _to_bytes(lines, encoding)
    return URLENCODED, _urlencoded(entries, encoding)


def web_name(encoding: str) -> str:
    """Returns the Encoding Standard's name for a Python codec, as a `_charset_` field sends it."""
    if encoding in _WEB_NAMES:
        return _WEB_NAMES[encoding]
    return encoding.upper().replace("_", "-").replace("ISO", "ISO-").replace("CP", "windows-")


def _to_bytes(text: str, encoding: str) -> bytes:
    return LINE_BREAK.sub("\r\n", text).encode(encoding, "xmlcharrefreplace")


def _as_text(value: str | Upload) -> str:
    return value.name if isinstance(value, Upload) else value


def _urlencoded(entries: Sequence[FormEntry], encoding: str) -> bytes:
    def quoted(text: str) -> str:
        return quote_plus(_to_bytes(text, encoding), safe="*").replace("~", "%7E")

    return "&".join(f"{quoted(name)}={quoted(_as_text(value))}" for name, value in entries).encode()


def _multipart(entries: Sequence[FormEntry], encoding: str) -> tuple[str, bytes]:
    """Returns the Content-Type, which names the boundary, and the body."""

    def quoted(text: str) -> bytes:
        return _to_bytes(text, encoding).replace(b"\r\n", b"%0D%0A").replace(b'"', b"%22")

    parts = []
    for name, value in entries:
        head = b'Content-Disposition: form-data; name="%s"' % quoted(name)
        if isinstance(value, Upload):
            kind = mimetypes.guess_type(value.name)[0] or "application/octet-stream"
            head += b'; filename="%s"\r\nContent-Type: %s' % (quoted(value.name), kind.encode())
            content = value.content
        else:
            content = _to_bytes(value, encoding)
        parts.append(b"%s\r\n\r\n%s\r\n" % (head, content))
    # Not random, so that equal submissions are duplicates, and replay finds their pages.
    boundary = blake2b(b"".join(parts), digest_size=16).hexdigest()
    line = f"--{boundary}".encode()
    body = b"".join(b"%s\r\n%s" % (line, part) for part in parts) + line + b"--\r\n"
    return f"{_MULTIPART}; boundary={boundary}", body
