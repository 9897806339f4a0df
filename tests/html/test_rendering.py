"""The reading of a page that text, Markdown and tables share."""

import random

import pytest

from tests.support.responses import page


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<p>One.</p><p>T<b>w</b>o\n  <br>three", "One.\n\nTwo\nthree"),
        ("<title>t</title>a<script>b</script><style>c</style><noscript>d</noscript>", "a"),
        ("a<p hidden>b</p><i style='DISPLAY: none'>c</i><svg><title>d</title></svg>", "a"),
        ("<ol><li>a<li>b</ol>", "a\nb"),
        ("<ul><li> <a> a</a><li> b</ul>", "a\nb"),
        ("<a><h3>Tea</h3>hot</a>", "Tea\n\nhot"),
        ("<pre>  a\n\n\n\nb</pre>", "  a\n\n\n\nb"),
        ("<table><tr><th>Name<th>Size<tr><td>a<td>b</table>", "Name Size\na b"),
        ("<button>Buy</button><button>Save</button>", "Buy Save"),
        ("<pre>if a:\n    b</pre>", "if a:\n    b"),
        ("<pre><span>a<br></span><div>b</div><div>c<br></div>d</pre>", "a\nb\nc\nd"),
        ("<math><semantics><mi>x</mi><annotation>\\tex</annotation></semantics></math>", "x"),
    ],
)
def test_text_is_what_a_browser_shows(markup, text):
    assert page(markup).get_text() == text


def test_text_of_a_selection():
    shop = page("<title>A &amp; B</title><table><tr><td> a\n b <td hidden>c</table><p>1 &lt;i")
    assert shop.css("title").get_text() == "A & B"
    assert shop.css("td").get_text() == "a b\n\nc"
    assert shop.css("p::text").get_text() == "1 <i"
    assert shop.css("h1").get_text() == shop.css("h1").markdown() == ""
    assert len(shop.css("td")) == 2  # Rendering changes a copy.
    assert page("a  <b\nc", "text/plain").get_text() == "a  <b\nc"


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("$19<sup>99</sup>", "$19⁹⁹"),
        ("<sup>$</sup><span>13</span><sup><b>27</b></sup> each", "$13²⁷ each"),
        ("$19<sup>.99</sup>", "$19.99"),
        ("10<sup>-3</sup> and 101<sub>2</sub>", "10⁻³ and 101₂"),
        ("in 2019.<sup><a href=#n>1</a></sup>", "in 2019.¹"),
        ("45<sup>1</sup><sup>2</sup>", "45¹ ²"),
        ("<sup>1</sup>45", "¹45"),
        ("4 m<sup>2</sup> of H<sub>2</sub>O on the 1<sup>st</sup>", "4 m2 of H2O on the 1st"),
        ("<p>5<p><sup>1</sup> Note", "5\n\n1 Note"),
        ("1<sup>1</sup>/<sub>2</sub> cups", "1 1/2 cups"),
        ("19<span style='vertical-align: super'>99</span>", "19⁹⁹"),
        ("19<span class=price-cents>99</span>", "19 99"),
        ("19.<span class=price-cents>99</span>", "19.99"),
        ("<del>20</del><ins>15</ins>", "20 15"),
        ("<span class=old>20</span><span class=new>15</span>", "20 15"),
        ("<span class=d1>1</span><span class=d9>9</span><b>8</b>4", "1984"),
        ("<div style='display:flex'><b>20</b><b>15</b></div>", "20 15"),
        ("1<center>2</center>3<form>4</form>", "1\n\n2\n\n3\n\n4"),
        ("<pre>2<sup>31</sup></pre>", "2³¹"),
        ("4.9<span class=count>339</span> reviews", "4.9 339 reviews"),
        ("in 2022<a href=notes.html#n3>3</a>", "in 2022 3"),
        ("19<span style='font-size:50%'>99</span>", "19 99"),
        ("3<i class=icon-bed></i>2<svg></svg>1", "3 2 1"),
        ("<span class=numerator>1</span><span class=denominator>2</span>", "1 2"),
        ("1<mark>98</mark><span class=highlight>4</span><wbr>0<!-- -->0", "198400"),
        ("<span style='font-size:9pt'>20</span><span style='font-size:9pt'>21</span>", "2021"),
        ("<span>1<div>2</div>3</span>", "1\n\n2\n\n3"),
        ("<table><tr><td>12<hr>34</table>", "12\n34"),
        ("<span class=a-offscreen>$9.50</span><span>9.50</span>", "$9.50 9.50"),
    ],
)
def test_digits_that_a_reader_sees_apart_stay_apart(markup, text):
    assert page(markup).get_text() == text


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<div style='white-space: pre-wrap'>a\n<b>b\nc</b></div>", "a\nb\nc"),
        ("<div style='white-space: nowrap'>a\nb</div>", "a b"),
        ("<span style='display: block'>a</span>b", "a\n\nb"),
    ],
)
def test_an_inline_style_makes_lines(markup, text):
    assert page(markup).get_text() == text


