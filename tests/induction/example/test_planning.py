"""The spiders that are written for many kinds of list, pager and page."""

import html
import random

import pytest

from crawlkit.induction.example.searching import ValuesNotFound

ORIGIN = "https://shop.example"
KINDS = ["Steel", "Glass", "Tin", "Copper", "Clay", "Iron"]
THINGS = ["kettle", "pan", "sieve", "ladle", "jug"]
TITLES = [f"{kind} {thing}" for thing in THINGS for kind in KINDS]
ITEMS = [{"title": title, "price": f"{n * 7 + 3}.95"} for n, title in enumerate(TITLES)]
ROW = "<li class=product><h2>{title}</h2><span class=price>{price}</span></li>"
LINK = "<li><a href=/p/{n}>View</a></li>"
DETAIL = "<h1>{title}</h1><b class=price>{price}</b>"


def next_link(page, last):
    return f"<a rel=next href=/?page={page + 1}>More</a>" * (page < last)


def filled(template, item, n):
    return template(**item, n=n) if callable(template) else template.format(**item, n=n)


def shop(row, detail=None, *, items=ITEMS, pager=next_link, around="<ul>{}</ul>", size=6):
    """A list in pages, whose first has two URLs, and with `detail` a page for each item."""
    pages, starts = {}, range(0, len(items), size)
    for page, at in enumerate(starts, 1):
        rows = "".join(filled(row, item, n) for n, item in enumerate(items[at : at + size], at))
        links = pager(page, len(starts))
        pages[f"/?page={page}"] = f"<h1>Wares</h1>{around.format(rows)}<div>{links}</div>"
    for n, item in enumerate(items if detail else []):
        pages[f"/p/{n}"] = filled(detail, item, n)
    return {"/": pages["/?page=1"], **pages}


def link(page, text=None):
    return f"<a href=/?page={page}>{text or page}</a> "


def numbers(current):
    def pager(page, last):
        shown = range(max(page - 1, 1), min(page + 1, last) + 1)
        return "".join(current.format(n) if n == page else link(n) for n in shown)

    return pager


def words(back, on):
    return lambda page, last: link(page - 1, back) * (page > 1) + link(page + 1, on) * (page < last)


def blocks_of_three(page, last):
    first = (page - 1) // 3 * 3 + 1
    shown = "".join(link(n) for n in range(first, min(first + 2, last) + 1))
    return shown + f"<a class=next href=/?page={first + 3}>»</a>" * (first + 3 <= last)


PAGERS = {
    "German": words("Zurück", "Weiter"),
    "Japanese": words("前へ", "次へ"),
    "arrows": words("‹", "›"),
    "icons": words("<i class=left></i>", "<i class=right></i>"),
    "numbers": numbers("<span class=current>{}</span> "),
    "bare number": numbers("{} "),
    "only links": numbers("<a href=/?page={0}>{0}</a> "),
    "long numbers": lambda page, last: "".join(link(n, f"Seite {n}") for n in range(1, last + 1)),
    "last page": lambda page, last: numbers("<b>{}</b>")(page, last) + link(last, "»"),
    "blocks": blocks_of_three,
}


@pytest.mark.parametrize("size", [6, 15])
@pytest.mark.parametrize("pager", PAGERS)
def test_every_pager_gives_each_row_once(write, pager, size):
    write(shop(ROW, pager=PAGERS[pager], size=size), **ITEMS[1]).gives(ITEMS)


def test_a_pager_with_cursors_among_categories_and_orders(write):
    cursors = ["/", "/?after=kettle", "/?after=pan"]
    pages = {}
    for at, path in enumerate(cursors):
        rows = "".join(ROW.format(**item) for item in ITEMS[at * 6 : at * 6 + 6])
        more = "".join(f"<a href={each}>Dalej</a>" for each in cursors[at + 1 : at + 2])
        others = "<p><a href=/cat/2>Jugs</a> <a href=/?sort=price>Cheapest</a></p>"
        pages[path] = f"<ul>{rows}</ul>{others}{more}"
    rest = "<ul>" + "".join(ROW.format(**item) for item in ITEMS[24:]) + f"</ul>{others}"
    write({**pages, "/cat/2": rest, "/?sort=price": rest}, **ITEMS[0]).gives(ITEMS[:18])


