"""Reads a tree as a person sees it, and renders that as plain text.

`shown_copy` rewrites a copy of the tree into simple HTML. Text, Markdown and tables are all made
from that copy, so they agree. What is particular to a site generator is in the constants.
"""

import copy
import re
from itertools import chain, islice, pairwise, takewhile

from turbohtml import Element, Node, PlainText, Text

from crawlkit.html.code_blocks import language_of, simplify_code
from crawlkit.html.formulas import TEX_HOLDERS, simplify_formulas

# A list of tabs, the labels in it, and their panels.
_TABS = (
    ("[role=tablist], ul:is(.nav-tabs, .tabs)", "[role=tab], li > a", "[role=tabpanel], .tab-pane"),
    ("div.tablist", "li.tab", ".tabpanel"),  # Antora
    ("div.tabbed-labels", "label", ".tabbed-block"),  # Material for MkDocs
    ("div.vp-code-group > .tabs", "label", ".blocks > div"),  # VitePress
)
TAB_LISTS = ", ".join(tab_list for tab_list, _, _ in _TABS)
_MAX_NODES_BEFORE_PANEL = 30

# What a browser does not show. The closed panel of a tab or an accordion is content, so it stays.
NOT_SHOWN = (
    "script, style, noscript, template, title, desc, iframe, object, video, audio, canvas, noembed,"
    " noframes, datalist, dialog:not([open]), :is([hidden]:not([hidden=until-found]),"
    " [style*='display:none' i], [style*='display: none' i]):not(body, [role=tabpanel], .tab-pane,"
    " [role=region][aria-labelledby], [class*=accordion i])"
)
_NOT_RENDERED = f"head, {NOT_SHOWN}"
HEADINGS = "h1, h2, h3, h4, h5, h6"

# Most selections are a few words in simple HTML. With none of these, they need no copy.
_NEEDS_REWRITING = (
    ":not(div, p, ul, li, td, th, h1, h2, h3, h4, h5, h6, a, span, b, strong, i, em, code, br),"
    f" [style], [hidden], [role], [href*=cdn-cgi], [data-cfemail], {TEX_HOLDERS},"
    " :is(div, ul, span)[class]:not(:scope), :scope:is(td, th, div[class], ul[class]) > *,"
    f" :not(div, ul, li) > :is(div, p, ul, {HEADINGS}):not(:scope)"
)
# Blocks that turbohtml would run into the text beside them.
_UNKNOWN_BLOCKS = (
    "address, center, dialog, dir, fieldset, form, hgroup, legend, marquee, menu, search"
)
_STYLED_AS_BLOCK = re.compile(r"display\s*:\s*(block|flex|grid|list-item)", re.IGNORECASE)
_STYLED = "[style]:is(:not(div)[style*=display i], [style*=white-space i], [style*=super i])"
_KEEPS_LINES = "[style*=white-space i]:is([style*=pre i], [style*=break-spaces i])"
_KEEPS_LINES_STYLE = re.compile(r"white-space\s*:\s*(pre|break-spaces)", re.IGNORECASE)
_INDENT = re.compile(r"\n[ \t]+\S")
# Boxes that a browser sets apart although the source may have no space between them.
_BOXES = "button, select, option, textarea, text, span:is(.screen-reader-text, .a-offscreen)"
_LINE_ENDS = {
    *("article", "aside", "blockquote", "div", "figure", "footer", "header", "main", "section"),
    *("p", "pre", "br", "hr", "h1", "h2", "h3", "h4", "h5", "h6", "figcaption", "caption"),
    *("ul", "ol", "li", "dl", "dt", "dd", "table", "tr", "td", "th", "nav", "details", "summary"),
}
_MAX_EMPTY_SIBLINGS = 8

