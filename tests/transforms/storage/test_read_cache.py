import io
import random

import pytest

from facetracks import Settings
from facetracks.transforms import storage
from facetracks.transforms.core.source_file import SourceFile
from facetracks.transforms.indexing import steps
from facetracks.transforms.indexing.elements import ScoredRun
from facetracks.transforms.indexing.scoring import load_result
from facetracks.transforms.indexing.task import ChunkTask
from facetracks.transforms.storage import read_cache
from tests.support.synthetic_speech import write_speaker_video

DATA = random.Random(0).randbytes(3_000_000)


def read_range(start, size):
    with storage.open_file("s3://news/a") as file:
        file.seek(start)
        return file.read(size)


def test_second_pass_sends_no_request(mock_s3):
    mock_s3.objects["a"] = DATA

    with storage.cache_reads():
        results = [read_range(1_000_001, 1_500_000) for _ in range(2)]

    assert results == [DATA[1_000_001:2_500_001]] * 2
    assert mock_s3.requests == [("HEAD", "a"), ("GET", "a")]


@pytest.mark.parametrize("max_bytes", [0, 1_000_000, 10_000_000])
def test_cached_files_read_like_local_ones(mock_s3, monkeypatch, max_bytes):
    mock_s3.objects["a"] = DATA
    monkeypatch.setattr(read_cache, "_MAX_CACHED_BYTES", max_bytes)
    generator = random.Random(1)

    with storage.cache_reads():
        pairs = [(storage.open_file("s3://news/a"), io.BytesIO(DATA)) for _ in range(2)]
        for _ in range(60):
            file, expected_file = generator.choice(pairs)
            offset = generator.randrange(len(DATA))
            seek_arguments = generator.choice([(offset,), (offset, io.SEEK_CUR), (-offset, io.SEEK_END)])
            size = generator.choice([1, 1000, 700_000])
            assert file.seek(*seek_arguments) == expected_file.seek(*seek_arguments)
            assert file.read(size) == expected_file.read(size)


def test_cache_is_discarded_on_exit(mock_s3):
    for data in b"old", b"new":
        mock_s3.objects["a"] = data
        with storage.cache_reads():
            assert read_range(0, 10) == data


def test_chunk_downloads_video_and_audio_together(mock_s3, tmp_path):
    mock_s3.objects["a.mp4"] = write_speaker_video(tmp_path / "a.mp4", 2).read_bytes()
    task, *_ = steps.plan_file(ChunkTask(SourceFile.from_path("s3://news/a.mp4", Settings()), None))
    mock_s3.requests.clear()

    run, _ = steps.score_run(ScoredRun(task))

    assert len(load_result(run)[0].observations.audio_features)
    assert mock_s3.requests.count(("HEAD", "a.mp4")) == 2  # to open it, and to verify that it is unchanged
