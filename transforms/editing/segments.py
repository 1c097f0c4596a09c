"""Segments: one person's adjacent tracks, joined into one in point and out point."""

from collections.abc import Iterable

import pyarrow as pa

from facetracks.transforms.editing.options import SegmentOptions
from facetracks.transforms.editing.selection import get_person_label, get_selected_tracks_sql
from facetracks.transforms.export.clips import Row
from facetracks.transforms.query.database import Index

SEGMENTS_SCHEMA = pa.schema(
    {
        "file": pa.string(),  # the clip, or the edit list that contains the segment
        "name": pa.string(),
        "start_timecode": pa.string(),
        "end_timecode": pa.string(),
        "duration": pa.float64(),
        "person": pa.string(),
        "identity_id": pa.int32(),
        "person_id": pa.int32(),
        "track_ids": pa.list_(pa.int32()),
        "start_time": pa.float64(),
        "end_time": pa.float64(),
        "video_id": pa.string(),
        "path": pa.string(),
    }
)

_SEGMENTS_SQL = """
WITH selected AS ({selected_tracks}),
marked AS (  -- Tracks whose handles touch are joined too, so that no frame of a person is exported twice.
    SELECT *,
           coalesce(start_time - max(end_time) OVER earlier > greatest($max_gap, 2 * $handles) + 0.002, true)
               AS is_first
    FROM selected
    WINDOW earlier AS (PARTITION BY video_id, person_key ORDER BY start_time, track_id
                       ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)),
numbered AS (
    SELECT *, sum(is_first::INT) OVER (PARTITION BY video_id, person_key ORDER BY start_time, track_id) AS number
    FROM marked),
joined AS (
    SELECT video_id, min(identity_id) AS identity_id, min(person_name) AS person_name,
           first(person_id ORDER BY start_time, track_id) AS person_id,
           list(track_id ORDER BY start_time, track_id) AS track_ids,
           min(start_frame) AS start_frame, max(end_frame) AS end_frame,
           min(start_time) AS start_time, max(end_time) AS end_time
    FROM numbered GROUP BY video_id, person_key, number),
extended AS (
    SELECT joined.* EXCLUDE (start_time, end_time), path, timecode, timecode_rate,
           round($handles * timecode_rate) / timecode_rate AS handle_seconds,
           round(greatest(joined.start_time - handle_seconds, 0), 6) AS start_time,
           round(least(joined.end_time + handle_seconds, _videos.duration), 6) AS end_time,
           -- A video at 50 frames per second may have a timecode that counts 25.
           if(timecode IS NULL, 1, greatest(round(fps / timecode_rate), 1))::INT AS frames_per_label,
           _videos.duration AS video_duration, sound IS NOT NULL AS has_audio, bookmark IS NOT NULL AS is_stream
    FROM joined JOIN _videos USING (video_id))
SELECT *, _get_file_name(path) AS name, round(end_time - start_time, 6) AS duration,
       timecode_at(timecode, timecode_rate, start_time) AS start_timecode,
       timecode_at(timecode, timecode_rate, end_time) AS end_timecode,
       _parse_timecode(coalesce(timecode, '00:00:00:00'), _get_fps(timecode_rate),
                       _get_dropped(timecode, timecode_rate)) AS origin_count,
       _count_elapsed_frames(timecode_rate, start_time) AS start_count,
       _count_elapsed_frames(timecode_rate, end_time) AS end_count
FROM extended ORDER BY path, video_id, start_time, track_ids
"""


def select_segments(index: Index, options: SegmentOptions) -> list[Row]:
    """Return the segments of the tracks that `options` select, by source path and then by time.

    The times include the handles, and `start_frame` and `end_frame` do not. The counts are frames at `timecode_rate`:
    `origin_count` from 00:00:00:00 to the video's first frame, and the other two from there.
    """
    sql = _SEGMENTS_SQL.format(selected_tracks=get_selected_tracks_sql(options.where))
    segments: list[Row] = index.sql(sql, max_gap=float(options.max_gap), handles=float(options.handles)).to_pylist()
    for segment in segments:
        segment["person"] = get_person_label(segment)
    return segments


def to_segments_table(segments: Iterable[Row]) -> pa.Table:
    return pa.Table.from_pylist(list(segments), SEGMENTS_SCHEMA)


def get_frame_rate(segment: Row) -> float:
    """Return the nominal frames per second of a segment's video."""
    return float(segment["timecode_rate"] * segment["frames_per_label"])


def is_drop_frame(segment: Row) -> bool:
    return ";" in segment["start_timecode"]
