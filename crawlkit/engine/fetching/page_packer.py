"""Turns an exchange into what the job stores of it."""

from crawlkit.engine.fetching.client import FetchResult
from crawlkit.engine.messages import PackedPage
from crawlkit.model.pages import StoredPage
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.rules.retention import page_of
from crawlkit.store.bodies import Bodies
from crawlkit.store.interfaces import JobWriter
from crawlkit.text.redaction import is_secret_name
from crawlkit.web.headers import RawHeaders


class PagePacker:
    def __init__(self, settings: Settings, job: JobState, store: JobWriter) -> None:
        self._job = job
        self._store = store
        self._bodies = Bodies(store)
        if settings.keep_pages is None:
            # A job with a Bloom filter keeps no row for a page, so it could not find its body.
            self._keeps_bodies = store.keeps_pages and not job.run_filter
        else:
            self._keeps_bodies = settings.keep_pages

    async def pack(
        self, result: FetchResult, url: str, fingerprint: bytes = b"", *, needs_body: bool = False
    ) -> PackedPage:
        """Return an answer's record, with its compressed bodies if those are kept or needed.

        Given its request's `fingerprint`, bodies are stored as differences from the last answer's.
        """
        reply, job = result.reply, self._job
        keep = self._keeps_bodies or needs_body
        last = await self._last_page(fingerprint) if keep and fingerprint and job.run > 1 else None
        body_key, bodies, captured = b"", [], []
        if keep:
            earlier = last.body if last else b""
            body_key, _ = stored = await self._bodies.pack(
                reply.body, job, gzipped=reply.gzipped_body, earlier=earlier
            )
            bodies.append(stored)
        last_captured = {page.url: page.body for page in last.captured} if last else {}
        for answer in reply.captured if keep else ():
            earlier = last_captured.get(answer.url, b"")
            key, _ = stored = await self._bodies.pack(answer.body, job, earlier=earlier)
            bodies.append(stored)
            size, method = len(answer.body), answer.method
            captured.append(
                StoredPage(answer.url, answer.status, answer.headers, key, size, method=method)
            )
        page = StoredPage(
            url=url,
            status=reply.status,
            headers=reply.headers,
            body=body_key,
            size=len(reply.body),
            truncated=reply.truncated,
            captured=tuple(captured),
            method=result.spec.method,
            request_headers=_without_secrets(result.request_headers) if keep else [],
            http_version=reply.http_version,
            reason=reply.reason,
            address=reply.peer_address,
        )
        return PackedPage(page, bodies)

    async def _last_page(self, fingerprint: bytes) -> StoredPage | None:
        seen = await self._store.read(lambda tables: tables.seen_entry(fingerprint))
        seq = max(seen.done, seen.fetched)
        event = await self._store.event(seq) if seq else None
        return page_of(event) if event else None


def _without_secrets(headers: RawHeaders) -> RawHeaders:
    return [pair for pair in headers if not is_secret_name(pair[0].decode("latin-1"))]
