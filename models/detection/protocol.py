"""The interface that every face detector implements. Importing this module loads no compiler or inference runtime."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from facetracks.models.arrays import Faces, Windows

if TYPE_CHECKING:
    from facetracks.models.detection.search_region import SearchRegion
    from facetracks.models.imaging.yuv_image import YuvImage


@dataclass(frozen=True)
class ThresholdMargins:
    """The log-odds by which the trained thresholds of the sliding-window stages are lowered."""

    linear_stage: float
    boosted_stages: float


@dataclass(frozen=True)
class CascadeThresholds:
    """The thresholds of a cascade's early stages, in log-odds. Lower thresholds trade speed for recall."""

    margins: ThresholdMargins
    min_proposal_logit: float


# Video uses the strictest thresholds, since a face that is missed in one frame can be detected in a later one.
VIDEO_THRESHOLDS = CascadeThresholds(ThresholdMargins(0.0, 0.7), min_proposal_logit=-1.0)
HIGH_RECALL_THRESHOLDS = CascadeThresholds(ThresholdMargins(1.5, 1.5), min_proposal_logit=-2.5)
GRAYSCALE_THRESHOLDS = CascadeThresholds(ThresholdMargins(1.5, 1.5), min_proposal_logit=-4.0)
STILL_IMAGE_THRESHOLDS = CascadeThresholds(ThresholdMargins(2.0, 2.0), min_proposal_logit=-3.0)


class FaceDetector(Protocol):
    """A face detector for still images and video. All coordinates and sizes are in pixels of `image`."""

    def detect_faces(self, image: YuvImage, min_size: float, /) -> Faces:
        """Return the faces of about `min_size` pixels or more, by descending logit, including low-confidence ones."""

    def detect_new_faces(
        self,
        image: YuvImage,
        min_size: float,
        known_faces: Faces,
        min_logit: float,
        thresholds: CascadeThresholds,
        region: SearchRegion | None,
        /,
    ) -> Faces:
        """Return the faces in a video frame that are above `min_logit` and not among `known_faces`.

        `region` is the part of `image` to search; None selects all of it.
        It and `thresholds` only reduce the cost, so a detector may ignore them.
        """

    def refine_faces(self, image: YuvImage, windows: Windows, /) -> Faces:
        """Return one row per window: the face in or near that window.

        Where a window contains no face, the row has a low logit. Below `MIN_VALID_LOGIT` its geometry is meaningless.
        """
