"""Tells a page from an error or a ban, for the fetcher and for `self.fetch` alike."""

from functools import partial

import attrs
from msgspec.structs import replace

from crawlkit.engine.fetching.client import Client, FetchResult
from crawlkit.engine.fetching.login import Login
from crawlkit.engine.fetching.page_packer import PagePacker
from crawlkit.engine.messages import Command, CommitQueue
from crawlkit.engine.user_code.caller import current_caller
from crawlkit.engine.user_code.hooks import Hooks
from crawlkit.html.refresh import refresh_target
from crawlkit.model.request import NO_CALLBACK, RequestSpec
from crawlkit.model.results import TransientFailure
from crawlkit.model.settings import Settings
from crawlkit.rules.fetching.retries import add_probe_request
from crawlkit.rules.fetching.statuses import BANS, failure_from_status, is_refusal
from crawlkit.spider.request import as_answered, spec_of
from crawlkit.spider.response import Response
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.reading import LargeValues
from crawlkit.web.urls import split_url

_MAX_NOTED_HOSTS = 50_000


@attrs.frozen(kw_only=True)
class FetchServices:
    """What the parts that fetch have in common: the fetcher, `self.fetch`, probes and replay."""

    store: JobWriter
    settings: Settings
    client: Client
    hooks: Hooks
    login: Login
    journal: CommitQueue
    packer: PagePacker
    large_values: LargeValues


class AnswerChecker:
    """Judges answers by their status and the spider's hooks, and notes the GETs that work."""

    def __init__(self, services: FetchServices) -> None:
        self._services = services
        self._noted_hosts: set[str] = set()

    def response_for(self, spec: RequestSpec, result: FetchResult, request_id: int = 0) -> Response:
        """Wrap an answer for the user's code, as the response to `spec`."""
        reply = result.reply
        return Response(
            as_answered(self._services.hooks.request(spec, request_id), result.spec),
            self._services.client.page_url(spec, reply.url or result.spec.url),
            reply.status,
            reply.headers,
            reply.body,
            self._services.settings.encoding,
            truncated=reply.truncated,
            captured=reply.captured,
        )

    def refresh_location(self, result: FetchResult) -> bytes | None:
        """Return where a `<meta refresh>` or a Refresh header sends a browser at once."""
        reply, settings = result.reply, self._services.settings
        if not (settings.follow_refresh and 200 <= reply.status < 300):
            return None
        if result.spec.callback == NO_CALLBACK:
            return None  # Its session has saved the body, and there is no page to leave.
        url = split_url(reply.url or result.spec.url)
        target = refresh_target(url, reply.headers, reply.body, settings.encoding)
        return target.text.encode() if target else None

    async def failure_in(
        self, result: FetchResult, response: Response, *, any_refusal: bool = True
    ) -> TransientFailure | None:
        """Return the error or ban that an answer shows, by its status or by `is_blocked`.

        Without `any_refusal`, a status such as 400 or 401 counts as an ordinary answer.
        """
        services, status = self._services, response.status
        failure = None
        if status >= 400 and not result.spec.handles(status, services.settings.handle_statuses):
            now = services.store.now()
            failure = failure_from_status(
                status, response.raw_headers, now, any_refusal=any_refusal
            )
        blocked = await services.hooks.is_blocked(response)
        if blocked:
            retry_after = failure.retry_after if failure else 0.0
            cause = f"blocked, says is_blocked (HTTP {status})"
            failure = TransientFailure(cause, retry_after=retry_after)

        if failure is None:
            services.client.note_success(result)
            if 200 <= status < 300:
                await self.offer_as_probe(spec_of(response.request))
            return None
        if blocked or is_refusal(status):
            failure = services.client.note_ban(result, failure)
        if (blocked or status in BANS) and (
            replacement := await services.hooks.replacement_request(response)
        ):
            return replace(failure, retryable=True, spec=replacement)
        return failure

    async def offer_as_probe(self, spec: RequestSpec) -> None:
        """Record a host's first working GET as its probe.

        This does not wait for the page's commit, since a ban may begin while its callback runs.
        """
        # A login form would make a bad probe, because it says "logged out", or redirects.
        if spec.method != "GET" or current_caller.get().in_login:
            return
        host = split_url(spec.url).host
        if host in self._noted_hosts:
            return
        if len(self._noted_hosts) >= _MAX_NOTED_HOSTS:
            self._noted_hosts.clear()
        self._noted_hosts.add(host)
        await self._services.journal.send(Command(partial(add_probe_request, host=host, spec=spec)))
