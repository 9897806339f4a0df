"""The lines of a run's summary about its site: its traps, and pages that need a browser."""

from crawlkit.model import schema
from crawlkit.rules.fetching.traps import trap_name
from crawlkit.rules.tables import Tables
from crawlkit.spider.log_source import FailureNote
from crawlkit.spider.stats import Stats
from crawlkit.text.formatting import plural

_MAX_NAMED_TRAPS = 20
_NEEDS_BROWSER = "empty without --browser"  # The reason that SiteSpider gives.


def site_notes(tables: Tables) -> list[str]:
    return [*_trap_notes(tables), *_browser_notes(Stats.of(tables.state))]


def _trap_notes(tables: Tables) -> list[str]:
    traps = [trap for _, trap in tables.each(schema.TRAPS) if trap.cut]
    if not traps:
        return []
    traps.sort(key=lambda trap: -trap.cut)
    lines = [f"  {trap_name(trap)}  {plural(trap.cut, 'link')}" for trap in traps]
    if len(lines) > _MAX_NAMED_TRAPS:
        lines[_MAX_NAMED_TRAPS:] = [f"  and {len(lines) - _MAX_NAMED_TRAPS:,} more"]
    return [
        "These had stopped bringing anything new, and were not followed further:",
        *lines,
        "To follow them, add --include REGEX for some, or -s stop_at_traps=False for all.",
    ]


def _browser_notes(stats: Stats) -> list[str]:
    """A few such pages, such as a search form, are no failure."""
    empty = stats.dropped_items.get(_NEEDS_BROWSER, 0)
    if 2 * empty < stats.pages_count or not empty:
        return []
    pages = f"{empty:,} of {plural(stats.pages_count, 'page')}"
    return [FailureNote(f"{pages} showed nothing until scripts run. Add --browser to render them.")]
