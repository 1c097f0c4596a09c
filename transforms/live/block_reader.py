"""Adapts a transport's blocks to the file interface that FFmpeg reads."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from facetracks.transforms.live.block import Block, StreamInterruptedError
from facetracks.transforms.live.events import VideoPacketReceived

_VIDEO_TIMEOUT_SECONDS = 20  # for which data may arrive without a video packet
_MAX_BLOCK_SECONDS = 60  # a larger timestamp difference within a block is a discontinuity


class _BlockRecord(NamedTuple):
    byte_offset: int
    received_at: float
    wall_time: float
    segment_number: int | None


class BlockReader:
    """A file object that reads `blocks`, and records the offset and the times of each one.

    An exception from `blocks` ends the file, so that FFmpeg flushes its last packets, and is kept in `last_error`.
    """

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._blocks = blocks
        self._unread = memoryview(b"")
        self._records: deque[_BlockRecord] = deque()
        # The block in which the latest video packet starts, and the timestamp of its first video packet.
        self._block_offset = -1
        self._block_pts_seconds = 0.0
        self._without_video_since: float | None = None
        self._is_exhausted = False
        self.bytes_read = 0
        self.last_error: Exception | None = None

    def read(self, size: int) -> bytes:
        while not self._unread and not self._is_exhausted:
            try:
                self._append_block(next(self._blocks))
            except StopIteration:
                self._is_exhausted = True
            except Exception as error:
                self._is_exhausted = True
                self.last_error = error
        data = bytes(self._unread[:size])
        self._unread = self._unread[size:]
        self.bytes_read += len(data)
        return data

    def create_video_event(self, packet: Any) -> VideoPacketReceived:
        """Attach to a video `packet` the times of the block in which it starts. Pass packets in demuxing order."""
        self._without_video_since = None
        while len(self._records) > 1 and packet.pos is not None and self._records[1].byte_offset <= packet.pos:
            self._records.popleft()
        block = self._records[0]

        pts_seconds = self._block_pts_seconds if packet.pts is None else packet.pts * float(packet.time_base)
        if block.byte_offset != self._block_offset:
            self._block_offset = block.byte_offset
            self._block_pts_seconds = pts_seconds
        seconds_into_block = pts_seconds - self._block_pts_seconds
        wall_time = block.wall_time
        if abs(seconds_into_block) < _MAX_BLOCK_SECONDS:
            wall_time += seconds_into_block

        may_be_truncated = self._is_exhausted and block.segment_number is None  # HLS segments arrive complete
        return VideoPacketReceived(packet, block.received_at, wall_time, block.segment_number, may_be_truncated)

    def _append_block(self, block: Block) -> None:
        now = time.monotonic()
        if self._without_video_since is None:
            self._without_video_since = now
        elif now - self._without_video_since > _VIDEO_TIMEOUT_SECONDS:
            raise StreamInterruptedError(f"no video packet was received for {_VIDEO_TIMEOUT_SECONDS} s")
        received_at = now - block.delay_seconds
        self._records.append(_BlockRecord(self.bytes_read, received_at, block.wall_time, block.segment_number))
        self._unread = memoryview(block.data)
