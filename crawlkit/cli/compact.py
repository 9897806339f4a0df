"""`crawlkit compact`."""

from argparse import Namespace
from collections.abc import Iterator

import attrs

from crawlkit.cli.stages import progress_bar
from crawlkit.cli.viewing import View, view
from crawlkit.model.errors import UsageError
from crawlkit.rules.retention import Policy
from crawlkit.spider.settings import duration
from crawlkit.store.compaction import Census, Compaction, compact
from crawlkit.text.formatting import format_bytes

_LABELS = {"bytes": "size", "urls": "URLs"}


def main(options: Namespace) -> int:
    policy = _policy(options)

    async def run(view: View) -> None:
        with progress_bar() as progress:
            result = await compact(view.store, policy, progress, dry_run=options.dry_run)
        if options.json:
            counts = {"before": attrs.asdict(result.before), "after": attrs.asdict(result.after)}
            view.screen.print_json({"dry_run": options.dry_run, **counts})
        else:
            verb = "Compacting would do this to" if options.dry_run else "Compacted"
            view.screen.print([f"{verb} {view.address.location}:", *_table(result)])
        for note in _notes(result, dry_run=options.dry_run):
            view.tell(note)

    view(options, run, write=not options.dry_run)
    return 0


def _policy(options: Namespace) -> Policy:
    if options.keep_last is not None and options.keep_last < 0:
        raise UsageError("--keep-last takes a number of URLs, 0 or more.")
    return Policy(
        older_than=None if options.older_than is None else _age(options.older_than),
        keep_last=options.keep_last,
        drop_pages=options.drop_pages,
        drop_items=options.drop_items,
    )


def _age(text: str) -> float:
    try:
        seconds = duration(text)
    except ValueError:
        raise UsageError(f"--older-than takes an age such as 12h or 30d, not {text!r}.") from None
    # Whoever types 30 means days, and 30 seconds would forget everything for good.
    if seconds and not text.strip()[-1].isalpha():
        raise UsageError(f"--older-than needs a unit. Write {text}d for days, or {text}s.")
    return seconds


def _table(result: Compaction) -> Iterator[str]:
    def spelt(census: Census, name: str) -> str:
        value = getattr(census, name)
        return "?" if value is None else format_bytes(value) if name == "bytes" else f"{value:,}"

    yield f"  {'':6} {'before':>12} {'after':>12}"
    for name in attrs.fields_dict(Census):
        before, after = spelt(result.before, name), spelt(result.after, name)
        yield f"  {_LABELS.get(name, name):6} {before:>12} {after:>12}"


def _notes(result: Compaction, *, dry_run: bool) -> Iterator[str]:
    rules, state = result.rules, result.rules.state
    if not state.finished:
        but = " but its pages" if rules.policy.drop_pages else ""
        yield f"Run {state.run} is not finished, so nothing is taken from it{but}."
    if rules.policy.drop_items and result.after.items and state.finished:
        yield "The items that an output or a plugin's actor has not read yet are kept."
    if result.after.urls < result.before.urls and state.incremental:
        repeated = ", and their items delivered again" if rules.policy.drop_items else ""
        yield f"Forgotten URLs may be fetched again{repeated}."
    if dry_run:
        yield "Nothing was changed. The size afterwards is an estimate."
