"""The model file format for every detection method: a NumPy archive of plain arrays that loads without pickle."""

import io
from annotationlib import get_annotations
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import numpy as np

from facetracks.models.arrays import Array
from facetracks.models.baselines.detector import BaselineDetector
from facetracks.models.baselines.hmm import Hmm
from facetracks.models.baselines.hos import Cluster, EuclideanClassifier, HosClassifier, Perceptron
from facetracks.models.baselines.ibm import FaceSpace, GmmClassifier, LinearDiscriminant
from facetracks.models.baselines.skin import SkinGaussian, SkinTable
from facetracks.models.baselines.template import Template
from facetracks.models.detection.cascade_model import CascadeModel
from facetracks.models.detection.dct import LinearRejectionStage
from facetracks.models.detection.gmm import GmmRound
from facetracks.models.detection.skin import SkinModel
from facetracks.models.detection.sliding_window import CandidateHead, SlidingWindowCascade
from facetracks.models.registry import METHODS

FORMAT_VERSION = 2  # A model that version 1 can express is still written as version 1, which release 0.4.0 reads.
_MAX_UNCOMPRESSED_BYTES = 200_000_000
_ZIP_SIGNATURE = b"PK"

# The top-level keys of a model file. Users' model files contain them, so the values never change.
_BASELINE_KEY = "paper"
_SKIN_KEY = "skin"
_LINEAR_STAGE_KEY = "rejector"
_ROUND_COUNT_KEY = "rounds"
_ROUND_KEY_PREFIX = "round"
_PROPOSAL_NETWORK_KEY = "screen"
_REFINEMENT_NETWORK_KEY = "verifier"
# Since version 2.
_STRIDE_KEY = "stride"
_HEAD_KEY = "head"

# For each class: the type name in the file, and the attribute for each key in the file.
# Users' model files contain the quoted type names and keys, so those never change.
_KEY_TABLE: dict[type, tuple[str, dict[str, str]]] = {
    NoneType: ("NoneType", {}),
    SkinModel: ("SkinModel", {"mean": "mean", "whitening": "whitening"}),
    LinearRejectionStage: ("Rejector", {"coefficients": "coefficients", "weights": "weights", "bias": "bias"}),
    CandidateHead: ("Head", {"box_weights": "box_weights", "box_bias": "box_bias", "calibration": "calibration"}),
    GmmRound: (
        "GmmRound",
        {
            "transform": "transform",
            "means": "means",
            "precisions": "precisions",
            "log_weights": "log_weights",
            "vote": "stage_weight",
            "threshold": "threshold",
        },
    ),
    BaselineDetector: (
        "PaperDetector",
        {
            "method": "method",
            "template": "template",
            "classifier": "classifier",
            "colour": "skin_model",
            "space": "face_space",
            "calibration": "calibration",
        },
    ),
    Template: ("Template", {"mask": "mask", "geometry": "geometry", "is_levelled": "is_contrast_normalized"}),
    LinearDiscriminant: ("Discriminant", {"weights": "weights"}),
    GmmClassifier: ("Mixtures", {"rounds": "rounds"}),
    FaceSpace: ("FaceSpace", {"mean": "mean", "axes": "axes", "limit": "limit"}),
    SkinTable: ("SkinTable", {}),
    SkinGaussian: ("SkinGaussian", {"mean": "mean", "whitening": "whitening"}),
    EuclideanClassifier: ("Euclidean", {"centres": "centers", "perceptron": "perceptron"}),
    Perceptron: (
        "Perceptron",
        {"hidden": "hidden", "hidden_bias": "hidden_bias", "output": "output", "output_bias": "output_bias"},
    ),
    HosClassifier: (
        "Hos",
        {
            "clusters": "clusters",
            "perceptron": "perceptron",
            "first_pass": "first_pass",
            "floor": "min_first_pass_score",
        },
    ),
    Cluster: ("Cluster", {"mean": "mean", "whitening": "whitening", "log_volume": "log_normalizer", "skew": "skew"}),
    Hmm: ("Hmm", {"centres": "centers"}),
}


def serialize_model(model: CascadeModel | BaselineDetector) -> bytes:
    """Return the contents of the model file for `model`."""
    if isinstance(model, CascadeModel):
        arrays = _pack_value(_SKIN_KEY, model.skin) | pack_cascade(model.cascade)
        arrays[_PROPOSAL_NETWORK_KEY] = np.frombuffer(model.proposal_network, np.uint8)
        arrays[_REFINEMENT_NETWORK_KEY] = np.frombuffer(model.refinement_network, np.uint8)
    else:
        arrays = _pack_value(_BASELINE_KEY, model)
    version = FORMAT_VERSION if _HEAD_KEY in arrays else 1
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, version=np.array(version), **arrays)
    return buffer.getvalue()


