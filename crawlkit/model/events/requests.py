"""Events about requests, from their issue to their ending."""

from crawlkit.model.events.base import Event
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.rows import RedirectTarget


class RequestEvent(Event, frozen=True):
    """A step in one request's life. `queued.previous` leads back to the step before."""

    queued: QueuedRequest

    @property
    def url(self) -> str:
        return self.queued.current.url


class RequestIssued(RequestEvent, frozen=True):
    """The request entered the frontier."""


class RequestReopened(RequestEvent, frozen=True):
    """A request that had ended entered the frontier again."""

    failure: int  # The event with which it last ended.
    doubtful: bool = False  # It had not failed.


class PageSpared(RequestEvent, frozen=True):
    """The request was not queued, because its page was last done with the same version."""


class Attempted(RequestEvent, frozen=True):
    """The request left its place in the frontier."""

    sent: float  # When it went out, or 0 if it did not.
    status: int


class Requeued(Attempted, frozen=True):
    """The request went back into the frontier, as `then`."""

    then: QueuedRequest


class RequestRedirected(Requeued, frozen=True):
    """The answer was a redirect, which will be followed."""


class RequestRetried(Requeued, frozen=True):
    """The attempt failed, and there will be another."""

    cause: str


class RequestParked(Requeued, frozen=True):
    """It is out of retries, and fails unless its host turns out to be down."""

    cause: str


class ErrbackQueued(Requeued, frozen=True):
    """It has failed or is missing, and will end when its errback has run."""


class PageDone(Attempted, frozen=True):
    """A callback read the page, and its results were committed."""

    page: StoredPage
    items: int  # Those that were new or changed.
    duplicates: int  # Links to requests that the run already knew.
    unchanged: bool = False  # The server answered 304.
    doubtful: bool = False  # It had the result of a doubtful page, even if that is now believed.
    skipped: bool = False  # `seen()` or `too_old()` said yes to its callback.


class PageMissing(Attempted, frozen=True):
    """The answer was a 404 or 410."""


class RequestDropped(Attempted, frozen=True):
    """The request or its page was discarded on purpose."""

    reason: str
    detail: str = ""


class RequestFailed(Attempted, frozen=True):
    """The request failed, and waits for `retry` or for the next run."""

    cause: str
    traceback: str = ""
    page: StoredPage | None = None
    revoked: bool = False  # It had ended well, but its page proved to be a login form.
    error_type: str = ""  # Of the exception behind it, as "module:qualified.name".
    error_message: str = ""


class PageChecked(Attempted, frozen=True):
    """A page that is no longer linked was asked for, to see whether it is gone."""

    gone: bool


class LinkDropped(Event, frozen=True):
    """A request was refused before it entered the frontier. Recorded once a run for each."""

    url: str
    fingerprint: bytes
    parent: int
    reason: str
    detail: str = ""
    start: bool = False


class LandingNoted(Event, frozen=True):
    """A redirect ended at a page, so that a second one that ends there can be recognised."""

    page: bytes  # A fingerprint.
    landing: RedirectTarget


class PageFetched(Event, frozen=True):
    """An answer to `self.fetch`."""

    fingerprint: bytes
    method: str
    url: str
    page: StoredPage
    requests: int


class ValueStored(Event, frozen=True):
    """A large `meta` or `cb_kwargs`, to which queued requests refer."""

    data: bytes