def test_a_list_with_no_pager_does_not_lead_to_another_list(write):
    menu = "<p><a href=/>Kettles</a> <a href=/cat/2>Pans</a></p>"
    pages = shop(ROW, items=ITEMS[:6], pager=lambda *_: menu)
    pages["/cat/2"] = shop(ROW, items=ITEMS[6:12], pager=lambda *_: menu)["/"]
    write(pages, **ITEMS[0]).gives(ITEMS[:6])


@pytest.mark.parametrize(
    ("row", "around"),
    [
        (
            "<tr><td>{n}<td>{title}<td>4.00<td>{price}",
            "<table><tr><th>No<th>Name<th>Tax<th>£{}</table>",
        ),
        ("<tr><th>{title}<td>{price}", "<table>{}</table>"),
        ("<dt>{title}<dd>{price}", "<dl>{}</dl>"),
        (
            "<tr class=thing><td>{title}<tr><td><i class=cost>{price}</i><tr class=gap>",
            "<table>{}</table>",
        ),
        ("<h3>{title}</h3><p>Some words.</p><p class=cost>{price}</p>", "<div>{}</div>"),
        ("<li><b>{title}</b> {price}", "<ol>{}</ol>"),
        ("<li>{title} – £{price}", "<ol>{}</ol>"),
        ("<p>{title}<br>{price}</p>", "<div>{}</div>"),
        ("<a href=/p/{n}><span>{title}</span><span>{price}</span></a>", "<div>{}</div>"),
        ("<div class='css-1x9f3k'><div><p>{title}</p></div><div><p>{price}</p></div></div>", "{}"),
    ],
)
def test_the_shapes_of_a_row(write, row, around):
    write(shop(row, around=around), **ITEMS[2]).gives(ITEMS)


def test_rows_in_a_grid_with_an_advertisement(write):
    def row(n, **item):
        card = "<div class=card><h2>{title}</h2><i>{price}</i></div>".format(**item)
        advert = "<div class=advert><h2>Win a prize</h2></div>" * (n % 6 == 4)
        return "<div class=row>" * (n % 3 == 0) + card + advert + "</div>" * (n % 3 == 2)

    write(shop(row, around="{}"), **ITEMS[0]).gives(ITEMS)


def test_one_column_of_a_table(write):
    pages = shop("<tr><td>{title}<td>{price}<td>Ours", around="<table>{}</table>")
    write(pages, title=TITLES[1]).gives([{"title": title} for title in TITLES])


def test_a_row_on_the_second_page(write):
    spider = write(shop(ROW), **ITEMS[8])
    spider.gives(ITEMS)
    assert spider.plan.links is None


def test_the_rows_of_linked_lists(write):
    pages = {"/": "<ul>" + "".join(f"<li><a href=/c/{each}>{each}</a>" for each in THINGS)}
    for at, thing in enumerate(THINGS):
        rows = [ROW.format(**item) for item in ITEMS[at * 6 : at * 6 + 6]]
        pages[f"/c/{thing}"] = f"<ul>{''.join(rows[:4])}</ul><a href=?p=2>Next</a>"
        pages[f"/c/{thing}?p=2"] = f"<ul>{''.join(rows[4:])}</ul><a href=?p=1>Back</a>"
    write(pages, **ITEMS[7]).gives(ITEMS)


@pytest.mark.parametrize("title", ["{title}", "<a href=/p/{n}>{title}</a>"])
def test_a_row_that_is_pinned_to_every_page_is_given_once(write, title):
    row = ROW.replace("{title}", title)
    pinned = row.format(**ITEMS[0], n="pinned")
    write(shop(row, items=ITEMS[1:], around=f"<ul>{pinned}{{}}</ul>"), **ITEMS[2]).gives(ITEMS)


def test_a_link_that_rows_share_is_no_key(write):
    row = "<li><q>{title}</q> <a href=/by/{n}>Author</a> <a href=/tag/x>Tag</a> <i>{price}</i>"
    assert write(shop(row), **ITEMS[0]).plan.key == []


