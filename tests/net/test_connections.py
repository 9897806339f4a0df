"""Names, addresses, TLS and the pool."""

import errno
import os
import socket
import subprocess
import sys
from datetime import datetime

import pytest
import trio

from crawlkit.model.errors import CrawlkitError, Drop, FetchError
from crawlkit.model.settings import Settings
from crawlkit.net import addresses, connect, dial, pool, transport
from crawlkit.net.addresses import DNS_SECONDS, Resolver, is_public
from crawlkit.net.errors import NetworkDown
from tests.net.origin import Origin, answer, call, opened
from tests.support.servers import free_port


async def failure(request, **settings):
    async with opened(**settings) as session:
        with pytest.raises(FetchError) as caught:
            await session.exchange(request)
    return caught.value


async def test_failures_have_plain_causes(names):
    assert str(await failure(call("http://gone.test/"))) == "no such host: gone.test"
    port = free_port()
    names.addresses["twice.test"] = ["127.0.0.1", "127.0.0.2"]
    with socket.socket() as second:
        second.bind(("127.0.0.2", port))
        for host in ("127.0.0.1", "twice.test"):
            assert str(await failure(call(f"http://{host}:{port}/"))) == "connection refused"


async def test_the_system_resolver_is_the_default(monkeypatch):
    def getaddrinfo(host, *arguments, **options):
        if host != "site.test":
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure")
        return [(0, 0, 0, "", ("127.0.0.1", 0))] * 2

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    assert await Resolver().resolve("site.test") == ("127.0.0.1",)
    with pytest.raises(FetchError, match=r"cannot look up other\.test: temporary failure"):
        await Resolver().resolve("other.test")


async def test_names_are_remembered_for_a_while(names, mock_clock):
    names.addresses["site.test"] = ["127.0.0.1"]
    resolver = Resolver()
    for wait, look_ups in [(0, 1), (DNS_SECONDS - 1, 1), (2, 2)]:
        mock_clock.jump(wait)
        await resolver.resolve("site.test")
        assert len(names.asked) == look_ups


async def test_a_silent_address_does_not_hold_up_the_next(origin, names, monkeypatch):
    async def fake_dial(address, port, real=dial._dial):
        return await (trio.sleep_forever() if address == "::1" else real(address, port))

    monkeypatch.setattr(dial, "_dial", fake_dial)
    names.addresses["site.test"] = ["::1", "127.0.0.1"]
    async with opened() as session:
        assert (await session.exchange(call(f"http://site.test:{origin.port}/"))).body == b"ok"


def test_which_addresses_are_public():
    private = """0.0.0.0 0.1.2.3 10.1.2.3 100.64.0.1 127.8.8.8 169.254.1.1 172.31.0.1 192.0.0.99
        192.168.1.1 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:10.0.0.1
        64:ff9b::7f00:1 64:ff9b:1::1 2002:c0a8:101:: fc00::1 fe80::1%lo fec0::1 ff0e::1"""
    public = "11.0.0.1 100.128.0.1 172.32.0.1 2600::1 ::ffff:11.0.0.1 64:ff9b::b00:1 2002:b00:1::"
    assert not list(filter(is_public, private.split()))
    assert all(map(is_public, public.split()))


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "0x7f.1", "[::ffff:127.0.0.1]", "localhost", "a.localhost.", "site.test"]
)
async def test_a_private_address_is_refused_before_connecting(origin, names, host):
    names.addresses["site.test"] = ["127.0.0.1"]
    async with opened() as session:
        with pytest.raises(Drop, match="allowed_domains") as caught:
            await session.exchange(call(f"http://{host}:{origin.port}/", private=False))
    assert caught.value.reason == "private address"
    assert not origin.connections


async def test_a_kept_connection_is_no_way_round_the_rule(origin):
    async with opened() as session:
        assert not (await session.exchange(call(origin.url))).public
        with pytest.raises(Drop):
            await session.exchange(call(origin.url, private=False))
    assert len(origin.hits) == 1


async def test_only_a_names_public_addresses_are_tried(origin, names, monkeypatch):
    dialled = []

    async def fake_dial(address, port, real=dial._dial):
        dialled.append(address)
        return await real(address, port)

    monkeypatch.setattr(dial, "_dial", fake_dial)
    for module in (addresses, connect):
        monkeypatch.setattr(module, "is_public", lambda address: address == "127.0.0.1")
    names.addresses["site.test"] = ["::1", "127.0.0.1"]
    async with opened() as session:
        reply = await session.exchange(call(f"http://site.test:{origin.port}/", private=False))
    assert reply.public and dialled == ["127.0.0.1"]


async def test_an_unknown_authority_is_refused_unless_trusted(secure_origin, ca_file, monkeypatch):
    error = await failure(call(secure_origin.url))
    assert "issuer" in str(error) and "ca_file" in str(error) and not error.retryable
    monkeypatch.setenv("SSL_CERT_FILE", ca_file)
    async with opened() as session:
        assert (await session.exchange(call(secure_origin.url))).body == b"ok"


