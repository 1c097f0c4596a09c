"""Detects the videos in a directory that are new and completely written."""

import glob
import os
import re
import stat
import time
from collections.abc import Iterable
from contextlib import suppress

from facetracks.transforms import storage
from facetracks.transforms.captions.sidecar import EXTENSION_PATTERN, NAME_SEPARATOR_PATTERN
from facetracks.transforms.execution.worker_pool import WorkerPool
from facetracks.transforms.inputs.media_type import is_video

type FileStat = tuple[int, float]  # size in bytes, modification time

_TEMPORARY_FILE_PATTERN = re.compile(
    r"(\.(crdownload|download|filepart|opdownload|part|partial|te?mp|ytdl|!\w+)|~)$", re.IGNORECASE
)
_CAPTION_FILE_PATTERN = re.compile(f"{EXTENSION_PATTERN}$", re.IGNORECASE)
_MAX_LISTING_TIME_FRACTION = 0.1  # limits how often a large directory is listed


class DirectoryPoller:
    """Reports a file when it has not changed for `settle_seconds` and no local process has it open for writing."""

    def __init__(self, directory: str, work_directory: str, settle_seconds: float) -> None:
        self._is_remote = storage.is_url(directory)
        self._directory = directory if self._is_remote else os.path.abspath(directory)
        self._work_directory = work_directory
        self._settle_seconds = 0.0 if self._is_remote else settle_seconds  # an object appears atomically
        self._stats: dict[str, FileStat] = {}
        self._unchanged_since: dict[str, float] = {}
        self._completed_paths: set[str] = set()  # unchanged since they were found to be complete
        self._video_targets: dict[str, str] = {}  # the resolved path of each video among `_completed_paths`
        self._next_listing_at = 0.0

    def poll(self, pool: WorkerPool) -> dict[str, int]:
        """Return the videos that were completed, or whose caption files were, since the previous call.

        The result maps each absolute path to its size in bytes. Symbolic links are not resolved, because captions may
        be beside a link: a video is reported under all its paths, consecutively. `pool` probes files of unknown type.
        """
        if time.monotonic() < self._next_listing_at:
            return {}
        self._refresh_listing()
        new_paths = self._find_completed_paths()
        video_paths = {path for path in new_paths if is_video(path, self._work_directory, pool)}
        video_paths |= self._find_captioned_videos(new_paths)
        self._completed_paths.update(new_paths)
        self._video_targets |= {path: storage.resolve_path(path) for path in video_paths}
        targets = {self._video_targets[path] for path in video_paths}
        entries = sorted((target, path) for path, target in self._video_targets.items() if target in targets)
        return {path: self._get_size(path) for _, path in entries}

    def reset(self, paths: Iterable[str] | None = None) -> None:
        """Make the next `poll` report `paths` again, or by default all complete videos."""
        if paths is None:
            self._completed_paths.clear()
        else:
            self._completed_paths.difference_update(paths)

    def _get_size(self, path: str) -> int:
        size, _ = self._stats[path]
        return size

    def _refresh_listing(self) -> None:
        """List the directory, and drop the state of each file that has changed or disappeared."""
        started_at = time.monotonic()
        all_stats = storage.stat_files(self._directory)
        stats = {path: file_stat for path, file_stat in all_stats.items() if not _TEMPORARY_FILE_PATTERN.search(path)}
        now = time.monotonic()
        self._next_listing_at = started_at + (now - started_at) / _MAX_LISTING_TIME_FRACTION

        unchanged_paths = {path for path, file_stat in stats.items() if self._stats.get(path) == file_stat}
        self._unchanged_since = {
            path: self._unchanged_since[path] if path in unchanged_paths else now for path in stats
        }
        self._completed_paths &= unchanged_paths
        self._video_targets = {
            path: target for path, target in self._video_targets.items() if path in self._completed_paths
        }
        self._stats = stats

    def _find_completed_paths(self) -> list[str]:
        """Return the non-empty files that are complete and have not been reported."""
        now = time.monotonic()
        settled_paths = [
            path
            for path, since in self._unchanged_since.items()
            if path not in self._completed_paths and self._get_size(path) and now - since >= self._settle_seconds
        ]
        if self._is_remote or not settled_paths:
            return settled_paths

        open_paths = _find_files_open_for_writing()
        completed_paths = []
        for path in settled_paths:
            with suppress(OSError):
                # A copy may have added bytes and closed the file since the listing, so compare the size again.
                if storage.resolve_path(path) not in open_paths and storage.stat_file(path) == self._stats[path]:
                    completed_paths.append(path)
        return completed_paths

    def _find_captioned_videos(self, paths: Iterable[str]) -> set[str]:
        """Return the reported videos that have a caption file among `paths`, as `a.mp4` has in `a.en.srt`."""
        caption_paths = filter(_CAPTION_FILE_PATTERN.search, paths)
        stems = {path[: match.start()] for path in caption_paths for match in re.finditer(NAME_SEPARATOR_PATTERN, path)}
        if not stems:
            return set()
        return {path for path in self._video_targets if os.path.splitext(path)[0] in stems}


def _find_files_open_for_writing() -> set[str]:
    """Return the files that any process has open for writing, as far as Linux's /proc shows them to this user."""
    paths = set()
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if os.lstat(link).st_mode & stat.S_IWUSR:
                paths.add(os.readlink(link))
    return paths
