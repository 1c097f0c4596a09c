"""Checksums of a file's video and audio packets, which stay the same when only its container changes."""

import zlib
from collections.abc import Mapping
from typing import Any

import av
from av.container import InputContainer

from facetracks.transforms.core.content_digest import Relation, StreamChecksum
from facetracks.transforms.video.container import demux_packets, open_container


class PacketHasher:
    """Computes a `StreamChecksum` for each stream, over at most its number of packets in `packet_limits`."""

    def __init__(self, container: InputContainer, packet_limits: Mapping[int, int] | None = None) -> None:
        streams = (*container.streams.video, *container.streams.audio)
        # The last three fields of `StreamChecksum`. A plain tuple is several times faster to create.
        self._states = {stream.index: (0, 0, 0) for stream in streams}
        self._packet_limits = packet_limits or {}
        self.has_more_packets = False  # than the limits

    def add_packet(self, packet: av.Packet[Any]) -> None:
        index = packet.stream_index
        if index in self._states:
            packet_count, _, checksum = self._states[index]
            if packet_count == self._packet_limits.get(index):
                self.has_more_packets = True
            else:
                self._states[index] = packet_count + 1, checksum, zlib.crc32(packet, checksum)

    def get_checksums(self) -> tuple[StreamChecksum, ...]:
        return tuple(StreamChecksum(index, *state) for index, state in self._states.items())


def compare_packets(path: str, stored: tuple[StreamChecksum, ...]) -> Relation:
    """Return "edited" if `path` has exactly the packets of `stored`, and "extended" if it has more after them."""
    try:
        with open_container(path) as container:
            hasher = PacketHasher(container, {stream.stream_index: stream.packet_count for stream in stored})
            for packet in filter(None, demux_packets(container)):
                hasher.add_packet(packet)
    except Exception:  # whatever an unreadable file raises, it is not known to be that recording
        return "different"
    checksums = hasher.get_checksums()
    if not hasher.has_more_packets:
        return "edited" if checksums == stored else "different"
    # The last stored packet of a stream may have been incomplete.
    has_same_start = [stream[:-1] for stream in checksums] == [stream[:-1] for stream in stored]
    return "extended" if has_same_start and stored[0].packet_count > 1 else "different"
