"""Read the audio for an interval of video, aligned to the sample by the stream's own timestamps."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard

from facetracks.models.arrays import Mask
from facetracks.models.numeric.runs import find_runs
from facetracks.transforms.audio.decoder import AudioDecoder
from facetracks.transforms.audio.mixing import SampleFormat, Samples, create_mono_format, mix_signals
from facetracks.transforms.video.container import UnreadableVideoError, demux_packets, open_container
from facetracks.transforms.video.stream_info import BYTE_STREAM_FORMATS, AudioSelection, AudioTrack, VideoStreamInfo
from facetracks.transforms.video.timestamps import PTS_WRAP_SECONDS

_PREROLL_SECONDS = 0.3  # of input that a decoder needs before its output is valid
# How far a muxer may store audio before or after the video of the same time.
_MAX_INTERLEAVE_SECONDS = 3.0
_MIN_INTERLEAVE_BYTES = 500_000
MAX_JITTER_SECONDS = 0.01  # by which a timestamp may differ from the sample count within a segment
_MAX_PES_SECONDS = 0.5  # the gap that an undecodable packet causes begins within this time of it


class DecodedAudio(NamedTuple):
    samples: Samples  # silence where audio is missing
    is_missing: Mask  # per sample: it is lost or undecodable
    error_position: int | None = None  # the byte offset from which no packet decodes, if there is one


def read_audio(
    stream_info: VideoStreamInfo,
    selection: AudioSelection,
    start_seconds: float,
    sample_count: int,
    video_positions: tuple[int, int],
    position_error_bytes: int = 0,
) -> DecodedAudio:
    """Return `sample_count` samples from the source timestamp `start_seconds`.

    `video_positions` are the byte offsets of the interval's first and last video frames. They locate the audio in a
    byte stream, and select the right occurrence where timestamps repeat after a discontinuity. If they are estimates,
    `position_error_bytes` bounds their error.
    """
    sample_format = create_mono_format(selection.channels if len(selection.tracks) == 1 else None)
    interval = start_seconds, sample_count, video_positions, position_error_bytes
    results = [
        read_track_audio(stream_info, track, sample_format, selection.min_loss_seconds, *interval)
        for track in selection.tracks
    ]
    if len(results) == 1:
        return results[0]
    samples = mix_signals(np.array([result.samples for result in results], np.float32))
    is_missing = np.any([result.is_missing for result in results], axis=0)
    return DecodedAudio(samples.clip(max=np.iinfo(np.int16).max).astype(np.int16), is_missing)


def read_track_audio(
    stream_info: VideoStreamInfo,
    track: AudioTrack,
    sample_format: SampleFormat,
    min_loss_seconds: float | None,
    start_seconds: float,
    sample_count: int,
    video_positions: tuple[int, int],
    position_error_bytes: int = 0,
) -> DecodedAudio:
    """Return the samples of one `track` in `sample_format`, as `read_audio` does for a selection."""
    byte_range = None
    if stream_info.container_format in BYTE_STREAM_FORMATS:
        margin_bytes = max(_MIN_INTERLEAVE_BYTES, round(_MAX_INTERLEAVE_SECONDS * stream_info.byte_rate))
        margin_bytes += position_error_bytes
        first_position, last_position = video_positions
        byte_range = range(max(0, first_position - margin_bytes), last_position + margin_bytes)

    def read_from(skip_bytes: int) -> DecodedAudio:
        with _open_audio_stream(stream_info, track, start_seconds, skip_bytes) as stream:
            if stream is None:
                is_lost = min_loss_seconds is not None
                return DecodedAudio(np.zeros(sample_count, sample_format.dtype), np.full(sample_count, is_lost))
            packets = demux_packets(stream.container, stream)
            interval = start_seconds, sample_count, video_positions, byte_range
            return decode_audio_packets(packets, stream.cctx, sample_format, min_loss_seconds, *interval)

    audio = read_from(byte_range.start if byte_range else 0)
    if stream_info.container_format == "mpegts" and audio.error_position:
        # If the codec changes together with the PID, FFmpeg keeps the old parser until the file is reopened.
        for position in (audio.error_position, video_positions[0]):
            if audio.is_missing.any():
                reread = read_from(position)
                audio.samples[audio.is_missing] = reread.samples[audio.is_missing]
                audio = DecodedAudio(audio.samples, audio.is_missing & reread.is_missing)
    return audio


def decode_audio_packets(
    packets: Iterable[Any],
    codec: Any,
    sample_format: SampleFormat,
    min_loss_seconds: float | None,
    start_seconds: float,
    sample_count: int,
    video_positions: tuple[int, int],
    byte_range: range | None,
) -> DecodedAudio:
    """Decode an interval from `packets`, as `read_audio` does from a file.

    Only packets within `byte_range` are used. If it is None, the timestamps of `packets` must not step back.
    A gap counts as missing if it lasts `min_loss_seconds` (never, if that is None), or has an undecodable packet.
    """
    sample_rate = sample_format.sample_rate
    duration_seconds = sample_count / sample_rate
    timed_packets = _select_packets(packets, start_seconds, duration_seconds, byte_range)
    segments, errors = _decode_segments(timed_packets, AudioDecoder(codec), duration_seconds, video_positions)
    samples = np.zeros(sample_count, sample_format.dtype)
    is_missing = np.ones(sample_count, np.bool_)
    # Where segments overlap, the one stored nearest to the video is written last.
    for segment in sorted(segments, key=lambda segment: -segment.video_distance_bytes):
        segment_start = round(segment.start_seconds * sample_rate)
        with suppress(av.FFmpegError):  # a damaged header can declare any channel layout
            segment_samples = sample_format.convert(segment.frames)
            clipped_samples = segment_samples[max(-segment_start, 0) : max(sample_count - segment_start, 0)]
            output = slice(max(segment_start, 0), max(segment_start, 0) + len(clipped_samples))
            samples[output] = clipped_samples
            is_missing[output] = False
    _clear_harmless_gaps(is_missing, sample_rate, [time for time, _ in errors], min_loss_seconds or math.inf)
    decoded_seconds = max((item.start_seconds + item.duration_seconds for item in segments), default=-math.inf)
    error_positions = (position for time, position in errors if time > decoded_seconds - _MAX_PES_SECONDS)
    return DecodedAudio(samples, is_missing, next(error_positions, None))


def _clear_harmless_gaps(is_missing: Mask, sample_rate: int, error_times: list[float], min_loss_seconds: float) -> None:
    """Clear each run of `is_missing` under `min_loss_seconds`, unless it is at one of `error_times`, in seconds."""
    for start, end in find_runs(is_missing):
        start_seconds, end_seconds = start / sample_rate, end / sample_rate
        has_error = any(start_seconds - _MAX_PES_SECONDS < time < end_seconds for time in error_times)
        is_missing[start:end] = end_seconds - start_seconds >= (MAX_JITTER_SECONDS if has_error else min_loss_seconds)


@dataclass
class _AudioSegment:
    """Contiguous audio frames of one format."""

    start_seconds: float  # from the start of the requested interval
    audio_format: tuple[int, str, str]  # sample rate, channel layout and sample format
    duration_seconds: float = 0.0
    frames: list[av.AudioFrame] = field(default_factory=list)
    video_distance_bytes: float = math.inf  # the least distance in the file to the video of the same time

    def is_continued_by(self, audio_format: tuple[int, str, str], time: float) -> bool:
        gap_seconds = abs(self.start_seconds + self.duration_seconds - time)
        return audio_format == self.audio_format and gap_seconds <= MAX_JITTER_SECONDS


@contextmanager
def _open_audio_stream(
    stream_info: VideoStreamInfo, track: AudioTrack, start_seconds: float, skip_bytes: int
) -> Iterator[Any]:
    """Open the stream of `track`, or None, at `skip_bytes` in a byte stream and otherwise before `start_seconds`."""
    with ExitStack() as stack:
        stream = None
        if skip_bytes:
            with suppress(UnreadableVideoError):
                container = stack.enter_context(
                    open_container(stream_info.path, stream_info.container_format, skip_bytes)
                )
                stream = _isolate_stream(container, track, stream_info)
        if stream is None:  # some byte streams declare their streams only at the start of the file
            container = stack.enter_context(open_container(stream_info.path))
            if stream_info.container_format not in BYTE_STREAM_FORMATS and start_seconds > _PREROLL_SECONDS:
                with suppress(av.FFmpegError):  # the file is then read from its start
                    container.seek(round((start_seconds - _PREROLL_SECONDS) * av.time_base))
            stream = _isolate_stream(container, track, stream_info)
        yield stream


def _isolate_stream(container: InputContainer, track: AudioTrack, stream_info: VideoStreamInfo) -> Any:
    """Return the stream of `track`, or None, and make the demuxer discard all other streams."""
    audio_streams: list[Any] = [stream for stream in container.streams.audio if stream.cctx]
    if stream_info.container_format in BYTE_STREAM_FORMATS:  # stream indices depend on where it was opened
        candidates = [stream for stream in audio_streams if stream.id == track.stream_id]
        if not stream_info.id_suffix:  # a file's only program may have moved to other PIDs
            candidates += audio_streams[track.number - 1 :]
    else:
        candidates = [stream for stream in audio_streams if stream.index == track.stream_index]
    selected = candidates[0] if candidates else None
    for stream in container.streams:
        stream.discard = Discard.default if selected and stream.index == selected.index else Discard.all
    return selected


def _select_packets(
    packets: Iterable[Any], start_seconds: float, duration_seconds: float, byte_range: range | None
) -> Iterator[tuple[float, Any]]:
    """Yield the packets in and just around the interval, each with its time in seconds from `start_seconds`."""
    end_time = duration_seconds + _PREROLL_SECONDS
    time = math.nan
    time_base = 0.0
    for packet in filter(None, packets):
        if not time_base:
            time_base = float(packet.time_base)  # Fraction arithmetic would cost more than the decoding
        if packet.pts is not None:
            time = packet.pts * time_base - start_seconds
        if byte_range is None:
            is_before_range = False
            is_past_end = time > end_time
        else:
            time = math.remainder(time, PTS_WRAP_SECONDS)
            is_before_range = packet.pos is not None and packet.pos < byte_range.start
            is_past_end = (packet.pos or 0) > byte_range.stop
        if is_past_end:
            return
        packet_seconds = (packet.duration or 0) * time_base
        if -_PREROLL_SECONDS - packet_seconds < time < end_time and not is_before_range:
            yield time, packet
        time += packet_seconds


def _decode_segments(
    timed_packets: Iterable[tuple[float, Any]],
    decoder: AudioDecoder,
    duration_seconds: float,
    video_positions: tuple[int, int],
) -> tuple[list[_AudioSegment], list[tuple[float, int | None]]]:
    """Decode the output of `_select_packets`, and start a segment at each gap or format change.

    Also return the time and byte offset of each undecodable packet.
    """
    first_position, last_position = video_positions
    segments: list[_AudioSegment] = []
    errors = []
    for time, packet in timed_packets:
        frames = decoder.decode_packet(packet)
        if frames is None:
            errors.append((time, packet.pos))
        if frames and frames[0].pts != packet.pts and None not in (frames[0].pts, packet.pts):
            time += (frames[0].pts - packet.pts) * float(packet.time_base)  # the decoder trimmed its priming samples
        for frame in frames or ():
            audio_format = (frame.sample_rate, frame.layout.name, frame.format.name)
            if not segments or not segments[-1].is_continued_by(audio_format, time):
                segments.append(_AudioSegment(time, audio_format))
            segment = segments[-1]
            frame_seconds = frame.samples / frame.sample_rate
            segment.frames.append(frame)
            segment.duration_seconds += frame_seconds
            time += frame_seconds
            if packet.pos is not None:
                video_position = first_position + (last_position - first_position) * time / duration_seconds
                segment.video_distance_bytes = min(segment.video_distance_bytes, abs(packet.pos - video_position))
    return segments, errors
