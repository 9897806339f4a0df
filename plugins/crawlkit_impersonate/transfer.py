"""One blocking exchange through libcurl. Redirects, cookies and decompression are not its job."""

import ssl
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from curl_cffi import Curl, CurlECode, CurlError, CurlInfo, CurlOpt
from curl_cffi.curl import DEFAULT_CACERT
from curl_cffi.requests.impersonate import resolve_latest_browser_type

from crawlkit import FetchError
from crawlkit.extend import (
    Call,
    Decompressor,
    ProxyError,
    RawHeaders,
    Reply,
    Settings,
    UsageError,
    is_public,
    parse_proxy,
    redact,
)

Handle = Curl

_MAX_PROXY_SECONDS = 15
_NEVER_PASSED_ON = (b"content-length", b"transfer-encoding", b"proxy-authorization")
_PROXY_FAULTS = (CurlECode.COULDNT_RESOLVE_PROXY, CurlECode.COULDNT_CONNECT, CurlECode.PROXY)


def target_for(browser: str) -> str:
    target: str = resolve_latest_browser_type(browser)  # type: ignore[no-untyped-call]
    handle = Curl()
    try:
        if not isinstance(target, str) or handle.impersonate(target):
            raise UsageError(
                f'curl_cffi cannot impersonate {browser!r}. Use "chrome", "firefox", "safari",'
                ' "edge", or one of its versions, such as "chrome131".'
            )
    finally:
        handle.close()
    return target


