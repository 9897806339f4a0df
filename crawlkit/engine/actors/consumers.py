"""Outputs and plugin actors: each follows the log from its own cursor, under supervision."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial

import attrs
import trio

from crawlkit.engine.crawl import Crawl
from crawlkit.model.errors import CrawlkitError, FetchError
from crawlkit.model.events import RequestFailed
from crawlkit.outputs.output import Output
from crawlkit.rules import health
from crawlkit.rules.runs import PauseReason
from crawlkit.spider.context import Context, LogSource
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.plugin import Plugin, defines
from crawlkit.spider.tracebacks import describe, user_traceback, wrap_user_error

# An actor that raises this often without getting any further pauses the run.
MAX_ACTOR_FAILURES = 5
# How long actors get to catch up once somebody has asked the crawl to stop.
_GRACE_SECONDS = 5


@attrs.define
class Consumer:
    label: str
    context: Context
    run: Callable[[Context], Awaitable[None]]
    is_actor: bool
    shared: bool = True  # In a cluster, one worker at a time runs it.
    done: bool = False
    elsewhere: bool = False  # Another worker may be running it.

    @property
    def settled(self) -> bool:
        return self.done or (self.is_actor and (self.elsewhere or self.context.caught_up))


def output_context(feed: LogSource, output: Output) -> Context:
    return Context(feed, f"output:{output.name}", ends_on_pause=True)


class Consumers:
    def __init__(
        self, crawl: Crawl, feed: LogSource, outputs: Sequence[Output], *, actors: bool
    ) -> None:
        self._crawl = crawl
        self._feed = feed
        self._all = list(self._actors()) if actors else []
        for output in outputs:
            label, context = f"The output {output.target}", output_context(feed, output)
            self._all.append(Consumer(label, context, output.run, False, output.shared))
        self._scope = trio.CancelScope()

    def _actors(self) -> Iterator[Consumer]:
        namesakes: Counter[str] = Counter()
        for plugin in self._crawl.plugins:
            if defines(plugin, Plugin, "run"):
                namesakes[plugin.name] += 1
                name = f"{plugin.name}#{namesakes[plugin.name]}".removesuffix("#1")
                context = Context(self._feed, f"plugin:{name}")
                yield Consumer(f"The plugin {name}", context, plugin.run, is_actor=True)
        if defines(self._crawl.spider, SpiderDefinition, "on_error"):
            context = Context(self._feed, "on_error")
            yield Consumer("on_error", context, self._tell_of_errors, is_actor=True)

    async def run(self) -> None:
        with self._scope:
            async with trio.open_nursery() as nursery:
                for follower in self._all:
                    nursery.start_soon(self._supervise, follower)

    def actors_caught_up(self) -> bool:
        actors = [follower for follower in self._all if follower.is_actor]
        if actors:
            self._feed.hurried.set()
        return all(actor.settled for actor in actors)

    async def finish(self) -> bool:
        """End their loops, and wait for them. Returns whether all came to the end of the run."""
        crawl, finished = self._crawl, self._crawl.pause is None
        self._feed.end("finished" if finished else "paused")

        def at_its_end(follower: Consumer) -> bool:
            # One that another worker has is waited for, since that worker may yet die.
            return follower.done if finished else follower.settled or follower.elsewhere

        await self._until(lambda follower: at_its_end(follower) or crawl.hurrying)
        with trio.move_on_after(_GRACE_SECONDS):
            await self._until(at_its_end)
        in_time = all(map(at_its_end, self._all))
        if not in_time:
            self._feed.end("paused")  # So that an output stops waiting for its database.
        await self._until(lambda follower: follower.done or follower.is_actor or follower.elsewhere)
        self._scope.cancel()
        return finished and in_time and not crawl.error

    async def _until(self, condition: Callable[[Consumer], bool]) -> None:
        while not all(map(condition, self._all)):
            await self._crawl.store.frontier.changed.wait()

    async def _supervise(self, follower: Consumer) -> None:
        crawl, context = self._crawl, follower.context
        follow = partial(self._follow, follower)
        try:
            if follower.shared:
                follower.elsewhere = True
                await crawl.store.coordinator.run_as_leader(
                    context.name, follow, may_submit=follower.is_actor
                )
            else:
                await follow()
        except CrawlkitError as error:
            crawl.stop(PauseReason.ERROR, error)
        except Exception as error:
            crawl.stop(PauseReason.ERROR, wrap_user_error(follower.label, error))
        follower.done = True
        crawl.store.frontier.changed.fire()

    async def _follow(self, follower: Consumer) -> None:
        store, context = self._crawl.store, follower.context
        follower.elsewhere = False
        try:
            if not follower.is_actor:
                await context.load()
                if store.coordinator.shared and not follower.shared:
                    # The cursor of that name may be another worker's, and each gets the whole run.
                    context.position = context.job.first_seq
                await follower.run(context)
            elif store.coordinator.shared and self._feed.ending == "paused":
                follower.elsewhere = True
                store.frontier.changed.fire()
                await trio.sleep_forever()  # We are leaving, so it is for the next worker.
            elif not await store.read(lambda tables: tables.state.finished):
                await self._keep_running(follower)
        finally:
            follower.elsewhere = follower.shared
            store.frontier.changed.fire()

    async def _keep_running(self, follower: Consumer) -> None:
        crawl, context = self._crawl, follower.context
        failures, stuck_at = 0, -1
        while True:
            await context.load()
            try:
                # A new actor's place is kept from the start, so that it outlasts a --fresh.
                await context.save()
                await follower.run(context)
                await context.leave()
                return
            except Exception as error:
                if isinstance(error, CrawlkitError) and not isinstance(error, FetchError):
                    # It names something that the user must mend, which no restart will.
                    raise CrawlkitError(f"{follower.label} stopped. {error}") from None
                failures = failures + 1 if context.position <= stuck_at else 1
                stuck_at = max(stuck_at, context.position)
                if failures >= MAX_ACTOR_FAILURES:
                    raise wrap_user_error(
                        f"{follower.label}, for the {failures}th time,", error
                    ) from error
                shown = {"traceback": user_traceback(error)} if failures == 1 else {}
                crawl.log.warning(f"{follower.label} restarts", cause=describe(error), **shown)
            finally:
                with trio.CancelScope(shield=True):
                    await context.save_finished_work()
            await trio.sleep(health.backoff(crawl.settings, failures, health.MAX_PROBE_DELAY))

    async def _tell_of_errors(self, context: Context) -> None:
        crawl = self._crawl
        context.position = max(context.position, context.job.first_seq)
        async for event in context.events(RequestFailed):
            raised = crawl.raised.pop(event.queued.id, None)
            if not isinstance(raised, Exception):
                raised = FetchError(event.cause, retryable=False, status=event.status)
            try:
                await crawl.spider.on_error(crawl.steps.request(event.queued.spec), raised)
            except Exception as error:
                crawl.log.warning("on_error raised", url=event.url, traceback=user_traceback(error))
