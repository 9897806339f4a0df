"""Records each query that the spider makes: where from, of what, and with what results."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import cast

import attrs

from crawlkit.engine.user_code.caller import current_caller
from crawlkit.html.selectors import Selector
from crawlkit.induction.repair.source import CallSite, SourceIndex
from crawlkit.induction.repair.usage import QueryParts, split_query
from crawlkit.induction.scopes import Language, Scope
from crawlkit.spider.plugin import Plugin
from crawlkit.spider.request import queued_id_of
from crawlkit.spider.response import Response


@attrs.frozen(eq=False)
class Use:
    """One time that a query was made."""

    scope: Scope  # The page or the row that it was asked of.
    results: Sequence[Selector]


@attrs.define(eq=False)
class RecordedQuery:
    """A query at one place in the source, with every use of it."""

    site: CallSite
    language: Language
    text: str
    # The uses, by the `id` of their Selector. Asking the same scope twice adds nothing.
    uses: dict[int, Use] = attrs.Factory(dict)
    # The queries that were asked of this one's results.
    inner: dict[tuple[CallSite, str], "RecordedQuery"] = attrs.Factory(dict)

    @property
    def parts(self) -> QueryParts:
        return split_query(self.language, self.text)


class QueryRecorder(Plugin):
    """Observes the pages that reach the spider. Its step must be last, to see the same pages."""

    def __init__(self, sources: SourceIndex) -> None:
        self._sources = sources
        # The queries that were asked of whole pages.
        self._queries: dict[tuple[CallSite, str], RecordedQuery] = {}
        # The query that gave each result, by the result's `id`. Its Use keeps the result alive.
        self._origins: dict[int, RecordedQuery] = {}
        self._is_recording = True

    async def on_response(self, response: Response) -> Response:
        # Today's copy may have to be fetched, so a login or a callback's own POST is left out.
        caller = current_caller.get()
        is_own_page = queued_id_of(response.request) != 0
        if is_own_page or (caller.queued and response.request.method == "GET"):
            self.watch(response)
        return response

    def watch(self, response: Response) -> None:
        response.selector.observe(partial(self._record, response))

    def finish(self) -> list[RecordedQuery]:
        """Stop recording, and return the queries that were asked of whole pages."""
        self._is_recording = False
        return list(self._queries.values())

    def _record(
        self,
        response: Response,
        scope: Selector,
        language: str,
        text: str,
        results: Sequence[Selector],
    ) -> None:
        if not self._is_recording:
            return
        site = self._sources.call_site(inspect.currentframe(), text)
        if site is None:
            return
        if scope is response.selector:
            siblings = self._queries
        elif origin := self._origins.get(id(scope)):
            siblings = origin.inner
        else:
            return
        query = siblings.setdefault(
            (site, text), RecordedQuery(site, cast(Language, language), text)
        )
        if id(scope) not in query.uses:
            query.uses[id(scope)] = Use(Scope(response, scope), list(results))
            self._origins.update(dict.fromkeys(map(id, results), query))
