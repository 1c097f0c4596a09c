"""Exclusive locks on local directories. The operating system releases the lock of a killed job."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator

import filelock

from facetracks.transforms.storage.paths import is_url, join_path

_logger = logging.getLogger(__name__)


@contextlib.contextmanager
def lock_directory(
    work_directory: str, activity: str | None = None, should_cancel: Callable[[], bool] = lambda: False
) -> Iterator[None]:
    """Hold the lock of `work_directory`, waiting for it until `should_cancel` returns True. A URL has no lock.

    `activity` completes "another job is ..." in messages.
    """
    if is_url(work_directory):
        yield
        return
    activity = activity or f"writing to {os.path.dirname(work_directory)}"
    os.makedirs(work_directory, exist_ok=True)
    lock = filelock.FileLock(join_path(work_directory, "lock"))
    try:
        acquired_lock = lock.acquire(blocking=False)
    except filelock.Timeout:
        _logger.warning("Waiting for another job that is %s", activity)
        try:
            acquired_lock = lock.acquire(cancel_check=should_cancel)
        except filelock.Timeout:
            raise OSError(f"another job is {activity}") from None
    with acquired_lock:
        yield
