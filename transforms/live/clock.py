"""The time source of the HLS client, which tests replace."""

import threading
import time


class Clock:
    """Real time, with waits that `stop` interrupts."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop

    @property
    def is_stopping(self) -> bool:
        return self._stop.is_set()

    def get_monotonic_time(self) -> float:
        return time.monotonic()

    def get_unix_time(self) -> float:
        return time.time()

    def wait_until(self, monotonic_time: float) -> None:
        self._stop.wait(max(monotonic_time - time.monotonic(), 0))
