"""Hamming-windowed DCT coefficients of every window of a pyramid level, and the linear rejection stage on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from facetracks.models.arrays import FloatArray, Indices, Mask
from facetracks.models.detection.channels import POOLED_CHANNEL_COUNT, compute_pooled_channels, deinterleave_columns
from facetracks.models.numeric.jit import jit_helper, jit_kernel
from facetracks.models.numeric.simd import (
    LANE_COUNT,
    Float32x16,
    VectorQuad,
    allocate_aligned,
    broadcast,
    broadcast_element,
    load_vector,
    store_vector,
)

# Sizes are in pixels of a pyramid level.
WINDOW_SIZE = 16
WINDOW_FACE_SIZE = 12.5  # the size of a face that matches a window
MIN_CONTRAST = 1.5  # gray levels; a window with less contrast is rejected
# Channels 0 to 2 are the Y, U and V of a level. The others are those of `channels.py`, at half the resolution.
FIRST_POOLED_CHANNEL = 3
CHANNEL_COUNT = FIRST_POOLED_CHANNEL + POOLED_CHANNEL_COUNT
POOLED_WINDOW_SIZE = WINDOW_SIZE // 2

_QUAD_SIZE = 4  # vectors in a `VectorQuad`

# Symmetric and antisymmetric 1-D filters, in groups: 2 * input for the symmetric filters of an input, and 2 * input + 1
# for its antisymmetric ones. The members are the index of each group's first filter (and the filter count), the output
# index of each filter, and the (filter_count, size // 2) first half of each filter's taps.
type _FilterBank = tuple[Indices, Indices, FloatArray]
# The separable DCT: horizontal filters on the channels, then one vertical filter per coefficient.
type _SeparableBank = tuple[_FilterBank, _FilterBank]


def compute_hamming_window(size: int) -> FloatArray:
    """Return the (size,) window of the IBM paper, which tapers less than the standard Hamming window."""
    offsets = np.arange(size) - (size - 1) / 2
    return np.asarray(0.54 + 0.46 * np.cos(np.pi * offsets / (size + 2)))


def compute_cosine_basis(size: int) -> FloatArray:
    """Return the unnormalized DCT-II basis, indexed by frequency and pixel."""
    return np.asarray(np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size))


def compute_dct_basis(size: int) -> FloatArray:
    """Return the Hamming-windowed float32 DCT basis, indexed by frequency and pixel.

    Every row but the first sums to zero, so it is invariant to brightness.
    """
    window = compute_hamming_window(size)
    window /= window.sum()
    cosines = compute_cosine_basis(size)
    cosines[1:] = np.sqrt(2) * (cosines[1:] - cosines[1:] @ window[:, None])
    return np.asarray(cosines * window, np.float32)


def get_grid_shape(level: FloatArray, stride: int) -> tuple[int, int]:
    """Return the number of rows and columns of windows in a (3, height, width) level."""
    _, height, width = level.shape
    return (height - WINDOW_SIZE) // stride + 1, (width - WINDOW_SIZE) // stride + 1


@dataclass(frozen=True)
class LinearRejectionStage:
    """Computes k selected DCT coefficients of each window, and passes the windows with a positive linear score."""

    coefficients: Indices  # (k, 3): channel, vertical frequency, horizontal frequency; sorted, so luma comes first
    weights: FloatArray  # float32 (k,)
    bias: FloatArray  # float32 ()

    def __post_init__(self) -> None:
        expected_shape = (len(self.coefficients),)
        if self.weights.shape != expected_shape:
            raise ValueError(f"weights must have shape {expected_shape}, got {self.weights.shape}")
        sizes = np.where(self.coefficients[:, 0] < FIRST_POOLED_CHANNEL, WINDOW_SIZE, POOLED_WINDOW_SIZE)
        limits = np.column_stack([np.full(len(sizes), CHANNEL_COUNT), sizes, sizes])
        is_valid = ((self.coefficients >= 0) & (self.coefficients < limits)).all(axis=1)
        if not is_valid.all():
            invalid_row = self.coefficients[~is_valid][0].tolist()
            limit = limits[~is_valid][0].tolist()
            raise ValueError(f"coefficients must be at least 0 and less than {limit}, got {invalid_row}")

    @cached_property
    def has_pooled_channels(self) -> bool:
        """Whether the stride must be even."""
        return bool((self.coefficients[:, 0] >= FIRST_POOLED_CHANNEL).any())

    def scan_level(
        self, level: FloatArray, stride: int, search_mask: Mask, margin: float = 0.0, first_row: int = 0
    ) -> tuple[Indices, FloatArray]:
        """Score the windows of a float32 (3, height, width) level that `search_mask` selects.

        `search_mask` covers consecutive rows of the window grid from `first_row`, and `margin` lowers the threshold.
        Return the (n, 2) grid rows and columns of the windows that pass, and their (n, k) features: the
        contrast-normalized coefficients.
        """
        max_count = np.count_nonzero(search_mask)
        cells = np.empty((max_count, 2), np.int64)
        features = np.empty((max_count, len(self.weights)), np.float32)
        height = (len(search_mask) - 1) * stride + WINDOW_SIZE
        phases = deinterleave_columns(level, stride, first_row * stride, height + 1)
        pooled_phases = compute_pooled_channels(phases if self.has_pooled_channels else phases[:0])
        inputs = (phases, pooled_phases, *self._filter_banks)
        bias = float(self.bias) + margin
        count = _scan_windows(*inputs, search_mask, self.weights, self._luma_count, bias, cells, features)
        cells[:count, 0] += first_row
        return cells[:count], features[:count]

    @cached_property
    def _luma_count(self) -> int:
        return int(np.count_nonzero(self.coefficients[:, 0] == 0))

    @cached_property
    def _filter_banks(self) -> tuple[_SeparableBank, _SeparableBank]:
        """The banks for the level's own channels, and for the pooled ones."""
        indices = np.arange(len(self.coefficients))
        is_pooled = self.coefficients[:, 0] >= FIRST_POOLED_CHANNEL
        pooled_coefficients = self.coefficients[is_pooled] - (FIRST_POOLED_CHANNEL, 0, 0)
        return (
            _build_separable_bank(self.coefficients[~is_pooled], indices[~is_pooled], WINDOW_SIZE),
            _build_separable_bank(pooled_coefficients, indices[is_pooled], POOLED_WINDOW_SIZE),
        )


