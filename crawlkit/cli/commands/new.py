"""`crawlkit new`: write a starter spider, or with `--example` one that gives such items."""

import keyword
import logging
import os
import re
import shlex
import sys
import unicodedata
from functools import partial
from pathlib import Path

import trio

from crawlkit.cli.loading import apply_overrides
from crawlkit.cli.options import EXIT_FAILURES, NewOptions
from crawlkit.cli.typed_values import typed_url
from crawlkit.induction.example.planning import Plan, plan_spider
from crawlkit.induction.example.searching import ValuesNotFound
from crawlkit.induction.example.site import Site, domain_of
from crawlkit.induction.example.writing import callbacks_of, helpers_of, literal, report_lines
from crawlkit.induction.values import folded
from crawlkit.launch.config import RunConfig
from crawlkit.launch.fetching import run_with_fetch
from crawlkit.launch.spider import Spider
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.spider.logs import make_log
from crawlkit.store.memory import MemoryJob
from crawlkit.views.printer import SECRET_SETTINGS, SafePrinter

_PLACEHOLDER = "https://example.com/"
_CONCURRENCY, _DELAY = 2, 0.25
_LONGEST_EXAMPLE = 10_000
_PRINTER = SafePrinter({})
_SPIDER = """from crawlkit import Response, Spider


{helpers}class {kind}(Spider):
    name = {name}
    start_urls = [{url}]
    allowed_domains = {{{domains}}}
{key}
    # Go gently. robots.txt is obeyed too, and a site that objects is waited for.
    concurrent_requests_per_domain = {concurrency}
    download_delay = {delay}

{callbacks}"""
_STARTER_CALLBACK = """\
    def parse(self, response: Response):
        # Try out selectors with: crawlkit shell URL
        yield {"url": response.url, "title": response.css("title::text").get("").strip()}

        # Choose among the links with css="a.next", allow=r"/product/" or deny=r"\\?sort=".
        yield from response.follow_all()
"""


def main(options: NewOptions) -> int:
    name, typed = _name_and_url(options)
    url, path = typed_url(typed or _PLACEHOLDER).text, _path_for(name)
    if os.path.lexists(path):
        raise CrawlkitError(f"{path} exists already. Choose another name, or move it away.")
    _check_examples(options, has_url=bool(typed))
    if not options.examples:
        _write(path, _source(path, url, {domain_of(url)}, None))
        first = (
            "Try it" if typed else f"Put your site in place of {_PLACEHOLDER} there, then try it"
        )
        _say(f"Wrote {path}. {first} on a few pages:", f"{_command(path, {})} -s max_pages=20")
        return 0
    _say(f"Looking for the values at {options.page or url}")
    try:
        plan, domains = _plan(url, options)
    except ValuesNotFound as error:
        _say(*error.args)
        return EXIT_FAILURES
    _write(path, _source(path, url, domains, plan))
    first, *others = report_lines(plan)
    _say(f"Wrote {path}. {first}", *others, "To run it:", _command(path, options.settings))
    return 0


def _check_examples(options: NewOptions, *, has_url: bool) -> None:
    if not options.examples and (options.page or options.settings):
        raise UsageError("--page and -s are for use with --example NAME=VALUE.")
    if options.examples and not has_url:
        raise UsageError("--example needs the URL of a page that has the values, or links to them.")
    for name, value in options.examples.items():
        if not folded(value):
            raise UsageError(f"--example {name}= has no value. Write it as one page shows it.")
        if len(value) > _LONGEST_EXAMPLE:
            raise UsageError(f"--example {name} is over {_LONGEST_EXAMPLE:,} characters long.")


def _plan(url: str, options: NewOptions) -> tuple[Plan, set[str]]:
    """Work out the spider from the site's pages. Returns its plan and its domains."""
    page = typed_url(options.page).text if options.page else None
    # Someone is waiting, so a site that is down is not.
    spider = Spider()
    vars(spider).update(retries=1, outage_wait=0)
    vars(spider).update(concurrent_requests_per_domain=_CONCURRENCY, download_delay=_DELAY)
    apply_overrides(spider, options.settings)
    site = Site(spider)
    log = make_log(level=logging.DEBUG if options.verbose else logging.ERROR, hide=_PRINTER.hide)
    config = RunConfig(spider=spider, log=log)
    task = partial(plan_spider, site, url, options.examples, page)
    return trio.run(run_with_fetch, task, config, MemoryJob()), site.domains


def _source(path: Path, url: str, domains: set[str], plan: Plan | None) -> str:
    names = list(map(literal, plan.key)) if plan else []
    key = names[0] if len(names) == 1 else f"[{', '.join(names)}]"
    return _SPIDER.format(
        helpers=helpers_of(plan) if plan else "",
        kind=_class_name(path.stem),
        name=literal(path.stem),
        url=literal(url),
        domains=", ".join(map(literal, sorted(domains))),
        key=f"    item_key = {key}\n" if names else "",
        concurrency=_CONCURRENCY,
        delay=_DELAY,
        callbacks=callbacks_of(plan) if plan else _STARTER_CALLBACK,
    )


def _command(path: Path, settings: dict[str, str]) -> str:
    words = [_shell_word(path), "-o", _shell_word(path.with_suffix(".jsonl"))]
    for name, text in settings.items():
        words += ["-s", shlex.quote(f"{name}={'VALUE' if name in SECRET_SETTINGS else text}")]
    return f"  crawlkit run {' '.join(words)}"


def _say(*lines: str) -> None:
    print(*map(_PRINTER.text, lines), sep="\n", file=sys.stderr)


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


def _shell_word(path: Path) -> str:
    """Quote a path so that neither a shell nor our own option parser misreads it."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def _write(path: Path, source: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(source)
    except OSError as error:
        raise CrawlkitError(f"Cannot write {path}: {error.strerror}. Name another file.") from None
