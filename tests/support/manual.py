"""The manual's pages, and the code in them."""

import re
from pathlib import Path
from textwrap import indent

import crawlkit

ROOT = Path(__file__).parents[2]


def text_of(page):
    return (ROOT / "docs" / page).read_text()


def examples(page):
    return re.findall(r"```python\n(.*?)```", text_of(page), re.DOTALL)


def spider_from(*methods, **attributes):
    body = "".join(f"{name} = {value!r}\n" for name, value in attributes.items())
    return defined(
        "class Example(Spider):\n" + indent(body + "\n".join(methods), "    "), "Example"
    )


def defined(source, name):
    namespace = {name: getattr(crawlkit, name) for name in crawlkit.__all__}
    exec(f"import os\n{source}", namespace)
    return namespace[name]
