"""HLS transport. FFmpeg's HLS demuxer skips segments without reporting it, and cannot resume at a given segment."""

import itertools
import math
from collections.abc import Generator, Iterator
from typing import NamedTuple, NoReturn

from facetracks.transforms.live.block import Block, StreamInterruptedError
from facetracks.transforms.live.clock import Clock
from facetracks.transforms.live.hls_audio import RenditionReader, select_rendition
from facetracks.transforms.live.hls_loader import Downloader, MediaLoader
from facetracks.transforms.live.hls_playlist import MediaPlaylist, Segment
from facetracks.transforms.live.hls_timestamps import convert_timestamp, read_start_timestamp
from facetracks.transforms.live.hls_variants import VariantSelector

_RETRY_SECONDS = 0.5  # between attempts to download a segment
_LIVE_EDGE_OFFSET_SECONDS = 30  # a first watch starts this far before the live edge
# The stream is interrupted when no segment has arrived for the longer of these two.
_MIN_STALL_SECONDS = 10
_MIN_STALL_SEGMENTS = 3
_FAILOVER_SECONDS = 1  # for which requests must fail before a backup variant is tried
# FFmpeg indexes every MP4 fragment that it reads, so the demuxer is reopened to bound its memory.
_MAX_MP4_CONNECTION_SECONDS = 3 * 3600
_BOUNDARY_TOLERANCE_SECONDS = 0.25  # between the segment boundaries of two variants
_RESUME_TOLERANCE_SECONDS = 1.0  # between a stored position and the playlist's times
_FRAME_MARGIN_SECONDS = 0.01  # from the start or the end of a frame to a time within it
# Up to this target duration, the time between reloads counts towards the latency limit of a frame.
_MAX_SHORT_SEGMENT_SECONDS = 2
_UNCOUNTED_RELOAD_SECONDS = 0.5  # the part of that time for which the limit has a margin
_GAP_CAUSE = "the playlist marks segments as missing (EXT-X-GAP)"


class HlsPosition(NamedTuple):
    """The last finalized frame, after which a watch resumes. Its times find the segment if that is renumbered."""

    segment_number: int
    pts_seconds: float
    wall_time: float  # Unix time at the end of the frame
    skipped_segment_count: int = 0


