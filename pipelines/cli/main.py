"""The entry point of `facetracks`: process setup, command registration and exit statuses."""

import functools
import gc
import logging
import os
import signal
import threading
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from facetracks.pipelines.cli import (
    detect,
    evaluate,
    export,
    find,
    identify,
    index,
    label,
    query,
    remove,
    report,
    thumbnails,
    train,
    transcribe,
    watch,
)
from facetracks.pipelines.cli.console import print_error
from facetracks.pipelines.cli.help_format import PlainHelpCommand
from facetracks.pipelines.cli.signals import STOP_SIGNALS, exit_on_signal
from facetracks.transforms.core.errors import InputError, UsageError

_EXIT_FAILURE = 1
_EXIT_USAGE_ERROR = 2
_GC_THRESHOLD = 250_000  # Importing Beam allocates many objects and produces little garbage.

_COMMANDS: dict[str, Callable[..., None]] = {
    "index": index.run_index,
    "watch": watch.run_watch,
    "transcribe": transcribe.run_transcribe,
    "identify": identify.run_identify,
    "find": find.run_find,
    "label": label.run_label,
    "export": export.run_export,
    "thumbnails": thumbnails.run_thumbnails,
    "query": query.run_query,
    "report": report.run_report,
    "remove": remove.run_remove,
    "detect": detect.run_detect,
    "train": train.run_train,
    "evaluate": evaluate.run_evaluate,
}
# These forward unknown options to Beam.
_BEAM_COMMANDS = ("index", "watch", "transcribe", "identify", "find", "label", "export", "remove")

_logger = logging.getLogger(__name__)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, exit_on_signal)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Starting its threads takes more time than they save.
    threading.excepthook = _handle_thread_exception
    logging.basicConfig(format="%(message)s")
    gc.set_threshold(_GC_THRESHOLD)
    try:
        create_app()()
    finally:
        gc.freeze()  # Otherwise the final collection traverses all of Beam's objects.


def create_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_declare_global_options)
    for name, command in _COMMANDS.items():
        context_settings = {"ignore_unknown_options": name in _BEAM_COMMANDS}
        app.command(name, cls=PlainHelpCommand, context_settings=context_settings)(_add_error_handling(command))
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"facetracks {version('facetracks')}")
        raise typer.Exit


def _declare_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    """Detect and track faces in broadcast video, and write the tracks as Parquet tables."""


def _add_error_handling[**Parameters](command: Callable[Parameters, None]) -> Callable[Parameters, None]:
    """Wrap `command` so that an exception prints one line and sets the exit status.

    The handler runs inside Click's, which would otherwise report an `EOFError` as the user's request to abort.
    """

    @functools.wraps(command)
    def run_command(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> None:
        try:
            command(*arguments, **keywords)
        except typer.Exit, BrokenPipeError:
            raise  # Click handles both. A closed standard output exits with 1 and no message.
        except Exception as error:
            _logger.debug("The command raised an exception.", exc_info=True)
            print_error(_format_exception(error))
            raise typer.Exit(_EXIT_USAGE_ERROR if isinstance(error, UsageError) else _EXIT_FAILURE) from error

    return run_command


def _format_exception(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"error: {error.filename}: {error.strerror}"
    if isinstance(error, UsageError | InputError | OSError):
        return f"error: {error}"
    return f"internal error: {type(error).__name__}: {error} (run with --verbose for the traceback)"


def _handle_thread_exception(exception: threading.ExceptHookArgs) -> None:
    """Print an uncaught exception, unless it is from gRPC. Beam's threads raise those when a job stops or fails."""
    if not exception.exc_type.__module__.startswith("grpc."):
        threading.__excepthook__(exception)
