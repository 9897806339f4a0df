"""Which queries are repaired, and which are left, over many kinds of redesign."""

import random

import pytest

NAMES = ["Green tea", "Black coffee", "Oat biscuits", "Plum jam", "Wild honey", "Rye bread"]
NAMES += ["Sea salt", "Olive oil", "Brown rice", "Red lentils", "Dark cocoa", "Dried figs"]
PRICE = 'yield response.css(".price::text").get()'


def pages(template, count=12, **fields):
    """One page for each product. A field is a function of the product's number."""
    fields = {"name": NAMES.__getitem__, "price": lambda n: f"{n + 11}.50", **fields}
    return [template.format(n=n, **{k: f(n) for k, f in fields.items()}) for n in range(count)]


OLD = pages("<h1>{name}</h1><span class=price>{price}</span>")


@pytest.mark.parametrize(
    ("new", "query"),
    [
        ("<b class='css-1x9f3k amount'>{price}</b>", "b.amount::text"),
        ("<b class='mt-2 cost' itemprop=price>{price}</b>", "b[itemprop='price']::text"),
        ("<b class=sc-bdVaJa data-testid=cost>{price}</b>", "b[data-testid='cost']::text"),
        ("<p><b id=cost>{price}</b> <b>each</b>", "#cost::text"),
        (
            "<b>x</b><b class=Buy_amount__a9X2k>{price}</b><div><b>y</b><b>z</b></div>",
            "b[class*='Buy_amount__']::text",
        ),
        ("<meta itemprop=price content={price}>", "meta[itemprop='price']::attr(content)"),
    ],
)
def test_lasting_names_are_preferred(redesign, new, query):
    result = redesign(PRICE, OLD, pages("<h1>{name}</h1>" + new))
    assert result.repaired == {".price::text": query}
    assert result.results == result.old_results


def test_a_value_with_no_name_is_found_by_its_label(redesign):
    weight = lambda n: "<dt>Weight</dt><dd>1 kg</dd>" * (n % 2)  # noqa: E731
    new = pages(
        "<dl>{weight}<dt>Price</dt><dd>{price}</dd><dt>Tax</dt><dd>0</dd></dl>", weight=weight
    )
    for body in (PRICE, "yield response.xpath('//span[@class=\"price\"]/text()').get()"):
        result = redesign(body, OLD, new)
        assert "Price" in next(iter(result.repaired.values()))
        assert result.results == result.old_results


def test_some_values_have_changed_in_earnest(redesign):
    price = lambda n: f"{n + (50 if n % 3 == 0 else 11)}.50"  # noqa: E731
    result = redesign(PRICE, OLD, pages("<i class=cost>{price}</i>", price=price))
    assert result.results == [price(n) for n in range(12)]


def test_a_query_that_now_matches_the_wrong_thing_is_repaired(redesign):
    new = pages("<aside><span class=price>9.99</span></aside><span class=cost>{price}</span>")
    result = redesign(PRICE, OLD, new)
    assert result.results == result.old_results


def test_new_prices_alone_break_nothing(redesign):
    new = pages("<h1>{name}</h1><span class=price>{price}</span>", price=lambda n: f"{n + 70}.00")
    result = redesign(PRICE, OLD, new)
    assert not result.repaired and not result.left


@pytest.mark.parametrize("former", ["<s>{price}</s>", "<span class=was-price>{price}</span>"])
@pytest.mark.parametrize("name", ["price", "cost"])
def test_the_price_before_a_sale_is_not_taken_for_the_price(redesign, former, name):
    result = redesign(PRICE, OLD, pages(former + f"<span class={name}>{{n}}.25</span>"))
    assert not result.repaired
    assert bool(result.left) == (name == "cost")


@pytest.mark.parametrize("on_sale", [4, 12])
def test_a_list_price_that_outlasts_a_sale_is_not_taken_for_the_price(redesign, on_sale):
    template = "<i class=list>{price}</i><span class=price>{paid}</span>"
    old = pages(template, paid=lambda n: f"{n + 11}.50")
    new = pages(template, paid=lambda n: f"{n + 1}.25" if n < on_sale else f"{n + 11}.50")
    assert not redesign(PRICE, old, new).repaired


