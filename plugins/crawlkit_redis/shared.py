"""The tables through which workers share the work. The log knows nothing of them.

They are stored as arrays: add fields only at the end, with a default.
"""

import msgspec

from crawlkit.extend import Table, Transaction


class Row(msgspec.Struct, array_like=True, gc=False):
    pass


class Member(Row):
    crawling: bool = False  # It has joined the run, and not yet left it.
    drafting: bool = False


class Duty(Row):
    worker: str
    token: int
    may_submit: bool
    rested: int = 0  # The event up to which it has nothing more to submit.
    done_in: int = 0  # The run in which its work returned.


class Claim(Row):
    """A lease, or a turn for a request that is not in the frontier."""

    worker: str
    token: int
    fetching: bool
    blocking_leases: bool = False  # Nothing more goes to the host until it is committed.
    progress: bool = False  # It is for a page, from a host that is up.
    is_turn: bool = False
    wanted: bool = False  # A turn that has not come yet.


class Tempo(Row):
    """What a host's `Pace` holds that its claims do not tell."""

    cursor: bytes = b""
    started: float = 0.0
    next_at: float = 0.0
    latency: float | None = None
    place: bytes = b""  # Its key in the queue.


MEMBERS = Table("members", Member)  # By worker.
DUTIES = Table("duties", Duty)  # By name.
CLAIMS = Table("claims", Claim)  # By host, and then by slot or turn.
TEMPOS = Table("tempos", Tempo)  # By host.
QUEUE = Table("queue", str)  # Hosts, by lane and the time at which they are ready.
CURSORS = Table("cursors", bytes)  # By follower.

SMALL_TABLES = frozenset(table.name for table in (MEMBERS, DUTIES, CLAIMS))


def members_in(txn: Transaction) -> dict[str, Member]:
    return {key.decode(): member for key, member in txn.each(MEMBERS)}


def name_key(name: str) -> bytes:
    return name.encode(errors="surrogateescape")
