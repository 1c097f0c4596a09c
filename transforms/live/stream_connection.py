"""Turns the packets of one connection into rows, which are numbered from the start of that connection."""

import itertools
import math
import time
import zlib
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from facetracks.transforms.audio.analysis import MIN_GAP_SECONDS
from facetracks.transforms.audio.features import add_audio_features_from_reader
from facetracks.transforms.audio.mixing import create_mono_format
from facetracks.transforms.audio.reader import DecodedAudio, decode_audio_packets
from facetracks.transforms.audio.selection import MAX_EDGE_SECONDS
from facetracks.transforms.core.model_loader import load_detector
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.detection.observations import Observations
from facetracks.transforms.detection.video_detector import VideoFaceDetector
from facetracks.transforms.live.events import AudioPacketReceived, ConnectionOpened, VideoPacketReceived
from facetracks.transforms.live.hls_timestamps import get_pts_seconds, subtract_timestamps
from facetracks.transforms.live.wall_clock import WallClock
from facetracks.transforms.tables.captions import build_caption_rows
from facetracks.transforms.tables.rows import create_empty_partition, mark_best_faces
from facetracks.transforms.tables.schemas import TablePartition
from facetracks.transforms.tables.table_builder import TableBuilder
from facetracks.transforms.tracking.person_clustering import PersonClusterer
from facetracks.transforms.video.error_detection import MAX_REORDER
from facetracks.transforms.video.frame import Frame
from facetracks.transforms.video.packet_decoder import DecodedFrame, PacketDecoder
from facetracks.transforms.video.timestamps import PTS_WRAP_SECONDS

# The minimum and maximum length of a partition: rows are final at the end of each shot, or after 20 s of one.
# Until then, every write rebuilds them.
_PARTITION_SECONDS = 0.0, 20.0
_RETAINED_AUDIO_PACKETS = 500  # after each write: about 10 s
_DETECTION_BATCH_FRAMES = 8  # decoding and detection evict each other's data from the CPU caches
_RETAINED_KEYFRAME_CHECKSUMS = 128
_PTS_TOLERANCE_SECONDS = 1e-4
_ALL_BYTE_OFFSETS = range(2**62)


class ResumePosition(NamedTuple):
    """The last finalized frame. It is stored as a JSON array, so the order of the fields must not change."""

    pts_seconds: float = math.nan
    segment_number: int | None = None
    # Of the first keyframe and of the most recent ones. They identify data that the server sends again.
    keyframe_checksums: tuple[int, ...] = ()


class _PendingFrame(NamedTuple):
    """A decoded frame that is not finalized yet."""

    pts_seconds: float
    received_at: float
    wall_time: float
    segment_number: int | None


class _ReplayFilter:
    """Recognizes already indexed frames that a server sends again at the start of a connection."""

    def __init__(self, position: ResumePosition) -> None:
        self._position = position
        self._first_checksum = 0
        self._recent_checksums = deque(position.keyframe_checksums[1:], _RETAINED_KEYFRAME_CHECKSUMS)
        self._is_replay: bool | None = None  # decided at the first keyframe

    @property
    def keyframe_checksums(self) -> tuple[int, ...]:
        return self._first_checksum, *self._recent_checksums

    def add_keyframe(self, packet: Any, segment_number: int | None) -> None:
        checksum = zlib.crc32(packet, (packet.pts or 0) % 2**32)
        if self._is_replay is None:
            self._is_replay = self._starts_replay(checksum, segment_number)
            stored_checksums = self._position.keyframe_checksums
            self._first_checksum = stored_checksums[0] if self._is_replay and stored_checksums else checksum
        if checksum not in self._recent_checksums:
            self._recent_checksums.append(checksum)

    def accept_frame(self, pts_seconds: float, segment_number: int | None) -> bool:
        """Return whether the next frame is new. All frames after the first new one are."""
        if self._is_replay:
            is_later_segment = (segment_number or 0) > (self._position.segment_number or 0)
            step_seconds = math.remainder(pts_seconds - self._position.pts_seconds, PTS_WRAP_SECONDS)
            if not is_later_segment and step_seconds < _PTS_TOLERANCE_SECONDS:
                return False
        self._is_replay = False
        return True

    def _starts_replay(self, checksum: int, segment_number: int | None) -> bool:
        """A later HLS segment is never a replay: an advertisement has the same bytes each time that it is shown."""
        last_number = self._position.segment_number
        if segment_number is None or last_number is None or segment_number < last_number:
            return checksum in self._position.keyframe_checksums
        return segment_number == last_number


