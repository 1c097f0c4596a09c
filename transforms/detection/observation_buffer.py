"""Accumulates the observations of a video until their frames are complete."""

import numpy as np

from facetracks.models.arrays import ByteArray, Records
from facetracks.transforms.detection.observations import (
    CAPTION_CODE_BYTES,
    CAPTION_CODE_DTYPE,
    DETECTION_DTYPE,
    FRAME_RECORD_DTYPE,
    HEAD_CROP_DTYPE,
    Observations,
)
from facetracks.transforms.video.frame import Frame


class ObservationBuffer:
    """Frames are added in order and numbered from 0. Detections and head crops may be added in any order."""

    def __init__(self) -> None:
        self._first_frame = 0  # the number of the first frame that has not been taken
        self._frame_records: list[tuple[float, int, int, bool, bool, ByteArray]] = []  # as in `FRAME_RECORD_DTYPE`
        self._caption_codes: list[bytes] = []  # one item per frame
        self._detections = [np.empty(0, DETECTION_DTYPE)]
        self._head_crops = [np.empty(0, HEAD_CROP_DTYPE)]

    @property
    def frame_count(self) -> int:
        """The number of frames that have been added, including those that have been taken."""
        return self._first_frame + len(self._frame_records)

    def add_frame(self, frame: Frame, thumbnail: ByteArray, is_dropped: bool) -> None:
        self._frame_records.append(
            (frame.pts_seconds, frame.position, frame.damaged_frame_count, frame.is_skipped, is_dropped, thumbnail)
        )
        self._caption_codes.append(frame.caption_codes)

    def add_detections(self, detections: Records) -> None:
        self._detections.append(detections)

    def add_head_crops(self, head_crops: Records) -> None:
        self._head_crops.append(head_crops)

    def take_until(self, end_frame: int) -> Observations:
        """Remove and return the observations of the frames before `end_frame`, renumbered from 0."""
        count = end_frame - self._first_frame
        observations = Observations(
            np.array(self._frame_records[:count], FRAME_RECORD_DTYPE),
            detections=_take_rows(self._detections, self._first_frame, end_frame),
            caption_codes=_to_caption_records(self._caption_codes[:count]),
            head_crops=_take_rows(self._head_crops, self._first_frame, end_frame),
        )
        del self._frame_records[:count]
        del self._caption_codes[:count]
        self._first_frame = end_frame
        return observations


def _to_caption_records(codes_per_frame: list[bytes]) -> Records:
    """Split the caption bytes of consecutive frames into `CAPTION_CODE_DTYPE` rows."""
    code_counts = [len(codes) // CAPTION_CODE_BYTES for codes in codes_per_frame]
    records = np.empty(sum(code_counts), CAPTION_CODE_DTYPE)
    records["frame"] = np.repeat(np.arange(len(codes_per_frame)), code_counts)
    records["code"] = np.frombuffer(b"".join(codes_per_frame), np.uint8).reshape(-1, CAPTION_CODE_BYTES)
    return records


def _take_rows(batches: list[Records], start_frame: int, end_frame: int) -> Records:
    """Remove the rows before `end_frame` from `batches`. Return them by frame, numbered relative to `start_frame`."""
    rows = np.concatenate(batches, dtype=batches[0].dtype)
    rows = rows[np.argsort(rows["frame"], kind="stable")]
    taken, remaining = np.split(rows, [np.searchsorted(rows["frame"], end_frame)])
    batches[:] = [remaining.copy()]
    taken["frame"] -= start_frame
    return taken
