"""The names of face columns, detection methods and bundled weights. Importing this module loads no compiler."""

import hashlib
from functools import cache
from pathlib import Path

EMBEDDER_PATH = Path(__file__).parent / "weights" / "embedder.onnx"
LANDMARK_NAMES = ("left_eye", "right_eye", "nose", "mouth")
GEOMETRY_NAMES = ("x", "y", "w", "h", *(f"{name}_{axis}" for name in LANDMARK_NAMES for axis in "xy"))
METHODS = (
    "default",
    "lda",
    "gmm",
    "gmm-st",
    "gmm-ts",
    "gmm-ts-14",
    "gmm-ts-hw",
    "gmm-ts-hw-ds",
    "gmm-ts-hw-bst",
    "ibm",
    "ibm-rounds",
    "euclidean",
    "hos",
    "hmm",
)


def get_weights_path(name: str) -> Path:
    """Return the path of the bundled weights for `name`: one of `METHODS`, "occlusion" or "speaker"."""
    return Path(__file__).parent / "weights" / f"{name}.npz"


@cache
def get_bundled_model_name(method: str) -> str:
    """Return `method` with a content hash of all the bundled weights that indexing with it uses.

    Stored fingerprints contain the result, so the files and their order must not change.
    """
    digest = hashlib.sha256()
    for name in dict.fromkeys(("default", method, "speaker")):
        digest.update(get_weights_path(name).read_bytes())
    digest.update(EMBEDDER_PATH.read_bytes())
    return f"{method}-{digest.hexdigest()[:12]}"
