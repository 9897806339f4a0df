"""The right to send one request."""

import enum
from collections.abc import Sequence

import attrs

from crawlkit.model.queued import QueuedRequest


class LeaseKind(enum.Enum):
    PAGE = enum.auto()
    ROBOTS = enum.auto()  # Fetch the rules of the task's origin.
    PROBE = enum.auto()  # Repeat a GET that once worked. Its task is not in the frontier.
    ROBOTS_DISALLOWED = enum.auto()  # Send nothing: robots.txt forbids it.
    HOST_GAVE_UP = enum.auto()  # Send nothing: the host has been down for days.


@attrs.frozen(eq=False)
class Lease:
    kind: LeaseKind
    queued: QueuedRequest
    host: str
    frontier_key: bytes
    detail: str = ""
    probing: bool = False  # Its host is down, so sending it is no sign of progress.

    @property
    def sends(self) -> bool:
        return self.kind not in (LeaseKind.ROBOTS_DISALLOWED, LeaseKind.HOST_GAVE_UP)


@attrs.frozen
class LeaseBatch:
    leases: Sequence[Lease]
    wake_at: float  # When a host next becomes ready by itself.
    stalled: bool  # Some hosts are down or have told us to wait, and no other has work for us.
