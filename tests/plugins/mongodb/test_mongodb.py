import socket
from datetime import date, datetime
from decimal import Decimal

import dns.resolver
import pymongo
import pytest
import trio
from bson import Decimal128

from crawlkit.model.errors import StorageError
from tests.support.logged_job import numbered
from tests.support.reading import without_own_columns
from tests.support.servers import free_port, mongodb_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mongodb_server(tmp_path_factory.mktemp("mongodb")) as server:
        yield server


@pytest.fixture
def url(server):
    return server.url


@pytest.fixture
def shop(url):
    with pymongo.MongoClient(url) as client:
        client.drop_database("test")
        yield client.test.shop


def items_in(collection):
    return [without_own_columns(document) for document in collection.find()]


def numbers_in(collection):
    return sorted(document["n"] for document in collection.find())


async def test_a_key_has_one_document_through_reruns_and_retractions(job, url, shop):
    job.set(item_key=("n",))
    await job.start([{"n": 1, "old": 1}, {"n": 2}])
    await job.write(url)
    _, second = await job.start([{"n": 1, "new": 1}, {"n": 2}])
    await job.write(url)
    assert items_in(shop) == [{"n": 1, "new": 1}, {"n": 2}]
    await job.retract(second)
    await job.write(url)
    assert numbers_in(shop) == [1]


async def test_values_and_names_stay_data(job, url, shop):
    same = {"a.b": "$n", "$type": {"$gt": 1}, "raw": b"\xff", "": None}
    turned = {
        "_id": 5,
        7: [date(2026, 1, 2)],
        "price": Decimal("1.10"),
        "big": 2**64,
        "huge": 7**60,
    }
    await job.start([{**same, **turned}, {"a.b": 1}])
    await job.export(url)
    assert items_in(shop) == [
        {
            **same,
            "_id_2": 5,
            "7": [datetime(2026, 1, 2)],
            "price": Decimal128("1.10"),
            "big": Decimal128(str(2**64)),
            "huge": str(7**60),
        },
        {"a.b": 1},
    ]


async def test_an_item_that_cannot_be_held_blocks_no_others(job, url, shop):
    shop.create_index("n", unique=True)
    bad = [{"n": 9, "a\0": 1}, {"n": 9, "text": "x" * 2**24}, {"n": 1, "again": True}]
    events = await job.start([{"n": 1}, *bad, {"n": 2}])
    await job.write(url, ending="paused")
    await job.write(url)
    assert numbers_in(shop) == [1, 2]
    [note] = job.notes
    assert "could not hold 3" in note and all(f"event {e.seq} " in note for e in events[1:4])


@pytest.mark.parametrize("command", ["run spider.py", "export", "replay"])
def test_a_refused_item_makes_the_exit_code_3(project, site, url, shop, command):
    site.grow(1)
    methods = "async def parse(self, response):\n    yield {'a\\0': 1}\n    yield {'n': 1}"
    project.spider(site.url + "/0", methods=methods)
    project.run()
    assert "could not hold 1" in project.crawlkit(*command.split(), "-o", url, exit=3).stderr
    assert numbers_in(shop.database.demo) == [1]


async def test_a_dropped_collection_is_filled_again(job, url, shop):
    await job.start(numbered(1))
    await job.write(url, ending="paused")
    shop.drop()
    await job.emit(numbered(2))
    await job.write(url)
    assert numbers_in(shop) == [1, 2]


async def test_a_crash_of_the_server_loses_nothing_and_is_waited_out(job, server, url, shop):
    await job.start()
    async with job.writing(url) as deliver:
        await deliver(numbered(1))
        await deliver(numbered(2))
        server.kill()
        await job.emit(numbered(3))
        await trio.to_thread.run_sync(server.start)
    assert numbers_in(shop) == [1, 2, 3]


async def test_the_wait_ends_at_the_limit(job):
    job.set(outage_wait=0.2)
    await job.start(numbered(1))
    url = f"mongodb://jo:s3cret@127.0.0.1:{free_port()}/test?serverSelectionTimeoutMS=50"
    with pytest.raises(StorageError, match=r"not available.*outage_wait") as raised:
        await job.write(url)
    assert "s3cret" not in str(raised.value)


async def test_a_wrong_password_is_refused_at_once(job, url):
    await job.start(numbered(1))
    with pytest.raises(StorageError, match="Check the user") as raised:
        await job.write(url.replace("//", "//jo:s3cret@"))
    assert "s3cret" not in str(raised.value)


async def test_any_index_may_refuse_a_document(job, url, shop):
    shop.create_index([("title", "text")])
    shop.create_index([("tags", "hashed")])
    bad = [{"n": 8, "title": "a", "language": "zh"}, {"n": 9, "tags": ["a"]}]
    await job.start([{"n": 1}, *bad, {"n": 2}])
    await job.write(url)
    assert numbers_in(shop) == [1, 2] and "could not hold 2" in job.notes[0]


async def test_a_view_is_no_documents_fault(job, url, shop):
    shop.database.create_collection("shop", viewOn="other", pipeline=[])
    await job.start(numbered(1))
    with pytest.raises(StorageError, match="view"):
        await job.write(url)


async def test_a_dns_outage_is_waited_for(job, monkeypatch):
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        resolver = dns.resolver.Resolver(configure=False)
        resolver.port, resolver.nameservers = silent.getsockname()[1], ["127.0.0.1"]
        monkeypatch.setattr(dns.resolver, "default_resolver", resolver)
        job.set(outage_wait=0.1)
        await job.start(numbered(1))
        with pytest.raises(StorageError, match="outage_wait"):
            await job.write("mongodb+srv://db.cluster.localhost/test?connectTimeoutMS=100")
