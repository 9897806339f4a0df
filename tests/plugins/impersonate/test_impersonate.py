import gzip
import socket
import subprocess
import sys
from functools import partial

import pytest
import trio
from crawlkit_impersonate import ImpersonatingSession

from crawlkit import CrawlkitError, Drop, FetchError, Request, SessionManager
from crawlkit.net.binary import refuse_binary
from tests.net.origin import Origin, answer, call, impatient_after, opened
from tests.net.pki import Certificate
from tests.support.servers import free_port
from tests.support.site import Answer, html, moved


async def test_it_speaks_tls_as_a_browser_and_keeps_its_connection(fetch_all, certified, tmp_path):
    context, ca_file = certified
    with Origin(context) as origin:
        origin.respond = lambda hit: answer(b"<h1>in</h1>")
        url = f"https://shop.localhost:{origin.port}"
        urls = f"{url}/1", f"{url}/2", Request(f"{url}/plain")
        settings = {"concurrent_requests": 1, "robots_txt_obey": False}
        await fetch_all(ImpersonatingSession(), *urls, ca_file=ca_file, **settings)
        first, second, plain = origin.hits
        settings["crawldir"] = tmp_path / "second"
        _, failures, _ = await fetch_all(ImpersonatingSession("firefox"), url, **settings)
    assert "Chrome/" in str(first.headers) and "crawlkit" not in str(first.headers)
    assert "crawlkit/" in str(plain.headers)
    assert first.connection == second.connection != plain.connection
    assert "certificate" in failures["/"]


async def test_it_keeps_the_rules_of_plain_http(site, other_site, fetch_all):
    zipped = {"Content-Encoding": "gzip"}
    site.pages = {
        "/login": html("", headers={"Set-Cookie": "plain=1"}),
        "/hop": moved("/zipped", headers={"Set-Cookie": "hop=1"}),
        "/zipped": Answer(gzip.compress(b"<h1>unzipped</h1>"), headers=zipped),
        "/cut": Answer(gzip.compress(b"<h1>half</h1>")[:-9], headers=zipped),
        "/bomb": Answer(gzip.compress(b" " * 10**6), headers=zipped),
        "/away": moved(other_site.url + "/landed"),
        "/post": lambda visit: html(f"{visit.method} {visit.body!r}"),
    }
    other_site.pages["/landed"] = html("landed")
    pages, failures, _ = await fetch_all(
        ImpersonatingSession(),
        Request(site.url + "/login"),
        *(site.url + path for path in ("/hop", "/cut", "/bomb", "/away")),
        Request(site.url + "/post", method="PUT", data=b"a\0b", sid="other"),
        Request(site.url + "/login", method="HEAD", sid="other"),
        concurrent_requests=1,
        max_body_size=10**5,
        user_agent="mine/1",
        headers={"Authorization": "Bearer x"},
    )
    assert pages["/hop"].css("h1::text").get() == "unzipped"
    assert pages["/post"].css("h1::text").get() == r"PUT b'a\x00b'"
    assert failures.keys() == {"/cut", "/bomb"} and "max_body_size" in failures["/bomb"]
    zipped_visit = next(visit for visit in site.visits if visit.path == "/zipped")
    assert zipped_visit.headers["cookie"] == "plain=1; hop=1"
    assert {visit.headers["user-agent"] for visit in site.log} == {"mine/1"}
    assert other_site.visits and not any("authorization" in v.headers for v in other_site.log)


async def test_a_public_page_cannot_lead_it_to_a_private_address(site, other_site, fetch_all):
    site.pages["http://shop.test/"] = moved(other_site.url + "/inner")
    proxies = {"shop.test": site.url}
    _, _, stats = await fetch_all(
        ImpersonatingSession(), "http://shop.test/", proxies=proxies, robots_txt_obey=False
    )
    assert stats.dropped_requests == {"private address": 1} and not other_site.log


async def test_proxies_are_used_and_blamed_only_for_their_own_faults(
    proxy_program, fetch_all, certified, monkeypatch
):
    monkeypatch.setenv("no_proxy", "*")
    with Origin(certified[0]) as origin:
        closed = f"127.0.0.1:{free_port()}"
        pages, failures, _ = await fetch_all(
            ImpersonatingSession(),
            origin.url + "/fine",
            Request(origin.url + "/wrong", sid="other", proxy=proxy_program.replace("s3", "")),
            Request(origin.url + "/dead", sid="other", proxy=f"http://{closed}"),
            f"https://{closed}/down",
            proxies=proxy_program,
            ca_file=certified[1],
            robots_txt_obey=False,
        )
    assert list(pages) == [hit.target for hit in origin.hits] == ["/fine"]
    blamed = {path for path, cause in failures.items() if cause.startswith("proxy ")}
    assert (blamed, len(failures)) == ({"/wrong", "/dead"}, 3)
    assert "cret" not in str(failures)


