"""URLs as browsers read them, and the keys by which we recognise them."""

import re
from functools import lru_cache
from hashlib import blake2b
from urllib.parse import quote_from_bytes

import ada_url
import msgspec
from msgspec.structs import replace

MAX_URL_LENGTH = 16_384
# Parameters that track a visitor or carry a session, and never select content.
DEFAULT_IGNORED_PARAMS = ("utm_*", "fbclid", "gclid", "jsessionid", "PHPSESSID")

_MAX_HOST_LENGTH = 300
_MAX_REFERER_LENGTH = 4096
_CACHED_URLS = 16_384
_CACHED_LENGTH = 512

_DEFAULT_PORTS = {"http": 80, "https": 443}
_ROUTE_PREFIXES = ("#/", "#!/")

_PARTS = re.compile(r"(https?)://(?:([^/@]*)@)?((\[[^\]]*\]|[^:/]*)(?::\d+)?)([^#]*)")
_CREDENTIALS = re.compile(r"^([a-z][a-z0-9+.-]*://)[^/?#]*@", re.IGNORECASE)
_NOT_ASCII = re.compile(r"[^\0-\x7f]")


class Url(msgspec.Struct, frozen=True, gc=False):
    """A normalised http or https URL, in parts."""

    text: str  # The whole URL, with any credentials and fragment.
    scheme: str
    userinfo: str
    hostname: str
    host: str  # With the port, unless that is the default. Queues and outages go by this.
    target: str  # The path and query, as sent.
    key: bytes  # A hash of the canonical form.

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.host}"

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def bare(self) -> str:
        """Without credentials or fragment."""
        return f"{self.scheme}://{self.host}{self.target}"

    @property
    def port(self) -> int:
        """The port to connect to, which is the scheme's own unless the URL names one."""
        named = self.host[len(self.hostname) + 1 :]
        return int(named) if named else _DEFAULT_PORTS[self.scheme]

    @property
    def fragment(self) -> str:
        """The fragment with its "#", or "" if there is none."""
        _, hash_sign, fragment = self.text.partition("#")
        return hash_sign + fragment

    @property
    def route(self) -> str:
        """The fragment, if it is a single-page application's name for a page: `#/a` or `#!/a`."""
        fragment = self.fragment
        return fragment if fragment.startswith(_ROUTE_PREFIXES) else ""


def split_url(text: str) -> Url:
    """The parts of a URL that `parse_url` has already normalised."""
    return _split_cached(text) if len(text) <= _CACHED_LENGTH else _split(text)


def _split(text: str) -> Url:
    match = _PARTS.match(text)
    if match is None:
        raise ValueError("only http and https URLs can be fetched")
    scheme, userinfo, host, hostname, target = match.groups("")
    key = _hash(f"{scheme}://{host}{canonical_target(target)}")
    return Url(text, scheme, userinfo, hostname, host, target, key)


def _hash(canonical_url: str) -> bytes:
    return blake2b(canonical_url.encode(), digest_size=16).digest()


_split_cached = lru_cache(_CACHED_URLS)(_split)


def canonical_target(target: str) -> str:
    """The target with its query sorted by name alone, as the order of one name's values matters."""
    path, _, query = target.partition("?")
    if not query:
        return path
    return path + "?" + "&".join(sorted(query.split("&"), key=lambda pair: pair.partition("=")[0]))


def url_key(url: Url, ignored_params: tuple[str, ...], *, with_route: bool = False) -> bytes:
    """The hash that identifies a URL's page. It is `url.key` unless the arguments change something.

    The `ignored_params` are left out. `with_route` puts the URL's `route` in.
    """
    target = url.target
    if ignored_params and ("?" in target or ";" in target):
        target = without_params(target, ignored_params)
    route = url.route if with_route else ""
    if not route and target == url.target:
        return url.key
    return _hash(url.origin + canonical_target(target) + route)


