"""The work of `ScoreFaces`: analysis of a chunk, and its checkpoint."""

import uuid
import zipfile
from dataclasses import replace

import numpy as np
import pyarrow as pa

from facetracks.models.arrays import NO_FACES, Face
from facetracks.models.detection.callable_detector import DetectionFunctionError
from facetracks.models.imaging.geometry import scale_faces
from facetracks.transforms import storage
from facetracks.transforms.core.source_file import FileLocation, SourceFile
from facetracks.transforms.detection.observations import Observations
from facetracks.transforms.indexing.analysis import ChunkResult, analyze_chunk
from facetracks.transforms.indexing.elements import ScoredRun
from facetracks.transforms.indexing.user_code import UserCodeError
from facetracks.transforms.tables.quantization import to_face_columns
from facetracks.transforms.video.timestamps import TimestampNormalizer

SOURCE_CHANGED_ERROR = "the file changed while it was being indexed"


def score_run(run: ScoredRun) -> tuple[ScoredRun, int]:
    """Compute the result of `run` unless it has a checkpoint. Also return the number of skin-rejected windows.

    An error in the source is returned in `task.error`. An error in writing, or in a user's function, is raised.
    """
    task = run.task
    if result := _read_result(run):
        return run, result.skin_rejected_window_count
    assert task.chunk is not None
    try:
        with storage.cache_reads():  # the video and the audio are demuxed separately
            result = analyze_chunk(task.chunk, task.source.settings, run.user_code)
        has_grown = _check_growth(task.source)
    except UserCodeError:
        raise
    except DetectionFunctionError as error:
        raise UserCodeError(str(error)) from error
    except Exception as error:  # whatever one unusual file raises, the others go on
        return replace(run, task=replace(task, error=storage.format_error(error, task.source.path))), 0

    if has_grown and run.checkpoint_name:  # only this job's commit verifies that the planned bytes are unchanged
        run = replace(run, checkpoint_name=uuid.uuid4().hex)
    if task.index_directory and run.checkpoint_name:
        task.index_directory.write_checkpoint(task.source.id, run.checkpoint_name, result.to_bytes())
    else:
        run = replace(run, inline_result=result.to_bytes())
    return run, result.skin_rejected_window_count


def load_result(run: ScoredRun) -> tuple[ChunkResult, str | None]:
    """Return the result of `run`, and its error, if any. A failed chunk has placeholder frames and no faces.

    A missing result is computed: a finished commit has deleted the checkpoint, or the file was up to date.
    """
    assert run.task.chunk is not None
    if not run.task.error and (result := _read_result(run)):
        return result, None
    if not run.task.error:
        run, _ = score_run(replace(run, checkpoint_name=None))
    if run.inline_result:
        return ChunkResult.from_bytes(run.inline_result), None
    assert run.task.chunk is not None
    return ChunkResult(Observations.create_lost_frames(run.task.chunk.packet_count)), run.task.error


def read_detections(run: ScoredRun) -> pa.Table:
    """Return `ScoredRun.faces`."""
    frame_numbers, times, faces = np.empty(0, np.int64), np.empty(0), NO_FACES
    if chunk := run.task.chunk:
        observations = load_result(run)[0].observations
        normalizer = TimestampNormalizer(chunk.stream_info.frame_rate, chunk.stream_info.is_broadcast)
        frame_times, _, _ = normalizer.normalize_timestamps(observations.frame_records["pts_seconds"])
        frame_indices = observations.detections["frame"]
        frame_numbers = chunk.first_frame + frame_indices
        times = (chunk.start_time + frame_times[frame_indices]).round(6)
        faces = scale_faces(observations.detections["face"], *chunk.stream_info.display_size)
    columns = to_face_columns(faces)
    return pa.table(
        {"frame": frame_numbers.astype(np.int32), "time": times} | {name: columns[name] for name in Face._fields}
    )


def _check_growth(source: SourceFile) -> bool:
    """Return whether the file is larger than it was when it was planned. Raise `OSError` after any other change."""
    present = FileLocation(source.location.path, *storage.stat_file(source.path))
    if present.size <= source.location.size and not present.matches(source.location):
        raise OSError(SOURCE_CHANGED_ERROR)
    return present.size > source.location.size


def _read_result(run: ScoredRun) -> ChunkResult | None:
    """Return the stored result of `run`, or None if it is missing or truncated."""
    task = run.task
    data = run.inline_result
    if data is None and task.index_directory and run.checkpoint_name:
        data = task.index_directory.read_checkpoint(task.source.id, run.checkpoint_name)
    try:
        return ChunkResult.from_bytes(data) if data else None
    except EOFError, KeyError, ValueError, zipfile.BadZipFile:
        return None
