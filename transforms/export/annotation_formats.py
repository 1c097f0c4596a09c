"""Tracks in the text formats of other tools.

Each function requires that `index` has a table `selected_tracks`, whose `video_id` and `track_id` say what to write.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from facetracks.transforms.export.clips import Row, get_output_name
from facetracks.transforms.export.sources import get_player_start_time
from facetracks.transforms.query.database import Index
from facetracks.transforms.query.formatters import format_csv

type TextFile = tuple[str, Iterator[bytes]]  # a file name and its contents

SELECTED_TRACKS_TABLE = "selected_tracks"

_TRACK_FILTER = f"SEMI JOIN {SELECTED_TRACKS_TABLE} USING (video_id, track_id)"
_VIDEO_FILTER = f"SEMI JOIN {SELECTED_TRACKS_TABLE} USING (video_id)"
# The limits of a WebVTT label's position, as fractions of the image. They keep the label on screen.
_MIN_LABEL_POSITION = 0.05
_MAX_LABEL_POSITION = 0.92
_MIN_SPEAKER_SECONDS = 0.5  # the `speaking_time` from which a label says "speaks"


def format_mot(index: Index, video: Row) -> TextFile:
    """Return a MOTChallenge file, in which frames, ids and pixels count from 1 and the 3D position is unused."""
    rows = index.stream(
        f"""SELECT frame + 1, track_id + 1, x + 1, y + 1, w, h, round(score::DOUBLE, 4),
                   -1 AS world_x, -1 AS world_y, -1 AS world_z
            FROM faces {_TRACK_FILTER} ORDER BY frame, track_id"""
    )
    return f"{get_output_name(video)}.txt", format_csv(rows, header=False)


def format_ava(index: Index, video: Row) -> TextFile:
    """Return AVA-ActiveSpeaker rows with both a label and a score. Box corners are fractions of the image.

    The format has no label for unknown, so the faces without a `speaking` value are omitted.
    """
    name = get_output_name(video)
    corners = "x / $width", "y / $height", "(x + w) / $width", "(y + h) / $height"
    clamped_corners = ", ".join(f"round(least(greatest({corner}, 0), 1)::DOUBLE, 4)" for corner in corners)
    rows = index.stream(
        f"""SELECT $name, round(time, 3), {clamped_corners},
                   if(speaking > 0.5, 'SPEAKING_AUDIBLE', 'NOT_SPEAKING'), $name || ':' || track_id,
                   round(speaking::DOUBLE, 4)
            FROM faces {_TRACK_FILTER} WHERE speaking IS NOT NULL ORDER BY track_id, frame""",
        name=name,
        width=video["width"],
        height=video["height"],
    )
    return f"{name}.csv", format_csv(rows, header=False, quoting="none")


def format_ava_scorer_inputs(paths: Iterable[Path]) -> list[TextFile]:
    """Return both inputs of the official scorer, from the files at `paths` that `format_ava` produced.

    Ground truth has no score. A prediction's label is always SPEAKING_AUDIBLE, and its score is that label's.
    """
    sorted_paths = sorted(paths)

    def read_rows() -> Iterator[list[bytes]]:
        for path in sorted_paths:
            yield from (line.rsplit(b",", 3) for line in path.read_bytes().splitlines())

    ground_truth = (b"%b,%b,%b\n" % (box, label, entity) for box, label, entity, _ in read_rows())
    predictions = (b"%b,SPEAKING_AUDIBLE,%b,%b\n" % (box, entity, score) for box, _, entity, score in read_rows())
    return [("groundtruth.csv", ground_truth), ("predictions.csv", predictions)]


def format_vtt(index: Index, video: Row) -> TextFile:
    """Return a WebVTT file that shows a label under each track's median position."""
    tracks = index.sql(
        f"""SELECT track_id, person_id, is_still, start_time, end_time, speaking_time, label_x, label_y
            FROM tracks JOIN (SELECT track_id, median(x + w / 2) AS label_x, median(y + h) AS label_y
                              FROM faces {_TRACK_FILTER} GROUP BY ALL)
            USING (track_id) WHERE video_id = $video_id ORDER BY start_time, track_id""",
        video_id=video["video_id"],
    )
    blocks = ["WEBVTT", *(_format_vtt_cue(track, video) for track in tracks.to_pylist())]
    return f"{get_output_name(video)}.vtt", (f"{block}\n\n".encode() for block in blocks)


def _format_vtt_cue(track: Row, video: Row) -> str:
    player_start_time = get_player_start_time(video)
    start_milliseconds = round(max(track["start_time"] + player_start_time, 0) * 1000)
    end_milliseconds = max(round((track["end_time"] + player_start_time) * 1000), start_milliseconds + 1)
    timing = f"{_format_vtt_timestamp(start_milliseconds)} --> {_format_vtt_timestamp(end_milliseconds)}"
    position = _clamp_label_position(track["label_x"] / video["width"])
    line = _clamp_label_position(track["label_y"] / video["height"])
    label = f"Person {track['person_id']}"
    if track["is_still"]:
        label += " (photo)"
    elif (track["speaking_time"] or 0) >= _MIN_SPEAKER_SECONDS:
        label += " (speaks)"
    return f"track-{track['track_id']}\n{timing} position:{position:.0%} line:{line:.0%}\n{label}"


def _clamp_label_position(fraction: float) -> float:
    return min(max(fraction, _MIN_LABEL_POSITION), _MAX_LABEL_POSITION)


def _format_vtt_timestamp(total_milliseconds: int) -> str:
    seconds, milliseconds = divmod(total_milliseconds, 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}.{milliseconds:03}"


def format_csv_tables(index: Index, include_all_videos: bool) -> Iterator[TextFile]:
    """Yield a CSV file per table. Unless `include_all_videos` is set, omit videos without a selected track.

    The file name and timecodes follow each table's own columns.
    """
    video_filter = "" if include_all_videos else _VIDEO_FILTER
    videos = index.stream(
        f"""SELECT * EXCLUDE (key_frames), _get_file_name(path) AS name,
                   if(frames > 0, timecode_at(timecode, timecode_rate, duration), NULL) AS end_timecode
            FROM videos {video_filter} ORDER BY path, video_id"""
    )
    yield "videos.csv", format_csv(videos)
    interval_columns = {"start_timecode": "start_time", "end_timecode": "end_time"}
    for table, row_filter, sort_columns, time_columns in (
        ("shots", video_filter, "shot_id", interval_columns),
        ("captions", video_filter, "source, start_time, end_time, language, text", interval_columns),
        ("tracks", _TRACK_FILTER, "track_id", interval_columns),
        ("faces", _TRACK_FILTER, "track_id, frame", {"timecode": "time"}),
        ("schedule", video_filter, "schedule_id", interval_columns),
    ):
        timecodes = ", ".join(
            f"timecode_at(_videos.timecode, _videos.timecode_rate, greatest(selected.{time}, 0)) AS {name}"
            for name, time in time_columns.items()
        )
        sort_keys = ", ".join(f"selected.{name}" for name in sort_columns.split(", "))
        rows = index.stream(
            f"""SELECT selected.*, _get_file_name(_videos.path) AS name, {timecodes}
                FROM (FROM {table} {row_filter}) AS selected JOIN _videos USING (video_id)
                ORDER BY video_id, {sort_keys}"""
        )
        yield f"{table}.csv", format_csv(rows)
