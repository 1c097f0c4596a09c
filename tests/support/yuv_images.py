"""Builders of `YuvImage` test inputs."""

import numpy as np

from facetracks.models.imaging.yuv_image import YuvImage


def to_yuv_image(rgb):
    """Convert uint8 (height, width, RGB) in the same way as an image file that OpenCV has decoded."""
    return YuvImage.from_bgr(np.ascontiguousarray(rgb[..., ::-1]))
