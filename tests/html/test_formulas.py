"""Formulas, however a page draws them."""

import pytest

from tests.support.responses import page

POWER = "<msup><mn>10</mn><mn>3</mn></msup>"
ANNOTATED = (
    f"<semantics>{POWER}<annotation encoding=application/x-tex>10^3</annotation></semantics>"
)
FORMULAS = {
    "katex": f"<span class=katex><span><math>{ANNOTATED}</math></span><span>103</span></span>",
    "mathjax-2": "<span class=MathJax_Preview>103</span><span class=MathJax>"
    f"<math>{POWER}</math></span><script type=math/tex>10^3</script>",
    "mediawiki": "<span class=mwe-math-element><span style='display: none'>"
    rf"<math alttext='{{\displaystyle 10^3}}'>{POWER}</math></span><img src=f.svg alt=f></span>",
    "mathjax-4": "<mjx-container><mjx-math data-latex=10^3><i data-latex=10>10</i>3</mjx-math>"
    "</mjx-container>",
    "mediawiki-image": r"<img class=mwe-math-fallback-image-inline alt='{\displaystyle 10^3}'>",
    "github": "<math-renderer>$10^3$</math-renderer>",
    "sphinx": r"<span class='math notranslate'>\(10^3\)</span>",
    "wordpress": "<img class=latex src=f.png alt='10^3'>",
}


@pytest.mark.parametrize("markup", FORMULAS.values(), ids=FORMULAS)
def test_a_formula_appears_once_as_its_tex(markup):
    sentence = page(f"<p>Use {markup} leaves.")
    assert sentence.get_text() == "Use 10^3 leaves."
    assert sentence.main_content().markdown() == "Use $10^3$ leaves."


@pytest.mark.parametrize(
    ("mathml", "tex"),
    [
        (POWER, "10^{3}"),
        ("<mn>1</mn><mfrac><mn>1</mn><mn>2</mn></mfrac>", r"1\frac{1}{2}"),
        ("<msqrt><msub><mi>x</mi><mn>1</mn></msub></msqrt>", r"\sqrt{x_{1}}"),
        (
            "<mtable><mtr><mtd>1</mtd><mtd>2</mtd></mtr></mtable>",
            r"\begin{matrix}1 & 2\end{matrix}",
        ),
        ("<mfrac><mn>1</mn></mfrac>", r"\frac{1}{}"),
        ("<mrow>" * 2000 + "<mn>1</mn>", "1"),
    ],
    ids=range(6),
)
def test_mathml_is_written_as_tex(mathml, tex):
    assert page(f"<math>{mathml}</math>").markdown() == f"${tex}$"


def test_a_displayed_formula_is_a_block():
    assert page(r"a<div class=math>\[x_1 * y\]</div>b").markdown() == "a\n\n$$x_1 * y$$\n\nb"


def test_tex_in_prose_is_not_escaped():
    prose = page(r"<p>If \(a_1 * b\) or \(c^2\), <code>\(d_1\)</code> costs $$ - $$.")
    assert prose.markdown() == r"If $a_1 * b$ or $c^2$, `\(d_1\)` costs $$ - $$."


def test_a_formula_cannot_hold_html_or_a_link():
    formula = page("<math alttext='<img src=x> [a](b)'></math>")
    assert formula.markdown() == "$< img src=x> [a] (b)$"
