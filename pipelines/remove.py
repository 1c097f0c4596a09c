"""`facetracks remove`: deletes recordings from an index."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from facetracks.pipelines.index_access import open_index
from facetracks.pipelines.inputs import Inputs, to_path_list
from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.source_file import FileLocation, restore_path
from facetracks.transforms.storage.locks import lock_directory
from facetracks.transforms.tables.catalog import Catalog, load_catalog
from facetracks.transforms.tables.commit_log import get_source_id
from facetracks.transforms.tables.embeddings import delete_all_embeddings
from facetracks.transforms.tables.identities import lock_identities
from facetracks.transforms.tables.indexed_source import IndexedSource
from facetracks.transforms.tables.removal import remove_videos


class RemovedVideo(NamedTuple):
    video_id: str
    path: str


def remove(
    index: storage.PathLike,
    videos: Inputs = (),
    *,
    missing: bool = False,
    dry_run: bool = False,
    beam_arguments: Sequence[str] = (),
) -> list[RemovedVideo]:
    """Delete `videos` from every table of `index`, and return them. Source files are never deleted.

    A video is given by its video_id, its path or its file name. `missing` adds those whose source file is gone.
    If one is unknown or ambiguous, this raises `UsageError` and deletes nothing. So does `dry_run`, without raising.
    """
    names = to_path_list(videos)
    if not names and not missing:
        raise UsageError("name the videos to remove, or use missing (--missing)")
    with open_index(index, beam_arguments) as index_directory, ExitStack() as stack:
        if not dry_run:
            stack.enter_context(lock_directory(index_directory.work_directory))

        catalog = load_catalog(index_directory, may_write_cache=False)
        video_ids = {video_id for name in names for video_id in find_video_ids(name, catalog)}
        if missing:
            missing_sources = (source for source in catalog.sources.values() if _is_missing(source, catalog))
            video_ids.update(video_id for source in missing_sources for video_id in source.video_ids)
        sources = [source for source in catalog.sources.values() if video_ids.intersection(source.video_ids)]
        if not dry_run:
            remove_videos(index_directory, sources, video_ids)
    removed_videos = [
        RemovedVideo(video_id, source.location.path)
        for source in sources
        for video_id in video_ids.intersection(source.video_ids)
    ]
    return sorted(removed_videos, key=lambda video: (video.path, video.video_id))


def remove_embeddings(index: storage.PathLike, *, identities: bool = False, beam_arguments: Sequence[str] = ()) -> None:
    """Delete all face embeddings of `index`. Ids and names stay, unless `identities` is True."""
    with open_index(index, beam_arguments) as index_directory, lock_identities(index_directory.path):
        delete_all_embeddings(index_directory.path)
        if identities:
            storage.erase_directory(storage.join_path(index_directory.path, "identities"))


def find_video_ids(name: str, catalog: Catalog) -> tuple[str, ...]:
    """Return the videos with the video_id, path or file name `name`. Raise `UsageError` unless it is one source."""
    if source := catalog.sources.get(get_source_id(name)):
        if name == source.id:
            return source.video_ids
        if name in source.video_ids:
            return (name,)

    label = storage.redact_path(name)
    matches = catalog.find_by_path(storage.redact_path(storage.resolve_path(name))) or [
        source
        for source in catalog.sources.values()
        if any(name in (location.path, os.path.basename(location.path)) for location in source.locations)
    ]
    if not matches:
        raise UsageError(f"the index has no video with the video_id, path or file name {label}")
    if len(matches) > 1:
        candidates = ", ".join(f"{source.id} ({source.location.path})" for source in matches)
        raise UsageError(f"{label} matches {len(matches)} recordings; give a video_id: {candidates}")
    return matches[0].video_ids


def _is_missing(source: IndexedSource, catalog: Catalog) -> bool:
    return not source.is_stream and all(_is_gone(location, catalog) for location in source.locations)


def _is_gone(location: FileLocation, catalog: Catalog) -> bool:
    """Return whether the file was deleted, or is now another indexed recording. An inaccessible file is not gone."""
    try:
        present = FileLocation(location.path, *storage.stat_file(restore_path(location.path)))
    except FileNotFoundError, NotADirectoryError:
        return True
    except OSError:
        return False
    indexed_locations = (other for source in catalog.find_by_path(location.path) for other in source.locations)
    return not present.matches(location) and any(map(present.matches, indexed_locations))
