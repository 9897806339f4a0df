"""What today's code made of each page version, gathered from the replay's own crawl."""

import enum
from collections.abc import Sequence
from typing import Any

import attrs

from crawlkit.model.pages import StoredPage
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import CallbackResult, CandidateRequest, Parsed
from crawlkit.model.rows import PreparedItem
from crawlkit.model.schema import Rows
from crawlkit.replay.scratch_tables import ScratchTable
from crawlkit.rules.fetching import scope
from crawlkit.web.record import Record


class ReplayStatus(enum.IntEnum):
    """How replaying a version ended. One that went to several callbacks has the worst status."""

    DONE = 1
    LACKS_FETCH = 2  # Its callback asked `self.fetch` for a page that is not stored.
    RAISED = 3
    OLD_DESIGN = 4  # See redesigns.py.


class ReplayedPage(Record, frozen=True):
    """What the spider gave for one version."""

    status: ReplayStatus = ReplayStatus.DONE
    items: list[PreparedItem] = []
    dropped_items: list[str] = []  # The reason for each.
    link_count: int = 0  # Its fetchable requests and its id walks.
    # Its links to pages that the job has never fetched, if they are to be queued.
    new_links: list[tuple[RequestSpec, bytes]] = []
    begins_walk: bool = False
    gave_reason: bool = False  # It raised Drop, or was told that something is seen or too old.

    @classmethod
    def of(cls, result: CallbackResult, new_links: Sequence[CandidateRequest]) -> "ReplayedPage":
        unfetchable = [link for link in result.links if _is_unfetchable(link)]
        return cls(
            items=list(result.items),
            dropped_items=list(result.dropped_items),
            link_count=len(result.links) - len(unfetchable) + result.duplicates + len(result.walks),
            new_links=[(link.spec, link.fingerprint) for link in new_links],
            begins_walk=bool(result.walks),
            gave_reason=isinstance(result, Parsed) and result.skipped,
        )

    def __add__(self, other: "ReplayedPage") -> "ReplayedPage":
        return ReplayedPage(
            status=max(self.status, other.status),
            items=self.items + other.items,
            dropped_items=self.dropped_items + other.dropped_items,
            link_count=self.link_count + other.link_count,
            new_links=self.new_links + other.new_links,
            begins_walk=self.begins_walk or other.begins_walk,
            gave_reason=self.gave_reason or other.gave_reason,
        )

    def as_parsed(self, page: StoredPage) -> Parsed:
        """The result as the rules assess it. They need to know only that there were requests."""
        return Parsed(
            page=page,
            public=False,
            unchanged=False,
            items=self.items,
            dropped_items=self.dropped_items,
            duplicates=self.link_count,
            skipped=self.gave_reason,
        )


def _is_unfetchable(link: CandidateRequest) -> bool:
    return link.drop_reason is not None and link.drop_reason.reason == scope.UNFETCHABLE


@attrs.define
class Examples:
    """How often something happened, and the first few times: each a URL, with a cause or value."""

    limit: int = 5
    count: int = 0
    first: list[tuple[str, Any]] = attrs.Factory(list)

    def add(self, url: str, detail: object = "") -> None:
        self.count += 1
        if len(self.first) < self.limit:
            self.first.append((url, detail))


class Findings:
    """The results of a replay's crawl."""

    def __init__(self, rows: Rows) -> None:
        self.results = ScratchTable(rows, "results", ReplayedPage)  # By the version's seq.
        self.replayed = 0
        self.not_stored = Examples()
        self.raised = Examples()
        self.old_design = Examples()
        # When links are not followed: every request that the pages yielded.
        self.links: list[CandidateRequest] = []

    def add(self, version_seq: int, result: ReplayedPage) -> None:
        earlier = self.results.get(version_seq)
        self.results[version_seq] = earlier + result if earlier else result
        self.replayed += 1
