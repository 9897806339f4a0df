"""Checks an item, and makes the hashes by which repeats are known."""

from collections.abc import Mapping
from typing import Any

from crawlkit.model.rows import PreparedItem
from crawlkit.model.settings import Settings
from crawlkit.model.values import digest, digest_packed, pack


class IncompleteItem(Exception):
    """An item has no value in a field that `item_key` or `required_fields` names."""


def prepare_item(item: Mapping[str, Any], data: bytes | None, settings: Settings) -> PreparedItem:
    """Make an item ready for the journal. `data` is the packed item, if that is at hand."""
    data = data or pack(item, "item")
    filled, empty = split_fields(item)
    key = content = b""
    if settings.item_key:
        _require(item, settings.item_key, "item_key")
        key = digest([item[name] for name in settings.item_key])
    if settings.required_fields:
        _require(item, settings.required_fields, "required_fields")
    if settings.content_key:
        texts = [_without_spaces(item.get(name)) for name in settings.content_key]
        content = digest(texts) if any(texts) else b""
    stable = digest_packed(data, without=settings.volatile_fields)
    return PreparedItem(data, key, stable, content, filled, empty)


def split_fields(item: Mapping[Any, Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the item's fields that have a value, and of those that are empty."""
    # Every item passes through here, so most values are let through without a call.
    empty = [
        name
        for name, value in item.items()
        if (not value or (type(value) is str and value.isspace())) and is_empty(value)
    ]
    if not empty:
        return tuple(map(str, item)), ()
    empty_names = set(empty)
    return tuple(str(name) for name in item if name not in empty_names), tuple(map(str, empty))


def is_empty(value: object) -> bool:
    """Whether a value is None, blank text or an empty container. 0 and False are values."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, bytes | list | tuple | dict) and not value)


def _require(item: Mapping[str, Any], names: tuple[str, ...], setting: str) -> None:
    for name in names:
        if is_empty(item.get(name)):
            state = "empty" if name in item else "absent"
            raise IncompleteItem(f"an item's {name!r} is {state}, and {setting} names it")


def _without_spaces(value: object) -> str:
    """A value's text without its white space, which differs between copies of one article."""
    if isinstance(value, list | tuple):
        return "".join(map(_without_spaces, value))
    return "" if value is None else "".join(str(value).split())
