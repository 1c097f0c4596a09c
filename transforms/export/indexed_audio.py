"""Reads the audio of an indexed video, on the video's clock."""

import bisect
import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.transforms.audio.mixing import Samples
from facetracks.transforms.audio.reader import read_audio
from facetracks.transforms.audio.selection import select_requested_audio
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.source_decoding import probe_source
from facetracks.transforms.export.sources import AudioLocation, get_source_clock_offset, validate_source
from facetracks.transforms.video.container import UnreadableVideoError
from facetracks.transforms.video.stream_info import AudioSelection, VideoStreamInfo

_MAX_READ_SECONDS = 120  # bounds the memory for decoded frames, which have the source's rate and channels
_FULL_SCALE = 2**15


@dataclass(frozen=True)
class IndexedAudio:
    video: Row  # of `videos`
    stream_info: VideoStreamInfo
    location: AudioLocation
    selection: AudioSelection | None  # None if the source has no audio

    @classmethod
    def from_stream(cls, video: Row, stream_info: VideoStreamInfo, location: AudioLocation) -> IndexedAudio:
        """Raise `UnreadableVideoError` if the source has audio, but not the track or the channels of `location`."""
        requested_audio = location.requested_track, location.requested_channels
        selection = select_requested_audio(stream_info, location.indexed_audio, *requested_audio)
        return cls(video, stream_info, location, selection)

    @classmethod
    def from_video(cls, video: Row, location: AudioLocation) -> IndexedAudio:
        """Probe the source of `video`. Raise `UnreadableVideoError` if it is missing, has changed or has no audio."""
        stream_info = probe_source(video)
        if isinstance(stream_info, str):
            raise UnreadableVideoError(stream_info)
        audio = cls.from_stream(video, stream_info, location)
        if audio.selection is None:
            raise UnreadableVideoError("its audio track cannot be found: run `facetracks index --force` on it")
        return audio

    def read_waveform(self, start_time: float, end_time: float) -> NDArray[np.float32]:
        """Return the result of `read_samples`, from -1 to 1."""
        return (self.read_samples(start_time, end_time) / np.float32(_FULL_SCALE)).astype(np.float32, copy=False)

    def read_samples(self, start_time: float, end_time: float) -> Samples:
        """Return the samples between two times of the tables, which may be outside the video.

        Missing audio is silence.
        """
        discontinuity_times = [entry["time"] for entry in self.video["time_map"] or ()]
        periodic_times = range(0, round(end_time), _MAX_READ_SECONDS)
        split_times = (*self.location.seek_times[1:-1], *discontinuity_times, *periodic_times)
        inner_times = (time for time in split_times if max(start_time, 0) < time < end_time)
        times = sorted({start_time, end_time, *inner_times})
        samples = np.concatenate([self._read_interval(start, end) for start, end in itertools.pairwise(times)])
        validate_source(self.stream_info.path, self.video)  # it may have been replaced since it was probed
        return samples

    def _read_interval(self, start_time: float, end_time: float) -> Samples:
        """Read an interval that contains no discontinuity and no keyframe of `location`."""
        first_sample, end_sample = round(start_time * SAMPLE_RATE), round(end_time * SAMPLE_RATE)
        if self.selection is None or first_sample == end_sample:
            return np.zeros(end_sample - first_sample, np.int16)
        source_time = first_sample / SAMPLE_RATE + get_source_clock_offset(self.video, start_time)
        seek_times, seek_offsets = self.location.seek_times, self.location.seek_offsets
        first_offset, last_offset = map(round, np.interp([start_time, end_time], seek_times, seek_offsets))
        next_index = bisect.bisect_right(seek_times, start_time, 1, len(seek_times) - 1)
        min_offset, max_offset = seek_offsets[next_index - 1 : next_index + 1]
        error_bytes = max(0, first_offset - min_offset, max_offset - last_offset)
        interval = source_time, end_sample - first_sample, (first_offset, last_offset), error_bytes
        return read_audio(self.stream_info, self.selection, *interval).samples
