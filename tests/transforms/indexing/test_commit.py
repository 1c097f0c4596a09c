"""Faults during scoring and commits, injected in this process."""

import errno
import gc
import itertools
import os
import pickle
import shutil
from pathlib import Path

import pytest

import facetracks
from facetracks import SCHEMAS
from facetracks.transforms.indexing import scoring
from tests.support.commands import commit_runs, get_frame_ranges, read_tables, run_steps, score_in_process
from tests.support.faults import kill_before_disk_change

SETTINGS = facetracks.Settings(chunk_seconds=1)
CHUNK_COUNT = 8


@pytest.fixture(scope="module")
def expected_tables(sample_video, tmp_path_factory):
    index_directory = tmp_path_factory.mktemp("expected")
    facetracks.index(sample_video, index_directory, SETTINGS)
    return read_tables(index_directory)


@pytest.fixture
def analyzed_chunks(monkeypatch):
    """The indices of the chunks that are analyzed. Each result is computed once and then reused, to save time."""
    indices = []
    results = {}
    analyze_chunk = scoring.analyze_chunk

    def analyze_once(chunk, settings, user_code):
        indices.append(chunk.index)
        if (chunk, settings) not in results:
            results[chunk, settings] = analyze_chunk(chunk, settings, user_code)
        return results[chunk, settings]

    monkeypatch.setattr(scoring, "analyze_chunk", analyze_once)
    return indices


def query_tracks(index_directory):
    tracks = facetracks.Index(index_directory).table("tracks")
    return tracks.select(SCHEMAS["tracks"].names).cast(SCHEMAS["tracks"]).sort_by("track_id").to_pylist()


@pytest.mark.parametrize("has_older_rows", [False, True])
def test_kill_before_any_disk_change_is_recovered(
    sample_video, expected_tables, analyzed_chunks, tmp_path, has_older_rows
):
    initial_directory = tmp_path / "initial"
    initial_directory.mkdir()
    if has_older_rows:
        run_steps(sample_video, initial_directory, facetracks.Settings(min_face=0.3))

    for change_index in itertools.count():
        directory = shutil.copytree(initial_directory, tmp_path / str(change_index))
        analyzed_chunks.clear()
        with kill_before_disk_change(change_index):
            run_steps(sample_video, directory, SETTINGS)
            break
        if has_older_rows:
            assert query_tracks(directory) in (query_tracks(initial_directory), expected_tables["tracks"])

        run_steps(sample_video, directory, SETTINGS)

        assert read_tables(directory) == expected_tables
        assert len(analyzed_chunks) <= CHUNK_COUNT + 1
    assert change_index > 30


@pytest.mark.parametrize("write_count", [0, 3, 8, 9, 10, 11])
def test_full_disk_loses_and_repeats_nothing(sample_video, expected_tables, analyzed_chunks, tmp_path, write_count):
    write_counter = itertools.count()

    def fail_when_full(file_descriptor):
        if next(write_counter) >= write_count:
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fail_when_full)
        with pytest.raises(OSError, match="No space left"):
            run_steps(sample_video, tmp_path, SETTINGS)
    assert list(tmp_path.glob("videos/*")) == list(tmp_path.rglob("*.part")) == []

    run_steps(sample_video, tmp_path, SETTINGS)

    assert read_tables(tmp_path) == expected_tables
    assert len(analyzed_chunks) == CHUNK_COUNT + (write_count < CHUNK_COUNT)


def test_truncated_checkpoints_and_deleted_tables_are_rebuilt(sample_video, expected_tables, tmp_path):
    score_in_process(sample_video, tmp_path, SETTINGS)
    for length, path in zip((0, 50, 5000), tmp_path.glob("_work/*/*.npz")):
        os.truncate(path, length)

    run_steps(sample_video, tmp_path, SETTINGS)
    assert read_tables(tmp_path) == expected_tables

    shutil.rmtree(tmp_path / "faces")
    run_steps(sample_video, tmp_path, SETTINGS)
    assert read_tables(tmp_path) == expected_tables


def test_unreadable_chunk_leaves_a_gap_and_is_retried(sample_video, expected_tables, tmp_path, monkeypatch):
    analyze_chunk = scoring.analyze_chunk

    def fail_second_chunk(chunk, *arguments):
        if chunk.index == 1:
            raise OSError(errno.EIO, "Input/output error")
        return analyze_chunk(chunk, *arguments)

    monkeypatch.setattr(scoring, "analyze_chunk", fail_second_chunk)

    run_steps(sample_video, tmp_path, SETTINGS)

    tables = read_tables(tmp_path)
    (video,) = tables["videos"]
    assert (video["status"], video["frames"]) == ("partial", 200)
    assert video["error"] == "damaged at 1.0 to 2.0 s (25 frames); Input/output error"
    assert get_frame_ranges(tables["tracks"])[-2:] == get_frame_ranges(expected_tables["tracks"])[-2:]
    assert facetracks.index(sample_video, tmp_path, SETTINGS).ok
    assert read_tables(tmp_path) == expected_tables


def test_repeated_commit_after_checkpoints_are_deleted_keeps_rows(sample_video, expected_tables, tmp_path):
    video = shutil.copy2(sample_video, tmp_path)
    runs = score_in_process(video, tmp_path / "index", SETTINGS)
    commit_runs(runs)
    expected = read_tables(tmp_path / "index")
    os.unlink(video)

    assert commit_runs(runs).error is None
    assert read_tables(tmp_path / "index") == expected
    assert expected["faces"] == expected_tables["faces"]


def truncate_file(path):
    os.truncate(path, 50_000)


def replace_with_larger_file(path):
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[:50_000] + bytes(10_000) + data[60_000:] + bytes(100))


@pytest.mark.parametrize("fault", [os.unlink, truncate_file, replace_with_larger_file])
def test_source_that_is_lost_in_mid_job_keeps_rows(sample_video, tmp_path, monkeypatch, fault):
    video = shutil.copy(sample_video, tmp_path)
    run_steps(video, tmp_path / "index", facetracks.Settings(min_face=0.3))
    expected = read_tables(tmp_path / "index")
    analyze_chunk = scoring.analyze_chunk

    def lose_source(chunk, *arguments):
        if chunk.index == 3:
            fault(video)
        return analyze_chunk(chunk, *arguments)

    monkeypatch.setattr(scoring, "analyze_chunk", lose_source)

    result = run_steps(video, tmp_path / "index", SETTINGS)

    assert result.error.endswith("its rows from an earlier run are kept")
    assert read_tables(tmp_path / "index") == expected


def test_scored_run_is_a_small_descriptor(sample_video, tmp_path):
    runs = score_in_process(sample_video, tmp_path, facetracks.Settings())

    assert pickle.loads(pickle.dumps(runs)) == runs
    assert max(len(pickle.dumps(run)) for run in runs) < 4000


def test_indexing_leaves_no_instances_in_reference_cycles(sample_video, tmp_path):
    """Workers rarely collect garbage, so the buffers in such cycles would accumulate."""
    run_steps(sample_video, tmp_path / "first", SETTINGS)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        run_steps(sample_video, tmp_path / "second", SETTINGS)
        gc.collect()
    finally:
        gc.set_debug(0)
    garbage_types = {type(item) for item in gc.garbage}
    gc.garbage.clear()

    assert [item for item in garbage_types if item.__module__.startswith(("facetracks.", "av."))] == []
