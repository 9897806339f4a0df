"""robots.txt, as RFC 9309 defines it, with Crawl-delay, Request-rate and Sitemap.

This is our own parser because `crawlkit why` must name the rule that forbids a URL, which neither
Protego nor `urllib.robotparser` can. Protego also matches agents by substring, so that a group for
"crawl" would bind crawlkit, where the RFC asks for the whole product token.
"""

import codecs
import re
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from crawlkit.web.cache import BoundedCache

MAX_ROBOTS_SIZE = 500 * 1024
MAX_DELAY = 3600.0
CACHE_BYTES = 32 * 2**20

_LINE_BREAK = re.compile(r"[\r\n]+")
_RECORD = re.compile(r"\s*([a-z]+(?:[-_ ](?:agent|delay|rate))?)(?:\s*:|\s|$)(.*)", re.IGNORECASE)
_TOKEN = re.compile(r"[\w.-]+|\*(?!\S)")
_BROWSER_PRODUCTS = frozenset(
    [
        "mozilla",
        "applewebkit",
        "gecko",
        "chrome",
        "chromium",
        "safari",
        "firefox",
        "version",
        "mobile",
        "edg",
        "opr",
        "msie",
    ]
)
_NUMBER = r"(\d{1,20}(?:[.,]\d*)?|\.\d+)"
_CRAWL_DELAY = re.compile(_NUMBER)
_REQUEST_RATE = re.compile(rf"{_NUMBER}\s*/\s*{_NUMBER}?\s*([smhd]?)", re.IGNORECASE)
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_UNRESERVED = re.compile(r"[\w.~-]", re.ASCII)
_NEEDS_NORMALISING = re.compile(r"%[0-9a-fA-F]{2}|[^\w.~:/?\[\]@!&()+,;=-]", re.ASCII)


def decode_robots(body: bytes) -> str:
    """The file's text up to the size limit. Bytes that are not UTF-8 become escapes, as in URLs."""
    head = body[:MAX_ROBOTS_SIZE]
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = head.decode("utf-16", "replace")
    else:
        text = head.decode("utf-8-sig", "surrogateescape")
    if len(body) > MAX_ROBOTS_SIZE:  # Half a rule would say more than the whole one.
        text = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
    return _UNDECODED_BYTE.sub(lambda match: f"%{ord(match[0]) - 0xDC00:02X}", text)


def product_token(user_agent: str) -> str:
    """The name by which robots.txt knows us, in lower case. A plain browser's string has none."""
    user_agent = user_agent.strip().lower()
    candidates = [
        *_TOKEN.findall(user_agent)[:1],
        *re.findall(r"compatible;\s*([\w.-]+)", user_agent),
        *re.findall(r"(?:^|[\s(;])([\w.-]+)/\w", user_agent),
    ]
    return next((name for name in candidates if name not in _BROWSER_PRODUCTS), "")


def _normalise(text: str) -> str:
    """One spelling for all equivalent ones. An escaped delimiter such as %2F stays distinct."""

    def respell(match: re.Match[str]) -> str:
        found = match[0]
        if len(found) == 1:
            return "".join(f"%{byte:02X}" for byte in found.encode(errors="replace"))
        character = chr(int(found[1:], 16))
        return character if _UNRESERVED.match(character) else found.upper()

    return _NEEDS_NORMALISING.sub(respell, text)


class _Rule(NamedTuple):
    """One Allow or Disallow line. Rules sort by precedence: the longest, and then an Allow."""

    length: int
    allows: bool
    written: str  # The line, for messages.
    pieces: tuple[str, ...]  # What lies between the wildcards.
    anchored: bool  # It ends with "$".

    def matches(self, target: str) -> bool:
        """Whether the rule matches a target that is known to start with its first piece.

        Each piece is taken at its earliest place, so no pattern needs backtracking.
        """
        position = len(self.pieces[0])
        if len(self.pieces) == 1:
            return not self.anchored or position == len(target)
        for piece in self.pieces[1:]:
            position = target.find(piece, position)
            if position < 0:
                return False
            position += len(piece)
        return not self.anchored or target.endswith(self.pieces[-1])


