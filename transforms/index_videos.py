"""`IndexVideos`: the six indexing transforms as one."""

from typing import Any

import apache_beam as beam

from facetracks.transforms import storage
from facetracks.transforms.core.settings import RequestedSettings
from facetracks.transforms.decode_frames import DecodeFrames, attach_index_directory
from facetracks.transforms.indexing.source_plan import IndexRequest
from facetracks.transforms.prescreen_skin import PrescreenSkin
from facetracks.transforms.score_faces import ScoreFaces
from facetracks.transforms.select_best_face import SelectBestFace
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.track_faces import TrackFaces
from facetracks.transforms.write_face_tracks import ResultHandler, WriteFaceTracks


@beam.typehints.with_output_types(dict[str, Any])
class IndexVideos(beam.PTransform):  # type: ignore[misc]
    """Indexes video files into `output`, and emits their rows of `videos` as dicts.

    The input is as for `DecodeFrames`. Files that are up to date are skipped, and any step can be retried.
    `settings`, `upgrade` and `force` are as for `index`, and `on_result` is as for `WriteFaceTracks`.
    `processes` is the number of worker processes per machine; the default is one per core.
    """

    def __init__(
        self,
        output: storage.PathLike,
        settings: RequestedSettings = None,
        processes: int | None = None,
        *,
        upgrade: bool = False,
        force: bool = False,
        on_result: ResultHandler | None = None,
    ) -> None:
        super().__init__()
        self._output = output
        self._request = IndexRequest(settings, upgrade, force)
        self._processes = processes
        self._on_result = on_result

    def expand(self, paths: beam.PCollection[Any]) -> beam.PCollection[dict[str, Any]]:
        runs = paths | DecodeFrames(self._request.settings, processes=self._processes)
        attach_index_directory(runs, IndexDirectory(storage.resolve_path(self._output)), self._request)
        return (
            runs
            | PrescreenSkin()
            | ScoreFaces(processes=self._processes)
            | TrackFaces()
            | SelectBestFace()
            | WriteFaceTracks(self._output, processes=self._processes, on_result=self._on_result)
        )
