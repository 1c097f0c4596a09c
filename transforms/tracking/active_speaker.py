"""Active speaker detection and audio-video offset estimation for the tracks of one shot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import HEIGHT, FloatArray, Records
from facetracks.models.numeric.filters import compute_moving_maximum
from facetracks.models.numeric.runs import find_runs
from facetracks.models.speaker.audio_features import BAND_COUNT, FEATURE_RATE, SILENCE_LOG_POWER
from facetracks.models.speaker.encoders import FEATURES_PER_STEP, SPEECH_LOGIT, STEP_RATE
from facetracks.models.speaker.model import SpeakerModel
from facetracks.models.speaker.synchrony import MARGIN_FEATURES, OFFSETS
from facetracks.models.speaker.turns import EncodedMouth

SPEAKING_THRESHOLD = 0.5  # the probability above which a face counts as speaking
_SEGMENT_SECONDS = 60.0  # a longer shot is processed in segments, which bounds the memory
_CONTEXT_SECONDS = 4.0  # on each side of a segment; without it, a track's part beyond a boundary has little evidence
_MAX_STEP_DISTANCE = 0.51  # steps from a frame to the nearest step; at 30 or 50 fps, a frame can lie midway

# The mouth encoder is most of the cost, so it runs only where a face can be the speaker.
_VOICE_RADIUS_STEPS = 3 * STEP_RATE  # around the steps that have a voice
_MIN_FACE_HEIGHT = 20.0  # pixels
_MIN_LIP_SPEED = 0.02  # face sizes per second, in the fastest part of a track
_LIP_SPEED_QUANTILE = 0.95
_MAX_ENCODED_FACES = 8  # at a time: those whose lips move fastest


@dataclass(frozen=True)
class AudioFeatures:
    """The band energies of an interval of audio, on the video's time axis."""

    times: FloatArray  # (n,) seconds, increasing
    log_energies: FloatArray  # (n, BAND_COUNT), from `compute_log_band_energies`

    @classmethod
    def from_records(cls, records: Records, frame_times: FloatArray) -> AudioFeatures:
        """Convert `AUDIO_FEATURE_DTYPE` rows, whose `frame` field is an index into `frame_times`."""
        return cls(frame_times[records["frame"]] + records["delay"], records["log_energies"])

    @classmethod
    def concatenate(cls, intervals: Sequence[AudioFeatures]) -> AudioFeatures:
        times = np.concatenate([interval.times for interval in intervals])
        log_energies = np.concatenate([interval.log_energies for interval in intervals])
        return cls(times, log_energies)

    def slice_from(self, start_time: float) -> AudioFeatures:
        """Return a copy of the features that frames from `start_time` on can need, at any of `OFFSETS`."""
        start = np.searchsorted(self.times, start_time + OFFSETS[0] - 1 / FEATURE_RATE)
        return AudioFeatures(self.times[start:].copy(), self.log_energies[start:].copy())

    def resample(self, times: FloatArray) -> FloatArray:
        """Return the (n, BAND_COUNT) log energies at n increasing `times`, with silence where there is no audio."""
        start, end = np.searchsorted(self.times, times[[0, -1]] + np.array([-1, 1]) / FEATURE_RATE)
        log_energies = np.full((len(times), BAND_COUNT), SILENCE_LOG_POWER, np.float32)
        if end > start:
            known_times = self.times[start:end]
            positions = np.interp(times, known_times, np.arange(end - start))
            is_known = np.abs(known_times[np.rint(positions).astype(np.int64)] - times) < 1 / FEATURE_RATE
            known_energies = self.log_energies[start:end].astype(np.float32)
            lower, upper = (known_energies[rounded(positions).astype(np.int64)] for rounded in (np.floor, np.ceil))
            log_energies[is_known] = (lower + (upper - lower) * (positions % 1)[:, None])[is_known]
        return log_energies


class TrackFrames(NamedTuple):
    times: FloatArray  # (n,) seconds, increasing
    faces: Records  # (n,) `TRACKED_FACE_DTYPE`


class TrackSpeech(NamedTuple):
    probabilities: FloatArray  # (n,) that the face is speaking in each frame
    offset_seconds: float
    offset_confidence: float


