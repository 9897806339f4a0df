"""Test spiders and plugins against pages in memory, through kills. See docs/testing.md."""

from crawlkit.testing.result import Result
from crawlkit.testing.simulation import Simulation
from crawlkit.testing.web import Page, redirect

__all__ = ["Page", "Result", "Simulation", "redirect"]
