"""The content of the data files of one video."""

import base64
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from facetracks.transforms import storage
from facetracks.transforms.core.source_file import restore_path
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.sources import get_player_start_time, is_fast_indexed

THUMBNAILS_PER_FILE = 50  # as in thumbnails.js

_BOX_INTERVAL_SECONDS = 0.2  # The page interpolates between the stored boxes.
_SPEAKING_THRESHOLD = 0.5


def build_video_page_data(
    video: Row, shots: pa.Table, tracks: pa.Table, faces: pa.Table, transcripts: list[Row]
) -> dict[str, Any]:
    """Return the data that video_page.js shows. `video` is a row of `videos`."""
    is_local_file = not storage.is_url(video["path"]) and not video["bookmark"]
    return {
        **{name: video[name] for name in ("width", "height", "fps", "codec", "sound")},
        "source": Path(restore_path(video["path"])).as_uri() if is_local_file else None,
        "is_fast": is_fast_indexed(video),
        "start_time": get_player_start_time(video),
        "shots": shots.drop_columns("video_id").to_pylist(),
        "tracks": tracks.drop_columns(["video_id", "height"]).to_pylist(),
        "transcripts": transcripts,
        "boxes": _sample_boxes(faces),
    }


def build_transcripts(captions: pa.Table) -> list[Row]:
    """Return each `source` of one video's `captions`, with its cues as [start time, end time, text]."""
    cues_by_source = defaultdict(list)
    for cue in captions.to_pylist():
        cues_by_source[cue["source"]].append([round(cue["start_time"], 3), round(cue["end_time"], 3), cue["text"]])
    return [{"source": source, "cues": cues} for source, cues in cues_by_source.items()]


def group_thumbnails(thumbnails: pa.Table) -> defaultdict[int, dict[int, str]]:
    """Return Base64 JPEG images by file number and track ID."""
    groups: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for track_id, jpeg in zip(thumbnails["track_id"].to_pylist(), thumbnails["jpeg"].to_pylist()):
        groups[track_id // THUMBNAILS_PER_FILE][track_id] = base64.b64encode(jpeg).decode()
    return groups


def _sample_boxes(faces: pa.Table) -> dict[int, list[int]]:
    """Return each track's first box, its last box, and one box per `_BOX_INTERVAL_SECONDS`, by track ID.

    A track's list is flat, with six integers per box: time in milliseconds, x, y, width, height, and 1 if speaking.
    """
    column_names = ("track_id", "time", "x", "y", "w", "h", "speaking")
    columns = {name: np.array(faces[name], np.float64) for name in column_names}
    order = np.lexsort((columns["time"], columns["track_id"]))
    track_ids, times, *box_columns, speaking = (values[order] for values in columns.values())

    starts_track = np.diff(track_ids, prepend=-1) != 0
    ends_track = np.diff(track_ids, append=-1) != 0
    starts_interval = np.diff(times // _BOX_INTERVAL_SECONDS, prepend=-1) != 0
    is_sampled = starts_track | ends_track | starts_interval

    rows = np.column_stack([times * 1000, *box_columns, speaking > _SPEAKING_THRESHOLD])
    sampled_rows = np.rint(rows[is_sampled]).astype(np.int64)
    track_rows = np.split(sampled_rows, np.flatnonzero(starts_track[is_sampled])[1:])
    return {int(track_id): boxes.ravel().tolist() for track_id, boxes in zip(track_ids[starts_track], track_rows)}
