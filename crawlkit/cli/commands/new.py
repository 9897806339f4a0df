"""`crawlkit new`: write a starter spider."""

import keyword
import os
import re
import shlex
import sys
import unicodedata
from pathlib import Path

from crawlkit.cli.options import NewOptions
from crawlkit.cli.typed_values import typed_url
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.text.redaction import escape_controls

_PLACEHOLDER = "https://example.com/"
_SPIDER = """from crawlkit import Response, Spider


class {kind}(Spider):
    name = {name}
    start_urls = [{url}]
    allowed_domains = {{{domain}}}

    # Go gently. robots.txt is obeyed too, and a site that objects is waited for.
    concurrent_requests_per_domain = 2
    download_delay = 0.25

    def parse(self, response: Response):
        # Try out selectors with: crawlkit shell URL
        yield {{"url": response.url, "title": response.css("title::text").get("").strip()}}

        # Choose among the links with css="a.next", allow=r"/product/" or deny=r"\\?sort=".
        yield from response.follow_all()
"""


def main(options: NewOptions) -> int:
    name, typed = _name_and_url(options)
    url, path = typed_url(typed or _PLACEHOLDER), _path_for(name)
    source = _SPIDER.format(
        kind=_class_name(path.stem),
        name=_literal(path.stem),
        url=_literal(url.text),
        domain=_literal(_domain(url.hostname)),
    )
    _write(path, source)
    file, output = _shell_word(path), _shell_word(path.with_suffix(".jsonl"))
    first = "Try it" if typed else f"Put your site in place of {_PLACEHOLDER} there, then try it"
    advice = f"Wrote {path}. {first} on a few pages:"
    command = f"  crawlkit run {file} -o {output} -s max_pages=20"
    print(escape_controls(advice), escape_controls(command), sep="\n", file=sys.stderr)
    return 0


def _name_and_url(options: NewOptions) -> tuple[str, str | None]:
    """Accept a name and a URL in either order. A URL alone names the spider after its host."""
    first, second = options.name, options.url
    if "://" not in first:
        return first, second
    if not second:
        host = typed_url(first).hostname.removeprefix("www.")
        return re.sub(r"\W+", "_", host).strip("_"), first
    if "://" in second:
        raise UsageError("Give a name and then a URL: crawlkit new shop https://shop.example/")
    return second, first


def _path_for(name: str) -> Path:
    folder, stem = os.path.split(re.sub(r"(?i)\.py$", "", name.strip()))
    if not re.search(r"[^\W_]", stem) or not stem.isprintable():
        raise UsageError(f"{name!r} cannot name a spider. Use letters or digits, such as shop.")
    if stem == "crawlkit":
        raise UsageError("A file called crawlkit.py would hide crawlkit. Choose another name.")
    return Path(folder, f"{stem}.py")


def _class_name(stem: str) -> str:
    """Turn a file's name into a valid class name that hides nothing the spider imports."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", stem))
    name = "".join(word[0].upper() + word[1:] for word in words)
    if keyword.iskeyword(name) or name in ("Spider", "Response") or not name.isidentifier():
        name = f"My{name}"
    return name if name.isidentifier() else "MySpider"


def _domain(hostname: str) -> str:
    """Drop a leading www, since sites redirect between that and the bare domain."""
    bare = hostname.removeprefix("www.")
    return bare if "." in bare.rstrip(".") else hostname


def _literal(text: str) -> str:
    """Write text as a Python literal, in double quotes where it holds no quote itself."""
    return repr(text) if '"' in text or "'" in text else f'"{repr(text)[1:-1]}"'


def _shell_word(path: Path) -> str:
    """Quote a path so that neither a shell nor our own option parser misreads it."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def _write(path: Path, source: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path):
            raise CrawlkitError(f"{path} exists already. Choose another name, or move it away.")
        with path.open("x", encoding="utf-8") as file:
            file.write(source)
    except OSError as error:
        raise CrawlkitError(f"Cannot write {path}: {error.strerror}. Name another file.") from None
