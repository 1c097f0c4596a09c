"""The corpus directory: each format's file layout, and the status files that record what has been written."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from facetracks.transforms import storage
from facetracks.transforms.export.clips import Clip
from facetracks.transforms.export.options import ExportOptions

type PathsByBatch = Mapping[str, list[str]]  # output paths, relative to the corpus, by batch name

INCOMPLETE_ERROR = "the runner finished without extracting the clip"
MANIFESTS_STATUS_NAME = "lists"  # the status file that lists the manifests and the contact sheet

_WORK_DIRECTORY = "_work"
_STATUS_DIRECTORY = f"{_WORK_DIRECTORY}/notes"
_STAGING_DIRECTORY = f"{_WORK_DIRECTORY}/staging"


class ClipPaths(NamedTuple):
    video: str
    audio: str


_PATH_TEMPLATES = {
    "auto-avsr": ClipPaths(
        "{dataset}/{dataset}_video_seg16s/{clip_id}.mp4",
        "{dataset}/{dataset}_video_seg16s/{clip_id}.wav",
    ),
    "av-hubert": ClipPaths("video/{clip_id}.mp4", "audio/{clip_id}.wav"),
    "syncnet": ClipPaths("pycrop/{clip_id}.avi", "pycrop/{clip_id}.wav"),
    "lhotse": ClipPaths("video/{clip_id}.mp4", "audio/{clip_id}.wav"),
    "webdataset": ClipPaths("video/{clip_id}.mp4", "audio/{clip_id}.wav"),
}
_LANDMARKS_TEMPLATES = dict.fromkeys(("lhotse", "webdataset"), "landmarks/{clip_id}.npy")


@dataclass(frozen=True)
class Corpus:
    """A corpus directory. Each batch has a JSON status file with its output `files` and its `error`, if any."""

    path: str
    options: ExportOptions

    @property
    def work_directory(self) -> str:
        return self.get_full_path(_WORK_DIRECTORY)

    @property
    def status_directory(self) -> str:
        return self.get_full_path(_STATUS_DIRECTORY)

    def get_full_path(self, relative_path: str) -> str:
        return storage.join_path(self.path, relative_path)

    def get_clip_paths(self, clip: Clip) -> ClipPaths:
        """Return the paths of the files of `clip`, relative to the corpus."""
        return self.format_clip_paths(clip.clip_id)

    def format_clip_paths(self, clip_id: str | None) -> ClipPaths:
        templates = _PATH_TEMPLATES[self.options.format]
        return ClipPaths(*(template.format(dataset=self.options.name, clip_id=clip_id) for template in templates))

    def format_landmarks_path(self, clip_id: str | None) -> str | None:
        """Return the relative path of a clip's landmarks (see `encode_landmarks`), or None if the format has none."""
        template = _LANDMARKS_TEMPLATES.get(self.options.format)
        return template and template.format(clip_id=clip_id)

    def write_file(self, relative_path: str, data: bytes) -> None:
        staging_directory = self.get_full_path(_STAGING_DIRECTORY)
        storage.write_atomically(self.get_full_path(relative_path), data, staging_directory=staging_directory)

    def write_status(
        self, name: str, relative_paths: list[str], error: str | None, covered_clip_ids: Collection[str | None] = ()
    ) -> None:
        status = {"files": relative_paths, "error": error, "covered": list(covered_clip_ids)}
        self.write_file(_get_status_path(name), json.dumps(status).encode())

    def get_batch_error(self, batch_name: str) -> str | None:
        """Return why the batch is incomplete, or None if it succeeded and all of its files still exist."""
        status = self._read_status(batch_name)
        if status["error"]:
            return str(status["error"])
        is_complete = all(storage.exists(self.get_full_path(path)) for path in status["files"])
        return None if is_complete else INCOMPLETE_ERROR

    def read_covered_clip_ids(self, batch_name: str) -> list[str]:
        """Return the clips of a batch that were not written, because their mouth is covered."""
        return list(self._read_status(batch_name).get("covered", ()))

    def list_video_ids(self) -> set[str]:
        """Return the videos that have files from an earlier export."""
        return {_get_video_id(name) for name in self._list_status_names()} - {MANIFESTS_STATUS_NAME}

    def delete_manifests(self, input_paths: Collection[str] = ()) -> None:
        """Delete the manifests, which could list clips that are about to change, and any temporary files.

        Those whose full paths are in `input_paths` are kept, so that an interrupted export can read them again.
        """
        storage.delete_directory(self.get_full_path(_STAGING_DIRECTORY))
        for path in map(self.get_full_path, self._read_status(MANIFESTS_STATUS_NAME)["files"]):
            if path not in input_paths:
                storage.delete_file(path, prune_up_to=self.path)
        self.write_status(MANIFESTS_STATUS_NAME, [], INCOMPLETE_ERROR)  # also marks the directory as a corpus

    def invalidate_stale_batches(self, paths_by_batch: PathsByBatch, kept_video_ids: Collection[str]) -> None:
        """Prevent the reuse of each earlier batch that has a file which a batch in `paths_by_batch` may overwrite."""
        current_paths = {path for paths in paths_by_batch.values() for path in paths}
        for name, paths in self._find_stale_batches(paths_by_batch, kept_video_ids):
            if not current_paths.isdisjoint(paths):
                self.write_status(name, paths, INCOMPLETE_ERROR)

    def delete_stale_batches(self, paths_by_batch: PathsByBatch, kept_video_ids: Collection[str]) -> None:
        """Delete the files of earlier exports, except those in `paths_by_batch` and those of `kept_video_ids`."""
        current_paths = {path for paths in paths_by_batch.values() for path in paths}
        for name, paths in self._find_stale_batches(paths_by_batch, kept_video_ids):
            for path in set(paths) - current_paths:
                storage.delete_file(self.get_full_path(path), prune_up_to=self.path)
            storage.delete_file(self.get_full_path(_get_status_path(name)), prune_up_to=self.status_directory)

    def _find_stale_batches(
        self, batch_names: Collection[str], kept_video_ids: Collection[str]
    ) -> Iterator[tuple[str, list[str]]]:
        """Yield the name and the files of each batch that is not in `batch_names`, or of `kept_video_ids`."""
        for name in self._list_status_names():
            if name != MANIFESTS_STATUS_NAME and name not in batch_names and _get_video_id(name) not in kept_video_ids:
                yield name, self._read_status(name)["files"]

    def _list_status_names(self) -> list[str]:
        paths = (path for path in storage.list_files(self.status_directory) if path.endswith(".json"))
        return [path.removeprefix(f"{self.status_directory}/").removesuffix(".json") for path in paths]

    def _read_status(self, name: str) -> dict[str, Any]:
        path = self.get_full_path(_get_status_path(name))
        if not storage.exists(path):
            return {"files": [], "error": INCOMPLETE_ERROR}
        return dict(json.loads(storage.read_bytes(path)))


def _get_status_path(name: str) -> str:
    return f"{_STATUS_DIRECTORY}/{name}.json"


def _get_video_id(batch_name: str) -> str:
    return batch_name.partition("/")[0]
