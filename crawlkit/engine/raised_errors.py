"""Exceptions from the user's code: as failures for the log, and again for `on_error`."""

from collections import OrderedDict
from collections.abc import Callable

from crawlkit.engine.hooks import Hooks
from crawlkit.model.errors import CrawlkitError, FetchError, SpiderError
from crawlkit.model.events import RequestFailed
from crawlkit.model.pages import StoredPage
from crawlkit.model.results import PermanentFailure
from crawlkit.spider.context import Context
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.tracebacks import describe, user_traceback

_KEPT_ERRORS = 100


class RaisedErrors:
    def __init__(self, listener: Callable[[BaseException], None] | None = None) -> None:
        """`listener` is called with each exception, as soon as it has been raised."""
        self._listener = listener
        self._by_request: OrderedDict[int, BaseException] = OrderedDict()

    def record(
        self, request_id: int, error: Exception, page: StoredPage | None = None
    ) -> PermanentFailure:
        """Return the failure of a request for which the user's code raised."""
        raised: BaseException = error
        if isinstance(error, SpiderError) and error.__cause__:
            raised = error.__cause__
        self._by_request[request_id] = raised
        if len(self._by_request) > _KEPT_ERRORS:
            self._by_request.popitem(last=False)
        if self._listener:
            self._listener(raised)
        # Our own errors name their cause and the next step, so a traceback would add nothing.
        explains_itself = isinstance(raised, CrawlkitError) and not isinstance(raised, FetchError)
        traceback = "" if explains_itself else user_traceback(raised)
        return PermanentFailure(describe(error), traceback, page)

    def exception_for(self, event: RequestFailed) -> Exception:
        """Return the exception that `on_error` gets for a failure."""
        raised = self._by_request.pop(event.queued.id, None)
        if isinstance(raised, Exception):
            return raised
        return FetchError(event.cause, retryable=False, status=event.status)


async def report_failures(
    spider: SpiderDefinition, hooks: Hooks, errors: RaisedErrors, context: Context
) -> None:
    """Call `on_error` for each failure of this run. It is the body of a log consumer."""
    context.position = max(context.position, context.job.first_seq)
    async for event in context.events(RequestFailed):
        try:
            await spider.on_error(hooks.request(event.queued.spec), errors.exception_for(event))
        except Exception as error:
            context.log.warning("on_error raised", url=event.url, traceback=user_traceback(error))
