"""Proxies and the private-address rule, from the spider's settings to its items."""

from contextlib import ExitStack, closing

import pytest

from crawlkit.net import addresses, connect
from tests.support.servers import Server, free_port, require
from tests.support.simulation import Titles
from tests.support.site import Site, html, moved, status


@pytest.fixture
def tinyproxy(tmp_path):
    """Starts one that names itself to the site in X-Proxy."""
    program = require("tinyproxy", "apt-get install tinyproxy")

    def command(port):
        lines = ["Listen 127.0.0.1", f"Port {port}", "BasicAuth user s3cret"]
        conf = tmp_path / f"{port}.conf"
        conf.write_text("\n".join([*lines, f'AddHeader "X-Proxy" "{port}"', ""]))
        return [program, "-d", "-c", conf]

    with ExitStack() as stack:
        yield lambda: stack.enter_context(Server(command))


def address(port):
    return f"http://user:s3cret@127.0.0.1:{port}"


async def crawl(tmp_path, start, **settings):
    kind = type("Crawl", (Titles,), {"start_urls": [start], "retry_delay": 0.01, **settings})
    result = await kind(crawldir=tmp_path / "job").run()
    return result, sorted(item["title"] for item in result.items)


async def test_a_list_rotates_past_dead_banned_and_dying_proxies(tmp_path, site, tinyproxy):
    expected = site.grow(60)
    good, banned, dying = tinyproxy(), tinyproxy(), tinyproxy()

    def intercept(visit):
        if visit.path == "/30":
            dying.kill()
        return status(403) if visit.headers["x-proxy"] == str(banned.port) else None

    site.intercept = intercept
    ports = [free_port(), banned.port, good.port, dying.port]
    result, titles = await crawl(tmp_path, f"{site.url}/0", proxies=list(map(address, ports)))
    assert result.stats.clean and titles == expected
    assert {int(visit.headers["x-proxy"]) for visit in site.log} == set(ports[1:])
    assert not any("proxy-authorization" in visit.headers for visit in site.log)


async def test_a_dead_proxy_pauses_the_run_and_is_never_bypassed(tmp_path, site, tinyproxy, capfd):
    expected = site.grow(30)
    proxy = tinyproxy()
    site.intercept = lambda visit: proxy.kill() if visit.path == "/10" else None
    settings = {"proxies": address(proxy.port), "outage_wait": 0.2}
    result, _ = await crawl(tmp_path, f"{site.url}/0", **settings)
    assert not result.completed and not result.stats.failed_requests_count
    site.intercept = lambda visit: None
    proxy.start()
    result, titles = await crawl(tmp_path, f"{site.url}/0", **{**settings, "outage_wait": 60})
    assert result.stats.clean and titles == expected
    assert all("x-proxy" in visit.headers for visit in site.log)
    assert "s3cret" not in str(capfd.readouterr())


@pytest.mark.parametrize("named", [False, True])
async def test_a_public_page_leads_to_no_private_address(tmp_path, site, names, monkeypatch, named):
    # One loopback address plays the open internet, and the other a private network.
    for module in (addresses, connect):
        monkeypatch.setattr(module, "is_public", lambda ip: ip == "127.0.0.1")
    names.addresses = {"open.test": ["127.0.0.1"], "inner.test": ["127.0.0.2"]}

    async def parse(self, response):
        if response.url.endswith("/asks"):
            await self.fetch(f"{inside}/fetched")
        async for result in Titles.parse(self, response):
            yield result

    with closing(Site("127.0.0.2")) as private:
        inside = f"http://inner.test:{private.port}"
        private.intercept = lambda visit: html("private")
        site.pages = {
            "/0": html("home", f"{inside}/link", "/away", "/asks"),
            "/away": moved(f"{inside}/redirect"),
            "/asks": html("asks"),
        }
        domains = {"allowed_domains": {"open.test", "inner.test"}} if named else {}
        result, _ = await crawl(tmp_path, f"http://open.test:{site.port}/0", parse=parse, **domains)
    if named:
        assert result.stats.clean and set(private.tally) == {"/link", "/redirect", "/fetched"}
    else:
        assert not private.log and result.stats.dropped_requests == {"private address": 2}
        assert result.stats.failed_requests_count == 1
