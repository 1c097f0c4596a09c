"""Imports Beam without its log noise."""

import importlib
import logging
import re

# Warnings that do not apply, by logger. FnApiRunner's in_memory mode does run bundles in parallel, and Flink's job
# server does read the options that the Python SDK cannot parse. A lost connection is reported as the job's failure.
_FALSE_WARNINGS = {
    "apache_beam.runners.portability.fn_api_runner.fn_runner": "direct_num_workers",
    "apache_beam.options.pipeline_options": "(?i)unparseable arg.*execution_retr",
    "apache_beam.utils.subprocess_server": "^Really|^Waiting for grpc",
    "apache_beam.runners.worker.data_plane": "^Failed to read inputs",
}


def import_beam() -> None:
    """Import Beam. By itself, it warns about optional packages and adds a handler to the root logger."""
    root_logger = logging.getLogger()
    original_level = root_logger.level
    null_handler = logging.NullHandler()
    root_logger.addHandler(null_handler)
    root_logger.setLevel(logging.ERROR)
    try:
        importlib.import_module("apache_beam")
    finally:
        root_logger.removeHandler(null_handler)
        root_logger.setLevel(original_level)
    for logger_name in _FALSE_WARNINGS:
        logging.getLogger(logger_name).addFilter(_should_log)


def _should_log(record: logging.LogRecord) -> bool:
    return not re.search(_FALSE_WARNINGS[record.name], record.getMessage())
