"""A small site to practise on, served on this machine only. It needs nothing but Python.

    python examples/practice_site.py [--port N] [--day N] [--redesigned]

/books/      a shop: a paged list, and a page a book under ids that have gaps;
             --redesigned shows the same books in new markup
/members/    members' prices, behind /login (reader, bookworm); a login lasts 25 pages
/news/       a newspaper with a feed; each --day has more stories than the one before
/api/books   the shop as paged JSON
/charts      a page that is empty until its JavaScript has run
"""

import argparse
import datetime
import json
import re
import secrets
import socketserver
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from email.utils import format_datetime
from html import escape
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler
from itertools import product
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlsplit

T = TypeVar("T")

PORT = 8642
PAGE_SIZE = 10
PAGES_PER_LOGIN = 25
STORIES_A_DAY = 6
DAYS_OF_ARCHIVE = 10
USER, PASSWORD = "reader", "bookworm"


class Book(NamedTuple):
    id: int
    title: str
    author: str
    price: float


_MOODS = "Silent Last Glass Northern Paper Hidden Long Salt Winter Borrowed".split()  # noqa: SIM905
_PLACES = "Harbour Orchard Atlas Bridge Letter Garden Tide Lantern Road Island".split()  # noqa: SIM905
_AUTHORS = ["Anonymous", "A Lighthouse Keeper", "Une Voyageuse Égarée", "佚名"]


def make_books() -> dict[int, Book]:
    """A hundred books by id. The ids come in runs of eight, with two unused between runs."""
    books = {}
    for n, (mood, place) in enumerate(product(_MOODS, _PLACES)):
        book_id = 1 + n + n // 8 * 2
        books[book_id] = Book(book_id, f"The {mood} {place}", _AUTHORS[n % 4], 5.5 + n * 7 % 30)
    return books


BOOKS = make_books()


class Answer(NamedTuple):
    body: str
    kind: str = "text/html"
    status: int = 200
    headers: tuple[tuple[str, str], ...] = ()


def page(title: str, *parts: str, status: int = 200) -> Answer:
    head = f'<!doctype html><html lang="en"><title>{escape(title)}</title>'
    body = "\n".join([f"<h1>{escape(title)}</h1>", *parts])
    return Answer(f'{head}\n<nav><a href="/">Home</a></nav>\n{body}\n</html>\n', status=status)


def redirect(path: str, cookie: str = "") -> Answer:
    cookies = (("Set-Cookie", f"{cookie}; Path=/; HttpOnly"),) if cookie else ()
    return Answer("", status=303, headers=(("Location", path), *cookies))


def paged(rows: Sequence[T], number: int) -> tuple[Sequence[T], bool]:
    """One page of the rows, and whether another follows it."""
    end = max(number, 1) * PAGE_SIZE
    return rows[end - PAGE_SIZE : end], end < len(rows)


class Visit(NamedTuple):
    """What a page is told of its request."""

    site: "PracticeSite"
    query: dict[str, str]
    form: dict[str, str] | None
    cookies: dict[str, str]

    @property
    def page_number(self) -> int:
        text = self.query.get("page", "")
        return int(text) if re.fullmatch("[0-9]{1,6}", text) else 1

    def listing(self, title: str, rows: Iterable[str], *, redesigned: bool = False) -> Answer:
        """The page of a list that was asked for, with a link to the next one."""
        shown, more = paged(list(rows), self.page_number)
        mark = 'rel="next"' if redesigned else 'class="next"'
        next_link = f'<a {mark} href="?page={self.page_number + 1}">Next</a>' if more else ""
        return page(title, "<ul>", *shown, "</ul>", next_link)


def home(visit: Visit) -> Answer:
    links = {
        "/books/": "Books",
        "/news/": "News",
        "/charts": "Charts",
        "/login": "Members",
        "/catalogue.pdf": "Catalogue",
        "/private/": "Staff",
        "mailto:shop@example.com": "Write to us",
    }
    return page("Practice site", *(f'<p><a href="{to}">{text}</a>' for to, text in links.items()))


