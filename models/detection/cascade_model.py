"""The parameters of the cascade. Unlike the detector, they can be loaded without ONNX Runtime."""

from dataclasses import dataclass

from facetracks.models.detection.skin import SkinModel
from facetracks.models.detection.sliding_window import SlidingWindowCascade


@dataclass(frozen=True)
class CascadeModel:
    """The trained parameters of a `CascadeDetector`."""

    skin: SkinModel
    cascade: SlidingWindowCascade
    proposal_network: bytes  # the ONNX graph of a `FaceNetwork`
    refinement_network: bytes