class Transfer:
    def __init__(
        self, handle: Curl, target: str, settings: Settings, call: Call, addresses: tuple[str, ...]
    ) -> None:
        self.abandoned = False
        self._handle = handle
        self._target = target
        self._settings = settings
        self._call = call
        self._addresses = addresses
        self._headers: RawHeaders = []
        self._decompressor: Decompressor | None = None
        self._pieces: list[bytes] = []

    def perform(self) -> Reply:
        """After an error the handle is closed."""
        handle = self._handle
        try:
            handle.reset()
            handle.impersonate(self._target)
            for option, value in {**self._request(), **self._connection()}.items():
                handle.setopt(option, value)
            try:
                handle.perform()
            except CurlError as error:
                raise self._fault(error) from None
            return self._reply()
        except BaseException:
            handle.close()
            raise

    def _request(self) -> dict[CurlOpt, Any]:
        spec = self._call.spec
        options: dict[CurlOpt, Any] = {
            CurlOpt.URL: self._call.url.bare,
            CurlOpt.PATH_AS_IS: 1,
            CurlOpt.HTTPHEADER: self._header_lines(),
            CurlOpt.HTTP_CONTENT_DECODING: 0,  # curl would take a cut-off body for a whole one.
            CurlOpt.HEADERFUNCTION: self._take_header,
            CurlOpt.WRITEFUNCTION: self._take_body,
            CurlOpt.TIMEOUT_MS: int(min(self._settings.timeout + 1, 2**20) * 1000),
        }
        if spec.body or spec.method in ("POST", "PUT", "PATCH"):
            options |= {CurlOpt.POSTFIELDS: spec.body, CurlOpt.POSTFIELDSIZE: len(spec.body)}
        if spec.method == "HEAD":
            options[CurlOpt.NOBODY] = 1
        return {**options, CurlOpt.CUSTOMREQUEST: spec.method}

    def _header_lines(self) -> list[bytes]:
        """Where the user has chosen no User-Agent or Accept, the browser's own go out."""
        call, settings = self._call, self._settings
        chosen = {name.lower() for name in (*settings.headers, *dict(call.spec.headers))}
        if settings.user_agent != Settings().user_agent:
            chosen.add("user-agent")
        unwanted = {b"user-agent", b"accept"} - {name.encode() for name in chosen}
        headers = {n: v for n, v in call.headers if n not in unwanted and n not in _NEVER_PASSED_ON}
        # In curl's notation `Name;` is an empty header, and `Name:` takes its own away.
        lines = [n.title() + (b": " + v if v else b";") for n, v in headers.items()]
        return [*lines, b"Expect:", *([] if b"content-type" in headers else [b"Content-Type:"])]

    def _connection(self) -> dict[CurlOpt, Any]:
        url, settings = self._call.url, self._settings
        # The empty values keep curl from reading the environment, which the crawl has done.
        options: dict[CurlOpt, Any] = {CurlOpt.PROXY: "", CurlOpt.NOPROXY: "", CurlOpt.NOSIGNAL: 1}
        if self._call.proxy:
            proxy = parse_proxy(self._call.proxy)
            login = f"{quote(proxy.user, safe='')}:{quote(proxy.password, safe='')}@"
            address = str(proxy).replace("socks5:", "socks5h:")
            options[CurlOpt.PROXY] = address.replace("://", "://" + login.removeprefix(":@"))
            options[CurlOpt.SUPPRESS_CONNECT_HEADERS] = 1
            patience = min(_MAX_PROXY_SECONDS, settings.timeout / 2)
            options[CurlOpt.CONNECTTIMEOUT_MS] = int(patience * 1000)
        elif url.hostname.strip("[]") not in self._addresses:
            # Only the addresses that were checked: a second look-up might give others.
            port = url.host[len(url.hostname) + 1 :] or (443 if url.scheme == "https" else 80)
            addresses = ",".join(f"[{a}]" if ":" in a else a for a in self._addresses)
            options[CurlOpt.RESOLVE] = [f"*:{port}:{addresses}"]
        if settings.ca_file:
            trusted = _trusted_with(settings.ca_file)
            options |= {CurlOpt.CAINFO_BLOB: trusted, CurlOpt.PROXY_CAINFO_BLOB: trusted}
        return options

    def _take_header(self, line: bytes) -> int:
        name, colon, value = line.partition(b":")
        if line.startswith(b"HTTP/"):
            self._headers = []  # Those so far were an interim answer's.
        elif colon and not self._decompressor:
            self._headers.append((name.strip().lower(), value.strip()))
        return len(line)

    def _take_body(self, data: bytes) -> int:
        if self.abandoned:
            raise FetchError("the crawl no longer waits for it")
        if self._decompressor is None:
            self._decompressor = Decompressor(self._headers, self._settings.max_body_size)
        self._pieces += self._decompressor.decode(data)
        return len(data)

    def _reply(self) -> Reply:
        status = self._number(CurlInfo.RESPONSE_CODE)
        if status == 407 and self._call.proxy:
            raise self._proxy_fault("it refused the user name or password")
        if self._decompressor:
            self._pieces += self._decompressor.decode(b"", last=True)
        peer = self._handle.getinfo(CurlInfo.PRIMARY_IP)
        reached = self._addresses
        if isinstance(peer, bytes) and peer and not self._call.proxy:
            reached = (peer.decode(),)
        return Reply(status, self._headers, b"".join(self._pieces), all(map(is_public, reached)))

    def _fault(self, error: CurlError) -> FetchError:
        cause = redact(str(error).partition(") ")[2].partition(". See ")[0] or str(error))
        if error.code == CurlECode.PEER_FAILED_VERIFICATION:
            return FetchError(
                f"the TLS certificate of {self._call.url.hostname} was refused: {cause}"
                " (to trust a private authority, set `ca_file`)",
                retryable=False,
            )
        if self._call.proxy:
            tunnel = self._number(CurlInfo.HTTP_CONNECTCODE)
            unreached = not self._handle.getinfo(CurlInfo.PRIMARY_IP)
            # A proxy that works but cannot reach the host is not at fault.
            spared = tunnel >= 500 or "complete SOCKS5 connection" in cause
            if not spared and (error.code in _PROXY_FAULTS or tunnel >= 300 or unreached):
                return self._proxy_fault(cause)
        return FetchError(cause)

    def _proxy_fault(self, cause: str) -> ProxyError:
        return ProxyError(f"proxy {parse_proxy(self._call.proxy)}: {cause}")

    def _number(self, info: CurlInfo) -> int:
        value = self._handle.getinfo(info)
        return value if isinstance(value, int) else 0


@cache
def _trusted_with(ca_file: str) -> bytes:
    """curl takes one list of authorities, and `ca_file` adds to the usual ones."""
    usual = ssl.get_default_verify_paths().cafile or DEFAULT_CACERT
    return b"\n".join(Path(path).expanduser().read_bytes() for path in (usual, ca_file))
