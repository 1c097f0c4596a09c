"""Fault injection in this process."""

import contextlib
import itertools
import os

import pytest


class SimulatedKill(BaseException):
    """Nothing catches this, so it leaves the disk as SIGKILL would."""


@contextlib.contextmanager
def kill_before_disk_change(change_index):
    change_counter = itertools.count()

    def wrap(function):
        def call(*arguments, **options):
            if next(change_counter) == change_index:
                raise SimulatedKill
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(SimulatedKill):
        for name in ("fsync", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, wrap(getattr(os, name)))
        yield
