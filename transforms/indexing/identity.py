"""Finds out which indexed recording a file is, if any."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from facetracks.transforms import storage
from facetracks.transforms.core.content_digest import (
    ContentDigest,
    Relation,
    compute_content_digest,
    compute_header_hashes,
)
from facetracks.transforms.core.source_file import FileLocation, SourceFile, restore_path, stat_location
from facetracks.transforms.tables.catalog import Catalog
from facetracks.transforms.tables.indexed_source import IndexedSource

type CompareVideo = Callable[[SourceFile, IndexedSource], Relation]  # by packets or pixels, where bytes cannot tell

REWRITTEN = "the file was rewritten"

_SAMPLE_BYTES = 4096
# Recordings often have equal sizes or openings, so these limits keep the work per file constant.
_MAX_RENAMED_CANDIDATES = 100
_MAX_UNHASHED_CANDIDATES = 100
_MAX_ROW_COMPARISONS = 3  # each reads the whole file


@dataclass(frozen=True)
class IdentifiedFile:
    source: SourceFile
    stored: IndexedSource | None = None  # the recording that the file is
    change: str | None = None  # how its bytes differ from those of `stored`, if they do
    predecessor: IndexedSource | None = None  # another recording, with frames, that was at this path
    obsolete_ids: tuple[str, ...] = ()  # failed attempts at this path, and incomplete copies of this file


def identify_by_location(source: SourceFile, catalog: Catalog) -> IdentifiedFile:
    """Identify `source` if it is unchanged since it was indexed, without reading it."""
    at_path = catalog.find_by_path(source.location.path)
    with_frames = [stored for stored in at_path if stored.has_frames]
    file = IdentifiedFile(
        source,
        predecessor=next(iter(with_frames), None),
        obsolete_ids=tuple(stored.id for stored in at_path if not stored.has_frames),
    )
    for stored in with_frames if not source.error else ():
        if any(map(source.location.matches, stored.locations)):
            return _assign_recording(file, stored, stored.content)
    return file


def identify_file(source: SourceFile, catalog: Catalog, compare_video: CompareVideo) -> IdentifiedFile:
    """Identify `source`, by its content if necessary. An unreadable or truncated file gets an error and no id."""
    file = identify_by_location(source, catalog)
    if file.stored or source.error:
        return file
    at_path = [stored for stored in catalog.find_by_path(source.location.path) if stored.has_frames]
    try:
        renamed = [stored for stored in _find_renamed_candidates(source, catalog) if stored not in at_path]
        earlier_sizes = [stored.location.size for stored in at_path + renamed]
        content, earlier_hashes = compute_content_digest(source.path, source.location.size, earlier_sizes)
    except OSError as error:
        return replace(file, source=replace(source, error=storage.format_error(error, source.path)))
    file = replace(file, source=replace(source, content=content))

    related: dict[Relation, list[IndexedSource]] = defaultdict(list)
    for stored in at_path:
        related[_compare_content(file.source, earlier_hashes, stored, compare_video)].append(stored)
    related["extended"] += [stored for stored in renamed if stored.content and stored.content.hash in earlier_hashes]
    if stored_copy := catalog.find_by_content(content):
        related["same"].append(stored_copy)
    for stored in _find_unhashed_candidates(file.source, catalog) if not related["same"] else ():
        is_present = has_content(stored.location, None)  # and then it has the same bytes
        related["same" if is_present else compare_video(source, stored)].append(stored)
        if related["same"]:
            break
    # A recording keeps the id of its first content while it changes, so no other file can have that id.
    if (successor := catalog.sources.get(content.source_id)) and successor.has_frames:
        is_edited = successor.content != content and compare_video(source, successor) == "edited"
        related["edited" if is_edited or content.size >= successor.location.size else "truncated"].append(successor)
    return _select_recording(file, related)


def _select_recording(file: IdentifiedFile, related: dict[Relation, list[IndexedSource]]) -> IdentifiedFile:
    """Return `file` with the closest of the `related` recordings, or else as a new recording."""
    source, content = file.source, file.source.content
    assert content is not None
    if related["same"]:
        incomplete_ids = (version.id for version in related["extended"] if not version.copies)
        file = replace(file, obsolete_ids=(*file.obsolete_ids, *incomplete_ids))
        return _assign_recording(file, related["same"][0], content)
    if related["edited"]:
        stored = related["edited"][0]
        if stored.location.path != source.location.path and has_content(stored.location, stored.content):
            return _assign_recording(file, stored, stored.content)  # it counts as a copy
        return replace(_assign_recording(file, stored, content), change=REWRITTEN)
    if related["truncated"]:
        stored = related["truncated"][0]
        error_message = (
            f"the file has only the first {content.size:,} of the {stored.location.size:,} bytes indexed "
            f"(if that is intended, run `facetracks remove` on {stored.id})"
        )
        return replace(file, source=replace(source, content=None, error=error_message), predecessor=stored)
    if related["extended"]:
        return replace(_assign_recording(file, related["extended"][0], content), change="the file has grown")
    return replace(file, source=replace(source, recording_id=content.source_id))


def _find_renamed_candidates(source: SourceFile, catalog: Catalog) -> list[IndexedSource]:
    """Return the shorter recordings that start as `source` does, and whose files are gone.

    A recorder may write to a temporary name, and rename the file when it is complete.
    """
    _, size, _ = source.location
    return [
        stored
        for stored in catalog.find_by_header(compute_header_hashes(source.path, size))[-_MAX_RENAMED_CANDIDATES:]
        if stored.location.size < size and not any(stat_location(location.path) for location in stored.locations)
    ]


def has_content(location: FileLocation, content: ContentDigest | None) -> bool:
    """Return whether the file at `location` still has `content`, which it had when `location` was stored."""
    present = stat_location(location.path)
    if present is None or present.size != location.size:
        return False
    return present.matches(location) or (content is not None and has_digest(location.path, content))


def is_truncated(location: FileLocation, content: ContentDigest | None) -> bool:
    """Return whether the file at `location` is now only the start of `content`."""
    present = stat_location(location.path)
    if present is None or content is None or present.size >= content.size:
        return False
    try:
        return compute_content_digest(restore_path(location.path), present.size)[0].is_truncation_of(content)
    except OSError:
        return False


def _assign_recording(file: IdentifiedFile, stored: IndexedSource, content: ContentDigest | None) -> IdentifiedFile:
    source = replace(file.source, recording_id=stored.id, content=content)
    return replace(file, source=source, stored=stored, predecessor=None)


def _compare_content(
    source: SourceFile, earlier_hashes: set[str], stored: IndexedSource, compare_video: CompareVideo
) -> Relation:
    content, stored_content = source.content, stored.content
    if content and stored_content:
        if content.hash == stored_content.hash:
            return "same"
        if stored_content.hash in earlier_hashes:
            return "extended"
        if content.is_truncation_of(stored_content):
            return "truncated"
        has_same_layout = (content.size, content.header_hashes) == (stored_content.size, stored_content.header_hashes)
        if stored.error and has_same_layout:  # a repair, or a download into preallocated space
            return "edited"
        if not stored.stream_checksums:
            return "different"
    return compare_video(source, stored)


def _find_unhashed_candidates(source: SourceFile, catalog: Catalog) -> list[IndexedSource]:
    """Return the recording without a content hash whose file equals `source`, or else a few whose files are gone."""
    assert source.content is not None

    def rank_candidate(stored: IndexedSource) -> tuple[bool, bool]:
        has_same_time = stored.location.matches(source.location._replace(path=stored.location.path))
        return has_same_time, os.path.basename(stored.location.path) == os.path.basename(source.location.path)

    candidates = sorted(catalog.find_unhashed(source.content.size), key=rank_candidate, reverse=True)
    missing_candidates = []
    for stored in candidates[:_MAX_UNHASHED_CANDIDATES]:
        location = stored.location
        if has_content(location, None):
            if _has_same_sample(location, source.path) and has_digest(location.path, source.content):
                return [stored]
        elif location.path != source.location.path:
            missing_candidates.append(stored)
    return missing_candidates[:_MAX_ROW_COMPARISONS]


def has_digest(redacted_path: str, content: ContentDigest) -> bool:
    try:
        return compute_content_digest(restore_path(redacted_path), content.size)[0] == content
    except OSError:
        return False


def _has_same_sample(location: FileLocation, other_path: str) -> bool:
    """Compare a few bytes from the middle of two files of one size."""
    samples = []
    try:
        for path in (restore_path(location.path), other_path):
            with storage.open_file(path) as file:
                file.seek(location.size // 2)
                samples.append(file.read(_SAMPLE_BYTES))
    except OSError:
        return False
    return samples[0] == samples[1]