# Digits that touch are two numbers if one is in these, or if one of these stands between them.
_SETS_APART = (
    ":is(a, time, label, del, s, strike, ins, small, math, svg, img, [class], [style*=flex] > *,"
    " [style*=inline-block], [style*=font-size], [style*=vertical-align], [style*=position],"
    " [style*=margin], [style*=line-through]):not(sup, sub, sup *, pre *, code *,"
    " [class*=highlight], [class*=match], [class*=drop], [class*=TextRun])"
)
_TOUCHING_DIGITS = re.compile(r"\0(?<=\d\0)\0*[\d/⁄]")  # In texts that are joined with "\0".
_RAISED = "span[style*=vertical-align i][style*=super i]"
_SCRIPT_DIGITS = {"sup": "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻", "sub": "₀₁₂₃₄₅₆₇₈₉₊₋₋"}
_TO_SCRIPT = {tag: str.maketrans("0123456789+-−", to) for tag, to in _SCRIPT_DIGITS.items()}
_STARTS_NUMBER = re.compile(r"[-+−]?\d")

_CHECKBOXES = (
    ":is(input[type=checkbox], [role=checkbox], i:is(.fa-square-o, .fa-check-square-o))"
    ":is(li *, td *):not([class*=toggle])"
)
_TICKED = "[checked], [aria-checked=true], .fa-check-square-o"
TASK_MARK = "task-mark"  # The tag of a checkbox's text, which Markdown must not escape.
# The tag of text that stands for an image. Markdown leaves it out, since it has the image.
IMAGE_NAME = "image-name"
_ICON_FILE = re.compile(r"(?:^|[/#])[\w-]{1,16}(?:\.(?:svg|png|gif))?$")
# What an icon's class or file says it shows, as in `fa-check`, `bi-x-lg` and `tick.png`.
_ICONS = {
    "✓": re.compile(r"(?<![a-z])(?:check|checkmark|tick|yes|ok)(?:icon)?(?![a-z])"),
    "✗": re.compile(
        r"(?<![a-z])(?:times|xmark|cross|close|remove)(?:icon)?(?![a-z])"
        r"|(?:\w-|/)(?:x|no)(?:$|[ .]|-lg|-circle|-mark|-alt)"
    ),
}

# turbohtml would number these, indent them or pad them into columns.
_PLAIN_TAGS = {"ol": "ul", "blockquote": "div", "table": "ul", "caption": "li", "tr": "li"}
# The commonest tags come first, since each element is tested against the list in turn.
_INLINE = f"a, span, td, th, :not(div, li, p, q, {', '.join(_LINE_ENDS)})"
_BLANK_LINES = re.compile(r"\n\n\n+")
_TEXT_STYLE = PlainText(layout="strict", bullet="")


def to_text(node: Node) -> str:
    """Returns a node's text, with a blank line between blocks and a line for each row or item."""
    is_simple = (
        not node.matches(_NEEDS_REWRITING)
        and node.select_one(_NEEDS_REWRITING) is None
        and node.closest(f"pre, {_KEEPS_LINES}") is None
        and not _has_touching_digits(node)
    )
    return _render(node) if is_simple else plain_text(shown_copy(node))


def plain_text(shown: Element) -> str:
    """Returns the text in an element of a shown copy, which this changes."""
    mark_script_digits(shown, "sup, sub")
    for cell in shown.select("td, th"):
        cell.append(Text(" "))
    for code in shown.select("pre > code"):
        # A mark at the start of each line keeps its indent, and keeps it if it is blank.
        code.text = "\0" + code.text.strip("\n").replace("\n", "\n\0")
    for element in shown.select(", ".join(_PLAIN_TAGS)):
        element.tag = _PLAIN_TAGS[element.tag]
    # In an inline element, turbohtml would run a block into the text after it.
    return _render(shown.strip_tags(_INLINE))


def _render(node: Node) -> str:
    text = node.to_text(_TEXT_STYLE).replace("\n ", "\n")  # An item may begin with a space.
    return _BLANK_LINES.sub("\n\n", text).strip("\n ").replace("\0", "")


