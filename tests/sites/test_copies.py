"""Each page gives one item, under the same URL every night."""

import itertools
import random

import pytest

from crawlkit.model.events import ItemEmitted
from crawlkit.site_spider import SiteSpider
from tests.sites.conftest import NO_CHANGE, TEAS, doc
from tests.support.simulation import A
from tests.support.site import moved, status

canonical = '<link rel="canonical" href="{}">'.format
STORY = "<p>" + "The leaves are picked, withered, rolled and dried. " * 3 + "</p>"
COPIES = [f"/{letter}/post" for letter in "abcdefgh"]


def add_copies(mirror, text=STORY):
    mirror.add_teas(*COPIES)
    mirror.pages |= dict.fromkeys(COPIES, doc("Post", text=text))


def url_of_post(mirror):
    (path,) = [path for path in mirror.paths() if path.endswith("post")]
    return path


async def test_copies_stay_under_one_url_whatever_the_order_and_through_an_edit(mirror):
    add_copies(mirror)
    await mirror.night()
    first = url_of_post(mirror)
    mirror.add_teas(*reversed(COPIES))
    await mirror.night()
    assert await mirror.night() == NO_CHANGE
    mirror.pages |= dict.fromkeys(COPIES, doc("Post", text="<p>Rewritten.</p>"))
    mirror.web.latency = lambda sent: 5 if sent.url == A + first else 0.1
    assert await mirror.night() == (0, 1, 0)
    assert url_of_post(mirror) == first


async def test_a_copy_takes_over_from_an_original_that_has_gone(mirror):
    add_copies(mirror)
    await mirror.night()
    gone = url_of_post(mirror)
    del mirror.pages[gone]
    assert await mirror.night() == (1, 0, 1)
    assert url_of_post(mirror) != gone


async def test_an_original_that_fails_keeps_its_place(mirror):
    add_copies(mirror)
    await mirror.night()
    mirror.pages[url_of_post(mirror)] = status(500)
    assert await mirror.night() == NO_CHANGE


async def test_a_page_that_moves_has_one_item(mirror):
    mirror.add_teas("/old-post")
    mirror.pages["/old-post"] = doc("Post")
    await mirror.night()
    mirror.pages |= {"/old-post": moved("/post", 301), "/post": doc("Post")}
    await mirror.night()
    assert url_of_post(mirror) == "/post"


async def test_the_plainest_url_that_is_linked_is_the_original(mirror):
    mirror.pages["/"] = doc("Home", "/a/index.html", "/b?print=1", "/c/index.html", "/a/")
    mirror.pages |= dict.fromkeys(["/a/index.html", "/a/"], doc("A"))
    mirror.pages |= dict.fromkeys(["/b?print=1", "/b"], doc("B", "/b"))
    mirror.pages |= dict.fromkeys(["/c/index.html", "/c/"], doc("C"))
    await mirror.night(concurrent_requests=1)
    assert mirror.paths() == ["/", "/a/", "/b", "/c/index.html"]


async def test_equal_tables_of_contents_lead_to_different_chapters(mirror):
    mirror.pages["/"] = doc("Home", "/v1/", "/v2/")
    mirror.pages |= dict.fromkeys(["/v1/", "/v2/"], doc("Contents", "one"))
    mirror.pages |= {"/v1/one": doc("Old"), "/v2/one": doc("Newer")}
    await mirror.night()
    assert not mirror.not_once(["Contents", "Old", "Newer"])


@pytest.mark.parametrize("tag", ["img", "video", "iframe"])
async def test_pages_that_differ_only_in_their_media_are_no_copies(mirror, tag):
    mirror.pages["/"] = doc("Home", "/1", "/2")
    mirror.pages |= {
        f"/{n}": doc("Photo", text=f"<{tag} src=//b.test/{n}></{tag}>") for n in (1, 2)
    }
    await mirror.night()
    assert mirror.paths() == ["/", "/1", "/2"]


async def test_the_sort_orders_of_a_table_are_copies(mirror):
    for path, teas in (("/", TEAS), ("/?order=down", TEAS[::-1])):
        rows = "".join(f"<tr><td>{tea}<td>{len(tea)}.50" for tea in teas)
        mirror.pages[path] = doc("Prices", "/?order=down", text=f"<table>{rows}</table>")
    await mirror.night()
    assert mirror.paths() == ["/"]


async def test_a_known_page_that_becomes_a_copy_is_removed(mirror):
    mirror.add_teas()
    await mirror.night()
    mirror.pages["/tea/Assam"] = mirror.pages["/tea/Sencha"]
    assert await mirror.night() == (0, 0, 1)
    assert "/tea/Sencha" in mirror.paths()


@pytest.mark.parametrize("head", ["", '<meta name="robots" content="noindex">'])
async def test_known_pages_that_come_to_share_a_text_keep_their_items(mirror, head):
    mirror.pages["/"] = doc("Home", *[f"/{n}" for n in range(60)])
    real = {f"/{n}": doc(f"Lot {n}", text=f"<p>{n * 7} chests</p>") for n in range(60)}
    mirror.pages |= real
    await mirror.night()
    mirror.pages |= {f"/{n}": doc("Back soon", head=head) for n in range(5)}
    for _ in range(2):
        added, _, removed = await mirror.night()
        assert (added, removed) == (0, 0)
    mirror.pages |= real
    await mirror.night()
    assert len(mirror.paths()) == 61


