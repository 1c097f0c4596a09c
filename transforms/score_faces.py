"""`ScoreFaces`: runs of frames to face detections."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import apache_beam as beam
import pyarrow as pa

from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.execution.context import WorkerContext
from facetracks.transforms.execution.events import emit_event
from facetracks.transforms.execution.metrics import increment_counter
from facetracks.transforms.execution.parallel_flat_map import ParallelFlatMap
from facetracks.transforms.execution.worker_pool import BASE_TIMEOUT_SECONDS, FunctionReference, WorkerError
from facetracks.transforms.indexing.elements import FrameRun, LazyFrames, ScoredRun, SkinMaskOperation
from facetracks.transforms.indexing.task import ChunkTask
from facetracks.transforms.indexing.user_code import UserCode, UserCodeError, UserFunction, drop_frame
from facetracks.transforms.prebuild_rows import PrebuildRows
from facetracks.transforms.tables.schemas import SCHEMAS

if TYPE_CHECKING:
    from facetracks.models.arrays import Face, Pixels
    from facetracks.transforms.video.frame import Frame

_TIMEOUT_SECONDS_PER_FRAME = 2.0
_SCORE_RUN = FunctionReference("score_run")


@beam.typehints.with_input_types(FrameRun)
@beam.typehints.with_output_types(ScoredRun)
class ScoreFaces(beam.PTransform):  # type: ignore[misc]
    """Decodes each `FrameRun` and detects its faces, in one call to a worker process.

    The result is checkpointed in the index of the downstream `WriteFaceTracks`. A decoder crash fails only its run.

    `detector` replaces the built-in one: it takes an RGB array and returns `Face`s. `face_columns` maps new columns of
    `faces` to functions of a `Frame` and a `Face`. A key is a name, for float64, or a `pyarrow.Field`.
    """

    def __init__(
        self,
        *,
        detector: Callable[[Pixels], Iterable[Face]] | None = None,
        face_columns: Mapping[Any, Callable[[Frame, Face], object]] | None = None,
        processes: int | None = None,
    ) -> None:
        super().__init__()
        columns = [(_to_field(key), UserFunction.from_callable(value)) for key, value in (face_columns or {}).items()]
        user_detector = None if detector is None else UserFunction.from_callable(detector)
        self._user_code = UserCode(detector=user_detector, face_columns=tuple(columns))
        self._processes = processes

    def expand(self, runs: beam.PCollection[FrameRun]) -> beam.PCollection[ScoredRun]:
        context = WorkerContext.from_pipeline(runs.pipeline, self._processes)
        return (
            runs
            | "Prepare" >> beam.Map(partial(_prepare_run, user_code=self._user_code, context=context))
            | "Score" >> ParallelFlatMap(partial(_score_run, context=context), context)
            | "Count" >> beam.MapTuple(_update_counters)
            | PrebuildRows(context)
        )


def _to_field(key: Any) -> pa.Field:
    field = pa.field(key, pa.float64()) if isinstance(key, str) else key
    if field.name.lower() in SCHEMAS["faces"].names:
        raise UsageError(f"face_columns must have new names, but faces already has a column {field.name}")
    return field


def _prepare_run(run: FrameRun, user_code: UserCode, context: WorkerContext) -> ScoredRun:
    """Return the description of the work on `run`, which holds no pixels."""
    with context.use_filesystems():
        task = _set_skin_prescreen(run.task, run.has_skin_prescreen)
        if task.chunk is None:
            return ScoredRun(task, user_code)
        if not isinstance(run.frames, LazyFrames) or run.frames.is_modified:
            return _score_frame_list(ScoredRun(task, user_code), run.frames)

        operations = run.frames.operations
        if not all(isinstance(operation, SkinMaskOperation) for operation in operations):
            user_code = replace(user_code, frame_operations=operations)
        # A user's function can change without notice, so its results are never reused by a later job.
        prefix = uuid.uuid4().hex if user_code else task.source.fingerprint
        return ScoredRun(task, user_code, checkpoint_name=task.get_checkpoint_name(prefix))


def _set_skin_prescreen(task: ChunkTask, is_enabled: bool) -> ChunkTask:
    """Make the setting agree with the presence of `PrescreenSkin` in the pipeline."""
    source = task.source
    if task.chunk is None or source.settings.skin_prescreen == is_enabled:
        return task
    source = replace(source, settings=replace(source.settings, skin_prescreen=is_enabled))
    return replace(task, source=source, plan=replace(task.plan, needs_analysis=True))


def _score_frame_list(run: ScoredRun, frames: Sequence[Frame]) -> ScoredRun:
    """Score frames that a user's step has put in place of `FrameRun.frames`, here, without copying their pixels."""
    frames_by_number = {frame.number: frame for frame in frames}
    if len(frames_by_number) < len(frames):
        raise UserCodeError(f"{run.path}: frame numbers repeat; derive frames with with_rgb or dataclasses.replace")
    user_code = replace(run.user_code, frame_operations=(lambda frame: frames_by_number.get(frame.number),))
    scored_run: ScoredRun = _SCORE_RUN(replace(run, user_code=user_code))[0]
    # The result is inline now. The stand-in operation is picklable, and marks the run as changed by the user.
    return replace(scored_run, user_code=replace(user_code, frame_operations=(drop_frame,)))


def _score_run(run: ScoredRun, context: WorkerContext) -> Iterator[tuple[ScoredRun, bool, int]]:
    """Yield the scored run, whether it counts as work of this job, and the windows that the prescreen rejected."""
    task = run.task
    needs_result = task.chunk is not None and (bool(run.user_code) or task.plan.needs_analysis)
    window_count = 0
    if task.chunk and needs_result and not (run.inline_result or task.error):
        timeout_seconds = BASE_TIMEOUT_SECONDS + task.chunk.packet_count * _TIMEOUT_SECONDS_PER_FRAME
        try:
            run, window_count = context.run_in_worker(_SCORE_RUN, run, timeout_seconds=timeout_seconds)
        except WorkerError as error:
            run = replace(run, task=replace(task, error=str(error)))
    if task.index_directory:
        emit_event(task.index_directory.path, task)
    yield run, needs_result, window_count


def _update_counters(run: ScoredRun, is_scored: bool, skin_rejected_window_count: int) -> ScoredRun:
    if is_scored:
        increment_counter("chunks")
        increment_counter("skin_rejected_windows", skin_rejected_window_count)
    return run
