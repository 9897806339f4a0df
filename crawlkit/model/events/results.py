"""Events about what a request's ending amounts to."""

from crawlkit.model.events.base import Event
from crawlkit.model.page_results import PageResult
from crawlkit.model.verdicts import Doubt


class ResultRecorded(Event, frozen=True):
    """A request has this result in its run, in place of any that it had."""

    result: PageResult


class DoubtSet(Event, frozen=True):
    """A page is doubtful or believed or, with None, is neither any more."""

    page_id: bytes
    doubt: Doubt | None

    @property
    def url(self) -> str:
        return self.doubt.queued.spec.url if self.doubt else ""


class VersionNoted(Event, frozen=True):
    """A link gave a version to a request that was already in the frontier without one."""

    fingerprint: bytes
    version: bytes


class SparingChanged(Event, frozen=True):
    """Spot checks showed that a host's versions and validators lie, or that they no longer do."""

    host: str
    allowed: bool
