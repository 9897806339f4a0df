"""The seam through which `replay` runs the engine on a job's stored answers."""

from typing import Protocol

from crawlkit.model.leases import Lease
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import Outcome
from crawlkit.net.session import Reply


class RecordedWeb(Protocol):
    """Answers requests as they were answered before. The plugins' `on_request` steps still run.

    Requests are given as they were before those steps, which is how a job stores them. Answers are
    final: none is retried, or tested for a ban, a login form or a refresh.
    """

    # Run one callback at a time, in the order of the leases, so that two replays agree.
    in_order: bool

    async def answer(self, lease: Lease) -> Reply | Outcome:
        """Return the page for the request's callback, or else how its attempt ended."""

    async def fetch(self, spec: RequestSpec) -> Reply:
        """Answer `self.fetch`. Raises FetchError if no answer was stored."""

    def note(self, outcome: Outcome) -> Outcome:
        """Be told of each lease's outcome, and return what is to be committed for it."""
