"""Every change to the tables. A live crawl, recovery and `replay --verify` all come through here.

The tables follow from the events alone: no handler reads a setting or a clock.
"""

from crawlkit.model.events import Compacted, Event
from crawlkit.model.rows import FORMAT
from crawlkit.rules.apply import comparisons, items, requests, results, runs, sites
from crawlkit.rules.tables import Tables

_HANDLERS = runs.handlers | requests.handlers | results.handlers | items.handlers | sites.handlers
_HANDLERS |= comparisons.handlers


def apply(tables: Tables, event: Event) -> None:
    """Change the tables as the event says."""
    # The events of an older format fill no table. Its migration ends them with a snapshot.
    if tables.state.format == FORMAT or type(event) is Compacted:
        _HANDLERS[type(event)](tables, event)
    state = tables.state
    state.seq = event.seq
    if not state.in_maintenance:
        state.at = event.at
