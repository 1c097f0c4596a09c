"""The checkpoints and error messages of unfinished transcripts. They are deleted with their source's work directory."""

from dataclasses import dataclass

from facetracks.transforms import storage
from facetracks.transforms.tables.commit_log import get_source_id
from facetracks.transforms.tables.index_directory import IndexDirectory

ERROR_FILE_NAME = "error.txt"


@dataclass(frozen=True)
class WorkFiles:
    index_directory: IndexDirectory
    video_id: str

    @property
    def directory(self) -> str:
        source_directory = self.index_directory.get_work_directory(get_source_id(self.video_id))
        return storage.join_path(source_directory, f"transcript-{self.video_id}")

    def read_file(self, name: str) -> bytes | None:
        try:
            return storage.read_bytes(storage.join_path(self.directory, name))
        except FileNotFoundError:
            return None

    def write_file(self, name: str, data: bytes) -> None:
        storage.write_atomically(storage.join_path(self.directory, name), data, self.directory)

    def delete_files(self) -> None:
        for path in storage.list_files(self.directory):
            storage.delete_file(path, prune_up_to=self.index_directory.work_directory)