def test_a_class_that_has_passed_to_another_element_in_the_same_place(redesign):
    result = redesign(PRICE, OLD, pages("<span class=price>9{n}.99</span><b class=now>{price}</b>"))
    assert result.results == result.old_results


@pytest.mark.parametrize(
    "new", ["<span class=cost>Ask us</span><i>{n} left</i>", "<span class=price>Ask us</span>"]
)
def test_a_field_that_has_gone_is_left(redesign, new):
    result = redesign(PRICE, OLD, pages("<h1>{name}</h1>" + new))
    assert list(result.left) == [".price::text"]


def test_a_replacement_must_find_nothing_where_the_field_was_absent(redesign):
    body = 'yield response.css(".badge::text").get()'
    old = pages("<h1>{name}</h1>{badge}", badge=lambda n: "<i class=badge>Sale</i>" * (n % 3 == 0))
    menu = "<a class=offers href=/sale>Sale</a>"
    assert redesign(body, old, pages(menu)).left
    new = pages(menu + "{badge}", badge=lambda n: "<b class=flag>Sale</b>" * (n % 3 == 0))
    result = redesign(body, old, new)
    assert result.results == result.old_results


def test_a_site_with_both_designs_keeps_the_old_query_too(redesign):
    new = OLD[:6] + pages("<span>In stock</span><span class=cost>{price}</span>")[6:]
    result = redesign(PRICE, OLD, new)
    assert result.repaired == {".price::text": ".price::text, span.cost::text"}


def test_a_part_of_the_old_value_is_no_repair(redesign):
    old = pages("<p class=price>£{price}</p>")
    result = redesign(PRICE, old, pages("<p class=cost><i>£</i>{price}</p>"))
    assert "get_text()" in result.left[".price::text"]


def test_queries_that_cannot_be_repeated_and_odd_names_do_no_harm(redesign):
    body = """
    response.css("aside").drop()
    yield response.xpath("//*[@class=$name]/text()", name="price").get()
    yield response.xpath("count(//h1)").get(), response.css(".price").css("::attr(id)").get()
    """
    new = pages("<o:p class='é a:b' data-é=x><text:x>{price}</text:x></o:p>")
    result = redesign(body, ["<aside>x</aside>" + page for page in OLD], new)
    assert {each.query.text for each in result.checked} <= {".price", "::attr(id)"}


def test_a_pattern_sees_through_a_new_format(redesign):
    body = r'yield response.css(".price::text").re_first(r"[\d.]+")'
    old = pages("<p class=price>£{price}</p>")
    result = redesign(body, old, pages("<i>{n} left</i><p class=cost>Only {price} GBP</p>"))
    assert result.results == result.old_results


@pytest.mark.parametrize(
    "body",
    [
        'yield response.urljoin(response.css("img.photo::attr(src)").get())',
        'yield response.urljoin(response.css("img.photo").attrib["src"])',
        "yield response.urljoin(response.xpath(\"//img[@class='photo']/@src\").get())",
        'yield response.xpath("normalize-space(//h2)").get()',
        'yield response.css("h2").xpath("string()").get()',
        'yield response.css("ul.tags li::text").getall()',
        'yield response.css("div.main").css("h2::text").get()',
    ],
)
def test_each_way_of_reading_a_result(redesign, body):
    old = "<div class=main><h2>{name}</h2><img class=photo src=/{n}.jpg>"
    old += "<ul class=tags><li>tag{n}<li>food</ul></div>"
    new = "<img src=/logo.png><ul><li>Home</ul><main><h1>{name}</h1><div class=labels><a>tag{n}</a>"
    new += "<a>food</a></div><figure><img src=https://shop.example/{n}.jpg></figure></main>"
    result = redesign(body, pages(old), pages(new))
    assert not result.left and result.results == result.old_results


ROWS = """
for row in response.css("tr.item"):
    yield {"name": row.css("td.name::text").get(), "price": row.xpath("./td[2]/text()").get()}
    yield response.follow(row.css("a"))
"""
OLD_ROW = (
    "<tr class=item><td class=name>Item {n}</td><td>{n}.50</td><td><a href=/p/{n}>See</a></tr>"
)
NEW_ROW = (
    "<article class=card><a href=/cart/{n}>Buy</a><h3><a href=/p/{n}>Item {n}</a></h3>"
    "<p class=cost>{n}.50</p></article>"
)


