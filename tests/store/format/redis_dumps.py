"""Copies a Redis database to a list of plain commands, which any server version can run."""

import gzip

import trio
from crawlkit_redis.client import ReconnectingClient
from crawlkit_redis.connection import Server
from msgspec import msgpack


def _with_client(url, use):
    async def main():
        async with trio.open_nursery() as nursery:
            client = ReconnectingClient(Server.at(url), nursery, outage_wait=0, timeout=60)
            result = await use(client.call)
            client.close()
            return result

    return trio.run(main)


def dump(url):
    async def read(call):
        commands = []
        for key in sorted(await call(b"KEYS", b"*")):
            kind = await call(b"TYPE", key)
            if kind == b"hash":
                fields = await call(b"HGETALL", key)
                commands += [[b"HSET", key, *field] for field in fields.items()]
            elif kind == b"zset":
                members = await call(b"ZRANGE", key, 0, -1)
                commands += [[b"ZADD", key, 0, member] for member in members]
            else:
                entries = await call(b"XRANGE", key, b"-", b"+")
                commands += [[b"XADD", key, entry_id, *fields] for entry_id, fields in entries]
        return commands

    return gzip.compress(msgpack.encode(_with_client(url, read)), mtime=0)


def restore(url, dumped):
    async def write(call):
        for command in msgpack.decode(gzip.decompress(dumped)):
            await call(*command)

    _with_client(url, write)
