"""The thumbnails of selected tracks, with the names of their files."""

import re
from collections.abc import Iterator

import pyarrow as pa

from facetracks.transforms.editing.selection import format_file_stem, get_person_label, get_selected_tracks_sql
from facetracks.transforms.export.clips import Row, get_output_name
from facetracks.transforms.query.database import Index

THUMBNAIL_NAME = re.compile(r".*-[0-9a-f]{16}[\d-]*_.*_t\d+\.jpg")
THUMBNAILS_SCHEMA = pa.schema(
    {
        "file": pa.string(),
        "name": pa.string(),
        "timecode": pa.string(),
        "person": pa.string(),
        "identity_id": pa.int32(),
        "person_id": pa.int32(),
        "track_id": pa.int32(),
        "frame": pa.int32(),
        "video_id": pa.string(),
        "path": pa.string(),
    }
)

_THUMBNAILS_SQL = """
WITH selected AS ({selected_tracks}),
chosen AS (
    SELECT selected.* FROM selected SEMI JOIN thumbnails USING (video_id, track_id)
    -- The best track of a person is live, large, sharp, frontal and not too short. An identity spans videos.
    QUALIFY NOT $per_person OR 1 = row_number() OVER (
        PARTITION BY if(person_key < 0, video_id, NULL), person_key
        ORDER BY person_key >= 0 AND identity_id IS NULL, is_still,
                 least(height, 200) * least(sharpness, 1) * cos(radians(yaw)) * least(duration, 1) DESC,
                 video_id, track_id))
SELECT video_id, track_id, person_id, identity_id, person_name, frame, jpeg, path, _get_file_name(path) AS name,
       timecode_at(timecode, timecode_rate,
                   chosen.start_time + chosen.duration * (frame - start_frame) / (end_frame - start_frame)) AS timecode
FROM chosen JOIN thumbnails USING (video_id, track_id) JOIN _videos USING (video_id)
"""


def read_thumbnails(index: Index, where: str | None, per_person: bool) -> Iterator[Row]:
    """Start to read the thumbnails, in any order. Each row has `jpeg` and the columns of `THUMBNAILS_SCHEMA`."""
    sql = _THUMBNAILS_SQL.format(selected_tracks=get_selected_tracks_sql(where))
    batches = index.stream(sql, per_person=per_person)
    return (_add_names(row, per_person) for batch in batches for row in batch.to_pylist())


def _add_names(row: Row, per_person: bool) -> Row:
    stem = format_file_stem(row, row["timecode"], row["track_id"], person_first=per_person)
    file = f"{stem}.jpg" if per_person else f"{get_output_name(row)}/{stem}.jpg"
    return row | {"file": file, "person": get_person_label(row)}
