import gzip
from datetime import date

import pytest

from crawlkit import CrawlkitError, Request, Spider
from crawlkit.model.settings import Settings
from crawlkit.spider.sitemaps import MAX_NESTING, sitemap_requests
from crawlkit.testing import Page, Simulation
from tests.support.responses import page

SITE = "http://site.test"
NAMESPACE = 'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9"'
FIRST, SECOND = f"{SITE}/1?a=1&b=2", f"{SITE}/%C3%A9"


def listing(root, tag, paths, lastmod):
    dated = f"<lastmod>{lastmod}</lastmod>" if lastmod else ""
    entries = "".join(f"<{tag}><loc>{SITE}{path}</loc>{dated}</{tag}>" for path in paths)
    return f'<?xml version="1.0" encoding="UTF-8"?><{root} {NAMESPACE}>{entries}</{root}>'


def urlset(*paths, lastmod=None):
    return listing("urlset", "url", paths, lastmod)


def index(*paths, lastmod=None):
    return listing("sitemapindex", "sitemap", paths, lastmod)


def read(body, kind="application/xml", limit=2**26):
    settings = Settings(max_body_size=limit)
    return [request for request, _ in sitemap_requests(page(body, kind), settings)]


CLEAN = urlset("/1?a=1&amp;b=2", "/é")
SPELLINGS = {
    "clean": CLEAN,
    "gzipped": gzip.compress(CLEAN.encode()),
    "gzipped three times": gzip.compress(gzip.compress(gzip.compress(CLEAN.encode()))),
    "guids": f"""<rss><item><link/><guid isPermaLink="true">{FIRST}</guid></item>
        <item><guid>{SECOND}</guid></item><item><guid>17</guid></item>
        <item><guid isPermaLink="false">{SITE}/?p=3</guid></item></rss>""",
    "xml:base": """<feed xml:base="/x/y/">
        <entry xml:base="../../"><link href="1?a=1&amp;b=2"/></entry>
        <entry><link xml:base="http://site.test/" href="é"/></entry></feed>""",
    "bom and blank lines": f"\ufeff\r\n\r\n{CLEAN}\n<!-- cached -->",
    "php warning": f"<br /><b>Warning</b>: line 3<br />\n{CLEAN}",
    "utf-16": CLEAN.replace("UTF-8", "UTF-16").encode("utf-16"),
    "latin-1": gzip.compress(CLEAN.replace("UTF-8", "ISO-8859-1").encode("latin-1")),
    "bare ampersand": urlset("/1?a=1&b=2", "/é"),
    "no namespace": CLEAN.replace(NAMESPACE, ""),
    "cdata, padding, a relative link": (
        f"<urlset><url><loc>\n <![CDATA[{FIRST}]]>\n</loc></url>"
        "<url/><url><loc>/é</loc></url></urlset>"
    ),
    "prefixes and extensions": f"""<s:urlset xmlns:s="urn:s" xmlns:i="urn:i" xmlns:x="urn:x">
        <s:url><x:link rel="alternate" href="/de"/><i:image><i:loc>/a.png</i:loc></i:image>
        <s:loc>{FIRST}</s:loc></s:url><s:url><s:loc>{SECOND}</s:loc></s:url></s:urlset>""",
    "text": f"\ufeff{FIRST}\r\n\r\n# more\r\n  {SITE}/é  ",
    "gzipped text": gzip.compress(f"{FIRST}\r{SECOND}\r".encode()),
    "rss": f"""<rss><channel><link>/</link><image><url>/logo</url></image>
        <item><link>{FIRST}</link></item><item><link>{SECOND}</link></item></channel></rss>""",
    "rss with atom links": f"""<rss xmlns:a="http://www.w3.org/2005/Atom">
        <item><a:link href="/no"/><link>{FIRST}</link></item>
        <item><a:link href="/é"/></item></rss>""",
    "several alternates": f"""<feed>
        <entry><link type="application/pdf" href="/no"/><link href="{FIRST}"/></entry>
        <entry><link rel="ALTERNATE" type="text/html" href="/é"/><link href="/no"/></entry>
        </feed>""",
    "atom": f"""<feed xmlns="http://www.w3.org/2005/Atom"><link href="/"/>
        <entry><link rel="edit" href="/no"/><link href="{FIRST}"/></entry>
        <entry><link rel="alternate" href="/é"/></entry></feed>""",
}


