"""Traps end, real pages are never cut, and a quiet night fetches what the night before did."""

import calendar
import datetime
import random
import zlib
from urllib.parse import urlencode

import pytest

from crawlkit.model.events import TrapFound
from crawlkit.rules.fetching import traps
from crawlkit.site_spider import SiteSpider
from crawlkit.web.urls import parse_url
from tests.sites.conftest import NO_CHANGE, TEAS, doc
from tests.support.simulation import A, Titles
from tests.support.site import Answer

# Each of these adds a trap to a site, and returns the titles of the real pages.


def filters(mirror):
    """A pager of real products, each page of which also offers thousands of filtered lists."""
    products = [f"{tea} {grade}" for tea in TEAS for grade in "XYZ"]

    def shelf(query):
        page = int(query.pop("page", 0))
        chosen = [name for name in products if zlib.crc32(f"{name}{query}".encode()) % 3]
        shown = (chosen[:3] if query else products[page * 3 :][:3])[:: -1 if "sort" in query else 1]
        cards = "".join(
            f'<div class=c><a href="/item/{products.index(name)}">{name}</a> {len(name)}.50</div>'
            for name in shown
        )
        choices = [
            (f"/shop?{urlencode(sorted({**query, name: value}.items()))}", f"{name} {value}")
            for name in ("leaf", "size", "roast", "farm", "sort")
            for value in "abc"
        ]
        more = [f"/shop?page={page + 1}"] if page < 9 and not query else []
        return doc("Shop", *choices, *more, text=cards)

    mirror.pages |= {f"/item/{n}": doc(name) for n, name in enumerate(products)}
    mirror.answer = lambda path, query: shelf(query)
    return [*mirror.add_teas("/shop"), *products]


def months(mirror, fair=13):
    def month(number):
        year, index = divmod(number, 12)
        links = [f"/docs/calendar/{n // 12}/{n % 12 + 1:02}" for n in (number - 1, number + 1)]
        event = [("/fair", "The fair")] if number == 2027 * 12 + fair else []
        grid = calendar.HTMLCalendar().formatmonth(year, index + 1)
        grid += f"<p>Next: {calendar.month_name[(number + 1) % 12 + 1]} {(number + 1) // 12}</p>"
        return doc(f"{calendar.month_name[index + 1]} {year}", *links, *event, text=grid)

    mirror.answer = lambda path, query: month(int(path[-7:-3]) * 12 + int(path[-2:]) - 1)
    mirror.pages["/fair"] = doc("Fair")
    return [*mirror.add_teas("/docs/calendar/2027/01"), "Fair"]


def days(mirror, spelling="%Y%m%d"):
    def link(step):
        date = datetime.datetime(2027, 1, 5, tzinfo=datetime.UTC) + datetime.timedelta(step)
        return f"/?day={date.strftime(spelling) or int(date.timestamp())}", f"{date:%A %d.%m.%Y}"

    for step in range(-400, 400):
        (path, title), (before, _), (after, _) = link(step), link(step - 1), link(step + 1)
        mirror.pages[path] = doc(title, before, after, text="<p>Nothing is on.</p>")
    return mirror.add_teas(link(0)[0])


def unix_times(mirror):
    return days(mirror, spelling="")


def endless_pager(mirror):
    def page(number):
        links = [(f"/list?page={number + step}", str(number + step)) for step in (1, 2, 3)]
        return doc(f"Page {number}", *links, text="<p>No results.</p>")

    mirror.answer = lambda path, query: page(int(query["page"]))
    return mirror.add_teas("/list?page=1")


def sort_orders(mirror):
    def table(query):
        teas = random.Random(str(query)).sample(TEAS, len(TEAS))
        rows = "".join(f"<tr><td>{tea}<td>{len(tea)}.50" for tea in teas)
        links = [f"/prices?by={query.get('by', '')}{column}," for column in "abc"]
        return doc("Prices", *links, text=f"<table>{rows}</table>")

    mirror.answer = lambda path, query: table(query)
    return mirror.add_teas("/prices")


def any_path(mirror):
    mirror.answer = lambda path, query: doc("Oops", "a/", "b/", "c/", text=f"<p>No {path} here")
    return mirror.add_teas("/lost/")