def _compile(allows: bool, pattern: str) -> Iterator[_Rule]:
    """A rule for each spelling of the pattern."""
    written = f"{'Allow' if allows else 'Disallow'}: {pattern}"
    anchored = pattern.endswith("$")
    # Authors write whole URLs, and leave out the first slash.
    pattern = re.sub(r"(?i)^https?://[^/]*", "", pattern.removesuffix("$"))
    if not pattern.startswith(("/", "*")):
        pattern = "/" + pattern
    path, mark, query = pattern.partition("?")
    # A URL within a query is the same whether it is escaped or not.
    escaped = path + mark + query.replace(":", "%3A").replace("/", "%2F")
    length = len("*".join(map(_normalise, pattern.split("*"))))
    if anchored:
        length += len("$")
    for spelling in {pattern, escaped}:
        pieces = tuple(map(_normalise, re.split(r"\*+", spelling)))
        yield _Rule(length, allows, written, pieces, anchored)


class Rules:
    """What one robots.txt says to one crawler."""

    __slots__ = ("_by_prefix", "_prefix_lengths", "count", "delay", "sitemaps")

    def __init__(self, records: Iterable[tuple[str, str]], sitemaps: tuple[str, ...]) -> None:
        self.sitemaps = sitemaps
        self.delay = 0.0
        self._by_prefix: dict[str, list[_Rule]] = {}
        for field, value in records:
            if field not in ("allow", "disallow"):
                self.delay = min(max(self.delay, _delay(field, value)), MAX_DELAY)
            elif value:
                for rule in _compile(field == "allow", value):
                    self._by_prefix.setdefault(rule.pieces[0], []).append(rule)
        self.count = sum(map(len, self._by_prefix.values()))
        self._prefix_lengths = sorted({len(prefix) for prefix in self._by_prefix})

    def forbids(self, target: str) -> str:
        """The rule that forbids a path and query, or "" if it may be fetched."""
        if not self._by_prefix or target == "/robots.txt":
            return ""
        target = _normalise(target)
        best = None
        for length in self._prefix_lengths:
            if length > len(target):
                break
            for rule in self._by_prefix.get(target[:length], ()):
                if rule.matches(target) and (best is None or rule > best):
                    best = rule
        return "" if best is None or best.allows else best.written


def _delay(field: str, value: str) -> float:
    """The seconds between requests that a Crawl-delay or Request-rate line asks for."""
    value = value.replace(",", ".")
    if field == "crawldelay":
        match = _CRAWL_DELAY.match(value)
        return float(match[0]) if match else 0.0
    match = _REQUEST_RATE.match(value)
    if not match or not float(match[1]):
        return 0.0
    requests, period, unit = match.groups()
    return float(period or 1) * _SECONDS[unit.casefold()] / float(requests)


def _parse(text: str, token: str) -> Rules:
    """Merges the groups that name the token, or failing that those for `*`."""
    groups: dict[str, list[tuple[str, str]]] = {}
    sitemaps = []
    agents: set[str] = set()
    naming_agents = False  # User-agent lines in a row share the rules that follow them.
    for line in _LINE_BREAK.split(text.removeprefix("\ufeff")):
        match = _RECORD.match(line.partition("#")[0])
        if not match:
            continue
        field, value = re.sub("[-_ ]", "", match[1].lower()), match[2].strip()
        if field == "useragent":
            if not naming_agents:
                agents, naming_agents = set(), True
            name = _TOKEN.match(value.lower())
            if name and name[0] in (token, "*"):
                agents.add(name[0])
                groups.setdefault(name[0], [])
        elif field in ("allow", "disallow", "crawldelay", "requestrate"):
            naming_agents = False
            for agent in agents:
                groups[agent].append((field, value))
        elif field == "sitemap" and value:
            sitemaps.append(value)
    return Rules(groups.get(token, groups.get("*", [])), tuple(dict.fromkeys(sitemaps)))


def _footprint(text: str, rules: Rules) -> int:
    """Roughly the bytes that a cached file takes."""
    return 2 * len(text) + 400 * (rules.count + 2)


# Bounded by the size of the files, since they range from nothing to half a megabyte.
_cache: BoundedCache[tuple[str, str], Rules] = BoundedCache(CACHE_BYTES)
# Crawls that one asyncio program starts run on threads of their own.
_cache_lock = threading.Lock()


def rules_for(text: str, user_agent: str) -> Rules:
    """The rules of the groups that name our product token, or else of those for `*`."""
    with _cache_lock:
        rules = _cache.get((text, user_agent))
    if rules is None:
        rules = _parse(text, product_token(user_agent))
        with _cache_lock:
            _cache.put((text, user_agent), rules, weight=_footprint(text, rules))
    return rules
