"""Convert decoded frames to upright YUV images, and deinterlace them."""

import itertools
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
from av.filter import Graph

from facetracks.models.arrays import ByteArray
from facetracks.models.imaging.color import ColorSpace
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.transforms.video.stream_info import (
    BYTE_STREAM_FORMATS,
    NO_CROP,
    Crop,
    Orientation,
    VideoStreamInfo,
)

_PLANAR_FORMATS = frozenset(
    f"{prefix}{subsampling}p" for prefix in ("yuv", "yuvj") for subsampling in (410, 411, 420, 422, 440, 444)
)
# The luma weights of red and blue.
_BT601 = (0.299, 0.114)
_BT709 = (0.2126, 0.0722)
_BT2020 = (0.2627, 0.0593)
_LUMA_WEIGHTS = {1: _BT709, 5: _BT601, 6: _BT601, 9: _BT2020, 10: _BT2020}  # by AVColorSpace value
_HD_MATRIX = 1  # AVCOL_SPC_BT709
_SD_MATRIX = 6  # AVCOL_SPC_SMPTE170M
_LIMITED_RANGE = 1  # AVCOL_RANGE_MPEG
_FULL_RANGE = 2  # AVCOL_RANGE_JPEG
_MIN_HD_WIDTH = 1280
_MAX_SD_HEIGHT = 608
_MIN_DEINTERLACE_SIZE = 16  # pixels
_UPRIGHT = Orientation()


def get_color_tags(frame: av.VideoFrame) -> tuple[int, int]:
    """Return the AVColorSpace and AVColorRange of `frame`. An untagged matrix follows from its size, as in players."""
    is_hd = frame.width >= _MIN_HD_WIDTH or frame.height > _MAX_SD_HEIGHT
    default_matrix = _HD_MATRIX if is_hd else _SD_MATRIX
    is_full_range = frame.color_range == _FULL_RANGE or "j" in frame.format.name
    matrix = frame.colorspace if frame.colorspace in _LUMA_WEIGHTS else default_matrix
    return matrix, _FULL_RANGE if is_full_range else _LIMITED_RANGE


def get_color_space(frame: av.VideoFrame) -> ColorSpace:
    matrix, color_range = get_color_tags(frame)
    return ColorSpace(*_LUMA_WEIGHTS[matrix], color_range == _FULL_RANGE)


def to_planar_frame(frame: av.VideoFrame) -> av.VideoFrame:
    """Return `frame` as top-down 8-bit Y, U and V planes, converting it only if necessary."""
    if frame.format.name in _PLANAR_FORMATS and frame.planes[0].line_size > 0:
        return frame
    if frame.format.is_rgb or frame.format.has_palette:
        return frame.reformat(format="yuv420p", dst_colorspace="ITU601", dst_color_range="MPEG", threads=1)
    return frame.reformat(format="yuv420p", threads=1)


def to_yuv_image(
    frame: av.VideoFrame,
    stream_info: VideoStreamInfo,
    codec_pixel_aspect: float = 1.0,
    min_rows_per_cell: float = math.inf,
) -> YuvImage:
    """Wrap the planes of `frame`, a result of `to_planar_frame`. They are copied only to crop, rotate or flip them.

    `codec_pixel_aspect` applies where the container's value does not: in byte streams, and after a size change.
    """
    coded_size = (frame.width, frame.height)
    pixel_aspect = stream_info.pixel_aspect
    crop = stream_info.crop
    if coded_size != stream_info.coded_size:
        pixel_aspect = codec_pixel_aspect
        crop = NO_CROP
    elif stream_info.container_format in BYTE_STREAM_FORMATS and crop == NO_CROP:
        pixel_aspect = codec_pixel_aspect
    width, height = stream_info.compute_display_size(coded_size, pixel_aspect, frame.interlaced_frame)
    planes = []
    plane_widths = []
    for plane in frame.planes:
        pixels = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)  # includes row padding
        plane_width = plane.width
        if crop != NO_CROP:
            pixels, plane_width = _apply_crop(pixels, plane_width, coded_size, crop)
        if stream_info.orientation != _UPRIGHT:
            pixels = _apply_orientation(pixels[:, :plane_width], stream_info.orientation)
            plane_width = pixels.shape[1]
        planes.append(pixels)
        plane_widths.append(plane_width)
    return YuvImage(
        (planes[0], planes[1], planes[2]),
        (plane_widths[0], plane_widths[1], plane_widths[2]),
        width,
        height,
        min_rows_per_cell,
        get_color_space(frame),
    )


def _apply_crop(plane: ByteArray, plane_width: int, coded_size: tuple[int, int], crop: Crop) -> tuple[ByteArray, int]:
    """Return `plane`, which may be subsampled, without the edges in `crop`, and its width without row padding."""
    width, height = coded_size
    top = crop.top * len(plane) // height
    bottom = len(plane) - crop.bottom * len(plane) // height
    left = crop.left * plane_width // width
    right = plane_width - crop.right * plane_width // width
    return np.ascontiguousarray(plane[top:bottom, left:]), right - left


def _apply_orientation(plane: ByteArray, orientation: Orientation) -> ByteArray:
    if orientation.swap_axes:
        plane = plane.T
    if orientation.flip_rows:
        plane = plane[::-1]
    if orientation.flip_columns:
        plane = plane[:, ::-1]
    return np.ascontiguousarray(plane)


class _FrameFormat(NamedTuple):
    """The properties that must be constant within one filter graph."""

    is_interlaced: bool
    width: int
    height: int
    pixel_format: str
    color_space: int


def deinterlace_frames(frames: Iterable[av.VideoFrame], stream_info: VideoStreamInfo) -> Iterator[av.VideoFrame]:
    """Yield one frame for each of the planar `frames`. An interlaced one is interpolated from its first field."""
    for frame_format, group in itertools.groupby(frames, _get_frame_format):
        coded_size = (frame_format.width, frame_format.height)
        has_two_fields = frame_format.is_interlaced and not stream_info.is_field_size(
            coded_size, stream_info.pixel_aspect
        )
        if has_two_fields and min(coded_size) >= _MIN_DEINTERLACE_SIZE:
            yield from _apply_bwdif(group, frame_format)
        else:
            yield from group


def _get_frame_format(frame: av.VideoFrame) -> _FrameFormat:
    return _FrameFormat(bool(frame.interlaced_frame), frame.width, frame.height, frame.format.name, frame.colorspace)


def _apply_bwdif(frames: Iterable[av.VideoFrame], frame_format: _FrameFormat) -> Iterator[av.VideoFrame]:
    graph: Any = Graph()
    graph.threads = 1
    source = graph.add_buffer(
        width=frame_format.width,
        height=frame_format.height,
        format=frame_format.pixel_format,
        time_base=Fraction(1, 25),  # required, but unused
    )
    graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
    for index, frame in enumerate(itertools.chain(frames, [None])):
        graph.push(frame)
        if index:  # the filter needs the next frame too
            yield graph.pull()
