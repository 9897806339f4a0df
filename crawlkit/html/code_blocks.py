"""Reduces highlighted code to its lines and its language."""

import re
from itertools import islice, takewhile
from typing import cast

from turbohtml import Element, Node, Text

# Code that is not in a <pre>.
_OTHER_BLOCKS = ", ".join(
    (
        "code:has(br, div):not(pre *, td *)",
        "table.js-file-line-container",  # GitHub's gists
        "div.fragment:has(> div.line)",  # Doxygen
        # SyntaxHighlighter, CodeMirror, Crayon and W3Schools
        "div:is(.syntaxhighlighter, .cm-content, .crayon-pre, .w3-code)",
        "div[style*=monospace][style*='white-space: pre']",  # Pasted from an editor
    )
)
_LINES = (
    "div, p, li, tr, pre, .line, .code-line, .token-line, [data-line], code > span.block,"
    " pre > code:not(:only-child)"
)
# These are line numbers if they hold only numbers.
_GUTTERS = (
    "[class*=linen i], [class*=line-n], [class*=line_n], [class*=line-index], [class*=ln-n],"
    " [class*=gutter], [class*=numbering], [class$=-num], [class$=-nums], .ln, .lnt, .lnr,"
    " [style*=user-select], .select-none, [aria-hidden=true], td:first-child:has(pre)"
)
_NUMBERS = re.compile(r"\s*\d[\d\s.:|]*")
# These are never code, even outside a block's wrappers.
_CONTROLS = (
    "button:is([class*=copy i], [aria-label*=copy i], [title*=copy i]),"
    " div:is(.codeHeader, .crayon-toolbar, .crayon-plain-wrap)"  # Microsoft Learn, Crayon
)
# These are no code if they are short.
_BUTTONS = (
    "button, [role=button], clipboard-copy, [class*=copy i]:not(code *), .toolbar, .sr-only,"
    " a.test-arrow, pre:has(code[class]) :is(div, small):not(code *)"
)
_BADGES = ":is(span, div):is(.lang, .language, [class*=-lang], [class*=language-]):not(code *)"
_LANGUAGE = re.compile(
    r"""(?:^|\s)(?:
        language- | mw-highlight-lang- | highlight-(?:source-|text-)?  # And Sphinx, GitHub
        | ^highlight\s+(?=\w+$)  # Hexo
        | brush:\s* | sourceCode\s+ | src-  # SyntaxHighlighter, Pandoc, Org mode
    )([\w+#.-]+)""",
    re.VERBOSE,
)
# These count only on <pre> and <code>. Elsewhere, `lang-en` is the language of the prose.
_OWN_LANGUAGE = re.compile(r"(?:^|\s)(?:lang[-:]|hljs\s+|^(?:code|file)\s+)([\w+#]+)(?:$|\s)")
_LANGUAGE_NAME = re.compile(r"[\w+#.-]{1,30}")
_LANGUAGE_ATTRIBUTES = ("data-language", "data-lang", "data-enlighter-language")
_NOT_LANGUAGES = re.compile("default|none|undefined|wrap|wrapper|container|block|code|notranslate")
# A bare class, or a label beside the block, names a language only if it is one of these.
_WELL_KNOWN = re.compile(
    r"bash|c|c#|c\+\+|cpp|csharp|css|go|haskell|html|java|javascript|js|json|kotlin|lua|perl|php"
    r"|powershell|python|ruby|rust|scala|sh|shell|sql|swift|toml|ts|typescript|xml|yaml"
)
_MAX_BUTTON_LENGTH = 40
_MAX_WRAPPERS = 6
_MAX_WRAPPER_CHILDREN = 12
_WRAPPER_TAGS = {"div", "figure", "table", "tbody", "tr", "td", "code"}
_PROSE = "p, li:not(pre *), h1, h2, h3, h4, h5, h6"