def test_a_title_that_is_cut_short_is_taken_whole(write):
    def row(title, price, n):
        shown = title if len(title) < 11 else f"{title[:8]}…"
        return f"<li><h3><a href=/p/{n} title='{title}'>{shown}</a></h3><p>{price}</p>"

    write(shop(row), **ITEMS[2]).gives(ITEMS)


@pytest.mark.parametrize(
    "row",
    [
        "<li><a href=/p/{n}>View</a> <a href=/reviews/{n}>Reviews</a>",
        "<li><a href=/reviews/{n}>{n} reviews</a> <a href=/p/{n}>No. {n}</a>",
        "<tr><td><a href=/reviews/{n}>{n}</a><td><a href=/p/{n}>{n}</a>",
        "<li><a href=/p/{n}><img></a><h2><a href=/p/{n}>{title}</a></h2><a href=/reviews/{n}>x</a>",
    ],
)
def test_only_links_of_the_examples_kind_are_followed(write, row):
    pages = shop(row, DETAIL, around="<table>{}</table>" if "<tr>" in row else "<ul>{}</ul>")
    pages |= {f"/reviews/{n}": f"<h1>Reviews of {title}</h1>" for n, title in enumerate(TITLES)}
    spider = write(pages, **ITEMS[3])
    spider.gives(ITEMS)
    assert not any(path.startswith(("/reviews", "/about")) for path in spider.asked)


def test_pages_of_one_kind_in_several_folders(write):
    pages = shop(lambda n, **_: f"<li><a href=/{KINDS[n % 4]}/{n}>View</a>")
    pages |= {f"/{KINDS[n % 4]}/{n}": DETAIL.format(**item) for n, item in enumerate(ITEMS)}
    write(pages, **ITEMS[1]).gives(ITEMS)


def test_a_named_page_that_the_first_page_does_not_link_to(write):
    write(shop(LINK, DETAIL), page="/p/20", **ITEMS[20]).gives(ITEMS)


def test_an_offer_leads_to_the_whole_list(write):
    offer = "<div class=offer><a href=/p/20>{title}</a> {price}</div>".format(**ITEMS[20])
    write(shop(LINK, DETAIL, around=offer + "<ul>{}</ul>"), **ITEMS[20]).gives(ITEMS)


def test_a_teaser_on_another_items_page_is_passed_over(write):
    def detail(n, **item):
        others = "".join(ROW.format(**each) for each in ITEMS[n + 1 : n + 4])
        return DETAIL.format(**item) + f"<ul>{others}</ul>"

    spider = write(shop(LINK, detail), **ITEMS[3])
    spider.gives(ITEMS)
    assert spider.plan.rows is None


def test_a_page_that_is_the_only_one(write):
    spider = write({"/": DETAIL.format(**ITEMS[0])}, **ITEMS[0])
    spider.gives(ITEMS[:1])
    assert "# Check: It reads only this page" in spider.source


def test_the_pages_own_url_as_an_example(write):
    spider = write(shop(LINK, DETAIL), link=f"{ORIGIN}/p/1", **ITEMS[1])
    assert spider.items[0] == {"link": f"{ORIGIN}/p/0", **ITEMS[0]}
    assert spider.plan.key == ["link"]


FACTS = [
    ("<table>{}</table>", "<tr><th>{}<td>{}"),
    ("<table>{}</table>", "<tr><td>{}<td class=value>{}"),
    ("<dl>{}</dl>", "<dt>{}<dd><span>{}</span>"),
    ("<p>{}</p>", "<b>{}</b> {}<br>"),
    ("<p>{}</p>", "<b>{}</b>: {}<br>"),
    ("<p>{}</p>", "{}: <i>{}</i><br>"),
    ("<p>{}</p>", "{}: {}<br>"),
    ("<ul>{}</ul>", "<li>{}: {}"),
    ("<div class=facts>{}</div>", "<div><span>{}</span><span>{}</span></div>"),
    ("<div>{}</div>", "<div><h4>{}</h4><img><p>{}</p></div>"),
]


