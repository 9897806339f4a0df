"""How a crawl ended, in words and as JSON. `status` shows a run with the same lines."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import attrs

from crawlkit.model.errors import CrawlkitError
from crawlkit.model.history import ChangeCounts
from crawlkit.model.rows import JobState
from crawlkit.model.verdicts import RUNS_TO_BELIEVE, ProblemKind, Verdict
from crawlkit.rules.fetching.scope import SEEN
from crawlkit.rules.runs import PauseReason
from crawlkit.spider.stats import Stats
from crawlkit.store.opening import JobLocation
from crawlkit.text.formatting import format_bytes, format_duration, labelled_rows, plural, ranked

LabelledRows = dict[str, Sequence[str]]
# Spells a command for the same job, given its name and further words.
CommandSpeller = Callable[..., str]

_MAX_EXAMPLES = 3
# Every other reason is named after the setting, method or option that caused it.
_PAUSE_CAUSES: dict[str, str] = {
    PauseReason.OUTAGE: "an outage",
    PauseReason.SIGNAL: "a signal",
    PauseReason.ERROR: "an error",
    PauseReason.CLOSED: "the spider, for good",
}


@attrs.frozen(kw_only=True)
class RunSummary:
    """The state of a run when one process stopped working on it."""

    address: JobLocation
    state: JobState
    stats: Stats
    pause: PauseReason | None
    error: CrawlkitError | None
    outputs: Sequence[str]
    late_outputs: Sequence[str]  # Those that lack what an incremental job delivered before.
    notes: Sequence[str]  # From the outputs and plugins.
    size: int
    shared: bool = False  # The job is a cluster's.

    @property
    def completed(self) -> bool:
        return self.pause is None

    @property
    def has_changes(self) -> bool:
        return has_change_counts(self.state) and any(change_fields(self.state.changes).values())

    def summary(self, command: CommandSpeller | None = None) -> list[str]:
        """Write the closing lines of a crawl. The caller redacts them."""
        state, stats = self.state, self.stats
        ending = f"paused by {pause_cause(self.pause)}" if self.pause else "finished"
        held = ", and is held" if self.completed and state.is_held else ""
        duration = format_duration(stats.elapsed_seconds)
        outputs = f" to {', '.join(self.outputs)}" if self.outputs else ""
        rows = {
            "pages": [page_counts(state, with_pending=True)],
            "items": [item_counts(state) + outputs],
            **result_rows(state),
            "job": [f"{self.address.location} ({format_bytes(self.size)})"],
        }
        lines = [f"Run {stats.run} of {self.address.name} {ending} after {duration}{held}."]
        lines += labelled_rows(rows)
        if self.completed and not (
            state.has_crawled or state.is_held or stats.failed_requests_count
        ):
            lines.append("No start request could be crawled.")
        lines += self.notes
        command = command or self._command
        if self.late_outputs:
            lines += [
                "This job is incremental, so the items of earlier runs were not written to"
                f" {', '.join(self.late_outputs)}.",
                f"To save every item: {command('export', '-o', 'all-items.jsonl')}",
            ]
        if self.completed and state.verdict:
            lines += verdict_lines(state.verdict)
        if self.completed and state.is_held and (state.has_crawled or state.baseline_run):
            lines += held_advice(state, command)
        return lines

    def _command(self, name: str, *words: str) -> str:
        return shlex.join(["crawlkit", name, "--job", self.address.location, *words])


def run_fields(state: JobState) -> dict[str, object]:
    """Give the JSON fields that describe the current run, for `run --json` and `status --json`."""

    has_changes = state.is_accepted and state.invocation.item_key
    return {
        **Stats.of(state).to_dict(),
        "completed": state.finished,
        "accepted": state.is_accepted,
        "problems": state.reasons_held,
        "changes": change_fields(state.changes) if has_changes else None,
    }


def pause_cause(reason: str) -> str:
    """Give the words that follow "paused by"."""
    return _PAUSE_CAUSES.get(reason, reason)


def page_counts(state: JobState, *, with_pending: bool) -> str:
    """Count the run's pages by outcome, as in "120 done, 2 failed"."""
    stats = Stats.of(state)
    counts = {
        "unchanged": stats.unchanged_pages_count,
        "spared by their version": state.counts.get("spared", 0),
        "missing": stats.missing_count,
        "failed": stats.failed_requests_count,
        "skipped": stats.skipped_requests_count,
        "checked for removal": state.counts.get("checked", 0),
        "pending": stats.pending if with_pending else 0,
    }
    others = [f"{count:,} {name}" for name, count in counts.items() if count]
    return ", ".join([f"{stats.pages_count:,} done", *others])


