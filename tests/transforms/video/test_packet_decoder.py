"""The packet decoder that files and live streams share."""

import numpy as np
import pytest

from facetracks.transforms.video.container import demux_packets, get_video_streams, open_container
from facetracks.transforms.video.packet_decoder import PacketDecoder
from facetracks.transforms.video.probe import probe_stream_info
from tests.support.decoding import write_numbered_clip


def decode_packets(path, damaged_index=None):
    """Return each packet's result, then that of flushing, and the packets' byte offsets."""
    with open_container(str(path)) as container:
        (stream,) = get_video_streams(container)
        decoder = PacketDecoder(stream.cctx, probe_stream_info(str(path), stream.index))
        packets = list(demux_packets(container, stream))
        if damaged_index is not None:
            packets[damaged_index].update(b"\xff" * packets[damaged_index].size)
        results = [decoder.decode(packet) for packet in packets]
        return [*results, decoder.flush()], [packet.pos for packet in packets]


def test_packet_decoder_reports_origin_of_reordered_frames(tmp_path):
    path = write_numbered_clip(tmp_path / "clip.mp4", 20, options={"bf": "2", "x264-params": "b-adapt=0"})

    results, positions = decode_packets(path)

    origins = [frame.origin for result in results for frame in result.frames]
    packet_indices = [origin.packet_index for origin in origins]
    assert packet_indices != sorted(packet_indices) == list(range(20))
    assert [origin.position for origin in origins] == [positions[index] for index in packet_indices]
    assert [origin.pts_seconds for origin in origins] == pytest.approx(np.arange(20) / 25)
    assert not any(result.lost_frame_count for result in results)


def test_packet_decoder_counts_error_and_continues(tmp_path):
    path = write_numbered_clip(tmp_path / "clip.mp4", 20, options={"bf": "0"})

    results, _ = decode_packets(path, damaged_index=5)

    assert [result.lost_frame_count for result in results] == [0] * 5 + [1] + [0] * 15
    assert sum(len(result.frames) for result in results) == 19