@pytest.mark.parametrize("has_weight", [lambda n: n % 4 < 3, lambda n: n % 10 == 0])
@pytest.mark.parametrize("in_rows", [False, True])
@pytest.mark.parametrize(("around", "fact"), FACTS)
def test_a_field_is_found_by_its_label_or_is_none(write, around, fact, in_rows, has_weight):
    items = [
        {"title": title, "weight": f"{n + 1} kg" if has_weight(n) else None}
        for n, title in enumerate(TITLES)
    ]

    def facts(title, weight, n):
        pairs = [("Shipping weight", f"{n + 2} kg")] * (n % 3 == 1) + [("Weight", weight)]
        pairs += [("Weight limit", f"{n + 40} kg"), ("Colour", "Red")]
        shown = "".join(fact.format(*pair) for pair in pairs if pair[1])
        heading = f"<h2>{title}</h2>" if in_rows else f"<h1>{title}</h1>"
        return f"<article>{heading}{around.format(shown)}</article>"

    pages = shop(facts, items=items, around="{}") if in_rows else shop(LINK, facts, items=items)
    write(pages, **items[0]).gives(items)


def test_a_label_that_is_sometimes_plural(write):
    def detail(title, n, **_):
        label = "Makers:" if n % 2 else "Maker:"
        return f"<h1>{title}</h1><p><b>{label}</b> <a>Works {n}</a><p><b>Seller:</b> <a>Us {n}</a>"

    expected = [{"maker": f"Works {n}"} for n in range(30)]
    write(shop(LINK, detail), maker="works 0").gives(expected)


def test_a_named_field_is_not_replaced_by_its_neighbour(write):
    def row(title, price, n):
        note = f"<p class=note>Note {n}</p>" * (n % 5 == 0)
        return f"<li><h2>{title}</h2>{note}<p class=blurb>Blurb {n}</p>"

    notes = [{"note": f"Note {n}" if n % 5 == 0 else None} for n in range(30)]
    write(shop(row), title=TITLES[0], note="Note 0").gives(notes)


@pytest.mark.parametrize("example", [0, 1])
def test_the_price_and_not_the_price_before_a_sale(write, example):
    def row(title, price, n):
        former = "<del><span class=amount>999.00</span></del>" * (n % 3 == 1)
        return f"<li><h2>{title}</h2><p>{former}<span class=amount>{price}</span></p>"

    write(shop(row), **ITEMS[example]).gives(ITEMS)


def test_a_menu_that_has_the_value_is_not_taken(write):
    menu = "<div class=menu><a class=first>Steel</a></div>"
    pages = shop(LINK, lambda title, n, **_: f"{menu}<h1>{title}</h1><p><i>{KINDS[n % 6]}</i>")
    items = [{"title": title, "kind": title.split()[0]} for title in TITLES]
    write(pages, **items[0]).gives(items)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Price: £{} with tax", ["24.90", "7.00", "1,299.00"]),
        ("{} €", ["24,90", "1 299,00", "7"]),
        ("3 for {}, or 5 for 99", ["£24.90", "£7", "£1,299"]),
        ("Today {} °C", ["4", "-12", "0.5"]),
        ("By {} | Kitchen", ["Ann Lee", "Bo", "Jean-Luc de la Mare"]),
        ("Posted on {} by Ann", ["3 May 2024", "21 September 2023", "1 June 2020"]),
        ("价格：{}元", ["24.90", "7", "1,299"]),
        ("作者：{}", ["鲁迅", "老舍", "佚名"]),
        ("Only <sup>$</sup>{} each", ["24<sup>.90</sup>", "7<sup>.00</sup>", "13<sup>.25</sup>"]),
    ],
)
def test_other_items_get_the_same_part_of_their_text(write, text, values):
    pages = shop(lambda title, n, **_: f"<li><h2>{title}</h2><p>{text.format(values[n % 3])}</p>")
    shown = [each.replace("<sup>", "").replace("</sup>", "") for each in values]
    items = [{"title": title, "part": shown[n % 3]} for n, title in enumerate(TITLES)]
    write(pages, **items[0]).gives(items)


