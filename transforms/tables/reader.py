"""Reads an index, one video at a time, without locks.

A commit may replace a source's files at any moment. So `read_consistently` reads them in place, checks afterwards that
no commit touched them, and otherwise repeats the read on a snapshot.
"""

import copy
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError, UsageError
from facetracks.transforms.tables.commit_log import CommitLog, get_marker_name, get_source_id, get_tombstone_name
from facetracks.transforms.tables.file_reference import FileReference, IndexChangedError, compute_checksum
from facetracks.transforms.tables.schemas import SCHEMAS, read_parquet, select_standard_columns
from facetracks.transforms.tables.snapshot import Snapshot

type VideoIds = Collection[str] | None  # None, or an empty collection, selects every video

TABLE_NAMES = (*SCHEMAS, "copies")

_SOURCE_FILE_NAME = re.compile(r"(?P<source_id>[0-9a-f]{16})((-\w+)?\.parquet)?")
_MARKER_NAME = re.compile(r"[0-9a-f]{16}\.parquet")
_LIVE_FILE_NAME = re.compile(r"-\d{6}\.parquet$")
_RECENT_SECONDS = 600
_OPTIMISTIC_ATTEMPT_COUNT = 3


class IndexReader:
    """The files of the videos that were committed when it was created. Read them inside `read_consistently`.

    Raises `UsageError` if `path` is not an index. A reader never changes, so threads can share it.
    """

    def __init__(self, path: storage.PathLike) -> None:
        self.path = storage.resolve_path(path)
        self._commit_log = CommitLog(self.path)
        self._snapshots: list[Snapshot] = []

        # A new source has an archive before it has a marker, so it is in at least one of these two listings.
        pending_ids = self._commit_log.list_pending_ids()
        # The markers are recorded before the other listings, so that a commit during those is detected later.
        marker_states = self._read_marker_states(None)
        marker_files = {key: [f"{self.path}/{get_marker_name(key)}"] for key in sorted(marker_states)}
        self._listings = {"videos": marker_files}  # by table name; the others are listed on first use
        self._snapshot_files: dict[str, dict[str, list[str]]] = {}  # by source ID and table name
        self._source_ids = dict.fromkeys(marker_files)
        self._removed_ids = set(self._list_files_by_source("_removed"))
        shot_files = self._get_listing("shots")
        self._live_ids = {key for key, paths in shot_files.items() if _LIVE_FILE_NAME.search(paths[0])}
        if self._live_ids:  # no marker would reveal the files that a watch adds later
            for table_name in TABLE_NAMES:
                self._get_listing(table_name)
        # Only the file sources that are read in place need validation.
        self._marker_states = {key: state for key, state in marker_states.items() if key not in self._live_ids}
        deleted_ids = {source_id for source_id, state in marker_states.items() if state is None}
        self._add_snapshot(pending_ids | deleted_ids | self._commit_log.list_pending_ids())

        if not self._source_ids and not self._removed_ids:
            problem = "is not an index: it has no videos table" if storage.exists(self.path) else "does not exist"
            raise UsageError(f"{storage.redact_path(self.path)} {problem}")

    @cached_property
    def videos(self) -> pa.Table:
        return self.read_rows("videos").sort_by([("path", "ascending"), ("video_id", "ascending")])

    def validate_format(self, video_ids: VideoIds = None) -> None:
        """Raise `InputError` if the first `videos` file is damaged, or has a format that is not supported."""
        for path in self.get_table_files("videos", video_ids)[:1]:
            read_table("videos", path)

    def has_tombstone(self, video_id: str) -> bool:
        """Return whether the user has removed videos of the source of `video_id`."""
        return get_source_id(video_id) in self._removed_ids

    def list_source_ids(self) -> list[str]:
        return list(self._source_ids)

    def get_marker_states(self) -> Mapping[str, str | None]:
        """Return `get_source_version` for each source that is neither live nor read from a snapshot."""
        return self._marker_states

    def get_source_version(self, source_id: str) -> str | None:
        """Return a text that every commit of the source changes, or None if the source has been removed."""
        if source_id in self._marker_states:
            return self._marker_states[source_id]
        marker_paths = self.get_video_files("videos", source_id)
        return compute_checksum(storage.read_bytes(marker_paths[0])) if marker_paths else None

    def get_table_files(self, table_name: str, video_ids: VideoIds = None) -> list[str]:
        """Return the files of a table that contain `video_ids`, or by default all committed videos."""
        ids = video_ids or self._source_ids
        return list(dict.fromkeys(path for video_id in ids for path in self.get_video_files(table_name, video_id)))

    def get_video_files(self, table_name: str, video_id: str) -> list[str]:
        """Return the files that contain a video's rows. They also contain the other programs of its source file."""
        source_id = get_source_id(video_id)
        if source_id not in self._source_ids:
            return []
        if source_id in self._snapshot_files:
            return self._snapshot_files[source_id][table_name]
        return self._get_listing(table_name).get(source_id, [])

    def create_file_references(self, table_name: str, video_ids: VideoIds = None) -> dict[str, FileReference]:
        """Return a reference for each path in `get_table_files`, which stays valid without this reader."""
        references = {}
        for source_id in dict.fromkeys(map(get_source_id, video_ids or self._source_ids)):
            checksum = None
            if source_id not in self._live_ids:
                checksum = compute_checksum(storage.read_bytes(self.get_video_files("videos", source_id)[0]))
            for path in self.get_video_files(table_name, source_id):
                name = f"{table_name}/{path.rpartition('/')[2]}"
                references[path] = FileReference(self.path, source_id, name, checksum)
        return references

    def read_rows(self, table_name: str, video_ids: VideoIds = None) -> pa.Table:
        """Read the standard columns of all files in `get_table_files`."""
        return _read_tables(table_name, self.get_table_files(table_name, video_ids))

    def read_video_table(self, table_name: str, video_id: str) -> pa.Table:
        return read_video_table(table_name, self.get_video_files(table_name, video_id), video_id)

    def get_live_files(self, table_name: str) -> set[str]:
        """Return the files of live videos that a writer may replace at any moment."""
        live_files = set()
        for source_id in self._live_ids:
            paths = self.get_video_files(table_name, source_id)
            live_files.update(paths[-2:])
            if table_name != "faces":  # the row of a long track or shot is updated in the file where it started
                live_files.update(filter(_is_recently_modified, paths[:-2]))
        return live_files

    def get_uncopied_ids(self, video_ids: VideoIds = None) -> set[str]:
        """Return the file sources of `video_ids` that are not read from a snapshot."""
        return self._marker_states.keys() & map(get_source_id, video_ids) if video_ids else set(self._marker_states)

    def find_changed_ids(self, video_ids: VideoIds = None) -> set[str]:
        """Return the sources of `video_ids` whose files a commit may have touched since this reader listed them."""
        source_ids = self.get_uncopied_ids(video_ids)
        if not source_ids:
            return set()
        # In this order, because a commit replaces the marker before it deletes its archive.
        pending_ids = self._commit_log.list_pending_ids() & source_ids
        states = self._read_marker_states(source_ids)
        return pending_ids | {key for key, state in states.items() if state != self._marker_states[key]}

    @contextmanager
    def detect_changes(self, video_ids: VideoIds = None) -> Iterator[None]:
        """Raise `IndexChangedError` after a `with` block if it may have read two versions of one of `video_ids`.

        That error replaces any exception of the block, which a half replaced source may have caused.
        """
        try:
            yield
        except Exception as error:
            self._raise_if_changed(video_ids)
            if isinstance(error, InputError):
                error.args = (self._restore_paths(error.args[0]),)
            raise
        self._raise_if_changed(video_ids)

    def with_snapshot(self, source_ids: Collection[str]) -> IndexReader:
        """Return a reader that has a private copy of the current version of `source_ids`."""
        if not source_ids:
            return self
        reader = copy.copy(self)
        vars(reader).pop("videos", None)
        reader._add_snapshot(source_ids)
        return reader

    def _add_snapshot(self, source_ids: Collection[str]) -> None:
        """Read `source_ids` from a new snapshot. Attributes are replaced, since other readers share their values."""
        if not source_ids:
            return
        snapshot = Snapshot(self._commit_log, source_ids)
        self._snapshots = [*self._snapshots, snapshot]
        self._marker_states = {key: state for key, state in self._marker_states.items() if key not in source_ids}
        self._removed_ids = set(self._removed_ids)
        self._snapshot_files = dict(self._snapshot_files)
        committed_ids = self._source_ids.keys() - source_ids
        for source_id, names in snapshot.names_by_source.items():
            self._snapshot_files[source_id] = {
                table: [storage.join_path(snapshot.directory, name) for name in names if name.startswith(f"{table}/")]
                for table in TABLE_NAMES
            }
            if get_marker_name(source_id) in names:
                committed_ids.add(source_id)
            if get_tombstone_name(source_id) in names:
                self._removed_ids.add(source_id)
        self._source_ids = dict.fromkeys(sorted(committed_ids))

    def _raise_if_changed(self, video_ids: VideoIds) -> None:
        if changed_ids := self.find_changed_ids(video_ids):
            raise IndexChangedError(storage.join_path(self.path, get_marker_name(min(changed_ids))))

    def _restore_paths(self, message: str) -> str:
        """Return `message` with the index's files in place of their temporary copies."""
        for snapshot in self._snapshots:
            message = message.replace(snapshot.directory, storage.redact_path(self.path).rstrip("/"))
        return message

    def _read_marker_states(self, source_ids: Collection[str] | None) -> dict[str, str | None]:
        """Return a value that every commit of a source changes, or None if it has no marker. None lists all sources."""
        names = None if source_ids is None else [f"{source_id}.parquet" for source_id in source_ids]
        versions = storage.read_versions(storage.join_path(self.path, "videos"), names)
        return {
            name.removesuffix(".parquet"): state for name, state in versions.items() if _MARKER_NAME.fullmatch(name)
        }

    def _get_listing(self, table_name: str) -> dict[str, list[str]]:
        """Return the files in place of each source. They may be newer than its marker, which validation then shows."""
        if table_name not in self._listings:
            self._listings.setdefault(table_name, self._list_files_by_source(table_name))
        return self._listings[table_name]

    def _list_files_by_source(self, directory_name: str) -> dict[str, list[str]]:
        directory = storage.join_path(self.path, directory_name)
        files = defaultdict(list)
        for path in storage.list_files(directory):  # `list_by_prefix` may return a cached listing
            if match := _SOURCE_FILE_NAME.fullmatch(path, len(directory) + 1):
                files[match["source_id"]].append(path)
        return dict(files)


