"""Find a file's video streams, and the keyframes that divide them into chunks, in one pass over its packets."""

import itertools
import math
import sys
from bisect import bisect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.frame import PictureType
from av.video.stream import VideoStream

from facetracks.transforms.captions.embedded import SubtitleStreamReader, warn_about_teletext
from facetracks.transforms.video.container import (
    UnreadableVideoError,
    configure_decoder,
    demux_packets,
    get_packet_timestamp,
    get_video_streams,
    open_container,
)
from facetracks.transforms.video.error_detection import DemuxErrorDetector
from facetracks.transforms.video.frame_timeline import FrameTimeline
from facetracks.transforms.video.mpegts import TransportStreamScanner, detect_codec_change
from facetracks.transforms.video.packet_checksums import PacketHasher
from facetracks.transforms.video.probe import (
    add_frame_properties,
    build_id_suffix,
    get_program,
    read_stream_metadata,
    try_decode,
)
from facetracks.transforms.video.stream_info import BYTE_STREAM_FORMATS, Chunk, Keyframe, VideoStreamInfo

_SCRAMBLED_ERROR = "the video is scrambled"
_AVI_GAP_ERROR = "data is missing, and AVI has no timestamps, so all later times are unreliable"
_KEYFRAME_RETRY_FRACTION = 0.25  # of the chunk length, after a keyframe that cannot start a chunk


def plan_chunks(
    path: str, chunk_seconds: float, on_other_packet: Callable[[av.Packet[Any]], None] | None = None
) -> list[Chunk]:
    """Return the chunks of every video stream of a file, in order. They depend only on the file and `chunk_seconds`.

    `on_other_packet` is called with each packet of the other streams.
    """
    scanner = TransportStreamScanner()
    with open_container(path, on_read=scanner.add_bytes) as container:
        is_transport_stream = container.format.name == "mpegts"
        scanner.is_enabled = is_transport_stream
        streams = _select_streams(container)
        planners = {
            stream.index: _StreamPlanner(
                stream, read_stream_metadata(path, stream, build_id_suffix(stream, streams)), chunk_seconds
            )
            for stream in streams
        }
        error_detector = DemuxErrorDetector(container, streams[0] if streams else None)
        warn_about_teletext(container, path)
        subtitle_reader = SubtitleStreamReader(container)
        hasher = PacketHasher(container)
        has_audio = bool(container.streams.audio)
        if streams or is_transport_stream:
            for packet in filter(None, demux_packets(container)):
                error_detector.add_packet(packet)
                subtitle_reader.add_packet(packet)
                hasher.add_packet(packet)
                if packet.stream_index in planners:
                    planners[packet.stream_index].add_packet(packet)
                elif on_other_packet:
                    on_other_packet(packet)
        subtitles = tuple(subtitle_reader.build_transcripts())
        demux_error = error_detector.format_errors()
        all_planners = list(planners.values())
        for planner in all_planners:
            planner.flush()
            planner.gap_position = error_detector.find_avi_gap(path)
        if is_transport_stream:
            scanner.flush()
            known_pids = [stream.id for stream in container.streams]
            all_planners += _plan_late_streams(path, scanner, all_planners, known_pids, chunk_seconds)
            for planner in all_planners:
                planner.apply_scan_results(scanner, is_only_stream=len(all_planners) == 1)
    _check_decodable(all_planners, has_audio)
    first_chunk, *other_chunks = (chunk for planner in all_planners for chunk in planner.build_chunks(demux_error))
    return [replace(first_chunk, subtitles=subtitles, stream_checksums=hasher.get_checksums()), *other_chunks]


def _select_streams(container: InputContainer) -> list[VideoStream]:
    """Return the streams to index. Outside transport streams, extra ones are other camera angles or previews."""
    streams = get_video_streams(container)
    if streams and container.format.name != "mpegts":
        return [max(streams, key=_rank_stream)]
    return streams


def _rank_stream(stream: VideoStream) -> tuple[bool, bool, int]:
    is_default = bool(stream.disposition & Disposition.default)
    return stream.frames != 1, is_default, stream.cctx.width * stream.cctx.height


def _check_decodable(planners: list[_StreamPlanner], has_audio: bool) -> None:
    if not planners:
        raise UnreadableVideoError("audio only, no video" if has_audio else "no video in the file")
    if not any(planner.is_decodable for planner in planners):
        is_scrambled = any(planner.is_scrambled for planner in planners)
        raise UnreadableVideoError(_SCRAMBLED_ERROR if is_scrambled else "none of its frames can be decoded")


