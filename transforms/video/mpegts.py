"""Handle what FFmpeg ignores in a transport stream: late video, scrambling, and lost, bad or duplicate packets."""

import os
import re
from collections.abc import Container
from typing import Any

import av
import numpy as np

from facetracks.models.arrays import ByteArray, Indices, Records
from facetracks.models.numeric.jit import jit_helper, jit_kernel

_TS_PACKET_BYTES = 188
_PARITY_BYTES = 16
_TS_PACKET_SIZES = (_TS_PACKET_BYTES, 192, _TS_PACKET_BYTES + _PARITY_BYTES)  # plain, with a timestamp, with parity
_HEADER_BYTES = 4
_SYNC_BYTE = 0x47
_PID_COUNT = 8192
_NULL_PID = 8191
# Bits of header byte 1, of header byte 3, and of the adaptation field's flags.
_TRANSPORT_ERROR_FLAG = 0x80
_PAYLOAD_START_FLAG = 0x40
_PID_HIGH_MASK = 0x1F
_SCRAMBLING_MASK = 0xC0
_ADAPTATION_FIELD_FLAG = 0x20
_PAYLOAD_FLAG = 0x10
_CONTINUITY_COUNTER_MASK = 0x0F
_DISCONTINUITY_FLAG = 0x80
_VIDEO_STREAM_ID_PREFIX = 0xE

_SYNC_PACKET_COUNT = 4  # consecutive TS packets that establish the packet boundaries
_TRANSPORT_STREAM_START = re.compile(
    b"|".join(rb".{0,%d}?(?:\x47.{%d}){%d}" % (size, size - 1, _SYNC_PACKET_COUNT + 1) for size in _TS_PACKET_SIZES),
    re.DOTALL,
)
_SCAN_BLOCK_BYTES = 1 << 21
_CHECKSUM_BYTES = 8  # at the end of a TS packet; they distinguish a duplicate from a different packet
_MIN_IN_SEQUENCE_COUNT = 8  # correct counters before a wrong one is an error, since some muxers count at random
_MIN_SCRAMBLED_COUNT = 16  # TS packets; fewer are noise
_PID_STATE_DTYPE = np.dtype(
    [
        ("start_offset", "i8"),  # of its first video or scrambled TS packet; -1 if there is none
        ("scrambled_count", "i8"),
        ("continuity_counter", "i8"),
        ("checksum", "i8"),
        ("in_sequence_count", "i8"),
    ]
)
_LAST_PACKET_DTYPE = np.dtype(
    [
        ("data", "u1", _TS_PACKET_BYTES),
        ("has_constant_counter", "?"),  # some muxers do not count, so their equal packets are no duplicates
    ]
)
_PCR_END_OFFSET = 12  # a duplicate may differ from its original in the PCR only
_START_CODE = b"\0\0\1"
_MAX_KEYFRAME_PREFIX_BYTES = 6
# The byte after a keyframe's first start code: a sequence header or an access unit delimiter.
_CODECS_BY_FIRST_BYTE = {b"\xb3": "mpeg2video", b"\x09": "h264", b"\x46": "hevc"}


class TransportStreamScanner:
    """Scan the TS packet headers in the bytes that FFmpeg reads, so that the file is read only once."""

    def __init__(self) -> None:
        self.is_enabled = True  # cleared once the file is known to have another format
        self._buffer = bytearray()
        self._buffer_offset = 0
        self._pid_states = np.zeros(_PID_COUNT, _PID_STATE_DTYPE)
        self._pid_states["start_offset"] = -1
        self._continuity_errors = [np.empty((0, 3), np.int64)]

    def add_bytes(self, offset: int, data: bytes) -> None:
        """Add `data`, read at `offset`, if it continues the earlier bytes. FFmpeg also reads ahead and seeks back."""
        overlap = self._buffer_offset + len(self._buffer) - offset
        if self.is_enabled and 0 <= overlap < len(data):
            self._buffer += data[overlap:]
            if len(self._buffer) > _SCAN_BLOCK_BYTES:
                self.flush()

    def flush(self) -> None:
        """Scan the buffered bytes."""
        data = np.frombuffer(bytes(self._buffer), np.uint8)
        scanned_bytes, errors = _scan_packets(data, self._buffer_offset, self._pid_states)
        self._continuity_errors.append(errors.copy())  # the view would keep a much larger array alive
        self._buffer_offset += scanned_bytes
        del self._buffer[:scanned_bytes]

    def get_video_start_offsets(self) -> dict[int, int]:
        """Return the first byte offset of each PID that carries video, or is scrambled and so may carry it."""
        start_offsets = self._pid_states["start_offset"]
        return {int(pid): int(start_offsets[pid]) for pid in np.flatnonzero(start_offsets >= 0)}

    def is_scrambled(self, pid: int) -> bool:
        return bool(self._pid_states["scrambled_count"][pid] >= _MIN_SCRAMBLED_COUNT)

    def get_continuity_error_offsets(self, pid: int, keyframe_offsets: Container[int]) -> list[int]:
        """Return the byte offsets of continuity errors on `pid`, and of packets with the transport error indicator.

        A reset to 0 at one of `keyframe_offsets` is ignored: that is how a concatenated segment starts.
        """
        return [
            offset
            for error_pid, offset, counter in np.concatenate(self._continuity_errors).tolist()
            if error_pid == pid and (counter or offset not in keyframe_offsets)
        ]


