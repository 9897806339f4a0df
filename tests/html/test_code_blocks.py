"""Blocks of code, as highlighters write them."""

import pytest

from tests.support.responses import page

CODE = "if a:\n\n  1"
BLOCKS = {
    "pygments": "<pre><span class=linenos>1</span>if a:\n<span class=linenos>2</span>\n"
    "<span class=linenos>3</span>  <span class=mi>1</span>\n</pre>",
    "gutter": f"<table><tr><td><pre>1<br>2<br>3</pre><td><pre>{CODE}</pre></table>",
    "chroma": "<pre><code><span class=line><span class=ln>1</span>if a:\n</span>"
    "<span class=line><span class=ln>2</span>\n</span><span class=line>  1\n</span></code></pre>",
    "shiki": "<pre><code><span class=line>if a:</span>\n<span class=line></span>\n"
    "<span class=line>  1</span></code></pre>",
    "docusaurus": "<pre><span class=token-line>if a:<br></span><span class=token-line>\n<br></span>"
    "<span class=token-line>  1<br></span></pre>",
    "code-for-each-line": "<pre><code>if a:</code><code></code><code>  1</code></pre>",
    "geshi": "<pre><ol><li><div>if a:</div><li><div></div><li><div>  1</div></ol></pre>",
    "gist": "<table class=js-file-line-container>\n<tr>\n <td class=blob-num></td>\n <td>if a:</td>"
    "\n</tr>\n<tr><td class=blob-num><td>\n<tr><td class=blob-num><td>  1</table>",
    "hexo": "<pre><span class=line>if a:</span><br><span class=line></span><br>  1</pre>",
    "numbering": f"<pre><code>{CODE}</code><ul class=pre-numbering><li>1<li>2<li>3</ul></pre>",
    "badge-inside": f"<pre><div>py</div><code class=language-py>{CODE}</code></pre>",
    "styled-block": f"<div style='white-space: pre-wrap'>{CODE}</div>",
    "styled-code": f"<code style='white-space: pre'>{CODE}</code>",
    "styled-pre": "<pre style='white-space: pre-wrap'><i class=line>if a:</i>\n\n  1</pre>",
    "tailwind": "<pre><code><span class=block><span class=select-none>1</span>if a:</span>"
    "<span class=block></span><span class=block>  1</span></code></pre>",
    "crayon": "<div class=crayon-plain-wrap><textarea>if a: 1</textarea></div><table><tr>"
    "<td class=crayon-nums>1 2 3<td><div class=crayon-pre>if a:<br><br>&nbsp; 1</div></table>",
    "caption-inside": f"<pre><code class=hljs>{CODE}</code><small>Code language: Py</small></pre>",
    "button-inside": f"<pre><button>Copy</button><code>{CODE}</code></pre>",
    "button-and-badge": "<div><div><span class=lang>py</span><span class=copy-btn>Copy</span></div>"
    f"<pre>{CODE}</pre></div>",
}


@pytest.mark.parametrize("markup", BLOCKS.values(), ids=BLOCKS)
def test_a_block_has_only_its_lines(markup):
    assert page(markup).get_text() == CODE
    assert page(markup).markdown().split("\n", 1)[1] == f"{CODE}\n```"


@pytest.mark.parametrize(
    "markup",
    [
        "<div class='highlight-python notranslate'><div class=highlight><pre>x</pre></div></div>",
        "<div class='highlight highlight-source-python'><pre>x</pre></div>",
        "<div class='mw-highlight mw-highlight-lang-python'><pre>x</pre></div>",
        "<div class=language-python><div>Python</div><pre>x</pre></div>",
        "<pre><code class='hljs language-python'>x</code></pre>",
        "<pre class='code python'>x</pre>",
        "<pre class='brush: python; gutter: false'>x</pre>",
        "<pre data-lang=Python>x</pre>",
        "<pre lang=python>x</pre>",
        "<pre class=prettyprint><code class=python>x</code></pre>",
        "<pre data-enlighter-language=python>x</pre>",
        "<pre data-syntaxhighlighter-params='brush: python; gutter: false'>x</pre>",
        "<pre><span class=lang>Python</span><code>x</code></pre>",
    ],
)
def test_a_block_has_its_language(markup):
    assert page(markup).markdown() == "```python\nx\n```"
    assert page(markup).css("pre").markdown() == "```python\nx\n```"


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<div><pre>1\n2</pre></div>", "1\n2"),
        ("<pre>x = <span class=hljs-number>1</span></pre>", "x = 1"),
        ("<div><div>tea.py</div><pre>x</pre></div>", "tea.py\n\nx"),
        (f"<div><div class=body-copy>{'a' * 50}</div><pre>x</pre></div>", f"{'a' * 50}\n\nx"),
        ("<table><tr><td>1<td><pre>x</pre></table>", "1\nx"),
        ("<div><p>Try it.</p><button>Buy</button><pre>x</pre></div>", "Try it.\n\nBuy\n\nx"),
    ],
)
def test_what_only_looks_like_decoration_is_kept(markup, text):
    assert page(markup).get_text() == text
