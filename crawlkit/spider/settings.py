"""Reads settings from a spider's attributes and from `-s`, and refuses what cannot be meant."""

import ast
import datetime
import difflib
import inspect
import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import attrs

from crawlkit.model.errors import UsageError
from crawlkit.model.settings import Proxies, Settings
from crawlkit.net.proxies import check_proxy
from crawlkit.spider.headers import checked_headers
from crawlkit.web.urls import parse_url

T = TypeVar("T")
Reader = Callable[[Any], T]

SETTING_NAMES = frozenset(attrs.fields_dict(Settings))
MAX_CONCURRENCY = 10_000
MAX_CALLBACK_WORKERS = 256

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PART = (
    r"(\d+(?:\.\d*)?|\.\d+) *"
    r"(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?) *"
)
_TEXT_SETTINGS = frozenset({"user_agent", "ca_file", "encoding", "order"})
_SECRET_SETTINGS = frozenset({"headers", "proxies", "outputs", "http_auth"})
_FLAG_WORDS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
}


def duration(value: object) -> float:
    """Seconds, from a number, a timedelta, or text such as "90s", "7d" or "1h 30m"."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, str):
        text = value.strip().lower()
        if re.fullmatch(f"(?:{_DURATION_PART})+", text):
            parts = re.findall(_DURATION_PART, text)
            return sum(float(n) * _SECONDS[u if u == "ms" else u[0]] for n, u in parts)
        with suppress(ValueError):
            value = float(text)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError('seconds, or a duration such as "90s", "10m" or "7d"')
    return float(value)


def _some_time(value: object) -> float:
    if not (seconds := duration(value)):
        raise ValueError("more than 0 seconds")
    return seconds


def _delay(value: object) -> tuple[float, float]:
    low, high = value if isinstance(value, list | tuple) and len(value) == 2 else (value, value)
    if duration(low) > duration(high):
        raise ValueError("a range with the shorter delay first")
    return duration(low), duration(high)


def _whole(least: int, most: int = 2**62) -> Reader[int]:
    def read(value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
            upper = f"to {most:,}" if most < 2**62 else "up"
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


def _one_of(*choices: str) -> Reader[str]:
    def read(value: object) -> str:
        if str(value).lower() not in choices:
            raise ValueError(" or ".join(map(repr, choices)))
        return str(value).lower()

    return read


def _optional(read: Reader[T]) -> Reader[T | None]:
    return lambda value: None if value is None else read(value)


def _several(read: Reader[T]) -> Reader[tuple[T, ...]]:
    def read_all(value: Any) -> tuple[T, ...]:
        if value is None:
            return ()
        if isinstance(value, set | frozenset):
            return tuple(map(read, sorted(value, key=str)))
        many = isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)
        return tuple(map(read, value)) if many else (read(value),)

    return read_all


def _domain(value: object) -> str:
    text = _text(value).strip().removeprefix("*").removeprefix(".")
    if text.count(":") > 1 and "/" not in text and "[" not in text:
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


def _proxy(value: object) -> str:
    try:
        return check_proxy(_text(value))
    except ValueError as error:
        raise ValueError(f"a proxy URL, a list of them, or a dict by domain ({error})") from None


def _proxies(value: object) -> Proxies:
    by_domain = value if isinstance(value, Mapping) else {"*": value}
    return {
        "" if domain in ("*", "") else _domain(domain): _several(_proxy)(proxies)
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
        if hasattr(os, "sched_getaffinity"):
            cores = len(os.sched_getaffinity(0))
        else:
            cores = os.cpu_count() or 1
        return min(cores, MAX_CALLBACK_WORKERS)
    try:
        return _whole(1, MAX_CALLBACK_WORKERS)(value)
    except ValueError as error:
        raise ValueError(f'{error}, or "auto"') from None


def _parameter_name(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[^\s&=;#*]+\*?", value):
        raise ValueError('names of URL parameters, such as ["utm_*", "fbclid"]')
    return value


def _http_auth(value: object) -> object:
    import httpx

    match value:
        case httpx.Auth():
            return value
        case (str(username), str(password)):
            return httpx.BasicAuth(username, password)
    raise ValueError('an httpx.Auth, such as httpx.DigestAuth("user", "password")')


def _output(value: object) -> object:
    """A target as text, or an `Output`. That class is built on this module, so ask for its parts."""
    if isinstance(value, str | os.PathLike):
        return _text(value)
    if not (hasattr(value, "target") and hasattr(value, "export")):
        raise ValueError('targets, such as "items.jsonl", or instances of Output')
    return value


_READERS: dict[str, Reader[Any]] = {
    "allowed_domains": lambda value: frozenset(_several(_domain)(value)),
    "concurrent_requests": _whole(1, MAX_CONCURRENCY),
    "concurrent_requests_per_domain": _whole(0, MAX_CONCURRENCY),
    "download_delay": _delay,
    "autothrottle_enabled": _flag,
    "order": _one_of("fifo", "lifo"),
    "robots_txt_obey": _flag,
    "user_agent": lambda value: _headers({"User-Agent": _text(value)})["User-Agent"],
    "headers": _headers,
    "retries": _whole(0, 1000),
    "retry_delay": duration,
    "outage_wait": duration,
    "timeout": _some_time,
    "max_body_size": _whole(1),
    "max_depth": _optional(_whole(0)),
    "max_pages": _optional(_whole(1)),
    "max_items": _optional(_whole(1)),
    "max_time": _optional(_some_time),
    "fresh_after": _optional(_some_time),
    "follow_refresh": _flag,
    "ignore_params": _optional(_several(_parameter_name)),
    "allow_truncated": _flag,
    "http_auth": _optional(_http_auth),
    "max_drop": _optional(_share),
    "min_items": _optional(_whole(0)),
    "callback_workers": _worker_count,
    "callback_timeout": _optional(_some_time),
    "event_loop": _one_of("trio", "asyncio"),
    "join_window": duration,
    "handle_statuses": lambda value: frozenset(_several(_whole(100, 999))(value)),
    "proxies": _optional(_proxies),
    "ca_file": _optional(_file),
    "http2": _flag,
    "encoding": _optional(_encoding),
    "incremental": _flag,
    "max_age": _optional(duration),
    "item_key": _several(_text),
    "content_key": _several(_text),
    "required_fields": _several(_text),
    "volatile_fields": _several(_text),
    "keep_pages": _optional(_flag),
    "outputs": _several(_output),
    "csv_raw": _flag,
    "lease_time": _some_time,
    "seen_filter": _one_of("exact", "bloom"),
    "bloom_capacity": _whole(1, 10**12),
    "bloom_error_rate": _error_rate,
}
_FLAGS = frozenset(
    field.name for field in attrs.fields(Settings) if field.type in (bool, bool | None)
)
_LISTS = frozenset(
    name
    for name, default in attrs.asdict(Settings(), recurse=False).items()
    if default in ((), frozenset())
)


def _checked(name: str, value: object) -> Any:
    try:
        return _READERS[name](value)
    except ValueError as error:
        given = "" if name in _SECRET_SETTINGS else f", not {value!r}"
        raise UsageError(f"The setting {name} must be {error}{given}.") from None


def settings_of(spider: object) -> Settings:
    """The settings that a spider's attributes give. A method is never taken for a setting."""
    given = {name: getattr(spider, name) for name in SETTING_NAMES.intersection(dir(spider))}
    checked = {
        name: _checked(name, value) for name, value in given.items() if not inspect.isroutine(value)
    }
    settings = Settings(**checked)
    if settings.seen_filter == "bloom" and settings.keep_pages:
        raise UsageError(
            'With seen_filter = "bloom" a job cannot tell which stored page is whose.'
            " Turn keep_pages off, or use the exact filter."
        )
    return settings


