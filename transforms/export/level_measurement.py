"""Measurement of a video's audio levels. This runs in a worker process."""

import itertools

import av
import numpy as np

from facetracks.transforms.export.audio_levels import LevelRequest, compute_levels, write_levels
from facetracks.transforms.export.indexed_audio import IndexedAudio

_BLOCK_SECONDS = 120  # bounds the memory


def measure_levels(request: LevelRequest) -> None:
    """Cache the levels of `request.video`, unless its audio is unreadable. A write error is raised."""
    duration = request.video["duration"]
    times = [*np.arange(0, duration, _BLOCK_SECONDS).tolist(), duration]
    try:
        audio = IndexedAudio.from_video(request.video, request.location)
        levels = [compute_levels(audio.read_waveform(start, end)) for start, end in itertools.pairwise(times)]
    except OSError, ValueError, av.FFmpegError:
        return
    write_levels(request.corpus, request.video, np.concatenate(levels))
