"""libcurl's options for a connection and for a request.

Redirects, cookies and decompression are left to crawlkit, so that its rules hold.
"""

import ssl
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from curl_cffi import Curl, CurlOpt
from curl_cffi.curl import DEFAULT_CACERT
from curl_cffi.requests.impersonate import resolve_latest_browser_type

from crawlkit.extend import UsageError
from crawlkit.extend.sessions import (
    METHODS_WITH_BODY,
    NEVER_FORWARDED,
    Call,
    Route,
    Settings,
    proxy_timeout,
)

Options = dict[CurlOpt, Any]

_DEFAULT_USER_AGENT = Settings().user_agent.encode()
_RECEIVE_BUFFER_SIZE = 65_536


class HandleKey(NamedTuple):
    """All that a handle's connection depends on. Requests with equal ones share handles."""

    route: Route
    addresses: tuple[str, ...]  # Those that passed the private-address rule.
    issuers: tuple[bytes, ...]  # Verified certificates that the site leaves out of its chain.


def target_for(browser: str) -> str:
    """curl_cffi's name for the browser's latest version. Raises UsageError if it has none."""
    target: str = resolve_latest_browser_type(browser)  # type: ignore[no-untyped-call]
    curl = Curl()
    try:
        if not isinstance(target, str) or curl.impersonate(target):
            raise UsageError(
                f'curl_cffi cannot impersonate {browser!r}. Use "chrome", "firefox", "safari",'
                ' "edge", or one of its versions, such as "chrome131".'
            )
    finally:
        curl.close()
    return target


def connection_options(destination: HandleKey, settings: Settings) -> Options:
    """The options that stay the same for every request to a destination."""
    route, addresses, issuers = destination
    options: Options = {
        CurlOpt.NOSIGNAL: 1,
        CurlOpt.PATH_AS_IS: 1,
        CurlOpt.BUFFERSIZE: _RECEIVE_BUFFER_SIZE,
        CurlOpt.HTTP_CONTENT_DECODING: 0,  # curl would take a cut-off body for a whole one.
        # These empty values keep curl from reading the environment, which the crawl has done.
        CurlOpt.PROXY: "",
        CurlOpt.NOPROXY: "",
    }
    if proxy := route.proxy:
        # With socks5h, the proxy does the DNS.
        options[CurlOpt.PROXY] = proxy.url.replace("socks5://", "socks5h://")
        options[CurlOpt.SUPPRESS_CONNECT_HEADERS] = 1
        options[CurlOpt.CONNECTTIMEOUT_MS] = int(proxy_timeout(settings) * 1000)
    elif route.hostname not in addresses:
        # Only the addresses that were checked: a second look-up might give others.
        listed = ",".join(f"[{address}]" if ":" in address else address for address in addresses)
        options[CurlOpt.RESOLVE] = [f"*:{route.port}:{listed}"]
    if settings.ca_file or issuers:
        trusted = _trusted_with(settings.ca_file)
        fetched = "".join(map(ssl.DER_cert_to_PEM_cert, issuers)).encode()
        options |= {CurlOpt.CAINFO_BLOB: trusted + fetched, CurlOpt.PROXY_CAINFO_BLOB: trusted}
    else:
        options |= {CurlOpt.CAINFO: DEFAULT_CACERT, CurlOpt.PROXY_CAINFO: DEFAULT_CACERT}
    return options


def is_plain_get(call: Call) -> bool:
    """Whether the request sets no option that would linger in its handle and affect the next."""
    return call.spec.method == "GET" and not call.spec.body


def request_options(call: Call, settings: Settings) -> Options:
    """The options for one request."""
    spec = call.spec
    options: Options = {
        CurlOpt.URL: call.url.bare,
        CurlOpt.HTTPHEADER: _header_lines(call, settings),
    }
    if is_plain_get(call):
        return options
    if spec.body or spec.method in METHODS_WITH_BODY:
        options |= {CurlOpt.POSTFIELDS: spec.body, CurlOpt.POSTFIELDSIZE: len(spec.body)}
    if spec.method == "HEAD":
        options[CurlOpt.NOBODY] = 1
    return options | {CurlOpt.CUSTOMREQUEST: spec.method}


def _header_lines(call: Call, settings: Settings) -> list[bytes]:
    """The call's headers. Where the user chose no User-Agent or Accept, the browser's go out."""
    chosen = {name.lower() for name in (*settings.headers, *dict(call.spec.headers))}
    left_out = set(NEVER_FORWARDED)
    if "accept" not in chosen:
        left_out.add(b"accept")
    if call.header(b"user-agent") == _DEFAULT_USER_AGENT:
        left_out.add(b"user-agent")
    # In curl's notation `Name;` is an empty header, and `Name:` takes one of its own away.
    lines = [
        name + (b": " + value if value else b";")
        for name, value in call.headers
        if name.lower() not in left_out
    ]
    if not is_plain_get(call):
        lines.append(b"Expect:")
        if call.header(b"content-type") is None:
            lines.append(b"Content-Type:")
    return lines


@cache
def _trusted_with(ca_file: str | None) -> bytes:
    """The usual authorities and those in `ca_file`, since curl takes only one list."""
    paths = [ssl.get_default_verify_paths().cafile or DEFAULT_CACERT, ca_file]
    return b"".join(Path(path).expanduser().read_bytes() + b"\n" for path in paths if path)
