"""An index whose geometry or frame numbers differ from the decoder's never gives the wrong pixels."""

import pytest

from facetracks.transforms.export.source_decoding import decode_frame_range, probe_source, restore_chunks
from facetracks.transforms.video.container import UnreadableVideoError
from tests.support.commands import index_in_process
from tests.support.decoding import write_numbered_clip
from tests.support.mov_boxes import set_clean_aperture


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = write_numbered_clip(tmp_path_factory.mktemp("source") / "clip.mp4", 75)
    set_clean_aperture(path, 80, 96)
    (row,) = index_in_process(path, chunk_seconds=1)["videos"]
    return row | {"source_modified": row["source_modified"].timestamp() * 1e6}


def test_probe_source_keeps_indexed_geometry(video):
    assert probe_source(video).display_size == (80, 96)
    assert probe_source(video | {"width": 160}).display_size == (160, 96)
    assert "run `facetracks index`" in probe_source(video | {"height": 48})


def test_decode_frame_range_rejects_chunk_with_unindexed_frames(video):
    stream_info = probe_source(video)
    keyframes = [entry | {"frame": entry["frame"] - 5} for entry in video["key_frames"]]
    chunks = restore_chunks(stream_info, keyframes, 0, 70)

    with pytest.raises(UnreadableVideoError, match="run `facetracks index`"):
        list(decode_frame_range(stream_info, chunks, 0, 23))


def test_decode_frame_range_validates_whole_chunk_of_damaged_video(video):
    stream_info = probe_source(video | {"damage": [{"start_time": 0.0, "end_time": 0.0}]})
    shifted_keyframes = [entry | {"frame": entry["frame"] - 1} for entry in video["key_frames"]]

    frames = decode_frame_range(stream_info, restore_chunks(stream_info, video["key_frames"], 0, 75), 2, 5)

    assert [frame.number for frame in frames] == [2, 3, 4]
    with pytest.raises(UnreadableVideoError, match="run `facetracks index`"):
        list(decode_frame_range(stream_info, restore_chunks(stream_info, shifted_keyframes, 0, 74), 2, 5))
