"""Makes the requests for one page's links. This runs for every link, and most are duplicates."""

from typing import Any

from msgspec.structs import replace

from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.values import well_formed
from crawlkit.spider.request import Request, request_of
from crawlkit.web.urls import LinkResolver, Url, referrer

# A page's links tend to share these, so their effect is worked out once.
_SHARED = frozenset({"callback", "priority", "once", "dont_filter"})


class Linker:
    __slots__ = ("_here", "_inherited", "_last", "_resolve")

    def __init__(self, parent: Request, here: Url, links: LinkResolver) -> None:
        spec = parent._spec
        inherited = RequestSpec(
            here.text,
            callback=spec.callback,
            meta=spec.meta,
            priority=spec.priority,
            sid=spec.sid,
            referer=referrer(here, here),
        )
        self._here = here
        self._resolve = links.resolve
        self._inherited = request_of(inherited, here.key, parent._owner)
        self._last: tuple[dict[str, Any], Request] = ({}, self._inherited)

    def request(self, href: str | None, changes: dict[str, Any]) -> Request:
        if not changes:
            pattern = self._inherited
        elif changes == self._last[0]:
            pattern = self._last[1]
        elif changes.keys() <= _SHARED:
            pattern = self._inherited.replace(**changes)
            self._last = (changes, pattern)
        else:
            return _changed(self.request(href, {}), changes)

        url, here, spec = None if href is None else self._resolve(href), self._here, pattern._spec
        if url is None:
            return request_of(replace(spec, url=well_formed(str(href))), b"", pattern._owner)
        if url.host == here.host and url.scheme == here.scheme:
            spec = replace(spec, url=url.text)
        else:
            spec = replace(spec, url=url.text, referer=referrer(here, url))
        return request_of(spec, fingerprint(spec, url) if spec.sid else url.key, pattern._owner)


def _changed(request: Request, changes: dict[str, Any]) -> Request:
    if changes.get("data") is not None or changes.get("json") is not None:
        changes.setdefault("method", "POST")
    return request.replace(**changes)
