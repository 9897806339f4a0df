"""The sessions that a spider's requests name with `sid`."""

from crawlkit.model.errors import UsageError
from crawlkit.net.session import Session

ENTRY_POINTS = "crawlkit.sessions"


class SessionManager:
    """Holds the sessions by name. Any other name is a plain HTTP session with its own cookies."""

    def __init__(self) -> None:
        self.sessions: dict[str, Session] = {}

    def add(self, sid: str, session: Session | str, *, default: bool = False) -> None:
        """Name a session. `session` may be the name of an installed kind, such as "browser".

        With `default`, requests that name no `sid` use it too.
        """
        if isinstance(session, str):
            session = _installed(session)
        if not isinstance(session, Session):
            raise UsageError(
                f"The session {sid!r} must be an instance of Session, not {session!r}."
            )
        self.sessions["" if sid == "default" else sid] = session
        if default:
            self.sessions[""] = session


def _installed(kind: str) -> Session:
    """A new session of the kind that a package has registered under this name."""
    from importlib.metadata import entry_points

    entries = entry_points(group=ENTRY_POINTS)
    if kind not in entries.names:
        raise UsageError(f"There is no session kind {kind!r}. Installed: {sorted(entries.names)}.")
    session: Session = entries[kind].load()()
    return session
