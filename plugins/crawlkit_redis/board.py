"""Which host goes next, and who holds which request: the schedule that all workers share.

It has no I/O. What a host may be asked is the core's `next_step`, as in a single process.
"""

import math
from collections.abc import Callable, Iterator
from itertools import takewhile

import attrs
from msgspec.structs import replace

from crawlkit.extend import (
    FRONTIER,
    HostThrottle,
    Lease,
    LeaseBatch,
    LeaseKind,
    Settings,
    Transaction,
    Url,
    Wait,
    fresh_rules,
    next_step,
    parse_url,
    take_slot,
)
from crawlkit_redis.shared import CLAIMS, MEMBERS, QUEUE, TEMPOS, Claim, Tempo

# The queue's lanes. Hosts in the second are down, or have told us to wait.
_READY, _WAITING = b"r", b"w"
_NEVER = 2**64 - 1
# How many hosts one lease may look at, so that a huge frontier never holds up other workers.
_LOOKS = 200
# A worker that has its share of a host's places leaves a free one to the others for this long.
_COURTESY_SECONDS = 0.05


@attrs.define
class _Host:
    tempo: Tempo
    pace: HostThrottle
    claims: dict[bytes, Claim] = attrs.Factory(dict)

    def set_claim(self, key: bytes, claim: Claim | None) -> None:
        pace = self.pace
        if old := self.claims.pop(key, None):
            pace.fetching -= old.fetching
            pace.slots_wanted -= old.wanted
            pace.leased.discard(key)
            pace.blocking_leases.discard(key)
        if claim:
            self.claims[key] = claim
            pace.fetching += claim.fetching
            pace.slots_wanted += claim.wanted
            if not claim.is_turn:
                pace.leased.add(key)
            if claim.blocking_leases:
                pace.blocking_leases.add(key)


