"""The sliding-window search: every window of a pyramid goes through linear rejection and the boosted GMMs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import CENTER_X, CENTER_Y, SIZE, FloatArray, Mask, Windows
from facetracks.models.detection.dct import WINDOW_SIZE, LinearRejectionStage
from facetracks.models.detection.gmm import GmmRound, compute_boosted_scores
from facetracks.models.detection.protocol import ThresholdMargins
from facetracks.models.detection.search_region import SearchRegion
from facetracks.models.detection.window_pyramid import PyramidLevel, build_pyramid
from facetracks.models.imaging.geometry import to_square_boxes
from facetracks.models.imaging.nms import suppress_non_maxima
from facetracks.models.imaging.yuv_image import YuvImage

_MAX_CANDIDATE_IOU = 0.55  # the networks would regress windows with a higher IoU to the same face
_MAX_WINDOWS_PER_BAND = 12_000  # bounds the memory for features
_MAX_BOX_OFFSET = 0.25  # the limit of the box regression, in window sizes and in log size
_NO_MARGINS = ThresholdMargins(0.0, 0.0)

type ScanResult = tuple[Windows, FloatArray, FloatArray]  # the windows that pass, (n,) scores and (n, k) features


class Candidates(NamedTuple):
    """The windows that the search passes to the proposal network."""

    windows: Windows
    prior_logits: FloatArray  # (n,): the search's evidence, which is added to the proposal network's logits


@dataclass(frozen=True)
class CandidateHead:
    """Converts a window that passed every round to a candidate."""

    box_weights: FloatArray  # (k, 3): from features to the face's x and y offsets in window sizes, and its log size
    box_bias: FloatArray  # (3,)
    calibration: FloatArray  # (2,): the slope and intercept that convert a boosted score to a prior logit

    def create_candidates(self, windows: Windows, scores: FloatArray, features: FloatArray) -> Candidates:
        # Unlike `@`, `einsum` starts no BLAS threads in the user's process. It is fast only on contiguous rows.
        offsets = np.einsum("nk,jk->nj", features, np.ascontiguousarray(self.box_weights.T)) + self.box_bias
        offsets = offsets.clip(-_MAX_BOX_OFFSET, _MAX_BOX_OFFSET)
        regressed = np.empty_like(windows)
        for axis in (CENTER_X, CENTER_Y):
            regressed[:, axis] = windows[:, axis] + offsets[:, axis] * windows[:, SIZE]
        regressed[:, SIZE] = windows[:, SIZE] * np.exp(offsets[:, SIZE])
        slope, intercept = self.calibration
        return Candidates(regressed, slope * scores + intercept)


@dataclass(frozen=True)
class SlidingWindowCascade:
    """The DCT-GMM-AdaBoost stages, which propose candidate windows to the networks.

    The defaults are those of a model file of version 1.
    """

    linear_stage: LinearRejectionStage
    rounds: tuple[GmmRound, ...]
    stride: int = 2  # pixels of a pyramid level between adjacent windows
    head: CandidateHead | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.stride <= WINDOW_SIZE:
            raise ValueError(f"stride must be from 1 to {WINDOW_SIZE}, got {self.stride}")
        if self.stride % 2 and self.linear_stage.has_pooled_channels:
            raise ValueError(f"stride must be even for pooled channels, got {self.stride}")
        expected_shape = len(self.linear_stage.weights), 3
        if self.head and self.head.box_weights.shape != expected_shape:
            raise ValueError(f"box_weights must have shape {expected_shape}, got {self.head.box_weights.shape}")

    def find_candidates(
        self,
        image: YuvImage,
        min_size: float,
        region: SearchRegion | None = None,
        margins: ThresholdMargins = _NO_MARGINS,
    ) -> Candidates:
        """Return the candidates among the windows of `scan_pyramid`."""
        return self.select_candidates(self.scan_pyramid(image, min_size, region, margins))

    def select_candidates(self, bands: Iterable[ScanResult]) -> Candidates:
        """Return the windows of `bands` after regression and non-maximum suppression, by descending score."""
        columns = list(zip(*bands))
        if not columns:
            return Candidates(np.empty((0, 3), np.float32), np.empty(0, np.float32))
        windows, scores, features = map(np.concatenate, columns)
        prior_logits = np.zeros_like(scores)
        if self.head:
            windows, prior_logits = self.head.create_candidates(windows, scores, features)
        order = np.argsort(-scores, kind="stable")
        kept = suppress_non_maxima(to_square_boxes(windows, 1.0), order, _MAX_CANDIDATE_IOU, 1.0)
        return Candidates(windows[kept], prior_logits[kept])

    def scan_pyramid(
        self,
        image: YuvImage,
        min_size: float,
        region: SearchRegion | None = None,
        margins: ThresholdMargins = _NO_MARGINS,
    ) -> Iterator[ScanResult]:
        """Yield the windows that pass every stage, for each horizontal band of each pyramid level.

        `min_size` is the smallest face size in pixels. Without a `region`, every window is scanned.
        """
        for level in build_pyramid(image, min_size, self.stride):
            window_mask = region.select_windows(level, image) if region else np.ones(level.grid_shape, np.bool_)
            yield from self.scan_level(level, window_mask, margins)

    def scan_level(self, level: PyramidLevel, window_mask: Mask, margins: ThresholdMargins) -> Iterator[ScanResult]:
        """Scan the windows of `level` that `window_mask` selects, in horizontal bands of bounded size."""
        selected_rows = np.flatnonzero(window_mask.any(axis=1))
        if not len(selected_rows):
            return
        window_mask = window_mask[: selected_rows[-1] + 1]
        band_rows = max(_MAX_WINDOWS_PER_BAND // window_mask.shape[1], 1)
        for first_row in range(int(selected_rows[0]), len(window_mask), band_rows):
            band_mask = window_mask[first_row : first_row + band_rows]
            cells, features = self.linear_stage.scan_level(
                level.pixels, level.stride, band_mask, margins.linear_stage, first_row
            )
            survivors, scores = compute_boosted_scores(self.rounds, features, margins.boosted_stages)
            yield level.get_windows(cells[survivors]), scores, features[survivors]
