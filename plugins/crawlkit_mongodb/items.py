"""`mongodb://HOST/DB`: journalled upserts into a collection named after the spider."""

import datetime
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal, DecimalException
from typing import Any
from urllib.parse import parse_qsl

from crawlkit import ItemEmitted
from crawlkit.extend.outputs import (
    CHANGED_AT,
    FIRST_SEEN,
    ID,
    OWN_COLUMNS,
    REMOVED_AT,
    ItemRemoved,
    RowRefused,
    ServerOutput,
    Unreachable,
    UsageError,
    redact,
    require,
    times_of,
    unique_name,
    utc,
)

require("pymongo", extra="mongodb", purpose="A MongoDB output")

import bson  # noqa: E402
import dns.exception  # noqa: E402
import dns.resolver  # noqa: E402
import pymongo  # noqa: E402
from bson.raw_bson import RawBSONDocument  # noqa: E402
from pymongo import errors  # noqa: E402
from pymongo.collection import Collection  # noqa: E402

Document = dict[str, Any]

MAX_DOCUMENT = 16 * 2**20

_URL = re.compile(r"(?P<scheme>[^:]+)://(?:[^/@]*@)?(?P<hosts>[^/@?]+)/(?P<db>[^/@?]+)/?(\?.*)?")
# Unless the URL sets them. A thread cannot be cancelled, so every wait has an end.
_TIMEOUTS = {
    "serverSelectionTimeoutMS": 2000,
    "connectTimeoutMS": 10_000,
    "socketTimeoutMS": 120_000,
}
# The server's codes for faults that may pass.
_TRANSIENT_CODES = {
    *(6, 7, 89, 9001),  # It cannot reach another member of its replica set.
    *(24, 50, 64, 112, 262),  # A lock, a write concern or a time limit held it up.
    *(91, 11600),  # It is stopping.
    *(189, 10107, 11602, 13435, 13436),  # The replica set is changing its primary.
}
# For a login that is wrong, or may not do this.
_LOGIN_CODES = {13, 18}
# And for a collection that can take no document: a read-only server, a missing or ill-named
# collection, a view, a quota, a full disk. Any other error of a write is its document's fault:
# validators and indexes have too many codes to list.
_COLLECTION_CODES = {20, 26, 73, 166, 8000, 12501, 14031}
# Codes with which the server refuses a whole command for one document that is too deep or large.
_COMMAND_CODES = {15, 22, 10334}


class MongoOutput(ServerOutput):
    """The collection that is named after the spider."""

    _client: "pymongo.MongoClient[Any] | None" = None

    @property
    def _url(self) -> re.Match[str]:
        url = _URL.fullmatch(self.target)
        if not url:
            raise UsageError(
                f"Cannot read {redact(self.target)}."
                " Write mongodb://[USER:PASSWORD@]HOST[:PORT]/DATABASE,"
                " and percent-encode the password."
            )
        return url

    @property
    def name(self) -> str:
        hosts = sorted(
            host.removesuffix(":27017") for host in self._url["hosts"].lower().split(",")
        )
        return f"{self._url['scheme'].lower()}://{','.join(hosts)}/{self._url['db']}"

    def disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def check(self) -> None:
        self.is_empty()

    def is_empty(self) -> bool:
        with self._collection() as collection:
            return collection.find_one({}, {"_id": True}) is None

    def upsert(self, events: Sequence[ItemEmitted]) -> Mapping[int, str]:
        refused, sent, writes = {}, [], []
        with self._collection() as collection:
            wanted = {ID: {"$in": [event.identity for event in events]}}
            stored = {old[ID]: old for old in collection.find(wanted, [FIRST_SEEN, CHANGED_AT])}
            for event in events:
                try:
                    writes.append(_write_for(_document_of(event, stored.get(event.identity, {}))))
                    sent.append(event.seq)
                except (bson.errors.BSONError, OverflowError, ValueError) as error:
                    refused[event.seq] = str(error)
            for index, cause in _write_each(collection, writes).items():
                refused[sent[index]] = cause
        return refused

    def delete(self, identities: Sequence[str]) -> None:
        with self._collection() as collection:
            collection.delete_many({ID: {"$in": list(identities)}})

    def mark_removed(self, events: Sequence[ItemRemoved]) -> None:
        writes = [
            pymongo.UpdateOne({ID: event.identity}, {"$set": {REMOVED_AT: utc(event.at)}})
            for event in events
        ]
        with self._collection() as collection:
            for cause in _write_each(collection, writes).values():
                raise RowRefused(cause)

    @contextmanager
    def _collection(self) -> Iterator[Collection[Any]]:
        """Give the spider's collection, and translate the driver's errors."""
        try:
            database = self._connect().get_default_database()
            # Without the journal, a server acknowledges rows that its crash would lose.
            concern = pymongo.WriteConcern(**{**database.write_concern.document, "j": True})
            yield database.get_collection(self.context.spider_name, write_concern=concern)
        except errors.ConnectionFailure as error:
            # What follows is the driver's dump of its settings and of the topology.
            cause = re.split(r" \(configured timeouts|, Timeout:", str(error))[0]
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                raise self.refusal(cause, "For a private authority, add ?tlsCAFile=FILE") from None
            raise Unreachable(cause) from None
        except errors.OperationFailure as error:
            cause = str(error).partition(", full error:")[0]
            if error.code in _TRANSIENT_CODES:
                raise Unreachable(cause) from None
            if error.code in _COMMAND_CODES:
                raise RowRefused(cause) from None
            step = "Fix that"
            if error.code in _LOGIN_CODES:
                step = "Check the user, the password and ?authSource= in the URL"
            raise self.refusal(cause, step) from None
        except errors.DocumentTooLarge as error:
            raise RowRefused(str(error)) from None
        except (errors.PyMongoError, ValueError, OSError) as error:
            if _is_dns_outage(error):
                raise Unreachable(str(error)) from None
            raise self.refusal(str(error), "Check the URL and the spider's name") from None

    def _connect(self) -> "pymongo.MongoClient[Any]":
        if self._client is None:
            given = {name.lower() for name, _ in parse_qsl(self.target.partition("?")[2])}
            options: dict[str, Any] = {
                name: ms for name, ms in _TIMEOUTS.items() if name.lower() not in given
            }
            url = self._url["scheme"].lower() + self.target[self._url.end("scheme") :]
            self._client = pymongo.MongoClient(url, **options)
        return self._client


