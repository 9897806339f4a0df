"""One exchange: the right session, headers, cookies and proxy, under one deadline."""

from base64 import b64encode
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import unquote_to_bytes

import attrs
import trio

from crawlkit.model import schema
from crawlkit.model.errors import FetchError, ProxyError
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import CookieChanges, TransientFailure
from crawlkit.model.settings import Settings
from crawlkit.net.http import HttpSession
from crawlkit.net.proxies import ProxyPool
from crawlkit.net.session import Admit, Call, Reply, Session, admit_all
from crawlkit.store.interfaces import JobWriter
from crawlkit.text.redaction import is_secret_name
from crawlkit.web.cookies import Jar, site_of
from crawlkit.web.headers import RawHeaders
from crawlkit.web.urls import Url, split_url, within

_ACCEPT = b"text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"
_SPARE_JARS = 2000


@attrs.frozen
class Exchange:
    spec: RequestSpec
    reply: Reply
    cookies: CookieChanges
    proxy: str  # Set if it came from the `proxies` setting.


class Client:
    def __init__(
        self,
        store: JobWriter,
        settings: Settings,
        sessions: Mapping[str, Session],
        network: Session | None = None,
    ) -> None:
        """`network` stands in for every session, for crawls that must not touch the real one."""
        self._store = store
        self._settings = settings
        self._sessions = sessions
        self._network = network
        self.admit: Admit = admit_all
        self._plain = HttpSession()
        self._opened: list[Session] = []
        self._opening = trio.Lock()
        self._proxies = ProxyPool({} if network else settings.proxies)
        self._jars: OrderedDict[str, Jar] = OrderedDict()
        self._trusted: dict[str, str] = {}
        self._common = {b"user-agent": settings.user_agent.encode(), b"accept": _ACCEPT}
        self._secret: dict[bytes, bytes] = {}
        for name, value in settings.headers.items():
            headers = self._secret if is_secret_name(name) else self._common
            headers[name.lower().encode()] = value.encode()

    def has_session(self, sid: str) -> bool:
        return not sid or sid in self._sessions

    def trust(self, urls: Iterable[Url]) -> None:
        """Let these hosts have the spider's secret headers, as the start requests' hosts do."""
        for url in urls if self._secret else ():
            if self._trusted.get(url.host) != "http":
                self._trusted[url.host] = url.scheme

    async def send(
        self,
        spec: RequestSpec,
        *,
        public: bool,
        extra: RawHeaders | None = None,
        robots: bool = False,
        probe: bool = False,
        retry: bool = False,
    ) -> Exchange:
        """Raises FetchError, or Drop for a private address."""
        url, settings = split_url(spec.url), self._settings
        session = self._sessions.get(spec.sid, self._plain)
        sid = spec.sid if session.shares_cookies_with is None else session.shares_cookies_with
        if robots and not session.fetches_robots:
            session = self._plain
        session = self._network or session
        if session not in self._opened:
            await self._open(session)

        jar_name = f"{sid}\0{site_of(url.hostname)}"
        stored, start_scheme = await self._store.read(
            lambda tables: (
                tables.get(schema.COOKIES, jar_name.encode()),
                tables.host(url.host).start_scheme if self._secret else "",
            )
        )
        jar, now = self._jar(jar_name), self._store.now()
        if stored:
            jar.merge_stored(stored)
        headers = self._headers(spec, url, jar, start_scheme, now) + (extra or [])
        pooled = "" if spec.proxy else self._proxies.pick(url, now, surest=probe or retry)
        may_be_private = settings.allowed_domains.__contains__ if public else _any_host
        call = Call(
            spec,
            url,
            headers,
            spec.proxy or pooled,
            may_be_private,
            jar,
            probe,
            self._proxy_for,
            self.admit,
        )

        reply = await self._exchange(session, call, pooled)
        if set_cookies := [value for name, value in reply.headers if name == b"set-cookie"]:
            jar.receive(url, set_cookies, self._store.now())
        changes = jar.take_changes()
        return Exchange(spec, reply, ((jar_name, changes),) if changes else (), pooled)

    async def _exchange(self, session: Session, call: Call, pooled: str) -> Reply:
        timeout = session.timeout or self._settings.timeout
        try:
            with trio.move_on_after(timeout):
                return await session.exchange(call)
        except ProxyError:
            if pooled:
                self._proxies.rest(pooled, self._store.now())
            raise
        except FetchError:
            self._rest(pooled, call.url)
            raise
        self._rest(pooled, call.url)
        raise FetchError(f"timeout: no whole answer within {timeout:g} s")

    def trouble_from(self, spec: RequestSpec, error: FetchError) -> TransientFailure:
        spare = isinstance(error, ProxyError) and self._has_spare(spec)
        return TransientFailure(str(error), retryable=error.retryable, proxy_fault=spare)

    def banned(self, exchange: Exchange, trouble: TransientFailure) -> TransientFailure:
        """Rest the proxy that met a ban. The request is worth retrying if there is another."""
        self._rest(exchange.proxy, split_url(exchange.spec.url))
        if exchange.proxy and self._has_spare(exchange.spec):
            return attrs.evolve(trouble, retryable=True)
        return trouble

    def worked(self, exchange: Exchange) -> None:
        if exchange.proxy:
            self._proxies.worked(exchange.proxy, split_url(exchange.spec.url).host)

    def _proxy_for(self, url: Url) -> str:
        return self._proxies.pick(url, self._store.now())

    def _has_spare(self, spec: RequestSpec) -> bool:
        return not spec.proxy and self._proxies.has_spare(split_url(spec.url), self._store.now())

    def _rest(self, proxy: str, url: Url) -> None:
        if proxy:
            self._proxies.rest(proxy, self._store.now(), url.host)

    def _headers(
        self, spec: RequestSpec, url: Url, jar: Jar, start_scheme: str, now: float
    ) -> RawHeaders:
        headers = dict(self._common)
        if self._secret and self._may_have_secrets(url, start_scheme):
            headers.update(self._secret)
            if pasted := headers.pop(b"cookie", None):
                jar.import_header(url, pasted, now)
        if spec.referer:
            headers[b"referer"] = spec.referer.encode()
        if url.userinfo:
            user, _, password = url.userinfo.partition(":")
            headers[b"authorization"] = b"Basic " + b64encode(
                unquote_to_bytes(f"{user}:{password}")
            )
        for name, value in spec.headers:
            headers[name.lower().encode()] = value.encode()
        if kept := jar.header(url, now):
            given = headers.get(b"cookie")
            headers[b"cookie"] = _joined_cookies(given, kept) if given else kept
        return list(headers.items())

    def _may_have_secrets(self, url: Url, start_scheme: str) -> bool:
        # A host that the spider named with https never gets them in the clear.
        if named_with := start_scheme or self._trusted.get(url.host):
            return url.scheme in ("https", named_with)
        return within(url.hostname, self._settings.allowed_domains)

    def _jar(self, name: str) -> Jar:
        """Holds what is not yet committed, so it must outlast every lease that is out."""
        jar = self._jars.get(name)
        if jar is None:
            jar = self._jars[name] = Jar()
            if len(self._jars) > self._settings.credits + _SPARE_JARS:
                self._jars.popitem(last=False)
        self._jars.move_to_end(name)
        return jar

    async def _open(self, session: Session) -> None:
        async with self._opening:
            if session not in self._opened:
                await session.open(self._settings)
                self._opened.append(session)

    async def close(self) -> None:
        while self._opened:
            await self._opened.pop().close()


def _any_host(hostname: str) -> bool:
    return True


def _joined_cookies(given: bytes, kept: bytes) -> bytes:
    """A request's own Cookie header wins over the jar, name by name."""
    names = {_cookie_name(pair) for pair in given.split(b";")}
    others: Sequence[bytes] = [p for p in kept.split(b"; ") if _cookie_name(p) not in names]
    return b"; ".join([given.rstrip(b"; "), *others])


def _cookie_name(pair: bytes) -> bytes:
    return pair.partition(b"=")[0].strip()