def robots(visit: Visit) -> Answer:
    rules = f"User-agent: *\nDisallow: /private/\n\nSitemap: {visit.site.url}/sitemap.xml\n"
    return Answer(rules, "text/plain")


def sitemap(visit: Visit) -> Answer:
    urls = "".join(f"<url><loc>{visit.site.url}/books/{n}</loc></url>\n" for n in BOOKS)
    namespace = "http://www.sitemaps.org/schemas/sitemap/0.9"
    return Answer(f'<urlset xmlns="{namespace}">\n{urls}</urlset>', "application/xml")


def book_list(visit: Visit) -> Answer:
    name = "tile mb-2" if visit.site.redesigned else "book"
    rows = (f'<li class="{name}"><a href="{n}">{book.title}</a>' for n, book in BOOKS.items())
    return visit.listing("Books", rows, redesigned=visit.site.redesigned)


def book_page(visit: Visit, number: str, discount: float = 0) -> Answer | None:
    book = BOOKS.get(int(number))
    if book is None:
        return None
    price = f"£{book.price - discount:.2f}"
    if visit.site.redesigned:
        return page(
            book.title,
            f'<p>By <span itemprop="author">{book.author}</span></p>',
            f'<p><s class="amount">£{book.price + 4:.2f}</s> <b class="amount">{price}</b></p>',
        )
    return page(book.title, f'<p class="author">{book.author}</p>', f'<p class="price">{price}</p>')


def login(visit: Visit) -> Answer:
    expected = {"user": USER, "password": PASSWORD, "token": visit.site.form_token}
    if visit.form is not None and expected.items() <= visit.form.items():
        session = secrets.token_hex(8)
        visit.site.sessions[session] = PAGES_PER_LOGIN
        return redirect("/members/", f"session={session}")
    return page(
        "Log in",
        '<p class="error">That was not right.</p>' if visit.form is not None else "",
        '<form id="login" method="post">',
        f'<input type="hidden" name="token" value="{visit.site.form_token}">',
        '<input name="user"> <input name="password" type="password"> <button>Log in</button>',
        "</form>",
    )


def members(visit: Visit, number: str) -> Answer | None:
    session = visit.cookies.get("session", "")
    if visit.site.sessions.get(session, 0) <= 0:
        return redirect("/login")
    visit.site.sessions[session] -= 1
    return book_page(visit, number, discount=2) if number else book_list(visit)


def news(visit: Visit) -> Answer:
    rows = (
        f'<li class="story"><a href="{n}">Story {n}</a> <time>{at:%B %d, %Y}</time>'
        for n, at in visit.site.stories.items()
    )
    return visit.listing("News", rows)


def story(visit: Visit, number: str) -> Answer | None:
    if int(number) not in visit.site.stories:
        return None
    book = list(BOOKS.values())[int(number) % len(BOOKS)]
    paragraphs = [
        f"{book.title} has sold {int(number) * 37} copies, far more than the shop had ordered.",
        "The first boxes were empty by noon, and a queue had formed before the next arrived.",
        "Readers want more. The shop has asked for a new printing, and expects it within a month.",
    ]
    text = "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs)
    return page(f"Story {number}", f"<article>{text}</article>")


def feed(visit: Visit) -> Answer:
    items = "".join(
        f"<item><title>Story {n}</title><link>{visit.site.url}/news/{n}</link>"
        f"<pubDate>{format_datetime(at)}</pubDate></item>\n"
        for n, at in list(visit.site.stories.items())[:PAGE_SIZE]
    )
    channel = f"<channel><title>News</title>\n{items}</channel>"
    return Answer(f'<rss version="2.0">{channel}</rss>', "application/rss+xml")


