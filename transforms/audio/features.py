"""Add audio features (log band energies) to the observations of a sequence of frames."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from facetracks.models.arrays import FloatArray, Indices, Records
from facetracks.models.speaker.audio_features import (
    FEATURE_RATE,
    HOP_SAMPLES,
    SAMPLE_RATE,
    WINDOW_SAMPLES,
    compute_log_band_energies,
)
from facetracks.transforms.audio.reader import DecodedAudio, read_audio
from facetracks.transforms.audio.selection import get_audio_selection
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.detection.observations import AUDIO_FEATURE_DTYPE, Observations
from facetracks.transforms.video.stream_info import Chunk, VideoStreamInfo
from facetracks.transforms.video.timestamps import TimestampNormalizer

_MAX_FEATURES_PER_READ = 30 * FEATURE_RATE
_INT16_SCALE = np.float32(2**15)
# Tolerances for rounding errors where a feature's time equals a frame's.
_INDEX_TOLERANCE = 1e-3
_TIME_TOLERANCE_SECONDS = 1e-4

type SampleReader = Callable[[float, int, tuple[int, int]], DecodedAudio]  # the last three parameters of `read_audio`


def add_audio_features(observations: Observations, chunk: Chunk, settings: Settings) -> Observations:
    """Return `observations` with the audio features of `chunk`, unless it has no audio or `settings.fast` is set."""
    if settings.fast:
        return observations
    selection = get_audio_selection(chunk.stream_info, settings)
    if selection is None or not selection.has_signal:
        return observations
    if not len(observations.detections) and selection.min_loss_seconds is None:  # no face, and no damage to locate
        return observations
    read_samples = partial(read_audio, chunk.stream_info, selection)
    return add_audio_features_from_reader(observations, chunk.stream_info, read_samples)


def add_audio_features_from_reader(
    observations: Observations, stream_info: VideoStreamInfo, read_samples: SampleReader
) -> Observations:
    """Return `observations` with features of the audio from `read_samples`."""
    if not len(observations.frame_records):
        return observations
    normalizer = TimestampNormalizer(stream_info.frame_rate, stream_info.is_broadcast)
    frame_times, _, _ = normalizer.normalize_timestamps(observations.frame_records["pts_seconds"])
    frame_positions = observations.frame_records["position"]
    features = [observations.audio_features]
    for timestamps, offset_seconds in _generate_feature_timestamps(normalizer):
        times = timestamps - offset_seconds
        frame_indices = np.searchsorted(frame_times, times + _TIME_TOLERANCE_SECONDS) - 1
        start_seconds = timestamps[0] - WINDOW_SAMPLES / 2 / SAMPLE_RATE  # each window is centered on its timestamp
        sample_count = (len(timestamps) - 1) * HOP_SAMPLES + WINDOW_SAMPLES
        first_position, last_position = frame_positions[frame_indices[[0, -1]]].tolist()
        audio = read_samples(start_seconds, sample_count, (first_position, last_position))
        records = _build_feature_records(frame_indices, times - frame_times[frame_indices], audio)
        features.append(records if len(observations.detections) else records[records["is_missing"]])
    return replace(observations, audio_features=np.concatenate(features))


def _generate_feature_timestamps(normalizer: TimestampNormalizer) -> Iterator[tuple[FloatArray, float]]:
    """Yield blocks of source timestamps, in seconds at `FEATURE_RATE`, that cover the frames given to `normalizer`.

    No block crosses a discontinuity. Each comes with its offset: source timestamp minus normalized time.
    """
    boundaries = [0.0, *(entry["time"] for entry in normalizer.time_map[1:]), normalizer.duration]
    for entry, interval in zip(normalizer.time_map, itertools.pairwise(boundaries)):
        offset_seconds = entry["source_time"] - entry["time"]
        fractional_indices = (np.array(interval) + offset_seconds) * FEATURE_RATE
        first_index, end_index = np.ceil(fractional_indices - _INDEX_TOLERANCE).astype(np.int64)
        for block_start in range(first_index, end_index, _MAX_FEATURES_PER_READ):
            block_end = min(block_start + _MAX_FEATURES_PER_READ, end_index)
            yield np.arange(block_start, block_end) / FEATURE_RATE, offset_seconds


def _build_feature_records(frame_indices: Indices, delays_seconds: FloatArray, audio: DecodedAudio) -> Records:
    """Return an `AUDIO_FEATURE_DTYPE` record per window of `audio`, which lies `delays_seconds` into its frame."""
    records = np.empty(len(frame_indices), AUDIO_FEATURE_DTYPE)
    records["frame"] = frame_indices
    records["delay"] = delays_seconds
    records["log_energies"] = compute_log_band_energies(audio.samples / _INT16_SCALE)
    hop_starts = (WINDOW_SAMPLES - HOP_SAMPLES) // 2 + HOP_SAMPLES * np.arange(len(records))
    records["is_missing"] = np.logical_or.reduceat(audio.is_missing, hop_starts)
    return records
