"""Who is at work, which duties each has, and what becomes of those who fall silent."""

import time
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Literal, TypeVar

import attrs
import trio

from crawlkit.extend import Coordinator, Transaction
from crawlkit_redis import keys
from crawlkit_redis.committer import Committer, RedisTransaction, Step
from crawlkit_redis.draft import discard_draft
from crawlkit_redis.pulse import Heart, read_pulses
from crawlkit_redis.replica import Replica
from crawlkit_redis.shared import DUTIES, MEMBERS, Duty, members_in, name_key

T = TypeVar("T")

_LAST = 99


@attrs.define
class _Post:
    """A duty that this worker has or wants."""

    token: int
    may_submit: bool
    run: int
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    begun: bool = False


class Crew(Coordinator):
    shared = True

    def __init__(self, replica: Replica, committer: Committer, heart: Heart) -> None:
        self._replica, self._committer, self._heart = replica, committer, heart
        self._me = replica.me
        self._posts: dict[str, _Post] = {}

    async def watch(self) -> None:
        while True:
            await trio.sleep(self._heart.interval)
            self._heart.loop_ran_at = time.monotonic()
            await self.dismiss_the_dead()

    async def dismiss_the_dead(self) -> None:
        replica = self._replica
        await replica.refresh()
        # In this order, since a worker's first pulse comes before its first commit.
        members, now = await replica.read(members_in), replica.clock.now()
        pulses = await read_pulses(replica)
        alive = {name for name, pulse in pulses.items() if pulse.expires > now}
        dead = {*members, *pulses} - alive - {self._me}
        # After an outage, everybody needs a moment to be heard again.
        if dead and trio.current_time() - replica.link.steady_since > 2 * self._heart.interval:
            await self._committer.do(partial(_dismiss, dead))

    async def leave(self, *, enrolled: bool) -> None:
        def leave(transaction: RedisTransaction) -> None:
            _dismiss([self._me], transaction)
            transaction.leaves_feed = bool(members_in(transaction.txn))

        if not enrolled:
            await self._replica.call(b"HDEL", keys.PULSES, self._me)
            return
        await self._committer.do(leave, stage=_LAST)
        # No commit of ours is in doubt now. A dismissed worker may only be frozen, so its stay.
        await self._replica.call(b"HDEL", keys.META, f"applied:{self._me}")
        await self._replica.call(b"HDEL", keys.TURNS, f"ms:{self._me}", f"attempt:{self._me}")

    async def run_as_leader(
        self, name: str, work: Callable[[], Awaitable[None]], *, may_submit: bool = False
    ) -> None:
        run = await self._replica.read(lambda tables: tables.state.run)
        while True:
            post = self._posts[name] = _Post(next(self._committer.tokens), may_submit, run)
            try:
                while not (verdict := await self._committer.do(partial(self._take, name, post))):
                    await self._until(partial(self._verdict, name, post))
                if verdict == "done" or await self._work(name, post, work):
                    del self._posts[name]
                    return
            finally:
                # An actor is kept until we leave, which keeps others from running it again.
                if not may_submit:
                    self._committer.post(Step(partial(self._give_up, name, post)))

    async def _work(self, name: str, post: _Post, work: Callable[[], Awaitable[None]]) -> bool:
        """False if the duty was lost on the way."""
        post.begun = True
        with post.scope:
            await work()
            if post.may_submit:
                await self._committer.do(partial(self._mark_done, name, post))
        return not post.scope.cancel_called

    async def guard(self) -> None:
        """Stop the work of each duty that has passed to another worker."""

        def lost(txn: Transaction) -> list[_Post]:
            posts = self._posts.items()
            running = [(name, p) for name, p in posts if p.begun and not p.scope.cancel_called]
            return [post for name, post in running if not self.holds(name, txn)]

        while True:
            for post in await self._until(lost):
                post.scope.cancel()

    def holds(self, name: str, txn: Transaction) -> bool:
        """True also for work that nobody takes turns at."""
        post = self._posts.get(name)
        return post is None or self._is_ours(txn.get(DUTIES, name_key(name)), post)

    def abandon(self, name: str) -> None:
        self._posts[name].scope.cancel()

    async def vote_to_finish(self) -> bool:
        head = self._replica.head
        wanted = {name_key(name): post for name, post in self._posts.items() if post.may_submit}
        # A duty that becomes ours between now and the vote has yet to do its work.
        resting = [key for key, post in wanted.items() if post.begun]

        def vote(transaction: RedisTransaction) -> bool:
            txn = transaction.txn
            if txn.state.seq != head:
                return False
            duties = {
                key: run_as_leader
                for key, run_as_leader in txn.each(DUTIES)
                if run_as_leader.may_submit
            }
            for key in resting:
                if (run_as_leader := duties.get(key)) and self._is_ours(run_as_leader, wanted[key]):
                    run_as_leader.rested = head
                    txn.put(DUTIES, key, run_as_leader)
            rested = all(d.rested == head or d.done_in == txn.state.run for d in duties.values())
            return txn.state.finished or (rested and wanted.keys() <= duties.keys())

        return await self._committer.do(vote)

    async def _until(self, query: Callable[[Transaction], T]) -> T:
        moved = self._replica.moved
        while True:
            fired = moved.fired
            if found := await self._replica.read(query):
                return found
            if moved.fired == fired:
                await moved.wait()

    def _verdict(self, name: str, post: _Post, txn: Transaction) -> Literal["free", "done", None]:
        run_as_leader = txn.get(DUTIES, name_key(name))
        if run_as_leader is None or run_as_leader.worker == self._me:
            return "free"
        return "done" if 0 < post.run == run_as_leader.done_in else None

    def _take(self, name: str, post: _Post, transaction: RedisTransaction) -> str | None:
        txn = transaction.txn
        if (verdict := self._verdict(name, post, txn)) == "free":
            txn.put(DUTIES, name_key(name), Duty(self._me, post.token, post.may_submit))
        return verdict

    def _mark_done(self, name: str, post: _Post, transaction: RedisTransaction) -> None:
        if self.holds(name, transaction.txn):
            done = Duty(self._me, post.token, may_submit=True, done_in=post.run)
            transaction.txn.put(DUTIES, name_key(name), done)

    def _give_up(self, name: str, post: _Post, transaction: RedisTransaction) -> None:
        if self._is_ours(transaction.txn.get(DUTIES, name_key(name)), post):
            transaction.txn.rows.delete(DUTIES.name, name_key(name))

    def _is_ours(self, run_as_leader: Duty | None, post: _Post) -> bool:
        return run_as_leader is not None and (run_as_leader.worker, run_as_leader.token) == (
            self._me,
            post.token,
        )


def _dismiss(workers: Collection[str], transaction: RedisTransaction) -> None:
    """Free their leases and duties. What they then try to commit under those is refused."""
    txn = transaction.txn
    for worker in workers:
        if (member := txn.get(MEMBERS, worker.encode())) and member.drafting:
            discard_draft(transaction)
        txn.rows.delete(MEMBERS.name, worker.encode())
        transaction.writes.append((b"HDEL", keys.PULSES, [worker]))
        transaction.board.reclaim(worker)
    for key, run_as_leader in list(txn.each(DUTIES)):
        if run_as_leader.worker in workers:
            txn.rows.delete(DUTIES.name, key)
