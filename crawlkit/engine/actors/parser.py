"""The parser: runs a page's callback under its time limit, and makes an outcome of the result."""

import attrs
import trio

from crawlkit.engine.backlog import Backlog
from crawlkit.engine.callbacks import CallbackRunner
from crawlkit.engine.caller import Caller, current_caller
from crawlkit.engine.control import RunControl
from crawlkit.engine.deadline import Deadline
from crawlkit.engine.messages import EnqueueRequests, FetchedPage, put
from crawlkit.engine.raised_errors import RaisedErrors
from crawlkit.model.errors import Drop, FetchFailed, HostDown
from crawlkit.model.pages import StoredPage
from crawlkit.model.results import (
    Dropped,
    DropReason,
    LeaseResult,
    Outcome,
    Parsed,
    PermanentFailure,
    Postponed,
    TransientFailure,
)
from crawlkit.model.settings import Settings
from crawlkit.rules.items import IncompleteItem
from crawlkit.text.formatting import format_duration


@attrs.frozen(kw_only=True)
class Parser:
    _settings: Settings
    _runner: CallbackRunner
    _errors: RaisedErrors
    _backlog: Backlog
    _control: RunControl
    _dedup: trio.MemorySendChannel[Outcome | EnqueueRequests]

    async def run(self, pages: trio.MemoryReceiveChannel[FetchedPage]) -> None:
        while True:
            # No name holds the page, so that an idle parser keeps no tree alive.
            await put(self._dedup, await self._parse(await pages.receive()))

    async def _parse(self, fetched: FetchedPage) -> Outcome:
        await self._backlog.wait_for_room_for_results()
        packed, page = fetched.packed, fetched.packed.page
        result = await self._run_callback(fetched, page)
        self._backlog.remove_body(page.size)
        outcome = Outcome(fetched.lease, result, fetched.sent, page.status, fetched.cookies)
        if isinstance(result, Parsed | PermanentFailure):  # No other event refers to the page.
            outcome = attrs.evolve(
                outcome, body=packed.body, captured_bodies=packed.captured_bodies
            )
        self._backlog.add_results(outcome)
        return outcome

    async def _run_callback(self, fetched: FetchedPage, page: StoredPage) -> LeaseResult:
        queued, timeout = fetched.lease.queued, self._settings.callback_timeout
        deadline = Deadline(timeout)
        current_caller.set(Caller(queued, queued.public or fetched.public, deadline=deadline))
        try:
            with deadline.scope:
                found = await self._runner.run(fetched.response)
                return Parsed(
                    page=page,
                    public=fetched.public,
                    unchanged=fetched.unchanged,
                    items=found.items,
                    dropped_items=found.dropped_items,
                    links=found.links,
                    walks=found.walks,
                    again=found.again,
                )
        except Drop as drop:
            return Dropped(DropReason(drop.reason, drop.detail))
        except HostDown as error:
            self._control.hook_raised("self.fetch", error)
            return Postponed(f"self.fetch: {error}")
        except FetchFailed as error:
            return TransientFailure(f"self.fetch: {error}", retryable=False)
        except IncompleteItem as error:
            return PermanentFailure(str(error), page=page)
        except Exception as error:
            return self._errors.record(queued.id, error, page)
        cause = f"the callback ran past callback_timeout, {format_duration(timeout or 0)}"
        return PermanentFailure(cause, page=page)
