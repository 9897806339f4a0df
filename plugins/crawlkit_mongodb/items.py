"""`mongodb://HOST/DB`: journalled upserts into a collection named after the spider."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import trio

from crawlkit import ItemEmitted
from crawlkit.extend import DatabaseOutput, StorageError, Unreachable, UsageError, redact, require

require("pymongo", extra="mongodb", purpose="A MongoDB output")

import bson  # noqa: E402
import pymongo  # noqa: E402
from bson.raw_bson import RawBSONDocument  # noqa: E402
from pymongo import errors  # noqa: E402
from pymongo.collection import Collection  # noqa: E402

from crawlkit_mongodb.documents import document_of  # noqa: E402

T = TypeVar("T")

MAX_DOCUMENT = 16 * 2**20

_URL = re.compile(r"(?P<scheme>[^:]+)://(?:[^/@]*@)?(?P<hosts>[^/@?]+)/(?P<db>[^/@?]+)/?(\?.*)?")
# Unless the URL sets them. A thread cannot be cancelled, so every wait has an end.
_TIMEOUTS = {
    "serverSelectionTimeoutMS": 2000,
    "connectTimeoutMS": 10_000,
    "socketTimeoutMS": 120_000,
}
# The server's codes for a fault in one document: a bad value or name, too deep, too large,
# a failed validator, a unique index, an index that cannot take it.
_DOCUMENT_FAULTS = {
    2,
    14,
    15,
    22,
    52,
    55,
    56,
    57,
    121,
    171,
    10334,
    11000,
    16755,
    17280,
    17419,
    17420,
}
# And for a server that is stopping, or a replica set that is changing its primary.
_PASSING_FAULTS = {6, 7, 64, 89, 91, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436}


class MongoOutput(DatabaseOutput):
    def __init__(self, target: str, *, overwrite: bool = False) -> None:
        super().__init__(target, overwrite=overwrite)
        url = _URL.fullmatch(target)
        if not url:
            raise UsageError(
                f"Cannot read {redact(target)}. Write mongodb://[USER:PASSWORD@]HOST[:PORT]/DATABASE,"
                " and percent-encode the password."
            )
        self._url = url
        self._client: pymongo.MongoClient[Any] | None = None

    @property
    def name(self) -> str:
        hosts = sorted(
            host.removesuffix(":27017") for host in self._url["hosts"].lower().split(",")
        )
        return f"{self._url['scheme'].lower()}://{','.join(hosts)}/{self._url['db']}"

    async def in_thread(self, step: Callable[..., T], *arguments: object) -> T:
        # Every step can be repeated, so Ctrl-C need not wait for a server that hangs.
        return await trio.to_thread.run_sync(
            step, *arguments, limiter=self.limiter, abandon_on_cancel=True
        )

    async def close(self) -> None:
        if client := self._client:
            self._client = None
            with trio.move_on_after(1):
                await trio.to_thread.run_sync(client.close, abandon_on_cancel=True)

    def check(self) -> None:
        self.is_empty()

    def is_empty(self) -> bool:
        with self._collection() as collection:
            return collection.find_one({}, {"_id": True}) is None

    def upsert(self, events: Sequence[ItemEmitted]) -> Mapping[int, str]:
        refused, sent, writes = {}, [], []
        for event in events:
            try:
                writes.append(_write_for(event))
                sent.append(event.seq)
            except (bson.errors.BSONError, OverflowError, ValueError) as error:
                refused[event.seq] = str(error)[:200]
        with self._collection() as collection:
            try:
                if writes:
                    collection.bulk_write(writes, ordered=False)
            except errors.BulkWriteError as error:
                for fault in error.details["writeErrors"] + error.details["writeConcernErrors"]:
                    if fault["code"] not in _DOCUMENT_FAULTS or "index" not in fault:
                        raise errors.OperationFailure(fault["errmsg"], fault["code"]) from None
                    refused[sent[fault["index"]]] = fault["errmsg"][:200]
        return dict(sorted(refused.items()))

    def delete(self, identities: Sequence[str]) -> None:
        with self._collection() as collection:
            collection.delete_many({"_id": {"$in": list(identities)}})

    @contextmanager
    def _collection(self) -> Iterator[Collection[Any]]:
        try:
            database = self._connect().get_default_database()
            # Without the journal, a server acknowledges rows that its crash would lose.
            concern = pymongo.WriteConcern(**{**database.write_concern.document, "j": True})
            yield database.get_collection(self.context.spider_name, write_concern=concern)
        except errors.ConnectionFailure as error:
            # What follows is the driver's dump of its settings and of the topology.
            cause = re.split(r" \(configured timeouts|, Timeout:", str(error))[0]
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                raise self._refusal(cause, "For a private authority, add ?tlsCAFile=FILE") from None
            raise Unreachable(cause) from None
        except errors.OperationFailure as error:
            cause = str(error).partition(", full error:")[0]
            if error.code in _PASSING_FAULTS:
                raise Unreachable(cause) from None
            login = "Check the user, the password and ?authSource= in the URL"
            raise self._refusal(cause, login if error.code in (13, 18) else "Mend that") from None
        except (errors.PyMongoError, ValueError, OSError) as error:
            raise self._refusal(str(error), "Check the URL and the spider's name") from None

    def _connect(self) -> "pymongo.MongoClient[Any]":
        if self._client is None:
            given = {name.lower() for name, _ in parse_qsl(self.target.partition("?")[2])}
            options: dict[str, Any] = {
                name: ms for name, ms in _TIMEOUTS.items() if name.lower() not in given
            }
            url = self._url["scheme"].lower() + self.target[self._url.end("scheme") :]
            self._client = pymongo.MongoClient(url, **options)
        return self._client

    def _refusal(self, cause: str, step: str) -> StorageError:
        return StorageError(
            f"Cannot write to {self.name}: {redact(cause).rstrip('.')}."
            f" {step}, and run the command again. No item is lost."
        )


def _write_for(event: ItemEmitted) -> "pymongo.ReplaceOne[Any] | pymongo.UpdateOne":
    document = document_of(event.identity, event.item)
    # Encoded here, since one document that the driver cannot encode would fail its whole batch.
    raw = RawBSONDocument(bson.encode(document))
    if len(raw.raw) > MAX_DOCUMENT:
        raise ValueError(f"it is larger than {MAX_DOCUMENT >> 20} MiB")
    row = {"_id": event.identity}
    if any(field.startswith("$") for field in document):
        # A replacement may not have such a field, and `$literal` keeps it from being run.
        return pymongo.UpdateOne(row, [{"$replaceWith": {"$literal": raw}}], upsert=True)
    return pymongo.ReplaceOne(row, raw, upsert=True)
