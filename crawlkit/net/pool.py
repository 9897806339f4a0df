"""The pool of idle connections, bounded in number and age over all hosts together."""

import resource
from collections import OrderedDict
from contextlib import suppress

from crawlkit.model.errors import UsageError
from crawlkit.net.connection import Connection
from crawlkit.net.routes import Route

IDLE_SECONDS = 60.0
MIN_IDLE = 256
_OTHER_FILES = 48  # For the job, the outputs and Python itself.
_WANTED_FILES = 8192


def idle_allowance(concurrent_requests: int) -> int:
    """How many idle connections there is room for. Raises the process's file limit if it can."""
    wanted = max(MIN_IDLE, 2 * concurrent_requests)
    file_limit = _raise_file_limit(max(_WANTED_FILES, 4 * wanted))
    spare = file_limit - _OTHER_FILES - concurrent_requests
    if spare < 0:
        raise UsageError(
            f"`concurrent_requests` is {concurrent_requests}, but this process may open only "
            f"{file_limit} files. Lower the setting, or raise `ulimit -n`."
        )
    return min(wanted, spare // 2)  # Racing a host's addresses takes sockets too.


def _raise_file_limit(wanted: int) -> int:
    """Raises the limit on open files towards `wanted`, and returns how many may be open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    reachable = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft < reachable:
        with suppress(ValueError, OSError):  # macOS has a ceiling below its hard limit.
            resource.setrlimit(resource.RLIMIT_NOFILE, (reachable, hard))
            return reachable
    return soft


class Pool:
    """Keeps up to `size` idle connections, and closes the oldest to make room."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._by_route: dict[Route, list[Connection]] = {}
        self._idle_since: OrderedDict[Connection, float] = OrderedDict()

    def take(self, route: Route, used_since: float, *, may_be_private: bool) -> Connection | None:
        """The route's most recent connection that is still open, if it was used since that time."""
        while connections := self._by_route.get(route):
            connection = connections[-1]
            fresh = self._idle_since[connection] >= used_since
            self._remove(connection)
            if fresh and (may_be_private or connection.public) and connection.stream.is_quiet():
                return connection
            connection.stream.close()
            if not fresh:  # Keep the older ones for a GET, which accepts a longer idle time.
                break
        return None

    def give(self, connection: Connection, now: float) -> None:
        """Takes back a connection whose response has been read to its end."""
        self._by_route.setdefault(connection.route, []).append(connection)
        self._idle_since[connection] = now
        self._shrink(now - IDLE_SECONDS)

    def close(self) -> None:
        """Closes what is idle, and whatever is given later."""
        self.size = 0
        self._shrink(0.0)

    def _shrink(self, used_since: float) -> None:
        """Closes the connections that are too many or too old."""
        while self._idle_since:
            oldest = next(iter(self._idle_since))
            if len(self._idle_since) <= self.size and self._idle_since[oldest] >= used_since:
                return
            self._remove(oldest)
            oldest.stream.close()

    def _remove(self, connection: Connection) -> None:
        del self._idle_since[connection]
        connections = self._by_route[connection.route]
        connections.remove(connection)
        if not connections:
            del self._by_route[connection.route]
