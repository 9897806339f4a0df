"""How a worker shows that it is alive. One heartbeat renews all its leases and leader locks."""

import threading
import time
from collections import deque
from contextlib import suppress

import msgspec
import trio

from crawlkit.extend import StorageError
from crawlkit_redis import keys
from crawlkit_redis.client import ReconnectingClient
from crawlkit_redis.clock import CLOCK_ERROR
from crawlkit_redis.replica import Replica

# As shares of `lease_time`. A worker is dead after three missed beats, and is then soon noticed.
_INTERVAL_SHARE, _LIFETIME_SHARE = 0.2, 0.75
_LONGEST_INTERVAL = 2.0
_BEATS_PER_RATE = 10
# A worker whose event loop has been blocked for this long stops beating, so its work passes on.
_LONGEST_BLOCK = 600.0


class Heartbeat(msgspec.Struct, array_like=True):
    """A worker's latest sign of life. Its times are on Redis's clock."""

    expires: float
    rate: float  # Pages a second, lately.
    sent_at: float = 0.0

    def is_alive(self, now: float) -> bool:
        # One from the future was sent before Redis's clock was set back. Without this check, a
        # worker that was killed then would keep its leases until that time came again.
        return self.sent_at - CLOCK_ERROR <= now < self.expires


async def read_heartbeats(replica: Replica) -> dict[str, Heartbeat]:
    found = await replica.call(b"HGETALL", keys.HEARTBEATS)
    return {
        name.decode(): msgspec.msgpack.decode(row, type=Heartbeat) for name, row in found.items()
    }


class Heartbeater:
    """Sends heartbeats from a thread of its own, so that a callback that blocks costs no lease."""

    def __init__(self, replica: Replica, lease_time: float) -> None:
        self.interval = min(_INTERVAL_SHARE * lease_time, _LONGEST_INTERVAL)
        self.lifetime = _LIFETIME_SHARE * lease_time
        self.pages = 0  # How many this worker has committed.
        self._replica = replica
        self._loop_ran_at = time.monotonic()
        self._page_counts: deque[tuple[float, int]] = deque(maxlen=_BEATS_PER_RATE)

    async def beat(self, client: ReconnectingClient) -> None:
        """Send one heartbeat."""
        replica = self._replica
        now = replica.clock.now()
        heartbeat = Heartbeat(expires=now + self.lifetime, rate=self._rate(), sent_at=now)
        row = msgspec.msgpack.encode(heartbeat)
        await client.call(b"HSET", replica.key(keys.HEARTBEATS), replica.me, row)

    async def run(self) -> None:
        """Keep the thread beating until cancelled, and show it that the event loop still runs."""
        stop = threading.Event()
        threading.Thread(target=trio.run, args=(self._keep_beating, stop), daemon=True).start()
        try:
            while True:
                await trio.sleep(self.interval)
                self._loop_ran_at = time.monotonic()
        finally:
            stop.set()

    def _rate(self) -> float:
        now = time.monotonic()
        self._page_counts.append((now, self.pages))
        then, pages_then = self._page_counts[0]
        return (self.pages - pages_then) / max(now - then, self.interval)

    async def _keep_beating(self, stop: threading.Event) -> None:
        server = self._replica.client.server
        async with trio.open_nursery() as nursery:
            client = ReconnectingClient(server, nursery, outage_wait=0, timeout=self.lifetime)
            # Nothing else runs on this thread between beats, so it may block.
            while not stop.wait(self.interval):
                if time.monotonic() - self._loop_ran_at < _LONGEST_BLOCK:
                    # The worker's own commands meet the same fault, and deal with it.
                    with suppress(StorageError):
                        await self.beat(client)
            client.close()
