"""New versions of saved files, which wait until the run ends in case they are a placeholder.

On a bad night a site may answer for every image with one "not available" picture. That shows only
once several have come, and by then the first would have replaced good copies.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from crawlkit_files.saved_file import SavedFile

_WAITING_FOLDER = ".waiting"
# One content is a placeholder if it would replace this many different ones.
_MIN_REPLACED = 5


class Replacements:
    """One job's waiting files, in a folder laid out as the real one is. Its methods block."""

    def __init__(self, folder: Path, job: str) -> None:
        self._folder = folder
        self._waiting = folder / _WAITING_FOLDER / job

    def file(self, path: str) -> SavedFile:
        return SavedFile(self._waiting, path)

    def by_content(self) -> dict[str, list[str]]:
        """Returns the waiting files' paths, by the hash of their content."""
        groups = defaultdict(list)
        for file in self._waiting.glob("[!.]*/*"):
            groups[_hash_of(file)].append(str(file.relative_to(self._waiting)))
        return groups

    def is_placeholder(self, paths: Sequence[str]) -> bool:
        """Whether files that now share one content used to differ, unlike copies of one logo."""
        if len(paths) < _MIN_REPLACED:
            return False
        contents = set()
        for path in paths:
            if (self._folder / path).exists():
                contents.add(_hash_of(self._folder / path))
            if len(contents) == _MIN_REPLACED:
                return True
        return False

    def publish(self, paths: Sequence[str]) -> None:
        for path in paths:
            new = self.file(path)
            saved = SavedFile(self._folder, path)
            saved.replace_with(new.path, new.validators(), redirected=new.may_be_placeholder())
            new.delete()

    def discard(self, paths: Sequence[str]) -> None:
        for path in paths:
            self.file(path).delete()


def _hash_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
