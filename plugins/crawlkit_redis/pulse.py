"""How a worker shows that it is alive. One pulse renews all its leases and duties."""

import threading
import time
from collections import deque
from contextlib import suppress

import msgspec
import trio

from crawlkit.extend import StorageError
from crawlkit_redis import keys
from crawlkit_redis.link import Link
from crawlkit_redis.replica import Replica

# As parts of `lease_time`. A worker is dead after three missed pulses, and is then soon noticed.
BEAT, LIFE = 0.2, 0.75
_LONGEST_BEAT = 2.0
_RATE_BEATS = 10
# A worker whose loop has been blocked for longer than a callback may run is as good as dead.
_BLOCKED_SECONDS = 600


class Pulse(msgspec.Struct, array_like=True):
    expires: float
    rate: float


async def read_pulses(replica: Replica) -> dict[str, Pulse]:
    found = await replica.call(b"HGETALL", keys.PULSES)
    return {name.decode(): msgspec.msgpack.decode(row, type=Pulse) for name, row in found.items()}


class Heart:
    """It beats on a thread of its own, so that a callback that blocks costs no lease."""

    def __init__(self, replica: Replica, lease_time: float) -> None:
        self.interval = min(BEAT * lease_time, _LONGEST_BEAT)
        self.pages = 0
        self.loop_ran_at = time.monotonic()
        self._replica, self._life = replica, LIFE * lease_time
        self._history: deque[tuple[float, int]] = deque(maxlen=_RATE_BEATS)

    async def beat(self, link: Link) -> None:
        now = time.monotonic()
        self._history.append((now, self.pages))
        then, pages = self._history[0]
        rate = (self.pages - pages) / max(now - then, self.interval)
        pulse = msgspec.msgpack.encode(Pulse(self._replica.clock.now() + self._life, rate))
        await link.call(b"HSET", self._replica.key(keys.PULSES), self._replica.me, pulse)

    async def run(self) -> None:
        stop = threading.Event()
        thread = threading.Thread(target=trio.run, args=(self._keep_beating, stop), daemon=True)
        thread.start()
        try:
            await trio.sleep_forever()
        finally:
            stop.set()

    async def _keep_beating(self, stop: threading.Event) -> None:
        async with trio.open_nursery() as nursery:
            link = Link(self._replica.link.server, nursery, patience=0, timeout=self._life)
            # Nothing else runs on this thread between beats, so it may block.
            while not stop.wait(self.interval):
                if time.monotonic() - self.loop_ran_at < _BLOCKED_SECONDS:
                    # The worker's own commands meet the same fault, and deal with it.
                    with suppress(StorageError):
                        await self.beat(link)
            link.close()
