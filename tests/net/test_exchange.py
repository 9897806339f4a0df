"""What a session does on any transport, so ours is held to what httpx's own does."""

import gzip
import hashlib
import itertools
import random
import ssl

import httpx
import pytest
import trio

from crawlkit.model.errors import Drop, FetchError
from crawlkit.net.binary import refuse_binary
from crawlkit.net.http import HttpSession
from tests.net.origin import answer, call, impatient_after, opened
from tests.support.servers import free_port

LIMIT = 2**20


def stock(settings):
    return httpx.AsyncHTTPTransport(verify=ssl.create_default_context(cafile=settings.ca_file))


@pytest.fixture(params=[None, stock], ids=["ours", "stock"])
async def session(request, ca_file):
    async with opened(HttpSession(request.param), ca_file=ca_file, max_body_size=LIMIT) as session:
        yield session


@pytest.fixture(params=["origin", "secure_origin"])
def either(request):
    return request.getfixturevalue(request.param)


async def test_the_request_and_the_reply_pass_unchanged(session, either):
    either.respond = lambda hit: answer(b"hi", b"Set-Cookie: a=\xff", b"SET-COOKIE: b=2")
    target = "/a%2fb//[c]%?z=1&a={|}&%zz"
    reply = await session.exchange(call(either.url + target + "#top", headers=[(b"X", b"\xe9")]))
    assert (reply.status, reply.body) == (200, b"hi")
    assert reply.headers[1:] == [(b"set-cookie", b"a=\xff"), (b"set-cookie", b"b=2")]
    assert either.hits[0].target == target
    assert either.hits[0].headers == {
        "host": f"127.0.0.1:{either.port}",
        "x": "\xe9",
        "accept": "*/*",
        "accept-encoding": "gzip, deflate, br, zstd",
    }


@pytest.mark.parametrize("size", [0, 1, LIMIT])
async def test_a_body_goes_there_and_back(session, either, size):
    body = random.Random(size).randbytes(size)
    either.respond = lambda hit: answer(hit.body)
    assert (await session.exchange(call(either.url, "POST", body))).body == body
    assert either.hits[0].headers["content-length"] == str(size)


async def test_pasted_connection_headers_cannot_misframe_or_leak(session, origin):
    pasted = [
        (b"content-length", b"99"),
        (b"Transfer-Encoding", b"chunked"),
        (b"Proxy-Authorization", b"Basic s3cret"),
        (b"Host", b"virtual.test"),
        (b"Accept", b"text/html"),
        (b"Range", b"bytes=5-"),
    ]
    await session.exchange(call(origin.url, "POST", b"abc", pasted))
    assert origin.hits[0].headers == {
        "host": "virtual.test",
        "accept": "text/html",
        "range": "bytes=5-",
        "accept-encoding": "identity",
        "content-length": "3",
    }


@pytest.mark.parametrize("field", [(b"A", b"b\r\nC: d"), (b"A", b"\0"), (b"A b", b"c"), (b"", b"")])
async def test_a_header_cannot_smuggle_another(session, origin, field):
    with pytest.raises(FetchError):
        await session.exchange(call(origin.url, headers=[field]))
    assert not origin.hits


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 204), ("GET", 304)])
async def test_bodiless_answers_keep_the_connection(session, either, method, status):
    head = b"HTTP/1.1 %d X\r\nContent-Length: 99999999\r\nContent-Encoding: gzip\r\n\r\n" % status
    either.respond = lambda hit: head
    for _ in range(2):
        assert (await session.exchange(call(either.url, method))).body == b""
    assert len(either.connections) == 1


@pytest.mark.parametrize(
    "first", [answer(b"", b"Connection: close"), answer(b"").replace(b"1.1", b"1.0")]
)
async def test_a_connection_that_will_close_is_not_reused(session, origin, first):
    origin.respond = lambda hit: first
    for _ in range(2):
        await session.exchange(call(origin.url))
    assert len(origin.connections) == 2


async def test_a_connection_closed_while_idle_is_replaced(session, either):
    await session.exchange(call(either.url))
    either.hang_up()
    assert (await session.exchange(call(either.url, "POST", b"once"))).body == b"ok"
    assert [hit.body for hit in either.hits] == [b"", b"once"]


