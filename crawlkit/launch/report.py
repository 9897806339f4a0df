"""How a process's crawl ended."""

from collections.abc import Sequence

import attrs

from crawlkit.core.errors import CrawlkitError
from crawlkit.core.records import State
from crawlkit.core.runs import Pause
from crawlkit.core.scope import SEEN
from crawlkit.job.opening import Address
from crawlkit.spider.stats import Stats


@attrs.frozen(kw_only=True)
class Report:
    address: Address
    state: State
    stats: Stats
    pause: Pause | None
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
            "job": f"{self.address.location} ({spell_bytes(self.size)})",
        }
        time = spell_seconds(stats.elapsed_seconds)
        head = f"Run {stats.run} of {self.address.name} {ending} after {time}."
        width = max(len(name) for name, text in rows.items() if text)
        lines = [head, *(f"  {name:{width}}  {text}" for name, text in rows.items() if text)]
        if self.completed and not stats.clean and not stats.failed_requests_count:
            lines.append("No start request could be crawled.")
        return [*lines, *self.notes]


_PAUSES = {
    Pause.MAX_PAGES: "max_pages",
    Pause.OUTAGE: "an outage",
    Pause.SIGNAL: "a signal",
    Pause.ASKED: "pause()",
    Pause.ERROR: "an error",
    Pause.REPLACED: "--fresh",
    None: "",
}


def _counted(**counts: int) -> str:
    return ", ".join(f"{n:,} {name}" for name, n in counts.items() if n)


def _by_reason(counts: dict[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{n:,} {reason}" for reason, n in ranked)


def several(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spell_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} {unit}"
        size /= 1024
    return f"{size:.1f} GiB"


def spell_seconds(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
