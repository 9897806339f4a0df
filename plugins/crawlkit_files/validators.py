"""A saved file's ETag and Last-Modified, with which a later run asks whether it has changed.

They are kept in the download folder and not in the job, since several jobs may share the folder.
"""

import os
from pathlib import Path
from typing import Self

import msgspec

from crawlkit.extend.sessions import RawHeaders, Url, header

_VALIDATORS_FOLDER = ".validators"


class Validators(msgspec.Struct, frozen=True):
    """What a server said of one version of a file. With no `source`, they match no answer."""

    # Where the redirects ended. It has no query, since a signed link's differs each time.
    source: str = ""
    etag: str = ""
    last_modified: str = ""

    @classmethod
    def of(cls, url: Url, headers: RawHeaders) -> Self | None:
        """The validators in a response from this URL, if it has any."""
        etag = (header(headers, b"etag") or b"").decode("latin-1")
        last_modified = (header(headers, b"last-modified") or b"").decode("latin-1")
        return cls(_source(url), etag, last_modified) if etag or last_modified else None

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


class ValidatorFile:
    """Where the validators of one download are kept. Its methods block."""

    def __init__(self, folder: Path, relative_path: str) -> None:
        self._target = folder / relative_path
        self._path = folder / _VALIDATORS_FOLDER / f"{relative_path}.json"
        self._redirect_mark = self._path.with_suffix(".redirected")

    def is_download_settled(self) -> bool:
        """Whether the download is there, and there is no way to ask if it has changed."""
        return os.path.exists(self._target) and not os.path.exists(self._path)

    def may_be_placeholder(self) -> bool:
        """Whether the download came by a redirect, with no validators."""
        return os.path.exists(self._redirect_mark)

    def load(self) -> Validators:
        """The validators of the download, or empty ones if none describe the file that is there."""
        try:
            saved = msgspec.json.decode(self._path.read_bytes(), type=_Saved)
            stat = self._target.stat()
        except (FileNotFoundError, msgspec.DecodeError):
            return Validators()
        # A kill between `save` and the rename leaves the old file beside the new validators.
        is_same_file = (saved.size, saved.modified_ns) == (stat.st_size, stat.st_mtime_ns)
        return saved.validators if is_same_file else Validators()

    def save(self, validators: Validators, stat: os.stat_result) -> None:
        """Call this before the file with this `stat` is renamed into place."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        saved = _Saved(validators, stat.st_size, stat.st_mtime_ns)
        self._path.write_bytes(msgspec.json.encode(saved))

    def mark_redirected(self) -> None:
        """Call this before a file that `may_be_placeholder` is renamed into place.

        Any old validators stay, so that the next run that names the file asks for it again.
        """
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._redirect_mark.touch()

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)
        self._redirect_mark.unlink(missing_ok=True)


def _source(url: Url) -> str:
    return url.origin + url.path
