"""Events about doubtful pages."""

from crawlkit.model.events.base import Event
from crawlkit.model.verdicts import Doubt


class PageDoubted(Event, frozen=True):
    """A page had a result that may come from a bad night of its site."""

    doubt: Doubt

    @property
    def url(self) -> str:
        return self.doubt.queued.spec.url

    @property
    def cause(self) -> str:
        return self.doubt.cause


class EmptyPageNoted(Event, frozen=True):
    """A page produced nothing. It becomes doubtful if its callback ever produces something."""

    doubt: Doubt


class PageBelieved(Event, frozen=True):
    """A doubtful page has had the same result in enough accepted runs."""

    url: str
    fingerprint: bytes
    cause: str


class DoubtCleared(Event, frozen=True):
    """A doubtful page has had a normal result or has failed, or is no longer linked."""

    page_id: bytes
    healed: bool = False  # It had a normal result.


class DoubtConfirmed(Event, frozen=True):
    """A doubtful page's result belongs to an accepted run."""

    page_id: bytes