def _plan_late_streams(
    path: str,
    scanner: TransportStreamScanner,
    known_planners: list[_StreamPlanner],
    known_pids: list[int],
    chunk_seconds: float,
) -> list[_StreamPlanner]:
    """Plan the streams that start in mid-file. FFmpeg lists only early ones, so the file is reopened at each other."""
    late_planners: list[_StreamPlanner] = []
    for pid, start_offset in scanner.get_video_start_offsets().items():
        if pid in known_pids:
            continue
        with suppress(UnreadableVideoError), open_container(path, "mpegts", start_offset) as container:
            for stream in [stream for stream in get_video_streams(container) if stream.id == pid]:
                packets = filter(None, demux_packets(container, stream))
                first_packet = next(filter(_is_seekable_keyframe, packets), None)
                if first_packet is None:
                    if not scanner.is_scrambled(pid):
                        continue
                elif any(first_packet.pos in planner.keyframe_offsets for planner in known_planners + late_planners):
                    continue  # a program moved to this PID, and has been read already
                program, _ = get_program(stream)
                stream_info = read_stream_metadata(path, stream, f"-{program or 0}-{pid}")
                stream_info = replace(stream_info, stream_index=len(known_pids) + len(late_planners))
                start = None if first_packet is None else _to_keyframe(first_packet)
                planner = _StreamPlanner(stream, stream_info, chunk_seconds, start)
                for packet in filter(None, itertools.chain([first_packet], packets)):
                    planner.add_packet(packet)
                planner.flush()
                late_planners.append(planner)
    return late_planners


