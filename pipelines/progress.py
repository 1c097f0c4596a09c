"""The progress of a job whose units of work have durations."""

import threading
from collections.abc import Callable
from typing import Protocol

type ProgressCallback = Callable[[float, float], object]  # takes the completed fraction and its seconds of video


class WorkUnit(Protocol):
    @property
    def duration_seconds(self) -> float: ...


class ProgressReporter:
    """Reports finished units of work, which arrive on any thread, to a callback."""

    def __init__(self, total_seconds: float, callback: ProgressCallback | None) -> None:
        self._callback = callback
        self._total_seconds = total_seconds
        self._completed_seconds = 0.0
        self._lock = threading.Lock()

    def add_unit(self, unit: WorkUnit) -> None:
        with self._lock:
            self._completed_seconds += unit.duration_seconds
            if self._callback:
                self._callback(self._completed_seconds / self._total_seconds, self._completed_seconds)
