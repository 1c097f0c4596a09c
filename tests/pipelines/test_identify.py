import pyarrow.dataset as ds
import pytest

import facetracks
from facetracks import UsageError
from facetracks.transforms.tables.index_directory import IndexDirectory
from tests.support.identities import Track, get_video_id, list_in_sequence, read_by_video, write_video_rows
from tests.test_release_compatibility import copy_release_index

pytestmark = pytest.mark.usefixtures("shared_pool")


def test_identify_reports_damaged_video_and_writes_others(tmp_path, pattern_embedder):
    for number in (1, 2):
        write_video_rows(tmp_path, number, list_in_sequence("a", "b", "a", ""))
    write_video_rows(tmp_path, 3, [])
    (tmp_path / "thumbnails" / f"{get_video_id(2)}-0000.parquet").write_bytes(b"PAR1")
    fractions = []

    result = facetracks.identify(tmp_path, embedder=pattern_embedder, processes=1, progress=fractions.append)

    assert (result.track_count, result.unidentified_track_count, result.new_identity_count) == (4, 1, 2)
    ((path, error),) = result.failed
    assert path == "/archive/2.mp4"
    assert error.startswith(f"thumbnails/{get_video_id(2)}-0000.parquet is damaged")
    assert max(fractions) == 1


def test_identify_adds_videos_in_object_store(mock_s3, pattern_embedder):
    url = "s3://news/index"
    options = {"processes": 1, "beam_arguments": mock_s3.arguments}
    write_video_rows(url, 1, list_in_sequence("a", "b", "a"))
    facetracks.identify(url, embedder=pattern_embedder, **options)
    facetracks.label(url, 2, name="Guest", beam_arguments=mock_s3.arguments)
    write_video_rows(url, 2, [Track("b")])
    mock_s3.requests.clear()

    result = facetracks.identify(url, **options)

    assert (result.identity_count, result.new_identity_count) == (2, 0)
    assert not any(f"thumbnails/{get_video_id(1)}" in key for _, key in mock_s3.requests)
    assert read_by_video(url, "person_name") == {1: [None, "Guest", None], 2: ["Guest"]}
    facetracks.remove_embeddings(url, beam_arguments=mock_s3.arguments)
    assert not any(key.startswith(("index/embeddings", "index/_search")) for key in mock_s3.objects)


def test_identify_reads_index_of_release_without_sources_and_then_has_nothing_to_do(tmp_path):
    source_directory, index_directory = copy_release_index(tmp_path)
    (source_directory / "talk.mp4").unlink()

    result = facetracks.identify(index_directory, processes=1)

    assert result.ok
    assert result.identity_count
    assert (
        ds.dataset(index_directory / "identities").count_rows() == ds.dataset(index_directory / "tracks").count_rows()
    )
    modification_time = (index_directory / "_search" / "tracks.arrow").stat().st_mtime_ns
    assert facetracks.identify(index_directory).new_identity_count == 0
    assert (index_directory / "_search" / "tracks.arrow").stat().st_mtime_ns == modification_time


def test_identify_rejects_unusable_embedder_before_writing(tmp_path):
    write_video_rows(tmp_path, 1, [Track("a")])

    with pytest.raises(UsageError, match="not an ONNX model"):
        facetracks.identify(tmp_path, embedder=IndexDirectory(str(tmp_path)).get_videos_path(get_video_id(1)))

    assert not (tmp_path / "_models").exists()