@pytest.mark.parametrize(
    ("markup", "typed", "value"),
    [
        ("Ann’s – café", "ANN'S-CAFE\u0301", "Ann’s – café"),
        ("Big\n <b>tin</b><script>x()</script> jug", "big tin jug", "Big tin jug"),
        ("Straße", "STRASSE", "Straße"),
    ],
)
def test_a_value_is_typed_as_a_person_sees_it(write, markup, typed, value):
    assert write({"/": f"<h1>{markup}</h1>"}, title=typed).items[0]["title"] == value


@pytest.mark.parametrize("typed", [f"{ORIGIN}/i/1.jpg", "/i/1.jpg"])
@pytest.mark.parametrize(
    "image",
    [
        "<img src=/new.png><img src=i/{n}.jpg>",
        "<img src=/blank.gif data-src=/i/{n}.jpg>",
        "<img src=/s/{n}.jpg srcset='/s/{n}.jpg 1x, /i/{n}.jpg 2x'>",
        "<a href=/i/{n}.jpg>Enlarge</a>",
    ],
)
def test_an_address_is_given_as_an_absolute_url(write, image, typed):
    spider = write(shop(f"<li>{image}<h2>{{title}}</h2>"), title=TITLES[1], image=typed)
    spider.gives([{"image": f"{ORIGIN}/i/{n}.jpg"} for n in range(30)])


def test_two_places_that_disagree_are_a_doubt(write):
    def detail(title, price, n):
        return f"<h1>{title}</h1><i class=net>{price}</i><i class=gross>{n + 3}.95</i>"

    source = write(shop(LINK, detail), **ITEMS[0]).source
    assert "# Check: It could also be 'i.gross'" in source


@pytest.mark.parametrize("seed", range(10))
def test_a_sites_text_is_never_code(write, seed):
    pieces = ["'", '"', '"""', "\\", "\r", "\n", "{x}", "#", "\x1b", "\u2028", "1/0", ")", "]", "é"]
    odd = "".join(random.Random(seed).choices(pieces, k=8))
    text = html.escape(odd).replace("\r", "&#13;")

    def detail(title, price, n):
        facts = "<dt>Colour<dd>Red" * (n % 2) + f"<dt>Size {text}<dd>Size {text}: {price}"
        return f'<h1 class="{text}" id="{text}">{title}</h1><dl>{facts}</dl>'

    spider = write(shop(LINK, detail), **{odd: TITLES[0]}, price=ITEMS[0]["price"])
    spider.gives([{odd: each["title"], "price": each["price"]} for each in ITEMS])


@pytest.mark.parametrize(
    ("price", "said"),
    [
        ("3.96", "The nearest is '3.95'"),
        ("3.9", "The nearest is '3.95'"),
        ("10.95", f"not there, but at {ORIGIN}/p/1"),
        ("77.10", "only in a script"),
    ],
)
def test_what_is_said_of_a_value_that_is_not_found(write, price, said):
    pages = shop(LINK, DETAIL + "<script>show(77.10)</script>")
    with pytest.raises(ValuesNotFound) as refusal:
        write(pages, title=TITLES[0], price=price)
    assert said in "\n".join(refusal.value.args)


def test_it_looks_at_no_more_than_fifty_linked_pages(write):
    pages = {f"/p/{n}": "<p>Nothing</p>" for n in range(80)}
    pages["/"] = "".join(LINK.format(n=n) for n in range(80))
    with pytest.raises(ValuesNotFound, match="Looked at 51 pages"):
        write(pages, title="Kettle")


@pytest.mark.parametrize("detail", [None, DETAIL + "<i>{n}</i>"])
def test_a_table_that_lays_out_a_grid(write, detail):
    def cell(n, title, price):
        shown = "" if detail else f"<b>{title}</b><i>{price}</i>"
        return "<tr>" * (n % 3 == 0) + f"<td><a href=/p/{n}><img src=/{n}.jpg></a>{shown}"

    write(shop(cell, detail, around="<table>{}</table>"), **ITEMS[1]).gives(ITEMS)


