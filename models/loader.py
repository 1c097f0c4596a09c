"""Construction of detectors from deserialized models and from the bundled weights."""

from functools import cache

from facetracks.models.baselines.detector import BaselineDetector
from facetracks.models.detection.cascade import CascadeDetector
from facetracks.models.detection.cascade_model import CascadeModel
from facetracks.models.registry import get_weights_path
from facetracks.models.serialization import deserialize_model


def create_detector(model: CascadeModel | BaselineDetector) -> CascadeDetector | BaselineDetector:
    """Return the detector for a deserialized `model`. A baseline model is its own detector."""
    return CascadeDetector(model) if isinstance(model, CascadeModel) else model


@cache
def load_default_detector() -> CascadeDetector:
    """Return the detector for the bundled weights, which is loaded once per process."""
    model = deserialize_model(get_weights_path("default").read_bytes())
    assert isinstance(model, CascadeModel)
    return CascadeDetector(model)