async def test_tls_errors_give_the_real_cause(server_tls, ca_file, origin):
    past = {"not_before": datetime(2001, 1, 1), "not_after": datetime(2002, 1, 1)}
    for cause, tls in [("mismatch", server_tls("other.test")), ("expired", server_tls(**past))]:
        with Origin(tls) as server:
            assert cause in str(await failure(call(server.url), ca_file=ca_file))
            assert not server.hits
    origin.finish_request = lambda connection, _: (connection.recv(9999), connection.send(answer()))
    assert "TLS failed" in str(await failure(call(origin.url.replace("http", "https"))))


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "no such file"), ("text", "no certificate")]
)
def test_a_bad_ca_file_is_refused_at_once(tmp_path, name, cause):
    (tmp_path / "text").write_text("hello")
    with pytest.raises(CrawlkitError, match=f"ca_file.*{cause}"):
        transport.PooledTransport(Settings(ca_file=str(tmp_path / name)))


def test_http2_without_h2_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "h2", None)
    with pytest.raises(CrawlkitError, match=r"pip install .*h2"):
        transport.PooledTransport(Settings(http2=True))


@pytest.mark.parametrize(
    ("method", "second", "resent"),
    [("GET", b"", True), ("POST", b"", False), ("GET", b"HT", False)],
)
async def test_only_a_safe_unanswered_request_is_resent(origin, method, second, resent):
    origin.respond = lambda hit: [second] if len(origin.hits) == 2 else answer()
    async with opened() as session:
        await session.exchange(call(origin.url))
        if resent:
            assert (await session.exchange(call(origin.url, method))).body == b"ok"
        else:
            with pytest.raises(FetchError):
                await session.exchange(call(origin.url, method))
    assert len(origin.hits) == 2 + resent


async def test_bytes_past_a_response_are_not_taken_for_the_next(origin):
    origin.respond = lambda hit: answer(hit.target.encode()) + answer(b"planted")
    async with opened() as session:
        for path in ("/a", "/b"):
            assert (await session.exchange(call(origin.url + path))).body == path.encode()


@pytest.mark.parametrize(
    ("method", "idle", "connections"),
    [("GET", 5, 1), ("POST", 0, 1), ("POST", 5, 2), ("GET", pool.IDLE_SECONDS + 1, 2)],
)
async def test_how_long_a_connection_is_trusted(origin, mock_clock, method, idle, connections):
    async with opened() as session:
        await session.exchange(call(origin.url))
        mock_clock.jump(idle)
        with trio.CancelScope(shield=True):  # The jump passes the test's own deadline.
            await session.exchange(call(origin.url, method))
    assert len(origin.connections) == connections


MANY_HOSTS = """
import resource, sys, trio
from tests.net.origin import call, opened
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 100))
async def main():
    async with opened(concurrent_requests=int(sys.argv[2])) as session:
        for n in range(300):
            await session.exchange(call(f"http://host{n}.localhost:{sys.argv[1]}/"))
trio.run(main)
"""


def test_many_hosts_fit_a_low_file_limit(origin, pytestconfig):
    def run(concurrency):
        command = [sys.executable, "-c", MANY_HOSTS, str(origin.port), str(concurrency)]
        env = {**os.environ, "PYTHONPATH": str(pytestconfig.rootpath)}
        return subprocess.run(command, capture_output=True, text=True, env=env)

    assert (run(32).returncode, len(origin.hits)) == (0, 300)
    assert "raise `ulimit -n`" in run(200).stderr


@pytest.mark.parametrize("code", [socket.EAI_AGAIN, socket.EAI_NONAME])
async def test_our_own_dns_outage_is_told_from_a_dead_domain(monkeypatch, code):
    alive = {"a.test", "b.test"}

    def getaddrinfo(host, *arguments, **options):
        if host not in alive:
            raise socket.gaierror(code, "It failed")
        return [(0, 0, 0, "", ("127.0.0.1", 0))]

    async def error_for(hostname):
        with pytest.raises(FetchError) as caught:
            await resolver.resolve(hostname)
        return type(caught.value)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    resolver = Resolver()
    assert await error_for("new.test") is (NetworkDown if code == socket.EAI_AGAIN else FetchError)
    for name in sorted(alive):
        await resolver.resolve(name)
    assert await error_for("new.test") is FetchError
    alive.remove("b.test")
    assert await error_for("new.test") is FetchError
    alive.clear()
    assert await error_for("new.test") is NetworkDown


@pytest.mark.parametrize(
    ("found", "kind"),
    [(["127.0.0.1"], NetworkDown), (["::1", "127.0.0.1"], NetworkDown), (["::1"], FetchError)],
)
async def test_no_route_for_ipv4_means_that_we_are_offline(names, monkeypatch, found, kind):
    def connect(sock, address):
        raise OSError(errno.ENETUNREACH, "Network is unreachable")

    monkeypatch.setattr(socket.socket, "connect", connect)
    names.addresses["site.test"] = found
    assert type(await failure(call("http://site.test/"))) is kind
