"""How many requests go to a server at a time, and when."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import mktime_tz, parsedate_tz

FIRST_BACKOFF_S = 0.5
_LONGEST_BACKOFF_S = 30
_JITTER = 0.25  # So that requests which failed together do not come back together.


def backoff_s(failures: int) -> float:
    longest = min(FIRST_BACKOFF_S * 2 ** (failures - 1), _LONGEST_BACKOFF_S)
    return longest * random.uniform(1 - _JITTER, 1)


def asked_wait_s(headers: Mapping[str, str]) -> float | None:
    """What a reply's `Retry-After` asks for: seconds, a date, or OpenAI's milliseconds."""
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    written = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0, float(written))
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(written):
            return max(0, mktime_tz(date) - time.time())
    return None


class Pacer:
    """A server's limits hold for all requests, so a wait that it asks of one pauses them all.

    As in TCP, the number in flight halves when the server says that there are too many, and grows back slowly.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._allowed = float(most)
        self._in_flight = 0
        self._paused_until = 0.0
        self._room = asyncio.Event()
        self._queue = asyncio.Lock()  # It is fair, so requests go out in their order.

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._queue:
            while self._in_flight >= int(self._allowed):
                self._room.clear()
                await self._room.wait()
            while (left_s := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(left_s)
            self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1
            self._room.set()

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def slow_down(self) -> None:
        self._allowed = max(self._allowed / 2, 1)

    def speed_up(self) -> None:
        self._allowed = min(self._allowed + 1 / self._allowed, self._most)
