"""Exchanges through real proxy programs, and HTTP/2 against a real server."""

import gzip
import random
import socket
from collections import Counter
from contextlib import ExitStack

import pytest
import trio

from crawlkit.model.errors import Drop, FetchError, ProxyError
from tests.net.origin import answer, call, opened
from tests.support.servers import Server, free_port, require

LARGE = random.Random(1).randbytes(6 * 2**20)


async def relay(source, sink):
    try:
        async for data in source:
            await sink.send_all(data)
    except (trio.BrokenResourceError, trio.ClosedResourceError):
        pass
    await trio.aclose_forcefully(sink)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxies")

    def tinyproxy(port):
        (folder / "conf").write_text(f"Listen 127.0.0.1\nPort {port}\nBasicAuth user s3cret\n")
        return [require("tinyproxy", "apt-get install tinyproxy"), "-d", "-c", folder / "conf"]

    def microsocks(port):
        program = require("microsocks", "apt-get install microsocks")
        return [program, "-i", "127.0.0.1", "-p", port, "-u", "user", "-P", "s3cret"]

    with ExitStack() as stack:
        yield {
            "http": stack.enter_context(Server(tinyproxy)).port,
            "socks5": stack.enter_context(Server(microsocks)).port,
        }


@pytest.fixture(params=["http", "https", "socks5"])
async def proxy(request, programs, server_tls, nursery):
    async def unwrap(client):
        async with (
            await trio.open_tcp_stream("127.0.0.1", programs["http"]) as upstream,
            trio.open_nursery() as both_ways,
        ):
            both_ways.start_soon(relay, client, upstream)
            await relay(upstream, client)

    port = programs.get(request.param)
    if port is None:  # tinyproxy, behind TLS.
        listeners = await trio.open_ssl_over_tcp_listeners(
            0, server_tls(), host="127.0.0.1", https_compatible=True
        )
        await nursery.start(trio.serve_listeners, unwrap, listeners)
        port = listeners[0].transport_listener.socket.getsockname()[1]
    return f"{request.param}://user:s3cret@127.0.0.1:{port}"


@pytest.fixture
async def session(ca_file):
    async with opened(ca_file=ca_file) as session:
        yield session


async def test_the_password_stays_with_the_proxy(session, proxy, origin, secure_origin):
    for server in (origin, secure_origin):
        server.respond = lambda hit: answer(hit.body)
        for body in (b"small", LARGE[:300_000]):
            reply = await session.exchange(call(server.url + "/a?b", "POST", body, proxy=proxy))
            assert reply.body == body
        assert server.hits[0].target == "/a?b"
        assert "proxy-authorization" not in server.hits[0].headers


@pytest.mark.parametrize("userinfo", ["user:wr0ng@", ""])
async def test_a_wrong_password_is_the_proxys_fault(
    session, proxy, origin, secure_origin, userinfo
):
    proxy = proxy.replace("user:s3cret@", userinfo)
    for server in (origin, secure_origin):
        with pytest.raises(ProxyError, match="password") as caught:
            await session.exchange(call(server.url, proxy=proxy))
        assert "wr0ng" not in str(caught.value) and not server.connections


async def test_a_dead_site_is_not_the_proxys_fault(session, proxy):
    with pytest.raises(FetchError, match="could not reach the host") as caught:
        await session.exchange(call(f"https://127.0.0.1:{free_port()}/", proxy=proxy))
    assert not isinstance(caught.value, ProxyError) and "s3cret" not in str(caught.value)


async def test_the_sites_certificate_is_checked_in_the_tunnel(programs, secure_origin):
    proxy = f"http://user:s3cret@127.0.0.1:{programs['http']}"
    async with opened() as session:
        with pytest.raises(FetchError, match="ca_file") as caught:
            await session.exchange(call(secure_origin.url, proxy=proxy))
    assert not isinstance(caught.value, ProxyError)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_proxy_is_no_way_to_a_private_address(session, proxy, origin, host):
    url = f"http://{host}:{origin.port}/"
    with pytest.raises(Drop):
        await session.exchange(call(url, proxy=proxy, private=False))
    assert not origin.connections
    assert not (await session.exchange(call(url, proxy=proxy))).public


