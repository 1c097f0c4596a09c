"""Missing data in an AVI file is located, and everything after it counts as damaged."""

import av
import pytest

from tests.support.commands import index_in_process
from tests.support.decoding import write_numbered_clip


@pytest.mark.parametrize("codec", ["mjpeg", "mpeg4", "libx264"])
@pytest.mark.parametrize("loss", ["zeroed", "removed", "whole chunks removed"])
def test_avi_gap_starts_damaged_interval(tmp_path, loss, codec):
    def set_color_range(stream):
        stream.cctx.color_range = 2  # MJPEG requires the full range

    path = write_numbered_clip(tmp_path / "clip.avi", 75, codec=codec, setup=set_color_range)
    with av.open(str(path)) as container:
        offsets = [packet.pos - 8 for packet in container.demux() if packet.size]
    start, end = offsets[30], offsets[50]
    data = path.read_bytes()
    damaged_data = {
        "zeroed": data[:start] + bytes(end - start) + data[end:],
        "removed": data[: start + 12] + data[end - 6 :],
        "whole chunks removed": data[:start] + data[end:],
    }
    path.write_bytes(damaged_data[loss])

    (video,) = index_in_process(path, chunk_seconds=1)["videos"]

    assert video["status"] == "partial"
    assert video["damage"] == [pytest.approx({"start_time": 1.2, "end_time": video["duration"]}, abs=0.2)]


def test_truncated_avi_has_no_damaged_interval(tmp_path):
    path = write_numbered_clip(tmp_path / "clip.avi", 100, codec="mpeg4")
    with av.open(str(path)) as container:
        offsets = [packet.pos - 8 for packet in container.demux() if packet.size]
    path.write_bytes(path.read_bytes()[: offsets[50]])

    (video,) = index_in_process(path)["videos"]

    assert (video["status"], video["damage"]) == ("partial", [])
