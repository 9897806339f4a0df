"""Turns a response into what the job stores of it."""

from crawlkit.model.pages import StoredPage, page_key
from crawlkit.model.results import StoredBody
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.spider.response import Response
from crawlkit.store.codec import Codec


class PagePacker:
    def __init__(self, settings: Settings, job: JobState, *, store_keeps_pages: bool) -> None:
        self._job = job
        self._codec = Codec()
        if settings.keep_pages is None:
            # A job with a Bloom filter keeps no row for a page, so it could not find its body.
            self._keeps_bodies = store_keeps_pages and not job.run_filter
        else:
            self._keeps_bodies = settings.keep_pages

    def pack(self, response: Response) -> tuple[StoredPage, StoredBody | None]:
        """Return the response's record, and its compressed body if bodies are kept."""
        key, body = b"", None
        if self._keeps_bodies:
            compressed = self._codec.compress(response.body)
            key = page_key(compressed, self._job)
            body = (key, compressed)
        size = len(response.body)
        return StoredPage(response.url, response.status, response.raw_headers, key, size), body
