"""The rows of one video stream of a file, from the observations of its chunks."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from facetracks.transforms import storage
from facetracks.transforms.captions.cues import Transcript
from facetracks.transforms.core.model_loader import load_embedder
from facetracks.transforms.core.source_file import SourceFile
from facetracks.transforms.detection.observations import Observations
from facetracks.transforms.tables.captions import build_caption_rows
from facetracks.transforms.tables.rows import create_empty_partition
from facetracks.transforms.tables.schemas import TablePartition
from facetracks.transforms.tables.table_builder import TableBuilder
from facetracks.transforms.tables.video_row import build_video_row, compute_fps, get_status, to_videos_table
from facetracks.transforms.tracking.person_clustering import PersonClusterer
from facetracks.transforms.video.stream_info import Chunk, VideoStreamInfo

PARTITION_SECONDS = 3600.0, 4320.0  # see `PartitionBuffer.partition_seconds`


class FileTableBuilder:
    """Takes the chunks of one video stream in order. The last partition has the row of `videos`."""

    def __init__(self, source: SourceFile, stream_info: VideoStreamInfo) -> None:
        self._source = source
        self._stream_info = stream_info
        self._video_id = source.id + stream_info.id_suffix
        clusterer = PersonClusterer(load_embedder(source.settings))
        self._builder = TableBuilder(
            self._video_id, source.settings, stream_info, stream_info.display_size, clusterer, PARTITION_SECONDS
        )
        self._keyframes: list[dict[str, Any]] = []
        self._subtitles: list[Transcript] = []
        self._chunk_errors: list[str] = []

    @property
    def frame_count(self) -> int:
        return self._builder.timestamps.frame_count

    def push(self, chunk: Chunk, observations: Observations, error: str | None) -> list[TablePartition]:
        """Add a chunk, and return the partitions that it completes. `error` says why it could not be analyzed."""
        if chunk.start:
            self._keyframes.append({"frame": self.frame_count, **asdict(chunk.start)})
        self._subtitles += chunk.subtitles
        if error and error not in self._chunk_errors:
            self._chunk_errors.append(error)
        _, _, partitions = self._builder.push(observations)
        return partitions

    def finish(self) -> Iterator[TablePartition]:
        builder = self._builder
        yield from builder.flush()
        duration = round(builder.timestamps.duration, 6)
        subtitle_rows = build_caption_rows(self._video_id, self._subtitles, -builder.first_pts_seconds)
        closed_caption_rows = build_caption_rows(self._video_id, [builder.captions.take_transcript(duration, True)])
        partition = builder.build_open_partition(is_final=True) if self.frame_count else create_empty_partition()
        yield partition | {
            "captions": pa.concat_tables([subtitle_rows, closed_caption_rows]),
            "videos": self._build_videos_table(duration),
        }

    def _build_videos_table(self, duration: float) -> pa.Table:
        builder = self._builder
        errors = list(filter(None, [builder.damage.format_summary(), self._stream_info.demux_error]))
        errors += self._chunk_errors
        if not errors and not self.frame_count:
            errors.append("none of its frames can be decoded")
        return _build_file_videos_table(
            self._video_id,
            self._source,
            status=get_status(self.frame_count, bool(errors)),
            error="; ".join(errors) or None,
            frames=self.frame_count,
            duration=duration,
            fps=compute_fps(self.frame_count, duration),
            track_count=builder.track_count,
            damage=builder.damage.get_intervals(),
            time_map=builder.timestamps.time_map,
            key_frames=self._keyframes,
            # A crash or a failed read may be transient, so a null fingerprint makes the next job retry the file.
            fingerprint=None if self._chunk_errors else self._source.fingerprint,
            **builder.get_video_metadata(),
        )


def build_failed_partition(source: SourceFile, error: str) -> TablePartition:
    videos = _build_file_videos_table(source.id, source, status="failed", error=error)
    return create_empty_partition() | {"videos": videos}


def _build_file_videos_table(video_id: str, source: SourceFile, **columns: Any) -> pa.Table:
    if source.modification_time is not None:
        columns["source_modified"] = datetime.fromtimestamp(source.modification_time, UTC)
    path = storage.redact_path(source.path)
    return to_videos_table(build_video_row(video_id, path, source.settings, source_size=source.size, **columns))
