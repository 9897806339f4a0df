"""`s3://BUCKET/KEY`. The keys, region and endpoint come from the `AWS_` environment variables."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import BinaryIO

from crawlkit.extend import parse_url
from crawlkit.extend.outputs import (
    ObjectDestination,
    StorageError,
    Unreachable,
    UsageError,
    redact,
    require,
)

require("obstore", extra="s3", purpose="An S3 output")

from obstore.exceptions import BaseError  # noqa: E402
from obstore.store import S3Store  # noqa: E402

_URL = re.compile(r"(?i:s3)://(?P<bucket>[\w.-]+)/(?P<key>.+)", re.ASCII)
# The object's metadata that names the job which wrote it.
_OWNER = "crawlkit-job"
# S3 takes 10,000 parts, so an object can have up to 156 GiB. Four parts are in memory at a time.
_PART_BYTES, _PARTS_AT_ONCE = 16 * 2**20, 4
# For each request. A look-up comes before every upload, so a frozen store is soon noticed.
_LOOKUP_TIMEOUT, _UPLOAD_TIMEOUT = timedelta(seconds=10), timedelta(minutes=5)

# obstore gives the server's answer only within an error's text.
_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>(.*?)</Code>")
_MESSAGE = re.compile(r"<Message>(.*?)</Message>")
_TRANSIENT_STATUSES = ("408", "429", "5")
_TRANSIENT_CODES = {"RequestTimeout", "InternalError", "SlowDown", "NoSuchUpload"}
_CHECK_KEYS = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and what they may do"
_RENEW_TOKEN = "Renew AWS_SESSION_TOKEN and its keys, or use keys that do not expire"
_ARCHIVED = "InvalidObjectState"
_STEP_BY_CODE = {
    "NoSuchBucket": "Create the bucket",
    "ExpiredToken": _RENEW_TOKEN,
    "InvalidToken": _RENEW_TOKEN,
    "TokenRefreshRequired": _RENEW_TOKEN,
    "RequestTimeTooSkewed": "Set this machine's clock",
    _ARCHIVED: "An archived object has that name: restore or move it, or choose another name",
}

# The form that each variable must have. obstore panics if one cannot go into a URL or a header.
_ADDRESS = r"https?://(\[[\da-fA-F:.]+\]|[\w.-]+)(:\d+)?(/[\w.~%/-]*)?"
_VARIABLES = [
    ("(METADATA_)?ENDPOINT(_URL(_S3|_STS)?)?", _ADDRESS, "a URL such as https://HOST:PORT"),
    ("(DEFAULT_)?REGION", r"[\w-]+", "a name such as eu-west-1"),
    ("(SECRET_)?ACCESS_KEY(_ID)?", "[!-~]([ -~]*[!-~])?", "the key alone"),
    ("(SESSION_)?TOKEN", "[!-~]*", "the token alone"),
    (r"(ROLE|SSE|SERVER_SIDE|CONTAINER)_\w+(?<!_FILE)", "[!-~]*", "the value alone"),
]


class S3Destination(ObjectDestination):
    """A bucket, through obstore's blocking interface."""

    def __init__(self, target: str, *, template: str, overwrite: bool) -> None:
        super().__init__(target, template=template, overwrite=overwrite)
        self._bucket, _ = _split_url(target)
        _check_variables()

    def owner_of(self, url: str) -> str | None:
        key = _split_url(url)[1]
        with self._translate_errors():
            store = self._store(_LOOKUP_TIMEOUT)
            try:
                # Not a HEAD, whose errors have no body to tell a missing bucket from a missing
                # key. The object's content is not read.
                return store.get(key).attributes.get(_OWNER, "")
            except (BaseError, OSError) as error:
                code = _first(_CODE, str(error))
                # A key that may only write is denied all reads, so it cannot be warned of an
                # object that is there. A wrong key gets another code.
                if code in ("NoSuchKey", "AccessDenied"):
                    return None
                if code == _ARCHIVED:  # Only its metadata can be read.
                    with suppress(BaseError, OSError):
                        return store.get(key, options={"head": True}).attributes.get(_OWNER, "")
                raise

    def upload(self, url: str, file: BinaryIO, owner: str) -> None:
        def parts() -> Iterator[bytes]:
            while part := file.read(_PART_BYTES):
                yield part

        is_small = file.seek(0, os.SEEK_END) <= _PART_BYTES
        file.seek(0)
        with self._translate_errors():
            self._store(_UPLOAD_TIMEOUT).put(
                _split_url(url)[1],
                file.read() if is_small else parts(),
                attributes={_OWNER: owner} if owner else {},
                use_multipart=not is_small,
                chunk_size=_PART_BYTES,
                max_concurrency=_PARTS_AT_ONCE,
            )

    def _store(self, timeout: timedelta) -> S3Store:
        return S3Store(
            self._bucket,
            # Plain HTTP is used only if the user's own endpoint begins with http://.
            client_options={"allow_http": True, "timeout": timeout},
            # These save a large upload from one bad moment. Longer waits are the caller's.
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            raise self._translated(str(error)) from None

    def _translated(self, text: str) -> StorageError:
        """Return Unreachable for a fault that may pass, and otherwise what to do about it."""
        summary = text.partition("\n")[0].removeprefix("Generic S3 error: ")
        status, code = _first(_STATUS, text), _first(_CODE, text)
        cause = _first(_MESSAGE, text) or summary
        if "/latest/api/token" in summary:
            # With no keys, obstore asks for an EC2 instance's role, and this machine has none.
            cause, step = "there are no keys", "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        elif "InvalidCertificate" in text:
            cause = "its certificate is not trusted"
            step = "For a private authority, name its file in SSL_CERT_FILE"
        elif status.startswith(_TRANSIENT_STATUSES) or code in _TRANSIENT_CODES:
            return Unreachable(cause)
        elif not status and "HTTP error" in summary:
            return Unreachable("the connection failed")
        elif code in _STEP_BY_CODE:
            step = _STEP_BY_CODE[code]
        elif status in ("401", "403"):
            step = _CHECK_KEYS
        else:
            step = "Check the URL, AWS_REGION, AWS_ENDPOINT_URL and any other AWS_ variable"
        return self.refusal(cause, step)


def _check_variables() -> None:
    """Refuse a variable with a slip in it. Its value is not shown, since it may be a secret."""
    for name, value in os.environ.items():
        for names, form, example in _VARIABLES:
            if re.fullmatch(f"AWS_{names}", name.upper()) and not _has_form(value, form):
                raise UsageError(
                    f"Cannot use {name}. Set it to {example}, with no space or line break around"
                    " it, or unset it."
                )


def _has_form(value: str, form: str) -> bool:
    if form == _ADDRESS and parse_url(value) is None:  # As with a port that is too large.
        return False
    return bool(re.fullmatch(form, value, re.ASCII))


def _split_url(url: str) -> tuple[str, str]:
    """Return the bucket and the key."""
    match = _URL.fullmatch(url)
    if not match or {"", ".", ".."} & set(match["key"].split("/")):
        raise UsageError(
            f"Cannot read {redact(url)}. Write s3://BUCKET/KEY, such as s3://crawls/shop/items.csv."
            " The keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return match["bucket"], match["key"]


def _first(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.search(text)
    return match[1] if match else ""
