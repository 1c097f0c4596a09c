"""The state of a stream across connections: the numbering of its rows, its gaps, and its row of `videos`."""

import json
import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facetracks.transforms.core.model_loader import load_embedder
from facetracks.transforms.live.events import ConnectionOpened
from facetracks.transforms.live.stream_connection import ResumePosition, StreamConnection
from facetracks.transforms.live.stream_source import StreamSource
from facetracks.transforms.tables.rows import replace_column
from facetracks.transforms.tables.schemas import SCHEMAS, TablePartition
from facetracks.transforms.tables.video_row import build_video_row, compute_fps, get_status
from facetracks.transforms.tracking.person_clustering import PersonClusterer
from facetracks.transforms.video.timestamps import PTS_WRAP_SECONDS

type Row = dict[str, Any]

_MAX_SEAMLESS_STEP_FRAMES = 2.5  # a shorter timestamp step between two connections is not a gap
_MIN_WALL_TIME_JUMP_SECONDS = 2.0  # a longer jump across a discontinuity is a gap, even without an error
_TIME_DECIMALS = 6


@dataclass(frozen=True)
class StreamCheckpoint:
    """The state that resuming needs beyond the other columns of `videos`. It is stored in the `bookmark` column."""

    shot_count: int = 0
    person_count: int = 0
    end_wall_time: float = math.nan  # Unix time at which the last finalized frame ends
    resume_position: ResumePosition = ResumePosition()  # noqa: RUF009 (immutable)

    @classmethod
    def from_json(cls, text: str) -> StreamCheckpoint:
        values = json.loads(text)
        pts_seconds, segment_number, keyframe_checksums = values["bookmark"]
        position = ResumePosition(pts_seconds, segment_number, tuple(keyframe_checksums))
        return cls(values["shots"], values["people"], values["wall"], position)

    def to_json(self) -> str:
        """Serialize to the stored format, whose keys must not change."""
        return json.dumps(
            {
                "shots": self.shot_count,
                "people": self.person_count,
                "wall": self.end_wall_time,
                "bookmark": self.resume_position,
            }
        )