@pytest.mark.parametrize("kind", ["application/xml", "text/html", "application/octet-stream"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_pages(spelling, kind):
    assert [request.url for request in read(SPELLINGS[spelling], kind)] == [FIRST, SECOND]


def test_a_sitemap_may_be_empty():
    assert read(urlset()) == read(f"<urlset {NAMESPACE} />") == []


def test_a_sitemap_of_the_largest_legal_size_is_read():
    paths = [f"/{n}/{'x' * 970}" for n in range(50_000)]
    body = urlset(*paths).encode()
    assert len(body) > 50_000_000
    assert [request.url for request in read(gzip.compress(body, 1))] == [SITE + p for p in paths]


def test_dates_are_found_in_news_sitemaps_and_feeds():
    news = """<urlset xmlns:n="urn:n"><url><loc>/1</loc>
        <n:news><n:publication_date>2020-01-02</n:publication_date></n:news></url></urlset>"""
    rss = "<rss><item><link>/1</link><pubDate>2020-01-02</pubDate></item></rss>"
    for body in (urlset("/1", lastmod=" 2020-01-02\n"), news, rss):
        assert read(body)[0].published == "2020-01-02"


@pytest.mark.parametrize("own", ["<updated>2020-01-02</updated>", ""])
def test_an_entry_is_dated_by_its_own_date_only(own):
    source = "<source><link href='/no'/><updated>2001-01-01</updated></source>"
    [request] = read(f"<feed><entry>{source}<link href='/1'/>{own}{source}</entry></feed>")
    assert (request.url, request.published) == (f"{SITE}/1", "2020-01-02" if own else None)


@pytest.mark.parametrize(
    ("children", "expected"),
    [
        ('<d:date xmlns:d="http://purl.org/dc/elements/1.1/">2020</d:date>', "2020"),
        ("<dc:date>2020</dc:date>", "2020"),
        ("<modified>2020</modified>", "2020"),
        ('<event:date xmlns:event="urn:e">1066</event:date>', None),
        ('<x:published xmlns:x="urn:x">true</x:published><pubDate>2020</pubDate>', "2020"),
    ],
)
def test_only_a_standard_element_dates_an_entry(children, expected):
    [request] = read(f"<rss><item><link>/1</link>{children}</item></rss>")
    assert request.published == expected


def test_a_sitemap_that_is_listed_as_a_page_is_read_as_a_sitemap():
    sitemaps = ["/sitemap-1.xml", "/Sitemaps/a.xml.gz", "/post_sitemap.xml?page=2"]
    pages = ["/sitemap", "/sitemap.html", "/data.xml", "/a?from=sitemap.xml"]
    for body in (urlset(*sitemaps, *pages), "\n".join(SITE + path for path in sitemaps + pages)):
        kinds = [is_sitemap for _, is_sitemap in sitemap_requests(page(body), Settings())]
        assert kinds == [True] * 3 + [False] * 4


def test_no_entity_is_expanded():
    body = '<!DOCTYPE urlset [<!ENTITY e "boom">]><urlset><url><loc>/&e;</loc></url></urlset>'
    assert read(body)[0].url == f"{SITE}/&e;"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("<!doctype html><p>Not found", "not a sitemap"),
        ("User-agent: *\nDisallow:", "neither URLs nor Sitemap: lines"),
        ("<rss><item><guid>17</guid></item></rss>", "none gives a link"),
        (CLEAN[:-30], "cut off"),
        (gzip.compress(CLEAN.encode())[:-12], "cut off"),
        (gzip.compress(b" " * 2**21), "max_body_size"),
    ],
    ids=range(6),
)
def test_what_is_no_whole_sitemap_is_refused(body, message):
    with pytest.raises(CrawlkitError, match=message):
        read(body, limit=2**20)


class Mapped(Spider):
    sitemap_urls = [f"{SITE}/robots.txt"]

    async def parse(self, response):
        yield {"path": response.url.removeprefix(SITE), "meta": response.meta}
        yield response.follow("/linked")


PAGES = {
    f"{SITE}/robots.txt": f"User-agent: *\nDisallow: /3\nSITEMAP: {SITE}/a # all\nSitemap:/b",
    f"{SITE}/a": index("/a", "/b", "/c", "/robots.txt"),
    f"{SITE}/b": Page(gzip.compress(urlset("/1", "/3", lastmod=date.today()).encode())),
    f"{SITE}/c": urlset("/2", "/1", lastmod="2001-01-01"),
    **{f"{SITE}{path}": "<p>" for path in ("/1", "/2", "/3", "/linked", "/start")},
}


def paths(result):
    assert all(item["meta"] == {} for item in result.items)
    return sorted(item["path"] for item in result.items)


async def test_indexes_and_cycles_are_followed_through_any_kill():
    result = await Simulation(Mapped, PAGES).check_kills()
    assert (paths(result), result.failures) == (["/1", "/2", "/linked"], {})


async def test_lastmod_meets_max_age_and_sitemaps_add_no_depth():
    assert paths(await Simulation(Mapped, PAGES, max_age="7d", max_depth=0).run()) == ["/1"]


async def test_sitemaps_stand_beside_start_requests_and_entries_can_be_chosen():
    class Choosy(Mapped):
        async def start_requests(self):
            yield Request(f"{SITE}/start")

        async def on_sitemap_entry(self, request):
            return request.replace(once=True) if request.url.endswith("2") else None

    nightly = Simulation(Choosy, PAGES, incremental=True)
    assert paths(await nightly.run()) == ["/2", "/linked", "/start"]
    assert f"{SITE}/2" not in (await nightly.run()).urls


async def test_an_endless_chain_of_indexes_fails():
    chain = {f"{SITE}/{n}": index(f"/{n + 1}") for n in range(2 * MAX_NESTING)}
    result = await Simulation(Mapped, chain, sitemap_urls=[f"{SITE}/0"]).run()
    assert list(result.failures) == [f"{SITE}/{MAX_NESTING - 1}"]


async def test_one_string_is_refused():
    with pytest.raises(CrawlkitError, match="sitemap_urls must be a list"):
        await Simulation(Mapped, PAGES, sitemap_urls=f"{SITE}/a").run()


async def test_a_listed_page_that_proves_to_be_a_sitemap_is_read():
    pages = {
        f"{SITE}/top": urlset("/map.php?page=1", "/posts.gz"),
        f"{SITE}/map.php?page=1": index("/deeper"),
        f"{SITE}/deeper": urlset("/1"),
        f"{SITE}/posts.gz": Page(gzip.compress(urlset("/2").encode())),
        **{SITE + path: "<p><urlset>" for path in ("/1", "/2", "/linked")},
    }
    result = await Simulation(Mapped, pages, sitemap_urls=[f"{SITE}/top"]).run()
    assert paths(result) == ["/1", "/2", "/linked"]
