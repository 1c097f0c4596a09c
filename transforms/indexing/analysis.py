"""Face detection and audio features for one chunk."""

import io
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from facetracks.models.detection.callable_detector import CallableDetector
from facetracks.transforms.audio.features import add_audio_features
from facetracks.transforms.core.model_loader import load_detector
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.detection.observations import Observations
from facetracks.transforms.detection.video_detector import VideoFaceDetector
from facetracks.transforms.indexing.face_columns import compute_face_values, shift_frames
from facetracks.transforms.indexing.frames import apply_operations, copy_read_only_planes, decode_every_frame
from facetracks.transforms.indexing.user_code import UserCode
from facetracks.transforms.tables.schemas import deserialize_arrow, serialize_arrow
from facetracks.transforms.video.chunk_decoder import decode_chunk, number_frames
from facetracks.transforms.video.frame import Frame
from facetracks.transforms.video.stream_info import Chunk

_FACE_COLUMN_BATCH_FRAMES = 8  # frames between two evaluations of the face columns


@dataclass(frozen=True)
class ChunkResult:
    """The content of a checkpoint."""

    observations: Observations
    skin_rejected_window_count: int = 0
    face_values: pa.Table | None = None  # from `compute_face_values`

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {"skin_rejected_window_count": self.skin_rejected_window_count}
        arrays |= vars(self.observations)
        if self.face_values is not None:
            arrays["face_values"] = np.frombuffer(serialize_arrow(self.face_values), np.uint8)
        file = io.BytesIO()
        np.savez(file, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> ChunkResult:
        arrays = dict(np.load(io.BytesIO(data), allow_pickle=False))
        window_count = int(arrays.pop("skin_rejected_window_count"))
        face_values = None
        if "face_values" in arrays:
            face_values = deserialize_arrow(arrays.pop("face_values").tobytes())
        return cls(Observations.from_arrays(arrays), window_count, face_values)


def analyze_chunk(chunk: Chunk, settings: Settings, user_code: UserCode) -> ChunkResult:
    """Decode `chunk`, detect its faces, and add the audio features."""
    if user_code.frame_operations:
        results = apply_operations(decode_every_frame(chunk), user_code.frame_operations)
        frames: Iterable[tuple[Frame, bool]] = ((copy_read_only_planes(frame), is_kept) for frame, is_kept in results)
    else:
        decoded_frames = decode_chunk(chunk, allow_shortcuts=True)
        frames = zip(number_frames(decoded_frames, chunk) if user_code else decoded_frames, itertools.repeat(True))
    result = detect_in_frames(frames, settings, chunk.stream_info.frame_rate, user_code)

    if chunk.skip_mode and result.observations.frame_records["damage"].any():
        # Only a full decode can tell skipped frames from lost ones.
        return analyze_chunk(replace(chunk, skip_mode=None), settings, user_code)
    return replace(result, observations=add_audio_features(result.observations, chunk, settings))


def detect_in_frames(
    frames: Iterable[tuple[Frame, bool]], settings: Settings, frame_rate: float, user_code: UserCode
) -> ChunkResult:
    """Detect faces in `frames`, which are pairs of a frame and whether to search it."""
    face_detector = CallableDetector(user_code.detector) if user_code.detector else load_detector(settings)
    detector = VideoFaceDetector(face_detector, settings, frame_rate)
    collector = _ObservationCollector(detector, user_code)
    for frame, is_kept in frames:
        if is_kept:
            detector.push(frame)
        else:
            detector.drop(frame)
        collector.add_frame(frame)
    detector.flush()
    return collector.finish()


class _ObservationCollector:
    """Takes a detector's observations, and evaluates the face columns while their frames are still in memory."""

    def __init__(self, detector: VideoFaceDetector, user_code: UserCode) -> None:
        self._detector = detector
        self._columns = user_code.face_columns
        self._pending_frames: list[Frame] = []
        self._observations: list[Observations] = []
        self._face_values: list[pa.Table] = []
        self._collected_frame_count = 0

    def add_frame(self, frame: Frame) -> None:
        if self._columns:
            self._pending_frames.append(frame)
            if len(self._pending_frames) % _FACE_COLUMN_BATCH_FRAMES == 0:
                self._collect()

    def finish(self) -> ChunkResult:
        window_count = self._detector.skin_rejected_window_count
        if not self._columns:
            return ChunkResult(self._detector.take_observations(), window_count)
        self._collect()
        face_values = pa.concat_tables(self._face_values).combine_chunks()
        return ChunkResult(Observations.concatenate(self._observations), window_count, face_values)

    def _collect(self) -> None:
        observations = self._detector.take_observations()
        face_values = compute_face_values(observations.detections, self._pending_frames, self._columns)
        self._observations.append(observations)
        self._face_values.append(shift_frames(face_values, self._collected_frame_count))
        frame_count = len(observations.frame_records)
        self._collected_frame_count += frame_count
        del self._pending_frames[:frame_count]
