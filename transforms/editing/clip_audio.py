"""A clip's audio, at the source's sample rate and with its channels."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import av
import numpy as np

from facetracks.models.arrays import Array, FloatArray
from facetracks.transforms.audio.mixing import SURROUND_CHANNEL_COUNT, SampleFormat, has_speaker_positions, read_signals
from facetracks.transforms.audio.reader import read_track_audio
from facetracks.transforms.audio.selection import has_only_mono_tracks
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.sources import get_source_clock_offset, split_at_discontinuities
from facetracks.transforms.video.stream_info import AudioSelection, AudioTrack, VideoStreamInfo

_AAC_SAMPLE_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000)
_DEFAULT_SAMPLE_RATE = 48_000
# The layouts that AAC can signal in a way that all players understand, by channel count.
_LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}
_MAX_READ_SECONDS = 60  # bounds the memory for decoded samples
_PROBE_SECONDS = 5
_MIN_STEREO_CORRELATION = 0.3  # two languages, or a mix and its effects track, are almost uncorrelated


@dataclass(frozen=True)
class ClipAudio:
    """The audio for the video frames of one clip."""

    video: Row
    stream_info: VideoStreamInfo
    selection: AudioSelection
    frame_times: list[float]  # the times of the tables, followed by the end of the last frame
    frame_positions: list[int]  # the byte offset of each of `frame_times` in the source
    sample_rate: int = _DEFAULT_SAMPLE_RATE
    channel_count: int = 2

    @property
    def layout(self) -> str:
        return _LAYOUTS[self.channel_count]

    def detect_format(self, may_add_partner: bool) -> ClipAudio:
        """Return a copy with the format that the source has at the start of the clip.

        With `may_add_partner`, a mono track gets the other track of its pair, if they are one stereo signal.
        """
        start_time = self.frame_times[0]
        end_time = min(start_time + _PROBE_SECONDS, self.frame_times[-1])
        interval = split_at_discontinuities(self.video, start_time, end_time)[0]
        frames: list[av.AudioFrame] = []

        def collect_frame(segment_frames: Sequence[av.AudioFrame]) -> Array:
            frames.append(segment_frames[-1])
            return np.empty(0, np.int8)

        self._read_track(
            self.selection.tracks[0], SampleFormat(self.sample_rate, np.dtype(np.int8), collect_frame), interval
        )
        if not frames:
            return self
        frame = max(frames, key=lambda frame: (frame.layout.nb_channels, frame.sample_rate))
        sample_rate = frame.sample_rate if frame.sample_rate in _AAC_SAMPLE_RATES else _DEFAULT_SAMPLE_RATE
        audio = replace(self, sample_rate=sample_rate, channel_count=_count_channels(frame.layout, self.selection))
        return audio._add_stereo_partner(interval) if may_add_partner else audio

    def read_blocks(self) -> Iterator[FloatArray]:
        """Yield the whole clip as (n, channels) samples. Missing audio is silence."""
        for start_time, end_time in split_at_discontinuities(self.video, self.frame_times[0], self.frame_times[-1]):
            block_times = [*np.arange(start_time, end_time, _MAX_READ_SECONDS).tolist(), end_time]
            yield from map(self._read_interval, itertools.pairwise(block_times))

    def _add_stereo_partner(self, interval: tuple[float, float]) -> ClipAudio:
        tracks = self.stream_info.audio_tracks
        left_index = (self.selection.tracks[0].number - 1) // 2 * 2
        pair = tracks[left_index : left_index + 2]
        if self.selection.channels or len(pair) < 2 or not has_only_mono_tracks(self.stream_info):
            return self
        stereo = replace(self, selection=AudioSelection(pair, (pair[0].number, pair[1].number)), channel_count=2)
        samples = stereo._read_interval(interval).astype(np.float64)
        (left_power, product), (_, right_power) = samples.T @ samples
        is_stereo = product > _MIN_STEREO_CORRELATION * np.sqrt(left_power * right_power)
        return stereo if is_stereo else self

    def _read_interval(self, interval: tuple[float, float]) -> FloatArray:
        tracks = self.selection.tracks
        # With several tracks, each is one of the selected channels.
        channels, channel_count = (self.selection.channels, self.channel_count) if len(tracks) == 1 else (None, 1)
        convert = partial(_convert_frames, channels=channels, channel_count=channel_count, sample_rate=self.sample_rate)
        sample_format = SampleFormat(self.sample_rate, np.dtype((np.float32, (channel_count,))), convert)
        samples = np.hstack([self._read_track(track, sample_format, interval) for track in tracks])
        return _fit_channels(samples, self.channel_count)

    def _read_track(self, track: AudioTrack, sample_format: SampleFormat, interval: tuple[float, float]) -> Array:
        start_time, _ = interval
        first_sample, end_sample = (round((time - self.frame_times[0]) * self.sample_rate) for time in interval)
        source_time = start_time + get_source_clock_offset(self.video, start_time)
        first_position, last_position = map(round, np.interp(interval, self.frame_times, self.frame_positions))
        positions = first_position, last_position
        sample_count = end_sample - first_sample
        if not sample_count:
            return np.zeros(0, sample_format.dtype)
        return read_track_audio(
            self.stream_info, track, sample_format, None, source_time, sample_count, positions
        ).samples


def _count_channels(layout: av.AudioLayout, selection: AudioSelection) -> int:
    """Return the channel count of the smallest layout for the selected channels of a source with `layout`."""
    if selection.channels:
        count = len(selection.channels)
        return count if count in _LAYOUTS else 1
    if layout.nb_channels != SURROUND_CHANNEL_COUNT and not has_speaker_positions(layout):
        return min(layout.nb_channels, 2)  # of discrete channels, the first pair is the program
    return min((count for count in _LAYOUTS if count >= layout.nb_channels), default=max(_LAYOUTS))


def _convert_frames(
    frames: Sequence[av.AudioFrame], channels: tuple[int, ...] | None, channel_count: int, sample_rate: int
) -> FloatArray:
    """Return contiguous `frames` of one format as (n, `channel_count`) samples. `channels` count from 1."""
    signals = np.hstack([read_signals(frame) for frame in frames])
    layout: av.AudioLayout | str = frames[0].layout
    if channels or not has_speaker_positions(frames[0].layout):
        all_indices = range(len(signals) if len(signals) == SURROUND_CHANNEL_COUNT else min(len(signals), 2))
        # The source's layout may have changed since it was indexed.
        indices = [channel - 1 for channel in channels or () if channel <= len(signals)] or list(all_indices)
        signals = signals[indices] if len(indices) in _LAYOUTS else signals[indices].mean(axis=0, keepdims=True)
        layout = _LAYOUTS[len(signals)]
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(signals, np.float32), "fltp", layout)
    frame.sample_rate = frames[0].sample_rate
    resampler = av.AudioResampler("fltp", _LAYOUTS[channel_count], sample_rate, threads=1)
    output_frames = resampler.resample(frame) + resampler.resample(None)
    return np.hstack([np.empty((channel_count, 0), np.float32), *map(read_signals, output_frames)]).T


def _fit_channels(samples: FloatArray, channel_count: int) -> FloatArray:
    """Return (n, channels) `samples`, mixed to mono if no layout has that many channels."""
    return samples if samples.shape[1] == channel_count else samples.mean(axis=1, keepdims=True)