class StreamConnection:
    """Decodes, detects and tracks. Push the packets in order, and call `take_partitions` every few seconds."""

    def __init__(
        self,
        video_id: str,
        settings: Settings,
        opened: ConnectionOpened,
        frame_size: tuple[int, int],
        person_clusterer: PersonClusterer,
        resume_position: ResumePosition,
    ) -> None:
        """Scale coordinates to `frame_size`, and drop the frames up to `resume_position` if they arrive again."""
        self.stream_info = opened.stream_info
        self.table_builder = TableBuilder(
            video_id, settings, self.stream_info, frame_size, person_clusterer, _PARTITION_SECONDS
        )
        self.wall_clock = WallClock(self.stream_info.frame_rate)
        self.resume_position = resume_position
        self.first_pts_seconds = math.nan
        self.new_video_seconds = 0.0  # decoded since the previous call to `take_partitions`

        self._video_id = video_id
        self._decoder = PacketDecoder(opened.video_codec, self.stream_info)
        self._detector = VideoFaceDetector(load_detector(settings), settings, self.stream_info.frame_rate)
        self._replay_filter = _ReplayFilter(resume_position)
        self._audio_codec = opened.audio_codec
        self._has_audio_rendition = opened.has_audio_rendition
        self._audio_format = create_mono_format(settings.audio_channels)
        self._uses_audio = opened.audio_codec is not None and not settings.fast
        self._audio_packets: deque[Any] = deque()
        self._recent_packets: deque[VideoPacketReceived] = deque(maxlen=MAX_REORDER)  # the newest first
        self._lost_frame_count = 0  # since the last accepted frame
        self._detection_batch: deque[Frame] = deque()
        self._pending_frames: deque[_PendingFrame] = deque()

    @property
    def delay_seconds(self) -> float:
        """The time since the arrival of the oldest frame that has no rows yet."""
        return time.monotonic() - self._pending_frames[0].received_at if self._pending_frames else 0.0

    def push_audio_packet(self, event: AudioPacketReceived) -> None:
        self._audio_packets.append(event.packet)

    def push_video_packet(self, event: VideoPacketReceived) -> None:
        packet = event.packet
        if packet.is_keyframe:
            self._replay_filter.add_keyframe(packet, event.segment_number)  # before `decode` overwrites its PTS
        self._recent_packets.appendleft(event)
        frames, lost_frame_count = self._decoder.decode(packet)
        if not event.may_be_truncated:
            self._lost_frame_count += lost_frame_count or packet.is_corrupt
        self._queue_frames(frames)
        if len(self._detection_batch) >= _DETECTION_BATCH_FRAMES:
            self._run_detector()

    def take_partitions(self, force_flush: bool = False, is_final: bool = False) -> list[TablePartition]:
        """Return the partitions that have become final, followed by the rows so far of the current shot.

        Args:
            force_flush: Finalize the newest frames too, without waiting for the frames that follow them.
            is_final: The connection has ended, so flush the decoder as well.
        """
        if is_final and self._recent_packets:
            self._queue_frames(self._decoder.flush().frames)
        should_flush = force_flush or is_final
        partitions = self._track_observations(self._take_observations(should_flush), should_flush)
        self.new_video_seconds = 0.0
        if not self.table_builder.finalized_frame_count:
            return [create_empty_partition()]
        partitions.append(self._build_open_partition(is_final))
        return [mark_best_faces(partition) for partition in partitions]

    def _queue_frames(self, frames: Iterable[DecodedFrame]) -> None:
        """Convert the frames that are not replayed, and add them to the detection batch."""
        for frame in frames:
            event = self._get_packet_event(frame.origin.packet_index)
            pts_seconds = frame.origin.pts_seconds
            if not self._replay_filter.accept_frame(pts_seconds, event.segment_number):
                continue
            if not self._pending_frames and not self.table_builder.finalized_frame_count:
                self.first_pts_seconds = pts_seconds
            is_damaged = frame.is_corrupt and not event.may_be_truncated
            self._detection_batch.append(frame.to_frame(self.stream_info, self._lost_frame_count + is_damaged))
            self._lost_frame_count = 0
            self._pending_frames.append(
                _PendingFrame(pts_seconds, event.received_at, event.wall_time, event.segment_number)
            )
            self.new_video_seconds += 1 / self.stream_info.frame_rate

    def _get_packet_event(self, packet_index: int) -> VideoPacketReceived:
        """Return the event of the decoder's packet `packet_index`, or the newest event if that one is not retained."""
        age = self._decoder.packet_count - 1 - packet_index
        return self._recent_packets[age if 0 <= age < len(self._recent_packets) else 0]

    def _run_detector(self) -> None:
        while self._detection_batch:
            self._detector.push(self._detection_batch.popleft())

    def _take_observations(self, should_flush: bool) -> Observations:
        """Return the detector's new observations, with their audio features."""
        self._run_detector()
        if should_flush:
            self._detector.flush()
        observations = self._detector.take_observations()
        if self._uses_audio and len(observations.detections):
            observations = add_audio_features_from_reader(observations, self.stream_info, self._read_audio_samples)
        while len(self._audio_packets) > _RETAINED_AUDIO_PACKETS:
            self._audio_packets.popleft()
        return observations

    def _read_audio_samples(self, start_seconds: float, sample_count: int, positions: tuple[int, int]) -> DecodedAudio:
        self._audio_codec.flush_buffers()
        interval = start_seconds, sample_count, positions, _ALL_BYTE_OFFSETS
        audio = decode_audio_packets(
            self._audio_packets, self._audio_codec, self._audio_format, MIN_GAP_SECONDS, *interval
        )
        if self._may_receive_audio(start_seconds):  # then audio that is missing up to the end is only late
            audio.is_missing[np.logical_and.accumulate(audio.is_missing[::-1])[::-1]] = False
        return audio

    def _may_receive_audio(self, start_seconds: float) -> bool:
        """Return whether audio from the timestamp `start_seconds` may still be stored behind its video."""
        if self._has_audio_rendition:
            return False
        timestamps = (get_pts_seconds(packet) for packet in reversed(self._audio_packets) if packet.pts is not None)
        return subtract_timestamps(start_seconds, next(timestamps, self.first_pts_seconds)) < MAX_EDGE_SECONDS

    def _track_observations(self, observations: Observations, should_flush: bool) -> list[TablePartition]:
        """Pass `observations` to the table builder and the wall clock, and return the partitions that became final."""
        builder = self.table_builder
        previous_finalized_count = builder.finalized_frame_count
        buffered_count = builder.timestamps.frame_count - previous_finalized_count  # pushed by earlier calls
        times, discontinuities, partitions = builder.push(observations)
        new_frames = itertools.islice(self._pending_frames, buffered_count, None)
        for video_time, follows_discontinuity, frame in zip(times.tolist(), discontinuities, new_frames):
            self.wall_clock.add_frame(video_time, frame.wall_time, follows_discontinuity)
        if should_flush:
            partitions += builder.flush()
        self._advance_resume_position(builder.finalized_frame_count - previous_finalized_count)
        return partitions

    def _advance_resume_position(self, frame_count: int) -> None:
        finalized_frames = [self._pending_frames.popleft() for _ in range(frame_count)]
        if finalized_frames:
            last_frame = finalized_frames[-1]
            checksums = self._replay_filter.keyframe_checksums
            self.resume_position = ResumePosition(last_frame.pts_seconds, last_frame.segment_number, checksums)

    def _build_open_partition(self, is_final: bool) -> TablePartition:
        partition = self.table_builder.build_open_partition(is_final)
        end_time = partition["shots"]["end_time"][-1].as_py()
        transcript = self.table_builder.captions.take_transcript(end_time, is_final)
        return partition | {"captions": build_caption_rows(self._video_id, [transcript])}
