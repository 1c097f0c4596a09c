"""`TrackFaces`: face detections to shots and tracks."""

from collections.abc import Iterable

import apache_beam as beam

from facetracks.transforms.indexing.elements import FaceTracks, LazyPartitions, ScoredRun
from facetracks.transforms.indexing.user_code import UserCodeError


@beam.typehints.with_input_types(ScoredRun)
@beam.typehints.with_output_types(FaceTracks)
class TrackFaces(beam.PTransform):  # type: ignore[misc]
    """Groups `ScoredRun`s by file into `FaceTracks`, with shots, tracks, people and active speakers.

    The rows are computed when `FaceTracks.parts` is used. In unbounded input, all runs of a file must be in one window.
    """

    def expand(self, runs: beam.PCollection[ScoredRun]) -> beam.PCollection[FaceTracks]:
        if runs.is_bounded and not runs.windowing.is_default():  # windows could split a file
            runs = runs | beam.WindowInto(beam.window.GlobalWindows())
        return runs | "Key by file" >> beam.Map(_key_by_file) | beam.GroupByKey() | beam.MapTuple(_create_tracks)


def _key_by_file(run: ScoredRun) -> tuple[str, ScoredRun]:
    return run.task.source.id, run


def _create_tracks(source_id: str, group: Iterable[ScoredRun]) -> FaceTracks:
    runs = sorted(group, key=lambda run: run.task.sort_key)
    if len({run.task.id for run in runs}) < len(runs):
        raise UserCodeError(f"{runs[0].path}: a FrameRun was split or repeated; use filter_frames to select frames")
    return FaceTracks(runs[0].task, LazyPartitions(tuple(runs)))
