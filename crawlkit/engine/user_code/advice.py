"""Estimates whether `callback_workers` would have made a crawl faster."""

import time

from crawlkit.supervision.processes import usable_cores

# What the crawling process pays to hand a page to a worker, and to take each result back. The
# worker pays about twice as much. Both were measured as CPU time, with and without workers.
_SECONDS_PER_PAGE = 300e-6
_SECONDS_PER_RESULT = 1.5e-6

_SHORTEST_CRAWL_SECONDS = 1.5
# A crawl that is busy for less of its time is waiting for its hosts, which workers do not change.
_LEAST_BUSY_SHARE = 0.75
_LEAST_GAIN = 1.25


class WorkerAdvice:
    """Adds up what the callbacks in the crawling process cost, and what workers would."""

    def __init__(self) -> None:
        self._began = self._ended = self._cpu_before = 0.0
        self._in_callbacks = 0.0
        self._handover = 0.0

    def note_callback(self, seconds: float, results: int) -> None:
        """Count a callback that has just ended, which blocked the process for so long."""
        self._ended = time.monotonic()
        if not self._began:
            # The first is left out of the sums, since it pays for importing the parser.
            self._began, self._cpu_before = self._ended, time.process_time()
            return
        self._in_callbacks += seconds
        self._handover += _SECONDS_PER_PAGE + results * _SECONDS_PER_RESULT

    def suggestion(self) -> str | None:
        """A line for the summary, if workers would gain enough."""
        elapsed = self._ended - self._began
        if elapsed < _SHORTEST_CRAWL_SECONDS:
            return None
        gain = estimated_gain(
            elapsed=elapsed,
            cpu=time.process_time() - self._cpu_before,
            in_callbacks=self._in_callbacks,
            handover=self._handover,
            cores=usable_cores(),
        )
        if gain < _LEAST_GAIN:
            return None
        share = min(self._in_callbacks / elapsed, 1)
        return (
            f"Callbacks kept one core busy for {share:.0%} of the time."
            ' To use every core, set callback_workers = "auto".'
        )


def estimated_gain(
    *, elapsed: float, cpu: float, in_callbacks: float, handover: float, cores: int
) -> float:
    """How many times faster a crawl would be with a worker for each core. Times are in seconds."""
    if max(cpu, in_callbacks) < _LEAST_BUSY_SHARE * elapsed:
        return 1.0
    crawling_process = elapsed - in_callbacks + handover
    each_core = (elapsed + 3 * handover) / cores
    return elapsed / max(crawling_process, each_core)
