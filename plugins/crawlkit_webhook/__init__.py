"""Posts batches of items, and then the run's summary, to a URL."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

import httpx

from crawlkit import Context, CrawlkitError, ItemEmitted, Plugin
from crawlkit.extend import (
    Unreachable,
    UsageError,
    parse_url,
    retry_until_reachable,
    to_json,
    until_paused,
)

__all__ = ["Webhook"]


class Webhook(Plugin):
    """A post that is sent twice has the same body and `Idempotency-Key` both times."""

    def __init__(
        self, url: str = "", *, headers: Mapping[str, str] | None = None, batch_size: int = 100
    ) -> None:
        address = parse_url(url or os.environ.get("CRAWLKIT_WEBHOOK_URL", ""))
        if address is None:
            raise UsageError("Give Webhook an http or https URL, or set CRAWLKIT_WEBHOOK_URL.")
        self._url = address.text
        self._shown = address.origin  # A webhook's path is often its password.
        self._headers = {"Content-Type": "application/json", **(headers or {})}
        self._batch_size = batch_size

    async def open(self, spider: Any) -> None:
        self._client = httpx.AsyncClient(headers=self._headers, timeout=spider.settings.timeout)

    async def close(self) -> None:
        await self._client.aclose()

    async def run(self, context: Context) -> None:
        batches = context.batches(ItemEmitted, limit=self._batch_size, repeatable=True)
        with until_paused(context):
            async for batch in batches:
                items = [event.item for event in batch]
                await self._post(context, {"items": items}, batch[0].seq, batch[0].at)
            summary = (await context.stats()).to_dict()
            del summary["elapsed_seconds"]  # It would differ after a restart.
            await self._post(context, {"summary": summary}, summary, context.job.started_at)

    async def _post(self, context: Context, fields: dict[str, Any], *identity: object) -> None:
        body = to_json({"spider": context.spider_name, **fields})
        key = {"Idempotency-Key": hashlib.sha256(to_json(identity)).hexdigest()[:32]}

        async def attempt() -> None:
            try:
                answer = await self._client.post(self._url, content=body, headers=key)
            except httpx.TransportError as error:
                raise Unreachable(type(error).__name__) from None
            status = answer.status_code
            if status >= 500 or status in (408, 409, 429):
                raise Unreachable(f"it answered {status}")
            if not answer.is_success:
                raise CrawlkitError(
                    f"{self._shown} answered {status}. Check the URL, headers and batch_size,"
                    " and run the command again. No item is lost."
                )

        await retry_until_reachable(context, self._shown, attempt)
