import shutil
import traceback

import pytest

from facetracks import Settings
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.live.sources import configure_stream, parse_sources
from facetracks.transforms.live.stream_source import StreamSource
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.stored_settings import remember_settings
from tests.transforms.live.test_stream_state import RELEASE_INDEX_DIRECTORY, RELEASE_STREAM_URL

URL = "http://127.0.0.1/tv?from=http://localhost/a"


def test_parse_sources_separates_directories_and_streams(tmp_path):
    directory = tmp_path / "day=1"

    sources = parse_sources([directory, URL, f"bbc-1.hd={URL}", URL, "s3://news/day=1", directory])

    assert sources.directories == [str(directory), "s3://news/day=1"]
    assert sources.streams == [StreamSource(URL), StreamSource(URL, name="bbc-1.hd")]


@pytest.mark.parametrize(
    ("sources", "expected_message"),
    [
        (["rtsp://127.0.0.1/s3cret"], "rtsp://127.0.0.1: the scheme"),
        (["news=rtsp://127.0.0.1/s3cret"], "rtsp://127.0.0.1: the scheme"),
        (["http://me:s3cret/x@127.0.0.1/tv"], "no valid port"),
        (["http://s3cret:1#x@127.0.0.1/tv"], "program number"),
        (["http://[s3cret]/tv"], "no host"),
        (["my news=http://127.0.0.1/s3cret"], "the name must"),
        (["=http://127.0.0.1/s3cret"], "the name must"),
        ([" http://127.0.0.1/s3cret"], "the name must"),
        (["a=http://127.0.0.1/s3cret/1", "a=http://127.0.0.1/s3cret/2"], "its own name"),
        (["a=udp://127.0.0.1:9?s3cret", "b=udp://127.0.0.1:9"], "the same port"),
    ],
)
def test_parse_sources_rejects_invalid_stream_without_quoting_url(sources, expected_message):
    with pytest.raises(UsageError, match=expected_message) as raised:
        parse_sources(sources)

    assert "s3cret" not in "".join(traceback.format_exception(raised.value))


def test_configure_stream_rejects_unknown_id_and_id_of_file():
    index_path = RELEASE_INDEX_DIRECTORY.with_name("index")
    file_id = next(index_path.glob("videos/*")).stem

    for video_id in (file_id, "0123456789abcdef"):
        with pytest.raises(UsageError, match=f"no stream with the video_id {video_id}"):
            configure_stream(StreamSource(URL, name=video_id), IndexDirectory(str(index_path)), None)


def test_configure_stream_takes_omitted_settings_from_stream_or_else_from_index(tmp_path):
    index_directory = IndexDirectory(str(shutil.copytree(RELEASE_INDEX_DIRECTORY, tmp_path / "index")))
    remember_settings(index_directory, {"min_face": 0.3})

    resumed = configure_stream(StreamSource(RELEASE_STREAM_URL), index_directory, {"min_score": 0.7})
    new = configure_stream(StreamSource(URL), index_directory, {"min_score": 0.7})

    assert resumed.settings == Settings(min_score=0.7)
    assert new.settings == Settings(min_face=0.3, min_score=0.7)
