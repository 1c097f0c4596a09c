"""The rate of a timecode track may differ from the video's."""

import struct
from fractions import Fraction

import pytest

from facetracks.transforms.video.probe import probe_stream_info
from tests.support.commands import index_in_process
from tests.support.decoding import write_numbered_clip


def write_clip_with_timecode(path, rate):
    def set_timecode(stream):
        stream.container.metadata["timecode"] = "00:00:00:20"

    return write_numbered_clip(path, 4, codec="mpeg2video", rate=rate, setup=set_timecode)


@pytest.mark.parametrize("frame_rate", [50, Fraction(60000, 1001)])
@pytest.mark.parametrize("extension", ["mov", "mxf"])
def test_timecode_rate_is_that_of_timecode_track(tmp_path, extension, frame_rate):
    path = write_clip_with_timecode(tmp_path / f"clip.{extension}", frame_rate)
    assert probe_stream_info(str(path), 0).timecode_rate is None
    data = bytearray(path.read_bytes())
    base = round(frame_rate)
    if extension == "mov":
        offset = data.rindex(b"tmcd") + 24
        struct.pack_into(">IB", data, offset, 2 * int.from_bytes(data[offset : offset + 4]), base // 2)
    else:
        data = data.replace(b"\x15\x02\0\2\0%c" % base, b"\x15\x02\0\2\0%c" % (base // 2))
    path.write_bytes(data)

    (video,) = index_in_process(path)["videos"]

    assert video["timecode"] == "00:00:00:20"
    assert video["timecode_rate"] == pytest.approx(float(frame_rate / 2))
