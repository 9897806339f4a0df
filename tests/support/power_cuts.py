"""A model of what a disk may hold if a process, or the power, stops at any step.

A `Recorder` wraps each call that changes the disk, and keeps an image of the folder before
and after it. To start a process on such an image is to resume a crawl that was stopped there.

LMDB and SQLite write from C, and their commits are taken to be atomic. A commit counts as synced
only if the library was told to sync it.
"""

import os
import shutil
import sqlite3
import threading
from collections import Counter
from contextlib import ExitStack
from functools import partial, wraps
from pathlib import Path

import attrs
import lmdb
import pytest

_FOLDER = None  # A folder's content.
_CALLS = ("pwrite", "ftruncate", "fsync", "replace", "rename", "unlink", "mkdir")
_SQLITE_EXTRA = 3


@attrs.frozen
class Image:
    """Each path's file, and each file's bytes: as processes see them, and as the disk has them."""

    step: str = attrs.field(default="the start", eq=False)
    names: dict = attrs.Factory(dict)
    contents: dict = attrs.Factory(dict)
    synced_names: dict = attrs.Factory(dict)
    synced_contents: dict = attrs.Factory(dict)

    def files(self):
        return {path: self.contents[file] for path, file in self.names.items()}

    def aftermaths(self):
        """What a kill leaves, and three things that a power cut may."""
        yield attrs.evolve(self, step=f"a kill at {self.step}")
        yield self._cut("unsynced bytes and names", self.synced_names, self._synced)
        yield self._cut("unsynced bytes", self.names, self._synced)
        yield self._cut("half of each unsynced write", self.names, self._torn)

    def restore(self, root):
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir()
        for path, content in sorted(self.files().items()):
            (root / path).mkdir() if content is _FOLDER else (root / path).write_bytes(content)

    def _cut(self, lost, names, content_of):
        names = {
            path: file
            for path, file in names.items()
            if all(str(folder) in names for folder in Path(path).parents[:-1])
        }
        contents = {file: content_of(path, file) for path, file in names.items()}
        return Image(
            f"a power cut at {self.step} that lost {lost}", names, contents, names, contents
        )

    def _synced(self, path, file):
        return self.synced_contents.get(
            file, _FOLDER if self.contents.get(file) is _FOLDER else b""
        )

    def _torn(self, path, file):
        old, new = self._synced(path, file), self.contents[file]
        if old == new or path.endswith((".mdb", ".sqlite")):
            return old
        same = next((n for n in range(len(old)) if old[n : n + 1] != new[n : n + 1]), len(old))
        middle = (same + len(new)) // 2
        return new[:middle] + old[middle:].ljust(len(new) - middle, b"\0")


class Recorder:
    """Gathers the `images` of `root`, which has just been restored from `image`."""

    def __init__(self, root, image):
        self.images = []
        self.calls = Counter()
        self._root = root
        self._lock = threading.RLock()
        self._synced_names = dict(image.synced_names)
        self._synced_contents = dict(image.synced_contents)
        self._next_file = max([0, *image.names.values(), *image.synced_names.values()]) + 1
        self._files = {}
        self._undo = ExitStack()
        for path, file in image.names.items():
            self._pin(root / path, file)

    def __enter__(self):
        patch = self._undo.enter_context(pytest.MonkeyPatch.context())
        for name in _CALLS:
            synced = self._fsynced if name == "fsync" else None
            patch.setattr(os, name, self._step(name, getattr(os, name), synced))
        open_lmdb = lmdb.open
        patch.setattr(lmdb, "open", lambda *a, **k: _Environment(self, open_lmdb(*a, **k)))
        recorder = self

        class Connection(sqlite3.Connection):
            def commit(self):
                recorder._step("SQLite commit", super().commit, self._committed)()

            def _committed(self):
                path = Path(self.execute("PRAGMA database_list").fetchone()[2])
                if self.execute("PRAGMA synchronous").fetchone() == (_SQLITE_EXTRA,):
                    recorder._sync(path)
                    recorder._sync(path.parent)

        patch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Connection))
        return self

    def __exit__(self, *exception):
        self._undo.close()

    def _step(self, name, call, synced=None):
        @wraps(call)
        def step(*args, **options):
            with self._lock:
                self.calls[name] += 1
                label = f"{name}{self._subject(name, args)} (number {self.calls[name]})"
                self._photograph(label)
                result = call(*args, **options)
                if synced:
                    synced(*args)
                self._photograph(f"the end of {label}")
                return result

        return step

    def _subject(self, name, args):
        if not args:
            return ""
        target = args[name in ("replace", "rename")]
        return f" of {Path(self._path_of(target) if isinstance(target, int) else target).name}"

    def _path_of(self, fd):
        """Empty if it is outside the folder."""
        paths = (self._root, *self._paths())
        return next((path for path in paths if os.path.samestat(path.stat(), os.fstat(fd))), "")

    def _fsynced(self, fd):
        if path := self._path_of(fd):
            self._sync(path)

    def _sync(self, path):
        if not path.is_dir():
            self._synced_contents[self._file(path)] = path.read_bytes()
            return
        folder = path.relative_to(self._root)
        kept = {name: f for name, f in self._synced_names.items() if Path(name).parent != folder}
        now = {name: f for name, f in self._names().items() if Path(name).parent == folder}
        self._synced_names = kept | now
        for name, file in now.items():
            if (self._root / name).is_dir():
                self._synced_contents[file] = _FOLDER

    def _photograph(self, step):
        names = self._names()
        contents = {
            file: _FOLDER if (self._root / path).is_dir() else (self._root / path).read_bytes()
            for path, file in names.items()
        }
        for file in self._synced_names.values():
            contents.setdefault(file, b"")
        image = Image(step, names, contents, dict(self._synced_names), dict(self._synced_contents))
        if not self.images or image != self.images[-1]:
            self.images.append(image)

    def _paths(self):
        # The libraries' own side files mean nothing once the process is gone.
        return [p for p in self._root.rglob("*") if not p.name.endswith(("-lock", "-journal"))]

    def _names(self):
        return {str(path.relative_to(self._root)): self._file(path) for path in self._paths()}

    def _file(self, path):
        if path.stat().st_ino not in self._files:
            self._pin(path, self._next_file)
            self._next_file += 1
        return self._files[path.stat().st_ino]

    def _pin(self, path, file):
        # While a file is open, no other can get its inode number.
        fd = os.open(path, os.O_RDONLY)
        self._undo.callback(os.close, fd)
        self._files[os.fstat(fd).st_ino] = file


class _Environment:
    def __init__(self, recorder, real):
        self._recorder, self._real = recorder, real

    def __getattr__(self, name):
        return getattr(self._real, name)

    def begin(self, write=False):
        txn = self._real.begin(write=write)
        if not write:
            return txn
        return _Transaction(txn, self._recorder._step("LMDB commit", txn.commit, self._committed))

    def _committed(self):
        if self._real.flags()["sync"] and self._real.flags()["metasync"]:
            self._recorder._sync(Path(self._real.path()))


class _Transaction:
    def __init__(self, real, commit):
        self._real, self.commit = real, commit

    def __getattr__(self, name):
        return getattr(self._real, name)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self._real.abort() if kind else self.commit()