def read_consistently[Result](
    reader: IndexReader, read: Callable[[IndexReader], Result], video_ids: VideoIds = None, *, download: bool = True
) -> Result:
    """Return the result of a call of `read` that saw one whole version of each of `video_ids`.

    `read` must be repeatable. It receives `reader`, or a successor that has a snapshot of the sources that changed.
    The last attempt has a snapshot of all of them, and so has an index in an object store unless `download` is False.
    """
    if not (download and storage.is_url(reader.path)):
        for _ in range(_OPTIMISTIC_ATTEMPT_COUNT):
            try:
                with reader.detect_changes(video_ids):
                    return read(reader)
            except IndexChangedError:
                reader = reader.with_snapshot(reader.find_changed_ids(video_ids))
    reader = reader.with_snapshot(reader.get_uncopied_ids(video_ids))
    with reader.detect_changes(video_ids):
        return read(reader)


def read_table(table_name: str, path: str, keep_metadata: bool = False) -> pa.Table:
    """Read the standard columns of one file of a table. Raise `InputError` if the file is damaged."""
    try:
        table = read_parquet(path)
        standard_table = select_standard_columns(table_name, table)
        return standard_table.replace_schema_metadata(table.schema.metadata) if keep_metadata else standard_table
    except (pa.ArrowException, KeyError) as error:
        raise InputError(
            f"{storage.redact_path(path)} is damaged: delete it, and run `facetracks index` again"
        ) from error


