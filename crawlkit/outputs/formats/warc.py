"""`.warc` and `.warc.gz`: the stored pages, as an archive in WARC 1.1 (ISO 28500).

An archive is made to be passed on. So it has no credentials or cookies, no request bodies, and
none of the answers to `self.fetch`, which are often logins and tokens.
"""

import datetime
import io
import re
from collections.abc import AsyncIterator, Mapping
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
from crawlkit.text.redaction import MASK, is_secret_name, is_secret_parameter, spellings
from crawlkit.version import VERSION
from crawlkit.web.headers import RawHeaders

require("warcio", extra="warc", purpose="A WARC file")

from warcio.statusandheaders import StatusAndHeaders  # noqa: E402
from warcio.warcwriter import WARCWriter  # noqa: E402

# A spider's own header may be a credential under any name, so only these are written.
_REQUEST_HEADERS = {"accept", "accept-language", "referer", "user-agent"}
# A body is stored decoded, so the headers that describe it on the wire would be false.
_WIRE_HEADERS = {"content-encoding", "content-length", "transfer-encoding"}
# A URL that is another's parameter, as in ?next=, is percent-encoded once more for each level.
_ENCODED = "%(?:25){0,4}"
_USER_AND_PASSWORD = re.compile(r"(?<=//)[^\s/?#<>\"]*@")
_ENCODED_LOGIN = re.compile(
    rf"({_ENCODED}2F{_ENCODED}2F)(?:(?!{_ENCODED}2F)[\w.~%-]){{1,500}}{_ENCODED}40", re.IGNORECASE
)
# What comes before a parameter's name. JSON, as in Report-To, may spell an ampersand \u0026.
_SEPARATOR = rf"[?&;#]|{_ENCODED}(?:3[FfBb]|2[63])|\\u0026"
# A header may also have name=value as a word of its own. name=(...) is a Permissions-Policy.
_WORD_START = r"(?:^| )(?=[\w-]+=(?!\())"
_NAME = re.compile(
    rf'({_SEPARATOR}|{_WORD_START})((?:(?!{_SEPARATOR})[^=\s]){{1,200}}?)(?:=|{_ENCODED}3[Dd])"?'
)
_VALUE = re.compile(r'[^\s&#<>"]+')
_PATH_VALUE = re.compile(r'[^\s&#<>"?]+')  # As in /item;jsessionid=VALUE?id=7.
# A shorter value of a secret argument could be an ordinary part of a URL.
_MIN_SECRET_LENGTH = 8
_PRINTABLE_ASCII = bytes(range(0x20, 0x7F))


class _Masker:
    """Masks the secrets in one archive's URLs, so that URLs which differed still do.

    A parameter's first value becomes `***`, its second `***2`, and so on. `redact` would also mask
    long ids in a path, which an archive needs to tell its pages apart.
    """

    def __init__(self, arguments: Mapping[str, str]) -> None:
        # A spider may put one of these in a path, or under a name that gives nothing away.
        self._secret_arguments = [
            spelling
            for name, value in arguments.items()
            if is_secret_name(name) and len(value) >= _MIN_SECRET_LENGTH
            for spelling in spellings(value)
        ]
        self._numbers: dict[str, dict[str, int]] = {}  # By name and value.

    def mask(self, text: str) -> str:
        """Return a URL, or a header that holds some, without passwords and secret parameters."""
        text = _ENCODED_LOGIN.sub(r"\1", _USER_AND_PASSWORD.sub("", text))
        pieces, copied_to = [], 0
        for parameter in _NAME.finditer(text):
            if parameter.start() < copied_to:
                continue  # It is part of a value that has been masked.
            separator, name = parameter[1], unquote(parameter[2])
            value = (_PATH_VALUE if separator == ";" else _VALUE).match(text, parameter.end())
            if value and is_secret_parameter(name, value[0]):
                pieces += [text[copied_to : value.start()], self._mask_for(name, value[0])]
                copied_to = value.end()
        text = "".join(pieces) + text[copied_to:]
        for secret in self._secret_arguments:
            if secret in text:
                text = text.replace(secret, self._mask_for("", secret))
        return text

    def headers(self, headers: RawHeaders) -> list[tuple[str, str]]:
        """Return headers as ASCII text. Any of them may hold a URL, as `Link` and `Refresh` do."""
        return [(_ascii(name), self.mask(_ascii(value))) for name, value in headers]

    def _mask_for(self, name: str, value: str) -> str:
        numbers = self._numbers.setdefault(name, {})
        number = numbers.setdefault(value, len(numbers) + 1)
        return MASK if number == 1 else f"{MASK}{number}"


class WarcFormat(FileFormat):
    """A response record and a request record for each page, after one `warcinfo` record."""

    holds_items = False

    def __init__(self, *, gzip: bool = False) -> None:
        self._gzip = gzip

    async def read_log(self, context: Context, after: int, until: int) -> AsyncIterator[list[Item]]:
        """Yield a row for each page, with its `page`, its `time`, and its `body` or None."""
        self._masker = _Masker(context.job.invocation.arguments)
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
                    _write_exchange(writer, self._masker, row["page"], row["body"], row["time"])
        return layout

    def summary_notes(self, layout: Layout) -> list[str]:
        note = f"wrote {plural(layout['pages'], 'page')}."
        if layout["not_stored"]:
            note += (
                f" The job does not have the body of {plural(layout['not_stored'], 'other')}:"
                " keep_pages was off, or a later run or `compact` removed it."
            )
        return [note]


def _write_exchange(
    writer: Any, masker: _Masker, page: StoredPage, body: bytes, time: float
) -> None:
    url = masker.mask(page.url.partition("#")[0])
    date = datetime.datetime.fromtimestamp(time, datetime.UTC)
    warc_headers = {"WARC-Date": f"{date:%Y-%m-%dT%H:%M:%S.%fZ}"}
    if page.address:
        warc_headers["WARC-IP-Address"] = page.address
    # WARC's readers parse only HTTP/1 messages, so an HTTP/2 exchange is written as one.
    version = "HTTP/1.0" if page.http_version == "HTTP/1.0" else "HTTP/1.1"

    parts = urlsplit(url)
    target = url.removeprefix(f"{parts.scheme}://{parts.netloc}") or "/"
    sent = masker.headers([pair for pair in page.request_headers if _is_standard(pair[0])])
    request_head = StatusAndHeaders(
        f"{page.method} {target} {version}", [("Host", parts.netloc), *sent], is_http_request=True
    )
    request = writer.create_warc_record(
        url, "request", http_headers=request_head, warc_headers_dict=warc_headers
    )

    received = masker.headers([pair for pair in page.headers if _may_archive(pair[0])])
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


def _is_standard(request_header: bytes) -> bool:
    return _ascii(request_header).lower() in _REQUEST_HEADERS


def _may_archive(response_header: bytes) -> bool:
    name = _ascii(response_header).lower()
    return name not in _WIRE_HEADERS and not is_secret_name(name)


def _ascii(data: bytes) -> str:
    """Percent-encode all but printable ASCII, so that a site's text cannot start another line."""
    return quote(data, safe=_PRINTABLE_ASCII)
