"""Indexes one stream in a reserved worker process: decides when to write rows, and reports notices."""

import errno
import logging
import sys
import time
from typing import Any

from facetracks.transforms import storage
from facetracks.transforms.live.events import (
    AudioPacketReceived,
    ConnectionClosed,
    ConnectionOpened,
    StreamEvent,
    VideoPacketReceived,
)
from facetracks.transforms.live.hls import HlsPosition
from facetracks.transforms.live.receiver import Receiver
from facetracks.transforms.live.stream_connection import StreamConnection
from facetracks.transforms.live.stream_source import StreamSource, Update
from facetracks.transforms.live.stream_state import StreamState
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.live_writer import LiveTableWriter
from facetracks.transforms.tables.rows import create_empty_partition
from facetracks.transforms.tables.schemas import TablePartition
from facetracks.transforms.tables.video_row import to_videos_table

_ADVANCE_SECONDS = 1.0  # the duration of one call to `advance`
_WRITE_INTERVAL_SECONDS = 2.0  # of video
_IDLE_SECONDS = 0.3  # without a packet
_FLUSH_DELAY_SECONDS = 8.5  # this long after its arrival, a frame is finalized without the frames that follow it
_MAX_LAG_SECONDS = 10.0  # a packet that waits longer in the queue causes a notice
_LAG_NOTICE_INTERVAL_SECONDS = 60.0
_CLOSE_LOCK_TIMEOUT_SECONDS = 60.0
_GIL_SWITCH_INTERVAL_SECONDS = 0.0005  # the receiver thread must drain its socket hundreds of times per second


class StreamIndexer:
    """Turns the events of a `Receiver` into rows, and resumes from the rows that the index already has."""

    def __init__(
        self, source: StreamSource, index_directory: IndexDirectory, gap_cause: str, skipped_segment_count: int = 0
    ) -> None:
        """Connect to `source`.

        Args:
            gap_cause: The cause to record if frames are missing since the previous indexer.
            skipped_segment_count: The number of HLS segments to skip because they crash the decoder.
        """
        self._writer = LiveTableWriter(index_directory, source.id)
        self._videos_path = index_directory.get_videos_path(source.id)
        self._has_written = False
        self._state = StreamState(source, self._writer.recover())
        self._state.record_interruption(gap_cause)
        self._receiver = Receiver(source, _get_hls_position(self._state, skipped_segment_count))
        self._connection: StreamConnection | None = None
        self._has_connected = False
        self._last_error: str | None = None  # why the stream is disconnected
        self._notices: list[str] = []
        self._new_face_count = 0
        self._lag_seconds = 0.0
        self._lag_reported_at: float | None = None
        self._written_at = time.monotonic()
        self._write_rows(create_empty_partition())

    def advance(self, should_stop: bool) -> Update:
        """Index for about a second. After `should_stop`, the queued packets are indexed up to a final update."""
        if should_stop:
            self._receiver.stop()
        deadline = time.monotonic() + _ADVANCE_SECONDS
        previous_frame_count = self._state.frame_count
        self._new_face_count = 0
        while time.monotonic() < deadline and self._state.is_live:
            event = self._receiver.take_event(_IDLE_SECONDS)
            if event is not None:
                self._handle_event(event)
            self._write_rows_if_due(is_idle=event is None)
        self._report_lag()

        notices = tuple(self._notices)
        self._notices.clear()
        new_frame_count = self._state.frame_count - previous_frame_count
        return Update(self._state.video_row, notices, new_frame_count, self._new_face_count)

    def _handle_event(self, event: StreamEvent) -> None:
        match event:
            case VideoPacketReceived() if self._connection:
                self._connection.push_video_packet(event)
                self._lag_seconds = time.monotonic() - event.received_at
            case AudioPacketReceived() if self._connection:
                self._connection.push_audio_packet(event)
            case ConnectionOpened():
                self._open_connection(event)
            case ConnectionClosed():
                self._close_connection(event)

    def _open_connection(self, event: ConnectionOpened) -> None:
        if self._last_error or not self._has_connected:
            self._notices.append(_format_connection_notice(event))
        self._connection = self._state.open_connection(event)
        self._last_error = None
        self._has_connected = True

    def _close_connection(self, event: ConnectionClosed) -> None:
        rows = self._take_rows(is_final=True) if self._connection else None
        self._connection = None
        self._lag_seconds = 0.0
        self._state.record_interruption(event.cause)
        was_never_readable = event.is_unreadable and not self._state.frame_count
        if event.is_final or was_never_readable:
            self._state.close(event.cause or self._last_error)
        elif event.cause and event.cause != self._last_error:
            self._last_error = event.cause
            self._notices.append(f"{event.cause}; retrying")
        elif rows is None:
            return  # another failed attempt changes nothing
        self._write_rows(rows or create_empty_partition())

    def _write_rows_if_due(self, is_idle: bool) -> None:
        connection = self._connection
        if connection is None:
            return
        if is_idle and connection.delay_seconds > _FLUSH_DELAY_SECONDS:
            self._write_rows(self._take_rows(force_flush=True))
            return
        interval_seconds = _WRITE_INTERVAL_SECONDS / 2 if is_idle else _WRITE_INTERVAL_SECONDS
        if connection.new_video_seconds < interval_seconds:
            return
        # With a backlog, video passes faster than real time, so the clock limits the rate of writes.
        if self._receiver.is_empty or time.monotonic() - self._written_at > _WRITE_INTERVAL_SECONDS:
            self._write_rows(self._take_rows())

    def _take_rows(self, force_flush: bool = False, is_final: bool = False) -> TablePartition:
        """Return the connection's new and changed rows. Count the new faces, and add a notice for each new gap."""
        assert self._connection
        previous_frame_count = self._state.frame_count
        previous_gap_count = len(self._state.video_row["gaps"])
        partitions = self._connection.take_partitions(force_flush, is_final)
        rows = self._state.merge_partitions(self._connection, partitions)
        self._new_face_count += int((rows["faces"]["frame"].to_numpy() >= previous_frame_count).sum())
        self._notices += map(_format_gap_notice, self._state.video_row["gaps"][previous_gap_count:])
        return rows

    def _write_rows(self, rows: TablePartition) -> None:
        # Otherwise the writer would create the directories again, with a video whose earlier rows are missing.
        if self._has_written and not storage.exists(self._videos_path):
            raise FileNotFoundError(errno.ENOENT, "it was deleted", self._videos_path)
        if self._state.is_live:
            self._state.set_error(self._last_error or self._get_lag_message())
        self._writer.write(rows | {"videos": to_videos_table(self._state.video_row)})
        self._has_written = True
        self._written_at = time.monotonic()

    def _get_lag_message(self) -> str | None:
        return f"indexing is {self._lag_seconds:.0f} s behind" if self._lag_seconds > _MAX_LAG_SECONDS else None

    def _report_lag(self) -> None:
        now = time.monotonic()
        if message := self._get_lag_message():
            if self._lag_reported_at is None or now - self._lag_reported_at > _LAG_NOTICE_INTERVAL_SECONDS:
                self._lag_reported_at = now
                self._notices.append(message)
        elif self._lag_reported_at is not None and self._lag_seconds < _MAX_LAG_SECONDS / 2:
            self._lag_reported_at = None
            self._notices.append("indexing has caught up")


