"""Responses and failures as plain data, for the way between processes."""

from typing import Any, NamedTuple

from crawlkit.engine.callbacks.collector import CallbackInput
from crawlkit.engine.callbacks.messages import SentError
from crawlkit.model.request import RequestSpec
from crawlkit.spider.failure import RequestFailure
from crawlkit.spider.request import Request, key_of, queued_id_of, request_of, spec_of
from crawlkit.spider.response import Response


class PlainRequest(NamedTuple):
    spec: RequestSpec
    key: bytes
    queued_id: int

    @classmethod
    def of(cls, request: Request) -> "PlainRequest":
        return cls(spec_of(request), key_of(request), queued_id_of(request))

    def restore(self, spider: object) -> Request:
        return request_of(self.spec, self.key, spider, self.queued_id)


class PlainResponse(NamedTuple):
    request: PlainRequest
    arguments: dict[str, Any]

    @classmethod
    def of(cls, response: Response) -> "PlainResponse":
        arguments = {
            "url": response._url.text,
            "status": response.status,
            "raw_headers": response.raw_headers,
            "body": response.body,
            "encoding": response._forced_encoding,
            "truncated": response.truncated,
            "captured": response.captured_replies,
        }
        request = response.request
        if response._meta is not None:  # A plugin's step may have changed it.
            request = request.replace(meta=response.meta)
        return cls(PlainRequest.of(request), arguments)

    def restore(self, spider: object) -> Response:
        return Response(self.request.restore(spider), **self.arguments)


class PlainFailure(NamedTuple):
    request: PlainRequest
    status: int | None
    error: SentError
    response: PlainResponse | None

    @classmethod
    def of(cls, failure: RequestFailure) -> "PlainFailure":
        response = PlainResponse.of(failure.response) if failure.response else None
        request = PlainRequest.of(failure.request)
        return cls(request, failure.status, SentError.of(failure.error), response)

    def restore(self, spider: object) -> RequestFailure:
        return RequestFailure(
            request=self.request.restore(spider),
            status=self.status,
            error=self.error.copy(),
            response=self.response.restore(spider) if self.response else None,
        )


def plain_input(given: CallbackInput) -> PlainResponse | PlainFailure:
    return PlainResponse.of(given) if isinstance(given, Response) else PlainFailure.of(given)