def test_a_selection_keeps_the_lines_that_it_inherits():
    code = page("<pre><code>if a:\n  <i>b</i></code></pre><p style='white-space:pre'><b>c\nd")
    assert code.css("code").get_text() == "if a:\n  b"
    assert code.css("i").markdown() == "*b*"
    assert code.css("b").get_text() == "c\nd"


TABS = {
    "material": "<div class=tabbed-labels><label>pip</label><label>uv</label></div>"
    "<div><div class=tabbed-block>one</div><div class=tabbed-block>two</div></div>",
    "docusaurus": "<ul role=tablist><li role=tab>pip<li role=tab>uv</ul>"
    "<div><div role=tabpanel>one</div> <div role=tabpanel hidden>two</div></div>",
    "by-id": "<p role=tablist><button role=tab aria-controls=b>uv</button>"
    "<button role=tab aria-controls=a>pip</button></p>"
    "<div role=tabpanel id=a>one</div><div role=tabpanel id=b hidden>two</div>",
    "bootstrap": "<ul class='nav nav-tabs'><li><a href=#a>pip</a><li><a href=#b>uv</a></ul>"
    "<div class=tab-pane id=a>one</div><div class=tab-pane id=b style='display:none'>two</div>",
    "by-label": "<p role=tablist><i role=tab id=b>uv</i><i role=tab id=a>pip</i></p>"
    "<p role=tabpanel aria-labelledby=a>one<p role=tabpanel aria-labelledby=b>two",
    "woocommerce": "<ul class=tabs><li><a href=#a>pip</a><li><a href=#b>uv</a></ul>"
    "<div id=a>one</div><div id=b style='display:none'>two</div>",
    "antora": "<div class=tablist><ul><li class=tab>pip<li class=tab>uv</ul></div>"
    "<div class=tabpanel>one</div><div class=tabpanel>two</div>",
    "vitepress": "<div class=vp-code-group><div class=tabs><label>pip</label><label>uv</label>"
    "</div><div class=blocks><div>one</div><div>two</div></div></div>",
}


@pytest.mark.parametrize("markup", TABS.values(), ids=TABS)
def test_a_tabs_label_stays_with_its_panel(markup):
    assert page(markup).get_text() == "pip\n\none\n\nuv\n\ntwo"
    assert page(markup).main_content().markdown() == "**pip**\n\none\n\n**uv**\n\ntwo"


def test_labels_stay_where_they_are_if_a_panel_is_missing():
    tabs = "<p role=tablist><i role=tab>a</i> <i role=tab>b</i></p><p role=tabpanel>two"
    assert page(tabs).get_text() == "a b\n\ntwo"


def test_a_closed_accordion_is_read():
    faq = "<h3 id=q>Why?</h3><div role=region aria-labelledby=q hidden>Because.</div>"
    assert page(faq).get_text() == "Why?\n\nBecause."


@pytest.mark.parametrize(
    "items",
    [
        "<li><input type=checkbox checked> boil<li><input type=checkbox>pour",
        "<li><i role=checkbox aria-checked=true></i>boil<li><i class='fa fa-square-o'></i> pour",
        "<li><label><input type=checkbox checked></label><p>boil</p><li><input type=checkbox>pour",
    ],
)
def test_tasks_say_whether_they_are_ticked(items):
    tasks = page(f"<ul>{items}</ul>")
    assert tasks.get_text() == "[x] boil\n[ ] pour"
    assert tasks.markdown() == "- [x] boil\n- [ ] pour"


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ("<img src=y.png alt=Yes>", "Yes"),
        ("<svg><title>Included</title><path/></svg>", "Included"),
        ("<span aria-label=No><svg></svg></span>", "No"),
        ("<i class='fa fa-check'></i>", "✓"),
        ("<svg class='lucide lucide-x'></svg>", "✗"),
        ("<i class='overflow-x-auto'></i>", ""),
        ("<svg><use xlink:href=/icons.svg#icon-check></use></svg>", "✓"),
        ("<svg data-testid=CloseIcon></svg>", "✗"),
        ("<span class='dashicons dashicons-no'></span>", "✗"),
        ("<input type=checkbox checked disabled>", "[x]"),
        ("<i class='fa fa-check'></i> 5 GB", "5 GB"),
        ("Hot <img class=emoji alt=🍵 src=t.png>", "Hot 🍵"),
    ],
)
def test_an_icon_cell_says_what_it_shows(cell, text):
    table = page(f"<table><tr><th>Plan<th>Backup<tr><td>Pro<td>{cell}</table>")
    assert table.css("table").table() == [{"Plan": "Pro", "Backup": text}]
    assert text in table.markdown()