class StreamState:
    """Continues from the stored row of `videos`, so that a restart is the same as a reconnection.

    `video_row` is replaced on each change and never modified, so callers may keep it.
    """

    def __init__(self, source: StreamSource, stored_row: Row | None) -> None:
        self._source = source
        columns: Row = {"damage": [], "gaps": [], "time_map": []}
        columns |= stored_row or {}
        columns |= {"status": "live", "error": None}
        self.video_row = build_video_row(source.id, source.path, source.settings, **columns)
        bookmark = self.video_row["bookmark"]
        self._checkpoint = StreamCheckpoint.from_json(bookmark) if bookmark else StreamCheckpoint()
        self._person_clusterer = PersonClusterer(load_embedder(source.settings), self._checkpoint.person_count)
        # The totals at the start of the current connection, which numbers its rows from 0.
        self._base_row = self.video_row
        self._base_shot_count = self._checkpoint.shot_count
        self._gap_cause: str | None = None

    @property
    def resume_position(self) -> ResumePosition:
        return self._checkpoint.resume_position

    @property
    def end_wall_time(self) -> float:
        return self._checkpoint.end_wall_time

    @property
    def frame_count(self) -> int:
        return int(self.video_row["frames"])

    @property
    def is_live(self) -> bool:
        return bool(self.video_row["status"] == "live")

    def set_error(self, error: str | None) -> None:
        self.video_row = self.video_row | {"error": error}

    def record_interruption(self, cause: str | None) -> None:
        """Record why the stream stopped. If frames turn out to be missing, their gap gets the first cause."""
        self._gap_cause = self._gap_cause or cause

    def open_connection(self, event: ConnectionOpened) -> StreamConnection:
        self._base_row = self.video_row
        self._base_shot_count = self._checkpoint.shot_count
        self._person_clusterer.reset_frame_numbers()
        frame_size = event.stream_info.display_size
        if self.frame_count:
            frame_size = self.video_row["width"], self.video_row["height"]
        position = self.resume_position
        if self._source.is_udp:
            # Datagrams are never resent, so a known keyframe means that the same content is broadcast again.
            position = position._replace(keyframe_checksums=())
        return StreamConnection(
            self._source.id, self._source.settings, event, frame_size, self._person_clusterer, position
        )

    def merge_partitions(self, connection: StreamConnection, partitions: list[TablePartition]) -> TablePartition:
        """Concatenate `partitions`, number their rows after those of earlier connections, and update `video_row`."""
        rows = {name: pa.concat_tables(partition[name] for partition in partitions) for name in SCHEMAS}
        for name in SCHEMAS.keys() - {"videos"}:
            rows[name] = self._offset_columns(_fill_wall_time(rows[name], connection))
        if not connection.table_builder.finalized_frame_count:
            return rows

        is_first_write_of_connection = self.frame_count == self._base_row["frames"]
        if is_first_write_of_connection:
            self._base_row = self.video_row | self._get_first_frame_columns(connection)
            self._gap_cause = None
        (last_shot,) = rows["shots"][-1:].to_pylist()
        self._add_signal_gaps(connection, last_shot["end_time"])
        self._update_checkpoint(connection, rows["tracks"], last_shot)
        self._update_video_row(connection, rows["tracks"], last_shot)
        return rows

    def close(self, connection_error: str | None) -> None:
        """Set the final status. `connection_error` is the reason why the stream is unavailable now, if it is."""
        if connection_error and self._gap_cause and self.frame_count:
            open_gap = self._create_gap_until(time.time(), self._gap_cause)
            self.video_row = self.video_row | {"gaps": [*self._get_closed_gaps(), open_gap]}
        counts = {"gaps": len(self.video_row["gaps"]), "damaged intervals": len(self.video_row["damage"])}
        error = ", ".join(f"{name}: {count}" for name, count in counts.items() if count) or None
        status = get_status(self.frame_count, error is not None)
        if not self.frame_count:
            error = connection_error or "no frame was received"
        self.video_row = self.video_row | {"status": status, "error": error}

    def _offset_columns(self, table: pa.Table) -> pa.Table:
        """Add the totals of the earlier connections to the frame numbers, times and IDs in `table`."""
        offsets = {"track_id": self._base_row["track_count"], "shot_id": self._base_shot_count}
        offsets |= dict.fromkeys(("frame", "start_frame", "end_frame"), self._base_row["frames"])
        offsets |= dict.fromkeys(("time", "start_time", "end_time"), self._base_row["duration"])
        for name in offsets.keys() & set(table.column_names):
            table = replace_column(table, name, np.array(pc.add(table[name], offsets[name])).round(_TIME_DECIMALS))
        return table

    def _get_first_frame_columns(self, connection: StreamConnection) -> Row:
        """Return the columns that a connection's first frame sets: the metadata of a new video, or else `gaps`."""
        wall_time = connection.wall_clock.get_wall_time(0.0)
        if not self.frame_count:
            return connection.table_builder.get_video_metadata() | {"wall_time": datetime.fromtimestamp(wall_time, UTC)}

        cause = self._gap_cause
        if not cause and wall_time - self._checkpoint.end_wall_time > _MIN_WALL_TIME_JUMP_SECONDS:
            cause = "the stream skipped ahead"
        step_seconds = math.remainder(connection.first_pts_seconds - self.resume_position.pts_seconds, PTS_WRAP_SECONDS)
        is_seamless = 0 < step_seconds * connection.stream_info.frame_rate < _MAX_SEAMLESS_STEP_FRAMES
        gaps = self._get_closed_gaps()
        if cause and not is_seamless:
            gaps.append(self._create_gap_until(wall_time, cause))
        return {"gaps": gaps}

    def _add_signal_gaps(self, connection: StreamConnection, end_time: float) -> None:
        """Record the gaps within `connection` that lie before `end_time`, in seconds of the whole video."""
        start_time = self._base_row["duration"]
        pending_gaps = connection.wall_clock.pending_gaps
        while pending_gaps and start_time + pending_gaps[0].time < end_time:
            gap = pending_gaps.popleft()
            entry = _create_gap(start_time + gap.time, gap.wall_start, gap.wall_end, "the signal was lost")
            self._base_row = self._base_row | {"gaps": [*self._base_row["gaps"], entry]}

    def _update_checkpoint(self, connection: StreamConnection, tracks: pa.Table, last_shot: Row) -> None:
        self._checkpoint = StreamCheckpoint(
            shot_count=last_shot["shot_id"] + 1,
            person_count=max(self._checkpoint.person_count, _get_next_id(tracks["person_id"])),
            end_wall_time=connection.wall_clock.get_wall_time(last_shot["end_time"] - self._base_row["duration"]),
            resume_position=connection.resume_position,
        )

    def _update_video_row(self, connection: StreamConnection, tracks: pa.Table, last_shot: Row) -> None:
        start_time = self._base_row["duration"]
        end_time = last_shot["end_time"]
        damage = _offset_entries(connection.table_builder.damage.get_intervals(), start_time)
        time_map = _offset_entries(connection.table_builder.timestamps.time_map, start_time)
        # Both lists also cover frames that are not finalized yet.
        self.video_row = self._base_row | {
            "frames": last_shot["end_frame"],
            "duration": end_time,
            "fps": compute_fps(last_shot["end_frame"], end_time),
            "track_count": max(self.video_row["track_count"], _get_next_id(tracks["track_id"])),
            "damage": self._base_row["damage"] + [entry for entry in damage if entry["start_time"] < end_time],
            "time_map": self._base_row["time_map"] + [entry for entry in time_map if entry["time"] < end_time],
            "bookmark": self._checkpoint.to_json(),
        }

    def _create_gap_until(self, wall_end: float, cause: str) -> Row:
        """Return a gap from the end of the last finalized frame to the Unix time `wall_end`."""
        return _create_gap(self.video_row["duration"], self._checkpoint.end_wall_time, wall_end, cause)

    def _get_closed_gaps(self) -> list[Row]:
        """Return the gaps, except for one that was still open when the previous watch ended."""
        return [gap for gap in self.video_row["gaps"] if gap["time"] < self.video_row["duration"]]


