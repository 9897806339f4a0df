"""A generated shop: pages of about 18 KB, each with 20 links in common and 20 of its own."""

import random
from collections.abc import Sequence
from pathlib import Path

FIELDS = {"title": "h1::text", "price": "p.price::text"}
START = "/books/0.html"
ROBOTS = "User-agent: *\nDisallow: /basket\nDisallow: /account/\n"
WORDS = (
    "the of and a to in is that with for on was by café river winter letters garden history "
    "journey between quiet northern mountain daughter kingdom secret morning evening harbour "
    "stranger collected illustrated edition remarkable story through years house light naïve"
)

PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
  <meta charset="utf-8">
  <meta name="viewport" content="width=device-width, initial-scale=1">
  <meta name="description" content="{summary}">
  <title>{title} | The shop</title>
  <style>body {{ margin: 0; font: 16px/1.5 sans-serif }} .card {{ display: inline-block }}</style>
  <script>window.product = {{"id": {number}, "name": "{title}", "currency": "GBP"}};</script>
</head>
<body class="product-page">
  <header class="masthead"><nav aria-label="Departments"><ul class="menu">{menu}
  </ul></nav></header>
  <main id="content">
    <article class="product" data-id="{number}">
      <h1>{title}</h1>
      <p class="price">£{price}</p>
      <section class="description">{description}
      </section>
      <table class="details">{details}
      </table>
    </article>
    <section class="related"><h2>Readers also bought</h2><ul>{cards}
    </ul></section>
  </main>
  <footer><p>Prices include tax &amp; delivery. &copy; The shop</p></footer>
</body>
</html>
"""
CARD = """
      <li class="card"><a href="{0}">{1}</a> <span class="by">{2}</span></li>"""


def _links(number: int, pages: int) -> list[str]:
    # The first two make a binary tree, so that every page is reached.
    related = [
        2 * number + 1,
        2 * number + 2,
        *random.Random(f"links {number}").choices(range(pages), k=18),
    ]
    menu = [f"/books/{n % pages}.html" for n in range(20)]
    return menu + [f"{n % pages}.html" for n in related]


def page(number: int, links: Sequence[str]) -> str:
    chance = random.Random(number)
    vocabulary = WORDS.split()

    def words(count: int) -> str:
        return " ".join(chance.choices(vocabulary, k=count)).capitalize()

    return PAGE.format(
        number=number,
        title=f"{words(4)} {number}",
        summary=words(20),
        price=f"{chance.uniform(3, 60):.2f}",
        menu="".join(
            f'\n    <li class="menu-item"><a href="{link}">{words(2)}</a></li>'
            for link in links[:20]
        ),
        description="".join(
            f"\n        <p>{words(52)}. <em>{words(4)}</em>. {words(40)}.</p>" for _ in range(20)
        ),
        details="".join(
            f"\n        <tr><th>{words(1)}</th><td>{words(3)}</td></tr>" for _ in range(10)
        ),
        cards="".join(CARD.format(link, words(4), words(2)) for link in links[20:]),
    )


def write_shop(root: Path, pages: int) -> Path:
    (root / "books").mkdir(parents=True)
    (root / "robots.txt").write_text(ROBOTS)
    for number in range(pages):
        text = page(number, _links(number, pages))
        (root / "books" / f"{number}.html").write_text(text, encoding="utf-8")
    return root