def value_from_text(name: str, text: str) -> Any:
    """What `-s NAME=TEXT` means, as it would be written on the class."""
    if name not in SETTING_NAMES:
        nearest = nearest_setting(name, cutoff=0.5)
        hint = f"Did you mean {nearest}?" if nearest else "docs/settings.md lists them."
        raise UsageError(f"There is no setting {name!r}. {hint}")
    if name in _FLAGS and text.strip().lower() in _FLAG_WORDS:
        return _FLAG_WORDS[text.strip().lower()]
    value = _literal(text, plain=name in _TEXT_SETTINGS)
    if (
        isinstance(value, str)
        and name in _LISTS | {"download_delay", "ignore_params"}
        and "," in value
    ):
        value = [_literal(part, plain=False) for part in value.split(",")]
    _checked(name, value)
    return value


def _literal(text: str, *, plain: bool) -> Any:
    text = text.strip()
    if text.lower() in ("none", "null", ""):
        return None
    for read in () if plain else (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return read(text)
    return text


def nearest_setting(name: str, cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(name.lower(), SETTING_NAMES, 1, cutoff)), None)


def near_misses(spider: object) -> Iterator[tuple[str, str]]:
    """Attributes that look like settings but are not, each with the setting that it resembles."""
    for name in dir(spider):
        if (
            name in SETTING_NAMES
            or name.startswith("_")
            or callable(getattr(type(spider), name, 0))
        ):
            continue
        if nearest := nearest_setting(name, cutoff=0.88):
            yield name, nearest
