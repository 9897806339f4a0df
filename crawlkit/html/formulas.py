"""Reduces each formula, however it is drawn, to one line of TeX."""

import re

from turbohtml import Element, Text

# Elements that hold a formula both as MathML and as a drawing.
_WRAPPERS = ".katex, mjx-container, .mwe-math-element"
_DISPLAYED = "[display=block], [display=true], [type*='mode=display'], div.math, div.math img"
# What MathJax 2 puts before the script that has the TeX.
_DRAWINGS = "[class^=MathJax], [class*=' MathJax']"
# Drawings that name their TeX: by WordPress, Sphinx, MediaWiki, QuickLaTeX, MathJax 4 and Zhihu.
_NAMED_DRAWINGS = (
    "img[alt]:is(.latex, .math, .tex, div.math *, [class^=mwe-math], [class^=ql-img]),"
    " mjx-container [data-latex]:not(mjx-container [data-latex] *), span.ztext-math[data-tex]"
)
# These hold TeX for a script to draw: by Sphinx, Pandoc, MkDocs, Stack Exchange and GitHub.
TEX_HOLDERS = ":is(span, div):is(.math, .arithmatex, .math-container), math-renderer"
_DELIMITED = re.compile(
    r"\\\((?P<inline>(?:(?!\\\().)+?)\\\)|\\\[(?P<block>(?:(?!\\\[).)+?)\\\]"
    r"|\$\$(?P<dollars>[^$]+)\$\$|\A\s*\$(?P<dollar>[^$]+)\$\s*\Z"
    r"|\A\s*(?P<environment>\\begin\{.+\\end\{[\w*]+\})\s*\Z",
    re.DOTALL,
)
_TEX_SIGNS = re.compile(r"[\\^_=]")
_MEDIAWIKI_STYLE = re.compile(r"\{\\(?:display|text)style (.*)\}")
# How to write a MathML element, given its children. Any other is its children in a row.
_LAYOUTS = {
    "msup": "{0}^{{{1}}}",
    "mover": "{0}^{{{1}}}",
    "msub": "{0}_{{{1}}}",
    "munder": "{0}_{{{1}}}",
    "msubsup": "{0}_{{{1}}}^{{{2}}}",
    "munderover": "{0}_{{{1}}}^{{{2}}}",
    "mfrac": "\\frac{{{0}}}{{{1}}}",
    "mroot": "\\sqrt[{1}]{{{0}}}",
    "semantics": "{0}",
}
_ENCLOSURES = {
    "msqrt": "\\sqrt{{{}}}",
    "mfenced": "({})",
    "mtable": "\\begin{{matrix}}{}\\end{{matrix}}",
}
_SEPARATORS = {"mtable": " \\\\ ", "mtr": " & ", "mfenced": ", ", "mmultiscripts": " "}


def simplify_formulas(root: Element) -> None:
    """Makes each formula a `<math>` that holds only text, with `display` if it is a block."""
    for math in root.select("math"):
        wrapper = math.closest(_WRAPPERS) or math
        _replace(wrapper, _tex_of(math), is_block=math.matches(_DISPLAYED))
    for script in root.select("script[type^='math/tex']"):
        while isinstance(drawing := script.previous_sibling, Element):
            if not drawing.matches(_DRAWINGS):
                break
            drawing.extract()
        _replace(script, script.text, is_block=script.matches(_DISPLAYED))
    for element in root.select(f"{_NAMED_DRAWINGS}, {TEX_HOLDERS}"):
        if element.matches(_NAMED_DRAWINGS):
            tex = element.attr("alt") or element.attr("data-latex") or element.attr("data-tex")
            wrapper = element.closest(_WRAPPERS) or element
            _replace(wrapper, tex or "", is_block=wrapper.matches(_DISPLAYED))
        else:
            mark_delimited_tex(element)


def mark_delimited_tex(root: Element) -> None:
    """Makes a formula of text such as `\\(x_1\\)`, which a script would draw."""
    for node in [node for node in root.descendants if isinstance(node, Text)]:
        text, end = node.data, None
        for match in reversed(list(_DELIMITED.finditer(text))):
            tex = match[str(match.lastgroup)]
            is_tex = _TEX_SIGNS.search(tex) or node.closest(TEX_HOLDERS)
            if is_tex and node.closest("pre, code, math") is None:
                formula = Text("")
                node.insert_after(formula, Text(text[match.end() : end]))
                end = match.start()
                _replace(formula, tex, is_block=match.lastgroup not in ("inline", "dollar"))
        if end is not None:
            node.data = text[:end]


def _replace(node: Element | Text, tex: str, *, is_block: bool) -> None:
    if node.parent is None:
        return  # It was a wrapper of two formulas.
    formula = Element("math", {"display": "block"} if is_block else {})
    styled = _MEDIAWIKI_STYLE.fullmatch(tex := " ".join(tex.split()))
    formula.text = styled[1] if styled else tex
    node.replace_with(Element("div", children=[formula]) if is_block else formula)


def _tex_of(math: Element) -> str:
    """Returns the TeX that a MathML formula was made from, or else a translation."""
    annotation = math.select_one("annotation[encoding*=tex i]:not([encoding^=text])")
    tex = (annotation.text if annotation is not None else math.attr("alttext") or "").strip()
    return tex or _translate(math)


def _translate(math: Element) -> str:
    """Writes MathML as TeX. It works from the leaves up, since the tree may be very deep."""
    written: dict[Element, str] = {}
    for element in reversed([math, *math.select("*")]):
        parts = [
            written.pop(child) if isinstance(child, Element) else child.text
            for child in element
            if isinstance(child, Element) or (isinstance(child, Text) and child.data.strip())
        ]
        if not parts:
            tex = " " if element.tag in ("mspace", "mtext") else ""
        elif element.tag in _LAYOUTS:
            tex = _LAYOUTS[element.tag].format(*parts, "", "")
        else:
            row = _SEPARATORS.get(element.tag, "").join(parts)
            tex = _ENCLOSURES.get(element.tag, "{}").format(row)
        written[element] = tex
    return written[math]