def simplify_code(root: Element) -> None:
    """Makes each block of code a `<pre><code class="language-x">` that holds only text."""
    for block in root.select(_OTHER_BLOCKS):
        block.wrap(Element("pre"))
    blocks = [block for block in root.select("pre") if not block.matches("pre *")]
    if blocks:
        root.remove(_CONTROLS)
    frames = [[block, *_wrappers(block)][-1] for block in blocks]
    for block, frame in zip(blocks, frames, strict=True):
        language = _remove_decorations(frame, block, language_of(block))
        _end_lines(block)
        code = Element("code", {"class": f"language-{language}"} if language else {})
        code.text = block.text.replace("\xa0", " ")
        block.clear()
        block.append(code)


def language_of(block: Element) -> str:
    """Returns the language that a `<pre>`, its `<code>` or one of its wrappers names, or ""."""
    for element in (*block.select("code")[:1], block, *_wrappers(block)):
        classes = element.attr("class") or ""
        names = [element.attr(name) for name in _LANGUAGE_ATTRIBUTES]
        names += _LANGUAGE.findall(element.attr("data-syntaxhighlighter-params") or classes)
        if element.tag in ("pre", "code"):
            names += _OWN_LANGUAGE.findall(classes)
            words = f"{element.attr('lang')} {classes}".split()
            names += [word for word in words if _WELL_KNOWN.fullmatch(word)]
        for name in names:
            if name and _LANGUAGE_NAME.fullmatch(name) and not _NOT_LANGUAGES.fullmatch(name):
                return name.lower().removesuffix("-basic")
    return ""


def _wrappers(block: Element) -> list[Element]:
    """Returns the elements around a block that hold no prose, from the inside out."""
    return cast(list[Element], list(takewhile(_is_wrapper, islice(block.ancestors, _MAX_WRAPPERS))))


def _is_wrapper(node: Node) -> bool:
    if not isinstance(node, Element) or node.tag not in _WRAPPER_TAGS:
        return False
    has_many_children = any(islice(node[0].next_siblings, _MAX_WRAPPER_CHILDREN, None))
    if has_many_children or node.select_one(_PROSE) is not None:
        return False
    return sum(not _NUMBERS.fullmatch(block.text) for block in node.select("pre")) <= 1


def _remove_decorations(frame: Element, block: Element, language: str) -> str:
    """Removes line numbers, buttons and badges. Returns the language, which a badge may name."""
    if not _NUMBERS.fullmatch(frame.text):
        for gutter in frame.select(_GUTTERS):
            if _NUMBERS.fullmatch(gutter.text) or gutter.matches("ul:not(:has(li:not(:empty)))"):
                gutter.extract()
    holders = {block, *block.ancestors}
    for button in frame.select(_BUTTONS):
        is_small = len(button.text.strip()) <= _MAX_BUTTON_LENGTH
        if is_small and button not in holders and not button.matches("code, :has(code)"):
            button.extract()
    for label in frame.select(
        ":is(span, div):is(:not(pre *), pre:has(code) :not(code *, :has(code)))"
    ):
        name = label.text.strip().lower()
        is_badge = name == language or _WELL_KNOWN.fullmatch(name) or label.matches(_BADGES)
        if is_badge and _LANGUAGE_NAME.fullmatch(name) and label not in holders:
            language = language or name
            label.extract()
    return language


def _end_lines(block: Element) -> None:
    """Adds the line breaks that elements or their styles make."""
    block.remove(".token-line > br")  # Docusaurus ends an empty line twice.
    for line_break in block.select("br"):
        # After a block, it makes an empty line. After a <span>, it only ends the line.
        is_own_line = line_break.matches(":is(div, p) + br")
        newline = Text("\n")
        line_break.replace_with(Element("span", children=[newline]) if is_own_line else newline)
    for holder in block.select("table, tbody, tr, ol, ul"):
        for indentation in [node for node in holder if isinstance(node, Text)]:
            if indentation.data.isspace():
                indentation.extract()
    for line in reversed(block.select(_LINES)):
        after = line.next_sibling
        is_ended = line.text.endswith("\n") or (isinstance(after, Text) and after.data[:1] == "\n")
        # The last line in an element is ended with that element, or by the end of the block.
        if after is not None and not is_ended:
            line.insert_after(Text("\n"))
    for line in block.select("div, p, ol, ul, table"):
        before = line.previous_sibling
        if before is not None and before.text.rpartition("\n")[2].strip():
            line.insert_before(Text("\n"))
