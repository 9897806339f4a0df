"""How a process's crawl ended."""

from collections.abc import Sequence

import attrs

from crawlkit.model.errors import CrawlkitError
from crawlkit.model.rows import JobState
from crawlkit.rules.runs import PauseReason
from crawlkit.rules.scope import SEEN
from crawlkit.spider.stats import Stats
from crawlkit.store.opening import JobLocation
from crawlkit.text.formatting import format_bytes, format_duration


@attrs.frozen(kw_only=True)
class RunSummary:
    address: JobLocation
    state: JobState
    stats: Stats
    pause: PauseReason | None
    error: CrawlkitError | None
    outputs: Sequence[str]
    notes: Sequence[str]
    size: int
    shared: bool = False  # A finished run then stays finished until --fresh.

    @property
    def completed(self) -> bool:
        return self.pause is None

    def summary(self) -> list[str]:
        stats = self.stats
        ending = "finished" if self.completed else f"paused by {_PAUSES[self.pause]}"
        pages = _counted(
            done=stats.pages_count,
            unchanged=stats.unchanged_pages_count,
            missing=stats.missing_count,
            failed=stats.failed_requests_count,
            skipped=stats.skipped_requests_count,
            pending=stats.pending,
        )
        items = f"{stats.items_scraped:,}"
        if self.state.incremental:
            changed = stats.items_updated
            items = f"{stats.items_scraped - changed:,} new, {changed:,} changed"
        dropped = {why: n for why, n in stats.dropped_requests.items() if why != SEEN}
        rows = {
            "pages": pages or "0",
            "items": items + (f" to {', '.join(self.outputs)}" if self.outputs else ""),
            "requests dropped": _by_reason(dropped),
            "items dropped": _by_reason(stats.dropped_items),
            "job": f"{self.address.location} ({format_bytes(self.size)})",
        }
        time = format_duration(stats.elapsed_seconds)
        head = f"Run {stats.run} of {self.address.name} {ending} after {time}."
        width = max(len(name) for name, text in rows.items() if text)
        lines = [head, *(f"  {name:{width}}  {text}" for name, text in rows.items() if text)]
        if self.completed and not stats.clean and not stats.failed_requests_count:
            lines.append("No start request could be crawled.")
        return [*lines, *self.notes]


_PAUSES = {
    PauseReason.MAX_PAGES: "max_pages",
    PauseReason.OUTAGE: "an outage",
    PauseReason.SIGNAL: "a signal",
    PauseReason.ASKED: "pause()",
    PauseReason.ERROR: "an error",
    PauseReason.REPLACED: "--fresh",
    None: "",
}


def _counted(**counts: int) -> str:
    return ", ".join(f"{n:,} {name}" for name, n in counts.items() if n)


def _by_reason(counts: dict[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{n:,} {reason}" for reason, n in ranked)
