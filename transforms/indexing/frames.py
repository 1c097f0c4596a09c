"""Decoded frames as a user's steps see them."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from facetracks.models.arrays import NO_FACES, ByteArray
from facetracks.models.detection.cascade import CascadeDetector
from facetracks.transforms import storage
from facetracks.transforms.core.model_loader import load_detector
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.indexing.task import ChunkTask
from facetracks.transforms.indexing.user_code import FrameOperation, UserCodeError
from facetracks.transforms.video.chunk_decoder import decode_chunk, number_frames
from facetracks.transforms.video.frame import Frame
from facetracks.transforms.video.stream_info import Chunk

_SKIN_MASK_SHAPE = (36, 64)
_ASPECT_RATIO_TOLERANCE = 0.02  # allows for the rounding of a resized image

_logger = logging.getLogger(__name__)


def read_frames(task: ChunkTask, operations: Sequence[FrameOperation]) -> Iterator[Frame]:
    """Yield the frames of `task` that `operations` keep. An unreadable chunk ends early, and does not raise."""
    if task.chunk is None:
        return
    try:
        for frame, is_kept in apply_operations(decode_every_frame(task.chunk), operations):
            if is_kept:
                yield frame
    except UserCodeError:
        raise
    except Exception as error:  # ScoreFaces meets the same error, and records it in `videos`
        path = task.source.path
        _logger.warning("%s: %s", storage.redact_path(path), storage.format_error(error, path))


def decode_every_frame(chunk: Chunk) -> Iterator[Frame]:
    """Yield numbered, picklable frames. Fast mode's frame skipping is off, since it repeats earlier pixels.

    Their planes are read-only: they are the decoder's reference frames, and a change in place would be lost.
    """
    for frame in number_frames(decode_chunk(replace(chunk, skip_mode=None), allow_shortcuts=True), chunk):
        yield replace(_map_planes(frame, _to_read_only_view), av_frame=None)


def copy_read_only_planes(frame: Frame) -> Frame:
    """Return `frame` with writable planes, the type of array for which the kernels are compiled."""
    return _map_planes(frame, lambda plane: np.require(plane, requirements="W"))


def _map_planes(frame: Frame, function: Callable[[ByteArray], ByteArray]) -> Frame:
    y, u, v = map(function, frame.picture.planes)
    return replace(frame, picture=replace(frame.picture, planes=(y, u, v)))


def _to_read_only_view(plane: ByteArray) -> ByteArray:
    view = plane.view()
    view.flags.writeable = False
    return view


def apply_operations(frames: Iterator[Frame], operations: Sequence[FrameOperation]) -> Iterator[tuple[Frame, bool]]:
    """Yield each frame after `operations`, and whether they kept it."""
    for frame in frames:
        for operation in operations:
            result = operation(frame)
            if result is None:
                yield frame, False
                break
            _validate_aspect_ratio(frame, result)
            frame = replace(frame, picture=result.picture, skin=result.skin)  # numbers and times never change
        else:
            yield frame, True


def add_skin_mask(frame: Frame, settings: Settings) -> Frame:
    detector = load_detector(settings)
    if not isinstance(detector, CascadeDetector):  # a baseline method has its own color test, or none
        return frame
    return replace(
        frame, skin=detector.skin.compute_mask(copy_read_only_planes(frame).picture, _SKIN_MASK_SHAPE, NO_FACES)
    )


def _validate_aspect_ratio(frame: Frame, result: Frame) -> None:
    width, height = frame.picture.size
    new_width, new_height = result.picture.size
    if not math.isclose(new_width / new_height, width / height, rel_tol=_ASPECT_RATIO_TOLERANCE):
        raise UserCodeError(
            f"a mapped frame must keep its aspect ratio, since coordinates refer to the source: "
            f"got {new_width:.0f}x{new_height:.0f} for {width:.0f}x{height:.0f}"
        )