def without_params(target: str, names: tuple[str, ...]) -> str:
    """A path and query without these parameters, be they `?name=value` or `/path;name=value`.

    Names match in any letter case, and `*` in one stands for any characters.
    """
    in_path, in_query = _param_patterns(names)
    path, _, query = target.partition("?")
    if ";" in path:
        path = in_path.sub("", path)
    query = in_query.sub("", "&" + query)[1:]
    return f"{path}?{query}" if query else path


@lru_cache(16)
def _param_patterns(names: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Patterns for these parameters, with their leading separator, in a path and in a query."""
    name = "|".join(re.escape(name).replace(r"\*", "[^=&;/]*") for name in names)
    in_path = re.compile(f";(?:{name})=[^;/]*", re.IGNORECASE)
    in_query = re.compile(f"&(?:{name})(?:=[^&]*)?(?=&|$)", re.IGNORECASE)
    return in_path, in_query


def without_credentials(url: str) -> str:
    """An absolute URL, in any scheme, without its `user:password@`."""
    return _CREDENTIALS.sub(r"\1", url) if "@" in url else url


def is_same_origin_or_upgrade(source: Url, target: Url) -> bool:
    """Whether the target has the source's origin, or is that origin's upgrade to https."""
    return source.host == target.host and target.scheme in (source.scheme, "https")


def inherit_credentials(url: Url, source: Url) -> Url:
    """The URL with the source's `user:password@`, if it has none and is at the source's origin.

    An upgrade to https counts as the same origin.
    """
    if not source.userinfo or url.userinfo or not is_same_origin_or_upgrade(source, url):
        return url
    text = url.text.replace("://", f"://{source.userinfo}@", 1)
    return replace(url, text=text, userinfo=source.userinfo)


def join_url(base: str, link: str, encoding: str = "utf-8") -> str:
    """The URL that a browser makes of a link, in any scheme. Raises ValueError if there is none."""
    if encoding != "utf-8" and not link.isascii():
        link = _encode_query(link, encoding)
    return ada_url.join_url(base, link)


def parse_url(link: str, base: str = "about:blank", encoding: str = "utf-8") -> Url | None:
    """The URL to fetch for a link, or None if it cannot be fetched."""
    try:
        url = split_url(join_url(base, link, encoding))
    except ValueError:
        return None
    return url if len(url.host) <= _MAX_HOST_LENGTH else None


def parse_absolute_url(link: str) -> Url | None:
    """`parse_url` with no base, through a cache, since most links recur on many pages."""
    return _parse_cached(link) if len(link) <= _CACHED_LENGTH else parse_url(link)


_parse_cached = lru_cache(_CACHED_URLS)(parse_url)


def sending_codec(encoding: str) -> str:
    """The codec for the queries and forms of a page in this encoding, as browsers choose it."""
    if encoding.startswith(("utf", "replacement", "x-")):
        return "utf-8"
    return "cp950" if encoding == "big5hkscs" else encoding


def _encode_query(link: str, encoding: str) -> str:
    """Escapes a link's query in its page's charset, as browsers do. The path is always UTF-8."""
    encoding = sending_codec(encoding)
    if encoding == "utf-8":
        return link
    rest, hash_sign, fragment = link.partition("#")
    path, question_mark, query = rest.partition("?")

    def escape(match: re.Match[str]) -> str:
        try:
            return quote_from_bytes(match[0].encode(encoding), safe="")
        except UnicodeError:  # The charset lacks it, so browsers send "&#NUMBER;".
            return f"%26%23{ord(match[0])}%3B"

    return path + question_mark + _NOT_ASCII.sub(escape, query) + hash_sign + fragment


def within(hostname: str, domains: frozenset[str]) -> bool:
    """Whether the host is one of the domains, or lies under one."""
    name = hostname.rstrip(".")
    while name:
        if name in domains:
            return True
        name = name.partition(".")[2]
    return False


def referrer(source: Url, destination: Url) -> str:
    """The Referer that browsers send by default (strict-origin-when-cross-origin)."""
    if source.scheme == destination.scheme and source.host == destination.host:
        return source.bare if len(source.text) <= _MAX_REFERER_LENGTH else source.origin + "/"
    if source.scheme == "https" and destination.scheme == "http":
        return ""
    return source.origin + "/"