def listing(row, numbers, around="{}"):
    return around.format("".join(row.format(n=n) for n in numbers))


@pytest.mark.parametrize("page_count", [1, 4])
@pytest.mark.parametrize("shift", [0, 5])
def test_rows_and_the_queries_inside_them(redesign, page_count, shift):
    starts = range(10, 10 + 10 * page_count, 10)
    old = [listing(OLD_ROW, range(at, at + 10), "<table>{}</table>") for at in starts]
    new = [listing(NEW_ROW, range(at + shift, at + shift + 10)) for at in starts]
    result = redesign(ROWS, old, new)
    expected = [
        each
        for n in range(10 + shift, 10 + shift + 10 * page_count)
        for each in ({"name": f"Item {n}", "price": f"{n}.50"}, f"https://shop.example/p/{n}")
    ]
    assert not result.left and result.results == expected


def test_a_column_that_has_moved(redesign):
    old = [listing(OLD_ROW, range(10), "<table>{}</table>")]
    moved = OLD_ROW.replace("<td>{n}.50", "<td>x{n}</td><td>{n}.50")
    result = redesign(ROWS, old, [listing(moved, range(10), "<table>{}</table>")])
    assert list(result.repaired) == ["./td[2]/text()"] and result.results == result.old_results


def test_an_inner_query_is_reported_even_if_every_row_is_new(redesign):
    old = [listing(OLD_ROW, range(10), "<table>{}</table>")]
    new = [listing(OLD_ROW.replace("=name", "=title"), range(50, 60), "<table>{}</table>")]
    result = redesign(ROWS, old, new)
    assert list(result.left) == ["td.name::text"] and not result.repaired


def test_follow_all_and_a_link_to_the_next_page(redesign):
    body = """
    yield from response.follow_all(css=".products", allow="/p/")
    yield from response.follow_all(css="a.next")
    """

    def site(products, next_link):
        numbers = "".join(f"<a href=/page/{n}>{n}</a>" for n in range(5))
        return [
            listing(
                "<p><a href=/p/{n}>x</a><a href=/cart/{n}>y</a>", range(n * 5, n * 5 + 5), products
            )
            + f"<nav>{numbers}{next_link.format(n + 1) if n < 4 else ''}</nav>"
            for n in range(5)
        ]

    old = site("<div class=products>{}</div>", "<a class=next href=/page/{}>Next</a>")
    new = site("<a href=/p/99>Offer</a><div id=results>{}</div>", "<a href=/page/{}>Next</a>")
    result = redesign(body, old, new)
    assert not result.left and result.results == result.old_results


def test_a_list_that_has_moved_down_by_one_is_not_broken(redesign):
    def front_page(first):
        return [
            listing("<li class=story>Story number {n}", range(n * 9 + first, n * 9, -1))
            for n in range(4)
        ]

    result = redesign('yield response.css(".story::text").get()', front_page(5), front_page(6))
    assert not result.repaired


TEXT = (
    "A smooth and mellow tea from the hills, picked by hand in the first week of spring each year."
)


@pytest.mark.parametrize(
    ("old", "new", "query"),
    [
        ("Green tea", "<nav><i>Green tea</i></nav><h1>Green tea</h1>", "h1::text"),
        (TEXT, f"<p class=blurb>{TEXT.replace('smooth', 'rich')}</p><p>Other</p>", "p.blurb::text"),
        ("12.50", "<b class=cost>12.50</b><b class=tax>2.50</b>", "b.cost::text"),
        ("12.50", "<b class=cost>12.50</b><i class=weight>12.50</i>", None),
        ("12.50", "<b class=cost>12.60</b>", None),
        ("4", "<b class=page>4</b>", None),
        ("Green tea", "<h1>Green teapot lid</h1>", None),
        (TEXT, f"<p class=a>{TEXT[:-9]}</p><p class=b>{TEXT[9:]}</p>", None),
    ],
)
def test_one_page_needs_a_single_clear_match(redesign, old, new, query):
    result = redesign('yield response.css(".it::text").get()', [f"<p class=it>{old}</p>"], [new])
    assert result.repaired.get(".it::text") == query
    assert bool(result.left) == (query is None)


