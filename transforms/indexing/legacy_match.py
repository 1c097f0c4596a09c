"""Recognition of a recording from rows without a content hash, which release 0.4.0 wrote.

A false match gives a recording another one's rows, and a missed match only costs indexing it again. So a file matches
only if nothing contradicts the rows, and something that depends on its content confirms them.
"""

import contextlib
import itertools
import json
import os
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from facetracks.models.appearance.head_crop import decode_head_crop, encode_head_crop, encode_thumbnail
from facetracks.models.arrays import FaceRow, FloatArray
from facetracks.models.imaging.color import ColorSpace
from facetracks.models.imaging.geometry import scale_faces
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.registry import GEOMETRY_NAMES
from facetracks.transforms import storage
from facetracks.transforms.core.content_digest import Relation
from facetracks.transforms.tables.commit_log import SourceFiles
from facetracks.transforms.tables.video_row import VideoRow
from facetracks.transforms.video.chunk_decoder import decode_chunk
from facetracks.transforms.video.chunk_planner import plan_chunks
from facetracks.transforms.video.stream_info import BYTE_STREAM_FORMATS, Chunk, Keyframe
from facetracks.transforms.video.timestamps import subtract_timestamps

_FIXED_RATE_CODECS = ("dnxhd", "dvvideo", "mpeg2video", "rawvideo", "v210")  # file size may depend on duration alone
_MAX_TIMESTAMP_ERROR_SECONDS = 0.001
_TRUNCATED_FRAME_MARGIN = 16  # frames before the end of a truncated file, which may lack data or references
_MAX_THUMBNAIL_ERROR = 1.75  # the mean absolute difference of 8-bit values; JPEG noise alone gives about 1
_THUMBNAIL_COLOR_SPACE = ColorSpace(0.299, 0.114, is_full_range=False)  # which release 0.4.0 assumed for all video
_ALIGNMENT_STEPS = (0.08, 0.04, 0.02, 0.01, 0.005, 0.0025)  # as fractions of the face size


@dataclass(frozen=True)
class _StreamPair:
    """One video stream as the index has it, and as the file has it."""

    row: VideoRow
    chunks: list[Chunk]

    @property
    def stored_keyframes(self) -> list[Keyframe]:
        return [Keyframe(item["position"], item["size"], item["timestamp"]) for item in self.row["key_frames"]]

    @property
    def file_keyframes(self) -> list[Keyframe]:
        return [chunk.start for chunk in self.chunks if chunk.start]

    @property
    def file_frame_count(self) -> int:
        """An estimate from the packets."""
        return self.chunks[-1].first_frame + self.chunks[-1].packet_count


def compare_with_stored_rows(path: str, files: SourceFiles) -> Relation:
    """Return how the file at `path` relates to the recording whose stored Parquet files are `files`.

    It is "truncated" if it is a prefix of that recording, and "extended" if that recording is a prefix of it.
    """
    try:
        return _compare_file(path, files)
    except Exception:  # whatever an unreadable file raises, it is not known to be that recording
        return "different"


def _compare_file(path: str, files: SourceFiles) -> Relation:
    rows = {row["stream"]: row for row in _read_rows(files, "videos") if row["frames"]}
    if not rows:
        return "different"
    first_row = next(iter(rows.values()))
    size, modification_time = storage.stat_file(path)
    relation: Relation = "same"
    if size != first_row["source_size"]:
        relation = "truncated" if size < first_row["source_size"] else "extended"

    all_chunks = plan_chunks(path, json.loads(first_row["settings"])["chunk_seconds"])
    pairs = [
        _StreamPair(rows[stream_index], list(chunks))
        for stream_index, chunks in itertools.groupby(all_chunks, lambda chunk: chunk.stream_info.stream_index)
        if stream_index in rows
    ]
    if not pairs or (len(pairs) < len(rows) and relation != "truncated"):
        return "different"
    if not all(_match_headers(pair) and _match_keyframes(pair, relation) for pair in pairs):
        return "different"
    if relation == "same" and _match_modification_time(path, modification_time, first_row):
        return "same"
    if _confirm_content(pairs, files, relation):
        return relation
    if relation == "same" and _has_same_name(path, first_row) and not any(row["track_count"] for row in rows.values()):
        # There is no thumbnail to compare. If the size proves nothing either, the file is decoded again.
        return "edited" if first_row["codec"] in _FIXED_RATE_CODECS else "same"
    return "different"


def _match_headers(pair: _StreamPair) -> bool:
    row = pair.row
    stream_info = pair.chunks[0].stream_info
    stored_properties = row["codec"], row["programme"], row["timecode"], (row["width"], row["height"])
    if stored_properties != (stream_info.codec, stream_info.program, stream_info.timecode, stream_info.display_size):
        return False
    if not row["time_map"] or row["time_map"][0]["time"]:  # the first frame has no timestamp
        return True
    stored_start_seconds = row["time_map"][0]["source_time"] - row["start_time"]
    return abs(subtract_timestamps(stored_start_seconds, stream_info.start_time)) < _MAX_TIMESTAMP_ERROR_SECONDS


