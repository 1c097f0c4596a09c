"""Reads an HLS audio rendition that has its own playlist, in step with the timestamps of the video."""

import io
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from facetracks.transforms.live.clock import Clock
from facetracks.transforms.live.hls_loader import MediaLoader
from facetracks.transforms.live.hls_playlist import AudioRendition, MediaPlaylist, Segment
from facetracks.transforms.live.hls_timestamps import (
    MAX_RELATED_SECONDS,
    convert_timestamp,
    demux_segment,
    get_pts_seconds,
    subtract_timestamps,
)
from facetracks.transforms.video.container import open_file_object
from facetracks.transforms.video.probe import describe_audio_tracks
from facetracks.transforms.video.stream_info import AudioTrack

_LEAD_SECONDS = 0.5  # by which audio packets precede the video packets of the same time
_BOUNDARY_TOLERANCE_SECONDS = 0.5  # audio and video segments do not end at exactly the same time
_TIMEOUT_SEGMENTS = 2  # target durations for which the video waits for its audio
_RETRY_SECONDS = 1.0


def select_rendition(renditions: Sequence[AudioRendition], track_number: int | None) -> AudioRendition | None:
    """Return rendition `track_number` (from 1), or else the default one that is not audio description."""
    if track_number is not None and track_number <= len(renditions):
        return renditions[track_number - 1]
    return max(renditions, key=lambda rendition: (not rendition.is_description, rendition.is_default), default=None)