def shown_copy(node: Node) -> Element:
    """Returns a `<div>` that holds a copy of the node, as simple HTML that says what it shows.

    The node itself is kept even if it is hidden, because the spider selected it.
    """
    shown = _copy_in_context(node)
    _unmask_emails(shown)
    # The next steps read hidden elements, such as a formula's source and an icon's title.
    _use_fallback_images(shown)
    simplify_formulas(shown)
    _label_tab_panels(shown)
    _name_icons(shown)
    shown.remove(NOT_SHOWN)
    _apply_inline_styles(shown)
    for element in shown.select(_UNKNOWN_BLOCKS):
        element.tag = "div"
    mark_script_digits(shown, ":is(sup, sub):is(pre *, code *)")
    simplify_code(shown)
    if _has_touching_digits(shown):
        _separate_numbers(shown)
    for element in shown.select(_BOXES):
        element.insert_before(Text(" "))
        element.insert_after(Text(" "))
    return shown


def _copy_in_context(node: Node) -> Element:
    """Copies a node into a `<div>`, with the language and line breaks that it inherits."""
    body = node.select_one(":scope > body") if node.matches("html") else None
    own = copy.copy(body or node)
    if isinstance(own, Element) and own.matches(_NOT_RENDERED):
        _unhide(own)
        if own.matches(_NOT_RENDERED) and own.tag not in ("script", "style"):
            own = Element("div", children=list(own))
    block = node.closest("pre")
    if block is not None and (node.matches("pre, code") or "\n" in node.text):
        own = Element("pre", {"data-language": language_of(block)}, [own])
    elif node.parent is not None and node.parent.closest(_KEEPS_LINES) is not None:
        own = Element("div", {"style": "white-space: pre-line"}, [own])
    return in_div(own)


def _unhide(element: Element) -> None:
    if element.matches(NOT_SHOWN):
        element.attrs.pop("hidden", None)
        element.attrs.pop("style", None)


def in_div(node: Node) -> Element:
    """Returns a `<div>` that holds a node which has no parent."""
    div = Element("div")
    if isinstance(node, Element):
        # turbohtml copies whatever moves to another tree, so the empty <div> does the moving.
        node.append(div)
        div.extract()
    div.append(node)
    return div


def _unmask_emails(shown: Element) -> None:
    """Decodes the addresses that Cloudflare masks, with a new key for each response."""
    for element in shown.select("[data-cfemail], a[href*='/cdn-cgi/l/email-protection#']"):
        masked_text = element.attr("data-cfemail")
        masked = masked_text or (element.attr("href") or "").partition("#")[2]
        try:
            key, *codes = bytes.fromhex(masked)
            address = bytes(code ^ key for code in codes).decode()
        except ValueError:
            continue
        if masked_text:
            element.replace_with(Text(address))
        else:
            element.attrs["href"] = f"mailto:{address}"


def _use_fallback_images(shown: Element) -> None:
    """Gives a lazy image the address of its twin in `<noscript>`."""
    for fallback in shown.select("noscript"):
        twin = fallback.select_one(":scope > img[src]")
        siblings = islice(fallback.previous_siblings, 2)
        image = next((node for node in siblings if isinstance(node, Element)), None)
        if twin is not None and image is not None and image.tag == "img":
            is_loaded = not (image.attr("src") or "data:").startswith("data:")
            if not is_loaded or (twin.attr("alt") and twin.attr("alt") == image.attr("alt")):
                image.attrs["src"] = twin.attr("src")
                _unhide(image)


