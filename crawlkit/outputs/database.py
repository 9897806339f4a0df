"""Databases that hold a row for each identity. Upserts can be repeated, so a crash doubles none."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any, TypeVar, cast

from crawlkit.model.events import ItemEmitted, ItemRetracted
from crawlkit.outputs.output import Output
from crawlkit.outputs.waiting import Unreachable, retry_until_reachable, until_paused
from crawlkit.spider.context import Context
from crawlkit.text.redaction import redact

T = TypeVar("T")

_EXAMPLES = 3


class DatabaseOutput(Output):
    """A database defines four blocking methods. Each runs in a thread, and may raise Unreachable.

    What they write must be durable when they return.
    """

    shared = True

    context: Context

    @abstractmethod
    def check(self) -> None:
        """Raise CrawlkitError if the target can never be written. Change nothing in it."""

    @abstractmethod
    def is_empty(self) -> bool: ...

    @abstractmethod
    def upsert(self, events: Sequence[ItemEmitted]) -> Mapping[int, str]:
        """Write each item under its `identity`. Return the cause, by `seq`, for any refused."""

    @abstractmethod
    def delete(self, identities: Sequence[str]) -> None: ...

    async def open(self, context: Context) -> None:
        self.context = context
        # The crawl need not wait for a server that is down.
        with suppress(Unreachable):
            await self.in_thread(self.check)

    async def run(self, context: Context) -> None:
        self.context = context
        await context.load()
        if not context.state:
            context.state.update(start=context.position, revision=0, filled=False)
            await context.save()
        with until_paused(context):
            await self.begin()
            await self._follow_retractions()
            if await self._follow(watchful=True):
                # Only once: a reader that deletes the rows it has used would keep us going round.
                context.position = context.job.first_seq
                context.state["filled"] = False
                await context.save()
                await self._follow(watchful=False)
        self._report()

    async def export(self, context: Context, until: int) -> None:
        self.context = context
        await self.call(self.check)
        await self._follow(watchful=False)
        self._report()

    async def begin(self) -> None:
        """Called before the first write of each invocation."""
        await self.call(self.check)

    async def call(self, step: Callable[..., T], *arguments: object) -> T:
        """Run a blocking step in a thread, and again while the database is unreachable."""
        return await retry_until_reachable(
            self.context, self.target, lambda: self.in_thread(step, *arguments)
        )

    async def _follow(self, *, watchful: bool) -> bool:
        """Upsert until the run ends. If `watchful`, stop with True when the rows have vanished."""
        context = self.context
        if watchful and await self._vanished():
            return True
        batches = cast(AsyncGenerator[list[ItemEmitted]], context.batches(ItemEmitted))
        async with aclosing(batches):
            async for batch in batches:
                if watchful and await self._vanished():
                    return True
                latest = list({event.identity: event for event in batch}.values())
                refused = await self.call(self.upsert, latest)
                if len(refused) < len(latest):
                    context.state["filled"] = True
                for seq, cause in refused.items():
                    self._refused(seq, cause)
        return watchful and await self._vanished()

    async def _vanished(self) -> bool:
        return bool(self.context.state["filled"]) and await self.call(self.is_empty)

    async def _follow_retractions(self) -> None:
        context, job = self.context, self.context.job
        state = context.state
        if state["revision"] == job.last_retraction:
            return
        after = max(state["revision"], state["start"])
        async for batch in context.history(after, job.last_retraction, ItemRetracted):
            await self.call(self.delete, [event.identity for event in batch])
        # A deleted row may also stand for another page's equal item, or its key's earlier version.
        context.position = state["start"] if job.incremental else job.first_seq
        state.update(revision=job.last_retraction, filled=False, refused={})
        await context.save()

    def _refused(self, seq: int, cause: str) -> None:
        self.context.log.warning(
            redact(f"{self.target} cannot hold the item of event {seq}: {cause}")
        )
        tally = self._tally()
        if seq > tally["last"]:
            examples = [*tally["examples"], f"event {seq} ({cause[:200]})"][:_EXAMPLES]
            tally.update(count=tally["count"] + 1, last=seq, examples=examples)
            self.context.state["refused"] = tally

    def _tally(self) -> dict[str, Any]:
        """This run's refused items."""
        tally: dict[str, Any] = self.context.state.get("refused", {})
        run = self.context.job.run
        return (
            tally
            if tally.get("run") == run
            else {"run": run, "count": 0, "last": 0, "examples": []}
        )

    def _report(self) -> None:
        tally = self._tally()
        if tally["count"]:
            self.context.note(
                redact(
                    f"{self.target} could not hold {tally['count']:,} of the items:"
                    f" {', '.join(tally['examples'])}."
                    " `crawlkit export -o items.jsonl` has them all."
                ),
                failure=True,
            )