def test_a_heading_among_the_rows_gives_no_item(write):
    def row(n, **item):
        return "<li class=product>On offer</li>" * (n % 4 == 1) + ROW.format(**item)

    write(shop(row), **ITEMS[0]).gives(ITEMS)


def test_a_value_in_the_lists_heading_does_not_make_it_the_items_page(write):
    row = "<li><a href=/p/{n}>{title}</a> <i>{price}</i>"
    spider = write(shop(row, DETAIL + "<p class=shelf>Wares</p>"), **ITEMS[1], shelf="Wares")
    spider.gives([{**item, "shelf": "Wares"} for item in ITEMS])


@pytest.mark.parametrize(("around", "fact"), FACTS)
@pytest.mark.parametrize("names", [["weight"], ["weight", "load"]])
def test_a_table_of_facts_is_no_list(write, around, fact, names):
    def detail(n, **_):
        pairs = [("Weight", f"{n + 1} kg"), ("Load", f"{n + 40} kg"), ("Tare", "0 kg")]
        return around.format("".join(fact.format(*pair) for pair in pairs))

    values = [{"weight": f"{n + 1} kg", "load": f"{n + 40} kg"} for n in range(30)]
    items = [{name: each[name] for name in names} for each in values]
    write(shop(LINK, detail), **items[0]).gives(items)


def test_a_page_with_no_price_does_not_get_a_related_products(write):
    items = [
        {**item, "price": item["price"] if n % 4 < 3 else None} for n, item in enumerate(ITEMS)
    ]

    def detail(title, price, n):
        own = f"<p class=price>{price}</p>" if price else ""
        teasers = f"<li><a href=/p/{n + 1}>See</a><p class=price>{n}.10</p></li>" * 2
        return f"<div><h1>{title}</h1>{own}</div><ul>{teasers}</ul>"

    write(shop(LINK, detail, items=items), **items[0]).gives(items)


def cells(*values):
    return "".join(f"<td>{value}" for value in values)


ROWS_WITH_EXTRAS = {
    "a header of plain cells": (
        "<tr><td>{title}<td>{price}",
        "<table><tr><td>Name<td>Price{}</table>",
    ),
    "group headings": (
        lambda n, **i: "<tr><td colspan=2>Group" * (n % 3 == 0) + "<tr>" + cells(*i.values()),
        "<table>{}</table>",
    ),
    "a shared first cell": (
        lambda n, **i: "<tr>" + "<td rowspan=3>1990" * (n % 3 == 0) + cells(*i.values()),
        "<table><tr><th>Year<th>Name<th>Price{}</table>",
    ),
    "numbered pairs of rows": (
        "<tr class=top><td>{n}.<td><a href=/p/{n}>{title}</a><tr><td><td><i>{price}</i>",
        "<table>{}</table>",
    ),
    "a class for each state": (
        lambda n, **i: ROW.format(**i).replace("product", ["new", "used", "sold"][n % 3]),
        "<ul>{}</ul>",
    ),
    "a larger first heading": (
        lambda n, title, price: (
            f"<li><h{2 + bool(n % 6)} class=name>{title}</h{2 + bool(n % 6)}><p>{price}"
        ),
        "<ul>{}</ul>",
    ),
    "sales": (
        lambda n, title, price: (
            f"<li><h2>{title}</h2><p class=cost>"
            + (f"<b>£{price}</b>" if n % 4 else f"<del><b>£999</b></del><ins><b>£{price}</b></ins>")
        ),
        "<ul>{}</ul>",
    ),
}


@pytest.mark.parametrize("kind", ROWS_WITH_EXTRAS)
def test_rows_that_differ_from_the_example(write, kind):
    row, around = ROWS_WITH_EXTRAS[kind]
    write(shop(row, around=around), **ITEMS[1]).gives(ITEMS)


def test_a_first_row_that_lacks_its_number_is_no_heading(write):
    items = [{**ITEMS[0], "price": None}, *ITEMS[1:]]
    pages = shop(
        lambda n, title, price: "<tr>" + cells(title, price or ""),
        items=items,
        around="<table>{}</table>",
    )
    write(pages, **items[1]).gives(items)


