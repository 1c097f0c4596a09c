"""Reads the timestamps within HLS segments, which align playlists whose sequence numbers are independent."""

import io
import math
from typing import Any

from facetracks.transforms.live.block import StreamInterruptedError
from facetracks.transforms.live.hls_loader import MediaLoader
from facetracks.transforms.live.hls_playlist import Segment
from facetracks.transforms.video.container import UnreadableVideoError, demux_packets, open_file_object
from facetracks.transforms.video.timestamps import PTS_WRAP_SECONDS

MAX_RELATED_SECONDS = 60  # timestamps that are further apart belong to different timelines
# Packed audio has no timestamps but this ID3 PRIV frame (RFC 8216, section 3.4).
_ID3_TIMESTAMP_OWNER = b"com.apple.streaming.transportStreamTimestamp\0"
_ID3_TIMESTAMP_BYTES = 8
_ID3_TIMESTAMP_RATE = 90_000


def demux_segment(container: Any, data: bytes, media_type: str) -> list[Any]:
    """Return the packets of the first "audio" or "video" stream in `container`, which was opened on `data`."""
    streams = [stream for stream in container.streams if stream.type == media_type and stream.cctx]
    packets: list[Any] = list(filter(None, demux_packets(container, streams[0]))) if streams else []
    packets = [packet for packet in packets if packet.pts is not None]
    if not packets:
        raise UnreadableVideoError(f"a segment has no {media_type}")
    if data.startswith(b"ID3") and container.format.name != "mpegts":
        _, _, frame_data = data.partition(_ID3_TIMESTAMP_OWNER)
        start_seconds = int.from_bytes(frame_data[:_ID3_TIMESTAMP_BYTES]) / _ID3_TIMESTAMP_RATE
        shift = round(start_seconds / packets[0].time_base) - packets[0].pts
        for packet in packets:
            packet.pts = packet.dts = packet.pts + shift
    return packets


def get_pts_seconds(packet: Any) -> float:
    return float(packet.pts * float(packet.time_base))


def subtract_timestamps(seconds: float, reference_seconds: float) -> float:
    """Return `seconds - reference_seconds`, across a wrap of the 33-bit MPEG-TS clock."""
    return math.remainder(seconds - reference_seconds, PTS_WRAP_SECONDS)


def read_start_timestamp(data: bytes, media_type: str) -> float:
    """Return the first timestamp of the segment `data` in seconds, or NaN if it cannot be demuxed."""
    try:
        with open_file_object(io.BytesIO(data)) as container:
            return get_pts_seconds(demux_segment(container, data, media_type)[0])
    except UnreadableVideoError:
        return math.nan


def convert_timestamp(loader: MediaLoader, reference: Segment, pts_seconds: float, media_type: str) -> float | None:
    """Return the seconds from the start of the playlist at `pts_seconds`, by downloading the segment `reference`.

    Return None if that segment is unavailable or on another timeline.
    """
    if reference.is_gap:
        return None
    try:
        reference_seconds = read_start_timestamp(b"".join(loader.download_segment(reference)), media_type)
    except StreamInterruptedError:
        return None
    seconds = reference.start_seconds + subtract_timestamps(pts_seconds, reference_seconds)
    return seconds if -MAX_RELATED_SECONDS < seconds < loader.playlist.duration + MAX_RELATED_SECONDS else None