class _StreamPlanner:
    """Divide one stream into chunks. Only the first frame and the keyframes that may start a chunk are decoded."""

    def __init__(
        self, stream: VideoStream, stream_info: VideoStreamInfo, chunk_seconds: float, start: Keyframe | None = None
    ) -> None:
        self.is_decodable = False
        self.is_scrambled = False
        self.gap_position: int | None = None
        self.keyframe_offsets: set[int] = set()
        self._stream = stream
        self._stream_info = stream_info
        self._pid = stream.id
        self._codec_name = stream.cctx.name
        self._timeline = FrameTimeline(stream, stream_info)
        self._chunk_keyframes = [start]
        self._chunk_packet_counts = [0]
        self._packets_per_chunk = chunk_seconds * stream_info.frame_rate
        self._packets_until_split = self._packets_per_chunk
        self._packet_count = 0
        self._byte_count = 0
        self._continuity_error_offsets: list[int] = []

    def add_packet(self, packet: av.Packet[Any]) -> None:
        is_keyframe = _is_seekable_keyframe(packet)
        if is_keyframe:
            self.keyframe_offsets.add(packet.pos or 0)
            self._follow_codec_change(packet)
        starts_chunk = False
        if not self.is_decodable:
            self._probe_first_frame(packet)
        elif is_keyframe and self._packets_until_split < 0.5:  # rounds a fractional chunk length
            starts_chunk = self._try_start_chunk(packet)
        self._timeline.add_packet(packet, self._packet_count, self._codec_name, starts_chunk)
        self._chunk_packet_counts[-1] += 1
        self._packet_count += 1
        self._byte_count += packet.size
        self._packets_until_split -= 1

    def flush(self) -> None:
        """Drain the decoder if it has output no frame yet, as happens with a very short stream."""
        if self._packet_count and not self.is_decodable:
            self._record_first_frame(try_decode(self._stream.cctx, None))

    def apply_scan_results(self, scanner: TransportStreamScanner, is_only_stream: bool) -> None:
        """Record this stream's continuity errors and scrambling. A file's only stream may have moved between PIDs."""
        pids = {self._pid}
        if is_only_stream:
            pids.update(pid for pid in scanner.get_video_start_offsets() if not scanner.is_scrambled(pid))
        self._continuity_error_offsets = sorted(
            offset for pid in pids for offset in scanner.get_continuity_error_offsets(pid, self.keyframe_offsets)
        )
        self.is_scrambled = scanner.is_scrambled(self._pid)
        audio_tracks = tuple(
            replace(
                track,
                is_scrambled=scanner.is_scrambled(track.stream_id),
                # A concatenated segment may reset an audio counter at any offset.
                has_continuity_errors=bool(scanner.get_continuity_error_offsets(track.stream_id, range(sys.maxsize))),
            )
            for track in self._stream_info.audio_tracks
        )
        self._stream_info = replace(self._stream_info, audio_tracks=audio_tracks)

    def build_chunks(self, demux_error: str | None) -> list[Chunk]:
        """Return the chunks. An empty stream has none. An undecodable stream has one, so that it is reported."""
        if not self._packet_count and not self.is_scrambled:
            return []
        stream_info = self._complete_stream_info(demux_error)
        chunk_starts = self._timeline.finish()
        error_offsets = self._continuity_error_offsets
        chunks = []
        for index, (start, end) in enumerate(itertools.pairwise([*self._chunk_keyframes, None])):
            first_error = bisect(error_offsets, start.position if start else 0)
            end_error = bisect(error_offsets, end.position if end else math.inf)
            chunks.append(
                Chunk(
                    stream_info=stream_info,
                    index=index,
                    start=start,
                    end=end,
                    packet_count=self._chunk_packet_counts[index],
                    continuity_error_offsets=tuple(error_offsets[first_error:end_error]),
                    first_frame=chunk_starts[index].first_frame,
                    start_time=chunk_starts[index].start_time,
                    normalizer_state=chunk_starts[index].normalizer_state,
                )
            )
        return chunks

    def _complete_stream_info(self, demux_error: str | None) -> VideoStreamInfo:
        errors = []
        if self.is_scrambled:
            errors.append("parts of the video are scrambled" if self.is_decodable else _SCRAMBLED_ERROR)
        if self.gap_position is not None:
            errors.append(_AVI_GAP_ERROR)
        if demux_error:
            errors.append(demux_error)
        frame_count = max(self._packet_count, 1)
        byte_span = max(self.keyframe_offsets, default=0) - min(self.keyframe_offsets, default=0)
        return replace(
            self._stream_info,
            demux_error="; ".join(errors) or None,
            gap_position=self.gap_position,
            byte_rate=byte_span * self._stream_info.frame_rate / frame_count,
            bits_per_pixel=8 * self._byte_count / frame_count / math.prod(self._stream_info.coded_size),
        )

    def _follow_codec_change(self, keyframe_packet: av.Packet[Any]) -> None:
        """Request a new chunk at once if `keyframe_packet` starts another codec."""
        if self._stream_info.container_format != "mpegts":
            return
        if codec_name := detect_codec_change(keyframe_packet, self._codec_name):
            self._codec_name = codec_name
            self._packets_until_split = 0

    def _probe_first_frame(self, packet: av.Packet[Any]) -> None:
        # A frame inherits its packet's PTS, so the packet index in its place identifies the packet.
        original_pts = packet.pts
        packet.pts = self._packet_count
        self._record_first_frame(try_decode(self._stream.cctx, packet))
        packet.pts = original_pts

    def _record_first_frame(self, frames: list[av.VideoFrame]) -> None:
        if not frames:
            return
        self.is_decodable = True
        self._stream_info = add_frame_properties(self._stream_info, self._stream, frames[0])
        self._timeline.set_first_frame(frames[0].pts or 0)
        self._timeline.is_interlaced = self._stream_info.interlaced

    def _try_start_chunk(self, keyframe_packet: av.Packet[Any]) -> bool:
        """Start a chunk at `keyframe_packet` if it decodes by itself, and return whether it did.

        Some packets that are flagged as keyframes only start an intra refresh, or depend on an earlier header.
        """
        for frame in self._decode_independently(keyframe_packet):
            if frame.pict_type in (PictureType.I, PictureType.NONE) and not frame.is_corrupt:
                self._chunk_keyframes.append(_to_keyframe(keyframe_packet))
                self._chunk_packet_counts.append(0)
                self._packets_until_split = self._packets_per_chunk
                self._timeline.is_interlaced = bool(frame.interlaced_frame)
                return True
        self._packets_until_split = self._packets_per_chunk * _KEYFRAME_RETRY_FRACTION
        return False

    def _decode_independently(self, packet: av.Packet[Any]) -> list[av.VideoFrame]:
        """Decode `packet` with the state that a decoder has after seeking to it."""
        codec: Any = self._stream.cctx
        if self._stream_info.container_format in BYTE_STREAM_FORMATS:
            codec = av.CodecContext.create(self._codec_name, "r")
            configure_decoder(codec)
        codec.flush_buffers()
        return try_decode(codec, packet) or try_decode(codec, None)


def _is_seekable_keyframe(packet: av.Packet[Any]) -> bool:
    return packet.is_keyframe and packet.pos is not None and not packet.is_discard


def _to_keyframe(packet: av.Packet[Any]) -> Keyframe:
    return Keyframe(packet.pos or 0, packet.size, get_packet_timestamp(packet))
