"""Decides what follows when a request is caught, that is, finds that its login has expired.

As a rule the spider logs in again. But the password may be wrong, or the page may be closed to this
account. So after three logins in a row that do not help, other requests are tried without another:

- if one of them works, the login is good, and only the caught pages fail;
- if five different URLs are caught, the login is bad, and the run pauses with its queue whole.

Pages that are closed to the account are caught after each login, so they gather at the head of the
queue. One does not count among the five if a page of its callback, sent no earlier, has worked.
"""

import enum
import math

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
        # Caught, and not answered since, with the time at which each was first sent.
        self._restarted: dict[bytes, float] = {}
        self._held: set[bytes] = set()  # Caught in a row, since logins were given up.
        self._closed: set[bytes] = set()  # Caught with a login that other requests proved good.
        self._worked_at: dict[str, float] = {}  # By callback: when its last good request was sent.
        self._excused: set[bytes] = set()  # Held, but likely to be closed pages.

    @property
    def in_question(self) -> bool:
        """Whether the next answer may tell if the latest login has helped."""
        return bool(self._restarted or self._held)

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
        if key in self._held:
            # It came straight back, because its host has no other request to try. If other pages
            # have worked, this may be a foreign site that our login is not meant for.
            if not run_has_pages:
                return LoginStep.PAUSE
            self._close_held()
            return LoginStep.FAIL
        self._held.add(key)
        if self._worked_at.get(callback, -math.inf) >= self._restarted.get(key, math.inf):
            self._excused.add(key)
        is_login_bad = len(self._held - self._excused) >= MAX_CAUGHT_URLS
        return LoginStep.PAUSE if is_login_bad else LoginStep.HOLD

    def note_worked(self, callback: str, sent: float) -> None:
        """Note that a request was not caught, and that its answer was no error."""
        self._worked_at[callback] = max(sent, self._worked_at.get(callback, sent))

    def got_through(self, key: bytes, *, proves_login: bool) -> None:
        """Note that a request was not caught, while the login was `in_question`.

        `proves_login` says that it worked, and was sent after the latest login.
        """
        if self._held and proves_login:
            self._close_held()
        if self._restarted.pop(key, None) is not None:
            self._unhelpful_logins = 0

    def _close_held(self) -> None:
        """Blame the held pages, and be ready to log in again at the next real expiry."""
        for key in self._held:
            self._restarted.pop(key, None)
        if len(self._closed) >= _MAX_REMEMBERED:
            self._closed.clear()  # At worst that costs three more logins.
        self._closed |= self._held
        self._held.clear()
        self._excused.clear()
        self._unhelpful_logins = 0

    def _note_restart(self, key: bytes, sent: float) -> None:
        if len(self._restarted) >= _MAX_REMEMBERED:
            self._restarted.clear()
        self._restarted.setdefault(key, sent)
