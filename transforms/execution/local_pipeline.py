"""Runs one of facetracks' own pipelines on the local runner."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import apache_beam as beam

from facetracks.transforms.core.errors import InputError, UsageError

_BEAM_STEP_LOGGER = "apache_beam.runners.common"


def run_local_pipeline(pipeline: beam.Pipeline) -> None:
    """Run `pipeline`. If a step raises an error that is the user's to fix, raise that, without Beam's wrapper."""
    try:
        with _suppress_step_tracebacks():
            pipeline.run().wait_until_finish()
    except Exception as error:
        if isinstance(error.__context__, OSError | UsageError | InputError):
            raise error.__context__ from None
        raise


@contextmanager
def _suppress_step_tracebacks() -> Iterator[None]:
    """Keep Beam from logging the traceback of each failed step, since the error is raised anyway."""

    def should_log(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR

    logger = logging.getLogger(_BEAM_STEP_LOGGER)
    logger.addFilter(should_log)
    try:
        yield
    finally:
        logger.removeFilter(should_log)
