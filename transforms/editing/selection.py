"""The tracks that a condition selects, and the names of their people and files."""

import re

from facetracks.transforms.export.clips import Row, get_output_name

_MAX_NAME_LENGTH = 30  # characters, of up to four bytes each


def get_selected_tracks_sql(where: str | None) -> str:
    """Return a query for the tracks that the condition `where` on `appearances` selects.

    `person_key` is equal for the tracks of one person within a video. That is the identity, or else `person_id`. A
    track that is too poor for an identity shares that of its `person_id`, if the selected tracks agree on one.
    """
    # The line break ends any trailing comment in `where`.
    return f"""
        SELECT selected.*, identities.identity_id, identities.name AS person_name,
               coalesce(
                   identities.identity_id,
                   if(identities.is_confirmed IS NOT TRUE AND count(DISTINCT identities.identity_id) OVER person = 1,
                      min(identities.identity_id) OVER person, NULL),
                   -1 - selected.person_id) AS person_key
        FROM (SELECT video_id, track_id, person_id, start_frame, end_frame, start_time, end_time, is_still,
                     duration, height, sharpness, yaw
              FROM appearances WHERE ({where or "true"}\n)) AS selected
        LEFT JOIN identities USING (video_id, track_id)
        WINDOW person AS (PARTITION BY video_id, selected.person_id)"""


def get_person_label(row: Row) -> str:
    """Return the user's name for the person of a track or segment, or else its identity, or else its `person_id`."""
    if row["person_name"]:
        return str(row["person_name"])
    return f"Person {row['person_id']}" if row["identity_id"] is None else f"Identity {row['identity_id']}"


def format_file_stem(row: Row, timecode: str, track_id: int, *, person_first: bool = False) -> str:
    """Return a unique file name, without an extension, for a track or segment `row` that has its video's `path`."""
    label = re.sub(r"\W+", "_", get_person_label(row))[:_MAX_NAME_LENGTH].strip("_") or "Person"
    location = f"{get_output_name(row)}_{re.sub('[:;]', '-', timecode)}"
    return f"{label}_{location}_t{track_id}" if person_first else f"{location}_{label}_t{track_id}"
