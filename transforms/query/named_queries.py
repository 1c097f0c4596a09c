"""Common queries that users can run by name.

They read `_videos`, which is `videos` without the metadata columns, and they qualify the column names in joins, because
the name of a metadata column or a custom column may equal that of a standard one.
"""

import difflib
import re
from typing import NamedTuple

from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.query.identity_queries import SCREEN_TIME_BY_IDENTITY, WHO_APPEARS_WITH, WHO_SAID


class NamedQuery(NamedTuple):
    description: str
    # Unless it is in `identity_queries`, its result has a `video_id` column, and it may use only `TimeParameters`.
    sql: str


_SCREEN_TIME_BY_PERSON = """
WITH totals AS (
    SELECT video_id, person_id,
           round(coalesce(sum(duration) FILTER (NOT is_still), 0), 2) AS seconds,
           round(sum(speaking_time), 2) AS speaking_seconds,
           round(coalesce(sum(duration) FILTER (is_still), 0), 2) AS photo_seconds,
           count(*) AS tracks,
           min(start_time) AS first_seen
    FROM tracks
    GROUP BY ALL)
SELECT _get_file_name(_videos.path) AS name, totals.*
FROM totals JOIN _videos USING (video_id)
ORDER BY totals.seconds DESC, name, totals.person_id
"""

_SCREEN_TIME_BY_VIDEO = """
WITH totals AS (
    SELECT video_id,
           covered_seconds(start_time, if(is_still, NULL, end_time)) AS face_seconds,
           covered_seconds(start_time, if(is_still, end_time, NULL)) AS photo_seconds,
           count(DISTINCT person_id) FILTER (NOT is_still) AS person_count
    FROM tracks
    GROUP BY ALL)
SELECT _get_file_name(_videos.path) AS name, video_id,
       round(_videos.duration, 2) AS duration,
       round(coalesce(totals.face_seconds, 0), 2) AS face_seconds,
       round(coalesce(totals.photo_seconds, 0), 2) AS photo_seconds,
       coalesce(totals.person_count, 0) AS people
FROM _videos LEFT JOIN totals USING (video_id)
ORDER BY face_seconds DESC, name
"""

_SCREEN_TIME_BY_TITLE = """
WITH totals AS (
    SELECT video_id, schedule.schedule_id,
           covered_seconds(greatest(tracks.start_time, schedule.start_time), least(tracks.end_time, schedule.end_time))
               AS face_seconds,
           count(DISTINCT tracks.person_id) AS person_count
    FROM schedule JOIN tracks USING (video_id)
    WHERE NOT tracks.is_still AND tracks.start_time < schedule.end_time AND schedule.start_time < tracks.end_time
    GROUP BY video_id, schedule.schedule_id)
SELECT _get_file_name(_videos.path) AS name, video_id, schedule_id, schedule.title, schedule.start_time,
       timecode_at(_videos.timecode, _videos.timecode_rate, greatest(schedule.start_time, 0)) AS timecode,
       round(greatest(0, least(schedule.end_time, _videos.duration) - greatest(schedule.start_time, 0)), 2) AS seconds,
       round(coalesce(totals.face_seconds, 0), 2) AS face_seconds,
       coalesce(totals.person_count, 0) AS people
FROM schedule LEFT JOIN totals USING (video_id, schedule_id) JOIN _videos USING (video_id)
ORDER BY name, video_id, schedule_id
"""

_TALKING_HEADS = """
WITH speakers AS (
    SELECT video_id, track_id, person_id, start_time, end_time, duration, speaking_time
    FROM tracks
    WHERE speaking_time >= duration / 2
    ORDER BY duration DESC, video_id, track_id
    LIMIT 1000)
SELECT _get_file_name(_videos.path) AS name, video_id, speakers.track_id, speakers.person_id, speakers.start_time,
       timecode_at(_videos.timecode, _videos.timecode_rate, speakers.start_time) AS timecode,
       round(speakers.duration, 2) AS seconds,
       round(speakers.speaking_time::DOUBLE, 2) AS speaking_seconds,
       timecode_at(_videos.timecode, _videos.timecode_rate, speakers.end_time) AS end_timecode
FROM speakers JOIN _videos USING (video_id)
ORDER BY seconds DESC, name, speakers.track_id
"""