class DuplicatePacketFilter:
    """Wrap a file, and replace duplicate TS packets with null packets, which preserves all byte offsets.

    ISO 13818-1 allows a packet to be sent twice, but FFmpeg passes both payloads to the decoder.
    """

    def __init__(self, file: Any, is_enabled: bool | None) -> None:
        """`is_enabled` says whether `file` is a transport stream. If it is None, the first bytes decide."""
        self.is_enabled = is_enabled
        self._file = file
        self._reset()

    def _reset(self) -> None:
        self._buffer = bytearray()  # read from the file, and not yet returned
        self._filtered_bytes = 0  # at the start of `_buffer`; the rest is an incomplete packet
        self._packet_size = 0
        self._last_packets = np.zeros(_PID_COUNT, _LAST_PACKET_DTYPE)

    def read(self, size: int) -> bytes:
        if self.is_enabled is False and not self._buffer:
            return bytes(self._file.read(size))
        while not self._filtered_bytes:
            data = self._file.read(max(size - len(self._buffer), _TS_PACKET_BYTES))
            self._buffer = self._buffer + data
            if self.is_enabled is None:
                self.is_enabled = bool(_TRANSPORT_STREAM_START.match(data))
            if not data or not self.is_enabled:
                self._filtered_bytes = len(self._buffer)
                break
            self._filtered_bytes, self._packet_size = _nullify_duplicates(
                np.frombuffer(self._buffer, np.uint8), self._packet_size, self._last_packets
            )
        size = min(size, self._filtered_bytes)
        data = bytes(memoryview(self._buffer)[:size])
        self._buffer = self._buffer[size:]
        self._filtered_bytes -= size
        return data

    def seekable(self) -> bool:
        return hasattr(self._file, "seek")  # a live stream has only `read`

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_CUR:
            offset -= len(self._buffer)
        position = int(self._file.seek(offset, whence))
        if position >= 0 and (self.is_enabled or self._buffer):
            self._reset()
        return position

    def tell(self) -> int:
        return int(self._file.tell()) - len(self._buffer)


def is_whole_packet_count(byte_count: int) -> bool:
    """Return whether `byte_count` bytes, from a position that FFmpeg reports, end at a TS packet boundary."""
    if any(byte_count % size == 0 for size in _TS_PACKET_SIZES):
        return True
    # FFmpeg counts parity bytes as the start of the next packet.
    return byte_count % (_TS_PACKET_BYTES + _PARITY_BYTES) == _PARITY_BYTES


def detect_codec_change(packet: av.Packet[Any], codec_name: str) -> str | None:
    """Return the codec of the keyframe `packet` if it is not `codec_name`. FFmpeg reports one codec per stream."""
    if codec_name not in _CODECS_BY_FIRST_BYTE.values():
        return None
    padding, start_code, header = bytes(memoryview(packet)[:_MAX_KEYFRAME_PREFIX_BYTES]).partition(_START_CODE)
    if not start_code or any(padding):
        return None
    detected_name = _CODECS_BY_FIRST_BYTE.get(header[:1])
    return None if detected_name == codec_name else detected_name


