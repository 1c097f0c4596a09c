"""The functions that `IdentifyTracks` runs in worker processes."""

from facetracks.transforms.identification.embedding import embed_source
from facetracks.transforms.identification.update import update_index

__all__ = ["embed_source", "update_index"]