def _fill_wall_time(table: pa.Table, connection: StreamConnection) -> pa.Table:
    """Set the `wall_time` column, if `table` has one, to the nearest millisecond. Times count from `connection`."""
    if "wall_time" not in table.column_names:
        return table
    times = np.array(table["time" if "time" in table.column_names else "start_time"])
    milliseconds = np.rint(connection.wall_clock.get_wall_times(times) * 1000).astype(np.int64)
    microseconds = milliseconds * 1000
    return replace_column(table, "wall_time", microseconds)


def _get_next_id(ids: pa.ChunkedArray) -> int:
    return int(max(ids.to_pylist(), default=-1)) + 1


def _create_gap(video_time: float, wall_start: float, wall_end: float, cause: str) -> Row:
    return {
        "time": round(video_time, _TIME_DECIMALS),
        "wall_start": datetime.fromtimestamp(wall_start, UTC),
        "wall_end": datetime.fromtimestamp(max(wall_start, wall_end), UTC),
        "cause": cause,
    }


def _offset_entries(entries: list[dict[str, float]], offset_seconds: float) -> list[dict[str, float]]:
    """Add `offset_seconds` to the times in entries of `damage` or `time_map`, but not to `source_time`."""
    return [
        {
            name: round(value if name == "source_time" else value + offset_seconds, _TIME_DECIMALS)
            for name, value in entry.items()
        }
        for entry in entries
    ]