def detect_speakers(tracks: Sequence[TrackFrames], audio: AudioFeatures, model: SpeakerModel) -> list[TrackSpeech]:
    """Return a result for each of `tracks`, which belong to one shot."""
    probabilities = [np.zeros(len(track.times)) for track in tracks]
    ratio_sums = np.zeros((len(tracks), len(OFFSETS)))
    for bounds, frame_times in _generate_segments(tracks):
        for step_times, encoded_audio in _generate_voiced_intervals(frame_times, audio, model):
            frame_slices = _select_candidates(tracks, step_times)
            mouths = [_encode_mouth(tracks[index], rows, step_times, model) for index, rows in frame_slices.items()]
            predictions = model.predict(mouths, encoded_audio) if mouths else []
            for (index, rows), mouth, prediction in zip(frame_slices.items(), mouths, predictions):
                mouth_times = step_times[mouth.first_step :][: len(prediction.speaking)]
                times = tracks[index].times[rows]
                own_rows, own_steps = (slice(*np.searchsorted(values, bounds)) for values in (times, mouth_times))
                probabilities[index][rows][own_rows] = np.interp(times[own_rows], mouth_times, prediction.speaking)
                ratio_sums[index] += prediction.turn_ratios[own_steps].sum(axis=0)
    return [
        TrackSpeech(values, *model.estimate_offset(sums)) if values.any() else TrackSpeech(values, 0.0, 0.0)
        for values, sums in zip(probabilities, ratio_sums)
    ]


def _generate_segments(tracks: Sequence[TrackFrames]) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield the half-open time range of each segment of the shot, and the times of its frames and of their context."""
    frame_times = np.unique(np.concatenate([track.times for track in tracks]))
    segment_count = int(np.ptp(frame_times) // _SEGMENT_SECONDS) + 1
    segment_ids = (frame_times - frame_times[0]) * segment_count // (np.ptp(frame_times) + 1 / STEP_RATE)
    segments = np.split(frame_times, np.flatnonzero(np.diff(segment_ids)) + 1)
    for times, end_time in zip(segments, [times[0] for times in segments[1:]] + [np.inf]):
        start, end = np.searchsorted(frame_times, [times[0] - _CONTEXT_SECONDS, times[-1] + _CONTEXT_SECONDS])
        yield np.array([times[0], end_time]), frame_times[start:end]


def _generate_voiced_intervals(
    frame_times: FloatArray, audio: AudioFeatures, model: SpeakerModel
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield the step times of each interval of `frame_times` in or near speech, and its encoded audio with margins."""
    step_times = frame_times[0] + np.arange(round(np.ptp(frame_times) * STEP_RATE) + 1) / STEP_RATE
    feature_indices = np.arange(-MARGIN_FEATURES, FEATURES_PER_STEP * len(step_times) + MARGIN_FEATURES)
    encoded_audio = model.encoders.encode_audio(audio.resample(frame_times[0] + feature_indices / FEATURE_RATE))
    voice_logits = encoded_audio[MARGIN_FEATURES:-MARGIN_FEATURES:FEATURES_PER_STEP, SPEECH_LOGIT]
    is_near_voice = compute_moving_maximum(voice_logits, 2 * _VOICE_RADIUS_STEPS + 1) > 0
    for start, end in find_runs(is_near_voice):
        features = slice(FEATURES_PER_STEP * start, FEATURES_PER_STEP * end + 2 * MARGIN_FEATURES)
        yield step_times[start:end], encoded_audio[features]


def _select_candidates(tracks: Sequence[TrackFrames], step_times: FloatArray) -> dict[int, slice]:
    """Return the frames that lie within `step_times`, by index in `tracks`, for those that can be speakers."""
    time_range = step_times[[0, -1]] + np.array([-1, 1]) * _MAX_STEP_DISTANCE / STEP_RATE
    candidates = []
    for index, track in enumerate(tracks):
        rows = slice(*np.searchsorted(track.times, time_range))
        faces = track.faces[rows]
        if len(faces) > 1 and faces["face"][:, HEIGHT].max() >= _MIN_FACE_HEIGHT:
            distances = np.linalg.norm(faces["lip_motion"].astype(np.float32), axis=1)
            frame_seconds = np.ptp(track.times[rows]) / (len(faces) - 1)
            speed = np.sort(distances)[int(_LIP_SPEED_QUANTILE * len(faces))] / frame_seconds
            if speed >= _MIN_LIP_SPEED:
                candidates.append((-speed, index, rows))

    selected = {}
    face_counts = np.zeros(len(step_times), np.int64)
    for _, index, rows in sorted(candidates):
        steps = _get_step_slice(tracks[index].times[rows], step_times)
        if face_counts[steps].mean() < _MAX_ENCODED_FACES:
            face_counts[steps] += 1
            selected[index] = rows
    return selected


def _get_step_slice(times: FloatArray, step_times: FloatArray) -> slice:
    """Return the steps from the one nearest to the first of `times` to the one nearest to the last."""
    first, last = (
        min(max(round((time - step_times[0]) * STEP_RATE), 0), len(step_times) - 1) for time in times[[0, -1]]
    )
    return slice(first, last + 1)


def _encode_mouth(track: TrackFrames, rows: slice, step_times: FloatArray, model: SpeakerModel) -> EncodedMouth:
    times = track.times[rows]
    steps = _get_step_slice(times, step_times)
    positions = np.interp(step_times[steps], times, np.arange(len(times)))
    patches = np.ascontiguousarray(track.faces["mouth"][rows])
    return EncodedMouth(steps.start, model.encoders.encode_mouth(patches, positions))
