"""Rendering of a copy of a video with its tracks drawn on it. This runs in a worker process."""

import itertools
from collections.abc import Iterator

import cv2
import numpy as np

from facetracks.models.arrays import ByteArray, FloatArray, Indices
from facetracks.models.registry import LANDMARK_NAMES
from facetracks.transforms.export.alignment import YUV420_SUBSAMPLING
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.transcoding import EncodingProfile, transcode_video
from facetracks.transforms.tables.reader import read_video_table

_PROFILE = EncodingProfile(max_height=720, crf=23, keyframe_interval_seconds=10, audio_bit_rate=64_000)
_ROWS_PER_BATCH = 1000
_LINE_WIDTH = 2  # luma pixels
# Colors, as Y, U and V.
_GREEN = (150, 54, 34)
_YELLOW = (226, 20, 149)
_WHITE = (235, 128, 128)


def write_overlay(video: Row, faces_paths: list[str], person_ids: dict[int, int], output_path: str) -> str | None:
    """Write an MP4 of `video` with the tracks in `person_ids`, which maps each `track_id` to its `person_id`.

    Return an error message if the source cannot be read.
    """
    faces_by_frame = _read_faces_by_frame(video, faces_paths)

    def draw_faces(planes: list[ByteArray]) -> None:
        for face in next(faces_by_frame):
            if face["track_id"] in person_ids:
                points = np.rint(_get_face_points(face) * len(planes[0]) / video["height"]).astype(int)
                label = f"P{person_ids[face['track_id']]} T{face['track_id']}"
                _draw_face(planes, points, label, _get_face_color(face))

    return transcode_video(video, output_path, _PROFILE, draw_faces)


def _read_faces_by_frame(video: Row, faces_paths: list[str]) -> Iterator[list[Row]]:
    """Yield the rows of `faces` for each frame from 0, and then empty lists without end."""
    next_frame = 0
    for path in faces_paths:
        table = read_video_table("faces", [path], video["video_id"]).sort_by("frame")
        rows = (row for batch in table.to_batches(_ROWS_PER_BATCH) for row in batch.to_pylist())
        for frame, faces in itertools.groupby(rows, lambda row: row["frame"]):
            yield from itertools.repeat([], frame - next_frame)
            yield list(faces)
            next_frame = frame + 1
    yield from itertools.repeat([])


def _get_face_points(face: Row) -> FloatArray:
    """Return (6, 2) points: the top-left and bottom-right corners of the box, and then the landmarks."""
    corners = (face["x"], face["y"]), (face["x"] + face["w"], face["y"] + face["h"])
    landmarks = [(face[f"{name}_x"], face[f"{name}_y"]) for name in LANDMARK_NAMES]
    return np.array([*corners, *landmarks])


def _get_face_color(face: Row) -> tuple[int, int, int]:
    if (face["speaking"] or 0) > 0.5:
        return _GREEN
    return _YELLOW if face["is_best"] else _WHITE


def _draw_face(planes: list[ByteArray], points: Indices, label: str, color: tuple[int, int, int]) -> None:
    """Draw a box, landmarks and `label` on yuv420p `planes`. `points` are those of `_get_face_points`."""
    for plane, subsampling, value in zip(planes, YUV420_SUBSAMPLING, color):
        line_width = _LINE_WIDTH // subsampling
        # Chroma coordinates derive from the rounded luma coordinates, so that the planes stay aligned.
        (left, top), bottom_right, *landmarks = (points // subsampling).tolist()
        cv2.rectangle(plane, (left, top), bottom_right, (value,), line_width)
        for landmark in landmarks:
            cv2.circle(plane, landmark, line_width, (value,), cv2.FILLED)
        baseline = max(top - 3 * line_width, 7 * line_width)  # above the box, but within the image
        cv2.putText(plane, label, (left, baseline), cv2.FONT_HERSHEY_SIMPLEX, line_width / 4, (value,), line_width)