def deserialize_model(data: bytes) -> CascadeModel | BaselineDetector:
    """Parse the contents of a model file. A damaged file can raise almost any exception type."""
    arrays = _read_arrays(data)
    if _BASELINE_KEY not in arrays:
        return CascadeModel(
            skin=_unpack_value(_SKIN_KEY, SkinModel, arrays),
            cascade=unpack_cascade(arrays),
            proposal_network=arrays[_PROPOSAL_NETWORK_KEY].tobytes(),
            refinement_network=arrays[_REFINEMENT_NETWORK_KEY].tobytes(),
        )
    baseline: BaselineDetector = _unpack_value(_BASELINE_KEY, BaselineDetector, arrays)
    if baseline.method not in METHODS:
        raise ValueError(f"method {baseline.method!r} requires a newer version of facetracks")
    return baseline


def pack_cascade(cascade: SlidingWindowCascade) -> dict[str, Array]:
    """Return the arrays of `cascade`, by their keys in a model file."""
    arrays = {_ROUND_COUNT_KEY: np.array(len(cascade.rounds))}
    arrays |= _pack_value(_LINEAR_STAGE_KEY, cascade.linear_stage)
    for index, gmm_round in enumerate(cascade.rounds):
        arrays |= _pack_value(f"{_ROUND_KEY_PREFIX}{index}", gmm_round)
    if cascade.head:
        arrays |= _pack_value(_HEAD_KEY, cascade.head)
        arrays[_STRIDE_KEY] = np.array(cascade.stride)
    return arrays


def unpack_cascade(arrays: Mapping[str, Array]) -> SlidingWindowCascade:
    """Rebuild the cascade from the result of `pack_cascade`."""
    round_indices = range(arrays[_ROUND_COUNT_KEY])
    rounds = tuple(_unpack_value(f"{_ROUND_KEY_PREFIX}{index}", GmmRound, arrays) for index in round_indices)
    linear_stage = _unpack_value(_LINEAR_STAGE_KEY, LinearRejectionStage, arrays)
    if _HEAD_KEY not in arrays:
        return SlidingWindowCascade(linear_stage, rounds)
    head = _unpack_value(_HEAD_KEY, CandidateHead, arrays)
    return SlidingWindowCascade(linear_stage, rounds, int(arrays[_STRIDE_KEY]), head)


def _read_arrays(data: bytes) -> dict[str, Array]:
    """Return the arrays of a model file, after validating its type, size, format version and values."""
    if not data:
        raise ValueError("the file is empty")
    if not data.startswith(_ZIP_SIGNATURE):
        raise ValueError("the file is not a NumPy archive")
    archive = np.load(io.BytesIO(data), allow_pickle=False)
    byte_count = sum(member.file_size for member in archive.zip.infolist())
    if byte_count > _MAX_UNCOMPRESSED_BYTES:
        raise ValueError(f"the arrays take {byte_count:,} bytes, over the limit of {_MAX_UNCOMPRESSED_BYTES:,}")
    arrays = dict(archive)
    if arrays["version"] > FORMAT_VERSION:
        raise ValueError(f"format version {arrays['version']} requires a newer version of facetracks")
    for key, values in arrays.items():
        # A threshold of minus infinity is valid: it passes every window.
        if values.dtype.kind == "f" and "threshold" not in key and not np.isfinite(values).all():
            raise ValueError(f"{key} must be finite, got NaN or infinity")
    return arrays


def _pack_value(key: str, value: Any) -> dict[str, Array]:
    """Flatten `value` under `key`. An object is stored as its type name, and a tuple as its length."""
    if isinstance(value, tuple):
        stored: Any = len(value)
        members = {str(index): member for index, member in enumerate(value)}
    elif type(value) in _KEY_TABLE:
        stored, attributes = _KEY_TABLE[type(value)]
        members = {name: getattr(value, attribute) for name, attribute in attributes.items()}
    else:
        stored = value
        members = {}
    arrays = {key: np.asarray(stored)}
    for name, member in members.items():
        arrays |= _pack_value(f"{key}.{name}", member)
    return arrays


def _unpack_value(key: str, annotation: Any, arrays: Mapping[str, Array]) -> Any:
    """Rebuild the value under `key`. Only types that `annotation` allows are instantiated."""
    if get_origin(annotation) is UnionType:
        types_by_name = {_KEY_TABLE[option][0]: option for option in get_args(annotation)}
        annotation = types_by_name[str(arrays[key])]
    if get_origin(annotation) is tuple:
        member_type = get_args(annotation)[0]
        return tuple(_unpack_value(f"{key}.{index}", member_type, arrays) for index in range(arrays[key]))
    if annotation in _KEY_TABLE:
        field_types = get_annotations(annotation)
        attributes = _KEY_TABLE[annotation][1]
        values = {
            attribute: _unpack_value(f"{key}.{name}", field_types[attribute], arrays)
            for name, attribute in attributes.items()
        }
        return annotation(**values)
    return str(arrays[key]) if annotation is str else arrays[key]