async def test_a_proxied_name_is_public_and_not_resolved(session, origin, names):
    proxy = origin.url.replace("//", "//a%40b:c@")
    assert (await session.exchange(call("http://far.test/x", proxy=proxy, private=False))).public
    assert origin.hits[0].target == "http://far.test/x" and not names.asked
    assert origin.hits[0].headers["proxy-authorization"] == "Basic YUBiOmM="


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
async def test_a_dead_proxy_is_never_bypassed(session, origin, scheme):
    proxy = f"{scheme}://user:s3cret@127.0.0.1:{free_port()}"
    with pytest.raises(ProxyError, match=r"^proxy \w+://127.0.0.1:\d+: connection refused$"):
        await session.exchange(call(origin.url, proxy=proxy))
    assert not origin.connections


@pytest.mark.parametrize("site", ["http://far.test/", "https://far.test/"])
async def test_a_proxy_that_hangs_up_is_at_fault(session, origin, site):
    origin.respond = lambda hit: []
    with pytest.raises(ProxyError):
        await session.exchange(call(site, proxy=origin.url))


async def test_a_silent_proxy_is_blamed_before_the_deadline():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        proxy = f"socks5://127.0.0.1:{silent.getsockname()[1]}"
        async with opened(timeout=0.1) as session:
            with pytest.raises(ProxyError, match="no answer"):
                await session.exchange(call("http://far.test/", proxy=proxy))


NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off; client_max_body_size 0; keepalive_requests 5;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    server {
        listen 127.0.0.1:%d ssl http2; ssl_certificate site.pem; ssl_certificate_key site.pem;
        location = /about { return 200 "$server_protocol $connection $http_cookie"; }
        location / { proxy_pass %s; proxy_buffering off; }
    }
}
"""


@pytest.fixture
def h2_url(authority, origin, tmp_path):
    nginx = require("nginx", "apt-get install nginx-light")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "site.pem"
    )

    def command(port):
        (tmp_path / "conf").write_text(NGINX % (port, origin.url))
        return [nginx, "-e", "stderr", "-p", tmp_path, "-c", "conf"]

    with Server(command) as server:
        yield f"https://127.0.0.1:{server.port}"


async def test_http2_is_opt_in_and_outlives_a_goaway(h2_url, ca_file, session):
    assert (await session.exchange(call(h2_url + "/about"))).body.startswith(b"HTTP/1.1")
    request = call(h2_url + "/about", headers=[(b"Cookie", b"a=b"), (b"Connection", b"keep-alive")])
    async with opened(ca_file=ca_file, http2=True) as modern:
        seen = [(await modern.exchange(request)).body.split() for _ in range(12)]
        with pytest.raises(Drop):
            await modern.exchange(call(h2_url, private=False))
    assert {(protocol, cookie) for protocol, _, cookie in seen} == {(b"HTTP/2.0", b"a=b")}
    assert list(Counter(connection for _, connection, _ in seen).values()) == [5, 5, 2]


async def test_http2_bodies(h2_url, ca_file, origin):
    async with opened(ca_file=ca_file, http2=True) as session:
        origin.respond = lambda hit: answer(gzip.compress(hit.body, 0), b"Content-Encoding: gzip")
        assert (await session.exchange(call(h2_url, "POST", LARGE))).body == LARGE
        origin.respond = lambda hit: answer(b"", b"Content-Security-Policy: " + b"a" * 3000)
        assert (await session.exchange(call(h2_url, "HEAD"))).status == 200
        origin.respond = lambda hit: [answer(b"whole")[:-1]]
        with pytest.raises(FetchError):
            await session.exchange(call(h2_url))


async def test_http2_through_a_proxy(h2_url, ca_file, proxy, secure_origin):
    async with opened(ca_file=ca_file, http2=True) as session:
        reply = await session.exchange(call(h2_url + "/about", proxy=proxy))
        assert reply.body.startswith(b"HTTP/2.0")
        assert (await session.exchange(call(secure_origin.url, proxy=proxy))).body == b"ok"
