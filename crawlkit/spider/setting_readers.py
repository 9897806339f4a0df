"""A reader for each type of setting, which turns a value as people write it into its final form.

A reader raises ValueError with the words that complete "The setting NAME must be ...".
"""

import datetime
import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from crawlkit.model import settings
from crawlkit.model.settings import MAX_CALLBACK_WORKERS, Proxies
from crawlkit.net.proxies import check_proxy
from crawlkit.spider.headers import checked_headers
from crawlkit.supervision.processes import usable_cores
from crawlkit.web.urls import parse_url

T = TypeVar("T")
SettingReader = Callable[[Any], T]

_NO_MAXIMUM = 2**62

_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
# A number and its unit, as in "90s" or "2 weeks".
_DURATION_PART = (
    r"(\d+(?:\.\d*)?|\.\d+) *"
    r"(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?) *"
)


def duration(value: object) -> float:
    """Seconds, from a number, a timedelta, or text such as "90s", "7d" or "1h 30m"."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, str):
        text = value.strip().lower()
        if re.fullmatch(f"(?:{_DURATION_PART})+", text):
            parts = re.findall(_DURATION_PART, text)
            return sum(float(number) * _seconds_in(unit) for number, unit in parts)
        with suppress(ValueError):
            value = float(text)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError('seconds, or a duration such as "90s", "10m" or "7d"')
    return float(value)


def _seconds_in(unit: str) -> float:
    return _SECONDS_IN["ms" if unit == "ms" else unit[0]]


def _positive_duration(value: object) -> float:
    seconds = duration(value)
    if not seconds:
        raise ValueError("more than 0 seconds")
    return seconds


def _delay(value: object) -> tuple[float, float]:
    """The shortest and the longest delay, from a pair or from one duration."""
    if isinstance(value, list | tuple) and len(value) == 2:
        shortest, longest = map(duration, value)
    else:
        shortest = longest = duration(value)
    if shortest > longest:
        raise ValueError("a range with the shorter delay first")
    return shortest, longest


def _integer(least: int, most: int | None) -> SettingReader[int]:
    most = most or _NO_MAXIMUM

    def read(value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
            upper = "up" if most == _NO_MAXIMUM else f"to {most:,}"
            raise ValueError(f"a whole number from {least} {upper}")
        return value

    return read


def _error_rate(value: object) -> float:
    if not isinstance(value, float) or not 1e-9 <= value <= 0.1:
        raise ValueError("a number from 1e-9 to 0.1")
    return value


def _flag(value: object) -> bool:
    if value not in (True, False):
        raise ValueError("True or False")
    return bool(value)


def _text(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not value:
        raise ValueError("text")
    return str(value)


def _one_of(*choices: str) -> SettingReader[str]:
    def read(value: object) -> str:
        if str(value).lower() not in choices:
            raise ValueError(" or ".join(map(repr, choices)))
        return str(value).lower()

    return read


def _list_of(read: SettingReader[T]) -> SettingReader[tuple[T, ...]]:
    """A reader of a collection of values, of one value alone, or of None."""

    def read_all(value: Any) -> tuple[T, ...]:
        if value is None:
            return ()
        if isinstance(value, set | frozenset):  # Sorted, so that every process has one order.
            return tuple(map(read, sorted(value, key=str)))
        if isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping):
            return tuple(map(read, value))
        return (read(value),)

    return read_all


def _domain(value: object) -> str:
    """A host name in ASCII. A scheme, a port or a leading `*.` is taken off."""
    text = _text(value).strip().removeprefix("*").removeprefix(".")
    is_bare_ipv6 = text.count(":") > 1 and "/" not in text and "[" not in text
    if is_bare_ipv6:
        text = f"[{text}]"
    url = parse_url(text if "://" in text else f"http://{text}")
    if url is None or url.target != "/" or "," in url.hostname:
        raise ValueError('host names, such as {"example.com"}')
    return url.hostname.rstrip(".")


def _headers(value: Any) -> dict[str, str]:
    try:
        return dict(checked_headers(value or {}))
    except (TypeError, ValueError) as error:
        raise ValueError(f"a dict of headers ({error})") from None


def _user_agent(value: object) -> str:
    return _headers({"User-Agent": _text(value)})["User-Agent"]


def _proxy(value: object) -> str:
    try:
        return check_proxy(_text(value))
    except ValueError as error:
        raise ValueError(f"a proxy URL, a list of them, or a dict by domain ({error})") from None


def _proxies(value: object) -> Proxies:
    by_domain = value if isinstance(value, Mapping) else {"*": value}
    return {
        "" if domain in ("*", "") else _domain(domain): _list_of(_proxy)(proxies)
        for domain, proxies in by_domain.items()
    }


def _encoding(value: object) -> str:
    from w3lib.encoding import resolve_encoding

    if not resolve_encoding(_text(value)):
        raise ValueError('the name of an encoding, such as "gbk"')
    return _text(value)


def _file(value: object) -> str:
    path = os.path.abspath(os.path.expanduser(_text(value)))
    if not os.path.isfile(path):
        raise ValueError("the path of a file that exists")
    return path


def _share(value: object) -> float:
    if isinstance(value, str) and value.endswith("%"):
        with suppress(ValueError):
            value = float(value.removesuffix("%")) / 100
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1:
        raise ValueError("a share between 0 and 1, such as 0.5, or None")
    return float(value)


def _worker_count(value: object) -> int:
    """A number of processes. "auto" is one for each core that this process may use."""
    if isinstance(value, str) and value.lower() == "auto":
        return min(usable_cores(), MAX_CALLBACK_WORKERS)
    try:
        return _integer(1, MAX_CALLBACK_WORKERS)(value)
    except ValueError as error:
        raise ValueError(f'{error}, or "auto"') from None


def _parameter_name(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[^\s&=;#*]+\*?", value):
        raise ValueError('names of URL parameters, such as ["utm_*", "fbclid"]')
    return value


def _regex(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a regular expression, as text")
    try:
        return re.compile(value).pattern
    except re.error as error:
        raise ValueError(f"a regular expression ({error.msg})") from None


def _http_auth(value: object) -> object:
    import httpx

    match value:
        case httpx.Auth():
            return value
        case (str(username), str(password)):
            return httpx.BasicAuth(username, password)
    raise ValueError('an httpx.Auth, such as httpx.DigestAuth("user", "password")')


def _output(value: object) -> object:
    """A target as text, or an `Output`. That class imports this module, so test its attributes."""
    if isinstance(value, str | os.PathLike):
        return _text(value)
    if not (hasattr(value, "target") and hasattr(value, "export")):
        raise ValueError('targets, such as "items.jsonl", or instances of Output')
    return value


_READERS: dict[object, SettingReader[Any]] = {
    bool: _flag,
    str: _text,
    settings.Duration: duration,
    settings.PositiveDuration: _positive_duration,
    settings.Delay: _delay,
    settings.Share: _share,
    settings.ErrorRate: _error_rate,
    settings.WorkerCount: _worker_count,
    settings.Domain: _domain,
    settings.ParameterName: _parameter_name,
    settings.Regex: _regex,
    settings.UserAgent: _user_agent,
    settings.Encoding: _encoding,
    settings.File: _file,
    settings.HeaderValues: _headers,
    settings.Proxies: _proxies,
    settings.HttpAuth: _http_auth,
    settings.Target: _output,
}


def reader_for(kind: Any) -> SettingReader[Any]:
    """The reader of a field of `Settings` that has this type."""
    if kind in _READERS:
        return _READERS[kind]
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return _one_of(*arguments)
    if origin is Annotated:
        return _integer(*arguments[1])
    read = reader_for(arguments[0])
    if origin in (tuple, frozenset):
        return lambda value: origin(_list_of(read)(value))
    assert arguments[1:] == (type(None),), f"no reader for {kind}"
    return lambda value: None if value is None else read(value)


def base_type(kind: Any) -> Any:
    """The plain class, such as `str` or `tuple`, of a setting's values other than None."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated or type(None) in arguments:
        return base_type(arguments[0])
    return str if origin is Literal else origin or kind
