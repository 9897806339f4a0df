"""A registry of the functions that apply each kind of event."""

from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from crawlkit.rules.tables import Tables

Handler = Callable[[Tables, Any], None]
H = TypeVar("H", bound=Handler)


class Handlers(dict[type, Handler]):
    """Handlers by the class of their event."""

    def add(self, handler: H) -> H:
        """Register a function for the class with which its `event` parameter is annotated."""
        self[get_type_hints(handler)["event"]] = handler
        return handler