async def test_a_silent_server_meets_the_deadline(fetch_all):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        _, failures, _ = await fetch_all(
            ImpersonatingSession(), url, timeout=0.2, robots_txt_obey=False
        )
    assert "timeout" in failures["/"]


def test_kinds_are_found_by_name_and_mistakes_are_named():
    manager = SessionManager()
    manager.add("a", "impersonate")
    manager.add("b", "browser")
    kinds = [type(session).__name__ for session in manager.sessions.values()]
    assert kinds == ["ImpersonatingSession", "BrowserSession"]
    with pytest.raises(CrawlkitError, match="cannot impersonate 'mosaic'"):
        ImpersonatingSession("mosaic")


@pytest.mark.parametrize(
    ("module", "code"),
    [
        ("curl_cffi", "import crawlkit_impersonate as m; m.ImpersonatingSession()"),
        ("playwright", "import crawlkit_browser as m; m.BrowserSession()"),
    ],
)
def test_an_absent_extra_gives_its_install_command(module, code):
    hidden = f"import sys; sys.modules[{module!r}] = None; {code}"
    done = subprocess.run([sys.executable, "-c", hidden], capture_output=True, text=True)
    last_line = done.stderr.splitlines()[-1]
    assert "pip install" in last_line and module[:4] in last_line


async def test_the_handshake_is_chromes(fetch_all, nursery):
    hellos = []

    async def listen(stream):
        hellos.append(await stream.receive_some())

    (listener,) = await nursery.start(partial(trio.serve_tcp, listen, 0, host="127.0.0.1"))
    url = f"https://127.0.0.1:{listener.socket.getsockname()[1]}"
    settings = {"concurrent_requests": 1, "robots_txt_obey": False}
    await fetch_all(ImpersonatingSession(), url, Request(url), **settings)
    # Chrome's list of ciphers begins with a GREASE value (RFC 8701), and OpenSSL's does not.
    first_ciphers = [hello[46 + hello[43] :][:2] for hello in hellos]
    assert [all(byte & 15 == 10 for byte in cipher) for cipher in first_ciphers] == [True, False]


async def test_one_connection_carries_requests_of_every_kind():
    large = bytes(range(256)) * 20_000
    requests = [("GET", b""), ("POST", large), ("GET", b""), ("HEAD", b""), ("GET", b"")]
    with Origin() as origin:
        origin.respond = lambda hit: b"HTTP/1.1 100 Continue\r\n\r\n" + answer(hit.body)
        async with opened(ImpersonatingSession()) as session:
            for number, (method, body) in enumerate(requests):
                headers = [(b"X-%d" % number, b"1")]
                reply = await session.exchange(call(origin.url, method, body, headers))
                assert (reply.status, reply.body, reply.peer_address) == (200, body, "127.0.0.1")
    assert [(hit.method, hit.body) for hit in origin.hits] == requests
    assert [sum(name.startswith("x-") for name in hit.headers) for hit in origin.hits] == [1] * 5
    assert len(origin.connections) == 1


async def test_a_body_can_be_refused_or_kept_though_truncated(monkeypatch):
    with Origin() as origin:
        origin.respond = lambda hit: answer(b"whole", b"Content-Type: video/mp4")[:-1]
        async with opened(ImpersonatingSession(), allow_truncated=True) as session:
            with pytest.raises(Drop, match="video"):
                await session.exchange(call(origin.url, check_headers=refuse_binary))
            count = impatient_after(4, monkeypatch)
            reply = await session.exchange(call(origin.url, count_bytes=count))
            assert (reply.body, reply.truncated) == (b"whol", True)
        origin.respond = lambda hit: [answer(b"whole")[:-1]]
        async with opened(ImpersonatingSession()) as session:
            with pytest.raises(FetchError, match="before the end"):
                await session.exchange(call(origin.url))


async def test_a_missing_intermediate_is_fetched_and_not_trusted_by_itself(tmp_path):
    with Origin() as authority:
        root = Certificate("root")
        issuer = Certificate("issuer", root)
        leaf = Certificate("leaf", issuer, authority.url, is_site=True)
        authority.respond = lambda hit: answer(issuer.der)
        with Origin(leaf.server_context(tmp_path)) as site:
            async with opened(ImpersonatingSession(), ca_file=root.saved(tmp_path)) as session:
                assert (await session.exchange(call(site.url))).body == b"ok"
            async with opened(ImpersonatingSession()) as session:
                with pytest.raises(FetchError, match="was refused"):
                    await session.exchange(call(site.url))