def _build_separable_bank(coefficients: Indices, output_indices: Indices, size: int) -> _SeparableBank:
    channels, vertical_frequencies, horizontal_frequencies = coefficients.T
    horizontal_filters, filter_indices = np.unique(
        np.column_stack([channels, horizontal_frequencies]), axis=0, return_inverse=True
    )
    filter_channels, filter_frequencies = horizontal_filters.T
    return (
        _build_filter_bank(filter_channels, filter_frequencies, np.arange(len(horizontal_filters)), size),
        _build_filter_bank(filter_indices.ravel(), vertical_frequencies, output_indices, size),
    )


def _build_filter_bank(input_indices: Indices, frequencies: Indices, output_indices: Indices, size: int) -> _FilterBank:
    """Group DCT filters by their input and symmetry. Even frequencies are symmetric, and odd ones antisymmetric."""
    groups = 2 * input_indices + frequencies % 2
    group_count = 2 * (input_indices.max(initial=-1) + 1)
    order = np.argsort(groups, kind="stable")
    group_starts = np.searchsorted(groups[order], np.arange(group_count + 1))
    taps = np.ascontiguousarray(compute_dct_basis(size)[frequencies[order], : size // 2])
    return group_starts, output_indices[order], taps


@jit_kernel
def _scan_windows(
    phases: FloatArray,
    pooled_phases: FloatArray,
    bank: _SeparableBank,
    pooled_bank: _SeparableBank,
    search_mask: Mask,
    weights: FloatArray,
    luma_count: int,
    bias: float,
    cells: Indices,
    features: FloatArray,
) -> int:
    """Write the `cells` and `features` of the windows that pass, and return their number.

    The level is scanned in vertical strips of `LANE_COUNT` windows, skipping the rows with no selected window.
    Indices are cast to uint64 to omit Numba's handling of negative indices.
    """
    rows, columns = search_mask.shape
    feature_count = len(weights)
    flat_features = features.reshape(-1)
    offsets, filtered_rows = _prepare_filtering(phases, bank[0], WINDOW_SIZE)
    pooled_offsets, pooled_filtered_rows = _prepare_filtering(pooled_phases, pooled_bank[0], POOLED_WINDOW_SIZE)
    coefficients = allocate_aligned(feature_count * LANE_COUNT)
    sums = allocate_aligned(2 * LANE_COUNT)
    count = 0
    for left in range(0, columns, LANE_COUNT):
        strip_width = min(LANE_COUNT, columns - left)
        previous_row = -WINDOW_SIZE  # the last row of this strip that was transformed
        for row in range(rows):
            has_selected_window = False
            for lane in range(strip_width):
                has_selected_window |= search_mask[row, np.uint64(left + lane)]
            if not has_selected_window:
                continue
            _transform_windows(phases, bank, offsets, filtered_rows, left, row, previous_row, coefficients)
            if len(pooled_phases):
                _transform_windows(
                    pooled_phases,
                    pooled_bank,
                    pooled_offsets,
                    pooled_filtered_rows,
                    left,
                    row,
                    previous_row,
                    coefficients,
                )
            previous_row = row
            _compute_scores_and_energies(coefficients, weights, luma_count, sums)
            for lane in range(strip_width):
                contrast = np.sqrt(sums[LANE_COUNT + lane])
                gain = np.float32(1) / (contrast + np.float32(MIN_CONTRAST))
                score = sums[lane] * gain + bias
                if (score > 0) & (contrast >= MIN_CONTRAST) & search_mask[row, np.uint64(left + lane)]:
                    cells[count, 0] = row
                    cells[count, 1] = left + lane
                    for k in range(feature_count):
                        coefficient = coefficients[np.uint64(k * LANE_COUNT + lane)]
                        flat_features[np.uint64(count * feature_count + k)] = coefficient * gain
                    count += 1
    return count


@jit_helper
def _prepare_filtering(phases: FloatArray, horizontal_bank: _FilterBank, size: int) -> tuple[Indices, FloatArray]:
    """Return the (2, size) horizontal and vertical offsets of a window's samples, and a buffer for filtered rows."""
    height, _, stride, phase_length = phases.shape
    row_length = len(horizontal_bank[1]) * LANE_COUNT
    offsets = np.zeros((2, size), np.int64)
    for sample in range(size if stride else 0):
        offsets[0, sample] = sample % stride * phase_length + sample // stride
        offsets[1, sample] = sample * row_length
    return offsets, allocate_aligned(height * row_length)


@jit_helper
def _transform_windows(
    phases: FloatArray,
    bank: _SeparableBank,
    offsets: Indices,
    filtered_rows: FloatArray,
    left: int,
    row: int,
    previous_row: int,
    coefficients: FloatArray,
) -> None:
    """Write the `coefficients` of the `LANE_COUNT` windows from the grid column `left`, in the grid row `row`.

    `filtered_rows` already has the horizontal pass of the pixel rows that those windows share with `previous_row`.
    """
    horizontal_bank, vertical_bank = bank
    _, channel_count, stride, phase_length = phases.shape
    size = offsets.shape[1]
    channel_length = stride * phase_length
    row_length = offsets[1, 1]
    top = row * stride
    for y in range(max(previous_row * stride + size, top), top + size):
        offset = y * channel_count * channel_length + left
        _apply_filter_bank(phases, offset, channel_length, offsets, 0, horizontal_bank, filtered_rows, y * row_length)
    _apply_filter_bank(filtered_rows, top * row_length, LANE_COUNT, offsets, 1, vertical_bank, coefficients, 0)


@jit_helper
def _apply_filter_bank(
    inputs: FloatArray,
    input_offset: int,
    input_stride: int,
    offsets: Indices,
    axis: int,
    bank: _FilterBank,
    output: FloatArray,
    output_offset: int,
) -> None:
    """Apply each filter of `bank` to `LANE_COUNT` windows, and write one vector per filter from `output_offset`.

    The inputs start at `input_offset`, and are `input_stride` apart. An input has 8 or 16 samples, at `offsets[axis]`.
    """
    group_starts, output_indices, taps = bank
    tap_count = taps.shape[1]
    for group in range(len(group_starts) - 1):
        first = input_offset + group // 2 * input_stride
        sign = broadcast(1 - 2 * (group % 2))
        outer = _fold_samples(inputs, first, offsets, axis, 0, sign)
        if tap_count == _QUAD_SIZE:
            for index in range(group_starts[group], group_starts[group + 1]):
                offset = output_offset + output_indices[np.uint64(index)] * LANE_COUNT
                store_vector(output, offset, LANE_COUNT, _apply_taps(outer, taps, index * tap_count))
        else:
            inner = _fold_samples(inputs, first, offsets, axis, _QUAD_SIZE, sign)
            for index in range(group_starts[group], group_starts[group + 1]):
                offset = output_offset + output_indices[np.uint64(index)] * LANE_COUNT
                outer_sum = _apply_taps(outer, taps, index * tap_count)
                inner_sum = _apply_taps(inner, taps, index * tap_count + _QUAD_SIZE)
                store_vector(output, offset, LANE_COUNT, outer_sum + inner_sum)


@jit_helper
def _fold_samples(
    inputs: FloatArray, first: int, offsets: Indices, axis: int, start: int, sign: Float32x16
) -> VectorQuad:
    """Return four samples from `start`, each plus `sign` times its mirror sample, which halves the multiplications."""

    def fold_sample(sample: int) -> Float32x16:
        value = load_vector(inputs, first + offsets[np.uint64(axis), np.uint64(sample)], LANE_COUNT)
        mirror_offset = offsets[np.uint64(axis), np.uint64(offsets.shape[1] - 1 - sample)]
        return value + sign * load_vector(inputs, first + mirror_offset, LANE_COUNT)

    return fold_sample(start), fold_sample(start + 1), fold_sample(start + 2), fold_sample(start + 3)


@jit_helper
def _apply_taps(samples: VectorQuad, taps: FloatArray, offset: int) -> Float32x16:
    """Return the dot product of four `samples` with the four `taps` from `offset`."""
    x0, x1, x2, x3 = samples
    return (
        x0 * broadcast_element(taps, offset)
        + x1 * broadcast_element(taps, offset + 1)
        + x2 * broadcast_element(taps, offset + 2)
        + x3 * broadcast_element(taps, offset + 3)
    )


@jit_helper
def _compute_scores_and_energies(
    coefficients: FloatArray, weights: FloatArray, luma_count: int, output: FloatArray
) -> None:
    """Write two vectors to `output`: the linear scores, and the energies of the first `luma_count` coefficients."""
    score = other_score = energy = other_energy = broadcast(0)
    for k in range(len(weights)):
        coefficient = load_vector(coefficients, k * LANE_COUNT, LANE_COUNT)
        # Two accumulators alternate, which hides the latency of the addition.
        score, other_score = other_score, score + broadcast_element(weights, k) * coefficient
        if k < luma_count:
            energy, other_energy = other_energy, energy + coefficient * coefficient
    store_vector(output, 0, LANE_COUNT, score + other_score)
    store_vector(output, LANE_COUNT, LANE_COUNT, energy + other_energy)
