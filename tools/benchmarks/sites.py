"""Generated sites that are heavier than the shop: listings, a JSON API and news stories."""

import gzip
import json
import random
from collections.abc import Callable
from pathlib import Path

from tools.benchmarks.shop import ROBOTS, WORDS

_VOCABULARY = WORDS.split()
_ICON = (
    '<svg class="size-4 shrink-0 fill-current" viewBox="0 0 16 16" aria-hidden="true">'
    '<path d="M2 3h9l3 3v7H2zM5 3v3h5V3M5 13V9h6v4"></path></svg>'
)
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8"><title>{title}</title><meta property="og:title" content="{title}">
<style>{style}</style>
</head>
<body class="min-h-screen antialiased">
<header class="sticky top-0"><nav><ul class="grid gap-2">{menu}</ul></nav></header>
<main><h1>{title}</h1>{content}</main>
<script>window.__STATE__ = {state}</script>
</body>
</html>
"""
_MENU_ITEM = '\n<li class="flex items-center"><a class="block rounded p-2" href="{}">{}</a></li>'
_BOOK = """
<article class="book flex flex-col rounded-lg border p-4" data-isbn="{isbn}">
  <figure class="aspect-square"><img src="/covers/{isbn}.webp" alt="{title}"></figure>
  <h2 class="mt-2 text-lg font-medium"><a href="/book/{isbn}">{title}</a></h2>
  <p class="byline text-sm">by <span class="author">{author}</span></p>
  <div class="stars flex gap-1" aria-label="{stars} of 5">{icons}<small>{votes}</small></div>
  <p class="blurb line-clamp-3 text-sm">{blurb}</p>
  <dl><dt>Format</dt><dd class="format">Paperback</dd><dt>Pages</dt><dd>320</dd></dl>
  <ul class="genres flex flex-wrap gap-1">{genres}</ul>
  <div class="buy flex justify-between"><strong class="now">£{price}</strong><s>£60.00</s>
    <span class="delivery text-xs">Tomorrow</span><button class="rounded px-3">Add</button></div>
</article>"""


class _Writer:
    """Makes one page's random text. The same page number always gives the same text."""

    def __init__(self, number: int) -> None:
        self.random = random.Random(number)

    def words(self, count: int) -> str:
        return " ".join(self.random.choices(_VOCABULARY, k=count)).capitalize()

    def page(self, content: str, links: list[str], state_rows: int) -> str:
        """Returns a page with a menu, and the inline styles and state that real sites have."""
        token = self.random.getrandbits
        return _PAGE.format(
            title=self.words(5),
            style="".join(f".c{token(24):x}{{margin:{token(5)}px}}" for _ in range(state_rows)),
            menu="".join(_MENU_ITEM.format(link, self.words(2)) for link in links),
            content=content,
            state=json.dumps({f"{token(64):x}": self.words(16) for _ in range(state_rows)}),
        )


def _next_pages(number: int, pages: int, suffix: str) -> list[str]:
    """Returns links that make a tree, so that every page is reached."""
    return [f"{n}{suffix}" for n in range(3 * number + 1, 3 * number + 4) if n < pages]


def listing(number: int, pages: int) -> str:
    """About 200 KB: 64 books, and a menu of 300 links."""
    writer = _Writer(number)
    books = "".join(
        _BOOK.format(
            isbn=f"978{number:06}{row:04}",
            title=writer.words(4),
            author=writer.words(2),
            stars=writer.random.randint(1, 5),
            icons=_ICON * 5,
            votes=writer.random.randint(1, 999),
            blurb=writer.words(30),
            genres="".join(f"<li>{writer.words(1)}</li>" for _ in range(3)),
            price=f"{writer.random.uniform(3, 60):.2f}",
        )
        for row in range(64)
    )
    menu = [f"/{n % pages}.html" for n in range(300)]
    return writer.page(books, menu + _next_pages(number, pages, ".html"), state_rows=400)


def story(number: int, pages: int) -> str:
    """About 170 KB, of which the story is a small part."""
    writer = _Writer(number)
    paragraphs = "".join(
        f"\n<p>{writer.words(60)} <em>{writer.words(3)}</em></p>" for _ in range(25)
    )
    teasers = "".join(
        f'\n<div class="teaser"><div><h3>{writer.words(6)}</h3>{_ICON}</div></div>'
        for _ in range(150)
    )
    onward = "".join(f'<a href="{link}">More</a>' for link in _next_pages(number, pages, ".html"))
    content = (
        f'<article><span class="post-author">{writer.words(2)}</span>{paragraphs}</article>'
        f'<aside>{teasers}</aside><nav class="more">{onward}</nav>'
    )
    return writer.page(content, [f"/section/{n}" for n in range(200)], state_rows=750)


def api_page(number: int, pages: int) -> str:
    """100 records, and the links to further pages."""
    writer = _Writer(number)
    books = [
        {
            "isbn": f"978{number:06}{row:04}",
            "title": writer.words(4),
            "blurb": writer.words(24),
            "pages": writer.random.randint(90, 900),
            "price": {"amount": round(writer.random.uniform(3, 60), 2), "currency": "GBP"},
            "genres": writer.words(3).split(),
            "available": writer.random.random() < 0.9,
        }
        for row in range(100)
    ]
    return json.dumps({"books": books, "more": _next_pages(number, pages, ".json")})


def write_site(root: Path, make_page: Callable[[int, int], str], pages: int, suffix: str) -> str:
    """Writes a site's files, and returns the path of its first page."""
    root.mkdir(parents=True)
    (root / "robots.txt").write_text(ROBOTS)
    for number in range(pages):
        (root / f"{number}{suffix}").write_text(make_page(number, pages), encoding="utf-8")
    return f"/0{suffix}"


def gzip_pages(root: Path) -> None:
    """Puts a gzipped copy beside each page, for nginx to send."""
    for page in list(root.rglob("*.html")):
        page.with_suffix(".html.gz").write_bytes(gzip.compress(page.read_bytes(), 6))