@pytest.mark.parametrize(
    ("row", "around"),
    [
        ("<tr><td>{title}<td>{beds}<td>{baths}", "<table><tr><th>Name<th>Beds<th>Baths{}</table>"),
        ("<li><h2>{title}</h2><p>{beds} beds, {baths} baths", "<ul>{}</ul>"),
    ],
)
def test_two_fields_that_are_equal_in_the_example(write, row, around):
    items = [{"title": t, "baths": str(n % 2), "beds": str(n % 5)} for n, t in enumerate(TITLES)]
    write(shop(row, items=items, around=around), **items[1]).gives(items)


@pytest.mark.parametrize(
    "fact",
    [
        "<li><i class='icon icon-{label}'></i> {value}",
        "<li><img src=/{label}.svg><span>{value}</span>",
        "<li><b>{value}</b><span>{label}</span>",
        "<li data-name={label}>{value}",
    ],
)
def test_an_icon_or_a_caption_serves_as_a_label(write, fact):
    def detail(n, title, width):
        facts = {"width": width, "depth": f"{n} cm", "height": "9 cm"}
        shown = (fact.format(label=k, value=v) for k, v in facts.items() if v)
        return f"<h1>{title}</h1><ul>{''.join(shown)}</ul>"

    items = [{"title": t, "width": f"{n + 40} cm" if n % 4 else None} for n, t in enumerate(TITLES)]
    write(shop(LINK, detail, items=items), **items[1]).gives(items)


@pytest.mark.parametrize(
    "shown",
    ["[{}]".format, "第{}页".format, "٠١٢٣٤٥".__getitem__, lambda n: f"{6 * n - 5}-{6 * n}"],
)
def test_page_numbers_in_any_form_give_no_row_twice(write, shown):
    def pager(page, last):
        return "".join(link(n, shown(n)) for n in range(1, last + 1) if abs(n - page) == 1)

    spider = write(shop(ROW, pager=pager), **ITEMS[1])
    spider.gives(ITEMS)
    assert "/?page=1" not in spider.asked


@pytest.mark.parametrize(
    "image",
    [
        "<img src=/blank.gif data-original=/i/{n}.jpg>".format,
        "<div style=\"background: url('/i/{n}.jpg')\"></div>".format,
        lambda n: f"<img {'src=/blank.gif data-' * (n % 6 > 1)}src=/i/{n}.jpg>",
    ],
)
def test_images_that_a_script_or_a_style_loads(write, image):
    items = [{"title": t, "image": f"{ORIGIN}/i/{n}.jpg"} for n, t in enumerate(TITLES)]
    pages = shop(lambda n, title, **_: f"<li>{image(n=n)}<h2>{title}</h2>", items=items)
    write(pages, **items[1]).gives(items)


@pytest.mark.parametrize(
    ("markup", "values"),
    [
        ("<p>By Jon Donne on {} in News", ["3 May 2020", "14 June 2021"]),
        ("<p>Monday, {}:30", ["9", "11"]),
        ("<p>CHF {}", ["5.50", "1'250.00"]),
        ("<a href=mailto:{}>Write</a>", ["ann@shop.example", "bo@shop.example"]),
    ],
)
def test_more_parts_of_a_text(write, markup, values):
    items = [{"title": t, "part": values[n % 2]} for n, t in enumerate(TITLES)]
    pages = shop("<li><h2>{title}</h2>" + markup.format("{part}"), items=items)
    write(pages, **items[0]).gives(items)


def test_a_sibling_with_an_extra_class_is_left_out(write):
    def detail(n, title, price):
        unit = "<b class='price unit'>0.50</b>" * (n % 3 == 1)
        return f"<h1>{title}</h1><div>{unit}<b class=price>{price}</b></div>"

    write(shop(LINK, detail), **ITEMS[1]).gives(ITEMS)


def test_the_header_of_a_long_table_gives_no_item(write):
    items = [{"title": f"{TITLES[n % 30]} {n}", "price": f"{n}.95"} for n in range(400)]
    rows = "".join("<tr>" + cells(*item.values()) for item in items)
    write({"/": f"<table><tr><th>Name<th>Price{rows}</table>"}, **items[1]).gives(items)