def item_counts(state: JobState) -> str:
    """Count the items that the run has delivered."""
    stats = Stats.of(state)
    if not state.incremental:
        return f"{stats.items_scraped:,}"
    return f"{stats.items_scraped - stats.items_updated:,} new, {stats.items_updated:,} changed"


def has_change_counts(state: JobState) -> bool:
    """Check that the run's changes are known, and say something about the site."""
    if not (state.is_accepted and state.invocation.item_key and state.baseline_run):
        return False  # A first run only adds items.
    # So does the first run after `item_key` was set or changed, since every key is new.
    return state.baseline_item_key == state.invocation.item_key or state.changes.removed > 0


def change_fields(changes: ChangeCounts) -> dict[str, int]:
    return {"added": changes.added, "changed": changes.changed, "removed": changes.removed}


def change_counts(changes: ChangeCounts) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in change_fields(changes).items())


def result_rows(state: JobState) -> LabelledRows:
    """List the run's changes, its doubtful pages with examples, and what it dropped."""
    stats, counts = Stats.of(state), state.counts
    verdict = state.verdict
    rows: LabelledRows = {}
    if has_change_counts(state):
        rows["changes"] = [f"{change_counts(state.changes)} since run {state.baseline_run}"]
    if counts.get("doubtful"):
        text = plural(counts["doubtful"], "page")
        # A held run's problems have examples of their own.
        examples = verdict.doubtful if verdict and verdict.accepted else ()
        rows["doubtful"] = [text, *examples[:_MAX_EXAMPLES]]
    if counts.get("withheld"):
        until = "" if state.finished else ", until the run is accepted"
        rows["withheld"] = [plural(counts["withheld"], "item") + until]
    if counts.get("believed"):
        pages = plural(counts["believed"], "page")
        text = f"{pages}, after the same result in {RUNS_TO_BELIEVE} accepted runs"
        rows["believed"] = [text, *(verdict.believed[:_MAX_EXAMPLES] if verdict else ())]
    # The requests that were dropped as already seen are counted among the pages, as skipped.
    rows["requests dropped"] = [ranked({**stats.dropped_requests, SEEN: 0})]
    rows["items dropped"] = [ranked(stats.dropped_items)]
    return rows


def verdict_lines(verdict: Verdict) -> Iterator[str]:
    """Say why a run is held, with example URLs, or give a first run's notes."""
    yield from verdict.notes
    if verdict.accepted:
        if verdict.is_partial and not verdict.by_user:
            yield "Unusually many pages are empty or placeholders. They were not published."
        return
    for examples, problems in groupby(verdict.problems, lambda problem: problem.examples):
        # One cause, such as a maintenance page, often gives several problems on the same pages.
        yield from (problem.text for problem in problems)
        yield from labelled_rows({"For example:": examples[:_MAX_EXAMPLES]})


def held_advice(state: JobState, command: CommandSpeller) -> Iterator[str]:
    """Say what holding a run means, and which command suits each possible cause."""
    if state.accepted_run:
        yield f"Run {state.accepted_run} stays the last accepted run, and none of its data is lost."
    # `retry` fetches failed and doubtful pages, and a page with a wrong value is neither.
    kinds = {problem.kind for problem in state.verdict.problems} if state.verdict else set()
    has_wrong_values = kinds & {ProblemKind.ONE_VALUE, ProblemKind.STRANGE_VALUES}
    can_retry = (
        state.counts.get("failed") or state.counts.get("doubtful")
    ) and not has_wrong_values
    again = command("retry") if can_retry else "run the spider again"
    steps = {"If the site had a fault, once it is over:": [again]}
    if not state.invocation.start_url:  # With a URL alone, there is no spider to edit.
        steps["If it was redesigned, for new selectors:"] = [command("repair")]
        steps["Once you have fixed the spider:"] = [command("replay", "--commit")]
    steps["If this run is right as it is:"] = [command("accept")]
    yield from labelled_rows(steps)
