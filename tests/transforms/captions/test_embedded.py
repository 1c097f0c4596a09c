"""Subtitle streams and CEA-608 captions."""

from fractions import Fraction

import av
import pytest

from facetracks.transforms.captions.embedded import warn_about_teletext
from facetracks.transforms.video.container import demux_packets
from tests.support.captions import EXPECTED_CUES, SRT_TEXT, add_odd_parity, get_cues
from tests.support.commands import index_in_process
from tests.support.decoding import write_numbered_clip

ROLL_UP = b"\x14\x25"
CARRIAGE_RETURN = b"\x14\x2d"
PADDING = b"\x80\x80"


def build_caption_sei(byte_pair):
    """Return an H.264 SEI NAL unit that carries one CEA-608 `byte_pair` (ATSC A/53)."""
    payload = b"\xb5\x00\x31GA94\x03\x41\xff\xfc" + byte_pair + b"\xff"
    return b"\0\0\0\1\x06\x04" + bytes([len(payload)]) + payload + b"\x80"


def test_subtitle_stream_is_read(clip, tmp_path):
    srt_path = tmp_path / "text.srt"
    srt_path.write_text(SRT_TEXT)
    path = tmp_path / "subtitled.mkv"
    with av.open(clip) as video, av.open(srt_path) as subtitles, av.open(path, "w") as output:
        output_streams = {source: output.add_stream_from_template(source.streams[0]) for source in (video, subtitles)}
        output_streams[subtitles].metadata["language"] = "fra"
        for source, stream in output_streams.items():
            for packet in demux_packets(source):
                packet.stream = stream
                output.mux(packet)

    tables = index_in_process(path)

    assert get_cues(tables) == EXPECTED_CUES
    assert (tables["captions"][0]["source"], tables["captions"][0]["language"]) == ("stream 1", "fra")


def test_closed_captions_continue_between_chunks(tmp_path):
    lines = ["GOOD EVENING", "HERE IS THE NEWS", "AT TEN"]
    data = add_odd_parity(ROLL_UP + b"".join(CARRIAGE_RETURN + line.encode() for line in lines))
    pairs_by_frame = {3 * index: data[2 * index : 2 * index + 2] for index in range(len(data) // 2)}
    source_path = write_numbered_clip(tmp_path / "plain.h264", 100, options={"bf": "0"})
    path = tmp_path / "clip.ts"
    with av.open(source_path) as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams[0])
        for index, source_packet in enumerate(demux_packets(source)):
            packet = av.Packet(build_caption_sei(pairs_by_frame.get(index, PADDING)) + bytes(source_packet))
            packet.stream = stream
            packet.pts = packet.dts = index
            packet.time_base = Fraction(1, 25)
            packet.is_keyframe = source_packet.is_keyframe
            output.mux(packet)

    rows = index_in_process(path, chunk_seconds=1)["captions"]

    assert [row["text"] for row in rows] == lines
    assert [row["start_time"] for row in rows] == pytest.approx([0.12, 0.96, 2.04], abs=0.15)


def test_teletext_stream_is_reported(clip, tmp_path, caplog):
    path = tmp_path / "teletext.ts"
    with av.open(clip) as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams[0])
        output.add_mux_stream("dvb_teletext")
        for packet in demux_packets(source):
            packet.stream = stream
            output.mux(packet)

    with av.open(path) as container:
        warn_about_teletext(container, "teletext.ts")

    assert "teletext.ts: DVB teletext found in stream 1 and not read" in caplog.text
