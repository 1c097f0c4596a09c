"""Image pyramids, in which a window of one size matches faces of every size."""

import itertools
from collections import deque
from collections.abc import Iterator

import cv2
import numpy as np

from facetracks.models.arrays import FloatArray
from facetracks.models.imaging.yuv_image import YuvImage

LEVELS_PER_OCTAVE = 3  # in the pyramid of the default detector


def generate_scaled_images(
    image: YuvImage, first_step: float, levels_per_octave: int, min_size: int, margin: int = 0
) -> Iterator[FloatArray]:
    """Yield successively smaller float32 (3, rows, columns) copies of `image`, padded by `margin` black pixels.

    A pixel of the first level spans `first_step` pixels of `image`. The last level is at least `min_size` pixels on
    each side, without the margin.
    """
    previous_octave: deque[FloatArray] = deque(maxlen=levels_per_octave)
    for level_index in itertools.count():
        step = first_step * 2 ** (level_index / levels_per_octave)
        rows = round(image.height / step)
        columns = round(image.width / step)
        if min(rows, columns) < min_size:
            return
        padded = np.zeros((3, rows + 2 * margin, columns + 2 * margin), np.float32)
        planes = padded[:, margin : margin + rows, margin : margin + columns]
        if previous_octave:
            # Bilinear scaling is accurate down to a factor of 0.5. Scaling from up to an octave above, and not from
            # the previous level, accumulates less blur.
            for source_plane, plane in zip(previous_octave[0], planes):
                cv2.resize(source_plane, (columns, rows), dst=plane)
        else:
            planes[:] = image.resize(rows, columns)
        previous_octave.append(planes)
        yield padded
