"""The input of `train` and `evaluate`: a directory of images and their labels file."""

import os

from facetracks.models.arrays import Faces
from facetracks.pipelines.inputs import list_images
from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.inputs.labels import read_labels

_DEFAULT_LABELS_NAME = "faces.csv"


def read_labeled_images(directory: storage.PathLike, labels_file: storage.PathLike | None) -> dict[str, Faces]:
    """Return the labels of each image under `directory`, by path. `labels_file` defaults to its `faces.csv`."""
    path = storage.resolve_path(directory)
    if not storage.is_url(path) and not os.path.isdir(path):
        cause = "is not a directory" if os.path.exists(path) else "does not exist"
        raise UsageError(f"{storage.redact_path(path)} {cause}")
    return read_labels(labels_file or storage.join_path(path, _DEFAULT_LABELS_NAME), path, list_images(path))
