"""An actor that posts what a run publishes, and then its summary."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import trio

from crawlkit import Context, Event, ItemEmitted, ItemRemoved, Plugin, RunJudged, RunPause, Stats
from crawlkit.extend import Unreachable, UsageError, retry_until_reachable, to_json, until_paused
from crawlkit.extend.sessions import parse_url
from crawlkit_webhook.endpoint import Endpoint

# The other pauses, by a signal or a limit, are ones that the user asked for.
_REPORTED_PAUSES = ("outage", "error")
# An outage is no error, so it comes with no message of its own.
_OUTAGE_MESSAGE = "The run waited for longer than outage_wait. Run the same command to continue."
# The process is about to exit, so a pause is posted only for this long.
_PAUSE_RETRY_SECONDS = 5.0
_PAUSE_RETRY_DELAY = 1.0


class Webhook(Plugin):
    """Posts batches of items, unless `items` is False, and each run's summary or pause.

    A post that is sent twice has the same body and `Idempotency-Key` both times.
    """

    steps_use_trio = True
    waits_for_verdict = True

    def __init__(
        self,
        url: str = "",
        *,
        headers: Mapping[str, str] | None = None,
        batch_size: int = 100,
        items: bool = True,
    ) -> None:
        address = parse_url(url or os.environ.get("CRAWLKIT_WEBHOOK_URL", ""))
        if address is None:
            raise UsageError("Give Webhook an http or https URL, or set CRAWLKIT_WEBHOOK_URL.")
        self._endpoint = Endpoint(address, headers or {})
        self._batch_size = batch_size
        self._kinds: tuple[type[Event], ...] = (RunJudged,)
        if items:
            self._kinds += (ItemEmitted, ItemRemoved)

    async def open(self, spider: Any) -> None:
        self._outage_wait = spider.settings.outage_wait
        await self._endpoint.open(spider.settings)

    async def close(self) -> None:
        await self._endpoint.close()

    async def run(self, context: Context) -> None:
        batches = context.batches(*self._kinds, limit=self._batch_size, repeatable=True)
        with until_paused(context):
            async for batch in batches:
                # One post for each stretch of one kind, so a removal and a return stay in order.
                for _, events in groupby(batch, key=type):
                    await self._handle(context, list(events))
            summary = _summary(await context.stats(), completed=True) | context.state
            await self._post(context, {"summary": summary}, (summary, context.job.started_at))

    async def on_run_paused(self, pause: RunPause) -> None:
        """Posts a pause by an outage or an error, trying for a few seconds."""
        if pause.reason not in _REPORTED_PAUSES:
            return None
        paused = {"reason": pause.reason, "message": pause.message or _OUTAGE_MESSAGE}
        summary = _summary(pause.stats, completed=False)
        body = to_json({"spider": pause.spider_name, "paused": paused, "summary": summary})
        give_up_at = trio.current_time() + min(_PAUSE_RETRY_SECONDS, self._outage_wait)
        if self._endpoint.not_before > give_up_at:
            return None  # Its Retry-After is what paused the run.
        next_try = self._endpoint.not_before
        while True:
            await trio.sleep_until(next_try)
            try:
                return await self._endpoint.post(body, _idempotency_key((paused, pause.at)))
            except Unreachable as error:
                next_try = trio.current_time() + max(_PAUSE_RETRY_DELAY, error.retry_after)
                if next_try > give_up_at:
                    raise

    async def _handle(self, context: Context, events: Sequence[Event]) -> None:
        """Posts items or removals, or notes a verdict for the summary. All are of one kind."""
        first, last = events[0], events[-1]
        if isinstance(last, RunJudged):
            verdict = last.verdict
            problems = [] if verdict.accepted else verdict.problem_texts
            context.state.update(accepted=verdict.accepted, problems=problems)
            return
        items = [event.item for event in events if isinstance(event, ItemEmitted | ItemRemoved)]
        # A receiver can tell a batch from a summary by `items`, so a removal has that list too.
        fields = (
            {"items": [], "removed": items} if isinstance(first, ItemRemoved) else {"items": items}
        )
        await self._post(context, fields, (first.seq, first.at))

    async def _post(self, context: Context, fields: dict[str, Any], identity: object) -> None:
        """Posts until it works, for up to `outage_wait`. `identity` is the same for a repeat."""
        body = to_json({"spider": context.spider_name, **fields})
        attempt = partial(self._endpoint.post, body, _idempotency_key(identity))
        await retry_until_reachable(context, self._endpoint.name, attempt)


def _summary(stats: Stats, *, completed: bool) -> dict[str, Any]:
    """A run's counts, as they stand before any verdict."""
    counts = stats.to_dict()
    del counts["elapsed_seconds"]  # It would differ in a repeat after a restart.
    return counts | {"completed": completed, "accepted": False, "problems": []}


def _idempotency_key(identity: object) -> str:
    return hashlib.sha256(to_json(identity)).hexdigest()[:32]
