"""A lease: the right to send one request. Its request stays in the frontier until it ends."""

import enum
from collections.abc import Sequence
from typing import Self

import msgspec

from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec


class LeaseKind(enum.Enum):
    PAGE = enum.auto()
    ROBOTS = enum.auto()  # Fetch the robots.txt of the request's origin first.
    PROBE = enum.auto()  # Repeat a GET that once worked, to see whether the host is up.
    ROBOTS_DISALLOWED = enum.auto()  # Send nothing: robots.txt forbids it.
    CRAWLER_TRAP = enum.auto()  # Send nothing: its family has stopped bringing anything new.
    HOST_GAVE_UP = enum.auto()  # Send nothing: the host has been down for days.
    ERRBACK = enum.auto()  # Send nothing: the request has ended, and its errback is to be run.


class Lease(msgspec.Struct, frozen=True, eq=False):
    kind: LeaseKind
    queued: QueuedRequest
    host: str
    frontier_key: bytes
    detail: str = ""  # Why nothing is to be sent.
    # True for a PROBE, and also for a queued request that is sent while its host is down, in place
    # of a probe. Neither counts as progress, so neither postpones the pause at `outage_wait`.
    probing: bool = False

    @classmethod
    def for_probe(cls, spec: RequestSpec, host: str, *, public: bool) -> Self:
        """Make a probe's lease. A probe is never queued, so it has no id, fingerprint or key."""
        unqueued = QueuedRequest(id=0, spec=spec, fingerprint=b"", as_of=0, public=public)
        return cls(LeaseKind.PROBE, unqueued, host, frontier_key=b"", probing=True)

    @property
    def sends(self) -> bool:
        return self.kind in (LeaseKind.PAGE, LeaseKind.ROBOTS, LeaseKind.PROBE)


class LeaseBatch(msgspec.Struct, frozen=True):
    leases: Sequence[Lease]
    wake_at: float  # When a host next becomes ready by itself.
    stalled: bool  # Some hosts are down or have told us to wait, and no other has work for us.
