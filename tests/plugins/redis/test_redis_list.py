import json
import subprocess

import pytest
import trio
import trustme

from crawlkit.model.errors import StorageError
from tests.support.logged_job import numbered
from tests.support.servers import Server, require

HINT = "apt-get install redis-server"


def redis_server(port_option="--port", *options):
    fixed = [require("redis-server", HINT), "--bind", "127.0.0.1", "--save", "", "--port", 0]
    return Server(lambda port: [*fixed, port_option, port, *options])


@pytest.fixture
def redis(job):
    with redis_server() as server:
        server.url = f"redis://127.0.0.1:{server.port}/0"
        yield server


def call(server, *command):
    client = [require("redis-cli", HINT), "-p", str(server.port), *command]
    return subprocess.run(client, capture_output=True, text=True, check=True).stdout.strip()


def listed(server):
    return [json.loads(line) for line in call(server, "lrange", "shop:items", "0", "-1").split()]


async def test_items_that_were_taken_do_not_return_when_the_job_forgets_a_push(job, redis):
    await job.start()
    await job.write(redis.url, ending="paused")
    before_the_push = await job.store.cursors()
    await job.emit(numbered(1, 2))
    await job.write(redis.url, ending="paused")
    call(redis, "lpop", "shop:items", "2")
    job.store.job.cursors = before_the_push
    await job.emit(numbered(3))
    await job.write(redis.url)
    assert listed(redis) == numbered(3)


async def test_a_rerun_adds_only_what_is_new_unless_the_list_is_empty(job, redis):
    job.set(item_key=("n",))
    await job.start(numbered(1, 2))
    await job.write(redis.url)
    rerun = [{"n": 1}, {"n": 2, "changed": True}]
    await job.start(rerun)
    await job.write(redis.url)
    await job.export(redis.url, after=job.store.txn.state.first_seq)
    assert listed(redis) == [*numbered(1, 2), rerun[1]]
    call(redis, "del", "shop:items")
    await job.start(rerun)
    await job.write(redis.url)
    assert listed(redis) == rerun and call(redis, "hlen", "shop:items:cursors") == "1"


@pytest.mark.parametrize("snapshot", [False, True])
@pytest.mark.parametrize("later", [(), (3,)])
async def test_what_a_crash_of_redis_loses_is_pushed_again(job, redis, snapshot, later):
    await job.start()
    async with job.writing(redis.url) as deliver:
        await deliver(numbered(1))
        if snapshot:
            call(redis, "save")
        await deliver(numbered(2))
        redis.kill()
        await job.emit(numbered(*later))
        await trio.to_thread.run_sync(redis.start)
    assert listed(redis) == numbered(1, 2, *later)


async def test_a_key_of_another_type_is_left_alone(job, redis):
    call(redis, "set", "shop:items", "mine")
    await job.start(numbered(1))
    with pytest.raises(StorageError, match="holds something else"):
        await job.write(redis.url)
    assert call(redis, "get", "shop:items") == "mine"


async def test_a_full_server_loses_nothing(job, redis):
    call(redis, "config", "set", "maxmemory", "1")
    await job.start(numbered(1))
    with pytest.raises(StorageError, match="maxmemory"):
        await job.write(redis.url)
    call(redis, "config", "set", "maxmemory", "0")
    await job.write(redis.url)
    assert listed(redis) == numbered(1)


async def test_the_wait_ends_at_the_limit(job, redis):
    redis.kill()
    job.set(outage_wait=0.2)
    await job.start(numbered(1))
    with pytest.raises(StorageError, match=r"not available.*outage_wait"):
        await job.write(redis.url)


async def test_tls_and_passwords(job):
    job.set(outage_wait=5)
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("own.pem")
    files = ["--tls-cert-file", "own.pem", "--tls-key-file", "own.pem", "--tls-auth-clients", "no"]
    await job.start(numbered(1))
    with redis_server("--tls-port", *files, "--requirepass", "s3/cret") as server:
        address, trust = f"127.0.0.1:{server.port}/3", "?ssl_ca_certs=ca.pem"
        for url, message in [
            (f"rediss://:s3%2Fcret@{address}", "not trusted"),
            (f"rediss://:s3cret@{address}{trust}", "refused the login"),
            (f"rediss://{address}{trust}", "refused the login"),
        ]:
            with pytest.raises(StorageError, match=message) as raised:
                await job.write(url)
            assert "cret" not in str(raised.value)
        await job.write(f"rediss://:s3%2Fcret@{address}{trust}")
