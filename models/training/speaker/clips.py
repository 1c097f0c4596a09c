"""The training clips, their targets, and their division by speaker."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import grey_closing, maximum_filter1d, uniform_filter1d
from scipy.special import expit

from facetracks.models.arrays import Array, ByteArray, FloatArray
from facetracks.models.speaker.audio_features import FEATURE_RATE, WINDOW_SAMPLES, compute_log_band_energies

INT16_SCALE = np.float32(2**15)

_SPEECH_BANDS = slice(1, 24)  # about 150 Hz to 4 kHz
# Audio is silent this far, in log10 power, below the clip's loud parts, or else just above its noise floor.
_SILENCE_DEPTHS = (1.8, 3.0)
_NOISE_MARGIN = 0.8
_MAX_GAP_FEATURES = 13  # a shorter silence, such as the closure of a plosive, belongs to the speech
_SPEAKER_LOGIT = 1.5  # added to the teacher's log-odds for the face that is labeled as the clip's speaker
_DIALOGUE_SPEECH_FRACTION = 0.92  # of the audible part of an utterance; the rest is mostly laughter
_CERTAIN_PROBABILITY = 0.85
_TURN_SECONDS = 1.5
# Speakers are assigned to folds from the most frequent on, so the first folds contain the leading roles.
_FOLD_COUNT = 6
_HELD_OUT_FOLD = 2


@dataclass(frozen=True)
class Track:
    """The n consecutive frames of one face."""

    times: FloatArray  # (n,) seconds
    patches: ByteArray  # (n, MOUTH_PATCH_SIZE, MOUTH_PATCH_SIZE)
    teacher_logits: FloatArray | None  # (n,) log-odds of speaking; None if the teacher did not run
    is_speaker: bool | None  # of the clip's utterance; None if unknown
    person: str = ""  # empty if unknown


@dataclass(frozen=True)
class Clip:
    name: str
    speaker: str
    samples: Array  # int16 at `SAMPLE_RATE`, from time 0
    tracks: tuple[Track, ...]
    is_dialogue: bool  # if false, all audible sound is taken to be the speaker's voice


def compute_clip_energies(samples: FloatArray) -> FloatArray:
    """Return the (n, BAND_COUNT) log energies of float32 `samples`. Window i is centered on time i / FEATURE_RATE."""
    return compute_log_band_energies(np.pad(samples, WINDOW_SAMPLES // 2))


def detect_audible_features(samples: Array) -> FloatArray:
    """Return 1 for each audio feature vector of int16 `samples` that is not in a silent pause, and 0 for the others."""
    log_power = np.log10((10 ** compute_clip_energies(samples / INT16_SCALE)[:, _SPEECH_BANDS]).sum(axis=1))
    noise_level, loud_level = np.quantile(log_power, [0.03, 0.95])
    threshold = loud_level - np.clip(loud_level - noise_level - _NOISE_MARGIN, *_SILENCE_DEPTHS)
    return np.asarray(grey_closing(log_power > threshold, _MAX_GAP_FEATURES), np.float32)


def compute_speaking_targets(clip: Clip, track: Track, is_audible: FloatArray) -> FloatArray:
    """Return the probability that `track` is speaking in each frame. `is_audible` is at `FEATURE_RATE`."""
    audible = np.interp(track.times * FEATURE_RATE, np.arange(len(is_audible)), is_audible)
    if track.teacher_logits is not None:
        return np.asarray(audible * expit(track.teacher_logits + _SPEAKER_LOGIT * bool(track.is_speaker)))
    return np.asarray(audible * bool(track.is_speaker) * (_DIALOGUE_SPEECH_FRACTION if clip.is_dialogue else 1))


def compute_turn_targets(track: Track) -> FloatArray:
    """Return the probability that each frame lies within an utterance of `track`, including its pauses."""
    if track.is_speaker is not None or track.teacher_logits is None:
        return np.full(len(track.times), float(bool(track.is_speaker)))
    size = max(1, int(np.searchsorted(track.times, track.times[0] + _TURN_SECONDS)))
    return np.asarray(uniform_filter1d(grey_closing(expit(track.teacher_logits), size), size))


def compute_voice_targets(clip: Clip, is_audible: FloatArray) -> FloatArray:
    """Return whether each audio feature vector has a voice: 1, 0, or NaN if it is unknown.

    A dialogue also has laughter and off-screen speech. Only the teacher's view of a speaker tells them apart.
    """
    if not clip.is_dialogue:
        return is_audible
    times = np.arange(len(is_audible)) / FEATURE_RATE
    speaking = np.zeros(len(times))
    is_speaker_visible = np.zeros(len(times), np.bool_)
    for track in clip.tracks:
        if track.teacher_logits is None:
            continue
        targets = compute_speaking_targets(clip, track, is_audible)
        speaking = np.maximum(speaking, np.interp(times, track.times, targets, left=0, right=0))
        if track.is_speaker and targets.max() > _CERTAIN_PROBABILITY:
            is_speaker_visible |= (times >= track.times[0]) & (times <= track.times[-1])
    is_pause = is_speaker_visible & (maximum_filter1d(speaking, _MAX_GAP_FEATURES) < 2 * (1 - _CERTAIN_PROBABILITY))
    return np.select([is_pause | (is_audible == 0), speaking > _CERTAIN_PROBABILITY], [0.0, 1.0], np.nan)


def split_by_speaker(clips: Sequence[Clip]) -> tuple[list[Clip], list[Clip]]:
    """Return the training clips and the held-out clips. A held-out speaker is removed as a listener too."""
    held_out_speakers = set()
    for is_dialogue in (True, False):
        clip_counts = np.zeros(_FOLD_COUNT)
        for speaker, count in Counter(clip.speaker for clip in clips if clip.is_dialogue == is_dialogue).most_common():
            fold = clip_counts.argmin()
            clip_counts[fold] += count
            if fold == _HELD_OUT_FOLD:
                held_out_speakers.add(speaker)
    return _remove_speakers(clips, held_out_speakers), [clip for clip in clips if clip.speaker in held_out_speakers]


def _remove_speakers(clips: Sequence[Clip], speakers: set[str]) -> list[Clip]:
    remaining_clips = [
        replace(clip, tracks=tuple(track for track in clip.tracks if track.person not in speakers))
        for clip in clips
        if clip.speaker not in speakers
    ]
    return [clip for clip in remaining_clips if clip.tracks]
