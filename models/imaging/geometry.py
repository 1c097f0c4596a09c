"""Conversions between faces, boxes and windows; head pose; and intersection over union (IoU).

A function that takes `Boxes` also accepts `Faces`, whose first four columns are a box.
"""

import numpy as np

from facetracks.models.arrays import (
    CENTER_X,
    CENTER_Y,
    FACE_COLUMN_COUNT,
    GEOMETRY,
    HEIGHT,
    LANDMARKS,
    SIZE,
    WIDTH,
    Array,
    Boxes,
    FaceRow,
    Faces,
    FloatArray,
    Mask,
    Windows,
    X,
    Y,
)
from facetracks.models.numeric.jit import jit_helper, jit_kernel

MIN_VALID_LOGIT = -3.0  # below this, a face's box and landmarks are meaningless
_NOSE_DEPTH = 0.5  # from the plane of the eyes and mouth to the nose tip, in interocular distances
_FOREGROUND_FACE_COUNT = 8
_EPSILON = 1e-9


@jit_kernel
def to_windows(boxes: Boxes) -> Windows:
    """Return the smallest square window around each box."""
    windows = np.empty((len(boxes), 3), np.float32)
    for index in range(len(boxes)):
        width = boxes[index, WIDTH]
        height = boxes[index, HEIGHT]
        windows[index, CENTER_X] = boxes[index, X] + width / 2
        windows[index, CENTER_Y] = boxes[index, Y] + height / 2
        windows[index, SIZE] = max(width, height)
    return windows


@jit_kernel
def to_square_boxes(windows: Windows, scale: float) -> Boxes:
    """Return a square box at the center of each window, of `scale` times its size."""
    boxes = np.empty((len(windows), 4), np.float32)
    for index in range(len(windows)):
        size = windows[index, SIZE] * scale
        boxes[index, X] = windows[index, CENTER_X] - size / 2
        boxes[index, Y] = windows[index, CENTER_Y] - size / 2
        boxes[index, WIDTH] = size
        boxes[index, HEIGHT] = size
    return boxes


@jit_kernel
def compute_relative_shift(face: FaceRow, reference: FaceRow) -> float:
    """Return the largest difference in center x, center y or size, as a fraction of the size of `reference`."""
    reference_size = max(reference[WIDTH], reference[HEIGHT])
    dx = face[X] - reference[X] + (face[WIDTH] - reference[WIDTH]) / 2
    dy = face[Y] - reference[Y] + (face[HEIGHT] - reference[HEIGHT]) / 2
    size_change = max(face[WIDTH], face[HEIGHT]) - reference_size
    return float(max(abs(dx), abs(dy), abs(size_change)) / reference_size)


def find_background_faces(faces: Faces) -> Mask:
    """Return which of one frame's `faces` are in the background of a crowd: all but the tallest few."""
    is_background = np.ones(len(faces), np.bool_)
    is_background[np.argsort(-faces[:, HEIGHT], kind="stable")[:_FOREGROUND_FACE_COUNT]] = False
    return is_background


def scale_faces(faces: Faces, scale_x: float, scale_y: float) -> Faces:
    """Return a copy of `faces` with the horizontal coordinates times `scale_x` and the vertical times `scale_y`."""
    factors = np.ones(FACE_COLUMN_COUNT, np.float32)
    factors[GEOMETRY][0::2] = scale_x
    factors[GEOMETRY][1::2] = scale_y
    return faces * factors


def logit_to_probability(logits: FloatArray) -> FloatArray:
    """Return the logistic function of `logits`, in a form that cannot overflow."""
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def probability_to_logit(probability: float) -> float:
    return float(np.log(probability / (1 - probability)))


def to_complex_landmarks(faces: Faces) -> Array:
    """Return the left eye, right eye, nose and mouth as (n, 4) complex numbers, x + iy."""
    landmarks = faces[:, LANDMARKS]
    return np.asarray(landmarks[:, 0::2] + 1j * landmarks[:, 1::2])


def estimate_pose(faces: Faces) -> tuple[FloatArray, FloatArray]:
    """Return the (n,) yaw and roll in degrees. Yaw is positive toward the image's right; roll is positive clockwise."""
    left_eye, right_eye, nose, mouth = to_complex_landmarks(faces).T
    eye_center = (left_eye + right_eye) / 2
    # In profile the eyes coincide, but the line from the eyes to the mouth still gives the roll.
    x_axis = (right_eye - left_eye) - 1j * (mouth - eye_center)
    x_axis = x_axis / (np.abs(x_axis) + _EPSILON)
    nose_offset = ((nose - (eye_center + mouth) / 2) / (x_axis + _EPSILON)).real
    yaw = np.arctan2(nose_offset, _NOSE_DEPTH * np.abs(right_eye - left_eye))
    return np.degrees(yaw), np.degrees(np.angle(x_axis))


@jit_helper
def compute_intersection_area(first: FloatArray, second: FloatArray) -> float:
    """Return the area that two (4,) boxes have in common."""
    width = min(first[X] + first[WIDTH], second[X] + second[WIDTH]) - max(first[X], second[X])
    height = min(first[Y] + first[HEIGHT], second[Y] + second[HEIGHT]) - max(first[Y], second[Y])
    return float(max(width, 0.0) * max(height, 0.0))


@jit_kernel
def compute_iou(first: Boxes, second: Boxes) -> FloatArray:
    """Return the (len(first), len(second)) intersection over union of every pair of boxes."""
    iou = np.empty((len(first), len(second)), np.float32)
    for i in range(len(first)):
        for j in range(len(second)):
            intersection = compute_intersection_area(first[i], second[j])
            union = first[i, WIDTH] * first[i, HEIGHT] + second[j, WIDTH] * second[j, HEIGHT] - intersection
            iou[i, j] = intersection / (union + _EPSILON)
    return iou