@pytest.mark.parametrize(
    ("member", "query"),
    [
        ("<li>{name}</li>", "ul.things li"),
        ("<li><i>Step {n}</i> <span>{name}</span></li>", "ul.things span"),
        ("<li>Step {n} {name}</li>", None),
        ("<li>▢ {name}</li>", None),
        ("<li>Part {n}</li><li>{name}</li>", None),
    ],
)
def test_a_list_is_not_repaired_with_the_templates_captions_in_it(redesign, member, query):
    body = 'yield [each.get_text() for each in response.css("p.thing")]'
    old = "".join(pages("<p class=thing>{name}</p>", 6))
    new = "<ul><li><span>Home</span></ul><ul class=things>" + "".join(pages(member, 6))
    assert redesign(body, [old], [new]).repaired.get("p.thing") == query


def test_a_similar_text_that_was_there_before_is_another_field(redesign):
    heading = "<h1>Green tea from the hills</h1>"
    old = heading + "<h2 class=it>On green tea from the hills</h2>"
    assert redesign('yield response.css(".it::text").get()', [old], [heading]).left


def test_a_list_that_has_gained_a_member_is_taken_whole(redesign):
    steps = [f"Add the {name.lower()}, and stir well." for name in NAMES[:5]]
    old = "".join(f"<p class=step>{step}</p>" for step in steps)
    steps = ["Warm the oven.", *(step.replace("well", "gently") for step in steps)]
    new = "<ol>" + "".join(f"<li class=part><div>{step}</div>" for step in steps)
    assert redesign('yield response.css(".step::text").getall()', [old], [new]).results == [steps]


def test_a_query_in_a_helper_is_repaired_where_it_is_spelled_out(redesign):
    body = """
    def first(query):
        return response.css(query).get()
    yield first("h1::text"), first(".price::text")
    """
    result = redesign(body, OLD, pages("<h1>{name}</h1><b class=cost>{price}</b>"))
    assert list(result.repaired) == [".price::text"] and result.results == result.old_results


@pytest.mark.parametrize(
    "query", ['".price" + "::text"', "f\".{'price'}::text\"", '".price" "::text"']
)
def test_a_query_that_is_not_a_plain_string_is_left(redesign, query):
    result = redesign(f"yield response.css({query}).get()", OLD, pages("<b class=cost>{price}</b>"))
    assert "not a plain string" in result.left[".price::text"]


