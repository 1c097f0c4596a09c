"""The standard 8-bit YUV values of black, white, red, green and blue."""

import numpy as np
import pytest

from facetracks.models.imaging.color import ColorSpace

RGB_COLORS = np.array([[0, 0, 0], [255, 255, 255], [255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)

# Test parameters: a color space, and `RGB_COLORS` in it.
YUV_COLORS = [
    pytest.param(
        ColorSpace(0.299, 0.114, is_full_range=False),
        [[16, 128, 128], [235, 128, 128], [81, 90, 240], [145, 54, 34], [41, 240, 110]],
        id="bt601-limited",
    ),
    pytest.param(
        ColorSpace(0.299, 0.114, is_full_range=True),
        [[0, 128, 128], [255, 128, 128], [76, 85, 255], [150, 44, 21], [29, 255, 107]],
        id="bt601-full",
    ),
    pytest.param(
        ColorSpace(0.2126, 0.0722, is_full_range=False),
        [[16, 128, 128], [235, 128, 128], [63, 102, 240], [173, 42, 26], [32, 240, 118]],
        id="bt709-limited",
    ),
    pytest.param(
        ColorSpace(0.2126, 0.0722, is_full_range=True),
        [[0, 128, 128], [255, 128, 128], [54, 99, 255], [182, 30, 12], [18, 255, 116]],
        id="bt709-full",
    ),
]
