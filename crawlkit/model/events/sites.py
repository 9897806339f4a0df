"""Events about what the crawl has learnt of its sites: logins, cookies, robots.txt and health."""

from crawlkit.model.events.base import Event
from crawlkit.model.request import RequestSpec
from crawlkit.model.rows import (
    Health,
    Walk,
)


class LoginStarted(Event, frozen=True):
    """A worker began to run `authenticate`."""


class LoginFinished(Event, frozen=True):
    """`authenticate` returned."""

    headers: dict[str, str] = {}  # Those that it set, for the other workers of a cluster.


class CookiesSet(Event, frozen=True):
    """An answer changed a cookie jar."""

    jar: str
    changes: bytes


class RobotsRead(Event, frozen=True):
    """An origin's robots.txt was fetched."""

    origin: str
    text: str


class HostChanged(Event, frozen=True):
    """A host's health changed."""

    host: str
    health: Health


class HostWorked(Event, frozen=True):
    """A GET was answered well, so it can serve as a probe. A PageDone implies the same."""

    host: str
    spec: RequestSpec


class WalkMoved(Event, frozen=True):
    """An id walk began, or learnt the result of one id."""

    key: bytes
    walk: Walk
    missed: bool = False
    continued: bool = False  # It began where an earlier run left off.
