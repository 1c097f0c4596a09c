"""The elements that pass between the six indexing transforms.

Each is a small descriptor whose data is computed on access, so a shuffle between any two transforms is cheap.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from facetracks.transforms import storage
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.core.source_file import SourceFile
from facetracks.transforms.execution.worker_pool import FunctionReference
from facetracks.transforms.indexing.lazy_sequence import LazySequence
from facetracks.transforms.indexing.task import ChunkTask
from facetracks.transforms.indexing.user_code import FilterFrames, FrameOperation, MapFrames, UserCode, UserFunction
from facetracks.transforms.tables.schemas import TablePartition

if TYPE_CHECKING:
    from facetracks.transforms.video.frame import Frame

type PartitionOperation = Callable[[TablePartition], TablePartition]

SELECT_BEST_FACE = FunctionReference("mark_best_faces", "facetracks.transforms.tables.rows")


@dataclass(frozen=True)
class SkinMaskOperation:
    """Sets `Frame.skin` for a user's later steps. The detector computes its own masks, only for frames it searches."""

    settings: Settings

    def __call__(self, frame: Frame) -> Frame:
        from facetracks.transforms.indexing.frames import add_skin_mask

        return add_skin_mask(frame, self.settings)


@dataclass(frozen=True)
class LazyFrames(LazySequence["Frame"]):
    """The frames of a chunk, decoded on iteration."""

    task: ChunkTask
    operations: tuple[FrameOperation, ...] = ()

    def generate_items(self) -> Iterator[Frame]:
        from facetracks.transforms.indexing.frames import read_frames

        return read_frames(self.task, self.operations)

    @property
    def storage_options(self) -> storage.StorageOptions:
        return self.task.storage_options


@dataclass(frozen=True)
class FrameRun:
    """Consecutive frames of one video, `Settings.chunk_seconds` long. An unreadable file has one run of no frames."""

    task: ChunkTask
    frames: Sequence[Frame]  # decoded on iteration; `len` and indexing keep all of them in memory
    has_skin_prescreen: bool = False

    @property
    def path(self) -> str:
        """The `path` column of `videos`."""
        return storage.redact_path(self.task.source.path)

    def filter_frames(self, predicate: Callable[[Frame], object]) -> FrameRun:
        """Return a run of the frames for which `predicate` is true. They keep their numbers and times.

        Tracks are interpolated across up to 0.5 s of dropped frames.
        """
        return self.add_operation(FilterFrames(UserFunction.from_callable(predicate)))

    def map_frames(self, function: Callable[[Frame], Frame]) -> FrameRun:
        """Return a run in which each frame has the pixels of `function(frame)`. See `Frame.with_rgb`."""
        return self.add_operation(MapFrames(UserFunction.from_callable(function)))

    def add_operation(self, operation: FrameOperation) -> FrameRun:
        if isinstance(self.frames, LazyFrames) and not self.frames.is_modified:
            return replace(self, frames=replace(self.frames, operations=(*self.frames.operations, operation)))
        return replace(self, frames=[result for frame in self.frames if (result := operation(frame)) is not None])


@dataclass(frozen=True)
class ScoredRun:
    """The detections in one `FrameRun`, without pixels."""

    task: ChunkTask
    user_code: UserCode = field(default_factory=UserCode)
    checkpoint_name: str | None = None  # of the result, in the index's work directory
    inline_result: bytes | None = field(default=None, repr=False)  # the result itself, if it has no checkpoint
    rows_checkpoint_name: str | None = None  # under which `PrebuildRows` may have stored its stream's partitions

    @property
    def path(self) -> str:
        """The `path` column of `videos`."""
        return storage.redact_path(self.task.source.path)

    @property
    def faces(self) -> pa.Table:
        """Every detection before tracking: `frame`, `time`, and the columns that `Face` has."""
        from facetracks.transforms.indexing.scoring import read_detections

        with storage.use_options(self.task.storage_options):
            return read_detections(self)


@dataclass(frozen=True)
class LazyPartitions(LazySequence[TablePartition]):
    """The rows of one file, built from its scored runs on access."""

    runs: tuple[ScoredRun, ...]  # in order
    operations: tuple[PartitionOperation, ...] = ()

    def generate_items(self) -> Iterator[TablePartition]:
        from facetracks.transforms.indexing.partitions import build_partitions

        return build_partitions(self.runs, self.operations)

    @property
    def storage_options(self) -> storage.StorageOptions:
        return self.runs[0].task.storage_options

    def get_components(self, item: TablePartition) -> list[object]:
        return [*item.keys(), *item.values()]

    def __iter__(self) -> Iterator[TablePartition]:
        """Keep the partitions, since they are dicts that the caller may change."""
        return iter(self._items)


@dataclass(frozen=True)
class FaceTracks:
    """All rows of one file."""

    task: ChunkTask  # any one of the file's
    parts: Sequence[TablePartition]  # each maps table names to Arrow tables; they are built on access

    @property
    def source(self) -> SourceFile:
        return self.task.source

    @property
    def path(self) -> str:
        """The `path` column of `videos`."""
        return storage.redact_path(self.source.path)

    def map_parts(self, function: Callable[[dict[str, Any]], dict[str, Any]]) -> FaceTracks:
        """Return these tracks with each part replaced by `function(part)`. Added columns are written too."""
        return self.add_operation(UserFunction.from_callable(function))

    def add_operation(self, operation: PartitionOperation) -> FaceTracks:
        if isinstance(self.parts, LazyPartitions) and not self.parts.is_modified:
            return replace(self, parts=replace(self.parts, operations=(*self.parts.operations, operation)))
        return replace(self, parts=[operation(part) for part in self.parts])


@dataclass(frozen=True)
class CommitResult:
    source_id: str  # of the rows that the index now has for the file
    face_count: int | None = None  # None if no rows were replaced
    error: str | None = None  # why earlier rows were kept instead of new ones
