"""Redis's clock, which all workers use, so that their own need not agree."""

import math
import time

# Workers' estimates of the time differ by far less than this. A stored time that is further ahead
# was read before Redis's clock was set back.
CLOCK_ERROR = 5.0


class ServerClock:
    """Tells Redis's time without asking, from an offset that each reply corrects."""

    def __init__(self) -> None:
        self._offset = -math.inf

    def now(self) -> float:
        return time.monotonic() + self._offset

    def correct(self, server_time: float, asked_at: float) -> None:
        """Take in a time that Redis read at some moment between `asked_at` and now.

        The offset moves only as far as it must, so slow replies do not make the clock jitter.
        """
        least = server_time - time.monotonic()
        most = server_time - asked_at
        self._offset = min(max(self._offset, least), most)
