"""What a caller asks of one process's crawl, and what its background tasks are given."""

import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import attrs
from structlog.typing import FilteringBoundLogger

from crawlkit.engine.actors.seeder import Source
from crawlkit.engine.control import RunControl
from crawlkit.engine.fetching.recorded_fetch import RecordedWeb
from crawlkit.model.rows import Failure
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import Doubt
from crawlkit.net.session import Session
from crawlkit.outputs.output import Output
from crawlkit.rules.runs import StartMode
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.plugin import Plugin
from crawlkit.store.interfaces import JobReader
from crawlkit.supervision.supervisor import Usage

if TYPE_CHECKING:
    import asyncio


@attrs.frozen(kw_only=True)
class RunningCrawl:
    """A crawl as a background task sees it. The task may read the job, and pause the run."""

    spider: SpiderDefinition
    settings: Settings
    store: JobReader
    control: RunControl
    log: FilteringBoundLogger
    failing_outputs: Collection[str] = ()  # It changes as the crawl goes.


@attrs.frozen(kw_only=True)
class RunConfig:
    spider: SpiderDefinition
    log: FilteringBoundLogger
    mode: StartMode = StartMode.CONTINUE
    full: bool = False  # As --full: an incremental job skips no page that it has done before.
    # With StartMode.RETRY: whether to requeue a failed or a doubtful request.
    retried: Callable[[Failure | Doubt], bool] = lambda failure: True
    outputs: Sequence[str] = ()  # As given to -o.
    overwritten: Sequence[str] = ()  # As given to -O.
    attached: Sequence[Output] = ()  # Outputs that the job is not to remember.
    urls: str = ""  # As given to --urls.
    # Tasks that run beside the actors until those stop, such as a progress display.
    background_tasks: Sequence[Callable[[RunningCrawl], Awaitable[None]]] = ()
    # The loop of the asyncio program that is running the crawl, for `event_loop = "asyncio"`.
    asyncio_loop: "asyncio.AbstractEventLoop | None" = None

    # For the job to remember: the text that was given to -s and --plugin, and in place of a file.
    overrides: Mapping[str, str] = attrs.Factory(dict)
    plugin_names: Sequence[str] = ()
    start_url: str = ""

    started: float = attrs.Factory(time.monotonic)  # When the crawl was asked for.
    # One command may take several processes, if a callback crashes one. These span them all.
    usage: Usage = attrs.Factory(Usage)
    restarted: bool = False  # An earlier process of this command has begun or resumed the run.

    # For replay and tests, which run the real engine on something other than the real web.
    settings: Settings | None = None  # In place of the spider's own.
    starts: Source | None = None  # In place of its start requests and sitemaps.
    network: Session | None = None  # In place of every session.
    recorded: RecordedWeb | None = None  # In place of all fetching.
    plugins: Sequence[Plugin] | None = None  # In place of the spider's.
    # False turns off plugins' actors, `on_error` and every output but the attached ones.
    side_effects: bool = True
    # False shows a ban's page as it is, without asking `is_blocked`.
    inspects_answers: bool = True
    calls_on_close: bool = True  # False for the shell, whose next fetch needs what was opened.
    on_exception: Callable[[BaseException], None] | None = None  # Told what callbacks raise.
