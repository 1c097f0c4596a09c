"""Division of a video's audio into chunks."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facetracks.transforms.export.indexed_audio import IndexedAudio
from facetracks.transforms.export.sources import AudioLocation
from facetracks.transforms.tables.commit_log import SourceFiles, get_source_id
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.schemas import deserialize_parquet
from facetracks.transforms.tracking.active_speaker import SPEAKING_THRESHOLD
from facetracks.transforms.transcription import MAX_CHUNK_SECONDS
from facetracks.transforms.transcription.commit import find_video
from facetracks.transforms.transcription.elements import AudioChunk, Interval
from facetracks.transforms.transcription.options import TranscriptionOptions
from facetracks.transforms.transcription.selection import create_record, get_skip_reason
from facetracks.transforms.transcription.voice_activity import find_pause

_SEARCH_RADIUS_SECONDS = 5  # around a chunk's nominal end, for a pause
_MAX_SPEAKING_GAP_SECONDS = 0.5


def plan_chunks(index_directory: IndexDirectory, video_id: str, options: TranscriptionOptions) -> list[AudioChunk]:
    """Return the chunks of `video_id`, which end in pauses. There are none if it needs no transcript."""
    files = index_directory.commit_log.read_files(get_source_id(video_id))
    video = find_video(files, video_id)
    if video is None or get_skip_reason(video, list(_read_tables(files, "captions")), options):
        return []
    shots = _read_video_rows(files, "shots", video_id, ["start_frame", "start_time"])
    audio = IndexedAudio.from_video(video, AudioLocation.from_video(video, shots))
    visible_speech = _find_visible_speech(files, video_id) if options.visible_speech_only else None

    chunk_count = math.ceil(video["duration"] / MAX_CHUNK_SECONDS)
    nominal_times = [video["duration"] * index / chunk_count for index in range(1, chunk_count)]
    boundaries = [0.0, *(_find_pause_near(audio, time) for time in nominal_times), video["duration"]]
    record = create_record(video, options)
    intervals = itertools.pairwise(boundaries)
    return [AudioChunk(video_id, record, audio, interval, visible_speech) for interval in intervals]


def _find_pause_near(audio: IndexedAudio, time: float) -> float:
    start_time = time - _SEARCH_RADIUS_SECONDS
    return round(start_time + find_pause(audio.read_waveform(start_time, time + _SEARCH_RADIUS_SECONDS)), 3)


def _find_visible_speech(files: SourceFiles, video_id: str) -> tuple[Interval, ...]:
    faces = _read_video_rows(files, "faces", video_id, ["time", "speaking"])
    times = np.unique(faces.filter(pc.greater(faces["speaking"], SPEAKING_THRESHOLD))["time"].to_numpy())
    runs = np.split(times, np.flatnonzero(np.diff(times) > _MAX_SPEAKING_GAP_SECONDS) + 1)
    return tuple((float(run[0]), float(run[-1])) for run in runs if len(run))


def _read_video_rows(files: SourceFiles, table_name: str, video_id: str, columns: list[str]) -> pa.Table:
    tables = _read_tables(files, table_name)
    return pa.concat_tables(table.filter(pc.equal(table["video_id"], video_id)).select(columns) for table in tables)


def _read_tables(files: SourceFiles, table_name: str) -> Iterator[pa.Table]:
    return (deserialize_parquet(data) for name, data in files.items() if name.startswith(f"{table_name}/"))
