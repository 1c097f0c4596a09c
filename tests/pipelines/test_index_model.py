"""Applies random sequences of operations to an archive, and compares its index with a model after each."""

import json
import os
import random
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

import facetracks
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.stored_settings import resolve_settings
from tests.support.commands import run_steps
from tests.support.faults import kill_before_disk_change

MIN_FACES = (0.15, 0.2)
STEP_COUNT = 30


@dataclass
class ModelVideo:
    min_face: float
    video_id: str | None = None  # None until it has been observed


class Archive:
    """A directory of videos, its index, and the model of both. The model knows a recording by its frame count."""

    def __init__(self, directory, recordings, seed):
        self.random = random.Random(seed)
        self.recordings = recordings
        self.source_directory = directory / "sources"
        self.source_directory.mkdir()
        self.index_directory = directory / "index"
        self.intact_files = {}  # recordings by path
        self.truncated_files = {}
        self.indexed_paths = set()  # of the intact files that the index is known to have
        self.videos = {}  # by recording
        self.default_min_face = facetracks.Settings.min_face
        self.clock = 1_700_000_000

    def add_file(self):
        self._write_file(self._create_path(), self.random.choice(list(self.recordings)))

    def overwrite_file(self):
        self._write_file(self._choose_file(), self.random.choice(list(self.recordings)))

    def copy_file(self):
        self._write_file(self._create_path(), self.intact_files[self._choose_file()])

    def move_file(self):
        old_path, new_path = self._choose_file(), self._create_path()
        shutil.move(old_path, new_path)
        self.intact_files[new_path] = self.intact_files.pop(old_path)
        self.indexed_paths.discard(old_path)

    def touch_file(self):
        self._set_new_time(self._choose_file())

    def delete_file(self):
        path = self._choose_file()
        path.unlink()
        del self.intact_files[path]
        self.indexed_paths.discard(path)

    def truncate_file(self):
        if self.indexed_paths:
            path = self.random.choice(sorted(self.indexed_paths))
            os.truncate(path, int(path.stat().st_size * self.random.choice([0, 0.5, 0.9])))
            self.truncated_files[path] = self.intact_files.pop(path)
            self.indexed_paths.remove(path)

    def restore_files(self):
        while self.truncated_files:
            self._write_file(*self.truncated_files.popitem())

    def run_index(self, min_face=None):
        summary = facetracks.index(
            self.source_directory, self.index_directory, min_face and {"min_face": min_face}, processes=1
        )

        assert {Path(path) for path, _ in summary.failed} == self.truncated_files.keys()
        assert summary.videos == len(set(self.intact_files.values()))
        self.default_min_face = min_face or self.default_min_face
        for recording in self.intact_files.values():
            video = self.videos.setdefault(recording, ModelVideo(self.default_min_face))
            video.min_face = min_face or video.min_face
        self.indexed_paths = set(self.intact_files)
        for recording, row in self._read_videos().items():
            if recording in self.intact_files.values():
                assert self.intact_files[Path(row["path"])] == recording

    def change_setting(self):
        self.run_index(self.random.choice(MIN_FACES))

    def kill_index(self):
        path, min_face = self._choose_file(), self.random.choice(MIN_FACES)
        with kill_before_disk_change(self.random.randrange(22)):
            run_steps(path, self.index_directory, facetracks.Settings(min_face=min_face))

        recording = self.intact_files[path]
        row = self._read_videos().get(recording)
        if row and json.loads(row["settings"])["min_face"] == min_face:  # the kill came after the commit
            self.videos.setdefault(recording, ModelVideo(min_face)).min_face = min_face
        stored_min_face = resolve_settings(IndexDirectory(str(self.index_directory)), None).min_face
        assert stored_min_face in (min_face, self.default_min_face)
        self.default_min_face = stored_min_face

    def remove_video(self, change_index=-1):
        self.restore_files()  # without its recording, a truncated file is a new one
        if self.videos:
            recording = self.random.choice(sorted(self.videos))
            with kill_before_disk_change(change_index):
                facetracks.remove(self.index_directory, self.videos[recording].video_id)
            if change_index < 0 or recording not in self._read_videos():
                del self.videos[recording]
                self.indexed_paths -= {path for path in self.intact_files if self.intact_files[path] == recording}

    def kill_remove(self):
        self.remove_video(self.random.randrange(8))

    def compare_with_model(self):
        rows = self._read_videos()
        assert rows.keys() == self.videos.keys()
        for recording, row in rows.items():
            video = self.videos[recording]
            video.video_id = video.video_id or row["video_id"]
            assert (row["video_id"], row["status"]) == (video.video_id, "ok")
            assert json.loads(row["settings"])["min_face"] == video.min_face
        face_counts = Counter(facetracks.Index(self.index_directory).table("faces")["video_id"].to_pylist())
        assert face_counts == {video.video_id: recording for recording, video in self.videos.items()}

    def _read_videos(self):
        rows = facetracks.Index(self.index_directory).sql("SELECT video_id, path, status, frames, settings FROM videos")
        rows_by_recording = {row["frames"]: row for row in rows.to_pylist()}
        assert len(rows_by_recording) == len(rows)
        return rows_by_recording

    def _choose_file(self):
        return self.random.choice(sorted(self.intact_files))

    def _create_path(self):
        return self.source_directory / f"{self.random.getrandbits(32):08x}.ts"

    def _write_file(self, path, recording):
        path.write_bytes(self.recordings[recording])
        self._set_new_time(path)
        self.intact_files[path] = recording
        self.indexed_paths.discard(path)

    def _set_new_time(self, path):
        self.clock += 1
        os.utime(path, (self.clock, self.clock))


OPERATION_WEIGHTS = {
    Archive.add_file: 2,
    Archive.overwrite_file: 1,
    Archive.copy_file: 2,
    Archive.move_file: 2,
    Archive.touch_file: 1,
    Archive.delete_file: 1,
    Archive.truncate_file: 2,
    Archive.restore_files: 1,
    Archive.run_index: 5,
    Archive.change_setting: 1,
    Archive.kill_index: 2,
    Archive.remove_video: 1,
    Archive.kill_remove: 1,
}


@pytest.mark.parametrize("seed", range(3))
def test_index_matches_model_after_each_operation(short_recordings, shared_pool, tmp_path, seed):
    archive = Archive(tmp_path, short_recordings, seed)
    archive.add_file()
    archive.run_index()
    archive.compare_with_model()

    for operation in archive.random.choices(list(OPERATION_WEIGHTS), OPERATION_WEIGHTS.values(), k=STEP_COUNT):
        if not archive.intact_files:
            archive.add_file()
        print(operation.__name__)  # pytest shows the sequence on a failure
        operation(archive)
        archive.compare_with_model()