async def test_a_body_may_end_with_the_connection(session, either):
    either.respond = lambda hit: [b"HTTP/1.1 200 OK\r\n\r\n", b"who", b"le"]
    assert (await session.exchange(call(either.url))).body == b"whole"


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"HTTP/1.1 200 OK\r\nServer: x",
        answer(b"whole")[:-1],
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nwhole\r\n",
        answer(gzip.compress(b"whole" * 99, mtime=0)[:-9], b"Content-Encoding: gzip"),
    ],
)
async def test_a_cut_off_answer_is_retryable(session, either, data):
    either.respond = lambda hit: [data]
    with pytest.raises(FetchError) as caught:
        await session.exchange(call(either.url))
    assert caught.value.retryable


async def test_a_redirect_needs_no_whole_body(session, origin):
    origin.respond = lambda hit: [answer(b"moved", b"Location: /x", status=302)[:-2]]
    assert (await session.exchange(call(origin.url))).status == 302


@pytest.mark.parametrize(
    "respond",
    [
        lambda hit: b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (LIMIT + 1),
        lambda hit: itertools.chain([b"HTTP/1.1 200 OK\r\n\r\n"], itertools.repeat(bytes(9999))),
        lambda hit: answer(gzip.compress(bytes(LIMIT + 1)), b"Content-Encoding: gzip"),
    ],
    ids=["declared", "endless", "compressed"],
)
async def test_the_size_limit_is_named(session, origin, respond):
    origin.respond = respond
    with pytest.raises(FetchError, match="max_body_size") as caught:
        await session.exchange(call(origin.url))
    assert not caught.value.retryable


async def test_streaming_has_no_limit_and_small_pieces(session, origin):
    body = b"0123456789" * LIMIT
    origin.respond = lambda hit: answer(gzip.compress(body, 1), b"Content-Encoding: gzip")
    digest = hashlib.sha256()

    async def write(piece):
        assert len(piece) <= LIMIT
        digest.update(piece)

    assert (await session.stream(call(origin.url), write)).body == b""
    assert digest.digest() == hashlib.sha256(body).digest()


async def test_streaming_does_not_write_an_error_page(session, origin):
    origin.respond = lambda hit: answer(b"sorry", status=503)
    reply = await session.stream(call(origin.url), pytest.fail)
    assert (reply.status, reply.body) == (503, b"sorry")


async def test_a_full_disk_is_not_blamed_on_the_network(session, origin):
    async def write(piece):
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        await session.stream(call(origin.url), write)


async def test_a_cancelled_exchange_leaves_nothing_for_the_next(session, either):
    either.respond = lambda hit: answer(b"ab")[:-1] if hit.target == "/stall" else answer()
    with trio.CancelScope() as scope:

        async def cancel(piece):
            scope.cancel()

        await session.stream(call(either.url + "/stall"), cancel)
    assert scope.cancelled_caught
    assert (await session.exchange(call(either.url))).body == b"ok"
    assert len(either.connections) == 2


async def test_concurrent_exchanges_get_their_own_answers(session, either):
    either.respond = lambda hit: answer(hit.target.encode())

    async def work(worker):
        for turn in range(10):
            reply = await session.exchange(call(f"{either.url}/{worker}/{turn}"))
            assert reply.body == f"/{worker}/{turn}".encode()

    async with trio.open_nursery() as nursery:
        for worker in range(8):
            nursery.start_soon(work, worker)
    assert len(either.connections) <= 8


async def test_a_closed_port_is_retryable(session):
    with pytest.raises(FetchError) as caught:
        await session.exchange(call(f"http://127.0.0.1:{free_port()}/"))
    assert caught.value.retryable


async def test_a_reply_tells_how_it_came(session, either):
    reply = await session.exchange(call(either.url))
    assert (reply.http_version, reply.reason, reply.peer_address) == ("HTTP/1.1", "X", "127.0.0.1")
    assert not reply.public and not reply.truncated


