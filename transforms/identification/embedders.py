"""Loads an index's embedder by its id. This imports no Arrow, which would delay each `find`."""

from typing import TYPE_CHECKING

from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.model_loader import get_embedder_hash, load_embedder
from facetracks.transforms.core.settings import Settings

if TYPE_CHECKING:
    from facetracks.models.appearance.embedder import Embedder

BUNDLED_EMBEDDER = "bundled"  # in place of a path, and at the start of its id


def load_selected_embedder(index_path: str, embedder_id: str) -> Embedder:
    """Load a result of `select_embedder`. Raise `UsageError` if it was the bundled model of another release."""
    if not is_bundled(embedder_id):
        return load_embedder(Settings(embedder=get_model_path(index_path, embedder_id)))
    if embedder_id != get_bundled_id():
        raise UsageError("the embeddings are from another release of facetracks: run `facetracks identify` again")
    return load_embedder(Settings())


def is_bundled(embedder_id: str) -> bool:
    return embedder_id.startswith(BUNDLED_EMBEDDER)


def get_bundled_id() -> str:
    return f"{BUNDLED_EMBEDDER}-{get_embedder_hash(Settings())}"


def get_model_path(index_path: str, embedder_id: str) -> str:
    return storage.join_path(index_path, "_models", f"{embedder_id}.onnx")
