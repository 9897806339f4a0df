"""Ends a request as a failure."""

from crawlkit.model.events import RequestFailed
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.results import PermanentFailure
from crawlkit.model.settings import Settings
from crawlkit.rules import id_walks
from crawlkit.rules.transaction import Transaction


def fail(
    txn: Transaction,
    queued: QueuedRequest,
    fault: PermanentFailure,
    settings: Settings,
    sent: float,
    status: int,
) -> None:
    txn.emit(RequestFailed, queued, sent, status, fault.cause, fault.traceback, fault.page)
    id_walks.failed(txn, queued, settings)
