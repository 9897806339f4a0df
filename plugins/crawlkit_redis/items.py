"""`redis://HOST/N`: the list `NAME:items`, with a JSON object for each item.

A push cannot be repeated safely. So the cursor that counts is kept in Redis, and moves in the same
script as the push.
"""

import secrets
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import Any, cast

from crawlkit import Context, ItemEmitted
from crawlkit.extend.outputs import (
    Output,
    StorageError,
    Unreachable,
    retry_until_reachable,
    to_json,
    until_paused,
)
from crawlkit_redis.connection import Server

# KEYS: the list, each writer's cursor, and the digest last pushed for each identity.
# ARGV: the writer, the run's first event, where it believes its cursor is, and where that goes;
# then identity, digest and JSON for each item. It returns the cursor, or -1 if there is none.
_PUSH = """
local cursor = tonumber(redis.call('HGET', KEYS[2], ARGV[1]) or -1)
local length = redis.call('LLEN', KEYS[1])
redis.call('HLEN', KEYS[3])  -- A key of the wrong type fails here, before anything is written.
if cursor ~= tonumber(ARGV[3]) or ARGV[3] == ARGV[4] then return cursor end
-- Redis checks maxmemory only at a script's first write, and never for UNLINK.
redis.call('HSET', KEYS[2], ARGV[1], ARGV[4])
if length == 0 and cursor <= tonumber(ARGV[2]) then redis.call('UNLINK', KEYS[3]) end
for i = 5, #ARGV, 3 do
  if redis.call('HGET', KEYS[3], ARGV[i]) ~= ARGV[i + 1] then
    redis.call('RPUSH', KEYS[1], ARGV[i + 2])
    redis.call('HSET', KEYS[3], ARGV[i], ARGV[i + 1])
  end
end
return tonumber(ARGV[4])
"""
_NO_CURSOR = -1


class RedisListOutput(Output):
    """Pushes each item once. `_cursor` is where Redis last said that its cursor was."""

    shared = True

    def __init__(self, target: str, *, overwrite: bool = False) -> None:
        super().__init__(target, overwrite=overwrite)
        self._server = Server.at(target)
        self._writer = secrets.token_hex(8)  # The name of our cursor in Redis.
        self._cursor = _NO_CURSOR

    @property
    def name(self) -> str:
        return self._server.name

    async def open(self, context: Context) -> None:
        self._server = Server.at(self.target, ca_file=context.settings.ca_file)
        # The crawl need not wait for a server that is down.
        with suppress(Unreachable):
            await self._send(context, 0, self._cursor)

    async def run(self, context: Context) -> None:
        await context.load()
        if not context.state:
            context.state.update(writer=self._writer, pushed=False)
            await context.save()
        self._writer = context.state["writer"]
        with until_paused(context):
            await self._follow(context, context.job.first_seq)

    async def export(self, context: Context, until: int) -> None:
        await self.open(context)
        await self._follow(context, context.position)
        with suppress(Unreachable), self._server.translate_errors():
            async with self._server.client() as redis:
                await redis.hdel(_keys(context)[1], [self._writer])

    async def _follow(self, context: Context, start: int) -> None:
        """Push from Redis's cursor, and go back to it whenever a crash of Redis has moved it."""
        await self._push(context, start, self._cursor)
        while True:
            if self._cursor != _NO_CURSOR:
                context.position = self._cursor
            elif context.state.get("pushed", True):
                context.position = start  # The database was emptied.
            batches = cast(AsyncGenerator[list[ItemEmitted]], context.batches(ItemEmitted))
            async with aclosing(batches):
                async for batch in batches:
                    if not await self._push(context, start, batch[-1].seq, batch):
                        break
                    context.state["pushed"] = True
                else:
                    if await self._push(context, start, self._cursor):
                        return

    async def _push(
        self, context: Context, start: int, seq: int, events: Sequence[ItemEmitted] = ()
    ) -> bool:
        """Push the events and move Redis's cursor to `seq`. Return whether it is now there."""
        rows = [
            part for event in events for part in (event.identity, event.digest, to_json(event.item))
        ]
        self._cursor = await retry_until_reachable(
            context, self.name, lambda: self._send(context, start, seq, rows)
        )
        return self._cursor == seq

    async def _send(self, context: Context, start: int, seq: int, rows: Sequence[Any] = ()) -> int:
        """Run the script once, and return Redis's cursor."""
        arguments: list[Any] = [self._writer, start, self._cursor, seq, *rows]
        try:
            with self._server.translate_errors():
                async with self._server.client() as redis:
                    return cast(int, await redis.eval(_PUSH, _keys(context), arguments))
        except StorageError as error:
            if "wrong kind of value" not in str(error):
                raise
            raise StorageError(
                f"In {self.name}, one of the keys {', '.join(_keys(context))} holds something else,"
                " so it is left alone. Rename it, or use another database number."
            ) from None


def _keys(context: Context) -> list[str]:
    items = f"{context.spider_name}:items"
    return [items, f"{items}:cursors", f"{items}:digests"]
