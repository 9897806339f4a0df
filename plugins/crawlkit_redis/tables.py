"""The tables through which workers share the work. They are not derived from the log.

Rows are stored as arrays: add fields only at the end, with a default. Tables are stored by name.
"""

import msgspec

from crawlkit.extend.stores import BASELINES, Table, Transaction


class RedisRow(msgspec.Struct, array_like=True, gc=False):
    """The base of these tables' rows."""


class Member(RedisRow):
    """A process that has the job open for writing."""

    crawling: bool = False  # It has joined the run, and not yet left it.
    staging: bool = False  # It is writing a replacement for the job.


class LeaderLock(RedisRow):
    """Which worker does a piece of work that only one may do."""

    worker: str
    token: int  # Tells this hold on the lock from the same worker's earlier ones.
    may_submit: bool  # The work can add requests, so the run must wait for it.
    idle_at: int = 0  # The event up to which the work has nothing more to submit.
    done_in: int = 0  # The run in which the work was completed.


class Claim(RedisRow):
    """A worker's lease, or its host slot for a request that is not in the frontier."""

    worker: str
    token: int  # Tells this claim from the same worker's earlier ones.
    fetching: bool  # It takes up one of the host's slots.
    blocking: bool = False  # Nothing more goes to the host until it is committed.
    is_progress: bool = False  # It is for a page, from a host that is up.
    is_slot: bool = False  # It is a host slot, and no lease.
    waiting: bool = False  # A host slot that has not been granted yet.


class HostThrottleRow(RedisRow):
    """The part of a host's `HostThrottle` that its claims do not give."""

    cursor: bytes = b""
    started: float = 0.0
    next_at: float = 0.0
    latency: float | None = None
    queue_key: bytes = b""  # Its key in HOST_QUEUE, if it is there.


class FreshStart(RedisRow):
    """The latest run that a worker began with `--fresh`."""

    run: int


# Redis keeps tables by name, so their numbers need only differ from the core's.
MEMBERS = Table(101, "members", Member)  # By worker.
LEADER_LOCKS = Table(102, "duties", LeaderLock)  # By name.
CLAIMS = Table(103, "claims", Claim)  # By host, and then by frontier key or slot.
THROTTLES = Table(104, "tempos", HostThrottleRow)  # By host.
HOST_QUEUE = Table(105, "queue", str)  # Hosts' names, by sub-queue and the time they are ready.
CURSORS = Table(106, "cursors", bytes)  # By log consumer.
FRESH_START = Table(107, "fresh start", FreshStart)  # One row.

# These are fetched whole, in one round trip.
SMALL_TABLES = frozenset(
    table.name for table in (MEMBERS, LEADER_LOCKS, CLAIMS, FRESH_START, BASELINES)
)


def members_in(txn: Transaction) -> dict[str, Member]:
    return {key.decode(): member for key, member in txn.each(MEMBERS)}


def others_are_crawling(txn: Transaction, me: str) -> bool:
    return any(member.crawling for name, member in members_in(txn).items() if name != me)


def name_key(name: str) -> bytes:
    """Return the key for a lock's or cursor's name, which may hold any file name."""
    return name.encode(errors="surrogateescape")
