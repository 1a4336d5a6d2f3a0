"""The signals that ask a job to end."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def handling_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Inside, SIGINT, SIGTERM and SIGHUP call `handler` with their number. Only the main thread can be told."""
    numbers = []
    if threading.current_thread() is threading.main_thread():
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup, a closed terminal ends nothing.
            numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, lambda received, _frame: handler(received)) for number in numbers}
    try:
        yield
    finally:
        for number, earlier_handler in previous.items():
            signal.signal(number, earlier_handler)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the list of signals received, so that work can be finished and saved. A second Ctrl-C is not deferred."""
    received: list[int] = []

    def note(number: int) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with handling_signals(note):
        yield received


def status_after_signal(number: int) -> int:
    """The exit status that a shell reports for a process which that signal ended."""
    return 128 + number
