"""Makes the requests for one page's links. This runs for every link, and most are duplicates."""

from typing import Any

from msgspec.structs import replace

from crawlkit.html.urls import LinkResolver
from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.values import well_formed
from crawlkit.spider.arguments import with_options
from crawlkit.spider.links import ChosenLink
from crawlkit.spider.request import Request, owner_of, request_of, spec_of
from crawlkit.web.urls import Url, inherit_credentials, referrer

# Options that may differ for each link, or be changed in place, and so are applied every time.
_VALUE_OPTIONS = ("meta", "cb_kwargs", "cookies", "published")
# Options that do not depend on the link's URL. Others, such as `params`, are applied afterwards.
_TEMPLATE_OPTIONS = frozenset(
    {"callback", "errback", "priority", "once", "dont_filter", "sid", *_VALUE_OPTIONS}
)


# All that a link's request has apart from its URL, and the spider whose method its callback is.
Template = tuple[RequestSpec, object]


class Linker:
    """Makes each link's request from a template, which the links of a page mostly share."""

    __slots__ = ("_last", "_last_options", "_page", "_resolve", "inherited")

    def __init__(self, parent: Request, page: Url, links: LinkResolver) -> None:
        spec = spec_of(parent)
        inherited = RequestSpec(
            page.text,
            callback=spec.callback,
            cb_kwargs=spec.cb_kwargs,
            errback=spec.errback,
            meta=spec.meta,
            large_meta=spec.large_meta,
            large_cb_kwargs=spec.large_cb_kwargs,
            priority=spec.priority,
            sid=spec.sid,
            referer=referrer(page, page),
        )
        self._page = page
        self._resolve = links.resolve
        self.inherited: Template = (inherited, owner_of(parent))
        self._last = self.inherited
        self._last_options: dict[str, Any] = {}

    def request(self, href: str | None, options: dict[str, Any]) -> Request:
        """Makes the request for one link."""
        if options.keys() <= _TEMPLATE_OPTIONS:
            return self.fill(self._template(options), href)
        return self.requests([(href, False)], options)[0]

    def requests(self, links: list[ChosenLink], options: dict[str, Any]) -> list[Request]:
        """Makes requests with the same options."""
        shared = {name: value for name, value in options.items() if name in _TEMPLATE_OPTIONS}
        others = {name: value for name, value in options.items() if name not in shared}
        plain = spec, owner = self._template(shared)
        skipping = (replace(spec, skip_binary=True), owner)
        requests = [self.fill(skipping if skip else plain, href) for href, skip in links]
        return [request.replace(**others) for request in requests] if others else requests

    def _template(self, options: dict[str, Any]) -> Template:
        """Applies options to what is inherited. It takes entries out of `options`."""
        values = {}
        for name in _VALUE_OPTIONS:
            if name in options:
                values[name] = options.pop(name)
        if options != self._last_options:
            # The inherited arguments and errback were meant for the inherited callback.
            reset = {"cb_kwargs": None, "errback": None} if "callback" in options else {}
            spec, owner = self.inherited
            request = request_of(spec, self._page.key, owner).replace(**{**reset, **options})
            self._last, self._last_options = (spec_of(request), owner_of(request)), options
        spec, owner = self._last
        return (with_options(spec, values), owner) if values else self._last

    def fill(self, template: Template, href: str | None) -> Request:
        """Makes a request from a template and a link, with the Referer that a browser sends."""
        spec, owner = template
        url = None if href is None else self._resolve(href)
        if url is None:
            return request_of(replace(spec, url=well_formed(href or "")), b"", owner)
        page = self._page
        if page.userinfo:
            url = inherit_credentials(url, page)
        if url.host == page.host and url.scheme == page.scheme:
            spec = replace(spec, url=url.text)
        else:
            spec = replace(spec, url=url.text, referer=referrer(page, url))
        return request_of(spec, fingerprint(spec, url) if spec.sid else url.key, owner)
