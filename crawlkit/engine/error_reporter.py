"""The log consumer that calls the spider's `on_error`."""

from crawlkit.engine.user_code.errors import RaisedErrors
from crawlkit.engine.user_code.hooks import Hooks
from crawlkit.model.events import RequestFailed
from crawlkit.spider.context import Context
from crawlkit.spider.tracebacks import is_interruption, user_traceback
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import LargeValues


async def report_failures(
    hooks: Hooks, errors: RaisedErrors, store: JobReader, context: Context
) -> None:
    """Call `on_error` for each failure of this run."""
    context.position = max(context.position, context.job.first_seq)
    large_values = LargeValues(store)
    async for event in context.events(RequestFailed):
        spec = await large_values.expand(event.queued.spec)
        try:
            await hooks.on_error(spec, errors.exception_for(event))
        except BaseException as error:
            if is_interruption(error):
                raise
            context.log.warning("on_error raised", url=event.url, traceback=user_traceback(error))
