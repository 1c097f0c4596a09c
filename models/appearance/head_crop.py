"""Head crops, which are small head-and-shoulders JPEG images, and the thumbnails that are cut from them."""

from functools import cache

import cv2
import numpy as np

from facetracks.models.arrays import LANDMARKS, ByteArray, FaceRow, FloatArray, Pixels, X, Y
from facetracks.models.imaging.color import JPEG_COLOR_SPACE, ColorSpace
from facetracks.models.imaging.geometry import scale_faces, to_windows
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.numeric.jit import jit_kernel
from facetracks.models.registry import LANDMARK_NAMES

MAX_JPEG_BYTES = 8192  # of a head crop

# The geometry of a head crop, in its own pixels. Regions are [rows, columns].
_CROP_HEIGHT = 160
_CROP_WIDTH = 120
_CROP_FACE_SIZE = 66.0
_CROP_FACE_X = 60.0  # the center of the face
_CROP_FACE_Y = 54.0
CLOTHES_REGION = np.s_[112:160, 14:106]
_THUMBNAIL_REGION = np.s_[4:108, 8:112]

_CROP_JPEG_QUALITIES = (80, 40, 5)  # tried in order, until the JPEG fits in `MAX_JPEG_BYTES`
_THUMBNAIL_JPEG_QUALITY = 80
_THUMBNAIL_SIZE = 96
# The approximate conversion to full-range YUV. The offsets include 0.5 for rounding.
_FULL_RANGE_GAIN = 1.14
_FULL_RANGE_LUMA_OFFSET = -15.5
_FULL_RANGE_CHROMA_OFFSET = 128.5


def encode_head_crop(image: YuvImage, face: FaceRow) -> bytes:
    """Return the head crop of `face` as a JPEG of at most `MAX_JPEG_BYTES`. Pixels outside `image` are black.

    Its colors assume the BT.601 matrix, whatever that of `image`: only crops of the same video are compared.
    """
    x, y, scale = to_windows(face[None])[0] * np.array([1, 1, 1 / _CROP_FACE_SIZE])
    box = np.array([[x - _CROP_FACE_X * scale, y - _CROP_FACE_Y * scale, _CROP_WIDTH * scale, _CROP_HEIGHT * scale]])
    yuv = image.sample_boxes(box, _CROP_HEIGHT, _CROP_WIDTH)[0]
    luma, u, v = _to_full_range(yuv, image.color_space.is_full_range)
    bgr = cv2.cvtColor(cv2.merge([luma, v, u]), cv2.COLOR_YCrCb2BGR)
    jpegs = (encode_jpeg(bgr, quality) for quality in _CROP_JPEG_QUALITIES)
    return next(jpeg for jpeg in jpegs if len(jpeg) <= MAX_JPEG_BYTES)


def decode_head_crop(jpeg: bytes) -> Pixels:
    """Return the BGR pixels of a head crop."""
    return np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR))


def encode_thumbnail(head_crop: Pixels, red_weight: float, blue_weight: float) -> bytes:
    """Return a square JPEG of the head in a BGR `head_crop`, whose source frame has the given luma coefficients."""
    head = cv2.resize(head_crop[_THUMBNAIL_REGION], (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    return encode_jpeg(cv2.transform(head, _get_color_correction(red_weight, blue_weight)), _THUMBNAIL_JPEG_QUALITY)


@cache
def _get_color_correction(red_weight: float, blue_weight: float) -> FloatArray:
    """Return the (3, 3) matrix from the BGR colors of a head crop to those of its source frame."""
    yuv_to_rgb = np.linalg.inv(ColorSpace(red_weight, blue_weight, is_full_range=True).get_rgb_to_yuv_matrix())
    return np.array(np.flip((yuv_to_rgb @ JPEG_COLOR_SPACE.get_rgb_to_yuv_matrix())[:3, :3]))


def to_head_crop_face(face: FaceRow) -> FaceRow:
    """Convert `face` from pixels of the frame to pixels of its own head crop."""
    x, y, size = to_windows(face[None])[0]
    scale = _CROP_FACE_SIZE / size
    return _transform_face(face, scale, _CROP_FACE_X - x * scale, _CROP_FACE_Y - y * scale)


def to_thumbnail_face(face: FaceRow) -> FaceRow:
    """Convert `face` from pixels of the frame to pixels of its own thumbnail."""
    rows, columns = _THUMBNAIL_REGION
    scale = _THUMBNAIL_SIZE / (rows.stop - rows.start)
    return _transform_face(to_head_crop_face(face), scale, -columns.start * scale, -rows.start * scale)


def _transform_face(face: FaceRow, scale: float, dx: float, dy: float) -> FaceRow:
    transformed = scale_faces(face, scale, scale)
    transformed[[X, Y]] += (dx, dy)
    transformed[LANDMARKS] += (dx, dy) * len(LANDMARK_NAMES)
    return transformed


def encode_jpeg(bgr: Pixels, quality: int) -> bytes:
    _, data = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return bytes(data)


@jit_kernel
def _to_full_range(yuv: FloatArray, is_full_range: bool) -> ByteArray:
    """Convert (3, rows, columns) planes with zero-centered chroma to full-range 8-bit YUV."""
    gain = np.float32(1.0 if is_full_range else _FULL_RANGE_GAIN)
    luma_offset = 0.5 if is_full_range else _FULL_RANGE_LUMA_OFFSET
    converted = np.empty(yuv.shape, np.uint8)
    for channel in range(3):
        source = yuv[channel].reshape(-1)
        destination = converted[channel].reshape(-1)
        offset = np.float32(_FULL_RANGE_CHROMA_OFFSET if channel else luma_offset)
        for i in range(len(source)):
            destination[i] = min(max(np.int32(source[i] * gain + offset), 0), 255)
    return converted