class _ConnectionState:
    """The progress of one run of segments that a single demuxer can read."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._opened_at = self._last_segment_at = clock.get_monotonic_time()
        self._demuxer_key: tuple[object, ...] | None = None
        self._failing_since = math.inf
        self.last_error: str | None = None

    @property
    def has_segments(self) -> bool:
        return self._demuxer_key is not None

    @property
    def idle_seconds(self) -> float:
        return self._clock.get_monotonic_time() - self._last_segment_at

    @property
    def is_failing(self) -> bool:
        return self._clock.get_monotonic_time() - self._failing_since >= _FAILOVER_SECONDS

    def record_segment(self, segment: Segment) -> None:
        self._demuxer_key = segment.demuxer_key
        self._last_segment_at = self._clock.get_monotonic_time()
        self._failing_since = math.inf
        self.last_error = None

    def record_error(self, error: str) -> None:
        self._failing_since = min(self._failing_since, self._clock.get_monotonic_time())
        self.last_error = error

    def is_stalled(self, playlist: MediaPlaylist) -> bool:
        return self.idle_seconds > max(_MIN_STALL_SECONDS, _MIN_STALL_SEGMENTS * playlist.target_duration)

    def needs_new_demuxer(self, playlist: MediaPlaylist, segment: Segment) -> bool:
        if playlist.follows_discontinuity(segment) or segment.demuxer_key != self._demuxer_key:
            return True
        open_seconds = self._clock.get_monotonic_time() - self._opened_at
        return segment.init_section is not None and open_seconds > _MAX_MP4_CONNECTION_SECONDS


class HlsClient:
    """Downloads the segments of a stream in order. It keeps its session and position between calls to `read_blocks`.

    Attributes:
        audio_reader: The separate audio of the current connection, if there is any, once its first block is read.
    """

    def __init__(
        self,
        downloader: Downloader,
        url: str,
        first_response: tuple[str, bytes],
        position: HlsPosition | None = None,
        sound_track: int | None = None,
    ) -> None:
        """`first_response` is the final URL and the body of a request for `url` that has just been made."""
        self._clock = downloader.clock
        self._selector = VariantSelector(downloader, url, first_response)
        self._resume_position = position
        self._sound_track = sound_track
        self._loader: MediaLoader | None = None
        self._should_select_variant = True
        self._next_number: int | None = None  # in the current playlist; None until that decides it
        self._number_offset = 0  # added to it in blocks, whose numbers continue across variants and sessions
        self._next_wall_time = 0.0  # of the next segment, extrapolated from the previous one
        self._last_data = b"", b""  # the latest segment, after its initialization section
        self._seconds_since_last_data = 0.0  # from the start of that segment to the start of the next one
        self.audio_reader: RenditionReader | None = None
        self.has_ended = False

    def read_blocks(self) -> Iterator[Block]:
        """Yield one block per segment, up to a discontinuity, the end of the playlist or the end of the watch.

        A failed request is retried until the stream counts as stalled, which raises `StreamInterruptedError`.
        """
        loader = self._get_loader()
        state = _ConnectionState(self._clock)
        while not self._clock.is_stopping:
            loader.reload_if_due()
            if loader.error:
                state.record_error(loader.error)
            needs_new_demuxer = yield from self._read_listed_segments(loader, state)
            if needs_new_demuxer:
                return
            playlist = loader.playlist
            if playlist.has_ended and self._next_number == playlist.numbers.stop:
                self.has_ended = True
                return
            if state.is_stalled(playlist) or (state.is_failing and self._selector.has_untried_backup):
                if not loader.error and not self._selector.has_untried_backup:
                    self._skip_stalled_segment(playlist)
                self._fail_variant(state.last_error or f"no new segment came for {state.idle_seconds:.0f} s")
            retry_at = self._clock.get_monotonic_time() + _RETRY_SECONDS
            self._clock.wait_until(retry_at if state.last_error else loader.reload_at)

    def _get_loader(self) -> MediaLoader:
        """Return the loader of the variant to read. If it is a new one, find the next segment in its playlist."""
        if self._loader and not self._should_select_variant and not self._selector.should_retry_best_variant:
            return self._loader
        loader = self._selector.select_variant()
        if self._loader is None and self._resume_position:
            position = self._resume_position
            self._next_number = position.segment_number + position.skipped_segment_count
            self._renumber(_find_resume_number(loader, position) + position.skipped_segment_count)
        elif self._loader and loader is not self._loader and self._next_number is not None:
            self._renumber(self._find_next_number(loader, self._loader.playlist))
        self._loader = loader
        self._should_select_variant = False
        return loader

    def _renumber(self, next_number: int) -> None:
        assert self._next_number is not None
        self._number_offset += self._next_number - next_number
        self._next_number = next_number

    def _find_next_number(self, loader: MediaLoader, previous_playlist: MediaPlaylist) -> int:
        """Return the number of the next segment in another variant or session, which has its own numbering."""
        playlist = loader.playlist
        if not any(self._last_data) or not playlist.segments:
            return _select_first_number(playlist)
        was_dated = previous_playlist.convert_wall_time(self._next_wall_time) is not None
        seconds = playlist.convert_wall_time(self._next_wall_time) if was_dated else None
        if seconds is None:
            estimate = playlist.duration - (self._clock.get_unix_time() - self._next_wall_time)
            reference = min(playlist.segments, key=lambda segment: abs(segment.start_seconds - estimate))
            pts_seconds = read_start_timestamp(b"".join(self._last_data), "video") + self._seconds_since_last_data
            seconds = convert_timestamp(loader, reference, pts_seconds, "video")
            if seconds is None:
                seconds = min(estimate, playlist.duration)
        return playlist.find_number(seconds + _BOUNDARY_TOLERANCE_SECONDS)

    def _fail_variant(self, cause: str) -> NoReturn:
        self._selector.record_failure()
        self._should_select_variant = True
        raise StreamInterruptedError(cause)

    def _read_listed_segments(self, loader: MediaLoader, state: _ConnectionState) -> Generator[Block, None, bool]:
        """Yield the unread segments up to the first failed download. Return whether the next needs a new demuxer."""
        playlist = loader.playlist
        for segment in playlist.segments[self._resolve_next_number(playlist) - playlist.numbers.start :]:
            if segment.is_gap:
                self._skip_gap(playlist, segment)
            if state.has_segments and (state.needs_new_demuxer(playlist, segment) or self._needs_new_connection()):
                return True
            try:
                init_data, data = loader.download_segment(segment)
            except StreamInterruptedError as error:
                state.record_error(f"segment {segment.number}: {error}")
                break
            self._last_data = init_data, data
            self._seconds_since_last_data = 0.0
            if not state.has_segments:
                self.audio_reader = self._create_audio_reader(playlist, segment)
                data = init_data + data
            wall_time = self._get_wall_time(playlist, segment)
            yield Block(data, wall_time, segment.number + self._number_offset, _get_reload_delay(playlist))
            state.record_segment(segment)
            self._selector.record_success()
            self._advance_position(segment, wall_time)
        return False

    def _needs_new_connection(self) -> bool:
        has_new_audio = self.audio_reader is not None and self.audio_reader.needs_new_connection
        return has_new_audio or self._selector.should_retry_best_variant

    def _create_audio_reader(self, playlist: MediaPlaylist, segment: Segment) -> RenditionReader | None:
        rendition = select_rendition(self._selector.audio_renditions, self._sound_track)
        if rendition is None or rendition.url is None:
            return None
        # The tracks that `sound_track` selects from. Without it, the selection has been made here.
        renditions = self._selector.audio_renditions if self._sound_track else (rendition,)
        return RenditionReader(self._selector.get_loader(rendition.url), self._clock, renditions, playlist, segment)

    def _advance_position(self, segment: Segment, wall_time: float) -> None:
        self._next_number = segment.number + 1
        self._next_wall_time = wall_time + segment.duration
        self._seconds_since_last_data += segment.duration

    def _skip_gap(self, playlist: MediaPlaylist, first_segment: Segment) -> NoReturn:
        """End the connection at an EXT-X-GAP. The next one starts after the gap, or tries a backup variant."""
        if self._selector.has_untried_backup:
            self._fail_variant(_GAP_CAUSE)
        later_segments = playlist.segments[first_segment.number - playlist.numbers.start :]
        for segment in itertools.takewhile(lambda segment: segment.is_gap, later_segments):
            self._advance_position(segment, self._get_wall_time(playlist, segment))
        raise StreamInterruptedError(_GAP_CAUSE)

    def _resolve_next_number(self, playlist: MediaPlaylist) -> int:
        """Return the number of the next segment. If `playlist` has lost it, move to the first segment and raise."""
        numbers = playlist.numbers
        if self._next_number is None:
            self._next_number = _select_first_number(playlist)
        elif self._next_number < numbers.start:
            lost_count = numbers.start - self._next_number
            self._next_number = numbers.start
            raise StreamInterruptedError(f"segments left the playlist before they were read: {lost_count}")
        elif self._next_number > numbers.stop and playlist.has_ended:
            self._next_number = numbers.start
            raise StreamInterruptedError("the playlist's media sequence was reset")
        return self._next_number

    def _skip_stalled_segment(self, playlist: MediaPlaylist) -> None:
        """Choose where the next connection starts. The newest segment of a live playlist is tried again."""
        assert self._next_number is not None
        segment = playlist.get_segment(self._next_number)
        if self._next_number > playlist.numbers.stop:
            # A playlist that stays behind for this long is not a stale copy: its media sequence was reset.
            self._next_number = None
        elif segment and (segment is not playlist.segments[-1] or playlist.has_ended):
            self._advance_position(segment, self._get_wall_time(playlist, segment))

    def _get_wall_time(self, playlist: MediaPlaylist, segment: Segment) -> float:
        """Return the Unix time of `segment`. Without PROGRAM-DATE-TIME, assume that the last one just ended."""
        if segment.wall_time is not None:
            return segment.wall_time
        estimate = self._clock.get_unix_time() - (playlist.duration - segment.start_seconds)
        # The last segment may have been listed for a whole reload interval.
        is_continuous = -1 < (estimate - self._next_wall_time) / (playlist.target_duration + 1) < 2
        return self._next_wall_time if is_continuous else estimate


def _select_first_number(playlist: MediaPlaylist) -> int:
    """Return the segment at which a first watch starts: near the live edge, or the first of an ended playlist."""
    numbers = playlist.numbers
    if playlist.has_ended:
        return numbers.start
    ages_seconds = itertools.accumulate(segment.duration for segment in reversed(playlist.segments))
    recent_count = max(1, sum(age <= _LIVE_EDGE_OFFSET_SECONDS for age in ages_seconds))
    return max(numbers.stop - recent_count, numbers.start)


def _find_resume_number(loader: MediaLoader, position: HlsPosition) -> int:
    """Return the stored segment number, unless dates or timestamps show that the numbering has changed."""
    playlist = loader.playlist
    number = position.segment_number
    seconds = playlist.convert_wall_time(position.wall_time - _FRAME_MARGIN_SECONDS)
    if seconds is None:
        seconds = _locate_stored_timestamp(loader, position)
    if seconds is None or (seconds <= 0 and number < playlist.numbers.start):
        return number
    earliest_number = playlist.find_number(seconds - _RESUME_TOLERANCE_SECONDS)
    latest_number = playlist.find_number(seconds + _RESUME_TOLERANCE_SECONDS)
    return number if earliest_number <= number <= latest_number else playlist.find_number(seconds)


def _locate_stored_timestamp(loader: MediaLoader, position: HlsPosition) -> float | None:
    """Return the seconds from the start of the playlist to the last finalized frame, or None if it is not listed."""
    playlist = loader.playlist
    if position.skipped_segment_count or not playlist.segments:  # probing a segment may crash the decoder again
        return None
    reference = playlist.get_segment(position.segment_number) or playlist.segments[0]
    seconds = convert_timestamp(loader, reference, position.pts_seconds + _FRAME_MARGIN_SECONDS, "video")
    segment = None if seconds is None else playlist.get_segment(playlist.find_number(seconds))
    return seconds if segment and segment.discontinuity_number == reference.discontinuity_number else None


def _get_reload_delay(playlist: MediaPlaylist) -> float:
    """Return the seconds between a segment's listing and its download that count towards its latency."""
    if playlist.has_ended or playlist.target_duration > _MAX_SHORT_SEGMENT_SECONDS:
        return 0.0
    return playlist.target_duration - _UNCOUNTED_RELOAD_SECONDS
