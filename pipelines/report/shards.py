"""Builds the data files of the videos, in shards of a few hundred sources.

A shard bounds the memory of a query, and is the unit of caching: one whose sources have not changed reads no table.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from facetracks.pipelines.report.data_files import DataDirectory, compute_name
from facetracks.pipelines.report.proxies import get_proxy_name
from facetracks.pipelines.report.video_data import (
    THUMBNAILS_PER_FILE,
    build_transcripts,
    build_video_page_data,
    group_thumbnails,
)
from facetracks.transforms import storage
from facetracks.transforms.export.clips import Row
from facetracks.transforms.query.connection import create_connection
from facetracks.transforms.query.named_queries import NAMED_QUERIES
from facetracks.transforms.storage.paths import is_stream_url
from facetracks.transforms.tables.commit_log import get_source_id
from facetracks.transforms.tables.reader import IndexReader, group_by_video, read_consistently
from facetracks.transforms.tables.schemas import SCHEMAS

# Increment this when the content of a data file or a cache file changes, so that existing reports are rebuilt.
FORMAT_VERSION = 1

_MAX_MEAN_SHARD_SIZE = 256  # sources
_OVERVIEW_THUMBNAIL_COUNT = 5
_STREAM_PATH = re.compile(r"\w+://[^/?]+/[\w.-]+")  # an origin and a name
_VIDEOS_SQL = f"""
    SELECT _videos.* EXCLUDE (key_frames, source_modified, wall_time, gaps),
           totals.name, totals.people, totals.face_seconds,
           strftime(coalesce(wall_time, source_modified), '%Y-%m-%d') AS file_date
    FROM _videos JOIN ({NAMED_QUERIES["screen-time-by-video"].sql}) AS totals USING (video_id)
    ORDER BY video_id"""
_SHOT_COLUMNS = ("video_id", "shot_id", "start_time", "end_time")
_TRACK_COLUMNS = ("video_id", "track_id", "start_time", "end_time", "speaking_time", "is_still", "person_id", "height")
_CAPTION_COLUMNS = ("video_id", "source", "start_time", "end_time", "text")

TRACKS_SCHEMA = pa.schema(SCHEMAS["tracks"].field(name) for name in _TRACK_COLUMNS)


class Shard(NamedTuple):
    videos: list[Row]  # the entries of the overview
    tracks_name: str  # of a data file with the columns of `TRACKS_SCHEMA`
    captions_name: str | None  # of a data file with the transcripts by video ID; None without captions


def partition_sources(source_ids: list[str]) -> list[list[str]]:
    """Return the source IDs of each shard. A source stays in its shard until the size of the index has doubled."""
    shard_count = 2 ** (len(source_ids) // _MAX_MEAN_SHARD_SIZE).bit_length()
    shards = defaultdict(list)
    for source_id in source_ids:
        shards[int(source_id, 16) % shard_count].append(source_id)
    return [shards[index] for index in sorted(shards)]


def update_shard(reader: IndexReader, source_ids: list[str], data_directory: DataDirectory) -> Shard:
    """Write the data files of `source_ids` that are missing or outdated."""

    def get_versions(reader: IndexReader) -> dict[str, str | None]:
        return {source_id: reader.get_source_version(source_id) for source_id in source_ids}

    def build_shard(reader: IndexReader) -> tuple[Shard, list[str]]:
        return _build_shard(reader, get_versions(reader), data_directory)

    # The name comes from this reader, since a snapshot, as of an index in an object store, has other version texts.
    cache_name = compute_name(FORMAT_VERSION, get_versions(reader))
    if cached_fields := data_directory.read_cache(cache_name):
        return Shard(*cached_fields)
    shard, data_names = read_consistently(reader, build_shard, source_ids)
    if not reader.find_changed_ids(source_ids):
        data_directory.write_cache(cache_name, shard, data_names)
    return shard


def _build_shard(
    reader: IndexReader, versions: dict[str, str | None], data_directory: DataDirectory
) -> tuple[Shard, list[str]]:
    """Return the shard of the sources in `versions`, and the names of its data files."""

    def read_sorted_rows(table_name: str, column_names: Sequence[str]) -> pa.Table:
        rows = reader.read_rows(table_name, versions).select(column_names)
        return rows.sort_by([("video_id", "ascending"), ("start_time", "ascending")])

    tracks = read_sorted_rows("tracks", _TRACK_COLUMNS)
    videos = _query_videos(reader.read_rows("videos", versions), tracks)
    tracks_by_video = group_by_video(tracks)
    shots_by_video = group_by_video(read_sorted_rows("shots", _SHOT_COLUMNS))
    captions_by_video = group_by_video(read_sorted_rows("captions", _CAPTION_COLUMNS))
    transcripts_by_video = {video_id: build_transcripts(rows) for video_id, rows in captions_by_video.items()}
    program_counts = Counter(get_source_id(video["video_id"]) for video in videos)

    entries = []
    data_names = []
    for video in videos:
        video_id = video["video_id"]
        source_id = get_source_id(video_id)
        video_tracks = tracks_by_video[video_id]
        name = compute_name(FORMAT_VERSION, video_id, versions[source_id])
        file_numbers = {track_id // THUMBNAILS_PER_FILE for track_id in video_tracks["track_id"].to_pylist()}
        thumbnail_names = {number: f"{name}-{number}" for number in file_numbers}
        if not data_directory.reuse_data([name, *thumbnail_names.values()]):
            with reader.detect_changes([video_id]):
                faces = reader.read_video_table("faces", video_id)
                thumbnails = group_thumbnails(reader.read_video_table("thumbnails", video_id))
            for number, thumbnail_name in thumbnail_names.items():
                data_directory.write_data(thumbnails[number], thumbnail_name)
            transcripts = transcripts_by_video.get(video_id, [])
            page_data = build_video_page_data(video, shots_by_video[video_id], video_tracks, faces, transcripts)
            data_directory.write_data(page_data, name)
        data_names += [name, *thumbnail_names.values()]
        entry = _create_overview_entry(video, is_multiplexed=program_counts[source_id] > 1)
        entries.append(entry | {"file": name, "thumbnail_tracks": _select_thumbnail_tracks(video_tracks.to_pylist())})

    tracks_name = data_directory.write_data(tracks.to_pydict())
    captions_name = data_directory.write_data(transcripts_by_video) if transcripts_by_video else None
    return Shard(entries, tracks_name, captions_name), [*data_names, *filter(None, (tracks_name, captions_name))]


def _query_videos(videos: pa.Table, tracks: pa.Table) -> list[Row]:
    """Return the rows of `videos`, with their names and screen time."""
    with create_connection() as connection:
        connection.register("_videos", videos)
        connection.register("tracks", tracks)
        return list(connection.sql(_VIDEOS_SQL).to_arrow_table().to_pylist())


def _create_overview_entry(video: Row, is_multiplexed: bool) -> Row:
    copied_names = "video_id name path status duration people face_seconds timecode timecode_rate file_date"
    entry = {name: video[name] for name in copied_names.split()}
    if is_stream_url(video["path"]) and not _STREAM_PATH.fullmatch(video["path"]):
        entry["path"] = storage.redact_path(video["path"])  # release 0.4.0 stored URLs that can contain a password
        entry["name"] = video["video_id"]
    if is_multiplexed:
        entry["name"] = f"{video['name']}, program {video['programme']}"
    entry["is_stream"] = bool(video["bookmark"])
    entry["problems"] = "; ".join(error for error in (video["error"], video["captions_error"]) if error)
    entry["proxy"] = get_proxy_name(video)
    return entry


def _select_thumbnail_tracks(tracks: list[Row]) -> list[int]:
    """Return the longest track of each of the people with the most screen time. Photos do not count."""
    screen_times: defaultdict[int, float] = defaultdict(float)
    longest_track_ids: dict[int, int] = {}
    for track in sorted(tracks, key=lambda track: track["start_time"] - track["end_time"]):
        if not track["is_still"]:
            screen_times[track["person_id"]] += track["end_time"] - track["start_time"]
            longest_track_ids.setdefault(track["person_id"], track["track_id"])
    person_ids = sorted(screen_times, key=screen_times.__getitem__, reverse=True)
    return [longest_track_ids[person_id] for person_id in person_ids[:_OVERVIEW_THUMBNAIL_COUNT]]
