"""Decides what follows when a request is caught, that is, finds that its login has expired.

As a rule the spider logs in again. But the password may be wrong, or the page may be closed to this
account. So after three logins in a row that do not help, other requests are tried without another:

- if one of them works, the login is good, and only the caught pages fail;
- if five different URLs are caught, the login is bad, and the run pauses with its queue whole.

Pages that are closed to the account are caught after each login, so they gather at the head of the
queue. One does not count among the five if a page of its callback, sent no earlier, has worked.

A request is also *diverted* if a temporary redirect leads it to a page that may not be fetched.
That may be a sign-on host, or only an outbound link. It counts as caught if the page looks like a
sign-on, or if its host is among the first few, which are each given one login to prove it.
"""

import enum
import math
import re
from collections import Counter

from crawlkit.web.urls import Url

MAX_UNHELPFUL_LOGINS = 3
MAX_CAUGHT_URLS = 5
_MAX_REMEMBERED = 100_000
_MAX_TRIED_HOSTS = 5
_MAX_LOGOUT_SUSPECTS = 5
_SIGN_ON = re.compile(
    r"(log|sign)[-_]?[io]n(?![a-z])|\b(sso|cas|idp|saml2?|adfs|o?auth\d?|authori[sz]e)\b",
    re.IGNORECASE,
)


class LoginStep(enum.Enum):
    RESTART = enum.auto()  # Send the request again, from its own URL.
    LOG_IN = enum.auto()  # Then restart.
    HOLD = enum.auto()  # Keep it back until another request has shown whether the login works.
    FAIL = enum.auto()
    PAUSE = enum.auto()


class LoginAttempts:
    """One process's record of its logins. Requests are known by their fingerprints."""

    def __init__(self) -> None:
        self._unhelpful_logins = 0
        # Caught, and not answered since, with the time at which each was first sent.
        self._restarted: dict[bytes, float] = {}
        self._parked: set[bytes] = set()  # Caught in a row, since logins were given up.
        self._closed: set[bytes] = set()  # Caught with a login that other requests proved good.
        self._worked_at: dict[str, float] = {}  # By callback: when its last good request was sent.
        self._excused: set[bytes] = set()  # Held, but likely to be closed pages.
        # Hosts to which requests were diverted: whether a login has helped, and who is to show it.
        self._is_sign_on: dict[str, bool] = {}
        self._trials: dict[bytes, str] = {}

    @property
    def in_question(self) -> bool:
        """Whether the next answer may tell if the latest login has helped."""
        return bool(self._restarted or self._parked)

    def caught(
        self, key: bytes, callback: str, sent: float, *, login_is_newer: bool, run_has_pages: bool
    ) -> LoginStep:
        """`login_is_newer` says that there has been a login since the request was sent."""
        if login_is_newer:
            self._note_restart(key, sent)
            return LoginStep.RESTART
        if key in self._closed:
            return LoginStep.FAIL
        if self._unhelpful_logins < MAX_UNHELPFUL_LOGINS:
            self._unhelpful_logins += 1
            self._note_restart(key, sent)
            return LoginStep.LOG_IN
        if key in self._parked:
            # It came straight back, because its host has no other request to try. If other pages
            # have worked, this may be a foreign site that our login is not meant for.
            if not run_has_pages:
                return LoginStep.PAUSE
            self._close_parked()
            return LoginStep.FAIL
        self._parked.add(key)
        if self._worked_at.get(callback, -math.inf) >= self._restarted.get(key, math.inf):
            self._excused.add(key)
        is_login_bad = len(self._parked - self._excused) >= MAX_CAUGHT_URLS
        return LoginStep.PAUSE if is_login_bad else LoginStep.HOLD

    def may_be_sign_on(self, key: bytes, callback: str, to: Url, *, login_is_newer: bool) -> bool:
        """Whether a request that was diverted to a page counts as caught."""
        if callback not in self._worked_at:
            return False
        if login_is_newer or self._is_sign_on.get(to.host) or _SIGN_ON.search(to.host + to.path):
            return True
        if self._trials.pop(key, None):
            self.got_through(key, proves_login=False)  # Its login was not needed, and not bad.
        if to.host in self._trials.values():
            return True  # Another request's login is about to begin.
        if to.host in self._is_sign_on or len(self._is_sign_on) >= _MAX_TRIED_HOSTS:
            return False
        self._is_sign_on[to.host], self._trials[key] = False, to.host
        return True

    def note_worked(self, callback: str, sent: float) -> None:
        """Note that a request was not caught, and that its answer was no error."""
        self._worked_at[callback] = max(sent, self._worked_at.get(callback, sent))

    def got_through(self, key: bytes, *, proves_login: bool) -> None:
        """Note that a request was not caught, while the login was `in_question`.

        `proves_login` says that it worked, and was sent after the latest login.
        """
        if proves_login and key in self._trials:
            self._is_sign_on[self._trials.pop(key)] = True
        if self._parked and proves_login:
            self._close_parked()
        if self._restarted.pop(key, None) is not None:
            self._unhelpful_logins = 0

    def _close_parked(self) -> None:
        """Blame the parked pages, and be ready to log in again at the next real expiry."""
        for key in self._parked:
            self._restarted.pop(key, None)
        if len(self._closed) >= _MAX_REMEMBERED:
            self._closed.clear()  # At worst that costs three more logins.
        self._closed |= self._parked
        self._parked.clear()
        self._excused.clear()
        self._unhelpful_logins = 0

    def _note_restart(self, key: bytes, sent: float) -> None:
        if len(self._restarted) >= _MAX_REMEMBERED:
            self._restarted.clear()
        self._restarted.setdefault(key, sent)


class LogoutSuspects:
    """The URLs that were fetched as logins expired, among which may be a link that logs out."""

    def __init__(self) -> None:
        self._last_worked = ""
        self._expiries: Counter[str] = Counter()

    def note_worked(self, url: str) -> None:
        self._last_worked = url

    def note_caught(self, url: str, *, begins_login: bool) -> None:
        """Such a link may lead to the login form, and so be caught itself, or say goodbye."""
        if len(self._expiries) >= _MAX_REMEMBERED:
            self._expiries.clear()
        self._expiries[url] += 1
        if begins_login and self._last_worked:
            self._expiries[self._last_worked] += 1

    def likeliest(self) -> list[str]:
        """There are none if no page has worked, since the login itself is then at fault."""
        most = self._expiries.most_common(_MAX_LOGOUT_SUSPECTS) if self._last_worked else []
        return [url for url, _ in most]
