"""YUV color spaces."""

from dataclasses import dataclass

import numpy as np

from facetracks.models.arrays import FloatArray

NEUTRAL_CHROMA = 128


@dataclass(frozen=True)
class ColorSpace:
    """The luma coefficients and range of a YUV encoding, such as limited-range BT.709."""

    red_weight: float  # Kr
    blue_weight: float  # Kb
    is_full_range: bool  # True if luma runs from 0 to 255, False if from 16 to 235

    def get_rgb_to_yuv_matrix(self) -> FloatArray:
        """Return the (4, 4) matrix from (R, G, B, 1), with colors from 0 to 1, to (Y, U, V, 1)."""
        black, white, chroma_amplitude = (0, 255, 127.5) if self.is_full_range else (16, 235, 112)
        luma = np.array([self.red_weight, 1 - self.red_weight - self.blue_weight, self.blue_weight])
        u = ([0, 0, 1] - luma) / (1 - self.blue_weight)
        v = ([1, 0, 0] - luma) / (1 - self.red_weight)
        return np.array(
            [
                [*luma * (white - black), black],
                [*u * chroma_amplitude, NEUTRAL_CHROMA],
                [*v * chroma_amplitude, NEUTRAL_CHROMA],
                [0, 0, 0, 1],
            ]
        )


JPEG_COLOR_SPACE = ColorSpace(0.299, 0.114, is_full_range=True)
