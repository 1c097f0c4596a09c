"""Embeds users' photos, for `find` and `label`."""

import contextvars
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError, UsageError
from facetracks.transforms.execution import worker_pool
from facetracks.transforms.identification import PHOTO_MODULE

if TYPE_CHECKING:
    from facetracks.models.arrays import FloatArray
    from facetracks.transforms.tables.embeddings import SearchIndex

_EMBED_PHOTO = worker_pool.FunctionReference("embed_photo", PHOTO_MODULE)
_PHOTOS_PER_PROCESS = 50  # fewer are not worth another process


@dataclass(frozen=True)
class EmbeddedPhoto:
    path: str  # redacted
    embedding: FloatArray | None
    error: str = ""  # why `embedding` is None


@contextmanager
def embed_photos(
    index_path: str, paths: Sequence[str], face_number: int | None = None
) -> Iterator[tuple[SearchIndex, Iterator[EmbeddedPhoto]]]:
    """Yield the search index, and the photos in the order of `paths`. They are embedded while the caller works.

    Raise `UsageError` if the index has no embeddings.
    """
    process_count = min(math.ceil(len(paths) / _PHOTOS_PER_PROCESS), worker_pool.get_cpu_count())
    with worker_pool.open_worker_pool(process_count, PHOTO_MODULE) as pool, ThreadPoolExecutor(pool.size) as executor:
        from facetracks.transforms.tables.embeddings import read_search_index

        search_index = read_search_index(index_path)
        if search_index is None:
            raise UsageError(f"{storage.redact_path(index_path)} has no embeddings: run `facetracks identify` first")
        context = contextvars.copy_context()  # has the storage options

        def embed_photo(path: str) -> EmbeddedPhoto:
            arguments = index_path, search_index.embedder_id, path, face_number
            try:
                embedding = pool.run(_EMBED_PHOTO, *arguments, timeout_seconds=worker_pool.BASE_TIMEOUT_SECONDS)
            except (InputError, worker_pool.WorkerError) as error:
                return EmbeddedPhoto(storage.redact_path(path), None, str(error))
            return EmbeddedPhoto(storage.redact_path(path), embedding)

        try:
            yield search_index, executor.map(lambda path: context.copy().run(embed_photo, path), paths)
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
