"""The one way to extend a crawl."""

from contextvars import ContextVar
from functools import cached_property
from typing import Any

import attrs

from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.net.session import Session
from crawlkit.spider.context import Context
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response
from crawlkit.spider.stats import Stats

# The page whose items the current task is passing through `on_item`.
item_source: ContextVar[Response | None] = ContextVar("item_source")


@attrs.frozen(kw_only=True)
class RunPause:
    """Why a process has paused its run."""

    reason: str  # Such as "outage", "error", "signal" or "max_pages".
    message: str  # The error that the user is shown, if there is one, with secrets redacted.
    stats: Stats
    spider_name: str
    at: float  # Seconds since 1970.


class SessionManager:
    """Holds the sessions by name. Any other name is a plain HTTP session with its own cookies."""

    def __init__(self) -> None:
        self.sessions: dict[str, Session] = {}

    def add(self, sid: str, session: Session | str, *, default: bool = False) -> None:
        """Name a session. `session` may be the name of an installed kind, such as "browser".

        With `default`, requests that name no `sid` use it too.
        """
        if isinstance(session, str):
            session = _installed(session)
        if not isinstance(session, Session):
            raise UsageError(
                f"The session {sid!r} must be an instance of Session, not {session!r}."
            )
        self.sessions["" if sid == "default" else sid] = session
        if default:
            self.sessions[""] = session


class Plugin:
    """Define any of these. A step returns what it was given, changed or not, or raises `Drop`."""

    # Set this if the steps await trio. They then stay on trio under `event_loop = "asyncio"`.
    steps_use_trio: bool = False
    # Set this to have an incremental job log an ItemUnchanged, for this plugin's actor, for each
    # item that it finds again and so does not deliver.
    follows_unchanged_items: bool = False
    # Set this to give the actor a later run's items only once they are published, as a database is.
    waits_for_verdict: bool = False

    @cached_property
    def name(self) -> str:
        """The name that its actor's cursor and state are kept under. A subclass may set it."""
        return type(self).__name__

    def current_response(self) -> Response:
        """The page that the item came from. Call it inside `on_item`."""
        response = item_source.get(None)
        if response is None:
            raise CrawlkitError(
                "current_response() works only inside on_item, and for an item that has a page."
            )
        return response

    def configure_sessions(self, manager: SessionManager) -> None:
        """Add the kinds of session that this plugin's requests use."""

    async def open(self, spider: Any) -> None:
        """Called before the spider's `on_start`, each time a process begins."""

    async def close(self) -> None:
        """Called however the crawl stops, short of a kill."""

    async def on_run_paused(self, pause: RunPause) -> None:
        """Called before `close` if the run is left unfinished, unless the process is killed."""

    async def on_request(self, request: Request) -> Request:
        """Called before each fetch, with retries and redirects."""
        return request

    async def on_response(self, response: Response) -> Response:
        """Called with each page, before its callback."""
        return response

    async def on_item(self, item: dict[str, Any]) -> Any:
        """Called with each item, before it is committed."""
        return item

    async def run(self, context: Context) -> None:
        """An actor that reads the log, and so sees only what has been committed."""


def defines(instance: object, base: type, method: str) -> bool:
    """Whether the instance overrides this method of `base`. If not, it need not be called."""
    return getattr(getattr(instance, method), "__func__", None) is not getattr(base, method)


def _installed(kind: str) -> Session:
    """A new session of the kind that a package has registered under this name."""
    from importlib.metadata import entry_points

    entries = entry_points(group="crawlkit.sessions")
    if kind not in entries.names:
        raise UsageError(f"There is no session kind {kind!r}. Installed: {sorted(entries.names)}.")
    session: Session = entries[kind].load()()
    return session
