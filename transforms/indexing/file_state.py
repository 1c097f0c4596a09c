"""The state of an input file, and the result of a job for it."""

from dataclasses import dataclass
from enum import Enum


class FileState(Enum):
    """The state of an input file relative to an index, before a job."""

    NEW = "new"
    RETRY = "unfinished"
    CHANGED = "changed"  # its content or a setting has changed, or the user asked for new rows
    CAPTIONS = "new captions"  # only its caption files have changed
    MOVED = "moved"
    TOUCHED = "touched"  # only its modification time has changed
    COPY = "copy"  # it has the same content as another file, which stands for both
    DONE = "up to date"
    OUTDATED = "outdated"  # its rows are from an earlier algorithm or bundled model
    OFFLINE = "offline"  # it is indexed, but now inaccessible, empty or truncated; its rows are kept
    EXCLUDED = "excluded"

    @property
    def needs_analysis(self) -> bool:
        return self in (FileState.NEW, FileState.RETRY, FileState.CHANGED)

    @property
    def needs_work(self) -> bool:
        return self.needs_analysis or self in (FileState.CAPTIONS, FileState.MOVED, FileState.TOUCHED)


@dataclass(frozen=True)
class FileResult:
    path: str  # redacted
    state: FileState
    detail: str | None = None  # what has changed, or which file it is a copy of
    source_id: str | None = None  # of its rows
    error: str | None = None  # why the job did not update its rows
