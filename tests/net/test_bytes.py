"""Seeded property tests of the response parser and the decompressors."""

import gzip
import itertools
import random
import tracemalloc
import zlib

import brotli
import pytest
import zstandard

from crawlkit.model.errors import FetchError
from crawlkit.net.decompress import Decompressor
from crawlkit.net.wire import ResponseParser
from tests.net.test_like_chromium import CASES, CHUNKED, OK

CODECS = {
    "gzip": (b"gzip", lambda data: gzip.compress(data, 1)),
    "zlib": (b"deflate", zlib.compress),
    "raw": (b"deflate", lambda data: zlib.compress(data, wbits=-15)),
    "brotli": (b"br", lambda data: brotli.compress(data, quality=2)),
    "zstd": (b"zstd", zstandard.compress),
}
LABELS = [b"gzip", b"deflate", b"br", b"zstd"]
PAGE = "".join(f"<p>第{n * n}页</p>\n" for n in range(200)).encode()


def split(rng, data):
    count = rng.choice([1, 5, 300])
    cuts = sorted({0, len(data), *(rng.randint(0, len(data)) for _ in range(count))})
    return [data[start:end] for start, end in itertools.pairwise(cuts)]


def mutate(rng, data):
    for _ in range(rng.randint(0, 3)):
        at = rng.randint(0, len(data))
        extra = rng.choice([b"", b"\r", b"\n", b" ", b":", b"0", b"f" * 30, rng.randbytes(2)])
        data = data[:at] + extra + data[at + rng.randint(0, 2) :]
    return data


def parse(pieces):
    parser, body = ResponseParser("GET"), b""
    try:
        for piece in itertools.chain(pieces, [b""]):
            body += parser.feed(piece)
            if parser.done:
                return parser.head.status, parser.head.headers, body
    except FetchError as error:
        return str(error)
    pytest.fail("The stream ended with neither a response nor an error.")


def decode(label, pieces, limit=2**30):
    decompressor = Decompressor([(b"content-encoding", label)], limit)
    output = [part for piece in pieces for part in decompressor.decode(piece)]
    return b"".join([*output, *decompressor.decode(b"", last=True)])


def decode_or_none(label, pieces):
    try:
        return decode(label, pieces)
    except FetchError:
        return None


def test_any_split_of_any_response_parses_alike():
    rng = random.Random(1)
    responses = [data for data, _ in CASES.values() if 0 < len(data) < 1000]
    for _ in range(5000):
        data = mutate(rng, rng.choice(responses))
        assert parse(split(rng, data)) == parse([data]), data


def test_chunks_of_any_size_join_up():
    rng = random.Random(2)
    for _ in range(100):
        body = rng.randbytes(rng.randint(0, 3000))
        chunks = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in split(rng, body))
        assert parse(split(rng, CHUNKED + chunks + b"0\r\n\r\n"))[2] == body
        assert "closed" in parse(split(rng, CHUNKED + chunks[: rng.randint(0, len(chunks))]))


@pytest.mark.parametrize(
    ("start", "again", "cause"),
    [
        (OK, b"A: b\r\n" * 999, "256 KiB"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n" * 99, "256 KiB"),
        (CHUNKED, b"0" * 999, "chunked"),
        (CHUNKED + b"0\r\n", b"A: b\r\n" * 999, "chunked"),
    ],
    ids=["headers", "interim", "chunk-size", "trailers"],
)
def test_nothing_but_a_body_is_endless(start, again, cause):
    assert cause in parse(itertools.chain([start + again], itertools.repeat(again)))


def test_header_values_are_unfolded_and_trimmed():
    headers = parse([OK + b"A:  b \r\n\t c \r\nstray\r\n d\r\nE:\r\nF: x\0y\r\n\r\n"])[1]
    assert headers == [(b"a", b"b  c"), (b"e", b""), (b"f", b"x\0y")]


@pytest.mark.parametrize("codec", CODECS)
def test_any_split_decodes_alike(codec):
    rng, (label, compress) = random.Random(3), CODECS[codec]
    for _ in range(150):
        size = rng.choice([1, 2, 9, 40, 600, 9000])
        body = rng.choice([rng.randbytes(size), PAGE[:size], bytes(size * 99)])
        padding = rng.choice([b"", b"\r\n", bytes(9)]) if size > 9 else b""
        assert decode(label, split(rng, compress(body) + padding)) == body


@pytest.mark.parametrize("codec", CODECS)
def test_a_cut_off_stream_is_never_whole(codec):
    label, compress = CODECS[codec]
    data = compress(PAGE)
    for size in range(4, len(data)):  # Three bytes can be a plain body.
        with pytest.raises(FetchError) as caught:
            decode(label, [data[:size]])
        assert caught.value.retryable


@pytest.mark.parametrize("codec", CODECS)
def test_damage_gives_one_result_however_it_is_split(codec):
    rng, (label, compress) = random.Random(4), CODECS[codec]
    for _ in range(400):
        data = mutate(rng, rng.choice([compress(PAGE), compress(b"tiny"), rng.randbytes(40)]))
        assert decode_or_none(label, split(rng, data)) == decode_or_none(label, [data]), data


@pytest.mark.parametrize("label", [*LABELS, b"gzip, gzip", b"identity, x-gzip"])
def test_the_bytes_outrank_the_label(label):
    for codec in ("gzip", "zlib", "brotli", "zstd"):
        assert decode(label, [CODECS[codec][1](PAGE)]) == PAGE
    for plain in (PAGE, PAGE.decode().encode("gbk"), b'{"a": 1}', b"3", b"x^2", b"<p>", b"\n"):
        assert decode(label, [plain]) == plain


def test_a_compressed_file_keeps_its_own_compression():
    file = gzip.compress(PAGE)
    assert decode(b"identity", [file]) == decode(b"gzip", [gzip.compress(file)]) == file


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_members_are_joined_and_junk_is_ignored(codec):
    rng, (label, compress) = random.Random(5), CODECS[codec]
    for _ in range(30):
        data = b"".join(map(compress, split(rng, PAGE)))
        assert decode(label, split(rng, data + b"<!-- 0.1 s -->")) == PAGE
        assert decode_or_none(label, [data + compress(PAGE)[: rng.randint(1, 20)]]) is None
    assert decode_or_none(label, [compress(b"") * 10_001]) is None


@pytest.mark.parametrize("codec", CODECS)
def test_a_bomb_is_stopped_at_the_limit(codec):
    label, compress = CODECS[codec]
    assert len(decode(label, [compress(bytes(2**20))], limit=2**20)) == 2**20
    bomb = compress(bytes(48 * 2**20))
    for labels, data in [(label, bomb), (label + b",gzip", gzip.compress(bomb))]:
        tracemalloc.start()
        try:
            with pytest.raises(FetchError, match="max_body_size"):
                decode(labels, [data], limit=2**20)
            assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
        finally:
            tracemalloc.stop()


def test_layers_are_limited():
    with pytest.raises(FetchError, match="over 4 encodings"):
        decode(b"gzip," * 5, [b""])