def new_sections(mirror):
    def links(path):
        chance = random.Random(path)
        return [f"/{''.join(chance.choices('abcdefgh', k=9))}/x" for _ in range(4)]

    mirror.answer = lambda path, query: doc("Maze", *links(path))
    return mirror.add_teas("/maze/x")


TRAPS = [filters, sort_orders, months, days, unix_times, endless_pager, any_path, new_sections]


@pytest.fixture
def short_streaks(monkeypatch):
    """Saves time where a trap spans several families."""
    monkeypatch.setattr(traps, "MAX_STREAK_FROM_ELSEWHERE", 80)


@pytest.mark.usefixtures("short_streaks")
@pytest.mark.parametrize("trap", TRAPS)
async def test_a_trap_ends_and_a_quiet_night_fetches_the_same_pages(mirror, trap):
    titles = trap(mirror)
    await mirror.night()
    assert not mirror.not_once(titles)
    fetched = set(mirror.web.tally)
    assert len(fetched) < 800
    assert await mirror.night() == NO_CHANGE
    assert set(mirror.web.tally) == fetched


async def test_an_edit_beside_a_trap_is_the_only_change(mirror):
    months(mirror)
    await mirror.night()
    mirror.pages["/fair"] = doc("Fair", text="<p>Called off.</p>")
    assert await mirror.night() == (0, 1, 0)


async def test_a_cut_moves_on_when_its_family_brings_something_new(mirror):
    endless_pager(mirror)
    await mirror.night()
    empty = mirror.answer
    stories = {f"/story/{n}": doc(f"Story {n}", text=f"<p>{n * 7} lots") for n in range(1, 120)}

    def page(path, query):
        story = f"/story/{query['page']}"
        link = f'<a href="{story}">Read</a>' if story in stories else ""
        return Answer(empty(path, query).body + link)

    mirror.pages, mirror.answer = mirror.pages | stories, page
    await mirror.night()
    assert not mirror.not_once([f"Story {n}" for n in range(1, 120)])


async def test_the_rule_survives_kills(mirror):
    titles = months(mirror)
    for _ in range(6):
        await mirror.run(SiteSpider, start_urls=[f"{A}/"], kill_after=2)
    await mirror.night()
    assert not mirror.not_once(titles)
    assert len(mirror.tonight()) < 400


async def test_the_summary_names_the_narrowest_family(mirror):
    months(mirror)
    await mirror.night()
    assert f"  {A}/docs/calendar/*  2 links" in mirror.summary.summary()


async def test_include_lifts_the_rule_for_its_urls(mirror):
    endless_pager(mirror)
    await mirror.night(include_url_regex=r"page=1?\d?\d$")
    assert len(mirror.tonight()) == 199


async def test_many_calendars_in_one_family_are_each_read_past_a_year(mirror):
    def month(room, number):
        event = [f"/booking/{room}"] if number == 13 else []
        return doc("Free", f"/rooms?room={room}&month={number + 1}", *event, text="")

    mirror.answer = lambda path, query: month(int(query["room"]), int(query["month"]))
    mirror.pages["/"] = doc("Home", *[f"/rooms?room={n}&month=0" for n in range(20)])
    mirror.pages |= {f"/booking/{n}": doc(f"Guest {n}", text=f"{n * 7} pots") for n in range(20)}
    await mirror.night()
    assert not mirror.not_once([f"Guest {n}" for n in range(20)])


async def test_a_chain_of_pages_that_differ_in_one_number_is_whole(mirror):
    for n in range(200):
        text = f"<p>{1000 + n % 20} mm</p><p>{2000 + n // 20} g</p>"
        mirror.pages[f"/{n}" if n else "/"] = doc(f"Part {n}", f"/{n + 1}", f"/{n + 2}", text=text)
    await mirror.night()
    assert len(mirror.tonight()) == 200


async def test_a_chain_of_pages_that_differ_in_one_image_is_whole(mirror):
    for n in range(80):
        image = f"<img src=/image?id={n}>"
        mirror.pages[f"/?id={n}" if n else "/"] = doc("Photo", f"/?id={n + 1}", text=image)
    await mirror.night()
    assert len(mirror.tonight()) == 80


