"""The `query` command."""

import gc
import re
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import format_count, print_error
from facetracks.transforms.core.errors import UsageError

if TYPE_CHECKING:
    from facetracks.transforms.query.database import Index

_OUTPUT_FORMATS = ("table", "csv", "json")
_QUERY_NAME_PATTERN = r"\w+(-\w+)+"  # Hyphenated words are never valid SQL.


def run_query(
    directory: Annotated[str, typer.Argument(metavar="DIR", help="Index or corpus directory.")],
    query: Annotated[
        str | None, typer.Argument(metavar="SQL", help="DuckDB SQL, or the name of a named query.")
    ] = None,
    format: Annotated[str, typer.Option(metavar="table|csv|json", help="Output format.")] = "table",
    video: Annotated[
        str, typer.Option(metavar="NAME", help="Restrict a named query to a video_id, or to paths that contain NAME.")
    ] = "",
    time: Annotated[
        str | None,
        typer.Option(
            "--time", metavar="TIME", help="Time for faces-at: a timecode, or seconds or H:MM:SS from the first frame."
        ),
    ] = None,
    identity: Annotated[
        str | None, typer.Option(metavar="ID|NAME", help="Restrict a query about identities to this one.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Metadata column that splits screen-time-by-identity.")
    ] = None,
    word: Annotated[str | None, typer.Option(metavar="TEXT", help="Word or phrase for who-said.")] = None,
    verbose: options.VerboseOption = False,
) -> None:
    """Run SQL or a named query on an index, or SQL on the clips table of a corpus.

    Without SQL, lists the tables, the named queries and some examples.
    """
    if format not in _OUTPUT_FORMATS:
        raise UsageError(f"--format must be one of {', '.join(_OUTPUT_FORMATS)}, got {format!r}")
    given_options = {"video": video or None, "time": time, "identity": identity, "by": by, "word": word}
    query_options = {name: value for name, value in given_options.items() if value is not None}
    with suppress(BrokenPipeError):
        _print_query(directory, query, format, query_options)
        sys.stdout.flush()
        return
    # A reader such as `head` closed the pipe. The signal ends the process silently, without running finalizers.
    gc.collect()  # deletes the index's temporary snapshots
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.raise_signal(signal.SIGPIPE)


def _print_query(directory: str, query: str | None, format: str, query_options: dict[str, str]) -> None:
    from facetracks.transforms.query.corpus_database import is_corpus

    print_query = _print_corpus_query if is_corpus(directory) else _print_index_query
    print_query(directory, query, format, query_options)


def _print_corpus_query(directory: str, query: str | None, format: str, query_options: dict[str, str]) -> None:
    from facetracks.pipelines.cli.query_output import print_corpus_description, print_query_result
    from facetracks.transforms.query.corpus_database import CorpusDatabase

    if query_options or re.fullmatch(_QUERY_NAME_PATTERN, query or ""):
        raise UsageError("named queries and their options apply only to an index; on a corpus, use SQL on clips")
    database = CorpusDatabase(directory)
    if query is None:
        print_corpus_description(database.clips.column_names)
    else:
        print_query_result(database.stream(query), format)


def _print_index_query(index_directory: str, query: str | None, format: str, query_options: dict[str, str]) -> None:
    from facetracks.pipelines.cli.query_output import print_index_description, print_query_result
    from facetracks.transforms.query.database import Index

    index = Index(index_directory)
    if query is None:
        print_index_description(index)
    elif _is_query_name(query):
        result = index.ask(query, **query_options)
        if query == "talking-heads" and "video" not in query_options:
            _warn_about_unmeasured_speech(index)
        print_query_result(result.to_reader(), format)
    elif query_options:
        raise UsageError(f"--{next(iter(query_options))} applies only to named queries; in SQL, use WHERE")
    else:
        print_query_result(index.stream(query), format)


def _is_query_name(query: str) -> bool:
    """Return whether `query` is meant as the name of a named query, even if it is misspelled."""
    from facetracks.transforms.query.connection import is_valid_sql
    from facetracks.transforms.query.database import VIEWS
    from facetracks.transforms.query.named_queries import find_similar_names

    if re.fullmatch(_QUERY_NAME_PATTERN, query):
        return True

    is_words = re.fullmatch(r"[\w -]+", query) and query.lower() not in VIEWS
    return bool(is_words and find_similar_names(query) and not is_valid_sql(query))


def _warn_about_unmeasured_speech(index: Index) -> None:
    result = index.sql("SELECT count(DISTINCT video_id) AS video_count FROM tracks WHERE speaking_time IS NULL")
    video_count = result["video_count"][0].as_py()
    if video_count:
        print_error(
            f"note: no speech was measured in {format_count(video_count, 'video')}: no audio, silence, or --fast"
        )
