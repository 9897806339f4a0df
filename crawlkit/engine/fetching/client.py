"""Makes one exchange, with the right session, headers, cookies and proxy, under one deadline."""

from collections.abc import Mapping

import msgspec
import trio
from msgspec.structs import replace

from crawlkit.engine.fetching.downloads import Deadline, Download, Downloads
from crawlkit.engine.fetching.request_headers import RequestHeaders
from crawlkit.engine.user_code.caller import UserLoop, current_caller
from crawlkit.model import schema
from crawlkit.model.errors import FetchError, ProxyError
from crawlkit.model.request import NO_COOKIES, SITEMAP_CALLBACK, RequestSpec
from crawlkit.model.results import CookieChanges, TransientFailure
from crawlkit.model.settings import Settings
from crawlkit.net.binary import refuse_binary
from crawlkit.net.errors import NetworkDown
from crawlkit.net.http import HttpSession
from crawlkit.net.proxies import ProxyPool
from crawlkit.net.session import Admit, Call, Reply, Session
from crawlkit.store.interfaces import JobReader
from crawlkit.web.cache import BoundedCache
from crawlkit.web.cookies import Jar, site_of
from crawlkit.web.headers import RawHeaders
from crawlkit.web.urls import Url, split_url

# Cookie jars that stay in memory, beyond one for each lease that may be out.
_SPARE_JARS = 2000


class SendOptions(msgspec.Struct, frozen=True, kw_only=True):
    public: bool  # The request descends from a public page, so it may not reach a private address.
    admit: Admit
    extra_headers: RawHeaders = []
    robots: bool = False  # It asks for robots.txt.
    probe: bool = False  # It only checks whether the host is up.
    retry: bool = False  # An earlier attempt has failed.
    plain: bool = False  # Use plain HTTP, whatever the request's session.


class FetchResult(msgspec.Struct, frozen=True):
    spec: RequestSpec  # As it was sent, after the plugins' steps.
    reply: Reply
    request_headers: RawHeaders = []
    cookies: CookieChanges = ()
    pooled_proxy: str = ""  # The proxy that was used, if it came from the `proxies` setting.