def _is_dns_outage(error: BaseException) -> bool:
    """Return whether a mongodb+srv look-up got no answer, as opposed to "no such name".

    The driver reports both as a ConfigurationError, raised while it handles the resolver's error.
    """
    no_answer = (
        dns.exception.Timeout,
        dns.resolver.NoNameservers,
        dns.resolver.NoResolverConfiguration,  # A machine that is offline may list no server.
    )
    return isinstance(error.__cause__ or error.__context__, no_answer)


def _write_each(collection: Collection[Any], writes: Sequence[Any]) -> dict[int, str]:
    """Send independent writes. Return the cause, by index, for any refused."""
    try:
        if writes:
            collection.bulk_write(writes, ordered=False)
    except errors.BulkWriteError as error:
        faults = error.details["writeErrors"]
        general_codes = _TRANSIENT_CODES | _LOGIN_CODES | _COLLECTION_CODES
        general = [fault for fault in faults if fault["code"] in general_codes]
        for fault in general + error.details["writeConcernErrors"]:
            raise errors.OperationFailure(fault["errmsg"], fault["code"]) from None
        return {fault["index"]: fault["errmsg"] for fault in faults}
    return {}


def _write_for(document: Document) -> "pymongo.ReplaceOne[Any] | pymongo.UpdateOne":
    """Return the upsert for a document."""
    # Encoded here, since one document that the driver cannot encode would fail its whole batch.
    raw = RawBSONDocument(bson.encode(document))
    if len(raw.raw) > MAX_DOCUMENT:
        raise ValueError(f"it is larger than {MAX_DOCUMENT >> 20} MiB")
    same_id = {ID: document[ID]}
    if any(field.startswith("$") for field in document):
        # A replacement may not have such a field, and `$literal` keeps it from being run.
        return pymongo.UpdateOne(same_id, [{"$replaceWith": {"$literal": raw}}], upsert=True)
    return pymongo.ReplaceOne(same_id, raw, upsert=True)


def _document_of(event: ItemEmitted, stored: Document) -> Document:
    """Return the item's document. `stored` has the times of the one that it replaces, if any."""
    fields: Document = _to_bson(event.item)
    for name in OWN_COLUMNS:
        if name in fields:
            spare = unique_name(name, {field.lower() for field in fields})
            fields[spare] = fields.pop(name)
    first_seen, changed_at = times_of(event)
    first_seen = _earliest(first_seen, stored.get(FIRST_SEEN))
    if not event.key:
        changed_at = _earliest(changed_at, stored.get(CHANGED_AT))
    times = {FIRST_SEEN: first_seen, CHANGED_AT: changed_at, REMOVED_AT: None}
    return {ID: event.identity, **fields, **times}


def _earliest(time: datetime.datetime, stored: object) -> datetime.datetime:
    if isinstance(stored, datetime.datetime):
        return min(time, stored.replace(tzinfo=stored.tzinfo or datetime.UTC))
    return time


def _to_bson(value: Any) -> Any:
    """Convert the values that BSON has no type for."""
    kind = type(value)
    if kind is dict:
        return {str(key): _to_bson(part) for key, part in value.items()}
    if kind is list:
        return [_to_bson(part) for part in value]
    if kind is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    if kind is Decimal or (kind is int and not -(2**63) <= value < 2**63):
        try:
            return bson.Decimal128(Decimal(value))
        except (DecimalException, ValueError):  # Over 34 digits.
            return str(value)
    return value
