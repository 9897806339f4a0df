import os
from functools import partial
from pathlib import Path

import pytest
import trio
from crawlkit_s3.destination import S3Destination
from obstore.store import S3Store

from crawlkit.model.errors import StorageError, UsageError
from crawlkit.outputs.waiting import Unreachable
from tests.net.origin import Origin, answer
from tests.support.logged_job import LoggedJob, numbered
from tests.support.reading import rows_in
from tests.support.servers import free_port, s3_server

OUT = "s3://crawls/out.jsonl"


@pytest.fixture(scope="module")
def server():
    with s3_server() as server:
        yield server


@pytest.fixture(autouse=True)
def bucket(server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    # This loopback port stands in for EC2's service, which must not be asked.
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    store = S3Store("crawls", client_options={"allow_http": True})
    for found in store.list().collect():
        store.delete(found["path"])
    return store


def objects(bucket, field="n"):
    """Each key's values of one field."""
    values = {}
    for found in bucket.list().collect():
        copy = Path(os.path.basename(found["path"]))
        copy.write_bytes(bucket.get(found["path"]).bytes())
        values[found["path"]] = [int(row[field]) for row in rows_in(copy)]
        copy.unlink()
    return values


async def accepted_run(job, items, *targets, incremental=False):
    await job.start(items, incremental=incremental)
    await job.accept()
    await job.write(*targets)


async def test_every_format(job, bucket):
    keys = [f"a b/out.{kind}" for kind in ("jsonl.zst", "json", "csv.gz", "parquet", "xlsx")]
    await accepted_run(job, numbered(1, 2), *(f"s3://crawls/{key}" for key in keys))
    assert objects(bucket) == {key: [1, 2] for key in keys} and not os.listdir()


async def test_a_reader_sees_only_accepted_runs(job, bucket):
    await accepted_run(job, numbered(1), OUT)
    await job.start(numbered(2))
    for ending in ("paused", "finished"):
        await job.write(OUT, ending=ending)
        assert objects(bucket) == {"out.jsonl": [1]} and "accepted" in job.notes[0]
    await job.accept()
    await job.write(OUT)
    assert objects(bucket) == {"out.jsonl": [2]}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["out.csv.gz"] * 4, ["out-1.csv.gz", "out-3.csv.gz", "out-4.csv.gz"]),
        (["{name}/{run}.csv"] * 4, ["shop/1.csv", "shop/3.csv", "shop/4.csv"]),
        (["mon.csv", "tue.csv", "wed.csv", "thu.csv"], ["mon-1.csv", "wed-3.csv", "thu-4.csv"]),
    ],
)
async def test_an_incremental_job_has_each_item_in_one_object(job, bucket, keys, expected):
    for run, key in enumerate(keys, 1):
        await job.start(numbered(run), incremental=True)
        if run != 2:
            await job.accept()
        await job.write(f"s3://crawls/{key}")
    assert objects(bucket) == dict(zip(expected, [[1], [2, 3], [4]], strict=True))


async def test_an_upload_that_a_kill_prevented_is_done_by_the_next_run(job, bucket):
    await job.start(incremental=True)
    async with job.writing(OUT, ending=None) as deliver:
        await deliver(numbered(1))
        await job.accept()
    await accepted_run(job, numbered(2), OUT, incremental=True)
    assert objects(bucket) == {"out-1.jsonl": [1], "out-2.jsonl": [2]}


@pytest.mark.parametrize(
    ("target", "incremental", "expected"),
    [
        (OUT, True, {"out-1.jsonl": [1], "out-3.jsonl": [2, 3], "out-4.jsonl": [4]}),
        ("s3://crawls/{run}.csv", False, {"1.csv": [1], "3.csv": [3], "4.csv": [4]}),
        (OUT, False, {"out.jsonl": [4]}),
    ],
)
async def test_an_outage_of_several_nights_skips_no_accepted_run(
    job, bucket, monkeypatch, target, incremental, expected
):
    def unreachable(*arguments):
        raise Unreachable("it is down")

    job.set(outage_wait=0)
    with monkeypatch.context() as outage:
        outage.setattr(S3Destination, "owner_of", unreachable)
        for run in (1, 2, 3):
            await job.start(numbered(run), incremental=incremental)
            if run != 2:
                await job.accept()
            with pytest.raises(Unreachable):
                await job.write(target)
    await accepted_run(job, numbered(4), target, incremental=incremental)
    assert objects(bucket) == expected