def _match_keyframes(pair: _StreamPair, relation: Relation) -> bool:
    if relation == "same":
        return pair.stored_keyframes == pair.file_keyframes
    shorter, longer = pair.file_keyframes, pair.stored_keyframes
    missing_frame_count = pair.row["frames"] - pair.file_frame_count
    if relation == "extended":
        shorter, longer = longer, shorter
        missing_frame_count = -missing_frame_count
    if not shorter:  # a second encoding of a short video has the same thumbnails, but also as many frames
        is_appendable = pair.chunks[0].stream_info.container_format in (*BYTE_STREAM_FORMATS, "dv")
        return is_appendable and missing_frame_count > 0
    if len(shorter) > len(longer):
        return False
    *complete_keyframes, last = shorter  # the end of the file may be inside the last one
    expected = longer[len(complete_keyframes)]
    return (
        complete_keyframes == longer[: len(complete_keyframes)]
        and (last.position, last.timestamp) == (expected.position, expected.timestamp)
        and last.size <= expected.size
    )


def _match_modification_time(path: str, modification_time: float, row: VideoRow) -> bool:
    """Return whether the time identifies the file. Files that are uploaded together can share a whole second."""
    modified = datetime.fromtimestamp(modification_time, UTC)
    return modified == row["source_modified"] and (_has_same_name(path, row) or modified.microsecond != 0)


def _has_same_name(path: str, row: VideoRow) -> bool:
    return bool(os.path.basename(storage.redact_path(path)) == os.path.basename(row["path"]))


def _confirm_content(pairs: list[_StreamPair], files: SourceFiles, relation: Relation) -> bool:
    """Return whether pixels, or else keyframe sizes, show that the file has the stored content."""
    for pair in pairs:
        end_frame = pair.row["frames"]
        if relation == "truncated":
            end_frame = pair.file_frame_count - _TRUNCATED_FRAME_MARGIN
        elif relation == "extended":
            end_frame -= _TRUNCATED_FRAME_MARGIN
        filters = [("video_id", "=", pair.row["video_id"]), ("frame", "<", end_frame)]
        thumbnails = sorted(_read_rows(files, "thumbnails", filters), key=lambda thumbnail: thumbnail["frame"])
        if thumbnails:
            # The last one too, because the episodes of a series start with the same titles.
            return all(_match_thumbnail(pair, files, item) for item in thumbnails[:: max(len(thumbnails) - 1, 1)])
    # In DV and IMX, all frames of all recordings have one size.
    shared_keyframes = (set(pair.stored_keyframes) & set(pair.file_keyframes) for pair in pairs)
    return any(len({keyframe.size for keyframe in keyframes}) > 1 for keyframes in shared_keyframes)


def _match_thumbnail(pair: _StreamPair, files: SourceFiles, thumbnail: dict[str, Any]) -> bool:
    filters = [(name, "=", thumbnail[name]) for name in ("video_id", "track_id", "frame")]
    (face_row,) = _read_rows(files, "faces", filters)
    image = _decode_image(pair, thumbnail["frame"])
    width, height = image.size
    face = np.array([*(face_row[name] for name in GEOMETRY_NAMES), 0], np.float32)
    face = scale_faces(face, width / pair.row["width"], height / pair.row["height"])
    return _compute_thumbnail_error(image, face, thumbnail["jpeg"]) < _MAX_THUMBNAIL_ERROR


def _decode_image(pair: _StreamPair, frame_number: int) -> YuvImage:
    # The stored numbers are exact, whereas those of the plan are predictions.
    start_frames = [keyframe["frame"] for keyframe in pair.row["key_frames"]]
    if pair.chunks[0].start is None:
        start_frames.insert(0, 0)
    chunk_index = bisect(start_frames, frame_number) - 1
    frames: Any = decode_chunk(pair.chunks[chunk_index], allow_shortcuts=True)
    with contextlib.closing(frames):
        image: YuvImage = next(itertools.islice(frames, frame_number - start_frames[chunk_index], None)).picture
    return image


def _compute_thumbnail_error(image: YuvImage, face: FaceRow, stored_jpeg: bytes) -> float:
    """Return the least difference between `stored_jpeg` and a thumbnail of `image` near `face`.

    A thumbnail was cropped before its box was smoothed, so a pattern search has to find the box again.
    """
    stored_pixels = _decode_and_blur(stored_jpeg)
    image = replace(image, color_space=_THUMBNAIL_COLOR_SPACE)

    def compute_error(candidate: FaceRow) -> float:
        head_crop = decode_head_crop(encode_head_crop(image, candidate))
        jpeg = encode_thumbnail(head_crop, image.color_space.red_weight, image.color_space.blue_weight)
        return float(np.abs(_decode_and_blur(jpeg) - stored_pixels).mean())

    moves = np.zeros((3, len(face)), np.float32)
    moves[:, :4] = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [-0.5, -0.5, 1, 1]])  # of the box: right, down, and larger
    moves = np.concatenate([moves, -moves]) * face[2:4].max()
    error = compute_error(face)
    for step in _ALIGNMENT_STEPS:
        while True:
            candidates = face + np.float32(step) * moves
            errors = [compute_error(candidate) for candidate in candidates]
            if min(errors) >= error:
                break
            error = min(errors)
            face = candidates[np.argmin(errors)]
    return error


def _decode_and_blur(jpeg: bytes) -> FloatArray:
    """Return the pixels of `jpeg` with less compression noise."""
    return cv2.GaussianBlur(decode_head_crop(jpeg).astype(np.float32), (0, 0), 1)


def _read_rows(
    files: SourceFiles, table_name: str, filters: list[tuple[str, str, Any]] | None = None
) -> Iterator[dict[str, Any]]:
    for name, data in files.items():
        if name.startswith(f"{table_name}/"):
            yield from pq.read_table(pa.BufferReader(data), filters=filters, use_threads=False).to_pylist()
