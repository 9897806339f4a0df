"""Decides what follows when a request is caught, that is, finds that its login has expired.

As a rule the spider logs in again. But the password may be wrong, or the page may be closed to this
account. So after three logins in a row that do not help, other requests are tried without another:

- if one of them works, the login is good, and only the caught pages fail;
- if five different URLs are caught, the login is bad, and the run pauses with its queue whole.

Pages that are closed to the account are caught after each login, so they gather at the head of the
queue. They do not count among the five if their callback's other pages have worked meanwhile.
"""

import enum

MAX_UNHELPFUL_LOGINS = 3
MAX_CAUGHT_URLS = 5
_MAX_REMEMBERED = 100_000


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
        self._restarted: set[bytes] = set()  # Caught, and not answered since.
        self._held: set[bytes] = set()  # Caught in a row, since logins were given up.
        self._closed: set[bytes] = set()  # Caught with a login that other requests proved good.
        # Callbacks whose pages have worked with the logins that did not help.
        self._working_callbacks: set[str] = set()
        self._excused: set[bytes] = set()  # Held, but likely to be closed pages.

    @property
    def in_question(self) -> bool:
        """Whether the next answer may tell if the latest login has helped."""
        return bool(self._restarted or self._held)

    def caught(
        self, key: bytes, callback: str, *, login_is_newer: bool, run_has_pages: bool
    ) -> LoginStep:
        """`login_is_newer` says that there has been a login since the request was sent."""
        if login_is_newer:
            _remember(self._restarted, key)
            return LoginStep.RESTART
        if key in self._closed:
            return LoginStep.FAIL
        if self._unhelpful_logins < MAX_UNHELPFUL_LOGINS:
            self._unhelpful_logins += 1
            _remember(self._restarted, key)
            return LoginStep.LOG_IN
        if key in self._held:
            # It came straight back, because its host has no other request to try. If other pages
            # have worked, this may be a foreign site that our login is not meant for.
            if not run_has_pages:
                return LoginStep.PAUSE
            self._close_held()
            return LoginStep.FAIL
        self._held.add(key)
        if key in self._restarted and callback in self._working_callbacks:
            self._excused.add(key)
        is_login_bad = len(self._held - self._excused) >= MAX_CAUGHT_URLS
        return LoginStep.PAUSE if is_login_bad else LoginStep.HOLD

    def got_through(self, key: bytes, callback: str, *, worked: bool, login_is_newer: bool) -> None:
        """Note that a request was not caught. `worked` says that its answer was no error."""
        # An answer that comes before the second login may be to a request from before the expiry.
        used_new_login = self._unhelpful_logins > (1 if login_is_newer else 0)
        if worked and used_new_login:
            self._working_callbacks.add(callback)
        if self._held and worked and not login_is_newer:
            self._close_held()
        if key in self._restarted:
            self._restarted.discard(key)
            self._trust_login()

    def _close_held(self) -> None:
        """Blame the held pages, and be ready to log in again at the next real expiry."""
        for key in self._held:
            self._restarted.discard(key)
            _remember(self._closed, key)
        self._held.clear()
        self._excused.clear()
        self._trust_login()

    def _trust_login(self) -> None:
        self._unhelpful_logins = 0
        self._working_callbacks.clear()


def _remember(keys: set[bytes], key: bytes) -> None:
    if len(keys) >= _MAX_REMEMBERED:
        keys.clear()  # At worst that costs three more logins.
    keys.add(key)
