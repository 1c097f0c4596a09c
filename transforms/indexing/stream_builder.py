"""The rows of one video stream, from its scored runs."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from facetracks.transforms.indexing.elements import ScoredRun
from facetracks.transforms.indexing.face_columns import create_face_values, join_face_values, shift_frames
from facetracks.transforms.indexing.scoring import load_result
from facetracks.transforms.tables.file_tables import FileTableBuilder
from facetracks.transforms.tables.schemas import TablePartition


class StreamBuilder:
    """Takes the runs of one video stream in order, and yields its partitions, with the user's face columns."""

    def __init__(self, first_run: ScoredRun) -> None:
        assert first_run.task.chunk is not None
        self._stream_info = first_run.task.chunk.stream_info
        self._builder = FileTableBuilder(first_run.task.source, self._stream_info)
        self._face_columns = first_run.user_code.face_columns
        self._face_values = create_face_values(self._face_columns)

    def push(self, run: ScoredRun) -> Iterator[TablePartition]:
        assert run.task.chunk is not None
        result, error = load_result(run)
        if result.face_values is not None:
            new_values = shift_frames(result.face_values, self._builder.frame_count)
            self._face_values = pa.concat_tables([self._face_values, new_values])
        return map(self._add_face_columns, self._builder.push(run.task.chunk, result.observations, error))

    def finish(self) -> Iterator[TablePartition]:
        return map(self._add_face_columns, self._builder.finish())

    def _add_face_columns(self, partition: TablePartition) -> TablePartition:
        if not self._face_columns:
            return partition
        faces = join_face_values(partition["faces"], self._face_values, self._stream_info.display_size)
        if len(faces):
            self._face_values = self._face_values.filter(pc.greater(self._face_values["frame"], pc.max(faces["frame"])))
        return partition | {"faces": faces}
