"""The SIMD kernels that resample the planes of a `YuvImage`.

A cell is the source region of one output pixel, and a tap is a source pixel that contributes to a cell. A band is a
group of `LANE_COUNT` adjacent output columns, which fills one vector.
"""

import numpy as np

from facetracks.models.arrays import HEIGHT, WIDTH, Boxes, ByteArray, FloatArray, Indices, X, Y
from facetracks.models.imaging.color import NEUTRAL_CHROMA
from facetracks.models.numeric.jit import jit_helper, jit_kernel
from facetracks.models.numeric.simd import (
    LANE_COUNT,
    Float32x16,
    accumulate_matrix_product,
    allocate_aligned,
    broadcast,
    broadcast_element,
    load_vector,
    maximum,
    reduce_sum,
    store_vector,
)

type Planes = tuple[ByteArray, ByteArray, ByteArray]  # Y, U and V: C-contiguous (rows, stride)
type PlaneWidths = tuple[int, int, int]  # the valid columns of each plane; the rest of a stride is padding

# Columns of the (band_count, 3) band table: the band's first source column, the offset of its weights, and the number
# of source columns that it reads.
_FIRST_COLUMN, _WEIGHT_OFFSET, _COLUMN_COUNT = range(3)
_ROWS_PER_BLOCK = 4  # output rows that are computed together
_EXTRA_TAPS = 3  # upper bound on the taps of a cell beyond its truncated size


