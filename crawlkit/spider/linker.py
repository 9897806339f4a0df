"""Makes the requests for one page's links. This runs for every link, and most are duplicates."""

from typing import Any

from msgspec.structs import replace

from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.values import well_formed
from crawlkit.spider.link_resolver import LinkResolver
from crawlkit.spider.request import Request, owner_of, request_of, spec_of
from crawlkit.web.urls import Url, referrer, split_url

# Options that cannot be changed in place, so that equal ones always make an equal template.
_IMMUTABLE_OPTIONS = frozenset({"callback", "errback", "priority", "once", "dont_filter", "sid"})
# Options that do the same to every link. Others, such as `params`, are applied to each request.
_TEMPLATE_OPTIONS = _IMMUTABLE_OPTIONS | {"meta", "cb_kwargs", "cookies", "published"}


class Linker:
    """Makes each link's request from a template: a request that lacks only the link's URL."""

    __slots__ = ("_last", "_last_options", "_page", "inherited", "resolve")

    def __init__(self, parent: Request, page: Url, links: LinkResolver) -> None:
        spec = spec_of(parent)
        inherited = RequestSpec(
            page.text,
            callback=spec.callback,
            cb_kwargs=spec.cb_kwargs,
            errback=spec.errback,
            meta=spec.meta,
            priority=spec.priority,
            sid=spec.sid,
            referer=referrer(page, page),
        )
        self._page = page
        self.resolve = links.resolve
        self.inherited = request_of(inherited, page.key, owner_of(parent))
        self._last = self.inherited
        self._last_options: dict[str, Any] | None = None

    def requests(
        self, links: list[tuple[str | None, bool]], options: dict[str, Any]
    ) -> list[Request]:
        """Makes requests with the same options. Each link comes with its `skip_binary` flag."""
        shared = {name: value for name, value in options.items() if name in _TEMPLATE_OPTIONS}
        others = {name: value for name, value in options.items() if name not in shared}
        plain = self.template(shared)
        skipping = _with_fields(plain, skip_binary=True)
        requests = [self.fill(skipping if skip else plain, href) for href, skip in links]
        return [request.replace(**others) for request in requests] if others else requests

    def request(self, href: str | None, options: dict[str, Any]) -> Request:
        """Makes the request for one link."""
        if options.keys() <= _TEMPLATE_OPTIONS:
            return self.fill(self.template(options), href)
        return self.requests([(href, False)], options)[0]

    def template(self, options: dict[str, Any]) -> Request:
        """Applies options to the inherited request. A page's links tend to have the same ones."""
        if not options:
            return self.inherited
        if options == self._last_options:
            return self._last
        # The inherited arguments and errback were meant for the inherited callback.
        reset = {"cb_kwargs": None, "errback": None} if "callback" in options else {}
        template = self.inherited.replace(**{**reset, **options})
        self._last = self._sharing_values(template)
        self._last_options = options if options.keys() <= _IMMUTABLE_OPTIONS else None
        return self._last

    def _sharing_values(self, template: Request) -> Request:
        """Reuses the last template's packed values if they are equal, to hold large ones once."""
        spec, last = spec_of(template), spec_of(self._last)
        if spec.meta is not last.meta and spec.meta == last.meta:
            template = _with_fields(template, meta=last.meta)
        if spec.cb_kwargs is not last.cb_kwargs and spec.cb_kwargs == last.cb_kwargs:
            template = _with_fields(template, cb_kwargs=last.cb_kwargs)
        return template

    def fill(self, template: Request, href: str | None) -> Request:
        """Returns a template with a link's URL, and with the Referer that a browser would send."""
        if href is None:
            return template.replace(url=None)
        url, page, spec = self.resolve(href), self._page, spec_of(template)
        if url is None:
            return request_of(replace(spec, url=well_formed(href)), b"", owner_of(template))
        if url.host != page.host or url.scheme != page.scheme:
            spec = replace(spec, url=url.text, referer=referrer(page, url))
        elif page.userinfo:
            spec = replace(spec, url=with_credentials(url, page).text)
        else:
            spec = replace(spec, url=url.text)
        key = fingerprint(spec, url) if spec.sid else url.key
        return request_of(spec, key, owner_of(template))


def _with_fields(template: Request, **fields: Any) -> Request:
    spec = replace(spec_of(template), **fields)
    return request_of(spec, template.fingerprint, owner_of(template))


def with_credentials(url: Url, page: Url) -> Url:
    """Gives a link the `user:password` of its page's URL, if it stays on that origin."""
    if url.userinfo or not page.userinfo or url.origin != page.origin:
        return url
    return split_url(url.text.replace("://", f"://{page.userinfo}@", 1))