async def test_an_object_is_uploaded_again_only_if_its_items_change(job, bucket):
    first, _ = await job.start(numbered(1, 2))
    await job.accept()
    await job.write(OUT)
    bucket.delete("out.jsonl")  # As a reader that consumes it does.
    await job.write(OUT)
    assert objects(bucket) == {}
    await job.retract(first)
    await job.write(OUT)
    assert objects(bucket) == {"out.jsonl": [2]}
    await job.emit(numbered(3))
    await job.write(OUT)
    assert objects(bucket) == {"out.jsonl": [2, 3]}


async def test_another_jobs_object_is_refused_unless_overwritten(job, bucket):
    await accepted_run(LoggedJob("other"), numbered(9), OUT)
    with pytest.raises(StorageError, match="not written by this job"):
        await accepted_run(job, numbered(1), OUT)
    assert objects(bucket) == {"out.jsonl": [9]}
    await job.write(OUT, overwrite=True)
    assert objects(bucket) == {"out.jsonl": [1]}


async def test_export_replaces_any_object_but_a_runs(job, bucket):
    await accepted_run(job, numbered(1), OUT, incremental=True)
    for _ in range(2):
        await job.export("s3://crawls/copy.csv")
    with pytest.raises(UsageError, match="one of this job's runs"):
        await job.export("s3://crawls/out-1.jsonl", until=0)
    assert objects(bucket) == {"out-1.jsonl": [1], "copy.csv": [1]}


async def test_a_large_object_goes_in_parts(job, bucket, monkeypatch):
    monkeypatch.setattr("crawlkit_s3.destination._PART_BYTES", 5 * 2**20)
    for _ in range(2):
        await accepted_run(job, [{"n": n, "text": "x" * 2**22} for n in range(3)], OUT)
    assert objects(bucket) == {"out.jsonl": [0, 1, 2]}


async def test_a_crash_of_the_server_is_waited_out(job, server, bucket):
    await job.start()
    async with trio.open_nursery() as nursery, job.writing(OUT) as deliver:
        await deliver(numbered(1))
        await job.accept()
        server.kill()
        nursery.start_soon(trio.to_thread.run_sync, server.start)
    assert objects(bucket) == {"out.jsonl": [1]}


