"""The interface through which a plugin runs another framework's spiders."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import ModuleType
from typing import Self

from crawlkit.launch.spider import Spider

ENTRY_POINTS = "crawlkit.loaders"


class AdaptedSpider(Spider, ABC):
    """Stands in for another framework's spider, and has its class's name and module."""

    @classmethod
    @abstractmethod
    def create(cls, arguments: Mapping[str, str], overrides: dict[str, str]) -> Self:
        """Make the spider from the text of `-a` and `-s`.

        It takes its framework's settings out of `overrides`. The rest are applied afterwards.
        """


class SpiderLoader(ABC):
    """Finds another framework's spiders for a command. Register it under `crawlkit.loaders`."""

    @abstractmethod
    def import_from_project(self, source: str) -> tuple[ModuleType, str] | None:
        """Import the module that a file or a spider's name stands for, if a project has it.

        Returns it with the spider's name, which is empty if `source` is a file.
        """

    @abstractmethod
    def spiders_in(self, module: ModuleType) -> list[type[AdaptedSpider]]:
        """Return a stand-in for each of the framework's spiders that the module defines."""


def installed_loaders() -> list[SpiderLoader]:
    from importlib.metadata import entry_points  # Slow to import.

    return [entry.load()() for entry in entry_points(group=ENTRY_POINTS)]
