"""Training examples for the sliding-window cascade. Both classes come from its own pyramid and window grid.

Crops that were resampled in another way would differ in sharpness from the background, and so reveal their class.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import SIZE, ByteArray, FloatArray, Indices, Windows
from facetracks.models.detection.gmm import GmmRound, compute_boosted_scores
from facetracks.models.detection.sliding_window import SlidingWindowCascade
from facetracks.models.detection.window_pyramid import build_pyramid
from facetracks.models.imaging.color import NEUTRAL_CHROMA
from facetracks.models.imaging.geometry import to_windows
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.training.data.augmentation import augment_image_color, extract_augmented_crops
from facetracks.models.training.data.labeled_image import LabeledImage
from facetracks.models.training.data.sampling import WINDOW_CENTER, FaceSampler, sample_rotations

# Faces are drawn on a mosaic of square tiles. Sizes are in pixels of the mosaic.
_TILES_PER_SIDE = 16
_TILE_SIZE = 48
_TILE_FACE_SIZE = 25
_MOSAIC_MIN_SIZE_RANGE = (17, 27)  # puts the faces on the first, second or third pyramid level
# A window matches a face within these limits, from which the proposal network recovers.
_MAX_SHIFT = 0.21  # window sizes, on each axis
_MAX_LOG_SIZE_RATIO = 0.24
_MINING_MIN_SIZE_RANGE = (22, 36)  # pixels
_MAX_NEGATIVES_PER_SCENE = 300


class FaceWindows(NamedTuple):
    """The windows that match some faces. A face is found if any one of its windows passes."""

    features: FloatArray  # (n, k)
    scores: FloatArray  # (n,): the boosted sum of the rounds so far
    face_indices: Indices  # (n,)
    box_offsets: FloatArray  # (n, 3): the target of the box regression

    @property
    def face_count(self) -> int:
        return len(np.unique(self.face_indices))

    def filter_survivors(self, rounds: Sequence[GmmRound]) -> FaceWindows:
        """Return the windows that pass every one of `rounds`, with their boosted scores."""
        indices, scores = compute_boosted_scores(rounds, self.features)
        return FaceWindows(self.features[indices], scores, self.face_indices[indices], self.box_offsets[indices])


def sample_face_windows(
    cascade: SlidingWindowCascade, sampler: FaceSampler, face_count: int, rng: np.random.Generator
) -> FaceWindows:
    """Return the windows that pass the linear stage of `cascade`, for at least `face_count` augmented faces."""
    batches = []
    tile_count = _TILES_PER_SIDE**2
    for first_index in range(0, face_count, 2 * tile_count):
        planes = _render_mosaic(sampler, rng)
        # Rendering costs more than scanning, so the mirror image is scanned too, at another scale.
        for offset, view in ((0, planes), (tile_count, planes[..., ::-1])):
            mosaic = YuvImage.from_yuv(np.dstack(list(view)))
            for windows in _scan_mosaic(cascade, mosaic, rng.uniform(*_MOSAIC_MIN_SIZE_RANGE)):
                batches.append(windows._replace(face_indices=first_index + offset + windows.face_indices))
    return FaceWindows(*map(np.concatenate, zip(*batches)))


def mine_negatives(
    cascade: SlidingWindowCascade, scenes: Sequence[LabeledImage], count: int, rng: np.random.Generator
) -> FloatArray:
    """Return the features of about `count` background windows that pass `cascade`, or fewer if `scenes` run out."""
    count_per_scene = max(_MAX_NEGATIVES_PER_SCENE, count // len(scenes))
    negatives = []
    for scene_index in rng.permutation(len(scenes)):
        scene = scenes[scene_index]
        bands = cascade.scan_pyramid(augment_image_color(scene, rng), rng.uniform(*_MINING_MIN_SIZE_RANGE))
        windows, _, features = map(np.concatenate, zip(*bands))
        negatives.append(features[rng.permutation(np.flatnonzero(scene.is_background(windows)))[:count_per_scene]])
        count -= len(negatives[-1])
        if count <= 0:
            break
    return np.concatenate(negatives)


def _render_mosaic(sampler: FaceSampler, rng: np.random.Generator) -> ByteArray:
    """Return (3, size, size) YUV planes with an augmented face at the center of each tile."""
    tile_count = _TILES_PER_SIDE**2
    images, labels = sampler.sample_faces(tile_count, rng)
    rotations = sample_rotations(tile_count, rng)
    crop_scale = _TILE_SIZE / _TILE_FACE_SIZE
    tiles = extract_augmented_crops(images, to_windows(labels), rotations, _TILE_SIZE, crop_scale, rng)
    tiles[:, 1:] += NEUTRAL_CHROMA
    grid = np.rint(tiles).clip(0, 255).astype(np.uint8).reshape(_TILES_PER_SIDE, _TILES_PER_SIDE, *tiles.shape[1:])
    size = _TILES_PER_SIDE * _TILE_SIZE
    return np.asarray(grid.transpose(2, 0, 3, 1, 4).reshape(3, size, size))


def _scan_mosaic(cascade: SlidingWindowCascade, mosaic: YuvImage, min_size: float) -> Iterator[FaceWindows]:
    """Yield the windows of each pyramid level that match the face of their tile."""
    for level in build_pyramid(mosaic, min_size, cascade.stride):
        log_size_ratio = np.log(_TILE_FACE_SIZE / level.face_size)
        if log_size_ratio < -_MAX_LOG_SIZE_RATIO:
            return
        if log_size_ratio > _MAX_LOG_SIZE_RATIO:
            continue
        _, box_offsets = _locate_tile_faces(level.get_windows(np.argwhere(np.ones(level.grid_shape))))
        is_match = (np.abs(box_offsets[:, WINDOW_CENTER]) < _MAX_SHIFT).all(axis=1).reshape(level.grid_shape)
        cells, features = cascade.linear_stage.scan_level(level.pixels, cascade.stride, is_match)
        yield FaceWindows(features, np.zeros(len(cells), np.float32), *_locate_tile_faces(level.get_windows(cells)))


def _locate_tile_faces(windows: Windows) -> tuple[Indices, FloatArray]:
    """Return the index of each window's tile, and the (n, 3) box offsets of that tile's face."""
    tiles = (windows[:, WINDOW_CENTER] // _TILE_SIZE).astype(np.int64)
    shifts = ((tiles + 0.5) * _TILE_SIZE - windows[:, WINDOW_CENTER]) / windows[:, SIZE, None]
    box_offsets = np.column_stack([shifts, np.log(_TILE_FACE_SIZE / windows[:, SIZE])])
    return tiles @ [1, _TILES_PER_SIDE], box_offsets.astype(np.float32)
