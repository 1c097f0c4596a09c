"""The level of a video's audio over time, which locates the pauses between words. A corpus caches it."""

import hashlib
import io
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from facetracks.models.arrays import ByteArray, FloatArray
from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.transforms import storage
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.sources import AudioLocation

LEVEL_RATE = 100  # values per second
HOP_SAMPLES = SAMPLE_RATE // LEVEL_RATE

_DIRECTORY = "_work/levels"
_KEY_COLUMNS = ("source_size", "duration", "time_map", "sound_track", "sound_channels")
_PRE_EMPHASIS = 0.9  # raises weak consonants, such as a final "s" or "t", above hum and rumble
_FULL_SCALE_DECIBELS = 100


@dataclass(frozen=True)
class LevelRequest:
    corpus: Corpus
    video: Row  # of `videos`
    location: AudioLocation

    @property
    def duration_seconds(self) -> float:
        return float(self.video["duration"])


def compute_levels(waveform: FloatArray) -> ByteArray:
    """Return the level in decibels, from 0 for silence, of each whole hop of `waveform`, which is from -1 to 1."""
    emphasized = np.append(0, waveform[1:] - _PRE_EMPHASIS * waveform[:-1])
    hops = emphasized[: len(waveform) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES)
    power = np.square(hops).mean(axis=1) * 10 ** (_FULL_SCALE_DECIBELS / 10)
    return np.asarray(np.rint(10 * np.log10(power + 1)), np.uint8)


def write_levels(corpus: Corpus, video: Row, levels: ByteArray) -> None:
    buffer = io.BytesIO()
    np.save(buffer, levels)
    corpus.write_file(_get_levels_path(corpus, video), buffer.getvalue())


def read_levels(corpus: Corpus, video: Row) -> FloatArray | None:
    """Return the cached levels of `video`, on the clock of its tables, or None if there are none."""
    path = corpus.get_full_path(_get_levels_path(corpus, video))
    return np.load(io.BytesIO(storage.read_bytes(path))).astype(np.float32) if storage.exists(path) else None


def delete_stale_levels(corpus: Corpus, videos: Iterable[Row]) -> None:
    """Delete the cached levels of all but `videos`."""
    current_paths = {corpus.get_full_path(_get_levels_path(corpus, video)) for video in videos}
    for path in set(storage.list_files(corpus.get_full_path(_DIRECTORY))) - current_paths:
        storage.delete_file(path, prune_up_to=corpus.work_directory)


def _get_levels_path(corpus: Corpus, video: Row) -> str:
    requested_audio = corpus.options.sound_track, corpus.options.audio_channels
    key = ascii([*(video[column] for column in _KEY_COLUMNS), requested_audio])
    return f"{_DIRECTORY}/{video['video_id']}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.npy"
