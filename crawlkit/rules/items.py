"""Checks an item, and makes the hashes by which repeats are known."""

from collections.abc import Mapping
from typing import Any

from crawlkit.model.results import PreparedItem
from crawlkit.model.settings import Settings
from crawlkit.model.values import digest, pack


class IncompleteItem(Exception):
    pass


def prepare_item(item: Mapping[str, Any], data: bytes | None, settings: Settings) -> PreparedItem:
    """`data` is the packed item, if that is at hand."""
    data = data or pack(item, "item")
    for setting in ("item_key", "required_fields"):
        for name in getattr(settings, setting):
            if is_empty(item.get(name)):
                state = "empty" if name in item else "absent"
                raise IncompleteItem(f"an item's {name!r} is {state}, and {setting} names it")
    stable = {name: value for name, value in item.items() if name not in settings.volatile_fields}
    key = digest([item[name] for name in settings.item_key]) if settings.item_key else b""
    texts = [_squeezed(item.get(name)) for name in settings.content_key]
    content = digest(texts) if any(texts) else b""
    return PreparedItem(data, key, digest(stable), content)


def is_empty(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, bytes | list | tuple | dict) and not value)


def _squeezed(value: object) -> str:
    if isinstance(value, list | tuple):
        return "".join(map(_squeezed, value))
    return "" if value is None else "".join(str(value).split())
