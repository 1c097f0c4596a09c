"""Training patches for the baselines: jittered faces, random negatives and mined hard negatives."""

from collections.abc import Sequence

import cv2
import numpy as np

from facetracks.models.arrays import GEOMETRY, FloatArray, Mask
from facetracks.models.baselines.detector import LEVELS_PER_OCTAVE, PatchClassifier, generate_pyramid_levels
from facetracks.models.baselines.template import Template, to_geometry_offsets
from facetracks.models.imaging.geometry import to_windows
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.labels import Labels
from facetracks.models.training.data.labeled_image import (
    NO_BACKGROUND_MESSAGE,
    LabeledImage,
    compute_eye_geometry,
    fill_missing_landmarks,
)

_COPIES_PER_FACE = 10
_NEGATIVES_PER_IMAGE = 10
_NEGATIVE_CANDIDATES_PER_IMAGE = 100
_EYE_DISTANCE = 0.5  # fraction of the template's width
_EYE_LEVEL = 0.3  # fraction of the template's height, from the top
_MAX_SHIFT = 0.5  # template pixels: the largest distance from a face to the window grid
_ROTATION_STD_DEGREES = 5.0
_ROTATION_PADDING = 6  # template pixels
_OVERSAMPLING = 3  # samples per template pixel during rotation
_MINING_MIN_SIZE_RANGE = (24, 48)  # pixels
_MINING_STRIDE = 2  # adjacent windows are redundant as training data
_MINING_CANDIDATE_FACTOR = 4  # candidates per level for each negative of the image, since some lie on faces


def fit_template(images: Sequence[LabeledImage], mask: Mask, normalize_contrast: bool = True) -> Template:
    """Return a template with the pixels of `mask` and the mean geometry of the faces in `images`."""
    labels = fill_missing_landmarks(np.vstack([image.faces for image in images]))
    corners, scales = _align_template(labels, mask.shape)
    geometry = (labels[:, GEOMETRY] - to_geometry_offsets(corners)) / scales[:, None]
    return Template(mask, geometry.mean(axis=0).astype(np.float32), np.array(normalize_contrast))


def sample_face_patches(images: Sequence[LabeledImage], template: Template, rng: np.random.Generator) -> FloatArray:
    """Return `_COPIES_PER_FACE` patches of each face: slightly shifted, rotated and scaled, and half mirrored."""
    rows, columns = template.mask.shape
    patches = []
    for image in images:
        if not len(image.faces):
            continue
        labels = fill_missing_landmarks(image.faces).repeat(_COPIES_PER_FACE, axis=0)
        corners, scales = _align_template(labels, (rows, columns))
        shifts = rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, corners.shape)
        centers = corners + (np.array([columns, rows]) / 2 + shifts) * scales[:, None]
        scales = scales * 2 ** (rng.uniform(-0.5, 0.5, len(labels)) / LEVELS_PER_OCTAVE)  # up to half a level
        angles_degrees = rng.normal(0, _ROTATION_STD_DEGREES, len(labels))
        crops = _extract_rotated_crops(image.image, centers, scales, angles_degrees, (rows, columns))
        crops[::2] = crops[::2, :, ::-1]
        patches.append(_to_patches(crops, template))
    return np.vstack(patches)


def sample_negative_patches(images: Sequence[LabeledImage], template: Template, rng: np.random.Generator) -> FloatArray:
    """Return up to `_NEGATIVES_PER_IMAGE` background patches from each image, at random positions and scales."""
    rows, columns = template.mask.shape
    patches = []
    for labeled_image in images:
        image = labeled_image.image
        max_scale = min(image.height / rows, image.width / columns)
        if max_scale < 1:
            continue
        scales = max_scale ** rng.random((_NEGATIVE_CANDIDATES_PER_IMAGE, 1))
        sizes = scales * [columns, rows]
        corners = rng.random((len(scales), 2)) * ([image.width, image.height] - sizes)
        candidates = template.to_faces(corners, scales.repeat(2, axis=1), np.zeros(len(corners)))
        is_background = labeled_image.is_background(to_windows(candidates))
        boxes = np.hstack([corners, sizes])[is_background][:_NEGATIVES_PER_IMAGE]
        patches.append(_to_patches(image.sample_boxes(boxes, rows, columns, channels=1)[:, 0], template))
    if not sum(map(len, patches)):
        raise ValueError(NO_BACKGROUND_MESSAGE)
    return np.vstack(patches)