class Client:
    def __init__(
        self,
        store: JobReader,
        settings: Settings,
        sessions: Mapping[str, Session],
        headers: RequestHeaders,
        loop: UserLoop,
        network: Session | None = None,
    ) -> None:
        """`network` replaces every session, for crawls that must not touch the real network."""
        self._store = store
        self._settings = settings
        self._sessions = sessions
        self._headers = headers
        self._loop = loop
        self._network = network
        self._plain = HttpSession()
        self._opened: list[Session] = []
        self._opening = trio.Lock()
        self._proxies = ProxyPool({} if network else settings.proxies)
        self._jars: BoundedCache[str, Jar] = BoundedCache(settings.credits + _SPARE_JARS)
        # When each jar was last used by a login.
        self._logged_in_at: BoundedCache[str, float] = BoundedCache(_SPARE_JARS)
        self._downloads = Downloads()

    def has_session(self, sid: str) -> bool:
        return not sid or sid in self._sessions

    def page_url(self, spec: RequestSpec, url: str) -> str:
        """Return a response's URL. It keeps a `#/route` only in a session that runs scripts."""
        if self._sessions.get(spec.sid, self._plain).has_fragment_routes:
            return url
        return url.partition("#")[0]

    async def send(self, spec: RequestSpec, options: SendOptions) -> FetchResult:
        """Send one request. Raises FetchError, or Drop for a private address or a binary link."""
        self._headers.refresh()
        auth = self._settings.http_auth
        if auth is None or not await self._gets_http_auth(spec):
            return await self._send_once(spec, options)

        from crawlkit.engine.fetching.http_auth import send_with_auth

        results: list[FetchResult] = []

        async def send(request: RequestSpec, is_page: bool) -> Reply:
            # The user named the token server, so it may have a private address.
            token_options = SendOptions(public=False, admit=options.admit, plain=True)
            results.append(await self._send_once(request, options if is_page else token_options))
            return results[-1].reply

        await send_with_auth(auth, spec, send, self._loop)
        cookies = [change for result in results for change in result.cookies]
        # Return the request as it was given, so that a key the flow put in its URL is not stored.
        return replace(results[-1], spec=spec, cookies=cookies)

    async def _gets_http_auth(self, spec: RequestSpec) -> bool:
        url = split_url(spec.url)
        if url.userinfo or any(name.lower() == "authorization" for name, _ in spec.headers):
            return False  # It has credentials of its own.
        return await self._may_have_secrets(url)

    async def _may_have_secrets(self, url: Url) -> bool:
        start_scheme = await self._store.read(lambda tables: tables.host(url.host).start_scheme)
        return self._headers.may_have_secrets(url, start_scheme)

    async def _send_once(self, spec: RequestSpec, options: SendOptions) -> FetchResult:
        url = split_url(spec.url)
        session = self._session_for(spec, options)
        if session not in self._opened:
            await self._open(session)

        jar_name = self._jar_name(spec, url)
        stored = await self._store.read(
            lambda tables: tables.get(schema.COOKIES, jar_name.encode())
        )
        with_secrets = self._headers.has_secrets and await self._may_have_secrets(url)
        uses_cookies = spec.cookie_jar != NO_COOKIES
        jar, sent = self._jar(jar_name) if uses_cookies else Jar(), self._store.now()
        if stored:
            jar.merge_stored(stored)
        # On a retry, the site may have renewed the request's own cookies already.
        if spec.cookies and not (options.retry or options.probe):
            jar.add_given(url, spec.cookies, sent)
        headers = self._headers.build(spec, url, jar, sent, with_secrets=with_secrets)
        pooled = ""
        if not spec.proxy:
            pooled = self._proxies.pick(url, sent, prefer_proven=options.probe or options.retry)

        timeout = session.timeout or self._settings.timeout
        deadline = Deadline(timeout)
        download = Download(self._downloads, deadline)
        call = Call(
            spec=spec,
            url=url,
            headers=headers + options.extra_headers,
            proxy=spec.proxy or pooled,
            may_be_private=self._is_allowed_by_name if options.public else _any_host,
            jar=jar,
            probe=options.probe,
            proxy_for=self._proxy_for,
            admit=options.admit,
            check_headers=refuse_binary if _skips_binary(spec, options) else None,
            count_bytes=download.count,
        )
        try:
            reply = await self._exchange(session, call, pooled, deadline)
        finally:
            self._downloads.ended(download)
        if reply is None:
            self._cool_down(pooled, url)
            raise FetchError(f"timeout: no whole answer within {timeout:g} s")
        cookies = self._take_cookies(jar, jar_name, url, reply, sent) if uses_cookies else ()
        return FetchResult(spec, reply, call.headers, cookies, pooled)

    def _take_cookies(
        self, jar: Jar, jar_name: str, url: Url, reply: Reply, sent: float
    ) -> CookieChanges:
        """Put a reply's cookies into the jar, and return all that has changed in it."""
        if current_caller.get().in_login:
            self._logged_in_at.put(jar_name, self._store.now())
            is_stale = False
        else:
            # Ignore the cookies of a request that was sent before the latest login. Its "logged
            # out" answer may delete the session cookie, which by now belongs to the new login.
            is_stale = sent < (self._logged_in_at.get(jar_name) or 0.0)
        set_cookies = [value for name, value in reply.headers if name == b"set-cookie"]
        if set_cookies and not is_stale:
            jar.receive(url, set_cookies, self._store.now())
        changes = jar.take_changes()
        return ((jar_name, changes),) if changes else ()

    def failure_from(self, spec: RequestSpec, error: FetchError) -> TransientFailure:
        """Describe an exchange that got no answer."""
        proxy_fault = isinstance(error, ProxyError) and self._has_spare_proxy(spec)
        return TransientFailure(
            str(error),
            retryable=error.retryable,
            proxy_fault=proxy_fault,
            network_down=isinstance(error, NetworkDown),
        )

    def note_ban(self, result: FetchResult, failure: TransientFailure) -> TransientFailure:
        """Cool down the proxy that met a ban. The request is worth retrying if there is another."""
        self._cool_down(result.pooled_proxy, split_url(result.spec.url))
        if result.pooled_proxy and self._has_spare_proxy(result.spec):
            return replace(failure, retryable=True)
        return failure

    def note_success(self, result: FetchResult) -> None:
        if result.pooled_proxy:
            self._proxies.worked(result.pooled_proxy, split_url(result.spec.url).host)

    async def close(self) -> None:
        while self._opened:
            await self._opened.pop().close()

    def _session_for(self, spec: RequestSpec, options: SendOptions) -> Session:
        if self._network:
            return self._network
        session = self._sessions.get(spec.sid, self._plain)
        if options.plain or (options.robots and not session.fetches_robots):
            return self._plain
        return session

    async def _open(self, session: Session) -> None:
        async with self._opening:
            if session not in self._opened:
                await session.open(self._settings)
                self._opened.append(session)

    async def _exchange(
        self, session: Session, call: Call, pooled: str, deadline: Deadline
    ) -> Reply | None:
        """Return the session's reply, or None if the deadline passes."""
        try:
            with deadline.scope:
                return await session.exchange(call)
        except ProxyError:
            if pooled:
                self._proxies.cool_down(pooled, self._store.now())  # For every host.
            raise
        except FetchError:
            self._cool_down(pooled, call.url)
            raise
        return None

    def _is_allowed_by_name(self, hostname: str) -> bool:
        return hostname in self._settings.allowed_domains

    def _proxy_for(self, url: Url) -> str:
        return self._proxies.pick(url, self._store.now())

    def _has_spare_proxy(self, spec: RequestSpec) -> bool:
        return not spec.proxy and self._proxies.has_spare(split_url(spec.url), self._store.now())

    def _cool_down(self, proxy: str, url: Url) -> None:
        """Keep a proxy away from one host for a while."""
        if proxy:
            self._proxies.cool_down(proxy, self._store.now(), url.host)

    def _jar_name(self, spec: RequestSpec, url: Url) -> str:
        """Return the key of the cookies that a request uses: one jar for each session and site."""
        shared_with = self._sessions.get(spec.sid, self._plain).shares_cookies_with
        sid = spec.sid if shared_with is None else shared_with
        return f"{spec.cookie_jar or sid}\0{site_of(url.hostname)}"

    def _jar(self, name: str) -> Jar:
        """Return a jar. It holds uncommitted cookies, so it must outlast every open lease."""
        jar = self._jars.get(name)
        if jar is None:
            jar = Jar()
            self._jars.put(name, jar)
        return jar


def _skips_binary(spec: RequestSpec, options: SendOptions) -> bool:
    """Whether to drop a video or an archive at its headers. A sitemap may well be gzipped."""
    return spec.skip_binary and spec.callback != SITEMAP_CALLBACK and not options.probe


def _any_host(hostname: str) -> bool:
    return True
