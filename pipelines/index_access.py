"""Opens an existing index for a command that may have Beam's options for an object store."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.tables.index_directory import IndexDirectory


@contextmanager
def open_index(index: storage.PathLike, beam_arguments: Sequence[str]) -> Iterator[IndexDirectory]:
    """Yield `index` with the storage options of `beam_arguments` in use. Raise `UsageError` if it is not an index."""
    index_directory = IndexDirectory(storage.resolve_path(index))
    with ExitStack() as stack:
        if beam_arguments:
            from facetracks.pipelines.runners import create_job_options

            stack.enter_context(storage.use_options(storage.get_storage_options(create_job_options(beam_arguments))))
        if not storage.is_directory(storage.join_path(index_directory.path, "videos")):
            raise UsageError(f"{storage.redact_path(index_directory.path)} is not an index: it has no videos table")
        yield index_directory
