"""Runs a project's downloader middlewares around our fetching.

Scrapy calls them around one download. Here the job's log lies between the two halves:
`process_request` runs before each attempt, and `process_response` and `process_exception` run just
before the callback or errback, once our redirects and retries are over.
"""

import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import scrapy
from msgspec.structs import replace
from scrapy import exceptions
from scrapy.core.downloader.handlers.datauri import DataURIDownloadHandler
from scrapy.core.downloader.middleware import DownloaderMiddlewareManager
from scrapy.downloadermiddlewares.redirect import MetaRefreshMiddleware
from scrapy.downloadermiddlewares.retry import RetryMiddleware
from scrapy.http import Headers
from scrapy.http import Response as ScrapyResponse
from scrapy.responsetypes import responsetypes
from scrapy.utils.url import strip_url
from w3lib.url import file_uri_to_path

from crawlkit import Drop, FetchError, Request, RequestFailure, Response, Spider
from crawlkit.extend import Call, Reply, Session
from crawlkit.extend.spiders import (
    BoundedCache,
    RequestSpec,
    failure_from_status,
    fingerprint,
    meta_of,
    request_of,
    sent_spec_of,
    spec_of,
    with_options,
)
from crawlkit_scrapy.crawler import Crawler
from crawlkit_scrapy.requests import LOCAL_SESSION, RequestConverter

# What a download comes to: a response, another request to make in its place, or an error.
Downloaded = ScrapyResponse | scrapy.Request | Exception

_SETTING = "DOWNLOADER_MIDDLEWARES"
_REMEMBERED_REQUESTS = 2000
_THIS_MACHINE = re.compile(r"localhost|127(\.\d+){3}|\[::1\]")
# How our causes of failure begin, and Scrapy's exception for each.
_NETWORK_ERRORS = {
    "timeout": exceptions.DownloadTimeoutError,
    "no such host": exceptions.CannotResolveHostError,
    "connection refused": exceptions.DownloadConnectionRefusedError,
    "the body is larger": exceptions.DownloadCancelledError,
    "more than 20 redirects": exceptions.IgnoreRequest,
}


class LocalSession(Session):
    """Answers the requests that need no network, with the reply in their `meta` or an empty one."""

    async def exchange(self, call: Call) -> Reply:
        if "reply" not in call.meta:
            return Reply(200, [], b"", public=False)
        status, headers, body = call.meta["reply"]
        # A middleware may have fetched it from the web, so its links may not reach private hosts.
        is_public = not _THIS_MACHINE.fullmatch(call.url.hostname)
        return Reply(status, [(name, value) for name, value in headers], body, public=is_public)