@jit_kernel
def _scan_packets(data: ByteArray, data_offset: int, pid_states: Records) -> tuple[int, Indices]:
    """Update `pid_states` (`_PID_STATE_DTYPE`) from `data`, which starts at byte `data_offset` of the file.

    Return the number of bytes scanned, and (n, 3) continuity errors: PID, byte offset and continuity counter.
    """
    errors = np.empty((len(data) // _TS_PACKET_BYTES, 3), np.int64)
    error_count = 0
    index = 0
    packet_size = 0
    while index + _SYNC_PACKET_COUNT * max(_TS_PACKET_SIZES) < len(data):
        if not packet_size or data[index] != _SYNC_BYTE:
            packet_size = _detect_packet_size(data, index)
        if not packet_size:
            index += 1
            continue
        packet = data[index : index + _TS_PACKET_BYTES]
        # FFmpeg counts a packet's extra bytes before it, wherever they are stored.
        offset = data_offset + index - (packet_size - _TS_PACKET_BYTES)
        index += packet_size
        pid = (np.int64(packet[1]) & _PID_HIGH_MASK) << 8 | packet[2]
        if pid == _NULL_PID:
            continue

        state = pid_states[pid]
        flags = packet[3]
        if packet[1] & _TRANSPORT_ERROR_FLAG:  # the receiver could not correct it, so its header is unreliable too
            errors[error_count] = (pid, offset + 1, -1)  # the error is inside the packet, not before it
            error_count += 1
            state.continuity_counter = (state.continuity_counter + 1) & _CONTINUITY_COUNTER_MASK
            continue
        payload_start = np.int64(_HEADER_BYTES)
        if flags & _ADAPTATION_FIELD_FLAG:
            adaptation_bytes = np.int64(packet[_HEADER_BYTES])
            payload_start += 1 + adaptation_bytes
            if adaptation_bytes and packet[_HEADER_BYTES + 1] & _DISCONTINUITY_FLAG:  # the counter may restart
                state.in_sequence_count = 0
        if not flags & _PAYLOAD_FLAG:
            continue
        is_scrambled = flags & _SCRAMBLING_MASK != 0
        state.scrambled_count += is_scrambled
        if state.start_offset < 0 and (
            is_scrambled or (packet[1] & _PAYLOAD_START_FLAG and _is_video_pes_header(packet[payload_start:]))
        ):
            state.start_offset = max(offset, 0)

        counter = np.int64(flags & _CONTINUITY_COUNTER_MASK)
        checksum = np.int64(packet[-_CHECKSUM_BYTES:].sum())
        is_duplicate = counter == state.continuity_counter and checksum == state.checksum  # allowed by the standard
        if counter == (state.continuity_counter + 1) & _CONTINUITY_COUNTER_MASK:
            state.in_sequence_count += 1
        elif not is_duplicate:
            if state.in_sequence_count >= _MIN_IN_SEQUENCE_COUNT:
                errors[error_count] = (pid, offset, counter)
                error_count += 1
            state.in_sequence_count = 0
        state.continuity_counter = counter
        state.checksum = checksum
    return index, errors[:error_count]


@jit_kernel
def _nullify_duplicates(data: ByteArray, packet_size: int, last_packets: Records) -> tuple[int, int]:
    """Set the PID of each duplicate in `data` to the null PID, and update `last_packets` (`_LAST_PACKET_DTYPE`).

    Return the number of bytes processed, and the new `packet_size`, which is 0 while the boundaries are unknown.
    """
    index = 0
    while index + packet_size <= len(data):
        if not packet_size or data[index] != _SYNC_BYTE:
            if index + _SYNC_PACKET_COUNT * max(_TS_PACKET_SIZES) >= len(data):
                return index, 0
            packet_size = _detect_packet_size(data, index)
        if not packet_size:
            index += 1
            continue
        packet = data[index : index + _TS_PACKET_BYTES]
        index += packet_size
        pid = (np.int64(packet[1]) & _PID_HIGH_MASK) << 8 | packet[2]
        if pid == _NULL_PID or not packet[3] & _PAYLOAD_FLAG:
            continue
        last = last_packets[pid]
        last_data = last.data
        has_same_counter = last_data[0] == _SYNC_BYTE and (last_data[3] ^ packet[3]) & _CONTINUITY_COUNTER_MASK == 0
        if has_same_counter and not last.has_constant_counter:
            start = _PCR_END_OFFSET if packet[3] & _ADAPTATION_FIELD_FLAG else _HEADER_BYTES
            if (packet[start:] == last_data[start:]).all():
                packet[1] = _PID_HIGH_MASK
                packet[2] = _NULL_PID & 0xFF
                continue
        last.has_constant_counter = has_same_counter
        for i in range(_TS_PACKET_BYTES):
            last_data[i] = packet[i]
    return index, packet_size


@jit_helper
def _detect_packet_size(data: ByteArray, index: int) -> int:
    """Return the size in bytes of the TS packets that start at `data[index]`, or 0 if none starts there."""
    if data[index] != _SYNC_BYTE:
        return 0
    for size in _TS_PACKET_SIZES:
        if (data[index : index + _SYNC_PACKET_COUNT * size + 1 : size] == _SYNC_BYTE).all():
            return size
    return 0


@jit_helper
def _is_video_pes_header(payload: ByteArray) -> bool:
    """Return whether `payload` starts with a start code and a video stream ID."""
    if len(payload) <= 3:
        return False
    has_start_code = payload[0] == 0 and payload[1] == 0 and payload[2] == 1
    return bool(has_start_code and payload[3] >> 4 == _VIDEO_STREAM_ID_PREFIX)