@pytest.mark.parametrize("seed", range(15))
def test_no_random_redesign_gets_a_wrong_repair(redesign, seed):
    """Fields move, change their tags and names, or go. Decoys copy them on some pages."""
    chance = random.Random(seed)
    fields = {
        "name": NAMES.__getitem__,
        "price": lambda n: f"{n * 7 % 40 + 10}.50",
        "maker": lambda n: f"Maker {'ABC'[n % 3]}",
        "stock": lambda n: f"{n % 5 + 1} left",
    }
    kept = chance.sample(list(fields), 3)
    blocks = ["<s>{price}</s>", "<aside><b>{other}</b></aside>"]
    for field in kept:
        tag = chance.choice(["b", "span", "p", "div"])
        name = chance.choice(["", f"x{chance.getrandbits(24):x}", f"the-{field}", "mt-2"])
        block = f"<{tag} class='{name}'>{{{field}}}</{tag}>"
        blocks.append(chance.choice(["{}", "<div>{}</div>", "<section>{}</section>"]).format(block))
    chance.shuffle(blocks)
    old = pages("".join(f"<i class={field}>{{{field}}}</i>" for field in fields), **fields)
    new = pages("<main>" + "".join(blocks), other=lambda n: NAMES[n // 4 * 4], **fields)
    body = "yield {" + ", ".join(f"'{f}': response.css('i.{f}::text').get()" for f in fields) + "}"
    result = redesign(body, old, new)
    assert result.results == [
        {field: value if field in kept else None for field, value in item.items()}
        for item in result.old_results
    ]


def edited_list(members):
    return [member.replace("well", "gently") for member in members]


STEPS = [f"Add the {name.lower()}, and stir well." for name in NAMES[:8]]
READ_STEPS = 'yield response.css(".step::text").getall()'


def members(template, texts):
    return "".join(map(template.format, texts))


def test_a_new_first_member_is_not_left_out(redesign):
    steps = ["Warm the oven.", *STEPS]
    new = "<ol>" + members("<li class=part>{}", steps)
    assert redesign(READ_STEPS, [members("<p class=step>{}", STEPS)], [new]).results == [steps]


@pytest.mark.parametrize(
    "template",
    [
        "<h2>Method</h2><ul class=list>{}</ul><h2>Tips</h2><ul class=list><li>Be quick.</ul>",
        "<ul>{}<li class=box data-testid=tip>Be quick.</ul>",
    ],
)
def test_a_second_list_of_the_same_look_is_not_taken_in(redesign, template):
    steps = edited_list(STEPS[1:])
    member = "<li class=box data-testid=part>{}" if "testid" in template else "<li>{}"
    new = template.format(members(member, steps))
    assert redesign(READ_STEPS, [members("<p class=step>{}", STEPS)], [new]).results == [steps]


HEADER = "<table><tr><th>Name</th><th>Price</th></tr>{}</table>"


def test_a_header_row_is_not_taken_for_a_row(redesign):
    body = 'yield [row.css("a::attr(href)").get() for row in response.css("article.card")]'
    old = [listing(NEW_ROW.replace("/cart/", "/p/"), range(10))]
    new = [listing(OLD_ROW.replace(" class=item", ""), range(10), HEADER)]
    result = redesign(body, old, new)
    assert result.results == result.old_results


@pytest.mark.parametrize(
    "rows", ['rows = response.css("tr")[1:]', 'found = response.css("tr"); rows = found[1:]']
)
def test_a_slice_that_skipped_the_header_does_not_come_to_skip_a_row(redesign, rows):
    body = f'{rows}\nyield [row.css("td.name::text").get() for row in rows]'
    starts = (10, 20, 30)
    old = [listing(OLD_ROW, range(at, at + 10), HEADER) for at in starts]
    result = redesign(body, old, [listing(NEW_ROW, range(at, at + 10)) for at in starts])
    assert not result.repaired and "tr" in result.left


def test_a_row_that_has_become_its_own_link(redesign):
    body = """
    for row in response.css("tr.item"):
        yield row.xpath("td[1]/text()").get(), row.xpath("td/a/@href").get()
    """
    old = [listing(OLD_ROW, range(10), "<table>{}</table>")]
    result = redesign(body, old, [listing("<a href=/p/{n}><b>Item {n}</b></a>", range(10))])
    assert result.results == result.old_results


@pytest.mark.parametrize("former", ["<del>{}</del>", "<u class=line-through>{}</u>"])
@pytest.mark.parametrize("body", [PRICE, 'yield response.xpath("//span/text()").get()'])
def test_a_price_is_told_from_a_struck_out_one_with_the_same_markup(redesign, former, body):
    amount = "<i class=amount><bdi>{}</bdi></i>".format
    paid = lambda n: f"{n + 1}.25" if n % 4 == 1 else f"{n + 11}.50"  # noqa: E731
    before = lambda n: former.format(amount(f"{n + 11}.50")) * (n % 4 == 1)  # noqa: E731
    new = pages("<p>{before}" + amount("{paid}"), before=before, paid=paid)
    assert redesign(body, OLD, new).results == [paid(n) for n in range(12)]


def test_a_related_products_price_is_not_taken_for_the_price(redesign):
    teaser = "<li><a href=/p/{0}>Other</a><b class=n{0}>{0}.50</b></li>"
    new = "<h1>Green tea</h1><i>9.00</i><ul>" + members(teaser, (11, 12, 13))
    assert redesign(PRICE, OLD[:1], [new]).left


def test_a_former_price_is_not_repaired_with_the_price_after_the_sale(redesign):
    old = "<s class=was>12.50</s><b>10.00</b>"
    assert redesign('yield response.css(".was::text").get()', [old], ["<b>12.50</b>"]).left


def test_a_menu_is_not_taken_for_a_field_that_often_equals_it(redesign):
    menu = "<ul class=menu><li><a href=/k>Kitchen</a></li></ul>"
    old = pages(menu + "<i class=room>{room}</i>", room=lambda n: "Kitchen" if n % 4 else "Garden")
    assert redesign('yield response.css(".room::text").get()', old, pages(menu)).left


@pytest.mark.parametrize(
    "new", ["<h1>{name}</h1><b>{price}</b><p><b>x</b>", "<p><i>x</i><i id=cost-{n}>{price}</i>"]
)
def test_one_products_name_or_number_is_not_written_into_a_selector(redesign, new):
    [query] = redesign(PRICE, OLD[:1], pages(new, 1)).repaired.values()
    assert NAMES[0] not in query and "cost-0" not in query


def test_an_edited_title_is_not_replaced_by_its_stale_breadcrumb(redesign):
    page = "<div class={}><i>Green tea from the hills</i><h1>{} tea from the hills</h1></div>"
    old, new = page.format("a", "Green"), page.format("b", "Our green")
    assert not redesign('yield response.css("h1::text").get()', [old], [new]).repaired


def test_a_bullet_is_noticed_before_an_edited_first_word(redesign):
    new = members("<li>▢ {}", [step.replace("Add", "Mix in") for step in STEPS])
    assert redesign(READ_STEPS, [members("<p class=step>{}", STEPS)], [new]).left


def test_a_name_is_preferred_to_a_counter(redesign):
    new = pages(
        "<div class=wp-container-7><p class='is-wide cost'><a>{price}</a></p></div><a>x</a>"
    )
    assert redesign(PRICE, OLD, new).repaired == {".price::text": "p.cost a::text"}


@pytest.mark.parametrize("title", ["<h2>{}</h2>", "<p class=title>{}</p>", "<p class=top>{}</p>"])
def test_a_titles_link_is_preferred_to_one_that_a_row_may_lack(redesign, title):
    old = listing("<li><a class=story href=/p/{n}>Story</a>", range(6))
    row = title.format("<a href=/p/{n}>Story</a>") + "<a class=more-link href=/p/{n}>More Story</a>"
    body = 'yield from response.follow_all(css="a.story")'
    [query] = redesign(body, [old], [listing(f"<li>{row}", range(6))]).repaired.values()
    assert query in ("h2 a", "p.title a", "p.top a")


@pytest.mark.parametrize(("last_link", "is_repaired"), [("/page/3", True), ("/page/1", False)])
def test_the_pager_of_a_list_that_has_grown(redesign, last_link, is_repaired):
    old = ["<a class=next href=/page/1>On</a>", "<a class=next href=/page/2>On</a>", "<p>End"]
    new = [f"<a class=older href={to}>On</a>" for to in ("/page/1", "/page/2", last_link)]
    result = redesign('yield response.follow(response.css("a.next"))', old, new)
    assert bool(result.repaired) == is_repaired


@pytest.mark.parametrize("page_count", [1, 4])
@pytest.mark.parametrize("article", ["<ul>{}</ul>", "<div class=new><ul class=list>{}</ul></div>"])
def test_a_reworded_list_does_not_move_to_another_copy(redesign, article, page_count):
    parts = [members("<li>{}", NAMES[n : n + 3]) for n in range(page_count)]
    old = [
        f"<p>You need</p><ul>{each}</ul><h2>Card</h2><ol class=card>{each}</ol>" for each in parts
    ]
    reworded = "<h2>Card</h2><ol class=parts><li>One thing<li>Another</ol>"
    new = [f"<p>You need</p>{article.format(each)}{reworded}" for each in parts]
    assert redesign('yield response.css(".card li::text").getall()', old, new).left


def test_a_helper_that_takes_the_first_result_is_seen_through(redesign):
    body = """
    def text(found):
        return found[:1].get_text() or None
    yield text(response.css(".price"))
    """
    old = [page + "<aside><span class=price>1.00</span></aside>" for page in OLD]
    result = redesign(body, old, pages("<b class=cost>{price}</b>"))
    assert result.results == result.old_results