@jit_kernel
def downsample_planes_sparse(planes: Planes, plane_widths: PlaneWidths, rows: int, columns: int) -> FloatArray:
    """Return float32 (3, rows, columns): the mean of three evenly spaced rows of each cell, with centered chroma."""
    output = np.empty((3, rows, columns), np.float32)
    row_sums = allocate_aligned(rows * (max(plane_widths) + LANE_COUNT))
    for channel in range(3):
        plane = planes[channel]
        width = plane_widths[channel]
        height, stride = plane.shape
        sum_stride = (width + LANE_COUNT - 1) // LANE_COUNT * LANE_COUNT
        zero_level = np.float32(NEUTRAL_CHROMA if channel else 0)
        for row in range(rows):
            top_offset = int((row + 1 / 6) * height / rows) * stride
            bottom_offset = int((row + 5 / 6) * height / rows) * stride
            middle_offset = int((row + 3 / 6) * height / rows) * stride
            for x in range(0, width, LANE_COUNT):
                top = load_vector(plane, top_offset + x, stride - x)
                bottom = load_vector(plane, bottom_offset + x, stride - x)
                middle = load_vector(plane, middle_offset + x, stride - x)
                store_vector(row_sums, row * sum_stride + x, LANE_COUNT, top + middle + bottom)
        for column in range(columns):
            left = column * width // columns
            cell_width = max((column + 1) * width // columns - left, 1)
            for row in range(rows):
                total = broadcast(0)
                for x in range(0, cell_width, LANE_COUNT):
                    total = total + load_vector(row_sums, row * sum_stride + left + x, cell_width - x)
                output[channel, row, column] = reduce_sum(total) / np.float32(3 * cell_width) - zero_level
    return output


@jit_kernel
def resample_boxes(
    planes: Planes,
    plane_widths: PlaneWidths,
    display_size: tuple[float, float],
    boxes: Boxes,
    min_rows_per_cell: float,
    output: FloatArray,
) -> None:
    """Write the area averages of `boxes` to the float32 (n, channels, rows, columns) `output`.

    The filter is separable: a vertical pass, then a horizontal pass as a product with a banded matrix.
    """
    channels, rows, columns = output.shape[1:]
    display_width, display_height = display_size
    max_width = max(plane_widths)
    max_height = max(len(planes[0]), len(planes[1]), len(planes[2]))
    max_tap_count = _EXTRA_TAPS
    for index in range(len(boxes)):
        cell_width = boxes[index, WIDTH] * max_width / display_width / columns
        cell_height = boxes[index, HEIGHT] * max_height / display_height / rows
        max_tap_count = max(max_tap_count, int(min(cell_width, max_width)) + _EXTRA_TAPS)
        max_tap_count = max(max_tap_count, int(min(cell_height, max_height)) + _EXTRA_TAPS)

    band_count = (columns + LANE_COUNT - 1) // LANE_COUNT
    bands = np.empty((band_count, 3), np.int64)
    first_columns = np.empty(columns, np.int64)
    first_rows = np.empty(rows, np.int64)
    cell_starts = np.zeros(max(rows, columns) + LANE_COUNT, np.float32)
    horizontal_weights = allocate_aligned((max_width + band_count * max_tap_count) * LANE_COUNT)
    vertical_weights = allocate_aligned(max_tap_count * rows)
    row_buffer = allocate_aligned(_ROWS_PER_BLOCK * (max_width // LANE_COUNT + 2) * LANE_COUNT)
    row_step = 1  # from one source row that is read to the next
    row_taps = 0

    for index in range(len(boxes)):
        for channel in range(channels):
            plane = planes[channel]
            width = plane_widths[channel]
            height = len(plane)
            reuses_u_weights = channel == 2 and width == plane_widths[1] and height == len(planes[1])
            if not reuses_u_weights:
                scale = width / display_width
                left = boxes[index, X] * scale
                length = boxes[index, WIDTH] * scale
                column_taps, cell_size = _locate_cells(left, length, columns, width, first_columns, cell_starts)
                _fill_horizontal_weights(first_columns, cell_starts, column_taps, cell_size, bands, horizontal_weights)

                scale = height / display_height
                row_step = max(int(min(boxes[index, HEIGHT] * scale / rows, height) / min_rows_per_cell), 1)
                top = (boxes[index, Y] * scale + (row_step - 1) / 2) / row_step
                length = boxes[index, HEIGHT] * scale / row_step
                read_row_count = (height + row_step - 1) // row_step
                if row_step > 1 and boxes[index, Y] + boxes[index, HEIGHT] <= display_height:
                    # A box inside the image must not include the black area below the last row that is read.
                    length = min(length, read_row_count - top)
                row_taps, cell_size = _locate_cells(top, length, rows, read_row_count, first_rows, cell_starts)
                _fill_vertical_weights(cell_starts, rows, row_taps, cell_size, vertical_weights)

            zero_level = NEUTRAL_CHROMA if channel else 0
            output_offset = (index * channels + channel) * rows * columns
            for row in range(0, rows, _ROWS_PER_BLOCK):
                # The final block repeats the last row if `rows` is not a multiple of the block size.
                block = row, min(row + 1, rows - 1), min(row + 2, rows - 1), min(row + 3, rows - 1)
                _filter_vertically(
                    plane, zero_level, row_step, first_rows, row_taps, vertical_weights, block, bands, row_buffer
                )
                _filter_horizontally(row_buffer, bands, horizontal_weights, block, columns, output, output_offset)


@jit_helper
def _locate_cells(
    start: float, length: float, cell_count: int, source_size: int, first_taps: Indices, cell_starts: FloatArray
) -> tuple[int, float]:
    """Divide an interval of one axis into cells, and return the number of taps per cell and the cell size.

    Write each cell's first source pixel to `first_taps`, and its start relative to that pixel to `cell_starts`. A cell
    is at least one pixel wide, which makes upscaling bilinear.
    """
    step = length / cell_count if length > 0 else 0.0
    cell_size = max(step, 1.0)
    tap_count = min(int(np.ceil(min(cell_size, source_size))) + 1, source_size)
    for cell in range(cell_count):
        cell_start = start + (cell + 0.5) * step - cell_size / 2
        first_taps[cell] = min(max(int(np.floor(cell_start)), 0), source_size - tap_count)
        cell_starts[cell] = cell_start - first_taps[cell]
    return tap_count, cell_size


@jit_helper
def _compute_tap_weights(cell_starts: Float32x16, cell_size: float, pixel_start: Float32x16) -> Float32x16:
    """Return the fraction of each cell that the source pixel at `pixel_start` covers."""
    zero = broadcast(0)
    overlap_start = maximum(cell_starts, pixel_start)
    # This is the minimum of the cell's end and the pixel's end, as min(a, b) = -max(-a, -b).
    overlap_end = zero - maximum(zero - cell_starts - broadcast(cell_size), broadcast(-1) - pixel_start)
    return maximum(overlap_end - overlap_start, zero) * broadcast(1 / cell_size)


@jit_helper
def _fill_horizontal_weights(
    first_columns: Indices,
    cell_starts: FloatArray,
    tap_count: int,
    cell_size: float,
    bands: Indices,
    weights: FloatArray,
) -> None:
    """Fill the band table, and write to `weights` one vector for each source column that each band reads.

    This makes `cell_starts` relative to the first source column of each band.
    """
    weight_offset = 0
    for band in range(len(bands)):
        first_cell = band * LANE_COUNT
        last_cell = min(first_cell + LANE_COUNT, len(first_columns)) - 1
        for cell in range(first_cell, last_cell + 1):
            cell_starts[cell] += first_columns[cell] - first_columns[first_cell]
        column_count = first_columns[last_cell] + tap_count - first_columns[first_cell]
        bands[band, _FIRST_COLUMN] = first_columns[first_cell]
        bands[band, _WEIGHT_OFFSET] = weight_offset
        bands[band, _COLUMN_COUNT] = column_count
        starts = load_vector(cell_starts, first_cell, LANE_COUNT)
        for column in range(column_count):
            store_vector(weights, weight_offset, LANE_COUNT, _compute_tap_weights(starts, cell_size, broadcast(column)))
            weight_offset += LANE_COUNT


@jit_helper
def _fill_vertical_weights(
    cell_starts: FloatArray, rows: int, tap_count: int, cell_size: float, weights: FloatArray
) -> None:
    """Write the flattened (tap_count, rows) weights of the vertical pass to `weights`."""
    for tap in range(tap_count):
        for row in range(0, rows, LANE_COUNT):
            starts = load_vector(cell_starts, row, LANE_COUNT)
            store_vector(weights, tap * rows + row, rows - row, _compute_tap_weights(starts, cell_size, broadcast(tap)))


@jit_helper
def _filter_vertically(
    plane: ByteArray,
    zero_level: int,
    row_step: int,
    first_rows: Indices,
    tap_count: int,
    weights: FloatArray,
    block: tuple[int, int, int, int],
    bands: Indices,
    row_buffer: FloatArray,
) -> None:
    """Write the four rows of `block`, at source width and minus `zero_level`, to the quarters of `row_buffer`."""
    row0, row1, row2, row3 = block
    zero = broadcast(zero_level)
    stride = row_step * plane.shape[1]
    buffer_stride = len(row_buffer) // _ROWS_PER_BLOCK
    start_column = bands[0, _FIRST_COLUMN]
    end_column = bands[-1, _FIRST_COLUMN] + bands[-1, _COLUMN_COUNT]
    for x in range(start_column, end_column, LANE_COUNT):
        sum0 = sum1 = sum2 = sum3 = broadcast(0)
        lane_count = plane.shape[1] - x
        for tap in range(tap_count):
            offset = tap * stride + x
            pixels0 = load_vector(plane, first_rows[row0] * stride + offset, lane_count) - zero
            pixels1 = load_vector(plane, first_rows[row1] * stride + offset, lane_count) - zero
            pixels2 = load_vector(plane, first_rows[row2] * stride + offset, lane_count) - zero
            pixels3 = load_vector(plane, first_rows[row3] * stride + offset, lane_count) - zero
            weight_offset = tap * len(first_rows)
            sum0 = sum0 + broadcast_element(weights, weight_offset + row0) * pixels0
            sum1 = sum1 + broadcast_element(weights, weight_offset + row1) * pixels1
            sum2 = sum2 + broadcast_element(weights, weight_offset + row2) * pixels2
            sum3 = sum3 + broadcast_element(weights, weight_offset + row3) * pixels3
        for buffer_row, total in enumerate((sum0, sum1, sum2, sum3)):
            store_vector(row_buffer, buffer_row * buffer_stride + x - start_column, LANE_COUNT, total)


@jit_helper
def _filter_horizontally(
    row_buffer: FloatArray,
    bands: Indices,
    weights: FloatArray,
    block: tuple[int, int, int, int],
    columns: int,
    output: FloatArray,
    output_offset: int,
) -> None:
    """Reduce the four rows of `row_buffer` to `columns`, and write the rows `block` of the plane at `output_offset`."""
    zero = broadcast(0)
    buffer_stride = len(row_buffer) // _ROWS_PER_BLOCK
    for band in range(len(bands)):
        x = bands[band, _FIRST_COLUMN] - bands[0, _FIRST_COLUMN]
        row_offsets = x, x + buffer_stride, x + 2 * buffer_stride, x + 3 * buffer_stride
        sum0, sum1, sum2, sum3 = accumulate_matrix_product(
            (zero, zero, zero, zero),
            row_buffer,
            row_offsets,
            weights,
            bands[band, _WEIGHT_OFFSET],
            LANE_COUNT,
            bands[band, _COLUMN_COUNT],
        )
        offset = output_offset + band * LANE_COUNT
        lane_count = columns - band * LANE_COUNT
        store_vector(output, offset + block[0] * columns, lane_count, sum0)
        store_vector(output, offset + block[1] * columns, lane_count, sum1)
        store_vector(output, offset + block[2] * columns, lane_count, sum2)
        store_vector(output, offset + block[3] * columns, lane_count, sum3)
