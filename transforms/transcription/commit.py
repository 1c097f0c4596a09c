"""The commit of finished transcripts to an index."""

import itertools
from collections.abc import Iterable
from operator import attrgetter

import pyarrow as pa

from facetracks.transforms.export.clips import Row
from facetracks.transforms.tables.commit_log import SourceFiles, get_marker_name, get_source_id
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.reader import to_video_dicts
from facetracks.transforms.tables.schemas import deserialize_parquet, select_standard_columns
from facetracks.transforms.tables.transcripts import add_transcript, get_audio_id
from facetracks.transforms.transcription.elements import ChunkResult
from facetracks.transforms.transcription.work_files import ERROR_FILE_NAME, WorkFiles


def commit_transcripts(index_directory: IndexDirectory, results: Iterable[ChunkResult]) -> list[str]:
    """Commit each video of one source whose `results` have no error, and return their ids. Repeating this is safe."""
    committed_ids = []
    get_video_id = attrgetter("video_id")
    for video_id, group in itertools.groupby(sorted(results, key=get_video_id), get_video_id):
        video_results = list(group)
        work_files = WorkFiles(index_directory, video_id)
        if error := next((result.error for result in video_results if result.error), None):
            work_files.write_file(ERROR_FILE_NAME, error.encode(errors="replace"))
            continue
        if _commit_video(index_directory, video_id, video_results):
            committed_ids.append(video_id)
        work_files.delete_files()
    return committed_ids


def find_video(files: SourceFiles, video_id: str) -> Row | None:
    """Return the row of `videos` for `video_id` in the files of its source."""
    marker = files.get(get_marker_name(get_source_id(video_id)))
    videos = to_video_dicts(select_standard_columns("videos", deserialize_parquet(marker))) if marker else []
    return next((video for video in videos if video["video_id"] == video_id), None)


def _commit_video(index_directory: IndexDirectory, video_id: str, results: list[ChunkResult]) -> bool:
    """Return False if another job has removed the video, or has indexed other audio, since it was planned."""
    record = results[0].record
    assert record is not None
    rows = pa.concat_tables(deserialize_parquet(result.parquet_data) for result in results).sort_by("start_time")
    source_id = get_source_id(video_id)
    commit_log = index_directory.commit_log
    with commit_log.lock():
        commit_log.finish_commit(source_id)
        files = commit_log.read_files(source_id)
        video = find_video(files, video_id)
        if video is None or get_audio_id(video) != record.audio_id:
            return False
        commit_log.commit(source_id, add_transcript(source_id, files, video_id, record, rows))
    return True
