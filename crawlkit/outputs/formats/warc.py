"""`.warc` and `.warc.gz`: the stored pages, as an archive in WARC 1.1 (ISO 28500).

An archive is made to be passed on. So it has no credentials or cookies, no request bodies, and
none of the answers to `self.fetch`, which are often logins and tokens.
"""

import datetime
import io
import re
from collections.abc import AsyncIterator
from http.client import responses as standard_reasons
from typing import Any, BinaryIO
from urllib.parse import quote, unquote, urlsplit

from crawlkit.extras import require
from crawlkit.model.events import PageDone, RequestFailed
from crawlkit.model.pages import StoredPage
from crawlkit.model.values import digest
from crawlkit.outputs.formats.base import FileFormat, ItemBatches, Layout
from crawlkit.outputs.values import Item
from crawlkit.spider.context import MAX_BATCH_BYTES, Context
from crawlkit.store.bodies import Bodies
from crawlkit.text.formatting import plural
from crawlkit.text.redaction import MASK, is_secret_name, redact_app_ids
from crawlkit.version import VERSION
from crawlkit.web.headers import RawHeaders
from crawlkit.web.urls import without_credentials

require("warcio", extra="warc", purpose="A WARC file")

from warcio.statusandheaders import StatusAndHeaders  # noqa: E402
from warcio.warcwriter import WARCWriter  # noqa: E402

# A spider's own header may be a credential under any name, so only these are written.
_REQUEST_HEADERS = {"accept", "accept-language", "referer", "user-agent"}
# A body is stored decoded, so the headers that describe it on the wire would be false.
_WIRE_HEADERS = {"content-encoding", "content-length", "transfer-encoding"}
_SECRET_HEADERS = {"set-cookie", "set-cookie2"}
_URL_HEADERS = {"content-location", "location", "referer"}
_PARAMETER = re.compile(r"(?<=[?&;])([^=?&;#]+)=[^&#]*")
_PRINTABLE_ASCII = bytes(range(0x20, 0x7F))


class WarcFormat(FileFormat):
    """A response record and a request record for each page, after one `warcinfo` record."""

    holds_items = False

    def __init__(self, *, gzip: bool = False) -> None:
        self._gzip = gzip

    async def read_log(self, context: Context, after: int, until: int) -> AsyncIterator[list[Item]]:
        """Yield a row for each page, with its `page`, its `time`, and its `body` or None."""
        bodies = Bodies(context.source.store)
        written: set[bytes] = set()
        async for events in context.history(after, until, PageDone, RequestFailed):
            batch, size = [], 0
            for event in events:
                page = event.page if isinstance(event, (PageDone, RequestFailed)) else None
                if page is None:
                    continue
                # An incremental job meets an unchanged page every night, and any job may fetch a
                # doubtful page twice. Only those are remembered, to save memory.
                if context.job.incremental or (isinstance(event, PageDone) and event.doubtful):
                    version = digest([page.url, page.body])
                    if version in written:
                        continue
                    written.add(version)
                body = await bodies.read(page.body)
                batch.append({"page": page, "time": event.at, "body": body})
                size += len(body or b"")
                if size >= MAX_BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
            if batch:
                yield batch

    def write(self, file: BinaryIO, source: ItemBatches) -> Layout:
        writer = WARCWriter(file, gzip=self._gzip, warc_version="1.1")
        about = {"software": f"crawlkit {VERSION}", "format": "WARC File Format 1.1"}
        writer.write_record(writer.create_warcinfo_record(None, about))
        layout = {"pages": 0, "not_stored": 0}
        for rows in source():
            for row in rows:
                if row["body"] is None:
                    layout["not_stored"] += 1
                else:
                    layout["pages"] += 1
                    _write_exchange(writer, row["page"], row["body"], row["time"])
        return layout

    def summary_notes(self, layout: Layout) -> list[str]:
        note = f"wrote {plural(layout['pages'], 'page')}."
        if layout["not_stored"]:
            note += (
                f" The job does not have the body of {plural(layout['not_stored'], 'other')}:"
                " keep_pages was off, or a later run or `compact` removed it."
            )
        return [note]


def _write_exchange(writer: Any, page: StoredPage, body: bytes, time: float) -> None:
    url = _without_secrets(page.url).partition("#")[0]
    date = datetime.datetime.fromtimestamp(time, datetime.UTC)
    warc_headers = {"WARC-Date": f"{date:%Y-%m-%dT%H:%M:%S.%fZ}"}
    if page.address:
        warc_headers["WARC-IP-Address"] = page.address
    # WARC's readers parse only HTTP/1 messages, so an HTTP/2 exchange is written as one.
    version = "HTTP/1.0" if page.http_version == "HTTP/1.0" else "HTTP/1.1"

    parts = urlsplit(url)
    target = url.removeprefix(f"{parts.scheme}://{parts.netloc}") or "/"
    sent = [pair for pair in _decode(page.request_headers) if pair[0].lower() in _REQUEST_HEADERS]
    request_head = StatusAndHeaders(
        f"{page.method} {target} {version}", [("Host", parts.netloc), *sent], is_http_request=True
    )
    request = writer.create_warc_record(
        url, "request", http_headers=request_head, warc_headers_dict=warc_headers
    )

    received = [pair for pair in _decode(page.headers) if _may_archive(pair[0].lower())]
    reason = _ascii(page.reason.encode()) or standard_reasons.get(page.status, "Unknown")
    response_head = StatusAndHeaders(
        f"{page.status} {reason}", [*received, ("Content-Length", str(len(body)))], protocol=version
    )
    if page.truncated:
        warc_headers["WARC-Truncated"] = "disconnect"
    response = writer.create_warc_record(
        url,
        "response",
        payload=io.BytesIO(body),
        length=len(body),
        http_headers=response_head,
        warc_headers_dict=warc_headers,
    )
    writer.write_request_response_pair(request, response)


def _may_archive(response_header: str) -> bool:
    if response_header in _WIRE_HEADERS or response_header in _SECRET_HEADERS:
        return False
    return not is_secret_name(response_header)


def _decode(headers: RawHeaders) -> list[tuple[str, str]]:
    """Return headers as ASCII text, with no secret in those that hold a URL."""
    decoded = []
    for raw_name, raw_value in headers:
        name, value = _ascii(raw_name), _ascii(raw_value)
        decoded.append((name, _without_secrets(value) if name.lower() in _URL_HEADERS else value))
    return decoded


def _ascii(data: bytes) -> str:
    """Percent-encode all but printable ASCII, so that a site's text cannot start another line."""
    return quote(data, safe=_PRINTABLE_ASCII)


def _without_secrets(url: str) -> str:
    """Remove a URL's user and password, and mask parameters such as `api_key`.

    `redact` would also mask long ids in a path, which an archive needs to tell its pages apart.
    """

    def mask(parameter: re.Match[str]) -> str:
        name = parameter[1]
        return f"{name}={MASK}" if is_secret_name(unquote(name)) else parameter[0]

    return _PARAMETER.sub(mask, redact_app_ids(without_credentials(url)))