class Downloader:
    def __init__(self, crawler: Crawler, owner: Spider) -> None:
        settings = crawler.effective_settings
        self._crawler = crawler
        self._retries = owner.settings.retries
        middlewares = crawler.build_components(middleware_classes(crawler))
        self._before = self._manager(middlewares, "process_request")
        self._after = self._manager(middlewares, "process_response", "process_exception")
        self._changed: BoundedCache[RequestSpec, RequestSpec] = BoundedCache(_REMEMBERED_REQUESTS)
        self._refresh = self._built_in(MetaRefreshMiddleware, "METAREFRESH_ENABLED")
        self._retry = self._built_in(RetryMiddleware, "RETRY_ENABLED")

        retry_codes = map(int, settings.getlist("RETRY_HTTP_CODES"))
        self.requests = RequestConverter(
            crawler,
            owner,
            needs_failures=self._after is not None or not all(map(_is_retried_by_us, retry_codes)),
        )

    def _manager(self, middlewares: tuple[Any, ...], *names: str) -> Any:
        """Return Scrapy's manager for these methods alone, or None if no middleware has any."""
        methods = [
            {name: getattr(middleware, name) for name in names if hasattr(middleware, name)}
            for middleware in middlewares
        ]
        halves = [SimpleNamespace(**each) for each in methods if each]
        return DownloaderMiddlewareManager(*halves, crawler=self._crawler) if halves else None

    def _built_in(self, kind: Any, switch: str) -> Any:
        settings = self._crawler.effective_settings
        if not settings.getbool(switch):
            return None
        middleware = kind(settings)
        middleware.crawler = self._crawler
        return middleware

    async def before_fetch(self, ours: Request) -> Request:
        """Return a request as `process_request` leaves it. Raises what that raises, or Drop."""
        spec = spec_of(ours)
        if self._before is None or spec.sid == LOCAL_SESSION:
            return ours
        request, unanswered = self.requests.to_scrapy(spec), ScrapyResponse(spec.url)

        async def stop_here(request: scrapy.Request) -> ScrapyResponse:
            return unanswered

        result: Downloaded
        try:
            result = await self._before.download_async(stop_here, request)
        except (exceptions.IgnoreRequest, exceptions.CloseSpider) as error:
            if isinstance(error, exceptions.IgnoreRequest) and not spec.errback:
                raise Drop("IgnoreRequest", str(error)) from None
            result = error

        changed = self.requests.spec_for(request)
        # The rest decides how the answer is judged, which has been settled when it was queued.
        changed = replace(changed, sid=spec.sid, depth=spec.depth, variant=spec.variant)
        self._changed.put(spec, changed)
        # An empty answer in place of robots.txt would allow everything.
        if result is not unanswered and not spec.url.endswith("/robots.txt"):
            changed = self._answered(changed, result)
        return request_of(changed, fingerprint(changed))

    def _answered(self, spec: RequestSpec, result: Downloaded) -> RequestSpec:
        """Return a request that is not sent, but carries a middleware's result to `after_fetch`."""
        meta = meta_of(spec)
        if isinstance(result, ScrapyResponse):
            headers = [(name.lower(), v) for name, values in result.headers.items() for v in values]
            meta["reply"] = (result.status, headers, result.body)
        meta["result"] = self.requests.pickle(result, "What process_request returned")
        return replace(with_options(spec, {"meta": meta}), sid=LOCAL_SESSION)

    def sent_for(self, given: Response | RequestFailure) -> RequestSpec:
        """Return the request that was sent last. A job keeps no failed attempt's, so we do."""
        sent = sent_spec_of(given.request)
        if isinstance(given, RequestFailure):
            return self._changed.get(sent) or sent
        return sent

    async def after_fetch(
        self, request: scrapy.Request, sent: RequestSpec, given: Response | RequestFailure
    ) -> Downloaded:
        """Return what Scrapy's downloader would have made of our answer to a request."""
        self.requests.add_default_headers(request)
        was_retried = False
        result: Downloaded
        if isinstance(given, RequestFailure):
            page = given.response
            result = response_for(request, page) if page else _scrapy_error(given.error)
            was_retried = page is None or _is_retried_by_us(page.status)
        elif sent.sid == LOCAL_SESSION:
            result = await self._local_result(request, sent)
        else:
            result = response_for(request, given)

        try:
            if was_retried:  # So that a project's own retry middleware does not begin again.
                request.meta["retry_times"] = request.meta.get("retry_times", 0) + self._retries
            elif isinstance(result, ScrapyResponse):
                result = self._retry_or_refresh(request, result)
            if self._after is not None and not isinstance(result, scrapy.Request):
                result = await self._after.download_async(_delivery_of(result), request)
        except Exception as error:
            return error
        if isinstance(result, ScrapyResponse) and result.request is None:
            result.request = request
        return result

    def _retry_or_refresh(self, request: scrapy.Request, response: ScrapyResponse) -> Any:
        """Retry a status that we have not, such as a handled one, or follow a meta refresh."""
        if self._retry and response.status in self._retry.retry_http_codes:
            return self._retry.process_response(request, response)
        if self._refresh and (b"efresh" in response.body or b"EFRESH" in response.body):
            return self._refresh.process_response(request, response)
        return response

    async def _local_result(self, request: scrapy.Request, sent: RequestSpec) -> Downloaded:
        if pickled := meta_of(sent).get("result"):
            result: Downloaded = self.requests.unpickle(pickled)
            return result
        if request.url.startswith("data:"):
            return await DataURIDownloadHandler(self._crawler).download_request(request)
        # Scrapy's handler for files needs a thread of the reactor's or of asyncio's.
        path = file_uri_to_path(request.url)
        body = Path(path).read_bytes()
        return responsetypes.from_args(filename=path, body=body)(request.url, body=body)


def middleware_classes(crawler: Crawler) -> list[Any]:
    """Return the project's own, and Scrapy's for HTTP authentication if that has a password."""
    settings = crawler.settings
    has_password = settings["HTTPAUTH_USER"] or settings["HTTPAUTH_PASS"]
    uses_auth = has_password or hasattr(crawler.spider, "http_user")
    return crawler.component_classes(_SETTING, also=("HttpAuthMiddleware",) if uses_auth else ())


def response_for(request: scrapy.Request, page: Response) -> ScrapyResponse:
    values: dict[bytes, list[bytes]] = {}
    for name, value in page.raw_headers:
        values.setdefault(name, []).append(value)
    values.pop(b"content-encoding", None)  # The body has been decompressed.
    headers = Headers(values)
    url = request.url.partition("#")[0]
    if "@" in url:
        url = strip_url(url, strip_default_port=False)  # Without a user and a password.
    kind = responsetypes.from_args(headers=headers, url=url, body=page.body)
    response = kind(url, status=page.status, body=page.body, request=request)
    response.headers = headers
    return response


def _delivery_of(result: ScrapyResponse | Exception) -> Any:
    """Return a download function that only hands over a result."""

    async def download(request: scrapy.Request) -> ScrapyResponse:
        if isinstance(result, Exception):
            raise result
        return result

    return download


def _is_retried_by_us(status: int) -> bool:
    failure = failure_from_status(status, [], 0)
    return failure is not None and failure.retryable


def _scrapy_error(error: BaseException) -> Exception:
    if isinstance(error, Exception) and not isinstance(error, FetchError):
        return error  # A middleware raised it.
    cause = str(error)
    kinds = (kind for words, kind in _NETWORK_ERRORS.items() if cause.startswith(words))
    return next(kinds, exceptions.DownloadFailedError)(cause)
