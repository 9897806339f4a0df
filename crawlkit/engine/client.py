"""Makes one exchange, with the right session, headers, cookies and proxy, under one deadline."""

from collections.abc import Mapping

import attrs
import trio

from crawlkit.engine.request_headers import RequestHeaders
from crawlkit.model import schema
from crawlkit.model.errors import FetchError, ProxyError
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import CookieChanges, TransientFailure
from crawlkit.model.settings import Settings
from crawlkit.net.errors import NetworkDown
from crawlkit.net.http import HttpSession
from crawlkit.net.proxies import ProxyPool
from crawlkit.net.session import Admit, Call, Reply, Session
from crawlkit.rules.tables import Tables
from crawlkit.store.interfaces import JobReader
from crawlkit.web.cache import BoundedCache
from crawlkit.web.cookies import Jar, site_of
from crawlkit.web.headers import RawHeaders
from crawlkit.web.urls import Url, split_url

_SPARE_JARS = 2000


@attrs.frozen
class FetchResult:
    spec: RequestSpec  # As it was sent, after the plugins' steps.
    reply: Reply
    cookies: CookieChanges
    pooled_proxy: str  # The proxy that was used, if it came from the `proxies` setting.


class Client:
    def __init__(
        self,
        store: JobReader,
        settings: Settings,
        sessions: Mapping[str, Session],
        headers: RequestHeaders,
        network: Session | None = None,
    ) -> None:
        """`network` replaces every session, for crawls that must not touch the real network."""
        self._store = store
        self._settings = settings
        self._sessions = sessions
        self._headers = headers
        self._network = network
        self._plain = HttpSession()
        self._opened: list[Session] = []
        self._opening = trio.Lock()
        self._proxies = ProxyPool({} if network else settings.proxies)
        self._jars: BoundedCache[str, Jar] = BoundedCache(settings.credits + _SPARE_JARS)

    def has_session(self, sid: str) -> bool:
        return not sid or sid in self._sessions

    async def send(
        self,
        spec: RequestSpec,
        *,
        public: bool,
        admit: Admit,
        extra_headers: RawHeaders | None = None,
        robots: bool = False,
        probe: bool = False,
        retry: bool = False,
    ) -> FetchResult:
        """Send one request. Raises FetchError, or Drop for a private address."""
        url = split_url(spec.url)
        session = self._session_for(spec, robots=robots)
        if session not in self._opened:
            await self._open(session)

        jar_name = self._jar_name(spec, url)
        has_secrets = self._headers.has_secrets

        def read(tables: Tables) -> tuple[bytes | None, str]:
            start_scheme = tables.host(url.host).start_scheme if has_secrets else ""
            return tables.get(schema.COOKIES, jar_name.encode()), start_scheme

        stored_cookies, start_scheme = await self._store.read(read)
        jar, now = self._jar(jar_name), self._store.now()
        if stored_cookies:
            jar.merge_stored(stored_cookies)
        with_secrets = has_secrets and self._headers.may_have_secrets(url, start_scheme)
        headers = self._headers.build(spec, url, jar, now, with_secrets=with_secrets)
        pooled = "" if spec.proxy else self._proxies.pick(url, now, prefer_proven=probe or retry)
        call = Call(
            spec=spec,
            url=url,
            headers=headers + (extra_headers or []),
            proxy=spec.proxy or pooled,
            may_be_private=self._is_allowed_by_name if public else _any_host,
            jar=jar,
            probe=probe,
            proxy_for=self._proxy_for,
            admit=admit,
        )
        reply = await self._exchange(session, call, pooled)
        if set_cookies := [value for name, value in reply.headers if name == b"set-cookie"]:
            jar.receive(url, set_cookies, self._store.now())
        changes = jar.take_changes()
        return FetchResult(spec, reply, ((jar_name, changes),) if changes else (), pooled)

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
            return attrs.evolve(failure, retryable=True)
        return failure

    def note_success(self, result: FetchResult) -> None:
        if result.pooled_proxy:
            self._proxies.worked(result.pooled_proxy, split_url(result.spec.url).host)

    async def close(self) -> None:
        while self._opened:
            await self._opened.pop().close()

    def _session_for(self, spec: RequestSpec, *, robots: bool) -> Session:
        if self._network:
            return self._network
        session = self._sessions.get(spec.sid, self._plain)
        return self._plain if robots and not session.fetches_robots else session

    async def _open(self, session: Session) -> None:
        async with self._opening:
            if session not in self._opened:
                await session.open(self._settings)
                self._opened.append(session)

    async def _exchange(self, session: Session, call: Call, pooled: str) -> Reply:
        timeout = session.timeout or self._settings.timeout
        try:
            with trio.move_on_after(timeout):
                return await session.exchange(call)
        except ProxyError:
            if pooled:
                self._proxies.cool_down(pooled, self._store.now())  # For every host.
            raise
        except FetchError:
            self._cool_down(pooled, call.url)
            raise
        self._cool_down(pooled, call.url)
        raise FetchError(f"timeout: no whole answer within {timeout:g} s")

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
        return f"{sid}\0{site_of(url.hostname)}"

    def _jar(self, name: str) -> Jar:
        """Return a jar. It holds uncommitted cookies, so it must outlast every open lease."""
        jar = self._jars.get(name)
        if jar is None:
            jar = Jar()
            self._jars.put(name, jar)
        return jar


def _any_host(hostname: str) -> bool:
    return True