def masked(address, key):
    return bytes([key, *(code ^ key for code in address.encode())]).hex()


@pytest.mark.parametrize("key", [0x21, 0xF3])
def test_a_masked_email_address_is_decoded(key):
    code = masked("jo@site.test", key)
    hidden = f"class=__cf_email__ data-cfemail={code}>[email&#160;protected]"
    contact = page(
        f"<a href=/cdn-cgi/l/email-protection {hidden}</a> or"
        f" <a href=/cdn-cgi/l/email-protection#{code}>write to <span {hidden}</span></a>"
    )
    assert contact.get_text() == "jo@site.test or write to jo@site.test"
    assert contact.markdown() == "jo@site.test or [write to jo@site.test](mailto:jo@site.test)"


def test_a_damaged_mask_is_left_alone():
    assert page("<p><i data-cfemail=zz>a</i><i data-cfemail>b</i>").get_text() == "ab"


def waiting(number, placeholder="<p>Loading"):
    return f"<!--$?--><template id=B:{number}></template>{placeholder}</p><!--/$-->"


STREAMS = {
    "by-call": f"<main>{waiting(0)}</main><div hidden id=S:4><p>Tea<p>Rice</div>"
    '<script>$RC("B:0","S:4")</script>',
    "by-number": f"<main>{waiting(0)}</main><div hidden id=S:0><p>Tea<p>Rice</div>",
    "nested": f"<main>{waiting(0)}</main><div hidden id=S:0><p>Tea</p>{waiting(1)}</div>"
    "<div hidden id=S:1><p>Rice</div>",
    "in-parts": f"<main>{waiting(0)}</main><div hidden id=S:0><template id=P:1></template><p>Rice"
    '</div><div hidden id=S:2><p>Tea</div><script>$RS("S:2","P:1");$RC("B:0","S:0")</script>',
    "nested-placeholder": f"<main>{waiting(0, '<!--$--><i>A</i><!--/$--><p>B')}<p>Rice</main>"
    "<div hidden id=S:0><p>Tea</div>",
}


@pytest.mark.parametrize("markup", STREAMS.values(), ids=STREAMS)
def test_what_react_streams_is_put_in_its_place(markup):
    assert page(markup).get_text() == "Tea\n\nRice"
    assert page(markup).css("main > p::text").getall() == ["Tea", "Rice"]


def test_a_placeholder_stays_if_its_content_never_came():
    assert page(f"<main>{waiting(0)}</main>").get_text() == "Loading"
    assert page(f"<div id=S:0>{waiting(0)}</div>").get_text() == "Loading"


PIECES = """
    <pre> </pre> <code> </code> <div> </div> <p> <br> <b> </b> <i> <sup> </sup> <sub> / <table> <tr>
    <td> <th> <td+colspan=3> <td+rowspan=2> </table> <ul> <li> <h1> </h1> <main> </main>
    <math> </math> <mfrac> <span+class=katex> </span> <span+class=line> <span+class=ln> <button>
    <div+role=tablist> <i+role=tab> <div+role=tabpanel> <div+class=sidebar> <div+hidden> <svg>
    <nav> </nav>
    <title> <noscript> </noscript> <img> <picture> <a+href=#a> </a> <input+type=checkbox> <header>
    <div+style=white-space:pre> <b+style=display:block> <!--$?--> <template+id=B:0></template>
    <div+id=S:0> <!--/$--> <script+type=math/tex>x</script> <i+data-cfemail=0161> 1 23 茶 ： + &#10;
"""


def test_any_mix_of_markup_is_read_and_the_page_is_left_as_it_was():
    rng = random.Random(1)
    pieces = [piece.replace("+", " ") for piece in PIECES.split()]
    for _ in range(300):
        markup = "".join(rng.choices(pieces, k=40))
        mixed = page(f"<body>{markup}")
        before = mixed.selector.get()
        for selection in (mixed.selector, mixed.main_content(), rng.choice(mixed.css("*"))):
            selection.get_text()
            selection.markdown()
            selection.table()
        assert mixed.selector.get() == before, markup