def mine_hard_negatives(
    images: Sequence[LabeledImage],
    template: Template,
    classifier: PatchClassifier,
    count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Return about `count` background patches at most: from each image, those that `classifier` scores highest."""
    count_per_image = 1 + count // len(images)
    return np.vstack([_mine_image(image, template, classifier, count_per_image, rng) for image in images])


def _mine_image(
    image: LabeledImage, template: Template, classifier: PatchClassifier, count: int, rng: np.random.Generator
) -> FloatArray:
    """Return the `count` background patches of `image` that `classifier` scores highest."""
    negative_scores = [np.empty(0)]
    negative_patches = [np.empty((0, template.mask.sum()), np.float32)]
    for planes, scales in generate_pyramid_levels(image.image, template, rng.uniform(*_MINING_MIN_SIZE_RANGE)):
        luma = planes[0]
        strided_grid = np.ones(template.get_grid_shape(luma))[::_MINING_STRIDE, ::_MINING_STRIDE]
        cells = np.argwhere(strided_grid) * _MINING_STRIDE
        scores = np.concatenate([classifier.score_patches(b) for b in template.generate_patch_batches(luma, cells)])
        best = np.argsort(-scores)[: _MINING_CANDIDATE_FACTOR * count]
        candidates = template.to_faces(cells[best, ::-1] * scales, scales, scores[best])
        best = best[image.is_background(to_windows(candidates)) & (scores[best] > -np.inf)]
        negative_scores.append(scores[best])
        negative_patches.append(template.extract_patches(luma, cells[best]))
    order = np.argsort(-np.concatenate(negative_scores))
    return np.vstack(negative_patches)[order[:count]]


def _align_template(labels: Labels, shape: tuple[int, ...]) -> tuple[FloatArray, FloatArray]:
    """Align an upright template of `shape` with each face. Return its (n, 2) corners and image pixels per pixel."""
    rows, columns = shape
    eye_midpoints, eye_distances = compute_eye_geometry(labels)
    scales = eye_distances / (_EYE_DISTANCE * columns)
    left = eye_midpoints.real - columns / 2 * scales
    top = eye_midpoints.imag - _EYE_LEVEL * rows * scales
    return np.column_stack([left, top]), scales


def _extract_rotated_crops(
    image: YuvImage, centers: FloatArray, scales: FloatArray, angles_degrees: FloatArray, shape: tuple[int, int]
) -> FloatArray:
    """Return (n, *shape) luma crops around (n, 2) `centers`, with `scales` image pixels per crop pixel."""
    rows, columns = shape
    padded_size = max(shape) + _ROTATION_PADDING
    sample_count = _OVERSAMPLING * padded_size
    box_sizes = padded_size * scales
    boxes = np.column_stack([centers - padded_size / 2 * scales[:, None], box_sizes, box_sizes])
    squares = image.sample_boxes(boxes, sample_count, sample_count, channels=1)[:, 0]
    pivot = (sample_count - 1) / 2
    crops = np.empty((len(boxes), rows, columns), np.float32)
    for index, square in enumerate(squares):
        affine = cv2.getRotationMatrix2D((pivot, pivot), angles_degrees[index], 1)
        affine[:, 2] -= _OVERSAMPLING * (padded_size - np.array([columns, rows])) / 2  # removes the padding
        rotated = cv2.warpAffine(square, affine, (_OVERSAMPLING * columns, _OVERSAMPLING * rows))
        crops[index] = cv2.resize(rotated, (columns, rows), interpolation=cv2.INTER_AREA)
    return crops


def _to_patches(crops: FloatArray, template: Template) -> FloatArray:
    """Convert (n, rows, columns) `crops` with the detector's own code, by stacking them into one tall image."""
    count, rows, columns = crops.shape
    cells = np.outer(np.arange(count), [rows, 0])
    return template.extract_patches(crops.reshape(-1, columns), cells)