_GROUP_SHOTS = """
SELECT _get_file_name(_videos.path) AS name, video_id, shots.shot_id, shots.start_time,
       timecode_at(_videos.timecode, _videos.timecode_rate, shots.start_time) AS timecode,
       round(shots.end_time - shots.start_time, 2) AS seconds,
       shots.max_faces AS faces,
       timecode_at(_videos.timecode, _videos.timecode_rate, shots.end_time) AS end_timecode
FROM shots JOIN _videos USING (video_id)
WHERE shots.max_faces > 1
ORDER BY shots.max_faces DESC, seconds DESC, name, shots.shot_id
"""

_FACES_AT = """
WITH targets AS (
    SELECT video_id, path, timecode, timecode_rate,
           _resolve_time(timecode, timecode_rate, $seconds, $timecode) AS target_time,
           target_time + _get_time_tolerance(timecode_rate, $timecode) AS max_time
    FROM _videos),
visible AS (
    SELECT targets.*, tracks.track_id, tracks.person_id, tracks.is_still
    FROM tracks JOIN targets USING (video_id)
    WHERE tracks.start_time <= targets.max_time AND targets.max_time < tracks.end_time)
SELECT _get_file_name(visible.path) AS name, video_id, visible.track_id, visible.person_id, visible.is_still,
       faces.frame, faces.x, faces.y, faces.w, faces.h, faces.speaking, faces.is_best,
       timecode_at(visible.timecode, visible.timecode_rate, faces.time) AS timecode
FROM faces JOIN visible USING (video_id, track_id)
WHERE faces.time <= visible.max_time
QUALIFY row_number() OVER (PARTITION BY video_id, visible.track_id ORDER BY abs(faces.time - visible.target_time)) = 1
ORDER BY name, faces.x
"""

NAMED_QUERIES = {
    "screen-time-by-person": NamedQuery(
        "Screen time and speaking time per person. Still photos are counted separately.", _SCREEN_TIME_BY_PERSON
    ),
    "screen-time-by-video": NamedQuery(
        "Time with at least one face, per video. Still photos are counted separately.", _SCREEN_TIME_BY_VIDEO
    ),
    "screen-time-by-title": NamedQuery(
        "Time with at least one face, per program of the schedule. Still photos are not counted.", _SCREEN_TIME_BY_TITLE
    ),
    "talking-heads": NamedQuery("The longest tracks that are speaking for at least half of the time.", _TALKING_HEADS),
    "group-shots": NamedQuery("Shots with several faces at once.", _GROUP_SHOTS),
    "faces-at": NamedQuery("The faces on screen at --time.", _FACES_AT),
    "screen-time-by-identity": NamedQuery(
        "Screen time and speaking time per identity, across videos, or split --by a column.", SCREEN_TIME_BY_IDENTITY
    ),
    "who-appears-with": NamedQuery("Pairs of identities that share a video or the screen.", WHO_APPEARS_WITH),
    "who-said": NamedQuery("Each use of --word in the captions, with the face that is speaking.", WHO_SAID),
}
IDENTITY_QUERY_NAMES = tuple(name for name, query in NAMED_QUERIES.items() if "$identity_id" in query.sql)


def get_named_query(name: str) -> NamedQuery:
    """Raise `UsageError`, with the closest names, if there is no such query."""
    if name in NAMED_QUERIES:
        return NAMED_QUERIES[name]
    if similar_names := find_similar_names(name):
        raise UsageError(f"there is no query named {name!r}: did you mean {' or '.join(similar_names)}?")
    raise UsageError(f"the query name must be one of {', '.join(NAMED_QUERIES)}, got {name!r}")


def find_similar_names(text: str) -> list[str]:
    """Return the names that contain `text` as whole words, or else the one that it is probably a misspelling of."""
    name = re.sub(r"[\s_]+", "-", text.strip().lower())
    containing_names = [candidate for candidate in NAMED_QUERIES if f"-{name}-" in f"-{candidate}-"]
    return containing_names or difflib.get_close_matches(name, NAMED_QUERIES, n=1)
