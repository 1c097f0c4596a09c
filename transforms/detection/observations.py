"""The records that face detection produces and tracking consumes."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields

import numpy as np

from facetracks.models.appearance.head_crop import MAX_JPEG_BYTES
from facetracks.models.arrays import FACE_COLUMN_COUNT, Records
from facetracks.models.speaker.audio_features import BAND_COUNT
from facetracks.models.speaker.lip_motion import LIP_MOTION_COUNT, MOUTH_PATCH_SIZE

THUMBNAIL_SHAPE = (18, 32)  # rows and columns of a frame thumbnail
APPEARANCE_SIZE = 8  # rows and columns of a face's appearance template
CAPTION_CODE_BYTES = 3
MAX_GAP_SECONDS = 0.5  # the longest interval between two consecutive detections of one track

# One row per frame.
FRAME_RECORD_DTYPE = np.dtype(
    [
        ("pts_seconds", "f8"),
        ("position", "i8"),  # the byte offset of the frame's packet
        ("damage", "i4"),  # the number of corrupt or lost frames at or just after this one
        ("is_skipped", "?"),  # not decoded, so `thumbnail` repeats that of the previous frame
        ("is_dropped", "?"),  # removed by a user's filter, so it has no detections
        ("thumbnail", "u1", (3, *THUMBNAIL_SHAPE)),  # Y, U and V
    ]
)
# One row per detected face and frame. Coordinates are fractions of the frame's width and height.
DETECTION_DTYPE = np.dtype(
    [
        ("frame", "i8"),
        ("face", "f4", FACE_COLUMN_COUNT),
        ("sharpness", "f4"),
        ("appearance", "i1", 3 * APPEARANCE_SIZE**2),  # a contrast-normalized YUV template
        ("mouth", "u1", (MOUTH_PATCH_SIZE, MOUTH_PATCH_SIZE)),
    ]
)
# A head-and-shoulders JPEG of a detected face.
HEAD_CROP_DTYPE = np.dtype(
    [
        ("frame", "i8"),
        ("face", "f4", FACE_COLUMN_COUNT),
        ("jpeg", f"S{MAX_JPEG_BYTES}"),
        ("luma_weights", "f8", 2),  # of red and blue, in the frame's color space
    ]
)
# The audio's band energies, `delay` seconds after the frame's presentation time, and whether it is lost there.
AUDIO_FEATURE_DTYPE = np.dtype(
    [("frame", "i8"), ("delay", "f4"), ("log_energies", "f2", BAND_COUNT), ("is_missing", "?")]
)
# One CEA-608 triplet from the frame's side data.
CAPTION_CODE_DTYPE = np.dtype([("frame", "i8"), ("code", "u1", CAPTION_CODE_BYTES)])
# One row per track and frame. Coordinates are in pixels of the displayed video.
TRACKED_FACE_DTYPE = np.dtype(
    [
        ("frame", "i4"),
        ("track", "i4"),
        ("face", "f4", FACE_COLUMN_COUNT),
        ("sharpness", "f4"),
        ("lip_motion", "f2", LIP_MOTION_COUNT),  # since the previous frame
        ("mouth", "u1", (MOUTH_PATCH_SIZE, MOUTH_PATCH_SIZE)),  # of the last detection up to this frame
        ("interpolated", "?"),
    ],
    align=True,
)


def get_max_gap_frames(frame_rate: float) -> int:
    """Return `MAX_GAP_SECONDS` as a difference of frame numbers."""
    return max(2, round(MAX_GAP_SECONDS * frame_rate))


@dataclass(frozen=True)
class Observations:
    """Everything that is retained from a sequence of consecutive frames.

    The arrays other than `frame_records` are sorted by their `frame` field, which is an index into `frame_records`.
    """

    frame_records: Records
    detections: Records = field(default_factory=lambda: np.empty(0, DETECTION_DTYPE))
    audio_features: Records = field(default_factory=lambda: np.empty(0, AUDIO_FEATURE_DTYPE))
    caption_codes: Records = field(default_factory=lambda: np.empty(0, CAPTION_CODE_DTYPE))
    head_crops: Records = field(default_factory=lambda: np.empty(0, HEAD_CROP_DTYPE))

    @classmethod
    def create_lost_frames(cls, frame_count: int) -> Observations:
        """Return placeholders for `frame_count` unreadable frames, so that later frames keep their numbers."""
        frame_records = np.zeros(frame_count, FRAME_RECORD_DTYPE)
        frame_records["pts_seconds"] = np.nan
        frame_records["damage"] = 1
        return cls(frame_records)

    @classmethod
    def concatenate(cls, sequences: Iterable[Observations]) -> Observations:
        """Return the observations of consecutive `sequences`, numbered from the first frame of the first."""
        shifted_arrays = [cls.create_lost_frames(0)._shift_frame_numbers(0)]
        frame_count = 0
        for sequence in sequences:
            shifted_arrays.append(sequence._shift_frame_numbers(frame_count))
            frame_count += len(sequence.frame_records)
        return cls(*map(np.concatenate, zip(*shifted_arrays)))

    def slice_from(self, start_frame: int) -> Observations:
        """Return the observations from `start_frame` on, renumbered from 0."""
        frame_records, *numbered_arrays = self._shift_frame_numbers(-start_frame)
        return Observations(frame_records[start_frame:], *(rows[rows["frame"] >= 0] for rows in numbered_arrays))

    def _shift_frame_numbers(self, offset: int) -> list[Records]:
        """Return the arrays in field order, with `offset` added to copies of those that have a `frame` field."""
        numbered_arrays = [
            rows.copy() for rows in (self.detections, self.audio_features, self.caption_codes, self.head_crops)
        ]
        for rows in numbered_arrays:
            rows["frame"] += offset
        return [self.frame_records, *numbered_arrays]

    @classmethod
    def from_arrays(cls, arrays: dict[str, Records]) -> Observations:
        """Build from stored `vars(observations)`. Raise `ValueError` if `arrays` have another version's layout."""
        empty = cls.create_lost_frames(0)
        expected_dtypes = {field.name: getattr(empty, field.name).dtype for field in fields(cls)}
        if {name: array.dtype for name, array in arrays.items()} != expected_dtypes:
            raise ValueError(f"serialized observations have unexpected array names or dtypes: {', '.join(arrays)}")
        return cls(**arrays)
