"""Pickles a response or a failure for a worker, which has its own copy of the spider."""

import io
import pickle
from typing import Any

from crawlkit.engine.callbacks.messages import SentError


def dump_for_worker(value: object, spider: object) -> bytes:
    """Pickle a value, with only a mark wherever it refers to the spider."""
    file = io.BytesIO()
    _Pickler(file, spider).dump(value)
    return file.getvalue()


def load_in_worker(pickled: bytes, spider: object) -> Any:
    """The value, with this process's spider in place of each mark."""
    return _Unpickler(io.BytesIO(pickled), spider).load()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, spider: object) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._spider = spider

    def persistent_id(self, value: object) -> str | None:
        return "spider" if value is self._spider else None

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, BaseException):  # Many exceptions do not survive plain pickling.
            return SentError.copy, (SentError.of(value),)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, spider: object) -> None:
        super().__init__(file)
        self._spider = spider

    def persistent_load(self, mark: object) -> object:
        return self._spider
