"""Reading still images."""

import io

import cv2
import numpy as np

from facetracks.models.arrays import HEIGHT, NO_FACES, WIDTH, Faces, Pixels, X, Y
from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError
from facetracks.transforms.core.settings import MAX_IMAGE_PIXELS

_DAMAGED_ERROR = "not an image, or a damaged one"
_PIXEL_LIMIT_ERROR = f"the image is damaged, or exceeds the limit of {MAX_IMAGE_PIXELS // 1_000_000} megapixels"


class UnusableImageError(InputError):
    """An image cannot be read, or does not match its labels. The message gives the cause without the path."""


def read_image(path: str, labels: Faces = NO_FACES) -> Pixels:
    """Return the BGR pixels of the image at `path`, with its orientation applied.

    Raise `UnusableImageError` if it cannot be decoded, or if one of `labels` lies entirely outside it.
    """
    bgr = _decode_image(_read_file(path))
    height, width = bgr.shape[:2]
    top_left = labels[:, [X, Y]]
    bottom_right = top_left + labels[:, [WIDTH, HEIGHT]]
    if (top_left >= (width, height)).any() or (bottom_right <= 0).any():
        raise UnusableImageError(f"a label lies outside the {width}x{height} image")
    return bgr


def _read_file(path: str) -> bytes:
    try:
        size_bytes, _ = storage.stat_file(path)  # rejects pipes and devices, whose reads might never end
        data = storage.read_bytes(path) if size_bytes else b""
    except (OSError, ValueError) as error:
        raise UnusableImageError(storage.format_error(error, path)) from error
    if not data:
        raise UnusableImageError("the file is empty")
    return data


def _decode_image(data: bytes) -> Pixels:
    if data[4:8] == b"ftyp":
        return _decode_heif_image(data)
    try:
        bgr = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error as error:  # raised before decoding if the image exceeds the limit that worker processes set
        raise UnusableImageError(_PIXEL_LIMIT_ERROR) from error
    if bgr is None:
        raise UnusableImageError(_DAMAGED_ERROR)
    return bgr


def _decode_heif_image(data: bytes) -> Pixels:
    """Decode AVIF, whose orientation OpenCV ignores, or HEIC, which OpenCV cannot read."""
    from PIL import AvifImagePlugin, ImageOps
    from pillow_heif import HeifImageFile

    brands = data[8 : int.from_bytes(data[:4])]
    image_class = AvifImagePlugin.AvifImageFile if b"avif" in brands or b"avis" in brands else HeifImageFile
    try:
        image = image_class(io.BytesIO(data))
        if image.width * image.height <= MAX_IMAGE_PIXELS:
            return cv2.cvtColor(np.asarray(ImageOps.exif_transpose(image).convert("RGB")), cv2.COLOR_RGB2BGR)
    except (EOFError, OSError, RuntimeError, SyntaxError, ValueError) as error:
        raise UnusableImageError(_DAMAGED_ERROR) from error
    raise UnusableImageError(_PIXEL_LIMIT_ERROR)
