import pytest

import facetracks
from facetracks.transforms.tables import catalog
from facetracks.transforms.tables.index_directory import IndexDirectory


def test_job_without_work_takes_totals_from_cache(short_recordings, tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "_MIN_READS_TO_CACHE", 1)
    monkeypatch.setattr(catalog, "_TIME_RESOLUTION_SECONDS", -1)
    video_path = tmp_path / "a.ts"
    video_path.write_bytes(short_recordings[14])
    video_path.with_suffix(".srt").write_text("This is not a cue.")
    first = facetracks.index(video_path, tmp_path / "index", processes=1)
    monkeypatch.setattr(IndexDirectory, "_read_videos", lambda *_: pytest.fail("read a file of `videos`"))

    second = facetracks.index(video_path, tmp_path / "index", processes=1)

    assert (second.skipped_videos, second.skipped_tracks, second.skipped_seconds) == (1, 1, pytest.approx(14 / 25))
    assert len(second.partial) == 1
    assert second.partial == first.partial