def _label_tab_panels(shown: Element) -> None:
    """Moves each tab's label to the top of its panel."""
    if shown.select_one(TAB_LISTS) is None:
        return
    by_id = {panel.attr("id"): panel for panel in shown.select(":is(div, section, [role])[id]")}
    by_label = {panel.attr("aria-labelledby"): panel for panel in shown.select("[role=tabpanel]")}
    for list_query, label_query, panel_query in _TABS:
        for tab_list in shown.select(list_query):
            labels = [
                label
                for label in tab_list.select(label_query)
                if label.select_one(label_query) is None
            ]
            panels = [
                by_id.get(_panel_id(label)) or by_label.get(label.attr("id", ""))
                for label in labels
            ]
            if labels and not any(panels):
                panels = [*_panels_after(tab_list, panel_query, len(labels))]
            if len(panels) != len(labels):
                continue
            for label, panel in zip(labels, panels, strict=True):
                if panel is not None and len(panel) and panel not in label.ancestors:
                    title = Element("b", children=[Text(label.remove(NOT_SHOWN).text.strip())])
                    panel.insert_before(Element("p", children=[title]))
                    label.extract()
                    _unhide(panel)
            if not tab_list.text.strip():
                tab_list.clear()


def _panel_id(label: Element) -> str:
    for name in ("aria-controls", "data-bs-target", "data-target", "href"):
        if target := label.attr(name):
            return target.removeprefix("#")
    return ""


def _panels_after(tab_list: Element, query: str, most: int) -> list[Element]:
    """Returns the first panel after a list of tabs, and the panels that are its siblings."""
    for node in islice(tab_list.following, _MAX_NODES_BEFORE_PANEL):
        if isinstance(node, Element) and node.matches(query):
            siblings = (each for each in node.next_siblings if isinstance(each, Element))
            return [node, *(each for each in islice(siblings, most - 1) if each.matches(query))]
    return []


def _name_icons(shown: Element) -> None:
    """Puts text in the place of checkboxes, emoji images, and icons that are alone in a cell."""
    for box in shown.select(_CHECKBOXES):
        if not box.matches(NOT_SHOWN):
            mark = Element(TASK_MARK, children=[Text("[x] " if box.matches(_TICKED) else "[ ] ")])
            # Editors put the box before the paragraph that it belongs to.
            following = () if text_after(box).strip() else islice(box.following, 5)
            paragraph = next((node for node in following if node.matches("li p")), None)
            if isinstance(paragraph, Element) and paragraph.closest("li") == box.closest("li"):
                paragraph.insert(0, mark)
            else:
                box.insert_before(mark)
    for emoji in shown.select("img[alt]:is(.emoji, .wp-smiley, .twemoji)"):
        emoji.replace_with(Text(emoji.attr("alt") or ""))
    for cell in shown.select(":is(td, th):has(> *)"):
        if cell.text.strip() and cell.select_one("svg") is None:
            continue
        for title in cell.select("svg title"):
            if (svg := title.closest("svg")) is not None:
                svg.attrs["title"] = title.text
        cell.remove(NOT_SHOWN)
        if not cell.text.strip():
            _name_icons_in(cell)


def _name_icons_in(cell: Element) -> None:
    for icon in (*cell.select("*"), cell):
        if name := _icon_name(icon):
            cell.append(Element(IMAGE_NAME if icon.tag == "img" else "span", children=[Text(name)]))
            return


def _icon_name(icon: Element) -> str:
    for attribute in ("alt", "aria-label", "title"):
        if name := (icon.attr(attribute) or "").strip():
            return name
    names = " ".join(icon.attr(name) or "" for name in ("class", "data-icon", "data-testid"))
    if icon.matches("img, use"):
        address = icon.attr("src") or icon.attr("href") or icon.attr("xlink:href") or ""
        names += " " + "".join(_ICON_FILE.findall(address[-100:]))
    names = names.lower()
    return next((sign for sign, pattern in _ICONS.items() if pattern.search(names)), "")


