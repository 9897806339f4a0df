"""A download's place in the folder, and the validators with which a later run asks if it changed.

The path depends on the URL alone, so an item can name it in advance. The validators, ETag and
Last-Modified, are kept in the folder and not in the job, since several jobs may share the folder.
"""

import os
import re
import unicodedata
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import msgspec

from crawlkit.extend import sync_folder
from crawlkit.extend.sessions import RawHeaders, Url, header, parse_url

_VALIDATORS_FOLDER = ".validators"
_SUFFIX = re.compile(r"(\.tar)?\.[a-z0-9]{1,8}\Z", re.IGNORECASE | re.ASCII)
_MAX_STEM_BYTES = 100
_HASH_DIGITS = 24


def path_for(url: str) -> str | None:
    """HOST/NAME-HASH.SUFFIX, relative to the folder. None if the URL cannot be fetched."""
    parts = parse_url(url)
    if parts is None:
        return None
    name = unquote(parts.path.rpartition("/")[2])
    found = _SUFFIX.search(name)
    suffix = found[0] if found else ""
    stem = _safe_name(name.removesuffix(suffix)) or "file"
    # The hash keeps URLs apart, even on a file system that ignores case.
    url_hash = parts.key.hex()[:_HASH_DIGITS]
    return f"{_safe_name(parts.hostname) or 'host'}/{stem}-{url_hash}{suffix.lower()}"


def _safe_name(text: str) -> str:
    """The text with "_" for all but dots, hyphens, and letters and digits of any script."""
    kept = "".join(
        c if c in ".-" or unicodedata.category(c)[0] in "LMN" else "_"
        for c in unicodedata.normalize("NFC", text)
    )
    return kept.encode()[:_MAX_STEM_BYTES].decode(errors="ignore").strip("._-")


class Validators(msgspec.Struct, frozen=True):
    """What a server said of one version of a file. With no `source`, they match no answer."""

    # Where the redirects ended. It has no query, since a signed link's differs each time.
    source: str = ""
    etag: str = ""
    last_modified: str = ""

    @classmethod
    def of(cls, url: Url, headers: RawHeaders) -> Self:
        """The validators in a response from this URL, or empty ones."""
        etag = (header(headers, b"etag") or b"").decode("latin-1")
        last_modified = (header(headers, b"last-modified") or b"").decode("latin-1")
        return cls(_source(url), etag, last_modified) if etag or last_modified else cls()

    def conditions(self, url: Url) -> RawHeaders:
        """The headers that make a request conditional, if it goes where the file came from."""
        if _source(url) != self.source:
            return []
        fields = [(b"If-None-Match", self.etag), (b"If-Modified-Since", self.last_modified)]
        return [(name, value.encode("latin-1")) for name, value in fields if value]


class _Saved(msgspec.Struct, frozen=True):
    """Validators, with the size and modification time of the file that they describe."""

    validators: Validators
    size: int
    modified_ns: int


class SavedFile:
    """The place of one download in a folder, with its validators. Its methods block."""

    def __init__(self, folder: Path, relative_path: str) -> None:
        self.path = folder / relative_path
        self._validators = folder / _VALIDATORS_FOLDER / f"{relative_path}.json"
        self._redirect_mark = self._validators.with_suffix(".redirected")

    def is_download_settled(self) -> bool:
        """Whether the download is there, and there is no way to ask if it has changed."""
        return os.path.exists(self.path) and not os.path.exists(self._validators)

    def may_be_placeholder(self) -> bool:
        """Whether the download came by a redirect, with no validators."""
        return os.path.exists(self._redirect_mark)

    def validators(self) -> Validators:
        """The validators of the download, or empty ones if none describe the file that is there."""
        try:
            saved = msgspec.json.decode(self._validators.read_bytes(), type=_Saved)
            stat = self.path.stat()
        except (FileNotFoundError, msgspec.DecodeError):
            return Validators()
        # A kill between their saving and the rename leaves the old file beside the new validators.
        is_same_file = (saved.size, saved.modified_ns) == (stat.st_size, stat.st_mtime_ns)
        return saved.validators if is_same_file else Validators()

    def replace_with(self, source: Path, validators: Validators, *, redirected: bool) -> None:
        """Renames a durable file into place, in an order that no kill can leave looking current."""
        has_validators = validators != Validators()
        if has_validators or redirected:
            self._validators.parent.mkdir(parents=True, exist_ok=True)
        if has_validators:
            stat = source.stat()
            saved = _Saved(validators, stat.st_size, stat.st_mtime_ns)
            self._validators.write_bytes(msgspec.json.encode(saved))
        elif redirected:
            # Any old validators stay, so that the next run that names the file asks for it again.
            self._redirect_mark.touch()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        source.rename(self.path)
        sync_folder(self.path.parent)
        sync_folder(self.path.parent.parent)  # The host's folder may be new too.
        if not (has_validators or redirected):
            self._forget_validators()

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)
        self._forget_validators()

    def _forget_validators(self) -> None:
        self._validators.unlink(missing_ok=True)
        self._redirect_mark.unlink(missing_ok=True)


def _source(url: Url) -> str:
    return url.origin + url.path
