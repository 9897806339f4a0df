"""Small helpers for working with trio."""

import trio


class Signal:
    """An event that can fire again and again. Check the condition, then wait."""

    def __init__(self) -> None:
        self._waiters = trio.lowlevel.ParkingLot()
        self.fired = 0  # For those whose check can itself wait.

    def fire(self) -> None:
        self.fired += 1
        if self._waiters:
            self._waiters.unpark_all()

    async def wait(self) -> None:
        await self._waiters.park()


def first_leaf(error: BaseException) -> BaseException:
    """What really went wrong, out of the groups that nurseries wrap it in."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.split(trio.Cancelled)[1] or error).exceptions[0]
    return error
