"""Reads settings from a spider's attributes and from `-s`, and refuses wrong ones."""

import ast
import difflib
import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import attrs

from crawlkit.model.errors import UsageError
from crawlkit.model.settings import Settings
from crawlkit.spider.setting_readers import base_type, reader_for
from crawlkit.spider.setting_readers import duration as duration

_FIELDS = {
    field.name: field for field in attrs.fields(Settings) if field.name != "logs_unchanged_items"
}
_READERS = {name: reader_for(field.type) for name, field in _FIELDS.items()}

SETTING_NAMES = frozenset(_FIELDS)
# Spiders also use these names for their own purposes, so after `-a` they are plain arguments.
COMMON_NAMES = frozenset(name for name, field in _FIELDS.items() if field.metadata.get("common"))

_FLAG_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NONE_WORDS = frozenset({"none", "null", ""})


def settings_of(spider: object) -> Settings:
    """The settings that a spider's attributes give. A method is never taken for a setting."""
    names = SETTING_NAMES.intersection(dir(spider))
    if not getattr(spider, "_adapted_classes", ()):  # An adapter passes its arguments on.
        names = names.difference(getattr(spider, "_arguments", ()))
    given = {name: getattr(spider, name) for name in names}
    checked = {
        name: _checked(name, value) for name, value in given.items() if not inspect.isroutine(value)
    }
    settings = Settings(**checked, logs_unchanged_items=_follows_unchanged_items(spider))
    if settings.seen_filter == "bloom" and settings.keep_pages:
        raise UsageError(
            'With seen_filter = "bloom" a job cannot tell which stored page is whose.'
            " Turn keep_pages off, or use the exact filter."
        )
    return settings


def value_from_text(name: str, text: str) -> Any:
    """What `-s NAME=TEXT` means, as it would be written on the class."""
    if name not in SETTING_NAMES:
        nearest = _nearest_setting(name, cutoff=0.5)
        hint = f"Did you mean {nearest}?" if nearest else "docs/settings.md lists them."
        raise UsageError(f"There is no setting {name!r}. {hint}")
    value = _parse(name, text.strip())
    _checked(name, value, is_attribute=False)
    return value


def near_misses(spider: object) -> Iterator[tuple[str, str]]:
    """Attributes that look like settings but are not, each with the setting that it resembles."""
    for name in dir(spider):
        is_method = callable(getattr(type(spider), name, None))
        if name in SETTING_NAMES or name.startswith("_") or is_method:
            continue
        nearest = _nearest_setting(name, cutoff=0.88)
        if nearest:
            yield name, nearest


def _follows_unchanged_items(spider: object) -> bool:
    plugins = getattr(spider, "plugins", ())
    if not isinstance(plugins, list | tuple):
        return False  # The check of the spider explains this.
    return any(getattr(plugin, "follows_unchanged_items", False) for plugin in plugins)


def _checked(name: str, value: object, *, is_attribute: bool = True) -> Any:
    try:
        return _READERS[name](value)
    except ValueError as error:
        given = f", not {value!r}" if _FIELDS[name].repr else ""
        may_be_own = is_attribute and name in COMMON_NAMES
        hint = " If it is the spider's own attribute, rename it." if may_be_own else ""
        raise UsageError(f"The setting {name} must be {error}{given}.{hint}") from None


def _parse(name: str, text: str) -> Any:
    kind = base_type(_FIELDS[name].type)
    if text.lower() in _NONE_WORDS:
        return None
    if kind is bool and text.lower() in _FLAG_WORDS:
        return _FLAG_WORDS[text.lower()]
    if kind is str:
        return text
    value = _literal(text)
    if kind in (tuple, frozenset) and isinstance(value, str) and "," in value:
        return [_literal(part.strip()) for part in value.split(",")]
    return value


def _literal(text: str) -> Any:
    """The value that the text spells in JSON or in Python, or else the text itself."""
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return read(text)
    return text


def _nearest_setting(name: str, cutoff: float) -> str | None:
    matches = difflib.get_close_matches(name.lower(), SETTING_NAMES, n=1, cutoff=cutoff)
    return matches[0] if matches else None
