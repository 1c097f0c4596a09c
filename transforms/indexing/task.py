"""The unit of indexing work. This module imports no decoder, since the process that only dispatches needs none."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from facetracks.transforms import storage
from facetracks.transforms.core.source_file import SourceFile
from facetracks.transforms.indexing.source_plan import SourcePlan
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.video.stream_info import Chunk

_CHECKPOINT_WORKLOAD = re.compile(r"-(?P<bytes>\d+)B-(?P<milliseconds>\d+)ms\.npz$")


class Workload(NamedTuple):
    """The part of a job's input that a task covers."""

    size_bytes: int
    video_seconds: float


@dataclass(frozen=True)
class ChunkTask:
    """One chunk of one file. A file that is unreadable, or that was skipped, has one task without a chunk."""

    source: SourceFile
    index_directory: IndexDirectory | None = None  # holds the checkpoints; None if the pipeline writes no index
    plan: SourcePlan = field(default_factory=SourcePlan, compare=False, repr=False)
    chunk: Chunk | None = None
    chunk_count: int = 0  # of the whole file
    file_fraction: float = 1.0  # this chunk's fraction of the file's packets
    error: str | None = None  # why the chunk could not be analyzed
    storage_options: storage.StorageOptions = field(default_factory=dict, compare=False, repr=False)

    @property
    def sort_key(self) -> tuple[int, int]:
        """The stream index and the chunk index, which order the tasks of one file."""
        return (self.chunk.stream_info.stream_index, self.chunk.index) if self.chunk else (0, 0)

    @property
    def chunk_name(self) -> str:
        stream_index, chunk_index = self.sort_key
        return f"{stream_index}-{chunk_index:05}"

    @property
    def id(self) -> str:
        return f"{self.source.id}-{self.chunk_name}"

    @property
    def workload(self) -> Workload:
        video_seconds = self.chunk.packet_count / self.chunk.stream_info.frame_rate if self.chunk else 0.0
        return Workload(round((self.source.size or 1) * self.file_fraction), video_seconds)

    def get_checkpoint_name(self, prefix: str) -> str:
        """Return a name that includes the workload, so that a listing shows the progress of a cluster's job."""
        size_bytes, video_seconds = self.workload
        return f"{prefix}-{self.chunk_name}-{size_bytes}B-{round(1000 * video_seconds)}ms"


def parse_workload(path: str) -> Workload | None:
    """Return the workload of the checkpoint at `path`, or None for another file."""
    match = _CHECKPOINT_WORKLOAD.search(path)
    return Workload(int(match["bytes"]), int(match["milliseconds"]) / 1000) if match else None
