"""Leader locks, for the work that only one worker may do, and the vote that ends a run."""

import enum
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import attrs
import trio

from crawlkit.extend.stores import Coordinator, Settings, StartMode, Transaction
from crawlkit_redis import starting
from crawlkit_redis.committer import CommitStep, Committer, RedisTransaction
from crawlkit_redis.replica import Replica
from crawlkit_redis.tables import LEADER_LOCKS, LeaderLock, name_key

T = TypeVar("T")


class _LockState(enum.Enum):
    AVAILABLE = enum.auto()
    TAKEN = enum.auto()
    WORK_DONE = enum.auto()  # Another worker has completed the work in this run.


@attrs.define
class _HeldLock:
    """A leader lock that this worker holds or is waiting for."""

    key: bytes
    token: int
    may_submit: bool
    run: int
    work_scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    work_begun: bool = False


class RedisCoordinator(Coordinator):
    """Locks are rows like any other, so a commit can check that its worker still holds one."""

    shared = True

    def __init__(self, replica: Replica, committer: Committer) -> None:
        self._replica = replica
        self._committer = committer
        self._me = replica.me
        self._locks: dict[str, _HeldLock] = {}

    def start_mode(
        self, txn: Transaction, requested: StartMode, settings: Settings, command_started_at: float
    ) -> StartMode:
        join_window = settings.join_window
        return starting.start_mode(txn, self._me, requested, join_window, command_started_at)

    async def run_as_leader(
        self, name: str, work: Callable[[], Awaitable[None]], *, may_submit: bool = False
    ) -> None:
        run = await self._replica.read(lambda tables: tables.state.run)
        while True:
            held = _HeldLock(name_key(name), next(self._committer.tokens), may_submit, run)
            self._locks[name] = held
            try:
                state = await self._acquire(held)
                if state is _LockState.WORK_DONE or await self._do_work(held, work):
                    del self._locks[name]
                    return
            finally:
                # A plugin actor's lock is kept until we leave, so that no other runs it again.
                if not may_submit:
                    self._committer.post(CommitStep(partial(self._release, held)))

    async def vote_to_finish(self) -> bool:
        head = self._replica.head
        submitters = [held for held in self._locks.values() if held.may_submit]
        # A lock that becomes ours between now and the vote has yet to do its work.
        idle = [held for held in submitters if held.work_begun]

        def vote(transaction: RedisTransaction) -> bool:
            txn = transaction.txn
            if txn.state.seq != head:
                return False
            locks = {key: lock for key, lock in txn.each(LEADER_LOCKS) if lock.may_submit}
            for held in idle:
                if self._is_ours(locks.get(held.key), held):
                    locks[held.key].idle_at = head
                    txn.put(LEADER_LOCKS, held.key, locks[held.key])
            all_have_a_leader = all(held.key in locks for held in submitters)
            all_are_idle = all(
                lock.idle_at == head or lock.done_in == txn.state.run for lock in locks.values()
            )
            return txn.state.finished or (all_have_a_leader and all_are_idle)

        return await self._committer.do(vote)

    async def cancel_lost_work(self) -> None:
        """Cancel the work under each lock that passes to another worker, until cancelled."""

        def lost_locks(txn: Transaction) -> list[_HeldLock]:
            return [
                held
                for held in self._locks.values()
                if held.work_begun
                and not held.work_scope.cancel_called
                and not self._holds(held, txn)
            ]

        while True:
            for held in await self._wait_until(lost_locks):
                held.work_scope.cancel()

    def may_save_cursor(self, name: str, txn: Transaction) -> bool:
        """Return whether we hold the lock of that name, or the work needs none."""
        held = self._locks.get(name)
        return held is None or self._holds(held, txn)

    def cancel_work(self, name: str) -> None:
        self._locks[name].work_scope.cancel()

    async def _acquire(self, held: _HeldLock) -> _LockState:
        """Wait until the lock is ours, or another worker has completed its work."""

        def take(transaction: RedisTransaction) -> _LockState:
            state = self._state_of(held, transaction.txn)
            if state is _LockState.AVAILABLE:
                lock = LeaderLock(self._me, held.token, held.may_submit)
                transaction.txn.put(LEADER_LOCKS, held.key, lock)
            return state

        while True:
            state = await self._committer.do(take)
            if state is not _LockState.TAKEN:
                return state
            await self._wait_until(lambda txn: self._state_of(held, txn) is not _LockState.TAKEN)

    async def _do_work(self, held: _HeldLock, work: Callable[[], Awaitable[None]]) -> bool:
        """Do the work, and return False if the lock was lost on the way."""

        def mark_done(transaction: RedisTransaction) -> None:
            if self._holds(held, transaction.txn):
                done = LeaderLock(self._me, held.token, may_submit=True, done_in=held.run)
                transaction.txn.put(LEADER_LOCKS, held.key, done)

        held.work_begun = True
        with held.work_scope:
            await work()
            if held.may_submit:
                await self._committer.do(mark_done)
        return not held.work_scope.cancel_called

    def _release(self, held: _HeldLock, transaction: RedisTransaction) -> None:
        if self._holds(held, transaction.txn):
            transaction.txn.rows.delete(LEADER_LOCKS.name, held.key)

    async def _wait_until(self, query: Callable[[Transaction], T]) -> T:
        """Run the query after each commit until its result is true, and return that."""
        moved = self._replica.moved
        while True:
            times_fired = moved.fired
            if found := await self._replica.read(query):
                return found
            if moved.fired == times_fired:
                await moved.wait()

    def _state_of(self, held: _HeldLock, txn: Transaction) -> _LockState:
        lock = txn.get(LEADER_LOCKS, held.key)
        if lock is None or lock.worker == self._me:
            return _LockState.AVAILABLE
        if held.run and lock.done_in == held.run:
            return _LockState.WORK_DONE
        return _LockState.TAKEN

    def _holds(self, held: _HeldLock, txn: Transaction) -> bool:
        return self._is_ours(txn.get(LEADER_LOCKS, held.key), held)

    def _is_ours(self, lock: LeaderLock | None, held: _HeldLock) -> bool:
        return lock is not None and lock.worker == self._me and lock.token == held.token
