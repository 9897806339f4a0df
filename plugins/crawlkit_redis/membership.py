"""Which workers have the job open, and how the work of those that die is freed."""

import secrets
import socket
from collections.abc import Collection
from functools import partial

import trio

from crawlkit.extend.stores import command_pid
from crawlkit_redis import keys
from crawlkit_redis.committer import Committer, RedisTransaction, Stage
from crawlkit_redis.heartbeats import Heartbeater, read_heartbeats
from crawlkit_redis.keys import RedisCommand
from crawlkit_redis.replica import Replica
from crawlkit_redis.staging import discard_staged
from crawlkit_redis.tables import LEADER_LOCKS, MEMBERS, members_in


def new_worker_name() -> str:
    """Return a name for this worker. One command may open a job several times."""
    return _command_prefix() + secrets.token_hex(3)


def _command_prefix() -> str:
    return f"{socket.gethostname()}:{command_pid()}:"


class Membership:
    """Every worker watches all the others, so there is no leader whose death would matter."""

    def __init__(self, replica: Replica, committer: Committer, heartbeater: Heartbeater) -> None:
        self._replica = replica
        self._committer = committer
        self._interval = heartbeater.interval

    async def watch(self) -> None:
        while True:
            await trio.sleep(self._interval)
            await self.remove_dead_workers()

    async def remove_dead_workers(self) -> None:
        """Remove the workers whose heartbeats have expired."""
        replica = self._replica
        await replica.refresh()
        # Members are read first, since a worker's first heartbeat comes before its first commit.
        members = await replica.read(members_in)
        now = replica.clock.now()
        heartbeats = await read_heartbeats(replica)
        alive = {name for name, heartbeat in heartbeats.items() if heartbeat.is_alive(now)}
        dead = {*members, *heartbeats} - alive - {replica.me}
        # After an outage of Redis, every worker needs a moment to be heard again.
        is_steady = trio.current_time() - replica.client.recovered_at > 2 * self._interval
        if dead and is_steady:
            await self._committer.do(partial(_remove_workers, dead))

    async def remove_predecessors(self) -> None:
        """Remove this command's earlier processes, which have crashed, before they time out."""
        others = (await self._replica.read(members_in)).keys() - {self._replica.me}
        if crashed := [name for name in others if name.startswith(_command_prefix())]:
            await self._committer.do(partial(_remove_workers, crashed))

    async def leave(self, *, is_member: bool) -> None:
        """Free this worker's leases and locks, and delete what Redis holds about it."""
        replica, me = self._replica, self._replica.me

        def leave(transaction: RedisTransaction) -> None:
            _remove_workers([me], transaction)
            transaction.has_audience = bool(members_in(transaction.txn))

        if not is_member:
            await replica.call(b"HDEL", keys.HEARTBEATS, me)
            return
        await self._committer.do(leave, stage=Stage.LEAVE)
        # These fields keep a commit from being made twice, and none of ours is in doubt now.
        # Those of a removed worker stay, since it may be only frozen.
        await replica.call(b"HDEL", keys.META, f"applied:{me}")
        await replica.call(b"HDEL", keys.TURNS, f"ms:{me}", f"attempt:{me}")


def _remove_workers(workers: Collection[str], transaction: RedisTransaction) -> None:
    """Free their leases and leader locks. What they then try to commit under those is refused."""
    txn = transaction.txn
    for worker in workers:
        member = txn.get(MEMBERS, worker.encode())
        if member and member.staging:
            discard_staged(transaction)
        txn.rows.delete(MEMBERS.name, worker.encode())
        transaction.writes.append(RedisCommand(b"HDEL", keys.HEARTBEATS, [worker]))
        transaction.scheduler.reclaim(worker)
    for key, lock in list(txn.each(LEADER_LOCKS)):
        if lock.worker in workers:
            txn.rows.delete(LEADER_LOCKS.name, key)