async def test_a_wikis_redirect_gives_no_item(mirror):
    notice = '<p>(Redirected from <a href="/w?title=Chai&redirect=no">Chai</a>)</p>'
    mirror.pages = {
        "/": doc("Home", "/wiki/Chai"),
        "/wiki/Chai": doc("Tea", text=notice + STORY, head=canonical("/wiki/Tea")),
        "/wiki/Tea": doc("Tea", text=STORY),
        "/w?title=Chai&redirect=no": doc("Chai"),
    }
    await mirror.night()
    assert mirror.paths() == ["/", "/wiki/Tea"]


@pytest.mark.parametrize(
    "target",
    [
        doc("Post", text=STORY + "<p>4 euros</p>"),
        doc("Post", text=STORY + "<p>5 euros</p>", head=canonical("/post")),
        doc("Post", text=STORY + "<p>5 euros</p>", head='<meta name=robots content="none">'),
        moved("/post", 301),
        status(404),
    ],
    ids=["differs", "points back", "noindex", "redirects back", "missing"],
)
async def test_a_wrong_canonical_link_loses_nothing(mirror, target):
    post = doc("Post", text=STORY + "<p>5 euros</p>", head=canonical("/other"))
    mirror.pages = {"/": doc("Home", "/post"), "/post": post, "/other": target}
    await mirror.night()
    assert mirror.paths() == ["/", "/post"]


async def test_a_canonical_link_to_a_page_with_another_image_loses_nothing(mirror):
    for n, path in enumerate(["/", "/next"]):
        image = f"<img src=/image?id={n}>"
        mirror.pages[path] = doc("Photo", "/next", text=image, head=canonical("/"))
    await mirror.night()
    assert mirror.paths() == ["/", "/next"]


async def test_a_site_that_names_its_first_page_on_each_loses_nothing(mirror):
    head = canonical("/shop/")
    mirror.pages = {
        f"/shop/{n}": doc("Shop", text=f"{STORY}<p>{n * 7} g", head=head) for n in (1, 2)
    }
    mirror.pages["/shop/"] = doc("Shop", ("1", ""), ("2", ""), text=STORY, head=head)
    await mirror.night(start="/shop/")
    assert len(mirror.paths()) == 3


def in_query(path, session):
    return f"{path}?s={session}"


def in_path(path, session):
    return f"/{session}{path}"


@pytest.mark.parametrize("spell", [in_query, in_path])
@pytest.mark.parametrize("style", ["each link", "each visit", "each night", "redirect"])
async def test_session_ids_reach_no_item(mirror, spell, style):
    chance, titles = random.Random(0), {"/": "Home"} | {f"/tea/{tea}": tea for tea in TEAS}

    def new_id():
        return f"{chance.getrandbits(128):032x}"

    def page(path, query):
        given = query.get("s")
        if len(path.split("/")[1]) == 32:
            given, path = path[1:33], path[33:]
        if style == "redirect" and not given:
            return moved(spell(path, new_id()))
        session = given or (nightly if style == "each night" else new_id())
        links = [spell(to, new_id() if style == "each link" else session) for to in titles]
        return doc(titles[path], *links)

    mirror.answer, nightly = page, new_id()
    await mirror.night()
    assert mirror.paths() == sorted(titles)
    assert len(mirror.web.visits) < 40
    nightly = new_id()
    assert await mirror.night() == NO_CHANGE


async def test_a_parameter_that_most_links_have_may_matter(mirror):
    for language in ("en", "fr"):
        links = [f"/tea?name={tea}&lang={language}" for tea in TEAS]
        mirror.pages[f"/?lang={language}"] = doc(language, *links, "/?lang=fr")
        mirror.pages |= {link: doc(link[10:]) for link in links}
    mirror.pages["/"] = mirror.pages["/?lang=en"]
    await mirror.night()
    assert len(mirror.paths()) == 22


async def test_a_kill_at_any_moment_leaves_one_item_for_each_text(mirror):
    add_copies(mirror)
    await mirror.night()
    first = url_of_post(mirror)
    mirror.add_teas(*reversed(COPIES))
    for tenths in range(5, 40):
        if await mirror.run(SiteSpider, start_urls=[f"{A}/"], kill_after=tenths / 10):
            break
    posts = [
        event.item["url"] for event in mirror.events(ItemEmitted) if "post" in event.item["url"]
    ]
    assert posts == [A + first] * 2


async def test_a_list_of_recently_viewed_pages_makes_no_change(mirror):
    viewed = []

    def product(path, query):
        cards = "".join(f"<li><a href={to}><img src={to}.jpg></a> 4.50" for to in viewed[-3:])
        viewed.append(path)
        history = f"<div><h2>Products you recently viewed</h2></div><ul>{cards}</ul>"
        return doc(path, text=STORY + history * bool(cards))

    mirror.pages["/"], mirror.answer = doc("Home", *TEAS), product
    await mirror.night()
    assert await mirror.night() == NO_CHANGE


async def test_a_featured_link_that_is_dead_makes_no_session_id_of_its_parameter(mirror):
    featured = itertools.count()
    mirror.answer = lambda path, query: (
        doc("Home", f"/s?id={next(featured)}") if path == "/" else None
    )
    mirror.pages = {f"/s?id={n}": doc(f"Story {n}") for n in range(1, 9)} | {"/s": doc("Stories")}
    await mirror.night()
    assert "?id=" in mirror.tonight()[0]["markdown"]


async def test_a_canonical_link_that_redirects_out_of_the_folder_loses_nothing(mirror):
    page = doc("Post", head=canonical("/docs/latest"))
    mirror.pages = {"/docs/": page, "/docs/latest": moved("/v2/"), "/v2/": doc("Post")}
    await mirror.night(start="/docs/")
    assert mirror.paths() == ["/docs/"]