async def test_lists_of_lists_are_followed_to_their_stories(mirror):
    for n in range(100):
        mirror.pages[f"/year/{n}" if n else "/"] = doc(
            "Years", f"/year/{n + 1}", f"/list/{n}", text=""
        )
        mirror.pages[f"/list/{n}"] = doc("List", f"/story/{n}", text="")
        mirror.pages[f"/story/{n}"] = doc(f"Story {n}", text=f"<p>{n * 7 + 1000} chests</p>")
    await mirror.night()
    assert not mirror.not_once([f"Story {n}" for n in range(100)])


async def test_a_list_is_followed_past_many_withdrawn_pages(mirror):
    def item(n):
        return doc(f"Lot {n}", text=f"{n * 7} chests") if n % 100 == 99 else doc("Withdrawn")

    for page in range(40):
        links = [f"/lot/{page * 5 + n}" for n in range(5)]
        mirror.pages[f"/?page={page}" if page else "/"] = doc(
            "Lots", *links, f"/?page={page + 1}", text=""
        )
    mirror.pages |= {f"/lot/{n}": item(n) for n in range(200)}
    await mirror.night()
    assert not mirror.not_once(["Lot 99", "Lot 199"])


def session_ids(mirror):
    # With four pages, two of any five samples are equal, in whatever order they come.
    chance, titles = random.Random(0), {"/": "Home"} | {f"/tea/{tea}": tea for tea in TEAS[:3]}

    def page(path, query):
        return doc(titles[path], *[f"{to}?sid={chance.getrandbits(64):x}" for to in titles])

    mirror.answer = page


@pytest.mark.usefixtures("short_streaks")
@pytest.mark.parametrize("trap", [session_ids, endless_pager])
async def test_another_spider_warns_of_a_trap_or_stops_at_it(mirror, trap):
    trap(mirror)
    summary = await mirror.run(Titles, start_urls=[f"{A}/"], max_pages=500)
    assert not summary.completed
    assert mirror.events(TrapFound)
    mirror.job = type(mirror.job)()
    await mirror.night(Titles, stop_at_traps=True)


async def test_another_spider_is_not_warned_of_a_long_list_of_real_pages(mirror):
    for n in range(200):
        mirror.pages[f"/?page={n}" if n else "/"] = doc(
            "All", f"/s/{n}", f"/?page={n + 1}", text=""
        )
        mirror.pages[f"/s/{n}"] = doc(f"Story {n}", text=f"<p>{n * 7 + 1000} chests</p>")
    await mirror.night(Titles)
    assert not mirror.events(TrapFound)


@pytest.mark.parametrize(
    ("path", "family"),
    [
        ("/", "/*"),
        ("/about", "/*"),
        ("/?page=2", "/?*"),
        ("/shop?leaf=a", "/shop?*"),
        ("/blog/2027/tea/", "/blog/*"),
        ("/2027/01/tea", "/*/*"),
        ("/events-2027-01.html", "/events-*-*.html"),
    ],
)
def test_families(path, family):
    assert traps.family_of(parse_url(A + path)) == f"a.test{family}"


async def test_a_page_that_cannot_be_parsed_does_not_stop_a_spider_that_reads_none(mirror):
    class Sizes(Titles):
        async def parse(self, response):
            yield {"size": len(response.body)}

    mirror.pages["/"] = Answer("<div>" * 3000, headers={"Content-Type": "application/xhtml+xml"})
    await mirror.night(Sizes, stop_at_traps=True)
    assert mirror.tonight() == [{"size": 15_000}]


async def test_a_directory_whose_lists_all_come_first_is_whole(mirror):
    def entry(path, query):
        parts = path.strip("/").split("/")
        if len(parts) == 4:
            return doc(path, text=f"<p>{zlib.crc32(path.encode())} pots</p>")
        names = [f"{parts[-1]}{n}" for n in range(1 if len(parts) == 3 else 9)]
        return doc("Index", *[(f"{name}/", name) for name in names], text="")

    mirror.answer = entry
    await mirror.night(start="/shops/")
    assert len([item for item in mirror.tonight() if "pots" in item["markdown"]]) == 81


async def test_a_number_in_a_link_to_another_family_is_new(mirror):
    for n in range(100):
        price = f'<p>Sold for <a href="/terms">{7000 + n} euros</a></p>'
        mirror.pages[f"/?n={n}" if n else "/"] = doc("Lot", f"/?n={n + 1}", text=price)
    await mirror.night()
    assert len(mirror.tonight()) == 100