async def test_the_wait_ends_at_the_limit(job, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    job.set(outage_wait=0.1)
    with pytest.raises(StorageError, match="outage_wait"):
        await accepted_run(job, numbered(1), OUT)


@pytest.mark.parametrize(
    ("target", "variables", "message"),
    [
        ("s3://absent/out.csv", {}, "Create the bucket"),
        (OUT, {"AWS_SECRET_ACCESS_KEY": "wrong"}, "Check AWS_ACCESS_KEY_ID"),
        (OUT, {"AWS_ACCESS_KEY_ID": "wrong"}, "Check AWS_ACCESS_KEY_ID"),
        (OUT, {"AWS_ACCESS_KEY_ID": "tester\n"}, "Cannot use AWS_ACCESS_KEY_ID"),
        (OUT, {"AWS_SECRET_ACCESS_KEY": "s3cret "}, "Cannot use AWS_SECRET_ACCESS_KEY"),
        (OUT, {"AWS_SESSION_TOKEN": "s3cret\r"}, "Cannot use AWS_SESSION_TOKEN"),
        (OUT, {"AWS_Region": "eu\n"}, "Cannot use AWS_Region"),
        (OUT, {"AWS_SSE_KMS_KEY_ID": "s3cret\n"}, "Cannot use AWS_SSE_KMS_KEY_ID"),
        (OUT, {"AWS_REGION": "eu west"}, "Cannot use AWS_REGION"),
        (OUT, {"AWS_ENDPOINT_URL": "127.0.0.1:SERVER"}, "Cannot use AWS_ENDPOINT_URL"),
        (OUT, {"AWS_ENDPOINT_URL": "http://127.0.0.1:SERVER "}, "Cannot use AWS_ENDPOINT_URL"),
        (OUT, {"AWS_ENDPOINT_URL": "http://127.0.0.1:99999"}, "Cannot use AWS_ENDPOINT_URL"),
        ("s3://jo:s3cret@crawls/out.csv", {}, "Write s3://BUCKET/KEY"),
        ("s3://crawls//out.csv", {}, "Write s3://BUCKET/KEY"),
        ("s3://crawls.csv", {}, "names no file"),
        ("s3://crawls/out.sqlite", {}, "only on this machine"),
    ],
)
async def test_a_wrong_target_is_refused_at_once(
    job, server, monkeypatch, target, variables, message
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.replace("SERVER", str(server.port)))
    await job.start()
    with pytest.raises((StorageError, UsageError), match=message) as raised:
        await job.write(target)
    assert "s3cret" not in str(raised.value)


@pytest.fixture
def stand_in(monkeypatch):
    """A server in the store's place, for answers that SeaweedFS never gives."""
    with Origin() as origin:
        monkeypatch.setenv("AWS_ENDPOINT_URL", origin.url)
        yield origin


def s3_error(status, code):
    return answer(f"<Error><Code>{code}</Code></Error>".encode(), status=status)


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (400, "ExpiredToken", "Renew AWS_SESSION_TOKEN"),
        (403, "RequestTimeTooSkewed", "clock"),
        (403, "InvalidObjectState", "archived"),
    ],
)
async def test_the_advice_fits_the_stores_answer(job, stand_in, status, code, message):
    stand_in.respond = lambda hit: [s3_error(status, code)]
    await job.start()
    with pytest.raises(StorageError, match=message):
        await job.write(OUT)


def test_an_archived_object_is_known_by_its_metadata(stand_in):
    answers = {
        "GET": s3_error(403, "InvalidObjectState"),
        "HEAD": answer(b"", b'ETag: "a"', b"x-amz-meta-crawlkit-job: ours"),
    }
    stand_in.respond = lambda hit: answers[hit.method]
    assert S3Destination(OUT, template=OUT, overwrite=False).owner_of(OUT) == "ours"


async def test_no_keys(job, monkeypatch):
    # This loopback port stands in for EC2's service, which must not be asked.
    store = partial(S3Store, metadata_endpoint=f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr("crawlkit_s3.destination.S3Store", store)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    await job.start()
    with pytest.raises(StorageError, match="Set AWS_ACCESS_KEY_ID"):
        await job.write(OUT)


def test_a_killed_crawl_gives_one_whole_object(job, project, site, server, bucket):
    project.env = {name: v for name, v in project.env.items() if not name.startswith("AWS_")}
    project.env.update(server.environment)
    titles, site.delay = site.grow(120), 0.02
    project.spider(f"{site.url}/0")
    project.stop_after(site, 80, "-o", "s3://crawls/{name}-{run}.jsonl.gz")
    assert objects(bucket) == {}
    project.crawlkit("run", "spider.py")
    assert sorted(map(str, objects(bucket, "title")["demo-1.jsonl.gz"])) == titles


def test_replay_writes_any_object_but_a_runs(project, site, server, bucket):
    project.env = {name: v for name, v in project.env.items() if not name.startswith("AWS_")}
    project.env.update(server.environment)
    site.grow(3)
    project.spider(f"{site.url}/0")
    project.crawlkit("run", "spider.py", "-o", "s3://crawls/{run}.jsonl")
    project.crawlkit("replay", "-o", "s3://crawls/replayed.jsonl")
    assert "left alone" in project.crawlkit("replay", "-o", "s3://crawls/1.jsonl", exit=2).stderr
    titles = objects(bucket, "title")
    assert sorted(titles["replayed.jsonl"]) == sorted(titles["1.jsonl"])