class RenditionReader:
    """The audio for one connection. A failure of the audio delays the video once, and never interrupts it.

    Attributes:
        codec: The decoder of the first segment that was read, or None.
        tracks: One for each of `renditions`, all with the format of `codec`.
    """

    def __init__(
        self,
        loader: MediaLoader,
        clock: Clock,
        renditions: Sequence[AudioRendition],
        video_playlist: MediaPlaylist,
        video_segment: Segment,
    ) -> None:
        """`video_segment` is the first of the connection, and is listed in `video_playlist`."""
        self._loader = loader
        self._clock = clock
        self._renditions = renditions
        self._video_playlist = video_playlist
        self._video_segment = video_segment
        self._next_number: int | None = None
        self._packets: deque[Any] = deque()
        self._end_seconds = math.nan  # the timestamp up to which segments have been read or skipped
        self._retry_at = -math.inf
        self._has_timed_out = False
        self._is_opened_without_audio = False
        self.codec: Any = None
        self.tracks: tuple[AudioTrack, ...] = ()

    @property
    def needs_new_connection(self) -> bool:
        """Whether the audio has become available after the connection was opened without it."""
        return self._is_opened_without_audio and self.codec is not None

    def open_stream(self, video_packet: Any) -> None:
        """Read the segment at the connection's first `video_packet`, which sets `codec` and `tracks`."""
        if video_packet.pts is not None:
            self._read_segments(get_pts_seconds(video_packet))
        self._is_opened_without_audio = self.codec is None

    def take_packets(self, video_packet: Any) -> Iterator[Any]:
        """Yield the audio packets that must precede `video_packet`."""
        if video_packet.pts is None:
            return
        video_seconds = get_pts_seconds(video_packet)
        self._read_segments(video_seconds)
        while self._packets:
            lead_seconds = subtract_timestamps(get_pts_seconds(self._packets[0]), video_seconds)
            if _LEAD_SECONDS < lead_seconds < MAX_RELATED_SECONDS:
                return
            packet = self._packets.popleft()
            if not self._is_opened_without_audio:
                yield packet

    def _read_segments(self, video_seconds: float) -> None:
        """Read up to the timestamp `video_seconds`. Wait for missing audio, unless the previous wait timed out."""
        started_at = self._clock.get_monotonic_time()
        while True:
            lead_seconds = subtract_timestamps(self._end_seconds, video_seconds)  # NaN before the first segment
            if _LEAD_SECONDS < lead_seconds < MAX_RELATED_SECONDS:
                return
            is_required = not abs(lead_seconds) <= _BOUNDARY_TOLERANCE_SECONDS
            if self._try_next_segment(video_seconds, is_required):
                if abs(lead_seconds) >= MAX_RELATED_SECONDS:
                    return  # no amount of audio on another timeline would reach the video
                continue
            playlist = self._loader.playlist
            is_exhausted = playlist.has_ended and (self._next_number or 0) >= playlist.numbers.stop
            if not is_required or is_exhausted or self._has_timed_out or self._clock.is_stopping:
                return
            deadline = started_at + _TIMEOUT_SEGMENTS * playlist.target_duration
            self._clock.wait_until(min(self._retry_at, deadline))
            if self._clock.get_monotonic_time() >= deadline:
                self._has_timed_out = True
                self._retry_at = deadline

    def _try_next_segment(self, video_seconds: float, is_required: bool) -> bool:
        """Read or skip the next segment, and return whether that was possible."""
        now = self._clock.get_monotonic_time()
        if now < self._retry_at:
            return False
        segment = None
        try:
            segment = self._find_next_segment(video_seconds)
            if segment is None:
                self._retry_at = math.inf if self._loader.playlist.has_ended else self._loader.reload_at
                return False
            if self._loader.playlist.follows_discontinuity(segment) and not is_required:
                return False  # it belongs to the next connection
            if segment.is_gap:
                self._skip_segment(segment, video_seconds)
            else:
                self._read_segment(segment, video_seconds)
        except Exception:  # invalid data can raise anything, and a library's message may quote a URL
            if segment is None or not self._has_timed_out:
                self._retry_at = now + _RETRY_SECONDS
                return False
            self._skip_segment(segment, video_seconds)
        return True

    def _find_next_segment(self, video_seconds: float) -> Segment | None:
        loader = self._loader
        if self._next_number is None or self._next_number not in loader.playlist.numbers:
            loader.reload_if_due()
        numbers = loader.playlist.numbers
        if not numbers:
            return None
        if self._next_number is None:
            self._next_number = self._find_first_number(video_seconds)
        elif self._next_number > numbers.stop and self._has_timed_out:
            self._next_number = numbers.stop - 1  # the media sequence was reset
        if self._next_number is None:
            return None
        return loader.playlist.get_segment(max(self._next_number, numbers.start))

    def _find_first_number(self, video_seconds: float) -> int | None:
        """Return the number of the segment at `video_seconds`, or None if the playlist does not reach it yet.

        Sequence numbers are not comparable between playlists, but discontinuity sequence numbers and timestamps are
        (RFC 8216, section 6.3.2).
        """
        playlist = self._loader.playlist
        video_segment = self._video_segment
        estimate = None if video_segment.wall_time is None else playlist.convert_wall_time(video_segment.wall_time)
        if estimate is None:  # assume that both playlists end at the same time
            estimate = playlist.duration - (self._video_playlist.duration - video_segment.start_seconds)
        candidates = [
            segment
            for segment in playlist.segments
            if segment.discontinuity_number == video_segment.discontinuity_number
        ]
        is_behind = playlist.segments[-1].discontinuity_number < video_segment.discontinuity_number
        if is_behind and not playlist.has_ended and not self._has_timed_out:
            return None
        candidates = candidates or list(playlist.segments)
        reference = min(candidates, key=lambda segment: (segment.is_gap, abs(segment.start_seconds - estimate)))
        seconds = convert_timestamp(self._loader, reference, video_seconds, "audio")
        if seconds is None:
            return reference.number
        return min(max(playlist.find_number(seconds), candidates[0].number), candidates[-1].number + 1)

    def _read_segment(self, segment: Segment, video_seconds: float) -> None:
        data = b"".join(self._loader.download_segment(segment))
        with open_file_object(io.BytesIO(data)) as container:
            packets = demux_segment(container, data, "audio")
            if self.codec is None:
                self.tracks = self._describe_tracks(packets[0].stream)
                self.codec = packets[0].stream.cctx
        self._packets += packets
        self._end_seconds = get_pts_seconds(packets[0]) + segment.duration
        self._next_number = segment.number + 1
        if 0 < subtract_timestamps(self._end_seconds, video_seconds) < MAX_RELATED_SECONDS:
            self._has_timed_out = False  # the audio has caught up

    def _skip_segment(self, segment: Segment, video_seconds: float) -> None:
        start_seconds = video_seconds if math.isnan(self._end_seconds) else self._end_seconds
        self._end_seconds = start_seconds + segment.duration
        self._next_number = segment.number + 1

    def _describe_tracks(self, stream: Any) -> tuple[AudioTrack, ...]:
        (track,) = describe_audio_tracks([stream])
        audio_format = track.description.removesuffix(f", {track.language}")
        tracks = []
        for number, rendition in enumerate(self._renditions, 1):
            language = rendition.language or track.language
            description = ", ".join(filter(None, (audio_format, language)))
            tracks.append(replace(track, number=number, description=description, language=language))
        return tuple(tracks)
