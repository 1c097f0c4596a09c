"""A file to index, with its id and fingerprints."""

import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from facetracks.transforms import storage
from facetracks.transforms.captions.sidecar import SidecarFile, find_sidecar_files
from facetracks.transforms.core.content_digest import ContentDigest, StreamChecksum
from facetracks.transforms.core.model_loader import get_model_name
from facetracks.transforms.core.settings import Settings

# Change this when a code change alters the rows of a file. `index --upgrade` then processes every file again.
ALGORITHM_VERSION = "0.5.0"

_MODIFICATION_TIME_TOLERANCE_SECONDS = 2e-6  # `videos` stores microseconds
_SURROGATE_ESCAPE_BASE = 0xDC00


class FileLocation(NamedTuple):
    """Where a recording was found."""

    path: str  # redacted, as in `videos`
    size: int
    modification_time: float  # in seconds since 1970

    def matches(self, other: FileLocation) -> bool:
        time_difference = abs(self.modification_time - other.modification_time)
        return self[:2] == other[:2] and time_difference <= _MODIFICATION_TIME_TOLERANCE_SECONDS


@dataclass(frozen=True)
class SourceFile:
    path: str
    settings: Settings
    size: int | None = None  # in bytes; None if the file is inaccessible
    modification_time: float | None = None  # in seconds since 1970
    error: str | None = None  # why it cannot be indexed
    sidecar_files: tuple[SidecarFile, ...] = ()
    link_paths: tuple[str, ...] = ()  # symbolic links to it, beside which it may have caption files too
    recording_id: str | None = None  # None until its content has been identified
    content: ContentDigest | None = None
    copies: tuple[FileLocation, ...] = ()  # other files with the same content
    stream_checksums: tuple[StreamChecksum, ...] = ()  # empty until its chunks have been planned

    @classmethod
    def from_path(cls, path: storage.PathLike, settings: Settings, link_paths: Iterable[str] = ()) -> SourceFile:
        """Stat `path` and find its caption files. A missing or empty file sets `error`."""
        path = storage.resolve_path(path)
        try:
            size, modification_time = storage.stat_file(path)
        except (OSError, ValueError) as error:
            return cls(path, settings, error=storage.format_error(error, path))
        links = tuple(sorted({link for link in link_paths if link != path and storage.resolve_path(link) == path}))
        error_message = None if size else "the file is empty"
        return cls(path, settings, size, modification_time, error_message, _find_all_sidecars([path, *links]), links)

    @property
    def id(self) -> str:
        """The stem of its files in the index. A file that cannot be read is known only by its path."""
        return self.recording_id or compute_digest(f"unidentified {storage.redact_path(self.path)}")

    @cached_property
    def location(self) -> FileLocation:
        return FileLocation(storage.redact_path(self.path), self.size or 0, self.modification_time or 0.0)

    @property
    def fingerprint(self) -> str:
        """A hash of everything that determines the file's rows, apart from its caption files."""
        content = self.content.hash if self.content else f"{self.size} {self.modification_time}"
        return compute_digest(
            f"{content} {self.settings.to_json()} {get_model_name(self.settings)} {ALGORITHM_VERSION}"
        )

    @property
    def captions_fingerprint(self) -> str | None:
        """A hash of the names, sizes and modification times of the caption files, and of their given encoding."""
        if not self.sidecar_files:
            return None
        file_states = ascii([(file.name, file.size, file.modified) for file in self.sidecar_files])
        return compute_digest(file_states + (self.settings.caption_encoding or ""))


def stat_location(redacted_path: str) -> FileLocation | None:
    """Return the present state of a stored path, or None if it is inaccessible."""
    try:
        return FileLocation(redacted_path, *storage.stat_file(restore_path(redacted_path)))
    except OSError:
        return None


def compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def to_absolute_path(path: str) -> str:
    """Return `path` without a dependence on the working directory. A symbolic link stays one."""
    return (
        path if storage.is_url(path) else os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    )


def restore_path(stored_path: str) -> str:
    """Return the real path for a `path` in the tables, which store non-UTF-8 bytes as `\\xNN` escapes."""
    if storage.is_url(stored_path) or os.path.exists(stored_path):
        return stored_path
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda match: chr(_SURROGATE_ESCAPE_BASE + int(match[1], 16)), stored_path)


def _find_all_sidecars(video_paths: list[str]) -> tuple[SidecarFile, ...]:
    """Return the caption files beside `video_paths`. Of those with one name or one target, the first counts."""
    files: list[SidecarFile] = []
    for video_path in video_paths:
        known_keys = {key for file in files for key in (file.name, storage.resolve_path(file.path))}
        files += [
            file
            for file in find_sidecar_files(video_path)
            if known_keys.isdisjoint((file.name, storage.resolve_path(file.path)))
        ]
    return tuple(files)
