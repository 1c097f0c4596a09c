"""Synthetic captions, logos and charts. They are common in television and absent from the photo data sets."""

import string

import cv2
import numpy as np

from facetracks.models.arrays import Pixels

_WIDTH = 480
_HEIGHT = 270
# Repetition sets the sampling frequency.
_CHARACTERS = list(string.ascii_letters + string.ascii_uppercase + string.digits * 2 + " " * 12 + ":.%&@()-")
_FONT_COUNT = 8  # OpenCV's Hershey fonts
_LINE_HEIGHT = 32  # pixels, at a font scale of 1
_GRAY_PROBABILITY = 0.4


def draw_graphic(background: Pixels, rng: np.random.Generator) -> Pixels:
    """Return a BGR image of random shapes and text over a blurred copy of `background`."""
    canvas = cv2.GaussianBlur(cv2.resize(background, (_WIDTH, _HEIGHT)), (0, 0), rng.uniform(0.5, 20))
    for _ in range(rng.integers(2, 10)):
        _draw_shape(canvas, rng)
    for _ in range(rng.integers(2, 8)):
        _draw_text_block(canvas, rng)
    return np.asarray(canvas)


def _draw_shape(canvas: Pixels, rng: np.random.Generator) -> None:
    """Draw a wide rectangle that resembles a banner, or a lettered ellipse that resembles a logo."""
    x, y = _sample_position(rng)
    size_x, size_y = rng.integers(8, 70, 2).tolist()
    thickness = int(rng.choice([cv2.FILLED, cv2.FILLED, 2, 5]))
    if rng.random() < 0.5:
        cv2.rectangle(canvas, (x, y), (x + 5 * size_x, y + size_y), _sample_color(rng), thickness)
        return
    radii = (size_x, (size_x + size_y) // 2)
    cv2.ellipse(canvas, (x, y), radii, 0, 0, 360, _sample_color(rng), thickness, cv2.LINE_AA)
    initials = _sample_text(rng)[:3]
    origin = (x - size_x // 2, y)
    cv2.putText(canvas, initials, origin, cv2.FONT_HERSHEY_SIMPLEX, size_x / 50, _sample_color(rng), 2, cv2.LINE_AA)


def _draw_text_block(canvas: Pixels, rng: np.random.Generator) -> None:
    x, y = _sample_position(rng)
    font = int(rng.integers(_FONT_COUNT))
    scale = rng.lognormal(-0.2, 0.6)
    color = _sample_color(rng)
    thickness = max(1, round(scale * rng.uniform(1, 4)))
    for line_index in range(rng.integers(1, 4)):
        origin = (x, y + round(_LINE_HEIGHT * scale * line_index))
        cv2.putText(canvas, _sample_text(rng), origin, font, scale, color, thickness, cv2.LINE_AA)


def _sample_position(rng: np.random.Generator) -> tuple[int, int]:
    """Return a random (x, y), which may lie slightly left of the image."""
    return int(rng.integers(-40, _WIDTH)), int(rng.integers(_HEIGHT))


def _sample_color(rng: np.random.Generator) -> list[int]:
    gray = int(rng.choice([0, 255, int(rng.integers(256))]))
    return [gray, gray, gray] if rng.random() < _GRAY_PROBABILITY else rng.integers(0, 256, 3).tolist()


def _sample_text(rng: np.random.Generator) -> str:
    return "".join(rng.choice(_CHARACTERS, rng.integers(3, 30)))
