"""Functions that a user's pipeline sends to the worker processes."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import cloudpickle
import pyarrow as pa

if TYPE_CHECKING:
    from facetracks.transforms.video.frame import Frame

type FrameOperation = Callable[[Frame], Frame | None]  # returns None to drop the frame


class UserCodeError(RuntimeError):
    """A user's function failed. Unlike an error in a video, this fails the pipeline, and no rows are written."""


@dataclass(frozen=True, repr=False)
class UserFunction:
    """A user's callable, serialized so that lambdas and closures can cross shuffles and reach worker processes."""

    name: str
    pickled_function: bytes
    import_paths: tuple[str, ...]  # the user's `sys.path`, for the modules that the function refers to

    @classmethod
    def from_callable(cls, function: Callable[..., Any]) -> UserFunction:
        name = getattr(function, "__name__", type(function).__name__)
        return cls(name, cloudpickle.dumps(function), tuple(sys.path))

    def __call__(self, *arguments: Any) -> Any:
        try:
            return _load_function(self)(*arguments)
        except Exception as error:
            raise UserCodeError(f"{self.name} raised {error!r}") from error


@lru_cache(maxsize=32)
def _load_function(function: UserFunction) -> Any:
    """Deserialize once per process, so that a callable object can load its own model once."""
    sys.path.extend([path for path in function.import_paths if path not in sys.path])
    return cloudpickle.loads(function.pickled_function)


@dataclass(frozen=True)
class FilterFrames:
    predicate: UserFunction

    def __call__(self, frame: Frame) -> Frame | None:
        return frame if self.predicate(frame) else None


@dataclass(frozen=True)
class MapFrames:
    function: UserFunction

    def __call__(self, frame: Frame) -> Frame:
        result = self.function(frame)
        if not isinstance(result, type(frame)):
            raise UserCodeError(f"map_frames needs a Frame, such as frame.with_rgb(...), got {type(result).__name__}")
        return result


def drop_frame(frame: Frame) -> None:
    return None


@dataclass(frozen=True)
class UserCode:
    """Everything that a user's pipeline adds to the analysis of a chunk. It is falsy if there is nothing."""

    frame_operations: tuple[FrameOperation, ...] = ()
    detector: UserFunction | None = None
    face_columns: tuple[tuple[pa.Field, UserFunction], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.frame_operations or self.detector or self.face_columns)