async def test_header_names_keep_their_case(session, origin):
    heads = []
    origin.finish_request = lambda sock, _: (heads.append(sock.recv(9999)), sock.send(answer()))
    await session.exchange(call(origin.url, headers=[(b"ShopKEY", b"1"), (b"accept", b"a/b")]))
    assert b"\r\nShopKEY: 1\r\naccept: a/b\r\nAccept-Encoding: " in heads[0]


async def test_a_binary_body_is_refused_at_its_headers(session, origin):
    head = b"HTTP/1.1 200 OK\r\nContent-Type: Video/MP4; x=1\r\nContent-Length: 99999999999\r\n\r\n"
    origin.respond = lambda hit: head if hit.target == "/video" else answer()
    with pytest.raises(Drop, match="video/mp4"):
        await session.exchange(call(origin.url + "/video", check_headers=refuse_binary))
    assert (await session.exchange(call(origin.url, check_headers=refuse_binary))).body == b"ok"


def test_a_download_of_a_vague_type_is_known_by_its_name():
    def check(disposition):
        vague = (b"content-type", b"application/octet-stream")
        refuse_binary(200, [vague, (b"content-disposition", disposition)])

    for name in (b'filename="a b.ZIP"', b"filename=a.tar.gz; size=1", b"filename*=UTF-8''a.mp4"):
        with pytest.raises(Drop, match="file"):
            check(b"attachment; " + name)
    check(b'attachment; filename="photo.jpg.csv"')
    check(b'attachment; filename="report.pdf"')


async def test_decompressed_bytes_are_counted_as_they_come(session, origin):
    body, counts = random.Random(1).randbytes(400_000).hex().encode(), []

    async def count(size):
        counts.append(size)

    origin.respond = lambda hit: answer(gzip.compress(body, 1), b"Content-Encoding: gzip")
    await session.exchange(call(origin.url, count_bytes=count))
    assert sum(counts) == len(body) and len(counts) > 1


@pytest.mark.parametrize("after", [b"", b"<!-- junk -->", gzip.compress(b"", mtime=0)])
async def test_only_one_clean_gzip_stream_is_offered_for_storage(session, origin, after):
    sent = gzip.compress(b"page" * 999)
    origin.respond = lambda hit: answer(sent + after, b"Content-Encoding: gzip")
    reply = await session.exchange(call(origin.url))
    assert (reply.body, reply.gzipped_body) == (b"page" * 999, b"" if after else sent)


TEXT = b"".join(b"<p>%d</p>" % n for n in range(3000))


@pytest.mark.parametrize(
    "sent",
    [
        [answer(TEXT + b"more")[:-4]],
        answer(TEXT + b"more")[:-4],
        [b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(TEXT), TEXT)],
        [answer(gzip.compress(TEXT)[:-8], b"Content-Encoding: gzip")],
        [b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n" + TEXT],
    ],
    ids=["closed", "kept-open", "chunked", "gzip", "absurd"],
)
async def test_allow_truncated_keeps_what_came(either, ca_file, sent, monkeypatch):
    either.respond = lambda hit: sent if hit.target == "/cut" else answer()
    async with opened(allow_truncated=True, ca_file=ca_file) as session:
        with monkeypatch.context() as patch:
            count = impatient_after(len(TEXT), patch) if isinstance(sent, bytes) else None
            cut = await session.exchange(call(either.url + "/cut", count_bytes=count))
        whole = await session.exchange(call(either.url))
    assert (cut.body, cut.truncated, cut.gzipped_body) == (TEXT, True, b"")
    assert (whole.body, whole.truncated) == (b"ok", False)


async def test_a_mock_transport_can_stand_in_for_the_web():
    mock = httpx.MockTransport(lambda request: httpx.Response(200, text=str(request.url)))
    async with opened(HttpSession(transport=mock)) as session:
        reply = await session.exchange(call("http://127.0.0.1:1/a?b"))
        assert reply.body == b"http://127.0.0.1:1/a?b"
        with pytest.raises(Drop, match="private"):
            await session.exchange(call("http://127.0.0.1:1/", private=False))
        with pytest.raises(FetchError, match="its own proxy"):
            await session.exchange(call("http://127.0.0.1:1/", proxy="http://127.0.0.1:2"))
