"""Voice activity detection, with the Silero model that is bundled with faster-whisper."""

from typing import NamedTuple

import numpy as np
from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model
from numpy.typing import NDArray

from facetracks.models.speaker.audio_features import SAMPLE_RATE

type Waveform = NDArray[np.float32]  # (n,) at `SAMPLE_RATE`, from -1 to 1

_WINDOW_SECONDS = 30  # the length of Whisper's input
_SPEECH_THRESHOLD = 0.3  # the default of 0.5 misses speech under laughter or music
_MIN_SPEECH_MILLISECONDS = 200
_MIN_PAUSE_MILLISECONDS = 300
_PADDING_MILLISECONDS = 400  # around each interval, so that it contains whole words
_MIN_PEAK = 0.03  # limits the gain
_SAMPLES_PER_VAD_FRAME = 512
_PAUSE_FRAME_COUNT = 10
# Laughter rarely reaches this probability, and never for this long in total.
_CERTAIN_SPEECH_PROBABILITY = 0.8
_MIN_CERTAIN_SPEECH_SECONDS = 1.2


class SampleRange(NamedTuple):
    start: int
    end: int  # exclusive

    @property
    def sample_count(self) -> int:
        return self.end - self.start


def detect_speech(waveform: Waveform) -> list[SampleRange]:
    """Return the padded intervals of speech. Each fits in one window."""
    options = VadOptions(
        threshold=_SPEECH_THRESHOLD,
        min_speech_duration_ms=_MIN_SPEECH_MILLISECONDS,
        max_speech_duration_s=_WINDOW_SECONDS,
        min_silence_duration_ms=_MIN_PAUSE_MILLISECONDS,
        speech_pad_ms=_PADDING_MILLISECONDS,
    )
    return [SampleRange(item["start"], item["end"]) for item in get_speech_timestamps(_normalize(waveform), options)]


def contains_speech(waveform: Waveform) -> bool:
    """Return whether `waveform` certainly has several spoken words."""
    min_frame_count = _MIN_CERTAIN_SPEECH_SECONDS * SAMPLE_RATE / _SAMPLES_PER_VAD_FRAME
    if len(waveform) < min_frame_count * _SAMPLES_PER_VAD_FRAME:
        return False
    return bool((_predict_speech(waveform) > _CERTAIN_SPEECH_PROBABILITY).sum() >= min_frame_count)


def group_into_windows(speech_ranges: list[SampleRange]) -> list[list[SampleRange]]:
    """Group consecutive `speech_ranges` whose total length fits in a window, since Whisper's cost is per window."""
    windows: list[list[SampleRange]] = []
    free_sample_count = 0
    for speech_range in speech_ranges:
        if speech_range.sample_count > free_sample_count:
            windows.append([])
            free_sample_count = _WINDOW_SECONDS * SAMPLE_RATE
        windows[-1].append(speech_range)
        free_sample_count -= speech_range.sample_count
    return windows


def split_at_pause(waveform: Waveform) -> list[SampleRange]:
    """Divide `waveform` in two, at a pause in its middle third."""
    margin = len(waveform) // 3
    boundary = margin + round(find_pause(waveform[margin:-margin]) * SAMPLE_RATE)
    return [SampleRange(0, boundary), SampleRange(boundary, len(waveform))]


def find_pause(waveform: Waveform) -> float:
    """Return the time in `waveform`, in seconds, at which speech is least probable."""
    sums = np.convolve(_predict_speech(waveform), np.ones(_PAUSE_FRAME_COUNT), "valid")
    return float(sums.argmin() + _PAUSE_FRAME_COUNT / 2) * _SAMPLES_PER_VAD_FRAME / SAMPLE_RATE


def _predict_speech(waveform: Waveform) -> NDArray[np.float32]:
    """Return the probability of speech in each whole frame of `waveform`."""
    sample_count = len(waveform) // _SAMPLES_PER_VAD_FRAME * _SAMPLES_PER_VAD_FRAME
    return np.ravel(get_vad_model()(_normalize(waveform[:sample_count])))


def _normalize(waveform: Waveform) -> Waveform:
    return waveform / max(float(abs(waveform).max()), _MIN_PEAK)  # the model misses more of quiet speech
