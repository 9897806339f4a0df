"""What a spider's author defines, and what the running crawl offers in return."""

import inspect
import os
import re
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import contextmanager
from typing import Any, Protocol, Self, TypeVar

import attrs
import structlog

from crawlkit.model.errors import CrawlkitError
from crawlkit.model.settings import Settings
from crawlkit.spider.arguments import Published
from crawlkit.spider.logs import loading_log, make_log
from crawlkit.spider.plugin import Plugin, SessionManager
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response
from crawlkit.spider.settings import COMMON_NAMES, SETTING_NAMES, settings_of
from crawlkit.spider.sitemaps import sitemap_requests
from crawlkit.text.redaction import make_redactor

T = TypeVar("T")

_LOGIN_HOOKS = ("authenticate", "is_logged_out")


class Running(Protocol):
    """The crawl, as its spider sees it."""

    @property
    def log(self) -> structlog.typing.FilteringBoundLogger: ...

    async def fetch(self, request: Request) -> Response: ...

    async def seen(self, request: Request) -> bool: ...

    def too_old(self, published: Published) -> bool: ...

    def pause(self) -> None: ...

    def iterate(self, generator: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        """From trio, read a generator that must run on the spider's event loop."""


class SpiderDefinition:
    """Settings are class attributes. Keyword arguments become attributes of the instance."""

    name: str = ""
    start_urls: Iterable[str] = ()
    sitemap_urls: Iterable[str | Request] = ()
    plugins: Sequence[Plugin] = ()
    crawldir: str | os.PathLike[str] | None = None

    # What the constructor was given, and the part of it that names the job.
    _constructor_arguments: dict[str, Any]
    _arguments: dict[str, Any]
    _running: Running | None = None
    # An adapter sets these two. The first holds the classes of the user's that it runs.
    _adapted_classes: Sequence[type] = ()
    _is_closed = False  # The run that it has paused is not to be resumed.

    def __new__(cls, *positional: Any, **arguments: Any) -> Self:
        # Noted here because they name the job, and a subclass's __init__ may not pass them on.
        spider = super().__new__(cls)
        if cls.__init__ is not SpiderDefinition.__init__:
            arguments.update((str(n), value) for n, value in enumerate(positional))
        names = arguments.keys() - SETTING_NAMES - {"crawldir", "plugins"}
        spider._constructor_arguments = arguments
        spider._arguments = {name: arguments[name] for name in names}
        return spider

    def __init__(self, crawldir: str | os.PathLike[str] | None = None, **arguments: Any) -> None:
        if crawldir is not None:
            self.crawldir = crawldir
        for name, value in arguments.items():
            if _is_reserved(type(self), name):
                raise CrawlkitError(f"The argument {name!r} would hide the spider's own {name}.")
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        """The default of a setting that the spider does not set."""
        if name == "headers":  # Kept, so that a hook can write `self.headers[name] = value`.
            return vars(self).setdefault("headers", {})
        # Not for a common name: `getattr(self, "max_items", 100)` must give the spider's default.
        if name in SETTING_NAMES and name not in COMMON_NAMES:
            return getattr(Settings(), name)
        return object.__getattribute__(self, name)

    # A subclass may write these two as any kind of function, so their results are typed Any.

    async def start_requests(self) -> Any:
        """Yield the first requests. After a restart it is read again only if it had not ended."""
        for url in self.start_urls:
            yield url if isinstance(url, Request) else Request(url)

    async def parse(self, response: Response) -> Any:
        """The default callback. It yields items and requests."""
        raise NotImplementedError(f"{type(self).__name__} needs `def parse(self, response)`")
        yield

    async def parse_sitemap(self, response: Response) -> AsyncIterator[Request]:
        """The callback of `sitemap_urls`, and of the sitemaps that those lead to."""
        for request, is_sitemap in sitemap_requests(response, self.settings):
            wanted = request if is_sitemap else await self.on_sitemap_entry(request)
            if wanted:
                yield wanted

    async def on_sitemap_entry(self, request: Request) -> Request | None:
        """Return the request for a page that a sitemap lists, changed or not, or None to skip."""
        return request

    def configure_sessions(self, manager: SessionManager) -> None:
        """Name sessions of other kinds with `manager.add`."""

    async def on_start(self, resuming: bool = False) -> None:
        """Called once in each process, before any other request."""

    async def authenticate(self) -> None:
        """Log in. It runs after `on_start`, and again whenever `is_logged_out` says so."""

    async def is_logged_out(self, response: Response) -> bool:
        """Whether the login has expired. Only a spider that has `authenticate` is asked."""
        return response.status == 401

    async def on_close(self) -> None:
        """Called when the run has finished or paused."""

    async def on_error(self, request: Request, error: Exception) -> None:
        """Called once a request's failure has been committed."""

    async def on_scraped_item(self, item: dict[str, Any]) -> Any:
        """Return the item, changed or not, or None to drop it."""
        return item

    async def is_blocked(self, response: Response) -> bool:
        """Whether this is a ban or a challenge in place of the page. Those are retried."""
        return False

    async def retry_blocked_request(self, request: Request, response: Response) -> Request:
        """The request to send in place of one that was blocked, or met a 403 or a 429."""
        return request

    async def fetch(self, request: Request | str) -> Response:
        """Fetch now. It is paced and retried, but not deduplicated. Raises FetchError."""
        return await self._crawl("fetch").fetch(_as_request(request))

    def seen(self, request: Request | str) -> "MustAwait":
        """Whether an earlier run of this incremental job did it. Use it with `await`."""
        return MustAwait(self._crawl("seen").seen(_as_request(request)))

    def too_old(self, request_or_date: Request | Published) -> bool:
        """Whether it was published before `max_age`. A date that cannot be read was not."""
        if isinstance(request_or_date, Request):
            return self._crawl("too_old").too_old(request_or_date.published)
        return self._crawl("too_old").too_old(request_or_date)

    def pause(self) -> None:
        """Let the requests in flight finish, then stop. It may be called from any thread."""
        self._crawl("pause").pause()

    @property
    def settings(self) -> Settings:
        """Every setting, checked and in its final units."""
        return settings_of(self)

    @property
    def logger(self) -> structlog.typing.FilteringBoundLogger:
        """A structlog logger that writes where the crawl's own messages go."""
        if self._running is not None:
            return self._running.log
        return loading_log.get() or make_log(hide=make_redactor(job_arguments(self)))

    def _crawl(self, wanted: str) -> Running:
        if self._running is None:
            raise CrawlkitError(f"self.{wanted} works only while the spider is running.")
        return self._running


class MustAwait:
    """The result of `seen()`, which raises if it is tested without `await`.

    A bare coroutine is always true, so `if self.seen(...)` would silently skip every page.
    """

    def __init__(self, question: Coroutine[Any, Any, bool]) -> None:
        self._question = question

    def __await__(self) -> Generator[Any, None, bool]:
        return self._question.__await__()

    def __bool__(self) -> bool:
        self._question.close()
        raise TypeError("seen() needs await: write `await self.seen(...)`.")

    def __eq__(self, other: object) -> bool:
        return bool(self)


def _is_reserved(kind: type[SpiderDefinition], name: str) -> bool:
    """Whether an argument of this name would hide a method or property that the crawl needs."""
    member = getattr(kind, name, None)
    if name in _LOGIN_HOOKS and member is getattr(SpiderDefinition, name):
        return False  # A spider with no login may take `-a authenticate=yes`.
    return callable(member) or name in ("logger", "settings")


def _as_request(request: Request | str) -> Request:
    return request if isinstance(request, Request) else Request(request)


@contextmanager
def attach(spider: SpiderDefinition, running: Running) -> Iterator[None]:
    """Make the spider's `fetch`, `seen` and the rest work, for as long as a crawl runs."""
    spider._running = running
    try:
        yield
    finally:
        spider._running = None


def is_running(spider: SpiderDefinition) -> bool:
    return spider._running is not None


def crawl_of(spider: SpiderDefinition) -> Running:
    """What a running spider has been attached to."""
    assert spider._running is not None
    return spider._running


def has_login(spider: SpiderDefinition) -> bool:
    """Whether the spider has the `authenticate` hook.

    Something else of that name, such as a callback that takes a response, is the spider's own.
    """
    method = spider.authenticate
    if getattr(method, "__func__", None) is SpiderDefinition.authenticate:
        return False
    if not inspect.ismethod(method) or not inspect.iscoroutinefunction(inspect.unwrap(method)):
        return False
    try:
        inspect.signature(method).bind()
    except TypeError:
        return False
    return True


def job_arguments(spider: SpiderDefinition, *, with_common_names: bool = False) -> dict[str, str]:
    """The arguments that name the spider's job, as text that is the same in every process.

    So a script and `-a` find one job. `with_common_names` shows what they would be after
    `keep_common_names_as_arguments`.
    """
    arguments = spider._arguments
    if with_common_names:
        arguments = {**arguments, **_given_common_names(spider)}
    return {name: _stable_text(value) for name, value in sorted(arguments.items())}


def keep_common_names_as_arguments(spider: SpiderDefinition) -> None:
    """Take a constructor argument such as `max_items` for the spider's own, and not a setting."""
    spider._arguments.update(_given_common_names(spider))


def _given_common_names(spider: SpiderDefinition) -> dict[str, Any]:
    given = spider._constructor_arguments
    return {name: value for name, value in given.items() if name in COMMON_NAMES}


def _stable_text(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return str(value)
    if isinstance(value, set | frozenset):
        return repr(sorted(map(_stable_text, value)))
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def name_of(spider: SpiderDefinition) -> str:
    """The spider's `name`, or else that of its class in lower case."""
    return str(spider.name or type(spider).__name__.lower())


@attrs.frozen(kw_only=True)
class RequestFailure:
    """A request that will never reach its callback: it met a 404, or has failed for good."""

    request: Request
    status: int | None  # Of the last answer, or None if there was none.
    error: BaseException  # A FetchError, unless a plugin's step raised something else.
    response: Response | None
