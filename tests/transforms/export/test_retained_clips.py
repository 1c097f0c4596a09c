"""A corpus keeps the clips of a video that fails, and follows one that is moved or removed."""

import os
import resource
import shutil

import pytest

import facetracks
from facetracks import ExportOptions
from facetracks.pipelines import export
from facetracks.transforms.core.errors import UsageError
from tests.support.commands import run_command
from tests.support.corpora import export_clips, read_clip_frames
from tests.support.loaders import load_av_hubert_manifest
from tests.support.synthetic_speech import write_speaker_video
from tests.support.versions import build_version, commit_files, remove_source, update_video_row


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    facetracks.index(write_speaker_video(directory / "talk.mp4", 3), directory / "index")
    return directory


@pytest.fixture
def clip(original_directory, tmp_path):
    """The only clip in `tmp_path / "corpus"`, which is exported from `tmp_path / "index"` and `talk.mp4`."""
    shutil.copytree(original_directory, tmp_path, dirs_exist_ok=True)
    (marker_path,) = tmp_path.glob("index/videos/*")
    update_video_row(tmp_path / "index", marker_path.stem, path=str(tmp_path / "talk.mp4"))
    (clip,) = export_clips(tmp_path / "index", tmp_path / "corpus")
    return clip


def export_again(directory, **options):
    return facetracks.export(directory / "index", directory / "corpus", ExportOptions("av-hubert", **options))


def assert_corpus_has_only(directory, clip):
    corpus = directory / "corpus"
    ((clip_id, _, _, frame_count),) = load_av_hubert_manifest(corpus / "untranscribed/train.tsv")
    assert (clip_id, frame_count) == (clip["clip_id"], clip["frames"])
    assert list(corpus.glob("video/*/*")) == [corpus / clip["video_file"]]
    assert len(read_clip_frames(corpus / clip["video_file"])) == clip["frames"]


def test_failed_index_row_keeps_clips_and_is_reported(clip, tmp_path):
    update_video_row(tmp_path / "index", clip["video_id"], status="failed", frames=0, track_count=0)

    for _ in range(2):
        ((_, message),) = export_again(tmp_path).failed
        assert "could not be indexed" in message
        assert_corpus_has_only(tmp_path, clip)


def test_unreadable_source_keeps_clips_until_it_is_restored(clip, original_directory, tmp_path):
    source = tmp_path / "talk.mp4"
    status = source.stat()
    source.write_bytes(bytes(status.st_size))
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))

    assert not export_again(tmp_path, max_seconds=2).ok
    assert_corpus_has_only(tmp_path, clip)

    shutil.copy2(original_directory / "talk.mp4", source)
    clips = export_clips(tmp_path / "index", tmp_path / "corpus", max_seconds=2)
    frame_counts = [len(read_clip_frames(path)) for path in sorted(tmp_path.glob("corpus/video/*/*"))]
    assert frame_counts == [new_clip["frames"] for new_clip in clips]


def test_commit_after_planning_fails_batch_and_keeps_clips(clip, tmp_path, monkeypatch):
    extract_batches = export._extract_batches

    def commit_and_extract(*arguments):
        update_video_row(tmp_path / "index", clip["video_id"], fingerprint="new")
        extract_batches(*arguments)

    monkeypatch.setattr(export, "_extract_batches", commit_and_extract)

    ((_, message),) = export_again(tmp_path, max_seconds=2).failed

    assert "was replaced or removed by another job" in message
    assert_corpus_has_only(tmp_path, clip)


def test_renamed_source_leaves_no_orphaned_clip(clip, tmp_path):
    new_path = (tmp_path / "talk.mp4").rename(tmp_path / "renamed.mp4")
    update_video_row(tmp_path / "index", clip["video_id"], path=str(new_path))

    (new_clip,) = export_clips(tmp_path / "index", tmp_path / "corpus")

    assert new_clip["clip_id"].startswith("renamed-")
    assert_corpus_has_only(tmp_path, new_clip)


def test_video_that_replaced_another_at_same_path_replaces_clips(clip, tmp_path):
    commit_files(tmp_path / "index", {}, clip["video_id"])  # as indexing deletes a partial copy
    facetracks.index(write_speaker_video(tmp_path / "talk.mp4", 3, seed=1), tmp_path / "index")

    (new_clip,) = export_clips(tmp_path / "index", tmp_path / "corpus")

    assert_corpus_has_only(tmp_path, new_clip)


def test_removed_video_is_deleted_but_other_index_is_rejected(clip, tmp_path):
    commit_files(tmp_path / "other", build_version(1))
    with pytest.raises(UsageError, match="not in the index"):
        export_clips(tmp_path / "other", tmp_path / "corpus")
    remove_source(tmp_path / "index", clip["video_id"])

    assert export_clips(tmp_path / "index", tmp_path / "corpus") == []

    assert [path for path in tmp_path.glob("corpus/**/*") if path.suffix in (".mp4", ".wav", ".png")] == []
    assert not (tmp_path / "corpus/untranscribed").exists()


@pytest.mark.parametrize("format", ["av-hubert", "overlay", "csv"])
def test_write_error_is_reported_in_one_line(original_directory, tmp_path, format):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    arguments = "export", original_directory / "index", "--format", format, "--output", tmp_path
    process = run_command(*arguments, preexec_fn=limit_file_size)

    assert (process.returncode, len(process.stderr.splitlines())) == (1, 1)
    assert str(tmp_path) in process.stderr
    assert "File too large" in process.stderr