def read_video_table(table_name: str, paths: list[str], video_id: str) -> pa.Table:
    """Read the rows of `video_id` from `paths`, which may contain other programs too."""
    rows = _read_tables(table_name, paths)
    return rows.filter(pc.equal(rows["video_id"], video_id))


def group_by_video(rows: pa.Table) -> defaultdict[str, pa.Table]:
    """Split `rows`, which are sorted by `video_id`. A video without rows maps to an empty table."""
    groups: defaultdict[str, pa.Table] = defaultdict(rows.schema.empty_table)
    offset = 0
    for group in pc.value_counts(rows["video_id"]).to_pylist():
        groups[group["values"]] = rows.slice(offset, group["counts"])
        offset += group["counts"]
    return groups


def to_video_dicts(videos: pa.Table) -> list[dict[str, Any]]:
    """Return rows of `videos`, with `source_modified` in microseconds since 1970."""
    microseconds = videos["source_modified"].cast(pa.int64())
    return list(videos.drop_columns("source_modified").append_column("source_modified", microseconds).to_pylist())


def _read_tables(table_name: str, paths: list[str]) -> pa.Table:
    return pa.concat_tables([SCHEMAS[table_name].empty_table(), *(read_table(table_name, path) for path in paths)])


def _is_recently_modified(path: str) -> bool:
    if storage.is_url(path):  # asking would cost as much as reading it
        return True
    _, modification_time = storage.stat_file(path)
    return modification_time > time.time() - _RECENT_SECONDS
