"""The public names for authors of job stores. The Redis plugin is the worked example.

A store registers a function like its `open_job` under a URL scheme, in the entry-point group
`crawlkit.stores`.
"""

from crawlkit.concurrency import Signal
from crawlkit.frontier.pacing import HostThrottle, Wait, fresh_rules, next_step, take_slot
from crawlkit.model.events import Event, RunFinished, RunPaused, SpiderStarted
from crawlkit.model.leases import Lease, LeaseBatch, LeaseKind
from crawlkit.model.pages import group_of
from crawlkit.model.rows import FORMAT, JobState
from crawlkit.model.schema import BASELINES, FRONTIER, TABLE_NAMES, Pair, Table
from crawlkit.model.settings import Settings
from crawlkit.rules.runs import StartMode
from crawlkit.rules.transaction import Transaction
from crawlkit.store.codec import Codec, Records, Wanted, check_format
from crawlkit.store.interfaces import (
    Coordinator,
    Frontier,
    JobBusy,
    JobReader,
    JobWriter,
    Kinds,
    Maintenance,
    StagedJob,
    Worker,
)
from crawlkit.store.opening import JobLocation
from crawlkit.store.overlay import Overlay
from crawlkit.store.packing import Packer, open_packer
from crawlkit.supervision.supervisor import command_pid
from crawlkit.web.urls import Url, parse_url

__all__ = [
    "BASELINES",
    "FORMAT",
    "FRONTIER",
    "TABLE_NAMES",
    "Codec",
    "Coordinator",
    "Event",
    "Frontier",
    "HostThrottle",
    "JobBusy",
    "JobLocation",
    "JobReader",
    "JobState",
    "JobWriter",
    "Kinds",
    "Lease",
    "LeaseBatch",
    "LeaseKind",
    "Maintenance",
    "Overlay",
    "Packer",
    "Pair",
    "Records",
    "RunFinished",
    "RunPaused",
    "Settings",
    "Signal",
    "SpiderStarted",
    "StagedJob",
    "StartMode",
    "Table",
    "Transaction",
    "Url",
    "Wait",
    "Wanted",
    "Worker",
    "check_format",
    "command_pid",
    "fresh_rules",
    "group_of",
    "next_step",
    "open_packer",
    "parse_url",
    "take_slot",
]
