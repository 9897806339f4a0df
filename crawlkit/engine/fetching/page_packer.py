"""Turns an exchange into what the job stores of it."""

from crawlkit.engine.fetching.client import FetchResult
from crawlkit.engine.messages import PackedPage
from crawlkit.model.pages import StoredPage, page_key
from crawlkit.model.results import StoredBody
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.store.codec import Codec
from crawlkit.text.redaction import is_secret_name
from crawlkit.web.headers import RawHeaders

# A gzip stream's header may hold the time, so a body's key leaves it out.
_GZIP_HEADER_BYTES = 10


class PagePacker:
    def __init__(self, settings: Settings, job: JobState, *, store_keeps_pages: bool) -> None:
        self._job = job
        self._codec = Codec()
        if settings.keep_pages is None:
            # A job with a Bloom filter keeps no row for a page, so it could not find its body.
            self._keeps_bodies = store_keeps_pages and not job.run_filter
        else:
            self._keeps_bodies = settings.keep_pages

    def pack(self, result: FetchResult, url: str, *, needs_body: bool = False) -> PackedPage:
        """Return an answer's record, with its compressed bodies if those are kept or needed."""
        reply = result.reply
        keep = self._keeps_bodies or needs_body
        body = self._compress(reply.body, reply.gzipped_body) if keep else None
        captured, captured_bodies = [], []
        for answer in reply.captured if keep else ():
            key, _ = stored = self._compress(answer.body)
            captured_bodies.append(stored)
            size, method = len(answer.body), answer.method
            captured.append(
                StoredPage(answer.url, answer.status, answer.headers, key, size, method=method)
            )
        page = StoredPage(
            url=url,
            status=reply.status,
            headers=reply.headers,
            body=body[0] if body else b"",
            size=len(reply.body),
            truncated=reply.truncated,
            captured=tuple(captured),
            method=result.spec.method,
            request_headers=_without_secrets(result.request_headers) if keep else [],
            http_version=reply.http_version,
            reason=reply.reason,
            address=reply.peer_address,
        )
        return PackedPage(page, body, captured_bodies)

    def _compress(self, body: bytes, gzipped: bytes = b"") -> StoredBody:
        """Return a body as it is stored. One that came gzipped is not compressed again."""
        if gzipped:
            return page_key(gzipped[_GZIP_HEADER_BYTES:], self._job), gzipped
        compressed = self._codec.compress(body)
        return page_key(compressed, self._job), compressed


def _without_secrets(headers: RawHeaders) -> RawHeaders:
    return [pair for pair in headers if not is_secret_name(pair[0].decode("latin-1"))]