def _apply_inline_styles(shown: Element) -> None:
    """Replaces the styles that break lines or raise text with elements that do the same."""
    for element in shown.select(_STYLED):
        style = element.attr("style") or ""
        if element.tag not in _LINE_ENDS and _STYLED_AS_BLOCK.search(style) and element.text:
            element.wrap(Element("div"))
        elif element.matches(_RAISED):
            element.tag = "sup"
        if _KEEPS_LINES_STYLE.search(style) and element.closest("pre") is None:
            del element.attrs["style"]  # turbohtml would write even prose as code.
            is_text_block = element.matches("div, p") and not element.select_one("a, div, p, img")
            if is_text_block and "pre-line" not in style and _INDENT.search(element.text.strip()):
                element.tag = "pre"
            elif "\n" in element.text:
                _break_lines(element)


def _break_lines(element: Element) -> None:
    texts = [node for node in element.descendants if isinstance(node, Text)]
    if element.tag in _LINE_ENDS:
        texts[0].data = texts[0].data.lstrip()
    for text in texts:
        if text.closest("pre") is None:
            text.data, *lines = text.data.split("\n")
            for line in reversed(lines):
                text.insert_after(Element("br"), Text(line))


def _has_touching_digits(node: Node) -> bool:
    return _TOUCHING_DIGITS.search("\0".join(node.strings)) is not None


def _separate_numbers(shown: Element) -> None:
    """Puts a space between digits that a reader takes for two numbers."""
    for numerator in shown.select("sup:has(+ sub)"):
        slash = numerator.next_sibling
        denominator = slash and slash.text in ("/", "⁄") and slash.next_sibling
        if isinstance(denominator, Element) and numerator.text.isdecimal():
            numerator.tag = denominator.tag = "small"
    texts = [node for node in shown.descendants if type(node) is Text and node.data]
    for left, right in pairwise(texts):
        if left.data[-1].isdecimal() and right.data[0].isdecimal() and text_before(right):
            # The elements that end, stand empty or begin between the two.
            between: set[Node] = {*left.ancestors} ^ {*right.ancestors}
            between.update(takewhile(right.__ne__, left.following))
            if any(node.matches(_SETS_APART) and not _is_part_of_number(node) for node in between):
                right.data = f" {right.data}"


def _is_part_of_number(span: Node) -> bool:
    """Returns whether a span is a counter's digit, or text that a word processor has split."""
    if not isinstance(span, Element) or span.tag != "span":
        return False
    twins = [node for node in (span.previous_sibling, span.next_sibling) if type(node) is Element]
    if style := span.attr("style"):
        return "font-" in style and any(twin.attr("style") == style for twin in twins)
    is_digit = len(span.text) == 1 and not span.matches(".numerator, .denominator")
    return is_digit and any(len(twin.text) == 1 for twin in twins)


def mark_script_digits(shown: Element, query: str) -> None:
    """Writes the selected `<sup>` and `<sub>` as in `10³`, if they touch another number."""
    for element in shown.select(query):
        text, before = element.text, text_before(element)
        # A footnote mark may follow a full stop, as in "in 2019.¹".
        follows_number = before[-2:].rstrip(".,")[-1:].isdigit() and _STARTS_NUMBER.match(text)
        if follows_number or (text[-1:].isdecimal() and text_after(element)[:1].isdecimal()):
            follows_mark = before != "" and before[-1] in _SCRIPT_DIGITS[element.tag]
            space = " " if follows_mark else ""
            element.replace_with(Text(space + text.translate(_TO_SCRIPT[element.tag])))


def text_before(node: Node) -> str:
    """Returns the nearest text before a node on its line, or ""."""
    return _text_beside(node, "previous_siblings")


def text_after(node: Node) -> str:
    """Returns the nearest text after a node on its line, or ""."""
    return _text_beside(node, "next_siblings")


def _text_beside(node: Node, direction: str) -> str:
    for inner in chain([node], node.ancestors):
        if isinstance(inner, Element) and inner.tag in _LINE_ENDS:
            break
        for sibling in islice(getattr(inner, direction), _MAX_EMPTY_SIBLINGS):
            if isinstance(sibling, Element) and sibling.tag in _LINE_ENDS:
                return ""
            if isinstance(sibling, Element | Text) and sibling.text:
                return sibling.text
    return ""