def api(visit: Visit) -> Answer:
    books, more = paged(list(BOOKS.values()), visit.page_number)
    next_page = f"/api/books?page={visit.page_number + 1}" if more else None
    data = {"results": [book._asdict() for book in books], "next": next_page}
    return Answer(json.dumps(data), "application/json")


def charts(visit: Visit) -> Answer:
    script = """<script>
    fetch("/api/books").then(answer => answer.json()).then(({results}) => {
      for (const book of results)
        chart.appendChild(document.createElement("li")).textContent = book.title;
    });
    </script>"""
    return page("Charts", '<ol id="chart"></ol>', script)


ROUTES = {
    "/": home,
    "/robots.txt": robots,
    "/sitemap.xml": sitemap,
    "/books/": book_list,
    "/books/([0-9]{1,9})": book_page,
    "/login": login,
    "/members/([0-9]{0,9})": members,
    "/news/": news,
    "/news/([0-9]{1,9})": story,
    "/news/feed.xml": feed,
    "/api/books": api,
    "/charts": charts,
    "/catalogue.pdf": lambda visit: Answer("%PDF-1.4\n%%EOF\n", "application/pdf"),
    "/private/": lambda visit: page("Staff only", "<p>robots.txt keeps crawlers out of here.</p>"),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "PracticeSite"

    def handle(self) -> None:
        with suppress(ConnectionError):  # A crawler may be killed in mid-request.
            super().handle()

    def do_GET(self) -> None:
        self.answer(form=None)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.answer(form=dict(parse_qsl(body.decode(errors="replace"))))

    def answer(self, form: dict[str, str] | None) -> None:
        url, jar = urlsplit(self.path), SimpleCookie(self.headers.get("Cookie", ""))
        cookies = {name: cookie.value for name, cookie in jar.items()}
        visit = Visit(self.server, dict(parse_qsl(url.query)), form, cookies)
        self.server.asked.append(self.path)
        answer = None
        for pattern, serve in ROUTES.items():
            if match := re.fullmatch(pattern, url.path):
                answer = serve(visit, *match.groups())
        answer = answer or page("Not found", status=404)
        body = answer.body.encode()
        self.send_response(answer.status)
        self.send_header("Content-Type", f"{answer.kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in answer.headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class PracticeSite(socketserver.ThreadingTCPServer):
    """Serves from a thread, for as long as its `with` block lasts. Port 0 is any free port."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, port: int = PORT, day: int = 1, *, redesigned: bool = False) -> None:
        try:
            super().__init__(("127.0.0.1", port), Handler)
        except (OSError, OverflowError) as error:
            sys.exit(
                f"The practice site cannot use port {port}: {error}.\n"
                "If it is running in another terminal, stop it there. Or add --port with another."
            )
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.day = day
        self.redesigned = redesigned
        self.form_token = secrets.token_hex(8)
        self.sessions: dict[str, int] = {}  # How many more pages each login is good for.
        self.asked: list[str] = []  # The path of every request so far.

    @property
    def stories(self) -> dict[int, datetime.datetime]:
        """When each was published, newest first. The site's `day` is always today."""
        now = datetime.datetime.now(datetime.UTC)
        newest = STORIES_A_DAY * (DAYS_OF_ARCHIVE + self.day)
        days_old = {n: (newest - n) // STORIES_A_DAY for n in range(newest, 0, -1)}
        return {n: now - datetime.timedelta(days) for n, days in days_old.items()}

    def __enter__(self) -> "PracticeSite":
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve a small site to practise crawling on.")
    parser.add_argument("--port", type=int, default=PORT)
    parser.add_argument("--day", type=int, default=1, help="each day has more news")
    parser.add_argument("--redesigned", action="store_true", help="give the shop new markup")
    options = parser.parse_args()
    site = PracticeSite(options.port, options.day, redesigned=options.redesigned)
    with site, suppress(KeyboardInterrupt):
        print(f"The practice site is at {site.url}/ until you press Ctrl-C.", flush=True)
        threading.Event().wait()