def _get_hls_position(state: StreamState, skipped_segment_count: int) -> HlsPosition | None:
    position = state.resume_position
    if position.segment_number is None:
        return None
    return HlsPosition(position.segment_number, position.pts_seconds, state.end_wall_time, skipped_segment_count)


def _format_connection_notice(event: ConnectionOpened) -> str:
    width, height = event.stream_info.display_size
    notice = f"receiving {width}x{height} {event.stream_info.codec}"
    if event.audio_codec is None:
        notice += " without audio"
    if event.other_programs:
        other_programs = ", ".join(map(str, event.other_programs))
        notice += f", program {event.stream_info.program}; to select another ({other_programs}), append #N to the URL"
    return notice


def _format_gap_notice(gap: dict[str, Any]) -> str:
    gap_seconds = (gap["wall_end"] - gap["wall_start"]).total_seconds()
    return f"a gap of {gap_seconds:.1f} s from {gap['wall_start']:%F %T} UTC: {gap['cause']}"


# A worker call can only name a function, so a reserved worker keeps its indexer here between calls. The entry ends
# with that process, and the table stays empty in every other process.
_indexers_by_video_id: dict[str, StreamIndexer] = {}


def start_indexer(
    source: StreamSource, index_directory: IndexDirectory, gap_cause: str, skipped_segment_count: int
) -> None:
    """Create the `StreamIndexer` of this reserved worker process."""
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
    logging.getLogger("urllib3").propagate = False  # its warnings quote URLs
    _indexers_by_video_id[source.id] = StreamIndexer(source, index_directory, gap_cause, skipped_segment_count)


def advance_indexer(video_id: str, should_stop: bool) -> Update:
    """Advance the indexer that `start_indexer` created in this process."""
    return _indexers_by_video_id[video_id].advance(should_stop)


def close_stream(source: StreamSource, index_directory: IndexDirectory) -> Update:
    """Give a stream its final status, and return it. A cluster that cancels a job leaves its workers no time to."""
    deadline = time.monotonic() + _CLOSE_LOCK_TIMEOUT_SECONDS
    with source.lock(index_directory, lambda: time.monotonic() > deadline):
        writer = LiveTableWriter(index_directory, source.id)
        stored_row = writer.recover()
        if stored_row is not None and stored_row["status"] != "live":
            return Update(stored_row)
        state = StreamState(source, stored_row)
        state.close(stored_row["error"] if stored_row else None)
        writer.write(create_empty_partition() | {"videos": to_videos_table(state.video_row)})
        return Update(state.video_row)
