"""Named array types and the layout of a face. This module imports NumPy only."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# The aliases document dtype and shape. The type checker treats them alike, since NumPy's stubs lose the dtype in
# most arithmetic.
type Array = NDArray[Any]
type FloatArray = Array  # float32 or float64; the docstring gives the shape
type ByteArray = Array  # uint8
type Mask = Array  # bool
type Indices = Array  # int64
type Records = Array  # a structured dtype, which the docstring names
type Pixels = Array  # uint8 (height, width, 3)
type Boxes = Array  # float32 (n, 4): X, Y, WIDTH, HEIGHT
type Windows = Array  # float32 (n, 3): CENTER_X, CENTER_Y, SIZE
type FaceRow = Array  # float32 (FACE_COLUMN_COUNT,)
type Faces = Array  # float32 (n, FACE_COLUMN_COUNT)

# Columns of `Faces`: a box, four landmarks, and the log-odds that it is a face. Left is the image's left.
FACE_COLUMN_COUNT = 13
X, Y, WIDTH, HEIGHT = range(4)
LEFT_EYE_X, LEFT_EYE_Y, RIGHT_EYE_X, RIGHT_EYE_Y, NOSE_X, NOSE_Y, MOUTH_X, MOUTH_Y = range(4, 12)
LOGIT = 12
BOX = slice(X, HEIGHT + 1)
LANDMARKS = slice(LEFT_EYE_X, MOUTH_Y + 1)
EYES = slice(LEFT_EYE_X, RIGHT_EYE_Y + 1)
MOUTH = slice(MOUTH_X, MOUTH_Y + 1)
GEOMETRY = slice(X, MOUTH_Y + 1)
NO_FACES = np.empty((0, FACE_COLUMN_COUNT), np.float32)

# Columns of `Windows`: the square regions that a detector scores.
CENTER_X, CENTER_Y, SIZE = range(3)


class Face(NamedTuple):
    """One face, in pixels of the displayed image. The fields are the columns of the same names in `faces`."""

    x: float
    y: float
    w: float
    h: float
    left_eye_x: float = np.nan
    left_eye_y: float = np.nan
    right_eye_x: float = np.nan
    right_eye_y: float = np.nan
    nose_x: float = np.nan
    nose_y: float = np.nan
    mouth_x: float = np.nan
    mouth_y: float = np.nan
    score: float = 1.0  # the probability that it is a face