class Board:
    def __init__(
        self, txn: Transaction, me: str, settings: Settings, tokens: Iterator[int]
    ) -> None:
        self._ledger, self._me, self._settings, self._tokens = txn, me, settings, tokens
        self._hosts: dict[str, _Host] = {}
        self._stirred: set[str] = set()

    def lease(self, limit: int) -> tuple[LeaseBatch, list[int]]:
        """Each lease comes with the token that proves it is still ours."""
        granted, deferred = self._grant(limit, lambda name: True)
        times = [deferred.get(name, at) for at, name in self._first(len(deferred) + 1)]
        offer = LeaseBatch(
            [lease for lease, _ in granted], min(times, default=math.inf), self._stalled()
        )
        return offer, [token for _, token in granted]

    def lease_spares(self, limit: int) -> list[tuple[Lease, int]]:
        """Leases that may be sent later. There are none while any worker might go short."""
        settings = self._settings
        paced = settings.download_delay[1] or settings.autothrottle_enabled
        if paced or self._ledger.state.pending <= 3 * self._crew() * settings.concurrent_requests:
            return []
        return self._grant(limit, self._can_wait)[0]

    def may_send(self, lease: Lease, token: int) -> bool:
        others_hold = self._host(lease.host).pace.blocking_leases - {lease.frontier_key}
        ours = self.holds(lease, token) and self._is_pending(lease)
        return ours and not others_hold and self._is_calm(lease.host)

    def _is_pending(self, lease: Lease) -> bool:
        return self._ledger.rows.get(FRONTIER.name, lease.frontier_key) is not None

    def _grant(
        self, limit: int, may_go: Callable[[str], bool]
    ) -> tuple[list[tuple[Lease, int]], dict[str, float]]:
        """Also gives the hosts that were left to other workers, and until when."""
        self._queue_stirred()
        granted: list[tuple[Lease, int]] = []
        deferred: dict[str, float] = {}
        looks, now = 0, self._ledger.now
        while len(granted) < limit and looks < _LOOKS:
            first = self._first(limit - len(granted) + len(deferred))
            due = [name for at, name in first if at <= now and name not in deferred]
            # To pass over a host would be to starve it.
            allowed = list(takewhile(may_go, due))
            looks += len(allowed) if allowed and allowed == due else _LOOKS
            for name in allowed:
                if (until := self._courtesy(name)) > now:
                    deferred[name] = until
                elif len(granted) < limit and (step := self._step(name)):
                    granted.append(step)
        return granted, deferred

    def _can_wait(self, name: str) -> bool:
        """Whether it makes no odds to the host just when it is asked."""
        txn, settings = self._ledger, self._settings
        urls = (parse_url(f"{scheme}://{name}/") for scheme in ("http", "https"))
        rules = (fresh_rules(txn, url, settings, txn.now) for url in urls if url)
        delayed = settings.robots_txt_obey and any(rule and rule.delay for rule in rules)
        return not delayed and self._is_calm(name)

    def _is_calm(self, name: str) -> bool:
        host = self._ledger.host(name)
        ailing = (
            host.health.down
            or host.health.consecutive_failures
            or host.health.robots_failures
            or host.held
        )
        return not ailing and host.health.paused_until <= self._ledger.now

    def _crew(self) -> int:
        return sum(member.crawling for _, member in self._ledger.each(MEMBERS))

    def holds(self, lease: Lease, token: int) -> bool:
        return self._own(lease.host, _key_of(lease), token) is not None

    def release(self, lease: Lease, token: int, latency: float, *, troubled: bool) -> None:
        if claim := self._own(lease.host, _key_of(lease), token):
            timed = latency if lease.kind is LeaseKind.PAGE else None
            self._host(lease.host).pace.time(timed, troubled=troubled)
            claim = replace(
                claim, fetching=False, blocking_leases=claim.blocking_leases or troubled
            )
            self._set_claim(lease.host, _key_of(lease), claim)

    def end(self, lease: Lease, token: int) -> None:
        if self.holds(lease, token):
            self._set_claim(lease.host, _key_of(lease), None)
            # Its outcome may have been refused, and the request must then be leased again.
            if self._is_pending(lease):
                pace = self._host(lease.host).pace
                pace.cursor = min(pace.cursor, lease.frontier_key)

    def take_slot(self, url: Url, token: int, *, nested: bool) -> float | None:
        """None if it was taken. Until then, no lease takes the host's place."""
        txn, pace = self._ledger, self._host(url.host).pace
        at = take_slot(txn, url, pace, self._settings, txn.now, nested=nested)
        pace.fetching -= at is None  # Its claim counts it.
        claim = Claim(self._me, token, fetching=at is None, is_turn=True, wanted=at is not None)
        self._set_claim(url.host, self._turn_key(url.host, token), claim)
        return at

    def end_slot(self, name: str, token: int) -> None:
        self._set_claim(name, self._turn_key(name, token), None)

    def reclaim(self, worker: str) -> None:
        for key, claim in list(self._ledger.each(CLAIMS)):
            if claim.worker == worker:
                name = key.partition(b"\0")[0].decode()
                self._set_claim(name, key, None)
                self._host(name).pace.cursor = b""

    def flush(self) -> None:
        self._queue_stirred()
        txn = self._ledger
        for name, host in self._hosts.items():
            pace, place = host.pace, host.tempo.place
            # A host may get another link soon, and must then still keep its distance.
            timed = pace.next_at > txn.now or self._settings.autothrottle_enabled
            if place or host.claims or timed:
                latency = pace.latency if self._settings.autothrottle_enabled else None
                tempo = Tempo(pace.cursor, pace.started, pace.next_at, latency, place)
                txn.put(TEMPOS, name.encode(), tempo)
            else:
                txn.rows.delete(TEMPOS.name, name.encode())

    def _step(self, name: str) -> tuple[Lease, int] | None:
        txn, host = self._ledger, self._host(name)
        step = next_step(txn, name, host.pace, self._settings, txn.now)
        stored = txn.host(name)
        still_down = host.tempo.place[:1] == _WAITING and stored.health.down and stored.pending
        lane = _WAITING if still_down or (isinstance(step, Wait) and step.imposed) else _READY
        if not isinstance(step, Lease):
            self._queue(name, lane, step.until if step else math.inf)
            return None
        host.pace.hand_out(step, self._settings, txn.now)
        progress = step.kind is LeaseKind.PAGE and not step.probing
        blocking_leases = step.frontier_key in host.pace.blocking_leases
        claim = Claim(self._me, next(self._tokens), step.sends, blocking_leases, progress)
        host.claims[_key_of(step)] = claim
        txn.put(CLAIMS, _key_of(step), claim)
        self._queue(name, lane, self._soonest(name))
        return step, claim.token

    def _soonest(self, name: str) -> float:
        """When the host is next worth a look. Every worker with room would take that look."""
        host, stored = self._host(name), self._ledger.host(name)
        pace = host.pace
        idle = pace.is_full(self._settings) or pace.slots_wanted or not stored.pending
        # Any lease's end stirs its host, so nothing is missed while every request is out.
        if idle or 0 < len(pace.leased) >= stored.pending:
            return math.inf
        return max(self._ledger.now, pace.next_at)

    def _queue_stirred(self) -> None:
        """Look again at the hosts that events or claims have changed."""
        txn = self._ledger
        for name, frontier_key in txn.touched.items():
            pace = self._host(name).pace
            pace.cursor = min(pace.cursor, frontier_key) if frontier_key else pace.cursor
            self._stirred.add(name)
        txn.touched.clear()
        for name in self._stirred:
            place, at = self._host(name).tempo.place, self._soonest(name)
            if not txn.host(name).pending:
                self._queue(name, _READY, math.inf)
            elif at < _time_of(place):
                self._queue(name, place[:1] or _READY, at)
        self._stirred.clear()

    def _queue(self, name: str, lane: bytes, at: float) -> None:
        tempo = self._host(name).tempo
        if tempo.place:
            self._ledger.rows.delete(QUEUE.name, tempo.place)
        tempo.place = b""
        if at < math.inf or lane == _WAITING:
            # Rounded down so that now is due, and up so that a wait is over when it is due.
            micros = (
                _NEVER if at == math.inf else int(at * 1e6) + (1 if at > self._ledger.now else -1)
            )
            tempo.place = lane + micros.to_bytes(8) + name.encode()
            self._ledger.put(QUEUE, tempo.place, name)

    def _first(self, count: int) -> list[tuple[float, str]]:
        lanes = (self._ledger.scan(QUEUE, lane, limit=count) for lane in (_READY, _WAITING))
        return sorted((_time_of(place), name) for rows in lanes for place, name in rows)[:count]

    def _stalled(self) -> bool:
        txn = self._ledger
        if not txn.scan(QUEUE, _WAITING) or txn.scan(QUEUE, _READY):
            return False
        return not any(claim.progress for _, claim in txn.each(CLAIMS))

    def _courtesy(self, name: str) -> float:
        """Without this, whoever came first would keep all of a host's places for good."""
        host, limit = self._host(name), self._settings.concurrent_requests_per_domain
        if not limit:
            return 0.0
        mine = sum(claim.fetching and claim.worker == self._me for claim in host.claims.values())
        crew = self._crew() if mine else 0
        return _time_of(host.tempo.place) + _COURTESY_SECONDS if mine * crew >= limit else 0.0

    def _host(self, name: str) -> _Host:
        host = self._hosts.get(name)
        if host is None:
            tempo = self._ledger.get(TEMPOS, name.encode()) or Tempo()
            pace = HostThrottle(
                cursor=tempo.cursor,
                started=tempo.started,
                next_at=tempo.next_at,
                latency=tempo.latency,
            )
            host = self._hosts[name] = _Host(tempo, pace)
            for key, claim in self._ledger.each(CLAIMS, name.encode() + b"\0"):
                host.set_claim(key, claim)
        return host

    def _own(self, name: str, key: bytes, token: int) -> Claim | None:
        claim = self._host(name).claims.get(key)
        return claim if claim and (claim.worker, claim.token) == (self._me, token) else None

    def _set_claim(self, name: str, key: bytes, claim: Claim | None) -> None:
        self._host(name).set_claim(key, claim)
        if claim:
            self._ledger.put(CLAIMS, key, claim)
        else:
            self._ledger.rows.delete(CLAIMS.name, key)
        self._stirred.add(name)

    def _turn_key(self, name: str, token: int) -> bytes:
        return f"{name}\0t{self._me}:{token}".encode()


def _key_of(lease: Lease) -> bytes:
    """A probe has no slot."""
    return lease.frontier_key or lease.host.encode() + b"\0"


def _time_of(place: bytes) -> float:
    micros = int.from_bytes(place[1:9]) if place else _NEVER
    return math.inf if micros == _NEVER else micros / 1e6
