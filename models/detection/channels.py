"""The channels that the sliding-window search transforms, in a layout in which adjacent windows read adjacent elements.

That layout is (rows, channels, stride, phase_length): phase p of a row has its pixels p, p + stride, and so on.
"""

import numpy as np

from facetracks.models.arrays import FloatArray
from facetracks.models.numeric.jit import jit_helper, jit_kernel
from facetracks.models.numeric.simd import LANE_COUNT, VectorQuad, broadcast, load_vector, maximum, store_vector

# The means over 2x2 pixels of U, of V, and of the absolute luma differences in four directions: horizontal, vertical,
# and both diagonals. Unlike luma itself, those edge channels tolerate a face that is not centered in its window.
POOLED_CHROMA_COUNT = 2
POOLED_CHANNEL_COUNT = 6


@jit_kernel
def deinterleave_columns(level: FloatArray, stride: int, top: int, height: int) -> FloatArray:
    """Return the phases of `height` rows of a (3, rows, columns) level from the row `top`, padded with zeros."""
    channel_count, level_height, width = level.shape
    phase_length = width // stride + LANE_COUNT + 1
    phases = np.zeros((height, channel_count, stride, phase_length), np.float32)
    sources = level.reshape(-1)
    targets = phases.reshape(-1)
    for y in range(min(height, level_height - top)):
        for channel in range(channel_count):
            for phase in range(stride):
                source = (channel * level_height + top + y) * width + phase
                target = ((y * channel_count + channel) * stride + phase) * phase_length
                for x in range((width - phase + stride - 1) // stride):
                    targets[np.uint64(target + x)] = sources[np.uint64(source + x * stride)]
    return phases


@jit_kernel
def compute_pooled_channels(phases: FloatArray) -> FloatArray:
    """Return the phases of the pooled channels, from YUV `phases` with an even stride and an odd number of rows."""
    height, channel_count, stride, phase_length = phases.shape
    pooled = np.zeros((height // 2, POOLED_CHANNEL_COUNT, stride // 2, phase_length), np.float32)
    channel_length = stride * phase_length
    row_length = channel_count * channel_length
    pooled_channel_length = channel_length // 2
    quarter = broadcast(0.25)
    for y in range(height // 2):
        for phase in range(stride // 2):
            # The offsets of the block's two columns, and of the column after it, which may be in the first phase.
            left = 2 * y * row_length + 2 * phase * phase_length
            middle = left + phase_length
            right = middle + phase_length if 2 * phase + 2 < stride else 2 * y * row_length + 1
            target = y * POOLED_CHANNEL_COUNT * pooled_channel_length + phase * phase_length
            for x in range(0, phase_length - LANE_COUNT, LANE_COUNT):
                for channel in range(POOLED_CHROMA_COUNT):
                    offset = (channel + 1) * channel_length + x
                    a, b, c, d = _load_block(phases, left + offset, middle + offset, row_length)
                    store_vector(
                        pooled, target + channel * pooled_channel_length + x, LANE_COUNT, (a + b + c + d) * quarter
                    )
                horizontal = vertical = falling = rising = broadcast(0)
                for offset in (x, x + row_length):
                    for first, second in ((left, middle), (middle, right)):
                        a, b, c, d = _load_block(phases, first + offset, second + offset, row_length)
                        horizontal = horizontal + maximum(a - b, b - a)
                        vertical = vertical + maximum(a - c, c - a)
                        falling = falling + maximum(a - d, d - a)
                        rising = rising + maximum(b - c, c - b)
                for direction, total in enumerate((horizontal, vertical, falling, rising)):
                    offset = target + (POOLED_CHROMA_COUNT + direction) * pooled_channel_length + x
                    store_vector(pooled, offset, LANE_COUNT, total * quarter)
    return pooled


@jit_helper
def _load_block(phases: FloatArray, left: int, right: int, row_length: int) -> VectorQuad:
    """Return the top left, top right, bottom left and bottom right pixels of `LANE_COUNT` blocks of 2x2 pixels."""
    return (
        load_vector(phases, left, LANE_COUNT),
        load_vector(phases, right, LANE_COUNT),
        load_vector(phases, left + row_length, LANE_COUNT),
        load_vector(phases, right + row_length, LANE_COUNT),
    )
