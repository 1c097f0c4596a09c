"""The choice of an index's embedder. A user's model is copied into the index, since `find` needs it too."""

import os

from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.model_loader import get_embedder_hash, load_embedder
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.identification.embedders import BUNDLED_EMBEDDER, get_bundled_id, get_model_path, is_bundled
from facetracks.transforms.tables.identities import get_staging_directory, read_identities
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.stored_settings import resolve_settings


def select_embedder(index_directory: IndexDirectory, requested: storage.PathLike | None) -> str:
    """Return the id of the `requested` model, and by default of the one that `identify`, or else `index`, last used.

    Raise `UsageError` if the model is unusable.
    """
    path = None if requested is None else os.fsdecode(requested)
    if path is None:
        stored_id = read_identities(index_directory.path).embedder_id
        if stored_id and not is_bundled(stored_id):
            if storage.exists(get_model_path(index_directory.path, stored_id)):
                return stored_id
            raise UsageError(
                f"{storage.redact_path(get_model_path(index_directory.path, stored_id))} is missing: "
                f"give embedder (--embedder), as a path or {BUNDLED_EMBEDDER!r}"
            )
        indexing_path = None if stored_id else resolve_settings(index_directory, None).embedder
        path = str(indexing_path) if indexing_path and storage.exists(str(indexing_path)) else BUNDLED_EMBEDDER
    if path == BUNDLED_EMBEDDER:
        return get_bundled_id()

    settings = Settings(embedder=path)
    load_embedder(settings)
    embedder_id = get_embedder_hash(settings)
    model_path = get_model_path(index_directory.path, embedder_id)
    if not storage.exists(model_path):
        data = storage.read_bytes(str(settings.embedder))
        storage.write_atomically(model_path, data, get_staging_directory(index_directory.path))
    return embedder_id
