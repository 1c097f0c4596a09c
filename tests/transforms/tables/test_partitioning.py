"""The tables of a long video are written in several partitions."""

import shutil

import pytest

from facetracks.transforms.tables import file_tables, partition_buffer
from tests.support.commands import get_frame_ranges, index_in_process


@pytest.mark.parametrize(
    ("module", "limit_name", "limit"),
    [(file_tables, "PARTITION_SECONDS", (2, 2.4)), (partition_buffer, "PARTITION_FACE_COUNT", 20)],
    ids=["duration", "face count"],
)
def test_partitioned_tables_have_same_rows(sample_video, tmp_path, monkeypatch, module, limit_name, limit):
    path = shutil.copy(sample_video, tmp_path / "copy.mp4")
    index_directory = tmp_path / "copy.mp4.index"
    expected_tables = index_in_process(path, chunk_seconds=1)
    shutil.rmtree(index_directory)
    monkeypatch.setattr(module, limit_name, limit)

    tables = index_in_process(path, chunk_seconds=1)

    assert tables | {"tracks": None} == expected_tables | {"tracks": None}
    assert get_frame_ranges(tables["tracks"]) == get_frame_ranges(expected_tables["tracks"])
    for track, expected_track in zip(tables["tracks"], expected_tables["tracks"], strict=True):
        for column in ("duration", "height", "score"):
            assert track[column] == pytest.approx(expected_track[column], rel=0.03)
    assert len(list((index_directory / "faces").iterdir())) >= 2

    monkeypatch.undo()
    reindexed_tables = index_in_process(path, chunk_seconds=3)

    assert len(reindexed_tables["shots"]) == 3, "the earlier partitions were not replaced"
